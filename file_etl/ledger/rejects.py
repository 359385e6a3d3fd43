"""The rows that were not loaded: each bad row, and a bitmap of the rows that checks in the database kept out."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.statements import chunks
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.schema import rejects, unloaded

_PAGE = 1000


class StoredReject(NamedTuple):
    """One bad row. The fields are columns of file_etl_rejects."""

    file_id: int
    file_name: str
    table_name: str
    member: str | None
    line: int
    column_name: str | None
    text: str
    reason: str
    record: dict[str, str]


class StoredRejects:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rows: Iterable[StoredReject]) -> None:
        for chunk in chunks(rows):
            values = [row._asdict() | {"record": json.dumps(row.record, ensure_ascii=False)} for row in chunk]
            self._database.execute(rejects.insert(), values)

    def remove(self, delivery: Delivery) -> None:
        if delivery.reject_count:
            self._database.execute(rejects.delete().where(rejects.c.file_id == delivery.id))
        if delivery.details.tables:
            self._database.execute(unloaded.delete().where(unloaded.c.file_id == delivery.id))

    def first(self, file_id: int, limit: int = 10) -> Sequence[Any]:
        query = rejects.select().where(rejects.c.file_id == file_id).order_by(rejects.c.id)
        return self._database.rows(query.limit(limit))

    def of_file(self, file_id: int) -> Iterator[StoredReject]:
        return self._paged(rejects.c.file_id == file_id)

    def of_table(self, name: str) -> Iterator[StoredReject]:
        """Yields a table's bad rows from every file, whatever schema the config named."""
        table, bare = sa.func.lower(rejects.c.table_name), name.rpartition(".")[2].lower()
        return self._paged((table == bare) | table.endswith(f".{bare}", autoescape=True))

    def _paged(self, condition: sa.ColumnElement[bool]) -> Iterator[StoredReject]:
        columns = [rejects.c[field] for field in StoredReject._fields]
        page, last = sa.select(rejects.c.id, *columns).where(condition).order_by(rejects.c.id).limit(_PAGE), 0
        while rows := self._database.rows(page.where(rejects.c.id > last)):
            last = rows[-1].id
            yield from (StoredReject._make([*row[1:-1], json.loads(row.record or "{}")]) for row in rows)

    def set_unloaded(self, file_id: int, table_id: int, bits: bytes) -> None:
        """Stores the bitmap of a file's rows that checks in the database kept out of a table."""
        if bits:
            text = base64.b64encode(zlib.compress(bits)).decode()
            self._database.execute(unloaded.insert().values(file_id=file_id, table_id=table_id, bits=text))

    def unloaded(self, file_id: int, table_id: int) -> bytes:
        own = unloaded.c.file_id == file_id, unloaded.c.table_id == table_id
        text = self._database.value(sa.select(unloaded.c.bits).where(*own))
        return zlib.decompress(base64.b64decode(text)) if text else b""
