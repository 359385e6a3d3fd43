"""Reads a loaded file again just as its load read it, to compare its rows or to put them back."""

import contextlib
from collections.abc import Iterator

from file_etl.db.statements import Batches
from file_etl.engine.context import FeedContext
from file_etl.engine.loading.parts import Part, members_of, open_rows, recorded_parts, unloaded_by
from file_etl.engine.loading.table_validator import kept_batches
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse import compare
from file_etl.warehouse.feed_table import FeedTable


@contextlib.contextmanager
def replayed(context: FeedContext, delivery: Delivery, part: Part) -> Iterator[Batches]:
    """Reads a loaded file again, and yields the batches of rows that its load put in one table."""
    with members_of(context, delivery) as members, open_rows(context, delivery, members, part) as rows:
        yield kept_batches(rows, unloaded_by(context, delivery, part) or b"")


def compared(context: FeedContext, delivery: Delivery) -> list[tuple[FeedTable, compare.Difference]]:
    """Replays a loaded file, and compares it with each of its tables, in the columns that those still have."""
    found = []
    with members_of(context, delivery) as members:
        for part in recorded_parts(context, delivery):
            table = context.table(part.spec)
            if not table.target.has_lineage:
                continue
            with open_rows(context, delivery, members, part) as rows, context.database.transaction():
                names = [name for name in rows.binding.shape.as_read if name in table.target.columns]
                kept = kept_batches(rows, unloaded_by(context, delivery, part) or b"")
                batches = (batch.select([*names, "_line"]) for batch in kept)
                found.append((table, compare.compare(context.mode, table, delivery, names, batches)))
    return found
