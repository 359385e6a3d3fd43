"""Bulk loading, temporary tables and row locks in SQL Server."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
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
        if names := self.dialect.indexable([table.c[name] for name in key]):
            self.database.run(
                f"CREATE INDEX file_etl_key ON {self.dialect.name_of(table)} {self.dialect.column_list(names)}"
            )

    @contextlib.contextmanager
    def writing(self, table: sa.Table, names: Collection[str]) -> Iterator[None]:
        """Lets the block insert into these columns, even if one is an identity.

        The switch is sent apart from the INSERT, whose error would abort its batch and leave the switch on.
        """
        if not any(table.c[name].identity is not None for name in names):
            yield
            return
        switch = f"SET IDENTITY_INSERT {self.dialect.name_of(table)}"
        self.database.run(f"{switch} ON")
        try:
            yield
        finally:
            with contextlib.suppress(*self.database.errors):  # the rollback may have taken the table away
                self.database.run(f"{switch} OFF")

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        with self.writing(table, rows.selected_columns.keys()):
            super().insert_whole_rows(table, rows)

    def insert_from(self, table: sa.Table, names: Sequence[str], rows: sa.Select[Any]) -> int:
        with self.writing(table, names):
            return super().insert_from(table, names, rows)

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.db.mssql.insert import insert_rows

        if not self.database.connection.in_transaction():
            self.database.connection.begin()
        insert_rows(self, table, batches, constants)
