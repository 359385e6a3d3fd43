"""A stand-in for a ledger that is absent or of an earlier format, for the commands that must write nothing."""

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.sqlite.connection import Sqlite
from file_etl.db.statements import chunks
from file_etl.ledger import schema
from file_etl.ledger.migrations import has_table, migrate_rows, stored_format


class LedgerCopy(Database):
    """A copy of the ledger in an in-memory SQLite database. Its rows are migrated as the real ones would be."""

    parts = Sqlite.parts

    def __init__(self, original: Database) -> None:
        super().__init__(sa.make_url("sqlite://"))
        self._original = original

    def open(self) -> None:
        self.connection = self.connect()
        schema.metadata.create_all(self.connection)
        found = stored_format(self._original)
        with self.transaction():
            for table in schema.metadata.sorted_tables:
                if found and table is not schema.version and has_table(self._original, table):
                    self._copy(table)
            migrate_rows(self, found or schema.FORMAT_VERSION)
            self.execute(schema.version.insert().values(format=schema.FORMAT_VERSION))
        self.read_only = True

    def _copy(self, table: sa.Table) -> None:
        original = self._original
        present = {c["name"] for c in sa.inspect(original.connection).get_columns(table.name, original.ledger_schema)}
        columns = {column.key: column for column in table.c if column.name in present}
        for chunk in chunks(original.rows(sa.select(*columns.values()))):
            self.execute(table.insert(), [dict(zip(columns, row, strict=True)) for row in chunk])

    @property
    def default_schema(self) -> str:
        return self._original.default_schema

    def try_lock(self, name: str) -> bool:
        return True

    def unlock(self, name: str) -> None:
        pass

    def is_data_error(self, error: BaseException) -> bool:
        return False

    def is_permission_error(self, error: BaseException) -> bool:
        return False
