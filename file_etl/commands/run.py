"""A pass over a feed: `find_files` records the complete files, and `process_files` archives and loads them.

A sensor's tick only finds files, as it must end within a minute. The run that it requests processes them.
"""

import contextlib
import time
from collections.abc import Callable

import sqlalchemy as sa

from file_etl.commands.receipts import has_unsent, send_receipts
from file_etl.config.keys import Feed
from file_etl.engine import missing_copies
from file_etl.engine.admission import admit
from file_etl.engine.context import LockedFeed
from file_etl.engine.dependencies import DependencyGate
from file_etl.engine.failures import refusal
from file_etl.engine.guards import former_feeds, known_database, settings
from file_etl.engine.reconcile import reconcile
from file_etl.engine.recovery import recover, refuse_mistake, settle_tables
from file_etl.engine.statements import NoAfterBackout
from file_etl.errors import BadFile, FileEtlError, explained, redacted
from file_etl.files import watch
from file_etl.files.archive import archive
from file_etl.files.copies import ArchiveGone
from file_etl.files.sources import due_for_recheck, recheck_sources, remove_sources
from file_etl.ledger import privacy
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.records import PassProblems
from file_etl.ledger.states import PENDING, State
from file_etl.outcome import progress
from file_etl.retention.keep_latest import keep_latest

_LONGEST_WATCH_SECONDS = 60
_KEPT_PROBLEMS = 20
# Is called with each file before it is read, which it may fail by raising BadFile; and with None after the last.
Before = Callable[[Delivery | None], None]


def find_files(locked: LockedFeed, from_cli: bool = False) -> watch.FolderScan:
    """Scans the drop folder, enters the complete files in the ledger, and returns the scan.

    With `from_cli`, also checks the config even if no file has come, and waits for remote files to settle.
    """
    if not locked.feed.enabled:
        return watch.FolderScan()
    refuse_mistake(locked.feed)
    privacy.apply_preview_setting(locked.ledger, locked.feed)
    if from_cli:  # a sensor's tick has no time for it, and leaves it to a run
        recheck_sources(locked)
    feed, scan = locked.feed, watch.scan(locked)
    if from_cli or scan.ready or locked.ledger.newest(feed.name, PENDING):
        settle_tables(locked)
        settings.check_settings(locked)
    former_feeds.refuse_same_sources(locked, scan.ready)
    watch.enter(locked, scan, lambda: locked.mode.time_step(locked.tables()))
    if scan.ready:
        known_database.remember(locked.config, locked.ledger)
    if from_cli and scan.sightings and not watch.has_true_times(feed) and 0 < feed.settle <= _LONGEST_WATCH_SECONDS:
        # Such a file settles only while it is watched, and the next pass may be a day away.
        progress.info("%s: waiting for files to settle", feed.name)
        time.sleep(feed.settle)
        return find_files(locked)
    return scan


def process_files(locked: LockedFeed, before: Before = lambda delivery: None) -> None:
    """Archives and loads the feed's pending files.

    Any problem is recorded in the ledger, so that it is shown until a later pass finishes without it.
    """
    if not locked.feed.enabled:
        locked.outcome.notes.append(f"{locked.feed.name} is paused, by enabled: false.")
        return
    problems = locked.outcome.problems
    earlier = len(problems)
    try:
        _process_files(locked, before)
    except (FileEtlError, OSError) as error:
        _record_problems(locked, [*problems[earlier:], explained(error) if isinstance(error, OSError) else str(error)])
        raise
    except locked.database.errors as error:
        failure = redacted(locked.database.failure(error))
        _record_problems(locked, [*problems[earlier:], f"The database failed: {failure}"])
        raise
    _record_problems(locked, problems[earlier:])
    send_receipts(locked)


def _record_problems(locked: LockedFeed, problems: list[str]) -> None:
    trouble = PassProblems(problems=problems[:_KEPT_PROBLEMS])
    with contextlib.suppress(FileEtlError, sa.exc.SQLAlchemyError):  # the trouble may be the database's own
        if locked.ledger.read_record(PassProblems, locked.feed.name) != trouble:
            locked.ledger.write_record(trouble, locked.feed.name)


