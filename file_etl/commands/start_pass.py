"""The start of a pass, which needs no Dagster: finds a feed's files, and decides whether they need a run."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from file_etl.commands import run
from file_etl.commands.worker import Worker
from file_etl.config.keys import Config
from file_etl.config.locations import is_url
from file_etl.engine.context import LockedFeed, lock_feed
from file_etl.errors import FileEtlError, printable
from file_etl.files import watch
from file_etl.ledger.audit import Cause
from file_etl.ledger.states import PENDING
from file_etl.monitoring import waiting
from file_etl.outcome import Result

_LISTED = 10


@dataclass
class PassStart:
    result: Result = field(default_factory=Result)
    scan: watch.FolderScan | None = None
    needs_run: bool = False
    newest_pending: int = 0  # the id of the last delivery that the run is to finish


def start_pass(locked: LockedFeed, from_cli: bool) -> PassStart:
    """Finds a feed's new files. With `from_cli`, it also does any work that needs no run."""
    started, feed = PassStart(), locked.feed
    with started.result.catching():
        scan = started.scan = run.find_files(locked, from_cli)
        started.result.problems += scan.problems
        started.result.notes += _in_the_drop_folder(locked, scan)
        pending = locked.ledger.in_states(feed.name, PENDING)
        started.newest_pending = max((delivery.id for delivery in pending), default=0)
        is_idle = from_cli and not pending and not run.has_retries(locked)
        if is_idle or not feed.enabled:  # a source may linger, or a copy be back
            run.process_files(locked)
        else:
            started.needs_run = run.has_work(locked)
    started.result.add(locked.outcome, locked.ledger)
    return started


@contextlib.contextmanager
def head_start(config: Config, name: str) -> Iterator[tuple[Result, Worker | None]]:
    """Starts to load a feed's files, so that rows flow while Dagster is imported. Its run then adopts the worker.

    Yields the result of finding the files, and the worker. If there is none, the pass is to be made in the usual way,
    which also reports whatever went wrong here. A remote folder gets no head start, as it is too slow to list twice.
    """
    started = PassStart()
    if not is_url(config.feed(name).folder):
        with contextlib.suppress(FileEtlError), lock_feed(config, name, wait=False) as locked:
            started = start_pass(locked, from_cli=True)
    if not started.needs_run:
        yield started.result, None
        return
    with contextlib.closing(Worker(config.path, name, Cause("load", run_id=str(uuid.uuid4())))) as worker:
        yield started.result, worker


def _in_the_drop_folder(locked: LockedFeed, scan: watch.FolderScan) -> list[str]:
    """Returns notes on the files that wait in the drop folder, and on stray files there."""
    name = locked.feed.name
    lines = [printable(f"{name}: {file.entry.name} waits: {file.why}.") for file in scan.waiting[:_LISTED]]
    if len(scan.waiting) > _LISTED:
        lines.append(f"{name}: {len(scan.waiting) - _LISTED:,} more wait. For all: file-etl status {name} --json")
    if strays := waiting.strays(locked.config, locked.feed, scan):
        lines.append(strays)
    return lines
