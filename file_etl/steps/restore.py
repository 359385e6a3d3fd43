"""Puts back the versions that the sweep has thinned out, before anything that depends on them."""

import contextlib
from collections.abc import Iterator, Sequence

from file_etl.errors import BadFile, NeedsForce
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.ledger.where import Condition, newer_than, older_than
from file_etl.steps import load
from file_etl.steps.copies import ArchiveGone
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.intake import kept_batches
from file_etl.steps.outcome import progress
from file_etl.warehouse import thinning
from file_etl.warehouse.databases.base import Batches
from file_etl.warehouse.feed_table import Care


def thinned(locked: LockedFeed, *conditions: Condition) -> list[Delivery]:
    if not locked.mode.keeps_versions:
        return []
    return locked.ledger.in_states(locked.feed.name, [State.LOADED], where.THINNED, *conditions)


def before_taking_out(locked: LockedFeed, leaving: Sequence[Delivery], care: Care) -> None:
    ids = {delivery.id for delivery in leaving}
    if not (others := thinned(locked)):
        return
    locked.ledger.update_all(ids, thinned=False)
    if all(other.id in ids for other in others):
        return
    for own in leaving:
        _neighbours(locked, leaving, own, thinned(locked, older_than(own))[::-1], is_needed=care.spares_versions)
        _neighbours(locked, leaving, own, thinned(locked, newer_than(own)), is_needed=False)


def before_putting_in(locked: LockedFeed, delivery: Delivery, care: Care) -> None:
    """Its keys are not known yet, and it may come between any newer version and that one's model."""
    for newer in thinned(locked, newer_than(delivery)):
        restore(locked, newer)
    if delivery.in_effect:
        before_taking_out(locked, [delivery], care)


def _neighbours(
    locked: LockedFeed, leaving: Sequence[Delivery], own: Delivery, nearest_first: list[Delivery], is_needed: bool
) -> None:
    tables = [table for table in locked.tables() if table.target.has_lineage and table.target.side is not None]
    for other in nearest_first:
        if not any(thinning.may_lack_neighbour(table, leaving, own, other) for table in tables):
            return
        if (fault := restore(locked, other)) and is_needed:
            raise NeedsForce(f"{fault} So the rows of it that {own.key} overwrote cannot come back.")


def restore(locked: LockedFeed, delivery: Delivery) -> str | None:
    """Call it within a transaction. Returns why it could not be done."""
    progress.info("%s: reading %s again", delivery.feed, delivery.name)
    try:
        with locked.database.connection.begin_nested():  # so that the transaction outlives a replay that fails
            for part in load.recorded_parts(locked, delivery):
                if (thinner := thinner_of(locked, part)) is not None:
                    with replayed(locked, delivery, part) as batches:
                        thinner.put_back(delivery, batches)
    except ArchiveGone as error:
        return str(error)
    except BadFile as error:
        return f"{delivery.key} no longer reads as it did: {error}"
    locked.ledger.update_all([delivery.id], thinned=False)
    return None


def thinner_of(locked: LockedFeed, part: load.Part) -> thinning.Thinner | None:
    """None for a table whose rows the archive alone does not give: a transform may be edited at any time."""
    table = locked.table(part.spec)
    if not part.replay or part.spec.transform or not table.target.has_lineage or table.target.side is None:
        return None
    thinner = thinning.Thinner(table, part.replay.shape)
    return thinner if thinner.knows_keys else None


@contextlib.contextmanager
def replayed(locked: LockedFeed, delivery: Delivery, part: load.Part) -> Iterator[Batches]:
    with load.members_of(locked, delivery) as members, load.open_rows(locked, delivery, members, part) as rows:
        yield kept_batches(rows, load.unloaded_by(locked, delivery, part) or b"")
