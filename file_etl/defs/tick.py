"""The front door of a pass, for a sensor and for `file-etl run` alike: look, and say whether a run is to finish it."""

from dataclasses import dataclass, field
from datetime import timedelta

import dagster as dg

from file_etl.commands import run
from file_etl.config.keys import Config
from file_etl.db.session import Busy
from file_etl.defs import workarounds
from file_etl.defs.partitions import has_backlog
from file_etl.defs.show import BACKLOG, show, show_busy, show_outage
from file_etl.engine.context import LockedFeed, lock_feed
from file_etl.errors import FileEtlError, printable
from file_etl.files import watch
from file_etl.files.sources import awaits_recheck
from file_etl.ledger import where
from file_etl.ledger.delivery import now
from file_etl.ledger.states import PENDING
from file_etl.monitoring import attention
from file_etl.monitoring.lateness import seconds_to_next_due
from file_etl.outcome import Result

_LISTED = 10
_BACKLOG_A_TICK = 100
SLOW_SECONDS = 30  # between looks at a feed that waits for something else than time
_LIVELY_SECONDS = 120


@dataclass
class Tick:
    result: Result = field(default_factory=Result)
    needs_run: bool = False
    newest_pending: int = 0  # the id of the last delivery that the run is to finish
    has_live_run: bool = False
    is_busy: bool = False  # another process has the feed
    next_look: float = 0  # the seconds after which it is worth looking again, though nothing has been seen to change


def tick(config: Config, name: str, instance: dg.DagsterInstance, patient: bool = False) -> Tick:
    """A patient tick is a command's: it waits its turn, and does itself what needs no run."""
    looked = Tick()
    feed = config.feed(name)
    try:
        with lock_feed(config, name, wait=patient, is_pass=True) as locked:
            _look(locked, instance, patient, looked)
    except Busy as busy:
        looked = Tick(is_busy=True)
        looked.result.fail(busy)
        if patient:
            show_busy(config, feed, instance)
    except FileEtlError as error:
        looked = Tick(next_look=SLOW_SECONDS)
        looked.result.fail(error)
        show_outage(config, feed, instance, str(error))
    return looked


def _look(locked: LockedFeed, instance: dg.DagsterInstance, patient: bool, looked: Tick) -> None:
    feed, result, survey = locked.feed, looked.result, None
    looked.has_live_run = bool(workarounds.live_runs(instance, feed))
    with result.catching():
        survey = run.look(locked, patient)
        result.problems += survey.problems
        result.notes += _in_the_drop_folder(locked, survey)
        pending = locked.ledger.in_states(feed.name, PENDING)
        looked.newest_pending = max((delivery.id for delivery in pending), default=0)
        is_idle = patient and not pending and not run.has_retries(locked)
        if is_idle or not feed.enabled:  # a source may linger, or a copy be back
            run.finish(locked)
        else:
            looked.needs_run = run.has_work(locked)
    result.add(locked.outcome, locked.ledger)
    if patient and looked.needs_run:
        return  # the run starts at once, and shows
    found = show(locked, instance, None, survey, backlog=BACKLOG if patient else _BACKLOG_A_TICK)
    result.notes += attention.reminders(found)
    looked.next_look = _next_look(locked, looked, survey, found)


def _next_look(locked: LockedFeed, looked: Tick, survey: watch.Survey | None, found: attention.Findings) -> float:
    feed, ledger = locked.feed, locked.ledger
    waiting = survey.waiting if survey else []
    is_lively = ledger.newest(feed.name, PENDING, where.found_since(now() - timedelta(seconds=_LIVELY_SECONDS)))
    is_settling = any(feed.settle - SLOW_SECONDS < file.seconds < feed.settle + _LIVELY_SECONDS for file in waiting)
    if found[attention.HELD_UP]:
        return SLOW_SECONDS
    if looked.needs_run or looked.has_live_run or is_lively or is_settling or has_backlog(locked):
        return 0
    if waiting or looked.newest_pending or found.get(attention.UNSENT) or awaits_recheck(locked):
        return SLOW_SECONDS
    return seconds_to_next_due(feed)


def _in_the_drop_folder(locked: LockedFeed, survey: watch.Survey) -> list[str]:
    name = locked.feed.name
    lines = [printable(f"{name}: {file.entry.name} waits: {file.why}.") for file in survey.waiting[:_LISTED]]
    if len(survey.waiting) > _LISTED:
        lines.append(f"{name}: {len(survey.waiting) - _LISTED:,} more wait. For all: file-etl status {name} --json")
    if strays := attention.strays(locked.config, locked.feed, survey):
        lines.append(strays)
    return lines
