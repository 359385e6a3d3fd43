"""The connection to SQL Server: locks, transactions and errors."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

import sqlalchemy as sa
from sqlalchemy.dialects.mssql.base import MSSQLCompiler

from file_etl.db.connection import CONNECT_SECONDS, WAIT_SECONDS, Database
from file_etl.db.errors import BrokenTransaction, InUse, driver_error
from file_etl.db.mssql.catalog import SqlServerCatalog
from file_etl.db.mssql.dialect import SqlServerDialect
from file_etl.db.mssql.extractor import SqlServerExtractor
from file_etl.db.mssql.loader import SqlServerLoader

# A denied right to an object, a column, the database or a schema; and an object that the login may not even see.
_DENIALS = (229, 230, 262, 2760, 1088, 3701, 4902, 15151)
_LOCK_TIMEOUT = 1222
_DATA_ERRORS = {
    515, 544, 547, 550, 2601, 2627, 33504,  # a constraint or a policy refuses the row
    511, 1946, 2628, 8152,  # the row, its key or a text is too long
    220, 232, 235, 241, 242, 244, 245, 248, 293, 295, 296, 298, 8114, 8115, 8169, 9803, 9813,  # it cannot be converted
    512, 517, 535, 536, 537, 3623, 8134, 8672, 13609,  # a function or a subquery cannot take it
    *range(6900, 7000), *range(9400, 9500),  # it is not valid XML
    3609, 3616,  # a trigger has refused it
    103, 1702, 2705,  # a header is too long, there are too many, or one is repeated
}  # fmt: skip
_FIRST_USER_ERROR = 50_000  # of THROW and RAISERROR
# The server's defaults for a session can be changed, and so can a user's statement change them. With NOCOUNT on there
# would be no counts, and with ANSI_WARNINGS off a text that is too long would be cut in silence.
_OPTIONS = (
    "SET XACT_ABORT ON; SET NOCOUNT OFF; SET ROWCOUNT 0; SET TEXTSIZE 2147483647; "
    "SET ANSI_WARNINGS, ANSI_NULLS, ANSI_PADDING, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON; "
    f"SET NUMERIC_ROUNDABORT OFF; SET LOCK_TIMEOUT {WAIT_SECONDS * 1000}"
)
_HOLDER = sa.text(
    "SELECT s.session_id, s.login_name, s.host_name, s.host_process_id FROM sys.dm_tran_locks l "
    "JOIN sys.dm_exec_sessions s ON s.session_id = l.request_session_id WHERE l.resource_type = 'APPLICATION' "
    "AND l.request_status = 'GRANT' AND l.resource_database_id = DB_ID() "
    "AND CHARINDEX(:name, l.resource_description) > 0"
)


def _numbers(error: BaseException) -> set[int]:
    """Returns the server's error numbers. pyodbc puts each after its message, which may also hold bracketed numbers."""
    found = re.findall(r" \((\d+)\)(?= \(SQL\w+\)|; \[\w{5}\]|$)", str(error.args[-1]) if error.args else "")
    return set(map(int, found)) - {0}


class _Compiler(MSSQLCompiler):
    def is_subquery(self) -> bool:
        """An INSERT's own query is none. SQLAlchemy would drop its ORDER BY, by which an identity numbers the rows."""
        return len(self.stack) > 1 + self.isinsert


class SqlServer(Database):
    parts = SqlServerCatalog, SqlServerDialect, SqlServerLoader, SqlServerExtractor
    current_user = sa.func.original_login()

    def open(self) -> None:
        self._locks: set[str] = set()
        self.connection = self.connect(connect_args={"timeout": CONNECT_SECONDS})
        self.run(_OPTIONS)
        self.connection.commit()

    def run_user_statement(self, statement: str, parameters: Sequence[object]) -> None:
        try:
            super().run_user_statement(statement, parameters)
        finally:
            with contextlib.suppress(*self.errors):  # the connection is lost, which the next statement finds too
                self.run(_OPTIONS)

    def adapt(self, engine: sa.Engine) -> None:
        from file_etl.db.mssql.driver import Connection

        engine.dialect.statement_compiler = _Compiler
        sa.event.listen(engine, "do_connect", lambda _, record, args, options: Connection(*args, **options))

    def close(self) -> None:
        """Releases the locks and closes.

        A pool in the driver manager would otherwise keep the session and its locks.
        """
        try:
            if not self.connection.invalidated:
                self.connection.rollback()
                for name in sorted(self._locks):
                    self.unlock(name)
        finally:
            super().close()

    def _application_lock(self, call: str, name: str) -> int:
        """Calls a lock procedure, and returns its return code, which is negative for a failure."""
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

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """Compares transaction ids, as SQL Server cannot release a savepoint. Reading a table starts a transaction."""
        current = sa.text("SELECT TOP 1 CURRENT_TRANSACTION_ID() FROM sys.objects")
        began = self.value(current)
        yield
        if self.value(current) != began:
            raise BrokenTransaction

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[Callable[[], None]]:
        """Also turns off XACT_ABORT, under which any error ends the transaction. A trigger's error still does."""
        name = f"file_etl_{next(self._savepoints)}"
        was_aborting = self.value(sa.text("SELECT @@OPTIONS & 16384"))
        self.run(f"SET XACT_ABORT OFF; SAVE TRANSACTION {name}")
        try:
            yield lambda: self.run(f"ROLLBACK TRANSACTION {name}")
        finally:
            if was_aborting:
                self.run("SET XACT_ABORT ON")

    def is_permission_error(self, error: BaseException) -> bool:
        return not _numbers(error).isdisjoint(_DENIALS)

    def is_data_error(self, error: BaseException) -> bool:
        """Decides by the error's number, as nearly every error of the server has the SQLSTATE 42000."""
        numbers = _numbers(error)
        return not numbers.isdisjoint(_DATA_ERRORS) or any(number >= _FIRST_USER_ERROR for number in numbers)
