"""Reads and writes the ledger, which is the only record of state."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.process import os_user
from file_etl.db.statements import chunks
from file_etl.ledger import feed_records, schema
from file_etl.ledger.audit import Cause, HistoryEvent
from file_etl.ledger.delivery import Delivery, digest, now, partition_key
from file_etl.ledger.exports import ExportedFiles
from file_etl.ledger.joins import NEWEST_FIRST, OLDEST_FIRST
from file_etl.ledger.migrations import make_current
from file_etl.ledger.outbox import Outbox
from file_etl.ledger.records import DatabaseId, Details, FeedRecord, Settings
from file_etl.ledger.rejects import StoredRejects
from file_etl.ledger.schema import D
from file_etl.ledger.stale import StaleLookups
from file_etl.ledger.states import State
from file_etl.ledger.tables import KnownTables
from file_etl.ledger.where import Condition

R = TypeVar("R", bound=FeedRecord)
AS_FOUND = (D.id,)
LAST_FOUND_FIRST = (D.found_at.desc(), D.id.desc())
_BY_ID = schema.deliveries.select().where(D.id == sa.bindparam("which"))
_UPDATE = schema.deliveries.update().where(D.id == sa.bindparam("which"))
_EVENT = schema.events.insert().inline()
_RANK, _ID = sa.bindparam("rank", type_=D.rank_at.type), sa.bindparam("which", type_=D.id.type)
_READ_BEFORE = [
    schema.deliveries.select()
    .where(D.feed == sa.bindparam("of"), D.state == state, D.settings.is_not(None))
    .where(D.rank_at <= _RANK, (D.rank_at < _RANK) | (D.id < _ID))
    .order_by(*NEWEST_FIRST)
    .limit(1)
    .subquery()
    for state in (State.LOADED, State.SUPERSEDED)
]
_PREVIOUS = sa.union_all(*(query.select() for query in _READ_BEFORE))


def in_order(deliveries: Iterable[Delivery]) -> list[Delivery]:
    return sorted(deliveries, key=lambda delivery: delivery.rank)


class Ledger:
    def __init__(self, database: Database, cause: Cause = Cause()) -> None:
        make_current(database)
        self.database = database
        self.cause = cause
        self.run_id = cause.run_id
        self.tables = KnownTables(database)
        self.rejects = StoredRejects(database)
        self.outbox = Outbox(database)
        self.exports = ExportedFiles(database)
        self.stale = StaleLookups(database)
        self._settings: dict[str, Settings] = {}
        self._unique: dict[str, int] = {}  # by checksum
        database.after_rollback.append(self._settings.clear)

    @cached_property
    def database_id(self) -> str:
        return self.read_record(DatabaseId, "").id

    # Finding deliveries

    def get(self, file_id: int) -> Delivery:
        return Delivery(*self.database.rows(_BY_ID, {"which": file_id})[0])

    def select(
        self, *conditions: Condition, order: Sequence[Any] = OLDEST_FIRST, limit: int | None = None
    ) -> list[Delivery]:
        query = schema.deliveries.select().where(*conditions).order_by(*order).limit(limit)
        return [Delivery(*row) for row in self.database.rows(query)]

    def by_ids(self, ids: Iterable[int]) -> list[Delivery]:
        return in_order(delivery for chunk in chunks(ids) for delivery in self.select(D.id.in_(chunk)))

    def any(self, *conditions: Condition) -> bool:
        return bool(self.database.rows(sa.select(D.id).where(*conditions).limit(1)))

    def keys(self, *conditions: Condition) -> dict[int, str]:
        """Returns each matching delivery's partition key by id, in the order found. Much quicker than `select`."""
        rows = self.database.rows(sa.select(D.id, D.name).where(*conditions).order_by(D.id))
        return {file_id: partition_key(name, file_id) for file_id, name in rows}

    def in_states(self, feed: str, states: Iterable[State], *conditions: Condition) -> list[Delivery]:
        return self.select(D.feed == feed, D.state.in_(states), *conditions)

    def newest(self, feed: str, states: Iterable[State], *conditions: Condition) -> Delivery | None:
        found = []
        for state in states:  # each alone, which an index answers at once
            found += self.select(D.feed == feed, D.state == state, *conditions, order=NEWEST_FIRST, limit=1)
        return max(found, key=lambda delivery: delivery.rank, default=None)

    def last_found(self, feed: str, state: State, limit: int = 1) -> list[Delivery]:
        return self.select(D.feed == feed, D.state == state, order=LAST_FOUND_FIRST, limit=limit)

    def previous(self, delivery: Delivery) -> Delivery | None:
        """Returns the newest older delivery of the same feed that is standing and has been read."""
        found = self.database.rows(_PREVIOUS, {"of": delivery.feed, "rank": delivery.rank_at, "which": delivery.id})
        return max((Delivery(*row) for row in found), key=lambda other: other.rank, default=None)

    @contextlib.contextmanager
    def prefetch_unique(self, deliveries: Iterable[Delivery]) -> Iterator[None]:
        """Caches, for the block, which deliveries share neither name nor bytes with another. That saves queries.

        During the block their feed must be locked, and must get no new delivery.
        """
        other = schema.deliveries.alias().c
        pairs = ("identity", "identity"), ("sha256", "sha256"), ("content_sha256", "sha256")
        is_alone = [~sa.exists().where(other[theirs] == D[own], other.id != D.id) for theirs, own in pairs]
        for ids in chunks(delivery.id for delivery in deliveries):
            self._unique.update(self.database.rows(sa.select(D.sha256, D.id).where(D.id.in_(ids), *is_alone)))
        try:
            yield
        finally:
            self._unique.clear()

    def is_known_unique(self, delivery: Delivery) -> bool:
        """Whether `prefetch_unique` found that no other delivery shares this one's name or bytes."""
        return not delivery.content_sha256 and self._unique.get(delivery.sha256 or "") == delivery.id

    def same_bytes(self, delivery: Delivery) -> list[Delivery]:
        """Returns the other deliveries of any feed with the same bytes, packed or unpacked, in the order of ids."""
        if self.is_known_unique(delivery):
            return []
        checksums = [checksum for checksum in (delivery.sha256, delivery.content_sha256) if checksum]
        is_same = D.sha256.in_(checksums) | D.content_sha256.in_(checksums)
        return self.select(is_same, D.id != delivery.id, order=[D.id])

    def repeats(self, delivery: Delivery) -> list[Delivery]:
        """Returns the other deliveries with the same name and the same bytes."""
        return [other for other in self.same_bytes(delivery) if other.identity == delivery.identity]

    def span_of_repeated_names(self, feed: str, start: datetime, end: datetime) -> tuple[datetime, datetime] | None:
        """Widens a span of `rank_at` until it holds all deliveries of each repeated name that it overlaps.

        Returns None if the span overlaps no repeated name.
        """
        other = schema.deliveries.alias().c
        first, last = sa.func.min(other.rank_at), sa.func.max(other.rank_at)
        while True:
            later_names = sa.select(D.identity).where(D.feed == feed, D.state.in_(list(State)), D.rank_at >= start)
            names = sa.select(first.label("lowest"), last.label("highest")).where(other.identity.in_(later_names))
            touched = names.group_by(other.identity).having(sa.func.count() > 1, first <= end).subquery().c
            ends = sa.select(sa.func.min(touched.lowest), sa.func.max(touched.highest))
            [(lowest, highest)] = self.database.rows(ends)
            if lowest is None:
                return None
            if start <= lowest and highest <= end:
                return start, end
            start, end = min(start, lowest), max(end, highest)

    def ranked_within(self, feed: str, start: datetime, end: datetime) -> list[Delivery]:
        return self.in_states(feed, list(State), D.rank_at.between(start, end))

    def signatures(self, feed: str, *conditions: Condition) -> set[tuple[str, str]]:
        """Returns the identity and signature of each delivery whose source may still be in the drop folder."""
        in_drop = D.feed == feed, D.in_drop == sa.true(), *conditions
        rows = self.database.rows(sa.select(D.identity, D.signature).where(*in_drop))
        return {(identity, signature) for identity, signature in rows}

    def count_by_state(self, feed: str) -> dict[State, int]:
        query = sa.select(D.state, sa.func.count()).where(D.feed == feed).group_by(D.state)
        return {state: count for state, count in self.database.rows(query) if state is not State.WITHDRAWN}

    def feeds(self) -> list[str]:
        """Returns the names of all feeds that have deliveries."""
        return self._distinct(D.feed)

    def _distinct(self, column: sa.Column[str], *conditions: Condition) -> list[str]:
        """Returns a column's distinct values by one index seek each. DISTINCT would read the whole index."""
        values = [""]
        while value := self.database.value(sa.select(sa.func.min(column)).where(*conditions, column > values[-1])):
            values.append(value)
        return values[1:]

    # Changing deliveries

    def add(self, rows: Sequence[Mapping[str, object]]) -> None:
        """Inserts deliveries. Their ids follow the order of the list."""
        with self.database.transaction():
            self.database.execute(schema.deliveries.insert(), rows)

    def update(self, delivery: Delivery, details: Details | None = None, **values: Any) -> Delivery:
        if details:
            values["details_json"] = details.to_json()
        self._unique.pop(values.get("content_sha256") or "", None)
        with self.database.transaction():
            self.database.execute(_UPDATE, {**values, "which": delivery.id})
        return replace(delivery, **values)

    def set_state(
        self,
        delivery: Delivery,
        state: State,
        reason: str | None = None,
        rows: Mapping[str, int] | None = None,
        advice: str | None = None,
        **values: Any,
    ) -> Delivery:
        """Sets a delivery's state, adds the event to its history, and marks it as not yet reported to Dagster.

        `rows` counts what the change did to the tables. `advice` is shown with the state, but is not kept in the
        history.
        """
        with self.database.transaction():
            self.add_events([delivery.id], state.value, reason, rows)
            shown = self.cause.explaining(advice) if advice else reason
            return self.update(delivery, state=state, reason=shown, reported=False, **values)

    def update_all(self, ids: Iterable[int], **values: Any) -> None:
        for chunk in chunks(ids):
            with self.database.transaction():
                self.database.execute(schema.deliveries.update().where(D.id.in_(chunk)).values(values))

    def purge_withdrawn(self, feed: str) -> None:
        with self.database.transaction():
            self.database.execute(schema.deliveries.delete().where(D.feed == feed, D.state == State.WITHDRAWN))

    # History

    def add_events(
        self, ids: Iterable[int], what: str, reason: str | None, rows: Mapping[str, int] | None = None
    ) -> None:
        cause = self.cause
        event = HistoryEvent(now(), what, cause.explaining(reason), cause.command, os_user(), self.database.user)
        values = event._asdict() | {"run_id": self.run_id, **(rows or {})}
        self.database.execute(_EVENT, [values | {"file_id": file_id} for file_id in ids])

    def history(self, delivery: Delivery) -> list[HistoryEvent]:
        events = schema.events.c
        query = sa.select(*(events[name] for name in HistoryEvent._fields)).where(events.file_id == delivery.id)
        later = self.database.rows(query.order_by(events.id))
        return [HistoryEvent(delivery.found_at, State.FOUND.value), *map(HistoryEvent._make, later)]

    # The settings of loads

    def store_settings(self, settings: Settings) -> str:
        """Stores a load's settings unless they are stored already, and returns their key."""
        text = settings.to_json()
        key = digest(text)
        if key not in self._settings and not self.database.count(schema.settings, schema.settings.c.digest == key):
            self.database.execute(schema.settings.insert().values(digest=key, json=text))
        self._settings[key] = settings
        return key

    def settings(self, key: str) -> Settings:
        if key not in self._settings:
            text = self.database.value(sa.select(schema.settings.c.json).where(schema.settings.c.digest == key))
            self._settings[key] = Settings.from_json(text)
        return self._settings[key]

    def replace_settings(self, key: str, settings: Settings) -> None:
        """Points all deliveries that use the settings `key` at the new settings, and deletes the old ones."""
        if (new_key := self.store_settings(settings)) != key:
            self.database.execute(schema.deliveries.update().where(D.settings == key).values(settings=new_key))
            self.database.execute(schema.settings.delete().where(schema.settings.c.digest == key))
            del self._settings[key]

    def settings_of(self, delivery: Delivery) -> Settings | None:
        """Returns the settings of a delivery's last load, or None if its file has not been read."""
        return self.settings(delivery.settings) if delivery.settings else None

    def settings_in_use(self, feed: str, states: Iterable[State]) -> dict[str, Settings]:
        keys = [key for state in states for key in self._distinct(D.settings, D.feed == feed, D.state == state)]
        return {key: self.settings(key) for key in keys}

    # What is remembered of a feed

    def read_record(self, kind: type[R], feed: str) -> R:
        """Returns a feed's record of one kind, with default values if none is stored."""
        return feed_records.read(self.database, kind, feed)

    def write_record(self, record: FeedRecord, feed: str) -> None:
        """Stores a feed's record, in place of the earlier one of its kind."""
        feed_records.write(self.database, record, feed)
