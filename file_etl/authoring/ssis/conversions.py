"""Converts a value to another type: while the file is read if possible, and otherwise in SQL."""

from dataclasses import replace

from sqlglot import exp

from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.types import MOMENTS, NUMBERS
from file_etl.authoring.ssis.values import Computed, LookupSource, Read, Stamp, Term, Unknown, Value
from file_etl.config.columns import ColumnType

_EMPTY = {"text": "''", **dict.fromkeys(NUMBERS, "0")}


def known(value: Value) -> Value:
    """Returns the value. Raises Unsupported if it comes from something that was not converted."""
    if isinstance(value, Unknown):
        raise Unsupported(f"it needs {value.name}, which comes from something that is left.")
    return value


def as_stored(value: Value) -> Term:
    """Returns a term for the value as file_etl has it, where an empty field is NULL."""
    return Term(exp.column(known(value).key), value.type.kind, (value,), _may_be_null(value), value=value)


def _may_be_null(value: Value) -> bool:
    if isinstance(value, Computed):
        return value.term.may_be_null
    return not isinstance(value, Stamp)


def term_of(sql: Dialect, value: Value) -> Term:
    """Returns a term for the value as SSIS has it: an empty field is "" or 0, unless the source retains nulls."""
    term = as_stored(value)
    if isinstance(value, Read) and not value.field.is_null_if_empty and _is_blank_as_own(value):
        return replace(sql.fill(f"COALESCE(_0, {_EMPTY[term.kind]})", term.kind, term), may_be_null=False, value=value)
    return term


def _is_blank_as_own(value: Read) -> bool:
    """Returns whether an empty field has the same default, "" or 0, in the value's type as in the field's."""
    return value.type.kind in _EMPTY and _EMPTY.get(value.field.type.kind) == _EMPTY[value.type.kind]


def is_wider(kind: str, than: str) -> bool:
    """Returns whether `kind` is the same as `than`, or is a wider kind of number or date."""
    return kind == than or any(kind in own and than in own[: own.index(kind)] for own in (NUMBERS, MOMENTS[:2]))


def holds(kind: ColumnType, value: Value) -> bool:
    """Returns whether a column of type `kind` can take the value with no conversion."""
    if isinstance(value, Stamp):
        return kind.kind == value.type.kind or (kind.kind in MOMENTS and value.type.kind in MOMENTS)
    if isinstance(value, LookupSource):
        return is_wider(kind.kind, value.type.kind)
    return (kind.kind, kind.scale) == (value.type.kind, value.type.scale)


def _can_be_read_as(kind: ColumnType, value: Read) -> bool:
    """Returns whether reading the field as `kind` gives what converting the value does, and loses no cast."""
    was_narrowed = value.type != value.field.type and not holds(kind, value)
    is_cell_as_text = value.field.is_cell and (value.type.kind, kind.kind) == ("float", "text")
    return value.type.kind == "text" or ((is_wider(kind.kind, value.type.kind) or is_cell_as_text) and not was_narrowed)


def converted(sql: Dialect, value: Value, kind: ColumnType, name: str, is_for_some_rows: bool = False) -> Value:
    """Returns the value as type `kind`. It becomes a computed column only if SQL must convert it."""
    known(value)
    if isinstance(value, Read) and _can_be_read_as(kind, value):
        return Read(
            name, kind, value.field, is_for_some_rows and (kind.kind != value.type.kind or value.is_for_some_rows)
        )
    if isinstance(value, Stamp) and holds(kind, value):
        return Stamp(name, kind, value.stamp)
    return value if holds(kind, value) else computed(sql, term_of(sql, value), kind, name)


def computed(sql: Dialect, term: Term, kind: ColumnType, name: str) -> Computed:
    """Returns a computed column of type `kind` for a term.

    No cast is added: the load converts a computed value to its column's type, and finds those that do not fit.
    """
    term = sql.value(term)
    if term.kind == "text" and kind.kind != "text":
        term = _parsed(sql, term, kind)
    elif kind.kind == "text":
        term = as_text(sql, term)
    elif kind.kind == "boolean" and term.kind in NUMBERS:
        term = sql.value(sql.test("_0 <> 0", term))
    elif not any({term.kind, kind.kind} <= set(own) for own in (NUMBERS, (*MOMENTS, "time"), [kind.kind])):
        raise Unsupported(f"{name} turns {term.kind} into {kind.kind}, which SQL does otherwise.")
    return Computed(name, kind, term)


def _parsed(sql: Dialect, text: Term, kind: ColumnType) -> Term:
    """Returns SQL that prepares a text to be read as a number or an ISO date. An empty text becomes NULL."""
    if kind.kind in MOMENTS and (
        rebuilt := _year_first(sql, text.value.term if isinstance(text.value, Computed) else text)
    ):
        text = rebuilt
    fields = [own.field for own in text.inputs if isinstance(own, Read)]
    is_iso = any(own.is_string and "-" in own.name for own in text.sql.find_all(exp.Literal))
    if kind.kind not in NUMBERS and not (kind.kind in MOMENTS and is_iso):
        raise Unsupported(
            f"it reads a {kind.kind} from a text within an expression. Declare a column's type and format."
        )
    if any(field.locale.decimal == "," for field in fields) and kind.kind in NUMBERS:
        text = sql.fill("REPLACE(REPLACE(_0, '.', ''), ',', '.')", "text", text)
    return replace(sql.fill("NULLIF(_0, '')", "text", text), may_be_null=True)


def _year_first(sql: Dialect, text: Term) -> Term | None:
    """Returns as an ISO date a text that is joined from three pieces of a field, or None for any other text."""
    parts = list(text.sql.flatten()) if isinstance(text.sql, exp.DPipe) else []
    if len(parts) != 5 or not all(own.is_string and own.name in ("/", ".", "-") for own in parts[1::2]):
        return None
    widths = [own.text("length") if isinstance(own, exp.Substring) else "" for own in parts[::2]]
    locales = [own.field.locale.date_order for own in text.inputs if isinstance(own, Read)]
    order = "ymd" if widths == ["4", "2", "2"] else locales[0] if widths == ["2", "2", "4"] and locales else ""
    if not order or widths[order.index("y")] != "4":
        return None
    pieces = [replace(text, sql=parts[::2][order.index(unit)].copy(), value=None) for unit in "ymd"]
    return sql.fill("_0 || '-' || _1 || '-' || _2", "text", *pieces)


def as_text(sql: Dialect, term: Term) -> Term:
    if term.kind == "text":
        return term
    if term.kind == "boolean":
        return sql.fill("CASE WHEN _0 THEN 'True' WHEN NOT (_0) THEN 'False' END", "text", sql.condition(term))
    if term.kind not in ("integer", "date", "timestamp"):
        raise Unsupported(f"it writes a {term.kind} as text, which each database does in a way of its own.")
    return sql.fill({"": "CAST(_0 AS TEXT)", "tsql": "CONVERT(NVARCHAR(40), _0, 121)"}, "text", term)
