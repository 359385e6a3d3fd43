"""Format 2 to format 3. Users' tables are not touched, and no delivery's state changes."""

import itertools
from datetime import timedelta

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.statements import chunks
from file_etl.ledger import feed_records, schema
from file_etl.ledger.delivery import digest
from file_etl.ledger.records import DatabaseId, ExpandedVariables, Settings

D = schema.deliveries.c


def change_rows(database: Database) -> None:
    in_use = sa.select(D.settings).where(D.settings.is_not(None))
    database.execute(schema.settings.delete().where(schema.settings.c.digest.not_in(in_use)))  # they may hold secrets
    settings = {row.digest: Settings.from_json(row.json) for row in database.rows(schema.settings.select())}
    _mark_lenient(database, settings)
    _separate_times(database, {key for key, own in settings.items() if own.mode == "history"})
    feed_records.write(database, DatabaseId(id=database_id(database)), "")
    feeds = [feed for (feed,) in database.rows(sa.select(D.feed).distinct())]
    feed_records.write(database, ExpandedVariables(feeds=sorted(feeds)), "")


def _mark_lenient(database: Database, settings: dict[str, Settings]) -> None:
    for key, old in settings.items():
        text = old.changed(tables=[table.changed(is_lenient=True) for table in old.tables]).to_json()
        database.execute(schema.settings.update().where(schema.settings.c.digest == key).values(json=text))


def _separate_times(database: Database, history_settings: set[str]) -> None:
    """Gives the undated files of each pass times of their own, unless their feed's versions already have the times."""
    undated = sa.select(D.id, D.feed, D.found_at, D.settings).where(D.file_date.is_(None))
    rows = database.rows(undated.order_by(D.feed, D.found_at, D.id))
    times = []
    for _, group in itertools.groupby(rows, lambda row: (row.feed, row.found_at)):
        one_pass = list(group)
        if len(one_pass) > 1 and history_settings.isdisjoint(row.settings for row in one_pass):
            times += [
                {"which": row.id, "effective_at": row.found_at + timedelta(microseconds=place)}
                for place, row in enumerate(one_pass)
            ]
    for chunk in chunks(times):
        database.execute(schema.deliveries.update().where(D.id == sa.bindparam("which")), chunk)


def database_id(database: Database) -> str:
    """Derives the database's id from its first delivery, so a backup from before the migration gets the same id."""
    for first in database.rows(sa.select(D.id, D.identity, D.found_at).order_by(D.id).limit(1)):
        return digest(f"{first.id} {first.identity} {first.found_at}")[:32]
    return ""
