"""Mends the versions of some keys, after what one file says of them has changed.

That can matter only from the version that was valid just before the file's time, up to the next time at which any file
speaks of the key: its horizon. So the work does not grow with a key's history.

    events   what is said within that span, in order of time
    due      the versions that those make
    held     the versions that the table has there. Each is matched with one that is due, or else deleted

A key's first version may be a placeholder that a file has filled in. Its start then says nothing of that file's time,
so the span is the key's whole history.
"""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from file_etl.db.statements import Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.events import Events, Turn, VersionColumns
from file_etl.warehouse.modes.keyed import Query, Writers, is_starting
from file_etl.warehouse.modes.tracking import take_newest_values
from file_etl.warehouse.modes.version_changes import VersionChanges
from file_etl.warehouse.period import Period
from file_etl.warehouse.queries import columns_of, file_of, insert_from, same_value
from file_etl.warehouse.undo_table import (
    UNDO_KIND,
    UndoKind,
    is_placeholder,
    is_saved_row,
    is_version_or_deletion,
)

_HORIZON = "_file_etl_horizon"
_HAS_PLACEHOLDER = "_file_etl_placeholder"  # 1 for a key whose first version is, or once was, a placeholder


class Timeline:
    """Rebuilds the versions in a history table around one delivery's time, which is called `now`."""

    def __init__(
        self, feed_table: FeedTable, delivery: Delivery, writers: Writers, whole: Sequence[Delivery] = ()
    ) -> None:
        """`whole` are compacted files that are to be taken as restored, in a dry run."""
        assert feed_table.target.undo is not None
        self.feed_table = feed_table
        self.delivery = delivery
        self.writers = writers
        self._is_whole = ~where.COMPACTED | where.id_in(own.id for own in (delivery, *whole))
        self.database = feed_table.database
        self.table = feed_table.target.table
        self.undo = feed_table.target.undo
        self.key = feed_table.key
        self.same_key = feed_table.same_key
        self.period = Period(feed_table)
        self.start, self.end = self.period.start, self.period.end
        self.now = self.period.moment_of(delivery)
        self.columns = VersionColumns(feed_table, writers)
        self.version = self.columns.version

    def starts_before(self, rows: sa.FromClause) -> Condition:
        """Returns the condition that a version starts before the file's time."""
        return rows.c[self.start].is_(None) | (rows.c[self.start] < self.now)

    def lasts_till_now(self, rows: sa.FromClause) -> Condition:
        return rows.c[self.end].is_(None) | (rows.c[self.end] >= self.now)

    # Which keys are concerned

    def keys_of_file(self) -> list[Query]:
        """Returns queries for the keys that the file has and, if it is full, the keys that it may have closed."""
        feed_table, undo = self.feed_table, self.undo
        is_own = undo.c._file_id == self.delivery.id
        sources = [keyed.keys_in(feed_table, undo, is_own)]
        if self.database.count(undo, keyed.is_snapshot(feed_table, undo), is_own):
            sources.append(keyed.keys_in(feed_table, self.table, self.table.c[self.end] == self.now))
            for of_rivals in undo.c._file_id.is_(None), undo.c._file_id.in_(self._files_of_that_day()):
                sources.append(keyed.keys_in(feed_table, undo, of_rivals, undo.c[self.start] == self.now))
        return sources

    def _files_of_that_day(self) -> Query:
        """Returns a query for the ids of the feed's loaded files whose time is within a day of this file's."""
        own, day = self.delivery.file_date or self.delivery.found_at, timedelta(days=1)
        is_near = where.timed_between(own - day, own + day)
        return joins.file_ids(where.of_feed(self.delivery.feed), where.in_state(State.LOADED), is_near)

    def keys_in_force(self) -> Query:
        """Returns a query for the keys that have a valid version at the file's time."""
        return keyed.keys_in(self.feed_table, self.table, self.period.is_valid_at(self.table, self.now))

    def forget_file(self) -> None:
        """Deletes the file's rows and tombstones from the undo table."""
        self.database.execute(self.undo.delete().where(self.undo.c._file_id == self.delivery.id))

    @contextlib.contextmanager
    def locked_keys(self, sources: Sequence[Query]) -> Iterator[sa.Table]:
        """Yields a temporary table of the keys that the queries give, and locks their rows in the table.

        Raises Refused if a key has several current rows, or several rows that are valid at the file's time.
        """
        database, table = self.database, self.table
        database.loader.ready_indexes(table, self.undo, joins.DELIVERIES)
        database.loader.lock_rows(table, table, sa.false())
        database.loader.refresh_statistics(table)
        with keyed.distinct(self.feed_table, self.key, sources, self.key_facts()) as keys:
            database.loader.lock_rows(table, keys.join(table, self.same_key(table, keys)))
            keyed.refuse_doubled(self.feed_table, keys, "current rows", self.period.is_open(table))
            keyed.refuse_doubled(self.feed_table, keys, "rows for one time", self.period.is_valid_at(table, self.now))
            yield keys

    def key_facts(self) -> list[sa.Column[Any]]:
        """Returns the columns that a temporary table of keys needs beside the key."""
        return [sa.Column(_HORIZON, self.table.c[self.start].type), sa.Column(_HAS_PLACEHOLDER, sa.BigInteger)]

    # What is due

    def rebuild_versions(self, keys: sa.Table) -> Counts:
        """Makes the keys' versions around the file's time agree with the undo table, and returns the counts."""
        self.database.loader.refresh_statistics(self.undo)
        self._record_starting_rows(keys)
        with self._changes(keys, self.undo) as changes:
            return changes.apply()

    def count_without(self, remaining: sa.Table, keys: sa.Table) -> Counts:
        """Predicts the counts of `rebuild_versions` if the undo table were `remaining`. It changes neither table."""
        with self._changes(keys, remaining) as changes:
            return changes.count()

    @contextlib.contextmanager
    def _changes(self, keys: sa.Table, undo: sa.Table) -> Iterator[VersionChanges]:
        """Yields the differences between the table's versions and those that should exist according to `undo`."""
        temporary_table, table, columns = self.feed_table.target.temporary_table, self.table, self.columns
        later = self.same_key(undo, keys), undo.c[self.start] > self.now, is_version_or_deletion(undo)
        horizon = sa.select(sa.func.min(undo.c[self.start])).where(*later).scalar_subquery()
        self.database.execute(keys.update().values({_HORIZON: horizon}))
        has_placeholders = self._mark_placeholders(keys, undo)
        with (
            temporary_table("versions", [*self.version, self.end], self.key) as held,
            Events.temporary(columns, "events") as events,
            temporary_table("due", VersionChanges.columns_of_due(columns), self.key) as due,
        ):
            in_span = self.same_key(table, keys), self.lasts_till_now(table), self._is_near(table, keys)
            stored = columns_of(table, self.version) | {self.end: self.period.end_of(table)}
            insert_from(self.database, held, stored, sa.select().where(*in_span))
            self.database.loader.index_temporary(held, self.key)
            self._collect_events(events, keys, held, undo)
            if has_placeholders:
                self._collect_earlier_events(events, keys, undo)
            events.make_versions(due, columns.tracked)
            if self.feed_table.spec.track:
                take_newest_values(columns, due, undo)
            if has_placeholders:
                self._start_with_placeholders(due, keys, undo)
            yield VersionChanges(columns, self.delivery, self.lasts_till_now(table), held, due)

    def _is_near(self, rows: sa.FromClause, keys: sa.Table) -> Condition:
        """Returns the condition that a row starts no later than its key's horizon."""
        start, horizon = rows.c[self.start], keys.c[_HORIZON]
        return horizon.is_(None) | start.is_(None) | (start <= horizon)

    def _record_starting_rows(self, keys: sa.Table) -> None:
        """Copies starting rows to the undo table before a file changes them.

        Each is recorded as a row at its own start and, if it has an end, as a deletion at that end.
        """
        database, table, undo = self.database, self.table, self.undo
        stored = [column.name for column in self.feed_table.target.stored]
        is_touched = self.same_key(table, keys), is_starting(table), self.lasts_till_now(table)
        is_copy = self.same_key(undo, table), same_value(undo, table, self.start), is_starting(undo)
        new = sa.select().where(*is_touched, self._is_unrecorded(table))
        ending = columns_of(table, self.key) | {self.start: table.c[self.end], UNDO_KIND: UndoKind.DELETION.sql}
        insert_from(database, undo, ending, new.where(~self.period.is_open(table)))
        insert_from(database, undo, columns_of(table, stored), new)
        # A row that the file may overwrite is copied again, as someone may have edited it since.
        edited = columns_of(table, [name for name in stored if name not in (*self.key, self.start, self.end)])
        is_at_risk = (
            sa.true() if self.feed_table.spec.track else is_placeholder(table) | (table.c[self.start] == self.now)
        )
        may_go = *is_touched, *is_copy, is_saved_row(undo), is_at_risk
        database.execute(undo.update().where(*may_go).values(edited))

    def _collect_events(self, events: Events, keys: sa.Table, held: sa.Table, undo: sa.Table) -> None:
        """Fills `events` with all that starts or ends a version of the keys, up to each key's horizon."""
        is_seed = self.starts_before(held) | self._is_unrecorded(held)
        events.add(columns_of(held, self.version), Turn.STARTING_ROW.sql, is_seed)
        events.add(events.closing(held, held.c[self.end]), Turn.ENDING.sql, held.c[self.end] > self.now)
        self._collect_said(events, keys, undo, undo.c[self.start] >= self.now, self._is_near(undo, keys))
        horizon = keys.c[_HORIZON]
        has_version = sa.exists().where(self.same_key(held, keys), self.period.is_valid_at(held, horizon))
        events.add(events.closing(keys, horizon), Turn.DELETED_BY_HAND.sql, horizon.is_not(None), ~has_version)

    def _collect_said(self, events: Events, keys: sa.Table, undo: sa.Table, *in_span: Condition) -> None:
        """Adds what the undo table says of the keys within a span, by a row or by a full file's lack of one."""
        start, own = self.start, undo.alias()
        events.add_said(undo, self.same_key(undo, keys), is_version_or_deletion(undo), *in_span)
        has_key = sa.exists().where(self.same_key(own, keys), own.c[start] == undo.c[start])
        # A compacted file only seems to lack keys. What it does lack was settled by the whole one before it.
        is_whole = keyed.is_snapshot(self.feed_table, undo), joins.comes_from(undo, self._is_whole)
        lacks = *is_whole, *in_span, ~has_key.where(file_of(own) == file_of(undo))
        events.add(events.closing(keys, undo.c[start]) | {"_file_id": undo.c._file_id}, Turn.FILE.sql, *lacks)

    def _is_unrecorded(self, rows: sa.Table) -> Condition:
        """The condition that a row is a starting row of which the undo table has no copy."""
        undo = self.undo
        is_copy = self.same_key(undo, rows), same_value(undo, rows, self.start), is_starting(undo), is_saved_row(undo)
        return is_starting(rows) & ~sa.exists().where(*is_copy).correlate(rows)

    # Placeholders

    def _is_placeholder_of(self, rows: sa.FromClause, undo: sa.Table) -> tuple[Condition, ...]:
        return self.same_key(undo, rows), is_placeholder(undo), is_saved_row(undo)

    def _mark_placeholders(self, keys: sa.Table, undo: sa.Table) -> bool:
        """Marks each key whose placeholder, filled in or not, lasts till now. Returns whether there is any."""
        table = self.table
        is_held = self.same_key(table, keys), same_value(table, undo, self.start), self.lasts_till_now(table)
        has_one = sa.exists().where(*self._is_placeholder_of(keys, undo), *is_held)
        return bool(self.database.write(keys.update().where(has_one).values({_HAS_PLACEHOLDER: 1, _HORIZON: None})))

    def _collect_earlier_events(self, events: Events, keys: sa.Table, undo: sa.Table) -> None:
        """Replaces the version that each marked key starts with by all that files have said of it before now."""
        is_marked, rows = keys.c[_HAS_PLACEHOLDER].is_not(None), events.rows
        is_first = self.same_key(rows, keys), is_marked, *self._is_placeholder_of(keys, undo)
        self.database.execute(
            self.database.dialect.delete_joined(
                rows, keys, *is_first, same_value(rows, undo, self.start), events.is_starting_row
            )
        )
        is_earlier = undo.c[self.start] < self.now, undo.c._file_id.is_not(None), self._is_near(undo, keys)
        self._collect_said(events, keys, undo, is_marked, *is_earlier)

    def _start_with_placeholders(self, due: sa.Table, keys: sa.Table, undo: sa.Table) -> None:
        """Gives each marked key's first version its placeholder's start. A key with no version gets the placeholder."""
        is_marked, first = keys.c[_HAS_PLACEHOLDER].is_not(None), keys.c[_HORIZON]
        earliest = sa.select(sa.func.min(due.c[self.start])).where(self.same_key(due, keys)).scalar_subquery()
        self.database.execute(keys.update().where(is_marked).values({_HORIZON: earliest}))
        is_own = is_marked, *self._is_placeholder_of(keys, undo)
        is_first = self.same_key(due, keys), due.c[self.start] == first
        self.database.execute(due.update().where(*is_own, *is_first).values({self.start: undo.c[self.start]}))
        insert_from(self.database, due, columns_of(undo, self.version), sa.select().where(*is_own, first.is_(None)))
