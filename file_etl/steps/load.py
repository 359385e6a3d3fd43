"""Reads one delivery for each of its tables: by today's config, or as its last load recorded."""

import collections
import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import pyarrow as pa

from file_etl.config.layout import Shape
from file_etl.config.table_keys import Table
from file_etl.errors import BadFile, counted, printable, quoted
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import D, older_than
from file_etl.ledger.records import Details, Settings, TableReport, TableSettings
from file_etl.ledger.states import State
from file_etl.reading.binding import Destination, Replay
from file_etl.reading.containers import Member, Secrets, matching, unpacked
from file_etl.reading.rows import Rows
from file_etl.reading.stamps import StampValues
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.outcome import progress
from file_etl.steps.settings import spec_today
from file_etl.warehouse import compare
from file_etl.warehouse.feed_table import Care, FeedTable
from file_etl.warehouse.modes.base import Counts

_LISTED_MEMBERS = 100


class Part(NamedTuple):
    """What one table takes from a file."""

    spec: Table
    replay: Replay | None = None


@dataclass
class Reading:
    """What the ledger is to record of a delivery that was read."""

    settings: Settings
    details: Details
    counts: Counts = field(default_factory=Counts)

    @property
    def row_count(self) -> int | None:
        return sum(table.rows for table in self.details.tables) if self.details.tables else None

    @property
    def reject_count(self) -> int | None:
        return sum(table.rejected for table in self.details.tables) if self.details.tables else None


@contextlib.contextmanager
def members_of(locked: LockedFeed, delivery: Delivery) -> Iterator[list[Member]]:
    """Opens its archive copy, decrypted and unpacked. A feed that only archives has no need to look inside."""
    feed = locked.feed
    with locked.copies.open(delivery) as file:
        if not feed.tables and not feed.stage:
            yield []
            return
        secrets = Secrets(feed.password, feed.pgp_key, owner=f"{locked.config.path} {feed.name}")
        with unpacked(file, delivery.exact_name, secrets) as members:
            yield members


def todays_parts(locked: LockedFeed) -> list[Part]:
    return [Part(spec) for spec in locked.feed.tables.values()]


def recorded_parts(locked: LockedFeed, delivery: Delivery) -> list[Part]:
    settings = locked.ledger.settings_of(delivery)
    assert settings
    parts = []
    for own in settings.tables:
        report = delivery.report_on(own.table_id)
        assert report
        replay = Replay(own.shape, report.layouts, report.rows, report.rejected)
        parts.append(Part(spec_today(locked.ledger, own), replay))
    return parts


def open_rows(
    locked: LockedFeed, delivery: Delivery, members: list[Member], part: Part, previous: Shape | None = None
) -> Rows:
    target = locked.table(part.spec).target
    destination = Destination(target.columns, target.made, target.reads_as, previous or Shape(), part.replay)
    function = locked.transforms.of(part.spec).function
    words = delivery.details.words if part.replay else delivery.words(locked.feed.pattern)
    stamps = {**_stamps(locked, delivery), **{word: printable(value) for word, value in words.items()}}
    return Rows(matching(members, part.spec.member), part.spec, destination, stamps, function)


def _stamps(locked: LockedFeed, delivery: Delivery) -> StampValues:
    date = delivery.file_date
    has_time = "%H" in (locked.feed.pattern.date_format or "")
    return {
        "name": delivery.name,
        "path": printable(_stamped_path(locked, delivery)),
        "date": date if has_time or not date else date.date(),
        "size": delivery.size,
        "modified": delivery.modified_at,
        "owner": delivery.details.owner,
        "loaded_at": delivery.loaded_at or delivery.found_at,
        "run_id": delivery.run_id,
    }


def _stamped_path(locked: LockedFeed, delivery: Delivery) -> str:
    return delivery.details.stamped_path or locked.config.locate(delivery.source)


