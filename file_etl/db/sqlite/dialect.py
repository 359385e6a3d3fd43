"""The SQL of SQLite: types, comparisons, DDL and users' statements."""

from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.dialect import Dialect
from file_etl.db.sqlite.expressions import EXACT_DIGITS, SqliteExpressions
from file_etl.db.statements import Condition
from file_etl.errors import Refused

if TYPE_CHECKING:
    from file_etl.db.sqlite.connection import Sqlite


_ONE_SCHEMA = "A SQLite database has only one schema."


class SqliteDialect(Dialect):
    database: "Sqlite"
    sql_dialect = "sqlite"
    enforces_types = False
    expressions = SqliteExpressions()

    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        raise Refused(_ONE_SCHEMA)

    def create_schema_sql(self, name: str) -> str:
        raise Refused(f"{_ONE_SCHEMA} Take {name}. out of the table's name.")

    def guarded(self, sql: str) -> str:
        from file_etl.db.sqlite import guards  # here, as its parser takes 0.1 s to import

        self.database.register_guards(guards.functions)
        return guards.guarded(sql)

    def parameter(self, value: object) -> tuple[str, object]:
        return "?", str(value) if isinstance(value, date) else value

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "decimal" and (column.size or 38) > EXACT_DIGITS:
            return sa.Text()
        return super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        column = super().column_type(held)
        if column.kind in ("integer", "float"):
            return replace(column, size=64)
        if column.kind == "decimal" and (column.size or 38) > EXACT_DIGITS:
            return replace(column, exact_digits=EXACT_DIGITS)
        return replace(column, kind="timestamp") if column.kind == "timestamptz" else column

    def added_type(self, table: sa.Table, wanted: TypeEngine[Any]) -> TypeEngine[Any]:
        if not table.kwargs.get("sqlite_strict"):
            return wanted
        strict: dict[str, TypeEngine[Any]] = {"integer": sa.INTEGER(), "float": sa.REAL()}
        return strict.get(self.column_type(wanted).kind, sa.TEXT())

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.collate(column, "BINARY") if isinstance(column.type, sa.String) else column

    def delete_joined(self, table: sa.Table, other: sa.FromClause, *conditions: Condition) -> sa.Delete:
        """Deletes by rowid from a subquery, as SQLite's DELETE takes no second table."""
        row_id: sa.ColumnElement[int] = sa.literal_column(f"{self.name_of(table)}._rowid_")
        found = sa.select(row_id).select_from(table, other).where(*conditions)
        return table.delete().where(sa.literal_column("_rowid_").in_(found.correlate(None)))
