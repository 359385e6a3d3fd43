"""Replace by slice: for each value of the `per` columns, the table holds the rows of the newest file that has it.

All other rows of a slice wait in the side table, whole. A mark there says which files have the slice, so that a row
that someone deleted changes nothing for the others.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, ColumnType
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import NEWEST_FIRST, D, Ledger, newer_than
from file_etl.ledger.states import State
from file_etl.warehouse import changes
from file_etl.warehouse.databases.base import Condition, Overtaken
from file_etl.warehouse.databases.expressions import number
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.marks import MARK, Mark, unmarked
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts, Mode
from file_etl.warehouse.modes.keyed import file_of
from file_etl.warehouse.modes.versions import is_newer
from file_etl.warehouse.queries import columns_of, insert_from

SameSlice = Callable[[sa.FromClause, sa.FromClause], Condition]
_HEIR = "_file_etl_heir"  # the newest other file that has a slice


class Slices(Mode):
    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[changes.Change]:
        target, per = table.target, _per(table)
        return changes.for_table(target, columns, per) or changes.for_side_table(target, per, marked=True)

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        database, target, side, per = table.database, table.target, _side(table), _per(table)
        names, deleted = [*incoming.names, *LINEAGE], 0
        with target.scratch("incoming", names, per) as rows:
            incoming.write(rows)
            database.index_temporary(rows, per)
            database.ready_indexes(target.table, side)
            with keyed.distinct(table, per, [sa.select(*(rows.c[name] for name in per))]) as slices:
                marks = columns_of(slices, per) | {"_file_id": number(incoming.delivery.id), MARK: Mark.SLICE.sql}
                insert_from(database, side, marks, sa.select())
                database.refresh_statistics(side)
                for same in _comparisons(table, slices):
                    _set_aside_late(table, incoming.delivery, rows, slices, same)
                    deleted += _displace(table, slices, same)
            inserted = insert_from(database, target.table, columns_of(rows, names), sa.select().order_by(rows.c._line))
        return Counts(inserted=inserted, deleted=deleted)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        rows = table.target.table
        for same in _comparisons(table, some.rows, some.is_good):
            displaced = same(rows, some.rows), some.is_good, file_of(rows) != some.delivery.id
            table.database.execute(table.database.delete_joined(rows, some.rows, *displaced))
        some.write(rows)

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """The oldest goes first, so that no rows come back only to be taken out next."""
        table.catalog.prepared(table.name, lambda target: changes.for_side_table(target, _per(table), marked=True))
        table.database.ready_indexes(table.target.table, _side(table))
        return sum((_withdraw(table, delivery) for delivery in deliveries), Counts())

    def foresee_taking_out(self, table: FeedTable, deliveries: Sequence[Delivery], refilled: bool) -> Counts:
        return self.rehearse_taking_out(table, deliveries)

    def needed_for_back_out(self, ledger: Ledger, tables: Sequence[FeedTable]) -> Iterator[tuple[int, str]]:
        for table in tables:
            side = table.target.side
            if side is None or not {MARK, *_per(table)} <= set(side.c.keys()):
                continue
            slices = [table.database.exact(side.c[name]) for name in _per(table)]
            place = sa.func.row_number().over(partition_by=slices, order_by=NEWEST_FIRST).label("place")
            ranked = sa.select(D.id, place).where(D.id == side.c._file_id, Mark.SLICE.on(side)).subquery()
            needed = sa.select(ranked.c.id, sa.func.min(ranked.c.place)).where(ranked.c.place <= 2)
            for file_id, best in table.database.rows(needed.group_by(ranked.c.id)):
                if best == 1:
                    yield file_id, f"it is the current file of a slice of {table.name}"
                else:
                    yield file_id, f"a back-out of {table.feed} would bring a slice of it back"

    def unwrite(self, table: FeedTable, column: str, files: Condition) -> None:
        super().unwrite(table, column, files)
        side, default = _side(table), table.target.default_of(column)
        if default is not None:
            affected = table.is_from(side, files), side.c[column].is_(None), unmarked(side)
            table.database.execute(side.update().where(*affected).values({column: default}))

    def places(self, table: FeedTable) -> list[sa.FromClause]:
        return keyed.table_and_side(table)

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts its rows that wait in the side table, although no newer file has their slice."""
        if table.target.side is None:
            return 0
        side, marks = _side(table), _side(table).alias()
        own = side.c._file_id == delivery.id, unmarked(side)
        waiting = table.database.count(side, *own)
        for same in _comparisons(table, side, *own):
            is_covered = sa.exists().where(same(marks, side), Mark.SLICE.on(marks), is_newer(marks, delivery))
            waiting -= table.database.count(side, *own, is_covered)
        return waiting


