"""Describes what a plan would do, by the reader and the SQL of a real load. It writes only to temporary tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from file_etl.engine import restore
from file_etl.engine.context import FeedContext
from file_etl.engine.failures import FileFailed
from file_etl.engine.guards import manual_edits
from file_etl.engine.loading import load
from file_etl.engine.loading.parts import members_of, todays_parts
from file_etl.engine.rebuild import RebuildPlan
from file_etl.engine.stale.watch import ReferenceWatch
from file_etl.engine.statements import FeedStatements
from file_etl.errors import BadFile, NeedsForce, counted
from file_etl.files import stage
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.plan import Event, Plan
from file_etl.warehouse.feed_table import SafetyChecks
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.modes.base import Counts


def describe(context: FeedContext, plan: Plan, safety: SafetyChecks, guard: Callable[[Plan], None]) -> Counts:
    """Returns the row counts of a plan's removals and returning files, and adds a note on each load.

    Raises the refusals that applying the plan would, but for those that only a write can bring out: a trigger's, and a
    constraint's on a file that returns.
    """

    def take_out() -> Counts:
        guard(plan)
        reloaded = context.mode.deleted_for_reload([delivery for delivery in plan.put_in if delivery.in_effect])
        _refuse_losses(context, [*plan.take_out, *reloaded], safety)
        tables = [table for table in context.tables(safety) if plan.take_out and table.target.has_lineage]
        untried = [table.name for table in tables if table.target.has_triggers]
        context.outcome.notes += [f"The delete triggers of {name}, if it has any, were not run." for name in untried]
        counts = None
        try:
            with ReferenceWatch(context, context.tables(), safety, plan).foreseeing(tables) as own:
                counts = (
                    context.mode.count_taking_out_of_all(own, plan.take_out, bool(plan.put_in)) if own else Counts()
                )
        except NeedsForce as loss:
            if counts is None or not restore.may_restore_rows(context, plan.take_out):
                raise
            context.outcome.notes.append(f"It may be refused, unless compacted rows come back in their place: {loss}")
        return counts or Counts()

    return context.database.atomically(take_out) + _describe_loads(context, plan, safety)


def _refuse_losses(context: FeedContext, leaving: Sequence[Delivery], safety: SafetyChecks) -> None:
    """Raises NeedsForce for the losses that a real run finds as it takes the deliveries' rows out."""
    if safety.spares_manual_edits:
        manual_edits.refuse_to_delete(context, leaving)
    if safety.spares_versions:
        restore.refuse_lost_versions(context, leaving)
    ids, own_tables = [delivery.id for delivery in leaving], [table.name for table in context.tables()]
    others = {report.table_id for other in context.warehouse.changed_first for report in other.details.tables}
    own_tables += [context.ledger.tables.get(table_id).name for table_id in others]
    for table in context.tables() if safety.spares_other_tables else ():
        for delivery in leaving if table.target.has_lineage else ():
            table.refuse_cascades([context.mode.deleted_with(table, delivery, ids)], emptied_first=own_tables)


def describe_rebuild(rebuild: RebuildPlan) -> None:
    """Adds notes on what a rebuild would do to the feed's outcome."""
    new_feed, notes = rebuild.new_feed, rebuild.new_feed.outcome.notes
    if rebuild.empties_tables:
        files = counted(len(rebuild.read_again), "file")
        notes.append(f"Would rebuild {new_feed.feed.name}: the rows of {files} would go first.")
    with new_feed.database.transaction():
        rebuild.refuse_to_overwrite()
        _refuse_losses(rebuild.old_feed, new_feed.mode.deleted_for_reload(rebuild.read_again), rebuild.safety)
    for name, types in rebuild.retypes.items():
        notes += [f"Would change {column} of {name} to {kind}." for column, kind in types.items()]
    new_feed.warehouse.to_be_retyped = rebuild.retypes
    new_feed.warehouse.forget()
    plan = rebuild.as_one_plan()
    _describe_loads(new_feed, plan, rebuild.safety)
    if not rebuild.keeps_mode:
        notes.append("Whether the new mode would take any file for a duplicate, or for a clash, was not tried.")
    notes += state_changes(plan)


def state_changes(plan: Plan) -> list[str]:
    """Returns a sentence on each delivery that would stay out, come back or be superseded."""
    return [
        *(f"{fact.delivery.key} would stay out. {fact.reason}" for fact in plan.facts.values() if not fact.stands),
        *(f"{delivery.key} would be in effect again." for delivery in plan.returning),
        *(f"{delivery.key} would be superseded by {newer.key}." for delivery, newer in plan.supersede),
    ]


def forecast_for(plan: Plan, delivery: Delivery) -> Forecast:
    """Returns an empty forecast for the delivery, which knows whose rows the plan would remove."""
    read_again = [other for other in plan.put_in if other.in_effect]
    return Forecast([*plan.take_out, *read_again], is_put_in=delivery in plan.put_in)


def read(
    context: FeedContext, delivery: Delivery, forecast: Forecast, on_bad_rows: load.OnBadRows | None = None
) -> load.Reading:
    """Reads a file by today's config, and fills in the forecast.

    Raises BadFile as a load would. If `on_bad_rows` is given, bad rows go to it and do not fail the file.
    """
    options = load.LoadOptions(finds_refused_rows=True, forecast=forecast, on_bad_rows=on_bad_rows)
    stamped = replace(delivery, loaded_at=now().replace(microsecond=0))

    def work() -> load.Reading:
        with members_of(context, delivery) as members:
            reading = load.Load(context, stamped, members, options).read(todays_parts(context))
            if context.feed.stage:
                forecast.staged = stage.describe(context, delivery, members)
            return reading

    return context.database.atomically(work)


def _describe_loads(context: FeedContext, plan: Plan, safety: SafetyChecks) -> Counts:
    """Reads each file that the plan puts in. Adds notes on those that were asked for, and counts the others' rows."""
    FeedStatements(context).require_after_backout(plan, safety)
    replays = [load.read_for(context, plan, delivery, load.LoadOptions(safety)) for delivery in plan.returning]
    superseded = {delivery.id for delivery, _ in plan.supersede}
    loaded = [delivery for delivery in plan.concerned_by(Event.READ) if delivery.id not in superseded]
    notes = [note for delivery in loaded for note in _describe_load(context, delivery, forecast_for(plan, delivery))]
    context.outcome.notes += dict.fromkeys(notes)
    return Counts(inserted=sum(replay.row_count or 0 for replay in replays))


def _describe_load(context: FeedContext, delivery: Delivery, forecast: Forecast) -> list[str]:
    try:
        reading = read(context, delivery, forecast)
    except BadFile as error:
        raise FileFailed(delivery, "loaded", error) from None
    line = f"Would load {delivery.key}"
    if reading.row_count is not None:
        line += f": {_rows(reading.row_count, reading.reject_count)}"
    if delivery.in_effect and delivery.row_count is not None:
        line += f", in place of {_rows(delivery.row_count, delivery.reject_count)}"
    changes = [f"Would run: {context.database.dialect.as_script(change.statement)}" for change in forecast.changes]
    return [f"{line}.", *changes, *reading.notes, *forecast.caveats]


def _rows(good: int, bad: int | None) -> str:
    return counted(good, "row") + (f" and {counted(bad, 'bad row')}" if bad else "")
