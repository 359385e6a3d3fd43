"""A lookup's answers, at most one for each value, so that joining them to a file's rows can double none."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import Value
from file_etl.db.statements import Condition
from file_etl.errors import BadFile
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.queries import columns_of, described, grouping, insert_from, like, untyped
from file_etl.warehouse.sql.lookups import LookupSource


class Answers:
    """A lookup's results, joined straight from a table whose unique constraint allows one row for each value."""

    def __init__(self, looked_up: LookupSource, ours: Sequence[str]) -> None:
        self.looked_up = looked_up
        self.asked = {f"_file_etl_asked_{n}": own for n, own in enumerate(ours)}
        matched = (theirs.label(label) for theirs, label in zip(looked_up.match, self.asked, strict=True))
        self.rows: sa.FromClause = sa.select(*matched, looked_up.value.label("_file_etl_answer")).subquery()

    @property
    def answer(self) -> Value:
        return self.rows.c._file_etl_answer

    @property
    def is_found(self) -> Condition:
        return self.rows.c._file_etl_asked_0.is_not(None)

    def is_for(self, rows: sa.FromClause) -> Condition:
        """Returns the condition that joins the answers to the file's rows."""
        pairs = zip(self.looked_up.match, self.asked.items(), strict=True)
        matches = self.looked_up.matches
        return sa.and_(*(matches(theirs, rows.c[own], self.rows.c[label]) for theirs, (label, own) in pairs))

    def fill(self, has_rows: bool) -> None:
        """Collects the answers in temporary tables, if any are needed. `has_rows` is False in the trial on no rows."""
        pass

    def drop(self) -> None:
        """Drops the temporary tables, if there are any."""
        pass


class CollectedAnswers(Answers):
    """A lookup's results, collected in a temporary table once for each distinct value that the file has.

    It is used where no unique constraint guarantees one answer.
    """

    def __init__(
        self,
        table: FeedTable,
        name: str,
        looked_up: LookupSource,
        rows: sa.FromClause,
        ours: Sequence[str],
        models: Sequence[sa.Column[Any]],
        passes: Condition,
        place: int,
    ) -> None:
        super().__init__(looked_up, ours)
        self.database = database = table.database
        self.name = name
        columns = [like(model, label) for label, model in zip(self.asked, models, strict=True)]
        columns.append(sa.Column("_file_etl_line", sa.BigInteger))
        answer = like(looked_up.value, "_file_etl_answer")
        self.rows = self.table = database.loader.temporary(f"answers_{place}", [*columns, answer], list(self.asked))
        values = {label: rows.c[own] for label, own in self.asked.items()}
        groups = sa.select().where(passes).group_by(*grouping(database, list(values.values())))
        self._sought: list[str] = []  # the columns of `questions` that are compared with the lookup's
        for theirs, label, model in zip(looked_up.match, self.asked, models, strict=True):
            if (kind := looked_up.comparable_type(theirs, model)) is not None:
                columns.append(sa.Column(f"{label}_collated", kind))
                values[f"{label}_collated"] = values[label]
            self._sought.append(label if kind is None else f"{label}_collated")
        self.questions = database.loader.temporary(f"questions_{place}", columns, self._sought)
        self._ask = partial(
            insert_from, database, self.questions, values | {"_file_etl_line": sa.func.min(rows.c._line)}, groups
        )
        matched = zip(looked_up.match, self._sought, strict=True)
        self._matches = [looked_up.matches(theirs, self.questions.c[label]) for theirs, label in matched]

    def is_for(self, rows: sa.FromClause) -> Condition:
        same = self.database.dialect.same_key
        return sa.and_(*(same(self.table.c[label], rows.c[own]) for label, own in self.asked.items()))

    def fill(self, has_rows: bool) -> None:
        database, looked_up = self.database, self.looked_up
        self._ask()
        if has_rows:
            database.loader.index_temporary(self.questions, self._sought)
        values = columns_of(self.questions, [*self.asked, "_file_etl_line"]) | {"_file_etl_answer": looked_up.value}
        found = sa.select().where(*self._matches, looked_up.is_current)
        insert_from(database, self.table, values, found.group_by(*grouping(database, list(values.values()))))
        if has_rows:
            database.loader.index_temporary(self.table, list(self.asked))
            self._refuse_several()

    def drop(self) -> None:
        self.database.loader.drop_temporary(self.questions)
        self.database.loader.drop_temporary(self.table)

    def _refuse_several(self) -> None:
        asked, line = [self.table.c[label] for label in self.asked], self.table.c._file_etl_line
        several = sa.select(line, *untyped(asked)).group_by(line, *grouping(self.database, asked))
        for first, *values in self.database.rows(several.having(sa.func.count() > 1).order_by(line).limit(1)):
            which = described((str(column.name) for column in self.looked_up.match), values)
            raise BadFile(
                f"line {first}, {self.name}: {self.looked_up.name} has several rows with {which}, "
                "and they give different answers.",
                lacks_reference=True,
            )
