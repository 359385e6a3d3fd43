"""The table, view or query in which a lookup finds its values."""

import copy
import functools
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config import order
from file_etl.config.column_keys import Column
from file_etl.config.columns import MOMENTS, ColumnType, actual_name, folded
from file_etl.config.values import nearest
from file_etl.config.variables import expanded
from file_etl.db.expressions import Value
from file_etl.db.statements import Condition, unique_keys
from file_etl.errors import Refused
from file_etl.ledger.delivery import now
from file_etl.ledger.tables import TableName
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.period import Period, is_within
from file_etl.warehouse.sql import user_sql
from file_etl.warehouse.target import schema_of


class LookupSource:
    """A lookup's table, view or query. Create it within `user_sql.as_written`."""

    def __init__(self, table: FeedTable, name: str, column: Column) -> None:
        assert column.lookup
        self.warehouse = table.warehouse
        self.database = table.database
        self.place = f"{table.feed}: the lookup of {name}"
        self.table = column.lookup.table
        self.name = self.table or "its query"
        self.column = column
        self._collation_of = functools.cache(self.database.catalog.collation_of)
        self.feeds = order.looked_up(table.feeds, column.lookup)
        self.reference = table.reference_of(column)
        self.feed = self.reference.feed_config if self.reference else None
        sql = expanded(column.lookup.query or "").rstrip("; \n") or self._whole_table(self.warehouse.name(self.name))
        with user_sql.as_sql_error(self.database, self.place, sees_rows=False):
            types = user_sql.columns_of_query(self.warehouse, sql)
        if self.table and (planned := self.warehouse.to_be_made.get(self.warehouse.name(self.table))):
            types = types | {own: self.database.dialect.sql_type(k) for own, k in planned.items() if k.kind in MOMENTS}
        self.rows = user_sql.query(sql, *(sa.column(own, kind) for own, kind in types.items()))
        self.value = self._column(column.lookup.column)
        self.match = {self._column(theirs): ours for theirs, ours in column.match.items()}
        self.period = self._period()

    @property
    def type(self) -> ColumnType:
        """The type of the looked-up value, for a column that declares no type."""
        if isinstance(self.value.type, sa.types.NullType):
            raise Refused(f"{self.place} gives values of no known type. Give that column a type.")
        return replace(
            self.database.dialect.column_type(self.value.type), native=self.database.dialect.sql(self.value.type)
        )

    def _period(self) -> tuple[Value, Value] | None:
        """Returns the start and the end of the reference's periods, ready to compare, or None if it has none."""
        if not (names := self.period_names):
            if self.column.as_of:
                raise Refused(
                    f"{self.place} has as_of, but no history feed fills {self.name}. Name its period in valid."
                )
            return None
        dialect, ends = self.database.dialect, []
        for own in map(self._column, names):
            kind = dialect.column_type(own.type)
            if kind.kind not in MOMENTS and (dialect.enforces_types or kind.kind not in ("text", "other")):
                raise Refused(f"{self.place} needs a date or a timestamp in {own.name}, and {self.name} has {kind}.")
            ends.append(dialect.expressions.comparable_time(own, kind))
        own_period = self.reference.spec.valid if self.reference else None
        if own_period and list(map(folded, names)) != list(map(folded, own_period)):
            raise Refused(f"{self.place} needs no valid, as the period of {self.name} is {' to '.join(own_period)}.")
        return ends[0], ends[1]

    @property
    def is_current(self) -> Condition:
        """The condition that limits the lookup to the versions of now, unless a column says when. Otherwise it is true.

        A date in a file's name is local, and the time of a file with no date is never in the future. A file that was
        loaded before format 3 has no `as_of`, and looked up the open versions.
        """
        if self.period is None or self.column.date_column:
            return sa.true()
        is_dated = self.column.valid or (self.column.as_of and self.feed and self.feed.pattern.date_format)
        if not is_dated:
            assert self.reference
            period = Period(self.reference)
            return period.is_open(self.rows) if self.reference.has_columns([period.end]) else sa.true()
        expressions, start = self.database.dialect.expressions, self._column(self.period_names[0])
        is_zoned = self.column.valid and self.database.dialect.column_type(start.type).kind == "timestamptz"
        moment = expressions.moment(now() if is_zoned else datetime.now())
        return is_within(expressions.comparable_time(moment, ColumnType("timestamp")), *self.period)

    @property
    def period_names(self) -> list[str]:
        return self.column.valid or (self.reference.spec.valid if self.reference else None) or []

    def matches(self, theirs: Value, ours: Value, renamed: Value | None = None) -> Condition:
        """Returns the condition that the lookup's column (`theirs`) equals the file's value (`ours`).

        To compare the file's text with a number or a date, that is converted to text, and never the reverse. `renamed`
        stands for `theirs` in a query that has the column under another name.
        """
        compared, expressions = theirs if renamed is None else renamed, self.database.dialect.expressions
        if not isinstance(ours.type, sa.String):
            return compared == ours
        if not isinstance(theirs.type, sa.String | sa.types.NullType) or isinstance(theirs.type, sa.Enum):
            if not expressions.has_plain_text(kind := self.database.dialect.column_type(theirs.type)):
                raise Refused(f"{self.place} matches text with {theirs.name}. Declare the file's column as {kind}.")
            return expressions.converted(compared, ColumnType("text")) == ours
        collation = self._collation_of(theirs)
        return compared == (ours if ours.type.collation == collation else expressions.collated(ours, collation))

    def comparable_type(self, theirs: Value, ours: Value) -> TypeEngine[Any] | None:
        """Returns a type for the file's text that `matches` need not convert, or None if its own type will do.

        A converted value cannot be found by its index.
        """
        if not (isinstance(ours.type, sa.String) and isinstance(theirs.type, sa.String)):
            return None
        collation, dialect = self._collation_of(theirs), self.database.dialect
        kind = copy.copy(dialect.new_type(dialect.column_type(ours.type)))
        if collation in (None, ours.type.collation) or not isinstance(kind, sa.String):
            return None
        kind.collation = collation
        return kind

    def has_one_answer(self, ours: Sequence[Value]) -> bool:
        """Whether a unique constraint allows only one row for a value of these columns, compared as they will be."""
        database = self.database
        for theirs, own in zip(self.match, ours, strict=True):
            kind = database.dialect.column_type(theirs.type).kind
            if kind == "other" or kind != database.dialect.column_type(own.type).kind:
                return False
            if kind == "text" and not database.catalog.compares_as_stored(theirs):
                return False
        table = self.warehouse.reference(self.warehouse.name(self.table)) if self.table else None
        matched = {str(column.name) for column in self.match}
        return table is not None and self.period is None and any(set(key) <= matched for key in unique_keys(table))

    def _whole_table(self, name: TableName) -> str:
        """Returns a SELECT of a whole table or view. An empty temporary table stands in for one in `to_be_made`."""
        if columns := self.warehouse.to_be_made.get(name):
            models = [sa.Column(own, self.database.dialect.new_type(kind)) for own, kind in columns.items()]
            empty = self.database.loader.temporary(f"to_be_made_{uuid.uuid4().hex[:8]}", models)
            return f"SELECT * FROM {self.database.dialect.name_of(empty)}"
        schema = schema_of(self.database, name)
        found = self.database.catalog.table_named(name.name, schema) or self.database.catalog.view_named(
            name.name, schema
        )
        if not found and self.feeds:
            raise Refused(
                f"{self.place} needs the table {name}. The feed waits until {self.feeds[0].name} has made it."
            )
        quoted = self.database.dialect.name_of(sa.Table(found or name.name, sa.MetaData(), schema=schema))
        return f"SELECT * FROM {quoted.replace('%%', '%') if self.database.dialect.uses_percent_parameters else quoted}"

    def _column(self, name: str) -> Value:
        names = self.rows.c.keys()
        if actual_name(name, names) not in names:
            is_to_come = self.feed and name in self.period_names and not self.column.valid
            hint = f" The feed waits until {self.feeds[0].name} has added it." if is_to_come else nearest(name, names)
            raise Refused(f"{self.place} needs a column {name}, which {self.name} lacks.{hint}")
        return self.rows.c[actual_name(name, names)]


def refuse_undated_lookups(table: FeedTable) -> None:
    """Raises Refused if a lookup in a history table does not say which version it wants."""
    for name, column in table.spec.columns.items():
        reference = table.reference_of(column)
        if reference and reference.spec.valid and not column.as_of:
            raise Refused(
                f"{table.feed}: the lookup of {name} needs as_of, as {reference.name} has a version for each period. "
                "Name the column with each row's date, or write as_of: now for the current version."
            )
