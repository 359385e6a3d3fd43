"""`file-etl status`. It writes nothing and waits for no lock, so it answers during a load."""

import contextlib
import json
from typing import TypedDict

from file_etl.cli import output
from file_etl.commands import find_file
from file_etl.config.keys import Config, Feed
from file_etl.engine.context import FeedContext, held_lock, open_feed, open_read_only
from file_etl.errors import ConfigError, Outage, Refused, counted, printable
from file_etl.files import watch
from file_etl.files.context import OpenFeed
from file_etl.ledger import summaries
from file_etl.ledger.audit import HEADINGS
from file_etl.ledger.delivery import Delivery, local_time
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State
from file_etl.monitoring import attention
from file_etl.monitoring.attention import Findings
from file_etl.storage.stores import Stores
from file_etl.warehouse.warehouse import Warehouse

_CHANGES = ("inserted", "updated", "deleted")
_RECENT = 50
_RECENT_OF_ALL = 10


class StatusRow(TypedDict):
    """A file, as --json prints it."""

    id: int | None
    feed: str
    name: str
    key: str | None
    state: str
    rows: int | None
    rejected: int | None
    reason: str | None
    archive: str | None


def show_status(config: Config, name: str | None, file: str | None, as_json: bool) -> int:
    """Prints the status of all feeds, one feed or one file, and returns the exit status."""
    feeds = [config.feed(name)] if name else list(config.feeds.values())
    with open_read_only(config) as warehouse:
        ledger = warehouse.ledger
        scans = {feed.name: _scan(config, feed, ledger) for feed in feeds}
        # The forms for programs say only why files wait, so they need not look at the other feeds' tables.
        asked = [feed for feed in feeds if scans[feed.name].ready or not as_json]
        found = {feed.name: _findings(config, feed, warehouse, scans[feed.name]) for feed in asked}
        waiting = {feed.name: _waiting(feed, scans[feed.name], found.get(feed.name, {})) for feed in feeds}
        if name and file:
            _show_named(ledger, name, file, [entry for entry in waiting[name] if entry["name"] == file], as_json)
            is_told = as_json or any(entry["name"] == file for entry in waiting[name])
            if not is_told and (why := _why_held(feeds[0], found[name])):
                output.say(f"{why[0].upper()}{why[1:]}")
        elif as_json:
            print(
                json.dumps(
                    [*summaries.status_rows(ledger, name), *(entry for own in waiting.values() for entry in own)]
                )
            )
        else:
            _show_attention(found)
            for feed in feeds:
                strays = attention.strays(config, feed, scans[feed.name], None if name else _RECENT_OF_ALL)
                _show_feed(ledger, feed, waiting[feed.name], strays, _RECENT if name else _RECENT_OF_ALL)
    mistakes = [feed.mistake for feed in feeds if feed.mistake]
    if as_json or file:  # or else they have been shown
        for problem in (*mistakes, *(problem for scan in scans.values() for problem in scan.problems)):
            output.warn(problem)
    return ConfigError.exit_status if mistakes else 0


def _scan(config: Config, feed: Feed, ledger: Ledger) -> watch.FolderScan:
    if feed.mistake:
        return watch.FolderScan()
    with contextlib.closing(Stores(config, [feed])) as stores:
        try:
            return watch.scan(OpenFeed(config, feed, ledger, stores))
        except Outage as error:
            return watch.FolderScan(problems=[str(error)])


def _findings(config: Config, feed: Feed, warehouse: Warehouse, scan: watch.FolderScan) -> Findings:
    """Runs a feed's checks. A busy feed's tables are skipped, as reading them could mean waiting for its load."""
    is_busy = held_lock(warehouse.database, feed) is not None
    with open_feed(FeedContext, config, feed, warehouse) as context:
        obstacle = feed.mistake if is_busy else attention.obstacle_to(context, scan)
        found = attention.findings(config, feed, warehouse.ledger, scan, obstacle)
        if is_busy and (stuck := attention.stuck_behind_holder(context, scan)):
            found[attention.STUCK] = stuck
    return found


def _show_attention(found: dict[str, Findings]) -> None:
    """Prints how many feeds need attention, and why each does."""
    needy = {name: summary for name, own in found.items() if (summary := attention.summary(own))}
    output.say(attention.headline(len(needy), len(found)))
    for name, summary in needy.items():
        for line in summary.splitlines():
            output.say(f"  {name}, {line}")
    output.say()


def _why_held(feed: Feed, found: Findings) -> str | None:
    """Returns why a feed loads nothing, if it is paused or held up."""
    if not feed.enabled:
        return "the feed is paused"
    if problems := found.get(attention.HELD_UP):
        return f"the feed is held up: {' '.join(problems[0].split())}"
    return None


