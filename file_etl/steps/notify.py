"""Tells once of each failed or late file, and of an outage that lasts. An unsent notice is tried again."""

import contextlib
import logging
import time

import sqlalchemy as sa

from file_etl.config.keys import Config, Feed
from file_etl.config.layout import Record
from file_etl.ledger.ledger import D, Ledger
from file_etl.ledger.records import LateNotice
from file_etl.ledger.states import State
from file_etl.steps.late import lateness

OUTAGE_SECONDS = 60
_LISTED = 50


def _send(feed: Feed, title: str, body: str) -> bool:
    import apprise  # here, as it takes half a second to import, and most passes send nothing

    logging.getLogger("apprise").disabled = True  # it would log the URLs, which hold tokens
    with contextlib.suppress(Exception):
        services = apprise.Apprise(list(feed.notify))
        # Plain text, so that a file's name is never read as markup. One service that works is enough.
        results = [
            apprise.Apprise(service).notify(body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT)
            for service in services
        ]
        return any(results)
    return False


def notify(ledger: Ledger, feed: Feed) -> list[str]:
    """Returns a line about each notice that could not be sent."""
    if not feed.notify:
        return []
    unsent = []
    if not _notify_of_failures(ledger, feed):
        unsent.append("failed files")
    if not _notify_of_lateness(ledger, feed):
        unsent.append("a late file")
    return [f"{feed.name}: the notice of {what} could not be sent. It will be tried again." for what in unsent]


def _notify_of_failures(ledger: Ledger, feed: Feed) -> bool:
    unnotified = D.feed == feed.name, D.state == State.FAILED, D.notified == sa.false()
    while failed := ledger.select(*unnotified, limit=_LISTED):
        subject = failed[0].name if len(failed) == 1 else f"{len(failed)} files"
        reasons = "\n".join(delivery.reason or "" for delivery in failed)
        if not _send(feed, f"file_etl: {subject} failed in {feed.name}", reasons):
            return False
        ledger.update_all([delivery.id for delivery in failed], notified=True)
    return True


def _notify_of_lateness(ledger: Ledger, feed: Feed) -> bool:
    late = lateness(ledger, feed)
    if not late or ledger.recall(LateNotice, feed.name).due == late.due:
        return True
    if not _send(feed, f"file_etl: {feed.name} is late", late.message):
        return False
    ledger.remember(LateNotice(due=late.due), feed.name)
    return True


class _OutageNote(Record):
    since: float
    notified: bool = False


def note_outage(config: Config, feed: Feed, problems: list[str]) -> None:
    """Call it after every pass. The note is a file, as the outage may be the database's."""
    path = config.state_folder / "outages" / f"{feed.name}.json"
    with contextlib.suppress(OSError):
        if not problems or not feed.notify:
            path.unlink(missing_ok=True)
            return
        note = _OutageNote(since=time.time())
        with contextlib.suppress(FileNotFoundError, ValueError):
            note = _OutageNote.from_json(path.read_text())
        if not note.notified and time.time() - note.since >= OUTAGE_SECONDS:
            sent = _send(feed, f"file_etl: {feed.name} is held up", "\n".join(problems[:_LISTED]))
            note = note.changed(notified=sent)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(note.to_json())
