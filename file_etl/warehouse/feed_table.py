"""One of a feed's tables: which columns its files write, and the care that is taken in deleting its rows."""

from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.column_keys import Column
from file_etl.config.columns import LINEAGE, actual_name
from file_etl.config.keys import Feed
from file_etl.config.layout import Shape
from file_etl.config.table_keys import Table
from file_etl.db.catalog import Reference
from file_etl.db.connection import Database
from file_etl.db.errors import ConcurrentWrite
from file_etl.db.statements import Condition
from file_etl.errors import NeedsForce, counted, listed
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.ledger.tables import TableName
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.target import Target
from file_etl.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class SafetyChecks:
    """The kinds of data that file_etl refuses to lose when it removes rows."""

    spares_other_tables: bool = True
    spares_manual_edits: bool = False  # values that someone put in columns that the row's file does not write
    spares_effects: bool = True  # of after_load, where no after_backout would undo them
    spares_versions: bool = True  # that were compacted, and whose archive copy is gone
    spares_computed_values: bool = True  # of a file that comes back, whose SQL has a variable that has changed
    spares_looked_up_rows: bool = True  # that the loaded files of other feeds hold
    spares_loaded_rows: bool = False  # of a file that is reloaded, and would have fewer

    def unless(self, force: bool) -> "SafetyChecks":
        """Returns these checks, or with `force` a set with every check turned off."""
        return SafetyChecks(*(False for _ in fields(self))) if force else self


class Saved(NamedTuple):
    """The temporary table in which a rebuild saves, for each row that it deletes, the columns that no file wrote."""

    table: sa.Table
    match: list[str]  # the columns by which a row is known again


