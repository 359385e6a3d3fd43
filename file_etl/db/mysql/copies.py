"""Lets a statement name a temporary table more than once, which MySQL refuses with error 1137.

Each mention after the first gets a copy of the table, for as long as the statement runs.
"""

import collections
import contextlib
import re
from typing import Any

import sqlalchemy as sa

# A table's name where it is opened, as SQLAlchemy writes it, and not where it stands before a column.
_OPENED = re.compile(r"(?P<target>^DELETE FROM \w+ USING )|\b(?P<name>file_etl_\w+)\b(?![.`])(?P<alias> AS )?")


class Copies:
    def __init__(self, connection: sa.Connection, temporary: set[str]) -> None:
        """`temporary` holds the names of the connection's temporary tables. The caller adds to it."""
        self._temporary = temporary
        self._made: dict[str, str] = {}  # the table that each is a copy of
        sa.event.listen(connection, "before_cursor_execute", self._with_copies, retval=True)
        sa.event.listen(connection, "after_cursor_execute", self._drop)

    def _with_copies(self, _: sa.Connection, cursor: Any, statement: str, parameters: Any, *__: Any) -> tuple[str, Any]:
        mentions, self._made = collections.Counter[str](), {}

        def renamed(found: re.Match[str]) -> str:
            mentions[name := found["name"]] += 1
            if name not in self._temporary or mentions[name] == 1:
                return found[0]
            self._made[copy := f"file_etl_copy_{len(self._made)}"] = name
            return f"{copy} AS {'' if found['alias'] else name}"

        statement = _OPENED.sub(renamed, statement)
        for copy, name in self._made.items():
            cursor.execute(f"DROP TEMPORARY TABLE IF EXISTS {copy}")  # as an error leaves it
            cursor.execute(f"CREATE TEMPORARY TABLE {copy} LIKE {name}")
            cursor.execute(f"INSERT INTO {copy} SELECT * FROM {name}")
        return statement, parameters

    def _drop(self, _: sa.Connection, cursor: Any, *__: Any) -> None:
        if self._made:
            with contextlib.closing(cursor.connection.cursor()) as other:
                other.execute(f"DROP TEMPORARY TABLE {', '.join(self._made)}")
