"""One connection to a database: its locks, its transactions and its errors."""

import contextlib
import itertools
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from file_etl.db.catalog import Catalog
from file_etl.db.dialect import Dialect
from file_etl.db.errors import BrokenTransaction, Busy, ConcurrentWrite, InUse, RowsRefused, driver_error
from file_etl.db.extractor import Extractor
from file_etl.db.loader import Loader
from file_etl.db.statements import Change
from file_etl.errors import BadFile, Refused, explained, printable, private, unexpanded

T = TypeVar("T")
WAIT_SECONDS = 30  # for a lock that another application holds
_QUIET_SECONDS = 2  # for which a wait is not worth a word
_PAUSE_SECONDS = 1.5
CONNECT_SECONDS = 10
_ATTEMPTS = 5


class _SchemaChange(Exception):
    def __init__(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        self.change = change
        self.undo = undo


class Database(ABC):
    """One connection, which both holds the locks and writes, so a process that loses a lock can no longer write.

    All else that differs between databases is in its `catalog`, `dialect`, `loader` and `extractor`.
    """

    transactional_ddl = True
    schemas_are_databases = False  # so the others on the server have nothing to do with this one
    current_user: sa.ColumnElement[Any] = sa.func.session_user()
    connection: sa.Connection
    parts: tuple[type[Catalog], type[Dialect], type[Loader], type[Extractor]]
    forbids_commit = False  # users' statements run in its transactions, and must not commit them

    def __init__(
        self, url: sa.URL, wait: bool = True, ledger_schema: str | None = None, read_only: bool = False
    ) -> None:
        """A connection that is `read_only` rolls every transaction back, and locks no rows."""
        catalog, dialect, loader, extractor = self.parts
        self.dialect = dialect(self)
        self.catalog, self.loader, self.extractor = catalog(self), loader(self), extractor(self)
        self.url = url
        self.wait = wait
        self.ledger_schema = ledger_schema
        self.read_only = read_only
        self.in_transaction = False
        self.after_rollback: list[Callable[[], object]] = []  # for those who remember what they have read
        self.transaction_cache: dict[object, Any] = {}  # is emptied when a transaction ends
        self._savepoints = itertools.count()

    @abstractmethod
    def open(self) -> None:
        """Connects to the database, and sets `connection`."""

    @abstractmethod
    def try_lock(self, name: str) -> bool:
        """Takes a named lock if it is free, and says whether it did. The lock lasts until `unlock`, close or death."""

    @abstractmethod
    def unlock(self, name: str) -> None: ...

    @abstractmethod
    def is_permission_error(self, error: BaseException) -> bool:
        """Whether a driver's error means that the login lacks a right."""

    def holder_of(self, name: str) -> str | None:
        """Describes who holds a lock, or returns None if the login cannot see that."""
        return None

    def without_queueing(self) -> contextlib.AbstractContextManager[None]:
        """Makes the block's statements soon raise InUse instead of waiting for a table. The transaction survives."""
        return contextlib.nullcontext()

    def adapt(self, engine: sa.Engine) -> None:
        """Adjusts the engine before it connects."""

    def begin(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def checking_transaction(self) -> Iterator[None]:
        """Raises BrokenTransaction unless the block ends in the transaction that it began in.

        A driver can swallow the server's rollback and begin anew. A savepoint does not outlive that.
        """
        name = f"file_etl_{next(self._savepoints)}"
        self.run(f"SAVEPOINT {name}")
        yield
        try:
            self.run(f"RELEASE SAVEPOINT {name}")
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated:
                raise
            raise BrokenTransaction from None

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[Callable[[], None]]:
        """Yields a function that undoes what the block has done so far, even after an error."""
        name = f"file_etl_{next(self._savepoints)}"
        self.run(f"SAVEPOINT {name}")
        yield lambda: self.run(f"ROLLBACK TO SAVEPOINT {name}")
        self.run(f"RELEASE SAVEPOINT {name}")

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Undoes the block's writes if it raises, so that the transaction can go on."""
        with self.savepoint() as undo:
            try:
                yield
            except Exception:
                with contextlib.suppress(*self.errors):  # the transaction has ended, which its own check finds
                    undo()
                raise

    def close(self) -> None:
        self.connection.close()

    def connect(self, **options: Any) -> sa.Connection:
        engine = sa.create_engine(self.url, poolclass=sa.NullPool, hide_parameters=True, **options)
        self.adapt(engine)
        connection = engine.connect()
        # Not schema_translate_map, which would name the default schema where the server is to search for the table.
        connection.dialect.identifier_preparer.schema_for_object = self.dialect.schema_of
        return connection

    @cached_property
    def user(self) -> str | None:
        return self.value(sa.select(self.current_user))

    def lock(self, name: str, wait: bool | None = None, timeout: float = math.inf) -> None:
        """Takes a named lock. Raises Busy if the lock is held and waiting is off, or after `timeout` seconds."""
        started, has_said = time.monotonic(), False
        while not self.try_lock(name):
            waited = time.monotonic() - started
            if not (self.wait if wait is None else wait) or waited > timeout:
                raise Busy(f"{self.about_lock(name)}.")
            if waited > _QUIET_SECONDS and not has_said:
                logging.getLogger("file_etl.progress").warning("%s. Waiting for it.", self.about_lock(name))
                has_said = True
            time.sleep(0.05)

    def about_lock(self, name: str) -> str:
        """Returns a message that says who holds a lock."""
        return printable(f"{name[0].upper()}{name[1:]} is held by {self.holder_of(name) or 'another process'}")

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def run(self, sql: str) -> None:
        """Sends a statement that has no parameters and no result."""
        self.connection.exec_driver_sql(sql)

    def write(self, statement: sa.Executable) -> int:
        """Runs a statement, and returns the number of rows that it wrote."""
        return self.execute(statement.execution_options(preserve_rowcount=True)).rowcount

    def rows(self, statement: sa.Executable, parameters: Any = None) -> Sequence[Any]:
        """Returns all rows of a query, without leaving a new transaction open."""
        rows = self.execute(statement, parameters).all()
        if not self.in_transaction:
            self.connection.commit()
        return rows

    def value(self, statement: sa.Executable) -> Any:
        """Returns the first value of a query's first row, or None if there is no row."""
        rows = self.rows(statement)
        return rows[0][0] if rows else None

    def count(self, source: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> int:
        return self.value(sa.select(sa.func.count()).select_from(source).where(*conditions))

    def failure(self, error: BaseException) -> str:
        """Returns a driver's error as a message. If a right is missing, the message quotes the failed statement."""
        statement = getattr(error, "statement", None)
        if statement and self.is_permission_error(driver_error(error)):
            script = self.dialect.as_script(unexpanded(statement))
            return f"{explained(error).rstrip('.')}. Its login lacks a right for:\n{script}"
        return explained(error)

    def apply_changes(self, changes: Sequence[Change]) -> None:
        """Runs each change's statement. If the login lacks a right, raises Refused with the SQL for an owner to run."""
        assert not self.read_only
        for at, change in enumerate(changes):
            try:
                self.retry_while_in_use(partial(self.run, change.statement))
            except sa.exc.DBAPIError as error:
                if not self.is_permission_error(driver_error(error)):
                    raise
                wanted = self.dialect.request_to_owner(changes if self.transactional_ddl else changes[at:])
                raise Refused(f"The database's login lacks a right: {explained(error).rstrip('.')}. {wanted}") from None

    def retry_while_in_use(self, alter: Callable[[], object]) -> None:
        """Calls `alter`, and retries for up to WAIT_SECONDS while its table is in use.

        DDL must not simply wait for a long reader, as all other readers would queue behind it.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                with self.without_queueing():
                    alter()
                return
            except InUse:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    @property
    def default_schema(self) -> str:
        return self.connection.dialect.default_schema_name or ""

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Runs the block in a transaction, checks that it is unbroken, and commits. A nested one joins the outer."""
        return self._transaction(self.checking_transaction)

    def schema_change(self) -> contextlib.AbstractContextManager[None]:
        """A transaction for DDL. Where DDL commits by itself, each statement must be safe to repeat."""
        return self.transaction() if self.transactional_ddl else self._transaction(contextlib.nullcontext)

    @contextlib.contextmanager
    def _transaction(self, proof: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
        if self.in_transaction:
            yield
            return
        with self.begin():
            self.in_transaction = True
            try:
                with proof():
                    yield
                if self.read_only:
                    self._roll_back()
                else:
                    self.connection.commit()
            except BaseException:
                self._roll_back()
                raise
            finally:
                self.in_transaction = False
                self.transaction_cache.clear()

    def _roll_back(self) -> None:
        for forget in self.after_rollback:
            forget()
        with contextlib.suppress(sa.exc.DBAPIError):  # the first error says more
            self.connection.rollback()

    @property
    def is_absent(self) -> bool:
        """Whether the database does not exist yet, so that opening it would create it."""
        return False

    @abstractmethod
    def is_data_error(self, error: BaseException) -> bool:
        """Whether a driver's error is of a kind that a row's values cause. Any other holds the feed up.

        A file fails only if the error then happens a second time.
        """

    def has_lost_connection(self, error: BaseException) -> bool:
        """Whether the connection has ended, as after this error of a statement that was sent by the driver itself."""
        own: Any = self.connection.invalidated or self.connection.connection.dbapi_connection
        return own is True or self.connection.dialect.is_disconnect(cast(Any, error), own, None)

    def reason(self, error: BaseException) -> str:
        """Returns a driver's error in the server's words, without the row's position in the data that was sent."""
        return explained(error)

    def run_user_statement(self, statement: str, parameters: Sequence[object]) -> None:
        """Runs a user's statement and reads all its result sets, as an error after a result is raised only then."""
        with contextlib.closing(self.connection.connection.cursor()) as cursor:
            cursor.execute(statement, parameters)
            while hasattr(cursor, "nextset") and cursor.nextset():
                pass

    @contextlib.contextmanager
    def forbidding_commit(self, forbids_commit: bool) -> Iterator[None]:
        self.forbids_commit = forbids_commit
        try:
            yield
        finally:
            self.forbids_commit = False

    def atomically(self, work: Callable[[], T]) -> T:
        """Runs work in one transaction, and perhaps more than once. If the database refuses rows, it raises BadFile.

        Where a schema change would commit, the work is rolled back, the change made, and the work started again.
        If the file then fails, the change is taken back by hand.
        """
        if self.in_transaction:
            return work()
        made: list[_SchemaChange] = []
        attempts = 0
        try:
            while True:
                try:
                    with self.as_file_error(), self.transaction():
                        return work()
                except _SchemaChange as needed:
                    made.append(needed)
                    with self.as_file_error(), self.schema_change():
                        needed.change()
                except ConcurrentWrite:
                    if (attempts := attempts + 1) == _ATTEMPTS:
                        raise
        except BadFile:
            for change in reversed(made):
                with self.schema_change():
                    change.undo()
            raise

    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What a statement may raise, through SQLAlchemy or straight from the driver."""
        return sa.exc.DBAPIError, self.connection.dialect.loaded_dbapi.Error

    @contextlib.contextmanager
    def as_file_error(self, what: str = "the database refused the rows") -> Iterator[None]:
        """Turns a driver's data error within the block into RowsRefused, whose message starts with `what`."""
        try:
            yield
        except self.errors as error:
            if self.is_data_error(driver_error(error)):
                raise RowsRefused(f"{what}: {private(self.reason(driver_error(error)))}") from None
            raise

    def refusal_of(self, work: Callable[[], object]) -> RowsRefused | None:
        """Runs `work` in a savepoint. If the database refuses its rows, undoes only that work and returns the error."""
        with self.savepoint() as undo:
            try:
                with self.as_file_error("the database refused it"):
                    work()
            except RowsRefused as refusal:
                try:
                    undo()
                except self.errors:  # a trigger has rolled the whole transaction back
                    raise BadFile(str(refusal)) from None
                return refusal
        return None

    def change_schema(self, change: Callable[[], object], undo: Callable[[], object]) -> None:
        """Makes a change that the work within `atomically` needs."""
        if not self.transactional_ddl:
            raise _SchemaChange(change, undo)
        change()
