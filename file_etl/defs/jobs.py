"""Back-out, reload, rename, verify, sweep and keep-latest: each is one op with typed config, in a job of its own."""

from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import dagster as dg
from pydantic import Field

from file_etl.config.file import load_config
from file_etl.config.keys import Config
from file_etl.defs import checks, events
from file_etl.defs.results import Listener, conclude
from file_etl.errors import ConfigError, counted, printable
from file_etl.steps.backout import back_out
from file_etl.steps.feeds import LockedFeed, lock_feed
from file_etl.steps.keep_latest import keep_latest
from file_etl.steps.notify import notify
from file_etl.steps.outcome import Result
from file_etl.steps.passes import recover
from file_etl.steps.reload import reload_all, reload_failed, reload_file
from file_etl.steps.rename import rename
from file_etl.steps.sweep import sweep
from file_etl.steps.verify import verify

_SHOWN = 500


class BackoutOptions(dg.Config):
    feed: str = Field(description="The feed's name, which is its group in the lineage graph.")
    file: str = Field(description="The file's name, or its partition key, such as FRUITS.txt~17.")
    dry_run: bool = Field(False, description="Only say how many rows would go and how many would come back.")
    force: bool = Field(False, description="Go on even if that loses changes made by hand, or needs a lost file.")


class ReloadOptions(dg.Config):
    feed: str = Field(description="The feed's name, which is its group in the lineage graph.")
    file: str = Field("", description="A file's name or partition key. This also brings a backed-out file back.")
    failed: bool = Field(False, description="In place of file: every failed file.")
    all: bool = Field(
        False,
        description="In place of file: all but what was backed out. This applies a changed table, mode, key or type.",
    )
    force: bool = Field(False, description="Go on even if that loses changes made by hand.")


class RenameOptions(dg.Config):
    old: str = Field("", description="The name that the feed had, which the config no longer has.")
    new: str = Field("", description="The name that it has in the config now.")


class VerifyOptions(dg.Config):
    feed: str = Field("", description="A feed's name. Leave it empty for every feed.")


class KeepLatestOptions(VerifyOptions):
    dry_run: bool = Field(False, description="Only show what would be kept and deleted, and why.")


class SweepOptions(dg.Config):
    dry_run: bool = Field(False, description="Only show what would be kept and deleted, and why.")
    as_of: str = Field("", description="With dry_run: judge ages as on this day, written 2030-01-31.")


Body = Callable[[dg.OpExecutionContext, Config, Any, Result], Iterator[Any]]


def job_of(name: str, config: Config, listener: Listener | None = None) -> dg.JobDefinition:
    path, (body, options, form) = config.path, JOBS[name]

    @dg.op(name=name, description=body.__doc__, config_schema=options.to_config_schema().as_field(), out={})
    def step(context: dg.OpExecutionContext) -> Iterator[Any]:
        result = Result()
        with result.catching():
            yield from body(context, load_config(path), options(**context.op_config), result)
        conclude(context.log, result, listener)

    first_feed = {"feed": next(iter(config.feeds), "")} if name in ("backout", "reload") else {}
    defaults = {"ops": {name: {"config": options(**first_feed, **form).model_dump()}}}

    @dg.job(name=f"file_etl_{name}", description=body.__doc__, config=defaults, executor_def=dg.in_process_executor)
    def job() -> None:
        step()

    return job


def _on_feed(
    context: dg.OpExecutionContext, config: Config, name: str, result: Result, act: Callable[[LockedFeed], object]
) -> Iterator[Any]:
    """What goes wrong in one feed stops no other."""
    with result.catching(), lock_feed(config, name, context.run_id) as locked:
        act(locked)
        result.add(locked.outcome, locked.ledger)
        yield from events.report(locked, context.instance)
        result.notes += notify(locked.ledger, locked.feed)
        checks.report_checks(context.instance, locked.feed, checks.findings(locked))


def _back_out(context: dg.OpExecutionContext, config: Config, options: BackoutOptions, result: Result) -> Iterator[Any]:
    """Takes a file's rows out, and brings back what they replaced."""
    yield from _on_feed(
        context,
        config,
        options.feed,
        result,
        lambda locked: back_out(locked, options.file, options.dry_run, options.force),
    )


