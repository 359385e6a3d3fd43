"""Queues the receipts and the files of bad rows that a plan calls for, in the plan's own transaction."""

from file_etl.engine.context import LockedFeed
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.outbox import Kind
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.records import Receipt
from file_etl.ledger.states import State

_ANSWERED = (Event.READ, Event.PROMOTED, Event.REPEATED, Event.REFUSED)


def queue_receipts(locked: LockedFeed, plan: Plan) -> None:
    """Call it when the plan's new states have been recorded. A file that only comes back into effect gets nothing."""
    feed, ledger = locked.feed, locked.ledger
    for fact in plan.facts.values() if feed.outgoing else ():
        fails_as_before = fact.delivery.state is State.FAILED and fact.delivery.reason == fact.reason
        if fact.event not in _ANSWERED or fails_as_before:
            continue
        delivery = ledger.get(fact.delivery.id)
        if feed.rejects_to and has_bad_rows(delivery):
            ledger.outbox.add(feed.name, Kind.REJECTS, delivery.id)
        if feed.receipt:
            ledger.outbox.add(feed.name, Kind.RECEIPT, delivery.id, _receipt(delivery).to_json())


def has_bad_rows(delivery: Delivery) -> bool:
    failure = delivery.details.failure
    return bool(failure.bad_rows if failure and delivery.state is State.FAILED else delivery.reject_count)


def _receipt(delivery: Delivery) -> Receipt:
    return Receipt(
        name=delivery.name,
        state=delivery.state.value,
        rows=delivery.row_count,
        rejected=delivery.reject_count,
        reason=delivery.reason,
        sha256=delivery.sources[0].sha256,
    )
