"""Describes what a plan would do, by the reader and the SQL of a real load. It writes only to temporary tables."""

from collections.abc import Callable
from dataclasses import replace

from file_etl.engine.context import FeedContext
from file_etl.engine.failures import FileFailed
from file_etl.engine.guards import manual_edits
from file_etl.engine.loading import load
from file_etl.engine.rebuild import RebuildPlan
from file_etl.engine.statements import FeedStatements
from file_etl.errors import BadFile, counted
from file_etl.files import stage
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.plan import Event, Plan
from file_etl.warehouse.feed_table import SafetyChecks
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.modes.base import Counts


def describe(context: FeedContext, plan: Plan, safety: SafetyChecks, first: Callable[[Plan], None]) -> Counts:
    """Returns the row counts of a plan's removals and returning files, and adds a note on each load.

    Raises the same errors as applying the plan would.
    """

    def take_out() -> Counts:
        first(plan)
        if safety.spares_manual_edits:  # a real run finds these losses as it deletes
            reloaded = context.mode.deleted_for_reload([delivery for delivery in plan.put_in if delivery.in_effect])
            manual_edits.refuse_to_delete(context, [*plan.take_out, *reloaded])
        tables = [table for table in context.tables(safety) if plan.take_out and table.target.has_lineage]
        return context.mode.count_taking_out_of_all(tables, plan.take_out, bool(plan.put_in)) if tables else Counts()

    FeedStatements(context).require_after_backout(plan, safety)
    counts = context.database.atomically(take_out)
    for delivery in plan.returning:
        counts += Counts(inserted=load.read_for(context, plan, delivery, load.LoadOptions(safety)).row_count or 0)
    _describe_loads(context, plan)
    return counts


def describe_rebuild(rebuild: RebuildPlan) -> None:
    """Adds notes on what a rebuild would do to the feed's outcome."""
    today, notes = rebuild.today, rebuild.today.outcome.notes
    if rebuild.empties_tables:
        files = counted(len(rebuild.read_again), "file")
        notes.append(f"Would rebuild {today.feed.name}: the rows of {files} would go first.")
    with today.database.transaction():
        rebuild.refuse_to_overwrite()
        if rebuild.safety.spares_manual_edits:
            manual_edits.refuse_to_delete(rebuild.filled, today.mode.deleted_for_reload(rebuild.read_again))
    for name, types in rebuild.retypes.items():
        notes += [f"Would change {column} of {name} to {kind}." for column, kind in types.items()]
    today.warehouse.to_be_retyped = rebuild.retypes
    today.warehouse.forget()
    plan = rebuild.as_one_plan()
    FeedStatements(today).require_after_backout(plan, rebuild.safety)
    _describe_loads(today, plan)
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
        with load.members_of(context, delivery) as members:
            reading = load.Load(context, stamped, members, options).read(load.todays_parts(context))
            if context.feed.stage:
                forecast.staged = stage.describe(context, delivery, members)
            return reading

    return context.database.atomically(work)


def _describe_loads(context: FeedContext, plan: Plan) -> None:
    superseded = {delivery.id for delivery, _ in plan.supersede}
    loaded = [delivery for delivery in plan.concerned_by(Event.READ) if delivery.id not in superseded]
    notes = [note for delivery in loaded for note in _describe_load(context, delivery, forecast_for(plan, delivery))]
    context.outcome.notes += dict.fromkeys(notes)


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
    return [f"{line}.", *changes, *forecast.caveats]


def _rows(good: int, bad: int | None) -> str:
    return counted(good, "row") + (f" and {counted(bad, 'bad row')}" if bad else "")