@dataclass(frozen=True)
class FeedTable:
    """One table of a feed: its config (`spec`), its state in the database (`target`), and safe deletion of its rows."""

    warehouse: Warehouse
    feed: str
    spec: Table
    safety: SafetyChecks = SafetyChecks()
    saves_to: Saved | None = None
    feeds: Collection[Feed] = ()  # all of the project's, for the lookups between them
    # In a dry run, it is called with the conditions for each set of rows that would be deleted.
    on_foreseen_delete: Callable[[Sequence[Condition]], None] = lambda conditions: None

    @property
    def database(self) -> Database:
        return self.warehouse.database

    @property
    def name(self) -> TableName:
        return self.warehouse.name(self.spec.table)

    @property
    def target(self) -> Target:
        return self.warehouse.target(self.name)

    @property
    def key(self) -> list[str]:
        return self.spelled(self.spec.key)

    @property
    def indexed(self) -> list[str]:
        """The columns by which rows are looked up: those of `key` and `per`."""
        return self.spelled([*self.spec.key, *self.spec.per])

    @property
    def undo(self) -> sa.Table:
        """The undo table. The caller must have made sure that it exists."""
        assert self.target.undo is not None
        return self.target.undo

    def has_columns(self, names: Sequence[str]) -> bool:
        return all(name in self.target.columns for name in names)

    def spelled(self, names: Sequence[str]) -> list[str]:
        """Returns column names as the table spells them."""
        return [actual_name(name, self.target.columns) for name in names]

    def same_key(self, left: sa.FromClause, right: sa.FromClause) -> Condition:
        return sa.and_(*(self.database.dialect.same_key(left.c[name], right.c[name]) for name in self.key))

    # What refers to it

    def _other(self, feed: Feed, spec: Table) -> "FeedTable":
        return FeedTable(self.warehouse, feed.name, spec, feeds=self.feeds)

    def is_looked_up_by(self, column: Column) -> bool:
        return bool(column.lookup and column.lookup.table and self.warehouse.name(column.lookup.table) == self.name)

    @property
    def feed_config(self) -> Feed:
        return next(feed for feed in self.feeds if feed.name == self.feed)

    def reference_of(self, column: Column) -> "FeedTable | None":
        """Returns the table that one of this table's lookups names, or None if no feed fills it."""
        tables = (self._other(feed, spec) for feed in self.feeds if column.lookup for spec in feed.tables.values())
        return next((table for table in tables if table.is_looked_up_by(column)), None)

    def lookups_into(self) -> "Iterator[tuple[FeedTable, str, Column]]":
        """Yields each lookup in this table that another feed has: its table, its column's name, and its config."""
        for feed in (feed for feed in self.feeds if feed.name != self.feed):
            for spec in feed.tables.values():
                own = ((name, column) for name, column in spec.columns.items() if self.is_looked_up_by(column))
                yield from ((self._other(feed, spec), name, column) for name, column in own)

    def columns_that_look_up(self, name: str) -> Iterator[sa.Column[Any]]:
        """Yields the integer columns of other feeds' tables that hold the values of one of this table's columns."""
        for table, own, column in self.lookups_into():
            [own], [theirs] = table.spelled([own]), self.spelled([column.lookup.column if column.lookup else ""])
            if theirs == name and own in table.target.columns and table.target.columns[own].type.kind == "integer":
                yield table.target.table.c[own]

    def children(self, references: Sequence[Reference] | None = None) -> Iterator[tuple[sa.TableClause, Condition]]:
        """Yields each table that has a foreign key to this one, with the condition that joins the two."""
        parents = {column.name.lower(): column for column in self.target.table.c}
        for reference in self.target.references if references is None else references:
            child = sa.table(reference.table, *map(sa.column, reference.columns), schema=reference.schema)
            yield (
                child,
                sa.and_(*(child.c[own] == parents[theirs.lower()] for own, theirs in reference.columns.items())),
            )

    # What files write

    def shapes(self) -> dict[str, Shape]:
        """Returns the shapes with which the loaded files wrote this table, by the key of their settings."""
        in_use = self.warehouse.ledger.settings_in_use(self.feed, [State.LOADED])
        own = {key: settings.of_table(self.target.id) for key, settings in in_use.items()}
        return {key: table.shape for key, table in own.items() if table}

    def written_by(self, delivery: Delivery) -> list[str]:
        """Returns the columns that a delivery's last load wrote, and that the table still has."""
        settings = self.warehouse.ledger.settings_of(delivery)
        own = settings.of_table(self.target.id) if settings else None
        return [name for name in own.shape.written if name in self.target.columns] if own else []

    def writers(self) -> dict[str, Condition]:
        """Maps each column that any loaded file writes to a ledger condition that selects the files that write it."""
        keys: dict[str, list[str]] = {}
        for key, shape in self.shapes().items():
            for name in shape.written:
                keys.setdefault(name, []).append(key)
        loaded = where.in_state(State.LOADED)
        return {name: loaded & where.with_settings(*own) for name, own in keys.items() if name in self.target.columns}

    def is_from(self, rows: sa.FromClause, *files: Condition) -> Condition:
        """The condition that a row came from a file of this feed, among those that meet the conditions."""
        ids = joins.file_ids(where.of_feed(self.feed), *files).correlate(None)
        return file_of(rows).in_(ids)

    # What no file wrote

    def unwritten_by(self, delivery: Delivery) -> list[str]:
        """Returns the columns that a delivery did not fill. They hold an identity, a default or a manual edit."""
        report = delivery.report_on(self.target.id)
        filled = {*self.written_by(delivery), *LINEAGE, *(report.filled_by_triggers if report else ())}
        filled.update(self.spelled(self.spec.flags))
        return [column.name for column in self.target.stored if column.name not in filled]

    def manually_filled(self, rows: sa.FromClause, names: Sequence[str], *conditions: Condition) -> dict[str, int]:
        """Counts, for each named column, the rows whose value is not the default. Columns with none are left out."""
        tests = {name: test for name in names if (test := self._is_not_default(rows.c[name])) is not None}
        if not tests:
            return {}
        counts = [sa.func.count(sa.case((test, sa.literal_column("1")))) for test in tests.values()]
        [found] = self.database.rows(sa.select(*counts).select_from(rows).where(*conditions))
        return {name: count for name, count in zip(tests, found, strict=True) if count}

    def _is_not_default(self, column: sa.ColumnElement[Any]) -> Condition | None:
        """Returns the condition that a column's value is not its default.

        Returns None if that cannot be tested, as for an identity or the time of the insert.
        """
        target, exact = self.target, self.database.dialect.exact
        held = target.columns[column.name]
        if not held.defaulted:
            return column.is_not(None)
        default = target.default_of(column.name)
        if default is None or not target.has_constant_default(column.name) or held.type.kind == "float":
            return None
        return exact(column) != exact(default)

    def refuse_to_lose(self, manually_filled: dict[str, int]) -> None:
        """Raises NeedsForce if `manually_filled` counts any manual edits."""
        if losses := [f"{name} in {counted(count, 'row')}" for name, count in manually_filled.items()]:
            raise NeedsForce(f"{self.name} would lose values that no file put there: {listed(losses)}.")

    # Deleting

    def delete_rows_of(self, delivery: Delivery, *conditions: Condition) -> int:
        return self.discard(self.unwritten_by(delivery), self.target.table.c._file_id == delivery.id, *conditions)

    def discard(self, unwritten: Sequence[str], *conditions: Condition, among: sa.Table | None = None) -> int:
        """Deletes rows of which no copy is kept. `unwritten` are the columns that their files did not write."""
        table = self.target.table
        if self.saves_to is not None:
            saved, match = self.saves_to
            names = [name for name in dict.fromkeys((*match, *unwritten)) if name in saved.c]
            rows = sa.select(*(table.c[name] for name in names)).where(*conditions)
            self.database.execute(saved.insert().from_select(names, rows))
        elif self.safety.spares_manual_edits:
            self.refuse_to_lose(self.manually_filled(table, unwritten, *conditions))
        return self.delete(*conditions, among=among)

    def delete(self, *conditions: Condition, among: sa.Table | None = None) -> int:
        """Deletes the rows that meet the conditions, and returns their number. `safety` may refuse a cascade.

        `among` is a table that the conditions join. It must have at most one row for each row of this table.
        """
        table = self.target.table
        if self.safety.spares_other_tables:
            self.refuse_cascades(conditions)
        Identities(self).remember(*conditions)
        if among is None:
            return self.database.write(table.delete().where(*conditions))
        return self.database.write(self.database.dialect.delete_joined(table, among, *conditions))

    def move_to_undo_table(self, condition: Condition, among: sa.Table | None = None) -> int:
        """Saves the rows that meet the condition, deletes them, and returns their number. `among` is as in `delete`."""
        database, rows = self.database, self.target.table
        locked = database.loader.lock_rows(rows, rows if among is None else among.join(rows, condition), condition)
        whole = columns_of(rows, [column.name for column in self.target.stored])
        copied = insert_from(database, self.undo, whole, sa.select().where(condition))
        deleted = self.delete(condition, among=among)
        if locked is not None and not locked == copied == deleted:
            raise ConcurrentWrite(f"Something else kept writing to {self.name} while its rows were being replaced.")
        return deleted

    def refuse_cascades(self, conditions: Sequence[Condition], emptied_first: Container[TableName] = ()) -> None:
        """Raises NeedsForce if the delete would cascade to another table, whose rows nothing could restore."""
        for child, refers in self.children(self.target.cascades):
            if self.warehouse.name(f"{child.schema or ''}.{child.name}") in emptied_first:
                continue
            if rows := self.database.count(self.target.table.join(child, refers), *conditions):
                raise NeedsForce(
                    f"Deleting from {self.name} would cascade to {counted(rows, 'row')} of {child.name}, "
                    "which could not be undone."
                )
