"""Brings the tables into line when a delivery comes to stand, or ceases to, within the caller's transaction."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import pyarrow as pa

from file_etl.config import Table
from file_etl.errors import BadFile, counted, printable, quoted
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member, matching
from file_etl.reading.rows import Rows
from file_etl.steps import settings
from file_etl.steps.work import Work, progress
from file_etl.warehouse import modes
from file_etl.warehouse.delivery import Delivery, now
from file_etl.warehouse.ledger import D, outranked_by
from file_etl.warehouse.tables import prepared, target_of


def applied_rivals(work: Work, delivery: Delivery) -> list[Delivery]:
    """The deliveries in effect that cannot be so along with this one: the whole feed's, or those of its name."""
    feed = work.feed
    by_name = feed.mode == "append" and feed.tables and feed.resent != "append"
    if delivery.state == "loaded" or not (by_name or feed.mode == "replace"):
        return []
    among = D.identity == delivery.identity if by_name else D.feed == feed.name
    return work.ledger.select(among, D.state == feed.applied, D.id != delivery.id, order=[D.id])


def stand(work: Work, delivery: Delivery, members: list[Member], restoring: bool = False) -> None:
    """`restoring` reads it by its recorded settings, if it has any."""
    rivals = applied_rivals(work, delivery)
    if newer := [rival for rival in rivals if rival.rank > delivery.rank]:
        work.settle(
            delivery, "superseded", reason=f"{newer[-1].key} is newer.", **read(work, delivery, members, write=False)
        )
        return
    for rival in rivals:
        take_out(work, rival)
        work.settle(rival, "superseded", reason=f"{delivery.key} is newer.")
    if delivery.state == "loaded" and work.feed.mode != "merge":
        take_out(work, delivery)
    if work.feed.mode == "replace":
        for name in reversed(settings.fills(work)):
            if target_of(work.database, name).exists:
                modes.hold_starting_rows(prepared(work.database, name, lambda target: target.changes({}, ())))
    # Whole seconds, which any column can hold.
    delivery = replace(delivery, loaded_at=now().replace(microsecond=0), run_id=work.ledger.run_id)
    facts = read(work, delivery, members, write=True, replay=restoring and bool(delivery.settings))
    work.settle(delivery, work.feed.applied, loaded_at=delivery.loaded_at, run_id=delivery.run_id, **facts)


def take_out(work: Work, delivery: Delivery) -> None:
    """Last table first, as it may refer to the earlier ones."""
    for name, fill in reversed(settings.fills(work).items()):
        modes.remove(target_of(work.database, name), fill, delivery.id)


@contextlib.contextmanager
def rows_of(
    work: Work, delivery: Delivery, members: list[Member], spec: Table, shape: dict[str, Any] | None, replay: bool
) -> Iterator[Rows]:
    target = target_of(work.database, spec.table)
    stamps = {
        "name": delivery.name,
        "path": printable(delivery.more.get("path") or work.config.locate(delivery.source)),
        "date": delivery.file_date,
        "date_has_time": "%H" in (work.feed.pattern.date_format or ""),
        "size": delivery.size,
        "modified": delivery.modified_at,
        "owner": delivery.more.get("owner"),
        "loaded_at": delivery.loaded_at or delivery.found_at,
        "run_id": delivery.run_id,
    }
    destination = Destination(target.columns, target.made, target.reads_as, shape, replay)
    with Rows(matching(members, spec.member), spec, destination, stamps, settings.transform_of(work, spec)) as rows:
        yield rows


def read(work: Work, delivery: Delivery, members: list[Member], write: bool, replay: bool = False) -> dict[str, Any]:
    """Reads every table's rows, and writes them if asked to. Returns what the ledger is to record."""
    feed, ledger = work.feed, work.ledger
    if replay:
        previous, (specs, earlier) = None, settings.recorded(work, delivery)
    else:
        previous = ledger.newest(feed.name, ("loaded", "superseded"), outranked_by(delivery), D.settings.is_not(None))
        specs, earlier = (
            list(feed.tables.values()),
            ledger.recorded(previous.settings or "")["shapes"] if previous else {},
        )
    if write:
        ledger.remove_rejects(delivery)
    shapes, tables = {}, {}
    for spec in specs:
        name = spec.table.lower()
        with _naming(spec, len(specs) > 1), rows_of(work, delivery, members, spec, earlier.get(name), replay) as rows:
            shapes[name] = earlier[name] if replay else rows.binding.shape
            if write:
                _write(work, delivery, spec, rows, shapes)
            else:
                collections.deque(_counted(work, delivery, rows), 0)
            if not replay:
                _check_min_rows(work, spec, rows.count, previous)
            tables[spec.table] = {
                "rows": rows.count, "rejected": rows.rejects.count, "notes": rows.notes, "preview": rows.preview,
                "columns": {column: str(kind) for column, kind in rows.columns.items()},
            }  # fmt: skip
    used = {member for spec in specs for member in matching(members, spec.member)}
    skipped = [quoted(member.path) for member in members if specs and member.path and member not in used]
    more: dict[str, Any] = {"tables": tables, "skipped": skipped[:100] or None, "failed_at": None, "bad_rows": None}
    if write and any("path" in spec.stamp.values() for spec in specs):  # so that moving the project changes no stamp
        more["path"] = delivery.more.get("path") or work.config.locate(delivery.source)
    return {
        "settings": settings.record(work, specs, shapes),
        "row_count": sum(table["rows"] for table in tables.values()) if specs else None,
        "reject_count": sum(table["rejected"] for table in tables.values()) if specs else None,
        "more": more,
    }


@contextlib.contextmanager
def _naming(spec: Table, among_others: bool) -> Iterator[None]:
    try:
        yield
    except BadFile as error:
        raise BadFile(f"for the table {spec.table}, {error}", error.bad_rows) if among_others else error from None


def _counted(work: Work, delivery: Delivery, rows: Rows) -> Iterator[pa.RecordBatch]:
    for batch in rows:
        progress.info("%s: %s, %s rows", work.feed.name, delivery.name, f"{rows.count:,}")
        yield batch


def _write(work: Work, delivery: Delivery, spec: Table, rows: Rows, shapes: settings.Shapes) -> None:
    database, key = work.database, rows.binding.key
    target = prepared(database, spec.table, lambda target: target.changes(rows.columns, key))
    fill = settings.fills(work, shapes)[
        next(s.table for s in work.feed.tables.values() if s.table.lower() == spec.table.lower())
    ]
    modes.put(target, fill, delivery, list(rows.columns), _counted(work, delivery, rows))
    about = {"file_id": delivery.id, "file_name": delivery.name, "table_name": spec.table}
    work.ledger.add_rejects(about | reject for reject in rows.rejects)


def _check_min_rows(work: Work, spec: Table, count: int, previous: Delivery | None) -> None:
    limit = spec.min_rows or ("1" if work.feed.mode == "replace" else "0")
    before = previous.more.get("tables", {}).get(spec.table, {}).get("rows", 0) if previous else 0
    is_share = limit.endswith("%")
    least = (
        max(math.ceil(Fraction(limit[:-1].strip()) * before / 100), work.feed.mode == "replace")
        if is_share
        else int(limit)
    )
    if count < least:
        basis = f" of the {before:,} before it" if is_share else ""
        raise BadFile(f"it has {counted(count, 'row')}, and min_rows asks for {limit}{basis}.")
