"""Keeps a change of `ledger_schema` from starting a second ledger, which would load every file again."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from file_etl.db.session import Session
from file_etl.errors import Refused
from file_etl.ledger import feed_records, schema
from file_etl.ledger.migrations import stored_format
from file_etl.ledger.records import Home

_IS_HOME = feed_records.row_of(Home, "")


def check_place(session: Session, feeds: Collection[str]) -> None:
    """Call it before the ledger is opened. It writes nothing."""
    if session.ledger_schema:
        session.ledger_schema = session.spelled_schema(session.ledger_schema) or session.ledger_schema
    if stored_format(session) is None:
        _refuse_second(session, feeds)
    elif session.ledger_schema and session.schemas_are_databases:
        _refuse_shared(session)


def _refuse_second(session: Session, feeds: Collection[str]) -> None:
    wanted = session.ledger_schema or session.default_schema
    for other in session.schemas_with(schema.version.name):
        if other != wanted and _serves(session, other, feeds):
            raise Refused(
                f"The ledger is in the schema {other}, and the config asks for {wanted}. Set ledger_schema to {other}, "
                f"or stop file_etl and move the ledger's tables to {wanted}."
            )


def _serves(session: Session, other: str, feeds: Collection[str]) -> bool:
    """Whether the ledger in another schema is this project's. One that has only other feeds is not."""
    try:
        with _ledger_in(session, other):
            if (_home(session) or other) != session.default_schema:
                return False
            theirs = {name for (name,) in session.rows(sa.select(schema.deliveries.c.feed).distinct())}
    except sa.exc.DBAPIError:  # this login may not read it
        session.connection.rollback()
        return other == session.default_schema
    return not theirs or not theirs.isdisjoint(feeds)


def _refuse_shared(session: Session) -> None:
    """A test site on the same server must not take the real site's ledger for its own."""
    if (home := _home(session)) and home != session.default_schema:
        forgetting = session.as_script(session.sql_with_values(schema.feed_records.delete().where(_IS_HOME)))
        raise Refused(
            f"The ledger in {session.ledger_schema} is that of the database {home}. Give {session.default_schema} a "
            f"ledger_schema of its own. If both were copied or renamed together, run: {forgetting}"
        )


def _home(session: Session) -> str:
    return feed_records.read(session, Home, "").default_schema


@contextmanager
def _ledger_in(session: Session, name: str) -> Iterator[None]:
    own, session.ledger_schema = session.ledger_schema, name
    session.connection.engine.clear_compiled_cache()
    try:
        yield
    finally:
        session.ledger_schema = own
        session.connection.engine.clear_compiled_cache()
