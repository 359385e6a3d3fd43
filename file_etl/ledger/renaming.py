"""Moves a feed's deliveries and records to its new name."""

import sqlalchemy as sa

from file_etl.db.statements import chunks
from file_etl.ledger import schema
from file_etl.ledger.delivery import Delivery, identity_of
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.outbox import OF_FEEDS
from file_etl.ledger.records import (
    Compared,
    Differences,
    FailedReloads,
    FeedRecord,
    FormerNames,
    LateNotice,
    NeedsSeen,
    PassProblems,
    Sightings,
    Staging,
    Swaps,
    Withheld,
)
from file_etl.ledger.schema import D


def rename_feed(ledger: Ledger, old: str, new: str) -> int:
    """Moves a feed's deliveries and records to a new name, and returns the number of deliveries."""
    with ledger.database.transaction():
        _move_records(ledger, old, new)
        for outgoing in ledger.outbox.of(old, OF_FEEDS):
            ledger.outbox.update(outgoing, owner=new)
        return _move_deliveries(ledger, old, new)


def _move_deliveries(ledger: Ledger, old: str, new: str) -> int:
    database = ledger.database
    ids = [file_id for (file_id,) in database.rows(sa.select(D.id).where(D.feed == old))]
    for chunk in chunks(ids):
        for delivery in ledger.by_ids(chunk):
            reason = delivery.reason and delivery.reason.replace(f"file-etl reload {old} ", f"file-etl reload {new} ")
            ledger.update(delivery, feed=new, identity=_identity_under(new, delivery), reason=reason, reported=False)
        ledger.add_events(chunk, "renamed", f"Its feed was {old}.")
    database.execute(schema.deletions.update().where(schema.deletions.c.feed == old).values(feed=new))
    return len(ids)


def _identity_under(new: str, delivery: Delivery) -> str:
    """Returns a delivery's identity under the feed's new name.

    The drop folder is not recorded, so this finds the one suffix of the source path that gives the old identity.
    """
    parts = delivery.exact_source.split("/")
    ends = ("/".join(parts[-count:]) for count in range(1, len(parts) + 1))
    path = next((end for end in ends if identity_of(delivery.feed, end) == delivery.identity), parts[-1])
    return identity_of(new, path)


def _move_records(ledger: Ledger, old: str, new: str) -> None:
    names = [*ledger.read_record(FormerNames, new).names, *ledger.read_record(FormerNames, old).names, old]
    ledger.write_record(Withheld(), new)
    ledger.write_record(FormerNames(names=list(dict.fromkeys(names))), new)
    moved: list[type[FeedRecord]] = [Staging, Swaps, LateNotice, Differences, FailedReloads]
    for kind in moved:
        ledger.write_record(ledger.read_record(kind, old), new)
    dropped: list[type[FeedRecord]] = [FormerNames, NeedsSeen, Sightings, PassProblems, Compared, Withheld]
    for kind in moved + dropped:
        ledger.write_record(kind(), old)
