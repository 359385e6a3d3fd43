"""A merge with `soft_delete`: a key's best version is always in the table, and a flag says if files have deleted it."""

from typing import Any

import sqlalchemy as sa

from file_etl.db.expressions import number
from file_etl.db.statements import Condition
from file_etl.ledger import joins
from file_etl.warehouse.flags import flag
from file_etl.warehouse.modes.deletions import Deletions
from file_etl.warehouse.modes.keyed import is_starting
from file_etl.warehouse.queries import like
from file_etl.warehouse.undo_table import UndoKind, is_placeholder, is_saved_row

_IS_DELETED, _OWN_FLAG = "_file_etl_deleted", "_file_etl_own_flag"


class SoftDeletions(Deletions):
    @property
    def flag(self) -> str:
        return self.feed_table.spelled(self.feed_table.spec.flags)[0]

    def _competes(self, rows: sa.FromClause) -> Condition:
        return is_saved_row(rows)

    def _facts_of_winners(self) -> list[sa.Column[Any]]:
        return [sa.Column(_IS_DELETED, sa.BigInteger), like(self.table.c[self.flag], _OWN_FLAG)]

    def _may_lose(self, winners: sa.Table) -> Condition:
        return winners.c[_IS_DELETED].is_(None) & ~is_placeholder(winners)

    def _lose(self, winners: sa.Table, *conditions: Condition) -> None:
        self.database.execute(winners.update().where(*conditions).values({_IS_DELETED: number(1)}))

    def _finish(self, winners: sa.Table, contenders: sa.Table, remains: Condition) -> None:
        """Sets the winners' flags. A starting row that no file deletes has the flag that it had before any did."""
        database, undo, name = self.database, self.undo, self.flag
        for rows, counts in (undo, remains), (contenders, sa.true()):
            deletes = self.same_key(rows, winners), UndoKind.DELETION.on(rows), counts
            self._lose(
                winners, self._may_lose(winners), sa.exists().where(*deletes, joins.outranks(rows, winners.c._file_id))
            )
        for rows in contenders, winners:
            was_flagged = is_starting(rows), self.same_key(undo, rows), UndoKind.FLAGGED.on(undo)
            database.execute(rows.update().where(*was_flagged).values({name: undo.c[name]}))
        database.execute(winners.update().where(is_starting(winners)).values({_OWN_FLAG: winners.c[name]}))
        is_deleted = winners.c[_IS_DELETED].is_not(None)
        for is_true, chosen in (True, is_deleted), (False, ~is_deleted & ~is_starting(winners)):
            database.execute(winners.update().where(chosen).values({name: flag(self.feed_table, name, is_true)}))

    def _update(self, winners: sa.Table) -> int:
        database, undo = self.database, self.undo
        was_flagged = self.same_key(undo, winners), UndoKind.FLAGGED.on(undo)
        database.execute(database.dialect.delete_joined(undo, winners, *was_flagged))
        is_flagged = is_starting(winners), winners.c[_IS_DELETED].is_not(None)
        self._mark(UndoKind.FLAGGED, winners, *is_flagged, more={self.flag: winners.c[_OWN_FLAG]})
        return super()._update(winners)

    def _differs(self, winners: sa.Table) -> Condition:
        return super()._differs(winners) | winners.c[self.flag].is_distinct_from(self.table.c[self.flag])
