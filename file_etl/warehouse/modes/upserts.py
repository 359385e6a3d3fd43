"""A merge in which files only insert and update. `Deletions` has the same methods, for files that may also delete."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.errors import ConcurrentWrite
from file_etl.db.statements import or_abort
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import is_newer
from file_etl.ledger.where import Condition
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.incoming import Incoming
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.versions import Versions
from file_etl.warehouse.queries import columns_of, file_of
from file_etl.warehouse.undo_table import UNDO_KIND


class Upserts:
    """Loads and removes files in a merge whose files only insert and update."""

    def __init__(self, versions: Versions, incoming: Incoming | None = None) -> None:
        self.versions = versions
        self.incoming = incoming

    def put(self) -> Counts:
        """Merges the incoming file into the table, and returns the counts."""
        assert self.incoming
        versions, incoming, table = self.versions, self.incoming, self.versions.feed_table
        writers, delivery = table.writers(), incoming.delivery
        written = [*incoming.names, *LINEAGE]
        # A version has a value for each column that any file writes, or it would inherit one from a file that may go.
        unwritten = [name for name in writers if name not in written]
        with keyed.arriving(table, incoming, unwritten) as rows:
            versions.ready_indexes()
            arrival = _Arrival(versions, delivery, rows)
            arrival.lock()
            arrival.forget_deleted_versions()
            counts = Counts()
            if delivery.in_effect:  # and today's reading may lack some of the keys that it had
                counts += versions.withdraw(delivery, ~sa.exists().where(arrival.matches))
            for name in unwritten:
                versions.fill_as_unwritten(rows, name, writers[name])
            arrival.set_aside_late_rows()
            return counts + Counts(updated=arrival.displace(), inserted=arrival.insert_new_keys(written))

    def take_out(self, leaving: Sequence[Delivery]) -> Counts:
        """Removes the files' versions. The oldest goes first, so that no version comes back only to be removed next."""
        versions, counts = self.versions, Counts()
        versions.ready_indexes()
        for delivery in leaving:
            versions.database.loader.lock_rows(versions.table, versions.table, versions.table.c._file_id == delivery.id)
            counts += versions.withdraw(delivery)
        return counts

    def has_no_other_version(self, leaving: Sequence[int]) -> Condition:
        """The condition that a row's key has no version in the undo table but those of the leaving files."""
        table, undo = self.versions.table, self.versions.undo
        return ~sa.exists().where(self.versions.same_key(table, undo), file_of(undo).not_in(leaving))

    def is_overruled(self, rows: sa.Table, delivery: Delivery) -> Condition:
        return sa.false()

    def is_hidden(self, rows: sa.Table) -> Condition:
        return sa.false()


