"""`${NAME}` in the config. SQL keeps it unexpanded until it is sent, so that no value is ever stored or shown."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from file_etl.errors import Refused, register_variable

T = TypeVar("T")
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Expanded(str):
    """A text from the config with its variables expanded. `written` holds the original text."""

    written: str

    @classmethod
    def of(cls, written: str, value_of: Callable[[re.Match[str]], str]) -> str:
        """Expands the variables in a text. A text that has none is returned as a plain string."""
        if not VARIABLE.search(written):
            return written
        text = cls(VARIABLE.sub(value_of, written))
        text.written = written
        return text


def as_written(value: T) -> T | str:
    """Returns a config value as the user wrote it, with its variables unexpanded."""
    return value.written if isinstance(value, Expanded) else value


def value_of(variable: re.Match[str]) -> str | None:
    """Returns a variable's value, or its default if the value is unset or empty. None if unset with no default."""
    value = os.environ.get(variable[1])
    return variable[2] if variable[2] is not None and not value else value


def values_in(sql: str) -> dict[str, str | None]:
    """Returns the value of each variable in the SQL, keyed by the variable as written, such as `${NAME}`."""
    return {variable[0]: value_of(variable) for variable in VARIABLE.finditer(sql)}


def expanded(sql: str) -> str:
    """Expands the variables in SQL for the database. Later messages show each variable in place of its value."""

    def value(variable: re.Match[str]) -> str:
        if (found := value_of(variable)) is None:
            raise Refused(f"A file was loaded by SQL that has {variable[0]}, and that variable is not set.")
        register_variable(found, variable[0])
        return found

    return VARIABLE.sub(value, sql)


def expanded_where_set(sql: str) -> str:
    """Expands the variables in SQL, and drops unset ones. This is for callers that only search the text."""
    return VARIABLE.sub(lambda variable: value_of(variable) or "", sql)
