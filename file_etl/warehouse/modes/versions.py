"""The versions of a key: one for every loaded file that holds it, and one for a starting row.

The version that ranks highest is in the table, and all others are in the undo table. So putting a file in or taking it
out, at any place in the order, touches only that file's keys.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Condition, or_abort
from file_etl.ledger import joins
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import BEST_FIRST
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.queries import file_of
from file_etl.warehouse.undo_table import is_saved_row


class MergedTable:
    """A table under merge, with its undo table. The base of the classes that query both."""

    def __init__(self, feed_table: FeedTable) -> None:
        assert feed_table.target.undo is not None
        self.feed_table = feed_table
        self.database = feed_table.database
        self.target = feed_table.target
        self.key = feed_table.key
        self.table = feed_table.target.table
        self.undo = feed_table.target.undo

    def same_key(self, left: sa.FromClause, right: sa.FromClause) -> Condition:
        return self.feed_table.same_key(left, right)


class Versions(MergedTable):
    """Finds and restores the versions of a merge's keys, in the table and its undo table."""

    def ready_indexes(self) -> None:
        self.database.loader.ready_indexes(self.table, self.undo, joins.DELIVERIES)

    def withdraw(self, delivery: Delivery, *only: Condition) -> Counts:
        """Replaces each of a file's rows with the best remaining version of its key, or deletes it if there is none."""
        database, table, undo = self.database, self.table, self.undo
        database.execute(undo.delete().where(undo.c._file_id == delivery.id))
        leaving, writers = self.feed_table.written_by(delivery), self.feed_table.writers()
        names = list(dict.fromkeys([*self.key, *leaving, *writers, *LINEAGE]))
        with self.target.temporary_table("returning", names, self.key) as returning:
            best = self.best_below(table, names, table.c._file_id == delivery.id, *only)
            database.execute(returning.insert().from_select(names, best))
            database.loader.index_temporary(returning, self.key)
            same_file = file_of(undo) == file_of(returning)
            database.execute(database.dialect.delete_joined(undo, returning, self.same_key(undo, returning), same_file))
            values = {name: self.value_of(returning, name) for name in names if name not in self.key}
            for name in values.keys() & writers.keys() - set(leaving):  # it stays as it is, unless the version has it
                values[name] = sa.case(
                    (self.feed_table.is_from(returning, writers[name]), values[name]), else_=table.c[name]
                )
            updated = database.write(or_abort(table.update()).where(self.same_key(table, returning)).values(values))
        return Counts(updated=updated, deleted=self.feed_table.delete_rows_of(delivery, *only))

    def best_below(self, rows: sa.Table, names: Sequence[str], *chosen: Condition) -> sa.Select[Any]:
        """Returns a query for the highest-ranking version in the undo table of each key in `rows`."""
        undo = self.undo
        keys = [self.database.dialect.exact(undo.c[name]) for name in self.key]
        place = sa.func.row_number().over(partition_by=keys, order_by=BEST_FIRST)
        joined = joins.with_delivery(rows.join(undo, self.same_key(rows, undo)), undo)
        columns = [undo.c[name] for name in names]
        versions = sa.select(*columns, place.label("_place")).select_from(joined).where(*chosen).subquery()
        return sa.select(*(versions.c[name] for name in names)).where(versions.c._place == 1)

    def value_of(self, returning: sa.Table, name: str) -> sa.ColumnElement[Any]:
        """Returns a restored version's value for a column. For NULL in a NOT NULL column, the table's value stays.

        A version has such a NULL only if the column was added after the version was saved.
        """
        if self.table.c[name].nullable:
            return returning.c[name]
        return sa.func.coalesce(returning.c[name], self.table.c[name])

    def fill_as_unwritten(self, rows: sa.Table, name: str, writers: Condition) -> None:
        """Sets a column of a temporary table to the value that each key would have if no file had written the column.

        That is the value in the key's best version whose file does not write the column, or else the column's default.
        """
        database, table, undo = self.database, self.table, self.undo
        if (default := self.target.default_of(name)) is not None:
            database.execute(rows.update().values({name: default}))
        in_undo_table = self.same_key(undo, rows), is_saved_row(undo), ~self.feed_table.is_from(undo, writers)
        ranked = joins.with_delivery(undo)
        best = sa.select(undo.c[name]).select_from(ranked).where(*in_undo_table).order_by(*BEST_FIRST).limit(1)
        database.execute(rows.update().where(sa.exists().where(*in_undo_table)).values({name: best.scalar_subquery()}))
        in_table = [self.same_key(table, rows)]
        if not database.catalog.is_identity(table.c[name]):  # which a row keeps, whoever wrote it
            in_table.append(~self.feed_table.is_from(table, writers))
        database.execute(rows.update().where(*in_table).values({name: table.c[name]}))
