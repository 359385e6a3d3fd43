"""`file-etl backout` and `file-etl reload`."""

import time
from typing import Annotated

import typer

from file_etl.cli import output
from file_etl.cli.common import ConfigOption, DryRun, Force, Reason, job, load
from file_etl.cli.results import finish, summarize
from file_etl.errors import ConfigError

Feed = Annotated[str, typer.Argument(help="A feed's name.", show_default=False)]
File = Annotated[str, typer.Argument(help="A name or partition key.", show_default=False)]
From = Annotated[
    str, typer.Option("--from", metavar="DATE", help="In place of FILE: a range's first day.", show_default=False)
]
To = Annotated[str, typer.Option("--to", metavar="DATE", help="The range's last day.", show_default=False)]
AllFeeds = Annotated[bool, typer.Option("--all-feeds", help="In place of FEED, with a range: every feed.")]


def backout(
    feed: Feed = "",
    file: File = "",
    first: From = "",
    last: To = "",
    all_feeds: AllFeeds = False,
    dry_run: DryRun = False,
    force: Force = False,
    reason: Reason = "",
    config: ConfigOption = None,
) -> None:
    """Take out the rows of a file, or of a range of days, and bring back what they replaced."""
    from file_etl.commands.days import days_asked

    days_asked(feed, first, last, all_feeds, file)
    chosen = {"feed": feed, "file": output.printable(file), "from_date": first, "to_date": last, "all_feeds": all_feeds}
    finish(
        [job(load(config, feed), "backout", **chosen, dry_run=dry_run, force=force, reason=output.printable(reason))]
    )


def reload(
    feed: Feed = "",
    file: File = "",
    failed: Annotated[bool, typer.Option("--failed", help="Every failed file.")] = False,
    stale: Annotated[bool, typer.Option("--stale", help="Every file whose lookups would now give other keys.")] = False,
    every: Annotated[
        bool, typer.Option("--all", help="All but what was backed out. Applies a changed table, mode, key or type.")
    ] = False,
    first: From = "",
    last: To = "",
    all_feeds: AllFeeds = False,
    dry_run: DryRun = False,
    force: Force = False,
    reason: Reason = "",
    config: ConfigOption = None,
) -> None:
    """Read files from the archive again, with today's config."""
    from file_etl.commands import reload
    from file_etl.commands.days import days_asked, dry_run_in_turn, needed_first

    if bool(file) + failed + stale + every + bool(first or last) != 1:
        raise ConfigError("Give one of FILE, --failed, --stale, --all and a range by --from and --to.")
    asked = output.printable(file), failed, stale, every
    days = days_asked(feed, first, last, all_feeds, *asked)
    started, loaded = time.monotonic(), load(config, feed)
    if dry_run:
        names = needed_first(loaded) if all_feeds else [feed]
        if days:
            finish([dry_run_in_turn(loaded, names, lambda context: reload.reload_days(context, days, force))])
        finish([dry_run_in_turn(loaded, names, lambda context: reload.reload(context, *asked, force))])
    chosen = dict(zip(("file", "failed", "stale", "all"), asked, strict=True))
    chosen |= {"feed": feed, "from_date": first, "to_date": last, "all_feeds": all_feeds}
    results = [job(loaded, "reload", **chosen, force=force, reason=output.printable(reason))]
    summarize(results, started)
    finish(results)
