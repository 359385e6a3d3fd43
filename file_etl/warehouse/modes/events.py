"""Under history, what has been said of some keys, in order of time, and the versions that it makes."""

import contextlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger import joins
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.period import Period
from file_etl.warehouse.queries import columns_of, insert_from
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind, is_saved_row, undo_kind_column

_TURN = "_file_etl_turn"


class Turn(IntEnum):
    """Among the events of one time, the last counts. Those of files follow the files' order."""

    ENDING = 0
    STARTING_ROW = 1
    FILE = 2
    OPENING_FILE = 3  # it starts a version, whether or not it repeats the one before
    DELETED_BY_HAND = 4

    @property
    def sql(self) -> Value:
        return number(self.value)


class VersionColumns:
    """The columns of a history table that files write, by their part in a version."""

    def __init__(self, table: FeedTable, writers: keyed.Writers) -> None:
        self.table = table
        self.writers = writers
        self.period = period = Period(table)
        of_the_mode = (*table.key, period.start, period.end, period.flag)
        self.values = [name for name in writers.names if name not in of_the_mode]
        stamps = {*table.spelled(list(table.spec.stamp)), *(n for s in table.shapes().values() for n in s.stamps)}
        self.compared = [name for name in self.values if name not in stamps]
        self.tracked = [
            name for name in self.compared if not table.spec.track or name in table.spelled(table.spec.track)
        ]
        self.version = [*table.key, period.start, *self.values, *LINEAGE]

    def is_set(self, rows: sa.FromClause, name: str) -> Condition:
        """Returns the condition that a row sets a column: it is a starting row, or its file writes the column."""
        if name in self.writers.of_all:
            return sa.true()
        return rows.c._file_id.is_(None) | self.writers.wrote(rows, name)

    def value_or_default(self, rows: sa.FromClause, name: str) -> Value:
        """Returns a row's value for a column, or the default if the row's file does not write the column."""
        if name in self.writers.of_all:
            return rows.c[name]
        return sa.case((self.is_set(rows, name), rows.c[name]), else_=keyed.default_or_null(self.table, name))


class Events:
    """A temporary table of the rows and deletions that start or end versions."""

    def __init__(self, columns: VersionColumns, rows: sa.Table) -> None:
        self.columns = columns
        self.rows = rows
        self.database = columns.table.database
        self.key = columns.table.key
        self.start, self.end = columns.period.start, columns.period.end

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, columns: VersionColumns, purpose: str) -> Iterator["Events"]:
        names = [*columns.version, undo_kind_column(), sa.Column(_TURN, sa.BigInteger)]
        with columns.table.target.temporary_table(purpose, names) as rows:
            yield cls(columns, rows)

    @property
    def is_starting_row(self) -> Condition:
        return self.rows.c[_TURN] == Turn.STARTING_ROW.sql

    def add(self, values: dict[str, Any], turn: Value, *conditions: Condition) -> None:
        insert_from(self.database, self.rows, values | {_TURN: turn}, sa.select().where(*conditions))

    def closing(self, rows: sa.Table, moment: Value) -> dict[str, Any]:
        """Returns the values of an event that ends a key's version."""
        return columns_of(rows, self.key) | {self.start: moment, UNDO_KIND: UndoKind.DELETION.sql}

    def add_said(self, undo: sa.Table, *conditions: Condition, turn_of_files: Value = Turn.FILE.sql) -> None:
        """Adds the undo table's rows that meet the conditions."""
        said = columns_of(undo, [*self.columns.version, UNDO_KIND])
        said |= {name: self.columns.value_or_default(undo, name) for name in self.columns.values}
        by_kind = (undo.c._file_id.is_not(None), turn_of_files), (is_saved_row(undo), Turn.STARTING_ROW.sql)
        self.add(said, sa.case(*by_kind, else_=Turn.ENDING.sql), *conditions)

    def make_versions(self, versions: sa.Table, compared: Sequence[str]) -> None:
        """Fills a temporary table with the versions that the events make.

        Only the last event at each time counts. If it changes one of the `compared` columns, it ends the version before
        it and, unless it is a deletion, starts a new one.
        """
        exact, start, events = self.database.dialect.exact, self.start, self.rows

        def in_time(function: Any, rows: sa.FromClause) -> Value:
            order = sa.case((rows.c[start].is_(None), number(0)), else_=number(1)), rows.c[start]
            return function.over(partition_by=[exact(rows.c[name]) for name in self.key], order_by=order)

        at_once = [*(exact(events.c[name]) for name in self.key), events.c[start]]
        last_first = events.c[_TURN].desc(), *NEWEST_FIRST
        place = sa.func.row_number().over(partition_by=at_once, order_by=last_first).label("_file_etl_place")
        ranked = sa.select(events, place).select_from(joins.with_delivery(events)).subquery()

        now = [sa.func.coalesce(ranked.c[UNDO_KIND], number(0)), *(exact(ranked.c[name]) for name in compared)]
        lags = [in_time(sa.func.lag(value), ranked).label(f"_file_etl_lag_{n}") for n, value in enumerate(now)]
        judged = sa.select(ranked, *lags).where(ranked.c[place.name] == number(1)).subquery()

        kind_before, *values_before = (judged.c[lag.name] for lag in lags)
        same = [
            exact(judged.c[name]).is_not_distinct_from(before) | ~self.columns.is_set(judged, name)
            for name, before in zip(compared, values_before, strict=True)
        ]
        repeats = sa.and_(is_saved_row(judged), judged.c[_TURN] == Turn.FILE.sql, kind_before == number(0), *same)
        is_change = sa.case((repeats, number(0)), else_=number(1)) == number(1)

        ends = in_time(sa.func.lead(judged.c[start]), judged).label(self.end)
        periods = sa.select(judged, ends).where(is_change).subquery()
        values = columns_of(periods, [*self.columns.version, self.end])
        insert_from(self.database, versions, values, sa.select().where(is_saved_row(periods)))
        self.database.loader.index_temporary(versions, self.key)
