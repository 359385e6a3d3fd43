"""Passes over files that should come back but have no archive copy. They still stand, and return with their copies."""

from collections.abc import Sequence

from file_etl.engine.context import FeedContext
from file_etl.ledger import variables, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.ledger.planning import plan_for
from file_etl.ledger.states import State
from file_etl.ledger.where import in_slot, older_than

_PAGE = 200


def plan_without_missing_copies(context: FeedContext, facts: Sequence[Fact], also_judge: Sequence[Delivery]) -> Plan:
    """Returns the plan for the facts, passing over each file that should come back but whose archive copy is gone."""
    while True:
        plan = plan_for(context.ledger, context.mode, facts, also_judge)
        if not (missing := _missing_copies(context, plan)):
            return plan
        facts = [*facts, *missing]


def _missing_copies(context: FeedContext, plan: Plan) -> list[Fact]:
    """Returns a PASSED_OVER fact for each returning file whose copy is gone, and for such files next in line."""
    facts = []
    for delivery in reversed(plan.returning):
        if fault := context.copies.fault(delivery, or_twin=True):
            facts.append(Fact(Event.PASSED_OVER, delivery, fault))
    if facts:
        facts += [fact for fact in _missing_below(context, facts[-1].delivery) if fact.delivery.id not in plan.facts]
    return facts


def _missing_below(context: FeedContext, delivery: Delivery) -> list[Fact]:
    """Returns a PASSED_OVER fact for each older superseded file in the slot, until one has a usable copy.

    Under `older: delete` every earlier copy is gone, and each would otherwise need a plan of its own.
    """
    facts: list[Fact] = []
    if (slot := context.mode.slot(delivery)) is None:
        return facts
    in_line = in_slot(slot), where.in_state(State.SUPERSEDED), where.NOT_PASSED_OVER
    while page := context.ledger.select(*in_line, older_than(delivery), order=NEWEST_FIRST, limit=_PAGE):
        for delivery in page:
            if not (fault := context.copies.fault(delivery, or_twin=True)):
                return facts
            facts.append(Fact(Event.PASSED_OVER, delivery, fault))
    return facts


def found_again(context: FeedContext) -> list[Fact]:
    """Returns a REINSTATED fact for each file that was passed over, and whose archive copy is there again."""
    waiting = context.ledger.in_states(context.feed.name, [State.SUPERSEDED], where.PASSED_OVER, where.NOT_SWEPT)
    unchanged = [delivery for delivery in waiting if not variables.why_changed(context.ledger, delivery)]
    return [Fact(Event.REINSTATED, delivery) for delivery in unchanged if not context.copies.fault(delivery)]
