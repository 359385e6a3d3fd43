"""How rows get into a database in bulk: inserts, temporary tables, row locks and statistics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from file_etl.db.statements import IS_OURS, Batches, Condition, no_rows, or_abort

if TYPE_CHECKING:
    from file_etl.db.connection import Database


class Loader(ABC):
    """Writes rows in bulk, and manages temporary tables and row locks.

    `insert` imports Arrow only when it is called. Otherwise the import would add a third to the time of `status`.
    """

    reuses_identities = False  # it may give a new row the identity of a deleted one

    def __init__(self, database: "Database") -> None:
        self.database = database
        self.dialect = database.dialect

    @abstractmethod
    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        """Writes rows by the fastest way that stays in the transaction. Each row also gets the constants."""

    def lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int | None:
        """Waits for other writers of some of a table's rows, and keeps them out until the commit.

        Where that cannot also keep out new rows that would match, it returns the number of rows that it locked.
        """
        return None if self.database.read_only else self._lock_rows(table, rows, *conditions)

    @abstractmethod
    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int | None: ...

    def insert_from(self, table: sa.Table, names: Sequence[str], rows: sa.Select[Any]) -> int:
        """Inserts a query's rows into these columns, and returns their number."""
        return self.database.write(or_abort(table.insert()).from_select(list(names), rows, include_defaults=False))

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        """Inserts rows with the identities that they had before."""
        self.database.execute(
            table.insert().from_select(list(rows.selected_columns.keys()), rows, include_defaults=False)
        )

    def ready_indexes(self, *tables: sa.Table) -> None:
        """Prepares the indexes of tables that may have grown. Call it before lookups, which might otherwise scan."""

    def refresh_statistics(self, table: sa.Table) -> None:
        """Updates the planner's statistics after a large write that later statements join.

        Call it only for a table that no other feed uses.
        """

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        """Creates a temporary table with these columns' types and no constraints, and returns its name in SQL.

        A column need not belong to a table.
        """
        return self.create_temporary_as(name, no_rows(columns))

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        self.database.run(f"CREATE TEMPORARY TABLE {self.dialect.quote(name)} AS {self.dialect.sql(query)}")
        return name

    def temporary(self, purpose: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> sa.Table:
        """Creates an empty temporary table with these columns' types, and returns it."""
        name = self.create_temporary(f"file_etl_{purpose}", columns, key)
        return sa.Table(name, sa.MetaData(), *(sa.Column(c.name, c.type) for c in columns), info={IS_OURS: True})

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        """Indexes and analyzes a filled temporary table. Otherwise stale statistics can make a join quadratic."""
        self.database.run(
            f"CREATE INDEX {table.name}_key ON {self.dialect.name_of(table)} {self.dialect.column_list(key)}"
        )
        self.database.run(f"ANALYZE {self.dialect.name_of(table)}")

    def ready_for_join(self, table: sa.Table, key: Sequence[str]) -> None:
        """Readies a filled temporary table for plain joins on a key. A database that can hash them needs no index."""
        self.index_temporary(table, key)

    def drop_temporary(self, table: sa.Table) -> None:
        self.database.run(f"DROP TABLE {self.dialect.name_of(table)}")
