"""Which deliveries are duplicates. That follows from the other deliveries, so it is worked out whenever one changes.

Twins have the same name and the same content. Twins with no other file between them form a run, of which one stands and
the others are duplicates. While a file is backed out, all its twins are duplicates. Nothing here does I/O.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact, Slot
from file_etl.ledger.states import STANDING, State

Facts = Mapping[int, Fact]  # by the delivery's id


class RepeatRules(Protocol):
    """What the search for duplicates asks of a mode."""

    def rivals(self, delivery: Delivery) -> Slot:
        """Returns the slot of the deliveries that can come between a delivery and its twin."""

    def overwrites(self, delivery: Delivery) -> bool:
        """Whether a delivery undoes earlier rivals' work, so that sending it again after a rival has an effect."""

    def is_lost(self, delivery: Delivery) -> bool:
        """Whether a delivery can no longer take effect, and so leaves its place to a twin."""


def repeat_facts(
    deliveries: Sequence[Delivery], facts: Facts, rules: RepeatRules, also_judge: Collection[int] = ()
) -> Iterator[Fact]:
    """Yields a fact for each delivery that becomes a duplicate, or stops being one, because of `facts`.

    `deliveries` are all that lie between any twins concerned. `also_judge` are further duplicates to be judged.
    """
    before, after = duplicates(deliveries, {}, rules), duplicates(deliveries, facts, rules)
    repeated = {after[file_id].id for file_id in facts.keys() & after.keys()}
    for delivery in _in_order(deliveries, facts):
        twin, was_duplicate = after.get(delivery.id), delivery.id in before
        if twin and (not was_duplicate if delivery.state in STANDING else delivery.id in facts):
            yield Fact(Event.REPEATED, delivery, _reason(twin, facts))
        is_judged = was_duplicate or delivery.id in also_judge or delivery.id in repeated
        if not twin and is_judged and delivery.state is State.DUPLICATE and delivery.id not in facts:
            yield Fact(Event.PROMOTED, delivery)


def duplicates(deliveries: Iterable[Delivery], facts: Facts, rules: RepeatRules) -> dict[int, Delivery]:
    """Maps the id of each delivery that is a duplicate once the facts apply to the twin that it repeats."""
    ordered = _in_order(deliveries, facts)
    keys = _twin_keys(ordered)
    admitted = [delivery for delivery in ordered if _is_admitted(delivery, facts)]
    out = {keys[delivery.id]: delivery for delivery in reversed(ordered) if _is_backed_out(delivery, facts)}
    for delivery in admitted:
        if _has_stood(delivery, facts):
            out.pop(keys[delivery.id], None)
    found = {delivery.id: out[keys[delivery.id]] for delivery in admitted if keys[delivery.id] in out}
    for run in _runs([delivery for delivery in admitted if delivery.id not in found], keys, rules):
        kept = min(run, key=lambda twin: (rules.is_lost(twin), not _has_stood(twin, facts), twin.rank))
        for twin in run:
            # Without both archive copies, the rows of one could not safely give way to those of the other.
            stays = twin.state in STANDING and (twin.swept_at or kept.swept_at)
            if twin is not kept and not stays:
                found[twin.id] = kept
    return found


def _in_order(deliveries: Iterable[Delivery], facts: Facts) -> list[Delivery]:
    by_id = {delivery.id: delivery for delivery in deliveries} | {key: fact.delivery for key, fact in facts.items()}
    return sorted(by_id.values(), key=lambda delivery: delivery.rank)


def _twin_keys(deliveries: Sequence[Delivery]) -> dict[int, object]:
    """Maps each id to a key that twins share. A file never unpacked has the content of any with the same bytes."""
    contents = {delivery.sha256: delivery.content_sha256 for delivery in deliveries if delivery.content_sha256}
    return {d.id: (d.identity, contents.get(d.sha256, d.sha256)) for d in deliveries}


def _runs(admitted: Sequence[Delivery], keys: Mapping[int, object], rules: RepeatRules) -> list[list[Delivery]]:
    runs: list[list[Delivery]] = []
    latest_run: dict[object, list[Delivery]] = {}
    latest_key: dict[Slot, object] = {}
    for delivery in admitted:
        key, rivals = keys[delivery.id], rules.rivals(delivery)
        if key not in latest_run or (rules.overwrites(delivery) and latest_key[rivals] != key):
            latest_run[key], latest_key[rivals] = [], key
            runs.append(latest_run[key])
        latest_run[key].append(delivery)
    return runs


def _is_admitted(delivery: Delivery, facts: Facts) -> bool:
    if fact := facts.get(delivery.id):
        return fact.stands
    return delivery.state in (*STANDING, State.DUPLICATE) and not delivery.passed_over


def _has_stood(delivery: Delivery, facts: Facts) -> bool:
    return delivery.state in STANDING or (delivery.id in facts and facts[delivery.id].brings_back)


def _is_backed_out(delivery: Delivery, facts: Facts) -> bool:
    fact = facts.get(delivery.id)
    return fact.event is Event.BACKED_OUT if fact else delivery.state is State.BACKED_OUT


def _reason(twin: Delivery, facts: Facts) -> str:
    if _is_backed_out(twin, facts):
        return f"It repeats {twin.key}, which was backed out. To bring that back: {twin.command('reload')}"
    return f"It repeats {twin.key}."
