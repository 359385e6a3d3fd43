"""What a side table records of files, beside the rows that they displaced. Such a row has no mark."""

from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from file_etl.db.base import Condition
from file_etl.db.expressions import Value, number

MARK = "_file_etl_mark"


class Mark(IntEnum):
    """The values are stored."""

    DELETION = 1  # a file deletes this key
    KEPT = 2  # a full file has this key in a bad row, so it does not lack it
    SNAPSHOT = 3  # a file is full. This has no key
    HIDDEN = 4  # files, and not a person, keep this key out of the table. This is of no file
    SLICE = 5  # a file has this slice

    @property
    def sql(self) -> Value:
        return number(self.value)

    def on(self, rows: sa.FromClause) -> Condition:
        return rows.c[MARK] == self.sql


def mark_column() -> sa.Column[Any]:
    return sa.Column(MARK, sa.BigInteger)


def unmarked(rows: sa.FromClause) -> Condition:
    return rows.c[MARK].is_(None) if MARK in rows.c else sa.true()


def says_what_key_is(rows: sa.FromClause) -> Condition:
    """The condition that a row is a version of its key, or its deletion."""
    return unmarked(rows) | Mark.DELETION.on(rows) if MARK in rows.c else sa.true()


def without_marks(side: sa.Table) -> sa.FromClause:
    return side.select().where(unmarked(side)).subquery() if MARK in side.c else side
