"""Finds the problems of a feed that need a person. `status` and Dagster's checks both show exactly these."""

from datetime import timedelta

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.engine.context import FeedContext
from file_etl.engine.guards import former_feeds, settings
from file_etl.errors import FileEtlError, counted
from file_etl.files.watch import FolderScan
from file_etl.ledger import where
from file_etl.ledger.delivery import now
from file_etl.ledger.ledger import LAST_FOUND_FIRST, Ledger
from file_etl.ledger.outbox import OF_FEEDS
from file_etl.ledger.records import Differences, FailedReloads, PassProblems
from file_etl.ledger.states import STANDING, State
from file_etl.monitoring import checks, notices, waiting
from file_etl.monitoring.checks import LISTED, Findings, checks_of, first_of
from file_etl.monitoring.lateness import dated_far_ahead, lateness

BAD_ROWS_FOR = timedelta(days=3)


def findings(context: FeedContext, scan: FolderScan, obstacle: str | None) -> Findings:
    """Returns the problems found by each check that applies to the feed. `obstacle` is the result of `obstacle_to`."""
    config, feed, ledger = context.config, context.feed, context.ledger
    late, ahead, verify = lateness(ledger, feed), dated_far_ahead(ledger, feed), f"file-etl verify {feed.name}"
    held_up = [obstacle] if obstacle else [*scan.problems, *ledger.read_record(PassProblems, feed.name).problems]
    is_watched, differences = feed.enabled and not held_up, ledger.read_record(Differences, feed.name)
    found = {
        checks.HELD_UP: list(dict.fromkeys(held_up)) if feed.enabled else [],
        checks.FAILED: _failed(ledger, feed),
        checks.LATE: [late.message] if late else [],
        checks.STUCK: waiting.stuck(ledger, feed, scan) if is_watched else [],
        checks.DIFFERENT: first_of(differences.first, verify, differences.count),
        checks.NOT_REPROCESSED: _not_reprocessed(ledger, feed),
        checks.STALE: first_of(stale_files(ledger, feed.name), verify) if checks.STALE.applies(feed) else [],
        checks.RECEIPTS: _unsent_receipts(ledger, feed) if checks.RECEIPTS.applies(feed) else [],
        checks.UNSENT: notices.unsent(config, feed),
        checks.PAUSED: [] if feed.enabled else [waiting.about_pause(ledger, feed, scan)],
        checks.BAD_ROWS: _bad_rows(ledger, feed),
        checks.STRAYS: waiting.old_strays(context, scan) if feed.enabled else [],
        checks.AHEAD: [ahead] if ahead else [],
    }
    if cause := next((check for check in (checks.HELD_UP, checks.PAUSED, checks.FAILED) if found[check]), None):
        found[cause][0] += waiting.what_waits_for(config, feed, ledger)
    return {check: found[check] for check in checks_of(feed)}


def without_ledger(config: Config, subject: Feed | Export, problem: str) -> Findings:
    """Returns the findings for a feed or an export whose ledger cannot be read because of `problem`."""
    found = {checks.HELD_UP: [problem] if subject.enabled else [], checks.UNSENT: notices.unsent(config, subject)}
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
    return [problem for check in (checks.LATE, checks.UNSENT, checks.AHEAD) for problem in found.get(check, [])]


def stale_files(ledger: Ledger, feed: str) -> list[str]:
    return [f"{lookup.problem} To mend that: file-etl reload {feed} --stale" for lookup in ledger.stale.of_feed(feed)]


def _failed(ledger: Ledger, feed: Feed) -> list[str]:
    failed = ledger.last_found(feed.name, State.FAILED, LISTED)
    lines = [f"{d.key}: {(d.reason or '').removeprefix(d.name).lstrip(': ')}" for d in failed]
    total = ledger.count_by_state(feed.name)[State.FAILED] if len(failed) == LISTED else 0
    return first_of(lines, f"file-etl status {feed.name} --json", total)


def _not_reprocessed(ledger: Ledger, feed: Feed) -> list[str]:
    reasons = ledger.read_record(FailedReloads, feed.name).reasons
    lines = [f"{delivery.key} stays as it was. {reasons[delivery.id]}" for delivery in ledger.by_ids(reasons)]
    return first_of(lines, f"file-etl status {feed.name} FILE")


def _unsent_receipts(ledger: Ledger, feed: Feed) -> list[str]:
    queued = ledger.outbox.of(feed.name, OF_FEEDS)
    first = next((file for file in queued if file.problem or file.queued_at < now() - checks.TOO_LONG), None)
    if not first:
        return []
    problem = first.problem or f"The {first.kind} of {ledger.get(first.subject_id).key} has not been sent."
    return [problem + (f" {len(queued) - 1:,} more wait." if len(queued) > 1 else "")]


def _bad_rows(ledger: Ledger, feed: Feed) -> list[str]:
    recent = where.of_feed(feed.name), where.in_state(*STANDING), where.loaded_since(now() - BAD_ROWS_FOR)
    with_rejects = ledger.select(*recent, where.HAS_BAD_ROWS, order=LAST_FOUND_FIRST, limit=LISTED)
    lines = [
        f"{delivery.key}: {counted(delivery.reject_count or 0, 'bad row')}, the first on {reject.reason}"
        for delivery in with_rejects
        for reject in ledger.rejects.first(delivery.id, 1)
    ]
    total = len(ledger.keys(*recent, where.HAS_BAD_ROWS)) if len(with_rejects) == LISTED else 0
    return first_of(lines, f"file-etl status {feed.name} --json", total)
