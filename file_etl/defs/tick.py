"""A tick, for a sensor and for `file-etl run`: starts a pass, updates Dagster, and says when to look again."""

from dataclasses import dataclass, field
from datetime import timedelta

import dagster as dg

from file_etl.commands.start_pass import start_pass
from file_etl.config.keys import Config
from file_etl.db.errors import Busy
from file_etl.defs import workarounds
from file_etl.defs.partitions import has_backlog
from file_etl.defs.show import BACKLOG, show, show_busy, show_outage
from file_etl.engine.context import LockedFeed, lock_feed
from file_etl.errors import FileEtlError
from file_etl.files import watch
from file_etl.files.sources import awaits_recheck
from file_etl.ledger import where
from file_etl.ledger.delivery import now
from file_etl.ledger.states import PENDING
from file_etl.monitoring import attention, checks
from file_etl.monitoring.lateness import seconds_to_next_due
from file_etl.outcome import Result

_BACKLOG_A_TICK = 100
SLOW_SECONDS = 30  # between ticks of a feed that waits for something other than time
_LIVELY_SECONDS = 120


@dataclass
class Tick:
    """What a tick found, and when the next one is due."""

    result: Result = field(default_factory=Result)
    needs_run: bool = False
    newest_pending: int = 0  # the id of the last delivery that the run is to finish
    has_live_run: bool = False
    is_busy: bool = False  # another process has the feed
    next_tick_seconds: float = (
        0  # the seconds after which it is worth looking again, though nothing has been seen to change
    )


def tick(config: Config, name: str, instance: dg.DagsterInstance, from_cli: bool = False) -> Tick:
    """Locks a feed, finds its new files, and decides whether it needs a run.

    With `from_cli`, the tick waits for the feed's lock, and itself does any work that needs no run.
    """
    ticked = Tick()
    feed = config.feed(name)
    try:
        with lock_feed(config, name, wait=from_cli, is_pass=True) as locked:
            _tick(locked, instance, from_cli, ticked)
    except Busy as busy:
        ticked = Tick(is_busy=True)
        ticked.result.fail(busy)
        if from_cli:
            show_busy(config, feed, instance)
    except FileEtlError as error:
        ticked = Tick(next_tick_seconds=SLOW_SECONDS)
        ticked.result.fail(error)
        show_outage(config, feed, instance, str(error))
    return ticked


def _tick(locked: LockedFeed, instance: dg.DagsterInstance, from_cli: bool, ticked: Tick) -> None:
    ticked.has_live_run = bool(workarounds.live_runs(instance, locked.feed))
    started = start_pass(locked, from_cli)
    ticked.result, ticked.needs_run, ticked.newest_pending = started.result, started.needs_run, started.newest_pending
    if from_cli and ticked.needs_run:
        return  # the run starts at once, and shows
    found = show(
        locked,
        instance,
        None,
        started.scan if locked.feed.enabled else None,
        backlog=BACKLOG if from_cli else _BACKLOG_A_TICK,
    )
    ticked.result.notes += attention.reminders(found)
    ticked.next_tick_seconds = _next_tick_seconds(locked, ticked, started.scan, found)


def _next_tick_seconds(
    locked: LockedFeed, ticked: Tick, scan: watch.FolderScan | None, found: checks.Findings
) -> float:
    """Returns the seconds until the feed needs another tick, even if nothing is seen to change."""
    feed, ledger = locked.feed, locked.ledger
    waiting = scan.waiting if scan else []
    is_lively = ledger.newest(feed.name, PENDING, where.found_since(now() - timedelta(seconds=_LIVELY_SECONDS)))
    is_settling = any(feed.settle - SLOW_SECONDS < file.seconds < feed.settle + _LIVELY_SECONDS for file in waiting)
    if found[checks.HELD_UP]:
        return SLOW_SECONDS
    if ticked.needs_run or ticked.has_live_run or is_lively or is_settling or has_backlog(locked):
        return 0
    if waiting or ticked.newest_pending or found.get(checks.UNSENT) or awaits_recheck(locked):
        return SLOW_SECONDS
    return seconds_to_next_due(feed)
