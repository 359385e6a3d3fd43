"""Asks a lookup once for each value that a file has."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from file_etl.errors import BadFile
from file_etl.warehouse.databases.base import Condition
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.queries import columns_of, described, grouping, insert_from, like, untyped
from file_etl.warehouse.sql.lookups import LookedUp


class Answers:
    """A lookup's answer for each value that the file asks for. Joined to the rows, it can drop or double none."""

    def __init__(
        self,
        table: FeedTable,
        name: str,
        looked_up: LookedUp,
        rows: sa.FromClause,
        ours: Sequence[str],
        models: Sequence[sa.Column[Any]],
        passes: Condition,
        place: int,
    ) -> None:
        self.database = database = table.database
        self.name = name
        self.looked_up = looked_up
        self.asked = {f"_file_etl_asked_{n}": own for n, own in enumerate(ours)}
        columns = [like(model, label) for label, model in zip(self.asked, models, strict=True)]
        columns.append(sa.Column("_file_etl_line", sa.BigInteger))
        self.questions = database.temporary(f"questions_{place}", columns, list(self.asked))
        answer = like(looked_up.value, "_file_etl_answer")
        self.table = database.temporary(f"answers_{place}", [*columns, answer], list(self.asked))
        values = {label: rows.c[own] for label, own in self.asked.items()}
        groups = sa.select().where(passes).group_by(*grouping(database, list(values.values())))
        self._ask = partial(
            insert_from, database, self.questions, values | {"_file_etl_line": sa.func.min(rows.c._line)}, groups
        )
        matched = zip(looked_up.match, self.asked, strict=True)
        self._matches = [looked_up.matches(theirs, self.questions.c[label]) for theirs, label in matched]

    def is_for(self, rows: sa.FromClause) -> Condition:
        same = self.database.same_key
        return sa.and_(*(same(self.table.c[label], rows.c[own]) for label, own in self.asked.items()))

    def fill(self, has_rows: bool) -> None:
        database, looked_up = self.database, self.looked_up
        self._ask()
        if has_rows:
            database.index_temporary(self.questions, list(self.asked))
        values = columns_of(self.questions, self.questions.c.keys()) | {"_file_etl_answer": looked_up.value}
        found = sa.select().where(*self._matches, looked_up.is_current)
        insert_from(database, self.table, values, found.group_by(*grouping(database, list(values.values()))))
        if has_rows:
            database.index_temporary(self.table, list(self.asked))
            self._refuse_several()

    def drop(self) -> None:
        self.database.drop_temporary(self.questions)
        self.database.drop_temporary(self.table)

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
