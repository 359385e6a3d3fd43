"""Computed values in SQLite, which has no decimals or dates, and would store any value in any column."""

from datetime import date
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Expressions, Value, number

EXACT_DIGITS = 15  # SQLite keeps a decimal as a float
_NORMAL_FORMS = {"date": "date", "time": "time", "timestamp": "datetime", "timestamptz": "datetime"}


class SqliteExpressions(Expressions):
    def operand(self, column: sa.Column[Any], kind: ColumnType) -> Value | None:
        """Casts a decimal to REAL. SQLite stores 5.00 as the integer 5, so a division would drop its remainder."""
        if kind.kind != "decimal":
            return column
        return sa.cast(column, sa.REAL) if self.can_compute(kind) else None

    def can_compute(self, kind: ColumnType) -> bool:
        return kind.kind != "decimal" or bool(kind.exact_digits) or (kind.size or 38) <= EXACT_DIGITS

    def converted(self, value: Value, kind: ColumnType) -> Value:
        """Casts only to text, as a cast to a number would turn any word into 0."""
        return sa.cast(value, sa.Text) if kind.kind == "text" else value

    def misfit(self, value: Value, kind: ColumnType) -> sa.ColumnElement[bool] | None:
        is_no_number = sa.cast(value, sa.NUMERIC) != value
        match kind.kind:
            case "integer":
                least, greatest = map(number, kind.bounds)
                return is_no_number | ~sa.cast(value, sa.NUMERIC).between(least, greatest)
            case "decimal":
                whole_digits = min(kind.size or EXACT_DIGITS, EXACT_DIGITS) - (kind.scale or 0)
                return is_no_number | (sa.func.abs(self.finished(value, kind)) >= number(10**whole_digits))
            case "float":
                return is_no_number
            case "boolean":
                return is_no_number | sa.cast(value, sa.NUMERIC).not_in([number(0), number(1)])
            case "date" | "time" | "timestamp" | "timestamptz":
                # A modifier makes it carry 30 February over to March, and it reads a number as a Julian day.
                normal = getattr(sa.func, _NORMAL_FORMS[kind.kind])
                is_real = sa.func.coalesce(normal(value, "+0 days") == normal(value), number(0))
                return value.is_not(None) & ((is_real == number(0)) | ~is_no_number)
        return super().misfit(value, kind)

    def finished(self, value: Value, kind: ColumnType) -> Value:
        match kind.kind:
            case "integer":
                numeric = sa.cast(value, sa.NUMERIC)
                is_whole = sa.func.typeof(numeric) == "integer"
                return sa.cast(sa.case((is_whole, numeric), else_=_rounded(value, 0)), sa.Integer)
            case "decimal" if kind.size:
                return _rounded(value, kind.scale or 0)
            case "decimal" | "float":
                return sa.cast(value, sa.REAL)
            case "date":
                return sa.func.date(value)
            case "time" | "timestamp" | "timestamptz":
                normal = getattr(sa.func, _NORMAL_FORMS[kind.kind])(value)
                return sa.case((sa.func.instr(value, ".") > number(0), value), else_=normal)  # which drops fractions
        return value

    def evaluated_once(self, query: sa.Select[Any]) -> sa.Select[Any]:
        return query.offset(number(0))

    def comparable_time(self, value: Value, kind: ColumnType) -> Value:
        """Pads the text to the microsecond, as the text of a date sorts before that of its midnight."""
        text = sa.func.replace(value, sa.literal_column("'T'"), sa.literal_column("' '"))
        rest = sa.func.substr(sa.literal_column("'0000-00-00 00:00:00.000000'"), sa.func.length(value) + number(1))
        return sa.type_coerce(text.op("||")(rest), sa.Text)

    def moment(self, value: date) -> Value:
        return sa.literal(str(value))


def _rounded(value: Value, scale: int) -> Value:
    """Rounds a value to `scale` places by way of 15 digits, as the float for 1.005 lies just below the half."""
    factor: Value = sa.literal_column(f"1e{scale}")
    scaled = sa.cast(sa.func.printf(f"%.{EXACT_DIGITS}g", value.op("*")(factor)), sa.REAL)
    return sa.case((value.is_not(None), sa.func.round(scaled).op("/")(factor)))
