"""One connection to the database: its locks and its transactions."""

import contextlib
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from file_etl.errors import Outage

T = TypeVar("T")


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """The default keeps a list of parameters well below SQL Server's 2,100."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


class Busy(Outage):
    """Raised in place of waiting, to a caller that asked not to."""


class BrokenTransaction(Outage):
    def __init__(self) -> None:
        super().__init__(
            "The database ended a transaction before its time, and its driver did not say so. "
            "Nothing of it was recorded, and the next pass tries again."
        )


class Session(ABC):
    """It holds the locks and does the writing, so whoever loses a lock can no longer write."""

    transactional_ddl = True
    connection: sa.Connection

    def __init__(self, url: sa.URL, wait: bool = True) -> None:
        self.url = url
        self.wait = wait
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
    def move_table(self, table: sa.Table, schema: str) -> None:
        """Moves a table, with its rows and indexes, to another schema in one step."""

    def begin(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def proving_whole(self) -> Iterator[None]:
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
        return sa.create_engine(self.url, poolclass=sa.NullPool, hide_parameters=True, **options).connect()

    def lock(self, name: str, wait: bool | None = None) -> None:
        while not self.try_lock(name):
            if not (self.wait if wait is None else wait):
                raise Busy(f"Another process is at work on {name}.")
            time.sleep(0.05)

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

    # Names

    @property
    def default_schema(self) -> str:
        return self.connection.dialect.default_schema_name or ""

    def quote(self, name: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def name_of(self, table: sa.Table) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part)

    def sql(self, element: Any) -> str:
        return str(element.compile(dialect=self.connection.dialect))

    # Transactions

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Commits when the block ends, once it is proved whole. Within another transaction it is part of that one."""
        return self._transaction(self.proving_whole)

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
