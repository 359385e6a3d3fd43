"""`file-etl status`. It takes no lock, so it answers during a load."""

import contextlib
import json
from typing import Any

import sqlalchemy as sa

from file_etl.cli import output
from file_etl.config import Config
from file_etl.errors import Refused, counted, printable
from file_etl.steps import lookup, watch
from file_etl.steps.late import lateness
from file_etl.steps.work import Stores, Work
from file_etl.warehouse.connect import connect
from file_etl.warehouse.delivery import WITHDRAWN, Delivery, local_time, partition_key
from file_etl.warehouse.ledger import D, Ledger

_RECENT, _RECENT_OF_ALL = 50, 10


def show_status(config: Config, name: str | None, file: str | None, as_json: bool) -> None:
    feeds = [config.feed(name)] if name else list(config.feeds.values())
    problems, waiting = [], []
    with connect(config) as database:
        ledger = Ledger(database)
        for feed in feeds:
            with contextlib.closing(Stores(config, [feed])) as stores:
                work = Work(config, feed, database, ledger, stores)
                survey = watch.survey(work)
            problems += survey.problems
            in_drop = [*survey.waiting, *((arrival.entry, "the next pass will take it") for arrival in survey.ready)]
            own = [_waiting(feed.name, entry.name, why) for entry, why in sorted(in_drop) if file in (None, entry.name)]
            waiting += own
            if not as_json and not file:
                _show_feed(work, own, _RECENT if name else _RECENT_OF_ALL)
        try:
            chosen = lookup.named(work, file) if file else None
        except Refused:
            if not waiting:
                raise
            chosen = []
        if as_json:
            print(json.dumps([*_deliveries(ledger, name, chosen), *waiting]))
        elif chosen is not None:
            for delivery in chosen[-_RECENT_OF_ALL:]:
                _show_file(work, delivery)
            for entry in waiting:
                output.say(f"{entry['name']} is waiting: {entry['reason']}.")
    for problem in problems:
        output.warn(problem)


def _waiting(feed: str, name: str, why: str) -> dict[str, Any]:
    return {
        "id": None,
        "feed": feed,
        "name": printable(name),
        "key": None,
        "state": "waiting",
        "rows": None,
        "rejected": None,
        "reason": why,
        "archive": None,
    }


def _deliveries(ledger: Ledger, feed: str | None, chosen: list[Delivery] | None) -> list[dict[str, Any]]:
    archive = sa.case((sa.and_(D.swept_at.is_(None), D.state != "found"), D.archive))
    query = sa.select(D.id, D.feed, D.name, D.state, D.row_count, D.reject_count, D.reason, archive).where(
        D.state != WITHDRAWN
    )
    wanted = None if chosen is None else {delivery.id for delivery in chosen}
    return [
        {
            "id": file_id,
            "feed": of,
            "name": name,
            "key": partition_key(name, file_id),
            "state": state,
            "rows": rows,
            "rejected": rejected,
            "reason": reason,
            "archive": path,
        }
        for file_id, of, name, state, rows, rejected, reason, path in ledger.database.rows(query.order_by(D.id))
        if feed in (None, of) and (wanted is None or file_id in wanted)
    ]


def _show_feed(work: Work, waiting: list[dict[str, Any]], recent: int) -> None:
    feed, ledger = work.feed, work.ledger
    counts = ledger.summary(feed.name)
    tally = [
        f"{count:,} {state.replace('_', ' ')}" for state, count in {**counts, "waiting": len(waiting)}.items() if count
    ]
    output.say(f"{feed.name}: {', '.join(tally) or 'no files yet'}")
    if late := lateness(ledger, feed):
        output.say(late[1])
    latest = {state: ledger.last_found(feed.name, state, recent) for state in counts}
    shown = sorted((delivery for group in latest.values() for delivery in group), key=lambda delivery: delivery.id)[
        -recent:
    ]
    shown = sorted({*shown, *latest.get("failed", ())}, key=lambda delivery: delivery.id)
    rows: list[tuple[Any, ...]] = [
        (d.key, d.state, f"{d.facts.now:%Y-%m-%d %H:%M}", d.row_count, d.reject_count, d.reason) for d in shown
    ]
    rows += [(entry["name"], "waiting", None, None, None, entry["reason"]) for entry in waiting[:recent]]
    if rows:
        output.table(["file", "state", "found", "rows", "rejected", "why"], rows)
    if (more := sum(counts.values()) + len(waiting) - len(rows)) > 0:
        output.say(f"... and {counted(more, 'more file')}. For all: file-etl status {feed.name} --json")
    output.say()


def _show_file(work: Work, delivery: Delivery) -> None:
    more, ledger = delivery.more, work.ledger
    output.say(f"{delivery.key}: {delivery.state.replace('_', ' ')}. {delivery.reason or ''}".strip())
    facts = [
        ("source", delivery.source),
        ("archive", delivery.archive),
        ("sha256", delivery.sha256),
        ("size", counted(delivery.size, "byte")),
    ]
    facts += [("staged", path) for path in more.get("staged", ())] + [
        ("skipped", member) for member in more.get("skipped", ())
    ]
    for name, table in more.get("tables", {}).items():
        facts += [
            ("table", f"{name}: {counted(table['rows'], 'row')}, {table['rejected']:,} rejected"),
            *(("note", note) for note in table["notes"]),
        ]
    for label, value in facts:
        output.say(f"  {label:8} {value or ''}")
    history = [
        (delivery.found_at, "found", None),
        *((e.happened_at, e.state, e.reason) for e in ledger.history(delivery.id)),
    ]
    output.say()
    output.table(
        ["when", "state", "why"],
        [(f"{local_time(when):%Y-%m-%d %H:%M:%S}", state, why) for when, state, why in history],
    )
    if reasons := more.get("bad_rows") or [reject.reason for reject in ledger.first_rejects(delivery.id)]:
        output.say(f"\nFirst bad rows{' (all are in the table file_etl_rejects)' if delivery.reject_count else ''}:")
        for reason in reasons:
            output.say(f"  {reason}")
    output.say()
