"""Reads a query's rows from SQL Server."""

import contextlib
import struct
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.extractor import Extractor, QueryResult, fetched, text_of

_KINDS = {bool: "boolean", int: "integer", float: "float", date: "date", time: "time", datetime: "timestamp"}
_TIMESTAMP, _TIME2, _TIMESTAMPOFFSET = 93, -154, -155  # as ODBC numbers them
_ALLOWS_SNAPSHOTS = sa.text("SELECT snapshot_isolation_state FROM sys.databases WHERE database_id = DB_ID()")


class SqlServerExtractor(Extractor):
    # It has no read-only transaction, and a statement may follow another with no sign between them.
    writing_words = (
        "INTO", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP", "EXEC", "EXECUTE",
        "GRANT", "REVOKE", "DENY", "COMMIT", "ROLLBACK", "SET", "DBCC", "BACKUP", "RESTORE", "KILL", "SHUTDOWN",
        "RECONFIGURE", "WRITETEXT", "UPDATETEXT", "BULK", "OPENQUERY", "OPENROWSET",
    )  # fmt: skip

    def _prepare_session(self) -> None:
        """Takes a snapshot if the database allows them. Otherwise locks keep the rows as they are."""
        level = "SNAPSHOT" if self.database.value(_ALLOWS_SNAPSHOTS) == 1 else "SERIALIZABLE"
        self.database.run(f"SET TRANSACTION ISOLATION LEVEL {level}")

    def check(self, sql: str) -> None:
        self.database.run_user_statement("EXEC sp_describe_first_result_set ?", [sql])

    @contextlib.contextmanager
    def query(self, sql: str) -> Iterator[QueryResult]:
        driver = self.database.connection.connection.driver_connection
        assert driver
        # pyodbc would drop the seventh digit of a time's fraction.
        for code, to_text in {_TIMESTAMP: _timestamp, _TIME2: _time, _TIMESTAMPOFFSET: _zoned}.items():
            driver.add_output_converter(code, to_text)
        with contextlib.closing(driver.streaming_cursor()) as cursor:
            described = cursor.execute(sql).description
            first = cursor.fetchmany(100)
            types = [_type_of(own[1], own[4], own[5], [row[at] for row in first]) for at, own in enumerate(described)]
            batches = fetched(cursor.fetchmany, list(map(text_of, types)), first)
            yield QueryResult([name for name, *_ in described], types, batches)


class _Moment(str):
    """The text of a time, with its kind. pyodbc describes a column that has a converter as plain text."""

    kind: str

    @classmethod
    def of(cls, kind: str, whole: object, nanoseconds: int, zone: str = "") -> "_Moment":
        moment = cls(f"{whole}.{nanoseconds:09}".rstrip("0").removesuffix(".") + zone)
        moment.kind = kind
        return moment


def _type_of(python_type: type, precision: int, scale: int, values: list[object]) -> ColumnType:
    if python_type is Decimal:
        return ColumnType("decimal", precision, scale)
    return ColumnType(next((v.kind for v in values if isinstance(v, _Moment)), _KINDS.get(python_type, "text")))


def _timestamp(data: bytes | None) -> str | None:
    if data is None:
        return None
    if len(data) == 16:  # datetime2
        *whole, nanoseconds = struct.unpack("<6hI", data)
        return _Moment.of("timestamp", datetime(*whole), nanoseconds)
    if len(data) == 4:  # smalldatetime
        days, minutes = struct.unpack("<2H", data)
        return _Moment.of("timestamp", datetime(1900, 1, 1) + timedelta(days, minutes=minutes), 0)
    days, ticks = struct.unpack("<iI", data)  # datetime, in 300ths of a second
    return _Moment.of(
        "timestamp", datetime(1900, 1, 1) + timedelta(days, ticks // 300), round(ticks % 300 / 0.3) * 10**6
    )


def _time(data: bytes | None) -> str | None:
    if data is None:
        return None
    *whole, nanoseconds = struct.unpack("<3H2xI", data)
    return _Moment.of("time", time(*whole), nanoseconds)


def _zoned(data: bytes | None) -> str | None:
    if data is None:
        return None
    *whole, nanoseconds, hours, minutes = struct.unpack("<6hI2h", data)
    zone = f"{'-' if hours < 0 or minutes < 0 else '+'}{abs(hours):02}:{abs(minutes):02}"
    return _Moment.of("timestamptz", datetime(*whole), nanoseconds, zone)
