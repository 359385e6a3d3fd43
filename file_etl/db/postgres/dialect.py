"""The SQL of PostgreSQL: types, comparisons, DDL and users' statements."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.dialect import Dialect
from file_etl.db.expressions import Expressions, Value, number
from file_etl.db.statements import Condition

_PLAIN_TEXT = (sa.Text, sa.TEXT, sa.String, sa.VARCHAR)


class _Expressions(Expressions):
    def evaluated_once(self, query: sa.Select[Any]) -> sa.Select[Any]:
        return query.offset(number(0))

    def comparable_time(self, value: Value, kind: ColumnType) -> Value:
        is_zoned = kind.kind == "timestamptz"
        return sa.func.timezone(sa.literal_column("'UTC'"), value, type_=sa.DateTime) if is_zoned else value


class PostgresDialect(Dialect):
    sql_dialect = "postgres"
    expressions = _Expressions()

    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        return f"ALTER TABLE {self.name_of(table)} SET SCHEMA {self.quote(destination)}"

    def parameter(self, value: object) -> tuple[str, object]:
        """Casts a text parameter, as the server cannot always infer a parameter's type."""
        return "CAST(%s AS text)" if isinstance(value, str) else "%s", value

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        if isinstance(held, postgresql.MONEY):  # the server would round to cents
            return ColumnType("decimal", 19, 2)
        if isinstance(held, sa.ARRAY) and (places := super().column_type(held.item_type).scale) is not None:
            # No element may have more places than that, or an exponent that would give it more.
            return ColumnType("other", allowed=rf"(?s)(?!.*(?:\.\d{{{max(places, 0)}}}0*[1-9]|\d[eE]-)).*")
        return super().column_type(held)

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        """Chooses BRIN for a column in load order. A file's rows lie together, so BRIN is far cheaper than a B-tree."""
        return {"postgresql_using": "brin", "postgresql_with": {"autosummarize": "on"}} if in_load_order else {}

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> Condition:
        """Compares plain text only once, as under a database's own collation only the same bytes are equal."""
        is_plain = all(
            type(own.type) in _PLAIN_TEXT and not getattr(own.type, "collation", None) for own in (left, right)
        )
        return left == right if is_plain else super().same_key(left, right)

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        is_text = self.column_type(column.type).kind in ("text", "other") or isinstance(column.type, postgresql.MONEY)
        return sa.collate(sa.cast(column, sa.Text), "C") if is_text else column
