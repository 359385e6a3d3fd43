"""SQL Server, written from Microsoft's and pyodbc's documentation. It has not been run against a real server."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mssql
from sqlalchemy.types import TypeEngine

from file_etl.config import sql_text
from file_etl.config.columns import ColumnType
from file_etl.db.base import CONNECT_SECONDS, Batches, Condition, Database, Reference, no_rows
from file_etl.db.expressions import Expressions, Value, number
from file_etl.db.session import WAIT_SECONDS, BrokenTransaction, InUse, Right, driver_error

_BINARY = "Latin1_General_100_BIN2"
_KEY_CHARACTERS = 400  # nvarchar(max) cannot be indexed
# A denied right to an object, a column, the database or a schema; and an object that the login may not even see.
_DENIALS = (229, 230, 262, 2760, 1088, 3701, 4902, 15151)
_LOCK_TIMEOUT = 1222
# For the SQL itself; then for memory, a full disk or log, locks, a killed session, a read-only database, damage.
_OF_SURROUNDINGS = (
    102, 105, 137, 156, 195, 201, 207, 208, 209, 213, 266, 2812, 4104, 4121, 8144,
    701, 802, 8645, 1101, 1105, 9001, 9002, 1204, 1205, _LOCK_TIMEOUT, 3960, 596, 3906, 3930, 605, 823, 824,
)  # fmt: skip
_WITH_PLACES = mssql.DATETIME2, mssql.DATETIMEOFFSET, mssql.TIME
_HOLDER = sa.text(
    "SELECT s.session_id, s.login_name, s.host_name, s.host_process_id FROM sys.dm_tran_locks l "
    "JOIN sys.dm_exec_sessions s ON s.session_id = l.request_session_id WHERE l.resource_type = 'APPLICATION' "
    "AND l.request_status = 'GRANT' AND l.resource_database_id = DB_ID() "
    "AND CHARINDEX(:name, l.resource_description) > 0"
)
_REFERENCES = sa.text(
    "SELECT k.object_id, OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), "
    "k.delete_referential_action_desc, COL_NAME(c.parent_object_id, c.parent_column_id), "
    "COL_NAME(c.referenced_object_id, c.referenced_column_id) FROM sys.foreign_keys k "
    "JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id "
    "WHERE k.referenced_object_id = OBJECT_ID(:table)"
)
_TYPES: dict[str, TypeEngine[Any]] = {
    "timestamp": mssql.DATETIME2(precision=6),
    "timestamptz": mssql.DATETIMEOFFSET(precision=6),
    "time": mssql.TIME(precision=6),
    "date": mssql.DATE(),
    "float": sa.Float(53),
}


def _numbers(error: BaseException) -> set[int]:
    """The server's. pyodbc writes each after its message, and a message may itself have numbers in brackets."""
    found = re.findall(r" \((\d+)\)(?= \(SQL\w+\)|; \[\w{5}\]|$)", str(error.args[-1]) if error.args else "")
    return set(map(int, found)) - {0}


class _Expressions(Expressions):
    def exact_number(self, kind: ColumnType) -> TypeEngine[Any]:
        whole_digits = (kind.size or 28) - (kind.scale or 0) if kind.kind == "decimal" else 19
        return sa.Numeric(38, max(37 - whole_digits, kind.scale or 0))

    def loose_type(self, kind: ColumnType) -> TypeEngine[Any] | None:
        return mssql.NVARCHAR(None) if kind.kind == "text" else _TYPES.get(kind.kind)

    def bit(self, place: Value) -> Value:
        return sa.func.power(sa.cast(number(2), sa.BigInteger), place)


