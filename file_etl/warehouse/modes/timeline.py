"""Mends the versions of some keys, after what one file says of them has changed.

That can matter only from the version that was valid just before the file's time, up to the next time at which any file
speaks of the key: its horizon. So the work does not grow with a key's history.

    events   what is said within that span, in order of time
    due      the versions that those make
    held     the versions that the table has there. Each is matched with one that is due, or else deleted
"""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, ColumnType
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition, or_abort
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.ledger.states import State
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.keyed import Query, Writers, is_starting
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind, is_saved_row, is_version_or_deletion, undo_kind_column

_HORIZON = "_file_etl_horizon"
# Among the events of one time, the last counts. Those of files follow the files' order.
_TURN = "_file_etl_turn"
_ENDING, _STARTING_ROW, _FILE, _DELETED_BY_HAND = map(number, range(4))
# For a version in `due`: how to update the stored version that it matches, and that stored version's start.
_ACTION, _WAS = "_file_etl_action", "_file_etl_was"
_SET_END, _REWRITE = map(number, range(2))


def period_of(table: FeedTable) -> tuple[str, str]:
    """Returns the names of the columns that hold the start and the end of a version's validity."""
    start, end = table.spelled(table.spec.valid or ())
    return start, end


def time_of(delivery: Delivery, column: ColumnType) -> date:
    """Returns a file's time, truncated to the precision of a column."""
    if column.kind == "date":
        return delivery.time.date()
    moment = delivery.time - (delivery.time - datetime.min) % column.time_step
    return moment.replace(tzinfo=UTC) if column.kind == "timestamptz" else moment


