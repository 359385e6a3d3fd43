"""Compacts the undo tables of `mode: merge`, which would otherwise grow by a whole table for each snapshot."""

import contextlib
from collections.abc import Sequence

import sqlalchemy as sa

from file_etl.engine import restore
from file_etl.engine.context import LockedFeed
from file_etl.engine.guards import settings
from file_etl.engine.loading.parts import Part, recorded_parts
from file_etl.engine.loading.replay import compared, replayed
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, ConfigError, counted
from file_etl.files.copies import ArchiveGone
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.ledger.where import older_than
from file_etl.outcome import progress
from file_etl.warehouse import compaction, compare
from file_etl.warehouse.feed_table import FeedTable

_LEAST_SHARE = 0.1  # of a file's rows, for which it is worth reading


def before_deleting(locked: LockedFeed, doomed: Sequence[Delivery]) -> None:
    """Restores the compacted versions of files that are about to be swept, and records whether their rows were edited.

    Neither can be done once the archive copies are gone.
    """
    locked = settings.as_last_loaded(locked)
    for delivery in doomed:
        if delivery.state is not State.LOADED or not locked.mode.compactable(locked.tables()):
            continue
        if delivery.compacted:
            with locked.database.transaction():
                restore.restore(locked, delivery)
        with contextlib.suppress(ArchiveGone, BadFile, ConfigError):
            is_exact = not any(found.changed_rows for _, found in compared(locked, delivery))
            locked.ledger.update(delivery, delivery.details.changed(was_exact=is_exact))


def compact(locked: LockedFeed) -> None:
    if not locked.mode.compactable(locked.tables()):
        return
    recover(locked)
    locked = settings.as_last_loaded(locked)
    for table in locked.mode.compactable(locked.tables()):
        if compaction.is_large(table):
            with locked.database.transaction():
                table.database.loader.ready_indexes(table.target.table, table.undo)
                table.database.loader.refresh_statistics(table.undo)
                dropped = _drop_permanently(locked, table) + _drop_restorable(locked, table)
            if dropped:
                locked.outcome.notes.append(
                    f"{table.feed}: the undo table of {table.name} has {counted(dropped, 'row')} less."
                )


def _last_swept(locked: LockedFeed) -> Delivery | None:
    return locked.ledger.newest(locked.feed.name, [State.LOADED], where.SWEPT)


def _drop_permanently(locked: LockedFeed, table: FeedTable) -> int:
    """Permanently drops versions of swept, unedited files that a newer swept file overwrote. Returns how many."""
    last = _last_swept(locked)
    if last is None or restore.compacted(locked, older_than(last), where.NOT_SWEPT):  # their restore needs these
        return 0
    has_versions = sa.exists().where(joins.is_file_of(table.undo))
    swept = locked.ledger.in_states(table.feed, [State.LOADED], where.SWEPT, has_versions)
    return sum(compaction.drop_permanently(table, delivery) for delivery in swept if delivery.details.was_exact)


def _drop_restorable(locked: LockedFeed, table: FeedTable) -> int:
    """Drops the undo rows that can be restored from archive copies. Returns how many were dropped."""
    ledger, last, dropped = locked.ledger, _last_swept(locked), 0
    for key in table.shapes():
        [sample] = ledger.select(
            where.of_feed(table.feed), where.in_state(State.LOADED), where.with_settings(key), limit=1
        )
        if (compactor := restore.compactor_of(locked, _part_for(locked, sample, table))) is None:
            continue
        with compactor.droppable(key) as droppable:
            file_id = droppable.c._file_id
            counts = dict(table.database.rows(sa.select(file_id, sa.func.count()).group_by(file_id)))
            for delivery in ledger.by_ids(counts):
                is_worth_it = counts[delivery.id] >= _LEAST_SHARE * delivery.rows_in(table.target.id)
                if is_worth_it and (last is None or delivery.rank > last.rank):
                    dropped += _drop(locked, delivery, compactor, droppable)
    return dropped


def _part_for(locked: LockedFeed, delivery: Delivery, table: FeedTable) -> Part:
    return next(part for part in recorded_parts(locked, delivery) if locked.table(part.spec).name == table.name)


def _drop(locked: LockedFeed, delivery: Delivery, compactor: compaction.Compactor, droppable: sa.Table) -> int:
    """Drops one file's droppable undo rows, and returns how many.

    A file that cannot be read keeps its rows, and `verify` reports it.
    """
    progress.info("%s: compacting %s", delivery.feed, delivery.name)
    with contextlib.suppress(ArchiveGone, BadFile), locked.database.connection.begin_nested():
        if not delivery.compacted and _lacks_rows(locked, delivery):
            return 0
        with replayed(locked, delivery, _part_for(locked, delivery, compactor.table)) as batches:
            dropped = compactor.drop(delivery, batches, droppable)
        if dropped:
            locked.ledger.update_all([delivery.id], compacted=True)
        return dropped
    return 0


def _lacks_rows(locked: LockedFeed, delivery: Delivery) -> bool:
    """Returns whether the file lacks rows, in any of its tables, that would be mistaken for compacted versions.

    All tables count, as all are restored together. Counting the rows first spares most files a second reading.
    """
    for part in recorded_parts(locked, delivery):
        compactor, table = restore.compactor_of(locked, part), locked.table(part.spec)
        if compactor and compare.rows_kept(locked.mode, table, delivery) < delivery.rows_in(table.target.id):
            with replayed(locked, delivery, part) as batches:
                if compactor.seems_compacted(delivery, batches):
                    return True
    return False
