"""Decides whether a delivery stands, from the names and bytes of the feed's other deliveries."""

from file_etl.errors import BadFile
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D, outranked_by, outranks


class Clash(BadFile):
    """The file would be fine but for another that is loaded."""


def same_bytes(work: Work, delivery: Delivery) -> list[Delivery]:
    found = work.ledger.select(D.sha256 == delivery.sha256, order=[D.id])
    return [other for other in found if other.feed == delivery.feed and other.id != delivery.id]


def repeats(work: Work, delivery: Delivery) -> list[Delivery]:
    """The other deliveries with its name and its bytes."""
    return [other for other in same_bytes(work, delivery) if other.identity == delivery.identity]


def admit(work: Work, delivery: Delivery, revived: bool = False) -> str | None:
    """Returns why the delivery is a duplicate, or None if it stands. Raises Clash where only the user can say."""
    feed, copies = work.feed, same_bytes(work, delivery)
    twins = [other for other in copies if other.identity == delivery.identity]
    if not revived and (out := next((twin for twin in twins if twin.state == "backed_out"), None)):
        return f"It repeats {out.key}, which was backed out. To bring that back: file-etl reload {feed.name} {out.key}"
    for twin in reversed(twins):
        can_return = twin.state == "superseded" and not (twin.swept_at and feed.mode == "replace")
        if (twin.state == feed.applied or can_return) and not _other_between(work, twin, delivery):
            return f"It repeats {twin.key}."
    if feed.mode != "append" or not feed.tables:
        return None
    if feed.resent == "refuse":
        for other in work.ledger.select(
            D.identity == delivery.identity, D.state == "loaded", D.id != delivery.id, order=[D.id], limit=1
        ):
            raise Clash(
                f"{other.key} has the same name and other content. "
                "Set resent to replace if a re-sent file is a correction, "
                "or to append if it is the next export."
            )
    for other in copies:
        if other.state == "loaded" and other.row_count and not feed.allow_same_content:
            raise Clash(
                f"it has the same content as {other.key}. To load its rows again, set allow_same_content: true."
            )
    return None


def _other_between(work: Work, one: Delivery, other: Delivery) -> bool:
    """Whether a file has come between two repeats that the later one would have to undo."""
    feed = work.feed
    if feed.mode == "append" and feed.tables:
        return False
    low, high = sorted((one, other), key=lambda delivery: delivery.rank)
    rivals = [D.identity == one.identity] if feed.mode == "append" else []  # for the same staged name
    return (
        work.ledger.newest(
            feed.name, ("archived", "staged", "loaded", "superseded"), outranks(low), outranked_by(high), *rivals
        )
        is not None
    )
