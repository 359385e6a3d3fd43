"""Under `track`, a version has the newest values that were said within its period, and the lineage of that row."""

from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger import joins
from file_etl.warehouse.modes.events import Events, Turn, VersionColumns
from file_etl.warehouse.queries import columns_of
from file_etl.warehouse.undo_table import is_placeholder, is_saved_row


def take_newest_values(columns: VersionColumns, due: sa.Table, undo: sa.Table) -> None:
    """Gives each version in `due` the values of the last version that its period would have without `track`."""
    table, start, end = columns.table, columns.period.start, columns.period.end
    with (
        Events.temporary(columns, "said") as events,
        table.target.temporary_table("untracked", [*columns.version, end], table.key) as untracked,
    ):
        turn = sa.case((undo.c[start] == due.c[start], Turn.OPENING_FILE.sql), else_=Turn.FILE.sql)
        events.add_said(undo, *_is_said_within(columns, undo, due), turn_of_files=turn)
        events.make_versions(untracked, columns.compared)
        is_last = untracked.c[end].is_(None) | (untracked.c[end] >= due.c[end])
        update = due.update().where(table.same_key(untracked, due), _starts_within(columns, untracked, due), is_last)
        table.database.execute(update.values(columns_of(untracked, [*columns.values, *LINEAGE])))
    for name in columns.values:
        if name not in columns.writers.of_all:  # a file that does not write the column leaves it as it is
            value = newest_value(columns, undo, name, due.c[name], *_is_said_within(columns, undo, due))
            table.database.execute(due.update().values({name: value}))


def _starts_within(columns: VersionColumns, rows: sa.FromClause, versions: sa.FromClause) -> Condition:
    """The condition that a row's start lies in a version's period. A start of NULL is the earliest."""
    start, first, end = rows.c[columns.period.start], versions.c[columns.period.start], versions.c[columns.period.end]
    return (first.is_(None) | (start >= first)) & (end.is_(None) | start.is_(None) | (start < end))


def _is_said_within(columns: VersionColumns, undo: sa.Table, versions: sa.FromClause) -> tuple[Condition, ...]:
    is_real = is_saved_row(undo), ~is_placeholder(undo)
    return columns.table.same_key(undo, versions), *is_real, _starts_within(columns, undo, versions)


def newest_value(columns: VersionColumns, undo: Any, name: str, otherwise: Value, *among: Condition) -> Value:
    """Returns a column's value in the newest row that sets it, among some of the undo table's; or else `otherwise`."""
    start, sets = undo.c[columns.period.start], (*among, columns.is_set(undo, name))
    newest_first = sa.case((start.is_(None), number(1)), else_=number(0)), start.desc(), *joins.BEST_FIRST
    newest = sa.select(undo.c[name]).select_from(joins.with_delivery(undo)).where(*sets).order_by(*newest_first)
    return sa.case(
        (sa.exists().where(*sets).correlate_except(undo), newest.limit(1).scalar_subquery()), else_=otherwise
    )
