"""Decides whether a delivery stands, from the names and bytes of the feed's other deliveries."""

from collections.abc import Sequence
from dataclasses import replace

from file_etl.errors import BadFile
from file_etl.ledger.concerned import in_slot
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import D, in_order, newer_than, older_than
from file_etl.ledger.plan import Event, Fact
from file_etl.ledger.states import STANDING, State
from file_etl.steps import former_feeds
from file_etl.steps.feeds import LockedFeed


class Clash(BadFile):
    """The file would be fine but for another that is loaded."""


def admit(locked: LockedFeed, deliveries: Sequence[Delivery], brought_back: bool = False) -> list[Fact]:
    """The facts about one delivery, or about the repeats of one file. Raises Clash where only the user can say."""
    facts: list[Fact] = []
    admitted: dict[int, Delivery] = {}
    for delivery in deliveries:
        of_any_feed = [admitted.get(other.id, other) for other in locked.ledger.same_bytes(delivery)]
        same_bytes = [other for other in of_any_feed if other.feed == delivery.feed]
        if why := _why_duplicate(locked, delivery, same_bytes, brought_back):
            facts.append(Fact(Event.REPEATED, delivery, why))
            continue
        if clash := locked.mode.clash(locked.ledger, delivery, same_bytes):
            raise Clash(clash)
        former_feeds.refuse_same_bytes(locked, delivery, of_any_feed)
        ruled = replace(delivery, resent=locked.mode.resent_rule(delivery))
        facts += [Fact(Event.READ, ruled), *_corrections_of(locked, ruled)]
        admitted[delivery.id] = replace(delivery, state=locked.mode.applied)
    return facts


def _why_duplicate(
    locked: LockedFeed, delivery: Delivery, same_bytes: list[Delivery], brought_back: bool
) -> str | None:
    twins = [other for other in same_bytes if other.identity == delivery.identity]
    out = next((twin for twin in twins if twin.state is State.BACKED_OUT), None)
    if out and not brought_back:
        return f"It repeats {out.key}, which was backed out. To bring that back: {out.command('reload')}"
    for twin in reversed(twins):
        if locked.mode.makes_repeat_needless(twin) and not _is_overwritten_between(locked, twin, delivery):
            return f"It repeats {twin.key}."
    return None


def _is_overwritten_between(locked: LockedFeed, one: Delivery, other: Delivery) -> bool:
    """Whether a file has come between two repeats that the later one would have to undo."""
    rivals = locked.mode.overwritten_by(one)
    if rivals is None:
        return False
    first, last = in_order([one, other])
    between = in_slot(rivals), newer_than(first), older_than(last)
    return locked.ledger.newest(one.feed, (State.ARCHIVED, *STANDING), *between) is not None


def _corrections_of(locked: LockedFeed, late: Delivery) -> list[Fact]:
    """A later file of its name may have been loaded while this one had failed, and so have needed no rule till now."""
    if late.resent != "replace":
        return []
    undecided = D.identity == late.identity, D.resent == "refuse", D.state == State.LOADED, newer_than(late)
    return [Fact(Event.REINSTATED, replace(newer, resent="replace")) for newer in locked.ledger.select(*undecided)]
