"""The SQL of MariaDB or MySQL: types, comparisons, DDL and users' statements."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.dialect import Dialect
from file_etl.db.mysql.expressions import MySqlExpressions
from file_etl.db.statements import no_rows

if TYPE_CHECKING:
    from file_etl.db.mysql.connection import MySql


_PREFIX = 150  # characters of a long text column that an index holds
_BITS: dict[type, int] = {mysql.TINYINT: 8, mysql.MEDIUMINT: 24}
_TEXT_BYTES = {mysql.TINYTEXT: 255, mysql.TEXT: 65_535, mysql.MEDIUMTEXT: 16_777_215}
INVISIBLE_KEY = "my_row_id"  # as MySQL names the one that it makes
_COMMITTING = re.compile(
    r"(TRUNCATE|ALTER|RENAME|LOCK|UNLOCK|GRANT|REVOKE|ANALYZE TABLE|OPTIMIZE|REPAIR|CHECK|FLUSH|XA)\b"
    r"|(CREATE|DROP)\b(?!( OR REPLACE)? TEMPORARY)|SET.* AUTOCOMMIT"
)
_FIRST_WORDS = 6
_COMPOUND = ("BEGIN", "IF", "CASE", "WHILE", "FOR", "REPEAT", "LOOP")


def index_prefix(column: sa.Column[Any]) -> int | None:
    """Returns how many of a column's characters an index holds, or None if it holds the whole value."""
    if not isinstance(column.type, sa.String) or isinstance(column.type, sa.Enum):
        return None
    return None if column.type.length and column.type.length <= _PREFIX else _PREFIX


class MySqlDialect(Dialect):
    database: "MySql"
    sql_dialect = "mysql"
    expressions = MySqlExpressions()

    def tokens(self, sql: str) -> Iterator[sql_text.Token]:
        return sql_text.tokens(sql, as_mysql=True)

    def guarded(self, sql: str) -> str:
        from file_etl.db.mysql import guards  # here, as its parser takes 0.1 s to import

        return guards.guarded(sql)

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        """Does not split a compound statement, which holds other statements and so takes the rest of the text."""
        if not super().ends_statement(before, token):
            return False
        words = [own.text.upper() for own in before if not own.is_blank]
        return len(words) < 3 or words[0] not in _COMPOUND

    def commits(self, words: Sequence[str]) -> bool:
        start = " ".join(words[:_FIRST_WORDS])
        return bool(_COMMITTING.match(start)) or (super().commits(words) and not start.startswith("BEGIN NOT ATOMIC"))

    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        return f"RENAME TABLE {self.name_of(table)} TO {self.quote(destination)}.{self.quote(table.name)}"

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            collation = ("utf8mb4_nopad_bin" if self.database.is_mariadb else "utf8mb4_0900_bin") if key else None
            if column.size and column.size <= 16_000:
                return mysql.VARCHAR(column.size, collation=collation)
            return mysql.LONGTEXT(collation=collation)
        if column.kind in ("timestamp", "timestamptz"):
            return mysql.DATETIME(fsp=6)
        return mysql.TIME(fsp=6) if column.kind == "time" else super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        column = super().column_type(held)
        if (isinstance(held, mysql.TINYINT) and held.display_width == 1) or (
            isinstance(held, mysql.BIT) and held.length == 1
        ):
            return ColumnType("boolean")
        if isinstance(held, mysql.BIT):
            return ColumnType("integer", held.length, unsigned=True)
        if isinstance(held, mysql.SET | sa.Enum):  # the server would take a number for a place in the list
            members = "|".join(map(re.escape, held.enums if isinstance(held, sa.Enum) else held.values))
            return ColumnType(
                "text", allowed=members if isinstance(held, sa.Enum) else f"(?:{members})(?:,(?:{members}))*"
            )
        if column.kind == "integer":
            return ColumnType("integer", _BITS.get(type(held), column.size), unsigned=getattr(held, "unsigned", False))
        if isinstance(held, sa.Float) and getattr(held, "scale", None) is not None:  # FLOAT(7,2) rounds
            return ColumnType(
                "decimal", held.precision, held.scale, exact_digits=6 if isinstance(held, mysql.FLOAT) else 15
            )
        if isinstance(held, mysql.FLOAT):
            return ColumnType("float", 32)
        if column.kind in ("timestamp", "time"):
            return ColumnType(column.kind, scale=getattr(held, "fsp", None) or 0)
        return ColumnType("text", _TEXT_BYTES[type(held)], unit="bytes") if type(held) in _TEXT_BYTES else column

    def table_options(self) -> dict[str, Any]:
        return {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4"}

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        return {"mysql_length": {column.name: size for column in columns if (size := index_prefix(column))}}

    @cached_property
    def _requires_keys(self) -> bool:
        names = "'sql_require_primary_key', 'innodb_force_primary_key'"
        return bool(self.database.rows(sa.text(f"SHOW VARIABLES WHERE variable_name IN ({names}) AND value = 'ON'")))

    @property
    def invisible_key_ddl(self) -> list[str]:
        """The definition of an invisible primary key if the server requires primary keys, or else an empty list."""
        definition = f"{INVISIBLE_KEY} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
        return [definition] if self._requires_keys else []

    def create_table_sql(self, table: sa.Table) -> str:
        return (
            super()
            .create_table_sql(table)
            .replace("(\n\t", "".join(["(\n\t", *(f"{key},\n\t" for key in self.invisible_key_ddl)]), 1)
        )

    def create_like_sql(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        own = "".join(f" ({key})" for key in self.invisible_key_ddl)
        return f"CREATE TABLE {self.name_of(table)}{own} ENGINE=InnoDB {self.sql(no_rows(columns))}"

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Returns a hash of a text column, as the server sorts only by the start of a long text."""
        return sa.func.sha2(column, sa.literal_column("256")) if isinstance(column.type, sa.String) else column
