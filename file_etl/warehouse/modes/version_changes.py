"""Turns the versions that a history table holds into those that are due, so that most of them keep their rows."""

from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import number
from file_etl.db.statements import Condition, or_abort
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.events import VersionColumns
from file_etl.warehouse.modes.keyed import is_starting
from file_etl.warehouse.queries import columns_of, file_of, insert_from, same_value
from file_etl.warehouse.undo_table import is_saved_row

# For a version in `due`: how to update the stored version that it matches, and that stored version's start.
_ACTION, _WAS = "_file_etl_action", "_file_etl_was"
_SET_END, _REWRITE = map(number, range(2))


class VersionChanges:
    """Pairs the versions in `due` with those in `held`, and leaves in `held` only the versions to delete.

    Both are temporary tables, in which an open version ends at NULL. `is_in_span` selects among the table's rows.
    """

    @staticmethod
    def columns_of_due(columns: VersionColumns) -> list[str | sa.Column[Any]]:
        time_type = columns.table.target.table.c[columns.period.start].type
        return [*columns.version, columns.period.end, sa.Column(_ACTION, sa.BigInteger), sa.Column(_WAS, time_type)]

    def __init__(
        self, columns: VersionColumns, delivery: Delivery, is_in_span: Condition, held: sa.Table, due: sa.Table
    ) -> None:
        self.columns = columns
        self.delivery = delivery
        self.held = held
        self.due = due
        self.feed_table = feed_table = columns.table
        self.database = feed_table.database
        self.table = table = feed_table.target.table
        self.same_key = feed_table.same_key
        self.period = period = columns.period
        self.start, self.end = period.start, period.end
        self._match()
        self._is_going = self.same_key(table, held), same_value(table, held, self.start), self._has_end_of(held)
        self._is_kept = *self._is_matched(table), is_in_span

    def _match(self) -> None:
        """A paired version keeps its row, and so its identity."""
        database, exact, columns, held, due = (
            self.database,
            self.database.dialect.exact,
            self.columns,
            self.held,
            self.due,
        )

        def same(names: list[str]) -> list[Condition]:
            return [exact(held.c[name]).is_not_distinct_from(exact(due.c[name])) for name in names]

        is_read_anew = file_of(due) == (self.delivery.id if columns.writers.incoming else -1)
        # Under `track`, a column that a version's file does not write comes from other files.
        inherited = [n for n in columns.values if self.feed_table.spec.track and n not in columns.writers.of_all]
        is_as_it_was = sa.and_(file_of(held) == file_of(due), ~is_read_anew, *same(inherited))
        rounds = [
            (sa.case((is_as_it_was, _SET_END), else_=_REWRITE), [same_value(held, due, self.start)]),
            (_REWRITE, [same_value(held, due, self.end), *same(columns.tracked)]),  # it only moves its start
        ]
        for action, conditions in rounds:
            unmatched = due.update().where(due.c[_ACTION].is_(None), self.same_key(held, due), *conditions)
            if database.write(unmatched.values({_ACTION: action, _WAS: held.c[self.start]})):
                database.execute(database.dialect.delete_joined(held, due, *self._is_matched(held)))

    def _is_matched(self, rows: sa.Table) -> tuple[Condition, ...]:
        same_start = rows.c[self.start].is_not_distinct_from(self.due.c[_WAS])
        return self.same_key(rows, self.due), self.due.c[_ACTION].is_not(None), same_start

    def _has_end_of(self, versions: sa.Table) -> Condition:
        return self.period.end_of(self.table).is_not_distinct_from(versions.c[self.end])

    @property
    def _unwritten(self) -> list[str]:
        written = (*self.columns.version, self.end)
        return [name for name in self.feed_table.unwritten_by(self.delivery) if name not in written]

    def count(self) -> Counts:
        """Predicts the counts of `apply`, and raises its refusals."""
        count, table, due, feed_table = self.database.count, self.table, self.due, self.feed_table
        feed_table.on_foreseen_delete(self._is_going)
        if feed_table.safety.spares_manual_edits:
            is_lost = sa.exists().where(*self._is_going, ~is_starting(table))
            feed_table.refuse_to_lose(feed_table.manually_filled(table, self._unwritten, is_lost))
        changes = (due.c[_ACTION] == _REWRITE) | ~self._has_end_of(due)
        updated = count(table.join(due, sa.and_(*self._is_kept)), changes)
        return Counts(count(due, due.c[_ACTION].is_(None)), updated, count(self.held))

    def apply(self) -> Counts:
        """Deletes the versions left in `held` from the table, and updates or inserts the versions in `due`."""
        database, table, held, due = self.database, self.table, self.held, self.due
        deleted = self.feed_table.delete(*self._is_going, is_starting(table), among=held)  # the undo table has copies
        deleted += self.feed_table.discard(self._unwritten, *self._is_going, among=held)

        identities = Identities(self.feed_table, self.columns.values)
        identities.follow_moves(due.c[self.start], *self._is_kept, ~same_value(table, due, self.start))
        ending, kept = self.period.ending(due.c[self.end]), or_abort(table.update()).where(*self._is_kept)
        updated = database.write(kept.where(due.c[_ACTION] == _SET_END, ~self._has_end_of(due)).values(ending))
        whole = columns_of(due, self.columns.version) | ending
        changed = {name: value for name, value in whole.items() if name not in self.feed_table.key}
        updated += database.write(kept.where(due.c[_ACTION] == _REWRITE).values(changed))

        new = sa.select().where(due.c[_ACTION].is_(None), due.c._file_id.is_not(None))
        inserted = self._put_back_starting_rows() + identities.insert(whole, new, [due.c._line])
        return Counts(inserted, updated, deleted)

    def _put_back_starting_rows(self) -> int:
        due, undo, target = self.due, self.feed_table.undo, self.feed_table.target
        is_lacking = due.c[_ACTION].is_(None), due.c._file_id.is_(None)
        if not self.database.count(due, *is_lacking):
            return 0
        stored = [column.name for column in target.stored]
        is_copy = self.same_key(undo, due), same_value(undo, due, self.start), is_starting(undo), is_saved_row(undo)
        with target.temporary_table("returning", stored) as returning:
            whole = columns_of(undo, stored) | self.period.ending(due.c[self.end])
            insert_from(self.database, returning, whole, sa.select().where(*is_lacking, *is_copy))
            return keyed.insert_whole(self.feed_table, returning, [*self.feed_table.key, *self.columns.values])
