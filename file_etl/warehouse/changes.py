"""The statements that make a table, and its undo table, ready for a file. Working them out changes nothing."""

import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import TEXT, ColumnType, actual_name
from file_etl.db.connection import Database
from file_etl.db.statements import Change, unique_keys
from file_etl.errors import Refused
from file_etl.ledger.tables import own_name
from file_etl.warehouse.target import Target, schema_of
from file_etl.warehouse.undo_table import UNDO_KIND, undo_kind_column

Types = dict[str, TypeEngine[Any]]
_LINEAGE_TYPES = {
    "_file_id": ColumnType("integer"),
    "_file_name": TEXT,
    "_line": ColumnType("integer"),
    "_loaded_at": ColumnType("timestamp"),
}


class UndoTable(NamedTuple):
    """What a mode needs of an undo table: the columns to index, and whether it must hold tombstones."""

    key: Sequence[str] = ()
    has_tombstones: bool = False


class _Table:
    """Collects the schema changes for one table.

    `now` is the table as it is, or None if it does not exist. `types` are its columns after the changes.
    """

    def __init__(self, database: Database, table: sa.Table | None, name: str, schema: str | None) -> None:
        self.database = database
        self.now = table
        self.name, self.schema = (name, schema) if table is None else (table.name, table.schema)
        self.types: Types = {} if table is None else {column.name: column.type for column in table.c}
        self.changes: list[Change] = []
        self._dropped: set[sa.Index] = set()

    def with_columns(self, types: Types) -> sa.Table:
        """Returns a SQLAlchemy table with this table's name and only the given columns."""
        columns = [sa.Column(name, kind) for name, kind in types.items()]
        return sa.Table(self.name, sa.MetaData(), *columns, schema=self.schema, **self.database.dialect.table_options())

    def add(self, name: str, kind: TypeEngine[Any]) -> None:
        """Plans to add a column."""
        database, table = self.database, self.with_columns({}) if self.now is None else self.now
        column = f"{database.dialect.quote(name)} {database.dialect.sql(database.dialect.added_type(table, kind))}"
        self.changes.append(Change("ALTER", table, f"ALTER TABLE {database.dialect.name_of(table)} ADD {column}"))
        self.types[name] = kind

    def retype(self, types: Types) -> None:
        """Plans to change the types of columns. An index that is in the way is dropped, to be planned anew."""
        assert self.now is not None
        database, script = self.database, io.StringIO()
        for index in database.catalog.indexes_in_the_way(self.now, types):
            self.changes.append(Change("ALTER", self.now, database.dialect.sql(sa.schema.DropIndex(index))))
            self._dropped.add(index)
        retype(database, self.now, types, as_sql=True, output_buffer=script, mssql_batch_separator=None)
        self.changes += [Change("ALTER", self.now, statement) for statement in script.getvalue().split(";\n\n")[:-1]]

    def index(self, names: Sequence[str], in_load_order: bool = False) -> None:
        """Plans an index that starts with these columns, unless the table has one."""
        database, table = self.database, self.with_columns(self.types)
        names = database.dialect.indexable([table.c[name] for name in names])
        if not names or self._has_index(names, in_load_order):
            return
        # A table that had this name before may still have its indexes.
        choices = (own_name("ix", self.name, *names, str(turn)) for turn in itertools.count())
        beside = table if self.now is None else self.now
        name = next(choice for choice in choices if not database.catalog.has_index_named(choice, beside))
        columns = [table.c[name] for name in names]
        index = sa.Index(name, *columns, **database.dialect.index_options(columns, in_load_order))
        self.changes.append(Change("ALTER", table, database.dialect.sql(sa.schema.CreateIndex(index))))

    def _has_index(self, names: Sequence[str], in_load_order: bool) -> bool:
        if self.now is None:
            return False
        kept = self.now.indexes - self._dropped
        indexes = [index for index in kept if in_load_order or index.kwargs.get("postgresql_using") != "brin"]
        existing = [*([column.name for column in index.columns] for index in indexes), *unique_keys(self.now)]
        return any(set(columns[: len(names)]) == set(names) for columns in existing)


