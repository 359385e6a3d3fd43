"""Bulk loading, temporary tables and row locks in SQLite."""

from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from file_etl.db.loader import Loader
from file_etl.db.statements import Batches, Condition

if TYPE_CHECKING:
    from file_etl.db.sqlite.connection import Sqlite


_PARAMETERS = 8000  # a statement; long enough that the next batch is prepared meanwhile


class SqliteLoader(Loader):
    database: "Sqlite"
    reuses_identities = True

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """Does nothing, as a transaction already locks the whole database."""

    def ready_indexes(self, *tables: sa.Table) -> None:
        """Analyzes the tables if statistics exist. The planner would keep scanning a table analyzed while small."""
        if not self.database.read_only and self.database.rows(
            sa.text("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'")
        ):
            self.database.run("PRAGMA analysis_limit = 1000")
            for table in tables:
                self.database.run(f"ANALYZE {self.dialect.name_of(table)}")

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import prefetched
        from file_etl.db.encoding import sqlite_values

        fixed = [value if isinstance(value, int | str) else str(value) for value in constants.values()]
        numeric = {column.name for column in table.c if self.dialect.column_type(column.type).kind == "decimal"}
        for names, values in prefetched((batch.schema.names, sqlite_values(batch, numeric)) for batch in batches):
            step = max(_PARAMETERS // len(names), 1) * len(names)
            row = f"({','.join('?' * len(names))})"
            # OR FAIL needs no journal for each statement, and overrules a table's ON CONFLICT IGNORE or REPLACE.
            start = (
                f"INSERT OR FAIL INTO {self.dialect.name_of(table)} {self.dialect.column_list([*constants, *names])}"
            )
            for at in range(0, len(values), step):
                part = values[at : at + step]
                rows = ",".join([row] * (len(part) // len(names)))
                self.database.check_transaction()
                self.database.driver.execute(f"{start} SELECT {'?,' * len(fixed)}* FROM (VALUES {rows})", fixed + part)
