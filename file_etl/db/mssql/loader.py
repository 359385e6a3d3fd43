"""Bulk loading, temporary tables and row locks in SQL Server."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.db.loader import Loader
from file_etl.db.statements import Batches, Condition


class SqlServerLoader(Loader):
    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """HOLDLOCK also locks the gaps in which a matching row would be inserted."""
        query = sa.select(sa.func.count()).select_from(rows).where(*conditions)
        self.database.value(query.with_hint(table, "WITH (UPDLOCK, HOLDLOCK)"))

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        self.database.run(f"SELECT * INTO {self.dialect.quote(f'#{name}')} FROM ({self.dialect.sql(query)}) AS model")
        return f"#{name}"

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        self.database.run(f"CREATE INDEX file_etl_key ON {self.dialect.name_of(table)} {self.dialect.column_list(key)}")

    def with_identities(self, table: sa.Table, names: Collection[str], statement: str) -> str:
        """Wraps an INSERT in SET IDENTITY_INSERT, if one of the named columns is an identity."""
        if not any(table.c[name].identity is not None for name in names):
            return statement
        switch = f"SET IDENTITY_INSERT {self.dialect.name_of(table)}"
        return f"{switch} ON; {statement}; {switch} OFF"

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = rows.selected_columns.keys()
        into = f"{self.dialect.name_of(table)} {self.dialect.column_list(names)}"
        statement = f"INSERT INTO {into} {self.dialect.sql(rows)}"
        self.database.run(self.with_identities(table, names, statement))

    def insert_from(self, table: sa.Table, names: Sequence[str], rows: sa.Select[Any]) -> int:
        """Also sets IDENTITY_INSERT, which SQLAlchemy does only for an identity that is the primary key."""
        if not any(table.c[name].identity is not None and not table.c[name].primary_key for name in names):
            return super().insert_from(table, names, rows)
        switch = f"SET IDENTITY_INSERT {self.dialect.name_of(table)}"
        self.database.run(f"{switch} ON")
        try:
            return super().insert_from(table, names, rows)
        finally:
            self.database.run(f"{switch} OFF")

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.db.mssql.insert import insert_rows

        if not self.database.connection.in_transaction():
            self.database.connection.begin()
        insert_rows(self, table, batches, constants)
