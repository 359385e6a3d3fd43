"""Questions about many deliveries at once, which fetch only the columns that they need."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.ledger import schema, where
from file_etl.ledger.delivery import digest, partition_key
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.schema import D
from file_etl.ledger.states import State


class ArchiveCopy(NamedTuple):
    file_id: int
    feed: str
    path: str
    archived_at: float


def archive_copies(ledger: Ledger) -> Iterator[ArchiveCopy]:
    """Yields the archive copies, of all feeds, that have not been swept."""
    query = sa.select(D.id, D.feed, D.archive, D.archived_at).where(where.ARCHIVED, where.NOT_SWEPT)
    for file_id, feed, path, archived_at in ledger.database.rows(query):
        yield ArchiveCopy(file_id, feed, path, archived_at.replace(tzinfo=UTC).timestamp())


def source_paths(ledger: Ledger, feed: str) -> dict[int, str]:
    """Returns the path at which each of a feed's files was found, by the delivery's id."""
    return dict(ledger.database.rows(sa.select(D.id, D.source).where(D.feed == feed, D.state != State.WITHDRAWN)))


def status_rows(ledger: Ledger, feed: str | None) -> list[dict[str, Any]]:
    """Returns each delivery as `status --json` prints it, in the order found."""
    archive = sa.case((where.NOT_SWEPT & (D.state != State.FOUND), D.archive))
    state = sa.type_coerce(D.state, sa.String)
    query = sa.select(D.id, D.feed, D.name, state, D.row_count, D.reject_count, D.reason, archive)
    query = query.where(D.state != State.WITHDRAWN).order_by(D.id)
    found = ledger.database.rows(query.where(D.feed == feed) if feed else query)
    return [
        {
            "id": file_id, "feed": of, "name": name, "key": partition_key(name, file_id), "state": state,
            "rows": rows, "rejected": rejected, "reason": reason, "archive": path,
        }
        for file_id, of, name, state, rows, rejected, reason, path in found
    ]  # fmt: skip


def latest_rank(ledger: Ledger, feed: str) -> datetime | None:
    return ledger.database.value(sa.select(sa.func.max(D.rank_at)).where(D.feed == feed))


def latest_effective_time(ledger: Ledger, feed: str) -> datetime | None:
    latest = sa.func.max(sa.func.coalesce(D.effective_at, D.found_at))
    return ledger.database.value(sa.select(latest).where(D.feed == feed))


def last_load_time(ledger: Ledger, feed: str) -> datetime | None:
    return ledger.database.value(sa.select(sa.func.max(D.loaded_at)).where(D.feed == feed))


def next_id(ledger: Ledger) -> int:
    return (ledger.database.value(sa.select(sa.func.max(D.id))) or 0) + 1


def loads_fingerprint(ledger: Ledger, feeds: Collection[str]) -> str:
    """Returns a digest that changes whenever one of the feeds loads a file or backs one out."""
    summary = sa.select(sa.func.count(), sa.func.max(D.id), sa.func.max(D.loaded_at))
    [row] = ledger.database.rows(summary.where(D.feed.in_(feeds), D.state == State.LOADED))
    return digest(str(tuple(row)))


def changes_since(ledger: Ledger, last_event: int | None) -> tuple[int, dict[str, object]]:
    """Returns the last event's id, and a fingerprint for each feed with later events or files to show in Dagster."""
    events, rows = schema.events.c, ledger.database.rows
    last = ledger.database.value(sa.select(sa.func.max(events.id))) or 0
    not_shown = sa.select(D.feed, sa.func.count(), sa.func.max(D.id)).where(where.NOT_SHOWN)
    found: dict[str, object] = {feed: fingerprint for feed, *fingerprint in rows(not_shown.group_by(D.feed))}
    if last_event is not None and last != last_event:
        changed = sa.select(D.feed).where(D.id == events.file_id, events.id > last_event)
        may_retry = sa.select(D.feed).where(D.state == State.FAILED)
        found |= {feed: last for (feed,) in rows(changed.union(may_retry))}
    return last, found
