"""Withdraws a delivery and its repeats."""

import contextlib
from collections.abc import Iterator

from file_etl.errors import BadFile, NeedsForce, Refused, counted
from file_etl.ledger.concerned import with_repeats
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.ledger.states import IN_EFFECT, STANDING, State
from file_etl.steps import hand_work, lookup, passed_over, settings
from file_etl.steps.admit import admit
from file_etl.steps.copies import ArchiveGone
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.passes import recover
from file_etl.steps.reconcile import Done, reconcile
from file_etl.warehouse.feed_table import Care

_LISTED = 10
# A name means the file that is in effect under it, or else one that could come to be.
_MEANT = [IN_EFFECT, (State.SUPERSEDED, State.FAILED, State.ARCHIVED), (State.BACKED_OUT, State.DUPLICATE)]


def back_out(locked: LockedFeed, file: str, force: bool = False) -> None:
    dry_run = locked.database.only_looks
    recover(locked)
    locked = settings.as_filled(locked)
    withdrawn = _withdrawn(locked, _chosen(locked, file))
    facts = passed_over.found_again(locked)
    facts += [Fact(Event.BACKED_OUT, d, f"To bring it back: {d.command('reload')}") for d in withdrawn]
    guards_hand_work = locked.mode.has_key and not force

    def refuse_losses(plan: Plan) -> None:
        if guards_hand_work:
            hand_work.refuse_to_discard(locked, plan.take_out)
        if guards_hand_work and dry_run:  # a real back-out finds these as it deletes
            hand_work.foresee_deleting(locked, plan.take_out)
        if not force and not locked.mode.has_key:  # nobody has asked for the rows of these to go
            demoted = [delivery for delivery in plan.demoted if delivery.in_effect]
            hand_work.refuse_to_discard(locked, demoted)
            hand_work.foresee_deleting(locked, demoted)

    obstacles = _obstacles(locked, withdrawn)
    try:
        if obstacles and not force:
            raise NeedsForce(" ".join(obstacles))
        care = Care.unless(force, spares_hand_work=guards_hand_work)
        done = reconcile(locked, facts, care=care, first=refuse_losses, needs_every_file=not force)
    except NeedsForce as error:
        raise Refused(f"{error} Nothing was changed. To back out all the same, use --force.") from None
    except BadFile as error:
        raise Refused(f"{withdrawn[-1].key} cannot be backed out: {error} Nothing was changed.") from None
    locked.outcome.notes += [*_described(withdrawn, done, dry_run), *obstacles]
    if not dry_run:
        for freed in _freed(locked, withdrawn):
            locked.outcome.notes.append(f"{freed.key} can now be loaded: {freed.command('reload')}")


def _chosen(locked: LockedFeed, file: str) -> Delivery:
    found = lookup.named(locked.ledger, locked.feed.name, file)
    for states in _MEANT:
        if candidates := [delivery for delivery in found if delivery.state in states]:
            return lookup.only(file, candidates)
    raise Refused(
        f"{found[-1].key} is not archived yet. Take it out of the drop folder, or back it out after the next pass."
    )


def _withdrawn(locked: LockedFeed, chosen: Delivery) -> list[Delivery]:
    """A failed file is dismissed alone. Any other goes with its repeats, or one of those would take its place."""
    if chosen.state is State.FAILED:
        return [chosen]
    group = in_order([chosen, *locked.ledger.repeats(chosen)])
    if withdrawn := [delivery for delivery in group if delivery.state in (*STANDING, State.ARCHIVED)]:
        return withdrawn
    raise Refused(f"{chosen.key} is already out: it is {chosen.state.words}.")


def _obstacles(locked: LockedFeed, withdrawn: list[Delivery]) -> list[str]:
    in_effect = [delivery for delivery in withdrawn if delivery.in_effect]
    if not in_effect:
        return []
    obstacles = [settings.table_is_gone(table) for table in settings.lost_tables(locked)]
    if fault := locked.copies.fault(in_effect[-1]):
        obstacles.append(f"{fault} So this back-out could not be undone.")
    return obstacles


def _described(withdrawn: list[Delivery], done: Done, dry_run: bool) -> list[str]:
    keys = ", ".join(delivery.key for delivery in withdrawn)
    out = counted(done.counts.deleted + done.counts.updated, "row")
    back = counted(done.counts.inserted + done.counts.updated, "row")
    if dry_run:
        lines = [f"Would back out {keys}: {out} would go and {back} would come back."]
        passes, comes = "Would pass", "would be"
    else:
        lines = [f"Backed out {keys}: {out} went and {back} came back."]
        passes, comes = "Passed", "is"
    skipped = [fact for fact in done.plan.facts.values() if fact.event in (Event.REFUSED, Event.PASSED_OVER)]
    lines += [f"{passes} over {fact.delivery.key}. {fact.reason}" for fact in skipped[:_LISTED]]
    if len(skipped) > _LISTED:
        lines.append(f"{passes} over {counted(len(skipped) - _LISTED, 'more file')}.")
    lines += [f"{twin.key} {comes} a duplicate. {done.plan.facts[twin.id].reason}" for twin in done.plan.demoted]
    return lines + [f"{delivery.key} {comes} in effect again." for delivery in done.plan.put_in]


def _freed(locked: LockedFeed, withdrawn: list[Delivery]) -> Iterator[Delivery]:
    """The files that failed only for clashing with what is now backed out."""
    for other in locked.ledger.in_states(locked.feed.name, [State.FAILED]):
        if any(delivery.key in (other.reason or "") for delivery in withdrawn):
            with contextlib.suppress(BadFile, ArchiveGone):
                if with_repeats(locked.ledger, locked.mode, admit(locked, [other]))[other.id].stands:
                    yield other
