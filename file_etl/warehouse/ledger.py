"""Reads and writes the ledger, which is the only record of state."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import sqlalchemy as sa

from file_etl.warehouse.database import Database
from file_etl.warehouse.delivery import WITHDRAWN, Delivery, now
from file_etl.warehouse.schema import deliveries, ensure_ledger, events, marks, rejects, settings

T = TypeVar("T")
D = deliveries.c
Condition = sa.ColumnElement[bool]
_BY_ID = deliveries.select().where(D.id == sa.bindparam("which"))
_UPDATE = deliveries.update().where(D.id == sa.bindparam("which"))
_EVENT = events.insert()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """The default keeps a list of parameters well below SQL Server's 2,100."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def outranks(delivery: Delivery, other: Any = D) -> Condition:
    """The condition that another delivery comes after this one."""
    return sa.and_(other.rank_at >= delivery.rank_at, sa.or_(other.rank_at > delivery.rank_at, other.id > delivery.id))


def outranked_by(delivery: Delivery) -> Condition:
    return sa.and_(D.rank_at <= delivery.rank_at, sa.or_(D.rank_at < delivery.rank_at, D.id < delivery.id))


class Ledger:
    def __init__(self, database: Database, run_id: str | None = None) -> None:
        ensure_ledger(database)
        self.database = database
        self.run_id = run_id

    # Deliveries

    def get(self, file_id: int) -> Delivery:
        return Delivery(*self.database.rows(_BY_ID, {"which": file_id})[0])

    def select(
        self, *conditions: Condition, order: Sequence[Any] = (D.rank_at, D.id), limit: int | None = None
    ) -> list[Delivery]:
        return [
            Delivery(*row)
            for row in self.database.rows(deliveries.select().where(*conditions).order_by(*order).limit(limit))
        ]

    def by_ids(self, ids: Iterable[int]) -> list[Delivery]:
        found = [delivery for chunk in chunks(ids) for delivery in self.select(D.id.in_(chunk))]
        return sorted(found, key=lambda delivery: delivery.rank)

    def in_states(self, feed: str, states: Iterable[str]) -> list[Delivery]:
        return self.select(D.feed == feed, D.state.in_(states))

    def newest(self, feed: str, states: Iterable[str], *conditions: Condition) -> Delivery | None:
        """Asks for each state alone, which an index answers at once."""
        order = D.rank_at.desc(), D.id.desc()
        found = [
            d
            for state in states
            for d in self.select(D.feed == feed, D.state == state, *conditions, order=order, limit=1)
        ]
        return max(found, key=lambda delivery: delivery.rank, default=None)

    def last_found(self, feed: str, state: str, limit: int = 1) -> list[Delivery]:
        return self.select(D.feed == feed, D.state == state, order=(D.found_at.desc(), D.id.desc()), limit=limit)

    def signatures(self, feed: str) -> set[tuple[str, str]]:
        """Of the sources that are already deliveries."""
        rows = self.database.rows(sa.select(D.identity, D.signature).where(D.feed == feed, D.in_drop == sa.true()))
        return {(identity, signature) for identity, signature in rows}

    def summary(self, feed: str) -> dict[str, int]:
        query = sa.select(D.state, sa.func.count()).where(D.feed == feed).group_by(D.state)
        return {state: count for state, count in self.database.rows(query) if state != WITHDRAWN}

    def add(self, rows: list[dict[str, Any]]) -> None:
        """Ids follow the order of the list."""
        with self.database.transaction():
            self.database.execute(deliveries.insert(), rows)

    def update(self, delivery: Delivery, more: dict[str, Any] | None = None, **values: Any) -> Delivery:
        """A new state is also written to the delivery's history, and left for Dagster to be told of."""
        if more:
            values["details"] = json.dumps({key: v for key, v in (delivery.more | more).items() if v is not None})
        with self.database.transaction():
            if "state" in values:
                values = {"reason": None, "shown": False, **values}
                self.note(delivery.id, values["state"], values["reason"])
            self.database.execute(_UPDATE, {**values, "which": delivery.id})
        return replace(delivery, **values)

    def update_all(self, ids: Iterable[int], **values: Any) -> None:
        for chunk in chunks(ids):
            with self.database.transaction():
                self.database.execute(deliveries.update().where(D.id.in_(chunk)).values(values))

    def withdraw(self, delivery: Delivery) -> None:
        self.update_all([delivery.id], state=WITHDRAWN, in_drop=False, shown=False, archive=None, sha256=None)

    def purge_withdrawn(self, feed: str) -> None:
        with self.database.transaction():
            self.database.execute(deliveries.delete().where(D.feed == feed, D.state == WITHDRAWN))

    # History and bad rows

    def note(self, file_id: int, state: str, reason: str | None) -> None:
        event = {"file_id": file_id, "happened_at": now(), "state": state, "reason": reason, "run_id": self.run_id}
        self.database.execute(_EVENT, event)

    def history(self, file_id: int) -> Sequence[Any]:
        return self.database.rows(events.select().where(events.c.file_id == file_id).order_by(events.c.id))

    def add_rejects(self, rows: Iterable[dict[str, Any]]) -> None:
        for chunk in chunks(rows):
            self.database.execute(rejects.insert(), chunk)

    def remove_rejects(self, delivery: Delivery) -> None:
        if delivery.reject_count:
            self.database.execute(rejects.delete().where(rejects.c.file_id == delivery.id))

    def first_rejects(self, file_id: int, limit: int = 10) -> Sequence[Any]:
        return self.database.rows(
            rejects.select().where(rejects.c.file_id == file_id).order_by(rejects.c.id).limit(limit)
        )

    # Recorded settings, stored once however many deliveries share them

    def record(self, recorded: dict[str, Any]) -> str:
        text = json.dumps(recorded)
        key = digest(text)
        if self.recorded(key) is None:
            self.database.execute(settings.insert().values(digest=key, json=text))
        return key

    def recorded(self, key: str) -> Any:
        if self.database.cache.get(key) is None:
            text = self.database.value(sa.select(settings.c.json).where(settings.c.digest == key))
            self.database.cache[key] = text and json.loads(text)
        return self.database.cache[key]

    def settings_in_effect(self, feed: str) -> list[Any]:
        keys = self.database.rows(sa.select(D.settings).where(D.feed == feed, D.state == "loaded").distinct())
        return [self.recorded(key) for (key,) in keys if key]


def get_mark(database: Database, name: str) -> Any:
    """A mark is a small named fact, such as that file_etl made a table."""
    text = database.value(sa.select(marks.c.json).where(marks.c.digest == digest(name)))
    return text and json.loads(text)


def set_mark(database: Database, name: str, value: Any) -> None:
    with database.transaction():
        database.execute(marks.delete().where(marks.c.digest == digest(name)))
        if value:
            database.execute(marks.insert().values(digest=digest(name), name=name, json=json.dumps(value)))
