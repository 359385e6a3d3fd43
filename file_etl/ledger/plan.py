"""The one rule: a table is its starting rows plus its standing deliveries, applied in order.

Nothing here does I/O.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Failure
from file_etl.ledger.states import STANDING, State


class Slot(NamedTuple):
    """The deliveries that can displace each other: all of a feed, or those of one name."""

    feed: str
    identity: str | None = None


class Precedence(Protocol):
    """What the plan asks of a mode."""

    def slot(self, delivery: Delivery) -> Slot | None: ...

    def displaces(self, delivery: Delivery) -> bool:
        """Whether a delivery takes the place of all older deliveries in its slot."""


class Event(Enum):
    READ = auto()  # it stands, and today's config is to read it: it is new, reloaded or brought back
    REINSTATED = auto()  # it stands, as it was read before
    PASSED_OVER = auto()  # it would stand, but its archive copy is gone
    REPEATED = auto()  # it is a duplicate
    PROMOTED = auto()  # it was a duplicate, and now stands, as another file has come between it and its twin
    REFUSED = auto()
    BACKED_OUT = auto()


@dataclass(frozen=True)
class Fact:
    """Something that has happened to a delivery."""

    event: Event
    delivery: Delivery
    reason: str | None = None
    failure: Failure | None = None
    brings_back: bool = False  # so it stands although it, or a twin, was backed out

    @property
    def stands(self) -> bool:
        return self.event in (Event.READ, Event.REINSTATED, Event.PROMOTED)


@dataclass
class Plan:
    """The difference between what is in effect and what should be. Each list is in the order of the deliveries."""

    facts: dict[int, Fact]  # by the delivery's id
    take_out: list[Delivery] = field(default_factory=list)
    put_in: list[Delivery] = field(default_factory=list)  # with those that are in effect, and are to be read again
    supersede: list[tuple[Delivery, Delivery]] = field(default_factory=list)  # each with the one that displaces it

    def reads_afresh(self, delivery: Delivery) -> bool:
        """Whether a delivery is read by the current config. Otherwise its last load is replayed."""
        fact = self.facts.get(delivery.id)
        return delivery.settings is None or (fact is not None and fact.event in (Event.READ, Event.PROMOTED))

    def concerned_by(self, event: Event) -> list[Delivery]:
        return [fact.delivery for fact in self.facts.values() if fact.event is event]

    @property
    def demoted(self) -> list[Delivery]:
        """The standing deliveries that become duplicates."""
        return [delivery for delivery in self.concerned_by(Event.REPEATED) if delivery.state in STANDING]

    @property
    def returning(self) -> list[Delivery]:
        """The deliveries that come back from the archive, although nobody asked for them."""
        asked = {file_id for file_id, fact in self.facts.items() if fact.event is Event.READ}
        return [delivery for delivery in self.put_in if delivery.id not in asked]


def plan(deliveries: Iterable[Delivery], facts: Sequence[Fact], mode: Precedence) -> Plan:
    """Returns the plan that the facts call for. `deliveries` are all others that they may affect, as stored."""
    result = Plan({fact.delivery.id: fact for fact in facts})
    concerned = {delivery.id: delivery for delivery in deliveries}
    concerned |= {fact.delivery.id: fact.delivery for fact in facts}
    ordered = sorted(concerned.values(), key=lambda delivery: delivery.rank)
    standing = [delivery for delivery in ordered if _stands(delivery, result.facts.get(delivery.id))]
    displaced_by = _displaced(standing, mode)
    due = {delivery.id for delivery in standing} - displaced_by.keys()

    for delivery in ordered:
        fact = result.facts.get(delivery.id)
        is_read = fact is not None and fact.event is Event.READ
        if delivery.in_effect and delivery.id not in due:
            result.take_out.append(delivery)
        if delivery.id in due and (is_read or not delivery.in_effect):
            result.put_in.append(delivery)
        if delivery.id in displaced_by and (fact or delivery.state is not State.SUPERSEDED):
            result.supersede.append((delivery, displaced_by[delivery.id]))
    return result


def _stands(delivery: Delivery, fact: Fact | None) -> bool:
    if fact:
        return fact.stands
    return delivery.state in STANDING and not delivery.passed_over


def _displaced(standing: Sequence[Delivery], mode: Precedence) -> dict[int, Delivery]:
    """Maps each displaced delivery's id to the newest delivery that displaces it."""
    holders: dict[Slot, Delivery] = {}
    displaced_by = {}
    for delivery in reversed(standing):
        slot = mode.slot(delivery)
        if slot is None:
            continue
        if slot in holders:
            displaced_by[delivery.id] = holders[slot]
        elif mode.displaces(delivery):
            holders[slot] = delivery
    return displaced_by
