"""Helpers for the modes that identify rows by a key or a slice: merge, history and replace by slice."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE, actual_name
from file_etl.db.expressions import number
from file_etl.db.statements import Condition
from file_etl.errors import BadFile, Refused
from file_etl.ledger.delivery import Delivery, digest
from file_etl.ledger.states import State
from file_etl.ledger.where import newer_than
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.queries import case_of, columns_of, described, file_of, grouping, insert_from, like, untyped
from file_etl.warehouse.undo_table import (
    UNDO_KIND,
    UndoKind,
    is_placeholder,
    is_version_or_deletion,
    saved_rows,
    undo_kind_column,
)

Query = sa.Select[Any]


def is_starting(rows: sa.FromClause) -> Condition:
    return file_of(rows) == number(0)


@contextlib.contextmanager
def arriving(table: FeedTable, incoming: Incoming, more: Sequence[str] = ()) -> Iterator[sa.Table]:
    """Yields a temporary table of a file's rows and tombstones. Raises BadFile if a key is repeated.

    `more` names extra columns, which are left empty.
    """
    _refuse_written_identity(table, incoming.names)
    with table.target.temporary_table(
        "incoming", [*incoming.names, *LINEAGE, *more, undo_kind_column()], table.key
    ) as rows:
        incoming.write(rows)
        incoming.write_tombstones(rows, table.key)
        table.database.loader.index_temporary(rows, table.key)
        _refuse_repeats(table, rows, table.key)
        yield rows


def arriving_read_only(table: FeedTable, incoming: Selected) -> sa.Table:
    """Returns a temporary table like that of `arriving`, but does not need the destination table to be ready.

    The temporary table lasts until the transaction is rolled back.
    """
    _refuse_written_identity(table, incoming.names)
    database, source = table.database, incoming.rows
    names, key = [*incoming.names, "_line"], [actual_name(name, incoming.names) for name in table.indexed]
    columns = [*(like(source.c[name], name) for name in names), undo_kind_column()]
    rows = database.loader.temporary(temporary_name("foreseen", table), columns, key)
    kind = case_of((incoming.deletes, UndoKind.DELETION.sql), (incoming.keeps, UndoKind.KEPT.sql))
    has_say = incoming.is_good | incoming.deletes | incoming.keeps
    insert_from(database, rows, columns_of(source, names) | {UNDO_KIND: kind}, sa.select().where(has_say))
    database.loader.index_temporary(rows, key)
    if table.spec.key:
        _refuse_repeats(table, rows, key)
    return rows


def _refuse_written_identity(table: FeedTable, written: Sequence[str]) -> None:
    """Raises Refused if a file has an identity column, which an update of its row could not write."""
    if table.database.dialect.updates_identities or not (table.key and table.target.exists):
        return
    for column in table.target.stored:
        if column.name in written and column.name not in table.key and table.database.catalog.is_identity(column):
            raise Refused(
                f"{table.name}.{column.name} is an identity, which the database cannot update. "
                "Make that column the key, or give it load: false."
            )


def is_late(table: FeedTable, delivery: Delivery) -> bool:
    """Whether a newer file of the same feed is already loaded."""
    return table.warehouse.ledger.newest(delivery.feed, [State.LOADED], newer_than(delivery)) is not None


def _refuse_repeats(table: FeedTable, rows: sa.Table, names: Sequence[str]) -> None:
    columns, first, last = [rows.c[name] for name in names], sa.func.min(rows.c._line), sa.func.max(rows.c._line)
    query = sa.select(first, last, *untyped(columns)).where(is_version_or_deletion(rows))
    query = query.group_by(*grouping(table.database, columns)).having(sa.func.count() > 1)
    for first_line, last_line, *key in table.database.rows(query.order_by(first).limit(1)):
        raise BadFile(
            f"line {first_line} and line {last_line} have the same key, {described(names, key)}. "
            "If the last one is meant, set repeated_keys to last. If a column says which, name it in order_by."
        )


def refuse_doubled(table: FeedTable, keys: sa.Table, what: str, *conditions: Condition) -> None:
    """Raises Refused if, for one of the keys, several rows of the table meet the conditions."""
    columns = [keys.c[name] for name in table.key]
    query = sa.select(*untyped(columns)).where(table.same_key(table.target.table, keys), *conditions)
    query = query.group_by(*grouping(table.database, columns)).having(sa.func.count() > 1)
    if found := table.database.rows(query.limit(1)):
        raise Refused(
            f"{table.name} has several {what} with the key {described(table.key, found[0])}, "
            "so a load could not be undone. Leave one of them."
        )


def temporary_name(purpose: str, table: FeedTable) -> str:
    """Makes a temporary table's name specific to `table`, as several of a feed's tables may need one at once."""
    return f"{purpose}_{digest(str(table.name))[:8]}"


@contextlib.contextmanager
def distinct(
    table: FeedTable, names: Sequence[str], sources: Sequence[Query], more: Sequence[sa.Column[Any]] = ()
) -> Iterator[sa.Table]:
    """Yields a temporary table of the distinct values that the queries give for these columns.

    `more` are extra columns, which are left empty.
    """
    every = sa.union_all(*sources).subquery() if len(sources) > 1 else sources[0].subquery()
    with table.target.temporary_table(temporary_name("distinct", table), [*names, *more], names) as values:
        groups = sa.select().group_by(*grouping(table.database, [every.c[name] for name in names]))
        insert_from(table.database, values, columns_of(every, names), groups)
        table.database.loader.index_temporary(values, names)
        yield values


def keys_in(table: FeedTable, rows: sa.Table, *conditions: Condition) -> Query:
    """Returns a query for the keys of the rows that meet the conditions, and whose first key column is not NULL."""
    return sa.select(*(rows.c[name] for name in table.key)).where(rows.c[table.key[0]].is_not(None), *conditions)


def is_snapshot(table: FeedTable, undo: sa.FromClause) -> Condition:
    """Returns the condition that a row is the tombstone of a full file. Testing its NULL key lets the index find it."""
    return sa.and_(*(undo.c[name].is_(None) for name in table.key), UndoKind.SNAPSHOT.on(undo))


def record_snapshot(table: FeedTable, undo: sa.Table, file_id: int, values: dict[str, Any]) -> None:
    """Inserts the tombstone that says a file is full. Raises Refused if the table has a row with a NULL in its key."""
    rows = table.target.table
    is_empty = sa.or_(*(rows.c[name].is_(None) for name in table.key))
    if table.database.rows(sa.select(number(1)).where(is_empty, ~is_placeholder(rows)).limit(1)):
        raise Refused(f"{table.name} has rows with an empty key, which full could not bring back. Give them keys.")
    insert_from(
        table.database, undo, {"_file_id": number(file_id), UNDO_KIND: UndoKind.SNAPSHOT.sql, **values}, sa.select()
    )


def table_and_undo_table(table: FeedTable) -> list[sa.FromClause]:
    target = table.target
    return [target.table] if target.undo is None else [target.table, saved_rows(target.undo)]


def default_or_null(table: FeedTable, name: str) -> sa.ColumnElement[Any]:
    default = table.target.default_of(name)
    return sa.null() if default is None else default


def insert_whole(table: FeedTable, rows: sa.Table, supplied: Sequence[str]) -> int:
    """Inserts a temporary table's whole rows into the table, and returns their number.

    Each row keeps its identity, unless it has none yet or another row has it. `supplied` are the columns that files
    write, whose values the database must not choose.
    """
    whole = columns_of(rows, [column.name for column in table.target.stored])
    return Identities(table, supplied).insert(whole, sa.select(), [rows.c._line])


class Writers:
    """Which files write which columns, as it will be once a file has arrived."""

    def __init__(self, table: FeedTable, incoming: Incoming | None = None) -> None:
        self.table = table
        self.incoming = incoming
        self.loaded = table.writers()
        self.names = list(dict.fromkeys([*(incoming.names if incoming else ()), *self.loaded]))
        written = [shape.written for shape in table.shapes().values()] + ([incoming.names] if incoming else [])
        self.of_all = {name for name in self.names if all(name in own for own in written)}

    def leave_out(self, name: str, files: Condition) -> None:
        """Treats some files as if they did not write a column."""
        self.loaded[name] = self.loaded.get(name, sa.false()) & ~files
        self.of_all.discard(name)

    def wrote(self, rows: sa.FromClause, name: str) -> Condition:
        """The condition that a row's file writes a column."""
        loaded = self.table.is_from(rows, self.loaded[name]) if name in self.loaded else sa.false()
        if self.incoming is None:
            return loaded
        if name in self.incoming.names:
            return loaded | (file_of(rows) == self.incoming.delivery.id)
        return loaded & (file_of(rows) != self.incoming.delivery.id)
