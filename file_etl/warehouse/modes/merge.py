"""Merge: for each key, the table holds the row of the newest file that has it.

Rows are updated in place, which keeps their identities, the references to them and the columns that no file writes.
`Upserts` does the work while files only insert and update. `Deletions`, which is slower, does it once they may delete.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Value
from file_etl.db.statements import Change, Condition, or_abort
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import is_newer
from file_etl.warehouse import changes
from file_etl.warehouse.compaction.versions import VersionCompactor
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import flag, flag_types
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.deletions import Deletions
from file_etl.warehouse.modes.in_place import InPlaceMode
from file_etl.warehouse.modes.soft_deletions import SoftDeletions
from file_etl.warehouse.modes.upserts import Upserts
from file_etl.warehouse.modes.versions import Versions
from file_etl.warehouse.queries import insert_from
from file_etl.warehouse.undo_table import UNDO_KIND, UndoKind, is_placeholder, is_saved_row


class Merge(InPlaceMode):
    compactor_type = VersionCompactor

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        target, deletes = table.target, bool(table.spec.delete_when or table.spec.full or table.spec.soft_delete)
        return changes.for_table(target, columns | flag_types(table), table.key, changes.UndoTable(table.key, deletes))

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        return _algorithm(table, incoming).put()

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        count, rows, delivery = table.database.count, keyed.arriving_read_only(table, incoming), incoming.delivery
        if not table.has_columns(table.key):
            return Counts(inserted=count(rows, is_saved_row(rows)))
        held, is_late = table.target.table, keyed.is_late(table, delivery)
        pairs = rows.join(held, table.same_key(held, rows))
        is_older = ~is_newer(held, delivery) if is_late else sa.true()
        may_be_deleted = is_late and table.target.undo is not None and not table.spec.soft_delete
        is_open = ~_algorithm(table).is_overruled(rows, delivery) if may_be_deleted else sa.true()
        inserted = count(rows, is_saved_row(rows), is_open) - count(pairs, is_saved_row(rows), is_open)
        may_go = [is_older, ~is_placeholder(held)]
        may_go += [held.c[name].is_distinct_from(value) for name, value in _flagged(table, True).items()]
        deleted = count(pairs, UndoKind.DELETION.on(rows), *may_go)
        if table.spec.full:
            deleted += count(held, *may_go) - count(pairs, *may_go)
        updated = count(pairs, is_saved_row(rows), is_older)
        return Counts(inserted, updated + deleted) if table.spec.soft_delete else Counts(inserted, updated, deleted)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        database, rows = table.database, table.target.table
        matches, is_older = table.same_key(rows, some.rows), ~is_newer(rows, some.delivery)
        if not table.spec.soft_delete:
            database.execute(database.dialect.delete_joined(rows, some.rows, matches, is_older, some.deletes))
        values = some.values | _flagged(table, False)
        changed = {name: value for name, value in values.items() if name not in table.key}
        database.execute(or_abort(rows.update()).where(matches, is_older, some.is_good).values(changed))
        new = sa.select().where(some.is_good, ~sa.exists().where(matches).correlate(some.rows))
        insert_from(database, rows, values, new)

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        _prepare_undo_table(table)
        return _algorithm(table).take_out(deliveries)

    def deleted_with(self, table: FeedTable, delivery: Delivery, leaving: Sequence[int]) -> Condition:
        own = super().deleted_with(table, delivery, leaving)
        return own if table.target.undo is None else own & _algorithm(table).has_no_other_version(leaving)

    def count_taking_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        if table.target.undo is not None and isinstance(algorithm := _algorithm(table), Deletions):
            return algorithm.count_taking_out(deliveries)
        return super().count_taking_out(table, deliveries)

    def is_starting_row(self, table: FeedTable) -> Condition:
        versions = Versions(table)
        return sa.exists().where(versions.same_key(versions.undo, versions.table), versions.undo.c._file_id.is_(None))

    def clear_inherited_nulls(self, table: FeedTable, column: str, files: Condition) -> None:
        _prepare_undo_table(table)
        versions, database = Versions(table), table.database
        key, writers = versions.key, table.writers().get(column, sa.false())
        for rows in versions.table, versions.undo:
            affected = table.is_from(rows, files), rows.c[column].is_(None), is_saved_row(rows)
            database.loader.lock_rows(rows, rows, *affected)
            with table.target.temporary_table("unwritten", [*key, column], key) as keys:
                found = sa.select(*(rows.c[name] for name in key)).where(*affected).distinct()
                database.execute(keys.insert().from_select(key, found))
                database.loader.index_temporary(keys, key)
                versions.fill_as_unwritten(keys, column, writers)
                update = rows.update().where(versions.same_key(rows, keys), *affected)
                database.execute(update.values({column: keys.c[column]}))

    def row_locations(self, table: FeedTable) -> list[sa.FromClause]:
        return keyed.table_and_undo_table(table)

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts a delivery's rows in the undo table that no newer row has replaced, and no file has deleted."""
        if table.target.undo is None:
            return 0
        versions = Versions(table)
        rows, undo = versions.table, versions.undo
        is_covered = sa.exists().where(versions.same_key(rows, undo), is_newer(rows, delivery))
        is_waiting = undo.c._file_id == delivery.id, is_saved_row(undo)
        return table.database.count(undo, *is_waiting, ~is_covered, ~_algorithm(table).is_hidden(undo))


def _flagged(table: FeedTable, is_true: bool) -> dict[str, Value]:
    """Returns the value of the `soft_delete` flag by its column's name, if the table has that column."""
    names = table.spelled(table.spec.flags)
    return {name: flag(table, name, is_true) for name in names if name in table.target.columns}


def _prepare_undo_table(table: FeedTable) -> None:
    table.warehouse.prepared(table.name, lambda target: changes.for_undo_table(target, table.key))


def _algorithm(table: FeedTable, incoming: Incoming | None = None) -> Upserts | Deletions:
    """Returns `Deletions` if the undo table can hold tombstones, and otherwise `Upserts`.

    It can hold them once any file has been loaded with `delete_when` or `full`.
    """
    if UNDO_KIND not in table.undo.c:
        return Upserts(Versions(table), incoming)
    return (SoftDeletions if table.spec.soft_delete else Deletions)(Versions(table), incoming)
