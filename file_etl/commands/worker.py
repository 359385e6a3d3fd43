"""Processes a feed's files in a child process, so that a file that crashes its reader fails alone.

Only the parent process counts the crashes, and only in memory. So killing both processes counts as no crash.
"""

import collections
import gc
import importlib
import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from file_etl.commands import run
from file_etl.config.last_good import running_config
from file_etl.engine.context import lock_feed
from file_etl.errors import BadFile, FileEtlError, Outage, private, withholding
from file_etl.ledger.audit import Cause
from file_etl.ledger.delivery import Delivery
from file_etl.outcome import Outcome, progress
from file_etl.reading.transform import timeout_seconds

DEATHS = 3
_BEAT_SECONDS = 5
_GRACE_SECONDS = 30  # beyond a transform's own limit


class _News(NamedTuple):
    """A message from the worker to its parent. An empty message is a heartbeat."""

    line: tuple[int, str] | None = None  # of progress, with its level
    outcome: Outcome | None = None  # since the last news
    file_id: int | None = None  # with an outcome: the file that it turns to now, if any
    error: FileEtlError | None = None
    death: str | None = None  # by an exception that nobody expected
    is_last: bool = False


def process_context() -> Any:
    """Returns the way to start a worker. A fork shares the imports, but only Linux has one that is safe."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    importlib.import_module("pandas")  # Arrow imports it on first use, which each fork would do again
    return multiprocessing.get_context("fork")


class Worker:
    """A child process that runs `process_files`. It starts at once. Call `finish`, and in any case `close`."""

    def __init__(self, path: Path, feed: str, cause: Cause) -> None:
        self.path = path
        self.feed = feed
        self.cause = cause
        self.outcome = Outcome()  # so far, even if `finish` raises
        self._deadly: dict[int, str] = {}  # why each file that keeps killing the process is to fail
        self._start()

    def _start(self) -> None:
        context = process_context()
        self._file_id: int | None = None  # that the process is reading
        self._line, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_work, args=(theirs, self.path, self.feed, self.cause, self._deadly))
        if multiprocessing.current_process().daemon:  # as Celery's workers are, which could then have no child
            multiprocessing.current_process().daemon = False
        with theirs:
            self._process.start()

    def close(self) -> None:
        self._process.kill()  # which rolls a load back, if this process is being interrupted
        self._process.join()
        self._line.close()

    def finish(self, on_alive: Callable[[], object]) -> None:
        """Waits for the process, and restarts it if it dies. Calls `on_alive` every few seconds."""
        deaths: collections.Counter[int | None] = collections.Counter()
        while how := self._listen(on_alive):
            file_id = self._file_id
            deaths[file_id] += 1
            if deaths[file_id] > DEATHS or (deaths[file_id] == DEATHS and file_id is None):
                raise Outage(f"{self.feed}: its worker died {DEATHS} times, of no one file. The last time, it {how}.")
            if deaths[file_id] == DEATHS and file_id is not None:
                self._deadly[file_id] = f"the process that read it died {DEATHS} times. The last time, it {how}."
            self.close()
            self._start()

    def _listen(self, on_alive: Callable[[], object]) -> str | None:
        """Handles the worker's messages until it ends or falls silent. Returns how it died, or None if it finished."""
        line, worker = self._line, self._process
        heard = told = time.monotonic()
        while True:
            if time.monotonic() - told > _BEAT_SECONDS:
                on_alive()
                told = time.monotonic()
            if line.poll(1):
                try:
                    news: _News = line.recv()
                except (EOFError, OSError):
                    worker.join()
                    return _death(worker.exitcode)
                heard = time.monotonic()
                self._take(news)
                if news.is_last:
                    return news.death
            elif not worker.is_alive() and not line.poll():  # a child of its own may hold the pipe open
                return _death(worker.exitcode)
            elif (silence := time.monotonic() - heard) > timeout_seconds() + _GRACE_SECONDS:
                return f"was ended after {silence:.0f} s without a sign of life"

    def _take(self, news: _News) -> None:
        if news.line:
            progress.log(news.line[0], "%s", news.line[1])
        if news.outcome is not None:
            self.outcome.add(news.outcome)
        if news.outcome is not None and not news.is_last:
            self._file_id = news.file_id
        if news.error:
            raise news.error


def _death(status: int) -> str:
    """Describes how a process ended, from its exit status."""
    if status >= 0:
        return f"exited with status {status}"
    name = signal.strsignal(-status) or "an unknown signal"
    hint = ", as happens when memory runs out" if -status == getattr(signal, "SIGKILL", None) else ""
    return f"was ended by signal {-status} ({name}){hint}"


# In the worker


@dataclass
class _Reporter:
    """Sends the worker's progress and outcome to the parent process."""

    line: Connection
    deadly: dict[int, str]
    outcome: Outcome = field(default_factory=Outcome)
    _sent: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # of each part of the outcome
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, news: _News) -> None:
        with self._lock:
            self.line.send(news)

    def before(self, delivery: Delivery | None) -> None:
        """Tells the parent which file is next. Raises BadFile if that file has killed too many workers."""
        self.send(_News(outcome=self.unsent(), file_id=delivery.id if delivery else None))
        if delivery and delivery.id in self.deadly:
            raise BadFile(self.deadly[delivery.id])

    def unsent(self) -> Outcome:
        """Returns the part of the outcome that is new since the last call."""
        whole = self.outcome
        touched, failures, problems, notes = self._sent
        self._sent = [len(whole.touched), len(whole.failures), len(whole.problems), len(whole.notes)]
        return Outcome(
            dict(itertools.islice(whole.touched.items(), touched, None)),
            dict(itertools.islice(whole.failures.items(), failures, None)),
            whole.problems[problems:],
            whole.notes[notes:],
        )

    def beat(self) -> None:
        """Sends a heartbeat every few seconds, and ends this process when its parent ends."""
        parent = multiprocessing.parent_process()
        assert parent
        while parent.is_alive():
            self.send(_News())
            parent.join(_BEAT_SECONDS)
        os._exit(1)


class _Relay(logging.Handler):
    """Forwards the worker's log records to the parent process."""

    def __init__(self, reporter: _Reporter) -> None:
        super().__init__()
        self.reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        self.reporter.send(_News(line=(record.levelno, record.getMessage())))


def _work(line: Connection, path: Path, feed: str, cause: Cause, deadly: dict[int, str]) -> None:
    """Runs in the worker: locks the feed, processes its files, and sends the result to the parent."""
    gc.freeze()  # so that no connection of the parent's is closed from here
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    reporter = _Reporter(line, deadly)
    progress.handlers, progress.propagate = [_Relay(reporter)], False
    threading.Thread(target=reporter.beat, daemon=True).start()
    error, death, is_private = None, None, False
    try:
        config = running_config(path)
        is_private = not config.feed(feed).preview
        with lock_feed(config, feed, cause) as locked:
            reporter.outcome = locked.outcome
            run.process_files(locked, reporter.before)
    except FileEtlError as raised:
        error = (FileEtlError if raised.exit_status == 1 else type(raised))(str(raised))
    except Exception as raised:
        place = traceback.extract_tb(raised.__traceback__)[-1]
        with withholding(is_private):
            death = f"raised {type(raised).__name__}: {private(raised)}, at {place.filename} line {place.lineno}"
    reporter.send(_News(outcome=reporter.unsent(), error=error, death=death, is_last=True))
