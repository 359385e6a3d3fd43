"""A merge in which files also delete: by a row that says so, or by being full and lacking a key.

A key's best version is in the table, unless a deletion outranks it or a newer full file lacks it. Then all its versions
wait in the undo table, each as a whole row, so that the key comes back with its identity and what people put in it.

Every change is made in the same way: gather the keys that it may concern, and settle each of them by that rule.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.errors import ConcurrentWrite
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition, or_abort
from file_etl.ledger import joins
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import BEST_FIRST, is_newer
from file_etl.warehouse.incoming import Incoming
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.merged_keys import (
    HOLDER,
    IS_HIDDEN,
    NO_FILE,
    MergedKeys,
    is_among,
    is_of,
    lacks_files_row,
)
from file_etl.warehouse.modes.versions import MergedTable, Versions
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.undo_table import (
    UNDO_KIND,
    UndoKind,
    is_placeholder,
    is_saved_row,
    is_version_or_deletion,
    undo_kind_column,
)


class Deletions(MergedTable):
    """Loads and removes files in a merge whose files may delete keys."""

    def __init__(self, versions: Versions, incoming: Incoming | None = None) -> None:
        super().__init__(versions.feed_table)
        self.versions = versions
        self.incoming = incoming
        self.concerned = MergedKeys(versions)
        self.writers = keyed.Writers(self.feed_table, incoming)
        self.stored = [column.name for column in versions.target.stored]
        self.values = [name for name in self.stored if name not in (*self.key, *LINEAGE)]

    def put(self) -> Counts:
        """Merges the incoming file into the table, and returns the counts."""
        assert self.incoming
        delivery, is_full = self.incoming.delivery, self.feed_table.spec.full
        leaving = [delivery] if delivery.in_effect else []
        unwritten = [name for name in self.writers.names if name not in self.incoming.names]
        with keyed.arriving(self.feed_table, self.incoming, unwritten) as rows:
            sources = [keyed.keys_in(self.feed_table, rows), *self.concerned.of_files(leaving)]
            if is_full:
                sources.append(keyed.keys_in(self.feed_table, self.table, ~is_newer(self.table, delivery)))
            is_restated = sa.exists().where(is_version_or_deletion(rows))
            with self.concerned.locked(sources) as keys:
                self.concerned.pass_over_deleted(keys, ~is_restated.where(self.same_key(rows, keys)))
                self.concerned.forget_deleted(keys, delivery)
                for name in unwritten:
                    self.versions.fill_as_unwritten(rows, name, self.writers.loaded[name])
                with self._contenders(keys, leaving, rows) as contenders:
                    kept = sa.select().where(UndoKind.KEPT.on(rows))
                    insert_from(self.database, self.undo, columns_of(rows, [*self.key, *LINEAGE, UNDO_KIND]), kept)
                    if is_full:
                        keyed.record_snapshot(self.feed_table, self.undo, delivery.id, {})
                    return self._apply_winners(keys, contenders, leaving)

    def take_out(self, leaving: Sequence[Delivery]) -> Counts:
        """Removes the files' versions and tombstones, and gives each affected key its best remaining version."""
        with self.concerned.locked(self.concerned.of_files(leaving)) as keys:
            self.concerned.pass_over_deleted(keys)
            self.concerned.forget_deleted(keys)
            with self._contenders(keys, leaving) as contenders:
                return self._apply_winners(keys, contenders, leaving)

    def count_taking_out(self, leaving: Sequence[Delivery]) -> Counts:
        """Predicts the counts of `take_out`. It writes only to temporary tables."""
        count, table, undo = self.database.count, self.table, self.undo
        remains = ~is_among(file_of(undo), leaving)
        with (
            self.concerned.locked(self.concerned.of_files(leaving)) as keys,
            self.versions.target.temporary_table(
                "contenders", [*self.stored, undo_kind_column()], self.key
            ) as contenders,
        ):
            self.concerned.pass_over_deleted(keys)
            self._add_best_waiting(contenders, keys, leaving, remains, ~self.concerned.is_obsolete(keys))
            self._add_staying(contenders, keys, leaving)
            with self._winners(contenders, leaving) as winners:
                stays = sa.exists().where(self.same_key(undo, table), is_saved_row(undo), remains)
                for delivery in leaving if self.feed_table.safety.spares_manual_edits else ():
                    is_last = table.c._file_id == delivery.id, ~stays
                    self.feed_table.refuse_to_lose(
                        self.feed_table.manually_filled(table, self.feed_table.unwritten_by(delivery), *is_last)
                    )
                has_won = sa.exists().where(self.same_key(winners, keys))
                self.feed_table.on_foreseen_delete([self.same_key(table, keys), ~has_won])
                won, has_row = keys.join(winners, self.same_key(keys, winners)), keys.c[HOLDER].is_not(None)
                return Counts(
                    inserted=count(won, ~has_row),
                    updated=count(won.join(table, self.same_key(table, keys)), self._differs(winners)),
                    deleted=count(keys, has_row) - count(won, has_row),
                )

    def has_no_other_version(self, leaving: Sequence[int]) -> Condition:
        return sa.false()  # `count_taking_out` finds such rows itself

    def is_overruled(self, rows: sa.Table, delivery: Delivery) -> Condition:
        """The condition that a newer file has deleted a row's key, or would if the table had it."""
        undo = self.undo
        if self.database.count(undo, keyed.is_snapshot(self.feed_table, undo), is_newer(undo, delivery)):
            return sa.true()
        return sa.exists().where(self.same_key(undo, rows), is_newer(undo, delivery))

    def is_hidden(self, rows: sa.Table) -> Condition:
        """The condition that files keep a row's key out of the table."""
        other = self.undo.alias()
        return sa.exists().where(self.same_key(other, rows), UndoKind.HIDDEN.on(other))

    # Which version of each is to be in the table

    @contextlib.contextmanager
    def _contenders(
        self, keys: sa.Table, leaving: Sequence[Delivery], rows: sa.Table | None = None
    ) -> Iterator[sa.Table]:
        """Yields a temporary table of the candidates for each key's best version.

        They are the file's new row, the table's row, and the best saved version, which is moved out of the undo table.
        The leaving files' rows are deleted from the undo table first.
        """
        database, undo = self.database, self.undo
        with self.versions.target.temporary_table(
            "contenders", [*self.stored, undo_kind_column()], self.key
        ) as contenders:
            if rows is not None:
                self._add_arriving(contenders, keys, rows)
            database.execute(undo.delete().where(is_of(undo, leaving)))
            self._add_best_waiting(contenders, keys, leaving)
            taken = [
                self.same_key(undo, contenders),
                file_of(undo) == file_of(contenders),
                is_version_or_deletion(undo),
            ]
            if self.incoming:  # the incoming file has no rows in the undo table
                taken.append(file_of(contenders) != self.incoming.delivery.id)
            database.execute(database.dialect.delete_joined(undo, contenders, *taken))
            self._add_staying(contenders, keys, leaving)
            yield contenders

    def _add_best_waiting(
        self, contenders: sa.Table, keys: sa.Table, leaving: Sequence[Delivery], *among: Condition
    ) -> None:
        """Adds the best version or deletion in the undo table, for each key that has no row from a file that stays.

        A saved placeholder is added in any case.
        """
        is_open = lacks_files_row(keys) | is_among(keys.c[HOLDER], leaving)
        undo, names = self.undo, [*self.stored, UNDO_KIND]
        best = self.versions.best_below(keys, names, is_open, self._competes(undo), ~is_placeholder(undo), *among)
        self.database.execute(contenders.insert().from_select(names, best))
        placeholders = sa.select().where(self.same_key(undo, keys), is_placeholder(undo), is_saved_row(undo), *among)
        insert_from(self.database, contenders, columns_of(undo, names), placeholders)
        self.database.loader.index_temporary(contenders, self.key)

    def _competes(self, rows: sa.FromClause) -> Condition:
        """The condition that a row can be its key's best."""
        return is_version_or_deletion(rows)

    def _add_staying(self, contenders: sa.Table, keys: sa.Table, leaving: Sequence[Delivery]) -> None:
        """Adds the table's rows for the keys to `contenders`, except the rows of the leaving files."""
        staying = sa.select().where(self.same_key(self.table, keys), ~is_among(keys.c[HOLDER], leaving))
        insert_from(self.database, contenders, columns_of(self.table, self.stored), staying)

    def _add_arriving(self, contenders: sa.Table, keys: sa.Table, rows: sa.Table) -> None:
        """Adds the incoming file's rows and deletions to `contenders`.

        The columns that no file writes are copied from the key's row, in the table or else in the undo table.
        """
        table, others = self.table, [name for name in self.values if name not in rows.c]
        values = columns_of(rows, rows.c.keys())
        source: sa.FromClause = rows
        if others:
            is_waiting = keys.c[HOLDER].is_(None), is_saved_row(self.undo)
            waiting = self.versions.best_below(keys, [*self.key, *others], *is_waiting).subquery()
            source = rows.outerjoin(table, self.same_key(table, rows)).outerjoin(waiting, self.same_key(waiting, rows))
            for name in others:
                known = [(place.c[self.key[0]].is_not(None), place.c[name]) for place in (table, waiting)]
                values[name] = sa.case(*known, else_=keyed.default_or_null(self.feed_table, name))
        insert_from(
            self.database, contenders, values, sa.select().select_from(source).where(is_version_or_deletion(rows))
        )

    @contextlib.contextmanager
    def _winners(self, contenders: sa.Table, ignored: Sequence[Delivery] = ()) -> Iterator[sa.Table]:
        """Yields a temporary table of each key's best contender.

        A key is left out if that is a deletion, or if a newer full file lacks the key.
        """
        database, undo = self.database, self.undo
        keys = [database.dialect.exact(contenders.c[name]) for name in self.key]
        place = sa.func.row_number().over(partition_by=keys, order_by=BEST_FIRST).label("_file_etl_place")
        placed = sa.select(contenders, place).select_from(joins.with_delivery(contenders))
        ranked = placed.where(self._competes(contenders)).subquery()
        columns: list[str | sa.Column[Any]] = [*self.stored, *self._facts_of_winners()]
        with self.versions.target.temporary_table("winners", columns, self.key) as winners:
            best = sa.select().where(ranked.c[place.name] == 1, is_saved_row(ranked))
            insert_from(database, winners, columns_of(ranked, self.stored), best)
            database.loader.index_temporary(winners, self.key)
            snapshots = [
                file_id for file_id in self.concerned.snapshots() if file_id not in {own.id for own in ignored}
            ]
            for snapshot in map(self.feed_table.warehouse.ledger.get, snapshots):
                is_older = ~is_newer(winners, snapshot), file_of(winners) != snapshot.id, self._may_lose(winners)
                is_kept = sa.exists().where(self.same_key(undo, winners), file_of(undo) == snapshot.id)
                self._lose(winners, *is_older, ~is_kept.where(UndoKind.KEPT.on(undo)))
                if not database.count(winners, *is_older):
                    break
            self._finish(winners, contenders, ~is_among(file_of(undo), ignored))
            yield winners

    def _facts_of_winners(self) -> list[sa.Column[Any]]:
        return []

    def _may_lose(self, winners: sa.Table) -> Condition:
        return sa.true()

    def _lose(self, winners: sa.Table, *conditions: Condition) -> None:
        """Takes it that files have deleted the keys of some winners."""
        self.database.execute(winners.delete().where(*conditions))

    def _finish(self, winners: sa.Table, contenders: sa.Table, remains: Condition) -> None:
        """Makes a placeholder the winner of a key that has none, as no file deletes one that no file has filled in.

        `remains` selects the undo table's rows that count.
        """

        def fills(rows: sa.FromClause) -> sa.Exists:
            is_since = joins.outranks(rows, contenders.c._line)
            return sa.exists().where(self.same_key(rows, contenders), is_saved_row(rows), is_since)

        is_empty = is_placeholder(contenders), ~fills(self.undo).where(remains), ~fills(contenders.alias())
        has_won = sa.exists().where(self.same_key(winners, contenders)).correlate(contenders)
        insert_from(self.database, winners, columns_of(contenders, self.stored), sa.select().where(*is_empty, ~has_won))

    # Applying the changes

    def _apply_winners(self, keys: sa.Table, contenders: sa.Table, leaving: Sequence[Delivery]) -> Counts:
        """Writes each key's winner to the table, saves the other contenders, and deletes rows with no winner."""
        database, table, undo = self.database, self.table, self.undo
        with self._winners(contenders) as winners:
            has_won = sa.exists().where(self.same_key(winners, contenders), file_of(winners) == file_of(contenders))
            insert_from(database, undo, columns_of(contenders, [*self.stored, UNDO_KIND]), sa.select().where(~has_won))
            database.loader.refresh_statistics(undo)
            was_hidden = self.same_key(undo, keys), keys.c[IS_HIDDEN].is_not(None), UndoKind.HIDDEN.on(undo)
            database.execute(database.dialect.delete_joined(undo, keys, *was_hidden))

            # From here on, `keys` are those that are to have no row.
            held = database.count(winners, self.same_key(keys, winners), keys.c[HOLDER].is_not(None))
            database.execute(database.dialect.delete_joined(keys, winners, self.same_key(keys, winners)))
            self._mark(UndoKind.HIDDEN, keys, sa.exists().where(self.same_key(contenders, keys)))
            has_versions = sa.exists().where(self.same_key(undo, winners), is_saved_row(undo)).correlate(winners)
            self._mark(UndoKind.HIDDEN, winners, is_placeholder(winners), has_versions)
            counts = Counts(deleted=self._delete(keys, leaving), updated=self._update(winners))

            # And `winners` are those that have none yet.
            if database.write(database.dialect.delete_joined(winners, table, self.same_key(table, winners))) != held:
                raise ConcurrentWrite(f"Something else kept inserting keys into {self.feed_table.name} during a merge.")
            return counts + Counts(
                inserted=keyed.insert_whole(self.feed_table, winners, [*self.key, *self.writers.names])
            )

    def _mark(
        self, kind: UndoKind, keys: sa.Table, *conditions: Condition, more: dict[str, Value] | None = None
    ) -> None:
        """Inserts a tombstone that belongs to no file, for each key that meets the conditions."""
        values = columns_of(keys, self.key) | {"_file_id": number(NO_FILE), UNDO_KIND: kind.sql} | (more or {})
        insert_from(self.database, self.undo, values, sa.select().where(*conditions))

    def _delete(self, keys: sa.Table, leaving: Sequence[Delivery]) -> int:
        """Deletes the table's rows for the keys, and returns their number.

        First it copies the values that no file wrote to the saved versions, as any of them may come back.
        """
        table, undo, wrote = self.table, self.undo, self.writers.wrote
        is_going = self.same_key(table, keys)
        values: dict[str, Value] = {}
        for name in set(self.values) - self.writers.of_all:
            values[name] = sa.case((wrote(undo, name) | wrote(table, name), undo.c[name]), else_=table.c[name])
        if values:
            waiting = undo.update().where(is_going, self.same_key(undo, keys), is_saved_row(undo))
            self.database.execute(waiting.values(values))
        is_last = sa.exists().where(is_going), ~sa.exists().where(self.same_key(undo, table), is_saved_row(undo))
        deleted = sum(self.feed_table.delete_rows_of(delivery, *is_last) for delivery in reversed(leaving))
        return deleted + self.feed_table.delete(is_going, among=keys)

    def _update(self, winners: sa.Table) -> int:
        """Overwrites the table's rows with the winners that are new to it, and returns their number."""
        table, wrote = self.table, self.writers.wrote
        values: dict[str, Any] = columns_of(winners, [*LINEAGE, *self.feed_table.spelled(self.feed_table.spec.flags)])
        for name in (name for name in self.values if name in self.writers.names):
            values[name] = self.versions.value_of(winners, name)
            if name not in self.writers.of_all:
                is_written = self._is_arriving(winners) | wrote(winners, name) | wrote(table, name)
                values[name] = sa.case((is_written, values[name]), else_=table.c[name])
        update = or_abort(table.update()).where(self.same_key(table, winners), self._differs(winners))
        return self.database.write(update.values(values))

    def _is_arriving(self, rows: sa.Table) -> Condition:
        return file_of(rows) == (self.incoming.delivery.id if self.incoming else NO_FILE)

    def _differs(self, winners: sa.Table) -> Condition:
        """The condition that a winner is to overwrite its key's row."""
        return self._is_arriving(winners) | (file_of(winners) != file_of(self.table))
