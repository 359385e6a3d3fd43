"""A database server that can be asked what a session is doing, so that a silent connection is told from a slow one.

Keepalives find a machine that has gone. They miss a proxy that keeps a connection open and passes nothing.
"""

import contextlib
import socket
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import sqlalchemy as sa

from file_etl.db.connection import CONNECT_SECONDS, Database
from file_etl.db.errors import driver_error
from file_etl.timeout import is_done_within, started

T = TypeVar("T")
CHECK_SECONDS = 15.0
_LOOKS = 3  # in a row, that find the server not at work on the call that is waited for
_DRIVER_CALLS = ("do_execute", "do_executemany", "do_execute_no_params", "do_commit", "do_rollback")


class Server(Database):
    watchdog: "Watchdog"

    @abstractmethod
    def is_running_statement(self, other: sa.Connection) -> bool:
        """Asks on `other` whether the server is running a statement of this session, and not waiting for its client."""

    @abstractmethod
    def is_server_refusal(self, error: BaseException) -> bool:
        """Whether a failure to connect came from the server itself, such as "too many connections"."""

    @abstractmethod
    def end_session(self, other: sa.Connection) -> None:
        """Kills this session from the connection `other`, which frees the session's locks."""

    @abstractmethod
    def socket_number(self) -> int: ...

    def connect(self, **options: Any) -> sa.Connection:
        connection = super().connect(**options)
        self.driver: Any = connection.connection.driver_connection
        self.watchdog = Watchdog(self, connection.engine)
        return connection

    def run_user_statement(self, statement: str, parameters: Any) -> None:
        with self.watchdog.waiting():
            super().run_user_statement(statement, parameters)

    def failure(self, error: BaseException) -> str:
        if self.watchdog.has_cut:
            return "its connection went silent, and was cut. The next pass tries again."
        return super().failure(error)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.watchdog.stop()


class Watchdog:
    """Cuts a silent connection. During a long call, it asks on a second connection whether the server is working."""

    def __init__(self, server: Server, engine: sa.Engine) -> None:
        self.has_cut = False
        self._server = server
        self._engine = engine
        self._call: object | None = None  # that is being waited for
        self._stopped = threading.Event()
        self._is_asking = threading.local()
        for name in _DRIVER_CALLS:
            setattr(engine.dialect, name, self._watched(getattr(engine.dialect, name)))
        started(self._watch)

    def _watched(self, call: Callable[..., T]) -> Callable[..., T]:
        def watched(*args: Any, **options: Any) -> T:
            with contextlib.nullcontext() if hasattr(self._is_asking, "is_so") else self.waiting():
                return call(*args, **options)

        return watched

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks the block as a wait for the server, which the watchdog checks on."""
        self._call = object()
        try:
            yield
        finally:
            self._call = None

    def unwatched(self, items: Iterable[T]) -> Iterator[T]:
        """Yields the items within `waiting`, without counting the time to produce each as a wait for the server."""
        self._call = None
        for item in items:
            self._call = object()
            yield item
            self._call = None
        self._call = object()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        call, silent_looks = None, 0
        while not self._stopped.wait(CHECK_SECONDS):
            is_same = self._call is not None and self._call is call
            call = self._call
            silent_looks = silent_looks + 1 if is_same and not self._ask(self._server.is_running_statement) else 0
            if silent_looks == _LOOKS and self._call is call:
                self._cut()
                return

    def _ask(self, question: Callable[[sa.Connection], bool | None]) -> bool:
        """Runs `question` on a second connection. A refusal by the server counts as True, and silence as False."""

        def ask() -> bool:
            self._is_asking.is_so = True
            try:
                with self._engine.connect() as other:
                    return bool(question(other))
            except sa.exc.DBAPIError as error:
                return self._server.is_server_refusal(driver_error(error))

        answer = started(ask)
        return is_done_within(CONNECT_SECONDS, answer) and answer.result()

    def _cut(self) -> None:
        self.has_cut = True
        line = socket.socket(fileno=socket.dup(self._server.socket_number()))
        self._ask(self._server.end_session)
        with line, contextlib.suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)
