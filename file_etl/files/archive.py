"""Copies found files to the archive. `sources` then removes them from the drop folder.

Each stage is committed before the next starts, and each can be repeated, so a kill anywhere costs only a retry:

1. Copy to a hidden name beside the archive name, and sync. Commit the checksum and the archive name.
2. Rename to that name, copy the marker beside it, and sync the folder. Commit `archived`.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace

from file_etl.config.locations import base_name, is_url, parent
from file_etl.config.templates import Template, fitted
from file_etl.db.statements import chunks
from file_etl.errors import explained, printable
from file_etl.files import batches
from file_etl.files.context import FeedFiles
from file_etl.files.folders import hidden_name, names_like
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.ledger import AS_FOUND
from file_etl.ledger.states import State
from file_etl.outcome import Outcome, progress
from file_etl.storage.store import copy

_STAYS = "could not be archived, and stays in the drop folder."


@contextlib.contextmanager
def reporting(outcome: Outcome, delivery: Delivery, problem: str) -> Iterator[None]:
    """Records an OSError in the block as a problem of one file, so that the file does not hold up the others."""
    try:
        yield
    except OSError as error:
        outcome.problems.append(f"{delivery.feed}: {delivery.name} {problem} {explained(error)}")


def archive(files: FeedFiles) -> None:
    archiver = _Archiver(files)
    for chunk in chunks(files.ledger.in_states(files.feed.name, [State.FOUND]), 200):
        archiver.publish(archiver.copy([_reset_stale_archive_name(files, delivery) for delivery in chunk]))


def _reset_stale_archive_name(files: FeedFiles, delivery: Delivery) -> Delivery:
    """Returns the delivery, without its archive name and checksum if that name is outside today's archive folder."""
    if delivery.archive and not files.folders.in_archive(files.config.locate(delivery.archive)):
        return replace(delivery, archive=None, sha256=None)
    return delivery