class _Arrival:
    """The steps that merge one file's rows from a temporary table into the table."""

    def __init__(self, versions: Versions, delivery: Delivery, incoming: sa.Table) -> None:
        self.versions = versions
        self.database = versions.database
        self.table = versions.table
        self.undo = versions.undo
        self.delivery = delivery
        self.incoming = incoming
        self.columns = [column for column in incoming.c if column.name != UNDO_KIND]
        self.matches = versions.same_key(self.table, incoming)
        self.pairs = incoming.join(self.table, self.matches)
        self._locked: int | None = None

    def lock(self) -> None:
        """Locks the table's rows that have the file's keys, and checks that each key has at most one row."""
        self._locked = self.database.loader.lock_rows(self.table, self.pairs)
        if not self.versions.target.is_unique(self.versions.key):
            keyed.refuse_doubled(self.versions.feed_table, self.incoming, "rows")

    def forget_deleted_versions(self) -> None:
        """Deletes the saved versions of the file's keys whose rows were deleted by hand.

        Deleting a row deletes its versions, whether or not another row was put in its place. A reload is the exception:
        it puts the deleted row back, on top of the older versions.
        """
        table, undo = self.table, self.undo
        has_row = sa.exists().where(self.versions.same_key(table, undo))
        stale = [self.versions.same_key(undo, self.incoming), ~has_row.where(table.c._file_id.is_not(None))]
        if self.delivery.in_effect:
            stale.append(has_row | is_newer(undo, self.delivery))
        self.database.execute(self.database.dialect.delete_joined(undo, self.incoming, *stale))

    def set_aside_late_rows(self) -> None:
        """Copies the file's rows straight to the undo table where the table has their key from a newer file."""
        incoming = self.incoming
        if not keyed.is_late(self.versions.feed_table, self.delivery):
            return
        stored = self.versions.target.stored
        whole_row = [incoming.c.get(column.name, column) for column in stored]
        late = sa.select(*whole_row).select_from(self.pairs).where(is_newer(self.table, self.delivery))
        self.database.execute(self.undo.insert().from_select([column.name for column in stored], late))

    def displace(self) -> int:
        """Moves the older versions to the undo table, and updates their rows."""
        table, stored = self.table, self.versions.target.stored
        is_older = ~is_newer(table, self.delivery)
        is_another = file_of(table) != self.delivery.id
        displaced = sa.select(*stored).select_from(self.pairs).where(is_older, is_another)
        self.database.execute(self.undo.insert().from_select([column.name for column in stored], displaced))
        values = {column.name: column for column in self.columns if column.name not in self.versions.key}
        return self.database.write(or_abort(table.update()).where(self.matches, is_older).values(values))

    def insert_new_keys(self, names: Sequence[str]) -> int:
        new, in_order = (
            sa.select().where(~sa.exists().where(self.matches).correlate(self.incoming)),
            [self.incoming.c._line],
        )
        identities = Identities(self.versions.feed_table, names)
        with self._noticing_duplicate_errors():
            inserted = self._put_back_deleted_rows() if self.delivery.in_effect else 0
            inserted += identities.insert(columns_of(self.incoming, names), new, in_order)
        self._check_no_concurrent_write(inserted)
        return inserted

    def _put_back_deleted_rows(self) -> int:
        """Inserts again a reloaded file's rows that were deleted by hand and have an older version. Returns the count.

        The columns that no file writes get the values of that older version.
        """
        versions, incoming = self.versions, self.incoming
        kept = [
            c for c in versions.target.stored if c.name not in incoming.c and not self.database.catalog.is_identity(c)
        ]
        names = [*versions.key, *(column.name for column in kept)]
        below = versions.best_below(incoming, names, ~sa.exists().where(self.matches).correlate(incoming)).subquery()
        values: dict[str, sa.ColumnElement[Any]] = {column.name: column for column in self.columns}
        for column in kept:  # a version lacks a value for a NOT NULL column only if the column came after it
            default = None if column.nullable else versions.target.default_of(column.name)
            values[column.name] = sa.func.coalesce(below.c[column.name], sa.null() if default is None else default)
        rows = sa.select(*values.values()).select_from(incoming.join(below, versions.same_key(incoming, below)))
        return self.database.loader.insert_from(self.table, list(values), rows)

    # Where a lock cannot keep out another application's new row, it is noticed afterwards, and the load starts again.

    @contextlib.contextmanager
    def _noticing_duplicate_errors(self) -> Iterator[None]:
        """Turns an integrity error into ConcurrentWrite if another writer has inserted some of the file's keys."""
        try:
            yield
        except sa.exc.IntegrityError:
            if self._locked is not None and self.database.loader.lock_rows(self.table, self.pairs) != self._locked:
                raise self._concurrent_write() from None
            raise

    def _check_no_concurrent_write(self, inserted: int) -> None:
        if self._locked is None:
            return
        keys = self.database.count(self.incoming)
        if self._locked + inserted != keys:
            raise self._concurrent_write()
        may_be_doubled = inserted and not self.versions.target.is_unique(self.versions.key)
        if may_be_doubled and (self.database.loader.lock_rows(self.table, self.pairs) or 0) > keys:
            raise self._concurrent_write()

    def _concurrent_write(self) -> ConcurrentWrite:
        return ConcurrentWrite(
            f"Something else kept inserting the keys of {self.delivery.key} while it was being merged."
        )
