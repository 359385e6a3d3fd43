"""Converts text to typed values, or says why a value cannot be converted.

`parse` defines what one value means. `convert` does a whole column, by Arrow's casts where those agree with `parse`.
"""

import calendar
import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from time import strptime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import arrow_type, contents, numbers_of
from file_etl.config.columns import ColumnType
from file_etl.reading.values.dates import full_year, parse_moment, parse_time
from file_etl.reading.values.numbers import BadValue, digits_of, parse_number

BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
_FLOAT_RANGES = {32: (1.2e-38, 3.4e38), 64: (5e-324, math.inf)}


@dataclass(frozen=True)
class ValueFormat:
    """How a column's values are written. The default is the spelling that `as_text` gives."""

    decimal: str = "."
    date_order: str | None = None
    format: str | None = None
    iso_too: bool = False  # beside the format
    timezone: str | None = None
    repeated_hour: str | None = None  # `in_order` depends on other rows, so `RepeatedHour` applies it
    nulls: tuple[str, ...] = ()
    trim: bool = False
    first_year: int | None = None  # of the century for two-digit years
    latest_year: int | None = None  # that two digits may stand for, if there is no `first_year`
    is_lenient: bool = False  # as `Replay.is_lenient`

    def full_year(self, short: int) -> int:
        return full_year(short, self.first_year, self.latest_year)


def parse(text: str, column: ColumnType, spelling: ValueFormat) -> Any:
    """Converts one text to a value of the column's type. Raises BadValue if the text does not fit."""
    if column.kind in ("text", "other"):
        return _text(text, column)
    if not (text := text.strip()):
        return None
    if column.kind == "boolean":
        if text.lower() not in BOOLEANS:
            raise BadValue("is not a boolean: true, false, t, f, yes, no, y, n, 1 or 0.")
        return BOOLEANS[text.lower()]
    what = f"{'an' if column.kind == 'integer' else 'a'} {column}"
    if column.kind in ("integer", "decimal", "float"):
        return _number(parse_number(text, spelling.decimal, what), column, what)
    return _moment(text, column, spelling, what)


