"""Sends rows to PostgreSQL by COPY."""

import contextlib
import itertools
import select
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from psycopg import errors, sql
from psycopg.copy import LibpqWriter

from file_etl.arrays import prefetched
from file_etl.config.columns import ColumnType
from file_etl.db.encoding import delimited_rows, with_constants
from file_etl.db.postgres.binary import END, START, BinaryRows
from file_etl.db.server import Server
from file_etl.db.statements import Batches

_PIECE_BYTES = 1 << 17


def copy_rows(
    database: Server, table: sa.Table, types: dict[str, ColumnType], batches: Batches, constants: dict[str, Any]
) -> None:
    """Sends batches by COPY, in binary if the types allow. This process then parses while the server writes."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return
    batches = itertools.chain([first], batches)
    blocks: Iterable[memoryview]
    start = end = memoryview(b"")
    if binary := BinaryRows.of(first.schema, types, constants):
        names = binary.names
        start, blocks, end = START, map(binary.encode, batches), END
    else:
        names = [*first.schema.names, *constants]
        blocks = (delimited_rows(with_constants(batch, constants), zone="Z") for batch in batches)
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT {})").format(
        sql.Identifier(*filter(None, (table.schema, table.name))),
        sql.SQL(", ").join(map(sql.Identifier, names)),
        sql.SQL("binary" if binary else "text"),
    )
    driver, watchdog = database.driver, database.watchdog
    try:
        with (
            watchdog.waiting(),
            driver.cursor() as cursor,
            cursor.copy(statement, writer=_PacedWriter(cursor)) as copy,
            contextlib.closing(prefetched(blocks)) as ready,
        ):
            for block in watchdog.unwatched(itertools.chain([start], ready, [end])):
                copy.write(block)
    except errors.InsufficientPrivilege as error:
        raise sa.exc.ProgrammingError(statement.as_string(driver), None, error) from None


class _PacedWriter(LibpqWriter):
    """Waits for the server to take each piece. Otherwise libpq would buffer all that the server has yet to read."""

    def write(self, data: Any) -> None:
        connection = self.connection.pgconn
        for at in range(0, len(data), _PIECE_BYTES):
            super().write(data[at : at + _PIECE_BYTES])
            while connection.flush():
                if select.select([connection.socket], [connection.socket], [], 1)[0]:
                    connection.consume_input()
