"""Finds the rows that a table refuses, so that they can be set aside as bad rows."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import sqlalchemy as sa

from file_etl.config import sql_text
from file_etl.config.columns import actual_name
from file_etl.db.expressions import Value
from file_etl.db.statements import Condition
from file_etl.errors import shortened
from file_etl.ledger.tables import TableName
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.parents import parents_of
from file_etl.warehouse.sql import user_sql
from file_etl.warehouse.sql.computing import Fault, MissingRow
from file_etl.warehouse.sql.layers import ROW
from file_etl.warehouse.sql.screening import Screen, refused_among


def reject_orphans(screen: Screen, not_yet_loaded: Collection[TableName]) -> None:
    """Rejects, all at once, the rows whose parents are missing. A table's key to itself is left to `reject_refused`."""
    for parent, fault, is_orphan in _foreign_keys(screen):
        if parent != screen.table.name and parent not in not_yet_loaded:
            screen.reject(fault, screen.is_good, is_orphan)


def reject_violations(screen: Screen, stays: Condition, verb: str) -> None:
    """Rejects the rows that break a CHECK, or have a unique value of a row of the table, without writing any.

    `stays` is the condition that a row of the table would still be there. `verb` is "refused" or "would refuse".
    """
    table = screen.table
    rows, held = screen.rows, table.target.table
    for check in screen.database.catalog.checks_of(held):
        used = sql_text.mentioned(check, held.c.keys())
        if set(used) <= screen.types.keys() and table.has_columns(used):
            fault = Fault(None, f"the database {verb} it, for the check {shortened(check, 200)}.")
            screen.reject(fault, screen.is_good, ~user_sql.expression(check))
    is_another = ~table.same_key(held, rows) if table.key and table.has_columns(table.key) else sa.true()
    for names, fault in unique_columns(screen, verb):
        is_taken = sa.exists().where(
            *(_clashes(screen, held.c[name], rows.c[name]) for name in names), stays, is_another
        )
        screen.reject(fault, screen.is_good, is_taken)


def _clashes(screen: Screen, held: Value, ours: Value) -> Condition:
    """Returns the condition that a UNIQUE constraint takes two values for the same."""
    both_null = [] if screen.database.catalog.nulls_are_distinct else [held.is_(None) & ours.is_(None)]
    return sa.or_(held == ours, *both_null)


def unique_columns(screen: Screen, verb: str) -> Iterator[tuple[tuple[str, ...], Fault]]:
    """Yields the columns of each UNIQUE constraint that the file fills, other than the feed's key, and its fault."""
    table = screen.table
    for names in screen.database.catalog.unique_columns(table.target.table):
        if set(names) <= screen.types.keys() and table.has_columns(names) and set(names) != set(table.key):
            yield names, Fault(names[0], f"the database {verb} it, as another row has its {', '.join(names)}.")


def reject_refused(screen: Screen, rows: Selected, count: int, room: float, write: Callable[[Selected], None]) -> int:
    """Writes `count` rows to the table as a trial, rejects those that it refuses, and returns their number.

    The writes are rolled back. The trial stops once more than `room` rows are bad, unless the table refers to itself.
    """
    database, number = screen.database, screen.rows.c[ROW]
    own_keys = [(fault, test) for parent, fault, test in _foreign_keys(screen) if parent == screen.table.name]
    screen.index()

    def write_some(start: int, stop: int) -> None:
        among = number.between(start, stop - 1)
        write(replace(rows, is_good=rows.is_good & among, deletes=rows.deletes & among))

    with database.savepoint() as undo:
        found = refused_among(database, write_some, 0, count)
        # A row may come before the row that it refers to, so then all must be tried before any is judged.
        refused = dict(found if own_keys or room == float("inf") else itertools.islice(found, int(room) + 1))
        while own_keys and len(again := _still_refused(screen, write_some, refused)) < len(refused):
            refused = again
        faults = {row: _fault_of(screen, row, why, own_keys) for row, why in refused.items()}
        undo()
    for row, fault in faults.items():
        screen.reject(fault, number == row)
    return len(faults)


def _still_refused(screen: Screen, write: Callable[[int, int], None], rows: Collection[int]) -> dict[int, str]:
    """Tries refused rows again, one by one, and returns the reason for each that is still refused."""
    return dict(found for row in rows for found in refused_among(screen.database, write, row, row + 1))


def _fault_of(screen: Screen, row: int, why: str, own_keys: list[tuple[Fault, Condition]]) -> Fault:
    for fault, is_orphan in own_keys:
        if screen.database.count(screen.rows, screen.rows.c[ROW] == row, is_orphan):
            return fault
    return Fault(None, why)


def _foreign_keys(screen: Screen) -> Iterator[tuple[TableName, Fault, Condition]]:
    """Yields, for each foreign key that the file fills: the parent table, the fault, and the test for an orphan."""
    imagined = [own.questions.name for own in screen.answers if own.placeholders and not screen.may_write]
    for parent, columns in parents_of(screen.table):
        columns = {theirs: actual_name(own, screen.types) for theirs, own in columns.items()}
        if not all(own in screen.types and own not in imagined for own in columns.values()):
            continue
        rows = sa.table(parent.name, *map(sa.column, columns), schema=parent.schema or None)
        has_parent = sa.exists().where(*(rows.c[theirs] == screen.rows.c[own] for theirs, own in columns.items()))
        is_orphan = sa.and_(*(screen.rows.c[own].is_not(None) for own in columns.values()), ~has_parent)
        fault = Fault(next(iter(columns.values())), f"{parent} has no row with", MissingRow(str(parent), columns))
        yield parent, fault, is_orphan
