"""Opens a feed's archive copies, checks them against their checksums, and finds those that were moved."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Iterator

from file_etl.config.locations import base_name, is_url
from file_etl.config.patterns import OWN_PREFIX
from file_etl.errors import BadFile, Refused
from file_etl.files.folders import Folders, claims
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.reading.containers import Member, unpacked, unpacked_batch
from file_etl.reading.pgp import Secrets
from file_etl.storage.store import File, copy
from file_etl.storage.stores import Stores

_KEPT_DOWNLOADS = 100


class ArchiveGone(Refused):
    """The archive copy was swept, is missing or has changed."""


class ArchiveCopies:
    """Finds, verifies and opens a feed's archive copies. It caches its checks, so must not outlive the feed's lock."""

    def __init__(self, folders: Folders, ledger: Ledger, stores: Stores) -> None:
        self.intact: set[int] = set()  # the deliveries whose copies have been checksummed
        self._folders = folders
        self._config = folders.config
        self._ledger = ledger
        self._stores = stores
        self._downloads: dict[int, File] = {}
        self._moved: dict[int, str] = {}
        self._kept_open: dict[int, contextlib.ExitStack] = {}
        self._members: dict[int, list[Member]] = {}
        self._checksum = functools.cache(lambda location: stores.at(location).checksum(location))

    def close(self) -> None:
        for file in self._downloads.values():
            file.close()

    @contextlib.contextmanager
    def unpacking_once(self, delivery: Delivery) -> Iterator[None]:
        """Keeps the delivery unpacked until the block ends, so that `members` unpacks it only once."""
        if delivery.id in self._kept_open:
            yield
            return
        try:
            with contextlib.ExitStack() as self._kept_open[delivery.id]:
                yield
        finally:
            del self._kept_open[delivery.id]
            self._members.pop(delivery.id, None)

    @contextlib.contextmanager
    def members(self, delivery: Delivery, secrets: Secrets) -> Iterator[list[Member]]:
        """Yields the delivery's members, decrypted and unpacked. Raises ArchiveGone."""
        with self.unpacking_once(delivery):
            if delivery.id not in self._members:
                stack = self._kept_open[delivery.id]
                file = stack.enter_context(self.open_any(delivery))
                self._members[delivery.id] = stack.enter_context(_unpacked(delivery, file, secrets))
            yield self._members[delivery.id]

    def cache_locally(self, delivery: Delivery, source: File) -> File:
        """Copies a file bound for a remote archive to a temporary file, so that its load need not download it.

        Returns the temporary file, or `source` if too many are kept already.
        """
        if len(self._downloads) >= _KEPT_DOWNLOADS:
            return source
        copy(source, twin := self.temporary_copy(delivery))
        twin.seek(0)
        return twin

    def temporary_copy(self, delivery: Delivery) -> File:
        """Returns an empty temporary file, which from now on is read in place of the delivery's archive copy."""
        self.drop_cached(delivery)
        self._downloads[delivery.id] = tempfile.TemporaryFile()  # noqa: SIM115  until `close`
        return self._downloads[delivery.id]

    def drop_cached(self, delivery: Delivery) -> None:
        """Discards the temporary file that `cache_locally` made."""
        if twin := self._downloads.pop(delivery.id, None):
            twin.close()

    @contextlib.contextmanager
    def open(self, delivery: Delivery) -> Iterator[File]:
        """Opens the delivery's archive copy, verified against its checksum. Raises ArchiveGone."""
        about = f"The archive copy of {delivery.key}"
        if delivery.swept_at:
            raise ArchiveGone(f"{about} was deleted on {delivery.swept_at:%Y-%m-%d}.")
        if twin := self._downloads.get(delivery.id):
            twin.seek(0)
            yield twin
            return
        if (location := self.find(delivery)) is None:
            raise ArchiveGone(f"{about} is missing: {delivery.archive}.")
        with self._fetched(delivery, location) as (file, sha256):
            if sha256 != delivery.sha256:
                raise ArchiveGone(f"{about} has changed since it was archived: {delivery.archive}.")
            self.intact.add(delivery.id)
            file.seek(0)
            yield file

    @contextlib.contextmanager
    def open_any(self, delivery: Delivery) -> Iterator[File]:
        """Opens the delivery's archive copy or, if that is unusable, the copy of a twin with the same bytes."""
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(self.open(delivery))
            except ArchiveGone:
                twins = (twin for twin in self._ledger.repeats(delivery) if twin.sha256 == delivery.sha256)
                if (twin := next((twin for twin in twins if twin.archived_at and not self.fault(twin)), None)) is None:
                    raise
                file = stack.enter_context(self.open(twin))
            yield file

    def fault(self, delivery: Delivery, or_twin: bool = False) -> str | None:
        """Returns why the delivery's archive copy cannot be used, or None. With `or_twin`, a twin's copy will do."""
        try:
            with self.open_any(delivery) if or_twin else self.open(delivery):
                return None
        except ArchiveGone as error:
            return str(error)

    def find(self, delivery: Delivery) -> str | None:
        """Returns the location of the delivery's copy, or None. A copy below today's archive folder is preferred."""
        return self.find_in_archive(delivery) or self._if_there(self._config.locate(delivery.archive or ""))

    def place(self, delivery: Delivery, location: str) -> None:
        """Treats the file at `location` as the delivery's archive copy."""
        self._moved[delivery.id] = location

    def find_in_archive(self, delivery: Delivery) -> str | None:
        if delivery.id in self._moved:
            return self._moved[delivery.id]
        recorded = self._config.locate(delivery.archive or "")
        if self._folders.in_archive(recorded) and self._if_there(recorded):
            return recorded
        return self._search(delivery, recorded)

    def _if_there(self, location: str) -> str | None:
        return location if self._stores.at(location).entry(location) else None

    @contextlib.contextmanager
    def _fetched(self, delivery: Delivery, location: str) -> Iterator[tuple[File, str | None]]:
        """Yields the copy as a local file, with its checksum."""
        store = self._stores.at(location)
        if is_url(location):
            with tempfile.TemporaryFile() as file:
                with store.read(location) as remote:
                    sha256, _ = copy(remote, file)
                yield file, sha256
        else:
            with store.read(location) as local:
                yield local, delivery.sha256 if delivery.id in self.intact else copy(local)[0]

    def _search(self, delivery: Delivery, recorded: str) -> str | None:
        """Searches today's archive folder for a file with the delivery's bytes. Records and returns its location."""
        by_name = self._by_size.get(delivery.size)
        if not by_name:
            return None
        twins = [delivery, *self._ledger.same_bytes(delivery)]
        spoken_for = {
            self._config.locate(path) for twin in twins for path in (twin.archive or "", *twin.details.staged)
        }
        same_name = sorted(by_name.get(base_name(recorded), ()), key=lambda path: -_common_end(path, recorded))
        any_name = (location for locations in by_name.values() for location in locations)
        for locations in same_name, any_name:
            for location in locations:
                if location not in spoken_for and self._checksum(location) == delivery.sha256:
                    if not self._ledger.database.read_only:
                        self._ledger.update(delivery, archive=self._config.relative(location), reported=False)
                    self.place(delivery, location)
                    return location
        return None

    @functools.cached_property
    def _by_size(self) -> dict[int, dict[str, list[str]]]:
        """The files below today's archive folder, by size and then by name."""
        found: dict[int, dict[str, list[str]]] = {}
        feeds = self._config.feeds.values()
        for folder in self._folders.archives:
            entries = self._stores.at(folder).walk(
                folder, lambda name: not name.startswith(OWN_PREFIX), lambda _: True, on_error=lambda *_: None
            )
            with contextlib.suppress(FileNotFoundError):
                for entry in entries:
                    if not any(claims(self._config, feed, entry.location) for feed in feeds):
                        found.setdefault(entry.size, {}).setdefault(entry.name, []).append(entry.location)
        return found


def _unpacked(delivery: Delivery, file: File, secrets: Secrets) -> contextlib.AbstractContextManager[list[Member]]:
    if not (batch := delivery.details.batch):
        return unpacked(file, delivery.exact_name, secrets)
    if batch.fault:
        raise BadFile(f"{batch.fault} The files that it lists were left alone, so have the manifest sent again.")
    return unpacked_batch(file, {listed.listed_as or "" for listed in batch.files[1:]}, secrets)


def _common_end(one: str, other: str) -> int:
    """Returns how many trailing path components two paths share."""
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
