"""Bulk loading, temporary tables and row locks in PostgreSQL."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from file_etl.config.columns import ColumnType
from file_etl.db.loader import Loader
from file_etl.db.statements import IS_OURS, Batches, Condition, no_rows

if TYPE_CHECKING:
    from file_etl.db.postgres.connection import Postgres


_SUMMARIZE = sa.text(
    "SELECT brin_summarize_new_values(i.oid) FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid "
    "JOIN pg_am a ON a.oid = i.relam WHERE a.amname = 'brin' AND i.relkind = 'i' AND pg_has_role(i.relowner, 'USAGE') "
    "AND x.indrelid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table)))"
)
_IS_MISJUDGED = sa.text(
    "SELECT 1 FROM pg_class WHERE oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table))) "
    "AND pg_has_role(relowner, 'USAGE') AND pg_relation_size(oid) > 100000 "
    "AND (reltuples < 30000 OR pg_relation_size(oid) / current_setting('block_size')::int > 2 * relpages)"
)
_ROW_SECURITY = "row security"  # in a table's info
_HAS_ROW_SECURITY = sa.text(
    "SELECT row_security_active(to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:table))))"
)


class PostgresLoader(Loader):
    database: "Postgres"

    def __init__(self, database: "Postgres") -> None:
        super().__init__(database)
        self._reused: set[str] = set()  # temporary tables

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> None:
        """Locks the table against writers, as no lock on rows keeps out a row that is being inserted. Readers go on."""
        self.database.run(f"LOCK TABLE {self.dialect.name_of(table)} IN SHARE ROW EXCLUSIVE MODE")

    def ready_indexes(self, *tables: sa.Table) -> None:
        """Summarizes BRIN indexes. They cover new rows only once summarized, which autovacuum does late."""
        if self.database.read_only:
            return
        for table in tables:
            self.database.rows(_SUMMARIZE, {"schema": table.schema, "table": table.name})

    def refresh_statistics(self, table: sa.Table) -> None:
        """Analyzes a table with stale statistics. The planner might take it for empty, and scan it for each key."""
        if not self.database.read_only and self.database.rows(
            _IS_MISJUDGED, {"schema": table.schema, "table": table.name}
        ):
            self.database.run(f"ANALYZE {self.dialect.name_of(table)}")

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        """Reuses a temporary table of the same form. Each new one takes locks, and a long reload would run out."""
        query = self.dialect.sql(no_rows(columns))
        form = f"{query} {[column.type for column in columns]!r} {key}"
        name = f"{name}_{hashlib.sha256(form.encode()).hexdigest()[:12]}"
        self.database.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {self.dialect.quote(name)} AS {query}")
        self._reused.add(name)
        return name

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        columns = ", ".join(map(self.dialect.quote, key))
        self.database.run(f"CREATE INDEX IF NOT EXISTS {table.name}_key ON {self.dialect.name_of(table)} ({columns})")
        self.ready_for_join(table, key)

    def ready_for_join(self, table: sa.Table, key: Sequence[str]) -> None:
        self.database.run(f"ANALYZE {self.dialect.name_of(table)}")

    def drop_temporary(self, table: sa.Table) -> None:
        self.database.run(f"{'TRUNCATE' if table.name in self._reused else 'DROP TABLE'} {self.dialect.name_of(table)}")

    def insert_whole_rows(self, table: sa.Table, rows: sa.Select[Any]) -> None:
        names = ", ".join(map(self.dialect.quote, rows.selected_columns.keys()))
        self.database.run(
            f"INSERT INTO {self.dialect.name_of(table)} ({names}) OVERRIDING SYSTEM VALUE {self.dialect.sql(rows)}"
        )

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.db.postgres.copy import copy_rows

        types = {column.name: self.dialect.column_type(column.type) for column in table.c}
        types |= {column.name: ColumnType("other") for column in table.c if isinstance(column.type, postgresql.MONEY)}
        if not self.database.connection.in_transaction():
            self.database.connection.begin()
        if not self._has_row_security(table):
            copy_rows(self.database, table, types, batches, constants)
            return
        # COPY is refused there, so the rows go by way of a temporary table.
        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        names = [*first.schema.names, *constants]
        copied = self.temporary("copied", [table.c[name] for name in names])
        copy_rows(self.database, copied, types, itertools.chain([first], batches), constants)
        self.insert_from(table, names, copied.select())
        self.drop_temporary(copied)

    def _has_row_security(self, table: sa.Table) -> bool:
        if _ROW_SECURITY not in table.info:
            place = {"schema": table.schema, "table": table.name}
            table.info[_ROW_SECURITY] = (
                not table.info.get(IS_OURS) and self.database.rows(_HAS_ROW_SECURITY, place)[0][0]
            )
        return table.info[_ROW_SECURITY]
