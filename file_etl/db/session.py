"""One connection to the database: its locks and its transactions."""

import contextlib
import itertools
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from file_etl.errors import Outage, Refused, counted, explained, printable, unexpanded

T = TypeVar("T")
Right = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER"]
IS_LEDGER = "file_etl ledger"  # in the info of a table of the ledger
_SHOWN_LINES = 10
WAIT_SECONDS = 30  # for a lock that another application holds
_QUIET_SECONDS = 2  # for which a wait is not worth a word
_PAUSE_SECONDS = 1.5


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """The default keeps a list of parameters well below SQL Server's 2,100."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def spelled(name: str, known: Sequence[str]) -> str | None:
    """The name as it is among the known ones or, failing that, in another case."""
    return name if name in known else next((other for other in known if other.lower() == name.lower()), None)


def driver_error(error: BaseException) -> BaseException:
    return getattr(error, "orig", None) or error


class Change(NamedTuple):
    """A statement that readies a table. A load runs it, or else `ddl` prints it for an owner to run."""

    right: Right  # that it takes
    table: sa.Table
    statement: str  # as the driver is given it


class Busy(Outage):
    """Raised in place of waiting, to a caller that asked not to."""


class InUse(Outage):
    def __init__(self) -> None:
        super().__init__("A table is to be altered, but another session goes on using it. The next pass tries again.")


class BrokenTransaction(Outage):
    def __init__(self) -> None:
        super().__init__(
            "The database ended a transaction before its time, and its driver did not say so. "
            "Nothing of it was recorded, and the next pass tries again."
        )


class Session(ABC):
    """It holds the locks and does the writing, so whoever loses a lock can no longer write."""

    transactional_ddl = True
    schemas_are_databases = False  # so the others on the server have nothing to do with this one
    statement_end = ";"  # in a script
    current_user: sa.ColumnElement[Any] = sa.func.session_user()
    connection: sa.Connection

    def __init__(
        self, url: sa.URL, wait: bool = True, ledger_schema: str | None = None, read_only: bool = False
    ) -> None:
        """One that only looks rolls every transaction back."""
        self.url = url
        self.wait = wait
        self.ledger_schema = ledger_schema
        self.read_only = read_only
        self.in_transaction = False
        self.after_rollback: list[Callable[[], object]] = []  # for those who remember what they have read
        self._savepoints = itertools.count()

    # What differs between databases

    @abstractmethod
    def open(self) -> None:
        """Sets `connection`."""

    @abstractmethod
    def try_lock(self, name: str) -> bool:
        """Takes a lock that lasts until `unlock`, or until its holder closes or dies."""

    @abstractmethod
    def unlock(self, name: str) -> None: ...

    @abstractmethod
    def moving(self, table: sa.Table, destination: str) -> str:
        """The statement that moves a table, with its rows and indexes, to another schema."""

    @abstractmethod
    def is_permission_error(self, error: BaseException) -> bool:
        """Whether a driver's error is for want of a right."""

    def holder_of(self, name: str) -> str | None:
        """Who has a lock, as far as the login can see."""
        return None

    def without_queueing(self) -> contextlib.AbstractContextManager[None]:
        """A statement within it soon raises InUse in place of waiting for a table, and leaves the transaction whole."""
        return contextlib.nullcontext()

    def adapt(self, engine: sa.Engine) -> None:  # noqa: B027  only some drivers need it
        """Called before the engine connects."""

    def schemas_with(self, table: str) -> list[str]:
        query = sa.text("SELECT TABLE_SCHEMA FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME = :table")
        return [name for (name,) in self.rows(query, {"table": table})]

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

    def close(self) -> None:
        self.connection.close()

    # Connecting and locking

    def connect(self, **options: Any) -> sa.Connection:
        engine = sa.create_engine(self.url, poolclass=sa.NullPool, hide_parameters=True, **options)
        self.adapt(engine)
        connection = engine.connect()
        # Not schema_translate_map, which would name the default schema where the server is to search for the table.
        connection.dialect.identifier_preparer.schema_for_object = self.schema_of
        return connection

    @cached_property
    def user(self) -> str | None:
        return self.value(sa.select(self.current_user))

    def lock(self, name: str, wait: bool | None = None, timeout: float = math.inf) -> None:
        """Raises Busy if it is not to wait, or has waited for `timeout` seconds."""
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
        return printable(f"{name[0].upper()}{name[1:]} is held by {self.holder_of(name) or 'another process'}")

    # Statements

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def run(self, sql: str) -> None:
        """Sends a statement that has no parameters and no result."""
        self.connection.exec_driver_sql(sql)

    def write(self, statement: sa.Executable) -> int:
        """Returns the number of rows that the statement wrote."""
        return self.execute(statement.execution_options(preserve_rowcount=True)).rowcount

    def rows(self, statement: sa.Executable, parameters: Any = None) -> Sequence[Any]:
        """Reads without leaving a transaction open."""
        rows = self.execute(statement, parameters).all()
        if not self.in_transaction:
            self.connection.commit()
        return rows

    def value(self, statement: sa.Executable) -> Any:
        rows = self.rows(statement)
        return rows[0][0] if rows else None

    def count(self, source: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> int:
        return self.value(sa.select(sa.func.count()).select_from(source).where(*conditions))

    def failure(self, error: BaseException) -> str:
        """A driver's error as a message. If a right is missing, it gives the statement that needs it."""
        statement = getattr(error, "statement", None)
        if statement and self.is_permission_error(driver_error(error)):
            return (
                f"{explained(error).rstrip('.')}. Its login lacks a right for:\n{self.as_script(unexpanded(statement))}"
            )
        return explained(error)

    # Changes

    def make(self, changes: Sequence[Change]) -> None:
        assert not self.read_only
        for at, change in enumerate(changes):
            try:
                self.retry_while_in_use(partial(self.run, change.statement))
            except sa.exc.DBAPIError as error:
                if not self.is_permission_error(driver_error(error)):
                    raise
                wanted = self.request_to_owner(changes if self.transactional_ddl else changes[at:])
                raise Refused(f"The database's login lacks a right: {explained(error).rstrip('.')}. {wanted}") from None

    def retry_while_in_use(self, alter: Callable[[], object]) -> None:
        """While DDL waits for one long reader, all other readers queue behind it. So it tries now and then instead."""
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

    def request_to_owner(self, changes: Sequence[Change]) -> str:
        lines: list[str] = []
        for change in changes:
            if sum(len(text.splitlines()) for text in lines) < _SHOWN_LINES:
                lines.append(self.as_script(change.statement))
        if more := changes[len(lines) :]:
            lines.append(f"and {counted(len(more), 'more statement')}.")
        return "\n".join(["Have an owner run this, or all that `file-etl ddl` prints:", *lines])

    def as_script(self, statement: str) -> str:
        """A statement as a person would give it to the database's own client."""
        plain = statement.replace("%%", "%") if self.uses_percent_parameters else statement
        return plain.strip().replace(" \n", "\n").replace("\n\t", "\n    ") + self.statement_end

    @property
    def uses_percent_parameters(self) -> bool:
        """Whether the driver writes a parameter as %s, so that any other percent sign must be doubled."""
        return self.connection.dialect.paramstyle != "qmark"

    # Names

    @property
    def default_schema(self) -> str:
        return self.connection.dialect.default_schema_name or ""

    def quote(self, name: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def schema_of(self, table: Any, /) -> Any:
        """The ledger's tables name none, as the config says where they are."""
        return self.ledger_schema if getattr(table, "info", {}).get(IS_LEDGER) else table.schema

    def name_of(self, table: sa.Table) -> str:
        return ".".join(self.quote(part) for part in (self.schema_of(table), table.name) if part)

    def spelled_schema(self, name: str) -> str | None:
        """As the database spells it, or None if it has no such schema."""
        return spelled(name, sa.inspect(self.connection).get_schema_names())

    def creating_schema(self, name: str) -> str:
        return f"CREATE SCHEMA {self.quote(name)}"

    def refuse_missing_schema(self, name: str, place: str) -> None:
        """A schema is never made unasked, as its name may be mistyped."""
        if not self.spelled_schema(name):
            statement = self.as_script(self.creating_schema(name))
            raise Refused(f"{place}: there is no schema {name} that this login can see. To make it: {statement}")

    def sql(self, element: Any) -> str:
        return str(element.compile(dialect=self.connection.dialect))

    def sql_with_values(self, statement: sa.ClauseElement) -> str:
        return str(statement.compile(dialect=self.connection.dialect, compile_kwargs={"literal_binds": True}))

    # Transactions

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Commits when the block ends, once it is proved whole. Within another transaction it is part of that one."""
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

    def _roll_back(self) -> None:
        for forget in self.after_rollback:
            forget()
        with contextlib.suppress(sa.exc.DBAPIError):  # the first error says more
            self.connection.rollback()