class SqlServer(Database):
    sql_dialect = "tsql"
    expressions = _Expressions()
    statement_end = "\nGO"
    current_user = sa.func.original_login()

    def open(self) -> None:
        self._locks: set[str] = set()
        self.connection = self.connect(connect_args={"timeout": CONNECT_SECONDS})
        # With ANSI_WARNINGS off, a text that is too long would be cut in silence.
        self.run(f"SET XACT_ABORT ON; SET ANSI_WARNINGS ON; SET LOCK_TIMEOUT {WAIT_SECONDS * 1000}")
        self.connection.commit()

    def adapt(self, engine: sa.Engine) -> None:
        from file_etl.db.mssql.driver import Connection

        sa.event.listen(engine, "do_connect", lambda _, record, args, options: Connection(*args, **options))

    def close(self) -> None:
        """A pool of the driver manager's own would keep the session, and its locks."""
        try:
            if not self.connection.invalidated:
                self.connection.rollback()
                for name in sorted(self._locks):
                    self.unlock(name)
        finally:
            super().close()

    def _application_lock(self, call: str, name: str) -> int:
        """The procedures answer with their return code, which is negative for a failure."""
        batch = f"SET NOCOUNT ON; DECLARE @r int; EXEC @r = {call}, @LockOwner = 'Session'; SET NOCOUNT OFF; SELECT @r"
        return self.value(sa.text(batch).bindparams(name=f"file_etl {name}"))

    def try_lock(self, name: str) -> bool:
        call = "sp_getapplock @Resource = :name, @LockMode = 'Exclusive', @LockTimeout = 0"
        if self._application_lock(call, name) < 0:
            return False
        self._locks.add(name)
        return True

    def unlock(self, name: str) -> None:
        self._locks.discard(name)
        self._application_lock("sp_releaseapplock @Resource = :name", name)

    def holder_of(self, name: str) -> str | None:
        """Seeing another session takes VIEW SERVER STATE."""
        if not self.value(sa.text("SELECT HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE')")):
            return None
        for session, login, host, process in self.rows(_HOLDER, {"name": f"[{f'file_etl {name}'[:32]}]"}):
            return f"process {process} on {host} (session {session} of {login})"
        return None

    @contextlib.contextmanager
    def without_queueing(self) -> Iterator[None]:
        with self.savepoint() as undo:
            self.run("SET LOCK_TIMEOUT 200")
            try:
                yield
            except sa.exc.DBAPIError as error:
                if _LOCK_TIMEOUT in _numbers(driver_error(error)):
                    undo()
                    raise InUse from None
                raise
            finally:
                self.run(f"SET LOCK_TIMEOUT {WAIT_SECONDS * 1000}")

    def _object_named(self, name: str, schema: str | None, kind: str) -> str | None:
        """Listing them all would wait behind any other session's uncommitted CREATE TABLE."""
        whole = f"{self.quote(schema or self.default_schema)}.{self.quote(name)}"
        query = sa.text("SELECT OBJECT_NAME(OBJECT_ID(:name, :kind))")
        return self.rows(query, {"name": whole, "kind": kind})[0][0]

    def table_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "U")

    def view_named(self, name: str, schema: str | None) -> str | None:
        return self._object_named(name, schema, "V")

    def references_to(self, table: sa.Table) -> list[Reference]:
        keys: dict[int, Reference] = {}
        for key, schema, child, action, own, theirs in self.rows(_REFERENCES, {"table": self.name_of(table)}):
            keys.setdefault(key, Reference(schema, child, {}, action)).columns[own] = theirs
        return list(keys.values())

    def reflected(self, name: str, schema: str | None, **options: Any) -> sa.Table:
        """Reflection leaves out how many places a time has, and the server would round to those in silence."""
        table = super().reflected(name, schema, **options)
        query = sa.text("SELECT name, scale FROM sys.columns WHERE object_id = OBJECT_ID(:table)")
        for column, places in self.rows(query, {"table": self.name_of(table)}):
            if column in table.c and isinstance(kind := table.c[column].type, _WITH_PLACES):
                kind.precision = places
        return table

    @contextlib.contextmanager
    def retyping(self, table: sa.Table) -> Iterator[None]:
        """A column that has an index cannot be altered. The load that follows makes ours again."""
        for index in table.indexes:
            if str(index.name).startswith("file_etl_ix_"):
                index.drop(self.connection)
        yield

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """A savepoint cannot be released here, but each transaction has an id. Reading a table starts one."""
        current = sa.text("SELECT TOP 1 CURRENT_TRANSACTION_ID() FROM sys.objects")
        began = self.value(current)
        yield
        if self.value(current) != began:
            raise BrokenTransaction

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[Callable[[], None]]:
        """Under XACT_ABORT any error would end the whole transaction. A trigger's does even so."""
        name = f"file_etl_{next(self._savepoints)}"
        was_aborting = self.value(sa.text("SELECT @@OPTIONS & 16384"))
        self.run(f"SET XACT_ABORT OFF; SAVE TRANSACTION {name}")
        try:
            yield lambda: self.run(f"ROLLBACK TRANSACTION {name}")
        finally:
            if was_aborting:
                self.run("SET XACT_ABORT ON")

    def ends_statement(self, before: Sequence[sql_text.Token], token: sql_text.Token) -> bool:
        """Variables last only for a batch, so a script is split where GO starts a line, and nowhere else."""
        return token.text.upper() == "GO" and bool(before) and before[-1].kind == "space" and "\n" in before[-1].text

    def commits(self, words: str) -> bool:
        """A transaction that a batch both begins and commits is only a part of ours."""
        return words.startswith(("COMMIT", "ROLLBACK"))

    def collation_of(self, column: sa.ColumnElement[Any]) -> str | None:
        return getattr(column.type, "collation", None)

    def explaining(self, words: Sequence[str]) -> None:
        """It has no EXPLAIN."""

    def moving(self, table: sa.Table, destination: str) -> str:
        return f"ALTER SCHEMA {self.quote(destination)} TRANSFER {self.name_of(table)}"

    def is_permission_error(self, error: BaseException) -> bool:
        return not _numbers(error).isdisjoint(_DENIALS)

    def may(self, right: Right, table: sa.Table) -> bool:
        has = sa.func.has_perms_by_name
        if right == "CREATE":
            schema = self.quote(self.schema_of(table) or self.default_schema)
            tests = [
                has(schema, "SCHEMA", "ALTER"),
                has(sa.func.quotename(sa.func.db_name()), "DATABASE", "CREATE TABLE"),
            ]
        else:
            tests = [has(self.name_of(table), "OBJECT", right)]
        return all(self.rows(sa.select(*tests))[0])

    def checks_of(self, table: sa.Table) -> list[str]:
        query = (
            "SELECT definition FROM sys.check_constraints WHERE is_disabled = 0 AND parent_object_id = OBJECT_ID(:t)"
        )
        return [text for (text,) in self.rows(sa.text(query), {"t": self.name_of(table)})]

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """HOLDLOCK also locks the gaps in which a matching row would be inserted."""
        query = sa.select(sa.func.count()).select_from(rows).where(*conditions)
        self.value(query.with_hint(table, "WITH (UPDLOCK, HOLDLOCK)"))

    def has_triggers(self, table: sa.Table) -> bool:
        query = sa.text("SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID(:table)")
        return bool(self.rows(query, {"table": self.name_of(table)}))

    def is_computed(self, column: sa.Column[Any]) -> bool:
        return super().is_computed(column) or isinstance(column.type, mssql.TIMESTAMP)  # a row version

    def is_data_error(self, error: BaseException) -> bool:
        """Nearly every error of the server's has the state 42000, so only its number tells."""
        numbers = _numbers(error)
        if not numbers or str(error.args[0]).startswith(("08", "28", "40", "HYT", "HY008", "IM", "42S0")):
            return False
        return numbers.isdisjoint({*_OF_SURROUNDINGS, *_DENIALS})

    def sql_type(self, column: ColumnType, key: bool = False) -> TypeEngine[Any]:
        if column.kind == "text":
            size = column.size or (_KEY_CHARACTERS if key else None)
            return mssql.NVARCHAR(size if size and size <= 4000 else None, collation=_BINARY if key else None)
        return _TYPES.get(column.kind) or super().sql_type(column, key)

    def column_type(self, held: TypeEngine[Any]) -> ColumnType:
        match held:
            case mssql.TINYINT():
                return ColumnType("integer", 8, unsigned=True)
            case mssql.MONEY() | mssql.SMALLMONEY():
                return ColumnType("decimal", 19 if isinstance(held, mssql.MONEY) else 10, 4)
            case mssql.DATETIMEOFFSET():
                return ColumnType("timestamptz", scale=held.precision)
            case mssql.SMALLDATETIME():  # whole minutes
                return ColumnType("timestamp", scale=-1)
            case sa.DATETIME():  # steps of 1/300 s, so hundredths are exact
                return ColumnType("timestamp", scale=2)
            case mssql.XML():
                return ColumnType("other")
        column = super().column_type(held)
        return replace(column, unit="units") if column.kind == "text" else column

    def creating_like(self, table: sa.Table, columns: Sequence[sa.Column[Any]]) -> str:
        return f"SELECT * INTO {self.name_of(table)} FROM ({self.sql(no_rows(columns))}) AS model"

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        self.run(f"SELECT * INTO {self.quote(f'#{name}')} FROM ({self.sql(query)}) AS model")
        return f"#{name}"

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        self.run(f"CREATE INDEX file_etl_key ON {self.name_of(table)} ({', '.join(map(self.quote, key))})")

    def exact(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """A digest, as every collation ignores spaces at the end."""
        if isinstance(column.type, sa.String):
            return sa.func.hashbytes(sa.literal_column("'SHA2_256'"), sa.cast(column, mssql.NVARCHAR(None)))
        return column

    def with_identities(self, table: sa.Table, names: Collection[str], statement: str) -> str:
        """An INSERT of these columns, with leave to give an identity its values if one is among them."""
        if not any(table.c[name].identity is not None for name in names):
            return statement
        switch = f"SET IDENTITY_INSERT {self.name_of(table)}"
        return f"{switch} ON; {statement}; {switch} OFF"

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = rows.selected_columns.keys()
        statement = f"INSERT INTO {self.name_of(table)} ({', '.join(map(self.quote, names))}) {self.sql(rows)}"
        self.run(self.with_identities(table, names, statement))

    def insert_from(self, table: sa.Table, names: Sequence[str], rows: sa.Select[Any]) -> int:
        """SQLAlchemy gives that leave by itself only for an identity that is the primary key."""
        if not any(table.c[name].identity is not None and not table.c[name].primary_key for name in names):
            return super().insert_from(table, names, rows)
        switch = f"SET IDENTITY_INSERT {self.name_of(table)}"
        self.run(f"{switch} ON")
        try:
            return super().insert_from(table, names, rows)
        finally:
            self.run(f"{switch} OFF")

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.db.mssql.insert import insert_rows

        if not self.connection.in_transaction():
            self.connection.begin()
        insert_rows(self, table, batches, constants)
