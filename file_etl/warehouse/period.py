"""The columns of a history table that say when a version is valid, and how they mark the open version."""

from datetime import UTC, date, datetime

import sqlalchemy as sa

from file_etl.config.columns import MOMENTS, ColumnType
from file_etl.db.expressions import Value
from file_etl.db.statements import Condition
from file_etl.errors import Refused
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import OpenVersions
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import flag
from file_etl.warehouse.queries import Assignments


def truncated(moment: datetime, column: ColumnType) -> date:
    """Returns a time as a column holds it."""
    if column.kind == "date":
        return moment.date()
    moment -= (moment - datetime.min) % column.time_step
    return moment.replace(tzinfo=UTC) if column.kind == "timestamptz" else moment


def as_datetime(value: str | date) -> datetime:
    """Returns a date or a time that the driver gave as a timestamp with no zone. One that had a zone is in UTC."""
    moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def is_within(moment: Value, start: Value, end: Value) -> Condition:
    """The condition that a time lies in a period, which includes its start. NULL leaves an end of it open."""
    return (start.is_(None) | (start <= moment)) & (end.is_(None) | (end > moment))


class Period:
    def __init__(self, table: FeedTable) -> None:
        self.table = table
        self.expressions = table.database.dialect.expressions
        self.start, self.end = table.spelled(table.spec.valid or ())
        self.flag = table.spelled([table.spec.current])[0] if table.spec.current else None

    def check(self) -> None:
        """Raises Refused if the table's period columns or unique constraints do not allow a history."""
        table, target = self.table, self.table.target
        for name in self.start, self.end:
            held = target.columns.get(name)
            if held and target.database.dialect.enforces_types and held.type.kind not in MOMENTS:
                raise Refused(f"{table.name} has {name} as {held.type}, and history needs a date or a timestamp there.")
        if self.end in target.columns and not target.columns[self.end].nullable and not table.spec.open_end:
            raise Refused(
                f"{table.name} has {self.end} as NOT NULL, but history leaves it NULL for the current version. "
                "Set open_end to a date such as 9999-12-31."
            )
        if target.exists and target.is_unique(table.key):
            raise Refused(
                f"{table.name} allows one row for each {', '.join(table.key)}, and history needs one for each version. "
                f"Add {self.start} to that constraint."
            )

    def time_of(self, delivery: Delivery) -> date:
        """Returns a file's time, truncated to the precision of the table."""
        return truncated(delivery.time, self._type_of(self.start))

    def moment_of(self, delivery: Delivery) -> Value:
        return self.expressions.moment(self.time_of(delivery))

    def _type_of(self, name: str) -> ColumnType:
        return self.table.target.columns[name].type

    def is_valid_at(self, rows: sa.FromClause, moment: Value) -> Condition:
        return is_within(moment, rows.c[self.start], rows.c[self.end])

    # The open version

    def _sentinel(self, text: str) -> Value:
        return self.expressions.moment(truncated(datetime.fromisoformat(text), self._type_of(self.end)))

    def _is_open(self, end: Value, open_end: str | None) -> Condition:
        if not open_end:
            return end.is_(None)
        own, sentinel = (
            self.expressions.comparable_time(value, self._type_of(self.end))
            for value in (end, self._sentinel(open_end))
        )
        return end.is_(None) | (own >= sentinel)

    def is_open(self, rows: sa.FromClause) -> Condition:
        return self._is_open(rows.c[self.end], self.table.spec.open_end)

    def end_of(self, rows: sa.FromClause) -> Value:
        """Returns the end of a stored version, which is NULL if the version is open."""
        return sa.case((~self.is_open(rows), rows.c[self.end])) if self.table.spec.open_end else rows.c[self.end]

    def ending(self, end: Value) -> Assignments:
        """Returns the values to store for a version that ends at `end`, or is open if that is NULL."""
        open_end = self.table.spec.open_end
        values = {self.end: sa.func.coalesce(end, self._sentinel(open_end)) if open_end else end}
        return values | self._flagging(end.is_(None))

    def _flagging(self, is_open: Condition) -> Assignments:
        if not self.flag:
            return {}
        return {self.flag: sa.case((is_open, self._flag(True)), else_=self._flag(False))}

    def _flag(self, is_true: bool) -> Value:
        assert self.flag
        return flag(self.table, self.flag, is_true)

    def closing(self, end: Value) -> Assignments:
        """Returns the values to store for a version that surely ends."""
        return {self.end: end} | ({self.flag: self._flag(False)} if self.flag else {})

    def opening(self) -> Assignments:
        """Returns the values to store for an open version."""
        open_end = self.table.spec.open_end
        values = {self.end: self._sentinel(open_end) if open_end else sa.null()}
        return values | ({self.flag: self._flag(True)} if self.flag in self.table.target.columns else {})

    def has_wrong_flag(self, rows: sa.FromClause) -> Condition:
        """The condition that a version's flag contradicts its end."""
        tests = [rows.c[name].is_distinct_from(value) for name, value in self._flagging(self.is_open(rows)).items()]
        return sa.or_(sa.false(), *tests)

    def refuse_after_open_end(self, delivery: Delivery) -> None:
        open_end = self.table.spec.open_end
        if open_end and datetime.fromisoformat(open_end) <= delivery.time:
            raise Refused(f"{self.table.feed}: open_end must be later than the time of {delivery.key}.")

    @property
    def _record_name(self) -> str:
        return f"table {self.table.target.id}"

    @property
    def _as_configured(self) -> OpenVersions:
        return OpenVersions(current=self.flag, open_end=self.table.spec.open_end)

    @property
    def follows_config(self) -> bool:
        """Whether the versions are marked as today's `current` and `open_end` say."""
        return self.table.warehouse.ledger.read_record(OpenVersions, self._record_name) == self._as_configured

    def follow_config(self) -> None:
        """Marks all versions anew if `current` or `open_end` has changed since files were loaded."""
        table, ledger, rows = self.table, self.table.warehouse.ledger, self.table.target.table
        if (former := ledger.read_record(OpenVersions, self._record_name)) == self._as_configured:
            return
        if table.shapes():
            was_open = self._is_open(rows.c[self.end], former.open_end) | self.is_open(rows)
            if former.open_end != table.spec.open_end:
                table.database.execute(rows.update().where(was_open).values(self.opening()))
            if self.flag:
                flags = self._flagging(self.is_open(rows))
                table.database.execute(rows.update().where(self.has_wrong_flag(rows)).values(flags))
        ledger.write_record(self._as_configured, self._record_name)
