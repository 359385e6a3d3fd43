"""Reads deliveries from the archive again, with today's config. A reload that fails changes nothing.

On a read-only feed, each of these is a dry run.
"""

import contextlib
from collections.abc import Iterator

from file_etl.commands import find_file, run
from file_etl.commands.days import Days
from file_etl.engine import dry_run
from file_etl.engine.admission import admit, reading_again
from file_etl.engine.context import FeedContext, LockedFeed
from file_etl.engine.dependencies import DependencyGate
from file_etl.engine.failures import FileFailed, as_failure_of, failure_reason, refusal
from file_etl.engine.guards import manual_edits, settings
from file_etl.engine.loading.parts import members_of
from file_etl.engine.reconcile import rebuild_feed, reconcile
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, ConfigError, NeedsForce, Refused, listed
from file_etl.exporting.outdated import about_outdated
from file_etl.files import stage
from file_etl.files.copies import ArchiveGone
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import in_order
from file_etl.ledger.plan import Plan
from file_etl.ledger.records import Step
from file_etl.ledger.states import IN_EFFECT, PENDING, STANDING, State
from file_etl.retention.keep_latest import keep_latest
from file_etl.warehouse.feed_table import SafetyChecks


def reload(context: FeedContext, file: str, failed: bool, stale: bool, every: bool, force: bool) -> None:
    """Reloads one file, the failed files, the stale ones, or with `every` all files. Exactly one must be given."""
    if bool(file) + failed + stale + every != 1:
        raise ConfigError("Give one of these: a file, a range of days, failed, stale or all.")
    if every:
        reload_all(context, force)
    elif failed:
        reload_failed(context)
    elif stale:
        reload_stale(context, force)
    else:
        reload_file(context, file, force)


def reload_file(context: FeedContext, file: str, force: bool = False) -> None:
    """Reloads the last file that came under a name, and brings it back if it was backed out."""
    recover(context)
    settings.check_settings(context)
    found = find_file.named(context.ledger, context.feed.name, file)
    loaded = [delivery for delivery in found if delivery.state is State.LOADED]
    if loaded and not (context.mode.overwrites(loaded[-1]) and len({own.identity for own in loaded}) == 1):
        find_file.only(file, loaded)
    delivery = find_file.last(found)
    if delivery.state in PENDING:
        if not isinstance(context, LockedFeed):
            raise Refused(f"{delivery.key} is not loaded yet. For a dry run of it: file-etl try")
        run.process_files(context)
        return
    backed_out = _backed_out_with(context, delivery)
    with _refusing(context):
        _reload(context, backed_out or [delivery], force, overwrites=True, brought_back=bool(backed_out))
    keep_latest(context)


@contextlib.contextmanager
def _refusing(context: FeedContext) -> Iterator[None]:
    """Turns a fault of any one file into the refusal of the whole reload."""
    name = context.feed.name
    try:
        yield
    except NeedsForce as error:
        raise Refused(f"{error} Nothing was changed. To reload all the same, use --force.") from None
    except FileFailed as error:
        raise Refused(f"{name}: {error.delivery.key}: {str(error).rstrip('.')}. Nothing was changed.") from None
    except (BadFile, ArchiveGone) as error:
        raise Refused(f"{name}: {error} Nothing was changed.") from None


def _backed_out_with(context: FeedContext, delivery: Delivery) -> list[Delivery]:
    """Returns the backed-out repeats of a file, which a reload brings back together.

    If all their copies were swept, the latest duplicate that still has a copy takes their place.
    """
    if delivery.state not in (State.BACKED_OUT, State.DUPLICATE):
        return []
    group = in_order([delivery, *context.ledger.repeats(delivery)])
    out = [other for other in group if other.state is State.BACKED_OUT]
    if not out:
        return []
    kept = [other for other in out if not other.swept_at]
    dropped_since = [other for other in group if other.state is State.DUPLICATE and not other.swept_at]
    return kept or dropped_since[-1:] or out


