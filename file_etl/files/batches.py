"""Finds the files that a manifest lists, and packs them with it into one archive copy.

That copy is a zip that stores each file as it is. The same files always give the same bytes.
"""

import contextlib
import zipfile
from dataclasses import dataclass, field, replace

from file_etl.config.locations import base_name, is_below, parent
from file_etl.config.patterns import plain
from file_etl.errors import BadFile, printable, quoted
from file_etl.files.context import OpenFeed
from file_etl.files.folders import claims, own_files
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Batch, SourceFile
from file_etl.storage.store import Checksumming, Entry, File, copy


@dataclass
class FoundBatch:
    """The files that a manifest lists, as they are now."""

    manifest: Entry
    files: dict[str, Entry] = field(default_factory=dict)  # by the path that is listed
    missing: list[str] = field(default_factory=list)
    fault: str | None = None  # for which the manifest fails, and its files are left alone

    def as_record(self, opened: OpenFeed) -> Batch:
        relative, entries = opened.config.relative, {printable(self.manifest.name): self.manifest} | self.files
        files = [
            SourceFile(source=relative(entry.location), signature=entry.signature, size=entry.size, listed_as=path)
            for path, entry in entries.items()
        ]
        return Batch(files=files, fault=self.fault)


class BatchFinder:
    """Finds the files that a feed's manifests list. It lists each folder once, and so sees no later change."""

    def __init__(self, opened: OpenFeed) -> None:
        self.opened = opened
        self._listings: dict[str, dict[str, list[Entry | str]]] = {}
        self._own_files = set(own_files(opened.config))

    def find(self, manifest: Entry) -> FoundBatch:
        from file_etl.reading.manifest import listed_in  # here, as it imports Arrow, which `status` seldom needs

        batch, folder = FoundBatch(manifest), parent(manifest.location)
        try:
            with self.opened.stores.at(folder).read(manifest.location) as file:
                listed = listed_in(file, manifest.name, self.opened.feed.manifest or "")
            for path, _ in listed:
                if entry := self._entry(folder, path):
                    batch.files[path] = entry
                else:
                    batch.missing.append(path)
                self._refuse_foreign(path, entry.location if entry else f"{folder}/{path}")
            if len({entry.location for entry in batch.files.values()}) < len(batch.files):
                raise BadFile("it lists one file twice, in different spellings.")
        except BadFile as error:
            return FoundBatch(manifest, fault=str(error))
        return batch

    def entry_at(self, location: str) -> Entry | None:
        """Returns a file that was listed before, if it is still there."""
        with contextlib.suppress(BadFile, OSError):
            found = self._named(parent(location), base_name(location))
            return found if isinstance(found, Entry) else None
        return None

    def _entry(self, folder: str, path: str) -> Entry | None:
        """Returns the file at a path below a folder, or None if it has yet to come. No link is followed."""
        name, _, rest = path.partition("/")
        found = self._named(folder, name)
        if isinstance(found, str) and rest:
            return self._entry(found, rest)
        if isinstance(found, Entry) and not rest:
            return found
        if found or self.opened.stores.at(folder).is_link(f"{folder}/{name}"):
            raise BadFile(f"it lists {quoted(name)}, which is a link, or no {'folder' if rest else 'file'}.")
        return None

    def _named(self, folder: str, name: str) -> Entry | str | None:
        """Returns a folder's file, or the location of its subfolder. Case is ignored unless that leaves a doubt."""
        if folder not in self._listings:
            files, folders = self.opened.stores.at(folder).children(folder, lambda _: True)
            listing = self._listings[folder] = {}
            children: list[Entry | str] = [*files, *folders]
            for child in children:
                listing.setdefault(plain(_name_of(child)), []).append(child)
        alike = self._listings[folder].get(plain(name), [])
        found = [child for child in alike if _name_of(child) == name] or alike
        if len(found) > 1:
            raise BadFile(f"it lists {quoted(name)}, and several names differ from that only in case.")
        return found[0] if found else None

    def _refuse_foreign(self, path: str, location: str) -> None:
        """Raises BadFile if a listed file is not the sender's to list."""
        config, drop = self.opened.config, self.opened.feed.folder
        if other := next((feed for feed in config.feeds.values() if claims(config, feed, location)), None):
            raise BadFile(f"it lists {quoted(path)}, which the files of {other.name} matches too. Narrow that pattern.")
        is_hidden = any(part.startswith(".") for part in path.split("/"))
        copies = (folder for folder in config.output_folders if not is_below(drop, folder))
        if is_hidden or any(is_below(location, own) for own in (*self._own_files, *copies)):
            raise BadFile(f"it lists {quoted(path)}, which is hidden, or belongs to the project.")


def _name_of(child: Entry | str) -> str:
    return base_name(child) if isinstance(child, str) else child.name


def pack(opened: OpenFeed, delivery: Delivery, target: File) -> Delivery:
    """Writes a batch's archive copy. Returns the delivery with that copy's size and checksum, and each file's."""
    assert delivery.details.batch
    whole, packed = Checksumming(target), []
    with zipfile.ZipFile(whole, "w") as archive:
        for file in delivery.sources:
            entry, source = zipfile.ZipInfo(file.listed_as or ""), opened.config.locate(file.source)
            entry.create_system, entry.file_size = 0, file.size
            with opened.stores.at(source).read(source) as read, archive.open(entry, "w") as written:
                sha256, size = copy(read, written)
            packed.append(file.changed(sha256=sha256, size=size))
    details = delivery.details.changed(batch=delivery.details.batch.changed(files=packed))
    return replace(delivery, sha256=whole.sha256, size=whole.size, details_json=details.to_json())
