"""Takes one table's rows from a reader to the table: straight, or by way of the database's verdict on each."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from file_etl.config import order
from file_etl.config.columns import ColumnType
from file_etl.errors import BadFile, shortened
from file_etl.ledger.delivery import Delivery
from file_etl.reading.bad_keys import keys_of_bad_rows, unknown_key
from file_etl.reading.rows import PREVIEW_COLUMNS, PREVIEW_ROWS, Rows
from file_etl.steps.bad_rows import as_reject, set_aside
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.outcome import progress
from file_etl.warehouse.databases.base import RowsRefused
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.foresight import Foresight
from file_etl.warehouse.incoming import Selected, Streamed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.parents import parents_of
from file_etl.warehouse.sql import constraints
from file_etl.warehouse.sql.screening import ROW, Columns, Screen

JUDGED_FIRST = 1000


@dataclass
class Taken:
    """What became of the rows that the reader found good."""

    types: dict[str, ColumnType]
    preview: list[list[str | None]]
    good: int
    stored: int  # of those, the ones that delete nothing
    left_out: int = 0
    rejected: int = 0
    unloaded: bytes = b""
    counts: Counts = field(default_factory=Counts)


def kept_batches(rows: Rows, unloaded: bytes) -> Iterator[pa.RecordBatch]:
    """Its batches, without the rows that an earlier load did not put in."""
    is_out = np.unpackbits(np.frombuffer(unloaded, np.uint8), bitorder="little").astype(bool)
    for batch in rows:
        own = is_out[rows.count - len(batch) : rows.count]
        if own.any():
            batch = batch.filter(~np.pad(own, (0, len(batch) - len(own))))
        if len(batch):
            yield batch


@dataclass
class Intake:
    locked: LockedFeed
    delivery: Delivery
    table: FeedTable
    rows: Rows
    writes: bool  # or only checks
    is_careful: bool  # it finds the rows that the database refuses, where otherwise that raises RowsRefused
    unloaded: bytes | None  # by an earlier load, whose verdicts then stand
    foresight: Foresight | None = None
    _passed: int = 0  # rows that the reader has handed on

    def take(self) -> Taken:
        spec = self.table.spec
        if self.foresight and (earlier := self._looked_up_in_same_file()):
            caveat = f"The SQL for {self.table.name} was not tried, as it looks up rows that the file gives {earlier}."
            self.foresight.caveats.append(caveat)
            return self._straight()
        if not (spec.has_sql or spec.full or spec.repeated_keys == "last" or self.is_careful):
            return self._straight()
        with self.locked.database.transaction():
            return self._screened()

    def _looked_up_in_same_file(self) -> str | None:
        specs = list(self.locked.feed.tables.values())
        lookups = [column.lookup for column in self.table.spec.columns.values() if column.lookup]
        for earlier in specs[: specs.index(self.table.spec)]:
            if any(order.reads(lookup, earlier.table) for lookup in lookups):
                return earlier.table
        return None

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for batch in kept_batches(self.rows, self.unloaded or b""):
            progress.info("%s: %s, %s rows", self.delivery.feed, self.delivery.name, f"{self.rows.count:,}")
            self._passed += len(batch)
            yield batch

    def _prepare_table(self, types: dict[str, ColumnType]) -> None:
        if self.writes:
            self.locked.catalog.prepared(self.table.name, lambda _: self.locked.mode.needs(self.table, types))
        elif self.foresight and self.foresight.is_put_in:
            self.foresight.changes += self.locked.mode.needs(self.table, types)

    def _straight(self) -> Taken:
        rows, counts = self.rows, Counts()
        types = {name: kind for name, kind in rows.columns.items() if name not in rows.binding.unstored}
        self._prepare_table(types)
        if self.writes:
            columns = self.table.target.columns
            defaulted = [name for name in types if columns[name].fills_empty]
            batches = (_without_empty(batch.select([*types, "_line"]), defaulted) for batch in self._batches())
            incoming = Streamed(
                self.table.database, self.delivery, list(types), batches, stamped_slices=rows.stamped_slices
            )
            counts = self.locked.mode.put(self.table, incoming)
        else:
            collections.deque(self._batches(), 0)
        shown = [at for at, name in enumerate(list(rows.columns)[:PREVIEW_COLUMNS]) if name in types]
        return Taken(
            types, [[row[at] for at in shown] for row in rows.preview], self._passed, self._passed, counts=counts
        )

    # By way of the database

    def _screened(self) -> Taken:
        rows, binding = self.rows, self.rows.binding
        columns = Columns(rows.columns, binding.unstored, binding.why_needed, rows.is_lenient)
        screen = Screen(self.table, columns, self.locked.config.feeds.values())
        self._prepare_table(screen.types)
        room = self._room if self.is_careful else None
        with screen.judging(self._numbered(), self.unloaded is None, room, self._judged_first):
            if self.writes and self.is_careful:
                tables = [table.name for table in self.locked.tables()]
                constraints.reject_orphans(screen, tables[tables.index(self.table.name) :])
            if self.foresight and self.foresight.is_put_in and self.table.target.exists:
                self._foresee_refusals(screen, self.foresight)
            taken = self._judged(screen)
            if self.writes:
                taken = self._put(screen, taken)
                self._put_rest(screen, taken)
            elif self.foresight and self.foresight.is_put_in:
                taken.counts = self.locked.mode.foresee_putting(self.table, self._incoming(screen), self.foresight)
            set_aside(self.locked, screen, rows, taken.rejected)
            taken.unloaded = screen.unloaded() if taken.stored < self._passed else b""
            taken.preview = _preview(screen, taken.unloaded)
        return taken

    def _foresee_refusals(self, screen: Screen, foresight: Foresight) -> None:
        table, own_tables = self.table, [table.name for table in self.locked.tables()]
        constraints.reject_orphans(screen, own_tables)
        may_go = self.locked.mode.holds_one_file or table.spec.full or table.spec.per or table.spec.valid
        constraints.foresee_refusals(screen, sa.false() if may_go else ~foresight.is_leaving(table.target.table))
        if table.target.has_triggers:
            foresight.caveats.append(f"The triggers of {table.name} were not run.")
        for parent, _ in parents_of(table):
            if parent in own_tables:
                foresight.caveats.append(f"The foreign key from {table.name} to {parent} was not tried.")

    @property
    def _judged_first(self) -> int | None:
        """How many rows are judged apart, if not all. Some are, to be shown, even if all only need inserting."""
        spec = self.table.spec
        expects_all = not (spec.where or spec.max_rejects or self.is_careful)
        return JUDGED_FIRST if expects_all and self.writes and not (spec.key or spec.per) else None

    def _put_rest(self, screen: Screen, taken: Taken) -> None:
        if self._judged_first and self._passed > self._judged_first:
            taken.counts += self.locked.mode.put(self.table, screen.rest(self.delivery))
            if taken.counts.inserted != self._passed:
                raise RowsRefused("some row is bad.")

    def _numbered(self) -> Iterator[pa.RecordBatch]:
        for batch in self._batches():
            yield batch.append_column(ROW, pa.array(np.arange(self._passed - len(batch), self._passed)))

    def _room(self) -> float:
        """For more bad rows."""
        return self.rows.rejects.limit - self.rows.rejects.count if self.unloaded is None else 0

    def _judged(self, screen: Screen) -> Taken:
        """Fails the file if the verdicts so far call for that."""
        tally = screen.tally(self._passed)
        if tally.bad and self.unloaded is not None:
            raise BadFile(as_reject(next(screen.bad_rows())).reason)
        if tally.bad > self._room():
            set_aside(self.locked, screen, self.rows, tally.bad)
        if tally.bad and self.table.spec.full and not self.rows.rejects.unlimited:
            for name in self.table.key:
                for bad in screen.bad_rows(screen.rows.c[name].is_(None)):
                    raise unknown_key(as_reject(bad).reason)
        return Taken(screen.types, [], tally.good, tally.good - tally.deleting, tally.left_out, tally.bad)

    def _incoming(self, screen: Screen) -> Selected:
        return replace(screen.incoming(self.delivery), stamped_slices=self.rows.stamped_slices)

    def _put(self, screen: Screen, taken: Taken) -> Taken:
        table, mode, incoming = self.table, self.locked.mode, self._incoming(screen)
        if table.spec.full and not self.rows.rejects.unlimited:
            incoming = replace(incoming, more_kept=partial(keys_of_bad_rows, self.rows))

        def put() -> None:
            taken.counts = mode.put(table, incoming)

        if not self.is_careful:
            put()
        elif refusal := table.database.refusal_of(put):
            room = self._room() - taken.rejected
            if not constraints.reject_refused(screen, incoming, self._passed, room, partial(mode.try_rows, table)):
                raise refusal
            taken = self._judged(screen)
            put()
        return taken


def _without_empty(batch: pa.RecordBatch, defaulted: list[str]) -> pa.RecordBatch:
    """Only a statement can give an empty value its default, so such a batch sends the load the careful way."""
    if empty := [name for name in defaulted if batch[name].null_count]:
        raise RowsRefused(f"{empty[0]} is empty, and the column is NOT NULL.")
    return batch


def _preview(screen: Screen, unloaded: bytes) -> list[list[str | None]]:
    is_out = np.unpackbits(np.frombuffer(unloaded + b"\0", np.uint8), bitorder="little")
    last = int(np.flatnonzero(is_out == 0)[PREVIEW_ROWS - 1])
    types = dict(list(screen.types.items())[:PREVIEW_COLUMNS])
    first = screen.first_rows(list(types), last + 1, PREVIEW_ROWS)
    return [[_shown(value, kind) for value, kind in zip(row, types.values(), strict=True)] for row in first]


def _shown(value: Any, kind: ColumnType) -> str | None:
    if value is None:
        return None
    if kind.kind == "decimal" and kind.size and isinstance(value, int | float):
        return f"{value:.{kind.scale or 0}f}"
    if kind.kind == "boolean":
        return "true" if value else "false"
    return shortened(f"{value:f}" if isinstance(value, Decimal) else str(value), 60)
