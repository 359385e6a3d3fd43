"""`file-etl status`. It writes nothing and waits for no lock, so it answers during a load."""

import json
from typing import TypedDict

from file_etl.cli import output
from file_etl.commands import find_file
from file_etl.commands.health import findings_of, health_of, subjects_named
from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.engine.context import open_read_only
from file_etl.errors import ConfigError, Refused, counted, printable
from file_etl.exporting import due
from file_etl.exporting.context import OpenExport
from file_etl.files import watch
from file_etl.ledger import summaries
from file_etl.ledger.audit import HEADINGS
from file_etl.ledger.delivery import Delivery, local_time
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State
from file_etl.monitoring import checks
from file_etl.monitoring import waiting as waiting_files
from file_etl.monitoring.checks import Findings
from file_etl.monitoring.report import Report, findings_in, headline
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
    """Prints the status of everything, or of one feed, export or file, and returns the exit status."""
    subjects: list[Feed | Export]
    subjects = [config.feed(name)] if name and (file or as_json) else subjects_named(config, name)
    with open_read_only(config) as warehouse:
        if file or as_json:
            _show_files(config, [own for own in subjects if isinstance(own, Feed)], warehouse, name, file, as_json)
        else:
            _show_all(config, subjects, warehouse, is_named=bool(name))
    return ConfigError.exit_status if any(subject.mistake for subject in subjects) else 0


def _show_all(config: Config, subjects: list[Feed | Export], warehouse: Warehouse, is_named: bool) -> None:
    health, recent = health_of(config, subjects, warehouse), _RECENT if is_named else _RECENT_OF_ALL
    _show_attention(config, health.report)
    for subject in subjects:
        if isinstance(subject, Export):
            _show_export(OpenExport(config, subject, warehouse.ledger), recent)
            continue
        scan = health.scans[subject.name]
        strays = waiting_files.strays(config, subject, scan, None if is_named else _RECENT_OF_ALL)
        _show_feed(warehouse.ledger, subject, _waiting(subject, scan, health.report[subject.name]), strays, recent)


def _show_files(
    config: Config, feeds: list[Feed], warehouse: Warehouse, name: str | None, file: str | None, as_json: bool
) -> None:
    """Prints one file, or all files as JSON. The JSON says only why files wait, so it checks only their feeds."""
    ledger, waiting, found = warehouse.ledger, list[StatusRow](), Findings()
    for feed in feeds:
        scan = watch.scan_with_own_stores(config, feed, ledger)
        found = findings_of(config, feed, warehouse, scan) if scan.ready or not as_json else {}
        waiting += [entry for entry in _waiting(feed, scan, found) if file in (None, entry["name"])]
        for problem in filter(None, (feed.mistake, *scan.problems)):
            output.warn(problem)
    if not (name and file):
        print(json.dumps([*summaries.status_rows(ledger, name), *waiting]))
        return
    _show_named(ledger, name, file, waiting, as_json)
    if not (as_json or waiting) and (why := _why_held(feeds[0], found)):
        output.say(f"{why[0].upper()}{why[1:]}")


def _show_attention(config: Config, found: Report) -> None:
    output.say(headline(config, found))
    for finding in findings_in(found):
        output.say(f"  {finding}")
    output.say()


def _show_export(opened: OpenExport, recent: int) -> None:
    export, files = opened.export, opened.ledger.exports.latest(opened.export.name, limit=recent)
    output.say(f"{checks.name_of(export)}{'' if export.enabled else ' (paused)'}:{'' if files else ' no files yet'}")
    if due.new_load_since(opened):
        output.say(due.why_waiting(opened) or "The next pass writes it.")
    rows = [
        (file.path, file.state, f"{local_time(file.started_at):%Y-%m-%d %H:%M}", file.row_count, file.reason)
        for file in reversed(files)
    ]
    if rows:
        output.table(["file", "state", "started", "rows", "why"], rows)
    output.say()


def _why_held(feed: Feed, found: Findings) -> str | None:
    """Returns why a feed loads nothing, if it is paused or held up."""
    if not feed.enabled:
        return "the feed is paused"
    if problems := found.get(checks.HELD_UP):
        return f"the feed is held up: {checks.cause_in(problems[0], '')}"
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
    facts += [("lists", file.listed_as) for file in delivery.sources[1:]]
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
