"""The connection to MariaDB or MySQL: locks, transactions and errors."""

import contextlib
import re
import uuid
from collections.abc import Iterator

import sqlalchemy as sa

from file_etl.db.connection import CONNECT_SECONDS, WAIT_SECONDS
from file_etl.db.errors import InUse, driver_error
from file_etl.db.mysql.catalog import MySqlCatalog
from file_etl.db.mysql.copies import Copies
from file_etl.db.mysql.dialect import MySqlDialect
from file_etl.db.mysql.driver import Connection, without_row
from file_etl.db.mysql.extractor import MySqlExtractor
from file_etl.db.mysql.loader import MySqlLoader
from file_etl.db.server import Server

# The standard's classes for the connection, the transaction, the login, the SQL itself and an interruption.
_NON_DATA_STATES = ("08", "0A", "25", "28", "3D", "40", "42", "70", "XA", "HY001")
_GENERAL_STATE = "HY000"  # of the errors that have no class of their own
_LOCK_TIMEOUT = 1205
_DATA_ERRORS = {
    1060, 1117, 1118, 1166,  # a bad or repeated column name, too many columns, or too long a row
    1300, 1366, 1411, 1441, 1918, 1977, 3854, 3988,  # a value cannot be converted
    1364, 1369, 1526, 3819,  # a default is lacking, or a view, a partition or a CHECK refuses the row
    1643, 1644,  # a SIGNAL
}  # fmt: skip
_ON_THE_NETWORK = re.compile("reading from net|writing to net|(sending to|receiving from) client", re.IGNORECASE)
_DENIALS = {1044, 1142, 1143, 1227, 1370}
_NOT_WITHIN_XA = 1399


class MySql(Server):
    parts = MySqlCatalog, MySqlDialect, MySqlLoader, MySqlExtractor
    transactional_ddl = False
    schemas_are_databases = True
    current_user = sa.literal_column("USER()")
    _is_within_xa = False

    def open(self) -> None:
        local = self.url.query.get("local_infile") != "0"
        self.url = self.url.difference_update_query(["local_infile"]).update_query_dict({"charset": "utf8mb4"})
        self.connection = self.connect(
            isolation_level="READ COMMITTED", connect_args={"sends_rows": local, "connect_timeout": CONNECT_SECONDS}
        )
        self.run(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,"
            "ERROR_FOR_DIVISION_BY_ZERO', "
            f"lock_wait_timeout = {WAIT_SECONDS}, innodb_lock_wait_timeout = {WAIT_SECONDS}"
        )
        [(takes_files, self._id)] = self.rows(sa.text("SELECT @@local_infile, CONNECTION_ID()"))
        self.takes_load_data = local and bool(takes_files)
        self.temporary_tables: set[str] = set()
        if not self.reopens_temporary_tables:
            Copies(self.connection, self.temporary_tables)

    def adapt(self, engine: sa.Engine) -> None:
        sa.event.listen(engine, "do_connect", lambda _, record, args, options: Connection(*args, **options))

    def holder_of(self, name: str) -> str | None:
        session = self.value(sa.select(sa.func.is_used_lock(self._lock_name(name))))
        query = sa.text("SELECT user, host FROM information_schema.processlist WHERE id = :id")
        for login, host in self.rows(query, {"id": session}):
            return f"session {session} of {login}, from {host}"
        return session and f"session {session}"

    def is_running_statement(self, other: sa.Connection) -> bool:
        query = sa.text("SELECT command, state FROM information_schema.processlist WHERE id = :id")
        found = other.execute(query, {"id": self._id}).first()
        return found is not None and found[0] != "Sleep" and not _ON_THE_NETWORK.match(found[1] or "")

    def is_server_refusal(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) is not None or error.args[:1] in ((1040,), (1129,), (1130,))

    def end_session(self, other: sa.Connection) -> None:
        other.exec_driver_sql(f"KILL {self._id}")

    def socket_number(self) -> int:
        return self.driver.socket_number

    @contextlib.contextmanager
    def without_queueing(self) -> Iterator[None]:
        self.run("SET lock_wait_timeout = 1")  # the least that waits at all
        try:
            yield
        except sa.exc.DBAPIError as error:
            if driver_error(error).args[:1] == (_LOCK_TIMEOUT,):
                raise InUse from None
            raise
        finally:
            if not self.connection.invalidated:
                self.run(f"SET lock_wait_timeout = {WAIT_SECONDS}")

    @property
    def reopens_temporary_tables(self) -> bool:
        return self.is_mariadb

    @property
    def is_mariadb(self) -> bool:
        return getattr(self.connection.dialect, "is_mariadb", False)

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """Also uses an XA transaction on MariaDB if commits are forbidden, as the server then refuses any commit.

        MySQL allows no temporary table in an XA transaction.
        """
        if not (self.forbids_commit and self.is_mariadb) or self._is_within_xa:
            with super().checking_transaction():
                yield
            return
        name = f"'file_etl {uuid.uuid4().hex}'"
        self.run("COMMIT")
        self.run(f"XA START {name}")
        self._is_within_xa = True
        try:
            with super().checking_transaction():
                yield
            self.run(f"XA END {name}")
            self.run(f"XA COMMIT {name} ONE PHASE")
        except BaseException:
            for step in "END", "ROLLBACK":
                with contextlib.suppress(sa.exc.SQLAlchemyError):  # the first error says more
                    self.run(f"XA {step} {name}")
            raise
        finally:
            self._is_within_xa = False

    def _lock_name(self, name: str) -> sa.ColumnElement[str]:
        """Hashes a lock's name with the database's, as locks are server-wide and names have at most 64 characters."""
        return sa.func.sha2(f"file_etl {self.url.database} {name}", 256)

    def try_lock(self, name: str) -> bool:
        return self.value(sa.select(sa.func.get_lock(self._lock_name(name), 0))) == 1

    def unlock(self, name: str) -> None:
        self.value(sa.select(sa.func.release_lock(self._lock_name(name))))

    def is_permission_error(self, error: BaseException) -> bool:
        return bool(_DENIALS & set(error.args[:1]))

    def is_data_error(self, error: BaseException) -> bool:
        state, number = getattr(error, "sqlstate", None), error.args[0] if error.args else 0
        if state is None:  # so it is not the server's
            return False
        return number in _DATA_ERRORS or not state.startswith((*_NON_DATA_STATES, _GENERAL_STATE))

    def reason(self, error: BaseException) -> str:
        if error.args[:1] == (_NOT_WITHIN_XA,):
            return "it would commit by itself, as TRUNCATE, START TRANSACTION and COMMIT do, even in a procedure."
        return without_row(str(error.args[-1])) if error.args else super().reason(error)
