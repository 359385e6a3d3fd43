"""The connection to PostgreSQL: locks, transactions and errors."""

import contextlib
import hashlib
import re
from collections.abc import Iterator

import psycopg
import sqlalchemy as sa

from file_etl.db.connection import CONNECT_SECONDS, WAIT_SECONDS
from file_etl.db.errors import InUse
from file_etl.db.postgres.catalog import PostgresCatalog
from file_etl.db.postgres.dialect import PostgresDialect
from file_etl.db.postgres.extractor import PostgresExtractor
from file_etl.db.postgres.loader import PostgresLoader
from file_etl.db.process import this_command
from file_etl.db.server import Server
from file_etl.errors import database_words

# The standard's classes for the connection, the transaction, the login, the SQL itself, resources, locks, the operator
# and the server. But a system column's name, and a value for an identity, are the file's doing.
_NON_DATA_ERRORS = re.compile(r"(?!42701|428C9)(08|0A|25|28|2D|3B|3D|3F|40|42|53|55|57|58|72|F0|HV|XX)")
_CONNECTING = {
    "connect_timeout": str(CONNECT_SECONDS),
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
_IS_AT_WORK = sa.text(
    "SELECT 1 FROM pg_stat_activity WHERE pid = :pid AND state NOT LIKE 'idle%' "
    "AND wait_event_type IS DISTINCT FROM 'Client'"
)
_HOLDER = sa.text(
    "SELECT a.application_name, a.usename, a.pid FROM pg_locks l JOIN pg_stat_activity a USING (pid) "
    "WHERE l.locktype = 'advisory' AND l.granted AND a.datname = current_database() "
    "AND (l.classid::bigint << 32) | l.objid::bigint = :id"
)


def _lock_id(name: str) -> sa.BindParameter[int]:
    number = int.from_bytes(hashlib.sha256(f"file_etl {name}".encode()).digest()[:8], signed=True)
    return sa.literal(number, sa.BigInteger)


def _is_raised_for_a_row(error: psycopg.Error) -> bool:
    """Whether an error came from a RAISE, which may have any code, or from a row-level security policy."""
    return error.diag.source_function in ("exec_stmt_raise", "ExecWithCheckOptions")


class Postgres(Server):
    parts = PostgresCatalog, PostgresDialect, PostgresLoader, PostgresExtractor

    def open(self) -> None:
        self.url = self.url.update_query_dict({**_CONNECTING, "application_name": this_command(), **self.url.query})
        # No prepared statements: tables change shape, and temporary ones come and go.
        self.connection = self.connect(client_encoding="utf8", connect_args={"prepare_threshold": None})
        # The keepalives free the locks of a machine that has gone dark.
        self.run(
            f"SET lock_timeout = '{WAIT_SECONDS}s'; SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; "
            "SET tcp_keepalives_count = 3; SET jit = off; "
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        self._pid = self.value(sa.select(sa.func.pg_backend_pid()))
        # So that a long statement notices that its client is dead. Servers before 14, and on Windows, lack this.
        with contextlib.suppress(sa.exc.DBAPIError), self.transaction():
            self.run("SET client_connection_check_interval = '2s'")

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.pg_try_advisory_lock(_lock_id(name))))

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.pg_advisory_unlock(_lock_id(name))))

    def holder_of(self, name: str) -> str | None:
        for program, login, pid in self.rows(_HOLDER, {"id": _lock_id(name).value}):
            return f"{program or 'a program'} (session {pid} of {login})"
        return None

    def is_running_statement(self, other: sa.Connection) -> bool:
        return other.execute(_IS_AT_WORK, {"pid": self._pid}).first() is not None

    def is_server_refusal(self, error: BaseException) -> bool:
        return "FATAL" in str(error)

    def end_session(self, other: sa.Connection) -> None:
        other.execute(sa.select(sa.func.pg_terminate_backend(self._pid)))

    def socket_number(self) -> int:
        return self.driver.pgconn.socket

    @contextlib.contextmanager
    def without_queueing(self) -> Iterator[None]:
        with self.savepoint() as undo:
            self.run("SET LOCAL lock_timeout = '200ms'")
            try:
                yield
            except sa.exc.DBAPIError as error:
                if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                    undo()
                    raise InUse from None
                raise
            self.run(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")

    def is_permission_error(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.InsufficientPrivilege) and not _is_raised_for_a_row(error)

    def is_data_error(self, error: BaseException) -> bool:
        if not isinstance(error, psycopg.Error) or not error.sqlstate:
            return False
        return _is_raised_for_a_row(error) or not _NON_DATA_ERRORS.match(error.sqlstate)

    def reason(self, error: BaseException) -> str:
        if not isinstance(error, psycopg.Error) or not error.diag.message_primary:
            return super().reason(error)
        return database_words(f"{error.diag.message_primary}. {error.diag.message_detail or ''}")
