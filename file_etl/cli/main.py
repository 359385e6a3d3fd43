"""The `file-etl` command. Each command imports what it needs, so that `--help` and `status` start without Dagster."""

import atexit
import contextlib
import errno
import gc
import importlib.metadata
import json
import os
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from file_etl.cli import output
from file_etl.cli.results import finish, summarize
from file_etl.errors import ConfigError, FileEtlError, explained

if TYPE_CHECKING:
    from file_etl.config.keys import Config
    from file_etl.outcome import Result

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="The config. Default: $FILE_ETL_CONFIG, or file_etl.yaml here.")
]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The UI's port.")]
FeedName = Annotated[str, typer.Argument(help="A feed's name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]
Force = Annotated[bool, typer.Option("--force", help="Go on although something would be lost, as a refusal said.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the file's history.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        output.say(f"file-etl {importlib.metadata.version('file-etl')}")
        raise typer.Exit


@app.callback()
def options(
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Archives dropped files, loads them into SQL tables, and backs them out again."""
    if config:
        os.environ["FILE_ETL_CONFIG"] = str(config)


def _load(path: Path | None, *feeds: str | None) -> "Config":
    """Loads the config, and checks its database URL and that the named feeds exist."""
    from file_etl.config.file import load_config
    from file_etl.db import database_url

    config = load_config(path)
    database_url(config)
    for name in filter(None, feeds):
        config.feed(name)
    return config


def _job(config: "Config", name: str, **options: Any) -> "Result":
    """Runs the named Dagster job in this process, while showing its progress."""
    with output.showing_progress():
        from file_etl.defs.launch import run_job

        return run_job(config, name, **options)


def _serve(config: Path | None, port: int, shows_token: bool) -> None:
    loaded = _load(config)
    output.say("Starting Dagster...")
    from file_etl.defs.server import serve

    serve(loaded, port, output.say, output.warn, shows_token)


@app.command()
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: file-etl-demo.")] = None,
    port: Port = 3000,
) -> None:
    """Write six recipes with sample files, and start them."""
    from file_etl.authoring.demo import DEFAULT_FOLDER, write_demo

    path = write_demo(folder or Path(DEFAULT_FOLDER))
    output.say(f"The demo is in {path.parent}. Its feeds are in {path.name}.")
    _serve(path, port, shows_token=True)


@app.command()
def add(
    file: Annotated[Path, typer.Argument(help="A sample, in the folder that such files will come to.")],
    name: Annotated[str | None, typer.Option(help="The feed's name. Default: from the file's name.")] = None,
    copybook: Annotated[Path | None, typer.Option(help="A COBOL copybook that describes the file.")] = None,
    config: ConfigOption = None,
) -> None:
    """Look at a sample, and add a typed feed for such files to the config."""
    from file_etl.cli.add import add_feed

    raise typer.Exit(add_feed(file, name, config, copybook))


@app.command("import")
def import_(
    path: Annotated[Path, typer.Argument(help="An SSIS package, or a project's folder.")],
    folder: Annotated[str | None, typer.Option(metavar="DIR", help="In place of the packages' source folder.")] = None,
    as_json: Json = False,
    config: ConfigOption = None,
) -> None:
    """Add feeds for SSIS packages to the config, and say what is left for a person."""
    from file_etl.cli.importing import import_packages

    raise typer.Exit(import_packages(path, folder, as_json, config))


@app.command()
def check(
    offline: Annotated[bool, typer.Option("--offline", help="Use neither the database nor the folders.")] = False,
    config: ConfigOption = None,
) -> None:
    """Say whether the config, its SQL, the folders, the tables and the rights are in order."""
    from file_etl.cli.read_only import print_check

    raise typer.Exit(print_check(_load(config), offline))


@app.command("try")
def try_(
    feed: FeedName, file: Annotated[str, typer.Argument(help="Any file's path or URL.")], config: ConfigOption = None
) -> None:
    """Read a file by a feed's settings, and show what its load would do."""
    from file_etl.cli.read_only import print_trial

    raise typer.Exit(print_trial(_load(config, feed), feed, file))


@app.command()
def ddl(
    feed: Annotated[str | None, typer.Argument(help="Default: every feed.")] = None, config: ConfigOption = None
) -> None:
    """Print the statements that make the database ready, for an owner to run."""
    from file_etl.cli.read_only import print_ddl

    raise typer.Exit(print_ddl(_load(config, feed), feed))


@app.command()
def up(port: Port = 3000, config: ConfigOption = None) -> None:
    """Start Dagster's web UI and daemon, with the sensors on."""
    _serve(config, port, shows_token=sys.stdout.isatty())


@app.command()
def run(
    feeds: Annotated[list[str] | None, typer.Argument(metavar="[FEED]...", help="Default: every feed.")] = None,
    new_database: Annotated[
        bool, typer.Option("--new-database", help="Go on in another database than the one that this project has used.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Make one pass: archive, stage and load the files that are complete."""
    started, loaded = time.monotonic(), _load(config, *feeds or ())
    if new_database:
        from file_etl.engine.context import open_for_writing

        with open_for_writing(loaded, is_new=True):
            pass
    with output.showing_progress():
        from file_etl.cli.run import run_feeds

        results = run_feeds(loaded, list(dict.fromkeys(feeds or loaded.feeds)))
    summarize(results, started)
    if not any(result.deliveries or result.notes or result.problems for result in results):
        output.say("No new files.")
    finish(results)


@app.command()
def status(
    feed: Annotated[str | None, typer.Argument(help="Default: every feed.")] = None,
    file: Annotated[str | None, typer.Argument(help="A name or partition key, for its history and bad rows.")] = None,
    as_json: Json = False,
    config: ConfigOption = None,
) -> None:
    """Show deliveries, why files are waiting, and late feeds."""
    from file_etl.cli.status import show_status

    raise typer.Exit(show_status(_load(config, feed), feed, file, as_json))


@app.command()
def rejects(
    feed: FeedName, file: Annotated[str, typer.Argument(help="A name or partition key.")], config: ConfigOption = None
) -> None:
    """Print a file's bad rows as CSV, whole, with line and reason."""
    from file_etl.cli.rejects import print_rejects

    raise typer.Exit(print_rejects(_load(config, feed), feed, file))


@app.command()
def backout(
    feed: FeedName,
    file: Annotated[str, typer.Argument(help="A name or partition key.")],
    dry_run: DryRun = False,
    force: Force = False,
    reason: Reason = "",
    config: ConfigOption = None,
) -> None:
    """Take a file's rows out, and bring back what they replaced."""
    texts = {"file": output.printable(file), "reason": output.printable(reason)}
    finish([_job(_load(config, feed), "backout", feed=feed, dry_run=dry_run, force=force, **texts)])


@app.command()
def reload(
    feed: FeedName,
    file: Annotated[str, typer.Argument(help="A name or partition key.", show_default=False)] = "",
    failed: Annotated[bool, typer.Option("--failed", help="Every failed file.")] = False,
    stale: Annotated[bool, typer.Option("--stale", help="Every file whose lookups would now give other keys.")] = False,
    every: Annotated[
        bool, typer.Option("--all", help="All but what was backed out. Applies a changed table, mode, key or type.")
    ] = False,
    dry_run: DryRun = False,
    force: Force = False,
    reason: Reason = "",
    config: ConfigOption = None,
) -> None:
    """Read files from the archive again, with today's config."""
    if bool(file) + failed + stale + every != 1:
        raise ConfigError("Give one of FILE, --failed, --stale and --all.")
    started, loaded = time.monotonic(), _load(config, feed)
    if dry_run:
        from file_etl import outcome
        from file_etl.commands import reload
        from file_etl.engine import context

        asked, result = (output.printable(file), failed, stale, every, force), outcome.Result()
        context.dry_run_on(loaded, feed, result, lambda locked: reload.reload(locked, *asked))
        finish([result])
    texts = {"file": output.printable(file), "reason": output.printable(reason)}
    results = [_job(loaded, "reload", feed=feed, failed=failed, stale=stale, all=every, force=force, **texts)]
    summarize(results, started)
    finish(results)


@app.command()
def rename(
    old: Annotated[str, typer.Argument(help="The name that the feed had.")],
    new: Annotated[str, typer.Argument(help="The name that it has in the config now.")],
    config: ConfigOption = None,
) -> None:
    """Give a feed the history that it had under its former name."""
    finish([_job(_load(config, new), "rename", old=output.printable(old), new=new)])


@app.command()
def sweep(
    dry_run: DryRun = False,
    as_of: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="With --dry-run: judge ages as on this day.")
    ] = None,
    as_json: Json = False,
    config: ConfigOption = None,
) -> None:
    """Delete old files, by the rules in the sweep's table and by archive_days."""
    if as_of and not dry_run:
        raise ConfigError("--as-of needs --dry-run.")
    loaded = _load(config)
    result = _job(loaded, "sweep", dry_run=dry_run, as_of=f"{as_of:%Y-%m-%d}" if as_of else "")
    if as_json:
        print(json.dumps([{"path": v.path, "action": v.action, "reason": v.reason} for v in result.plan]))
    else:
        lines = [
            f"{v.action:6}  {loaded.relative(v.path)}: {v.reason}"
            for v in result.plan
            if dry_run or v.action == "delete"
        ]
        if lines:
            output.say("\n".join(line.replace("\n", "\\n") for line in lines))
    finish([result], notes=not as_json)


@app.command()
def verify(
    feed: Annotated[str, typer.Argument(help="Default: every feed.", show_default=False)] = "",
    config: ConfigOption = None,
) -> None:
    """Check the archive against its checksums, and the tables against the archive."""
    finish([_job(_load(config, feed), "verify", feed=feed)])


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for an editor."""
    from file_etl.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def main() -> None:
    # Imports make millions of objects that are never garbage. Looking through them, then and at exit, costs half a
    # second.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="file-etl")
    except FileEtlError as error:
        output.warn(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        is_closed_pipe = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
        if not is_closed_pipe:
            output.warn(f"file-etl: {explained(error)}")
        sys.exit(1)
