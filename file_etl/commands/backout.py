"""Withdraws a delivery and its repeats, or all of a feed's deliveries of some days."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from file_etl.commands import find_file
from file_etl.commands.days import Days
from file_etl.engine import missing_copies
from file_etl.engine.admission import admit
from file_etl.engine.context import FeedContext
from file_etl.engine.guards import manual_edits, settings
from file_etl.engine.reconcile import Reconciled, reconcile
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, NeedsForce, Refused, counted
from file_etl.exporting.outdated import about_outdated
from file_etl.files.copies import ArchiveGone
from file_etl.ledger.delivery import DISPLACED, Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.ledger.planning import with_repeats
from file_etl.ledger.states import IN_EFFECT, STANDING, State

_LISTED = 10
# A name means the file that is in effect under it, or else one that could come to be.
_MEANT = [IN_EFFECT, (State.SUPERSEDED, State.FAILED, State.ARCHIVED), (State.BACKED_OUT, State.DUPLICATE)]


def back_out(context: FeedContext, file: str, force: bool = False) -> None:
    """Takes a file's rows out of its tables. `file` is the file's name or partition key."""
    recover(context)
    context = settings.as_last_loaded(context)
    withdrawn = _withdrawn(context, _chosen(context, file))
    _back_out(context, withdrawn, ", ".join(delivery.key for delivery in withdrawn), force)


def back_out_days(context: FeedContext, days: Days, force: bool = False) -> list[Delivery]:
    """Backs out all of a feed's files of some days in one transaction, and returns them.

    The superseded files go too, or else they would come back into effect. The failed ones are dismissed.
    """
    notes, name = context.outcome.notes, context.feed.name
    for found in days.deliveries(context, State.FOUND):
        notes.append(f"{name}: {found.key} is not archived yet, so it is left. Back it out after the next pass.")
    if not (withdrawn := days.deliveries(context, *STANDING, State.ARCHIVED, State.FAILED)):
        notes.append(f"{name} has no file of {days} to back out.")
        return []
    recover(context)
    what = f"{counted(len(withdrawn), 'file')} of {name}, of {days}"
    _back_out(settings.as_last_loaded(context), withdrawn, what, force, is_range=True)
    return withdrawn


def _back_out(context: FeedContext, withdrawn: list[Delivery], what: str, force: bool, is_range: bool = False) -> None:
    """Backs deliveries out in one transaction. `what` names them all."""
    dry_run = context.is_dry_run
    facts = missing_copies.found_again(context)
    for delivery in withdrawn:
        details = delivery.details.changed(left_with_range=is_range and delivery.state is not State.FAILED)
        advice = f"To bring it back: {delivery.command('reload')}"
        facts.append(Fact(Event.BACKED_OUT, replace(delivery, details_json=details.to_json()), advice))
    safety = context.mode.checks_for_back_out().unless(force)

    def refuse_losses(plan: Plan) -> None:
        guarded = [] if force else context.mode.guarded_in_back_out(plan)
        manual_edits.refuse_to_discard(context, guarded)
        if not safety.spares_manual_edits:  # or else those losses are found as the rows are deleted
            manual_edits.refuse_to_delete(context, guarded)

    obstacles = _obstacles(context, withdrawn)
    try:
        if obstacles and not force:
            raise NeedsForce(" ".join(obstacles))
        done = reconcile(context, facts, safety=safety, guard=refuse_losses, needs_every_file=not force)
    except NeedsForce as error:
        raise Refused(f"{error} Nothing was changed. To back out all the same, use --force.") from None
    except BadFile as error:
        raise Refused(f"{what} cannot be backed out: {str(error).rstrip('.')}. Nothing was changed.") from None
    first, *others = _described(what, done, dry_run)
    each = [f"  {delivery.key}: {_size(delivery)}" for delivery in withdrawn if is_range]
    context.outcome.notes += ["\n".join([first, *each]), *others, *obstacles]
    context.outcome.notes += about_outdated(context.config, context.ledger, context.feed.name, withdrawn)
    if not dry_run:
        for freed in _freed(context, withdrawn):
            context.outcome.notes.append(f"{freed.key} can now be loaded: {freed.command('reload')}")


def _chosen(context: FeedContext, file: str) -> Delivery:
    """Returns the delivery that a name or key means, preferring one that is in effect."""
    found = find_file.named(context.ledger, context.feed.name, file)
    for states in _MEANT:
        if candidates := [delivery for delivery in found if delivery.state in states]:
            return find_file.only(file, [own for own in candidates if own.reason != DISPLACED] or candidates)
    raise Refused(
        f"{found[-1].key} is not archived yet. Take it out of the drop folder, or back it out after the next pass."
    )


def _withdrawn(context: FeedContext, chosen: Delivery) -> list[Delivery]:
    """Returns the deliveries to back out: a failed file alone, or any other file with its repeats.

    A repeat that was left standing would take the file's place.
    """
    if chosen.state is State.FAILED:
        return [chosen]
    group = in_order([chosen, *context.ledger.repeats(chosen)])
    if withdrawn := [delivery for delivery in group if delivery.state in (*STANDING, State.ARCHIVED)]:
        return withdrawn
    raise Refused(f"{chosen.key} is already out: it is {chosen.state.words}.")


def _obstacles(context: FeedContext, withdrawn: list[Delivery]) -> list[str]:
    """Returns the reasons why the back-out needs --force: a lost table, or an unusable archive copy."""
    in_effect = [delivery for delivery in withdrawn if delivery.in_effect]
    if not in_effect:
        return []
    obstacles = [settings.table_is_gone(table) for table in settings.lost_tables(context)]
    for delivery in {(own.identity, own.sha256): own for own in in_effect}.values():  # the last of any repeats
        if fault := context.copies.fault(delivery):
            obstacles.append(f"{fault} So this back-out could not be undone.")
    return obstacles


def _size(delivery: Delivery) -> str:
    is_counted = delivery.state is State.LOADED and delivery.row_count is not None
    return counted(delivery.row_count or 0, "row") if is_counted else delivery.state.words


def _described(keys: str, done: Reconciled, dry_run: bool) -> list[str]:
    """Returns the lines that tell the user what the back-out did, or would do."""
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


def _freed(context: FeedContext, withdrawn: list[Delivery]) -> Iterator[Delivery]:
    """Yields the files that failed only because they clashed with a file that is now backed out."""
    for other in context.ledger.in_states(context.feed.name, [State.FAILED]):
        if any(delivery.key in (other.reason or "") for delivery in withdrawn):
            with contextlib.suppress(BadFile, ArchiveGone):
                if with_repeats(context.ledger, context.mode, admit(context, [other]))[other.id].stands:
                    yield other
