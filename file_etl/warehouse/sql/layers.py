"""A query as a chain of layers, each of which has the columns of the one before and some more.

Users' SQL sees just those: the file's columns, and the computed ones above it. It knows the layer as `source`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa

from file_etl.config.sql_text import SOURCE
from file_etl.db.expressions import Value
from file_etl.db.statements import Condition
from file_etl.warehouse.feed_table import FeedTable

ROW = "_file_etl_row"  # a row's number in its file, from 0


class Layers:
    """Builds a chain of CTEs that each add columns. `rows` is the last one, and `flush` adds the pending columns."""

    def __init__(self, table: FeedTable, first: sa.Select[Any]) -> None:
        self.expressions = table.database.dialect.expressions
        self.rows: sa.FromClause = _as_source(first.cte("file_etl_layer"))
        self._count = 0
        self._new: dict[str, Value] = {}
        self._joins: list[tuple[sa.FromClause, Condition]] = []
        self._after: dict[str, Callable[[sa.FromClause], Value]] = {}  # what is made of the new columns

    def add(self, value: Value) -> str:
        """Adds a value to the next layer, and returns the name of its column."""
        self._count += 1
        self._new[f"_file_etl_{self._count}"] = value
        return f"_file_etl_{self._count}"

    def join(self, table: sa.FromClause, condition: Condition) -> None:
        """Outer-joins a table in the next layer."""
        self._joins.append((table, condition))

    def then(self, name: str, make: Callable[[sa.FromClause], Value]) -> None:
        """Adds a column to the layer after the next, so that `make` can use the columns from `add`."""
        self._after[name] = make

    def need(self, names: Iterable[str]) -> None:
        """Makes sure that `rows` has these columns."""
        if any(name in self._new or name in self._after for name in names):
            self.flush()

    def flush(self) -> None:
        """Builds the layers for all pending columns, so that `rows` has them."""
        if self._new:
            source = self.rows
            for table, condition in self._joins:
                source = source.outerjoin(table, condition)
            self._push(self.expressions.evaluated_once(self._widened(self._new).select_from(source)))
        if self._after:
            self._push(self._widened({name: make(self.rows) for name, make in self._after.items()}))
        self._new, self._joins, self._after = {}, [], {}

    def _widened(self, new: dict[str, Value]) -> sa.Select[Any]:
        kept = [column for column in self.rows.c if column.name not in new]
        return sa.select(*kept, *(value.label(name) for name, value in new.items()))

    def _push(self, query: sa.Select[Any]) -> None:
        self._count += 1
        self.rows = _as_source(query.cte(f"file_etl_layer_{self._count}"))


def _as_source(layer: sa.CTE) -> sa.FromClause:
    return layer.select().subquery(SOURCE)
