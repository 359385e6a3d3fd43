"""The tables that feeds' tables refer to."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from file_etl.config.keys import Feed
from file_etl.db.connection import Database
from file_etl.ledger.tables import TableName
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.target import schema_of


def parent_tables(database: Database, feeds: Iterable[Feed]) -> list[tuple[str, str]]:
    """Returns the feed's name and the parent table's name, for each foreign key of the feeds' tables."""
    inspector, found = sa.inspect(database.connection), []
    for feed in feeds:
        for spec in feed.tables.values():
            name = TableName.parse(spec.table, database.default_schema)
            schema = schema_of(database, name)
            if name.schema and schema not in inspector.get_schema_names():
                continue
            if table := database.catalog.table_named(name.name, schema):
                for key in inspector.get_foreign_keys(table, schema):
                    found.append(
                        (feed.name, f"{key['referred_schema'] or database.default_schema}.{key['referred_table']}")
                    )
    if not database.in_transaction:
        database.connection.commit()
    return found


def parents_of(table: FeedTable) -> Iterator[tuple[TableName, dict[str, str]]]:
    """Yields, for each foreign key, the parent table and a map from the parent's columns to this table's."""
    own = table.target.table
    for key in sa.inspect(table.database.connection).get_foreign_keys(own.name, own.schema):
        parent = table.warehouse.name(".".join(filter(None, (key["referred_schema"], key["referred_table"]))))
        yield parent, dict(zip(key["referred_columns"], key["constrained_columns"], strict=False))