def for_table(
    target: Target, columns: dict[str, ColumnType], key: Sequence[str] = (), undo: UndoTable | None = None
) -> list[Change]:
    """Returns the changes that give a table these columns, the lineage columns, and indexes on `_file_id` and the key.

    With `undo`, the changes for its undo table are included.
    """
    database, table = target.database, _as_it_is(target)
    names = [*target.columns, *columns]
    key = [actual_name(name, names) for name in key]
    lacking = {name: kind for name, kind in (columns | _LINEAGE_TYPES).items() if name not in table.types}
    written = {name: database.dialect.new_type(kind, name in key) for name, kind in lacking.items()}
    if target.undo is not None and not target.has_lineage:  # left by a table of this name that someone dropped
        table.changes.append(Change("ALTER", target.undo, f"DROP TABLE {database.dialect.name_of(target.undo)}"))
    if target.exists:
        for name, kind in written.items():
            table.add(name, kind)
    else:
        table.changes.append(_creation(target, table.with_columns(written)))
    # An index must know what kind of column it is on, which a type in the database's own words does not say.
    table.types |= {name: database.dialect.sql_type(kind, name in key) for name, kind in lacking.items()}
    table.index(["_file_id"], in_load_order=not key)
    if key:
        table.index(key)
    if undo is None:
        return table.changes
    spelled_undo = UndoTable([actual_name(name, names) for name in undo.key], undo.has_tombstones)
    return table.changes + _for_undo_table(target, table, spelled_undo, written)


def for_undo_table(target: Target, key: Sequence[str] = (), has_tombstones: bool = False) -> list[Change]:
    """Returns the changes that create or update the undo table, and leave the table itself as it is."""
    return _for_undo_table(target, _as_it_is(target), UndoTable(key, has_tombstones), {})


def _as_it_is(target: Target) -> _Table:
    if target.exists:
        return _Table(target.database, target.table, target.table.name, target.table.schema)
    return _Table(target.database, None, target.name.name, schema_of(target.database, target.name))


def _creation(target: Target, table: sa.Table) -> Change:
    """Returns the CREATE TABLE change. Raises Refused if a view has that name."""
    database = target.database
    has_schema = not table.schema or database.catalog.spelled_schema(table.schema)
    if has_schema and database.catalog.view_named(table.name, table.schema):
        raise Refused(f"{target.name} is a view. Name a table to load into.")
    return Change("CREATE", table, database.dialect.create_table_sql(table))


def _for_undo_table(target: Target, table: _Table, wanted: UndoTable, added: Types) -> list[Change]:
    """Returns the changes that give the undo table the table's columns and types, so that it alters no saved value."""
    database = target.database
    undo = _Table(database, target.undo if target.has_lineage else None, target.undo_name.name, table.schema)
    computed = {name for name, held in target.columns.items() if held.computed}
    stored = {name: kind for name, kind in table.types.items() if name not in computed}
    if undo.now is None:
        new = undo.with_columns({})
        undo.changes.append(
            Change("CREATE", new, database.dialect.create_like_sql(new, list(table.with_columns(stored).c)))
        )
    else:
        for name in [name for name in stored if name not in undo.types]:
            _add_undo_column(target, undo, name, added.get(name, stored[name]))
        described = database.dialect.column_type
        stale = {
            n: kind for n, kind in stored.items() if n in undo.now.c and described(kind) != described(undo.types[n])
        }
        if stale and database.dialect.enforces_types:
            undo.retype(stale)
    undo.types |= stored
    if wanted.has_tombstones and UNDO_KIND not in undo.types:
        undo.add(UNDO_KIND, undo_kind_column().type)
    if wanted.key:
        undo.index(["_file_id"])
        undo.index(wanted.key)
    return undo.changes


def _add_undo_column(target: Target, undo: _Table, name: str, kind: TypeEngine[Any]) -> None:
    """Plans a new column of the undo table. The saved rows get its default, as the table's rows did."""
    undo.add(name, kind)
    if name in target.columns and (default := target.default_of(name)) is not None:
        widened = undo.with_columns({name: kind})
        undo.changes.append(
            Change("UPDATE", widened, target.database.dialect.sql(widened.update().values({name: default})))
        )


def retype(database: Database, table: sa.Table, types: Types, **options: object) -> None:
    """Changes the types of columns through Alembic. The statements run at once, unless `options` say otherwise."""
    # Alembic takes a tenth of a second to import, which `status` can do without.
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    operations = Operations(MigrationContext.configure(database.connection, opts=options))
    with operations.batch_alter_table(table.name, table.schema) as batch:
        for name, new in types.items():
            batch.alter_column(
                name,
                type_=new,
                existing_type=table.c[name].type,
                existing_nullable=table.c[name].nullable,
                existing_comment=table.c[name].comment,
                existing_server_default=getattr(table.c[name].server_default, "arg", None),
                postgresql_using=f"{database.dialect.quote(name)}::text::{database.dialect.sql(new)}",
            )
