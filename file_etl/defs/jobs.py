"""The commands that change something, such as a back-out or a sweep. Each is one op, in a job of its own."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import dagster as dg
from pydantic import Field

from file_etl.commands import reload
from file_etl.commands.backout import back_out, back_out_days
from file_etl.commands.days import days_asked, dry_run_in_turn, needed_first
from file_etl.commands.export import Occasion, export
from file_etl.commands.rename import rename
from file_etl.commands.verify import verify
from file_etl.commands.worker import Worker
from file_etl.config.keys import Config
from file_etl.config.last_good import running_config
from file_etl.defs import metadata, pruning, specs, workarounds
from file_etl.defs.exports import show_export
from file_etl.defs.results import Listener, conclude, on_feed, saying_if_stopped
from file_etl.defs.show import show_attention
from file_etl.engine.context import FeedContext, LockedFeed, dry_run_on
from file_etl.engine.recovery import recover
from file_etl.errors import ConfigError, counted, listed, printable
from file_etl.exporting.context import lock_export
from file_etl.ledger.audit import Cause
from file_etl.ledger.delivery import Delivery
from file_etl.monitoring import project
from file_etl.outcome import Result, Verdict
from file_etl.retention.compaction import compact
from file_etl.retention.keep_latest import keep_latest
from file_etl.retention.sweep import describe_sweep, sweep

PREVIEW_TAG = "preview"
_SHOWN = 500
_FEED = "The feed's name, which is its group in the lineage graph."
_REASON = "Why, for the file's history: a ticket's number, or your name and a few words."
_DRY_RUN = "Only show what would be kept and deleted, and why. Set it to false to delete."


class FinishOptions(dg.Config):
    feed: str = Field(description=_FEED)


class RangeOptions(dg.Config):
    feed: str = Field(description=_FEED)
    from_date: str = Field("", description="In place of file: the first day of a range, written 2030-01-31.")
    to_date: str = Field("", description="The range's last day.")
    all_feeds: bool = Field(False, description="With a range: every feed. Leave feed empty.")


class BackoutOptions(RangeOptions):
    file: str = Field("", description="The file's name, or its partition key, such as FRUITS.txt~17.")
    dry_run: bool = Field(
        True, description="Only say how many rows would go and come back. Set it to false to back out."
    )
    force: bool = Field(False, description="Go on even if that loses changes made by hand, or needs a lost file.")
    reason: Any = Field("", description=_REASON)  # so that a bare number will do


class ReloadOptions(RangeOptions):
    file: str = Field("", description="A file's name or partition key. This also brings a backed-out file back.")
    failed: bool = Field(False, description="In place of file: every failed file.")
    stale: bool = Field(False, description="In place of file: every file whose lookups would now give other keys.")
    all: bool = Field(
        False,
        description="In place of file: all but what was backed out. This applies a changed table, mode, key or type.",
    )
    force: bool = Field(False, description="Go on even if that loses changes made by hand.")
    dry_run: bool = Field(False, description="Only say what each file would give.")
    reason: Any = Field("", description=_REASON)  # so that a bare number will do


class RenameOptions(dg.Config):
    old: str = Field(description="The name that the feed had, which the config no longer has.")
    new: str = Field(description="The name that it has in the config now.")


class ExportOptions(dg.Config):
    export: str = Field(description="The export's name.")
    occasion: Occasion = Field("asked", description="Leave it as it is. Schedules and the sensor set it.")


class VerifyOptions(dg.Config):
    feed: str = Field("", description="A feed's name. Leave it empty for every feed.")


class KeepLatestOptions(VerifyOptions):
    dry_run: bool = Field(True, description=_DRY_RUN)


class SweepOptions(dg.Config):
    dry_run: bool = Field(True, description=_DRY_RUN)
    as_of: str = Field("", description="With dry_run: judge ages as on this day, written 2030-01-31.")


@dataclass
class _Run:
    """What a job's function works with: Dagster's context, the current config, the result and the cause."""

    context: dg.OpExecutionContext
    config: Config
    result: Result
    cause: Cause
    worker: Worker | None  # that has a head start on this run's load

    def on_feed(self, name: str, act: Callable[[LockedFeed], object], thorough: bool = False) -> None:
        is_only = name in (self.context.op_config.get("feed"), self.context.op_config.get("new"))
        options: dict[str, Any] = {"thorough": thorough, "is_only_feed": is_only, "cause": self.cause}
        on_feed(self.context, self.config, name, self.result, act, **options)

    def on_feed_or_dry(self, name: str, act: Callable[[FeedContext], object], dry_run: bool) -> None:
        if dry_run:
            dry_run_on(self.config, name, self.result, act)
        else:
            self.on_feed(name, act)


def job_of(
    name: str, config: Config, listener: Listener | None = None, worker: Worker | None = None
) -> dg.JobDefinition:
    """Builds the one-op Dagster job for a command in `JOBS`. `listener` receives the result of each run."""
    body, options = JOBS[name]

    @dg.op(
        name=name, description=body.__doc__, config_schema=options.to_config_schema().as_field(), out=dg.Out(dg.Nothing)
    )
    def step(context: dg.OpExecutionContext) -> None:
        result = Result()
        if context.op_config.get("dry_run"):
            context.instance.add_run_tags(context.run_id, {PREVIEW_TAG: "dry run"})
        command = f"{name} --force" if context.op_config.get("force") else name
        cause = Cause(command, str(context.op_config.get("reason") or ""))
        with saying_if_stopped(context), result.catching():
            body(_Run(context, running_config(config.path), result, cause, worker), options(**context.op_config))
        conclude(context, result, listener)

    # The form in the UI starts with every option, so that none has to be looked up.
    required = {key: "" for key, option in options.model_fields.items() if option.is_required()}
    for key, names in {"feed": list(config.feeds), "export": list(config.exports)}.items():
        required |= {key: next(iter(names), "")} if key in required else {}
    form = {"ops": {name: {"config": options(**required).model_dump()}}}

    @dg.job(name=f"file_etl_{name}", description=body.__doc__, config=form, executor_def=dg.in_process_executor)
    def job() -> None:
        step.with_hooks({workarounds.restore_stacks})()

    return job


def _finish(run: _Run, options: FinishOptions) -> None:
    """Archives and loads the files that a feed's sensor has found."""
    name, context = options.feed, run.context
    run.config.feed(name)
    heartbeat = partial(workarounds.heartbeat, context.instance, context.run_id, name)
    heartbeat()
    worker = run.worker or Worker(run.config.path, name, replace(run.cause, run_id=context.run_id))
    with run.result.catching(), contextlib.closing(worker):
        worker.finish(on_alive=heartbeat)
    run.on_feed(name, lambda locked: locked.outcome.add(worker.outcome))


