"""Finds the tables that the config names, remembers what they look like, and has them changed."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from file_etl.config.columns import ColumnType
from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.identities import RememberedIdentities
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.tables import KnownTable, TableName, moves
from file_etl.warehouse.target import Target, reflect


class Warehouse:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self.database = database
        self.ledger = ledger
        self.shadow_tables: dict[TableName, TableName] = {}  # for the tables that are being rebuilt under another name
        # For read-only commands: the columns of the tables that a load would create, and the columns it would retype.
        self.to_be_made: dict[TableName, dict[str, ColumnType]] = {}
        self.to_be_retyped: dict[TableName, dict[str, ColumnType]] = {}
        self.changed_first: list[Delivery] = []  # other feeds' files that the same command would back out or bring back
        self._targets: dict[TableName, Target] = {}
        self._references: dict[TableName, sa.Table | None] = {}
        self.queries: dict[str, dict[str, TypeEngine[Any]]] = {}  # the columns of the queries that lookups use
        database.after_rollback.append(self.forget)

    def forget(self) -> None:
        """Clears the cached descriptions of tables and queries. Call it after a schema change."""
        self._targets.clear()
        self._references.clear()
        self.queries.clear()

    def name(self, text: str) -> TableName:
        return TableName.parse(text, self.database.default_schema)

    def target(self, name: TableName) -> Target:
        """Returns the cached description of a table that files are loaded into. The table may not exist yet."""
        if name not in self._targets:
            known = self.ledger.tables.named(name)
            undo = known.undo_table if known else self.ledger.tables.free_undo_table(name)
            if self._is_still_to_move(undo):
                undo = TableName("", undo.name)
            table = reflect(self.database, self.shadow_tables.get(name, name))
            undo, retyped = self.shadow_tables.get(undo, undo), self.to_be_retyped.get(name, ())
            self._targets[name] = Target(self.database, name, known, table, undo, retyped)
        return self._targets[name]

    def _is_still_to_move(self, undo: TableName) -> bool:
        """Whether a migration has yet to move an undo table to its schema.

        That happens when the ledger is read through a copy, because the real ledger has then not been migrated.
        """
        is_copy = self.ledger.database is not self.database
        return is_copy and bool(moves(self.database, TableName("", undo.name), undo.schema))

    def reference(self, name: TableName) -> sa.Table | None:
        """Returns a table that is only read, such as a lookup's, or None if it does not exist."""
        if name not in self._references:
            self._references[name] = reflect(self.database, name)
        return self._references[name]

    def prepared(self, name: TableName, needs: Callable[[Target], list[Change]]) -> Target:
        """Registers a table, makes the schema changes that `needs` returns, and returns the changed table.

        Call it within `atomically`.
        """
        before = self.target(name)

        def change() -> None:
            self._register(before)
            self.database.apply_changes(needs(self.target(name)))
            self.forget()

        if before.id is None or needs(before):
            self.database.change_schema(change, undo=lambda: self._undo_additions(before))
        return self.target(name)

    def rename(self, table: KnownTable, name: TableName) -> None:
        """Updates the ledger and moves the undo table, after a table's owner has renamed it or changed its schema."""
        with self.database.schema_change():
            self.database.apply_changes(moves(self.database, table.undo_table, name.schema))
            self.ledger.tables.rename(table, name)
        self.forget()

    def _register(self, target: Target) -> None:
        """Records a table in the ledger, with whether file_etl creates it."""
        tables = self.ledger.tables
        if (known := tables.named(target.name)) is None:
            tables.add(target.name, made=not target.exists, undo_table=target.undo_name.name)
        elif not target.has_lineage:  # so it is not the table that had this name before
            tables.set_made(known, not target.exists)
            RememberedIdentities(self.database, known.id).forget()
        self.forget()

    def _undo_additions(self, before: Target) -> None:
        """Drops the table or the columns that were added for a file that then failed. They are still empty."""
        database, after = self.database, self.target(before.name)
        if before.exists:
            dropping = f"ALTER TABLE {database.dialect.name_of(after.table)} DROP COLUMN"
            added = after.columns.keys() - before.columns.keys()
            database.apply_changes(
                [Change("ALTER", after.table, f"{dropping} {database.dialect.quote(name)}") for name in added]
            )
        elif after.exists:
            after.table.drop(database.connection)
        self.forget()
