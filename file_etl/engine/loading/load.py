"""Reads one delivery for each of its tables: by today's config, or as its last load recorded."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction

from file_etl.config.table_keys import Table
from file_etl.db.errors import RowsRefused
from file_etl.engine.context import FeedContext
from file_etl.engine.failures import as_failure_of
from file_etl.engine.guards.lost_zeros import refuse_keys_without_zeros
from file_etl.engine.loading.control_file import Control
from file_etl.engine.loading.parts import (
    Part,
    members_of,
    open_rows,
    recorded_parts,
    shape_in,
    stamped_path,
    stored_rejects,
    todays_parts,
    unloaded_by,
)
from file_etl.engine.loading.table_forecast import TableForecast
from file_etl.engine.loading.table_validator import LoadResult, TableValidator
from file_etl.engine.loading.table_writer import TableWriter
from file_etl.errors import BadFile, NeedsForce, counted, is_withholding, quoted
from file_etl.ledger import variables
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Plan
from file_etl.ledger.records import Details, Settings, Step, TableReport, TableSettings
from file_etl.ledger.rejects import StoredReject
from file_etl.reading.containers import Member, matching
from file_etl.reading.rows import Rows
from file_etl.warehouse import compare
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks
from file_etl.warehouse.flags import about_unnamed_flag
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.modes.base import Counts

_LISTED_MEMBERS = 100
OnBadRows = Callable[[Iterator[StoredReject], dict[str, str]], None]  # with the header of each column


@dataclass
class Reading:
    """What the ledger is to record of a delivery that was read."""

    settings: Settings
    details: Details
    counts: Counts = field(default_factory=Counts)
    latest_as_of: datetime | None = None
    notes: list[str] = field(default_factory=list)  # that the user is to see at once

    @property
    def row_count(self) -> int | None:
        return sum(table.rows for table in self.details.tables) if self.details.tables else None

    @property
    def left_out_count(self) -> int | None:
        return sum(table.left_out for table in self.details.tables) if self.details.tables else None

    @property
    def reject_count(self) -> int | None:
        return sum(table.rejected for table in self.details.tables) if self.details.tables else None


@dataclass(frozen=True)
class LoadOptions:
    """How a delivery is read. By default its rows are only validated."""

    safety: SafetyChecks = SafetyChecks()
    writes: bool = False
    finds_refused_rows: bool = False  # each row that the database refuses is found, at some cost
    on_bad_rows: OnBadRows | None = None  # is given them all, whatever max_rejects says
    forecast: Forecast | None = None  # is told what writing the rows would do


def read_for(context: FeedContext, plan: Plan, delivery: Delivery, options: LoadOptions) -> Reading:
    """Reads a delivery as a plan says: by today's config, or as a replay of its last load. Raises FileFailed."""
    is_replay = not plan.reads_afresh(delivery)
    if is_replay and options.safety.spares_computed_values and (why := variables.why_changed(context.ledger, delivery)):
        raise NeedsForce(why)
    parts = recorded_parts(context, delivery) if is_replay else todays_parts(context)
    with contextlib.ExitStack() as stack:
        with as_failure_of(context.database, delivery, "staged"):
            members = stack.enter_context(members_of(context, delivery))
        step: Step = "staged" if context.feed.stage else "loaded"  # a file that fails leaves no staged copy
        with as_failure_of(context.database, delivery, step, may_retry=not options.finds_refused_rows):
            return Load(context, delivery, members, options).read(parts)


