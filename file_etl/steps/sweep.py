"""Gathers the facts for a sweep, and carries its plan out."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from typing import Any

import sqlalchemy as sa

from file_etl.config import Config, resolve
from file_etl.errors import Outage, printable, redacted
from file_etl.steps import watch
from file_etl.steps.delete import Verdict, delete, settle_deletions
from file_etl.steps.sweep_policy import Candidate, Rule, plan_sweep
from file_etl.steps.work import Stores, lock_feeds, progress, told
from file_etl.storage import Entry, is_below, is_url, parent
from file_etl.warehouse.connect import connect
from file_etl.warehouse.ledger import D, Ledger, outranked_by
from file_etl.warehouse.rules import read_rules


def sweep(
    config: Config,
    problems: list[str],
    run_id: str | None = None,
    dry_run: bool = False,
    as_of: date | None = None,
    dagster_folders: Iterable[str] = (),
) -> list[Verdict]:
    moment = datetime.combine(as_of, datetime.now().time()).timestamp() if as_of else time.time()
    with connect(config) as database, contextlib.closing(Stores(config, config.feeds.values())) as stores:
        ledger = Ledger(database, run_id)
        # With every feed held, no file can come to be needed between the plan and its application.
        lock_feeds(database, list(config.feeds.values()))
        database.lock("the sweep")
        settle_deletions(config, ledger, stores, ["", *config.feeds])
        facts = _Facts(config, ledger, stores, problems, dagster_folders)
        candidates = list(facts.archive_copies())
        for row in read_rules(database, config.sweep.table):
            try:
                candidates += facts.under(Rule.of(row))
            except (ValueError, OSError, Outage) as error:
                why = told(error) if isinstance(error, OSError) else error
                problems.append(redacted(f"The rule for {row.pattern} in {row.file_path} was skipped: {why}."))
        plan = plan_sweep(candidates, moment)
        return plan if dry_run else delete(config, ledger, stores, plan, problems)


class _Facts:
    def __init__(
        self, config: Config, ledger: Ledger, stores: Stores, problems: list[str], dagster_folders: Iterable[str]
    ) -> None:
        self.config, self.ledger, self.stores, self.problems = config, ledger, stores, problems
        self._real_folder = functools.cache(
            lambda folder: folder if is_url(folder) else os.path.realpath(folder + "/").replace(os.sep, "/").rstrip("/")
        )
        feeds = config.feeds.values()
        self.roots = [resolve(root, config.root).rstrip("/") for root in config.sweep.roots]
        self.roots += [folder for feed in feeds for folder in (feed.folder, *feed.output_folders)]
        self.drop_folders = [(feed, self._real_folder(feed.folder)) for feed in feeds]
        homes = [config.state_folder.as_posix(), *filter(None, [os.environ.get("DAGSTER_HOME"), *dagster_folders])]
        self.own = [self._real_folder(path) for path in (*watch.own_files(config), *homes)]
        self.spared = {os.path.normcase(path): "it belongs to the project" for path in self.own}
        self.taken = {feed.name: ledger.signatures(feed.name) for feed in feeds if feed.take == "copy"}
        columns = D.id, D.feed, D.archive, D.archived_at
        rows = ledger.database.rows(sa.select(*columns).where(D.archived_at.is_not(None), D.swept_at.is_(None)))
        self.archived: dict[str, Any] = {self._key(config.locate(row.archive)): row for row in rows}
        self._spare_deliveries()

    def _key(self, location: str) -> str:
        """The same for every way to the same file."""
        folder, _, name = location.rpartition("/")
        return os.path.normcase(f"{self._real_folder(folder)}/{name}")

    def _spare_deliveries(self) -> None:
        ledger, feeds = self.ledger, self.config.feeds
        needed = [
            (d, "it failed" if d.state == "failed" else "it is under way")
            for d in ledger.select(D.state.in_(("found", "archived", "failed")))
        ]
        for feed in feeds.values():
            needed += [(d, "it is under way") for d in ledger.in_states(feed.name, ["staged"] if feed.tables else [])]
            if feed.mode == "replace" and (current := ledger.newest(feed.name, [feed.applied])):
                needed.append((current, f"it is the current file of {feed.name}"))
                if previous := ledger.newest(
                    feed.name, ["superseded"], outranked_by(current), D.sha256 != current.sha256
                ):
                    needed.append((previous, f"a back-out of {feed.name} would bring it back"))
        for delivery, why in needed:
            sources = [delivery.exact_source] if delivery.in_drop else []
            for path in filter(None, (delivery.archive, *sources, *delivery.more.get("staged", ()))):
                self.spared[self._key(self.config.locate(path))] = why

    def archive_copies(self) -> Iterator[Candidate]:
        for key, row in self.archived.items():
            feed = self.config.feeds.get(row.feed)
            if feed and feed.archive_days is not None:
                since = row.archived_at.replace(tzinfo=UTC).timestamp()
                yield Candidate(
                    self.config.locate(row.archive),
                    since,
                    feed.archive_days,
                    f"archive_days of {feed.name}",
                    self.spared.get(key),
                    row.id,
                )

    def under(self, rule: Rule) -> list[Candidate]:
        folder = resolve(rule.folder, self.config.root).rstrip("/")
        roots = [root for root in self.roots if is_below(folder, root)]
        if not roots or ".." in folder.split("/"):
            raise ValueError("it lies outside the feeds' folders and sweep.roots")
        if not any(
            os.path.normcase(self._real_folder(root) + folder[len(root) :])
            == os.path.normcase(self._real_folder(folder))
            for root in roots
        ):
            raise ValueError("its path leads through a link")
        if is_url(folder):
            self._refuse_remote_links(folder, max(roots, key=len))
        progress.info("looking at %s", folder)
        name = printable(f"the rule for {rule.pattern.text} in {rule.folder}")
        entries = self.stores.at(folder).walk(
            folder,
            rule.pattern.match,
            lambda _: rule.subfolders,
            lambda _, error: self.problems.append(f"A folder was skipped: {told(error)}"),
        )
        in_folder = functools.cache(self._about_folder)
        return [self._candidate(entry, rule.days, name, *in_folder(parent(entry.location))) for entry in entries]

    def _refuse_remote_links(self, folder: str, root: str) -> None:
        while len(folder) > len(root):
            if folder not in self.stores.at(folder).children(parent(folder), lambda _: False)[1]:
                raise ValueError("its folder is missing, or its path leads through a link")
            folder = parent(folder)

    def _about_folder(self, folder: str) -> tuple[bool, list[tuple[Any, str]]]:
        """Whether it is the project's own, and the feeds that watch it, each with its own name for it."""
        real = self._real_folder(folder)
        seen_by = [(feed, feed.folder + real[len(drop) :]) for feed, drop in self.drop_folders if is_below(real, drop)]
        return any(is_below(real, own) for own in self.own), [
            (feed, own) for feed, own in seen_by if watch.watches(self.config, feed, own)
        ]

    def _candidate(
        self, entry: Entry, days: int, rule: str, is_own: bool, watchers: list[tuple[Any, str]]
    ) -> Candidate:
        key = self._key(entry.location)
        spared = "it belongs to the project" if is_own else self.spared.get(key)
        for feed, folder in watchers:
            taken = (watch.identity_of(feed, f"{folder}/{entry.name}"), entry.signature) in self.taken.get(
                feed.name, ()
            )
            if not taken and (feed.pattern.match(entry.name) or watch.is_marker(feed, entry.name)):
                spared = spared or f"it is waiting for {feed.name}"
        if row := self.archived.get(key):
            return Candidate(
                self.config.locate(row.archive),
                row.archived_at.replace(tzinfo=UTC).timestamp(),
                days,
                rule,
                spared,
                row.id,
            )
        # Where the system has no creation time, the time of the last change is never earlier than it.
        since = (
            entry.modified
            if self.config.sweep.age_by == "modified"
            else max(entry.modified, entry.created or entry.changed or 0)
        )
        return Candidate(entry.location, since, days, rule, spared, None, entry.signature)
