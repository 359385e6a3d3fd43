"""Reads a query's rows from MariaDB or MySQL, as the text that the server sends."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pymysql.constants import FIELD_TYPE as T
from pymysql.cursors import SSCursor

from file_etl.config.columns import ColumnType
from file_etl.db.extractor import Extractor, QueryResult, Rows, fetched, text_of
from file_etl.errors import Refused, quoted

if TYPE_CHECKING:
    from file_etl.db.mysql.connection import MySql

_NO_FIXED_SCALE = 31
_KINDS = {
    **dict.fromkeys((T.TINY, T.SHORT, T.INT24, T.LONG, T.LONGLONG, T.YEAR, T.BIT), "integer"),
    **dict.fromkeys((T.FLOAT, T.DOUBLE), "float"),
    **dict.fromkeys((T.DATE, T.NEWDATE), "date"),
    **dict.fromkeys((T.DATETIME, T.TIMESTAMP), "timestamp"),
    T.TIME: "time",
}


class MySqlExtractor(Extractor):
    database: "MySql"

    def _prepare_session(self) -> None:
        self.database.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        # The server would cut a long GROUP_CONCAT, and hang up on a slow reader.
        self.database.run("SET group_concat_max_len = 1073741824, net_write_timeout = 3600")

    def check(self, sql: str) -> None:
        with self.database.driver.cursor() as cursor:
            cursor.execute(f"EXPLAIN {sql}")

    @contextlib.contextmanager
    def query(self, sql: str) -> Iterator[QueryResult]:
        driver, watchdog = self.database.driver, self.database.watchdog

        def fetch(count: int) -> Rows:
            with watchdog.waiting():
                return cursor.fetchmany(count)

        with driver.cursor(SSCursor) as cursor:
            decoders, driver.decoders = driver.decoders, {}
            try:
                with watchdog.waiting():
                    cursor.execute(sql)
            finally:
                driver.decoders = decoders
            names = [name for name, *_ in cursor.description]
            for name, code, *_, scale, _ in cursor.description:
                if code == T.FLOAT and scale >= _NO_FIXED_SCALE:
                    raise Refused(f"the server would round the FLOAT {quoted(name)} to 6 digits. Cast it as DOUBLE.")
            types = [_type_of(code, length, scale) for _, code, _, length, _, scale, _ in cursor.description]
            to_text = [_text_of(own, field[1]) for own, field in zip(types, cursor.description, strict=True)]
            yield QueryResult(names, types, fetched(fetch, to_text))


def _type_of(code: int, length: int, scale: int) -> ColumnType:
    if code in (T.DECIMAL, T.NEWDECIMAL):  # its length counts the sign and the point
        return ColumnType("decimal", max(length - 1 - bool(scale), scale, 1), scale)
    return ColumnType("boolean" if code in (T.TINY, T.BIT) and length == 1 else _KINDS.get(code, "text"))


def _text_of(column: ColumnType, code: int) -> Callable[[Any], str]:
    plain = text_of(column)
    if code != T.BIT:
        return plain
    return lambda value: plain(int.from_bytes(value) if isinstance(value, bytes) else value)
