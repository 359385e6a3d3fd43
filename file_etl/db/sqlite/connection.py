"""The connection to SQLite: locks, transactions and errors."""

import contextlib
import hashlib
import os
import re
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa

from file_etl import windows_rights
from file_etl.db.connection import WAIT_SECONDS, Database
from file_etl.db.errors import BrokenTransaction, driver_error
from file_etl.db.process import this_command
from file_etl.db.sqlite.catalog import SqliteCatalog
from file_etl.db.sqlite.dialect import SqliteDialect
from file_etl.db.sqlite.extractor import SqliteExtractor
from file_etl.db.sqlite.loader import SqliteLoader
from file_etl.errors import Outage, explained

_FUNCTION_FAILED = "user-defined function raised exception"


def _of_text(function: Callable[[str], str], value: object) -> object:
    return function(value) if isinstance(value, str) else value


class Sqlite(Database):
    parts = SqliteCatalog, SqliteDialect, SqliteLoader, SqliteExtractor
    current_user = sa.null()

    @property
    def is_absent(self) -> bool:
        return not os.path.exists(str(self.url.database))

    def open(self) -> None:
        self.path = path = str(self.url.database)
        is_new = self.is_absent
        if is_new and not self.read_only:  # closed to other users, as are the files that SQLite then makes beside it
            with contextlib.suppress(OSError):  # which connecting reports
                if sys.platform == "win32":
                    os.close(windows_rights.create(path, [], hands_down=True))
                else:
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o660))
        if is_new and self.read_only:  # connecting would make the file
            self.url = self.url.set(database=":memory:")
        self._locks: dict[str, filelock.BaseFileLock] = {}
        # The driver's own transaction handling is off: it would leave DDL outside the transaction.
        self.connection = self.connect(
            connect_args={"timeout": WAIT_SECONDS if self.wait else 1, "isolation_level": None}
        )
        driver: Any = self.connection.connection.driver_connection
        self.driver = driver
        for name, function in {
            "unicode_upper": str.upper,
            "unicode_lower": str.lower,
        }.items():  # its own know only ASCII
            driver.create_function(name, 1, partial(_of_text, function), deterministic=True)
        self._fault = ""  # what a guard last refused
        self._has_guards = False
        self._lock_folder = os.path.realpath(path) + ".locks"
        # So that readers don't wait for a load. An existing database keeps its owner's choice.
        if is_new and not self.read_only:
            self.lock("the database", wait=True)
            self.run("PRAGMA journal_mode = WAL")
            self.unlock("the database")
        for setting in "synchronous = FULL", "foreign_keys = ON", "legacy_alter_table = ON", "cache_size = -32000":
            self.run(f"PRAGMA {setting}")

    def try_lock(self, name: str) -> bool:
        lock = filelock.FileLock(self._lock_file(name))
        if self.read_only and not os.path.exists(lock.lock_file):  # so nobody holds it, and it need not be made
            return True
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise Outage(f"The lock folder {self._lock_folder} cannot be used: {error.strerror}") from None
        self._locks[name] = lock
        if name != "the database" and not self.read_only:  # which every transaction takes
            with contextlib.suppress(OSError):
                Path(f"{lock.lock_file}.holder").write_text(this_command(), encoding="utf-8")
        return True

    def _lock_file(self, name: str) -> str:
        return os.path.join(self._lock_folder, hashlib.sha256(name.encode()).hexdigest()[:16])

    def holder_of(self, name: str) -> str | None:
        if name == "the database":
            return "the load of another feed, as SQLite has one writer"
        with contextlib.suppress(OSError):
            return Path(f"{self._lock_file(name)}.holder").read_text(encoding="utf-8")
        return None

    def unlock(self, name: str) -> None:
        if lock := self._locks.pop(name, None):
            lock.release()

    def close(self) -> None:
        super().close()
        for name in list(self._locks):
            self.unlock(name)

    @contextlib.contextmanager
    def begin(self) -> Iterator[None]:
        """Starts a transaction.

        A writer waits for other feeds without limit, and for other applications only a while.
        """
        if self.read_only:
            self.run("BEGIN")
            yield
            return
        self.lock("the database")
        try:
            self.run("BEGIN IMMEDIATE")
            yield
        finally:
            self.unlock("the database")

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """Asks the driver, which never starts a new transaction by itself. A savepoint would slow a large load."""
        yield
        self.check_transaction()

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        self.check_transaction()
        return super().execute(statement, parameters)

    def write(self, statement: sa.Executable) -> int:
        """Falls back on changes(), as the driver gives no row count for a statement that starts with WITH."""
        count = super().write(statement)
        return count if count >= 0 else self.value(sa.select(sa.func.changes()))

    def check_transaction(self) -> None:
        """Raises BrokenTransaction after an unnoticed rollback, as each later statement would commit by itself."""
        if self.in_transaction and not self.driver.in_transaction:
            raise BrokenTransaction

    def failure(self, error: BaseException) -> str:
        if getattr(driver_error(error), "sqlite_errorname", "") == "SQLITE_FULL":
            return f"{explained(error)}. Its own disk has no room, or the temporary folder {tempfile.gettempdir()}."
        return super().failure(error)

    def is_permission_error(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY")

    def register_guards(self, functions: Callable[[Callable[[str], None]], dict[str, Callable[[Any], Any]]]) -> None:
        """Registers the SQL functions of `guards`, once. They tell this connection why they raised an error."""
        if not self._has_guards:
            for name, function in functions(partial(setattr, self, "_fault")).items():
                self.driver.create_function(name, 1, function, deterministic=True)
            self._has_guards = True

    def reason(self, error: BaseException) -> str:
        return self._fault if _FUNCTION_FAILED in str(error) else super().reason(error)

    def is_data_error(self, error: BaseException) -> bool:
        is_of_values = re.search(f"too many columns|integer overflow|malformed JSON|{_FUNCTION_FAILED}", str(error))
        return isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) or bool(is_of_values)
