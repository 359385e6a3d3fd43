"""The sweep's part in keeping undo tables small. `warehouse.compaction` says which rows can go in each mode."""

import contextlib
from collections.abc import Sequence

from file_etl.engine.context import LockedFeed
from file_etl.engine.guards import settings
from file_etl.engine.loading.replay import compared, replayed
from file_etl.engine.recovery import recover
from file_etl.engine.restore import Restorer, compactors, replayable_parts
from file_etl.errors import BadFile, ConfigError, counted
from file_etl.files.copies import ArchiveGone
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.outcome import progress
from file_etl.warehouse import compare
from file_etl.warehouse.compaction.compactor import Compactor


def before_deleting(locked: LockedFeed, doomed: Sequence[Delivery]) -> set[int]:
    """Restores what will be needed of the files that are about to be swept, and records whether their rows were edited.

    Neither can be done once the archive copies are gone. Returns the ids of the files that can now do without them.
    """
    locked, ids = settings.as_last_loaded(locked), {delivery.id for delivery in doomed}
    for delivery in doomed:
        if delivery.state is not State.LOADED or not any(
            own.is_needed_whole(delivery, ids) for own in compactors(locked)
        ):
            continue
        with locked.database.transaction():
            if delivery.compacted and Restorer(locked).restore(delivery):
                ids.remove(delivery.id)
        with contextlib.suppress(ArchiveGone, BadFile, ConfigError):
            is_exact = not any(found.changed_rows for _, found in compared(locked, locked.ledger.get(delivery.id)))
            locked.ledger.update(delivery, delivery.details.changed(was_exact=is_exact))
    return ids


def compact(locked: LockedFeed) -> None:
    if not locked.mode.compactor_type:
        return
    recover(locked)
    if not locked.ledger.newest(locked.feed.name, [State.LOADED]):  # so its undo tables may still be an earlier mode's
        return
    locked = settings.as_last_loaded(locked)
    for compactor in compactors(locked):
        table = compactor.table
        if not compactor.is_worth_a_sweep():
            continue
        with locked.database.transaction():
            table.database.loader.ready_indexes(table.target.table, table.undo)
            table.database.loader.refresh_statistics(table.undo)
            dropped = compactor.drop_unread() + sum(_drop(locked, own, compactor) for own in compactor.droppable())
        if dropped:
            locked.outcome.notes.append(
                f"{table.feed}: the undo table of {table.name} has {counted(dropped, 'row')} less."
            )


def _drop(locked: LockedFeed, delivery: Delivery, compactor: Compactor) -> int:
    """Drops one file's droppable undo rows, and returns how many.

    A file that cannot be read keeps its rows, and `verify` reports it.
    """
    progress.info("%s: compacting %s", delivery.feed, delivery.name)
    with contextlib.suppress(ArchiveGone, BadFile), locked.database.undone_on_error():
        if not delivery.compacted and _lacks_rows(locked, delivery):
            return 0
        [part] = (part for part, own in replayable_parts(locked, delivery) if own.table.name == compactor.table.name)
        with replayed(locked, delivery, part) as batches:
            dropped = compactor.drop(delivery, batches)
        if dropped:
            locked.ledger.update_all([delivery.id], compacted=True)
        return dropped
    return 0


def _lacks_rows(locked: LockedFeed, delivery: Delivery) -> bool:
    """Returns whether the file lacks rows, in any of its tables, that would be mistaken for dropped ones.

    All tables count, as all are restored together. Counting the rows first spares most files a second reading.
    """
    for part, compactor in replayable_parts(locked, delivery):
        table = compactor.table
        if compare.rows_kept(locked.mode, table, delivery) < delivery.rows_in(table.target.id):
            with replayed(locked, delivery, part) as batches:
                if compactor.seems_compacted(delivery, batches):
                    return True
    return False
