"""Finds the delivery that a user means by a name or a partition key."""

import sqlalchemy as sa

from file_etl.errors import Refused, printable, quoted
from file_etl.patterns import plain
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import WITHDRAWN, Delivery, id_in
from file_etl.warehouse.ledger import D


def named(work: Work, text: str) -> list[Delivery]:
    """Oldest first. A key fits one delivery; a name, or a path below the drop folder, may fit several."""
    feed, ledger = work.feed, work.ledger
    by_key = [
        d for d in ledger.by_ids([id_in(text) or 0]) if d.feed == feed.name and d.key == text and d.state != WITHDRAWN
    ]
    if by_key:
        return by_key
    wanted = "/" + plain(printable(text).replace("\\\\", "/"))
    rows = work.database.rows(sa.select(D.id, D.source).where(D.feed == feed.name, D.state != WITHDRAWN))
    if found := ledger.by_ids(file_id for file_id, source in rows if ("/" + plain(source)).endswith(wanted)):
        return found
    raise Refused(f"{feed.name} has no file {quoted(text)}. To list its files: file-etl status {feed.name}")


def only(text: str, candidates: list[Delivery]) -> Delivery:
    """Repeats of one file are one choice."""
    if len({(delivery.identity, delivery.sha256) for delivery in candidates}) > 1:
        keys = "\n".join(f"  {d.key}  {d.state}, found {d.facts.now:%Y-%m-%d %H:%M}" for d in candidates[-50:])
        raise Refused(f"{quoted(text)} fits several files. Nothing was changed. Name one by its key:\n{keys}")
    return candidates[-1]
