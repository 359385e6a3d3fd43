"""Holds up a feed that would load again what was loaded under a name that the config no longer has."""

from collections.abc import Sequence

from file_etl.engine.context import FeedContext
from file_etl.errors import Refused, printable
from file_etl.files.watch import Arrival, path_below
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery, identity_of
from file_etl.ledger.states import IN_EFFECT


def refuse_same_sources(context: FeedContext, arrivals: Sequence[Arrival]) -> None:
    """Raises Refused if a former feed that filled one of this feed's tables already took one of these files."""
    if not arrivals:
        return
    for former in context.ledger.feeds():
        if not _filled_our_table(context, former):
            continue
        for arrival in arrivals:
            location = arrival.entry.location
            same_name = context.ledger.select(
                where.has_identity(identity_of(former, path_below(context.feed, location)))
            )
            if any(context.config.locate(other.exact_source) == location for other in same_name):
                raise held_up(context, former, f"{printable(arrival.entry.name)} was taken")


def refuse_same_bytes(context: FeedContext, delivery: Delivery, same_bytes: Sequence[Delivery]) -> None:
    """Raises Refused if a former feed loaded the same bytes into one of this feed's tables."""
    if context.feed.allow_same_content:
        return
    for other in same_bytes:
        if other.in_effect and other.row_count and _filled_our_table(context, other.feed):
            raise held_up(context, other.feed, f"the content of {delivery.name} was loaded")


def held_up(context: FeedContext, former: str, what: str) -> Refused:
    """Returns the error that holds the feed up and suggests `file-etl rename`."""
    name = context.feed.name
    return Refused(
        f"{name} is held up: {what} by the feed {former}, which the config no longer has. "
        f"If {name} is its new name: file-etl rename {former} {name}"
    )


def _filled_our_table(context: FeedContext, other: str) -> bool:
    """Returns whether the other feed is gone from the config, and filled one of this feed's tables.

    Two feeds that both have no table count as sharing one.
    """
    if other in context.config.feeds:
        return False
    latest = context.ledger.newest(other, IN_EFFECT)
    if not latest or not (settings := context.ledger.settings_of(latest)):
        return False
    theirs = {context.ledger.tables.get(table.table_id).name for table in settings.tables}
    ours = {table.name for table in context.tables()}
    return bool(theirs & ours) or not (theirs or ours)
