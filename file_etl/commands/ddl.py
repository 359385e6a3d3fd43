"""Works out the statements that loads would run, from the config, the tables and each feed's next file."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from file_etl.commands.try_file import as_delivery
from file_etl.config import order
from file_etl.config.columns import LINEAGE, ColumnType
from file_etl.config.keys import Config, Feed
from file_etl.db.statements import Change
from file_etl.engine.context import FeedContext, open_feed
from file_etl.engine.loading.parts import Part, destination_of, members_of, open_rows, shape_in, stamps_of
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, FileEtlError, Outage, Refused
from file_etl.files import watch
from file_etl.ledger import schema
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.migrations import ledger_changes
from file_etl.ledger.states import State
from file_etl.ledger.tables import TableName, adding
from file_etl.reading.binding import Binding
from file_etl.retention.rules import rules_changes
from file_etl.storage.store import Entry
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import flag_types
from file_etl.warehouse.modes.base import Mode
from file_etl.warehouse.sql.screening import FileColumns, Screen
from file_etl.warehouse.warehouse import Warehouse


class Unknown(Refused):
    """A table's definition cannot be known before a load. This is not a fault."""


@dataclass
class SchemaChanges:
    """Collects the schema changes that feeds need. Feeds that share a table get one set of statements for it."""

    warehouse: Warehouse
    _tables: dict[TableName, tuple[Mode, FeedTable, dict[str, ColumnType]]] = field(default_factory=dict)

    def add(self, context: FeedContext, table: FeedTable, columns: FileColumns) -> None:
        """Records the column types that a feed needs in a table.

        Add feeds in dependency order, as a lookup may take its type from a table that is yet to be created.
        """
        refuse_unmade_references(context, table)
        with table.database.transaction():
            types = Screen(table, columns).types
        _, _, all_types = self._tables.setdefault(table.name, (context.mode, table, {}))
        all_types |= types | all_types
        period = dict.fromkeys(table.spelled(table.spec.valid or ()), ColumnType("timestamp"))
        if not (table.target.exists and table.has_columns(list(period))):
            held = {name: column.type for name, column in table.target.columns.items()}
            self.warehouse.to_be_made[table.name] = all_types | period | flag_types(table) | held

    def names_to_come(self, table: FeedTable) -> list[str]:
        """Returns the table's name if it is yet to be created, or else the names of the columns to be added."""
        if not table.target.exists:
            return [table.name.name]
        types = self._tables[table.name][2] if table.name in self._tables else {}
        return [
            name
            for name in (*types, *LINEAGE, *(table.spec.valid or ()), *table.spec.flags)
            if name not in table.target.table.c
        ]

    def of_table(self, name: TableName) -> list[Change]:
        """Returns the statements that create or alter one table."""
        if name not in self._tables:
            return []
        mode, table, types = self._tables[name]
        changes, target = mode.may_need(table, types), table.target
        if not target.exists and target.id is None:
            entry = table.database.dialect.sql_with_values(adding(name, True, target.undo_name.name))
            changes.append(Change("INSERT", schema.tables, entry))
        return changes


def in_order(config: Config, names: Sequence[str]) -> list[Feed]:
    """Returns the named feeds and the feeds that they need, in dependency order."""
    needs = order.needs_of(config.feeds)
    wanted = {other for name in names for other in (name, *order.all_before(needs, name))}
    return [config.feeds[name] for name in TopologicalSorter(needs).static_order() if name in wanted]


