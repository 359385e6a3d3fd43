"""The files that are still to be sent out. Each is queued in the transaction that it tells of."""

import uuid
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from file_etl.db.connection import Database
from file_etl.ledger.delivery import now
from file_etl.ledger.schema import outbox


class Kind(StrEnum):
    RECEIPT = "receipt"
    REJECTS = "rejects"
    EXPORT = "export"
    MARKER = "marker"  # an export's done_file


OF_FEEDS, OF_EXPORTS = (Kind.RECEIPT, Kind.REJECTS), (Kind.EXPORT, Kind.MARKER)


class Outgoing(NamedTuple):
    """A file that is still to be sent. The fields are the columns of file_etl_outbox."""

    id: int
    owner: str
    kind: str
    subject_id: int
    content: str | None
    tag: str
    path: str | None
    queued_at: datetime
    problem: str | None


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, owner: str, kind: Kind, subject_id: int, content: str | None = None) -> None:
        """Queues a file, within the caller's transaction."""
        values = {"owner": owner, "kind": kind.value, "subject_id": subject_id, "content": content}
        self._database.execute(outbox.insert().inline(), values | {"tag": uuid.uuid4().hex[:12], "queued_at": now()})

    def of(self, owner: str, kinds: tuple[Kind, ...], limit: int | None = None) -> list[Outgoing]:
        """Returns the files that a feed or an export has still to send, oldest first."""
        query = outbox.select().where(outbox.c.owner == owner, outbox.c.kind.in_([kind.value for kind in kinds]))
        return [Outgoing(*row) for row in self._database.rows(query.order_by(outbox.c.id).limit(limit))]

    def update(self, file: Outgoing, **values: Any) -> Outgoing:
        with self._database.transaction():
            self._database.execute(outbox.update().where(outbox.c.id == file.id).values(values))
        return file._replace(**values)

    def remove(self, file: Outgoing) -> None:
        with self._database.transaction():
            self._database.execute(outbox.delete().where(outbox.c.id == file.id))
