"""Replace: the table holds the newest file's rows. Its starting rows wait in the undo table while a file is loaded."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.config.table_keys import Table
from file_etl.db.statements import Change
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.plan import Slot
from file_etl.ledger.states import IN_EFFECT, State
from file_etl.ledger.where import older_than
from file_etl.warehouse import changes
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.modes.base import Counts, Mode


class Replace(Mode):
    def slot(self, delivery: Delivery) -> Slot:
        return Slot(delivery.feed)

    def reading_order(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        return list(reversed(deliveries))

    def least_rows(self, spec: Table) -> int:
        return 1

    def may_remove_other_rows(self, spec: Table) -> bool:
        return True

    def misplaced_starting_rows(self, rows_by_file: dict[int | None, int]) -> int:
        return rows_by_file.get(None, 0) if len(rows_by_file) > 1 else 0

    def is_lost(self, delivery: Delivery) -> bool:
        """Whether a delivery is not in effect and has been swept, so that it cannot come back from the archive."""
        return not delivery.in_effect and delivery.swept_at is not None

    def needed_for_back_out(self, ledger: Ledger, tables: Sequence[FeedTable]) -> Iterator[tuple[int, str]]:
        name = self.feed.name
        if current := ledger.newest(name, IN_EFFECT):
            yield current.id, f"it is the current file of {name}"
            if previous := ledger.newest(
                name, [State.SUPERSEDED], older_than(current), where.other_bytes_than(current)
            ):
                yield previous.id, f"a back-out of {name} would bring it back"

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        """Returns the table's schema changes, and the undo table's if it exists. Only starting rows need one."""
        return super().needs(table, columns) if table.target.undo is None else self.may_need(table, columns)

    def may_need(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        return changes.for_table(table.target, columns, undo=changes.UndoTable())

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        database, target = table.database, table.target
        going = database.count(target.table) if target.exists else 0
        return Counts(inserted=database.count(incoming.rows, incoming.is_good), deleted=going)

    def prepare_for_load(self, table: FeedTable) -> Counts:
        """Moves the starting rows to the undo table."""
        if not table.target.exists:
            return Counts()
        database = table.database
        target = table.warehouse.prepared(table.name, lambda target: changes.for_table(target, {}))
        if not database.count(target.table, target.table.c._file_id.is_(None)):
            return Counts()
        target = table.warehouse.prepared(table.name, changes.for_undo_table)
        return Counts(deleted=table.move_to_undo_table(target.table.c._file_id.is_(None)))

    def restore_starting_rows(self, table: FeedTable) -> Counts:
        """Moves the starting rows from the undo table back into the table."""
        if table.target.undo is None:
            return Counts()
        target = table.warehouse.prepared(table.name, changes.for_undo_table)
        assert target.undo is not None
        table.database.loader.insert_whole_rows(
            target.table, sa.select(*(target.undo.c[c.name] for c in target.stored))
        )
        return Counts(inserted=table.database.write(target.undo.delete()))

    def count_taking_out_of_all(
        self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool
    ) -> Counts:
        sides = [(table.database, table.target.undo) for table in tables if not refilled]
        starting = sum(database.count(undo) for database, undo in sides if undo is not None)
        counts = super().count_taking_out_of_all(tables, deliveries, refilled) + Counts(inserted=starting)
        for table in tables if refilled else ():  # a returning file sets aside the rows that were inserted by hand
            rows = table.target.table
            counts += Counts(deleted=table.database.count(rows, rows.c._file_id.is_(None)))
        return counts
