"""Wrappers for pyodbc's connection and cursor, which keep them from hiding an error."""

import re
from collections.abc import Sequence
from typing import Any

import pyodbc

# ODBC would keep a closed connection, and with it the session's application locks.
pyodbc.pooling = False
_MOST_PARAMETERS = 2000  # the server takes 2,100
_MARK_OR_QUOTED = re.compile(r"'[^']*'|\[(?:[^\]]|\]\])*\]|\"[^\"]*\"|--[^\n]*|/\*.*?\*/|\?", re.DOTALL)


class Connection:
    def __init__(self, *args: Any, **options: Any) -> None:
        vars(self)["_own"] = pyodbc.connect(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._own, name, value)

    def cursor(self) -> "Cursor":
        return Cursor(self._own.cursor())

    def streaming_cursor(self) -> Any:
        """Returns pyodbc's own cursor, which fetches rows only as they are asked for."""
        return self._own.cursor()


class Cursor:
    """A cursor that reads all results at once, as an error that follows a trigger's count or rows is raised only then.

    It keeps the last rows and the last count, which are the statement's own.
    """

    def __init__(self, own: Any) -> None:
        self._own = own
        self._sizes: Sequence[Any] = ()
        self._rows: list[Any] = []
        self.description: Any = None
        self.rowcount = -1

    def setinputsizes(self, sizes: Sequence[Any]) -> None:
        self._sizes = sizes

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> "Cursor":
        """Runs a statement, with each None written into it as NULL, and each integer too if there are very many.

        For a bound NULL, pyodbc asks the server for its type, and hides the error if that fails.
        """
        own, are_many = self._own, len(parameters) > _MOST_PARAMETERS
        texts = [
            "NULL" if value is None else str(value) if are_many and type(value) is int else "?" for value in parameters
        ]
        bound, marks = [at for at, text in enumerate(texts) if text == "?"], iter(texts)
        if len(bound) < len(parameters):
            statement = _MARK_OR_QUOTED.sub(lambda found: next(marks) if found[0] == "?" else found[0], statement)
        own.setinputsizes([self._sizes[at] for at in bound if at < len(self._sizes)])
        own.execute(statement, [parameters[at] for at in bound])
        self._rows, self.description, self.rowcount = [], None, -1
        while True:
            if own.description:
                self._rows, self.description = own.fetchall(), own.description
            elif own.rowcount >= 0:
                self.rowcount = own.rowcount
            if not own.nextset():
                return self

    def executemany(self, statement: str, each: Sequence[Sequence[Any]]) -> None:
        self.rowcount = sum(self.execute(statement, parameters).rowcount for parameters in each)

    def fetchmany(self, size: int = 1) -> list[Any]:
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    def fetchall(self) -> list[Any]:
        return self.fetchmany(len(self._rows))

    def fetchone(self) -> Any:
        return next(iter(self.fetchmany(1)), None)

    def nextset(self) -> bool:
        return False

    def close(self) -> None:
        self._own.close()
