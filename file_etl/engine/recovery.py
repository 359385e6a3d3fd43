"""Makes a feed ready for a command, by finishing what an interrupted one left half done."""

from file_etl.config.keys import Feed
from file_etl.engine.context import FeedContext, LockedFeed
from file_etl.engine.guards import settings
from file_etl.errors import ConfigError, Refused
from file_etl.files import stage
from file_etl.files.deletion import settle_deletions
from file_etl.ledger import privacy
from file_etl.warehouse.retyping import ShadowTables


def recover(context: FeedContext) -> None:
    """Finishes the work that a killed command left after its commit, and records renamed tables.

    A dry run cannot do that, so it is refused while a rename or a rebuild is unfinished.
    """
    refuse_mistake(context.feed)
    if isinstance(context, LockedFeed):
        privacy.apply_preview_setting(context.ledger, context.feed)
        settle_tables(context)
        stage.finish_staging(context)
        settle_deletions(context.config, context.ledger, context.stores, [context.feed.name])
    elif why := settings.unsettled(context):
        raise Refused(f"{why} Try again after that.")


def settle_tables(locked: LockedFeed) -> None:
    """Finishes a rebuild's exchange of tables, and records a table's new name."""
    ShadowTables(locked.warehouse, locked.feed.name).finish_swaps()
    for known, name in settings.renamed_tables(locked):
        locked.warehouse.rename(known, name)
        locked.outcome.notes.append(f"{locked.feed.name}: the table {known.name} is now {name}.")


def refuse_mistake(feed: Feed) -> None:
    """Raises ConfigError if the feed's config has a mistake."""
    if feed.mistake:
        raise ConfigError(feed.mistake)