def reload_days(context: FeedContext, days: Days, force: bool = False) -> list[Delivery]:
    """Brings back, in one transaction, the files of some days that left with a range. Returns them."""
    name, notes = context.feed.name, context.outcome.notes
    out = days.deliveries(context, State.BACKED_OUT)
    returning = [delivery for delivery in out if delivery.details.left_with_range and not delivery.swept_at]
    for other in (delivery for delivery in out if delivery not in returning):
        why = (
            "it was swept from the archive"
            if other.swept_at
            else f"only this brings it back: {other.command('reload')}"
        )
        notes.append(f"{name}: {other.key} stays out, as {why}")
    if not returning:
        notes.append(f"{name} has no file of {days} that left with a range.")
        return []
    recover(context)
    settings.check_settings(context)
    with _refusing(context):
        _bring_back(context, returning, force)
    return returning


def _bring_back(context: FeedContext, deliveries: list[Delivery], force: bool) -> None:
    facts = []
    for delivery in deliveries:
        if fault := context.copies.fault(delivery, or_twin=True):
            raise ArchiveGone(fault)
        with as_failure_of(context.database, delivery, "staged"):
            facts += admit(context, [delivery], brought_back=True)
    first = {delivery.feed for delivery in context.warehouse.changed_first}
    if first and (needed := [feed.name for feed in DependencyGate(context).needs if feed.name in first]):
        context.outcome.notes.append(
            f"Would load {listed([delivery.key for delivery in deliveries])}. "
            f"The rows were not tried, as they may need those that {needed[0]} would get back."
        )
        return
    done = reconcile(context, facts, safety=SafetyChecks().unless(force))
    context.outcome.notes += dry_run.state_changes(done.plan) if context.is_dry_run else []
    keep_latest(context)


def reload_failed(context: FeedContext) -> None:
    recover(context)
    settings.check_settings(context)
    failed = context.ledger.in_states(context.feed.name, [State.FAILED])
    reprocess(context, failed)
    if not failed:
        context.outcome.notes.append(f"{context.feed.name} has no failed file.")


def reload_stale(context: FeedContext, force: bool = False) -> None:
    """Reloads each stale file by itself. Unless `force`, one is refused if it would lose a row or a manual edit."""
    recover(context)
    settings.check_settings(context)
    name, outcome = context.feed.name, context.outcome
    stale = context.ledger.by_ids({lookup.file_id for lookup in context.ledger.stale.of_feed(name)})
    for delivery in stale:
        try:
            if not delivery.swept_at:
                _reload(context, [context.ledger.get(delivery.id)], force, overwrites=force, keeps_rows=True)
            elif not force:
                raise NeedsForce(f"{delivery.key} was swept from the archive, so its rows must be mended by hand.")
            elif not context.is_dry_run:
                with context.database.transaction():
                    context.ledger.stale.clear([delivery.id])
                outcome.notes.append(
                    f"{delivery.key} was swept from the archive. It stays as it is, and is no longer listed."
                )
        except NeedsForce as error:
            remedy = f"To go on all the same: file-etl reload {name} --stale --force"
            outcome.failures[delivery.id] = f"{error} Nothing was changed. {remedy}"
    if not stale:
        outcome.notes.append(f"{name} has no stale file.")


def reload_all(context: FeedContext, force: bool = False) -> None:
    """Reloads all standing files in one transaction, and then each failed file by itself."""
    recover(context)
    settings.check_settings(context, rebuilding=True)
    old_feed = settings.as_last_loaded(context)
    with _refusing(context):
        if context.feed.tables or old_feed is not context:
            rebuild_feed(old_feed, context, force)
            standing = context.ledger.in_states(context.feed.name, STANDING) if context.config.exports else []
            context.outcome.notes += about_outdated(context.config, context.ledger, context.feed.name, standing)
        else:  # there is only staging to do again, which is no transaction
            reprocess(context, context.ledger.in_states(context.feed.name, STANDING))
    if not context.ledger.count_by_state(context.feed.name):
        context.outcome.notes.append(f"{context.feed.name} has no files yet.")
    reprocess(context, context.ledger.in_states(context.feed.name, [State.FAILED]))


