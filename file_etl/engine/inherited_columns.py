"""Undoes what a backed-out file did to other files' rows.

Under `missing_columns: allow`, a file writes NULL in each column that an earlier file had and it lacks. Once no earlier
file that stands has that column, the NULL gives way to what would have been there: the default, or a starting value.
"""

from collections.abc import Sequence

from file_etl.config.layout import Shape
from file_etl.engine.context import LockedFeed
from file_etl.engine.restore import Restorer
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Settings
from file_etl.ledger.states import State
from file_etl.ledger.where import older_than
from file_etl.warehouse.feed_table import FeedTable

_READ = (State.LOADED, State.SUPERSEDED)


def clear_nulls_from(locked: LockedFeed, restorer: Restorer, backed_out: Sequence[Delivery]) -> None:
    """After a back-out, undoes the NULLs in inherited columns that no earlier standing file has any more."""
    if not backed_out:
        return
    for table in locked.tables():
        inherited = {name for shape in _shapes(locked, table).values() for name in shape.inherited}
        for name in sorted(inherited & table.target.columns.keys()):
            _drop_column(locked, restorer, table, name)


def _shapes(locked: LockedFeed, table: FeedTable) -> dict[str, Shape]:
    """Returns the table's shape under each set of settings that a loaded or superseded file uses, by settings key."""
    in_use = locked.ledger.settings_in_use(table.feed, _READ)
    return {key: own.shape for key, settings in in_use.items() if (own := settings.of_table(table.target.id))}


def _drop_column(locked: LockedFeed, restorer: Restorer, table: FeedTable, name: str) -> None:
    """Undoes the inherited NULLs in one column, for the files that no longer follow a file that has the column.

    The column stays in the table. It is removed from those files' recorded settings.
    """
    ledger, shapes = locked.ledger, _shapes(locked, table)
    standing = where.of_feed(table.feed) & where.in_state(*_READ)
    bringing = [key for key, shape in shapes.items() if shape.brings(name)]
    orphaned = standing & where.with_settings(*(key for key, shape in shapes.items() if name in shape.inherited))
    if first := ledger.select(standing, where.with_settings(*bringing), limit=1):
        orphaned &= older_than(first[0])
    heirs = ledger.select(orphaned)
    restorer.before_changing(orphaned)
    if any(heir.in_effect for heir in heirs):
        locked.mode.clear_inherited_nulls(table, name, orphaned)
    for key in {heir.settings for heir in heirs if heir.settings}:
        amended = ledger.store_settings(_without(ledger.settings(key), table, name))
        ledger.update_all([heir.id for heir in heirs if heir.settings == key], settings=amended)


def _without(settings: Settings, table: FeedTable, name: str) -> Settings:
    """Returns the settings with one column removed from the table's shape."""
    tables = [
        own.changed(shape=own.shape.without(name)) if own.table_id == table.target.id else own
        for own in settings.tables
    ]
    return settings.changed(tables=tables)
