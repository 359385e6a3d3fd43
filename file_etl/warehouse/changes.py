"""The schema changes that make a table ready for a file. Each function gives the next ones; after them, ask again."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import TEXT, ColumnType, actual_name
from file_etl.errors import Refused
from file_etl.ledger.tables import own_name
from file_etl.warehouse.databases.base import Database
from file_etl.warehouse.marks import MARK, mark_column
from file_etl.warehouse.target import Target, schema_of, spelled, unique_keys

Change = Callable[[], object]
_LINEAGE_TYPES = {
    "_file_id": ColumnType("integer"),
    "_file_name": TEXT,
    "_line": ColumnType("integer"),
    "_loaded_at": ColumnType("timestamp"),
}


def for_table(target: Target, columns: dict[str, ColumnType], key: Sequence[str] = ()) -> list[Change]:
    """The table gets these columns, the lineage columns, and indexes on `_file_id` and the key."""
    database = target.database
    key = [actual_name(name, [*target.columns, *columns]) for name in key]
    if target.side is not None and not target.has_lineage:  # left by a table of this name that someone dropped
        return [partial(target.side.drop, database.connection)]
    wanted = {name: database.new_type(kind, name in key) for name, kind in (columns | _LINEAGE_TYPES).items()}
    if not target.exists:
        return [partial(_create, target, wanted)]
    if missing := [name for name in wanted if name not in target.table.c]:
        return [partial(_add_column, database, target.table, name, wanted[name]) for name in missing]
    changes = _indexing(target, target.table, ["_file_id"], in_load_order=not key)
    if key:
        changes += _indexing(target, target.table, key)
    return changes


def for_side_table(target: Target, key: Sequence[str] = (), marked: bool = False) -> list[Change]:
    """The side table follows the table's columns and types, so that it bends nothing that it is given."""
    database, side = target.database, target.side
    if side is None:
        new = sa.Table(target.side_name.name, sa.MetaData(), schema=target.table.schema)
        return [partial(database.create_like, new, target.stored)]
    if missing := [column for column in target.stored if column.name not in side.c]:
        return [partial(_add_side_column, target, side, column) for column in missing]
    if marked and MARK not in side.c:
        return [partial(_add_column, database, side, MARK, mark_column().type)]
    described = database.column_type
    stale = {c.name: c.type for c in target.stored if described(c.type) != described(side.c[c.name].type)}
    if stale and database.enforces_types:
        return [partial(retype, database, side, stale)]
    if key:
        return _indexing(target, side, ["_file_id"]) + _indexing(target, side, key)
    return []


def _create(target: Target, types: dict[str, TypeEngine[Any]]) -> None:
    database = target.database
    schema = schema_of(database, target.name)
    if spelled(target.name.name, sa.inspect(database.connection).get_view_names(schema)):
        raise Refused(f"{target.name} is a view. Name a table to load into.")
    columns = [sa.Column(name, kind) for name, kind in types.items()]
    table = sa.Table(target.name.name, sa.MetaData(), *columns, schema=schema, **database.table_options())
    table.create(database.connection)


def _add_column(database: Database, table: sa.Table, name: str, kind: TypeEngine[Any]) -> None:
    column = f"{database.quote(name)} {database.sql(database.added_type(table, kind))}"
    database.run(f"ALTER TABLE {database.name_of(table)} ADD {column}")


def _add_side_column(target: Target, side: sa.Table, column: sa.Column[Any]) -> None:
    """The rows that wait there get the default, as those in the table did."""
    _add_column(target.database, side, column.name, column.type)
    if (default := target.default_of(column.name)) is not None:
        widened = sa.table(side.name, sa.column(column.name), schema=side.schema)
        target.database.execute(widened.update().values({column.name: default}))


def _indexing(target: Target, table: sa.Table, names: Sequence[str], in_load_order: bool = False) -> list[Change]:
    """An index that starts with these columns, unless there is one."""
    indexes = [index for index in table.indexes if in_load_order or index.kwargs.get("postgresql_using") != "brin"]
    existing = [*([column.name for column in index.columns] for index in indexes), *unique_keys(table)]
    if any(set(columns[: len(names)]) == set(names) for columns in existing):
        return []
    name = own_name("ix", table.name, uuid.uuid4().hex)  # a table that had this name before may still have its indexes
    columns = [table.c[name] for name in names]
    options = target.database.index_options(columns, in_load_order)
    return [lambda: sa.Index(name, *columns, **options).create(target.database.connection)]


def retype(database: Database, table: sa.Table, types: dict[str, TypeEngine[Any]]) -> None:
    # Alembic takes a tenth of a second to import, which `status` can do without.
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    operations = Operations(MigrationContext.configure(database.connection))
    with operations.batch_alter_table(table.name, table.schema) as batch:
        for name, new in types.items():
            batch.alter_column(
                name,
                type_=new,
                existing_type=table.c[name].type,
                existing_nullable=table.c[name].nullable,
                existing_comment=table.c[name].comment,
                existing_server_default=getattr(table.c[name].server_default, "arg", None),
                postgresql_using=f"{database.quote(name)}::text::{database.sql(new)}",
            )
