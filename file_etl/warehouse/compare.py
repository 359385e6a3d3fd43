"""Compares a table with what it should hold, inside the database, so that memory here stays flat."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Batches
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import lineage
from file_etl.warehouse.modes.base import Mode
from file_etl.warehouse.queries import described, untyped
from file_etl.warehouse.target import Target

_MOST_ROWS_OF_A_LINE = 1000  # one for each member, or more by a transform


class Difference(NamedTuple):
    """How the stored rows of a delivery differ from its file."""

    lines: int  # of the file, whose row is missing, changed or doubled
    first_line: int | None
    changed_rows: int  # stored rows that have the file's id, but differ from the file
    first_changed_line: int | None
    example: str = ""  # a sentence on `first_line`, with a space before it
    changed_example: str = ""  # one on `first_changed_line`


def compare(mode: Mode, table: FeedTable, delivery: Delivery, names: Sequence[str], batches: Batches) -> Difference:
    """Compares a file's rows with the stored rows that have its file id.

    Each row of the file counts as 1, and each stored row as -1. Where they agree, the sum is 0.
    """
    database, names = table.database, [*names, *LINEAGE]

    def signed(rows: sa.FromClause, sign: int) -> Any:
        # An undo table lacks a column that was added by hand since the last load.
        values = [database.dialect.exact(rows.c[n]).label(n) if n in rows.c else sa.null().label(n) for n in names]
        return sa.select(*values, sa.literal_column(str(sign)).label("_sign")).where(rows.c._file_id == delivery.id)

    with table.target.temporary_table("expected", names, [n for n in table.indexed if n in names]) as expected:
        database.loader.insert(expected, batches, lineage(delivery))
        if delivery.compacted and (compactor := mode.compactor(table)) and compactor.can_replay(delivery):
            database.loader.index_temporary(expected, table.indexed)
            compactor.leave_out_dropped(delivery, expected)
        names = [name for name in names if _with_defaults(table.target, expected, name)]
        database.loader.ready_indexes(table.target.table)
        both = sa.union_all(signed(expected, 1), *(signed(rows, -1) for rows in mode.row_locations(table))).subquery()
        total = sa.func.sum(both.c._sign)
        groups = sa.select(both.c._line, total.label("_total")).group_by(*(both.c[name] for name in names))
        odd = groups.having(total != 0).subquery()
        line = sa.func.coalesce(odd.c._line, sa.literal_column("0"))
        changed = sa.case((odd.c._total < sa.literal_column("0"), line))
        count, least = sa.func.count, sa.func.min
        [found] = database.rows(sa.select(count(line.distinct()), least(line), count(changed), least(changed)))
        examples = (_example(mode, table, delivery, expected, names, own) for own in (found[1], found[3]))
        return Difference(*found, *examples)


def _example(
    mode: Mode, table: FeedTable, delivery: Delivery, expected: sa.Table, names: list[str], line: int | None
) -> str:
    """Describes how the table differs from the file on one line: the row's key, a column and both values."""

    def rows_in(rows: sa.FromClause) -> Counter[tuple[str | None, ...]]:
        query = sa.select(*untyped(rows.c.get(name, sa.null()) for name in names))
        own = query.where(rows.c._file_id == delivery.id, rows.c._line == line).limit(_MOST_ROWS_OF_A_LINE)
        return Counter(
            tuple(value if value is None else str(value) for value in row) for row in table.database.rows(own)
        )

    if line is None:
        return ""
    of_file, stored = rows_in(expected), sum(map(rows_in, mode.row_locations(table)), Counter[tuple[str | None, ...]]())
    lacking, surplus = list(of_file - stored), list(stored - of_file)
    if not (lacking or surplus):
        return ""
    row = (surplus or lacking)[0]
    key = {name: row[names.index(name)] for name in table.key or table.spelled(table.spec.per) if name in names}
    subject = f"The row with {described(key, key.values())}" if key else "That row"
    if not (lacking and surplus):
        return f" {subject} is {'missing' if lacking else 'in the table more often than in the file'}."
    nearest = max(lacking, key=lambda other: sum(map(operator.eq, other, row)))
    name, ours, theirs = next(own for own in zip(names, row, nearest, strict=True) if own[1] != own[2])
    return f" {subject} has {described([name], [ours])}, and the file has {described([name], [theirs])}."


def _with_defaults(target: Target, expected: sa.Table, name: str) -> bool:
    """Fills a column's NULLs in `expected` with the default, as the load did. Returns whether it can be compared."""
    if name in LINEAGE or not target.columns[name].fills_empty:
        return True
    is_empty = expected.c[name].is_(None)
    if not target.has_constant_default(name):
        return not target.database.count(expected, is_empty)
    target.database.execute(expected.update().where(is_empty).values({name: target.default_of(name)}))
    return True


def rows_by_file(target: Target) -> dict[int | None, int]:
    if not target.has_lineage:
        return {}
    file_id = target.table.c._file_id
    return dict(target.database.rows(sa.select(file_id, sa.func.count()).group_by(file_id)))


def size_up_to(target: Target, limit: int) -> int:
    """Counts a table's rows, but stops at the limit."""
    some = sa.select(sa.literal_column("1").label("one")).select_from(target.table).limit(limit).subquery()
    return target.database.count(some)


def rows_kept(mode: Mode, table: FeedTable, delivery: Delivery) -> int:
    """Counts the rows that have a delivery's file id, in the table or saved in the undo table."""
    table.database.loader.ready_indexes(table.target.table)
    return sum(table.database.count(rows, rows.c._file_id == delivery.id) for rows in mode.row_locations(table))
