"""Finds the files that the sweep's rules match, each with its age and any reason to spare it."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC
from typing import NamedTuple

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.config.locations import base_name, is_below, is_url, parent, real_folder, resolve
from file_etl.errors import Outage, explained, printable, redacted
from file_etl.files.copies import ArchiveCopies
from file_etl.files.folders import ELSEWHERE, Folders, is_marker, own_files, watches
from file_etl.files.watch import path_below, scan_with_own_stores
from file_etl.ledger import summaries, where
from file_etl.ledger.delivery import Delivery, identity_of
from file_etl.ledger.exports import ExportedFile
from file_etl.ledger.states import PENDING, State
from file_etl.outcome import progress
from file_etl.retention.policy import Candidate, Rule
from file_etl.retention.rules import read_rules
from file_etl.storage.store import Entry
from file_etl.storage.stores import Stores
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import mode_of
from file_etl.warehouse.warehouse import Warehouse

_OWN = "it belongs to the project"


class _Folder(NamedTuple):
    is_own: bool  # the project's
    watchers: list[tuple[Feed, str]]  # each feed that watches it, with its own name for it


class SweepableFiles:
    """Finds the files that the sweep's rules match, and knows which of them must be spared."""

    def __init__(
        self, config: Config, warehouse: Warehouse, stores: Stores, problems: list[str], dagster_folders: Iterable[str]
    ) -> None:
        self.config = config
        self.warehouse = warehouse
        self.ledger = ledger = warehouse.ledger
        self.stores = stores
        self.problems = problems
        self._real = functools.cache(real_folder)
        feeds = config.feeds.values()
        self.folders = {feed.name: Folders(config, feed, ledger) for feed in feeds}
        self.roots = [resolve(root, config.root).rstrip("/") for root in config.sweep.roots]
        for folders in self.folders.values():
            self.roots += [folders.feed.folder, *folders.archives, *folders.stages]
        self.roots += config.output_folders
        homes = [config.state_folder.as_posix(), *filter(None, [os.environ.get("DAGSTER_HOME"), *dagster_folders])]
        self.own = [self._real(path) for path in (*own_files(config), *homes)]
        self.taken = {feed.name: ledger.signatures(feed.name) for feed in feeds if feed.take == "copy"}
        needed = dict(self._needed())
        self.moved: dict[int, str] = {}  # where copies are now, which in a dry run the ledger does not say
        self._follow_moved_copies(needed.keys())
        self.copies = {self._key(copy.path): copy for copy in self._archive_copies()}
        self.spared = {os.path.normcase(path): _OWN for path in self.own}
        self.spared |= {
            self._key(path): "it is still to be sent" for _, file, path in self._exported() if not file.written_at
        }
        self.spared |= {self._key(location): why for location, why in self._listed_by_manifests()}
        for delivery in ledger.by_ids(needed):
            self.spared |= dict.fromkeys(map(self._key, self._locations_of(delivery)), needed[delivery.id])

    def candidates(self) -> list[Candidate]:
        """Returns a candidate for each pair of a file and a rule that matches it."""
        candidates = list(self.under_archive_days())
        for row in read_rules(self.warehouse.database, self.config.sweep.table):
            try:
                candidates += self.under(Rule.of(row))
            except (ValueError, OSError, Outage) as error:
                why = explained(error)
                self.problems.append(redacted(f"The rule for {row.pattern} in {row.file_path} was skipped: {why}."))
        return candidates

    def _key(self, location: str) -> str:
        """Returns a normalized path, which is the same for every path to the same file."""
        return os.path.normcase(f"{self._real(parent(location))}/{base_name(location)}")

    def _needed(self) -> Iterator[tuple[int, str]]:
        """Yields the id of each delivery whose files no rule may delete, with the reason."""
        ledger = self.ledger
        for delivery in ledger.select(where.in_state(*PENDING, State.FAILED)):
            yield delivery.id, "it failed" if delivery.state is State.FAILED else "it is under way"
        for feed in self.config.feeds.values():
            tables = [FeedTable(self.warehouse, feed.name, spec) for spec in feed.tables.values()]
            yield from mode_of(feed).needed_for_back_out(ledger, tables)

    def _locations_of(self, delivery: Delivery) -> list[str]:
        delivery = replace(delivery, archive=self.moved.get(delivery.id, delivery.archive))
        paths = [delivery.archive, delivery.marker_copy, *delivery.details.staged]
        if delivery.in_drop:
            paths += [file.source for file in delivery.sources]
        return [self.config.locate(path) for path in paths if path]

    def _archive_copies(self) -> Iterator[summaries.ArchiveCopy]:
        for copy in summaries.archive_copies(self.ledger):
            yield copy._replace(path=self.moved.get(copy.file_id) or self.config.locate(copy.path))

    def _follow_moved_copies(self, needed: Iterable[int]) -> None:
        """Locates and records moved archive copies, so that they are judged as archive copies, not as other files."""
        ids = set(needed)
        for copy in self._archive_copies():
            if copy.feed in self.folders and not self.folders[copy.feed].in_archive(copy.path):
                ids.add(copy.file_id)
        copies = {name: ArchiveCopies(folders, self.ledger, self.stores) for name, folders in self.folders.items()}
        for delivery in self.ledger.by_ids(ids):
            if delivery.feed in copies and delivery.archived_at and not delivery.swept_at:
                with contextlib.suppress(OSError, Outage):  # which the rule that reaches the folder reports
                    if location := copies[delivery.feed].find_in_archive(delivery):
                        self.moved[delivery.id] = location

    def under_archive_days(self) -> Iterator[Candidate]:
        """Yields a candidate for each archive copy whose feed or export sets `archive_days`."""
        for key, copy in self.copies.items():
            folders = self.folders.get(copy.feed)
            if folders is None or (days := folders.feed.archive_days) is None:
                continue
            if folders.in_archive(copy.path):
                rule, spared = f"archive_days of {copy.feed}", self.spared.get(key)
                yield Candidate(copy.path, copy.archived_at, days, rule, spared, copy.file_id)
            else:
                yield Candidate(copy.path, copy.archived_at, days, "", ELSEWHERE, copy.file_id)
        for export, file, path in self._exported():
            if export.archive_days is not None:
                is_own = is_below(self._real(parent(path)), self._real(export.archive_folder))
                since, spared = file.started_at.replace(tzinfo=UTC).timestamp(), self.spared.get(self._key(path))
                rule = f"archive_days of {export.name}"
                yield Candidate(path, since, export.archive_days, rule, spared if is_own else ELSEWHERE)

    def _exported(self) -> Iterator[tuple[Export, ExportedFile, str]]:
        """Yields each exported file that has an archive copy, with that copy's location."""
        for export in self.config.exports.values():
            for file in self.ledger.exports.with_archive_copies(export.name):
                yield export, file, self.config.locate(file.archive)

    def under(self, rule: Rule) -> list[Candidate]:
        """Returns a candidate for each file that the rule matches."""
        folder = resolve(rule.folder, self.config.root).rstrip("/")
        self._check_within_roots(folder)
        progress.info("looking at %s", folder)
        name = printable(f"the rule for {rule.pattern.text} in {rule.folder}")
        entries = self.stores.at(folder).walk(
            folder,
            wanted=rule.pattern.match,
            descend=lambda _: rule.subfolders,
            on_error=lambda _, error: self.problems.append(f"A folder was skipped: {explained(error)}"),
        )
        about = functools.cache(self._about_folder)
        return [self._candidate(entry, rule.days, name, about(parent(entry.location))) for entry in entries]

    def _check_within_roots(self, folder: str) -> None:
        roots = [root for root in self.roots if is_below(folder, root)]
        if not roots or ".." in folder.split("/"):
            raise ValueError("it lies outside the feeds' folders and sweep.roots")
        direct_ways = [os.path.normcase(self._real(root) + folder[len(root) :]) for root in roots]
        if os.path.normcase(self._real(folder)) not in direct_ways:
            raise ValueError("its path leads through a link")
        while is_url(folder) and len(folder) > max(map(len, roots)):
            if folder not in self.stores.at(folder).children(parent(folder), lambda _: False)[1]:
                raise ValueError("its folder is missing, or its path leads through a link")
            folder = parent(folder)

    def _about_folder(self, folder: str) -> _Folder:
        real, watchers = self._real(folder), []
        for feed in self.config.feeds.values():
            drop = self._real(feed.folder)
            own_name = feed.folder + real[len(drop) :]
            if is_below(real, drop) and watches(self.config, feed, own_name):
                watchers.append((feed, own_name))
        return _Folder(any(is_below(real, own) for own in self.own), watchers)

    def _candidate(self, entry: Entry, days: int, rule: str, folder: _Folder) -> Candidate:
        key = self._key(entry.location)
        spared = _OWN if folder.is_own else self.spared.get(key) or self._waiting_for(entry, folder)
        if copy := self.copies.get(key):
            return Candidate(copy.path, copy.archived_at, days, rule, spared, copy.file_id)
        since = entry.modified
        if self.config.sweep.age_by == "created":
            # Where the system has no creation time, the time of the last change is never earlier than it.
            since = max(since, entry.created or entry.changed or 0)
        return Candidate(entry.location, since, days, rule, spared, None, entry.signature)

    def _listed_by_manifests(self) -> Iterator[tuple[str, str]]:
        """Yields the location of each file that a waiting manifest lists, with the reason to spare it."""
        for feed in (feed for feed in self.config.feeds.values() if feed.manifest):
            for location in scan_with_own_stores(self.config, feed, self.ledger).listed:
                yield location, f"it is waiting for {feed.name}"

    def _waiting_for(self, entry: Entry, folder: _Folder) -> str | None:
        """Returns the reason to spare a file that a feed has yet to take, or None."""
        for feed, own_name in folder.watchers:
            identity = identity_of(feed.name, path_below(feed, f"{own_name}/{entry.name}"))
            is_taken = (identity, entry.signature) in self.taken.get(feed.name, ())
            if not is_taken and (feed.pattern.match(entry.name) or is_marker(feed, entry.name)):
                return f"it is waiting for {feed.name}"
        return None
