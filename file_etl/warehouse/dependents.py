"""A lookup that one feed makes in another feed's table, and how the rows of the two tables belong together."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from file_etl.config.column_keys import Column
from file_etl.config.columns import MOMENTS, TEXT, actual_name
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.errors import Refused
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.period import Period, is_within
from file_etl.warehouse.queries import grouping, insert_from
from file_etl.warehouse.sql.literals import literal
from file_etl.warehouse.undo_table import PLACEHOLDER, saved_rows

_FOUND = "_file_etl_found"
_HAS_KEY, _HAS_VERSION = number(1), number(2)


@dataclass(frozen=True)
class Dependent:
    """The lookup of one column of `facts` in `reference`. Its names are spelled as the tables have them."""

    facts: FeedTable
    written_name: str
    column: Column
    reference: FeedTable

    @property
    def name(self) -> str:
        return self.facts.spelled([self.written_name])[0]

    @property
    def lock_name(self) -> str:
        return f"the lookup of {self.reference.name} by {self.facts.feed}".lower()

    @property
    def value(self) -> str:
        """The reference's column that is looked up."""
        assert self.column.lookup
        return self.reference.spelled([self.column.lookup.column])[0]

    @property
    def match(self) -> dict[str, str]:
        """The reference's columns that are matched, each with the file's."""
        theirs, ours = list(self.column.match), list(self.column.match.values())
        return dict(zip(self.reference.spelled(theirs), self.facts.spelled(ours), strict=True))

    @property
    def period(self) -> list[str]:
        """The reference's start and end, if the lookup is as of a column."""
        names = self.column.valid or self.reference.spec.valid or ()
        return self.reference.spelled(names) if self.column.date_column else []

    @property
    def is_sound(self) -> bool:
        """Whether both tables exist, and the reference has the columns that the lookup names."""
        has_period = bool(self.period) == bool(self.column.date_column)
        return (
            has_period
            and self.reference.has_columns([self.value, *self.match, *self.period])
            and self.facts.target.has_lineage
        )

    @property
    def is_identity(self) -> bool:
        return self.reference.database.catalog.is_identity(self.reference.target.table.c[self.value])

    @cached_property
    def is_key(self) -> bool:
        """Whether the value tells the reference's rows apart, as against describing them."""
        unique = self.reference.database.catalog.unique_columns
        return self.is_identity or (self.value,) in unique(self.reference.target.table)

    @property
    def is_surrogate_key(self) -> bool:
        """Whether the value is a key of a table whose rows are updated in place, so that no other row takes it over."""
        return bool(self.reference.spec.key) and self.is_key

    @property
    def identifying(self) -> list[str]:
        """The reference's columns by which a row is the same row after a change. A merge updates any other in place."""
        if self.is_surrogate_key:
            return [self.value]
        is_merged = self.reference.spec.key and not self.reference.spec.valid
        return list(dict.fromkeys([*self.match, *([] if is_merged else [self.value])]))

    # What the facts hold

    @cached_property
    def _as_recorded(self) -> dict[str, Column]:
        """The lookup as the loaded files made it, by the key of their settings."""
        in_use = self.facts.warehouse.ledger.settings_in_use(self.facts.feed, [State.LOADED])
        specs = {key: own.spec for key, settings in in_use.items() if (own := settings.of_table(self.facts.target.id))}
        columns = {key: spec.columns.get(self.written_name) for key, spec in specs.items()}
        return {key: column for key, column in columns.items() if column and column.lookup}

    @property
    def files(self) -> Condition:
        """The ledger's condition for the loaded files that made this lookup."""
        return where.of_feed(self.facts.feed) & where.in_state(State.LOADED) & where.with_settings(*self._as_recorded)

    @property
    def has_always_inferred(self) -> bool:
        return self.column.infers and all(column.infers for column in self._as_recorded.values())

    @property
    def infers_before_else(self) -> bool:
        """Whether a fact that took `else` would now get a placeholder, if the reference lacks its key."""
        return self.column.infers and self.column.else_ is not None and bool(self.period)

    def is_stored(self, name: str) -> bool:
        """Whether the facts' table has the values that the lookup got, or gave, under a name."""
        unloaded = [written for written, column in self.facts.spec.columns.items() if not column.load]
        return name in self.facts.target.columns and name not in self.facts.spelled(unloaded)

    @property
    def _stored_match(self) -> dict[str, str]:
        return {theirs: own for theirs, own in self.match.items() if own != self.name and self.is_stored(own)}

    @property
    def _links(self) -> dict[str, str]:
        """The reference's columns by which a fact's row is found, each with the column of the facts."""
        stored = self._stored_match | ({self.value: self.name} if self.is_stored(self.name) else {})
        is_whole = all(name in stored for name in self.identifying)
        lasting = [*self.identifying, *self.reference.key]
        return {name: own for name, own in stored.items() if name in lasting or not is_whole}

    @property
    def rows_prove_links(self) -> bool:
        """Whether a fact's stored values say which row it holds. A reloaded table may give its value to another key."""
        return self.is_surrogate_key or len(self._stored_match) == len(self.match)

    def places(self) -> list[sa.FromClause]:
        """Returns where the facts' rows are: in their table, or saved in its undo table."""
        table, undo = self.facts.target.table, self.facts.target.undo
        return [table] if undo is None or set(table.c.keys()) - set(undo.c.keys()) else [table, saved_rows(undo)]

    def _same(self, theirs: sa.FromClause, ours: sa.FromClause, names: dict[str, str]) -> list[Condition]:
        return [self._equals(theirs.c[name], ours.c[own]) for name, own in names.items()]

    def _equals(self, theirs: Value, ours: Value) -> Condition:
        """Compares as the lookup does: text by the reference's collation, and anything else with text as text."""
        dialect, collation_of = self.facts.database.dialect, self.facts.database.catalog.collation_of
        are_text = [isinstance(value.type, sa.String) for value in (theirs, ours)]
        if all(are_text) and (collation := collation_of(theirs)) != collation_of(ours):
            return theirs == dialect.expressions.collated(ours, collation)
        if any(are_text) and not all(are_text) and dialect.enforces_types:
            return dialect.expressions.converted(theirs, TEXT) == dialect.expressions.converted(ours, TEXT)
        return theirs == ours

    def _is_unanswered(self, rows: sa.FromClause) -> Condition:
        """The condition that a fact holds what the lookup gives where it finds nothing."""
        if self.column.else_ is None or not self.is_stored(self.name):
            return sa.false()
        kind, expressions = self.facts.target.columns[self.name].type, self.facts.database.dialect.expressions
        otherwise = literal(expressions, self.column.else_, kind, f"{self.facts.feed}: the else of {self.name}")
        return rows.c[self.name].is_not_distinct_from(otherwise)

    def spare_unknown_member(self) -> None:
        """Makes a placeholder of the starting row to which `else` refers, so that no full file deletes it."""
        rows, reference = self.reference.target.table, self.reference
        if self.column.else_ is None or not (reference.has_columns([self.value]) and self.is_key):
            return
        kind, expressions = reference.target.columns[self.value].type, reference.database.dialect.expressions
        with contextlib.suppress(Refused):  # a value of another type refers to no row
            is_member = rows.c[self.value] == literal(expressions, self.column.else_, kind, "else")
            is_untouched: list[Condition] = [rows.c._file_id.is_(None), rows.c._file_name.is_(None)]
            if reference.spec.valid:
                is_untouched.append(~sa.exists().where(reference.same_key(reference.undo, rows)))
                is_untouched.append(Period(reference).is_open(rows))
            reference.database.execute(rows.update().where(is_member, *is_untouched).values(_file_name=PLACEHOLDER))

    def holders_of(self, rows: sa.Table) -> set[int]:
        """Returns the ids of the files that hold any of some rows of the reference, which a temporary table has."""
        found: set[int] = set()
        for facts in self.places() if self._links else ():
            holds = *self._same(rows, facts, self._links), ~self._is_unanswered(facts)
            found |= self._files_in(facts, *holds, self.facts.is_from(facts, self.files))
        return found

    @contextlib.contextmanager
    def _held(self, ids: Collection[int], names: Collection[str], index: Collection[str]) -> Iterator[sa.Table]:
        """Yields a temporary table of the distinct values that some files' rows have in some columns."""
        database, target, columns = self.facts.database, self.facts.target, list(dict.fromkeys(["_file_id", *names]))
        database.loader.ready_indexes(target.table)
        with target.temporary_table("held", [*columns, sa.Column(_FOUND, sa.BigInteger)], list(index)) as held:
            for facts in self.places():
                values: dict[str, Any] = {name: facts.c[name] for name in columns}
                own = sa.select().where(facts.c._file_id.in_([number(file_id) for file_id in ids]))
                insert_from(database, held, values, own.group_by(*grouping(database, list(values.values()))))
            database.loader.index_temporary(held, list(index))
            yield held

    def _discard(self, held: sa.Table, *conditions: Condition) -> None:
        """Deletes from `held` what some row of the reference accounts for."""
        database = self.facts.database
        database.execute(database.dialect.delete_joined(held, self.reference.target.table, *conditions))

    def _files_in(self, held: sa.FromClause, *conditions: Condition) -> set[int]:
        return {own for (own,) in self.facts.database.rows(sa.select(held.c._file_id).where(*conditions).distinct())}

    def holding_missing_rows(self, ids: Collection[int]) -> set[int]:
        """Returns those of some files that hold a row that the reference lacks."""
        if not (ids and (links := self._links)):
            return set()
        answer = [self.name] if self.is_stored(self.name) else []
        with self._held(ids, [*links.values(), *answer], dict.fromkeys(links.values())) as held:
            self._discard(held, *self._same(self.reference.target.table, held, links))
            has_values = (held.c[own].is_not(None) for own in links.values())
            return self._files_in(held, *has_values, ~self._is_unanswered(held))

    def maybe_outdated(self, ids: Collection[int]) -> set[int]:
        """Returns some files, less those whose stored rows prove that `as_of` would give each the same answer again."""
        [as_of], match = self.facts.spelled([self.column.date_column or ""]), self._stored_match
        has_match = len(match) == len(self.match)
        if not (ids and self.is_stored(self.name) and self.is_stored(as_of) and self.rows_prove_links):
            return set(ids)
        database, rows = self.facts.database, self.reference.target.table
        if database.dialect.enforces_types and self.facts.target.columns[as_of].type.kind not in MOMENTS:
            return set(ids)
        index = dict.fromkeys(match.values()) if has_match else [self.name]
        with self._held(ids, [self.name, as_of, *match.values()], index) as held:
            moment = database.dialect.expressions.comparable_time(held.c[as_of], self.facts.target.columns[as_of].type)
            is_valid, same_key = is_within(moment, *self.ends_of(rows)), self._same(rows, held, match)
            self._discard(held, *same_key, is_valid, self._equals(rows.c[self.value], held.c[self.name]))
            if not has_match:
                return self._files_in(held, moment.is_not(None))
            self._discard(held, *same_key, is_valid, rows.c[self.value].is_(None), held.c[self.name].is_(None))
            for found, also in (_HAS_KEY, sa.true()), (_HAS_VERSION, is_valid):
                database.execute(held.update().where(*same_key, also).values({_FOUND: found}))
            is_wrong = (held.c[_FOUND] == _HAS_VERSION) | ((held.c[_FOUND] == _HAS_KEY) & ~self._is_unanswered(held))
            if self.infers_before_else:
                has_key = (held.c[own].is_not(None) for own in match.values())
                is_wrong |= sa.and_(held.c[_FOUND].is_(None), self._is_unanswered(held), *has_key)
            return self._files_in(held, moment.is_not(None), is_wrong)

    def differs_from(self, fresh: sa.Table, delivery: Delivery, names: Sequence[str]) -> bool:
        """Whether a file's stored rows differ in some columns from its rows as they were looked up again.

        A row counts only if the reference still has its key, as a key that a file deletes makes nothing stale. But one
        that took `else` counts if it would get a placeholder.
        """
        database, rows, exact = self.facts.database, self.reference.target.table, self.facts.database.dialect.exact
        match = {theirs: actual_name(own, fresh.c.keys()) for theirs, own in self.match.items()}
        with self._held([delivery.id], ["_line", *names], ["_line"]) as held:
            if self.infers_before_else and self.name in names:
                needed = [*match.values(), actual_name(self.column.date_column or "", fresh.c.keys())]
                asked = held.c._line == fresh.c._line, *(fresh.c[own].is_not(None) for own in needed)
                lacks_key = ~sa.exists().where(*self._same(rows, fresh, match))
                if self._files_in(held, *asked, self._is_unanswered(held), lacks_key):
                    return True
            same = [exact(held.c[name]).is_not_distinct_from(exact(fresh.c[name])) for name in names]
            database.execute(database.dialect.delete_joined(held, fresh, held.c._line == fresh.c._line, *same))
            has_key = self._same(rows, fresh, match) if self.name not in match.values() else []
            return bool(database.rows(sa.select(held.c._line).where(held.c._line == fresh.c._line, *has_key).limit(1)))

    def ends_of(self, rows: sa.FromClause) -> tuple[Value, Value]:
        """Returns the start and the end of the reference's rows, or of copies of them, ready to compare."""
        dialect = self.reference.database.dialect
        start, end = (
            dialect.expressions.comparable_time(rows.c[n], dialect.column_type(rows.c[n].type)) for n in self.period
        )
        return start, end
