"""What SQL Server says of its tables and of the login's rights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from file_etl.db.catalog import Catalog, Reference
from file_etl.db.statements import Right

_WITH_PLACES = mssql.DATETIME2, mssql.DATETIMEOFFSET, mssql.TIME
_REFERENCES = sa.text(
    "SELECT k.object_id, OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), "
    "k.delete_referential_action_desc, COL_NAME(c.parent_object_id, c.parent_column_id), "
    "COL_NAME(c.referenced_object_id, c.referenced_column_id) FROM sys.foreign_keys k "
    "JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id "
    "WHERE k.referenced_object_id = OBJECT_ID(:table)"
)


class SqlServerCatalog(Catalog):
    def _object_named(self, name: str, schema: str | None, kind: str) -> str | None:
        """Looks up one table or view. Listing all would wait behind another session's uncommitted CREATE TABLE."""
        whole = f"{self.dialect.quote(schema or self.database.default_schema)}.{self.dialect.quote(name)}"
        query = sa.text("SELECT OBJECT_NAME(OBJECT_ID(:name, :kind))")
        return self.database.rows(query, {"name": whole, "kind": kind})[0][0]

    def table_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "U")

    def view_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "V")

    def references_to(self, table: sa.Table) -> list[Reference]:
        keys: dict[int, Reference] = {}
        for key, schema, child, action, own, theirs in self.database.rows(
            _REFERENCES, {"table": self.dialect.name_of(table)}
        ):
            keys.setdefault(key, Reference(schema, child, {}, action)).columns[own] = theirs
        return list(keys.values())

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        """Adds each time column's precision, which reflection omits. The server would silently round to it."""
        table = super().reflected(name, schema, **options)
        query = sa.text("SELECT name, scale FROM sys.columns WHERE object_id = OBJECT_ID(:table)")
        for column, places in self.database.rows(query, {"table": self.dialect.name_of(table)}):
            if column in table.c and isinstance(kind := table.c[column].type, _WITH_PLACES):
                kind.precision = places
        return table

    @contextlib.contextmanager
    def retyping(self, table: sa.Table) -> Iterator[None]:
        """Drops file_etl's indexes, as an indexed column cannot be altered. The next load creates them again."""
        for index in table.indexes:
            if str(index.name).startswith("file_etl_ix_"):
                index.drop(self.database.connection)
        yield

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        return getattr(column.type, "collation", None)

    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        has = sa.func.has_perms_by_name
        if right == "CREATE":
            schema = self.dialect.quote(self.dialect.schema_of(table) or self.database.default_schema)
            tests = [
                has(schema, "SCHEMA", "ALTER"),
                has(sa.func.quotename(sa.func.db_name()), "DATABASE", "CREATE TABLE"),
            ]
        else:
            tests = [has(self.dialect.name_of(table), "OBJECT", right)]
        return all(self.database.rows(sa.select(*tests))[0])

    def checks_of(self, table: sa.Table) -> list[str]:
        query = (
            "SELECT definition FROM sys.check_constraints WHERE is_disabled = 0 AND parent_object_id = OBJECT_ID(:t)"
        )
        return [text for (text,) in self.database.rows(sa.text(query), {"t": self.dialect.name_of(table)})]

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text("SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID(:table)")
        return bool(self.database.rows(query, {"table": self.dialect.name_of(table)}))

    def is_computed(self, column: sa.Column[Any]) -> bool:
        return super().is_computed(column) or isinstance(column.type, mssql.TIMESTAMP)  # a row version
