"""SQLite: one writer at a time, and locks that are files beside the database."""

import contextlib
import hashlib
import os
import re
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.base import Batches, Condition, Database, Reference
from file_etl.db.process import this_command
from file_etl.db.session import WAIT_SECONDS, BrokenTransaction, Right, driver_error
from file_etl.db.sqlite.expressions import EXACT_DIGITS, SqliteExpressions
from file_etl.errors import Outage, Refused, explained

_ONE_SCHEMA = "A SQLite database has only one schema."
_FUNCTION_FAILED = "user-defined function raised exception"
_PARAMETERS = 8000  # a statement; long enough that the next batch is prepared meanwhile
_REFERENCES = sa.text(
    'SELECT m.name, k.id, k.seq, k."from", k."to", k.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) k '
    "WHERE m.type = 'table' AND k.\"table\" = :t COLLATE NOCASE"
)


class Sqlite(Database):
    sql_dialect = "sqlite"
    enforces_types = False
    expressions = SqliteExpressions()
    current_user = sa.null()

    @property
    def is_absent(self) -> bool:
        return not os.path.exists(str(self.url.database))

    def open(self) -> None:
        self._path = path = str(self.url.database)
        is_new = self.is_absent
        if is_new and not self.read_only:  # closed to other users, as are the files that SQLite then makes beside it
            with contextlib.suppress(OSError):  # which connecting reports
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o660))
        if is_new and self.read_only:  # connecting would make the file
            self.url = self.url.set(database=":memory:")
        self._locks: dict[str, filelock.BaseFileLock] = {}
        # The driver's own transaction handling is off: it would leave DDL outside the transaction.
        self.connection = self.connect(
            connect_args={"timeout": WAIT_SECONDS if self.wait else 1, "isolation_level": None}
        )
        driver: Any = self.connection.connection.driver_connection
        self._driver = driver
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
        """Feeds wait for each other without limit, and for other applications only so long."""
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
        """This driver never begins anew, so it can simply be asked. A savepoint would slow a large load down."""
        yield
        self._check_transaction()

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        self._check_transaction()
        return super().execute(statement, parameters)

    def write(self, statement: sa.Executable) -> int:
        """The driver does not count for a statement that starts with WITH."""
        count = super().write(statement)
        return count if count >= 0 else self.value(sa.select(sa.func.changes()))

    def _check_transaction(self) -> None:
        """After a rollback that went unnoticed, each statement would commit by itself."""
        if self.in_transaction and not self._driver.in_transaction:
            raise BrokenTransaction

    def moving(self, table: sa.Table, destination: str) -> str:
        raise Refused(_ONE_SCHEMA)

    def creating_schema(self, name: str) -> str:
        raise Refused(f"{_ONE_SCHEMA} Take {name}. out of the table's name.")

    def schemas_with(self, table: str) -> list[str]:
        return []

    def failure(self, error: BaseException) -> str:
        if getattr(driver_error(error), "sqlite_errorname", "") == "SQLITE_FULL":
            return f"{explained(error)}. Its own disk has no room, or the temporary folder {tempfile.gettempdir()}."
        return super().failure(error)

    def is_permission_error(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY")

    def may(self, right: Right, table: sa.Table) -> bool:
        """A writer also makes files beside the database."""
        paths = [os.path.dirname(self._path), *filter(os.path.exists, [self._path])]
        return right == "SELECT" or all(os.access(path, os.W_OK) for path in paths)

    def lacking_grants(self, table: sa.Table) -> list[str]:
        if not self.may("INSERT", table):
            raise Refused(f"This user may not write to {self._path}, or to its folder.")
        return []

    def has_index_named(self, name: str, beside: sa.Table) -> bool:
        return bool(self.rows(sa.text("SELECT 1 FROM sqlite_master WHERE name = :name"), {"name": name}))

    def unique_columns(self, table: sa.Table) -> list[tuple[str, ...]]:
        """Reflection misses UNIQUE where it is written beside a column."""
        indexes = sa.inspect(self.connection).get_indexes(table.name, include_auto_indexes=True)
        own = [index["column_names"] for index in indexes if str(index["name"]).startswith("sqlite_autoindex")]
        return sorted({*super().unique_columns(table), *(tuple(map(str, names)) for names in own)})

    def has_routine(self, name: str) -> bool:
        return False

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """A transaction holds the whole database."""

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :t COLLATE NOCASE")
        return bool(self.rows(query, {"t": table.name}))

    def is_identity(self, column: sa.Column[Any]) -> bool:
        return column is column.table.autoincrement_column

    def guarded(self, sql: str) -> str:
        from file_etl.db.sqlite import guards  # here, as its parser takes 0.1 s to import

        if not self._has_guards:
            for name, function in guards.functions(partial(setattr, self, "_fault")).items():
                self._driver.create_function(name, 1, function, deterministic=True)
            self._has_guards = True
        return guards.guarded(sql)

    def reason(self, error: BaseException) -> str:
        return self._fault if _FUNCTION_FAILED in str(error) else super().reason(error)

    def is_data_error(self, error: BaseException) -> bool:
        is_of_values = re.search(f"too many columns|integer overflow|malformed JSON|{_FUNCTION_FAILED}", str(error))
        return isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) or bool(is_of_values)

    def parameter(self, value: object) -> tuple[str, object]:
        return "?", str(value) if isinstance(value, date) else value

    def describe(self, query: sa.Select[Any]) -> dict[str, TypeEngine[Any]]:
        """A view keeps the types as they were declared, where a table would have only SQLite's own four."""
        self.run(f"CREATE TEMPORARY VIEW file_etl_described AS {self.sql(query)}")
        types = self.types_of("file_etl_described")
        self.run("DROP VIEW file_etl_described")
        return types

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

    def column_types(self, table: sa.Table) -> dict[str, ColumnType]:
        """In a column of a type that SQLite does not know, such as uuid, whatever looks like a number becomes one."""
        types = super().column_types(table)
        for name, declared in self.rows(sa.text("SELECT name, type FROM pragma_table_xinfo(:t)"), {"t": table.name}):
            if declared.upper() == "ANY":
                types[name] = ColumnType("other")
            elif (
                declared
                and types[name].kind in ("decimal", "other")
                and not re.search("(?i)num|dec|money|bit|blob", declared)
            ):
                types[name] = ColumnType(
                    "text", allowed=r"(?s)-?[1-9]\d{0,14}|0|(?!\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?\s*$).*"
                )
        return types

    def added_type(self, table: sa.Table, wanted: TypeEngine[Any]) -> TypeEngine[Any]:
        if not table.kwargs.get("sqlite_strict"):
            return wanted
        strict: dict[str, TypeEngine[Any]] = {"integer": sa.INTEGER(), "float": sa.REAL()}
        return strict.get(self.column_type(wanted).kind, sa.TEXT())

    def references_to(self, table: sa.Table) -> list[Reference]:
        """Reflection misses ON DELETE where it is written beside a column."""
        keys: dict[tuple[str, int], Reference] = {}
        for child, number, place, own, theirs, action in self.rows(_REFERENCES, {"t": table.name}):
            key = keys.setdefault((child, number), Reference(None, child, {}, action))
            key.columns[own] = theirs or table.primary_key.columns.keys()[place]
        return list(keys.values())

    @contextlib.contextmanager
    def retyping(self, table: sa.Table) -> Iterator[None]:
        if children := self.references_to(table):  # dropping the old table would delete from them
            raise Refused(
                f"{children[0].table} refers to {table.name}, which would have to be made anew. Drop that key first."
            )
        query = sa.text("SELECT name, sql FROM sqlite_master WHERE tbl_name = :t AND type IN ('index', 'trigger')")
        attached = dict(self.rows(query, {"t": table.name}))
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            yield
        for name in attached.keys() - dict(self.rows(query, {"t": table.name})).keys():
            self.run(attached[name])

    def ready_indexes(self, *tables: sa.Table) -> None:
        """If someone analyzed a table while it was small, the planner would go on scanning it."""
        if not self.read_only and self.rows(sa.text("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'")):
            self.run("PRAGMA analysis_limit = 1000")
            for table in tables:
                self.run(f"ANALYZE {self.name_of(table)}")

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.collate(column, "BINARY") if isinstance(column.type, sa.String) else column

    def delete_joined(self, table: sa.Table, other: sa.FromClause, *conditions: Condition) -> sa.Delete:
        """SQLite's DELETE takes no second table."""
        row_id: sa.ColumnElement[int] = sa.literal_column(f"{self.name_of(table)}._rowid_")
        found = sa.select(row_id).select_from(table, other).where(*conditions)
        return table.delete().where(sa.literal_column("_rowid_").in_(found.correlate(None)))

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import ahead
        from file_etl.db.encoding import sqlite_values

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
                self._check_transaction()
                self._driver.execute(f"{start} SELECT {'?,' * len(fixed)}* FROM (VALUES {rows})", fixed + part)


def _of_text(function: Callable[[str], str], value: object) -> object:
    return function(value) if isinstance(value, str) else value
