"""Converts SSIS's types, locales and code pages to file_etl's."""

import codecs
import locale
from typing import NamedTuple

import babel
import babel.numbers

from file_etl.authoring.ssis.package import Element, number
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.syntax import Type
from file_etl.config.columns import ColumnType

NUMBERS = ("integer", "decimal", "float")  # each holds those before it
MOMENTS = ("date", "timestamp", "timestamptz")
_KINDS = {
    "text": "str wstr text ntext guid", "integer": "i1 i2 i4 i8 ui1 ui2 ui4", "decimal": "numeric decimal cy ui8",
    "float": "r4 r8", "boolean": "bool", "date": "dbdate", "time": "dbtime dbtime2",
    "timestamp": "date dbtimestamp dbtimestamp2 filetime", "timestamptz": "dbtimestampoffset",
}  # fmt: skip
_DIGITS = {"cy": (19, 4), "ui8": (20, 0)}
_LONGEST_TEXT = 8000  # a length beyond which stands for no limit
_CODE_PAGES = {
    65001: "utf-8",
    1200: "utf-16-le",
    1201: "utf-16-be",
    20127: "ascii",
    10000: "mac-roman",
    20866: "koi8-r",
}
_INVARIANT_LOCALES, _ENGLISH = (0, 127), 1033


class DatePart(NamedTuple):
    name: str
    code: str


_DATE_PARTS = {
    DatePart("YEAR", "%Y"): "year yy yyyy", DatePart("MONTH", "%m"): "month mm m", DatePart("DAY", "%d"): "day dd d",
    DatePart("HOUR", "%H"): "hour hh", DatePart("MINUTE", "%M"): "minute mi n", DatePart("SECOND", "%S"): "second ss s",
}  # fmt: skip


def date_part(word: str) -> DatePart:
    for part, words in _DATE_PARTS.items():
        if word.lower() in words.split():
            return part
    raise Unsupported(f"the part of a date {word} has no counterpart.")


def kind_of_type(name: str) -> str:
    for kind, names in _KINDS.items():
        if name.lower() in names.split():
            return kind
    raise Unsupported(f"the type DT_{name.upper()} has no counterpart.")


def _column_type(name: str, length: int, precision: int, scale: int) -> ColumnType:
    kind = kind_of_type(name)
    if kind == "decimal":
        precision, scale = _DIGITS.get(name, (precision if name == "numeric" and precision > 0 else 28, max(scale, 0)))
        return ColumnType(kind, min(max(precision, scale), 38), min(scale, 38))
    return ColumnType(kind, length if name in ("str", "wstr") and 0 < length <= _LONGEST_TEXT else None)


def type_of(column: Element) -> ColumnType:
    name = column.get("dataType") or column.get("cachedDataType") or "wstr"
    sizes = (column.get(key.lower()) or column.get(f"cached{key}") for key in ("Length", "Precision", "Scale"))
    return _column_type(name.lower(), *map(number, sizes))


def cast_type(cast: Type) -> ColumnType:
    first, second, *_ = *cast.numbers, 0, 0
    return _column_type(cast.name, first, first, first if cast.name == "decimal" else second)


def encoding_of(code_page: int) -> str:
    name = f"iso8859-{code_page - 28590}" if 28591 <= code_page <= 28605 else f"cp{code_page:03}"
    try:
        codecs.lookup(name := _CODE_PAGES.get(code_page, name))
    except LookupError:
        raise Unsupported(f"the code page {code_page} is not known. Set read.encoding.") from None
    return name


class Locale(NamedTuple):
    decimal: str
    date_order: str


def locale_of(lcid: int) -> Locale:
    try:
        known = babel.Locale.parse(locale.windows_locale[_ENGLISH if lcid in _INVARIANT_LOCALES else lcid])
    except (KeyError, ValueError, babel.UnknownLocaleError):
        raise Unsupported(f"the locale {lcid} is not known. Set read.decimal and read.date_order.") from None
    pattern = known.date_formats["short"].pattern.lower()
    decimal = "," if babel.numbers.get_decimal_symbol(known) == "," else "."
    return Locale(decimal, "".join(sorted("dmy", key=pattern.find)))