def _back_out(run: _Run, options: BackoutOptions) -> None:
    """Takes a file's rows out, and brings back what they replaced."""
    if days := days_asked(options.feed, options.from_date, options.to_date, options.all_feeds, options.file):
        act = partial(back_out_days, days=days, force=options.force)
        _on_days(run, options, act, options.dry_run, lambda: needed_first(run.config)[::-1])
    else:
        run.on_feed_or_dry(options.feed, lambda locked: back_out(locked, options.file, options.force), options.dry_run)


def _reload(run: _Run, options: ReloadOptions) -> None:
    """Reads files from the archive again, with today's config."""
    asked = options.file, options.failed, options.stale, options.all
    if days := days_asked(options.feed, options.from_date, options.to_date, options.all_feeds, *asked):
        act = partial(reload.reload_days, days=days, force=options.force)
        _on_days(run, options, act, options.dry_run, lambda: needed_first(run.config))
    else:
        run.on_feed_or_dry(options.feed, lambda locked: reload.reload(locked, *asked, options.force), options.dry_run)


def _on_days(
    run: _Run,
    options: RangeOptions,
    act: Callable[[FeedContext], list[Delivery]],
    dry_run: bool,
    in_order: Callable[[], list[str]],
) -> None:
    """Acts on one feed, or on all in order. Then none is changed unless a dry run of all finds no refusal."""
    if not options.all_feeds:
        run.on_feed_or_dry(options.feed, act, dry_run)
        return
    foreseen = dry_run_in_turn(run.config, names := in_order(), act)
    run.result.problems += foreseen.problems
    run.result.exit_status = foreseen.exit_status
    run.result.notes += foreseen.notes if dry_run else []
    for at, name in enumerate([] if dry_run or foreseen.problems else names):
        run.on_feed(name, act)
        if run.result.problems and (left := names[at + 1 :]):
            run.result.problems.append(f"So these feeds were left as they are: {listed(left)}")
            return


def _rename(run: _Run, options: RenameOptions) -> None:
    """Gives a feed the history that it had under its former name."""
    run.on_feed(options.new, lambda locked: rename(locked, options.old))


def _export(run: _Run, options: ExportOptions) -> None:
    """Writes the rows of an export's query to a new file."""
    context, subject = run.context, run.config.export(options.export)
    context.instance.add_run_tags(context.run_id, {specs.EXPORT_TAG: subject.name})
    with lock_export(run.config, subject.name, replace(run.cause, run_id=context.run_id)) as locked:
        with run.result.catching():
            export(locked, options.occasion)
        run.result.add(locked.outcome, locked.ledger)
        show_export(locked, context.instance)
        workarounds.heartbeat(context.instance, context.run_id)


