"""Reads and writes the small records that the ledger keeps for each feed. The feed "" stands for the whole ledger."""

from typing import TypeVar

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.ledger.delivery import digest
from file_etl.ledger.records import FeedRecord
from file_etl.ledger.schema import feed_records

R = TypeVar("R", bound=FeedRecord)


def row_of(kind: type[FeedRecord], feed: str) -> sa.ColumnElement[bool]:
    """Returns the condition that selects a feed's record of one kind."""
    return feed_records.c.digest == digest(f"{kind.kind} {feed}")


def read(database: Database, kind: type[R], feed: str) -> R:
    """Returns a feed's record of one kind, with default values if none is stored."""
    text = database.value(sa.select(feed_records.c.json).where(row_of(kind, feed)))
    return kind.from_json(text) if text else kind()


def write(database: Database, record: FeedRecord, feed: str) -> None:
    """Replaces a feed's record of this kind. A record with only default values is deleted instead."""
    name = f"{record.kind} {feed}"
    with database.transaction():
        database.execute(feed_records.delete().where(row_of(type(record), feed)))
        if record != type(record)():
            database.execute(feed_records.insert().values(digest=digest(name), name=name, json=record.to_json()))
