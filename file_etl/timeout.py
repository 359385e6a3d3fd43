"""Gives up on a call that may never return."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def started(call: Callable[[], T]) -> Future[T]:
    """Starts a call in a daemon thread, and returns its future. A pool's thread would keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def is_done_within(seconds: float, future: Future[T]) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True
