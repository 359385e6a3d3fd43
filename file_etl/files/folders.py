"""Which folders and names are a feed's today.

Only what lies below these is ever moved or deleted, whatever the ledger says: it may be a copy of another site's.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

from file_etl.config.keys import Config, Feed
from file_etl.config.locations import base_name, is_below, parent, real_folder
from file_etl.config.patterns import OWN_PREFIX, Pattern
from file_etl.config.templates import Template, fitted
from file_etl.db import database_url
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import FormerNames

ELSEWHERE = "it lies outside the feed's archive folder"


class Folders:
    """Tells whether a location lies in a feed's drop, archive or stage folders."""

    def __init__(self, config: Config, feed: Feed, ledger: Ledger) -> None:
        self.config = config
        self.feed = feed
        self._ledger = ledger
        self._real = functools.cache(real_folder)

    @functools.cached_property
    def archives(self) -> list[str]:
        return self._under_each_name(self.feed.archive)

    @functools.cached_property
    def stages(self) -> list[str]:
        return self._under_each_name(self.feed.stage) if self.feed.stage else []

    def in_drop(self, location: str) -> bool:
        return self._holds([self.feed.folder], location)

    def in_archive(self, location: str) -> bool:
        return self._holds(self.archives, location)

    def in_stage(self, location: str) -> bool:
        return self._holds(self.stages, location)

    def _under_each_name(self, template: str) -> list[str]:
        """Returns the template's folder for the feed's name and each former name, as the template may use {feed}."""
        names = [self.feed.name, *self._ledger.read_record(FormerNames, self.feed.name).names]
        return list(dict.fromkeys(Template(template).folder(name).rstrip("/") for name in names))

    def _holds(self, folders: Iterable[str], location: str) -> bool:
        return any(is_below(self._real(parent(location)), self._real(folder)) for folder in folders)


def hidden_name(delivery: Delivery, folder: str, purpose: str) -> str:
    """Returns a temporary location for a step under way. No pattern matches it, and it is the same on every attempt."""
    return f"{folder}/{OWN_PREFIX}{delivery.id}-{delivery.details.tag}.{purpose}"


def names_like(wanted: str, number: int) -> Iterator[str]:
    """Yields the location `wanted`, and then endless others whose names have `~` and the number."""
    suffixes = itertools.chain(["", f"~{number}"], (f"~{number}-{n}" for n in itertools.count(2)))
    return (f"{parent(wanted)}/{fitted(base_name(wanted), suffix)}" for suffix in suffixes)


@functools.cache
def _names_of(template: str) -> Pattern:
    """Returns a pattern for all the names that a template can give."""
    return Pattern(re.sub(r"\{[^}]*\}", "*", re.sub(r"\{ext\}$", ".*", template)))


def is_marker(feed: Feed, name: str) -> bool:
    return bool(feed.done_file and _names_of(feed.done_file).match(name, leftovers=True))


def is_outgoing(config: Config, location: str) -> bool:
    """Returns whether a location may be that of a receipt, a file of bad rows, an export or an export's marker."""
    return any(
        is_below(parent(location), Template(template).folder(owner.name))
        and _names_of(template.rpartition("/")[2]).match(base_name(location))
        for owner in config.feeds_and_exports
        for template in owner.outgoing
    )


def may_be_listed(feed: Feed, location: str) -> bool:
    """Returns whether a file lies where the feed's manifests can list it, and has a name that a table would take."""
    if not (feed.manifest and is_below(location, feed.folder)):
        return False
    patterns = [base_name(member or "*") for member in [spec.member for spec in feed.tables.values()] or [feed.member]]
    return any(_names_of(pattern + packed).match(base_name(location)) for pattern in patterns for packed in ("", ".*"))


def watches(config: Config, feed: Feed, folder: str) -> bool:
    """Returns whether the feed scans this folder for new files."""
    if folder == feed.folder:
        return True
    if not feed.subfolders or not is_below(folder, feed.folder) or "/." in folder[len(feed.folder) :]:
        return False
    # An archive below the drop folder is no drop folder. Another feed's stage may well be one.
    copies = [*feed.output_folders, *(other.archive_folder for other in config.feeds_and_exports)]
    return not any(is_below(folder, own) and not is_below(feed.folder, own) for own in copies)


def claims(config: Config, feed: Feed, location: str) -> bool:
    """Returns whether the feed would take a file at this location."""
    name = base_name(location)
    return watches(config, feed, parent(location)) and bool(feed.pattern.match(name)) and not is_marker(feed, name)


def own_files(config: Config) -> list[str]:
    """Returns the project's own files, which no pattern takes and no rule deletes."""
    url = database_url(config)
    files = [path.as_posix() for path in config.files]
    files += [f"{config.root}/{name}" for name in ("dagster.yaml", "workspace.yaml", ".env")]
    if url.get_backend_name() == "sqlite":
        files += [f"{url.database}{suffix}" for suffix in ("", "-wal", "-shm", "-journal", ".locks")]
    for feed in config.feeds.values():
        if feed.pgp_key:
            files.append(feed.pgp_key)
        files += [config.transform_file(spec.transform) for spec in feed.tables.values() if spec.transform]
        files += filter(None, map(config.sql_file, feed.statements))
    for export in config.exports.values():
        files += filter(None, [export.encrypt_to, config.sql_file(export.query)])
    return files
