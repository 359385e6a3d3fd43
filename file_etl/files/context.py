"""What the code that handles a feed's files is given. It knows nothing of the feed's tables."""

from dataclasses import dataclass

from file_etl.config.keys import Config, Feed
from file_etl.files.copies import ArchiveCopies
from file_etl.files.folders import Folders
from file_etl.ledger.ledger import Ledger
from file_etl.outcome import Outcome
from file_etl.storage.stores import Stores


@dataclass(frozen=True)
class OpenFeed:
    """A feed with what is needed to list its drop folder."""

    config: Config
    feed: Feed
    ledger: Ledger
    stores: Stores


@dataclass(frozen=True)
class FeedFiles(OpenFeed):
    """A feed with what is needed to archive, stage and delete its files."""

    folders: Folders
    copies: ArchiveCopies
    outcome: Outcome
