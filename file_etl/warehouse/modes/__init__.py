"""One module a mode. No other code asks for a mode's name."""

from file_etl.config.keys import Feed, ModeName
from file_etl.warehouse.modes.append import Append
from file_etl.warehouse.modes.base import Mode
from file_etl.warehouse.modes.merge import Merge
from file_etl.warehouse.modes.replace import Replace

MODES: dict[ModeName, type[Mode]] = {"append": Append, "replace": Replace, "merge": Merge}


def mode_of(feed: Feed) -> Mode:
    return MODES[feed.mode](feed)
