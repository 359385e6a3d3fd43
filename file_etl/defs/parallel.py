"""Runs passes over several feeds at once. They run in separate processes, as Dagster deadlocks on runs in threads."""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from graphlib import TopologicalSorter
from logging.handlers import QueueHandler, QueueListener
from typing import Any

from file_etl.commands.worker import process_context
from file_etl.config.order import Needs, all_before
from file_etl.errors import Outage
from file_etl.outcome import Result, progress

_AT_ONCE = 4
_BEAT_SECONDS = 5
_SLOW_SECONDS = 5  # after which a feed no longer counts among those that run at once


def in_processes(
    work: Callable[[str], list[Result]],
    names: list[str],
    needs: Needs,
    at_most: int = 0,
    on_alive: Callable[[], object] = lambda: None,
) -> list[Result]:
    """Calls `work` for each feed in a pool of processes, and returns the results in the order of `names`.

    Beside slow feeds, the pool grows to `at_most` processes. `on_alive` is called every few seconds.
    """
    context = process_context()
    lines = context.Queue()
    listener = QueueListener(lines, *progress.handlers or [logging.StreamHandler()])
    listener.start()
    at_once = min(_AT_ONCE, max(os.cpu_count() or 0, 2))
    at_most = max(at_most, at_once)
    # Each process is a pool of its own, as one pool would fork all of its processes at once.
    latest: dict[ProcessPoolExecutor, Future[list[Result]]] = {}
    with contextlib.ExitStack() as pools:

        def start(name: str) -> Future[list[Result]]:
            pool = next((pool for pool, future in latest.items() if future.done()), None)
            pool = pool or pools.enter_context(ProcessPoolExecutor(1, context, _start_worker, (lines, progress.level)))
            latest[pool] = pool.submit(work, name)
            return latest[pool]

        try:
            done = _in_order(names, needs, start, at_once, at_most, on_alive)
            return [result for name in names for result in done[name]]
        except BrokenProcessPool:
            raise Outage("One of this command's processes was killed. The next pass finishes its work.") from None
        except BaseException as error:
            if not isinstance(error, Exception):  # Ctrl-C, or a run that is terminated in the UI
                for worker in multiprocessing.active_children():
                    worker.kill()  # which rolls its load back
            raise
        finally:
            lines.cancel_join_thread()


def _in_order(
    names: list[str],
    needs: Needs,
    start: Callable[[str], Future[list[Result]]],
    at_once: int,
    at_most: int,
    on_alive: Callable[[], object],
) -> dict[str, list[Result]]:
    """Starts each feed once the feeds that it needs have finished and there is room. Returns the results by feed."""
    sorter = TopologicalSorter({name: all_before(needs, name) & set(names) for name in names})
    sorter.prepare()
    running: dict[Future[list[Result]], tuple[str, float]] = {}
    ready: list[str] = []
    done, told = {}, time.monotonic()
    while sorter.is_active():
        ready += sorted(sorter.get_ready(), key=names.index)
        quick = sum(time.monotonic() - started < _SLOW_SECONDS for _, started in running.values())
        for _ in range(min(len(ready), at_once - quick, at_most - len(running))):
            running[start(ready[0])] = ready[0], time.monotonic()
            del ready[0]
        for future in wait(running, 1, FIRST_COMPLETED).done:
            name, _ = running.pop(future)
            done[name] = future.result()
            sorter.done(name)
        if time.monotonic() - told > _BEAT_SECONDS:
            on_alive()
            told = time.monotonic()
    return done


def _start_worker(lines: Any, level: int) -> None:
    """Sets up a worker process to ignore Ctrl-C, send progress to the queue `lines`, and exit with its parent."""

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.freeze()  # so that no connection of the parent's is closed from here
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=die_with_parent, daemon=True).start()
    lines.cancel_join_thread()
    progress.setLevel(level)
    progress.handlers = [QueueHandler(lines)]
