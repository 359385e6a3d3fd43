"""A file's good rows on their way into a table: straight from the reader, or from a query that validated them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.statements import Batches, Condition
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.queries import columns_of, insert_from
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind

if TYPE_CHECKING:
    import pyarrow as pa


def lineage(delivery: Delivery) -> dict[str, Any]:
    """Returns the values of the lineage columns that are the same in all rows of a delivery."""
    return {"_file_id": delivery.id, "_file_name": delivery.name, "_loaded_at": delivery.loaded_at}


@dataclass(frozen=True)
class Incoming(ABC):
    """A file's good rows, ready to be inserted into a table. `names` are the columns that they fill."""

    database: Database
    delivery: Delivery
    names: list[str]
    # The slices that the file's stamps give it, whatever its rows are.
    stamped_slices: Callable[[], Batches] = field(default=tuple, kw_only=True)
    # The keys of the bad rows that never reached the database, which a full file must not delete.
    more_kept: Callable[[], Batches] = field(default=tuple, kw_only=True)

    @abstractmethod
    def write(self, table: sa.Table) -> int:
        """Inserts the rows, with their lineage, and returns their number."""

    def write_tombstones(self, table: sa.Table, key: Sequence[str]) -> None:
        """Inserts a tombstone for each key that the file deletes, or has in a bad row."""
        self.database.loader.insert(table, self.more_kept(), lineage(self.delivery) | {UNDO_KIND: UndoKind.KEPT.value})


@dataclass(frozen=True)
class Streamed(Incoming):
    """Rows that come straight from the reader, as Arrow batches."""

    batches: Batches

    def write(self, table: sa.Table) -> int:
        rows = 0

        def counting() -> Iterator["pa.RecordBatch"]:
            nonlocal rows
            for batch in self.batches:
                rows += len(batch)
                yield batch

        self.database.loader.insert(table, counting(), lineage(self.delivery))
        return rows


@dataclass(frozen=True)
class Selected(Incoming):
    """Rows that are already in the database, with conditions that say what to do with each.

    `deletes` selects the rows that delete their key, and `keeps` the bad rows whose key a full file must not delete.
    """

    rows: sa.FromClause
    is_good: Condition
    deletes: Condition
    keeps: Condition
    order: Sequence[sa.ColumnElement[Any]] = ()

    @property
    def values(self) -> dict[str, Any]:
        """The SQL value to insert into each column, including the lineage columns."""
        moment = self.database.dialect.expressions.moment
        own = {name: sa.literal(value) for name, value in lineage(self.delivery).items()}
        assert self.delivery.loaded_at
        return columns_of(self.rows, [*self.names, "_line"]) | own | {"_loaded_at": moment(self.delivery.loaded_at)}

    def write(self, table: sa.Table) -> int:
        return insert_from(self.database, table, self.values, sa.select().where(self.is_good).order_by(*self.order))

    def write_tombstones(self, table: sa.Table, key: Sequence[str]) -> None:
        values = {name: value for name, value in self.values.items() if name in key or name not in self.names}
        kind = sa.case((self.deletes, UndoKind.DELETION.sql), else_=UndoKind.KEPT.sql)
        insert_from(self.database, table, values | {UNDO_KIND: kind}, sa.select().where(self.deletes | self.keeps))
        super().write_tombstones(table, key)
