"""Changes the column types of a table that file_etl made, in the course of a rebuild.

Where DDL commits by itself, the rebuild works on a copy of the table, which takes its place after the commit.
"""

import contextlib
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.errors import FileEtlError, Refused, counted
from file_etl.ledger.records import Swaps
from file_etl.ledger.tables import TableName, own_name
from file_etl.warehouse import changes
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.target import Target, reflect, schema_of
from file_etl.warehouse.undo_table import saved_rows
from file_etl.warehouse.warehouse import Warehouse

NewTypes = dict[str, ColumnType]


def refuse_to_convert(table: FeedTable, types: NewTypes) -> None:
    """Raises Refused if a type change, other than widening, affects values that came from no file of the feed.

    Those values cannot be read again, so the database would cast them, which may alter them.
    """
    target = table.target
    for name, new in types.items():
        old = target.columns[name].type
        only_widens = old.kind == new.kind and (new.size is None or (old.size and old.within(new)))
        if only_widens:
            continue
        places = [saved_rows(rows) for rows in (target.table, target.undo) if rows is not None and name in rows.c]
        if count := sum(table.database.count(rows, rows.c[name].is_not(None), ~table.is_from(rows)) for rows in places):
            raise Refused(
                f"{table.name} has {counted(count, 'row')} that came from no file of {table.feed}. "
                f"Alter its column {name} to {new} in the database, then reload."
            )


def retype(table: FeedTable, types: NewTypes) -> None:
    """Changes the types of a table's columns, and drops its undo table.

    The feed's rows must have been removed. So the undo table is empty, and is created again when it is needed.
    """
    database, target = table.database, table.target
    with database.catalog.retyping(target.table):
        if target.undo is not None:
            target.undo.drop(database.connection)
        for index in database.catalog.indexes_in_the_way(target.table, types):  # the next load makes it again
            index.drop(database.connection)
        sql_types = {name: database.dialect.sql_type(new, name in table.indexed) for name, new in types.items()}
        database.retry_while_in_use(lambda: changes.retype(database, target.table, sql_types))
    table.warehouse.forget()


class ShadowTables:
    """Lets a rebuild work on copies of tables, which replace the originals after the commit."""

    def __init__(self, warehouse: Warehouse, feed: str) -> None:
        self.warehouse = warehouse
        self.database = warehouse.database
        self.feed = feed
        self._originals: list[tuple[Target, int]] = []  # each with its checksum

    @contextlib.contextmanager
    def copying(self, names: Sequence[TableName]) -> Iterator[None]:
        """Copies tables and their undo tables. In the block, the warehouse gives the copies instead of the originals.

        After the block, the copies replace the originals. A FileEtlError drops the copies instead.
        """
        try:
            for name in names:
                self._copy(self.warehouse.target(name))
            yield
        except FileEtlError:
            with self.database.schema_change():
                for copy in self.warehouse.shadow_tables.values():
                    self.database.run(f"DROP TABLE IF EXISTS {self._quoted(copy)}")
            raise
        finally:
            self.warehouse.shadow_tables.clear()
            self.warehouse.forget()
        self.finish_swaps()

    def commit_to_swapping(self) -> None:
        """Records the pending swaps in the ledger, and empties the old undo tables. Refuses if an original changed.

        Call it last in the transaction that fills the copies.
        """
        for original, checksum in self._originals:
            if self._checksum(original) != checksum:
                raise Refused(f"Something else wrote to {original.name} during the rebuild. Nothing was changed.")
            if original.undo is not None:
                self.database.execute(original.undo.delete())
        pairs = [(name.schema, name.name, copy.name) for name, copy in self.warehouse.shadow_tables.items()]
        self.warehouse.ledger.write_record(Swaps(tables=pairs), self.feed)

    def finish_swaps(self) -> None:
        """Replaces tables with their copies, for each swap that the ledger records as pending.

        It is safe to repeat, so the next process to lock the feed finishes what a killed one began.
        """
        ledger = self.warehouse.ledger
        if self.database.transactional_ddl or not (pairs := ledger.read_record(Swaps, self.feed).tables):
            return
        with self.database.schema_change():
            for schema, name, copy in pairs:
                self._swap(TableName(schema, name), TableName(schema, copy))
            ledger.write_record(Swaps(), self.feed)
        self.warehouse.forget()

    def _copy(self, target: Target) -> None:
        database = self.database
        with database.catalog.retyping(target.table), database.schema_change():
            self._originals.append((target, self._checksum(target)))
            for name, table in (target.name, target.table), (target.undo_name, target.undo):
                copy = self.warehouse.shadow_tables[name] = name.beside(own_name("new", str(name)))
                database.run(f"DROP TABLE IF EXISTS {self._quoted(copy)}")
                if table is not None:
                    columns = ", ".join(
                        database.dialect.quote(c.name) for c in table.c if not database.catalog.is_computed(c)
                    )
                    new, old = self._quoted(copy), database.dialect.name_of(table)
                    database.run(f"CREATE TABLE {new} LIKE {old}")
                    database.run(f"INSERT INTO {new} ({columns}) SELECT {columns} FROM {old}")
        self.warehouse.forget()

    def _swap(self, name: TableName, copy: TableName) -> None:
        database = self.database
        retired = self._quoted(name.beside(own_name("old", str(name))))
        if reflect(database, copy) is not None:
            if (old := reflect(database, name)) is None:
                database.run(f"RENAME TABLE {self._quoted(copy)} TO {self._quoted(name)}")
            else:
                current = database.dialect.name_of(old)
                swap = f"RENAME TABLE {current} TO {retired}, {self._quoted(copy)} TO {current}"
                database.retry_while_in_use(lambda: database.run(swap))
        database.run(f"DROP TABLE IF EXISTS {retired}")

    def _checksum(self, target: Target) -> int:
        return self.database.connection.exec_driver_sql(
            f"CHECKSUM TABLE {self.database.dialect.name_of(target.table)}"
        ).one()[1]

    def _quoted(self, name: TableName) -> str:
        return self.database.dialect.name_of(sa.Table(name.name, sa.MetaData(), schema=schema_of(self.database, name)))
