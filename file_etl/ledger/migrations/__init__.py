"""Makes the ledger, or brings it to today's format. A kill at any point leaves work that the next command finishes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.errors import Refused
from file_etl.ledger import feed_records, schema
from file_etl.ledger.migrations import from_format_1, from_format_2
from file_etl.ledger.records import DatabaseId


class Migration(NamedTuple):
    """What an earlier format needs to reach the next, beside the tables, columns and indexes that it lacks."""

    change_rows: Callable[[Database], None]  # in one transaction with the new number
    recover: Callable[[Database], None] = lambda database: None  # finishes what a kill of that release cut short
    changes: Callable[[Database], list[Change]] = lambda database: []  # still to be made, as DDL may commit by itself


MIGRATIONS = {
    1: Migration(from_format_1.change_rows, from_format_1.finish_swaps, from_format_1.undo_table_moves),
    2: Migration(from_format_2.change_rows),
}


def make_current(database: Database) -> None:
    """Creates the ledger, or migrates it to the current format."""
    if stored_format(database) == schema.FORMAT_VERSION:
        return
    database.connection.commit()
    database.lock("the ledger", wait=True)
    while (found := stored_format(database)) != schema.FORMAT_VERSION:
        if found is None:
            with database.schema_change():
                database.apply_changes(ledger_changes(database))
        else:
            _migrate(database, found)
    database.unlock("the ledger")


def stored_format(database: Database) -> int | None:
    """Returns the ledger's format, or None if there is no ledger. The number is stored negative during a migration."""
    if not has_table(database, schema.version):
        return None
    found = database.value(sa.select(schema.version.c.format))
    if found is not None and abs(found) not in (*MIGRATIONS, schema.FORMAT_VERSION):
        raise Refused(
            f"The ledger has format {found}, and this file_etl reads format {schema.FORMAT_VERSION}. Upgrade file_etl."
        )
    return found and abs(found)


def stored_id(database: Database) -> str:
    """Returns the database's id, or the id that its migration will give it. Empty if it has none."""
    if (found := stored_format(database)) == schema.FORMAT_VERSION:
        return feed_records.read(database, DatabaseId, "").id
    return from_format_2.database_id(database) if found else ""


def has_table(database: Database, table: sa.Table) -> bool:
    return sa.inspect(database.connection).has_table(table.name, database.ledger_schema)


def ledger_changes(database: Database) -> list[Change]:
    """Returns the statements that create or update the ledger's tables. Migrating rows later needs no special right."""
    found, version = stored_format(database), schema.version
    if found == schema.FORMAT_VERSION:
        return []
    lacking = [change for table in schema.metadata.sorted_tables for change in _lacking(database, table)]
    if found is None:
        numbering = version.insert().values(format=schema.FORMAT_VERSION)
        return [*lacking, Change("INSERT", version, database.dialect.sql_with_values(numbering))]
    closing = version.update().values(format=-found)  # so that the earlier release refuses it from here on
    return [
        Change("UPDATE", version, database.dialect.sql_with_values(closing)),
        *lacking,
        *MIGRATIONS[found].changes(database),
    ]


def _lacking(database: Database, table: sa.Table) -> Iterator[Change]:
    inspector, indexes = sa.inspect(database.connection), set()
    if has_table(database, table):
        indexes = {index["name"] for index in inspector.get_indexes(table.name, database.ledger_schema)}
        columns = {column["name"] for column in inspector.get_columns(table.name, database.ledger_schema)}
        for column in table.c:
            if column.name not in columns:
                added = database.dialect.sql(sa.schema.CreateColumn(column))
                yield Change("ALTER", table, f"ALTER TABLE {database.dialect.name_of(table)} ADD {added}")
    else:
        yield Change("CREATE", table, database.dialect.sql(sa.schema.CreateTable(table)))
    for index in sorted(table.indexes, key=lambda index: str(index.name)):
        if index.name not in indexes:
            yield Change("ALTER", table, database.dialect.sql(sa.schema.CreateIndex(index)))


def _migrate(database: Database, old: int) -> None:
    # A load of the earlier release may be under way.
    locks = [f"feed {feed}" for (feed,) in database.rows(sa.select(schema.deliveries.c.feed).distinct())]
    for name in sorted(locks):
        database.lock(name)
    with database.schema_change():
        MIGRATIONS[old].recover(database)
        database.apply_changes(ledger_changes(database))
    with database.transaction():
        migrate_rows(database, old)
        database.execute(schema.version.update().values(format=schema.FORMAT_VERSION))
    for name in locks:
        database.unlock(name)


def migrate_rows(database: Database, old: int) -> None:
    """Takes the rows through each later format. The ledger must have today's tables."""
    for number in range(old, schema.FORMAT_VERSION):
        MIGRATIONS[number].change_rows(database)
