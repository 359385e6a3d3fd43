"""The SQL of SQL Server: types, comparisons, DDL and users' statements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.dialect import Dialect
from file_etl.db.expressions import Expressions, Value, number
from file_etl.db.statements import no_rows

_BINARY = "Latin1_General_100_BIN2"
_KEY_CHARACTERS = 400  # nvarchar(max) cannot be indexed
_TYPES: dict[str, TypeEngine[Any]] = {
    "timestamp": mssql.DATETIME2(precision=6),
    "timestamptz": mssql.DATETIMEOFFSET(precision=6),
    "time": mssql.TIME(precision=6),
    "date": mssql.DATE(),
    "float": sa.Float(53),
}


class _Expressions(Expressions):
    def exact_number(self, kind: ColumnType) -> TypeEngine[Any]:
        whole_digits = (kind.size or 28) - (kind.scale or 0) if kind.kind == "decimal" else 19
        return sa.Numeric(38, max(37 - whole_digits, kind.scale or 0))

    def loose_type(self, kind: ColumnType) -> TypeEngine[Any] | None:
        return mssql.NVARCHAR(None) if kind.kind == "text" else _TYPES.get(kind.kind)

    def bit(self, place: Value) -> Value:
        return sa.func.power(sa.cast(number(2), sa.BigInteger), place)


class SqlServerDialect(Dialect):
    sql_dialect = "tsql"
    expressions = _Expressions()
    statement_end = "\nGO"

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        """Variables last only for a batch, so a script is split where GO starts a line, and nowhere else."""
        return token.text.upper() == "GO" and bool(before) and before[-1].kind == "space" and "\n" in before[-1].text

    def commits(self, words: str) -> bool:
        """Checks only for a leading COMMIT or ROLLBACK. A transaction that a batch begins and commits nests in ours."""
        return words.startswith(("COMMIT", "ROLLBACK"))

    def explain_prefix(self, words: Sequence[str]) -> None:
        """Returns None, as SQL Server has no EXPLAIN."""

    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        return f"ALTER SCHEMA {self.quote(destination)} TRANSFER {self.name_of(table)}"

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            size = column.size or (_KEY_CHARACTERS if key else None)
            return mssql.NVARCHAR(size if size and size <= 4000 else None, collation=_BINARY if key else None)
        return _TYPES.get(column.kind) or super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        match held:
            case mssql.TINYINT():
                return ColumnType("integer", 8, unsigned=True)
            case mssql.MONEY() | mssql.SMALLMONEY():
                return ColumnType("decimal", 19 if isinstance(held, mssql.MONEY) else 10, 4)
            case mssql.DATETIMEOFFSET():
                return ColumnType("timestamptz", scale=held.precision)
            case mssql.SMALLDATETIME():  # whole minutes
                return ColumnType("timestamp", scale=-1)
            case sa.DATETIME():  # steps of 1/300 s, so hundredths are exact
                return ColumnType("timestamp", scale=2)
            case mssql.XML():
                return ColumnType("other")
        column = super().column_type(held)
        return replace(column, unit="units") if column.kind == "text" else column

    def create_like_sql(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        return f"SELECT * INTO {self.name_of(table)} FROM ({self.sql(no_rows(columns))}) AS model"

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Returns a hash of a text column, as every collation ignores trailing spaces."""
        if isinstance(column.type, sa.String):
            return sa.func.hashbytes(sa.literal_column("'SHA2_256'"), sa.cast(column, mssql.NVARCHAR(None)))
        return column
