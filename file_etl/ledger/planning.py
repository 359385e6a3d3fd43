"""Fetches just the deliveries that a plan needs, so that its cost does not grow with a feed's history."""

from collections.abc import Sequence
from typing import Protocol

import sqlalchemy as sa

from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.plan import Fact, Plan, Precedence, Slot, plan
from file_etl.ledger.repeats import RepeatRules, repeat_facts
from file_etl.ledger.schema import D
from file_etl.ledger.states import STANDING, State
from file_etl.ledger.where import Condition, in_slot, newer_than, older_than


class StoredPrecedence(Precedence, RepeatRules, Protocol):
    @property
    def applied(self) -> State:
        """The state of a delivery that is in effect."""

    @property
    def displacing(self) -> Condition:
        """`displaces`, as a condition on the ledger."""


def plan_for(
    ledger: Ledger, mode: StoredPrecedence, facts: Sequence[Fact], also_judge: Sequence[Delivery] = ()
) -> Plan:
    """Fetches the affected deliveries, and returns the plan for the facts and for the deliveries in `also_judge`."""
    facts = list(with_repeats(ledger, mode, facts, also_judge).values())
    facts_by_slot: dict[Slot | None, list[Fact]] = {mode.slot(delivery): [] for delivery in also_judge}
    for fact in facts:
        facts_by_slot.setdefault(mode.slot(fact.delivery), []).append(fact)
    concerned = list(also_judge)
    for slot, own_facts in facts_by_slot.items():
        has_no_other = slot and slot.identity and own_facts and ledger.is_known_unique(own_facts[0].delivery)
        if slot and not has_no_other:
            concerned += _concerned_in(ledger, mode, slot, own_facts)
    return plan(concerned, facts, mode)


def with_repeats(
    ledger: Ledger, mode: RepeatRules, facts: Sequence[Fact], also_judge: Sequence[Delivery] = ()
) -> dict[int, Fact]:
    """Returns the final fact for each delivery by id: the given facts, and what follows from them for duplicates."""
    by_id = {fact.delivery.id: fact for fact in facts}
    duplicates = [delivery for delivery in also_judge if delivery.state is State.DUPLICATE]
    if around := _around_twins(ledger, mode, [*duplicates, *(fact.delivery for fact in by_id.values())]):
        by_id |= {fact.delivery.id: fact for fact in repeat_facts(around, by_id, mode, {d.id for d in duplicates})}
    return by_id


def _around_twins(ledger: Ledger, mode: RepeatRules, changed: Sequence[Delivery]) -> list[Delivery]:
    """Returns the range of a feed's deliveries that holds the twins of `changed`, and all twins around them."""
    if not changed:
        return []
    first = changed[0]
    twins = ledger.repeats(first) if len(changed) == 1 else []
    if len(changed) == 1 and not twins and first.state is not State.DUPLICATE:
        rivals = mode.rivals(first)
        is_later = in_slot(rivals), where.in_state(*STANDING, State.DUPLICATE), newer_than(first)
        if (rivals.identity and ledger.is_known_unique(first)) or not ledger.any(*is_later):
            return []
    ranks = [delivery.rank_at for delivery in (*changed, *twins)]
    span = ledger.span_of_repeated_names(first.feed, min(ranks), max(ranks))
    if not span and not twins:
        return []
    return ledger.ranked_within(first.feed, *span or (min(ranks), max(ranks)))


def _concerned_in(ledger: Ledger, mode: StoredPrecedence, slot: Slot, facts: list[Fact]) -> list[Delivery]:
    """Returns the slot's holder, the older deliveries in effect, and the newer ones that are superseded."""
    superseded = [in_slot(slot), D.state == State.SUPERSEDED, D.passed_over == sa.false()]
    holder = _newest_displacer(ledger, mode, slot, facts)
    if holder is None:
        return ledger.select(*superseded)
    below = ledger.select(in_slot(slot), D.state == mode.applied, older_than(holder))
    return [*below, holder, *ledger.select(*superseded, newer_than(holder))]


def _newest_displacer(ledger: Ledger, mode: StoredPrecedence, slot: Slot, facts: list[Fact]) -> Delivery | None:
    """Returns the newest standing delivery that displaces the older ones in a slot, once the facts apply."""
    changed = {fact.delivery.id for fact in facts}
    candidates = [fact.delivery for fact in facts if fact.stands and mode.displaces(fact.delivery)]
    for state in mode.applied, State.SUPERSEDED:
        conditions = [in_slot(slot), D.state == state, D.passed_over == sa.false(), mode.displacing]
        newest = ledger.select(*conditions, order=NEWEST_FIRST, limit=len(changed) + 1)
        candidates += [delivery for delivery in newest if delivery.id not in changed]
    return max(candidates, key=lambda delivery: delivery.rank, default=None)
