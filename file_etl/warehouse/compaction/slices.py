"""Compaction under `replace` with `per`.

The rows of a displaced slice may go if its file gives every one of them, and their other columns hold only defaults.
The slice's tombstone then has their number in `_line`.
"""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Batches, Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.warehouse.compaction.compactor import Compactor
from file_etl.warehouse.modes import keyed, slice_keys
from file_etl.warehouse.queries import columns_of, grouping, insert_from
from file_etl.warehouse.undo_table import UndoKind, is_saved_row


def is_dropped_slice(rows: sa.FromClause) -> Condition:
    """The condition that a row is the tombstone of a slice whose rows were dropped."""
    return UndoKind.SLICE.on(rows) & rows.c._line.is_not(None)


class SliceCompactor(Compactor):
    def _is_saved(self, delivery: Delivery) -> Condition:
        return (self.undo.c._file_id == delivery.id) & is_saved_row(self.undo)

    def _with_saved_rows(self, *conditions: Condition) -> Iterator[Delivery]:
        """Yields the loaded files that have saved rows, in which nothing is but the file's values and defaults."""
        has_rows = sa.exists().where(joins.is_file_of(self.undo), is_saved_row(self.undo))
        for delivery in self.ledger.in_states(self.table.feed, [State.LOADED], has_rows, *conditions):
            is_own = [self._is_own_value(name) for name in self.not_read_from(delivery)]
            has_more = is_own and self.database.count(self.undo, self._is_saved(delivery), sa.or_(*is_own))
            if self.can_replay(delivery) and not has_more:
                yield delivery

    def _is_own_value(self, name: str) -> Condition:
        """The condition that a saved row has a value that a restore would not give it."""
        target, exact = self.table.target, self.database.dialect.exact
        if not target.columns[name].defaulted:
            return self.undo.c[name].is_not(None)
        default = target.default_of(name)
        if default is None or not target.has_constant_default(name):
            return self.undo.c._file_id.is_not(None)
        return exact(self.undo.c[name]).is_distinct_from(exact(default))

    # Dropping

    def drop_unread(self) -> int:
        """Drops for good the slices of swept, unedited files that a newer swept file has replaced."""
        undo, newer, dropped = self.undo, self.undo.alias(), 0
        for delivery in self._with_saved_rows(where.SWEPT):
            is_swept = UndoKind.SLICE.on(newer), joins.comes_from(newer, where.newer_than(delivery), where.SWEPT)
            for same in slice_keys.comparisons(self.table, undo, self._is_saved(delivery)):
                if delivery.details.was_exact:
                    dropped += self._drop_slices(delivery, sa.exists().where(same(newer, undo), *is_swept))
        return dropped

    def droppable(self) -> Iterator[Delivery]:
        return self._with_saved_rows(where.NOT_SWEPT)

    def drop(self, delivery: Delivery, batches: Batches) -> int:
        """Drops all of a file's saved rows, unless they differ from the file in any row."""
        database, undo, names = self.database, self.undo, [*self.read_from(delivery), *LINEAGE]

        def signed(rows: sa.Table, sign: int) -> sa.Select[tuple[object, ...]]:
            values = (database.dialect.exact(rows.c[name]).label(name) for name in names)
            return sa.select(*values, sa.literal_column(str(sign)).label("_sign"))

        with self.replayed(delivery, batches) as rows:
            self.leave_out_dropped(delivery, rows)
            for same in slice_keys.comparisons(self.table, rows):
                newer = undo.alias()
                is_displaced = sa.exists().where(
                    same(newer, rows), UndoKind.SLICE.on(newer), joins.is_newer(newer, delivery)
                )
                database.execute(rows.delete().where(same(rows, rows), ~is_displaced))
            both = sa.union_all(signed(rows, 1), signed(undo, -1).where(self._is_saved(delivery))).subquery()
            groups = sa.select(both.c._line).group_by(*(both.c[name] for name in names))
            differs = bool(database.rows(groups.having(sa.func.sum(both.c._sign) != 0).limit(1)))
        return 0 if differs else self._drop_slices(delivery, sa.true())

    def _drop_slices(self, delivery: Delivery, chosen: Condition) -> int:
        """Deletes the file's saved rows of the chosen slices, marks their tombstones, and returns their number."""
        database, undo, per, dropped = self.database, self.undo, self.table.indexed, 0
        with self.table.target.temporary_table("going", [*per, "_line"], per) as going:
            slices = grouping(database, [undo.c[name] for name in per])
            groups = sa.select().where(self._is_saved(delivery), chosen).group_by(*slices)
            insert_from(database, going, columns_of(undo, per) | {"_line": sa.func.count()}, groups)
            database.loader.index_temporary(going, per)
            for same in slice_keys.comparisons(self.table, going):
                tombstones = undo.update().where(undo.c._file_id == delivery.id, UndoKind.SLICE.on(undo))
                database.execute(tombstones.where(same(undo, going)).values(_line=going.c._line))
                saved = same(undo, going), self._is_saved(delivery)
                dropped += database.write(database.dialect.delete_joined(undo, going, *saved))
        if dropped:
            self.ledger.update_all([delivery.id], compacted=True)
        return dropped

    # Restoring

    def _of_dropped_slices(self, delivery: Delivery, rows: sa.Table) -> Iterator[Condition]:
        """Yields conditions that together select a file's rows in the slices that were dropped."""
        tombstones = self.undo.alias()
        is_dropped = tombstones.c._file_id == delivery.id, is_dropped_slice(tombstones)
        for same in slice_keys.comparisons(self.table, rows):
            yield sa.exists().where(same(tombstones, rows), *is_dropped)

    def leave_out_dropped(self, delivery: Delivery, rows: sa.Table) -> None:
        for is_dropped in self._of_dropped_slices(delivery, rows):
            self.database.execute(rows.delete().where(is_dropped))

    def put_back(self, delivery: Delivery, batches: Batches, newcomer: Delivery | None = None) -> None:
        undo = self.undo
        defaults = {name: keyed.default_or_null(self.table, name) for name in self.not_read_from(delivery)}
        with self.replayed(delivery, batches) as rows:
            for is_dropped in self._of_dropped_slices(delivery, rows):
                values = columns_of(rows, rows.c.keys()) | defaults
                insert_from(self.database, undo, values, sa.select().where(is_dropped))
        tombstones = undo.update().where(undo.c._file_id == delivery.id, is_dropped_slice(undo))
        self.database.execute(tombstones.values(_line=None))

    def needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery | None]]:
        """Yields the files that would hold the leaving files' slices next."""
        undo, heirs = self.undo, set[int]()
        with slice_keys.heirs(self.table, [delivery.id for delivery in leaving]) as conditions:
            for is_heirs in conditions:
                query = sa.select(undo.c._file_id).where(*is_heirs, is_dropped_slice(undo)).distinct()
                heirs.update(file_id for (file_id,) in self.database.rows(query))
        return ((heir, leaving[-1]) for heir in self.ledger.by_ids(heirs))
