"""Reads a query's rows from PostgreSQL by COPY, as the CSV that the server writes."""

import contextlib
import select
from collections.abc import Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from psycopg import errors, pq
from psycopg.postgres import types as known_types

from file_etl.config.columns import ColumnType
from file_etl.db.extractor import BATCH_BYTES, Extractor, QueryResult, TextBatch

if TYPE_CHECKING:
    from file_etl.db.postgres.connection import Postgres

_KINDS = {
    "int2": "integer", "int4": "integer", "int8": "integer", "float4": "float", "float8": "float", "bool": "boolean",
    "date": "date", "time": "time", "timestamp": "timestamp", "timestamptz": "timestamptz",
}  # fmt: skip
# For the types that COPY would write as t, \x1f or $1.50.
_AS_TEXT = {"bool": "{}::text", "bytea": "encode({}, 'hex')", "money": "{}::numeric"}


class PostgresExtractor(Extractor):
    database: "Postgres"

    def _prepare_session(self) -> None:
        self.database.run(
            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; "
            "SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET extra_float_digits = 3"
        )

    def check(self, sql: str) -> None:
        self._described(sql)

    def _described(self, sql: str) -> list[Any]:
        with self.database.watchdog.waiting(), self.database.driver.cursor() as cursor:
            return list(cursor.execute(f"SELECT * FROM ({sql}\n) AS q LIMIT 0").description)

    @contextlib.contextmanager
    def query(self, sql: str) -> Iterator[QueryResult]:
        columns = self._described(sql)
        names = [f"c{at}" for at in range(len(columns))]
        values = [_AS_TEXT.get(_type_name(own), "{}").format(name) for name, own in zip(names, columns, strict=True)]
        if values != names:  # a plain SELECT of a subquery keeps its order
            sql = f"SELECT {', '.join(values)} FROM ({sql}\n) AS q ({', '.join(names)})"
        with contextlib.ExitStack() as stack:

            def csv(delimiter: str) -> Iterator[tuple[bytes, int]]:
                return stack.enter_context(contextlib.closing(self._copied(sql, delimiter)))

            batches = map(partial(_parsed, names), csv(","))
            yield QueryResult([own.name for own in columns], list(map(_type_of, columns)), batches, csv)

    def _copied(self, sql: str, delimiter: str) -> Generator[tuple[bytes, int], None, None]:
        driver, watchdog = self.database.driver, self.database.watchdog
        statement = f"COPY ({sql}\n) TO STDOUT (FORMAT csv, DELIMITER E'\\x{ord(delimiter):02x}')"
        with driver.cursor() as cursor, contextlib.ExitStack() as copying:
            with watchdog.waiting():
                copying.enter_context(cursor.copy(statement))
            yield from self._blocks()

    def _blocks(self) -> Iterator[tuple[bytes, int]]:
        """Yields the lines of a COPY in blocks. It asks libpq directly, as psycopg takes four times as long a row."""
        connection = self.database.driver.pgconn
        next_line, lines, size = connection.get_copy_data, [], 0
        while True:
            length, line = next_line(1)
            if length > 0:
                lines.append(line)
                if (size := size + length) > BATCH_BYTES // 4:
                    yield b"".join(lines), len(lines)
                    lines, size = [], 0
            elif length == 0:
                with self.database.watchdog.waiting():
                    select.select([connection.socket], [], [])
                connection.consume_input()
            else:
                break
        for result in list(iter(connection.get_result, None)):
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
        if lines:
            yield b"".join(lines), len(lines)


def _type_name(column: Any) -> str:
    known = known_types.get(column.type_code)
    return known.name if known and known.oid == column.type_code else ""  # and not its array's


def _type_of(column: Any) -> ColumnType:
    if _type_name(column) in ("numeric", "money"):
        return ColumnType("decimal", column.precision, max(column.scale, 0) if column.precision else None)
    return ColumnType(_KINDS.get(_type_name(column), "text"))


def _parsed(names: list[str], block: tuple[bytes, int]) -> TextBatch:
    import pyarrow as pa
    from pyarrow import csv

    # The header keeps Arrow from taking a first value's U+FEFF for a byte-order mark.
    text = f"{','.join(names)}\n".encode() + block[0]
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]
