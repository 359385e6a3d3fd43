"""Reads deliveries from the archive again, with today's config. A reload that fails changes nothing.

With a database that only looks, each of these is a dry run.
"""

from file_etl.errors import BadFile, ConfigError, NeedsForce, Refused
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Plan
from file_etl.ledger.records import Step
from file_etl.ledger.states import IN_EFFECT, PENDING, STANDING, State
from file_etl.steps import foresee, hand_work, load, lookup, passed_over, passes, rebuild, settings, stage
from file_etl.steps.admit import admit, reading_again
from file_etl.steps.copies import ArchiveGone
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.keep_latest import keep_latest
from file_etl.steps.reconcile import FileFailed, failure_reason, reconcile, refusal
from file_etl.warehouse.feed_table import Care


def reload(locked: LockedFeed, file: str, failed: bool, every: bool, force: bool) -> None:
    if bool(file) + failed + every != 1:
        raise ConfigError("Give one of these: a file, failed or all.")
    if every:
        reload_all(locked, force)
    elif failed:
        reload_failed(locked)
    else:
        reload_file(locked, file, force)


def reload_file(locked: LockedFeed, file: str, force: bool = False) -> None:
    """Reloads the last file that came under a name, and brings it back if it was backed out."""
    passes.recover(locked)
    settings.check_settings(locked)
    found = lookup.named(locked.ledger, locked.feed.name, file)
    if loaded := [delivery for delivery in found if delivery.state is State.LOADED]:
        lookup.only(file, loaded)
    delivery = lookup.last(found)
    if delivery.state in PENDING and locked.database.only_looks:
        raise Refused(f"{delivery.key} is not loaded yet. To look at it: file-etl try")
    if delivery.state in PENDING:
        passes.finish(locked)
        return
    backed_out = _backed_out_with(locked, delivery)
    try:
        _reload(locked, backed_out or [delivery], force, overwrites=True, brought_back=bool(backed_out))
    except NeedsForce as error:
        raise Refused(f"{error} Nothing was changed. To reload all the same, use --force.") from None
    keep_latest(locked)


def _backed_out_with(locked: LockedFeed, delivery: Delivery) -> list[Delivery]:
    """The repeats that come back together. If their copies were swept, one that was dropped since takes their place."""
    if delivery.state not in (State.BACKED_OUT, State.DUPLICATE):
        return []
    group = in_order([delivery, *locked.ledger.repeats(delivery)])
    out = [other for other in group if other.state is State.BACKED_OUT]
    if not out:
        return []
    kept = [other for other in out if not other.swept_at]
    dropped_since = [other for other in group if other.state is State.DUPLICATE and not other.swept_at]
    return kept or dropped_since[-1:] or out


def reload_failed(locked: LockedFeed) -> None:
    passes.recover(locked)
    settings.check_settings(locked)
    failed = locked.ledger.in_states(locked.feed.name, [State.FAILED])
    reprocess(locked, failed)
    if not failed:
        locked.outcome.notes.append(f"{locked.feed.name} has no failed file.")


def reload_all(locked: LockedFeed, force: bool = False) -> None:
    """Reloads all standing files in one transaction, and then each failed file by itself."""
    passes.recover(locked)
    settings.check_settings(locked, rebuilding=True)
    filled = settings.as_filled(locked)
    try:
        if locked.feed.tables or filled is not locked:
            rebuild.read_all_again(filled, locked, force)
        else:  # there is only staging to do again, which is no transaction
            reprocess(locked, locked.ledger.in_states(locked.feed.name, STANDING))
    except NeedsForce as error:
        raise Refused(f"{error} Nothing was changed. To reload all the same, use --force.") from None
    except FileFailed as error:
        raise Refused(f"{error.delivery.key}: {error} Nothing was changed.") from None
    except (BadFile, ArchiveGone) as error:
        raise Refused(f"{error} Nothing was changed.") from None
    if not locked.ledger.count_by_state(locked.feed.name):
        locked.outcome.notes.append(f"{locked.feed.name} has no files yet.")
    reprocess(locked, locked.ledger.in_states(locked.feed.name, [State.FAILED]))


def reprocess(locked: LockedFeed, deliveries: list[Delivery], until: Step = "loaded", overwrites: bool = False) -> None:
    """Reloads each by itself. What was backed out stays out, so that no backfill brings a wrong file back.

    `until` is the last step to repeat. A file is archived only once, so repeating that checks its checksum.
    Unless it `overwrites`, a file whose rows have been changed by hand is refused.
    """
    last_step = "loaded" if locked.feed.tables else "staged"
    for stale in passes.in_turn(locked, deliveries):
        delivery = locked.ledger.get(stale.id)
        if delivery.state is State.BACKED_OUT:
            locked.outcome.notes.append(f"{delivery.key} was backed out, and stays out. {delivery.reason}")
        elif delivery.swept_at:
            locked.outcome.notes.append(f"{delivery.key} was swept from the archive, and stays as it is.")
        elif delivery.state in (*PENDING, State.WITHDRAWN):
            continue
        elif until in ("loaded", last_step):
            _reload_or_say_why_not(locked, delivery, overwrites)
        elif fault := locked.copies.fault(delivery):
            locked.outcome.failures[delivery.id] = fault
        elif until == "staged" and delivery.state in IN_EFFECT and locked.feed.stage:
            _restage(locked, delivery)
    keep_latest(locked)


def _reload_or_say_why_not(locked: LockedFeed, delivery: Delivery, overwrites: bool) -> None:
    try:
        _reload(locked, [delivery], force=False, overwrites=overwrites)
    except NeedsForce as error:
        remedy = f"To reload it all the same: {delivery.command('reload')} --force"
        locked.outcome.failures[delivery.id] = f"{error} Nothing was changed. {remedy}"


def _reload(
    locked: LockedFeed, group: list[Delivery], force: bool, overwrites: bool, brought_back: bool = False
) -> None:
    """The group is one delivery, or the repeats of one file."""
    last = group[-1]
    stands = last.state in STANDING
    care = Care.unless(force, spares_hand_work=last.in_effect)
    notes: list[str] = []

    def guard_corrections(plan: Plan) -> None:
        if last.state is State.LOADED:
            notes[:] = hand_work.before_reloading(locked, last, overwrites)

    try:
        facts = [reading_again(locked, last)] if stands else admit(locked, group, brought_back)
        if locked.database.only_looks:
            plan = passed_over.plan_around_missing(locked, facts, ())
            foresee.refuse_losses(locked, plan, care)
            foresee.reloading(locked, plan, care)
        else:
            reconcile(locked, facts, care=care, first=guard_corrections)
            locked.outcome.notes += notes
    except ArchiveGone as error:
        locked.outcome.failures[last.id] = f"{error} Nothing was changed."
    except BadFile as error:
        if last.state is State.FAILED and not locked.database.only_looks:
            reconcile(locked, [refusal(last, error)])
        else:
            locked.outcome.failures[last.id] = failure_reason(last, error, "changed")


def _restage(locked: LockedFeed, delivery: Delivery) -> None:
    try:
        with load.members_of(locked, delivery) as members, stage.staging(locked) as stager:
            stager.write(delivery, members)
            with locked.database.transaction():
                locked.ledger.update(delivery, stager.commit(delivery, delivery.details))
    except BadFile as error:
        locked.outcome.failures[delivery.id] = f"{delivery.name}: {error}"
