"""Works out what one table's rows of a file would do to the table. It writes only to temporary tables."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from file_etl.config import order
from file_etl.config.columns import ColumnType
from file_etl.engine.loading.bad_rows import set_aside_recorded
from file_etl.engine.loading.table_validator import LoadResult, TableValidator
from file_etl.reading.raw import Reject
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.parents import parents_of
from file_etl.warehouse.sql import constraints
from file_etl.warehouse.sql.screening import Screen

_RECORDED_REFUSAL = re.compile(r"line (\d+)(?:, (\w+))?: ((?:the database refused|.* has no row with).*)", re.DOTALL)


@dataclass
class TableForecast(TableValidator):
    forecast: Forecast

    def load(self) -> LoadResult:
        caveats = self.forecast.caveats
        earlier_caveats = len(caveats)
        if earlier := self._looked_up_in_same_file():
            caveats.append(
                f"The SQL for {self.table.name} was not tried, as it looks up rows that the file gives {earlier}."
            )
        result = self._load_directly() if earlier else super().load()
        if self.rows.rejects.unlimited and len(caveats) > earlier_caveats:
            self._add_recorded_refusals()
        return result

    def _looked_up_in_same_file(self) -> str | None:
        """Returns the name of an earlier table of the same feed that this table's lookups read, or None."""
        specs = list(self.context.feed.tables.values())
        lookups = [column.lookup for column in self.table.spec.columns.values() if column.lookup]
        for earlier in specs[: specs.index(self.table.spec)]:
            if any(order.reads(lookup, earlier.table) for lookup in lookups):
                return earlier.table
        return None

    def _add_recorded_refusals(self) -> None:
        """Adds the bad rows that the file's failed load recorded, and that only a real load can find."""
        rows, failure, reason = self.rows, self.delivery.details.failure, self.delivery.reason or ""
        if not failure or (
            len(self.context.feed.tables) > 1 and f"for the table {self.table.spec.table}," not in reason
        ):
            return
        member = next((member for member in rows.members if member.path and member.path in reason), rows.members[0])
        known = {bad.line for bad in rows.rejects if bad.member == member.path}
        matches = filter(None, map(_RECORDED_REFUSAL.fullmatch, failure.bad_rows))
        recorded = [Reject(int(found[1]), found[2], "", found[3]) for found in matches if int(found[1]) not in known]
        set_aside_recorded(rows, member, sorted(recorded, key=lambda reject: reject.line))

    def _prepare_table(self, types: dict[str, ColumnType]) -> None:
        if self.forecast.is_put_in:
            self.forecast.changes += self.context.mode.needs(self.table, types)

    def _reject_refused(self, screen: Screen) -> None:
        table, forecast, own_tables = self.table, self.forecast, [table.name for table in self.context.tables()]
        if not (forecast.is_put_in and table.target.exists):
            return
        constraints.reject_orphans(screen, own_tables)
        may_go = self.context.mode.may_remove_other_rows(table.spec)
        stays = sa.false() if may_go else ~forecast.is_leaving(table.target.table)
        constraints.reject_violations(screen, stays, "would refuse")
        for names, fault in constraints.unique_columns(screen, "would refuse"):
            screen.reject_repeats(names, fault)
        if table.target.has_triggers:
            forecast.caveats.append(f"The triggers of {table.name} were not run.")
        for parent, _ in parents_of(table):
            if parent in own_tables:
                forecast.caveats.append(f"The foreign key from {table.name} to {parent} was not tried.")

    def _put_screened(self, screen: Screen, result: LoadResult) -> LoadResult:
        if self.forecast.is_put_in:
            result.counts = self.context.mode.count_putting(self.table, self._incoming(screen), self.forecast)
        return result