def statements(config: Config, warehouse: Warehouse, feed: str | None) -> tuple[list[str], list[FileEtlError]]:
    """Returns the DDL statements for an owner to run, and an error for each feed or table that is left out."""
    database, needs, names = warehouse.database, SchemaChanges(warehouse), [feed] if feed else list(config.feeds)
    left_out: list[FileEtlError] = []
    tables: list[TableName] = []
    for own in in_order(config, names):
        with open_feed(FeedContext, config, own, warehouse) as context:
            errors = list(_add_tables(needs, context))
            if own.name in names:
                left_out += errors
                tables += [table.name for table in context.tables()]
    of_ledger = ledger_changes(database)
    moves = [change for change in of_ledger if change.table.metadata is not schema.metadata]
    changes = [change for change in of_ledger if change.table.metadata is schema.metadata]
    if not feed:
        changes += rules_changes(database, config.sweep.table)
    for name in dict.fromkeys(tables):
        try:
            changes += needs.of_table(name)
        except FileEtlError as error:
            left_out.append(error)
    changes += moves  # last, as the other statements name an undo table where it is now
    schemas = dict.fromkeys(database.dialect.schema_of(change.table) for change in changes)
    creations = [
        database.dialect.create_schema_sql(name)
        for name in schemas
        if name and not database.catalog.spelled_schema(name)
    ]
    return [
        database.dialect.as_script(text) for text in (*creations, *(change.statement for change in changes))
    ], left_out


def _add_tables(needs: SchemaChanges, context: FeedContext) -> Iterator[FileEtlError]:
    """Adds the feed's tables to `needs`, and yields the errors that keep any of them out."""
    try:
        recover(context)
    except FileEtlError as error:
        yield error
        return
    for table in context.tables():
        try:
            if not (table.target.exists or table.spec.columns):
                raise _has_no_columns(table)
            needs.add(context, table, columns_of_next_file(context, table) or expected_columns(context, table))
        except FileEtlError as error:
            yield error


def _has_no_columns(table: FeedTable) -> Unknown:
    return Unknown(f"{table.feed}: {table.name} does not exist, and has no declared columns to make it from.")


def refuse_unmade_references(context: FeedContext, table: FeedTable) -> None:
    """Raises Unknown if one of the table's lookups reads a table that must be created first."""
    for lookup in filter(None, (column.lookup for column in table.spec.columns.values())):
        for feed in order.looked_up(context.config.feeds.values(), lookup):
            for other in (context.table(spec) for spec in feed.tables.values() if order.reads(lookup, spec.table)):
                is_planned = lookup.table and other.name in context.warehouse.to_be_made
                if not other.target.exists and not is_planned:
                    raise Unknown(f"{table.feed}: {table.name} looks up {other.name}, which must be made first.")


# The columns that a load will have


def columns_of_next_file(context: FeedContext, table: FeedTable) -> FileColumns | None:
    """Returns the columns that the feed's next file gives the table; None if no file waits, or it cannot be opened."""
    with contextlib.suppress(BadFile, Outage, OSError):
        if delivery := _next_file(context):
            previous = shape_in(context, context.ledger.previous(delivery), table)
            with (
                members_of(context, delivery) as members,
                open_rows(context, delivery, members, Part(table.spec), previous) as rows,
            ):
                return FileColumns(rows.columns, rows.binding.unstored, rows.binding.why_needed)
    return None


def _next_file(context: FeedContext) -> Delivery | None:
    for archived in context.ledger.in_states(context.feed.name, [State.ARCHIVED]):
        return archived
    ready = sorted(watch.scan(context).ready, key=lambda arrival: arrival.entry.modified)
    return as_delivery(context, ready[0].entry) if ready else None


def expected_columns(context: FeedContext, table: FeedTable) -> FileColumns:
    """Returns the columns that a load is expected to have, from the config, the table and the last loaded file."""
    date = now() if context.feed.pattern.date_format else None
    delivery = watch.as_if_entered(context, Entry("", 0, 0, None, None, ""), date)
    previous = shape_in(context, context.ledger.newest(table.feed, [State.LOADED]), table)
    binding = Binding(table.spec, destination_of(context, Part(table.spec), previous))
    binding.fit_any_file()
    types = binding.types(stamps_of(context, delivery), {})
    return FileColumns(types, binding.unstored, binding.why_needed)
