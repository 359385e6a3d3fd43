"""Writes one table's rows of a file, by way of the feed's mode."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.errors import RowsRefused
from file_etl.engine.loading.table_validator import LoadResult, TableValidator
from file_etl.engine.stale.dependents import lookups_into
from file_etl.ledger.joins import is_newer
from file_etl.reading.bad_keys import keys_of_bad_rows
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Incoming, Streamed
from file_etl.warehouse.modes import keyed, mode_of
from file_etl.warehouse.modes.base import Counts, Mode
from file_etl.warehouse.sql import constraints
from file_etl.warehouse.sql.screening import FileColumns, Screen

JUDGED_FIRST = 1000
FOUND_ONE_BY_ONE = 100  # where no more bad rows are allowed, each is tried, and gets the database's own reason
AnyIncoming = TypeVar("AnyIncoming", bound=Incoming)


class TableWriter(TableValidator):
    def _screen(self, columns: FileColumns) -> Screen:
        """Also prepares each other feed's table that gets placeholders, as its own first load would."""
        for column in (column for column in self.table.spec.columns.values() if column.infers):
            reference = self.table.reference_of(column)
            if reference and reference.spec.key and reference.target.exists and not reference.feed_config.mistake:
                _prepare(mode_of(reference.feed_config), reference, {})
        return Screen(self.table, columns, may_write=True)

    def _prepare_table(self, types: dict[str, ColumnType]) -> None:
        _prepare(self.context.mode, self.table, types)
        for dependent in lookups_into(self.table) if self.table.spec.full else ():
            dependent.spare_unknown_member()

    def _put_directly(self, types: dict[str, ColumnType]) -> Counts:
        table, slices = self.table, self.rows.stamped_slices
        defaulted = [name for name in types if table.target.columns[name].fills_empty]
        batches = (_without_empty(batch.select([*types, "_line"]), defaulted) for batch in self._batches())
        incoming = Streamed(table.database, self.delivery, list(types), batches, stamped_slices=slices)
        return self.context.mode.put(table, self._keeping_bad_keys(incoming))

    def _keeping_bad_keys(self, incoming: AnyIncoming) -> AnyIncoming:
        """Gives a full file's rows the keys of those that the reader found bad."""
        is_needed = self.table.spec.full and not self.rows.rejects.unlimited
        return replace(incoming, more_kept=partial(keys_of_bad_rows, self.rows)) if is_needed else incoming

    def _reject_refused(self, screen: Screen) -> None:
        if self.finds_refused_rows:
            tables = [table.name for table in self.context.tables()]
            constraints.reject_orphans(screen, tables[tables.index(self.table.name) :])

    @property
    def _judged_first(self) -> int | None:
        """The number of rows to screen for the preview if all rows only need inserting. Otherwise None (all)."""
        spec = self.table.spec
        expects_all = not (spec.where or spec.max_rejects or self.finds_refused_rows)
        return JUDGED_FIRST if expects_all and not (spec.key or spec.per) else None

    def _put_screened(self, screen: Screen, result: LoadResult) -> LoadResult:
        result = self._put_judged(screen, result)
        if self._judged_first and self._passed > self._judged_first:
            result.counts += self.context.mode.put(self.table, screen.rest(self.delivery))
            if result.counts.inserted != self._passed:
                raise RowsRefused("some row is bad.")
        return result

    def _put_judged(self, screen: Screen, result: LoadResult) -> LoadResult:
        """Writes the screened rows. With `finds_refused_rows`, rejects those that the database refuses, and retries."""
        table, mode, incoming = self.table, self.context.mode, self._keeping_bad_keys(self._incoming(screen))
        counts = Counts()

        def put() -> None:
            nonlocal counts
            counts = mode.put(table, incoming)

        if not self.finds_refused_rows:
            put()
        elif refusal := table.database.refusal_of(put):
            if not (self._rejects_allowed() > FOUND_ONE_BY_ONE and self._put_without_violations(screen, put)):
                room = self._rejects_allowed() - self._judged(screen).rejected
                if not constraints.reject_refused(screen, incoming, self._passed, room, partial(mode.try_rows, table)):
                    raise refusal
                self._judged(screen)
                put()
            result = self._judged(screen)
        return replace(result, counts=counts)

    def _put_without_violations(self, screen: Screen, put: Callable[[], None]) -> bool:
        """Rejects, all at once, the rows that surely break a CHECK or UNIQUE. Returns whether the rest were written."""
        table, database, held = self.table, self.table.database, self.table.target.table
        # A trigger may mend a row, and a late file's row may never reach the table.
        if table.target.has_triggers or (table.key and database.count(held, is_newer(held, self.delivery))):
            return False
        if self.context.mode.may_remove_other_rows(table.spec):
            constraints.reject_violations(screen, sa.false(), "refused")
        elif table.key:  # a row that the file changes may give up its value
            with keyed.distinct(table, table.key, [sa.select(*(screen.rows.c[name] for name in table.key))]) as keys:
                constraints.reject_violations(screen, ~sa.exists().where(table.same_key(held, keys)), "refused")
        else:
            constraints.reject_violations(screen, sa.true(), "refused")
        for names, fault in constraints.unique_columns(screen, "refused"):
            # A repeat is bad only if the row before it is taken, which the write proves.
            undo = screen.reject_repeats(names, fault)
            if not database.refusal_of(put):
                return True
            undo()
        return not database.refusal_of(put)


def _prepare(mode: Mode, table: FeedTable, types: dict[str, ColumnType]) -> None:
    table.warehouse.prepared(table.name, lambda _: mode.needs(table, types))


def _without_empty(batch: pa.RecordBatch, defaulted: list[str]) -> pa.RecordBatch:
    """Returns the batch unchanged, or raises RowsRefused if a column in `defaulted` has an empty value.

    Only SQL can give an empty value its default, so the error makes the load start again with screening.
    """
    if empty := [name for name in defaulted if batch[name].null_count]:
        raise RowsRefused(f"{empty[0]} is empty, and the column is NOT NULL.")
    return batch
