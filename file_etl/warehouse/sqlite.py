"""SQLite: one writer at a time, and locks that are files beside the database."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import filelock
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.columns import ColumnType
from file_etl.errors import Outage
from file_etl.warehouse.database import WAIT_SECONDS, Batches, Database

EXACT_DIGITS = 15  # SQLite keeps a decimal as a float
_PARAMETERS = 8000  # a statement; long enough that the next batch is prepared meanwhile


class Sqlite(Database):
    def open(self) -> None:
        path = str(self.url.database)
        is_new = not os.path.exists(path)
        self._locks: dict[str, filelock.BaseFileLock] = {}
        # The driver's own transaction handling is off: it would leave DDL outside the transaction.
        self.connection = self.connect(
            connect_args={"timeout": WAIT_SECONDS if self.wait else 1, "isolation_level": None}
        )
        self._lock_folder = os.path.realpath(path) + ".locks"
        if is_new:  # so that readers don't wait for a load. An existing database keeps its owner's choice.
            self.lock("the database", wait=True)
            self.ddl("PRAGMA journal_mode = WAL")
            self.unlock("the database")
        for setting in "synchronous = FULL", "foreign_keys = ON", "legacy_alter_table = ON", "cache_size = -32000":
            self.ddl(f"PRAGMA {setting}")

    def try_lock(self, name: str) -> bool:
        lock = filelock.FileLock(os.path.join(self._lock_folder, hashlib.sha256(name.encode()).hexdigest()[:16]))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise Outage(f"The lock folder {self._lock_folder} cannot be used: {error.strerror}") from None
        self._locks[name] = lock
        return True

    def unlock(self, name: str) -> None:
        self._locks.pop(name).release()

    def close(self) -> None:
        super().close()
        for name in list(self._locks):
            self.unlock(name)

    @contextlib.contextmanager
    def begin(self) -> Iterator[None]:
        """Feeds wait for each other without limit, and for other applications only so long."""
        self.lock("the database")
        try:
            self.ddl("BEGIN IMMEDIATE")
            yield
        finally:
            self.unlock("the database")

    def blames_data(self, error: BaseException) -> bool:
        return isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) or "too many columns" in str(error)

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "decimal" and (column.size or 38) > EXACT_DIGITS:
            return sa.Text()
        return super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        column = super().column_type(held)
        if column.kind in ("integer", "float"):
            return replace(column, size=64)
        if column.kind == "decimal" and (column.size or 38) > EXACT_DIGITS:
            return replace(column, exact_digits=EXACT_DIGITS)
        return replace(column, kind="timestamp") if column.kind == "timestamptz" else column

    def analyze(self, table: sa.Table) -> None:
        self.ddl(f"ANALYZE temp.{self.quote(table.name)}")

    def same_key(self, left: sa.ColumnElement[Any], right: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        return sa.and_(left == right, self.exact(left) == right) if isinstance(left.type, sa.String) else left == right

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.collate(column, "BINARY") if isinstance(column.type, sa.String) else column

    def delete_matching(self, table: sa.Table, other: sa.Table, key: Sequence[str]) -> sa.Delete:
        """SQLite's DELETE takes no second table."""
        found = super().delete_matching(table, other, key).whereclause
        assert found is not None
        row_ids: sa.Select[Any] = (
            sa.select(sa.literal_column(f"{self.name_of(table)}._rowid_")).select_from(table, other).where(found)
        )
        return table.delete().where(sa.literal_column("_rowid_").in_(row_ids.correlate(None)))

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import ahead
        from file_etl.warehouse.encoding import sqlite_values

        driver = self.connection.connection.driver_connection
        assert driver
        fixed = [value if isinstance(value, int | str) else str(value) for value in constants.values()]
        numeric = {column.name for column in table.c if self.column_type(column.type).kind == "decimal"}
        for names, values in ahead((batch.schema.names, sqlite_values(batch, numeric)) for batch in batches):
            step = max(_PARAMETERS // len(names), 1) * len(names)
            row = f"({','.join('?' * len(names))})"
            # OR FAIL needs no journal for each statement, and overrules a table's ON CONFLICT IGNORE or REPLACE.
            start = f"INSERT OR FAIL INTO {self.name_of(table)} ({','.join(map(self.quote, [*constants, *names]))})"
            for at in range(0, len(values), step):
                part = values[at : at + step]
                rows = ",".join([row] * (len(part) // len(names)))
                driver.execute(f"{start} SELECT {'?,' * len(fixed)}* FROM (VALUES {rows})", fixed + part)
