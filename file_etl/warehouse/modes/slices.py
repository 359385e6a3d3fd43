"""Replace by slice: for each value of the `per` columns, the table holds the rows of the newest file that has it.

All other rows of a slice wait in the undo table, whole. A tombstone there says which files have the slice, so that a
row that someone deleted changes nothing for the others.

A later table whose `per` is a foreign key to an earlier one's follows it: lines go and come with their order.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, ColumnType
from file_etl.config.keys import Feed
from file_etl.db.expressions import number
from file_etl.db.statements import Change, Condition
from file_etl.errors import BadFile
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST, is_newer
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State
from file_etl.ledger.where import older_than
from file_etl.warehouse import changes
from file_etl.warehouse.compaction.slices import SliceCompactor, is_dropped_slice
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.modes import keyed, slice_keys
from file_etl.warehouse.modes.base import Counts, Mode
from file_etl.warehouse.modes.slice_keys import SameSlice
from file_etl.warehouse.parents import parents_of
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.target import Target
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind, is_saved_row


class Slices(Mode):
    compactor_type = SliceCompactor

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._moved: set[int] = set()  # the files whose rows have entered or left a table

    def displacements(self, tables: Sequence[FeedTable]) -> dict[int, bool]:
        moved, self._moved = self._moved, set()
        targets = [table.target for table in tables if table.target.has_lineage]

        def has_rows(target: Target, file_id: int) -> bool:
            own = sa.select(target.table.c._file_id).where(target.table.c._file_id == file_id)
            return bool(target.database.rows(own.limit(1)))

        return {file_id: not any(has_rows(target, file_id) for target in targets) for file_id in moved}

    def _note_moved(self, table: FeedTable, rows: sa.Table, *conditions: Condition) -> None:
        query = sa.select(rows.c._file_id).where(rows.c._file_id.is_not(None), *conditions).distinct()
        self._moved.update(file_id for (file_id,) in table.database.rows(query))

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        return changes.for_table(
            table.target, columns, _per(table), changes.UndoTable(_per(table), has_tombstones=True)
        )

    def refuse_empty(self, ledger: Ledger, delivery: Delivery) -> None:
        """Raises BadFile for an empty file if an earlier loaded file of the same name has rows.

        The empty file may cancel the earlier one, but only stamps could tell which slices to empty.
        """
        if all(spec.is_sliced_by_stamps or spec.min_rows for spec in self.feed.tables.values()):
            return
        same_name = where.named_like(delivery), where.HAS_ROWS, older_than(delivery)
        if earlier := ledger.newest(delivery.feed, [State.LOADED], *same_name):
            raise BadFile(
                f"it has no rows, so it cannot say which slices of {earlier.key} it empties. If it voids that file, "
                f"run: {earlier.command('backout')}. If it only has nothing to add, set min_rows to 0."
            )

    def prepare_for_load(self, table: FeedTable) -> Counts:
        """Makes the schema changes for the table's followers, as they lose rows before their own load starts."""
        for follower, _ in self._followers(table):
            self._prepare(follower)
        return Counts()

    def _prepare(self, table: FeedTable) -> None:
        table.warehouse.prepared(table.name, lambda _: self.needs(table, {}))

    def _followers(self, table: FeedTable) -> Iterator[tuple[FeedTable, dict[str, str]]]:
        """Yields each later table whose `per` is a foreign key to this table's `per`.

        Each comes with a map from this table's `per` columns to its own.
        """
        specs = list(self.feed.tables.values())
        place = [table.warehouse.name(spec.table) for spec in specs].index(table.name)
        for later in (replace(table, spec=spec) for spec in specs[place + 1 :]):
            for parent, columns in parents_of(later) if later.target.exists else ():
                pairs = dict(zip(table.spelled(list(columns)), columns.values(), strict=True))
                if parent == table.name and set(pairs) == set(_per(table)) and set(pairs.values()) == set(_per(later)):
                    yield later, pairs

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        database, target, per = table.database, table.target, _per(table)
        names = [*incoming.names, *LINEAGE]
        with target.temporary_table("incoming", names, per) as rows:
            incoming.write(rows)
            database.loader.index_temporary(rows, per)
            slices = _stamped_slices(table, incoming) if table.spec.is_sliced_by_stamps else rows
            deleted = self._claim(table, incoming.delivery, sa.select(*(slices.c[name] for name in per)), rows)
            if slices is not rows:
                database.loader.drop_temporary(slices)
            inserted = insert_from(database, target.table, columns_of(rows, names), sa.select().order_by(rows.c._line))
        self._moved.update([] if inserted else [incoming.delivery.id])
        return Counts(inserted=inserted, deleted=deleted)

    def _claim(self, table: FeedTable, delivery: Delivery, values: keyed.Query, rows: sa.Table | None = None) -> int:
        """Records that a file has some slices, and moves their older rows to the undo table. Returns how many moved."""
        database, undo, per, deleted = table.database, table.undo, _per(table), 0
        database.loader.ready_indexes(table.target.table, undo)
        with keyed.distinct(table, per, [values]) as slices:
            for follower, pairs in self._followers(table):
                same_slices = sa.select(*(slices.c[own].label(theirs) for own, theirs in pairs.items()))
                deleted += self._claim(follower, delivery, same_slices)
            tombstones = columns_of(slices, per) | {"_file_id": number(delivery.id), UNDO_KIND: UndoKind.SLICE.sql}
            insert_from(database, undo, tombstones, sa.select())
            database.loader.refresh_statistics(undo)
            for same in slice_keys.comparisons(table, slices):
                _set_aside_late(table, delivery, rows, slices, same)
                self._note_moved(table, table.target.table, same(table.target.table, slices))
                deleted += table.move_to_undo_table(same(table.target.table, slices), among=slices)
        return deleted

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        database, per, delivery = table.database, _per(table), incoming.delivery
        rows = keyed.arriving_read_only(table, incoming)
        if not table.has_columns(per):
            return Counts(inserted=database.count(rows))
        held, deleted = table.target.table, 0
        own_slices = _stamped_slices(table, incoming) if table.spec.is_sliced_by_stamps else rows
        sources = [sa.select(*(own_slices.c[name] for name in per))]
        for follower, pairs in self._followers(table):
            theirs = {name: own for own, name in pairs.items()}
            claimed = sa.select(*(own_slices.c[theirs[name]].label(name) for name in _per(follower)))
            forecast.claimed[follower.name] = claimed
        if table.name in forecast.claimed:
            sources.append(forecast.claimed[table.name])
        with keyed.distinct(table, per, sources) as slices:
            for same in slice_keys.comparisons(table, slices):
                if keyed.is_late(table, delivery):
                    _drop_late(table, delivery, rows, same)
                    _drop_late(table, delivery, slices, same)
                deleted += database.count(slices.join(held, same(held, slices)))
        return Counts(inserted=database.count(rows), deleted=deleted)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        self._clear_for_trying(table, some, {name: name for name in _per(table)})
        some.write(table.target.table)

    def _clear_for_trying(self, table: FeedTable, some: Selected, names: dict[str, str]) -> None:
        """Deletes other files' rows from the slices of a trial's rows, in this table and its followers.

        `names` maps each of this table's `per` columns to the column of the trial's rows.
        """
        for follower, pairs in self._followers(table):
            self._clear_for_trying(follower, some, {theirs: names[own] for own, theirs in pairs.items()})
        rows, values = table.target.table, sa.select(*(some.rows.c[ours].label(own) for own, ours in names.items()))
        with keyed.distinct(table, _per(table), [values.where(some.is_good)]) as slices:
            for same in slice_keys.comparisons(table, slices):
                displaced = same(rows, slices), file_of(rows) != some.delivery.id
                table.database.execute(table.database.dialect.delete_joined(rows, slices, *displaced))

    def take_out_of_all(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery]) -> Counts:
        """Removes the deliveries' rows, and restores the rows that they displaced.

        The oldest delivery goes first, so that no rows come back only to be removed next. Its rows are deleted from the
        last table first. Only then are the displaced rows restored, to the first table first.
        """
        for table in tables:
            table.warehouse.prepared(table.name, partial(changes.for_undo_table, key=_per(table), has_tombstones=True))
            table.database.loader.ready_indexes(table.target.table, table.undo)
        counts: list[Counts] = []
        for delivery in deliveries:
            with contextlib.ExitStack() as stack:
                for table in reversed(tables):
                    stack.enter_context(_withdrawing(table, delivery, counts.append, self._note_moved))
        return sum(counts, Counts())

    def count_taking_out_of_all(
        self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool
    ) -> Counts:
        ids = [delivery.id for delivery in deliveries]
        returning = sum(_count_returning(table, ids) for table in tables if table.target.undo is not None)
        return super().count_taking_out_of_all(tables, deliveries, refilled) + Counts(inserted=returning)

    def needed_for_back_out(self, ledger: Ledger, tables: Sequence[FeedTable]) -> Iterator[tuple[int, str]]:
        for table in tables:
            undo = table.target.undo
            if undo is None or not {UNDO_KIND, *_per(table)} <= set(undo.c.keys()):
                continue
            slices = [table.database.dialect.exact(undo.c[name]) for name in _per(table)]
            place = sa.func.dense_rank().over(partition_by=slices, order_by=NEWEST_FIRST).label("place")
            ranked = sa.select(joins.FILE_ID, place).where(joins.is_file_of(undo), UndoKind.SLICE.on(undo)).subquery()
            needed = sa.select(ranked.c.id, sa.func.min(ranked.c.place)).where(ranked.c.place <= 2)
            for file_id, best in table.database.rows(needed.group_by(ranked.c.id)):
                if best == 1:
                    yield file_id, f"it is the current file of a slice of {table.name}"
                else:
                    yield file_id, f"a back-out of {table.feed} would bring a slice of it back"

    def clear_inherited_nulls(self, table: FeedTable, column: str, files: Condition) -> None:
        super().clear_inherited_nulls(table, column, files)
        undo, default = table.undo, table.target.default_of(column)
        if default is not None:
            affected = table.is_from(undo, files), undo.c[column].is_(None), is_saved_row(undo)
            table.database.execute(undo.update().where(*affected).values({column: default}))

    def row_locations(self, table: FeedTable) -> list[sa.FromClause]:
        return keyed.table_and_undo_table(table)

    def lacks_slice(self, table: FeedTable, delivery: Delivery) -> bool:
        undo = table.target.undo
        if undo is None or not table.spec.is_sliced_by_stamps or delivery.rows_in(table.target.id):
            return False
        return not table.database.count(undo, undo.c._file_id == delivery.id, UndoKind.SLICE.on(undo))

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts a delivery's rows that are in the undo table, although no newer file has their slice."""
        if table.target.undo is None:
            return 0
        undo, tombstones = table.undo, table.undo.alias()
        own = undo.c._file_id == delivery.id, is_saved_row(undo)
        waiting = table.database.count(undo, *own)
        for same in slice_keys.comparisons(table, undo, *own):
            is_covered = sa.exists().where(
                same(tombstones, undo), UndoKind.SLICE.on(tombstones), is_newer(tombstones, delivery)
            )
            waiting -= table.database.count(undo, *own, is_covered)
        return waiting