def _waiting(feed: Feed, scan: watch.FolderScan, found: Findings) -> list[StatusRow]:
    """Returns an entry for each file that waits in the drop folder, with the reason."""
    why_ready = _why_held(feed, found) or "the next pass will take it"
    in_drop = [*scan.waiting, *(watch.Waiting(arrival.entry, why_ready) for arrival in scan.ready)]
    return [
        StatusRow(
            id=None, feed=feed.name, name=printable(entry.name), key=None, state="waiting",
            rows=None, rejected=None, reason=why, archive=None,
        )
        for entry, why, _ in sorted(in_drop)
    ]  # fmt: skip


def _show_named(ledger: Ledger, feed: str, file: str, waiting: list[StatusRow], as_json: bool) -> None:
    """Prints the deliveries, and the waiting files, that a file name or partition key refers to."""
    try:
        chosen = find_file.named(ledger, feed, file)
    except Refused:
        if not waiting:
            raise
        chosen = []
    if as_json:
        ids = {delivery.id for delivery in chosen}
        print(json.dumps([*(entry for entry in summaries.status_rows(ledger, feed) if entry["id"] in ids), *waiting]))
        return
    for delivery in chosen[-_RECENT_OF_ALL:]:
        _show_file(ledger, delivery)
    for entry in waiting:
        output.say(f"{entry['name']} is waiting: {(entry['reason'] or '').rstrip('.')}.")


def _show_feed(ledger: Ledger, feed: Feed, waiting: list[StatusRow], strays: str | None, recent: int) -> None:
    counts = ledger.count_by_state(feed.name)
    tally = [f"{count:,} {state.words}" for state, count in counts.items()]
    if waiting:
        tally.append(f"{len(waiting):,} waiting")
    output.say(f"{feed.name}{'' if feed.enabled else ' (paused)'}: {', '.join(tally) or 'no files yet'}")
    if strays:
        output.say(strays)
    latest = {state: ledger.last_found(feed.name, state, recent) for state in counts}
    by_id = {delivery.id: delivery for group in latest.values() for delivery in group}
    ids = {*sorted(by_id)[-recent:], *(delivery.id for delivery in latest.get(State.FAILED, ()))}
    rows: list[tuple[object, ...]] = [_row(by_id[file_id]) for file_id in sorted(ids)]
    rows += [(entry["name"], "waiting", None, None, None, entry["reason"]) for entry in waiting[:recent]]
    if rows:
        output.table(["file", "state", "found", "rows", "rejected", "why"], rows)
    if (more := sum(counts.values()) + len(waiting) - len(rows)) > 0:
        output.say(f"... and {counted(more, 'more file')}. For all: file-etl status {feed.name} --json")
    output.say()


def _row(delivery: Delivery) -> tuple[object, ...]:
    found = f"{local_time(delivery.found_at):%Y-%m-%d %H:%M}"
    return delivery.key, delivery.state.words, found, delivery.row_count, delivery.reject_count, delivery.reason


def _show_file(ledger: Ledger, delivery: Delivery) -> None:
    output.say(f"{delivery.key}: {delivery.state.words}. {delivery.reason or ''}".strip())
    for label, value in _facts(delivery):
        output.say(f"  {label:8} {value}")
    output.say()
    output.table(HEADINGS, [event.cells for event in ledger.history(delivery)])
    if first := ledger.rejects.first(delivery.id):
        output.say(f"\nFirst bad rows (for all {delivery.reject_count or 0:,}: {delivery.command('rejects')}):")
        for reject in first:
            output.say(f"  {reject.reason}")
    elif (failure := delivery.details.failure) and failure.bad_rows:
        output.say(f"\nFirst bad rows (for all: {delivery.command('rejects')}):")
        for reason in failure.bad_rows:
            output.say(f"  {reason}")
    output.say()


def _facts(delivery: Delivery) -> list[tuple[str, str]]:
    details = delivery.details
    facts = [
        ("source", delivery.source),
        ("archive", delivery.archive),
        ("marker", delivery.marker_copy),
        ("sha256", delivery.sha256),
        ("size", counted(delivery.size, "byte")),
    ]
    facts += [("staged", path) for path in details.staged]
    facts += [("skipped", member) for member in details.skipped_members]
    if delivery.in_effect:
        facts.append(
            (
                "changed",
                ", ".join(f"{count:,} {label}" for label, count in delivery.counts.items() if label in _CHANGES),
            )
        )
    for report in details.tables:
        others = f"{report.rejected:,} rejected, {report.left_out:,} left out"
        facts.append(("table", f"{report.table}: {counted(report.rows, 'row')}, {others}"))
        facts += [("note", f"Added the column {column}") for column in report.added_columns]
        facts += [("note", note) for note in report.notes]
    return [(label, value) for label, value in facts if value]
