"""Makes the ledger, or brings it to today's format. A kill at any point leaves work that the next command finishes."""

from collections.abc import Callable

import sqlalchemy as sa

from file_etl.errors import Refused
from file_etl.ledger import schema
from file_etl.ledger.migrations import from_format_1
from file_etl.ledger.session import Session

# For each earlier format, what changes the schema and what then changes the rows, to reach the next format.
# The first must be safe to repeat, as DDL may commit by itself. The second runs in one transaction with the new number.
Change = Callable[[Session], None]
MIGRATIONS: dict[int, tuple[Change, Change]] = {1: (from_format_1.change_schema, from_format_1.change_rows)}


def make_current(session: Session) -> None:
    if stored_format(session) == schema.FORMAT_VERSION:
        return
    session.connection.commit()
    session.lock("the ledger", wait=True)
    while (found := stored_format(session)) != schema.FORMAT_VERSION:
        if found is None:
            _create(session)
        elif abs(found) in MIGRATIONS:
            _migrate(session, abs(found))
        else:
            raise Refused(
                f"The ledger has format {found}, and this file_etl reads format {schema.FORMAT_VERSION}. "
                "Upgrade file_etl."
            )
    session.unlock("the ledger")


def stored_format(session: Session) -> int | None:
    """It is negative while the ledger is on its way from that format, so that the earlier release refuses it."""
    if not sa.inspect(session.connection).has_table(schema.version.name):
        return None
    return session.value(sa.select(schema.version.c.format))


def _create(session: Session) -> None:
    with session.schema_change():
        schema.metadata.create_all(session.connection)
        for table in schema.metadata.sorted_tables:
            for index in table.indexes:
                index.create(session.connection, checkfirst=True)
        session.execute(schema.version.insert().values(format=schema.FORMAT_VERSION))


def _migrate(session: Session, old: int) -> None:
    change_schema, change_rows = MIGRATIONS[old]
    # A load of the earlier release may be under way.
    locks = [f"feed {feed}" for (feed,) in session.rows(sa.select(schema.deliveries.c.feed).distinct())]
    for name in sorted(locks):
        session.lock(name)
    with session.schema_change():
        session.execute(schema.version.update().values(format=-old))
        change_schema(session)
    with session.transaction():
        change_rows(session)
        session.execute(schema.version.update().values(format=old + 1))
    for name in locks:
        session.unlock(name)
