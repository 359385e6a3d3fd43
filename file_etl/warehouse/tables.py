"""A table that files are loaded into: what it holds now, and the changes that make it ready for a file."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.columns import LINEAGE, TEXT, ColumnType, TableColumn, clipped
from file_etl.errors import Refused, counted
from file_etl.warehouse.database import Database, Reference
from file_etl.warehouse.ledger import digest, get_mark, set_mark

LINEAGE_TYPES = dict(
    zip(LINEAGE, (ColumnType("integer"), TEXT, ColumnType("integer"), ColumnType("timestamp")), strict=True)
)
Change = Callable[[], object]


class Cascade(Refused):
    """A delete would change another table."""


def own_name(purpose: str, table: str, *more: str) -> str:
    """The name of something that file_etl keeps for a table."""
    readable = "".join(c if c.isascii() and c.isalnum() else "_" for c in table.lower())
    return f"file_etl_{purpose}_{clipped(readable, 30)}_{digest(' '.join((table.lower(), *more)))[:8]}"


def reflect(database: Database, name: str) -> sa.Table | None:
    """The table of that name or, failing that, of that name in another case."""
    schema, bare = _parts(database, name)
    found = _spelling(bare, sa.inspect(database.connection).get_table_names(schema or None))
    if found is None:
        return None
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # of types that are sent as text
        return sa.Table(
            found, sa.MetaData(), schema=schema or None, autoload_with=database.connection, resolve_fks=False
        )


def _parts(database: Database, name: str) -> tuple[str, str]:
    schema, _, bare = name.rpartition(".")
    return schema and (_spelling(schema, sa.inspect(database.connection).get_schema_names()) or schema), bare


def _spelling(name: str, known: list[str]) -> str | None:
    return name if name in known else next((other for other in known if other.lower() == name.lower()), None)


def target_of(database: Database, name: str) -> "Target":
    if ("table", name) not in database.cache:
        database.cache["table", name] = Target(database, name)
    return database.cache["table", name]


class Target:
    """`held` is its side table, for the rows that a file displaced: starting rows, and older versions under merge."""

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name
        self.held_name = own_name("held", name)
        self._table = reflect(database, database.stand_ins.get(name, name))
        self.held = reflect(database, database.stand_ins.get(self.held_name, self.held_name))
        self.exists = self._table is not None
        self.has_lineage = self._table is not None and "_file_id" in self._table.c
        self.made = not self.exists or (self.has_lineage and bool(get_mark(database, f"made {name.lower()}")))
        self.columns: dict[str, TableColumn] = {}
        if self._table is not None:
            database.check_table(self._table)
            types = database.column_types(self._table)
            self.columns = {c.name: self._described(c, types[c.name]) for c in self._table.c if c.name not in LINEAGE}

    @property
    def table(self) -> sa.Table:
        assert self._table is not None
        return self._table

    @property
    def stored(self) -> list[sa.Column[Any]]:
        """The columns that make up a whole row."""
        return [c for c in self.table.c if c.name in LINEAGE or not self.columns[c.name].computed]

    def _described(self, column: sa.Column[Any], held: ColumnType) -> TableColumn:
        is_row_id = column is self.table.autoincrement_column and self.database.url.get_backend_name() == "sqlite"
        defaulted = column.server_default is not None or column.autoincrement is True or is_row_id
        computed = (
            column.computed is not None
            or type(column.type).__name__ == "ROWVERSION"
            or (type(column.type).__name__ == "TIMESTAMP" and not isinstance(column.type, sa.DateTime))
        )
        return TableColumn(held, bool(column.nullable), defaulted, computed)

    def is_unique(self, key: Sequence[str]) -> bool:
        kinds = (sa.PrimaryKeyConstraint, sa.UniqueConstraint)
        constraints = [constraint for constraint in self.table.constraints if isinstance(constraint, kinds)]
        return any(len(own.columns) > 0 and set(own.columns.keys()) <= set(key) for own in constraints)

    def stored_as(self, declared: ColumnType, key: bool = False) -> ColumnType:
        """What a column made for this type would be seen to hold. SQLite keeps a wide decimal as text, for one."""
        return self.database.column_type(self.database.sql_type(declared, key))

    def reads_as(self, name: str, declared: ColumnType) -> ColumnType | None:
        """The type to read a declared column by, or None if the table contradicts the declaration."""
        if name not in self.columns:
            return declared
        held, made = self.columns[name].type, self.stored_as(declared)
        if fitting := declared.within(held):
            return fitting
        if (made.kind, made.size) == (held.kind, held.size) or (made.kind == held.kind == "timestamp"):
            return ColumnType(
                declared.kind, declared.size, declared.scale if declared.kind == "decimal" else held.scale
            )
        # People keep dates and much else in SQLite's text and typeless columns.
        loose = self.database.url.get_backend_name() == "sqlite" and not self.made
        return declared if loose and held.kind in ("text", "other") and declared.kind != "text" else None

    def changes(self, columns: dict[str, ColumnType], key: Sequence[str]) -> list[Change]:
        """The next changes that the table needs to take these columns. After them, ask again."""
        wanted = {**columns, **LINEAGE_TYPES}
        new = [
            sa.Column(n, self.database.sql_type(t, n in key))
            for n, t in wanted.items()
            if not self.exists or n not in self.table.c
        ]
        if not self.exists:
            return [lambda: self._create(new)]
        if new:
            forget = [] if self.has_lineage else [lambda: set_mark(self.database, f"made {self.name.lower()}", False)]
            return [*forget, *(self._adding(self.table, column) for column in new)]
        changes = self._indexing(self.table, ["_file_id"], in_load_order=not key)
        if key:
            changes += self._indexing(self.table, key) + self.held_changes(key)
        return changes

    def held_changes(self, key: Sequence[str] = ()) -> list[Change]:
        """The side table follows the table's columns and types, so that it bends nothing that it is given."""
        database, held = self.database, self.held
        if held is None:
            name = database.stand_ins.get(self.held_name, self.held_name)
            return [lambda: database.empty_copy(name, self.stored, temporary=False)]
        changes = [self._adding(held, sa.Column(c.name, c.type)) for c in self.stored if c.name not in held.c]
        if database.url.get_backend_name() != "sqlite":  # whose columns have no limits
            described = database.column_type
            if stale := {
                c.name: c.type
                for c in self.stored
                if c.name in held.c and described(c.type) != described(held.c[c.name].type)
            }:
                changes.append(lambda: retype(database, held, stale))
        if key and not changes:
            changes = self._indexing(held, ["_file_id"]) + self._indexing(held, key)
        return changes

    def _create(self, columns: list[sa.Column[Any]]) -> None:
        set_mark(self.database, f"made {self.name.lower()}", True)
        if self.held is not None:  # left by a table of this name that someone dropped
            self.held.drop(self.database.connection)
        schema, bare = _parts(self.database, self.name)
        if _spelling(bare, sa.inspect(self.database.connection).get_view_names(schema or None)):
            raise Refused(f"{self.name} is a view. Name a table to load into.")
        table = sa.Table(bare, sa.MetaData(), *columns, schema=schema or None, **self.database.table_options())
        table.create(self.database.connection)

    def _adding(self, table: sa.Table, column: sa.Column[Any]) -> Change:
        database = self.database
        return lambda: database.ddl(
            f"ALTER TABLE {database.name_of(table)} ADD {database.quote(column.name)} "
            f"{database.sql(database.added_type(table, column.type))}"
        )

    def _indexing(self, table: sa.Table, names: Sequence[str], in_load_order: bool = False) -> list[Change]:
        kinds = (sa.PrimaryKeyConstraint, sa.UniqueConstraint)
        indexes: list[Any] = [
            index for index in table.indexes if in_load_order or index.kwargs.get("postgresql_using") != "brin"
        ]
        indexes += [constraint for constraint in table.constraints if isinstance(constraint, kinds)]
        if any({column.name for column in list(index.columns)[: len(names)]} == set(names) for index in indexes):
            return []
        columns = [table.c[name] for name in names]
        name = own_name("ix", table.name, table.schema or "", *names, str(in_load_order))
        options = self.database.index_options(columns, in_load_order)
        return [lambda: sa.Index(name, *columns, **options).create(self.database.connection)]

    def delete(self, *conditions: sa.ColumnElement[bool]) -> int:
        """Refuses to take rows of other tables along, as nothing could bring those back."""
        database, table = self.database, self.table
        for reference in () if database.may_cascade else self._cascades:
            child = sa.table(reference.table, *map(sa.column, reference.columns), schema=reference.schema)
            parents = {column.name.lower(): column for column in table.c}
            refers = sa.and_(*(child.c[own] == parents[theirs.lower()] for own, theirs in reference.columns.items()))
            if rows := database.count(table.join(child, refers), *conditions):
                raise Cascade(
                    f"Deleting from {self.name} would cascade to {counted(rows, 'row')} of {reference.table}, "
                    "which could not be undone."
                )
        return database.execute(table.delete().where(*conditions).execution_options(preserve_rowcount=True)).rowcount

    @functools.cached_property
    def _cascades(self) -> list[Reference]:
        references = self.database.references_to(self.table)
        return [
            r for r in references if r.on_delete.upper().startswith(("CASCADE", "SET")) and r.table != self.table.name
        ]

    @contextlib.contextmanager
    def scratch(self, purpose: str, names: Sequence[str], key: Sequence[str] = ()) -> Iterator[sa.Table]:
        """A temporary table with some of this one's columns. After an error, the rollback disposes of it."""
        columns = [self.table.c[name] for name in names]
        name = self.database.empty_copy(f"file_etl_{purpose}", columns, temporary=True, key=key)
        table = sa.Table(name, sa.MetaData(), *(sa.Column(column.name, column.type) for column in columns))
        yield table
        self.database.drop_temporary(table)


