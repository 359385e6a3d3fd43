"""Merge: for each key, the table holds the row of the newest file that has it.

Rows are updated in place, which keeps their identities, the references to them and the columns that no file writes.
Once files may delete keys, by `delete_when` or `full`, the side table has marks, and `deletions` does the work.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, ColumnType
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import is_newer
from file_etl.ledger.session import Change
from file_etl.warehouse import changes
from file_etl.warehouse.databases.base import Condition, Overtaken, strictly
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.foresight import Foresight
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.marks import MARK, Mark, unmarked
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts, Mode
from file_etl.warehouse.modes.deletions import Deletions
from file_etl.warehouse.modes.versions import Versions


class Merge(Mode):
    has_key = True
    keeps_versions = True

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        target, deletes = table.target, bool(table.spec.delete_when or table.spec.full)
        return changes.for_table(target, columns, table.key, changes.Side(table.key, deletes))

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        if _has_deletions(table):
            return Deletions(Versions(table), incoming).put()
        versions, writers, delivery = Versions(table), table.writers(), incoming.delivery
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

    def foresee_putting(self, table: FeedTable, incoming: Selected, foresight: Foresight) -> Counts:
        count, rows, delivery = table.database.count, keyed.foreseen(table, incoming), incoming.delivery
        if not table.has_columns(table.key):
            return Counts(inserted=count(rows, unmarked(rows)))
        held, is_late = table.target.table, keyed.is_late(table, delivery)
        pairs = rows.join(held, table.same_key(held, rows))
        is_older = ~is_newer(held, delivery) if is_late else sa.true()
        is_open = ~_is_overruled(table, rows, delivery) if is_late else sa.true()
        inserted = count(rows, unmarked(rows), is_open) - count(pairs, unmarked(rows), is_open)
        deleted = count(pairs, Mark.DELETION.on(rows), is_older)
        if table.spec.full:
            deleted += count(held, is_older) - count(pairs, is_older)
        return Counts(inserted, count(pairs, unmarked(rows), is_older), deleted)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        database, rows = table.database, table.target.table
        matches, is_older = table.same_key(rows, some.rows), ~is_newer(rows, some.delivery)
        database.execute(database.delete_joined(rows, some.rows, matches, is_older, some.deletes))
        values = {name: value for name, value in some.values.items() if name not in table.key}
        database.execute(strictly(rows.update()).where(matches, is_older, some.is_good).values(values))
        replace(some, is_good=some.is_good & ~sa.exists().where(matches)).write(rows)

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """The oldest goes first, so that no version comes back only to be taken out next."""
        versions, counts = self._versions(table), Counts()
        if _has_deletions(table):
            return Deletions(versions).take_out(deliveries)
        versions.ready_indexes()
        for delivery in deliveries:
            table.database.lock_rows(versions.table, versions.table, versions.table.c._file_id == delivery.id)
            counts += versions.withdraw(delivery)
        return counts

    def deleted_with(self, table: FeedTable, delivery: Delivery, leaving: Sequence[int]) -> Condition:
        own = super().deleted_with(table, delivery, leaving)
        if table.target.side is None:
            return own
        if _has_deletions(table):
            return sa.false()  # `Deletions` finds them
        versions = Versions(table)
        stays = sa.func.coalesce(versions.side.c._file_id, 0).not_in(leaving)
        return own & ~sa.exists().where(versions.same_key(versions.table, versions.side), stays)

    def foresee_taking_out(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool) -> Counts:
        plain = super().foresee_taking_out([own for own in tables if not _has_deletions(own)], deliveries, refilled)
        deleting = filter(_has_deletions, tables)
        return sum((Deletions(Versions(table)).count_taking_out(deliveries) for table in deleting), plain)

    def is_starting_row(self, table: FeedTable) -> Condition:
        versions = Versions(table)
        return sa.exists().where(versions.same_key(versions.side, versions.table), versions.side.c._file_id.is_(None))

    def unwrite(self, table: FeedTable, column: str, files: Condition) -> None:
        versions, database = self._versions(table), table.database
        key, writers = versions.key, table.writers().get(column, sa.false())
        for rows in versions.table, versions.side:
            affected = table.is_from(rows, files), rows.c[column].is_(None), unmarked(rows)
            database.lock_rows(rows, rows, *affected)
            with table.target.scratch("unwritten", [*key, column], key) as keys:
                found = sa.select(*(rows.c[name] for name in key)).where(*affected).distinct()
                database.execute(keys.insert().from_select(key, found))
                database.index_temporary(keys, key)
                versions.fill_as_unwritten(keys, column, writers)
                update = rows.update().where(versions.same_key(rows, keys), *affected)
                database.execute(update.values({column: keys.c[column]}))

    def places(self, table: FeedTable) -> list[sa.FromClause]:
        return keyed.table_and_side(table)

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts its rows that wait in the side table, although no newer row stands in their place."""
        if table.target.side is None:
            return 0
        versions = Versions(table)
        rows, side = versions.table, versions.side
        is_covered = sa.exists().where(versions.same_key(rows, side), is_newer(rows, delivery))
        conditions = [side.c._file_id == delivery.id, unmarked(side), ~is_covered]
        if _has_deletions(table):
            other = side.alias()
            conditions.append(~sa.exists().where(versions.same_key(other, side), Mark.HIDDEN.on(other)))
        return table.database.count(side, *conditions)

    def _versions(self, table: FeedTable) -> Versions:
        table.catalog.prepared(table.name, lambda target: changes.for_side_table(target, table.key))
        return Versions(table)


