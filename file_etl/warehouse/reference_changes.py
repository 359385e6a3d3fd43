"""What a change did to a reference, as one lookup sees it: which rows went, and from when its answers may differ."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.warehouse.dependents import Dependent
from file_etl.warehouse.period import as_datetime
from file_etl.warehouse.queries import columns_of, file_of, insert_from, untyped

_SIDE, _START, _END = "_file_etl_side", "_file_etl_start", "_file_etl_end"


class ReferenceChange:
    """Holds rows of the reference as they were, in a temporary table. Call `drop` when it has served."""

    def __init__(self, dependent: Dependent, place: int, is_foreseen: bool = False) -> None:
        """`place` tells it from the others in a transaction. If it `is_foreseen`, the reference will not change."""
        self.dependent = dependent
        self.database = dependent.reference.database
        self._described = list(dict.fromkeys([*dependent.match, dependent.value]))
        self._names = list(dict.fromkeys([*self._described, *dependent.period, *["_file_id"] * is_foreseen]))
        self._is_foreseen = is_foreseen
        # The table itself, even while a rebuild works on a copy of it.
        original = dependent.reference.warehouse.reference(dependent.reference.name)
        assert original is not None
        self._original = dependent.reference.target.table if is_foreseen else original
        models = [self._original.c[name] for name in self._names]
        self.rows = self.database.loader.temporary(f"reference_{place}", models, dependent.identifying)

    def keep(self, conditions: Sequence[Condition] = ()) -> None:
        """Copies the reference's rows that meet the conditions."""
        is_known = (self._original.c[name].is_not(None) for name in self.dependent.match)
        values = columns_of(self._original, self._names)
        insert_from(self.database, self.rows, values, sa.select().where(*conditions, *is_known))

    def _now(self) -> sa.FromClause:
        """Returns the reference's rows as they are now, in the types that they had."""
        dialect, table = self.database.dialect, self.dependent.reference.target.table
        values: list[Value] = []
        for name in self._names:
            was = dialect.column_type(self.rows.c[name].type)
            is_retyped = was.kind != dialect.column_type(table.c[name].type).kind
            values.append(
                dialect.expressions.converted(table.c[name], was).label(name) if is_retyped else table.c[name]
            )
        return sa.select(*values).where(*(table.c[name].is_not(None) for name in self.dependent.match)).subquery()

    def earliest(self) -> datetime | None:
        """Returns the earliest time for which `as_of` may now give another answer, or None if there is none.

        Call it before `keep_only_gone`. A version that is new matters only to a lookup that has `else`.
        """

        def side(rows: sa.FromClause, sign: int) -> sa.Select[tuple[object, ...]]:
            start, end = self.dependent.ends_of(rows)
            described = (self.database.dialect.exact(rows.c[name]).label(name) for name in self._described)
            return sa.select(*described, start.label(_START), end.label(_END), number(sign).label(_SIDE))

        both = sa.union_all(side(self.rows, -1), side(self._now(), 1)).subquery()
        if self.dependent.infers_before_else and self._has_lost_a_key(both):
            return datetime.min
        version, total = [both.c[name] for name in (*self._described, _START)], sa.func.sum(both.c[_SIDE])
        changed = sa.select(*version, both.c[_END], total.label(_SIDE)).group_by(*version, both.c[_END])
        each = changed.having(total != 0).subquery()
        only_ends = sa.func.min(each.c[_SIDE]) * sa.func.max(each.c[_SIDE]) < 0
        moment = sa.case((only_ends, sa.func.min(each.c[_END])), else_=each.c[_START]).label("moment")
        versions = sa.select(moment).group_by(*(each.c[name] for name in (*self._described, _START)))
        if self.dependent.column.else_ is None:
            versions = versions.having(sa.func.min(each.c[_SIDE]) < 0)
        moments = versions.subquery().c.moment
        summary = sa.select(sa.func.count(), sa.func.count(moments), *untyped([sa.func.min(moments)]))
        [(count, with_start, first)] = self.database.rows(summary)
        if not count:
            return None
        return datetime.min if with_start < count else as_datetime(first)

    def _has_lost_a_key(self, versions: sa.FromClause) -> bool:
        newest = sa.func.max(versions.c[_SIDE])
        keys = sa.select(newest).group_by(*(versions.c[name] for name in self.dependent.match))
        return bool(self.database.rows(keys.having(newest < 0).limit(1)))

    def keep_only_gone(self, of_keys_that_stay: bool) -> int:
        """Leaves in `rows` only those that the reference no longer has, and returns their number."""
        database, rows, now = self.database, self.rows, self._now()
        database.loader.index_temporary(rows, self.dependent.identifying)
        is_there = [database.dialect.same_key(rows.c[name], now.c[name]) for name in self.dependent.identifying]
        if self._is_foreseen:  # so the rows are still there, and only another file's row can take their place
            files = database.rows(sa.select(file_of(rows)).distinct())
            is_there.append(file_of(now).not_in([number(file_id) for (file_id,) in files]))
        database.execute(database.dialect.delete_joined(rows, now, *is_there))
        database.execute(rows.delete().where(sa.or_(*(rows.c[name].is_(None) for name in self.dependent.identifying))))
        if of_keys_that_stay and database.count(rows):
            same_key = (database.dialect.same_key(rows.c[name], now.c[name]) for name in self.dependent.match)
            database.execute(rows.delete().where(~sa.exists().where(*same_key)))
        return database.count(rows)

    def drop(self) -> None:
        self.database.loader.drop_temporary(self.rows)