def prepared(database: Database, name: str, needs: Callable[[Target], list[Change]]) -> Target:
    """The table, once it needs no more changes."""
    before = target_of(database, name)

    def change() -> None:
        while changes := needs(target_of(database, name)):
            for one in changes:
                one()
            database.cache.clear()

    def undo() -> None:
        """Of what was added, and is still empty."""
        after = target_of(database, name)
        if after.exists and not before.exists:
            after.table.drop(database.connection)
        for column in after.columns.keys() - before.columns.keys() if before.exists else ():
            database.ddl(f"ALTER TABLE {database.name_of(after.table)} DROP COLUMN {database.quote(column)}")
        database.cache.clear()

    if needs(before):
        database.change_schema(change, undo)
    return target_of(database, name)


def retype(database: Database, table: sa.Table, types: dict[str, Any]) -> None:
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    with Operations(MigrationContext.configure(database.connection)).batch_alter_table(
        table.name, table.schema
    ) as batch:
        for name, new in types.items():
            cast = f"{database.quote(name)}::text::{database.sql(new)}"
            batch.alter_column(
                name,
                type_=new,
                existing_type=table.c[name].type,
                existing_nullable=table.c[name].nullable,
                existing_comment=table.c[name].comment,
                existing_server_default=getattr(table.c[name].server_default, "arg", None),
                postgresql_using=cast,
            )
    database.cache.clear()
