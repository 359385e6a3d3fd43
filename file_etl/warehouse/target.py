"""A table that files are loaded into, as the database has it now."""

import contextlib
import functools
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, ColumnType, TableColumn
from file_etl.db.catalog import Reference
from file_etl.db.connection import Database
from file_etl.db.statements import IS_OURS, unique_keys
from file_etl.ledger.tables import KnownTable, TableName

# A default that is the same for every row, as the databases print it: 'new'::text, (N'new'), ((0)).
_CONSTANT = re.compile(
    r"""\(*(?:N?'(?:[^']|'')*'|[-+]?\d+(?:\.\d+)?|true|false)\)*(?:::[\w ."\[\]]+)?""", re.IGNORECASE
)


def schema_of(database: Database, name: TableName) -> str | None:
    """The table's schema, as the database spells it."""
    if not name.schema:
        return None
    return database.catalog.spelled_schema(name.schema) or name.schema


def reflect(database: Database, name: TableName) -> sa.Table | None:
    """Reads a table's definition from the database. Returns None if there is no such table."""
    schema = database.catalog.spelled_schema(name.schema) if name.schema else None
    if name.schema and not schema:
        return None
    found = database.catalog.table_named(name.name, schema)
    return None if found is None else database.catalog.reflected(found, schema)


class Target:
    """A destination table, as the database has it now. It may not exist yet.

    `undo` is its undo table, for the rows that files displaced: starting rows, and older versions of a key.
    """

    def __init__(
        self,
        database: Database,
        name: TableName,
        known: KnownTable | None,
        table: sa.Table | None,
        undo: TableName,
        hidden: Container[str] = (),
    ) -> None:
        """The `hidden` columns are left out of `columns`, as if they were still to be added."""
        self.database = database
        self.name = name
        self.id = known.id if known else None
        self.undo_name = undo
        self.undo = reflect(database, undo)
        if self.undo is not None:
            self.undo.info[IS_OURS] = True
        self._table = table
        self.exists = table is not None
        self.has_lineage = table is not None and "_file_id" in table.c
        self.made = not self.exists or (self.has_lineage and known is not None and known.made)  # or will make it
        self.columns: dict[str, TableColumn] = {}
        if table is not None:
            database.catalog.check_table(table)
            types = database.catalog.column_types(table)
            own = [column for column in table.c if column.name not in LINEAGE and column.name not in hidden]
            self.columns = {column.name: self._described(column, types[column.name]) for column in own}

    def _described(self, column: sa.Column[Any], held: ColumnType) -> TableColumn:
        defaulted = column.server_default is not None or self.database.catalog.is_identity(column)
        fills_empty = not column.nullable and bool(self.database.catalog.default_sql(column))
        return TableColumn(
            held, bool(column.nullable), defaulted, self.database.catalog.is_computed(column), fills_empty
        )

    @property
    def table(self) -> sa.Table:
        assert self._table is not None
        return self._table

    @property
    def stored(self) -> list[sa.Column[Any]]:
        """The columns that make up a whole row: all except those that the database computes."""
        return [c for c in self.table.c if not self.database.catalog.is_computed(c)]

    @functools.cached_property
    def has_triggers(self) -> bool:
        return self.database.catalog.has_triggers(self.table)

    @functools.cached_property
    def references(self) -> list[Reference]:
        """The foreign keys of other tables to this one."""
        default, found = self.database.default_schema, self.database.catalog.references_to(self.table)
        return [r for r in found if (r.schema or default, r.table) != (self.table.schema or default, self.table.name)]

    @property
    def cascades(self) -> list[Reference]:
        """The foreign keys by which a delete here would change another table."""
        return [r for r in self.references if r.on_delete.upper().startswith(("CASCADE", "SET"))]

    def default_of(self, name: str) -> sa.ColumnElement[Any] | None:
        column = self.table.c[name]
        default = self.database.catalog.default_sql(column)
        return sa.literal_column(f"({default})", column.type) if default else None

    def has_constant_default(self, name: str) -> bool:
        return bool(_CONSTANT.fullmatch(self.database.catalog.default_sql(self.table.c[name]) or ""))

    @property
    def numbers_rows(self) -> bool:
        """Whether the table may number its rows, as with an identity. People expect such numbers in file order."""
        return any(held.defaulted and not self.has_constant_default(name) for name, held in self.columns.items())

    def is_unique(self, key: Sequence[str]) -> bool:
        """Whether a unique constraint allows only one row for each value of `key`."""
        return any(set(columns) <= set(key) for columns in unique_keys(self.table))

    def stored_as(self, declared: ColumnType, key: bool = False) -> ColumnType:
        """Returns the type that the database would report for a column created with the declared type.

        For example, SQLite stores a wide decimal as text.
        """
        return self.database.dialect.column_type(self.database.dialect.sql_type(declared, key))

    def reads_as(self, name: str, declared: ColumnType) -> ColumnType | None:
        """The type to read a declared column by, or None if the table contradicts the declaration."""
        if name not in self.columns:
            return declared
        held, made = self.columns[name].type, self.stored_as(declared)
        if fitting := declared.within(held):
            return fitting
        if made.kind == held.kind and (made.size == held.size or made.kind == "timestamp"):
            scale = declared.scale if declared.kind == "decimal" else held.scale
            return ColumnType(declared.kind, declared.size, scale)
        if self.database.dialect.enforces_types or self.made:
            return None
        # People keep dates and much else in SQLite's text and typeless columns.
        return declared if held.kind in ("text", "other") and declared.kind != "text" else None

    def temporary(self, purpose: str, names: Sequence[str | sa.Column[Any]], key: Sequence[str] = ()) -> sa.Table:
        """Makes a temporary table with some of this one's columns, by their names, and any others."""
        columns = [self.table.c[name] if isinstance(name, str) else name for name in names]
        return self.database.loader.temporary(purpose, columns, key)

    @contextlib.contextmanager
    def temporary_table(
        self, purpose: str, names: Sequence[str | sa.Column[Any]], key: Sequence[str] = ()
    ) -> Iterator[sa.Table]:
        """Yields a temporary table, and drops it after the block. After a database error, the rollback drops it."""
        table = self.temporary(purpose, names, key)
        yield table
        self.database.loader.drop_temporary(table)