def _text(text: str, column: ColumnType) -> str:
    """Returns the text unchanged. Raises BadValue if the column cannot store it exactly."""
    if "\0" in text:
        raise BadValue("holds a NUL character. Check read.encoding.")
    if column.allowed and not re.fullmatch(column.allowed, text):
        raise BadValue("is not a value that this column of the table keeps as it is.")
    length = {"bytes": len(text.encode()), "units": len(text.encode("utf-16-le")) // 2}.get(column.unit, len(text))
    if column.size and length > column.size:
        raise BadValue(f"is too long for {column}: it has {length:,} {column.unit}.")
    return text


def _number(number: Decimal, column: ColumnType, what: str) -> Any:
    """Converts a number to the column's type. Raises BadValue if the number is out of range or would be rounded."""
    before, after = digits_of(number)
    if column.kind == "float":
        least, greatest = _FLOAT_RANGES[column.size or 64]
        if number and not least <= abs(float(number)) < greatest:
            raise BadValue(f"is out of range for {what}.")
        return float(number)
    if column.kind == "integer":
        if after:
            raise BadValue(f"is not {what}: it has a fraction.")
        if before > 20 or not column.bounds[0] <= int(number) <= column.bounds[1]:
            raise BadValue(f"is out of range for {what} of {column.size or 64} bits.")
        return int(number)
    scale = column.scale or 0
    if column.size and (after > max(scale, 0) or (scale < 0 and int(number) % 10**-scale)):
        raise BadValue(f"has more places than {what}, and would be rounded.")
    if column.size and before > column.size - scale:
        raise BadValue(f"is too large for {what}.")
    if column.exact_digits and len("".join(map(str, number.as_tuple().digits)).strip("0")) > column.exact_digits:
        raise BadValue(f"has more than the {column.exact_digits} digits that this column keeps exactly.")
    plain = format(number, f".{max(scale, 0)}f" if column.size else "f")
    return plain if pa.types.is_string(arrow_type(column)) else Decimal(plain)


def _moment(text: str, column: ColumnType, spelling: ValueFormat, what: str) -> date | time | datetime:
    """Parses a date, a time or a timestamp for a column. A timestamptz is returned in UTC."""
    value: datetime | time | None = None
    if spelling.format:
        try:
            value = datetime.strptime(text, spelling.format)
            # strptime would split 1112024 somewhere, where no mark parts the fields.
            if re.search("%[dmyYjHIMS]%[dmyYjHIMS]", spelling.format) and "%f" not in spelling.format:
                written = value.strftime(spelling.format.replace("%z", ""))
                if sum(map(str.isdigit, text)) < sum(map(str.isdigit, written)):
                    raise ValueError
            value = value.timetz() if column.kind == "time" else _with_full_year(value, text, spelling)
        except BadValue:
            raise
        except ValueError:
            value = None
            if not spelling.iso_too:
                raise BadValue(f"is not {what} in the format {spelling.format}.") from None
    if value is None and column.kind == "time":
        value = parse_time(text)
    elif value is None:
        value = parse_moment(text, spelling.date_order, what, spelling.full_year)
    if column.kind == "date":
        assert isinstance(value, datetime)
        if value.time() != time():
            raise BadValue("has a time of day, which a date would lose. Declare the column as timestamp.")
        return value.date()
    if (value.second * 10**6 + value.microsecond) % _step(column):
        raise BadValue("is finer than this column keeps times, and would be rounded.")
    if column.kind != "timestamptz":
        if value.tzinfo:
            raise BadValue(
                f"has a time zone, which {what} would lose. "
                f"Declare the column as {'text' if column.kind == 'time' else 'timestamptz'}."
            )
        return value
    assert isinstance(value, datetime)
    if not value.tzinfo:
        if not spelling.timezone:
            raise BadValue("has no time zone. Set read.timezone, or declare the column as timestamp.")
        value = _in_zone(value, spelling.timezone, spelling.repeated_hour)
    try:
        return value.astimezone(UTC)
    except OverflowError:
        raise BadValue(f"is out of range for {what}.") from None


def _in_zone(local: datetime, zone: str, repeated_hour: str | None) -> datetime:
    """Gives a local time its zone. Raises BadValue if a change of the clocks skips it, or leaves it ambiguous."""
    earlier, later = (local.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    before, after = (moment.utcoffset() or timedelta() for moment in (earlier, later))
    if before < after:
        raise BadValue(f"never happens in {zone}, as the clocks go forward. Check read.timezone.")
    if before > after and repeated_hour not in ("earlier", "later"):
        raise BadValue(
            f"happens twice in {zone}, as the clocks go back. Set read.repeated_hour to earlier or later, "
            "or to in_order if the rows are in order of time."
        )
    return later if repeated_hour == "later" else earlier


def _with_full_year(value: datetime, text: str, spelling: ValueFormat) -> datetime:
    """Corrects the year that strptime guessed: the century of a two-digit year, and the next year for day 366.

    Raises ValueError if the year has no such day.
    """
    fields = set(re.findall("%.", spelling.format or ""))
    day_of_year = strptime(text, spelling.format or "").tm_yday if "%j" in fields and not spelling.is_lenient else None
    year = value.year - (day_of_year is not None and day_of_year != value.timetuple().tm_yday)
    if {"%y", "%x"} & fields:
        year = spelling.full_year(year % 100)
    if day_of_year is None:
        return value.replace(year=year)
    if day_of_year > 365 + calendar.isleap(year):
        raise ValueError
    return value.replace(year=year, month=1, day=1) + timedelta(day_of_year - 1)


def _step(column: ColumnType) -> int:
    """Returns the smallest unit of time that a column keeps, in microseconds."""
    return column.time_step // timedelta(microseconds=1)


def cleaned(array: pa.Array, spelling: ValueFormat) -> pa.Array:
    """Returns the texts, trimmed if `trim` is set, with NULL for each that is empty or listed in `nulls`."""
    if spelling.trim:
        array = pc.ascii_trim(array, " \t\0")
    if spelling.nulls:
        return pc.if_else(pc.is_in(array, pa.array(["", *spelling.nulls])), None, array)
    lengths = pc.binary_length(array)
    has_empty = not numbers_of(lengths, np.int32).all()
    return pc.if_else(pc.equal(lengths, 0), None, array) if has_empty else array


def convert(array: pa.Array, column: ColumnType, spelling: ValueFormat) -> tuple[pa.Array, dict[int, str]]:
    """Returns the typed column, and the problem of each bad value by row index. Bad values are NULL in the column."""
    array = cleaned(array, spelling)
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type(column)), {}
    try:
        if (typed := _cast(array, column, spelling)) is not None:
            return typed, {}
    except pa.ArrowInvalid:
        pass
    distinct = array.dictionary_encode()
    values, problems = [], {}
    for at, text in enumerate(distinct.dictionary.to_pylist()):
        try:
            values.append(parse(text, column, spelling))
        except BadValue as problem:
            values.append(None)
            problems[at] = str(problem)
    which = distinct.indices.fill_null(-1).to_numpy()
    rows = np.flatnonzero(np.isin(which, list(problems)))
    return pa.array(values, arrow_type(column)).take(distinct.indices), {int(row): problems[which[row]] for row in rows}


def _cast(array: pa.Array, column: ColumnType, spelling: ValueFormat) -> pa.Array | None:
    """Converts a column quickly with Arrow's casts. Returns None, or raises ArrowInvalid, if a value needs `parse`."""
    if column.kind in ("text", "other"):
        measure = pc.utf8_length if column.unit == "characters" else pc.binary_length
        too_long = column.size and pc.max(measure(array)).as_py() > column.size
        return None if too_long or column.allowed or b"\0" in contents(array) else array
    if column.kind == "boolean":
        found = pc.index_in(pc.ascii_lower(array), pa.array(list(BOOLEANS)))
        return pa.array(list(BOOLEANS.values())).take(found) if found.null_count == array.null_count else None
    if column.kind in ("integer", "decimal", "float"):
        return _cast_numbers(array, column, spelling.decimal)
    if spelling.format:
        return None
    if column.kind == "time":  # Arrow reads a time only as part of a timestamp
        if not _all_match(array, r"^\d\d:\d\d[:.\d]*$"):
            return None
        stamps = _cast(
            pc.binary_join_element_wise("2000-01-01", array, " "), replace(column, kind="timestamp"), ValueFormat()
        )
        return None if stamps is None else stamps.cast(arrow_type(column))
    if spelling.date_order in ("dmy", "mdy"):
        array = _as_iso(array, spelling.date_order)
    typed = array.cast(arrow_type(column))
    if (
        column.kind != "date"
        and _step(column) > 1
        and (numbers_of(typed.cast(pa.int64()).drop_null(), np.int64) % _step(column)).any()
    ):
        return None
    ends = pc.min_max(array).as_py()  # Arrow has a year 0, and an offset may push an instant past 9999
    return None if ends["min"] < "0002" or (column.kind == "timestamptz" and ends["max"] > "9999") else typed


def _as_iso(array: pa.Array, order: str) -> pa.Array:
    """Rewrites dates such as 31/01/2024 in ISO order. Returns the array unchanged unless all dates have that form."""
    form = r"^(?:\d\d/\d\d/|\d\d\.\d\d\.|\d\d-\d\d-)\d{4}(?:[ T]|$)"
    if not _all_match(array, form):
        padded = pc.replace_substring_regex(
            pc.replace_substring_regex(array, r"^(\d[-/.])", r"0\1"), r"^(\d\d[-/.])(\d[-/.])", r"\10\2"
        )
        if not _all_match(padded, form):
            return array
        array = pc.replace_substring_regex(padded, r"^(.{10}) (\d:)", r"\1 0\2")
    data = array.view(pa.binary())
    first, second, year, rest = (pc.binary_slice(data, *ends) for ends in ((0, 2), (3, 5), (6, 10), (10, 200)))
    day, month = (first, second) if order == "dmy" else (second, first)
    return pc.binary_join_element_wise(year, b"-", month, b"-", day, rest, b"").view(pa.string())


def _all_match(array: pa.Array, expression: str) -> bool:
    return pc.all(pc.match_substring_regex(array, expression)).as_py()


def _cast_numbers(array: pa.Array, column: ColumnType, point: str) -> pa.Array | None:
    # Arrow reads hexadecimal, NaN and infinity, and wraps a decimal that is too long or has too large an exponent.
    marks, group = contents(array).translate(None, b"0123456789-"), "," if point == "." else "."
    if marks.translate(None, b".,") or pa.types.is_string(arrow_type(column)) or column.exact_digits:
        return None
    if pc.max(pc.binary_length(array)).as_py() + (column.scale or 0) > 37:
        return None
    if group.encode() in marks:
        if not _all_match(
            array, rf"^-?(?:\d+|[1-9]\d{{0,2}}(?:{re.escape(group)}\d{{3}})+)(?:{re.escape(point)}\d+)?$"
        ):
            return None
        array = pc.replace_substring(array, group, "")
    typed = (pc.replace_substring(array, ",", ".") if point == "," else array).cast(arrow_type(column))
    if column.kind == "integer" and (column.unsigned or (column.size or 64) < 64):
        ends = pc.min_max(typed).as_py()
        return typed if column.bounds[0] <= ends["min"] and ends["max"] <= column.bounds[1] else None
    return typed