def _verify(run: _Run, options: VerifyOptions) -> None:
    """Checks the archive against its checksums, and the tables against the archive, value for value."""
    for name in [options.feed] if options.feed else run.config.feeds:
        run.on_feed(name, verify, thorough=True)


def _keep_latest(run: _Run, options: KeepLatestOptions) -> None:
    """Shows which file each keep_latest feed keeps and, under older: delete, deletes those that it outranks."""

    def act(feed: FeedContext) -> None:
        recover(feed)
        run.result.plan += keep_latest(feed, explain=True)

    keeping = [feed.name for feed in run.config.feeds.values() if feed.keep_latest]
    for name in [options.feed] if options.feed else keeping:
        run.on_feed_or_dry(name, act, options.dry_run)
    _log_plan(run, options.dry_run)


def _sweep(run: _Run, options: SweepOptions) -> None:
    """Deletes old files, by the rules in the sweep's table and by each feed's archive_days."""
    if options.as_of and not options.dry_run:
        raise ConfigError("A sweep as of another day can only be a dry run.")
    try:
        as_of = date.fromisoformat(options.as_of) if options.as_of else None
    except ValueError:
        raise ConfigError("Write the day as 2030-01-31.") from None
    context, result = run.context, run.result
    homes = [context.instance.root_directory]
    if options.dry_run:
        result.plan = describe_sweep(run.config, result.problems, as_of, homes)
        _log_plan(run, dry_run=True)
        return
    unfinished = [f"The sweep in the run {context.run_id[:8]} did not finish."]
    try:
        with result.catching():
            _sweep_all(run, homes)
        unfinished = []
    finally:
        project.note_sweep(run.config, [*result.problems, *unfinished])
        show_attention(run.config, context.instance)


def _sweep_all(run: _Run, homes: list[str]) -> None:
    """Deletes old files and Dagster's old runs, and compacts the undo tables."""
    context, result = run.context, run.result
    result.plan = sweep(run.config, result.problems, context.run_id, homes)
    _log_plan(run, dry_run=False)
    if pruned := pruning.prune(run.config, context.instance):
        result.notes.append(f"Deleted {counted(pruned, 'Dagster run')} older than {pruning.KEPT_FOR.days} days.")
    for name in run.config.feeds:
        on_feed(context, run.config, name, own := Result(), compact, thorough=True, is_only_feed=False)
        result.notes += own.notes
        result.problems += own.problems


def _log_plan(run: _Run, dry_run: bool) -> None:
    """Logs an event that carries the plan as tables."""
    deleted = [verdict for verdict in run.result.plan if verdict.deletes]
    kept = [verdict for verdict in run.result.plan if not verdict.deletes]
    if dry_run:
        summary = f"Would delete {counted(len(deleted), 'file')} and keep {counted(len(kept), 'file')}."
        tables = _listing(run.config, "would delete", deleted, "file-etl sweep --dry-run")
    else:
        summary = f"Deleted {counted(len(deleted), 'file')} and kept {counted(len(kept), 'file')}."
        tables = _listing(run.config, "deleted", deleted, "the table file_etl_deletions")
    tables |= _listing(run.config, "kept", kept, "file-etl sweep --dry-run")
    run.result.notes.append(summary)
    run.context.log_event(dg.ExpectationResult(not run.result.problems, "plan", summary, tables))


def _listing(config: Config, label: str, verdicts: list[Verdict], whole: str) -> dict[str, dg.MetadataValue]:
    """Returns metadata with a table of the first verdicts. `whole` tells the user where to find them all."""
    listing: dict[str, dg.MetadataValue] = {}
    if verdicts:
        rows = [[printable(config.relative(verdict.path)), verdict.reason] for verdict in verdicts[:_SHOWN]]
        listing[label] = metadata.table(["path", "why"], rows)
    if len(verdicts) > _SHOWN:
        listing[f"more {label}"] = dg.MetadataValue.text(f"{len(verdicts) - _SHOWN:,} more. For all, see {whole}.")
    return listing


JOBS: dict[str, tuple[Callable[[_Run, Any], None], type[dg.Config]]] = {
    "load": (_finish, FinishOptions),
    "backout": (_back_out, BackoutOptions),
    "reload": (_reload, ReloadOptions),
    "rename": (_rename, RenameOptions),
    "export": (_export, ExportOptions),
    "verify": (_verify, VerifyOptions),
    "keep_latest": (_keep_latest, KeepLatestOptions),
    "sweep": (_sweep, SweepOptions),
}
