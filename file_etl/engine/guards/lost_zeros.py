"""Before format 3, a cell that Excel shows as 00501 was loaded as 501. As keys, the two would be different rows."""

from file_etl.engine.context import FeedContext
from file_etl.engine.loading.parts import members_of, open_rows, recorded_parts
from file_etl.errors import Refused
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Settings
from file_etl.ledger.states import State
from file_etl.reading.rows import Rows
from file_etl.warehouse.feed_table import FeedTable


def refuse_keys_without_zeros(context: FeedContext, delivery: Delivery, table: FeedTable, rows: Rows) -> None:
    """Holds the feed up if a new workbook's keys have leading zeros, which its earlier workbooks lost."""
    keys = [name for name in (*rows.binding.key, *rows.binding.per) if name in rows.padded]
    if not keys or delivery.details.tables:
        return
    ledger, feed = context.ledger, context.feed.name

    def is_old(settings: Settings | None) -> bool:
        return bool(settings and (own := settings.of_table(table.target.id)) and own.is_lenient)

    if not any(map(is_old, ledger.settings_in_use(feed, [State.LOADED]).values())):
        return
    if any(
        not other.swept_at and is_old(ledger.settings_of(other)) for other in ledger.in_states(feed, [State.LOADED])
    ):
        raise Refused(
            f"{feed}: Excel shows {keys[0]} with leading zeros, which its earlier files were loaded without. "
            f"To give those the same keys: file-etl reload {feed} --all"
        )


def columns_without_zeros(context: FeedContext, delivery: Delivery) -> list[str]:
    """Returns the text columns in which a workbook was loaded without the leading zeros that Excel shows."""
    columns = []
    for part in recorded_parts(context, delivery):
        assert part.replay
        if part.replay.is_lenient and all(layout.format == "excel" for layout in part.replay.layouts or ()):
            with members_of(context, delivery) as members, open_rows(context, delivery, members, part) as rows:
                columns += rows.padded
    return columns
