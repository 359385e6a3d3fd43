"""Refuses to discard manual edits to a file's rows. Call these checks in the transaction that would discard them."""

from collections.abc import Sequence

from file_etl.engine.context import FeedContext
from file_etl.engine.loading.replay import compared
from file_etl.errors import BadFile, ConfigError, NeedsForce, counted, listed
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.compare import Difference
from file_etl.warehouse.feed_table import FeedTable


class ManuallyEdited(NeedsForce):
    """Some of a file's rows have manual edits. `tables` has each table with such rows, and its difference."""

    def __init__(self, delivery: Delivery, tables: list[tuple[FeedTable, Difference]]) -> None:
        table, difference = tables[0]
        super().__init__(
            f"{table.name} has {counted(difference.changed_rows, 'row')} of {delivery.key} with other values than "
            f"the file gives, the first from line {difference.first_changed_line}.{difference.changed_example} "
            "Changes made by hand would be lost."
        )
        self.tables = tables


def refuse_to_discard(context: FeedContext, deliveries: Sequence[Delivery]) -> None:
    """Raises NeedsForce if the deliveries' rows differ from their files, or cannot be compared with them.

    A row that was deleted manually is no loss.
    """
    for delivery in deliveries:
        try:
            _refuse_manual_edits(context, delivery)
        except (BadFile, ConfigError) as error:
            raise NeedsForce(f"{delivery.key} cannot be checked for changes made by hand: {error}") from None


def refuse_to_overwrite(context: FeedContext, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Raises ManuallyEdited if a reload would overwrite manual edits. Returns the deliveries that it cannot check.

    Those files cannot be read as they were before. They are allowed, as reading them anew is the purpose of a reload.
    """
    unchecked = []
    for delivery in deliveries:
        try:
            if _transform_has_changed(context, delivery):
                unchecked.append(delivery)
                continue
            with context.database.undone_on_error():
                _refuse_manual_edits(context, delivery)
        except (BadFile, ConfigError):
            unchecked.append(delivery)
    return unchecked


def before_reloading(context: FeedContext, delivery: Delivery, overwrites: bool) -> list[str]:
    """Checks a loaded file for manual edits, and returns the notes to show after its reload.

    Unless `overwrites`, an edited row raises ManuallyEdited.
    """
    try:
        unchecked = refuse_to_overwrite(context, [delivery])
    except ManuallyEdited as corrected:
        if not overwrites:
            raise
        verb = "would overwrite" if context.is_dry_run else "overwrote"
        return [
            f"{delivery.key} {verb} changes made by hand in {counted(difference.changed_rows, 'row')} of "
            f"{table.name}, the first from line {difference.first_changed_line}."
            for table, difference in corrected.tables
        ]
    return [about_unchecked(unchecked)] if unchecked else []


def about_unchecked(deliveries: Sequence[Delivery]) -> str:
    """Returns the note that lists the deliveries that could not be checked for manual edits."""
    keys = listed([delivery.key for delivery in deliveries])
    return f"Not checked for changes made by hand, as their transform or their reading has changed: {keys}"


def refuse_to_delete(context: FeedContext, deliveries: Sequence[Delivery]) -> None:
    """Refuses if a row that would be deleted with the deliveries has a value in a column that no file writes."""
    for table in (table for table in context.tables() if table.target.has_lineage):
        for delivery in deliveries:
            deleted = context.mode.deleted_with(table, delivery, [other.id for other in deliveries])
            table.refuse_to_lose(table.manually_filled(table.target.table, table.unwritten_by(delivery), deleted))


def _refuse_manual_edits(context: FeedContext, delivery: Delivery) -> None:
    for table in context.tables():
        if table.target.has_lineage:
            context.mode.lock_rows_of(table, delivery)
    if changed := [(table, found) for table, found in compared(context, delivery) if found.changed_rows]:
        raise ManuallyEdited(delivery, changed)


def _transform_has_changed(context: FeedContext, delivery: Delivery) -> bool:
    settings = context.ledger.settings_of(delivery)
    assert settings
    return any(own.transform_checksum != context.transforms.of(own.spec).checksum for own in settings.tables)
