"""`infer`: gives a reference a placeholder row for each key that a file asks for and the reference lacks.

The placeholders are inserted before the lookup, which then finds them like any row. Those that no loaded row needs are
deleted again within the load's transaction.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import actual_name, folded
from file_etl.config.table_keys import Table
from file_etl.config.values import nearest
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.errors import Refused, listed
from file_etl.ledger import joins
from file_etl.ledger.delivery import now
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import flag
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.modes.merged_keys import MergedKeys
from file_etl.warehouse.modes.versions import Versions
from file_etl.warehouse.period import Period, truncated
from file_etl.warehouse.queries import columns_of, insert_from
from file_etl.warehouse.sql.literals import literal
from file_etl.warehouse.sql.lookups import LookupSource
from file_etl.warehouse.undo_table import PLACEHOLDER, UNDO_KIND, UndoKind, is_placeholder, is_saved_row

_LINE = "_file_etl_line"
_EARLIEST, _LATEST = datetime(1900, 1, 1), datetime(9999, 12, 31)  # for a period that takes no NULL


class Placeholders:
    def __init__(self, looked_up: LookupSource, place: int, asked: Sequence[Value]) -> None:
        """Raises Refused if the reference cannot take placeholders. `place` tells a table's lookups apart."""
        self.looked_up = looked_up
        self.database = looked_up.database
        self.expressions = self.database.dialect.expressions
        self.key = [str(column.name) for column in looked_up.match]
        self.table = looked_up.reference or FeedTable(looked_up.warehouse, "", Table(table=looked_up.name))
        self.count = 0
        self._refuse_unfit_reference()
        self._refuse_text_for_numbers(asked)
        self._given = self._given_values() if self.table.target.exists else {}
        self._refuse_empty_columns()
        models = [sa.Column(str(own.name), own.type) for own in looked_up.match]
        if self.table.target.exists:
            models = [self.table.target.table.c[name] for name in self.key]
        self._keys = self.database.loader.temporary(
            f"inferred_{place}", [*models, sa.Column(_LINE, sa.BigInteger)], self.key
        )

    def _refuse_unfit_reference(self) -> None:
        looked_up, feed, name = self.looked_up, self.looked_up.feed, self.looked_up.name
        if feed and feed.mistake:
            raise Refused(f"{looked_up.place} has infer, and waits until the config of {feed.name} is mended.")
        if feed and not self.table.spec.key:
            raise Refused(f"{looked_up.place} has infer, so {feed.name} needs mode: merge or history.")
        if feed and set(map(folded, self.key)) != set(map(folded, self.table.spec.key)):
            raise Refused(
                f"{looked_up.place} has infer, so match must name the key of {name}: {listed(self.table.key)}."
            )
        if not feed and not self.table.target.exists:
            raise Refused(f"{looked_up.place} has infer, which needs a table, and {name} is a view.")

    def _refuse_text_for_numbers(self, asked: Sequence[Value]) -> None:
        """The text 007 would make the placeholder 7, and then not find it."""
        for theirs, own in zip(self.looked_up.match, asked, strict=True):
            kind = self.database.dialect.column_type(theirs.type)
            if kind.kind in ("integer", "decimal") and isinstance(own.type, sa.String):
                raise Refused(f"{self.looked_up.place} has infer, so declare the column for {theirs.name} as {kind}.")

    def _given_values(self) -> dict[str, Value]:
        """Returns the values that the config, the period and the flags give every placeholder."""
        looked_up, table, columns = self.looked_up, self.table, self.table.target.columns
        values: dict[str, Value] = {
            name: flag(table, name, False) for name in table.spelled(table.spec.flags) if name in columns
        }
        has_period = looked_up.period_names and table.has_columns(table.spelled(looked_up.period_names))
        if has_period:
            for name, bound in zip(table.spelled(looked_up.period_names), (_EARLIEST, _LATEST), strict=True):
                held = columns[name]
                values[name] = sa.null() if held.nullable else self.expressions.moment(truncated(bound, held.type))
        if has_period and table.spec.valid:
            values |= Period(table).opening()
        for written, text in looked_up.column.infer.items() if isinstance(looked_up.column.infer, dict) else ():
            name, what = actual_name(written, columns), f"{looked_up.place}: the value of {written} under infer"
            if name not in columns:
                raise Refused(f"{what} has no column in {table.name}.{nearest(written, columns)}")
            if name in (*self.key, *values) or columns[name].computed or self._is_identity(name):
                raise Refused(f"{what} is not for the config to give. Take it out.")
            values[name] = literal(self.expressions, text, columns[name].type, what)
        return values

    def _is_identity(self, name: str) -> bool:
        return self.database.catalog.is_identity(self.table.target.table.c[name])

    def _refuse_empty_columns(self) -> None:
        columns, filled = self.table.target.columns, (*self.key, *self._given)
        if needed := [name for name, held in columns.items() if held.is_required and name not in filled]:
            raise Refused(
                f"{self.looked_up.place} has infer, but {self.table.name} needs a value for {listed(needed)}. "
                f"Give it, as in infer: {{{needed[0]}: unknown}}"
            )

    def _same_key(self, rows: sa.FromClause) -> Condition:
        """The condition that a row has one of the keys, as the reference compares them."""
        return sa.and_(*(rows.c[name] == self._keys.c[name] for name in self.key))

    def find(self, asked: Sequence[Value], line: Value) -> None:
        """Finds the keys that need a placeholder, among the values of a file. One that fits no key is left out."""
        database, expressions, keys = self.database, self.expressions, self._keys
        values, fits = {}, []
        for theirs, own in zip(self.looked_up.match, asked, strict=True):
            kind = database.dialect.column_type(theirs.type)
            value = expressions.converted(own, kind)
            misfit = expressions.misfit(value, kind)
            fits += [own.is_not(None), *([] if misfit is None else [~misfit])]
            values[str(theirs.name)] = expressions.finished(value, kind)
        insert_from(database, keys, values | {_LINE: line}, sa.select().where(*fits))
        database.loader.index_temporary(keys, self.key)
        database.execute(database.dialect.delete_joined(keys, self.looked_up.rows, self._same_key(self.looked_up.rows)))
        undo = self.table.target.undo if self.looked_up.feed else None
        if undo is not None:  # a starting row that files have deleted must be able to come back
            is_waiting = self._same_key(undo), undo.c._file_id.is_(None), is_saved_row(undo), ~is_placeholder(undo)
            database.execute(database.dialect.delete_joined(keys, undo, *is_waiting))
        self.count = database.count(self._distinct_keys())

    def _distinct_keys(self) -> sa.Subquery:
        key = [self._keys.c[name] for name in self.key]
        return sa.select(*key, sa.func.min(self._keys.c[_LINE]).label(_LINE)).group_by(*key).subquery()

    def insert(self) -> None:
        if self.count:
            keys = self._distinct_keys()
            values = columns_of(keys, self.key) | self._given | self._lineage(keys)
            Identities(self.table, values).insert(values, sa.select(), [keys.c[_LINE]], takes_first=True)

    def _lineage(self, keys: sa.FromClause) -> dict[str, Any]:
        if not self.looked_up.feed:
            return {}
        moment = self.expressions.moment(now().replace(microsecond=0))
        return {"_file_name": sa.literal(PLACEHOLDER), "_loaded_at": moment, "_line": self._last_deleted_by(keys)}

    def _last_deleted_by(self, keys: sa.FromClause) -> Value:
        """Returns the id of the newest file that deletes a key, by a row or by being full; or else 0."""
        undo = self.table.undo
        if self.table.spec.valid or UNDO_KIND not in undo.c:
            return number(0)
        last_full = next(iter(MergedKeys(Versions(self.table)).snapshots()), 0)
        deletes = self.table.same_key(undo, keys), UndoKind.DELETION.on(undo), joins.outranks(undo, number(last_full))
        newest = joins.file_ids(joins.is_file_of(undo), *deletes).order_by(*joins.NEWEST_FIRST).limit(1)
        return sa.func.coalesce(newest.correlate(keys).scalar_subquery(), number(last_full))

    def stand_ins(self) -> tuple[sa.Subquery, Value]:
        """For a dry run: returns the keys that would get placeholders, and an answer that each might get."""
        keys, name = self._distinct_keys(), str(self.looked_up.value.name)
        if name in self.key or name in self._given:
            return keys, keys.c[name] if name in self.key else self._given[name]
        if name not in self.table.target.columns:
            return keys, sa.null()
        if not self._is_identity(name):
            default = self.table.target.default_of(name)
            return keys, sa.null() if default is None else default
        highest = self.database.value(sa.select(sa.func.max(self.table.target.table.c[name]))) or 0
        numbered = sa.select(
            keys, sa.func.row_number().over(order_by=keys.c[_LINE]).label("_file_etl_place")
        ).subquery()
        return numbered, numbered.c._file_etl_place + number(highest)

    def may_answer(self, lookup: LookupSource) -> bool:
        """Whether a lookup, this one or another, asks the same table for the same key."""
        name = self.looked_up.warehouse.name
        is_same_table = lookup.table is not None and name(lookup.table) == self.table.name
        return is_same_table and {str(column.name) for column in lookup.match} == set(self.key)

    def keep(self, lookup: LookupSource, asked: Sequence[Value], rows: sa.FromClause, is_loaded: Condition) -> None:
        """Spares from `delete_unused` the placeholders that the loaded rows have asked a lookup for."""
        pairs = zip(lookup.match, asked, strict=True)
        matches = [lookup.matches(theirs, own, self._keys.c[str(theirs.name)]) for theirs, own in pairs]
        self.database.execute(self.database.dialect.delete_joined(self._keys, rows, *matches, is_loaded))

    def delete_unused(self) -> None:
        """Deletes the other new placeholders, unless the file itself has filled them in."""
        database, reference = self.database, self.table.target.table
        if database.count(self._keys):
            is_unused = self._same_key(reference), is_placeholder(reference) if self.looked_up.feed else sa.true()
            self.count -= database.write(database.dialect.delete_joined(reference, self._keys, *is_unused))

    def drop(self) -> None:
        self.database.loader.drop_temporary(self._keys)
