"""Keeps a keyed table's identities: remembers that of each row that goes, and gives it to the row that comes back.

A row is known by its key and, under history, the start of its period. The hashes are made here and not in SQL, so
that they depend on neither the database nor the session's formats. Only rows that go, and new rows, are hashed.
"""

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from file_etl.config.columns import folded
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger.identities import HASHED, NO_START, RememberedIdentities
from file_etl.warehouse.queries import columns_of, insert_from, like, untyped

if TYPE_CHECKING:
    from file_etl.warehouse.feed_table import FeedTable

_NUMBER, _IDENTITY = "_file_etl_number", "_file_etl_identity"
_START = "_file_etl_start"
_PAGE = 50_000


def _plain(value: Any) -> str:
    """Returns a key's value as text that a change of its type, as from 7.0 to 7, leaves the same."""
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".") if fraction else whole
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    return bytes(value).hex() if isinstance(value, bytes | memoryview) else str(value)


def _start_text(start: str | date | None) -> str:
    if isinstance(start, datetime) and start.tzinfo:
        start = start.astimezone(UTC).replace(tzinfo=None)
    text = "" if start is None else str(start).replace("T", " ")[:26]
    return text + "0000-00-00 00:00:00.000000"[len(text) :] if text else NO_START


class Identities:
    """The identities of one table. Only a table with a key, and an identity that no file writes, remembers any."""

    def __init__(self, table: "FeedTable", supplied: Collection[str] = ()) -> None:
        """`supplied` are the columns that the file at hand writes."""
        self.feed_table = table
        self.database = table.database
        self.target = target = table.target
        self.remembered = RememberedIdentities(self.database, target.id or 0)
        self.start = table.spelled(table.spec.valid)[0] if table.spec.valid else None
        own = [c for c in target.stored if self.database.catalog.is_identity(c) and c.name not in supplied]
        own = [c for c in own if c.name not in table.key]
        self.column: sa.Column[Any] | None = own[0] if own else None
        self._further = [column.name for column in own[1:]]  # identities, which are not remembered
        self._highest_key, self._reserved_key = ("highest identity", target.id), ("reserved identities", target.id)

    # Remembering

    def remember(self, *conditions: Condition) -> None:
        """Remembers the identities of the table's rows that meet the conditions."""
        if self.column is None or not self.feed_table.key or self.column.name in self.feed_table.writers():
            return
        rows = self.target.table
        start = rows.c[self.start] if self.start else None
        with self._hashed(rows, start, self.column, conditions) as hashed:
            if hashed is not None:
                identity, highest = hashed.c[_IDENTITY], self.database.transaction_cache.get(self._highest_key)
                # A row that came and went within this transaction must not displace one that others have seen.
                was_committed = sa.true() if highest is None else identity <= highest
                self.remembered.store(hashed, identity, replaces=was_committed)

    @contextlib.contextmanager
    def reserving(self) -> Iterator[None]:
        """Within the block, each version's identity is given back only for the start that it has now.

        It may be remembered for an earlier start too, and a version that comes to have that start would take it first.
        """
        if self.column is None or not self.start or self.start not in self.target.columns:
            yield
            return
        rows = self.target.table
        with self._hashed(rows, rows.c[self.start], self.column, [], "reserved", _IDENTITY) as reserved:
            self.database.transaction_cache[self._reserved_key] = reserved
            yield
            del self.database.transaction_cache[self._reserved_key]

    def _note_highest_committed(self) -> None:
        """Notes the highest identity that was given before this transaction. Call it before inserting rows."""
        cache = self.database.transaction_cache
        if self._highest_key not in cache:
            cache[self._highest_key] = max(self._highest_in_table(), self.remembered.highest() or 0)

    def _highest_in_table(self) -> int:
        return self.database.value(sa.select(sa.func.max(self.column))) or 0

    @contextlib.contextmanager
    def _hashed(
        self,
        rows: sa.Table,
        start: Value | None,
        label: Value,
        conditions: Sequence[Condition],
        purpose: str = "hashed",
        index: str = "key_hash",
    ) -> Iterator[sa.Table | None]:
        """Yields a temporary table with each row's hash and start, and `label` as `_IDENTITY`; or None if no row."""
        database, temporary_table = self.database, self.target.temporary_table
        key = sorted(self.feed_table.key, key=folded)
        values = columns_of(rows, key) | {_IDENTITY: label} | ({} if start is None else {_START: start})
        numbers = [sa.Column(name, sa.BigInteger) for name in (_IDENTITY, _NUMBER)]
        starts = [like(self.target.table.c[self.start], _START)] if self.start and start is not None else []
        with contextlib.ExitStack() as stack:
            hashed = None
            with temporary_table("unhashed", [*key, *starts, *numbers], [_NUMBER]) as plain:
                values[_NUMBER] = sa.func.row_number().over(order_by=label)
                if count := insert_from(database, plain, values, sa.select().where(*conditions)):
                    database.loader.index_temporary(plain, [_NUMBER])
                    start = plain.c[_START] if starts else sa.null()
                    query = sa.select(plain.c[_IDENTITY], *untyped([start, *(plain.c[name] for name in key)]))
                    columns = [*HASHED, sa.Column(_IDENTITY, sa.BigInteger)]
                    hashed = stack.enter_context(temporary_table(f"{purpose}_{self.target.id}", columns, [index]))
                    for first in range(1, count + 1, _PAGE):
                        page = database.rows(query.where(plain.c[_NUMBER].between(first, first + _PAGE - 1)))
                        database.loader.insert(hashed, [self._batch(key, page)], {})
                    database.loader.index_temporary(hashed, [index])
            yield hashed

    def _batch(self, key: list[str], page: Sequence[Any]) -> Any:
        import pyarrow as pa

        salt = [self.feed_table.warehouse.ledger.database_id, *map(folded, key)]
        texts = ("\0".join([*salt, *map(_plain, row[2:])]) for row in page)
        hashes = [hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32] for text in texts]
        starts, labels = [_start_text(row[1]) for row in page], pa.array([row[0] for row in page], pa.int64())
        return pa.record_batch({"key_hash": hashes, "valid_from": starts, _IDENTITY: labels})

    # Giving back

    @property
    def are_remembered(self) -> bool:
        return self.column is not None and bool(self.feed_table.key) and self.remembered.highest() is not None

    @contextlib.contextmanager
    def _staged(self, values: dict[str, Any], query: sa.Select[Any], order: Sequence[Value]) -> Iterator[sa.Table]:
        """Yields a temporary table of a query's values, numbered in order. It has the identity column in any case."""
        assert self.column is not None
        names = dict.fromkeys([*values, self.column.name])
        columns = [like(self.target.table.c[self.start or ""], _START) if n == _START else n for n in names]
        with self.target.temporary_table("entering", [*columns, sa.Column(_NUMBER, sa.BigInteger)], [_NUMBER]) as rows:
            insert_from(self.database, rows, values | {_NUMBER: sa.func.row_number().over(order_by=order)}, query)
            self.database.loader.index_temporary(rows, [_NUMBER])
            yield rows

    def _recall(self, rows: sa.Table, start: Value | None, takes_first: bool = False) -> None:
        """Gives each staged row that has no identity the one that is remembered for it, unless that is in use.

        With no `start`, a row takes its key's last identity or, with `takes_first`, its first.
        """
        assert self.column is not None
        database, own = self.database, rows.c[self.column.name]
        with self._hashed(rows, start, rows.c[_NUMBER], [own.is_(None)]) as hashed:
            if hashed is None:
                return
            known = self.remembered.of_keys(hashed).subquery()
            fits = [] if start is None else [known.c.remembered_from == known.c.valid_from]
            if start is not None and (reserved := database.transaction_cache.get(self._reserved_key)) is not None:
                is_anothers = (
                    reserved.c[_IDENTITY] == known.c.identity_value,
                    reserved.c.valid_from != known.c.valid_from,
                )
                fits.append(~sa.exists().where(*is_anothers).correlate(known))
            in_time = known.c.remembered_from if takes_first else known.c.remembered_from.desc()
            has_start = sa.case((known.c.remembered_from == NO_START, number(0)), else_=number(1))
            place = sa.func.row_number().over(partition_by=known.c[_IDENTITY], order_by=[has_start, in_time])
            is_free = ~sa.exists().where(self.column == known.c.identity_value).correlate(known)
            offers = sa.select(known, place.label("place")).where(*fits, is_free).subquery()
            turn = sa.func.row_number().over(partition_by=offers.c.identity_value, order_by=offers.c.valid_from)
            takers = sa.select(offers, turn.label("turn")).where(offers.c.place == 1).subquery()
            numbers = [sa.Column(name, sa.BigInteger) for name in (_NUMBER, _IDENTITY)]
            with self.target.temporary_table("recalled", numbers, [_NUMBER]) as recalled:
                values = {_NUMBER: takers.c[_IDENTITY], _IDENTITY: takers.c.identity_value}
                insert_from(database, recalled, values, sa.select().where(takers.c.turn == 1))
                database.loader.index_temporary(recalled, [_NUMBER])
                is_taker = rows.c[_NUMBER] == recalled.c[_NUMBER]
                database.execute(rows.update().where(is_taker).values({own.name: recalled.c[_IDENTITY]}))

    def insert(
        self, values: dict[str, Any], query: sa.Select[Any], order: Sequence[Value], takes_first: bool = False
    ) -> int:
        """Inserts the values for each row of a query that selects nothing yet, and returns the number of rows.

        A row gets its identity from `values`, unless that is NULL or another row has it. Otherwise it gets the one
        that is remembered for it, or else a new one, in `order`.
        """
        database, table = self.database, self.target.table
        if self.column is None or not (self.column.name in values or self.are_remembered):
            return insert_from(database, table, values, query.order_by(*order))
        name = self.column.name
        with self._staged(values, query, order) as rows:
            database.execute(rows.update().where(rows.c[name] == self.column).values({name: None}))
            inserted = self._insert_known(rows)
            if self.are_remembered:
                self._note_highest_committed()
                self._recall(rows, rows.c[self.start] if self.start and not takes_first else None, takes_first)
                inserted += self._insert_known(rows, self._further)
                self._number_above_remembered(rows)
                inserted += self._insert_known(rows, self._further)
            others = columns_of(rows, [other for other in values if other not in (name, *self._further)])
            return inserted + insert_from(database, table, others, sa.select().order_by(rows.c[_NUMBER]))

    def _number_above_remembered(self, rows: sa.Table) -> None:
        """Numbers the staged rows, where the database might give them the identities of rows that are out."""
        assert self.column is not None
        if self.database.loader.reuses_identities:
            highest = self.remembered.highest() or 0
            if highest > self._highest_in_table():
                self.database.execute(rows.update().values({self.column.name: rows.c[_NUMBER] + highest}))

    def _insert_known(self, rows: sa.Table, left_out: Sequence[str] = ()) -> int:
        """Moves the staged rows that have an identity into the table, and returns their number."""
        assert self.column is not None
        is_known = rows.c[self.column.name].is_not(None)
        if not self.database.count(rows, is_known):
            return 0
        columns = [column for column in rows.c if column.name not in (_NUMBER, _START, *left_out)]
        self.database.loader.insert_whole_rows(self.target.table, sa.select(*columns).where(is_known))
        return self.database.write(rows.delete().where(is_known))

    def follow_moves(self, new_start: Value, *is_moving: Condition) -> None:
        """Call it before versions move their starts. Each takes the identity that is remembered for its new start.

        A version keeps its own if there is none, or if changing it would cut off the rows that refer to it.
        """
        if self.column is None:
            return
        database, table, name = self.database, self.target.table, self.column.name
        if not self.are_remembered:
            self.remember(*is_moving)
            return
        whole = columns_of(table, [column.name for column in self.target.stored if column is not self.column])
        with self._staged(whole | {_START: new_start}, sa.select().where(*is_moving), [self.column]) as rows:
            self._recall(rows, rows.c[_START])
            database.execute(rows.delete().where(rows.c[name].is_(None)))
            assert self.start
            same_start = table.c[self.start].is_not_distinct_from(rows.c[self.start])
            is_same = self.feed_table.same_key(table, rows), same_start
            for other, refers in self._relying() if database.count(rows) else ():
                database.execute(database.dialect.delete_joined(rows, other, *is_same, refers))
            self.remember(*is_moving)
            database.execute(database.dialect.delete_joined(table, rows, *is_same))
            self._insert_known(rows)

    def _relying(self) -> Iterator[tuple[sa.FromClause, Condition]]:
        """Yields each table whose rows need an identity to stay with its version, and the condition that joins it.

        Facts with no foreign key count unless the identity has been away before: then they need it at its old start.
        """
        assert self.column is not None
        yield from self.feed_table.children()
        for held in self.feed_table.columns_that_look_up(self.column.name):
            yield held.table, (held == self.column) & ~self.remembered.has(self.column)
