"""Checks that the right files are in effect, the archive against its checksums, and each table against its files."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from file_etl.config.columns import ColumnType, actual_name
from file_etl.db.statements import chunks
from file_etl.engine import missing_copies
from file_etl.engine.context import FeedContext
from file_etl.engine.failures import no_longer_reads
from file_etl.engine.guards import settings
from file_etl.engine.guards.lost_zeros import columns_without_zeros
from file_etl.engine.loading.parts import recorded_parts
from file_etl.engine.loading.replay import compared
from file_etl.engine.recovery import recover
from file_etl.engine.stale.dependents import lookups_of, taking_turns
from file_etl.engine.stale.recheck import recheck
from file_etl.engine.stale.watch import mark, states_of, suspects_among
from file_etl.errors import BadFile, Refused, counted, redacted
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Plan
from file_etl.ledger.planning import plan_for
from file_etl.ledger.records import Differences, FailedReloads, TableReport
from file_etl.ledger.stale import Staleness
from file_etl.ledger.states import STANDING, State
from file_etl.monitoring import attention, checks
from file_etl.outcome import progress
from file_etl.warehouse import compare
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.sql import user_sql
from file_etl.warehouse.sql.expressions import UserExpressions


@dataclass
class VerifyReport:
    checked: int = 0
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # loaded, but swept from the archive


def verify(context: FeedContext) -> VerifyReport:
    recover(context)
    context, report = settings.as_last_loaded(context), VerifyReport()
    name = context.feed.name
    counts = [(table, compare.rows_by_file(table.target)) for table in context.tables()]
    found_again = missing_copies.found_again(context)
    for chunk in chunks(context.ledger.keys(where.of_feed(name), where.ARCHIVED)):
        deliveries = context.ledger.by_ids(chunk)
        admitted = [delivery for delivery in deliveries if delivery.state in (*STANDING, State.DUPLICATE)]
        report.differences += _wrong_states(plan_for(context.ledger, context.mode, found_again, also_judge=admitted))
        for delivery in deliveries:
            _verify_file(context, delivery, report)
    for table, rows_by_file in counts:
        report.differences += _strays(context, table, rows_by_file)
        if wrong := context.mode.wrong_flags(table):
            report.differences.append(
                f"{table.name} has {counted(wrong, 'row')} whose {table.spec.current} contradicts its period."
            )
    report.differences = list(dict.fromkeys(report.differences))
    _record(context, report.differences)
    report.differences += _stale_files(context)  # which have a check of their own
    context.outcome.problems += report.differences
    summary = f"{counted(report.checked, 'file')} checked, {counted(len(report.differences), 'difference')}"
    context.outcome.notes.append(f"{name}: {summary}.")
    if computed := _computed(context):
        context.outcome.notes.append(f"{name}: not compared, being computed at the load: {', '.join(computed)}")
    if report.unchecked:
        context.outcome.notes.append(
            f"{name}: not checked, being swept from the archive: {', '.join(report.unchecked)}"
        )
    return report


def _record(context: FeedContext, differences: list[str]) -> None:
    """Keeps the differences until the next verify. If there are none, no failed reprocessing has left any behind."""
    name, first = context.feed.name, [redacted(line) for line in differences[: checks.LISTED]]
    context.ledger.write_record(Differences(first=first, count=len(differences)), name)
    if not differences:
        context.ledger.write_record(FailedReloads(), name)


def _stale_files(context: FeedContext) -> list[str]:
    """Judges each loaded file's lookups in other feeds' tables afresh, and returns a message for each that is stale.

    A swept file that nothing has marked stays unmarked, as no change of the reference is known to concern it.
    """
    dependents = [own for own in lookups_of(context) if own.is_sound]
    with taking_turns(context, dependents):
        for dependent in dependents:
            with context.database.transaction():
                suspects = suspects_among(context, dependent, set(context.ledger.keys(dependent.files)), set())
            marked = states_of(context, dependent)
            for delivery in context.ledger.by_ids(suspects):
                state = recheck(context, dependent, delivery)
                if delivery.id in marked or state is Staleness.OUTDATED:
                    mark(context, dependent, [delivery.id], state)
    return attention.stale_files(context.ledger, context.feed.name)


def _computed(context: FeedContext) -> list[str]:
    """Returns the names of the columns that are computed at load time, and so cannot be compared."""
    in_use = context.ledger.settings_in_use(context.feed.name, [State.LOADED]).values()
    specs = [own.spec for settings_of_load in in_use for own in settings_of_load.tables]
    return list({name: 0 for spec in specs for name, column in spec.computed_columns.items() if column.load})


def _wrong_states(plan: Plan) -> Iterator[str]:
    """Yields a message for each file that is wrongly in effect, or wrongly not. If all is right, the plan is empty.

    A swept file that is not in effect can never come back, so it is ignored.
    """
    for delivery in plan.put_in:
        if not delivery.swept_at:
            yield f"{delivery.key} should be in effect, and is not. {_remedy(delivery)}"
    for delivery, newer in plan.supersede:
        if delivery.in_effect and not (newer.swept_at and not newer.in_effect):
            yield f"{delivery.key} is in effect, but {newer.key} should have taken its place. {_remedy(delivery)}"


def _remedy(delivery: Delivery) -> str:
    return f"To mend that: file-etl reload {delivery.feed} --all"


def _verify_file(context: FeedContext, delivery: Delivery, report: VerifyReport) -> None:
    progress.info("%s: verifying %s", delivery.feed, delivery.name)
    is_loaded = delivery.state is State.LOADED
    if delivery.swept_at:
        if is_loaded:
            report.unchecked.append(delivery.key)
    elif fault := context.copies.fault(delivery):
        report.differences.append(fault)
    else:
        report.checked += 1
        if is_loaded:
            report.differences += _differences(context, delivery)


def _differences(context: FeedContext, delivery: Delivery) -> Iterator[str]:
    """Yields a message for each way in which the tables differ from a loaded file."""
    reload = delivery.command("reload")
    for part in recorded_parts(context, delivery):
        target = context.table(part.spec).target
        assert part.replay
        if not target.has_lineage or set(part.replay.shape.written) - target.columns.keys():
            yield f"{delivery.key}: the table {target.name}, or a column that the file filled, is gone."
        elif (
            part.replay.is_lenient and part.report and (problem := _fault_in_sql(context.table(part.spec), part.report))
        ):
            yield f"{delivery.key} was loaded by SQL that may have given wrong rows: {problem}. Then: {reload}"
    try:
        for table, difference in compared(context, delivery):
            if difference.lines:
                yield (
                    f"{delivery.key}: {table.name} differs on {counted(difference.lines, 'line')}, first on line "
                    f"{difference.first_line}.{difference.example} To give it the file's values: {reload}"
                )
            if hidden := context.mode.misplaced(table, delivery):
                yield f"{delivery.key}: {table.name} lacks {counted(hidden, 'row')} that no newer row stands in for."
            if context.mode.lacks_slice(table, delivery):
                yield f"{delivery.key} has no rows, but left its slice as it was. To empty it: {reload}"
        if columns := columns_without_zeros(context, delivery):
            yield f"{delivery.key} lost the leading zeros that Excel shows in {columns[0]}. To load them: {reload}"
    except BadFile as error:
        yield no_longer_reads(delivery, error)


def _fault_in_sql(table: FeedTable, report: TableReport) -> str | None:
    """Returns the first problem that today's check finds in SQL that was loaded without that check, or None."""
    spec = table.spec
    if not spec.has_sql:
        return None
    types = {name: column.declared for name, column in spec.columns.items()}
    types |= {name: ColumnType(kind.partition("(")[0]) for name, kind in report.types.items()}
    computed = {name: types[actual_name(name, report.types)] for name in spec.computed_columns}
    with (
        contextlib.suppress(Refused),
        table.database.transaction(),
        user_sql.as_written(table.database),
        user_sql.as_sql_error(table.database, table.feed),  # as a table that it read may be gone
    ):
        return next(UserExpressions(table, types, computed).problems(with_tables=True), None)
    return None


def _strays(context: FeedContext, table: FeedTable, rows_by_file: dict[int | None, int]) -> Iterator[str]:
    """Yields a message for each group of rows that belongs to no loaded file and should not be in the table."""
    loaded = context.ledger.keys(where.in_state(State.LOADED))
    known = {
        delivery.id: delivery for delivery in context.ledger.by_ids(filter(None, rows_by_file.keys() - loaded.keys()))
    }
    for file_id, count in rows_by_file.items():
        holds = f"{table.name} holds {counted(count, 'row')}"
        if file_id is None:
            if context.mode.misplaced_starting_rows(rows_by_file):
                yield f"{holds} beside those of its current file."
        elif delivery := known.get(file_id):
            yield f"{delivery.key} is {delivery.state.words}, but {holds} of it."
        elif file_id not in loaded:
            yield f"{holds} with _file_id {file_id}, which the ledger does not know."
