"""A lookup's answers, at most one for each value, so that joining them to a file's rows can double none."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.errors import BadFile
from file_etl.warehouse.period import as_datetime, is_within
from file_etl.warehouse.queries import columns_of, described, grouping, insert_from, like, untyped
from file_etl.warehouse.sql.asked_values import FIRST, LAST, LINE, AskedValues
from file_etl.warehouse.sql.layers import ROW
from file_etl.warehouse.sql.lookups import LookupSource
from file_etl.warehouse.sql.placeholders import Placeholders

_ANSWER = "_file_etl_answer"
_START, _END = "_file_etl_start", "_file_etl_end"


@dataclass(frozen=True)
class Questions:
    """What a file's rows ask of a lookup."""

    name: str  # of the column that gets the answers
    place: int  # among the table's lookups
    rows: sa.FromClause
    passes: Condition  # selects the rows that ask
    ours: Sequence[str]  # the columns of `rows` that are matched
    models: Sequence[sa.Column[Any]]  # for each, a column that can hold its values
    as_of: str | None
    are_as_read: bool  # every row asks, and with the file's own values


class Answers:
    """A lookup's results, joined straight from a table whose unique constraint allows one row for each value."""

    placeholders: Placeholders | None = None
    latest_as_of: datetime | None = None
    asked_values: AskedValues | None = None  # if it is given each batch that is staged

    def __init__(self, looked_up: LookupSource, questions: Questions) -> None:
        self.looked_up = looked_up
        self.questions = questions
        self.asked = {f"_file_etl_asked_{n}": own for n, own in enumerate(questions.ours)}
        matched = (theirs.label(label) for theirs, label in zip(looked_up.match, self.asked, strict=True))
        self.rows: sa.FromClause = sa.select(*matched, looked_up.value.label(_ANSWER)).subquery()

    @property
    def answer(self) -> Value:
        return self.rows.c[_ANSWER]

    @property
    def is_found(self) -> Condition:
        return self.rows.c._file_etl_asked_0.is_not(None)

    def is_for(self, rows: sa.FromClause) -> Condition:
        """Returns the condition that joins the answers to the file's rows."""
        pairs = zip(self.looked_up.match, self.asked.items(), strict=True)
        matches = self.looked_up.matches
        return sa.and_(*(matches(theirs, rows.c[own], self.rows.c[label]) for theirs, (label, own) in pairs))

    def fill(self, has_rows: bool, may_write: bool) -> None:
        """Collects the answers in temporary tables, if any are needed. `has_rows` is False in the trial on no rows.

        Unless it `may_write` to the reference, a placeholder is only imagined.
        """
        pass

    def drop(self) -> None:
        """Drops the temporary tables, if there are any."""
        pass


class CollectedAnswers(Answers):
    """A lookup's results, collected in a temporary table once for each distinct value that the file has.

    It is used where no unique constraint guarantees one answer, and for `infer`.
    """

    def __init__(self, looked_up: LookupSource, questions: Questions) -> None:
        super().__init__(looked_up, questions)
        self.database = database = looked_up.database
        columns = [like(model, label) for label, model in zip(self.asked, questions.models, strict=True)]
        columns.append(sa.Column(LINE, sa.BigInteger))
        answered = [like(looked_up.value, _ANSWER), *map(self._time_column, self._period())]
        self.rows = self.table = database.loader.temporary(
            f"answers_{questions.place}", [*columns, *answered], list(self.asked)
        )
        self._values: dict[str, Value] = {label: questions.rows.c[own] for label, own in self.asked.items()}
        self._groups = grouping(database, list(self._values.values()))
        self._sought: list[str] = []  # the columns of `distinct` that are compared with the lookup's
        for theirs, label, model in zip(looked_up.match, self.asked, questions.models, strict=True):
            if (kind := looked_up.comparable_type(theirs, model)) is not None:
                columns.append(sa.Column(f"{label}_collated", kind))
                self._values[f"{label}_collated"] = self._values[label]
            self._sought.append(label if kind is None else f"{label}_collated")
        columns += map(self._time_column, self._span())
        self.distinct = database.loader.temporary(f"questions_{questions.place}", columns, self._sought)
        if questions.are_as_read:
            sought = dict(zip(self._sought, questions.ours, strict=True))
            self.asked_values = AskedValues(self.asked | sought, questions.as_of)
        if looked_up.column.infers:
            self.placeholders = Placeholders(looked_up, questions.place, questions.models)

    def _time_column(self, name: str) -> sa.Column[Any]:
        dialect = self.database.dialect
        return sa.Column(name, dialect.sql_type(ColumnType("timestamp")))

    def _period(self) -> dict[str, Value]:
        """Returns the times that are collected with each answer."""
        return {}

    def _span(self) -> dict[str, Value]:
        """Returns the aggregates of the times for which a value is asked."""
        return {}

    def _is_asking(self) -> Condition:
        return self.questions.passes

    def _is_wanted(self) -> Condition:
        """The condition that a row of the reference can answer a question that it matches."""
        return self.looked_up.is_current

    def _matches(self, keys: sa.FromClause | None = None) -> list[Condition]:
        """Returns the conditions that join the questions to the reference, or to a table of its keys."""
        return [
            self.looked_up.matches(theirs, self.distinct.c[label], None if keys is None else keys.c[str(theirs.name)])
            for theirs, label in zip(self.looked_up.match, self._sought, strict=True)
        ]

    def is_for(self, rows: sa.FromClause) -> Condition:
        same = self.database.dialect.same_key
        return sa.and_(*(same(self.table.c[label], rows.c[own]) for label, own in self.asked.items()))

    def fill(self, has_rows: bool, may_write: bool) -> None:
        database, distinct = self.database, self.distinct
        if has_rows and self.asked_values and self.asked_values.is_complete:
            database.loader.insert(distinct, self.asked_values.batches(), {})
        else:
            summary = self._values | self._span() | {LINE: sa.func.min(self.questions.rows.c._line)}
            insert_from(database, distinct, summary, sa.select().where(self._is_asking()).group_by(*self._groups))
        asked = columns_of(distinct, [*self.asked, LINE])
        if has_rows:
            database.loader.ready_for_join(distinct, self._sought)
        if has_rows and (placeholders := self.placeholders):
            placeholders.find([distinct.c[label] for label in self.asked], distinct.c[LINE])
            if may_write:
                placeholders.insert()
            else:
                keys, answer = placeholders.stand_ins()
                insert_from(database, self.table, asked | {_ANSWER: answer}, sa.select().where(*self._matches(keys)))
        values = asked | {_ANSWER: self.looked_up.value} | self._period()
        found = sa.select(*(value.label(name) for name, value in values.items()))
        each = found.where(*self._matches(), self._is_wanted()).subquery()
        once = sa.select().group_by(*grouping(database, [column for column in each.c if column.name != LINE]))
        insert_from(database, self.table, columns_of(each, list(values)) | {LINE: sa.func.min(each.c[LINE])}, once)
        if has_rows:
            database.loader.index_temporary(self.table, list(self.asked))
            self._refuse_several()

    def drop(self) -> None:
        self.database.loader.drop_temporary(self.distinct)
        self.database.loader.drop_temporary(self.table)
        if self.placeholders:
            self.placeholders.drop()

    def _refuse_several(self) -> None:
        asked, line = [self.table.c[label] for label in self.asked], self.table.c[LINE]
        several = sa.select(line, *untyped(asked)).group_by(line, *grouping(self.database, asked))
        self._refuse(several.having(sa.func.count() > 1).order_by(line), "they give different answers")

    def _refuse(self, several: sa.Select[Any], why: str) -> None:
        """Raises BadFile for the first row of a query for a line and the values that it asks for."""
        for first, *values in self.database.rows(several.limit(1)):
            which = described((str(column.name) for column in self.looked_up.match), values)
            raise BadFile(
                f"line {first}, {self.questions.name}: {self.looked_up.name} has several rows with {which}, and {why}.",
                lacks_reference=True,
            )


