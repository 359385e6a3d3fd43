"""The versions of a key: one for every loaded file that holds it, and one for a starting row.

The version that ranks highest is in the table, and all others are in the side table. So putting a file in or taking it
out, at any place in the order, touches only that file's keys.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.base import Condition, strictly
from file_etl.ledger import joins
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import BEST_FIRST
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.undo_table import unmarked


class Versions:
    def __init__(self, fed: FeedTable) -> None:
        assert fed.target.side is not None
        self.fed = fed
        self.database = fed.database
        self.target = fed.target
        self.key = fed.key
        self.table = fed.target.table
        self.side = fed.target.side

    def same_key(self, left: sa.FromClause, right: sa.FromClause) -> Condition:
        return self.fed.same_key(left, right)

    def ready_indexes(self) -> None:
        self.database.ready_indexes(self.table, self.side, joins.DELIVERIES)

    def withdraw(self, delivery: Delivery, *only: Condition) -> Counts:
        """Each of the file's rows gives way to the best version left for its key, or is deleted if there is none."""
        database, table, side = self.database, self.table, self.side
        database.execute(side.delete().where(side.c._file_id == delivery.id))
        leaving, writers = self.fed.written_by(delivery), self.fed.writers()
        names = list(dict.fromkeys([*self.key, *leaving, *writers, *LINEAGE]))
        with self.target.scratch("returning", names, self.key) as returning:
            best = self.best_below(table, names, table.c._file_id == delivery.id, *only)
            database.execute(returning.insert().from_select(names, best))
            database.index_temporary(returning, self.key)
            same_file = sa.func.coalesce(side.c._file_id, 0) == sa.func.coalesce(returning.c._file_id, 0)
            database.execute(database.delete_joined(side, returning, self.same_key(side, returning), same_file))
            values = {name: self.value_of(returning, name) for name in names if name not in self.key}
            for name in values.keys() & writers.keys() - set(leaving):  # it stays as it is, unless the version has it
                values[name] = sa.case((self.fed.is_from(returning, writers[name]), values[name]), else_=table.c[name])
            updated = database.write(strictly(table.update()).where(self.same_key(table, returning)).values(values))
        return Counts(updated=updated, deleted=self.fed.delete_rows_of(delivery, *only))

    def best_below(self, rows: sa.Table, names: Sequence[str], *chosen: Condition) -> sa.Select[Any]:
        """For each of some rows, the best version of its key in the side table."""
        side = self.side
        keys = [self.database.exact(side.c[name]) for name in self.key]
        place = sa.func.row_number().over(partition_by=keys, order_by=BEST_FIRST)
        joined = joins.with_delivery(rows.join(side, self.same_key(rows, side)), side)
        columns = [side.c[name] for name in names]
        versions = sa.select(*columns, place.label("_place")).select_from(joined).where(*chosen).subquery()
        return sa.select(*(versions.c[name] for name in names)).where(versions.c._place == 1)

    def value_of(self, returning: sa.Table, name: str) -> sa.ColumnElement[Any]:
        """A version lacks a value for a NOT NULL column only if the column came after it."""
        if self.table.c[name].nullable:
            return returning.c[name]
        return sa.func.coalesce(returning.c[name], self.table.c[name])

    def fill_as_unwritten(self, rows: sa.Table, name: str, writers: Condition) -> None:
        """Gives scratch rows the value that each key would have in a column, had no file written it.

        That is the value in its best version whose file does not write the column, or else the column's default.
        """
        database, table, side = self.database, self.table, self.side
        if (default := self.target.default_of(name)) is not None:
            database.execute(rows.update().values({name: default}))
        in_side = self.same_key(side, rows), unmarked(side), ~self.fed.is_from(side, writers)
        ranked = joins.with_delivery(side)
        best = sa.select(side.c[name]).select_from(ranked).where(*in_side).order_by(*BEST_FIRST).limit(1)
        database.execute(rows.update().where(sa.exists().where(*in_side)).values({name: best.scalar_subquery()}))
        in_table = [self.same_key(table, rows)]
        if not database.is_identity(table.c[name]):  # which a row keeps, whoever wrote it
            in_table.append(~self.fed.is_from(table, writers))
        database.execute(rows.update().where(*in_table).values({name: table.c[name]}))
