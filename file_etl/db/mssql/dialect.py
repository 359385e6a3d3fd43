"""The SQL of SQL Server: types, comparisons, DDL and users' statements."""

import itertools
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
from file_etl.db.statements import Condition, no_rows

_DEFAULT, _BINARY = "DATABASE_DEFAULT", "Latin1_General_100_BIN2"  # collations
_ISO_STYLE = 126
_KEY_CHARACTERS = 400  # nvarchar(max) cannot be indexed
_INDEX_BYTES, _INDEX_COLUMNS = 1700, 32
_MOST_BYTES_OF_A_NUMBER = 17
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
        return _TYPES.get(kind.kind)

    def converted(self, value: Value, kind: ColumnType) -> Value:
        """Makes text in the ISO style. A plain cast gives Jan  5 2024 10:00AM, and only 6 digits of a float."""
        if kind.kind != "text":
            return super().converted(value, kind)
        return sa.func.convert(sa.literal_column("NVARCHAR(max)"), value, number(_ISO_STYLE), type_=mssql.NVARCHAR)

    def has_plain_text(self, kind: ColumnType) -> bool:
        return kind.kind not in ("timestamp", "timestamptz", "time", "float")

    def misfit(self, value: Value, kind: ColumnType) -> Condition | None:
        """Counts trailing spaces, as LEN does not. Also tests for a character that a varchar would store as ?."""
        if kind.kind != "text":
            return super().misfit(value, kind)
        tests = [sa.func.datalength(value) > number(2 * kind.size)] if kind.size else []
        if kind.code_page:
            stored = sa.cast(sa.cast(sa.collate(value, kind.code_page), sa.VARCHAR()), mssql.NVARCHAR(None))
            tests.append(sa.collate(stored, _BINARY) != sa.collate(value, _BINARY))
        return sa.or_(*tests) if tests else None

    def bit(self, place: Value) -> Value:
        return sa.func.power(sa.cast(number(2), sa.BigInteger), place)


class SqlServerDialect(Dialect):
    sql_dialect = "tsql"
    expressions = _Expressions()
    updates_identities = False
    statement_end = "\nGO"

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        """Variables last only for a batch, so a script is split where GO starts a line, and nowhere else."""
        return token.text.upper() == "GO" and bool(before) and before[-1].kind == "space" and "\n" in before[-1].text

    def commits(self, words: Sequence[str]) -> bool:
        """Looks at the whole batch. A transaction that it begins and commits nests within ours.

        So it may also roll that back on an error, which is noticed afterwards, and commits nothing.
        """
        begun = committed = 0
        for word, following in itertools.pairwise([*words, ""]):
            begun += word == "BEGIN" and following in ("TRAN", "TRANSACTION")
            committed += word == "COMMIT"
            if committed > begun or (word == "ROLLBACK" and not begun):
                return True
        return False

    def explain_prefix(self, words: Sequence[str]) -> None:
        """Returns None, as SQL Server has no EXPLAIN."""

    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        return f"ALTER SCHEMA {self.quote(destination)} TRANSFER {self.name_of(table)}"

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            size = column.size or (_KEY_CHARACTERS if key else None)
            return mssql.NVARCHAR(size if size and size <= 4000 else None)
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
        if column.kind != "text":
            return column
        is_narrow = isinstance(held, sa.String) and not isinstance(held, sa.Unicode | sa.UnicodeText)
        code_page = getattr(held, "collation", None) or _DEFAULT if is_narrow else None
        return replace(column, unit="units", code_page=code_page)

    def indexable(self, columns: Sequence[sa.Column[Any]]) -> list[str]:
        """Leaves out each column of a max type, and each with which a key could be too long for an index."""
        names, room = list[str](), _INDEX_BYTES
        for column in columns:
            size = _MOST_BYTES_OF_A_NUMBER
            if isinstance(column.type, sa.String | sa.LargeBinary | sa.VARBINARY):
                size = 2 * (column.type.length or _INDEX_BYTES)
            if size <= room:
                names, room = [*names, column.name], room - size
        return names[:_INDEX_COLUMNS]

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> Condition:
        """Compares by the left side's collation, as the server refuses two."""
        ours, theirs = (getattr(own.type, "collation", None) for own in (left, right))
        return super().same_key(left, right if ours == theirs else sa.collate(right, ours or _DEFAULT))

    def create_like_sql(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        return f"SELECT * INTO {self.name_of(table)} FROM ({self.sql(no_rows(columns))}) AS model"

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Returns a hash of a text column, as every collation ignores trailing spaces."""
        if isinstance(column.type, sa.String):
            return sa.func.hashbytes(sa.literal_column("'SHA2_256'"), sa.cast(column, mssql.NVARCHAR(None)))
        return column
