"""Runs passes over several feeds at once. They run in separate processes, as Dagster deadlocks on runs in threads."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from graphlib import TopologicalSorter
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from typing import Any

from file_etl.config.file import load_config
from file_etl.config.order import Needs, all_before
from file_etl.engine.dependencies import needs_in
from file_etl.errors import Outage
from file_etl.outcome import Result, progress

_AT_ONCE = 4


def run_feeds(path: Path, names: list[str]) -> list[Result]:
    """Makes one pass over each named feed, in parallel where their dependencies allow."""
    if len(names) <= 1:
        return [result for name in names for result in _one(path, name)]
    spawn = multiprocessing.get_context("spawn")
    lines = spawn.Queue()
    listener = QueueListener(lines, *progress.handlers or [logging.StreamHandler()])
    listener.start()
    workers = min(len(names), _AT_ONCE, max(os.cpu_count() or 0, 2))
    with ProcessPoolExecutor(workers, spawn, _start_worker, (lines, progress.level)) as pool:
        try:
            done = _in_order(names, needs_in(load_config(path)), lambda name: pool.submit(_one, path, name))
            return [result for name in names for result in done[name]]
        except BrokenProcessPool:
            raise Outage("One of this command's processes was killed. The next pass finishes its work.") from None
        except KeyboardInterrupt:
            for worker in multiprocessing.active_children():
                worker.kill()  # which rolls its load back
            raise
        finally:
            lines.cancel_join_thread()


def _in_order(names: list[str], needs: Needs, start: Callable[[str], Future[list[Result]]]) -> dict[str, list[Result]]:
    """Starts each feed once the feeds that it needs have finished, and returns the results by feed."""
    sorter = TopologicalSorter({name: all_before(needs, name) & set(names) for name in names})
    sorter.prepare()
    running: dict[Future[list[Result]], str] = {}
    done = {}
    while sorter.is_active():
        running |= {start(name): name for name in sorted(sorter.get_ready(), key=names.index)}
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            name = running.pop(future)
            done[name] = future.result()
            sorter.done(name)
    return done


def _start_worker(lines: Any, level: int) -> None:
    """Sets up a worker process to ignore Ctrl-C, send progress to the queue `lines`, and exit with its parent."""

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=die_with_parent, daemon=True).start()
    lines.cancel_join_thread()
    progress.setLevel(level)
    progress.addHandler(QueueHandler(lines))


def _one(path: Path, name: str) -> list[Result]:
    """Makes one pass over a feed. A FileEtlError is returned as a result, not raised."""
    from file_etl.defs.launch import run_feed  # here, so that a process that only waits imports no Dagster

    stopped = Result()
    with stopped.catching():
        return run_feed(load_config(path), name)
    return [stopped]
