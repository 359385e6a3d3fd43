"""The tables that feeds' tables refer to."""

from collections.abc import Iterable, Iterator

from file_etl.config.keys import Feed
from file_etl.db.connection import Database
from file_etl.ledger.tables import TableName
from file_etl.warehouse.feed_table import FeedTable


def parent_tables(database: Database, feeds: Iterable[Feed]) -> list[tuple[str, str]]:
    """Returns the feed's name and the parent table's name, for each foreign key of the feeds' tables."""
    catalog, found = database.catalog, []
    for feed in feeds:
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
