"""Computed values in MariaDB and MySQL."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Expressions, Value, number
from file_etl.db.statements import Condition

_NUMBER = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"


class MySqlExpressions(Expressions):
    def converted(self, value: Value, kind: ColumnType) -> Value:
        """Leaves a number uncast until it is tested, as strict mode does not always stop a cast of a word to 0."""
        return value if kind.kind in ("integer", "decimal") else super().converted(value, kind)

    def exact_number(self, kind: ColumnType) -> TypeEngine[Any]:
        return sa.Numeric(65, 25)

    def loose_type(self, kind: ColumnType) -> TypeEngine[Any] | None:
        types: dict[str, TypeEngine[Any]] = {"text": sa.Text(), "date": sa.Date()}
        return types.get(kind.kind)

    def misfit(self, value: Value, kind: ColumnType) -> Condition | None:
        is_no_number = ~sa.cast(value, sa.Text).regexp_match(_NUMBER)
        match kind.kind:
            case "float":
                return is_no_number
            case "boolean":
                return is_no_number | value.not_in([number(0), number(1)])
            case "integer" | "decimal":
                is_too_large = super().misfit(super().converted(value, kind), kind)
                return is_no_number if is_too_large is None else is_no_number | is_too_large
        return super().misfit(value, kind)

    def finished(self, value: Value, kind: ColumnType) -> Value:
        is_exact = kind.kind in ("integer", "decimal")
        return super().finished(super().converted(value, kind) if is_exact else value, kind)

    def collated(self, value: Value, collation: str | None) -> Value:
        return super().collated(sa.cast(value, mysql.CHAR(charset="utf8mb4")), collation) if collation else value
