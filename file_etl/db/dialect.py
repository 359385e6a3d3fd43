"""How a database's SQL is written and read: names, types, comparisons, DDL and users' statements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Expressions, Verbatim
from file_etl.db.statements import IS_LEDGER, Change, Condition, no_rows
from file_etl.errors import counted

if TYPE_CHECKING:
    from file_etl.db.connection import Database


_SHOWN_LINES = 10
_COMMITTING = re.compile(r"(COMMIT|END|ABORT|BEGIN|START TRANSACTION|VACUUM)\b|ROLLBACK\b(?!.* TO\b)")


class Dialect(ABC):
    statement_end = ";"  # in a script
    sql_dialect: str  # as sqlglot calls it
    enforces_types = True  # False where any column takes any value
    updates_identities = True
    expressions = Expressions()

    def __init__(self, database: "Database") -> None:
        self.database = database

    @abstractmethod
    def move_table_sql(self, table: sa.Table, destination: str) -> str:
        """Returns the statement that moves a table, with its rows and indexes, to another schema."""

    def request_to_owner(self, changes: Sequence[Change]) -> str:
        """Returns a message that asks an owner to run the changes, and quotes the first few."""
        lines: list[str] = []
        for change in changes:
            if sum(len(text.splitlines()) for text in lines) < _SHOWN_LINES:
                lines.append(self.as_script(change.statement))
        if more := changes[len(lines) :]:
            lines.append(f"and {counted(len(more), 'more statement')}.")
        return "\n".join(["Have an owner run this, or all that `file-etl ddl` prints:", *lines])

    def as_script(self, statement: str) -> str:
        """Returns a statement as a person would type it into the database's own client."""
        plain = statement.replace("%%", "%") if self.uses_percent_parameters else statement
        return plain.strip().replace(" \n", "\n").replace("\n\t", "\n    ") + self.statement_end

    @property
    def uses_percent_parameters(self) -> bool:
        """Whether the driver writes a parameter as %s, so that any other percent sign must be doubled."""
        return self.database.connection.dialect.paramstyle != "qmark"

    def quote(self, name: str) -> str:
        return self.database.connection.dialect.identifier_preparer.quote_identifier(name)

    def column_list(self, names: Iterable[str]) -> str:
        return f"({', '.join(map(self.quote, names))})"

    def schema_of(self, table: Any, /) -> Any:
        """Returns a table's schema. For a table of the ledger, that is the config's `ledger_schema`."""
        return self.database.ledger_schema if getattr(table, "info", {}).get(IS_LEDGER) else table.schema

    def name_of(self, table: sa.Table) -> str:
        return ".".join(self.quote(part) for part in (self.schema_of(table), table.name) if part)

    def create_schema_sql(self, name: str) -> str:
        return f"CREATE SCHEMA {self.quote(name)}"

    def sql(self, element: Any) -> str:
        return str(element.compile(dialect=self.database.connection.dialect))

    def sql_with_values(self, statement: sa.ClauseElement) -> str:
        return str(statement.compile(dialect=self.database.connection.dialect, compile_kwargs={"literal_binds": True}))

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> Condition:
        """Returns the condition that two keys are equal, case included, in a form that still uses an index."""
        if isinstance(left.type, sa.String):
            return sa.and_(left == right, self.exact(left) == self.exact(right))
        return left == right

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """Returns an expression to group by that is equal only for identical values, whatever the collation."""
        return column

    def delete_joined(self, table: sa.Table, other: sa.FromClause, *conditions: Condition) -> sa.Delete:
        """Returns a DELETE of the rows for which some row of the other table meets the conditions."""
        return table.delete().where(*conditions)

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        """Returns the SQL type for a new column."""
        if column.kind == "decimal":
            return sa.Numeric(column.size, column.scale)
        if column.kind == "text" and column.size:
            return sa.String(column.size)
        types: dict[str, TypeEngine[Any]] = {
            "integer": sa.BigInteger(), "float": sa.Double(), "boolean": sa.Boolean(), "date": sa.Date(),
            "time": sa.Time(), "timestamp": sa.DateTime(), "timestamptz": sa.DateTime(timezone=True),
        }  # fmt: skip
        return types.get(column.kind, sa.Text())

    def new_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        """Returns the native type of the column that is being copied, if there is one, and otherwise `sql_type`."""
        return Verbatim(column.native) if column.native else self.sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        """Converts an existing column's SQL type to a `ColumnType`, which says what the column can hold."""
        match held:
            case sa.Boolean():
                return ColumnType("boolean")
            case sa.BigInteger():
                return ColumnType("integer", 64)
            case sa.SmallInteger():
                return ColumnType("integer", 16)
            case sa.Integer():
                return ColumnType("integer", 32)
            case sa.Float():
                return ColumnType("float", 32 if isinstance(held, sa.REAL) else 64)
            case sa.Numeric():
                return ColumnType("decimal", held.precision, (held.scale or 0) if held.precision else None)
            case sa.DateTime():
                return ColumnType(
                    "timestamptz" if held.timezone else "timestamp", scale=getattr(held, "precision", None)
                )
            case sa.Date():
                return ColumnType("date")
            case sa.Time() if not held.timezone:
                return ColumnType("time", scale=getattr(held, "precision", None))
            case sa.String() if not isinstance(held, sa.Enum):
                return ColumnType("text", held.length)
        return ColumnType("other")

    def added_type(self, table: sa.Table, wanted: TypeEngine[Any]) -> TypeEngine[Any]:
        """Returns the type to give a column that is added to this table."""
        return wanted

    def table_options(self) -> dict[str, Any]:
        return {}

    def indexable(self, columns: Sequence[sa.Column[Any]]) -> list[str]:
        """Returns the names of as many of these columns as one index can have."""
        return [column.name for column in columns]

    def index_options(self, columns: Sequence[sa.Column[Any]], in_load_order: bool) -> dict[str, Any]:
        return {}

    def create_table_sql(self, table: sa.Table) -> str:
        return self.sql(sa.schema.CreateTable(table))

    def create_like_sql(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        """Returns the statement that creates a table with these columns' types and none of their constraints."""
        return f"CREATE TABLE {self.name_of(table)} AS {self.sql(no_rows(columns))}"

    def tokens(self, sql: str) -> Iterator[sql_text.Token]:
        return sql_text.tokens(sql)

    def guarded(self, sql: str) -> str:
        """Rewrites a user's expression to raise an error for a division by zero, or a cast of a word to a number."""
        return sql

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        return token == ("sign", ";")

    def commits(self, words: Sequence[str]) -> bool:
        """Whether a statement would end the transaction. Its `words` are in capitals."""
        return bool(_COMMITTING.match(" ".join(words)))

    def explain_prefix(self, words: Sequence[str]) -> str | None:
        """Returns the prefix that has a statement checked and not run, or None if there is no such prefix."""
        return "EXPLAIN " if words[0] in ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH") else None

    def parameter(self, value: object) -> tuple[str, object]:
        """Returns the placeholder for a value in a statement, and the value as the driver takes it."""
        return "%s" if self.uses_percent_parameters else "?", value