def reprocess(
    context: FeedContext, deliveries: list[Delivery], until: Step = "loaded", overwrites: bool = False
) -> None:
    """Reloads each delivery separately. A backed-out file stays out, so that no backfill brings a wrong file back.

    `until` is the last step to repeat. A file is archived only once, so repeating that step verifies its checksum.
    Unless `overwrites`, a file whose rows have manual edits is refused.
    """
    last_step = "loaded" if context.feed.tables else "staged"
    for stale in run.in_loading_order(context.feed, deliveries):
        delivery = context.ledger.get(stale.id)
        if delivery.state is State.BACKED_OUT:
            context.outcome.notes.append(f"{delivery.key} was backed out, and stays out. {delivery.reason}")
        elif delivery.swept_at:
            context.outcome.notes.append(f"{delivery.key} was swept from the archive, and stays as it is.")
        elif delivery.state in (*PENDING, State.WITHDRAWN):
            continue
        elif until in ("loaded", last_step):
            _reload_or_say_why_not(context, delivery, overwrites)
        elif fault := context.copies.fault(delivery):
            context.outcome.failures[delivery.id] = fault
        elif until == "staged" and delivery.state in IN_EFFECT and context.feed.stage:
            _restage(context, delivery)
        else:
            context.outcome.notes.append(f"The archive copy of {delivery.key} has its checksum. Nothing was changed.")
    keep_latest(context)


def _reload_or_say_why_not(context: FeedContext, delivery: Delivery, overwrites: bool) -> None:
    try:
        _reload(context, [delivery], force=False, overwrites=overwrites)
    except NeedsForce as error:
        remedy = f"To reload it all the same: {delivery.command('reload')} --force"
        context.outcome.failures[delivery.id] = f"{error} Nothing was changed. {remedy}"


def _reload(
    context: FeedContext,
    group: list[Delivery],
    force: bool,
    overwrites: bool,
    brought_back: bool = False,
    keeps_rows: bool = False,
) -> None:
    """Reloads one delivery, or the repeats of one file. A bad or missing file is reported in the outcome."""
    last = group[-1]
    stands = last.state in STANDING
    safety = SafetyChecks(spares_manual_edits=last.in_effect, spares_loaded_rows=keeps_rows).unless(force)
    notes: list[str] = []

    def guard_manual_edits(plan: Plan) -> None:
        if last.state is State.LOADED:
            notes[:] = manual_edits.before_reloading(context, last, overwrites)

    try:
        facts = [reading_again(context, last)] if stands else admit(context, group, brought_back)
        done = reconcile(context, facts, safety=safety, guard=guard_manual_edits)
        notes += about_outdated(context.config, context.ledger, context.feed.name, group)
        context.outcome.notes += [*notes, *(dry_run.state_changes(done.plan) if context.is_dry_run else ())]
    except ArchiveGone as error:
        context.outcome.failures[last.id] = f"{error} Nothing was changed."
    except BadFile as error:
        if last.state is State.FAILED and not context.is_dry_run:
            reconcile(context, [refusal(last, error)])
        else:
            context.outcome.failures[last.id] = failure_reason(last, error, "changed")


def _restage(context: FeedContext, delivery: Delivery) -> None:
    try:
        with members_of(context, delivery) as members, stage.staging(context) as stager:
            stager.write(delivery, members)
            with context.database.transaction():
                context.ledger.update(delivery, stager.commit(delivery, delivery.details))
    except BadFile as error:
        context.outcome.failures[delivery.id] = f"{delivery.name}: {error}"