def has_work(locked: LockedFeed) -> bool:
    """Whether `process_files` is worth calling."""
    name, ledger = locked.feed.name, locked.ledger
    if has_unsent(locked):
        return True
    pending = ledger.in_states(name, PENDING)
    if pending:
        gate = DependencyGate(locked)
        if _all_wait(locked, gate, pending):
            return False
        if any(delivery.state is State.FOUND or not gate.why_blocked(delivery) for delivery in pending):
            return True
        _say_why(locked, pending, gate.why_blocked(pending[0]))
    return has_retries(locked) or bool(due_for_recheck(locked) or ledger.read_record(PassProblems, name).problems)


def has_retries(locked: LockedFeed) -> bool:
    return bool(locked.ledger.newest(locked.feed.name, [State.FAILED]) and DependencyGate(locked).worth_retrying()[0])


def _all_wait(locked: LockedFeed, gate: DependencyGate, pending: list[Delivery]) -> bool:
    """Returns whether the pending files must wait for a needed feed, and records the reason if so."""
    why = gate.why_all_wait(min(pending, key=lambda delivery: delivery.found_at))
    _say_why(locked, pending if why else [], why)
    return bool(why)


def _say_why(locked: LockedFeed, waiting: list[Delivery], why: str | None) -> None:
    """Records in the ledger why the deliveries wait, and adds a note to the outcome."""
    locked.ledger.update_all([delivery.id for delivery in waiting if delivery.reason != why], reason=why)
    if waiting:
        more = f" So do {len(waiting) - 1:,} more." if len(waiting) > 1 else ""
        locked.outcome.notes.append(f"{locked.feed.name}: {waiting[0].key} is not loaded yet. {why}{more}")


def _process_files(locked: LockedFeed, before: Before) -> None:
    recover(locked)
    settings.check_settings(locked)
    recheck_sources(locked)
    archive(locked)
    remove_sources(locked)
    if found_again := missing_copies.found_again(locked):
        for delivery in reconcile(locked, found_again).plan.put_in:
            locked.outcome.notes.append(f"{delivery.key} is in the archive again, and so in effect again.")
    _load_all(locked, before)
    before(None)
    keep_latest(locked)


def _load_all(locked: LockedFeed, before: Before) -> None:
    ledger, name = locked.ledger, locked.feed.name
    archived = ledger.in_states(name, [State.ARCHIVED])
    if not archived and not ledger.newest(name, [State.FAILED]):
        return
    gate = DependencyGate(locked)
    if archived and _all_wait(locked, gate, archived):
        return
    retried, needs_now = gate.worth_retrying()
    waiting = in_loading_order(locked.feed, in_order([*retried, *archived]))
    with ledger.prefetch_unique(waiting):
        while len(held := _load_unblocked(locked, gate, waiting, before)) < len(waiting):
            waiting = held  # a correction frees those before it
    held = [delivery for delivery in waiting if delivery.state is State.ARCHIVED]
    _say_why(locked, held, gate.why_blocked(held[0]) if held else None)
    if gate.needs:
        ledger.write_record(needs_now, name)


def _load_unblocked(
    locked: LockedFeed, gate: DependencyGate, deliveries: list[Delivery], before: Before
) -> list[Delivery]:
    """Loads each delivery that no failed file blocks, and returns the blocked ones."""
    held = []
    for delivery in deliveries:
        if gate.why_blocked(delivery):
            held.append(delivery)
        else:
            admit_and_load(locked, delivery, before)
    return held


def in_loading_order(feed: Feed, deliveries: list[Delivery]) -> list[Delivery]:
    """Returns the deliveries as given, or reversed under `keep_latest`.

    With the newest file first, the others need not be read unless it fails.
    """
    return deliveries[::-1] if feed.keep_latest else deliveries


def admit_and_load(locked: LockedFeed, delivery: Delivery, before: Before) -> None:
    """Admits and loads a delivery that does not stand yet. If it is bad, it fails alone."""
    try:
        before(delivery)
        with locked.copies.unpacking_once(delivery):
            reconcile(locked, admit(locked, [delivery]))
    except BadFile as error:
        reconcile(locked, [refusal(delivery, error)])
    except ArchiveGone as error:
        reconcile(locked, [refusal(delivery, BadFile(f"{error} Drop the file again."))])
    except NoAfterBackout as error:
        remedy = f"Add that key, or load this one all the same: {delivery.command('reload')} --force"
        reconcile(locked, [refusal(delivery, BadFile(f"{error} {remedy}"))])
