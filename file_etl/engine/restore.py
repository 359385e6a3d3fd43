"""Puts back the versions that the sweep has compacted, before anything that depends on them."""

from collections.abc import Sequence

from file_etl.engine.context import FeedContext, LockedFeed
from file_etl.engine.loading.parts import Part, recorded_parts
from file_etl.engine.loading.replay import replayed
from file_etl.errors import BadFile, NeedsForce
from file_etl.files.copies import ArchiveGone
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.ledger.where import Condition, newer_than, older_than
from file_etl.outcome import progress
from file_etl.warehouse import compaction
from file_etl.warehouse.feed_table import SafetyChecks


def compacted(context: FeedContext, *conditions: Condition) -> list[Delivery]:
    """Returns the feed's loaded deliveries that are compacted and meet the conditions."""
    if not context.mode.compactable(context.tables()):
        return []
    return context.ledger.in_states(context.feed.name, [State.LOADED], where.COMPACTED, *conditions)


def before_taking_out(context: LockedFeed, leaving: Sequence[Delivery], safety: SafetyChecks) -> None:
    """Restores the compacted files whose versions are next to those of the deliveries that are to be taken out."""
    ids = {delivery.id for delivery in leaving}
    if not (others := compacted(context)):
        return
    context.ledger.update_all(ids, compacted=False)
    if all(other.id in ids for other in others):
        return
    for own in leaving:
        _neighbours(context, leaving, own, compacted(context, older_than(own))[::-1], is_needed=safety.spares_versions)
        _neighbours(context, leaving, own, compacted(context, newer_than(own)), is_needed=False)


def before_putting_in(context: LockedFeed, delivery: Delivery, safety: SafetyChecks) -> None:
    """Restores every compacted file that is newer than the delivery that is to be loaded.

    The delivery's keys are not known yet, so it may come between any newer version and the version below it, on which
    that version's restore depends. For a reload, also does what `before_taking_out` does.
    """
    for newer in compacted(context, newer_than(delivery)):
        restore(context, newer)
    if delivery.in_effect:
        before_taking_out(context, [delivery], safety)


def refuse_lost_versions(context: FeedContext, leaving: Sequence[Delivery]) -> None:
    """For a dry run: raises NeedsForce if the nearest compacted file that is needed has lost its archive copy."""
    for own in leaving:
        staying = [other for other in compacted(context, older_than(own)) if other not in leaving]
        if staying and _is_needed(context, leaving, own, staying[-1]) and (fault := context.copies.fault(staying[-1])):
            raise _cannot_return(fault, own)


def _is_needed(context: FeedContext, leaving: Sequence[Delivery], own: Delivery, other: Delivery) -> bool:
    """Whether the compacted file `other` may have a version that is next to one of `own`."""
    tables = [table for table in context.tables() if table.target.has_lineage and table.target.undo is not None]
    return any(compaction.may_lack_neighbour(table, leaving, own, other) for table in tables)


def _cannot_return(fault: str, own: Delivery) -> NeedsForce:
    return NeedsForce(f"{fault} So the rows of it that {own.key} overwrote cannot come back.")


def _neighbours(
    context: LockedFeed, leaving: Sequence[Delivery], own: Delivery, nearest_first: list[Delivery], is_needed: bool
) -> None:
    """Restores the files of `nearest_first` in turn, while a version next to one of `own` may still be missing.

    If `is_needed`, raises NeedsForce for a file that cannot be restored.
    """
    for other in nearest_first:
        if not _is_needed(context, leaving, own, other):
            return
        if (fault := restore(context, other)) and is_needed:
            raise _cannot_return(fault, own)


def restore(context: LockedFeed, delivery: Delivery) -> str | None:
    """Reads a file's compacted versions back from the archive. Returns why that failed, or None.

    Call it within a transaction.
    """
    progress.info("%s: reading %s again", delivery.feed, delivery.name)
    try:
        with context.database.connection.begin_nested():  # so that the transaction outlives a replay that fails
            for part in recorded_parts(context, delivery):
                if (compactor := compactor_of(context, part)) is not None:
                    with replayed(context, delivery, part) as batches:
                        compactor.put_back(delivery, batches)
    except ArchiveGone as error:
        return str(error)
    except BadFile as error:
        return f"{delivery.key} no longer reads as it did: {error}"
    context.ledger.update_all([delivery.id], compacted=False)
    return None


def compactor_of(context: FeedContext, part: Part) -> compaction.Compactor | None:
    """Returns the compactor for a part's table, or None if the archive alone cannot reproduce the table's rows.

    That is so for a table with a transform, which may be edited at any time.
    """
    table = context.table(part.spec)
    if not part.replay or part.spec.transform or not table.target.has_lineage or table.target.undo is None:
        return None
    compactor = compaction.Compactor(table, part.replay.shape)
    return compactor if compactor.knows_keys else None
