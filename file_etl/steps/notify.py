"""Tells once of each failed or late file, and of an outage that lasts. An unsent notice is tried again."""

import contextlib
import json
import logging
import time

import sqlalchemy as sa

from file_etl.config import Config, Feed
from file_etl.steps.late import lateness
from file_etl.steps.work import Work
from file_etl.warehouse.ledger import D, get_mark, set_mark

OUTAGE_SECONDS = 60
_LISTED = 50


def _send(feed: Feed, title: str, body: str) -> bool:
    import apprise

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


def notify(work: Work) -> list[str]:
    """Returns a line about each notice that could not be sent."""
    feed, ledger, unsent = work.feed, work.ledger, []
    if not feed.notify:
        return []
    if failed := ledger.select(D.feed == feed.name, D.state == "failed", D.told == sa.false(), limit=_LISTED):
        title = f"file_etl: {failed[0].name if len(failed) == 1 else f'{len(failed)} files'} failed in {feed.name}"
        if _send(feed, title, "\n".join(delivery.reason or "" for delivery in failed)):
            ledger.update_all([delivery.id for delivery in failed], told=True)
            return notify(work)
        unsent.append("failed files")
    if (late := lateness(ledger, feed)) and get_mark(work.database, f"late {feed.name}") != late[0]:
        if _send(feed, f"file_etl: {feed.name} is late", late[1]):
            set_mark(work.database, f"late {feed.name}", late[0])
        else:
            unsent.append("a late file")
    return [f"{feed.name}: the notice of {what} could not be sent. It will be tried again." for what in unsent]


def note_outage(config: Config, feed: Feed, problems: list[str]) -> None:
    """Call it after every pass. The note is a file, as the outage may be the database's."""
    path = config.state_folder / "outages" / f"{feed.name}.json"
    with contextlib.suppress(OSError):
        if not problems or not feed.notify:
            path.unlink(missing_ok=True)
            return
        note = {"since": time.time(), "told": False}
        with contextlib.suppress(FileNotFoundError, ValueError):
            note = json.loads(path.read_text())
        if not note["told"] and time.time() - note["since"] >= OUTAGE_SECONDS:
            note["told"] = _send(feed, f"file_etl: {feed.name} is held up", "\n".join(problems[:_LISTED]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(note))