def _per(table: FeedTable) -> list[str]:
    return table.spelled(table.spec.per)


def _side(table: FeedTable) -> sa.Table:
    assert table.target.side is not None
    return table.target.side


def _comparisons(table: FeedTable, rows: sa.FromClause, *conditions: Condition) -> list[SameSlice]:
    """One for each way in which these rows have NULL in `per`. A comparison that allowed for all would use no index."""
    per = _per(table)

    def same(are_null: Sequence[int], left: sa.FromClause, right: sa.FromClause) -> Condition:
        parts = []
        for name, is_null in zip(per, are_null, strict=True):
            one, other = left.c[name], right.c[name]
            if is_null:
                parts += [one.is_(None), other.is_(None), one.is_not_distinct_from(other)]
            else:
                parts.append(table.database.same_key(one, other))
        return sa.and_(*parts)

    flags = [sa.case((rows.c[name].is_(None), number(1)), else_=number(0)) for name in per]
    return [partial(same, own) for own in table.database.rows(sa.select(*flags).where(*conditions).distinct())]


def _set_aside_late(table: FeedTable, delivery: Delivery, rows: sa.Table, slices: sa.Table, same: SameSlice) -> None:
    """The rows of a slice that a newer file has go straight to the side table, and the slice is concerned no more."""
    database, side = table.database, _side(table)
    if not table.catalog.ledger.newest(delivery.feed, [State.LOADED], newer_than(delivery)):
        return
    is_taken = Mark.SLICE.on(side), is_newer(side, delivery)
    values = {c.name: rows.c.get(c.name, keyed.default_or_null(table, c.name)) for c in table.target.stored}
    insert_from(database, side, values, sa.select().where(sa.exists().where(same(side, rows), *is_taken)))
    for scratch in rows, slices:
        database.execute(database.delete_joined(scratch, side, same(side, scratch), *is_taken))


def _displace(table: FeedTable, slices: sa.Table, same: SameSlice) -> int:
    """Moves the rows of some slices to the side table."""
    database, rows = table.database, table.target.table
    locked = database.lock_rows(rows, slices.join(rows, same(rows, slices)))
    whole = columns_of(rows, [column.name for column in table.target.stored])
    copied = insert_from(database, _side(table), whole, sa.select().where(same(rows, slices)))
    deleted = table.delete(same(rows, slices), among=slices)
    if locked is not None and not locked == copied == deleted:
        raise Overtaken(f"Something else kept writing to {table.name} while its slices were being replaced.")
    return deleted


def _withdraw(table: FeedTable, delivery: Delivery) -> Counts:
    """Each of the file's slices gets the rows of the newest other file that has it, or else its starting rows."""
    database, side, per = table.database, _side(table), _per(table)
    stored = [column.name for column in table.target.stored]
    own = sa.select(*(side.c[name] for name in per)).where(side.c._file_id == delivery.id, Mark.SLICE.on(side))
    with (
        keyed.distinct(table, per, [own], [sa.Column(_HEIR, sa.BigInteger)]) as slices,
        table.target.scratch("returning", stored) as returning,
    ):
        database.execute(side.delete().where(side.c._file_id == delivery.id))
        database.refresh_statistics(side)
        deleted = table.delete_rows_of(delivery)
        for same in _comparisons(table, slices):
            heirs = sa.select(D.id).where(D.id == side.c._file_id, same(side, slices), Mark.SLICE.on(side))
            heir = heirs.order_by(*NEWEST_FIRST).limit(1).correlate(slices).scalar_subquery()
            database.execute(slices.update().where(same(slices, slices)).values({_HEIR: heir}))
            returns = same(side, slices), unmarked(side), file_of(side) == sa.func.coalesce(slices.c[_HEIR], 0)
            insert_from(database, returning, columns_of(side, stored), sa.select().where(*returns))
            database.execute(database.delete_joined(side, slices, *returns))
        return Counts(inserted=keyed.insert_whole(table, returning, list(table.writers())), deleted=deleted)
