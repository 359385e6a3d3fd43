"""Refuses to discard what people have changed in a file's rows. Call it within the transaction that would."""

from collections.abc import Sequence

from file_etl.errors import BadFile, ConfigError, NeedsForce, counted, listed
from file_etl.ledger.delivery import Delivery
from file_etl.steps import verify
from file_etl.steps.feeds import LockedFeed
from file_etl.warehouse.compare import Difference
from file_etl.warehouse.feed_table import FeedTable


class Corrected(NeedsForce):
    """Some of a file's rows have been changed by hand. `tables` has each table with such rows, and its difference."""

    def __init__(self, delivery: Delivery, tables: list[tuple[FeedTable, Difference]]) -> None:
        table, difference = tables[0]
        super().__init__(
            f"{table.name} has {counted(difference.changed_rows, 'row')} of {delivery.key} with other values than "
            f"the file gives, the first from line {difference.first_changed_line}. Changes made by hand would be lost."
        )
        self.tables = tables


def refuse_to_discard(locked: LockedFeed, deliveries: Sequence[Delivery]) -> None:
    """Compares the rows with their files. A row that was deleted by hand is no loss."""
    for delivery in deliveries:
        try:
            _refuse_corrections(locked, delivery)
        except (BadFile, ConfigError) as error:
            raise NeedsForce(f"{delivery.key} cannot be checked for changes made by hand: {error}") from None


def refuse_to_overwrite(locked: LockedFeed, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """As `refuse_to_discard`, before a reload. It passes, and returns, the files that cannot be read as they were.

    To read those anew is the very purpose of a reload.
    """
    unchecked = []
    for delivery in deliveries:
        try:
            if _transform_has_changed(locked, delivery):
                unchecked.append(delivery)
                continue
            with locked.database.connection.begin_nested():  # so that the transaction outlives a replay that fails
                _refuse_corrections(locked, delivery)
        except (BadFile, ConfigError):
            unchecked.append(delivery)
    return unchecked


def before_reloading(locked: LockedFeed, delivery: Delivery, overwrites: bool) -> list[str]:
    """Returns what is to be said once a loaded file is reloaded. Unless it `overwrites`, a changed row refuses that."""
    try:
        unchecked = refuse_to_overwrite(locked, [delivery])
    except Corrected as corrected:
        if not overwrites:
            raise
        return [
            f"{delivery.key} overwrote changes made by hand in {counted(difference.changed_rows, 'row')} of "
            f"{table.name}, the first from line {difference.first_changed_line}."
            for table, difference in corrected.tables
        ]
    return [about_unchecked(unchecked)] if unchecked else []


def about_unchecked(deliveries: Sequence[Delivery]) -> str:
    keys = listed([delivery.key for delivery in deliveries])
    return f"Not checked for changes made by hand, as their transform or their reading has changed: {keys}"


def foresee_deleting(locked: LockedFeed, deliveries: Sequence[Delivery]) -> None:
    for table in (table for table in locked.tables() if table.target.has_lineage):
        for delivery in deliveries:
            deleted = locked.mode.deleted_with(table, delivery, [other.id for other in deliveries])
            table.refuse_to_lose(table.hand_filled(table.target.table, table.unwritten_by(delivery), deleted))


def _refuse_corrections(locked: LockedFeed, delivery: Delivery) -> None:
    for table in locked.tables():
        if locked.mode.has_key and table.target.has_lineage and not locked.database.only_looks:
            rows = table.target.table
            locked.database.lock_rows(rows, rows, rows.c._file_id == delivery.id)
    if changed := [(table, found) for table, found in verify.compared(locked, delivery) if found.changed_rows]:
        raise Corrected(delivery, changed)


def _transform_has_changed(locked: LockedFeed, delivery: Delivery) -> bool:
    settings = locked.ledger.settings_of(delivery)
    assert settings
    return any(own.transform_checksum != locked.transforms.of(own.spec).checksum for own in settings.tables)
