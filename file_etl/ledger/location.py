"""Keeps a change of `ledger_schema` from starting a second ledger, which would load every file again."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.errors import Refused
from file_etl.ledger import feed_records, schema
from file_etl.ledger.migrations import stored_format
from file_etl.ledger.records import Home

_IS_HOME = feed_records.row_of(Home, "")


def check_place(database: Database, feeds: Collection[str]) -> None:
    """Raises Refused if the project's ledger is in another schema, or if this ledger is another database's.

    Call it before the ledger is opened. It writes nothing.
    """
    if database.ledger_schema:
        database.ledger_schema = database.catalog.spelled_schema(database.ledger_schema) or database.ledger_schema
    if stored_format(database) is None:
        _refuse_second(database, feeds)
    elif database.ledger_schema and database.schemas_are_databases:
        _refuse_shared(database)


def _refuse_second(database: Database, feeds: Collection[str]) -> None:
    wanted = database.ledger_schema or database.default_schema
    for other in database.catalog.schemas_with(schema.version.name):
        if other != wanted and _serves(database, other, feeds):
            raise Refused(
                f"The ledger is in the schema {other}, and the config asks for {wanted}. Set ledger_schema to {other}, "
                f"or stop file_etl and move the ledger's tables to {wanted}."
            )


def _serves(database: Database, other: str, feeds: Collection[str]) -> bool:
    """Whether the ledger in another schema is this project's. A ledger that has only other feeds is not."""
    try:
        with _ledger_in(database, other):
            if (_home(database) or other) != database.default_schema:
                return False
            theirs = {name for (name,) in database.rows(sa.select(schema.deliveries.c.feed).distinct())}
    except sa.exc.DBAPIError:  # this login may not read it
        database.connection.rollback()
        return other == database.default_schema
    return not theirs or not theirs.isdisjoint(feeds)


def _refuse_shared(database: Database) -> None:
    """Raises Refused if the ledger is another database's, so that a test site cannot take the real site's ledger."""
    if (home := _home(database)) and home != database.default_schema:
        forgetting = database.dialect.as_script(
            database.dialect.sql_with_values(schema.feed_records.delete().where(_IS_HOME))
        )
        raise Refused(
            f"The ledger in {database.ledger_schema} is that of the database {home}. Give {database.default_schema} a "
            f"ledger_schema of its own. If both were copied or renamed together, run: {forgetting}"
        )


def _home(database: Database) -> str:
    return feed_records.read(database, Home, "").default_schema


@contextmanager
def _ledger_in(database: Database, name: str) -> Iterator[None]:
    own, database.ledger_schema = database.ledger_schema, name
    database.connection.engine.clear_compiled_cache()
    try:
        yield
    finally:
        database.ledger_schema = own
        database.connection.engine.clear_compiled_cache()
