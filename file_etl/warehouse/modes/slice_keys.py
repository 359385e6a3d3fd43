"""Compares rows by their slices, in which NULL is a value like any other, and finds which file has a slice next."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from file_etl.db.expressions import number
from file_etl.db.statements import Condition
from file_etl.ledger import joins, where
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.queries import file_of
from file_etl.warehouse.undo_table import UndoKind

SameSlice = Callable[[sa.FromClause, sa.FromClause], Condition]
HEIR = "_file_etl_heir"  # the newest other file that has a slice


def comparisons(table: FeedTable, rows: sa.FromClause, *conditions: Condition) -> list[SameSlice]:
    """Returns functions that compare two rows' slices: one for each pattern of NULLs in the rows' `per` columns.

    A single comparison that allowed for every pattern would use no index.
    """
    per = table.spelled(table.spec.per)

    def same(are_null: Sequence[int], left: sa.FromClause, right: sa.FromClause) -> Condition:
        parts = []
        for name, is_null in zip(per, are_null, strict=True):
            one, other = left.c[name], right.c[name]
            if is_null:
                parts += [one.is_(None), other.is_(None), one.is_not_distinct_from(other)]
            else:
                parts.append(table.database.dialect.same_key(one, other))
        return sa.and_(*parts)

    flags = [sa.case((rows.c[name].is_(None), number(1)), else_=number(0)) for name in per]
    return [partial(same, own) for own in table.database.rows(sa.select(*flags).where(*conditions).distinct())]


def find_heirs(table: FeedTable, slices: sa.Table, same: SameSlice, *among: Condition) -> tuple[Condition, ...]:
    """Records in `slices` the newest file that has each slice. Returns the conditions for its undo rows."""
    undo = table.undo
    files = joins.file_ids(joins.is_file_of(undo), same(undo, slices), UndoKind.SLICE.on(undo), *among)
    heir = files.order_by(*NEWEST_FIRST).limit(1).correlate(slices).scalar_subquery()
    table.database.execute(slices.update().where(same(slices, slices)).values({HEIR: heir}))
    return same(undo, slices), file_of(undo) == sa.func.coalesce(slices.c[HEIR], 0)


@contextlib.contextmanager
def heirs(table: FeedTable, leaving: Sequence[int]) -> Iterator[list[tuple[Condition, ...]]]:
    """Yields conditions that together select the undo rows of the files that would have the leaving files' slices."""
    undo, per = table.undo, table.spelled(table.spec.per)
    own = sa.select(*(undo.c[name] for name in per)).where(undo.c._file_id.in_(leaving), UndoKind.SLICE.on(undo))
    with keyed.distinct(table, per, [own], [sa.Column(HEIR, sa.BigInteger)]) as slices:
        yield [find_heirs(table, slices, same, ~where.id_in(leaving)) for same in comparisons(table, slices)]
