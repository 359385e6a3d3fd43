"""Tells once of each failed file, missed due time and lasting outage, and again when a late or held-up feed recovers.

After a notice that could not be sent, the next try waits: a minute at first, and up to an hour.
"""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

from file_etl.config import state_folder
from file_etl.config.keys import Config, Feed
from file_etl.config.layout import Record
from file_etl.ledger import where
from file_etl.ledger.delivery import digest
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import LateNotice
from file_etl.ledger.states import State
from file_etl.monitoring.lateness import lateness

OUTAGE_SECONDS = 60
FIRST_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_ANSWER_SECONDS = 20
_LISTED = 50


class _Notices(Record):
    """The state of a feed's notices. It is kept in a file, as the outage may be the database's."""

    held_up_since: float | None = None
    held_up_notified: bool = False
    unsent: str | None = None  # the title of the notice that could not be sent
    unsent_to: str = ""  # a digest of the URLs. Other ones are tried at once
    tries: int = 0
    next_try: float = 0


def _path(config: Config, feed: Feed) -> Path:
    return config.state_folder / "notices" / f"{feed.name}.json"


def _recall(config: Config, feed: Feed) -> _Notices:
    with contextlib.suppress(OSError, ValueError):
        return _Notices.from_json(_path(config, feed).read_text())
    return _Notices()


def unsent(config: Config, feed: Feed) -> list[str]:
    """Returns a line about the notice that could not be sent, if there is one."""
    if not feed.notify or not (title := _recall(config, feed).unsent):
        return []
    return [f'{feed.name}: the notice "{title}" could not be sent. It will be tried again. Check the URLs in notify.']


def notify(config: Config, feed: Feed, ledger: Ledger | None, held_up: list[str]) -> None:
    """Sends the notices that are due. Without a ledger, only an outage can be reported."""
    if not feed.notify:
        return
    sender = _Sender(feed, before := _recall(config, feed))
    sender.tell_of_outage(held_up)
    if ledger:
        sender.tell_of_failures(ledger)
        sender.tell_of_lateness(ledger)
        if not sender.has_unsent:  # it has been sent, or its cause has gone
            sender.notices = sender.notices.changed(unsent=None, tries=0, next_try=0)
    if sender.notices != before:
        with contextlib.suppress(OSError):
            state_folder.make(config.path)
            _path(config, feed).parent.mkdir(exist_ok=True)
            _path(config, feed).write_text(sender.notices.to_json())


class _Sender:
    def __init__(self, feed: Feed, notices: _Notices) -> None:
        self.feed = feed
        self.notices = notices
        self.has_unsent = False

    def tell_of_outage(self, problems: list[str]) -> None:
        notices, name = self.notices, self.feed.name
        if not problems:
            if not notices.held_up_notified or self._send(f"{name} is no longer held up", "It loads again.", good=True):
                self.notices = self.notices.changed(held_up_since=None, held_up_notified=False)
            return
        since = notices.held_up_since or time.time()
        self.notices = notices.changed(held_up_since=since)
        is_due = not notices.held_up_notified and time.time() - since >= OUTAGE_SECONDS
        if is_due and self._send(f"{name} is held up", "\n".join(problems[:_LISTED])):
            self.notices = self.notices.changed(held_up_notified=True)

    def tell_of_failures(self, ledger: Ledger) -> None:
        unnotified = where.of_feed(self.feed.name), where.in_state(State.FAILED), where.NOT_NOTIFIED
        while failed := ledger.select(*unnotified, limit=_LISTED):
            subject = failed[0].name if len(failed) == 1 else f"{len(failed)} files"
            reasons = "\n".join(delivery.reason or "" for delivery in failed)
            if not self._send(f"{subject} failed in {self.feed.name}", reasons):
                return
            ledger.update_all([delivery.id for delivery in failed], notified=True)

    def tell_of_lateness(self, ledger: Ledger) -> None:
        name = self.feed.name
        late, notified = lateness(ledger, self.feed), ledger.read_record(LateNotice, name).due
        if late and late.due != notified and self._send(f"{name} is late", late.message):
            ledger.write_record(LateNotice(due=late.due), name)
        if not late and notified and self._send(f"{name} is no longer late", "No file is overdue.", good=True):
            ledger.write_record(LateNotice(), name)

    def _send(self, title: str, body: str, good: bool = False) -> bool:
        """Sends a notice, unless the wait after a failed try is not over. Returns whether it was sent."""
        notices, urls = self.notices, digest(" ".join(self.feed.notify))[:8]
        if notices.unsent_to == urls and time.time() < notices.next_try:
            self.has_unsent = True
            return False
        if _deliver(self.feed.notify, f"file_etl: {title}", body, good):
            self.notices = notices.changed(unsent=None, tries=0, next_try=0)
            return True
        wait = min(FIRST_WAIT_SECONDS * 2 ** min(notices.tries, 10), _LONGEST_WAIT_SECONDS)
        self.notices = notices.changed(
            unsent=title, unsent_to=urls, tries=notices.tries + 1, next_try=time.time() + wait
        )
        self.has_unsent = True
        return False


def unusable(feed: Feed) -> list[int]:
    """Returns the positions, counted from 1, of the `notify` URLs that name no service. Nothing is sent."""
    return [place for place, url in enumerate(feed.notify, 1) if not _apprise().Apprise(url)]


def _apprise() -> Any:
    import apprise  # here, as it takes half a second to import, and most passes send nothing

    logging.getLogger("apprise").disabled = True  # it would log the URLs, which hold tokens
    return apprise


def _deliver(urls: list[str], title: str, body: str, good: bool) -> bool:
    """Sends a notice to every URL, and returns whether at least one service accepted it."""
    apprise = _apprise()
    kind = apprise.NotifyType.SUCCESS if good else apprise.NotifyType.FAILURE
    results = []
    for service in apprise.Apprise(list(urls)):
        # A service that answers after the time-out has still taken the notice, and would be sent it again.
        service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
        with contextlib.suppress(Exception):
            # Plain text, so that a file's name is never read as markup.
            results.append(apprise.Apprise(service).notify(body, title, kind, apprise.NotifyFormat.TEXT))
    return any(results)
