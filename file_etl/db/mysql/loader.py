"""Bulk loading, temporary tables and row locks in MariaDB or MySQL."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from file_etl.db.errors import RowsRefused
from file_etl.db.loader import Loader
from file_etl.db.mysql.dialect import MySqlDialect, index_prefix
from file_etl.db.mysql.driver import without_row
from file_etl.db.statements import Batches, Condition, left_empty, no_rows, table_of
from file_etl.errors import private

if TYPE_CHECKING:
    from file_etl.db.mysql.connection import MySql


class MySqlLoader(Loader):
    database: "MySql"
    dialect: MySqlDialect
    reuses_identities = True  # in the copy of a table that a rebuild makes

    def _lock_rows(self, table: sa.Table, rows: sa.FromClause, *conditions: Condition) -> int:
        """Uses FOR UPDATE, as LOCK TABLES would commit. It waits for inserts under way, but blocks no later ones."""
        return self.database.value(sa.select(sa.func.count()).select_from(rows).where(*conditions).with_for_update())

    def create_temporary(self, name: str, columns: Sequence[sa.Column[Any]], key: Sequence[str] = ()) -> str:
        parts = [
            self.dialect.quote(c.name) + (f"({index_prefix(c)})" if index_prefix(c) else "")
            for c in columns
            if c.name in key
        ]
        own = [f"{self.dialect.quote(c.name)} {self.dialect.sql(c.type)} NULL" for c in columns if table_of(c) is None]
        if parts:
            own.append(f"INDEX ({', '.join(parts)})")
        copied = [column for column in columns if table_of(column) is not None]
        return self._create_temporary(name, own, no_rows(copied) if copied else None)

    def create_temporary_as(self, name: str, query: sa.Select[Any]) -> str:
        return self._create_temporary(name, [], query)

    def _create_temporary(self, name: str, definitions: list[str], query: sa.Select[Any] | None) -> str:
        definitions = [*self.dialect.invisible_key_ddl, *definitions]
        own = f"({', '.join(definitions)})" if definitions else ""
        copied = "" if query is None else self.dialect.sql(query)
        self.database.run(
            f"DROP TEMPORARY TABLE IF EXISTS {self.dialect.quote(name)}"
        )  # one outlives its transaction's rollback
        self.database.run(
            f"CREATE TEMPORARY TABLE {self.dialect.quote(name)} {own} ENGINE=InnoDB CHARSET=utf8mb4 {copied}"
        )
        self.database.temporary_tables.add(name)
        return name

    def index_temporary(self, table: sa.Table, key: Sequence[str]) -> None:
        """Does nothing. The table was created with its index, as CREATE INDEX would commit."""

    def drop_temporary(self, table: sa.Table) -> None:
        self.database.run(
            f"DROP TEMPORARY TABLE {self.dialect.name_of(table)}"
        )  # without the word TEMPORARY it would commit

    def insert(self, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
        from file_etl.arrays import prefetched
        from file_etl.db.encoding import delimited_rows, python_rows, with_constants

        batches = iter(batches)
        if (first := next(batches, None)) is None:
            return
        batches = itertools.chain([first], batches)
        constants = constants | dict.fromkeys(left_empty(table, [*first.schema.names, *constants]))
        if self.database.takes_load_data and not any(isinstance(column.type, mysql.BIT) for column in table.c):
            for names, lines in prefetched((batch.schema.names, delimited_rows(batch, zone="")) for batch in batches):
                self._load(table, names, lines, constants)
            return
        whole = (with_constants(batch, constants) for batch in batches)
        for names, rows in prefetched((batch.schema.names, python_rows(batch)) for batch in whole):
            values = ", ".join(["%s"] * len(names))
            self._write(
                f"INSERT INTO {self.dialect.name_of(table)} {self.dialect.column_list(names)} VALUES ({values})", rows
            )

    def _load(self, table: sa.Table, names: list[str], lines: memoryview, constants: dict[str, Any]) -> None:
        fixed = "SET " + ", ".join(f"{self.dialect.quote(name)} = %s" for name in constants) if constants else ""
        into = f"INTO TABLE {self.dialect.name_of(table)} CHARACTER SET utf8mb4 {self.dialect.column_list(names)}"
        self.database.driver.offer = lines
        try:
            self._write(f"LOAD DATA LOCAL INFILE 'rows' {into} {fixed}", tuple(constants.values()))
        finally:
            self.database.driver.offer = None

    def _write(self, statement: str, parameters: Any) -> None:
        self.database.connection.exec_driver_sql(statement, parameters)
        # LOAD DATA LOCAL only warns of a value that it cut or a row that it skipped, even in strict mode.
        if warnings := self.database.rows(sa.text("SHOW WARNINGS LIMIT 1")):
            raise RowsRefused(f"the database would bend or skip a row: {private(without_row(warnings[0][2]))}")
