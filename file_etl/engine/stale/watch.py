"""Watches what one plan does to the tables that other feeds look up.

Within the plan's transaction it refuses to take away a row that facts hold, and marks each file that may be stale.
After the commit it reads the marked files again, so that trouble with them cannot undo the plan.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from file_etl.db.statements import Condition, chunks
from file_etl.engine.context import FeedContext
from file_etl.engine.stale.dependents import lookups_into, lookups_of, recorded_lookups_into, taking_turns
from file_etl.engine.stale.recheck import recheck
from file_etl.errors import NeedsForce, counted, listed
from file_etl.ledger import where
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.stale import Staleness
from file_etl.ledger.states import STANDING
from file_etl.warehouse.dependents import Dependent
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks
from file_etl.warehouse.reference_changes import ReferenceChange

_FILES_AT_ONCE = 20


def undoes(plan: Plan | None) -> bool:
    """Whether a plan is a back-out or a reload, as against the load of a new file. A rebuild has no single plan."""
    return plan is None or any(
        fact.event is Event.BACKED_OUT
        or fact.brings_back
        or (fact.event is Event.READ and fact.delivery.state in STANDING)
        for fact in plan.facts.values()
    )


def states_of(context: FeedContext, dependent: Dependent) -> dict[int, Staleness]:
    """Returns the recorded state of a lookup in each file in which it is stale."""
    own, stale = (dependent.facts.target.id, dependent.name), context.ledger.stale.of_feed(dependent.facts.feed)
    return {lookup.file_id: lookup.state for lookup in stale if (lookup.table_id, lookup.column) == own}


def mark(context: FeedContext, dependent: Dependent, ids: Iterable[int], state: Staleness | None) -> None:
    with context.database.transaction():
        table_id = dependent.facts.target.id or 0
        context.ledger.stale.set(ids, table_id, dependent.name, str(dependent.reference.name), state)


def suspects_among(context: FeedContext, dependent: Dependent, ids: set[int], holders: set[int]) -> set[int]:
    """Judges some files and all orphaned ones by their stored rows, and records what that proves.

    `holders` are the files that hold a row that has just gone. Returns the files that must be read again to tell.
    """
    states = states_of(context, dependent)
    was_orphaned = {file_id for file_id, state in states.items() if state is Staleness.ORPHANED}
    orphaned = holders if dependent.rows_prove_links else set()
    for chunk in chunks((was_orphaned | holders) - orphaned, _FILES_AT_ONCE):
        orphaned = orphaned | dependent.holding_missing_rows(chunk)
    others = (ids | was_orphaned | holders) - orphaned
    if dependent.period:
        suspects = {own for chunk in chunks(sorted(others), _FILES_AT_ONCE) for own in dependent.maybe_outdated(chunk)}
    else:
        suspects = set() if dependent.rows_prove_links else others & (states.keys() | holders)
    mark(context, dependent, orphaned - was_orphaned, Staleness.ORPHANED)
    mark(context, dependent, (others & states.keys()) - suspects, None)
    return suspects


class ReferenceWatch:
    def __init__(
        self, context: FeedContext, tables: Sequence[FeedTable], safety: SafetyChecks, plan: Plan | None
    ) -> None:
        self.context = context
        self.safety = safety
        self.plan = plan
        self.undoes = undoes(plan)
        self.dependents = [own for table in tables for own in lookups_into(table)]
        if self.undoes:
            self.dependents += [own for table in tables for own in recorded_lookups_into(context, table)]
        self._own = lookups_of(context)
        inferred = {own.reference.name: own.reference for own in self._own if own.column.infers}
        self._of_placeholders = [own for table in inferred.values() for own in lookups_into(table)]
        self._suspects: list[tuple[Dependent, set[int]]] = []
        self._losses: list[str] = []

    @contextlib.contextmanager
    def around_transaction(self) -> Iterator[None]:
        with taking_turns(self.context, [*self.dependents, *self._own, *self._of_placeholders]):
            if self.dependents or len(self._of_placeholders) > 1:  # their tables may have changed meanwhile
                self.context.ledger.tables.forget()
                self.context.warehouse.forget()
            yield
            for dependent, suspects in self._suspects:
                for delivery in self.context.ledger.by_ids(suspects):
                    mark(self.context, dependent, [delivery.id], recheck(self.context, dependent, delivery))
        for feed in dict.fromkeys(dependent.facts.feed for dependent, _ in self._suspects):
            if keys := list(dict.fromkeys(lookup.key for lookup in self.context.ledger.stale.of_feed(feed))):
                self.context.outcome.notes.append(
                    f"{feed} has {counted(len(keys), 'stale file')}: {listed(keys)}. "
                    f"To mend that: file-etl reload {feed} --stale"
                )

    @contextlib.contextmanager
    def within_transaction(self) -> Iterator[None]:
        """Raises NeedsForce if the block is a back-out or a reload, and takes away a row that facts hold."""
        self._suspects, self._losses = [], []
        watched = [(own, self._is_at_risk(own)) for own in self.dependents if self._is_in_use(own)]
        with contextlib.ExitStack() as stack:
            for place, (dependent, is_at_risk) in enumerate(watched):
                stack.enter_context(self._watching(dependent, place, is_at_risk))
            for place, dependent in enumerate(filter(self._is_in_use, self._of_placeholders), len(watched)):
                stack.enter_context(self._watching_placeholders(dependent, place))
            yield
        self._refuse_losses()

    @contextlib.contextmanager
    def _watching(self, dependent: Dependent, place: int, is_at_risk: bool) -> Iterator[None]:
        change = ReferenceChange(dependent, place) if is_at_risk else None
        if change:
            change.keep()
        yield
        if dependent.is_sound:
            self._judge(dependent, change)
        if change:
            change.drop()

    @contextlib.contextmanager
    def _watching_placeholders(self, dependent: Dependent, place: int) -> Iterator[None]:
        """A placeholder answers a lookup that has taken its `else`, and may have the identity that orphans hold."""
        column, reference = dependent.column, dependent.reference
        is_at_risk = column.else_ is not None and bool(dependent.period) and not dependent.has_always_inferred
        if not (is_at_risk or states_of(self.context, dependent)):
            yield
            return
        change, count = ReferenceChange(dependent, place), self.context.database.count(reference.target.table)
        change.keep([sa.true() if is_at_risk else sa.false()])
        yield
        if self.context.database.count(reference.target.table) != count:
            self._judge(dependent, change if is_at_risk else None)
        change.drop()

    def _judge(self, dependent: Dependent, change: ReferenceChange | None) -> None:
        """Marks the files that may be stale now. With no `change`, no answer differs, but a row may have returned."""
        states = states_of(self.context, dependent)
        if change or states:
            ids, holders = self._affected(dependent, change) if change else (set(), set())
            suspects = suspects_among(self.context, dependent, ids | states.keys() if change else set(), holders)
            mark(self.context, dependent, suspects, Staleness.UNCHECKED)
            if suspects or holders:
                self._suspects.append((dependent, suspects))

    def _is_in_use(self, dependent: Dependent) -> bool:
        return dependent.is_sound and self.context.ledger.any(dependent.files)

    def _is_at_risk(self, dependent: Dependent) -> bool:
        """Whether the plan may take away a row that the lookup gave, or change one of its answers."""
        if self.plan is None or self.undoes:
            return True
        if dependent.infers_before_else and states_of(self.context, dependent):
            return True  # a new key's first version may start too late for a fact that would have had a placeholder
        since = self.context.mode.only_adds_from(dependent.reference, self.plan)
        if dependent.is_key and not dependent.is_identity and dependent.value not in dependent.match:
            return True  # the files say which value each key has
        if since is None or not dependent.period:
            return bool(dependent.period) or (since is None and dependent.is_key)
        since = since if dependent.is_surrogate_key else datetime.min  # `track` may change another value of any time
        return self.context.ledger.any(dependent.files, _asked_since(since))

    def _affected(self, dependent: Dependent, change: ReferenceChange) -> tuple[set[int], set[int]]:
        """Returns the files whose `as_of` may give other answers now, and those that hold a row that has gone."""
        since = change.earliest() if dependent.period else None
        ids = set(self.context.ledger.keys(dependent.files, _asked_since(since))) if since else set()
        if not (self.undoes or dependent.is_key):
            return ids, set()
        return ids, self._holders_of_gone_rows(change)

    def _holders_of_gone_rows(self, change: ReferenceChange) -> set[int]:
        """A new file may delete a key without orphaning its facts, but not under history, where the rows would stay."""
        dependent = change.dependent
        may_delete_keys = not (self.undoes or dependent.reference.spec.valid)
        holders = dependent.holders_of(change.rows) if change.keep_only_gone(may_delete_keys) else set()
        holders -= {delivery.id for delivery in self.context.warehouse.changed_first}
        if holders and self.undoes and self.safety.spares_looked_up_rows:
            keys = list(self.context.ledger.keys(where.id_in(holders)).values())
            self._losses.append(
                f"{dependent.reference.name} would lose rows that {dependent.facts.feed} has looked up for "
                f"{dependent.name}, in {counted(len(keys), 'file')}: {listed(keys)}."
            )
        return holders

    def _refuse_losses(self) -> None:
        if self._losses:
            raise NeedsForce(" ".join(sorted(self._losses)))

    @contextlib.contextmanager
    def foreseeing(self, tables: Sequence[FeedTable]) -> Iterator[list[FeedTable]]:
        """For a dry run: yields the tables, set to collect the rows that would go. Then refuses as a real run would.

        A row that a file puts back is not foreseen, so then only a lookup of an identity is tried.
        """
        assert self.plan
        changes: list[ReferenceChange] = []
        for dependent in filter(self._is_in_use, self.dependents if self.safety.spares_looked_up_rows else ()):
            reference = dependent.reference
            rows_return = self.plan.put_in or (not reference.spec.key and reference.target.undo is not None)
            if self.plan.take_out and reference.target.has_lineage and (dependent.is_identity or not rows_return):
                changes.append(ReferenceChange(dependent, len(changes), is_foreseen=True))
            else:
                self.context.outcome.notes.append(
                    f"It was not tried whether {reference.name} would keep the rows that {dependent.facts.feed} holds."
                )

        def collecting(table: FeedTable) -> FeedTable:
            def keep(conditions: Sequence[Condition]) -> None:
                for change in (own for own in changes if own.dependent.reference.name == table.name):
                    change.keep(conditions)

            return replace(table, on_foreseen_delete=keep)

        yield [collecting(table) for table in tables]
        for change in changes:
            self._holders_of_gone_rows(change)
        self._refuse_losses()


def _asked_since(moment: datetime) -> Condition:
    return sa.true() if moment == datetime.min else where.may_have_asked_since(moment)
