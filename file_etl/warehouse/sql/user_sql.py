"""Embeds users' SQL in our statements, so that the database gets it just as it was written."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.db.connection import Database
from file_etl.db.errors import driver_error
from file_etl.db.expressions import Value
from file_etl.errors import Refused, private
from file_etl.warehouse.warehouse import Warehouse

# SQLAlchemy would take these for parameters, even within quotes. YAML cannot hold the signs that stand in for them.
_STAND_INS = {"%": "\x01", ":": "\x02"}


def _hidden(sql: str) -> str:
    """Replaces % and : with their stand-ins. Adds a line break, as the SQL may end in a comment."""
    return sql.translate(str.maketrans(_STAND_INS)) + "\n"


def expression(sql: str) -> Value:
    return sa.literal_column(f"({_hidden(sql)})")


def query(sql: str, *columns: sa.ColumnClause[Any]) -> sa.Subquery:
    return sa.text(_hidden(sql)).columns(*columns).subquery()


def columns_of_query(warehouse: Warehouse, sql: str) -> dict[str, TypeEngine[Any]]:
    if sql not in warehouse.queries:
        nothing = sa.select(sa.text("*")).select_from(query(sql)).where(sa.text("1 = 0"))
        warehouse.queries[sql] = warehouse.database.catalog.describe(nothing)
    return warehouse.queries[sql]


@contextlib.contextmanager
def as_written(database: Database) -> Iterator[None]:
    """Restores % and : in the statements that run in the block. Any with an `expression` or a `query` needs this."""
    percent = "%%" if database.dialect.uses_percent_parameters else "%"
    signs = str.maketrans({_STAND_INS["%"]: percent, _STAND_INS[":"]: ":"})

    def restored(connection: Any, cursor: Any, statement: str, parameters: Any, *_: Any) -> tuple[str, Any]:
        return statement.translate(signs), parameters

    sa.event.listen(database.connection, "before_cursor_execute", restored, retval=True)
    try:
        yield
    finally:
        sa.event.remove(database.connection, "before_cursor_execute", restored)


@contextlib.contextmanager
def as_sql_error(database: Database, what: str, sees_rows: bool = True) -> Iterator[None]:
    """Turns a database error in the block into Refused, which holds the feed up and fails no file.

    A lost connection or a permission error is raised unchanged. If the block `sees_rows`, the error may quote one.
    """
    try:
        yield
    except database.errors as error:
        if getattr(error, "connection_invalidated", False):
            raise
        if isinstance(error, sa.exc.DBAPIError) and database.is_permission_error(driver_error(error)):
            raise  # to be told with the statement
        reason = database.reason(driver_error(error)).rstrip(".")
        reason = private(reason) if sees_rows else reason
        raise Refused(f"{what} cannot be run: {reason}. The feed waits until that is mended.") from None