def _per(table: FeedTable) -> list[str]:
    return table.spelled(table.spec.per)


def _stamped_slices(table: FeedTable, incoming: Incoming) -> sa.Table:
    """A temporary table with the slices that a file's stamps give."""
    slices = table.target.temporary(keyed.temporary_name("stamped", table), _per(table))
    table.database.loader.insert(slices, incoming.stamped_slices(), {})
    return slices


def _set_aside_late(
    table: FeedTable, delivery: Delivery, rows: sa.Table | None, slices: sa.Table, same: SameSlice
) -> None:
    """Moves incoming rows to the undo table if a newer file has their slice, and removes that slice from `slices`."""
    database, undo = table.database, table.undo
    if not keyed.is_late(table, delivery):
        return
    is_taken = UndoKind.SLICE.on(undo), is_newer(undo, delivery)
    if rows is not None:
        values = {c.name: rows.c.get(c.name, keyed.default_or_null(table, c.name)) for c in table.target.stored}
        insert_from(database, undo, values, sa.select().where(sa.exists().where(same(undo, rows), *is_taken)))
        _drop_late(table, delivery, rows, same)
    _drop_late(table, delivery, slices, same)


def _drop_late(table: FeedTable, delivery: Delivery, temporary_table: sa.Table, same: SameSlice) -> None:
    """Deletes from a temporary table the rows whose slice a newer file has."""
    database, undo = table.database, table.undo
    is_taken = same(undo, temporary_table), UndoKind.SLICE.on(undo), is_newer(undo, delivery)
    database.execute(database.dialect.delete_joined(temporary_table, undo, *is_taken))