def _reload(context: dg.OpExecutionContext, config: Config, options: ReloadOptions, result: Result) -> Iterator[Any]:
    """Reads files from the archive again, with today's config."""
    if bool(options.file) + options.failed + options.all != 1:
        raise ConfigError("Give one of these: a file, failed or all.")

    def act(locked: LockedFeed) -> None:
        if options.all:
            reload_all(locked, options.force)
        elif options.failed:
            reload_failed(locked)
        else:
            reload_file(locked, options.file, options.force)

    yield from _on_feed(context, config, options.feed, result, act)


def _rename(context: dg.OpExecutionContext, config: Config, options: RenameOptions, result: Result) -> Iterator[Any]:
    """Gives a feed the history that it had under its former name."""
    yield from _on_feed(context, config, options.new, result, lambda locked: rename(locked, options.old))


def _verify(context: dg.OpExecutionContext, config: Config, options: VerifyOptions, result: Result) -> Iterator[Any]:
    """Checks the archive against its checksums, and the tables against the archive, value for value."""
    for name in [options.feed] if options.feed else config.feeds:
        yield from _on_feed(context, config, name, result, verify)


def _keep_latest(
    context: dg.OpExecutionContext, config: Config, options: KeepLatestOptions, result: Result
) -> Iterator[Any]:
    """Shows which file each keep_latest feed keeps and, under older: delete, deletes those that it outranks."""

    def act(locked: LockedFeed) -> None:
        recover(locked)
        result.plan += keep_latest(locked, options.dry_run, explain=True)

    for name in [options.feed] if options.feed else [feed.name for feed in config.feeds.values() if feed.keep_latest]:
        yield from _on_feed(context, config, name, result, act)
    yield _shown(config, result, options.dry_run)


def _sweep(context: dg.OpExecutionContext, config: Config, options: SweepOptions, result: Result) -> Iterator[Any]:
    """Deletes old files, by the rules in the sweep's table and by each feed's archive_days."""
    if options.as_of and not options.dry_run:
        raise ConfigError("A sweep as of another day can only be a dry run.")
    try:
        as_of = date.fromisoformat(options.as_of) if options.as_of else None
    except ValueError:
        raise ConfigError("Write the day as 2030-01-31.") from None
    result.plan = sweep(
        config, result.problems, context.run_id, options.dry_run, as_of, [context.instance.root_directory]
    )
    yield _shown(config, result, options.dry_run)


def _shown(config: Config, result: Result, dry_run: bool) -> dg.ExpectationResult:
    """An event that carries the plan as tables."""
    plan = result.plan
    groups = {action: [verdict for verdict in plan if verdict.action == action] for action in ("delete", "keep")}
    deleted, kept = (counted(len(group), "file") for group in groups.values())
    result.notes.append(
        summary := f"Would delete {deleted} and keep {kept}." if dry_run else f"Deleted {deleted} and kept {kept}."
    )
    labels = {"delete": "would delete" if dry_run else "deleted", "keep": "kept"}
    tables = {
        labels[action] + f", first {_SHOWN}" * (len(group) > _SHOWN): events.table(
            ["path", "why"], [[printable(config.relative(v.path)), v.reason] for v in group[:_SHOWN]]
        )
        for action, group in groups.items()
        if group
    }
    return dg.ExpectationResult(not result.problems, "plan", summary, tables)


# Each job's op, its config, and what its form in the UI starts with.
JOBS: dict[str, tuple[Body, type[dg.Config], dict[str, Any]]] = {
    "backout": (_back_out, BackoutOptions, {"file": ""}),
    "reload": (_reload, ReloadOptions, {}),
    "rename": (_rename, RenameOptions, {}),
    "verify": (_verify, VerifyOptions, {}),
    "keep_latest": (_keep_latest, KeepLatestOptions, {"dry_run": True}),
    "sweep": (_sweep, SweepOptions, {"dry_run": True}),
}
