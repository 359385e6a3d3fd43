"""The record of deleted files. An intent is committed before each deletion, so that a kill loses no record."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.ledger import privacy
from file_etl.ledger.delivery import now
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.schema import D, deletions

_UNDER_WAY = deletions.c.deleted_at.is_(None)


class Intent(NamedTuple):
    """A file that is about to be deleted. The fields are columns of file_etl_deletions."""

    path: str
    size: int
    reason: str
    file_id: int | None  # of the delivery whose archive copy it is


def add_intents(ledger: Ledger, intents: Sequence[Intent], feed: str) -> None:
    if intents:
        with ledger.database.transaction():
            rows = [intent._asdict() for intent in intents]
            ledger.database.execute(deletions.insert().values(feed=feed, run_id=ledger.run_id), rows)


def open_intents(ledger: Ledger, feeds: Iterable[str]) -> dict[int, Intent]:
    """Returns the unfinished deletions of some feeds, by the deletion's id."""
    feeds, columns = list(feeds), [deletions.c[name] for name in Intent._fields]
    of_feeds = deletions.c.feed.in_(feeds) | sa.exists().where(D.id == deletions.c.file_id, D.feed.in_(feeds))
    rows = ledger.database.rows(sa.select(deletions.c.id, *columns).where(_UNDER_WAY, of_feeds))
    return {key: Intent(*values) for key, *values in rows}


def close_intents(ledger: Ledger, deleted: dict[int, Intent], abandoned: Sequence[int]) -> None:
    """Records the deletions that took place, marks their deliveries as swept, and drops the other intents."""
    database, swept = ledger.database, {intent.file_id: intent.reason for intent in deleted.values() if intent.file_id}
    with database.transaction():
        database.execute(deletions.update().where(deletions.c.id.in_(deleted)).values(deleted_at=now()))
        database.execute(deletions.delete().where(deletions.c.id.in_(abandoned), _UNDER_WAY))
        ledger.update_all(swept, swept_at=now(), reported=False)
        for file_id, reason in swept.items():
            ledger.add_events([file_id], "swept", reason)
        ledger.exports.mark_swept([intent.path for intent in deleted.values() if not intent.file_id])
        privacy.forget_first_rows(ledger, swept)
