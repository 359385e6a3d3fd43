"""Admits a delivery: finds its content's checksum, and refuses it if it clashes with another of the feed."""

from collections.abc import Sequence
from dataclasses import replace

from file_etl.engine.context import FeedContext
from file_etl.engine.guards import former_feeds
from file_etl.engine.loading.parts import members_of
from file_etl.errors import BadFile
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery, digest
from file_etl.ledger.plan import Event, Fact
from file_etl.ledger.planning import plan_for, with_repeats
from file_etl.ledger.states import State
from file_etl.ledger.where import newer_than
from file_etl.reading.containers import is_packed, matching
from file_etl.storage.store import copy


class Clash(BadFile):
    """A file is refused only because it conflicts with another file that is loaded."""


def admit(context: FeedContext, deliveries: Sequence[Delivery], brought_back: bool = False) -> list[Fact]:
    """Returns the facts for loading one delivery, or the twins of one file. The plan then finds the duplicates.

    Raises Clash for a conflict with another file that only the user can resolve.
    """
    ledger, mode = context.ledger, context.mode
    ruled = [replace(delivery, resent=mode.resent_rule(delivery)) for delivery in deliveries]
    facts = _with_contents(context, [Fact(Event.READ, delivery, brings_back=brought_back) for delivery in ruled])
    for delivery in [fact.delivery for fact in facts]:
        same_bytes = ledger.same_bytes(delivery)
        if same_bytes and not with_repeats(ledger, mode, facts)[delivery.id].stands:
            continue
        if clash := mode.clash(ledger, delivery, [other for other in same_bytes if other.feed == delivery.feed]):
            raise Clash(clash)
        former_feeds.refuse_same_bytes(context, delivery, same_bytes)
        facts += _corrections_of(context, delivery)
    return facts


def reading_again(context: FeedContext, delivery: Delivery) -> Fact:
    """Returns the fact that reloads a standing delivery, with its content checksum computed again.

    The feed's tables may take other members of the file by now.
    """
    if delivery.content_sha256 and context.feed.tables:
        delivery = replace(delivery, content_sha256=_content_checksum(context, delivery))
    return Fact(Event.READ, delivery)


def _with_contents(context: FeedContext, facts: list[Fact]) -> list[Fact]:
    """Returns the facts with the content checksum of each packed file filled in.

    Only a file that will be read anyway is unpacked. Any other takes the checksum of a delivery with the same bytes.
    """
    feed, ledger, first = context.feed, context.ledger, facts[0].delivery
    if not feed.tables or not (first.details.batch or is_packed(first.exact_name, feed.pgp_key)):
        return facts
    plan = plan_for(ledger, context.mode, facts)
    read = plan.put_in if feed.keep_latest else plan.concerned_by(Event.READ)

    def content(delivery: Delivery) -> str | None:
        if delivery in read:
            return _content_checksum(context, delivery)
        same = [other for other in ledger.same_bytes(delivery) if other.feed == feed.name]
        return next((other.content_sha256 for other in same if other.content_sha256), None)

    return [replace(fact, delivery=replace(fact.delivery, content_sha256=content(fact.delivery))) for fact in facts]


def _content_checksum(context: FeedContext, delivery: Delivery) -> str:
    """Returns a checksum of the members that the tables take, ignoring their names.

    For a single member, it equals the checksum of the unpacked file.
    """
    with members_of(context, delivery) as members:
        taken = {spec.table: matching(members, spec.member) for spec in context.feed.tables.values()}
        checksums = {}
        for member in {member for own in taken.values() for member in own}:
            with member.open() as file:
                checksums[member] = copy(file)[0]
    if len(checksums) == 1:
        return checksums.popitem()[1]
    return digest(repr([sorted(checksums[member] for member in own) for own in taken.values()]))


def _corrections_of(context: FeedContext, late: Delivery) -> list[Fact]:
    """Returns facts that put the loaded, newer files with this delivery's name under `resent: replace`.

    Such a file may have been loaded while this delivery had failed, and so needed no rule until now.
    """
    if late.resent != "replace":
        return []
    undecided = where.named_like(late), where.under_rule("refuse"), where.in_state(State.LOADED), newer_than(late)
    return [Fact(Event.REINSTATED, replace(newer, resent="replace")) for newer in context.ledger.select(*undecided)]
