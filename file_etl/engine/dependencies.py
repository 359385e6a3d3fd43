"""Which of a feed's files wait for another: for the feeds that it needs, or behind a file that has failed."""

import contextlib
from datetime import timedelta

from file_etl.config import order
from file_etl.config.keys import Config, Feed
from file_etl.db import connect
from file_etl.engine.context import FeedContext
from file_etl.errors import FileEtlError, printable
from file_etl.files import watch
from file_etl.ledger import summaries, where
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.records import NeedsSeen, PassProblems
from file_etl.ledger.states import PENDING, STANDING, State
from file_etl.ledger.where import newer_than, older_than
from file_etl.warehouse.parents import parent_tables

_SAME_DROP = timedelta(minutes=1)  # files that come within it are taken to belong together
WAITS_BEHIND = "It waits behind "


def waits_for(feed: Feed) -> tuple[str, str]:
    """Returns the two ways in which the reason of a file starts, if it waits for this feed."""
    return f"It waits for {feed.name} ", f"It waits for {feed.name}, which "


class DependencyGate:
    """Decides whether a feed's files must wait for another feed, or behind a failed file."""

    def __init__(self, context: FeedContext) -> None:
        self.context = context
        self.ledger = context.ledger
        self.feed = context.feed
        self.needs = _needs(context)

    def why_all_wait(self, first: Delivery) -> str | None:
        """Returns why all of the feed's pending files must wait, or None.

        They wait while a needed feed has yet to load a file that came before `first`, or at about the same time.
        """
        for other in self.needs:
            came_with_it = where.found_before(first.found_at + _SAME_DROP + timedelta(seconds=other.settle))
            if pending := self.ledger.newest(other.name, PENDING, came_with_it):
                return f"{self._waiting_for(other)}to load {pending.name}."
            if name := self._in_drop_folder(other, (now() - first.found_at - _SAME_DROP).total_seconds()):
                return f"{self._waiting_for(other)}to load {name}."
        return None

    def _waiting_for(self, other: Feed) -> str:
        """Returns the start of a reason, with what keeps the other feed from loading if that is known."""
        plainly, with_cause = waits_for(other)
        if not other.enabled:
            return f"{with_cause}is paused, "
        if other.on_failure == "hold" and self.ledger.newest(other.name, [State.FAILED]):
            return f"{with_cause}has a failed file, "
        return f"{with_cause}is held up, " if self.ledger.read_record(PassProblems, other.name).problems else plainly

    def _in_drop_folder(self, other: Feed, for_seconds: float) -> str | None:
        """Returns the name of a file in the other feed's drop folder that is ready, or settling for `for_seconds`.

        If that feed's config has a mistake, returns a phrase that says so.
        """
        if other.mistake:
            return "its files, once its config is mended"
        scan = watch.scan_with_own_stores(self.context.config, other, self.ledger)
        settling = [file.entry for file in scan.waiting if for_seconds <= file.seconds < other.settle]
        for entry in (*(arrival.entry for arrival in scan.ready), *settling):
            return printable(entry.name)
        return None

    def why_blocked(self, delivery: Delivery) -> str | None:
        """Returns why an older failed file blocks the delivery under `on_failure: hold`, or None."""
        if self.feed.on_failure != "hold":
            return None
        for failed in self.ledger.in_states(self.feed.name, [State.FAILED], older_than(delivery)):
            if not self._is_corrected(failed, delivery):
                return f"{WAITS_BEHIND}{failed.key}, until that is reloaded or backed out."
        return None

    def _is_corrected(self, failed: Delivery, by: Delivery) -> bool:
        """Returns whether `by`, or a newer standing file, corrects the failed file by having the same name.

        That needs a date in the name, or `resent: replace`. Otherwise the newer file may be the next export.
        """
        if not failed.file_date and self.feed.resent != "replace":
            return False
        same_name = where.named_like(failed), newer_than(failed)
        return by.identity == failed.identity or bool(self.ledger.newest(self.feed.name, STANDING, *same_name))

    # Trying again

    def worth_retrying(self) -> tuple[list[Delivery], NeedsSeen]:
        """Returns the failed files to retry, and the current fingerprint of the needed feeds' loads.

        A file is retried if it lacked a referenced row, and a needed feed has changed since the last try.
        """
        seen = self.ledger.read_record(NeedsSeen, self.feed.name) if self.needs else NeedsSeen()
        if not self.needs or (current := self._needs_now()) == seen:
            return [], seen
        failed = self.ledger.in_states(self.feed.name, [State.FAILED])
        return [d for d in failed if d.details.failure and d.details.failure.lacks_reference], current

    def _needs_now(self) -> NeedsSeen:
        return NeedsSeen(fingerprint=summaries.loads_fingerprint(self.ledger, [other.name for other in self.needs]))


def _needs(context: FeedContext) -> list[Feed]:
    """Returns the feeds that this feed depends on.

    Other feeds' foreign keys matter only to detect a cycle, so they are fetched only if this feed has a dependency.
    """
    config, name = context.config, context.feed.name
    if len(config.feeds) < 2 or not order.needs_of(config.feeds, parent_tables(context.database, [context.feed]))[name]:
        return []
    needs = order.needs_of(config.feeds, parent_tables(context.database, config.feeds.values()))
    return [config.feeds[other] for other in needs[name]]


def needs_in(config: Config) -> order.Needs:
    """Returns the dependencies of every feed. Foreign keys and views count only if the database can be reached."""
    parents: list[tuple[str, str]] = []
    if sum(bool(feed.tables) for feed in config.feeds.values()) > 1:
        with contextlib.suppress(FileEtlError), connect(config, wait=False, read_only=True) as database:
            parents = parent_tables(database, config.feeds.values())
    return order.needs_of(config.feeds, parents)