class DatedAnswers(CollectedAnswers):
    """The results of a lookup with `as_of`: the versions of the file's keys within their spans of time."""

    def __init__(self, looked_up: LookupSource, questions: Questions, kind: ColumnType) -> None:
        expressions = looked_up.database.dialect.expressions
        self._moment = lambda rows: expressions.comparable_time(rows.c[questions.as_of], kind)
        super().__init__(looked_up, questions)

    def _period(self) -> dict[str, Value]:
        assert self.looked_up.period
        return dict(zip((_START, _END), self.looked_up.period, strict=True))

    def _span(self) -> dict[str, Value]:
        moment = self._moment(self.questions.rows)
        return {FIRST: sa.func.min(moment), LAST: sa.func.max(moment)}

    def _is_asking(self) -> Condition:
        return super()._is_asking() & self._moment(self.questions.rows).is_not(None)

    def _is_wanted(self) -> Condition:
        (start, end), comparable = self._period().values(), self.database.dialect.expressions.comparable_time
        first, last = (comparable(self.distinct.c[name], ColumnType("timestamp")) for name in (FIRST, LAST))
        return (start.is_(None) | (start <= last)) & (end.is_(None) | (end > first))

    def is_for(self, rows: sa.FromClause) -> Condition:
        moment = self._moment(rows)
        return super().is_for(rows) & moment.is_not(None) & is_within(moment, self.table.c[_START], self.table.c[_END])

    def fill(self, has_rows: bool, may_write: bool) -> None:
        super().fill(has_rows, may_write)
        latest = self.database.value(sa.select(*untyped([sa.func.max(self.distinct.c[LAST])])))
        self.latest_as_of = latest and as_datetime(latest)

    def _refuse_several(self) -> None:
        """Looks at the file's rows only if some periods overlap, as that costs as much as the lookup."""
        database, table, rows = self.database, self.table, self.questions.rows
        start, end = table.c[_START], table.c[_END]
        in_time = sa.case((start.is_(None), number(0)), else_=number(1)), start, sa.func.coalesce(end, start)
        window: dict[str, Any] = {
            "partition_by": [database.dialect.exact(table.c[n]) for n in self.asked],
            "order_by": in_time,
        }
        has_next, next_start = (sa.func.lead(value).over(**window) for value in (table.c[LINE], start))
        pairs = sa.select(end, has_next.label("has_next"), next_start.label("next_start")).subquery()
        overlaps = pairs.c[_END].is_(None) | pairs.c.next_start.is_(None) | (pairs.c.next_start < pairs.c[_END])
        if not database.count(pairs, pairs.c.has_next.is_not(None), overlaps):
            return
        asked = [rows.c[own] for own in self.asked.values()]
        several = sa.select(sa.func.min(rows.c._line), *untyped(asked)).select_from(rows.join(table, self.is_for(rows)))
        each_row = several.where(self.questions.passes).group_by(rows.c[ROW], *asked).having(sa.func.count() > 1)
        self._refuse(each_row.order_by(rows.c[ROW]), "their periods overlap at that line's time")
