"""Files that should come back from the archive and cannot. They still stand, and return when their copies do."""

from collections.abc import Sequence

from file_etl.ledger import variables, where
from file_etl.ledger.concerned import plan_for
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.ledger.states import State
from file_etl.ledger.where import in_slot, older_than
from file_etl.steps.feeds import LockedFeed

_PAGE = 200


def plan_around_missing(locked: LockedFeed, facts: Sequence[Fact], check: Sequence[Delivery]) -> Plan:
    """The plan for some facts, which passes over each file that should come back and whose copy is gone."""
    while True:
        plan = plan_for(locked.ledger, locked.mode, facts, check)
        if not (missing := _missing_copies(locked, plan)):
            return plan
        facts = [*facts, *missing]


def _missing_copies(locked: LockedFeed, plan: Plan) -> list[Fact]:
    """A fact for each file that the plan brings back and whose copy is gone, and for the like next in line."""
    facts = []
    for delivery in reversed(plan.returning):
        if fault := locked.copies.fault(delivery, or_twin=True):
            facts.append(Fact(Event.PASSED_OVER, delivery, fault))
    if facts:
        facts += [fact for fact in _missing_below(locked, facts[-1].delivery) if fact.delivery.id not in plan.facts]
    return facts


def _missing_below(locked: LockedFeed, delivery: Delivery) -> list[Fact]:
    """Under `older: delete` that is every earlier file, which would otherwise take a plan each."""
    facts: list[Fact] = []
    if (slot := locked.mode.slot(delivery)) is None:
        return facts
    in_line = in_slot(slot), where.in_state(State.SUPERSEDED), where.NOT_PASSED_OVER
    while page := locked.ledger.select(*in_line, older_than(delivery), order=NEWEST_FIRST, limit=_PAGE):
        for delivery in page:
            if not (fault := locked.copies.fault(delivery, or_twin=True)):
                return facts
            facts.append(Fact(Event.PASSED_OVER, delivery, fault))
    return facts


def found_again(locked: LockedFeed) -> list[Fact]:
    """A fact for each file that was passed over, and whose copy is there again."""
    waiting = locked.ledger.in_states(locked.feed.name, [State.SUPERSEDED], where.PASSED_OVER, where.NOT_SWEPT)
    unchanged = [delivery for delivery in waiting if not variables.why_changed(locked.ledger, delivery)]
    return [Fact(Event.REINSTATED, delivery) for delivery in unchanged if not locked.copies.fault(delivery)]
