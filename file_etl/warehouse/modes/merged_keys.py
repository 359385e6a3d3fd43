"""The keys that a change concerns, in a merge whose files may delete keys, and what people have done to them."""

import contextlib
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import NEWEST_FIRST, is_newer
from file_etl.ledger.where import newer_than
from file_etl.warehouse import flags
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.keyed import Query
from file_etl.warehouse.modes.versions import MergedTable, Versions
from file_etl.warehouse.queries import file_of
from file_etl.warehouse.undo_table import (
    UndoKind,
    is_saved_row,
)

HOLDER = "_file_etl_holder"  # the file of a key's row in the table: 0 for a starting row, and NULL if it has none
IS_HIDDEN = "_file_etl_hidden"
NO_FILE = -1


class MergedKeys(MergedTable):
    def __init__(self, versions: Versions) -> None:
        super().__init__(versions.feed_table)
        self.versions = versions

    def of_files(self, leaving: Sequence[Delivery]) -> list[Query]:
        """Returns queries for the keys that the files have, and the keys that a full one may hide by lacking them."""
        if not leaving:
            return []
        undo, snapshots = self.undo, self.snapshots()
        sources = [keyed.keys_in(self.feed_table, rows, is_of(rows, leaving)) for rows in (self.table, undo)]
        staying = [file_id for file_id in snapshots if file_id not in {delivery.id for delivery in leaving}]
        if staying == snapshots:
            return sources
        if flag := self.feed_table.spec.soft_delete:
            [name] = self.feed_table.spelled([flag])
            is_deleted = self.table.c[name] == flags.flag(self.feed_table, name, True)
            return [*sources, keyed.keys_in(self.feed_table, self.table, is_deleted)]
        if not staying:
            return [*sources, keyed.keys_in(self.feed_table, undo, undo.c._file_id == NO_FILE)]
        # It hides all but its own keys and those of later files.
        newest = self.feed_table.warehouse.ledger.get(staying[0])
        since = joins.file_ids(where.of_feed(newest.feed), where.is_delivery(newest) | newer_than(newest))
        return [*sources, keyed.keys_in(self.feed_table, undo, undo.c._file_id.in_(since))]

    def snapshots(self) -> list[int]:
        """Returns the ids of the full files, newest first."""
        query = joins.file_ids(joins.is_file_of(self.undo), keyed.is_snapshot(self.feed_table, self.undo))
        return [file_id for (file_id,) in self.database.rows(query.order_by(*NEWEST_FIRST))]

    @contextlib.contextmanager
    def locked(self, sources: Sequence[Query]) -> Iterator[sa.Table]:
        """Yields a temporary table of the keys that the queries give, and locks their rows in the table.

        Each key comes with the file id of its row, and with whether files keep it out of the table.
        """
        database, table, undo = self.database, self.table, self.undo
        self.versions.ready_indexes()
        database.loader.lock_rows(table, table, sa.false())
        database.loader.refresh_statistics(undo)
        facts = [sa.Column(HOLDER, sa.BigInteger), sa.Column(IS_HIDDEN, sa.BigInteger)]
        with keyed.distinct(self.feed_table, self.key, sources, facts) as keys:
            database.loader.lock_rows(table, keys.join(table, self.same_key(table, keys)))
            if not self.versions.target.is_unique(self.key):
                keyed.refuse_doubled(self.feed_table, keys, "rows")
            database.execute(keys.update().where(self.same_key(table, keys)).values({HOLDER: file_of(table)}))
            is_hidden = sa.exists().where(self.same_key(undo, keys), UndoKind.HIDDEN.on(undo))
            database.execute(keys.update().where(lacks_files_row(keys), is_hidden).values({IS_HIDDEN: 1}))
            yield keys

    def pass_over_deleted(self, keys: sa.Table, *conditions: Condition) -> None:
        """Removes from `keys` each key that has no row and that no file hides. It was deleted by hand, and stays so."""
        self.database.execute(keys.delete().where(keys.c[HOLDER].is_(None), keys.c[IS_HIDDEN].is_(None), *conditions))

    def forget_deleted(self, keys: sa.Table, arriving: Delivery | None = None) -> None:
        """Deletes the saved versions of the keys whose rows were deleted by hand, as that deletes their versions too.

        A reload is the exception: it puts the row back on top of the older versions.
        """
        stale = self.same_key(self.undo, keys), self.is_obsolete(keys, arriving)
        self.database.execute(self.database.dialect.delete_joined(self.undo, keys, *stale))

    def is_obsolete(self, keys: sa.Table, arriving: Delivery | None = None) -> Condition:
        """Returns the condition that a saved version is obsolete, as someone deleted or inserted its key's row."""
        undo, is_hidden = self.undo, keys.c[IS_HIDDEN].is_not(None)
        is_lost = ~is_hidden & lacks_files_row(keys)
        if arriving and arriving.in_effect:
            is_lost &= keys.c[HOLDER].is_not(None) | is_newer(undo, arriving)
        has_new_start = is_hidden & keys.c[HOLDER].is_not(None) & keyed.is_starting(undo)
        return sa.and_(lacks_files_row(keys), is_saved_row(undo), is_lost | has_new_start)


def lacks_files_row(keys: sa.Table) -> Condition:
    """Returns the condition that the table has no row for a key, or only a starting row."""
    return sa.func.coalesce(keys.c[HOLDER], number(0)) == number(0)


def is_of(rows: sa.Table, files: Sequence[Delivery]) -> Condition:
    return is_among(rows.c._file_id, files)


def is_among(file_id: Value, files: Sequence[Delivery]) -> Condition:
    """Returns the condition that a file id belongs to one of the files.

    The ids are literals, as a rebuild has more of them than a statement may have parameters.
    """
    return file_id.in_([number(delivery.id) for delivery in files]) if files else sa.false()
