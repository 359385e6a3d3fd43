"""The columns of the file, and of other feeds' tables, that each column of a table is made from."""

from collections.abc import Iterator

import dagster as dg

from file_etl.config import order
from file_etl.config.column_keys import Lookup
from file_etl.config.columns import actual_name
from file_etl.defs.columns import qualified
from file_etl.defs.specs import asset_keys, last_asset
from file_etl.engine.context import LockedFeed
from file_etl.errors import printable
from file_etl.ledger.records import TableSettings


def sources_of(locked: LockedFeed, own: TableSettings) -> dict[str, list[dg.TableColumnDep]]:
    staged = asset_keys(locked.feed)["staged"]
    sources = {
        name: [dg.TableColumnDep(staged, printable(header))] for name, header in own.shape.headers.items() if header
    }
    for name, column in own.spec.computed_columns.items():
        made_from = [source for other in column.inputs(sources) for source in sources[other]]
        made_from += _in_other_feeds(locked, column.lookup) if column.lookup else ()
        sources[actual_name(name, own.shape.computed)] = list(dict.fromkeys(made_from))
    return sources


def _in_other_feeds(locked: LockedFeed, lookup: Lookup) -> Iterator[dg.TableColumnDep]:
    """Yields the columns that a lookup takes its value from, as far as other feeds' tables have them."""
    others = [feed for feed in locked.config.feeds.values() if feed.name != locked.feed.name]
    for table, column in _looked_up(lookup, locked.database.dialect.sql_dialect):
        for feed in others:
            for spec in (spec for spec in feed.tables.values() if order.may_be_same(spec.table, table)):
                held = locked.table(spec).target.columns
                if (name := actual_name(column, held)) in held:
                    yield dg.TableColumnDep(last_asset(feed), qualified(name, spec.table, len(feed.tables) > 1))


def _looked_up(lookup: Lookup, dialect: str) -> list[tuple[str, str]]:
    """Returns each table and column that a lookup's value is made from. There are none if its query cannot be read."""
    if lookup.table:
        return [(lookup.table, lookup.column)]
    import sqlglot  # here, as it takes 0.1 s to import
    from sqlglot import exp, lineage

    try:
        nodes = lineage.lineage(lookup.column, f"SELECT * FROM ({lookup.query}\n) AS q", {}, dialect=dialect).walk()
    except sqlglot.errors.SqlglotError:
        return []
    named = [(node.source, node.name.rpartition(".")[2].strip('"`[]')) for node in nodes]
    return [
        (".".join(filter(None, [table.db, table.name])), lookup.column if column == "*" else column)
        for table, column in named
        if isinstance(table, exp.Table)
    ]