@contextlib.contextmanager
def _withdrawing(
    table: FeedTable,
    delivery: Delivery,
    count: Callable[[Counts], None],
    on_return: Callable[[FeedTable, sa.Table], None],
) -> Iterator[None]:
    """Deletes a file's rows. After the block, restores each slice from its newest other file, or its starting rows."""
    database, undo, per = table.database, table.undo, _per(table)
    stored = [column.name for column in table.target.stored]
    own = sa.select(*(undo.c[name] for name in per)).where(undo.c._file_id == delivery.id, UndoKind.SLICE.on(undo))
    with (
        keyed.distinct(table, per, [own], [sa.Column(slice_keys.HEIR, sa.BigInteger)]) as slices,
        table.target.temporary_table(keyed.temporary_name("returning", table), stored) as returning,
    ):
        database.execute(undo.delete().where(undo.c._file_id == delivery.id))
        database.loader.refresh_statistics(undo)
        deleted = table.delete_rows_of(delivery)
        yield
        for same in slice_keys.comparisons(table, slices):
            returns = *slice_keys.find_heirs(table, slices, same), is_saved_row(undo)
            insert_from(database, returning, columns_of(undo, stored), sa.select().where(*returns))
            database.execute(database.dialect.delete_joined(undo, slices, *returns))
        on_return(table, returning)
        count(Counts(inserted=keyed.insert_whole(table, returning, list(table.writers())), deleted=deleted))


def _count_returning(table: FeedTable, leaving: Sequence[int]) -> int:
    """Counts the saved or dropped rows that would return to the table if the leaving files were removed."""
    undo = table.undo
    rows = sa.case((is_saved_row(undo), number(1)), (is_dropped_slice(undo), undo.c._line))
    with slice_keys.heirs(table, leaving) as conditions:
        return sum(int(table.database.value(sa.select(sa.func.sum(rows)).where(*own)) or 0) for own in conditions)
