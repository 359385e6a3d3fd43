"""What merge and history have in common: rows have a key, and are updated in place, so manual edits are guarded."""

from collections.abc import Collection, Sequence

from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Plan
from file_etl.warehouse import preserved_columns
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks, Saved
from file_etl.warehouse.modes.base import Mode


class InPlaceMode(Mode):
    """The base of the modes that update rows in place by key: merge and history."""

    def deleted_for_reload(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        return []

    def checks_for_back_out(self) -> SafetyChecks:
        return SafetyChecks(spares_manual_edits=True)

    def guarded_in_back_out(self, plan: Plan) -> list[Delivery]:
        return plan.take_out

    def lock_rows_of(self, table: FeedTable, delivery: Delivery) -> None:
        rows = table.target.table
        table.database.loader.lock_rows(rows, rows, rows.c._file_id == delivery.id)

    def start_preserving(self, table: FeedTable, future: FeedTable, retyped: Collection[str]) -> Saved | None:
        return preserved_columns.start_preserving(table, future, retyped)
