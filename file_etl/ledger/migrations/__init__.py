"""Makes the ledger, or brings it to today's format. A kill at any point leaves work that the next command finishes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.db.session import Change, Session
from file_etl.errors import Refused
from file_etl.ledger import feed_records, schema
from file_etl.ledger.migrations import from_format_1, from_format_2
from file_etl.ledger.records import DatabaseId


class Migration(NamedTuple):
    """What an earlier format needs to reach the next, beside the tables, columns and indexes that it lacks."""

    change_rows: Callable[[Session], None]  # in one transaction with the new number
    recover: Callable[[Session], None] = lambda session: None  # finishes what a kill of that release cut short
    changes: Callable[[Session], list[Change]] = lambda session: []  # still to be made, as DDL may commit by itself


MIGRATIONS = {
    1: Migration(from_format_1.change_rows, from_format_1.finish_swaps, from_format_1.undo_table_moves),
    2: Migration(from_format_2.change_rows),
}


def make_current(session: Session) -> None:
    if stored_format(session) == schema.FORMAT_VERSION:
        return
    session.connection.commit()
    session.lock("the ledger", wait=True)
    while (found := stored_format(session)) != schema.FORMAT_VERSION:
        if found is None:
            with session.schema_change():
                session.make(ledger_changes(session))
        else:
            _migrate(session, found)
    session.unlock("the ledger")


def stored_format(session: Session) -> int | None:
    """None if there is no ledger. It is stored negative while the ledger is on its way from that format."""
    if not has_table(session, schema.version):
        return None
    found = session.value(sa.select(schema.version.c.format))
    if found is not None and abs(found) not in (*MIGRATIONS, schema.FORMAT_VERSION):
        raise Refused(
            f"The ledger has format {found}, and this file_etl reads format {schema.FORMAT_VERSION}. Upgrade file_etl."
        )
    return found and abs(found)


def stored_id(session: Session) -> str:
    """The database's id, or the one that its migration will give it. Empty if it has none."""
    if (found := stored_format(session)) == schema.FORMAT_VERSION:
        return feed_records.read(session, DatabaseId, "").id
    return from_format_2.database_id(session) if found else ""


def has_table(session: Session, table: sa.Table) -> bool:
    return sa.inspect(session.connection).has_table(table.name, session.ledger_schema)


def ledger_changes(session: Session) -> list[Change]:
    """What gives the ledger today's tables. Its rows are migrated afterwards, which takes no special right."""
    found, version = stored_format(session), schema.version
    if found == schema.FORMAT_VERSION:
        return []
    lacking = [change for table in schema.metadata.sorted_tables for change in _lacking(session, table)]
    if found is None:
        numbering = version.insert().values(format=schema.FORMAT_VERSION)
        return [*lacking, Change("INSERT", version, session.sql_with_values(numbering))]
    closing = version.update().values(format=-found)  # so that the earlier release refuses it from here on
    return [Change("UPDATE", version, session.sql_with_values(closing)), *lacking, *MIGRATIONS[found].changes(session)]


def _lacking(session: Session, table: sa.Table) -> Iterator[Change]:
    inspector, indexes = sa.inspect(session.connection), set()
    if has_table(session, table):
        indexes = {index["name"] for index in inspector.get_indexes(table.name, session.ledger_schema)}
        columns = {column["name"] for column in inspector.get_columns(table.name, session.ledger_schema)}
        for column in table.c:
            if column.name not in columns:
                added = session.sql(sa.schema.CreateColumn(column))
                yield Change("ALTER", table, f"ALTER TABLE {session.name_of(table)} ADD {added}")
    else:
        yield Change("CREATE", table, session.sql(sa.schema.CreateTable(table)))
    for index in sorted(table.indexes, key=lambda index: str(index.name)):
        if index.name not in indexes:
            yield Change("ALTER", table, session.sql(sa.schema.CreateIndex(index)))


def _migrate(session: Session, old: int) -> None:
    # A load of the earlier release may be under way.
    locks = [f"feed {feed}" for (feed,) in session.rows(sa.select(schema.deliveries.c.feed).distinct())]
    for name in sorted(locks):
        session.lock(name)
    with session.schema_change():
        MIGRATIONS[old].recover(session)
        session.make(ledger_changes(session))
    with session.transaction():
        migrate_rows(session, old)
        session.execute(schema.version.update().values(format=schema.FORMAT_VERSION))
    for name in locks:
        session.unlock(name)


def migrate_rows(session: Session, old: int) -> None:
    """Takes the rows through each later format. The ledger must have today's tables."""
    for number in range(old, schema.FORMAT_VERSION):
        MIGRATIONS[number].change_rows(session)
