"""Compaction under `history`: a full file keeps a row in the undo table only where it differs from the one before.

A row is dropped if it repeats the version in force, and an earlier file since the last full one has its key. So the
first thing that is said of a key after any file is either saved, or in the next full file. Restoring that one is enough
to put a file in or take it out, however many follow.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.expressions import Value
from file_etl.db.statements import Batches, Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.warehouse.compaction.compactor import Compactor
from file_etl.warehouse.incoming import lineage
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.events import VersionColumns
from file_etl.warehouse.modes.keyed import Query
from file_etl.warehouse.modes.tracking import newest_value
from file_etl.warehouse.period import Period
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.undo_table import UndoKind, is_saved_row

if TYPE_CHECKING:
    import pyarrow as pa


class SnapshotCompactor(Compactor):
    restores_without_copy = drops_at_once = True

    @cached_property
    def period(self) -> Period:
        return Period(self.table)

    def _time(self, delivery: Delivery) -> Value:
        return self.period.moment_of(delivery)

    def _lasts_through(self, delivery: Delivery) -> Condition:
        """The condition that a version started before a file's time, and is still in force after it."""
        start, end = (self.table.target.table.c[name] for name in (self.period.start, self.period.end))
        now = self._time(delivery)
        return (start.is_(None) | (start < now)) & (end.is_(None) | (end > now))

    def repeats(
        self, delivery: Delivery, rows: sa.FromClause, written: Sequence[str], stamps: Sequence[str]
    ) -> Condition:
        """The condition that a file's row says nothing new. Whether it may go also depends on `keys_to_keep`."""
        table, held, exact = self.table, self.table.target.table, self.database.dialect.exact
        uncompared = {*table.key, self.period.start, self.period.end, *stamps}
        same = (exact(held.c[n]).is_not_distinct_from(exact(rows.c[n])) for n in written if n not in uncompared)
        # Under `track`, and in a placeholder, a version can have values that were only said later.
        is_earlier = file_of(held).not_in(joins.file_ids(where.of_feed(table.feed), ~where.older_than(delivery)))
        has_version = sa.exists().where(table.same_key(held, rows), self._lasts_through(delivery), is_earlier, *same)
        return has_version.correlate(rows)

    def keys_to_keep(self, delivery: Delivery) -> list[Query]:
        """Returns queries for the keys that are in force, though perhaps no file since the last full one has them.

        These are starting rows that no earlier file has, and the keys of that full file's bad rows.
        """
        table, held, undo, start = self.table, self.table.target.table, self.undo, self.period.start
        is_earlier = undo.c[start] < self._time(delivery)
        sources = [keyed.keys_in(table, held, held.c._file_id.is_(None), ~self._was_said_before(delivery))]
        snapshots = sa.select(undo.c._file_id).where(keyed.is_snapshot(table, undo), is_earlier)
        for (last,) in self.database.rows(snapshots.order_by(undo.c[start].desc()).limit(1)):
            rivals = [own.id for own in self._of_the_same_time(self.ledger.get(last))]
            sources.append(keyed.keys_in(table, undo, undo.c._file_id.in_(rivals), UndoKind.KEPT.on(undo)))
        return sources

    def _was_said_before(self, delivery: Delivery) -> Condition:
        """The condition that an earlier file has a saved row for a version's key, within that version's period."""
        held, said, start = self.table.target.table, self.undo.alias(), self.period.start
        is_within = held.c[start].is_(None) | (said.c[start] >= held.c[start]), said.c[start] < self._time(delivery)
        is_said = self.table.same_key(said, held), file_of(said) > 0, is_saved_row(said), *is_within
        return sa.exists().where(*is_said).correlate(held)

    def has_own_time(self, delivery: Delivery) -> bool:
        """Whether no other file has a file's time. Among those the last counts, so they must all stay whole."""
        return all(other.id == delivery.id for other in self._of_the_same_time(delivery))

    def _of_the_same_time(self, delivery: Delivery) -> list[Delivery]:
        time_of, own = self.period.time_of, delivery.file_date or delivery.found_at
        near = where.timed_between(own - timedelta(days=1), own + timedelta(days=1))
        others = self.ledger.in_states(self.table.feed, [State.LOADED], near)
        return [other for other in others if time_of(other) == time_of(delivery)]

    # Dropping

    def is_worth_a_sweep(self) -> bool:
        return True

    def drop_after_change(self, deliveries: Sequence[Delivery]) -> int:
        return sum(self._drop_repeats(delivery) for delivery in deliveries if self._may_drop(delivery))

    def drop_unread(self) -> int:
        is_full = sa.exists().where(joins.is_file_of(self.undo), keyed.is_snapshot(self.table, self.undo))
        whole = self.ledger.in_states(self.table.feed, [State.LOADED], is_full, ~where.COMPACTED)
        return self.drop_after_change(whole)

    def _is_full(self, delivery: Delivery) -> bool:
        own = self._settings(delivery)
        return own is not None and own.spec.full

    def _may_drop(self, delivery: Delivery) -> bool:
        if not (self._is_full(delivery) and self.can_replay(delivery) and self.has_own_time(delivery)):
            return False
        return not (delivery.swept_at and self.is_needed_whole(delivery, ()))

    def _drop_repeats(self, delivery: Delivery) -> int:
        table, undo, own = self.table, self.undo, self._settings(delivery)
        assert own
        self.database.loader.refresh_statistics(undo)
        repeats = self.repeats(delivery, undo, table.written_by(delivery), own.shape.stamps)
        with keyed.distinct(table, table.key, self.keys_to_keep(delivery)) as kept:
            stays = sa.exists().where(table.same_key(kept, undo))
            dropped = self.database.write(
                undo.delete().where(undo.c._file_id == delivery.id, is_saved_row(undo), repeats, ~stays)
            )
        if dropped:
            self.ledger.update_all([delivery.id], compacted=True)
        return dropped

    # Restoring

    def _is_dropped(self, delivery: Delivery) -> tuple[Condition, ...]:
        """The conditions that a version lasts through a file's time, and that the file has no row for its key."""
        held, own = self.table.target.table, self.undo.alias()
        has_row = sa.exists().where(self.table.same_key(own, held), file_of(own) == delivery.id).correlate(held)
        return self._lasts_through(delivery), ~has_row

    def leave_out_dropped(self, delivery: Delivery, rows: sa.Table) -> None:
        held = self.table.target.table
        is_dropped = self.table.same_key(held, rows), *self._is_dropped(delivery)
        self.database.execute(self.database.dialect.delete_joined(rows, held, *is_dropped))

    def dropped_rows(self, delivery: Delivery) -> tuple[dict[str, Value], Query]:
        """Returns the values and the query for a file's dropped rows, as far as the table gives them."""
        held, start, end = self.table.target.table, self.period.start, self.period.end
        written = [name for name in self.table.written_by(delivery) if name not in (start, end)]
        values = columns_of(held, written) | {start: self._time(delivery), "_file_id": sa.literal(delivery.id)}
        if self.table.spec.track:  # the version may have newer values than the row that the dropped one repeated
            columns, said = VersionColumns(self.table, keyed.Writers(self.table)), self.undo.alias()
            is_before = self.table.same_key(said, held), is_saved_row(said), said.c[start] < self._time(delivery)
            untracked = set(written) & set(columns.compared) - set(columns.tracked)
            values |= {name: newest_value(columns, said, name, held.c[name], *is_before) for name in untracked}
        return values, sa.select().select_from(held).where(*self._is_dropped(delivery), self._was_said_before(delivery))

    def put_back(self, delivery: Delivery, batches: Batches, newcomer: Delivery | None = None) -> None:
        """A computed value comes from the version, and so does one that may have taken its column's default."""
        if not self._is_full(delivery):
            return
        (values, query), target = self.dropped_rows(delivery), self.table.target
        read = [name for name in self.read_from(delivery) if not target.columns[name].fills_empty]
        with self.replayed(delivery, batches) as rows:
            own = query.join(rows, self.table.same_key(target.table, rows))
            insert_from(self.database, self.undo, values | columns_of(rows, [*read, *LINEAGE]), own)

    def put_back_without_copy(self, delivery: Delivery, stamps: "pa.RecordBatch") -> None:
        if not self._is_full(delivery):
            return
        values, query = self.dropped_rows(delivery)
        known = [name for name in stamps.schema.names if name in values and not stamps[name].null_count]
        with self.table.target.temporary_table("stamps", [*known, *LINEAGE]) as row:
            self.database.loader.insert(row, [stamps.select([*known, "_line"])], lineage(delivery))
            insert_from(self.database, self.undo, values | columns_of(row, row.c.keys()), query.join(row, sa.true()))

    def needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery | None]]:
        ids = {delivery.id for delivery in leaving}
        for own in leaving:
            yield from ((other, own) for other in self.compacted(where.id_in(self._next_snapshots(own, ids))))

    def needed_to_put_in(self, delivery: Delivery) -> Iterator[Delivery]:
        return iter(self.compacted(where.id_in(self._next_snapshots(delivery, [delivery.id]))))

    def is_needed_whole(self, delivery: Delivery, doomed: Collection[int]) -> bool:
        """Whether the back-out of an earlier file that keeps its copy would need the file's rows, with their lines."""
        kept = where.NOT_SWEPT, ~where.id_in(doomed), where.older_than(delivery)
        earlier = self.ledger.newest(self.table.feed, [State.LOADED], *kept)
        return earlier is not None and delivery.id in self._next_snapshots(earlier, [earlier.id])

    def _next_snapshots(self, delivery: Delivery, ignored: Collection[int]) -> list[int]:
        """Returns the ids of the full files at a file's time, and at the next time after that.

        A full file says nothing of the keys in its bad rows, so if it has any, the one after it counts too.
        """
        undo, start, now = self.undo, self.undo.c[self.period.start], self._time(delivery)
        is_later = sa.case((start > now, sa.literal_column("1")), else_=sa.literal_column("0"))
        query = sa.select(is_later, sa.type_coerce(start, sa.types.NullType), undo.c._file_id).order_by(start)
        found = self.database.rows(query.where(keyed.is_snapshot(self.table, undo), start >= now))
        needed = []
        for (is_after, _), group in itertools.groupby(found, lambda row: row[:2]):
            ids = [file_id for *_, file_id in group if file_id not in ignored]
            needed += ids
            if is_after and ids and not self.database.count(undo, undo.c._file_id.in_(ids), UndoKind.KEPT.on(undo)):
                break
        return needed