def _has_deletions(table: FeedTable) -> bool:
    return table.target.side is not None and MARK in table.target.side.c


def _is_overruled(table: FeedTable, rows: sa.Table, delivery: Delivery) -> Condition:
    """The condition that a newer file has deleted a row's key, or would if the table had it."""
    if not _has_deletions(table):
        return sa.false()
    side = table.side
    if table.database.count(side, keyed.is_snapshot(table, side), is_newer(side, delivery)):
        return sa.true()
    return sa.exists().where(table.same_key(side, rows), is_newer(side, delivery))


class _Arrival:
    """One file's rows, in a scratch table, on their way in."""

    def __init__(self, versions: Versions, delivery: Delivery, incoming: sa.Table) -> None:
        self.versions = versions
        self.database = versions.database
        self.table = versions.table
        self.side = versions.side
        self.delivery = delivery
        self.incoming = incoming
        self.columns = [column for column in incoming.c if column.name != MARK]
        self.matches = versions.same_key(self.table, incoming)
        self.pairs = incoming.join(self.table, self.matches)
        self._locked: int | None = None

    def lock(self) -> None:
        """Keeps other writers off the rows of its keys, and checks that each key has at most one."""
        self._locked = self.database.lock_rows(self.table, self.pairs)
        if not self.versions.target.is_unique(self.versions.key):
            keyed.refuse_doubled(self.versions.fed, self.incoming, "rows")

    def forget_deleted_versions(self) -> None:
        """Someone who deleted a key's row deleted its versions with it, whether or not they put another in its place.

        A reload is the exception: it puts the deleted row back, on top of the older versions.
        """
        table, side = self.table, self.side
        has_row = sa.exists().where(self.versions.same_key(table, side))
        stale = [self.versions.same_key(side, self.incoming), ~has_row.where(table.c._file_id.is_not(None))]
        if self.delivery.in_effect:
            stale.append(has_row | is_newer(side, self.delivery))
        self.database.execute(self.database.delete_joined(side, self.incoming, *stale))

    def set_aside_late_rows(self) -> None:
        """Those whose key a newer file has go straight to the side table."""
        incoming = self.incoming
        if not keyed.is_late(self.versions.fed, self.delivery):
            return
        stored = self.versions.target.stored
        whole_row = [incoming.c.get(column.name, column) for column in stored]
        late = sa.select(*whole_row).select_from(self.pairs).where(is_newer(self.table, self.delivery))
        self.database.execute(self.side.insert().from_select([column.name for column in stored], late))

    def displace(self) -> int:
        """Moves the older versions to the side table, and updates their rows."""
        table, stored = self.table, self.versions.target.stored
        is_older = ~is_newer(table, self.delivery)
        is_another = sa.func.coalesce(table.c._file_id, 0) != self.delivery.id
        displaced = sa.select(*stored).select_from(self.pairs).where(is_older, is_another)
        self.database.execute(self.side.insert().from_select([column.name for column in stored], displaced))
        values = {column.name: column for column in self.columns if column.name not in self.versions.key}
        return self.database.write(strictly(table.update()).where(self.matches, is_older).values(values))

    def insert_new_keys(self, names: Sequence[str]) -> int:
        new = sa.select(*(self.incoming.c[name] for name in names)).where(~sa.exists().where(self.matches))
        in_order = new.order_by(self.incoming.c._line)
        with self._noticing_duplicate_errors():
            inserted = self._put_back_deleted_rows() if self.delivery.in_effect else 0
            inserted += self.database.insert_from(self.table, names, in_order)
        self._check_not_overtaken(inserted)
        return inserted

    def _put_back_deleted_rows(self) -> int:
        """In the columns that no file writes, such a row gets the values of the version below it."""
        versions, incoming = self.versions, self.incoming
        kept = [c for c in versions.target.stored if c.name not in incoming.c and not self.database.is_identity(c)]
        names = [*versions.key, *(column.name for column in kept)]
        below = versions.best_below(incoming, names, ~sa.exists().where(self.matches).correlate(incoming)).subquery()
        values: dict[str, sa.ColumnElement[Any]] = {column.name: column for column in self.columns}
        for column in kept:  # a version lacks a value for a NOT NULL column only if the column came after it
            default = None if column.nullable else versions.target.default_of(column.name)
            values[column.name] = sa.func.coalesce(below.c[column.name], sa.null() if default is None else default)
        rows = sa.select(*values.values()).select_from(incoming.join(below, versions.same_key(incoming, below)))
        return self.database.insert_from(self.table, list(values), rows)

    # Where a lock cannot keep out another application's new row, it is noticed afterwards, and the load starts again.

    @contextlib.contextmanager
    def _noticing_duplicate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            if self._locked is not None and self.database.lock_rows(self.table, self.pairs) != self._locked:
                raise self._overtaken() from None
            raise

    def _check_not_overtaken(self, inserted: int) -> None:
        if self._locked is None:
            return
        keys = self.database.count(self.incoming)
        if self._locked + inserted != keys:
            raise self._overtaken()
        may_be_doubled = inserted and not self.versions.target.is_unique(self.versions.key)
        if may_be_doubled and (self.database.lock_rows(self.table, self.pairs) or 0) > keys:
            raise self._overtaken()

    def _overtaken(self) -> Overtaken:
        return Overtaken(f"Something else kept inserting the keys of {self.delivery.key} while it was being merged.")
