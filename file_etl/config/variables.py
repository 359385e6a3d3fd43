"""`${NAME}` in the config. SQL keeps it unexpanded until it is sent, so that no value is ever stored or shown."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from file_etl.errors import Refused, show_unexpanded

T = TypeVar("T")
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Expanded(str):
    """A text of the config, with the values of its variables in it."""

    written: str

    @classmethod
    def of(cls, written: str, value_of: Callable[[re.Match[str]], str]) -> str:
        """A text that has no variable is returned as it is."""
        if not VARIABLE.search(written):
            return written
        text = cls(VARIABLE.sub(value_of, written))
        text.written = written
        return text


def as_written(value: T) -> T | str:
    return value.written if isinstance(value, Expanded) else value


def value_of(variable: re.Match[str]) -> str | None:
    """None if it is not set, and has no default."""
    value = os.environ.get(variable[1])
    return variable[2] if variable[2] is not None and not value else value


def values_in(sql: str) -> dict[str, str | None]:
    """By each variable as it is written."""
    return {variable[0]: value_of(variable) for variable in VARIABLE.finditer(sql)}


def expanded(sql: str) -> str:
    """The SQL as the database is to get it. From here on, the database's messages show the names for the values."""

    def value(variable: re.Match[str]) -> str:
        if (found := value_of(variable)) is None:
            raise Refused(f"A file was loaded by SQL that has {variable[0]}, and that variable is not set.")
        show_unexpanded(found, variable[0])
        return found

    return VARIABLE.sub(value, sql)


def expanded_where_set(sql: str) -> str:
    """For those who only search the text."""
    return VARIABLE.sub(lambda variable: value_of(variable) or "", sql)