class Load:
    """One reading of a delivery. With `care` it writes the rows; without, it only checks them."""

    def __init__(self, locked: LockedFeed, delivery: Delivery, members: list[Member], care: Care | None) -> None:
        self.locked = locked
        self.delivery = delivery
        self.members = members
        self.care = care
        self.counts = Counts()

    def read(self, parts: list[Part]) -> Reading:
        locked, delivery = self.locked, self.delivery
        previous = locked.ledger.newest(
            delivery.feed, (State.LOADED, State.SUPERSEDED), older_than(delivery), D.settings.is_not(None)
        )
        results = []
        for part in parts:
            with _naming(part.spec, among_others=len(parts) > 1):
                results.append(self._read_part(part, previous))
        used = {member for part in parts for member in matching(self.members, part.spec.member)}
        skipped = [quoted(member.path) for member in self.members if parts and member.path and member not in used]
        if len(skipped) > _LISTED_MEMBERS:
            skipped[_LISTED_MEMBERS:] = [f"and {len(skipped) - _LISTED_MEMBERS:,} more, which the archive copy has"]
        reports = [report for _, report in results]
        details = delivery.details.changed(tables=reports, skipped_members=skipped, failure=None)
        if not any(part.replay for part in parts):
            details = details.changed(words=delivery.words(locked.feed.pattern))
        if self.care and any("path" in part.spec.stamp.values() for part in parts):
            details = details.changed(stamped_path=_stamped_path(locked, delivery))
        return Reading(Settings(mode=locked.feed.mode, tables=[own for own, _ in results]), details, self.counts)

    def _read_part(self, part: Part, previous: Delivery | None) -> tuple[TableSettings, TableReport]:
        locked, spec = self.locked, part.spec
        table = locked.table(spec, self.care or Care())
        earlier_settings = locked.ledger.settings_of(previous) if previous else None
        earlier = earlier_settings.of_table(table.target.id) if earlier_settings else None
        with open_rows(locked, self.delivery, self.members, part, earlier.shape if earlier else None) as rows:
            if self.care:
                self._write(table, spec, rows)
            else:
                collections.deque(self._with_progress(rows), 0)
        if not part.replay:
            self._check_min_rows(spec, rows.count, previous.rows_in(table.target.id) if previous else 0)
        table_id = table.target.id or 0  # only a dry run reads for a table that the ledger does not know
        checksum = locked.transforms.of(spec).checksum
        settings = TableSettings(table_id=table_id, spec=spec, shape=rows.binding.shape, transform_checksum=checksum)
        report = TableReport(
            table_id=table_id,
            table=spec.table,
            rows=rows.count,
            rejected=rows.rejects.count,
            layouts=rows.layouts,
            types={column: str(kind) for column, kind in rows.columns.items()},
            preview=rows.preview,
            notes=rows.notes,
            filled_by_triggers=self._filled_by_triggers(table, rows),
        )
        return settings, report

    def _write(self, table: FeedTable, spec: Table, rows: Rows) -> None:
        locked, delivery = self.locked, self.delivery
        target = locked.catalog.prepared(table.name, lambda _: locked.mode.needs(table, rows.columns, rows.binding.key))
        self.counts += locked.mode.put(table, delivery, list(rows.columns), self._with_progress(rows))
        if target.has_triggers and (kept := compare.rows_kept(locked.mode, table, delivery)) < rows.count:
            raise BadFile(
                f"{table.name} kept only {kept:,} of its {counted(rows.count, 'row')}. A trigger or rule on the table "
                "dropped the others. Have it raise an error, or leave those rows out with a transform."
            )
        about = {"file_id": delivery.id, "file_name": delivery.name, "table_name": spec.table}
        locked.ledger.add_rejects(about | reject for reject in rows.rejects)

    def _filled_by_triggers(self, table: FeedTable, rows: Rows) -> list[str]:
        """The columns that have values right after the load, which are therefore not somebody's work."""
        if not self.care or not table.target.has_triggers:
            return []
        target = table.target
        unwritten = [name for name, held in target.columns.items() if name not in rows.columns and not held.computed]
        return list(table.hand_filled(target.table, unwritten, target.table.c._file_id == self.delivery.id))

    def _with_progress(self, rows: Rows) -> Iterator[pa.RecordBatch]:
        for batch in rows:
            progress.info("%s: %s, %s rows", self.delivery.feed, self.delivery.name, f"{rows.count:,}")
            yield batch

    def _check_min_rows(self, spec: Table, count: int, before: int) -> None:
        limit = spec.min_rows or str(self.locked.mode.least_rows)
        if limit.endswith("%"):
            least = max(math.ceil(Fraction(limit[:-1].strip()) * before / 100), self.locked.mode.least_rows)
            basis = f" of the {before:,} before it"
        else:
            least, basis = int(limit), ""
        if count < least:
            raise BadFile(f"it has {counted(count, 'row')}, and min_rows asks for {limit}{basis}.")


@contextlib.contextmanager
def _naming(spec: Table, among_others: bool) -> Iterator[None]:
    try:
        yield
    except BadFile as error:
        if not among_others:
            raise
        raise BadFile(f"for the table {spec.table}, {error}", error.bad_rows) from None
