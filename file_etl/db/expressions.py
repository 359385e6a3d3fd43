"""How the values that a user's SQL computes are made to fit their columns. A database overrides what it does otherwise.

A value is `converted`, then tested for being a `misfit`, and then `finished`.
"""

from datetime import date
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType

Value = sa.ColumnElement[Any]


def number(value: int) -> Value:
    """Returns an integer as a SQL literal. A bound parameter would make two equal expressions differ for GROUP BY."""
    return sa.literal_column(str(int(value)))


class Verbatim(sa.types.UserDefinedType[Any]):
    """A SQL type given as the database's own text. A value that is bound with it is left to the database to parse."""

    cache_ok = True

    def __init__(self, words: str = "") -> None:
        self.words = words

    def get_col_spec(self, **_: Any) -> str:
        return self.words


class Expressions:
    def operand(self, column: sa.Column[Any], kind: ColumnType) -> Value | None:
        """Returns a stored column in the form that expressions use, or None if they cannot use it."""
        return column

    def can_compute(self, kind: ColumnType) -> bool:
        return True

    def converted(self, value: Value, kind: ColumnType) -> Value:
        """Casts a value for a column, rounding to its scale half away from zero. Nothing is truncated.

        The SQL names the value only once.
        """
        if kind.kind in ("integer", "decimal"):
            exact = sa.cast(value, self.exact_number(kind))
            is_unlimited = kind.kind == "decimal" and kind.size is None
            return exact if is_unlimited else sa.func.round(exact, number(kind.scale or 0))
        loose = self.loose_type(kind)
        return value if loose is None else sa.cast(value, loose)

    def has_plain_text(self, kind: ColumnType) -> bool:
        """Whether a value of this type is converted to the text that a file would have for it."""
        return True

    def exact_number(self, kind: ColumnType) -> TypeEngine[Any]:
        """Returns a numeric type that has room for a number before it is rounded."""
        return sa.Numeric()

    def loose_type(self, kind: ColumnType) -> TypeEngine[Any] | None:
        """Returns the type to cast to for a column that is not integer or decimal. None leaves it to the assignment."""
        types: dict[str, TypeEngine[Any]] = {
            "text": sa.Text(), "float": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date(), "time": sa.Time(),
            "timestamp": sa.DateTime(), "timestamptz": sa.DateTime(timezone=True),
        }  # fmt: skip
        return types.get(kind.kind)

    def misfit(self, value: Value, kind: ColumnType) -> sa.ColumnElement[bool] | None:
        """Returns the condition that a converted value does not fit the column, or None if there is no test."""
        if kind.kind == "integer":
            least, greatest = map(number, kind.bounds)
            return ~value.between(least, greatest)
        if kind.kind == "decimal" and kind.size:
            largest = f"{'9' * (kind.size - (kind.scale or 0)) or 0}.{'9' * (kind.scale or 0)}".rstrip(".")
            return sa.func.abs(value) > sa.literal_column(largest)
        if kind.kind == "text" and kind.size:
            return sa.func.char_length(value) > number(kind.size)
        return None

    def finished(self, value: Value, kind: ColumnType) -> Value:
        """Returns a value that has passed the `misfit` test in the form in which it is stored."""
        return sa.cast(value, sa.BigInteger) if kind.kind == "integer" else value

    def evaluated_once(self, query: sa.Select[Any]) -> sa.Select[Any]:
        """Returns the query in a form that keeps the planner from copying its expressions to each place of use."""
        return query

    def collated(self, value: Value, collation: str | None) -> Value:
        """Returns a text value in a form that can be compared with a column of this collation."""
        return sa.collate(value, collation) if collation else value

    def bit(self, place: Value) -> Value:
        """Returns SQL for a bigint in which only the bit at `place` is set."""
        return sa.cast(number(1), sa.BigInteger).op("<<")(sa.cast(place, sa.Integer))

    def comparable_time(self, value: Value, kind: ColumnType) -> Value:
        """Returns a date or a timestamp in a form that compares with any other: a date as midnight, a zone as UTC."""
        return value

    def moment(self, value: date) -> Value:
        """Returns a date or timestamp as a SQL value."""
        return sa.literal(value)
