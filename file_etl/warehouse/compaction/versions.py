"""Compaction under `merge`.

A version may go if its file gives its values, and the version just below it has the same in all other columns: that one
is its model. So a key's oldest version always stays, and shows that there may be others above it. Its newest stays too.
"""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Batches, Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import OLDEST_FIRST
from file_etl.ledger.states import State
from file_etl.ledger.where import newer_than, older_than
from file_etl.warehouse.compaction.compactor import Compactor
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.versions import Versions
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind, is_saved_row

_LEAST_SHARE = 0.1  # of a file's rows, for which it is worth reading


def _is_from(rows: sa.FromClause, *files: Condition) -> Condition:
    return joins.comes_from(rows, *files).correlate(rows) & is_saved_row(rows)


def _has_version(table: FeedTable, keys: sa.FromClause, place: sa.Table, *files: Condition) -> Condition:
    """The condition that a key has a version in the table or the undo table, from one of some files."""
    other = place.alias()
    return sa.exists().where(table.same_key(other, keys), _is_from(other, *files)).correlate(keys)


class VersionCompactor(Compactor):
    _droppable: sa.Table  # the key and file id of each version that may go, while `droppable` yields

    def _is_dropped(self, delivery: Delivery, rows: sa.Table, *older: Condition) -> Condition:
        """The condition that neither table has a file's row, and that an older version is saved."""
        table, own = self.table, where.is_delivery(delivery)
        is_there = [_has_version(table, rows, place, own) for place in (table.target.table, self.undo)]
        return ~is_there[0] & ~is_there[1] & _has_version(table, rows, self.undo, older_than(delivery), *older)

    # Dropping

    def drop_unread(self) -> int:
        """Drops for good the versions of swept, unedited files that a newer swept file has overwritten."""
        last = self._last_swept()
        if last is None or self.compacted(older_than(last), where.NOT_SWEPT):  # their restore needs these
            return 0
        has_versions = sa.exists().where(joins.is_file_of(self.undo))
        swept = self.ledger.in_states(self.table.feed, [State.LOADED], where.SWEPT, has_versions)
        return sum(self._drop_for_good(delivery) for delivery in swept if delivery.details.was_exact)

    def _last_swept(self) -> Delivery | None:
        return self.ledger.newest(self.table.feed, [State.LOADED], where.SWEPT)

    def _drop_for_good(self, swept: Delivery) -> int:
        """Drops a swept file's versions that only a forced back-out could uncover. Returns their number.

        The newer file must have been loaded before this one was swept, which was the last time that its rows could be
        checked.
        """
        table, undo = self.table, self.undo.alias()
        same_settings = where.with_settings(swept.settings)
        covers = newer_than(swept), where.SWEPT, where.loaded_before(swept.swept_at), same_settings
        is_covered = sa.or_(*(_has_version(table, undo, place, *covers) for place in (table.target.table, self.undo)))
        with table.target.temporary_table("going", table.key, table.key) as going:
            own = sa.select().where(undo.c._file_id == swept.id, is_saved_row(undo), is_covered)
            insert_from(self.database, going, columns_of(undo, table.key), own)
            return self._delete(swept, going)

    def droppable(self) -> Iterator[Delivery]:
        table, last = self.table, self._last_swept()
        for settings in table.shapes():
            loaded = where.of_feed(table.feed), where.in_state(State.LOADED)
            [sample] = self.ledger.select(*loaded, where.with_settings(settings), limit=1)
            if not self.can_replay(sample):
                continue
            columns = ["_file_id", *table.key]  # all indexed, or else a join by key can be quadratic
            with table.target.temporary_table("droppable", columns, columns) as self._droppable:
                self._find_droppable(sample)
                file_id = self._droppable.c._file_id
                counts = dict(self.database.rows(sa.select(file_id, sa.func.count()).group_by(file_id)))
                for delivery in self.ledger.by_ids(counts):
                    is_worth_it = counts[delivery.id] >= _LEAST_SHARE * delivery.rows_in(table.target.id)
                    if is_worth_it and (last is None or delivery.rank > last.rank):
                        yield delivery

    def _find_droppable(self, sample: Delivery) -> None:
        """Finds the versions that have a model and a newer saved version, among files with the sample's settings."""
        undo, exact, key = self.undo, self.database.dialect.exact, self.table.key
        in_turn = {"partition_by": [exact(undo.c[name]) for name in key], "order_by": OLDEST_FIRST}
        values = [joins.SETTINGS, *(exact(undo.c[name]) for name in self.not_read_from(sample))]
        own = [value.label(f"_file_etl_own_{n}") for n, value in enumerate(values)]
        below = [sa.func.lag(v).over(**in_turn).label(f"_file_etl_below_{n}") for n, v in enumerate(values)]  # type: ignore[arg-type]
        above = sa.func.lead(joins.FILE_ID).over(**in_turn).label("_file_etl_above")  # type: ignore[arg-type]
        names = [*key, "_file_id"]
        query = sa.select(*(undo.c[name] for name in names), *own, *below, above)
        ranked = query.where(joins.is_file_of(undo), is_saved_row(undo)).subquery()
        same = [ranked.c[a.name].is_not_distinct_from(ranked.c[b.name]) for a, b in zip(own, below, strict=True)]
        wanted = sa.select().where(ranked.c[own[0].name] == sample.settings, ranked.c[above.name].is_not(None), *same)
        insert_from(self.database, self._droppable, columns_of(ranked, names), wanted)
        self.database.loader.index_temporary(self._droppable, ["_file_id", *key])

    def seems_compacted(self, delivery: Delivery, batches: Batches) -> bool:
        with self.replayed(delivery, batches) as rows:
            return bool(self.database.count(rows, self._is_dropped(delivery, rows)))

    def drop(self, delivery: Delivery, batches: Batches) -> int:
        table, undo, droppable, exact = self.table, self.undo, self._droppable, self.database.dialect.exact
        with (
            self.replayed(delivery, batches) as rows,
            table.target.temporary_table("going", table.key, table.key) as going,
        ):
            names = [*self.read_from(delivery), *LINEAGE]
            same = [exact(undo.c[name]).is_not_distinct_from(exact(rows.c[name])) for name in names]
            is_own = table.same_key(undo, rows), file_of(undo) == delivery.id, is_saved_row(undo)
            chosen = sa.select().where(droppable.c._file_id == delivery.id, table.same_key(rows, droppable))
            insert_from(self.database, going, columns_of(rows, table.key), chosen.where(*is_own, *same))
            return self._delete(delivery, going)

    def _delete(self, delivery: Delivery, keys: sa.Table) -> int:
        """Deletes a delivery's versions of these keys from the undo table, and returns their number."""
        database, undo = self.database, self.undo
        database.loader.index_temporary(keys, self.table.key)
        is_own = self.table.same_key(undo, keys), undo.c._file_id == delivery.id, is_saved_row(undo)
        return database.write(database.dialect.delete_joined(undo, keys, *is_own))

    # Restoring

    def leave_out_dropped(self, delivery: Delivery, rows: sa.Table) -> None:
        self.database.execute(rows.delete().where(self._is_dropped(delivery, rows)))

    def put_back(self, delivery: Delivery, batches: Batches, newcomer: Delivery | None = None) -> None:
        """The columns that the file does not give come from each version's model."""
        table, undo, others = self.table, self.undo, self.not_read_from(delivery)
        were_there = [~where.is_delivery(newcomer)] if newcomer else []
        with self.replayed(delivery, batches) as rows:
            self.database.execute(rows.delete().where(~self._is_dropped(delivery, rows, *were_there)))
            below = _is_from(undo, older_than(delivery), *were_there)
            models = Versions(table).best_below(rows, [*table.key, *others], below).subquery()
            values = columns_of(rows, rows.c.keys()) | columns_of(models, others)
            insert_from(self.database, undo, values, sa.select().where(table.same_key(models, rows)))

    def needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery | None]]:
        """The next older version takes a leaving one's place, and the next newer version has it as its model."""
        stays = ~where.id_in(delivery.id for delivery in leaving)
        for own in leaving if self.compacted(stays) else ():
            older = self.compacted(stays, older_than(own))[::-1]
            yield from ((other, own) for other in self._neighbours(own, older, stays))
            yield from ((other, None) for other in self._neighbours(own, self.compacted(stays, newer_than(own)), stays))

    def surely_needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery]]:
        stays = ~where.id_in(delivery.id for delivery in leaving)
        for own in leaving:
            nearest = self.compacted(stays, older_than(own))[-1:]
            yield from ((other, own) for other in self._neighbours(own, nearest, stays))

    def needed_to_put_in(self, delivery: Delivery) -> Iterator[Delivery]:
        """If someone has deleted a row, the load forgets its versions, and a file's lack of them would mislead."""
        newer = self.compacted(newer_than(delivery))
        if newer and self._has_versions_of_deleted_rows():
            yield from newer

    def _has_versions_of_deleted_rows(self) -> bool:
        undo, rows, other = self.undo, self.table.target.table, self.undo.alias()
        is_lost = [~sa.exists().where(self.table.same_key(rows, undo), rows.c._file_id.is_not(None))]
        if UNDO_KIND in undo.c:
            is_lost.append(~sa.exists().where(self.table.same_key(other, undo), UndoKind.HIDDEN.on(other)))
        return bool(self.database.rows(sa.select(undo.c._line).where(is_saved_row(undo), *is_lost).limit(1)))

    def needed_once_put_in(self, delivery: Delivery) -> Iterator[Delivery]:
        """A late file comes between a version and its model."""
        return self._neighbours(delivery, self.compacted(newer_than(delivery)), sa.true())

    def _neighbours(self, own: Delivery, nearest_first: list[Delivery], stays: Condition) -> Iterator[Delivery]:
        """Yields compacted files in turn, while a version next to one of `own` may still be missing."""
        for other in nearest_first:
            if not self._may_lack_neighbour(own, other, stays):
                return
            yield other

    def _may_lack_neighbour(self, own: Delivery, compacted: Delivery, stays: Condition) -> bool:
        """Whether, for some key of `own`, the next version in the direction of `compacted` may have been dropped."""
        table, places = self.table, (self.table.target.table, self.undo)
        beyond, short_of = (older_than, newer_than) if compacted.rank < own.rank else (newer_than, older_than)
        between = stays, beyond(own), short_of(compacted) | where.is_delivery(compacted)
        sources = [keyed.keys_in(table, rows, rows.c._file_id == own.id, is_saved_row(rows)) for rows in places]
        # One statement for each test, so that each is a join. Under an OR, the planner runs a subquery for each key.
        with keyed.distinct(table, table.key, sources) as keys:
            for place in places:
                self.database.loader.refresh_statistics(place)
                self.database.execute(keys.delete().where(_has_version(table, keys, place, *between)))
            return any(self.database.count(keys, _has_version(table, keys, p, beyond(compacted))) for p in places)
