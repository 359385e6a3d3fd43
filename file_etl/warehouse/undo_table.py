"""Defines tombstones: the undo table's rows that record facts about files. A saved (displaced) row has no kind."""

from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition

UNDO_KIND = "_file_etl_mark"
# The `_file_name` of a starting row that `infer` made, or of a dimension's unknown member. Under merge, its `_line` is
# the id of the newest file that had deleted its key by then, if any. Only a newer file's row fills it in for good.
PLACEHOLDER = "(placeholder)"


class UndoKind(IntEnum):
    """The kinds of tombstone. The numbers are stored in the database, so they must not change."""

    DELETION = 1  # a file deletes this key
    KEPT = 2  # a full file has this key in a bad row, so the key does not count as missing
    SNAPSHOT = 3  # a file is full. This has no key
    HIDDEN = 4  # files, and not a person, keep this key out of the table. This belongs to no file
    SLICE = 5  # a file has this slice
    FLAGGED = 6  # files have soft-deleted this key's starting row, which had this flag before. This belongs to no file

    @property
    def sql(self) -> Value:
        return number(self.value)

    def on(self, rows: sa.FromClause) -> Condition:
        """Returns the condition that a row is a tombstone of this kind."""
        return rows.c[UNDO_KIND] == self.sql


def undo_kind_column() -> sa.Column[Any]:
    return sa.Column(UNDO_KIND, sa.BigInteger)


def is_saved_row(rows: sa.FromClause) -> Condition:
    """Returns the condition that a row holds data, and is not a tombstone."""
    return rows.c[UNDO_KIND].is_(None) if UNDO_KIND in rows.c else sa.true()


def is_version_or_deletion(rows: sa.FromClause) -> Condition:
    """The condition that a row is a version of its key, or its deletion."""
    return is_saved_row(rows) | UndoKind.DELETION.on(rows) if UNDO_KIND in rows.c else sa.true()


def saved_rows(undo: sa.Table) -> sa.FromClause:
    """Returns the undo table's rows without the tombstones."""
    return undo.select().where(is_saved_row(undo)).subquery() if UNDO_KIND in undo.c else undo


def is_placeholder(rows: sa.FromClause) -> Condition:
    """The condition that a row is a placeholder, which no file has filled in. It is never NULL."""
    if "_file_id" not in rows.c:
        return sa.false()
    name = sa.func.coalesce(rows.c._file_name, sa.literal_column("''"))
    return rows.c._file_id.is_(None) & (name == sa.literal_column(f"'{PLACEHOLDER}'"))
