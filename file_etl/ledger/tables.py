"""The tables that files have been loaded into. Each has an id, so that its name can change."""

import itertools
from dataclasses import dataclass

import sqlalchemy as sa

from file_etl.config.columns import clipped
from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.ledger import schema
from file_etl.ledger.delivery import digest


@dataclass(frozen=True, eq=False)
class TableName:
    """A table's name, compared without case. It omits the default schema, as a copy of a database may have another."""

    schema: str
    name: str

    @classmethod
    def parse(cls, text: str, default_schema: str) -> "TableName":
        schema_name, _, name = text.rpartition(".")
        return cls("" if schema_name.lower() == default_schema.lower() else schema_name, name)

    def beside(self, name: str) -> "TableName":
        return TableName(self.schema, name)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableName) and str(self).lower() == str(other).lower()

    def __hash__(self) -> int:
        return hash(str(self).lower())


def own_name(purpose: str, table: str, *more: str) -> str:
    """Returns the name for an object that file_etl keeps for a table, such as its undo table."""
    readable = "".join(c if c.isascii() and c.isalnum() else "_" for c in table.lower())
    return f"file_etl_{purpose}_{clipped(readable, 30)}_{digest(' '.join((table.lower(), *more)))[:8]}"


def moves(database: Database, table: TableName, schema_name: str) -> list[Change]:
    """Returns the change that moves a file_etl table to a schema. Empty if either is missing, or the table is there."""
    origin, destination = (
        database.catalog.spelled_schema(name or database.default_schema) for name in (table.schema, schema_name)
    )
    if not origin or not destination or origin == destination:
        return []
    if not sa.inspect(database.connection).has_table(table.name, origin):
        return []
    moved = sa.Table(table.name, sa.MetaData(), schema=origin)
    return [Change("ALTER", moved, database.dialect.move_table_sql(moved, destination))]


def adding(name: TableName, made: bool, undo_table: str) -> sa.Insert:
    """Returns the INSERT that registers a table in the ledger."""
    row = {"schema_name": name.schema, "name": name.name, "made": made, "undo_table": undo_table}
    return schema.tables.insert().values(row).inline()


@dataclass(frozen=True)
class KnownTable:
    id: int
    name: TableName
    made: bool  # by file_etl
    undo_table: TableName


class KnownTables:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._all: list[KnownTable] | None = None
        database.after_rollback.append(self.forget)

    def forget(self) -> None:
        self._all = None

    def all(self) -> list[KnownTable]:
        if self._all is None:
            self._all = []
            # Another feed's first load holds its row until it commits, and SQL Server would wait for that.
            query = schema.tables.select().with_hint(schema.tables, "WITH (READPAST, READCOMMITTEDLOCK)", "mssql")
            for row in self._database.rows(query):
                name = TableName(row.schema_name, row.name)
                self._all.append(KnownTable(row.id, name, row.made, name.beside(row.undo_table)))
        return self._all

    def get(self, table_id: int) -> KnownTable:
        return next(table for table in self.all() if table.id == table_id)

    def named(self, name: TableName) -> KnownTable | None:
        return next((table for table in self.all() if table.name == name), None)

    def free_undo_table(self, name: TableName) -> TableName:
        """Returns an unused name for a new table's undo table. A renamed table keeps the undo table that it had."""
        taken = {table.undo_table.name for table in self.all()}
        choices = (own_name("held", str(name), *["again"] * turn) for turn in itertools.count())
        return name.beside(next(choice for choice in choices if choice not in taken))

    def add(self, name: TableName, made: bool, undo_table: str) -> KnownTable:
        self._database.execute(adding(name, made, undo_table))
        self.forget()
        return next(table for table in self.all() if table.name == name)

    def set_made(self, table: KnownTable, made: bool) -> None:
        self._update(table.id, made=made)

    def rename(self, table: KnownTable, name: TableName) -> None:
        """Records a table's new name. A table that had the name before, and is gone, gets a placeholder name."""
        if former := self.named(name):
            self._update(former.id, name=own_name("gone", name.name, str(former.id)))
        self._update(table.id, schema_name=name.schema, name=name.name)

    def _update(self, table_id: int, **values: object) -> None:
        self._database.execute(schema.tables.update().where(schema.tables.c.id == table_id).values(values))
        self.forget()
