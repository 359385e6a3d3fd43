"""The tables that feeds depend on, as only the database knows: by foreign keys, and behind views."""

import functools
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from file_etl.config import sql_text
from file_etl.config.keys import Feed
from file_etl.db.connection import Database
from file_etl.db.errors import driver_error
from file_etl.ledger.tables import TableName
from file_etl.warehouse.feed_table import FeedTable


class Views:
    """Finds the tables that views read, as far as the login may see their definitions."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._definition = functools.cache(self._definition_of)

    def tables_behind(self, names: Iterable[str]) -> list[str]:
        """Returns the tables and views that any views among `names` read, directly or through other views."""
        found, waiting = list[str](), list(names)
        while waiting:
            new = [table for table in sql_text.tables_in(self._definition(waiting.pop())) if table not in found]
            found += new
            waiting += new
        return found

    def _definition_of(self, text: str) -> str:
        database = self._database
        name = _name_in(database, text)
        schema = database.catalog.spelled_schema(name.schema) if name.schema else None
        view = database.catalog.view_named(name.name, schema) if schema or not name.schema else None
        try:
            return sa.inspect(database.connection).get_view_definition(view, schema) or "" if view else ""
        except (sa.exc.NoSuchTableError, sa.exc.UnreflectableTableError):
            return ""
        except sa.exc.DBAPIError as error:
            if not database.is_permission_error(driver_error(error)):
                raise
            return ""


def _name_in(database: Database, text: str) -> TableName:
    """Parses a table's name as SQL has it, which may start with the database's name."""
    return TableName.parse(".".join(text.split(".")[-2:]), database.default_schema)


def tables_read_by(table: FeedTable) -> Iterator[sa.Table]:
    """Yields the tables and views that a table's lookups and SQL read, and those behind the views."""
    named = table.spec.read_tables
    for text in dict.fromkeys([*named, *Views(table.database).tables_behind(named)]):
        name = _name_in(table.database, text)
        yield sa.Table(name.name, sa.MetaData(), schema=name.schema or None)


def parent_tables(database: Database, feeds: Iterable[Feed]) -> list[tuple[str, str]]:
    """Returns the feed's name and the parent table's name, for each foreign key and each table behind a view."""
    catalog, found = database.catalog, []
    views = Views(database)
    for feed in feeds:
        found += [(feed.name, table) for table in views.tables_behind(feed.read_tables)]
        for spec in feed.tables.values():
            name = TableName.parse(spec.table, database.default_schema)
            schema = catalog.spelled_schema(name.schema) if name.schema else None
            if (schema or not name.schema) and (table := catalog.table_named(name.name, schema)):
                found += [(feed.name, parent) for parent, _ in catalog.foreign_keys(table, schema)]
    if not database.in_transaction:
        database.connection.commit()
    return found


def parents_of(table: FeedTable) -> Iterator[tuple[TableName, dict[str, str]]]:
    """Yields, for each foreign key, the parent table and a map from the parent's columns to this table's."""
    own = table.target.table
    for parent, columns in table.database.catalog.foreign_keys(own.name, own.schema):
        yield table.warehouse.name(parent), columns
