"""Decides which of a sensor's feeds are worth a tick, so that an idle one costs next to nothing.

A feed is looked at when its drop folder, the config, its part of the ledger or a run of it has changed, and when it
has said that time matters. For what none of those shows, such as a dropped table, the feeds also take turns.
All that it remembers may be lost: then every feed is looked at.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import dagster as dg

from file_etl.config.keys import Config, Feed
from file_etl.config.locations import server_of
from file_etl.defs import specs, workarounds
from file_etl.defs.show import show_busy, show_outage
from file_etl.defs.tick import SLOW_SECONDS, Tick, tick
from file_etl.engine.context import open_read_only
from file_etl.errors import FileEtlError
from file_etl.files.watch import folder_fingerprint, is_looked_at
from file_etl.ledger import summaries
from file_etl.storage.stores import Stores
from file_etl.timeout import is_done_within, started

TURN_SECONDS = 30  # after which one more quiet feed is looked at
POLL_SECONDS = 10  # between questions to the ledger and to Dagster
_WORK_SECONDS = 3  # of ticks for feeds that have no new file, so that one that has is not kept waiting
_LONGEST_WORK_SECONDS = 30  # Dagster ends an evaluation after 60
_LISTING_SECONDS = 25
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 30, 120
_RECENT_RUNS = 50


@dataclass
class _Known:
    """What the watcher remembers about one feed."""

    folder_fingerprint: int | None = None
    has_new_files: bool = False
    ticked_at: float = -math.inf
    due_at: float = -math.inf
    said: list[str] = field(default_factory=list)
    busy_told_at: float = -math.inf
    # The last run request. Dagster's run_key is not used, as it would never allow a retry.
    asked_at: float = -math.inf
    newest_pending: int = -1
    tries: int = 0


class Watcher:
    """Decides when to tick each feed whose drop folder is on one server, or on this machine."""

    def __init__(self, server: str) -> None:
        self.server = server
        self._known: dict[str, _Known] = {}
        self._config: Config | None = None
        self._hanging: dict[str, Future[int | None]] = {}  # by folder
        self._polled_at = self._turned_at = -math.inf
        self._last_event: int | None = None
        self._changes: dict[str, object] = {}
        self._runs: dict[str, object] = {}
        self._assets: set[dg.AssetKey] = set()
        self._outage: str | None = None
        self._is_burst_running = False  # which needs the processors

    def evaluate(self, config: Config, instance: dg.DagsterInstance) -> tuple[list[str], list[str]]:
        """Ticks the feeds that are due. Returns the names of the feeds that need a run, and the status messages."""
        began = time.monotonic()
        feeds = [feed for feed in config.feeds.values() if server_of(feed.folder) == self.server]
        self._known = {feed.name: self._known.get(feed.name) or _Known() for feed in feeds}
        if config != self._config:
            self._config, self._polled_at = config, -math.inf
            self._wake(list(self._known))
        if feeds and began - self._polled_at >= POLL_SECONDS:
            self._polled_at = began
            self._poll_ledger(config)
            self._poll_dagster(config, instance)
        self._fingerprint_folders(config, feeds)
        self._take_turn(began)
        needy = [name for name in self._due() if self._tick(config, config.feeds[name], instance)]
        return needy, list(dict.fromkeys(line for known in self._known.values() for line in known.said))

    def _wake(self, names: list[str]) -> None:
        """Makes the named feeds due for a tick now."""
        for name in self._known.keys() & names:
            self._known[name].due_at = -math.inf

    def _due(self) -> Iterator[str]:
        """Yields the feeds due for a tick while time remains: those with new files first, then the longest waiting."""
        began, seconds = time.monotonic(), _WORK_SECONDS / 10 if self._is_burst_running else _WORK_SECONDS
        due = {name: known for name, known in self._known.items() if known.has_new_files or known.due_at <= began}
        for name in sorted(due, key=lambda name: (not due[name].has_new_files, due[name].ticked_at)):
            if time.monotonic() - began > (_LONGEST_WORK_SECONDS if due[name].has_new_files else seconds):
                return
            yield name

    def _take_turn(self, moment: float) -> None:
        """Every `TURN_SECONDS`, wakes the feed that has gone longest without a tick."""
        if self._known and moment - self._turned_at >= TURN_SECONDS:
            self._turned_at = moment
            self._wake([min(self._known, key=lambda name: self._known[name].ticked_at)])

    # What has changed

    def _poll_ledger(self, config: Config) -> None:
        """Wakes the feeds that have changed in the ledger, or all feeds when an outage starts or ends."""
        was_out, self._outage = self._outage, None
        try:
            with open_read_only(config) as warehouse:
                self._last_event, changes = summaries.changes_since(warehouse.ledger, self._last_event)
        except FileEtlError as error:
            self._outage, changes = str(error), {}
        self._wake([name for name, marks in changes.items() if self._changes.get(name) != marks])
        self._changes = changes
        if bool(self._outage) != bool(was_out):
            self._wake(list(self._known))

    def _poll_dagster(self, config: Config, instance: dg.DagsterInstance) -> None:
        """Wakes each feed that has an unfinished run, a run whose status changed, or a wiped asset.

        An unfinished run may have died, and a run that has ended may have left partitions red.
        """
        latest = [record.dagster_run for record in instance.get_run_records(None, _RECENT_RUNS, "update_timestamp")]
        unfinished = instance.get_runs(dg.RunsFilter(statuses=workarounds.UNFINISHED))
        self._is_burst_running = any(run.job_name == specs.BURST_JOB for run in unfinished)
        changed = [run for run in latest if self._runs.get(run.run_id) != run.status]
        self._runs = {run.run_id: run.status for run in latest}
        assets = set(instance.get_asset_keys())
        touched, self._assets = self._assets - assets, assets
        for run in *changed, *unfinished:
            # One feed's tick is enough to find that a burst has died.
            self._wake(workarounds.feeds_of(run)[: None if run.is_finished else 1])
            touched |= {*(run.asset_selection or ()), *(key.asset_key for key in run.asset_check_selection or ())}
        if touched:
            self._wake([name for name in self._known if touched & set(specs.asset_keys(config.feeds[name]).values())])

    def _fingerprint_folders(self, config: Config, feeds: list[Feed]) -> None:
        """Lists each feed's drop folder, to detect changes.

        Feeds with the same storage options share a connection. A folder that does not answer is given up on, so that
        the others are still listed.
        """
        with contextlib.ExitStack() as stack:
            stores: dict[str, Stores] = {}
            unreachable = set()
            for feed in feeds:
                if (options := repr(feed.storage)) not in stores:
                    stores[options] = stack.enter_context(contextlib.closing(Stores(config, [feed])))
                if is_looked_at(feed) and options not in unreachable:
                    self._fingerprint_folder(config, feed, stores[options])
                    if not stores[options].is_connected(feed.folder):
                        unreachable.add(options)

    def _fingerprint_folder(self, config: Config, feed: Feed, stores: Stores) -> None:
        known = self._known[feed.name]
        if feed.folder in self._hanging and not self._hanging[feed.folder].done():
            return
        self._hanging.pop(feed.folder, None)
        if not is_done_within(_LISTING_SECONDS, seen := started(partial(folder_fingerprint, config, feed, stores))):
            self._hanging[feed.folder] = seen
            self._wake([feed.name])
        elif seen.result() != known.folder_fingerprint:
            known.has_new_files, known.due_at = seen.result() != hash(frozenset()), -math.inf
            known.folder_fingerprint = seen.result()

    # One feed

    def _tick(self, config: Config, feed: Feed, instance: dg.DagsterInstance) -> bool:
        """Ticks one feed, and returns whether to request a run."""
        known, moment = self._known[feed.name], time.monotonic()
        known.has_new_files, known.ticked_at = False, moment
        is_hanging = feed.folder in self._hanging
        if problem := f"{feed.name}: its drop folder does not answer." if is_hanging else self._outage:
            show_outage(config, feed, instance, problem)
            known.said, known.due_at = [problem], moment + SLOW_SECONDS
            return False
        ticked = tick(config, feed.name, instance)
        known.said = [*ticked.result.problems, *ticked.result.notes]
        known.due_at = moment + ticked.next_tick_seconds
        if ticked.is_busy and moment - known.busy_told_at > SLOW_SECONDS:
            known.busy_told_at = moment
            show_busy(config, feed, instance)
        if ticked.has_live_run:
            known.said = [f"{feed.name}: a run is on its way."]
        is_asked = ticked.needs_run and not ticked.has_live_run and _is_time_to_ask(feed, known, ticked)
        if is_asked or ticked.has_live_run:  # the run's end wakes the feed, and ticks would only slow the run
            known.due_at = max(known.due_at, moment + _RETRY_SECONDS)
        return is_asked


def _is_time_to_ask(feed: Feed, known: _Known, ticked: Tick) -> bool:
    """Whether to request a run now, and if so records the request. Retries for the same files wait longer each time."""
    tries = known.tries if ticked.newest_pending == known.newest_pending else 0
    if time.monotonic() - known.asked_at < min(_RETRY_SECONDS * tries, _LONGEST_RETRY_SECONDS):
        known.said = [f"{feed.name}: the last run could not finish, and another will try soon. See its checks."]
        return False
    known.asked_at, known.newest_pending, known.tries = time.monotonic(), ticked.newest_pending, tries + 1
    return True
