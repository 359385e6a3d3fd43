"""Carries out a plan that deletes files, and records each deletion."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.config import Config
from file_etl.errors import printable
from file_etl.steps.work import Stores, progress, told
from file_etl.warehouse.delivery import now
from file_etl.warehouse.ledger import D, Ledger, chunks
from file_etl.warehouse.schema import deletions


class Verdict(NamedTuple):
    path: str
    action: str  # delete or keep
    reason: str
    file_id: int | None = None  # of the delivery whose archive copy it is
    signature: str | None = None  # of the file that was judged, if it must still be that file


def delete(
    config: Config, ledger: Ledger, stores: Stores, plan: list[Verdict], problems: list[str], feed: str = ""
) -> list[Verdict]:
    """Returns the plan as it turned out. The intent is committed first, so a kill loses no record."""
    database, kept = ledger.database, dict[str, str]()
    for chunk in chunks(verdict for verdict in plan if verdict.action == "delete"):
        doomed = {}
        for verdict in chunk:
            try:
                entry = stores.at(verdict.path).entry(verdict.path)
            except OSError as error:
                problems.append(kept.setdefault(verdict.path, f"could not be deleted: {told(error)}"))
                continue
            if verdict.signature and (entry is None or entry.signature != verdict.signature):
                kept[verdict.path] = "it changed during the sweep"
            else:
                doomed[verdict] = entry.size if entry else 0
        intents = [
            {
                "path": printable(config.relative(v.path)),
                "size": size,
                "reason": v.reason,
                "feed": feed,
                "file_id": v.file_id,
                "run_id": ledger.run_id,
            }
            for v, size in doomed.items()
        ]
        if not intents:
            continue
        with database.transaction():
            database.execute(deletions.insert(), intents)
        progress.info("deleting %s", intents[0]["path"])
        for verdict in doomed:
            try:
                stores.at(verdict.path).remove(verdict.path)
            except OSError as error:
                problems.append(kept.setdefault(verdict.path, f"could not be deleted: {told(error)}"))
        settle_deletions(config, ledger, stores, [feed])
    return [
        verdict._replace(action="keep", reason=kept[verdict.path]) if verdict.path in kept else verdict
        for verdict in plan
    ]


def settle_deletions(config: Config, ledger: Ledger, stores: Stores, feeds: Iterable[str]) -> None:
    """An intent becomes a record if its file is gone, and is dropped if not. The caller holds these feeds' locks."""
    database, feeds = ledger.database, list(feeds)
    owned = sa.exists().where(D.id == deletions.c.file_id, D.feed.in_(feeds))
    intents = database.rows(
        deletions.select().where(deletions.c.deleted_at.is_(None), sa.or_(deletions.c.feed.in_(feeds), owned))
    )
    for chunk in chunks(intents):
        gone = [intent for intent in chunk if _is_gone(stores, config.locate(intent.path))]
        with database.transaction():
            database.execute(
                deletions.update().where(deletions.c.id.in_([intent.id for intent in gone])).values(deleted_at=now())
            )
            database.execute(
                deletions.delete().where(
                    deletions.c.id.in_([intent.id for intent in chunk]), deletions.c.deleted_at.is_(None)
                )
            )
            ledger.update_all([intent.file_id for intent in gone if intent.file_id], swept_at=now(), shown=False)
            for intent in gone:
                if intent.file_id:
                    ledger.note(intent.file_id, "swept", intent.reason)


def _is_gone(stores: Stores, location: str) -> bool:
    try:
        return stores.at(location).entry(location) is None
    except OSError:
        return False
