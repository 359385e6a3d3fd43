"""Reads and validates one table's rows, and writes nothing. `TableWriter` and `TableForecast` extend it."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from file_etl.config.columns import ColumnType
from file_etl.engine.context import FeedContext
from file_etl.engine.loading.bad_rows import as_reject, set_aside
from file_etl.errors import BadFile, counted, shortened
from file_etl.ledger.delivery import Delivery
from file_etl.outcome import progress
from file_etl.reading.bad_keys import unknown_key
from file_etl.reading.rows import PREVIEW_COLUMNS, PREVIEW_ROWS, Rows
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.sql.layers import ROW
from file_etl.warehouse.sql.screening import FileColumns, Screen


@dataclass
class LoadResult:
    """What became of the rows that the reader found good."""

    types: dict[str, ColumnType]
    preview: list[list[str | None]]
    good: int
    stored: int  # of those, the ones that delete nothing
    left_out: int = 0
    rejected: int = 0
    unloaded: bytes = b""
    counts: Counts = field(default_factory=Counts)
    latest_as_of: datetime | None = None
    notes: list[str] = field(default_factory=list)  # that the user is to see at once


def kept_batches(rows: Rows, unloaded: bytes) -> Iterator[pa.RecordBatch]:
    """Yields the reader's batches, without the rows that the bitmap `unloaded` marks as kept out by an earlier load."""
    is_out = np.unpackbits(np.frombuffer(unloaded, np.uint8), bitorder="little").astype(bool)
    for batch in rows:
        own = is_out[rows.count - len(batch) : rows.count]
        if own.any():
            batch = batch.filter(~np.pad(own, (0, len(batch) - len(own))))
        if len(batch):
            yield batch


def numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields the batches with a column of row numbers added."""
    count = 0
    for batch in batches:
        yield batch.append_column(ROW, pa.array(np.arange(count, count + len(batch))))
        count += len(batch)


@dataclass
class TableValidator:
    context: FeedContext
    delivery: Delivery
    table: FeedTable
    rows: Rows
    finds_refused_rows: bool  # one by one. Otherwise a row that the database refuses raises RowsRefused
    unloaded: bytes | None  # by an earlier load, whose verdicts then stand
    _passed: int = field(default=0, init=False)  # rows that the reader has handed on

    def load(self) -> LoadResult:
        spec = self.table.spec
        if not (spec.has_sql or spec.chooses_among_repeats or self.finds_refused_rows):
            return self._load_directly()
        with self.context.database.transaction():
            return self._load_screened()

    # What a subclass adds

    def _screen(self, columns: FileColumns) -> Screen:
        return Screen(self.table, columns)

    def _prepare_table(self, types: dict[str, ColumnType]) -> None:
        """Prepares the table, once the columns are known. This base version does nothing."""

    def _put_directly(self, types: dict[str, ColumnType]) -> Counts:
        """Consumes `_batches`, and returns the counts of changed rows. This base version writes nothing."""
        collections.deque(self._batches(), 0)
        return Counts()

    def _reject_refused(self, screen: Screen) -> None:
        """Rejects in advance the rows that the table's constraints would refuse. This base version does nothing."""

    def _put_screened(self, screen: Screen, result: LoadResult) -> LoadResult:
        """Puts the screen's good rows in the table, and returns the result. This base version writes nothing."""
        return result

    @property
    def _judged_first(self) -> int | None:
        """The number of leading rows to screen separately, or None to screen all rows."""
        return None

    # Loading directly, or through a screen

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for batch in kept_batches(self.rows, self.unloaded or b""):
            progress.info("%s: %s, %s rows", self.delivery.feed, self.delivery.name, f"{self.rows.count:,}")
            self._passed += len(batch)
            yield batch

    def _load_directly(self) -> LoadResult:
        """Loads the rows straight from the reader, which is faster than screening them."""
        rows = self.rows
        types = {name: kind for name, kind in rows.columns.items() if name not in rows.binding.unstored}
        self._prepare_table(types)
        counts = self._put_directly(types)
        shown = [at for at, name in enumerate(list(rows.columns)[:PREVIEW_COLUMNS]) if name in types]
        preview = [[row[at] for at in shown] for row in rows.preview]
        return LoadResult(types, preview, self._passed, self._passed, counts=counts)

    def _load_screened(self) -> LoadResult:
        """Loads the rows through temporary tables, in which the database checks each row."""
        rows, binding = self.rows, self.rows.binding
        columns = FileColumns(rows.columns, binding.unstored, binding.why_needed, rows.is_lenient)
        screen = self._screen(columns)
        self._prepare_table(screen.types)
        room = self._rejects_allowed if self.finds_refused_rows else None
        with screen.judging(numbered(self._batches()), self.unloaded is None, room, self._judged_first):
            self._reject_refused(screen)
            result = self._put_screened(screen, self._judged(screen))
            set_aside(self.context, screen, rows, result.rejected)
            result.unloaded = screen.unloaded() if result.stored < self._passed else b""
            result.preview = _preview(screen, result.unloaded)
        result.latest_as_of = max(filter(None, (answers.latest_as_of for answers in screen.answers)), default=None)
        for placeholders in (answers.placeholders for answers in screen.answers):
            if placeholders and placeholders.count:
                gets = "got" if screen.may_write else "would get"
                result.notes.append(f"{placeholders.table.name} {gets} {counted(placeholders.count, 'placeholder')}.")
        return result

    def _rejects_allowed(self) -> float:
        """Returns how many more bad rows are allowed. A replay allows none."""
        return self.rows.rejects.limit - self.rows.rejects.count if self.unloaded is None else 0

    def _judged(self, screen: Screen) -> LoadResult:
        """Returns the screen's counts so far as a result. Fails the file if its bad rows are not allowed."""
        tally = screen.tally(self._passed)
        if tally.bad and self.unloaded is not None:
            raise BadFile(as_reject(next(screen.bad_rows())).reason)
        if tally.bad > self._rejects_allowed():
            set_aside(self.context, screen, self.rows, tally.bad)
        if tally.bad and self.table.spec.full and not self.rows.rejects.unlimited:
            for name in self.table.key:
                for bad in screen.bad_rows(screen.rows.c[name].is_(None)):
                    raise unknown_key(as_reject(bad).reason)
        return LoadResult(screen.types, [], tally.good, tally.good - tally.deleting, tally.left_out, tally.bad)

    def _incoming(self, screen: Screen) -> Selected:
        return replace(screen.incoming(self.delivery), stamped_slices=self.rows.stamped_slices)


def _preview(screen: Screen, unloaded: bytes) -> list[list[str | None]]:
    is_out = np.unpackbits(np.frombuffer(unloaded + b"\0", np.uint8), bitorder="little")
    last = int(np.flatnonzero(is_out == 0)[PREVIEW_ROWS - 1])
    types = dict(list(screen.types.items())[:PREVIEW_COLUMNS])
    first = screen.first_rows(list(types), last + 1, PREVIEW_ROWS)
    return [[_shown(value, kind) for value, kind in zip(row, types.values(), strict=True)] for row in first]


def _shown(value: Any, kind: ColumnType) -> str | None:
    """Formats a value for the preview."""
    if value is None:
        return None
    if kind.kind == "decimal" and kind.size and isinstance(value, int | float):
        return f"{value:.{kind.scale or 0}f}"
    if kind.kind == "boolean":
        return "true" if value else "false"
    return shortened(f"{value:f}" if isinstance(value, Decimal) else str(value), 60)
