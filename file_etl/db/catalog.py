"""What a database says of its tables, their constraints, and the login's rights."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.statements import Right, unique_keys
from file_etl.errors import Refused

if TYPE_CHECKING:
    from file_etl.db.connection import Database


def spelled(name: str, known: Sequence[str]) -> str | None:
    """Returns the known name that matches `name` exactly or, failing that, in another case."""
    return name if name in known else next((other for other in known if other.lower() == name.lower()), None)


_ROW_RIGHTS: tuple[Right, ...] = ("SELECT", "INSERT", "UPDATE", "DELETE")


class Reference(NamedTuple):
    """A foreign key to some table."""

    schema: str | None
    table: str
    columns: dict[str, str]  # its own, and those that they refer to
    on_delete: str


class Catalog(ABC):
    nulls_are_distinct = True  # to a UNIQUE constraint

    def __init__(self, database: "Database") -> None:
        self.database = database
        self.dialect = database.dialect

    def schemas_with(self, table: str) -> list[str]:
        query = sa.text("SELECT TABLE_SCHEMA FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME = :table")
        return [name for (name,) in self.database.rows(query, {"table": table})]

    def spelled_schema(self, name: str) -> str | None:
        """Returns a schema's name as the database spells it, or None if there is no such schema."""
        return spelled(name, sa.inspect(self.database.connection).get_schema_names())

    def refuse_missing_schema(self, name: str, place: str) -> None:
        """Raises Refused if a schema is missing. A schema is never created unasked, as its name may be mistyped."""
        if not self.spelled_schema(name):
            statement = self.dialect.as_script(self.dialect.create_schema_sql(name))
            raise Refused(f"{place}: there is no schema {name} that this login can see. To make it: {statement}")

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        return {column.name: self.dialect.column_type(column.type) for column in table.c}

    def table_named(self, name: str, schema: str | None) -> str | None:
        """Returns a table's name as the database spells it, or None if there is no such table."""
        return spelled(name, sa.inspect(self.database.connection).get_table_names(schema))

    def view_named(self, name: str, schema: str | None) -> str | None:
        return spelled(name, sa.inspect(self.database.connection).get_view_names(schema))

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of types that are sent as text
            return sa.Table(
                name, sa.MetaData(), schema=schema, autoload_with=self.database.connection, resolve_fks=False, **options
            )

    @abstractmethod
    def has_triggers(self, table: sa.Table) -> bool:
        """Whether the database may do more or less than a statement on this table says."""

    def is_identity(self, column: sa.Column[Any]) -> bool:
        return column.autoincrement is True

    def is_computed(self, column: sa.Column[Any]) -> bool:
        return column.computed is not None

    def default_sql(self, column: sa.Column[Any]) -> str | None:
        """Returns a column's default, as the database prints it."""
        if not isinstance(column.server_default, sa.DefaultClause) or self.is_identity(column):
            return None
        return getattr(column.server_default.arg, "text", None)

    def references_to(self, table: sa.Table) -> list[Reference]:
        inspector, found = sa.inspect(self.database.connection), []
        wanted = table.schema or self.database.default_schema, table.name
        for schema in self.referring_schemas(table):
            for (_, child), keys in inspector.get_multi_foreign_keys(schema=schema).items():
                for key in keys:
                    if (key["referred_schema"] or self.database.default_schema, key["referred_table"]) == wanted:
                        columns = dict(zip(key["constrained_columns"], key["referred_columns"], strict=True))
                        found.append(Reference(schema, child, columns, key["options"].get("ondelete") or ""))
        return found

    def foreign_keys(self, table: str, schema: str | None) -> Iterator[tuple[str, dict[str, str]]]:
        """Yields each foreign key's parent as `schema.table`, with a map from its columns to this table's."""
        for key in sa.inspect(self.database.connection).get_foreign_keys(table, schema):
            parent = f"{key['referred_schema'] or self.database.default_schema}.{key['referred_table']}"
            yield parent, dict(zip(key["referred_columns"], key["constrained_columns"], strict=False))

    def referring_schemas(self, table: sa.Table) -> list[str]:
        """Returns the schemas to search for foreign keys to the table."""
        return [
            name
            for name in sa.inspect(self.database.connection).get_schema_names()
            if name.lower() != "information_schema"
        ]

    def unique_columns(self, table: sa.Table) -> list[tuple[str, ...]]:
        """Returns the columns of each unique key and index. Skips indexes with a condition, expression or prefix."""
        indexes = [index for index in table.indexes if index.unique and len(index.columns) == len(index.expressions)]
        plain = [index for index in indexes if not any(key.endswith(("_where", "_length")) for key in index.kwargs)]
        return sorted({*map(tuple, unique_keys(table)), *(tuple(index.columns.keys()) for index in plain)})

    def checks_of(self, table: sa.Table) -> list[str]:
        """Returns the conditions of the table's CHECK constraints."""
        return [
            check["sqltext"]
            for check in sa.inspect(self.database.connection).get_check_constraints(table.name, table.schema)
        ]

    @abstractmethod
    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        """Whether the login has a right, found out without using it. CREATE is asked of a table that is to be made."""

    def lacking_grants(self, table: sa.Table) -> list[str]:
        """Returns the GRANT statements that the login still needs to read and write a table's rows."""
        lacking = [right for right in _ROW_RIGHTS if not self.has_privilege(right, table)]
        return [f"GRANT {', '.join(lacking)} ON {self.dialect.name_of(table)} TO {self.grantee}"] if lacking else []

    @property
    def grantee(self) -> str:
        """The login, as a GRANT names it."""
        return self.dialect.quote(self.database.user or "")

    def check_table(self, table: sa.Table) -> None:
        """Raises Refused if a table cannot be loaded safely, such as one that cannot roll back."""

    def check_readable(self, tables: Iterable[sa.Table]) -> None:
        """Raises Refused if the login would be given other values than one of the tables has."""

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        """Whether the index name is taken: on the table `beside`, or on any table where index names are shared."""
        return any(index.name == name for index in beside.indexes)

    def describe(self, query: sa.Select[Any]) -> dict[str, TypeEngine[Any]]:
        """Returns the type of each column of a query. The query must select no rows."""
        name = self.database.loader.create_temporary_as("file_etl_described", query)
        types = self.types_of(name)
        self.database.loader.drop_temporary(sa.Table(name, sa.MetaData()))
        return types

    def types_of(self, table: str) -> dict[str, TypeEngine[Any]]:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of types that are sent as text
            return {
                column["name"]: column["type"] for column in sa.inspect(self.database.connection).get_columns(table)
            }

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        """Returns the collation that text needs to be compared with this column, or None if it needs none."""
        return None

    def compares_as_stored(self, column: sa.ColumnElement[Any]) -> bool:
        """Whether our text is compared with this column by the rules that its own constraints follow."""
        return True

    def retyping(self, table: sa.Table) -> contextlib.AbstractContextManager[object]:
        """Wraps a change of column types. If that recreates the table, it keeps indexes and triggers, or refuses."""
        return contextlib.nullcontext()

    def indexes_in_the_way(self, table: sa.Table, altered: Collection[str]) -> list[sa.Index]:
        """Returns file_etl's own indexes that must be dropped before these columns' types can change."""
        return []

    def has_routine(self, name: str) -> bool:
        """Whether the login can see a procedure of that name, in any schema."""
        query = sa.text("SELECT 1 FROM INFORMATION_SCHEMA.ROUTINES WHERE lower(ROUTINE_NAME) = :name")
        return bool(self.database.rows(query, {"name": name.lower()}))
