"""The loaded files whose lookups no longer hold what the reference would give."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.statements import chunks
from file_etl.ledger.delivery import partition_key
from file_etl.ledger.schema import D, deliveries, stale
from file_etl.ledger.states import State


class Staleness(StrEnum):
    ORPHANED = "orphaned"  # it holds a row that was taken away
    OUTDATED = "outdated"  # its as_of would give another answer
    UNCHECKED = "unchecked"  # it may be outdated, and could not be read again


_PROBLEMS = {
    Staleness.ORPHANED: "{key} is stale: its {column} comes from a row that {reference} no longer has.",
    Staleness.OUTDATED: "{key} is stale: {reference} would now give it another {column}.",
    Staleness.UNCHECKED: "{key} may be stale: {reference} has changed, and its {column} could not be checked.",
}


class StaleLookup(NamedTuple):
    file_id: int
    key: str  # the file's
    table_id: int
    column: str
    reference: str
    state: Staleness

    @property
    def problem(self) -> str:
        return _PROBLEMS[self.state].format(**self._asdict())


class StaleLookups:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of_feed(self, feed: str) -> list[StaleLookup]:
        """Returns the stale lookups of a feed's loaded files, oldest file first."""
        query = sa.select(D.id, D.name, stale.c.table_id, stale.c.column_name, stale.c.reference, stale.c.state)
        query = query.where(D.id == stale.c.file_id, D.feed == feed, D.state == State.LOADED)
        return [
            StaleLookup(file_id, partition_key(name, file_id), table_id, column, reference, Staleness(state))
            for file_id, name, table_id, column, reference, state in self._database.rows(
                query.order_by(D.rank_at, D.id, stale.c.id)
            )
        ]

    def set(self, ids: Iterable[int], table_id: int, column: str, reference: str, state: Staleness | None) -> None:
        """Records the state of one lookup in some files. None means that it is not stale."""
        for chunk in chunks(ids):
            is_own = stale.c.table_id == table_id, stale.c.column_name == column
            self._database.execute(stale.delete().where(stale.c.file_id.in_(chunk), *is_own))
            if state:
                row = {"table_id": table_id, "column_name": column, "reference": reference, "state": state.value}
                self._database.execute(stale.insert(), [row | {"file_id": file_id} for file_id in chunk])
            self._show(chunk)

    def clear(self, ids: Collection[int]) -> None:
        """Records that none of these files' lookups is stale."""
        for chunk in chunks(ids):
            if self._database.write(stale.delete().where(stale.c.file_id.in_(chunk))):
                self._show(chunk)

    def _show(self, ids: list[int]) -> None:
        """Has the next tick of the files' feed update Dagster."""
        self._database.execute(deliveries.update().where(D.id.in_(ids)).values(reported=False))
