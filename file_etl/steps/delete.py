"""Carries out a plan that deletes files, and records each deletion."""

from collections.abc import Iterable
from dataclasses import replace

import sqlalchemy as sa

from file_etl.config.keys import Config
from file_etl.errors import explained, printable
from file_etl.ledger.delivery import now
from file_etl.ledger.ledger import D, Ledger, chunks
from file_etl.ledger.schema import deletions
from file_etl.steps import privacy
from file_etl.steps.outcome import Verdict, progress
from file_etl.storage.store import Entry
from file_etl.storage.stores import Stores


def with_marker_copies(config: Config, ledger: Ledger, plan: list[Verdict]) -> list[Verdict]:
    """A marker's content goes with its file's archive copy, and just before it."""
    doomed = ledger.by_ids(verdict.file_id for verdict in plan if verdict.deletes and verdict.file_id)
    places = {verdict.file_id: verdict.path for verdict in plan}
    found = [replace(delivery, archive=places[delivery.id]) for delivery in doomed]
    markers = {delivery.id: config.locate(delivery.marker_copy) for delivery in found if delivery.marker_copy}
    if not markers:
        return plan
    whole, paths = [], set(markers.values())
    for verdict in plan:
        if verdict.file_id in markers:
            whole.append(Verdict(markers[verdict.file_id], "delete", verdict.reason))
        if verdict.path not in paths:
            whole.append(verdict)
    return whole


def delete(
    config: Config, ledger: Ledger, stores: Stores, plan: list[Verdict], problems: list[str], feed: str = ""
) -> list[Verdict]:
    """Returns the plan as it turned out. The intent is committed first, so a kill loses no record."""
    kept: dict[str, str] = {}

    def keep(verdict: Verdict, error: OSError) -> None:
        kept[verdict.path] = f"could not be deleted: {explained(error)}"
        problems.append(kept[verdict.path])

    for chunk in chunks(verdict for verdict in plan if verdict.deletes):
        entries: dict[Verdict, Entry | None] = {}
        for verdict in chunk:
            try:
                entry = stores.at(verdict.path).entry(verdict.path)
            except OSError as error:
                keep(verdict, error)
                continue
            if verdict.signature and (entry is None or entry.signature != verdict.signature):
                kept[verdict.path] = "it changed during the sweep"
            else:
                entries[verdict] = entry
        _record_intents(config, ledger, {v: entry.size if entry else 0 for v, entry in entries.items()}, feed)
        for verdict, entry in entries.items():
            progress.info("deleting %s", verdict.path)
            try:
                if entry:
                    stores.at(verdict.path).remove_unchanged(entry)
            except OSError as error:
                keep(verdict, error)
        settle_deletions(config, ledger, stores, [feed])
    return [verdict.kept(kept[verdict.path]) if verdict.path in kept else verdict for verdict in plan]


def _record_intents(config: Config, ledger: Ledger, sizes: dict[Verdict, int], feed: str) -> None:
    intents = [
        {"path": printable(config.relative(v.path)), "size": size, "reason": v.reason, "file_id": v.file_id}
        for v, size in sizes.items()
    ]
    if intents:
        with ledger.session.transaction():
            ledger.session.execute(deletions.insert().values(feed=feed, run_id=ledger.run_id), intents)


def settle_deletions(config: Config, ledger: Ledger, stores: Stores, feeds: Iterable[str]) -> None:
    """An intent becomes a record if its file is gone, and is dropped if not. The caller holds these feeds' locks."""
    session, feeds = ledger.session, list(feeds)
    under_way = deletions.c.deleted_at.is_(None)
    of_feeds = deletions.c.feed.in_(feeds) | sa.exists().where(D.id == deletions.c.file_id, D.feed.in_(feeds))
    for chunk in chunks(session.rows(deletions.select().where(under_way, of_feeds))):
        gone = [intent for intent in chunk if _is_gone(stores, config.locate(intent.path))]
        copies = [intent for intent in gone if intent.file_id]
        with session.transaction():
            is_gone = deletions.c.id.in_([intent.id for intent in gone])
            session.execute(deletions.update().where(is_gone).values(deleted_at=now()))
            session.execute(deletions.delete().where(deletions.c.id.in_([intent.id for intent in chunk]), under_way))
            ledger.update_all([intent.file_id for intent in copies], swept_at=now(), reported=False)
            for intent in copies:
                ledger.add_events([intent.file_id], "swept", intent.reason)
            privacy.forget_first_rows(ledger, [intent.file_id for intent in copies])


def _is_gone(stores: Stores, location: str) -> bool:
    try:
        return stores.at(location).entry(location) is None
    except OSError:
        return False
