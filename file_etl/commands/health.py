"""Makes the checks of feeds and exports without Dagster. It writes nothing, and waits for no lock."""

from file_etl.config.keys import Config, Feed
from file_etl.engine.context import FeedContext, held_lock, open_feed
from file_etl.files import watch
from file_etl.monitoring import attention, checks
from file_etl.monitoring.checks import Findings
from file_etl.warehouse.warehouse import Warehouse


def findings_of(config: Config, feed: Feed, warehouse: Warehouse, scan: watch.FolderScan) -> Findings:
    """Runs a feed's checks. A busy feed's tables are skipped, as reading them could mean waiting for its load."""
    is_busy = held_lock(warehouse.database, feed) is not None
    with open_feed(FeedContext, config, feed, warehouse) as context:
        obstacle = feed.mistake if is_busy else attention.obstacle_to(context, scan)
        found = attention.findings(config, feed, warehouse.ledger, scan, obstacle)
        if is_busy and (stuck := attention.stuck_behind_holder(context, scan)):
            found[checks.STUCK] = stuck
    return found