def is_valid_at(table: FeedTable, rows: sa.FromClause, moment: Value) -> Condition:
    start, end = (rows.c[name] for name in period_of(table))
    return (start.is_(None) | (start <= moment)) & (end.is_(None) | (end > moment))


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
        self.start, self.end = period_of(feed_table)
        self.time_type = feed_table.target.columns[self.start].type
        self.now = self.database.dialect.expressions.moment(time_of(delivery, self.time_type))
        self.values = [name for name in writers.names if name not in (*self.key, self.start, self.end)]
        stamps = {
            *feed_table.spelled(list(feed_table.spec.stamp)),
            *(n for shape in feed_table.shapes().values() for n in shape.stamps),
        }
        self.compared = [name for name in self.values if name not in stamps]
        self.version = [*self.key, self.start, *self.values, *LINEAGE]

    def starts_before(self, rows: sa.FromClause) -> Condition:
        """Returns the condition that a version starts before the file's time."""
        return rows.c[self.start].is_(None) | (rows.c[self.start] < self.now)

    def _lasts_till_now(self, rows: sa.FromClause) -> Condition:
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
        return keyed.keys_in(self.feed_table, self.table, is_valid_at(self.feed_table, self.table, self.now))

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
        with keyed.distinct(self.feed_table, self.key, sources, [self.horizon_column()]) as keys:
            database.loader.lock_rows(table, keys.join(table, self.same_key(table, keys)))
            keyed.refuse_doubled(self.feed_table, keys, "current rows", table.c[self.end].is_(None))
            keyed.refuse_doubled(
                self.feed_table, keys, "rows for one time", is_valid_at(self.feed_table, table, self.now)
            )
            yield keys

    def horizon_column(self) -> sa.Column[Any]:
        return self._time_column(_HORIZON)

    def _time_column(self, name: str) -> sa.Column[Any]:
        return sa.Column(name, self.table.c[self.start].type)

    # What is due

    def rebuild_versions(self, keys: sa.Table) -> Counts:
        """Makes the keys' versions around the file's time agree with the undo table, and returns the counts."""
        self.database.loader.refresh_statistics(self.undo)
        self._record_starting_rows(keys)
        with self._matched(keys, self.undo) as (held, due):
            return self._apply(held, due)

    def count_without(self, remaining: sa.Table, keys: sa.Table) -> Counts:
        """Predicts the counts of `rebuild_versions` if the undo table were `remaining`. It changes neither table."""
        count, table = self.database.count, self.table
        with self._matched(keys, remaining) as (held, due):
            if self.feed_table.safety.spares_manual_edits:
                going = *self._is_held(held), ~is_starting(table)
                self.feed_table.refuse_to_lose(
                    self.feed_table.manually_filled(table, self._unwritten, sa.exists().where(*going))
                )
            is_matched = sa.and_(*self._is_matched(table, due), self._lasts_till_now(table))
            changes = (due.c[_ACTION] == _REWRITE) | ~self._same(table, due, self.end)
            updated = count(table.join(due, is_matched), changes)
            return Counts(count(due, due.c[_ACTION].is_(None)), updated, count(held))

    @contextlib.contextmanager
    def _matched(self, keys: sa.Table, undo: sa.FromClause) -> Iterator[tuple[sa.Table, sa.Table]]:
        """Yields two temporary tables: the versions to delete, and those that should exist according to `undo`."""
        temporary_table = self.feed_table.target.temporary_table
        later = self.same_key(undo, keys), undo.c[self.start] > self.now, is_version_or_deletion(undo)
        horizon = sa.select(sa.func.min(undo.c[self.start])).where(*later).scalar_subquery()
        self.database.execute(keys.update().values({_HORIZON: horizon}))
        matching = [sa.Column(_ACTION, sa.BigInteger), self._time_column(_WAS)]
        with (
            temporary_table("versions", [*self.version, self.end], self.key) as held,
            temporary_table("events", [*self.version, undo_kind_column(), sa.Column(_TURN, sa.BigInteger)]) as events,
            temporary_table("due", [*self.version, self.end, *matching], self.key) as due,
        ):
            in_span = self.same_key(self.table, keys), self._lasts_till_now(self.table), self._is_near(self.table, keys)
            insert_from(self.database, held, columns_of(self.table, held.c.keys()), sa.select().where(*in_span))
            self.database.loader.index_temporary(held, self.key)
            self._collect_events(events, keys, held, undo)
            self._make_versions(events, due)
            self._match(held, due)
            yield held, due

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
        is_touched = self.same_key(table, keys), is_starting(table), self._lasts_till_now(table)
        is_copy = self.same_key(undo, table), self._same(undo, table, self.start), is_starting(undo)
        new = sa.select().where(*is_touched, self._is_unrecorded(table))
        ending = columns_of(table, self.key) | {self.start: table.c[self.end], UNDO_KIND: UndoKind.DELETION.sql}
        insert_from(database, undo, ending, new.where(table.c[self.end].is_not(None)))
        insert_from(database, undo, columns_of(table, stored), new)
        # One that starts at this very time may give up its row, which someone may have edited since.
        edited = columns_of(table, [name for name in stored if name not in (*self.key, self.start, self.end)])
        may_go = *is_touched, *is_copy, is_saved_row(undo), table.c[self.start] == self.now
        database.execute(undo.update().where(*may_go).values(edited))

    def _collect_events(self, events: sa.Table, keys: sa.Table, held: sa.Table, undo: sa.FromClause) -> None:
        """Fills `events` with all that starts or ends a version of the keys, up to each key's horizon."""
        start = self.start

        def add(values: dict[str, Any], turn: Value, *conditions: Condition) -> None:
            insert_from(self.database, events, values | {_TURN: turn}, sa.select().where(*conditions))

        def closing(rows: sa.Table, moment: Value) -> dict[str, Any]:
            return columns_of(rows, self.key) | {start: moment, UNDO_KIND: UndoKind.DELETION.sql}

        add(columns_of(held, self.version), _STARTING_ROW, self.starts_before(held) | self._is_unrecorded(held))
        add(closing(held, held.c[self.end]), _ENDING, held.c[self.end] > self.now)

        in_span = undo.c[start] >= self.now, self._is_near(undo, keys)
        said = columns_of(undo, [*self.version, UNDO_KIND]) | {
            name: self._value_or_default(undo, name) for name in self.values
        }
        turn = sa.case((undo.c._file_id.is_not(None), _FILE), (is_saved_row(undo), _STARTING_ROW), else_=_ENDING)
        add(said, turn, self.same_key(undo, keys), is_version_or_deletion(undo), *in_span)

        own = undo.alias()
        has_key = sa.exists().where(self.same_key(own, keys), own.c[start] == undo.c[start])
        # A compacted file only seems to lack keys. What it does lack was settled by the whole one before it.
        is_whole = keyed.is_snapshot(self.feed_table, undo), joins.comes_from(undo, self._is_whole)
        lacks = *is_whole, *in_span, ~has_key.where(file_of(own) == file_of(undo))
        add(closing(keys, undo.c[start]) | {"_file_id": undo.c._file_id}, _FILE, *lacks)

        horizon = keys.c[_HORIZON]
        has_version = sa.exists().where(self.same_key(held, keys), is_valid_at(self.feed_table, held, horizon))
        add(closing(keys, horizon), _DELETED_BY_HAND, horizon.is_not(None), ~has_version)

    def _is_unrecorded(self, rows: sa.Table) -> Condition:
        """The condition that a row is a starting row of which the undo table has no copy."""
        undo = self.undo
        is_copy = self.same_key(undo, rows), self._same(undo, rows, self.start), is_starting(undo), is_saved_row(undo)
        return is_starting(rows) & ~sa.exists().where(*is_copy).correlate(rows)

    def _sets_column(self, rows: sa.FromClause, name: str) -> Condition:
        """Returns the condition that a row sets a column: it is a starting row, or its file writes the column."""
        if name in self.writers.of_all:
            return sa.true()
        return rows.c._file_id.is_(None) | self.writers.wrote(rows, name)

    def _value_or_default(self, rows: sa.FromClause, name: str) -> Value:
        """Returns a row's value for a column, or the default if the row's file does not write the column."""
        if name in self.writers.of_all:
            return rows.c[name]
        return sa.case(
            (self._sets_column(rows, name), rows.c[name]), else_=keyed.default_or_null(self.feed_table, name)
        )

    def _make_versions(self, events: sa.Table, due: sa.Table) -> None:
        """Fills `due` with the versions that the events make.

        Only the last event at each time counts. If it changes something, it ends the version before it and, unless it
        is a deletion, starts a new one.
        """
        exact, start = self.database.dialect.exact, self.start

        def in_time(function: Any, rows: sa.FromClause) -> Value:
            order = sa.case((rows.c[start].is_(None), number(0)), else_=number(1)), rows.c[start]
            return function.over(partition_by=[exact(rows.c[name]) for name in self.key], order_by=order)

        at_once = [*(exact(events.c[name]) for name in self.key), events.c[start]]
        last_first = events.c[_TURN].desc(), *NEWEST_FIRST
        place = sa.func.row_number().over(partition_by=at_once, order_by=last_first).label("_file_etl_place")
        ranked = sa.select(events, place).select_from(joins.with_delivery(events)).subquery()

        now = [sa.func.coalesce(ranked.c[UNDO_KIND], number(0)), *(exact(ranked.c[name]) for name in self.compared)]
        lags = [in_time(sa.func.lag(value), ranked).label(f"_file_etl_lag_{n}") for n, value in enumerate(now)]
        judged = sa.select(ranked, *lags).where(ranked.c[place.name] == number(1)).subquery()

        kind_before, *values_before = (judged.c[lag.name] for lag in lags)
        same = [
            exact(judged.c[name]).is_not_distinct_from(before) | ~self._sets_column(judged, name)
            for name, before in zip(self.compared, values_before, strict=True)
        ]
        repeats = sa.and_(is_saved_row(judged), judged.c[_TURN] == _FILE, kind_before == number(0), *same)
        is_change = sa.case((repeats, number(0)), else_=number(1)) == number(1)

        ends = in_time(sa.func.lead(judged.c[start]), judged).label(self.end)
        periods = sa.select(judged, ends).where(is_change).subquery()
        versions = columns_of(periods, [*self.version, self.end])
        insert_from(self.database, due, versions, sa.select().where(is_saved_row(periods)))
        self.database.loader.index_temporary(due, self.key)

    # Applying the changes

    @staticmethod
    def _same(left: sa.FromClause, right: sa.FromClause, name: str) -> Condition:
        return left.c[name].is_not_distinct_from(right.c[name])

    def _match(self, held: sa.Table, due: sa.Table) -> None:
        """Pairs the versions in `due` with those in `held`, and leaves in `held` only the versions to delete.

        A paired version keeps its row, and so its identity.
        """
        database, exact = self.database, self.database.dialect.exact
        same_start = self._same(held, due, self.start)
        same_values = [exact(held.c[name]).is_not_distinct_from(exact(due.c[name])) for name in self.compared]
        is_read_anew = file_of(due) == (self.delivery.id if self.writers.incoming else -1)
        rounds = [
            (sa.case((is_read_anew, _REWRITE), else_=_SET_END), [same_start, file_of(held) == file_of(due)]),
            (_REWRITE, [self._same(held, due, self.end), *same_values]),  # it only moves its start
            (_REWRITE, [same_start]),
        ]
        for action, conditions in rounds:
            unmatched = due.update().where(due.c[_ACTION].is_(None), self.same_key(held, due), *conditions)
            if database.write(unmatched.values({_ACTION: action, _WAS: held.c[self.start]})):
                database.execute(database.dialect.delete_joined(held, due, *self._is_matched(held, due)))

    def _is_matched(self, rows: sa.Table, due: sa.Table) -> tuple[Condition, ...]:
        same_start = rows.c[self.start].is_not_distinct_from(due.c[_WAS])
        return self.same_key(rows, due), due.c[_ACTION].is_not(None), same_start

    def _is_held(self, held: sa.Table) -> tuple[Condition, ...]:
        """Returns the conditions that join the table's rows to the versions in `held`."""
        table = self.table
        return self.same_key(table, held), self._same(table, held, self.start), self._same(table, held, self.end)

    @property
    def _unwritten(self) -> list[str]:
        return [name for name in self.feed_table.unwritten_by(self.delivery) if name not in (*self.version, self.end)]

    def _apply(self, held: sa.Table, due: sa.Table) -> Counts:
        """Deletes the versions left in `held` from the table, and updates or inserts the versions in `due`."""
        database, table = self.database, self.table
        is_held = self._is_held(held)
        deleted = self.feed_table.delete(*is_held, is_starting(table), among=held)  # the undo table has copies
        deleted += self.feed_table.discard(self._unwritten, *is_held, among=held)

        matched = or_abort(table.update()).where(*self._is_matched(table, due), self._lasts_till_now(table))
        ends = matched.where(due.c[_ACTION] == _SET_END, ~self._same(table, due, self.end))
        updated = database.write(ends.values({self.end: due.c[self.end]}))
        whole = columns_of(due, [name for name in (*self.version, self.end) if name not in self.key])
        updated += database.write(matched.where(due.c[_ACTION] == _REWRITE).values(whole))

        new = sa.select().where(due.c[_ACTION].is_(None), due.c._file_id.is_not(None)).order_by(due.c._line)
        inserted = self._put_back_starting_rows(due)
        inserted += insert_from(database, table, columns_of(due, [*self.version, self.end]), new)
        return Counts(inserted, updated, deleted)

    def _put_back_starting_rows(self, due: sa.Table) -> int:
        undo, stored = self.undo, [column.name for column in self.feed_table.target.stored]
        is_lacking = due.c[_ACTION].is_(None), due.c._file_id.is_(None)
        if not self.database.count(due, *is_lacking):
            return 0
        is_copy = self.same_key(undo, due), self._same(undo, due, self.start), is_starting(undo), is_saved_row(undo)
        with self.feed_table.target.temporary_table("returning", stored) as returning:
            whole = columns_of(undo, stored) | {self.end: due.c[self.end]}
            insert_from(self.database, returning, whole, sa.select().where(*is_lacking, *is_copy))
            return keyed.insert_whole(self.feed_table, returning, [*self.key, *self.values])
