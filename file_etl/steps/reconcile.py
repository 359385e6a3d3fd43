"""Brings a feed's tables into line with the plan. No other code changes a table, or an archived delivery's state.

A pass, a back-out and a reload each state some facts, and call `reconcile`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from file_etl.errors import BadFile, NeedsForce, Refused, counted
from file_etl.ledger import variables
from file_etl.ledger.concerned import plan_for
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.ledger.records import Effect, Failure, Step
from file_etl.ledger.states import State
from file_etl.steps import inherited, load, passed_over, restore, stage
from file_etl.steps.effects import Effects, takes_effect
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.recorder import Recorder
from file_etl.warehouse import compare
from file_etl.warehouse.databases.base import RowsRefused
from file_etl.warehouse.feed_table import Care, FeedTable
from file_etl.warehouse.modes.base import Counts


class FileFailed(BadFile):
    """Says which delivery a plan failed on, and at which step."""

    def __init__(self, delivery: Delivery, step: Step, error: BadFile) -> None:
        super().__init__(str(error), error.bad_rows, error.lacks_reference)
        self.delivery = delivery
        self.step = step


class _Rehearsed(BadFile):
    """As for any bad file, the transaction is rolled back and the columns that were added for it are dropped."""


@dataclass
class Done:
    """What was done or, in a dry run, would be."""

    plan: Plan
    counts: Counts


def reconcile(
    locked: LockedFeed,
    facts: Sequence[Fact],
    *,
    check: Sequence[Delivery] = (),
    care: Care = Care(),
    first: Callable[[Plan], None] = lambda plan: None,
    needs_every_file: bool = False,
) -> Done:
    """Plans, and applies the plan in one transaction, in which `first` may still refuse it.

    A file that should come back, and cannot, is passed over or failed, and the plan is made again.
    Under `needs_every_file` that is refused, unless it is a bad file that was never read.
    """
    while True:
        plan = passed_over.plan_around_missing(locked, facts, check)
        missing = [fact for fact in plan.facts.values() if fact.event is Event.PASSED_OVER]
        if missing and needs_every_file:
            raise NeedsForce(f"{missing[0].reason} So it cannot come back.")
        try:
            reconciler = Reconciler(locked, care)
            apply = reconciler.foresee if locked.database.only_looks else reconciler.carry_out
            return Done(plan, apply(plan, first))
        except FileFailed as error:
            failed = next((delivery for delivery in plan.returning if delivery.id == error.delivery.id), None)
            if failed is None:
                raise
            if needs_every_file and failed.settings:
                raise NeedsForce(f"{no_longer_reads(failed, error)} So it cannot come back.") from None
            facts = [*facts, refusal(failed, error)]


def refusal(delivery: Delivery, error: BadFile) -> Fact:
    step = error.step if isinstance(error, FileFailed) else "staged"
    failure = Failure(step=step, bad_rows=error.bad_rows, lacks_reference=error.lacks_reference)
    return Fact(Event.REFUSED, delivery, failure_reason(delivery, error), failure)


def failure_reason(delivery: Delivery, error: BadFile, spared: str = "loaded") -> str:
    problem = str(error).rstrip(".")
    separator = " " if problem.startswith("line ") else ": "
    return f"{delivery.name}{separator}{problem}. Nothing was {spared}."


def no_longer_reads(delivery: Delivery, error: BadFile) -> str:
    return (
        f"{delivery.key} no longer reads as it did: {error} "
        f"(To read it by today's config: {delivery.command('reload')})"
    )


class Reconciler:
    """Applies plans. What it did reaches the feed's outcome only once the transaction has committed."""

    def __init__(self, locked: LockedFeed, care: Care = Care(), reads_superseded: bool = True) -> None:
        self.locked = locked
        self.ledger = locked.ledger
        self.mode = locked.mode
        self.care = care
        self.tables = locked.tables(care)
        self.reads_superseded = reads_superseded and not locked.feed.keep_latest
        self.recorder = Recorder(locked)
        self._effects = Effects(locked)
        self._manner = load.Manner(care)

    def atomically(self, work: Callable[[], None]) -> Counts:
        """It goes the quick way. If the database refuses a row, it starts again, and finds out which."""

        def attempt() -> None:
            self.recorder.start_afresh()
            work()

        database = self.locked.database
        with database.sealed(bool(self.locked.feed.statements)):
            try:
                database.atomically(attempt)
            except RowsRefused:
                self._manner = replace(self._manner, is_careful=True)
                database.atomically(attempt)
        self.locked.outcome.add(self.recorder.outcome)
        return self.recorder.counts

    def rehearse(self, delivery: Delivery, on_bad_rows: load.OnBadRows) -> None:
        """Loads a file to hear of all its bad rows, runs no statement, and undoes it all. Raises BadFile."""
        self._manner = load.Manner(Care(spares_other_tables=False), is_careful=True, on_bad_rows=on_bad_rows)
        plan = plan_for(self.ledger, self.mode, [Fact(Event.READ, delivery)])

        def work() -> None:
            self._clear_the_way(plan)
            self._read(plan, replace(delivery, loaded_at=delivery.found_at), write=delivery in plan.put_in)
            raise _Rehearsed("")

        with contextlib.suppress(_Rehearsed):
            self.locked.database.atomically(work)

    def carry_out(self, plan: Plan, first: Callable[[Plan], None]) -> Counts:
        """Applies a plan in a transaction of its own. A staged copy appears only after the commit."""

        def work() -> None:
            first(plan)
            self.apply(plan)

        newer = {superseded.id: by for superseded, by in plan.supersede}
        with contextlib.ExitStack() as stack:
            if due := stage.due(self.locked.feed, plan, self._to_read(plan)):
                stager = self.recorder.stager = stack.enter_context(stage.staging(self.locked))
                for delivery in due:
                    with self._blaming(delivery, "staged"):
                        members = stack.enter_context(load.members_of(self.locked, delivery))
                        stager.write(delivery, members, newer.get(delivery.id))
            return self.atomically(work)

    def foresee(self, plan: Plan, first: Callable[[Plan], None]) -> Counts:
        """Counts what a back-out would do. It reads the files that would come back, and changes nothing."""
        self._effects.refuse_to_leave(plan, self.care)
        counts = self.locked.database.atomically(lambda: self._foresee_taking_out(plan, first))
        for delivery in plan.put_in:
            counts += Counts(inserted=self._read(plan, delivery, write=False).row_count or 0)
        return counts

    def _foresee_taking_out(self, plan: Plan, first: Callable[[Plan], None]) -> Counts:
        first(plan)
        tables = [table for table in self.tables if plan.take_out and table.target.has_lineage]
        return self.mode.foresee_taking_out(tables, plan.take_out, bool(plan.put_in)) if tables else Counts()

    def apply(self, plan: Plan) -> None:
        """Call it within `atomically`. Files that only come back go first, so that the statements see their rows."""
        self._effects.refuse_to_leave(plan, self.care)
        self._clear_the_way(plan)
        for fact in plan.facts.values():
            self.recorder.record(fact)
        late = [(delivery, newer) for delivery, newer in plan.supersede if delivery.id in plan.facts]
        for delivery, newer in late:  # first, as the columns of a file that is put in depend on the file before it
            self._supersede(plan, delivery, newer)
        for delivery in plan.put_in:
            if not takes_effect(plan, delivery):
                self._put_in(plan, delivery)
        for delivery in reversed(self._effects.withdrawn(plan)):
            self._effects.undo(delivery)
        for delivery in plan.put_in:
            if takes_effect(plan, delivery):
                self._take_effect(plan, delivery)
        for delivery, newer in plan.supersede:
            if delivery.id not in plan.facts:
                self._supersede(plan, delivery, newer)
        inherited.drop_columns_of(self.locked, plan.concerned_by(Event.BACKED_OUT))

    def _take_effect(self, plan: Plan, delivery: Delivery) -> None:
        """Puts a file in, with its statements. Those of an earlier load are undone first."""
        effects = self._effects
        if delivery.in_effect and (not self.mode.has_key or effects.wants_rows_out(delivery)):
            self.take_out(self.tables, [delivery])
        with self._blaming(delivery, "loaded"):
            effects.undo(delivery)
            effects.run("before_load", delivery, lambda: self._read(plan, delivery, write=False).row_count)
        reading = self._put_in(plan, delivery, effects.of_load)
        with self._blaming(delivery, "loaded"):
            effects.run("after_load", delivery, lambda: reading.row_count)

    # Rows

    def _clear_the_way(self, plan: Plan) -> None:
        self.take_out(self.tables, plan.take_out)
        if plan.put_in:
            for table in reversed(self.tables):
                self.recorder.counts += self.mode.make_room(table)
        elif plan.take_out:
            for table in self.tables:
                if table.target.has_lineage:
                    self.recorder.counts += self.mode.give_back(table)

    def take_out(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery]) -> Counts:
        if not deliveries:
            return Counts()
        tables = [table for table in tables if table.target.has_lineage]
        restore.before_taking_out(self.locked, deliveries, self.care)
        counts = self.mode.take_out_of_all(tables, deliveries)
        for table in tables:
            self._check_gone(table, deliveries)
        self.recorder.counts += counts
        return counts

    def _check_gone(self, table: FeedTable, deliveries: Sequence[Delivery]) -> None:
        if not table.target.has_triggers:
            return
        for delivery in deliveries:
            if kept := compare.rows_kept(self.mode, table, delivery):
                raise Refused(
                    f"A trigger or rule on {table.name} keeps {counted(kept, 'row')} of {delivery.key} from being "
                    "taken out. Nothing was changed."
                )

    def _put_in(self, plan: Plan, delivery: Delivery, effect: Effect | None = None) -> load.Reading:
        restore.before_putting_in(self.locked, delivery, self.care)
        # Whole seconds, which any column can hold.
        stamped = replace(delivery, loaded_at=now().replace(microsecond=0), run_id=self.ledger.run_id)
        if plan.reads_afresh(delivery) or not all(report.was_written for report in delivery.details.tables):
            self.ledger.rejects.remove(delivery)
        reading = self._read(plan, stamped, write=True)
        details = self.recorder.with_added_columns(delivery, reading.details)
        reading.details = details.changed(effect=effect or details.effect)
        self.recorder.counts += reading.counts
        self.recorder.put_in(stamped, reading)
        return reading

    def _to_read(self, plan: Plan) -> list[Delivery]:
        late = [delivery for delivery, _ in plan.supersede if self._checks(plan, delivery)]
        return [*late, *plan.put_in]

    def _checks(self, plan: Plan, superseded: Delivery) -> bool:
        """A file that is superseded as it comes is read all the same, so that a fault in it is known at once."""
        fact = plan.facts.get(superseded.id)
        return self.reads_superseded and fact is not None and fact.event is Event.READ

    def _read(self, plan: Plan, delivery: Delivery, write: bool) -> load.Reading:
        locked, manner = self.locked, self._manner if write else replace(self._manner, care=None)
        is_replay = not plan.reads_afresh(delivery)
        if is_replay and self.care.spares_computed_values and (why := variables.why_changed(self.ledger, delivery)):
            raise NeedsForce(why)
        parts = load.recorded_parts(locked, delivery) if is_replay else load.todays_parts(locked)
        with contextlib.ExitStack() as stack:
            with self._blaming(delivery, "staged"):
                members = stack.enter_context(load.members_of(locked, delivery))
            # A file that fails leaves no staged copy.
            with self._blaming(delivery, "staged" if locked.feed.stage else "loaded"):
                return load.Load(locked, delivery, members, manner).read(parts)

    @contextlib.contextmanager
    def _blaming(self, delivery: Delivery, step: Step) -> Iterator[None]:
        try:
            with self.locked.database.blaming_the_file():
                yield
        except BadFile as error:
            is_to_be_found = isinstance(error, RowsRefused) and self.locked.database.in_transaction
            if isinstance(error, FileFailed) or (is_to_be_found and not self._manner.is_careful):
                raise
            raise FileFailed(delivery, step, error) from None

    def _supersede(self, plan: Plan, delivery: Delivery, newer: Delivery) -> None:
        reason = f"{newer.key} is newer."
        if self.locked.feed.statements and delivery.details.effect == "none" and not delivery.loaded_at:
            reason += " It has not taken effect, so no statement ran for it."
            self.recorder.outcome.notes.append(f"{delivery.feed}: {delivery.key} is superseded. {reason}")
        if self.mode.corrects:
            delivery = replace(delivery, details_json=delivery.details.changed(effect="none").to_json())
        reading = None
        if self._checks(plan, delivery):
            self.ledger.rejects.remove(delivery)
            reading = self._read(plan, delivery, write=False)
        self.recorder.stand(delivery, State.SUPERSEDED, reason, reading)
