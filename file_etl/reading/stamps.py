"""Columns that are filled from what is known of a file, and not from its rows."""

from collections.abc import Mapping
from datetime import date, datetime

import numpy as np
import pyarrow as pa

from file_etl.arrays import arrow_type
from file_etl.config.columns import ColumnType
from file_etl.errors import BadFile, quoted
from file_etl.reading.values.convert import ValueFormat, convert, parse
from file_etl.reading.values.numbers import BadValue

StampValue = str | int | date | datetime | None
StampValues = Mapping[str, StampValue]


def natural_type(value: StampValue) -> ColumnType:
    """The type of a stamp's column, unless the config or the table gives one."""
    kinds: dict[type, str] = {int: "integer", date: "date", datetime: "timestamp"}
    return ColumnType(kinds.get(type(value), "text"))


def typed_stamp(name: str, value: StampValue, column: ColumnType) -> pa.Scalar:
    """Converts a stamp's value to its column's type. Raises BadFile if the value does not fit."""
    if value is None:
        return pa.scalar(None, arrow_type(column))
    if isinstance(value, datetime):
        value = value.date() if column.kind == "date" else value.replace(microsecond=0)
    try:
        return pa.scalar(parse(str(value), column, ValueFormat(timezone="UTC")), arrow_type(column))
    except BadValue as problem:
        raise BadFile(f"the stamp {name}: {quoted(str(value))} {problem}") from None


def parent_lines(name: str, starts: np.ndarray | None, lines: np.ndarray, column: ColumnType) -> pa.Array:
    """Returns, for each line, the `_line` of its enclosing record. `starts` has the first line within each of those."""
    if starts is None:
        raise BadFile(f"the stamp {name} is for nested records, but the file is not JSON or XML.")
    numbers = pa.array(np.searchsorted(starts, lines, side="right")).cast(pa.string())
    typed, problems = convert(numbers, column, ValueFormat())
    for row, problem in problems.items():
        raise BadFile(f"the stamp {name}: {numbers[row]} {problem}")
    return typed
