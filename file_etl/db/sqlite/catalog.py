"""What SQLite says of its tables and of the login's rights."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.catalog import Catalog, Reference
from file_etl.db.statements import Right
from file_etl.errors import Refused

if TYPE_CHECKING:
    from file_etl.db.sqlite.connection import Sqlite


_REFERENCES = sa.text(
    'SELECT m.name, k.id, k.seq, k."from", k."to", k.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) k '
    "WHERE m.type = 'table' AND k.\"table\" = :t COLLATE NOCASE"
)


class SqliteCatalog(Catalog):
    database: "Sqlite"

    def schemas_with(self, table: str) -> list[str]:
        return []

    def has_privilege(self, right: Right, table: sa.Table) -> bool:
        """Checks write access to the database's file and its folder, as a writer also creates files there."""
        paths = [os.path.dirname(self.database.path), *filter(os.path.exists, [self.database.path])]
        return right == "SELECT" or all(os.access(path, os.W_OK) for path in paths)

    def lacking_grants(self, table: sa.Table) -> list[str]:
        if not self.has_privilege("INSERT", table):
            raise Refused(f"This user may not write to {self.database.path}, or to its folder.")
        return []

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        return bool(self.database.rows(sa.text("SELECT 1 FROM sqlite_master WHERE name = :name"), {"name": name}))

    def unique_columns(self, table: sa.Table) -> list[tuple[str, ...]]:
        """Adds the column-level UNIQUE constraints, which reflection misses."""
        indexes = sa.inspect(self.database.connection).get_indexes(table.name, include_auto_indexes=True)
        own = [index["column_names"] for index in indexes if str(index["name"]).startswith("sqlite_autoindex")]
        return sorted({*super().unique_columns(table), *(tuple(map(str, names)) for names in own)})

    def has_routine(self, name: str) -> bool:
        return False

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :t COLLATE NOCASE")
        return bool(self.database.rows(query, {"t": table.name}))

    def is_identity(self, column: sa.Column[Any]) -> bool:
        return column is column.table.autoincrement_column

    def describe(self, query: sa.Select[Any]) -> dict[str, TypeEngine[Any]]:
        """Uses a temporary view, which keeps the declared types. A table would have only SQLite's own four."""
        self.database.run(f"CREATE TEMPORARY VIEW file_etl_described AS {self.dialect.sql(query)}")
        types = self.types_of("file_etl_described")
        self.database.run("DROP VIEW file_etl_described")
        return types

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        """Treats a type that SQLite does not know, such as uuid, as text that refuses values which SQLite would alter.

        In such a column, whatever looks like a number becomes one.
        """
        types = super().column_types(table)
        for name, declared in self.database.rows(
            sa.text("SELECT name, type FROM pragma_table_xinfo(:t)"), {"t": table.name}
        ):
            if declared.upper() == "ANY":
                types[name] = ColumnType("other")
            elif (
                declared
                and types[name].kind in ("decimal", "other")
                and not re.search("(?i)num|dec|money|bit|blob", declared)
            ):
                types[name] = ColumnType(
                    "text", allowed=r"(?s)-?[1-9]\d{0,14}|0|(?!\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?\s*$).*"
                )
        return types

    def references_to(self, table: sa.Table) -> list[Reference]:
        """Queries the foreign keys directly, as reflection misses a column-level ON DELETE."""
        keys: dict[tuple[str, int], Reference] = {}
        for child, number, place, own, theirs, action in self.database.rows(_REFERENCES, {"t": table.name}):
            key = keys.setdefault((child, number), Reference(None, child, {}, action))
            key.columns[own] = theirs or table.primary_key.columns.keys()[place]
        return list(keys.values())

    @contextlib.contextmanager
    def retyping(self, table: sa.Table) -> Iterator[None]:
        if children := self.references_to(table):  # dropping the old table would delete from them
            raise Refused(
                f"{children[0].table} refers to {table.name}, which would have to be made anew. Drop that key first."
            )
        query = sa.text("SELECT name, sql FROM sqlite_master WHERE tbl_name = :t AND type IN ('index', 'trigger')")
        attached = dict(self.database.rows(query, {"t": table.name}))
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            yield
        for name in attached.keys() - dict(self.database.rows(query, {"t": table.name})).keys():
            self.database.run(attached[name])
