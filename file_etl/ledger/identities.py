"""The identities that rows had when they left a table, by a hash of their key and the start of their period."""

from typing import Any

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger.schema import identities

NO_START = "-"  # it sorts before any time
HASHED = (identities.c.key_hash, identities.c.valid_from)  # the columns that a temporary table needs for this module


class RememberedIdentities:
    def __init__(self, database: Database, table_id: int) -> None:
        self._database = database
        self._table_id = number(table_id)
        self._is_own = identities.c.table_id == self._table_id

    def highest(self) -> int | None:
        """Returns the highest identity that is remembered, or None if there is none."""
        return self._database.value(sa.select(sa.func.max(identities.c.identity_value)).where(self._is_own))

    def has(self, identity: Value) -> Condition:
        return sa.exists().where(self._is_own, identities.c.identity_value == identity).correlate_except(identities)

    def store(self, hashed: sa.Table, identity: Value, replaces: Condition) -> None:
        """Remembers an identity for each row of a temporary table.

        If one is already remembered for a row's key and start, it gives way only to a row that meets `replaces`.
        """
        database, key = self._database, (hashed.c.key_hash, hashed.c.valid_from)
        is_same = self._is_own, identities.c.key_hash == key[0], identities.c.valid_from == key[1]
        database.execute(database.dialect.delete_joined(identities, hashed, *is_same, replaces))
        is_new = ~sa.exists().where(*is_same).correlate(hashed)
        rows = sa.select(self._table_id, *key, sa.func.max(identity)).where(is_new).group_by(*key)
        database.execute(identities.insert().from_select(identities.c.keys(), rows))

    def of_keys(self, hashed: sa.Table) -> sa.Select[Any]:
        """Returns a query for each identity that is remembered for a row's key, with the row and `remembered_from`."""
        remembered = identities.c.identity_value, identities.c.valid_from.label("remembered_from")
        return sa.select(hashed, *remembered).where(self._is_own, identities.c.key_hash == hashed.c.key_hash)

    def forget(self) -> None:
        self._database.execute(identities.delete().where(self._is_own))
