"""The load modes, with one module for each. No other code asks for a mode's name."""

from file_etl.config.keys import Feed
from file_etl.warehouse.modes.append import Append
from file_etl.warehouse.modes.base import Mode
from file_etl.warehouse.modes.history import History
from file_etl.warehouse.modes.merge import Merge
from file_etl.warehouse.modes.replace import Replace
from file_etl.warehouse.modes.slices import Slices

MODES: dict[str, type[Mode]] = {
    "append": Append,
    "replace": Replace,
    "replace per slice": Slices,
    "merge": Merge,
    "history": History,
}


def mode_of(feed: Feed) -> Mode:
    is_sliced = any(spec.per for spec in feed.tables.values())
    return MODES[f"{feed.mode} per slice" if is_sliced else feed.mode](feed)