class _Archiver:
    def __init__(self, files: FeedFiles) -> None:
        self.files = files
        self.config = files.config
        self.ledger = files.ledger
        self.stores = files.stores
        self.reserved: set[str] = set()  # names that are chosen, and not yet in use

    # Stage 1

    def copy(self, found: list[Delivery]) -> list[Delivery]:
        """Copies each file to a hidden name, and commits its checksum and archive name. Returns those copied."""
        copies = {}
        for delivery in found:
            with reporting(self.files.outcome, delivery, _STAYS):
                copies[delivery] = self._copy(delivery)
        named = []
        with self.ledger.database.transaction():
            for delivery, copied in copies.items():
                if copied is None:
                    self._withdraw(delivery)
                elif copied.sha256 == delivery.sha256:
                    named.append(delivery)
                else:
                    named.append(self._name(copied))
        return named

    def _copy(self, delivery: Delivery) -> Delivery | None:
        """Copies one file to its hidden name, and returns the delivery with the copy's checksum.

        Returns None if the file is no delivery: it has changed since it was found, or only its times are new.
        """
        target = self._wanted(delivery)
        store, part = self.stores.at(target), hidden_name(delivery, parent(target), "part")
        if delivery.sha256 and delivery.sha256 in (store.checksum(part), store.checksum(target)):
            return delivery
        progress.info("%s: archiving %s", delivery.feed, delivery.name)
        try:
            copied = self._write(delivery, part)
        except OSError:
            self.files.copies.drop_cached(delivery)
            with contextlib.suppress(OSError):
                store.remove(part)
            raise
        if copied is None or self._only_touched(copied):
            store.remove(part)
            return None
        self.files.copies.intact.add(delivery.id)
        return copied

    def _write(self, delivery: Delivery, part: str) -> Delivery | None:
        if not self._is_unchanged(delivery):
            return None
        store, sources = self.stores.at(part), [self.config.locate(file.source) for file in delivery.sources]
        readers = functools.reduce(operator.and_, (self.stores.readers_of(source, part) for source in sources))
        if delivery.details.batch:
            with store.write(part, readers) as written:
                copied = batches.pack(self.files, delivery, written)
        else:
            with self.stores.at(sources[0]).read(sources[0]) as file:
                at_hand = self.files.copies.cache_locally(delivery, file) if is_url(part) else file
                with store.write(part, readers) as written:
                    sha256, size = copy(at_hand, written)
            copied = replace(delivery, sha256=sha256, size=size)
        if not self._is_unchanged(delivery):
            return None
        stored, sizes = store.entry(part), [file.size for file in delivery.sources]
        if sizes != [file.size for file in copied.sources] or not stored or stored.size != copied.size:
            raise OSError(f"Not all of its {sum(sizes):,} bytes arrived.")
        return copied

    def _is_unchanged(self, delivery: Delivery) -> bool:
        """Returns whether all of the delivery's sources are in today's drop folder, as they were found."""
        for file in delivery.sources:
            source = self.config.locate(file.source)
            entry = self.stores.at(source).entry(source) if self.files.folders.in_drop(source) else None
            if entry is None or entry.signature != file.signature:
                return False
        return True

    def _earlier_takes(self, delivery: Delivery) -> list[Delivery]:
        """Returns the earlier deliveries from the same source path under `take: copy`; none under `take: move`."""
        if self.files.feed.take == "move":
            return []
        same_name = self.ledger.select(where.named_like(delivery), where.IN_DROP, order=AS_FOUND)
        earlier = [other for other in same_name if other.id < delivery.id]
        return [other for other in earlier if other.source == delivery.source and other.state is not State.FOUND]

    def _only_touched(self, delivery: Delivery) -> bool:
        """Returns whether the source was taken before with the same bytes, and so is no new delivery.

        If so, stores the source's new signature on the earlier deliveries.
        """
        earlier = self._earlier_takes(delivery)
        same = [other for other in earlier if other.sha256 == delivery.sha256 and other.state is not State.FAILED]
        for other in same:
            details = other.details.changed(batch=delivery.details.batch)
            self.ledger.update(other, details, signature=delivery.signature)
        return bool(same)

    def _withdraw(self, delivery: Delivery) -> None:
        self.ledger.update(delivery, state=State.WITHDRAWN, in_drop=False, reported=False, archive=None, sha256=None)

    def _wanted(self, delivery: Delivery) -> str:
        """Returns the delivery's archive location: the recorded one, or else the one that the template gives."""
        if delivery.archive:
            return self.config.locate(delivery.archive)
        wanted = Template(self.files.feed.archive).render(delivery.template_fields(self.files.feed.pattern))
        return f"{parent(wanted)}/{fitted(base_name(wanted) + '.zip')}" if delivery.details.batch else wanted

    def _name(self, delivery: Delivery) -> Delivery:
        """Reserves a free archive name, and records it in the ledger with what is known of the copy."""
        names = names_like(self._wanted(delivery), delivery.id)
        free = next(name for name in names if name not in self.reserved and not self.stores.at(name).taken(name))
        self.reserved.add(free)
        of_copy = {"sha256": delivery.sha256, "size": delivery.size, "archive": self.config.relative(free)}
        return self.ledger.update(delivery, delivery.details, **of_copy)

    # Stage 2

    def publish(self, copied: list[Delivery]) -> None:
        """Renames the hidden copies to their archive names, and commits the state `archived`."""
        published = []
        for delivery in copied:
            with reporting(self.files.outcome, delivery, _STAYS):
                published.append(self._with_marker_copy(self._rename(delivery)))
        for folder in {parent(self._wanted(delivery)) for delivery in published}:
            self.stores.at(folder).sync(folder)
        with self.ledger.database.transaction():
            for delivery in published:
                self.ledger.update_all([earlier.id for earlier in self._earlier_takes(delivery)], in_drop=False)
                self.ledger.set_state(delivery, State.ARCHIVED, archived_at=now(), details_json=delivery.details_json)
        self.files.outcome.add(Outcome(touched={delivery.id: State.FOUND for delivery in published}))

    def _rename(self, delivery: Delivery) -> Delivery:
        while True:
            target = self._wanted(delivery)
            store, part = self.stores.at(target), hidden_name(delivery, parent(target), "part")
            try:
                if store.entry(part):
                    store.rename(part, target)
                return delivery
            except FileExistsError:
                is_from_before_a_kill = delivery.id not in self.files.copies.intact
                if is_from_before_a_kill and store.checksum(target) == delivery.sha256:
                    store.remove(part)
                    return delivery
                delivery = self._name(delivery)

    def _with_marker_copy(self, delivery: Delivery) -> Delivery:
        """Archives a marker that has content. Its name has the delivery's id, as several files may share a marker."""
        marker = delivery.details.marker
        if not marker:
            return delivery
        source = self.config.locate(marker.source)
        entry = self.stores.at(source).entry(source)
        if not entry or not entry.size:
            return delivery
        folder = parent(self._wanted(delivery))
        store, part = self.stores.at(folder), hidden_name(delivery, folder, "marker")
        readers = self.stores.readers_of(source, part)
        with self.stores.at(source).read(source) as file, store.write(part, readers) as written:
            sha256, _ = copy(file, written)
        names = itertools.islice(names_like(f"{folder}/{printable(entry.name)}", delivery.id), 1, None)
        target = next(name for name in names if not store.taken(name) or store.checksum(name) == sha256)
        store.rename(part, target, overwrite=True)
        archived = marker.changed(signature=entry.signature, copy_name=base_name(target))
        return replace(delivery, details_json=delivery.details.changed(marker=archived).to_json())