class Load:
    """One reading of a delivery."""

    def __init__(self, context: FeedContext, delivery: Delivery, members: list[Member], options: LoadOptions) -> None:
        self.context = context
        self.delivery = delivery
        self.members = members
        self.options = options
        self._results: list[LoadResult] = []
        self._control: Control | None = None
        self._readers: list[Rows] = []

    def read(self, parts: list[Part]) -> Reading:
        context, delivery = self.context, self.delivery
        previous = context.ledger.previous(delivery)
        if not any(part.replay for part in parts) and not self.options.on_bad_rows:
            self._control = Control(context, delivery, self.members)
        results = []
        for part in parts:
            with _naming(part.spec, among_others=len(parts) > 1):
                results.append(self._read_part(part, previous))
        if self._control:
            self._control.check()
        if not any(part.replay for part in parts) and not self.options.on_bad_rows:
            self._check_some_taken()
            if results and not any(report.rows for _, report in results):
                context.mode.refuse_empty(context.ledger, delivery)
        used = {member for part in parts for member in matching(self.members, part.spec.member)}
        skipped = [quoted(member.path) for member in self.members if parts and member.path and member not in used]
        if len(skipped) > _LISTED_MEMBERS:
            skipped[_LISTED_MEMBERS:] = [f"and {len(skipped) - _LISTED_MEMBERS:,} more, which the archive copy has"]
        reports = [report for _, report in results]
        details = delivery.details.changed(tables=reports, skipped_members=skipped, failure=None)
        if not any(part.replay for part in parts):
            details = details.changed(words=delivery.words(context.feed.pattern))
        if self.options.writes and any("path" in part.spec.stamp.values() for part in parts):
            details = details.changed(stamped_path=stamped_path(context, delivery))
        return Reading(
            Settings(mode=context.feed.mode, tables=[own for own, _ in results]),
            details,
            sum((result.counts for result in self._results), Counts()),
            max(filter(None, (result.latest_as_of for result in self._results)), default=None),
            [note for result in self._results for note in result.notes],
        )

    def _read_part(self, part: Part, previous: Delivery | None) -> tuple[TableSettings, TableReport]:
        """Reads the file for one table, and returns the settings used and the report."""
        context, spec = self.context, part.spec
        table = context.table(spec, self.options.safety)
        totals = self._control.totals(spec) if self._control else None
        earlier, unlimited = shape_in(context, previous, table), self.options.on_bad_rows is not None
        rows = open_rows(context, self.delivery, self.members, part, earlier, totals, unlimited)
        self._readers.append(rows)
        with rows:
            refuse_keys_without_zeros(context, self.delivery, table, rows)
            result = self._take(table, rows, part)
            report = self._report(table, rows, result, part)
            if self.options.writes:
                self._check_kept(table, result)
            if self.options.writes and not part.report:
                context.ledger.rejects.add(stored_rejects(self.delivery, rows))
                context.ledger.rejects.set_unloaded(self.delivery.id, report.table_id, result.unloaded)
        if not part.report and not self.options.on_bad_rows and (spec.has_sql or not part.replay):
            self._check_min_rows(spec, report.rows, previous.rows_in(table.target.id) if previous else 0)
        checksum, shape = context.transforms.of(spec).checksum, rows.binding.shape
        used = TableSettings(
            table_id=report.table_id,
            spec=spec,
            shape=shape,
            transform_checksum=checksum,
            variables=variables.digests(context.ledger, spec),
            is_lenient=rows.is_lenient,
        )
        return used, report

    def _take(self, table: FeedTable, rows: Rows, part: Part) -> LoadResult:
        """Writes, validates or forecasts one table's rows, as the options say."""
        options, forecast = self.options, self.options.forecast
        unloaded = unloaded_by(self.context, self.delivery, part)
        source = self.context, self.delivery, table, rows, options.finds_refused_rows, unloaded
        loader = TableWriter(*source) if options.writes else TableValidator(*source)
        try:
            result = (TableForecast(*source, forecast) if forecast else loader).load()
        finally:
            if forecast:
                forecast.bad_rows += rows.rejects.first
            if options.on_bad_rows:
                options.on_bad_rows(stored_rejects(self.delivery, rows), rows.binding.headers)
        if table.spec.valid and not table.shapes():  # the first load
            result.notes += about_unnamed_flag(table, result.types)
        self._results.append(result)
        return result

    def _report(self, table: FeedTable, rows: Rows, result: LoadResult, part: Part) -> TableReport:
        """Returns the report on one table. A replay keeps the row counts of the original load."""
        report = TableReport(
            table_id=table.target.id or 0,  # only a dry run reads for a table that the ledger does not know
            table=part.spec.table,
            rows=result.good,
            rejected=rows.rejects.count,
            rejected_in_database=result.rejected,
            left_out=rows.left_out + result.left_out,
            layouts=rows.layouts,
            types={column: str(kind) for column, kind in result.types.items()},
            preview=[] if is_withholding() else result.preview,
            notes=[*rows.notes, *result.notes],
            filled_by_triggers=self._filled_by_triggers(
                table, [*result.types, *rows.binding.period, *rows.binding.flags]
            ),
            was_written=self.options.writes,
        )
        if not (then := part.report):
            return report
        verdicts = {"rejected": then.rejected, "rejected_in_database": then.rejected_in_database}
        return report.changed(rows=then.rows, left_out=then.left_out, **verdicts)

    def _check_kept(self, table: FeedTable, result: LoadResult) -> None:
        """Fails the file if a trigger or rule on the table dropped some of its rows."""
        if not table.target.has_triggers:
            return
        mode, delivery = self.context.mode, self.delivery
        if (kept := compare.rows_kept(mode, table, delivery) - mode.misplaced(table, delivery)) < result.stored:
            raise BadFile(
                f"{table.name} kept only {kept:,} of its {counted(result.stored, 'row')}. A trigger or rule on the "
                "table, or IGNORE_DUP_KEY, dropped the others. Have it raise an error, or leave them out with where."
            )

    def _filled_by_triggers(self, table: FeedTable, written: list[str]) -> list[str]:
        """Returns the unwritten columns that have values right after the load. Those values are not manual edits."""
        if not self.options.writes or not table.target.has_triggers:
            return []
        target = table.target
        unwritten = [name for name, held in target.columns.items() if name not in written and not held.computed]
        return list(table.manually_filled(target.table, unwritten, target.table.c._file_id == self.delivery.id))

    def _check_some_taken(self) -> None:
        """Fails a file that has records, if `only` takes none of them for any of the tables that read them."""
        if self._control and self._control.states_rows:
            return
        for member in {rows.spec.member for rows in self._readers}:
            readers = [rows for rows in self._readers if rows.spec.member == member]
            left_out = max(rows.left_out_by_only for rows in readers)
            taken = sum(layout.records for rows in readers for layout in rows.layouts)
            may_be_empty = all(rows.spec.min_rows == "0" for rows in readers)
            if left_out and not (taken or may_be_empty or any(rows.has_stated_count for rows in readers)):
                raise BadFile(
                    f"read.only takes none of its {counted(left_out, 'record')}. "
                    "Check read.only, or set min_rows to 0 if a file may have none to load."
                )

    def _check_min_rows(self, spec: Table, count: int, before: int) -> None:
        least_rows = self.context.mode.least_rows(spec)
        limit = spec.min_rows or str(least_rows)
        if limit.endswith("%"):
            least = max(math.ceil(Fraction(limit[:-1].strip()) * before / 100), least_rows)
            basis = f" of the {before:,} before it"
        else:
            least, basis = int(limit), ""
        if count < least:
            raise BadFile(f"it has {counted(count, 'row')}, and min_rows asks for {limit}{basis}.")


@contextlib.contextmanager
def _naming(spec: Table, among_others: bool) -> Iterator[None]:
    """Adds the table's name to a BadFile error, if the file fills several tables."""
    try:
        yield
    except BadFile as error:
        if among_others and not isinstance(error, RowsRefused):
            raise error.within(f"for the table {spec.table}") from None
        raise
