"""Finds the problems of a feed that need a person. `status` and Dagster's checks both show exactly these."""

import time

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.engine.context import FeedContext, about_holder
from file_etl.engine.guards import former_feeds, settings
from file_etl.errors import FileEtlError, counted, listed, printable
from file_etl.files.watch import FolderScan, Waiting
from file_etl.ledger import where
from file_etl.ledger.delivery import local_time, now
from file_etl.ledger.ledger import LAST_FOUND_FIRST, Ledger
from file_etl.ledger.outbox import OF_FEEDS
from file_etl.ledger.records import PassProblems
from file_etl.ledger.states import PENDING, State
from file_etl.monitoring import checks, notices
from file_etl.monitoring.checks import (
    AHEAD,
    BAD_ROWS,
    FAILED,
    HELD_UP,
    LATE,
    LISTED,
    RECEIPTS,
    STALE,
    STUCK,
    UNSENT,
    Findings,
    checks_of,
)
from file_etl.monitoring.lateness import dated_far_ahead, lateness


def findings(config: Config, feed: Feed, ledger: Ledger, scan: FolderScan, obstacle: str | None) -> Findings:
    """Returns the problems found by each check that applies to the feed. `obstacle` is the result of `obstacle_to`."""
    late, ahead = lateness(ledger, feed), dated_far_ahead(ledger, feed)
    held_up = [obstacle] if obstacle else [*scan.problems, *ledger.read_record(PassProblems, feed.name).problems]
    found = {
        HELD_UP: list(dict.fromkeys(held_up)),
        FAILED: _failed(ledger, feed),
        LATE: [late.message] if late else [],
        STUCK: [] if held_up else _stuck(ledger, feed, scan),
        STALE: _first(stale_files(ledger, feed.name), f"file-etl verify {feed.name}") if STALE.applies(feed) else [],
        RECEIPTS: _unsent_receipts(ledger, feed) if RECEIPTS.applies(feed) else [],
        UNSENT: notices.unsent(config, feed),
        BAD_ROWS: _bad_rows(ledger, feed),
        AHEAD: [ahead] if ahead else [],
    }
    if not feed.enabled:  # so no file is expected to load
        found |= {HELD_UP: [], STUCK: []}
    return {check: found[check] for check in checks_of(feed)}


def without_ledger(config: Config, subject: Feed | Export, problem: str) -> Findings:
    """Returns the findings for a feed or an export whose ledger cannot be read because of `problem`."""
    found = {HELD_UP: [problem], UNSENT: notices.unsent(config, subject)}
    return {check: problems for check, problems in found.items() if check.applies(subject)}


def obstacle_to(context: FeedContext, scan: FolderScan) -> str | None:
    """Returns why a pass would be refused, or None. It writes nothing."""
    if context.feed.mistake:
        return context.feed.mistake
    try:
        if settings.unsettled(context):
            return None
        settings.check_settings(context)
        former_feeds.refuse_same_sources(context, scan.ready)
    except FileEtlError as error:
        return str(error)
    return None


def reminders(found: Findings) -> list[str]:
    """Returns the findings that a command prints beside its own result, since nothing else would report them."""
    return [problem for check in (LATE, UNSENT, AHEAD) for problem in found.get(check, [])]


def strays(config: Config, feed: Feed, scan: FolderScan, limit: int | None = 10) -> str | None:
    """Returns a sentence that names the files in the drop folder that no feed takes, or None.

    Such files need no action, but may explain why a feed loads nothing.
    """
    if not scan.strays:
        return None
    names = [location[len(feed.folder) + 1 :] for location in scan.strays]
    rest = f" For all: file-etl status {feed.name}" if limit and len(names) > limit else ""
    pattern = config.relative(feed.files)
    return printable(
        f"No feed takes {listed(names, limit or len(names))}: the pattern of {feed.name} is {pattern}{rest}"
    )


def _rest(total: int, feed: Feed) -> list[str]:
    """Returns an "And N more" line if `total` is more than is listed."""
    if total <= LISTED:
        return []
    return [f"And {total - LISTED:,} more. For all: file-etl status {feed.name} --json"]


def _first(lines: list[str], command: str) -> list[str]:
    more = len(lines) - LISTED
    return [*lines[:LISTED], f"And {more:,} more. For all: {command}"] if more > 0 else lines


def stale_files(ledger: Ledger, feed: str) -> list[str]:
    return [f"{lookup.problem} To mend that: file-etl reload {feed} --stale" for lookup in ledger.stale.of_feed(feed)]


def _failed(ledger: Ledger, feed: Feed) -> list[str]:
    failed = ledger.last_found(feed.name, State.FAILED, LISTED)
    lines = [f"{d.key}: {(d.reason or '').removeprefix(d.name).lstrip(': ')}" for d in failed]
    if len(failed) < LISTED:
        return lines
    return lines + _rest(ledger.count_by_state(feed.name)[State.FAILED], feed)


def _unsent_receipts(ledger: Ledger, feed: Feed) -> list[str]:
    queued = ledger.outbox.of(feed.name, OF_FEEDS)
    first = next((file for file in queued if file.problem or file.queued_at < now() - checks.TOO_LONG), None)
    if not first:
        return []
    problem = first.problem or f"The {first.kind} of {ledger.get(first.subject_id).key} has not been sent."
    return [problem + (f" {len(queued) - 1:,} more wait." if len(queued) > 1 else "")]


def _stuck(ledger: Ledger, feed: Feed, scan: FolderScan) -> list[str]:
    """Returns a line for each file that has waited too long, in the drop folder or in the ledger."""
    longest = checks.TOO_LONG.total_seconds() + feed.settle
    lines = [printable(f"{file.entry.name} waits: {file.why}.") for file in scan.waiting if file.seconds > longest]
    for delivery in ledger.in_states(feed.name, PENDING, where.found_before(now() - checks.TOO_LONG)):
        found = f"{local_time(delivery.found_at):%Y-%m-%d at %H:%M}"
        lines.append(f"{delivery.key} was found on {found}, and is still not loaded.")
    return lines[:LISTED] + _rest(len(lines), feed)


def stuck_behind_holder(context: FeedContext, scan: FolderScan) -> list[str]:
    """Returns a line for each file that has waited too long while another process holds the feed's lock.

    In that case even a file that is ready may wait.
    """
    moment = time.time()
    ready = [Waiting(a.entry, "the feed is busy", moment - (a.entry.changed or moment)) for a in scan.ready]
    holder = about_holder(context.database, context.feed)
    return [f"{line} {holder}." for line in _stuck(context.ledger, context.feed, FolderScan(waiting=ready))]


def _bad_rows(ledger: Ledger, feed: Feed) -> list[str]:
    """Returns a line for each file with bad rows, among those found in the same pass as the latest loaded file."""
    latest = ledger.last_found(feed.name, State.LOADED)
    if not latest:
        return []
    same_pass = where.of_feed(feed.name), where.in_state(State.LOADED), where.found_since(latest[0].found_at)
    with_rejects = ledger.select(*same_pass, where.HAS_BAD_ROWS, order=LAST_FOUND_FIRST)[::-1]
    lines = [
        f"{delivery.key}: {counted(delivery.reject_count or 0, 'bad row')}, the first on {reject.reason}"
        for delivery in with_rejects[:LISTED]
        for reject in ledger.rejects.first(delivery.id, 1)
    ]
    return lines + _rest(len(with_rejects), feed)
