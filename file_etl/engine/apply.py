"""Applies a plan. No other code changes a user's table, or the state of an archived delivery."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from file_etl.db.errors import RowsRefused
from file_etl.engine import inherited_columns
from file_etl.engine.context import LockedFeed
from file_etl.engine.failures import as_failure_of
from file_etl.engine.loading import load
from file_etl.engine.loading.parts import members_of
from file_etl.engine.receipts import queue_receipts
from file_etl.engine.recorder import Recorder
from file_etl.engine.restore import Restorer
from file_etl.engine.stale.watch import ReferenceWatch
from file_etl.engine.statements import FeedStatements, takes_effect
from file_etl.errors import NeedsForce, Refused, counted
from file_etl.files import stage
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.plan import Event, Plan
from file_etl.ledger.records import Effect, Step
from file_etl.ledger.states import State
from file_etl.warehouse import compare
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks
from file_etl.warehouse.modes.base import Counts


class Applier:
    """Applies plans. What it did reaches the feed's outcome only once the transaction has committed."""

    def __init__(
        self, locked: LockedFeed, safety: SafetyChecks = SafetyChecks(), reads_superseded: bool = True
    ) -> None:
        self.locked = locked
        self.ledger = locked.ledger
        self.mode = locked.mode
        self.safety = safety
        self.tables = locked.tables(safety)
        self.reads_superseded = reads_superseded and not locked.feed.keep_latest
        self.recorder = Recorder(locked)
        self._restorer = Restorer(locked, safety)
        self._statements = FeedStatements(locked)
        self._corrected: set[Delivery] = set()  # by the plan that is being applied
        self._options = load.LoadOptions(safety)

    def _atomically(self, work: Callable[[], None], watch: ReferenceWatch) -> Counts:
        """Runs `work` in one transaction. If the database refuses a row, retries in a way that finds the bad rows."""

        def attempt() -> None:
            self.recorder.reset()
            with watch.within_transaction():
                work()

        database = self.locked.database
        with watch.around_transaction():
            with database.forbidding_commit(bool(self.locked.feed.statements)):
                try:
                    database.atomically(attempt)
                except RowsRefused:
                    self._options = replace(self._options, finds_refused_rows=True)
                    database.atomically(attempt)
            self.locked.outcome.add(self.recorder.outcome)
        return self.recorder.counts

    def apply(self, plan: Plan, guard: Callable[[Plan], None]) -> Counts:
        """Calls `guard` and applies the plan, in one transaction. Staged copies appear only after the commit."""

        def work() -> None:
            guard(plan)
            self._apply_steps(plan)
            queue_receipts(self.locked, plan)

        newer = {superseded.id: by for superseded, by in plan.supersede}
        with contextlib.ExitStack() as stack:
            if due := stage.due(self.locked.feed, plan, self._to_read(plan)):
                stager = self.recorder.stager = stack.enter_context(stage.staging(self.locked))
                for delivery in due:
                    with self._as_failure_of(delivery, "staged"):
                        members = stack.enter_context(members_of(self.locked, delivery))
                        stager.write(delivery, members, newer.get(delivery.id))
            changed = self.tables if plan.take_out or plan.put_in else []
            return self._atomically(work, ReferenceWatch(self.locked, changed, self.safety, plan))

    def _apply_steps(self, plan: Plan) -> None:
        """Takes rows out, puts rows in and records the new states, as the plan says. Call it within `_atomically`.

        Files that only come back into effect are loaded first, so that the feed's statements see their rows.
        """
        self._statements.require_after_backout(plan, self.safety)
        self._corrected = set(self.mode.corrected_in(plan))
        self._clear_the_way(plan)
        for fact in plan.facts.values():
            self.recorder.record(fact)
        late = [(delivery, newer) for delivery, newer in plan.supersede if delivery.id in plan.facts]
        for delivery, newer in late:  # first, as the columns of a file that is put in depend on the file before it
            self._supersede(plan, delivery, newer)
        for delivery in plan.put_in:
            if not takes_effect(plan, delivery):
                self._put_in(plan, delivery)
        for delivery in reversed(self._statements.withdrawn(plan)):
            self._statements.undo(delivery)
        for delivery in plan.put_in:
            if takes_effect(plan, delivery):
                self._take_effect(plan, delivery)
        for delivery, newer in plan.supersede:
            if delivery.id not in plan.facts:
                self._supersede(plan, delivery, newer)
        self.recorder.note_displacements(self.mode.displacements(self.tables))
        inherited_columns.clear_nulls_from(self.locked, self._restorer, plan.concerned_by(Event.BACKED_OUT))
        self._restorer.compact_again()

    def _take_effect(self, plan: Plan, delivery: Delivery) -> None:
        """Loads a file between `before_load` and `after_load`, after undoing the statements of an earlier load."""
        statements = self._statements
        if delivery.in_effect and (self.mode.deleted_for_reload([delivery]) or statements.wants_rows_out(delivery)):
            self._take_out(self.tables, [delivery])
        with self._as_failure_of(delivery, "loaded"):
            statements.undo(delivery)
            statements.run("before_load", delivery, lambda: self._read(plan, delivery, write=False).row_count)
        reading = self._put_in(plan, delivery, statements.of_load)
        with self._as_failure_of(delivery, "loaded"):
            statements.run("after_load", delivery, lambda: reading.row_count)

    # Rows

    def _clear_the_way(self, plan: Plan) -> None:
        """Takes out the rows of outgoing files, then prepares the tables for a load or restores their starting rows."""
        self._take_out(self.tables, plan.take_out)
        if plan.put_in:
            for table in reversed(self.tables):
                self.recorder.counts += self.mode.prepare_for_load(table)
        elif plan.take_out:
            for table in self.tables:
                if table.target.has_lineage:
                    self.recorder.counts += self.mode.restore_starting_rows(table)

    def _take_out(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery]) -> Counts:
        if not deliveries:
            return Counts()
        tables = [table for table in tables if table.target.has_lineage]
        self._restorer.before_taking_out(deliveries)
        counts = self.mode.take_out_of_all(tables, deliveries)
        for table in tables:
            self._check_gone(table, deliveries)
        self.recorder.counts += counts
        return counts

    def _check_gone(self, table: FeedTable, deliveries: Sequence[Delivery]) -> None:
        """Raises Refused if a trigger or rule kept rows of these deliveries in the table."""
        if not table.target.has_triggers:
            return
        for delivery in deliveries:
            if kept := compare.rows_kept(self.mode, table, delivery):
                raise Refused(
                    f"A trigger or rule on {table.name} keeps {counted(kept, 'row')} of {delivery.key} from being "
                    "taken out. Nothing was changed."
                )

    def _put_in(self, plan: Plan, delivery: Delivery, effect: Effect | None = None) -> load.Reading:
        """Writes a delivery's rows to its tables, and records the load in the ledger."""
        self._restorer.before_putting_in(delivery)
        # Whole seconds, which any column can hold.
        stamped = replace(delivery, loaded_at=now().replace(microsecond=0), run_id=self.ledger.run_id)
        if plan.reads_afresh(delivery) or not all(report.was_written for report in delivery.details.tables):
            self.ledger.rejects.remove(delivery)
        reading = self._read(plan, stamped, write=True)
        if self.safety.spares_loaded_rows and (lost := (delivery.row_count or 0) - (reading.row_count or 0)) > 0:
            raise NeedsForce(f"{delivery.key} would have {counted(lost, 'row')} less.")
        self.recorder.announce_warnings(delivery, reading.details)
        details = self.recorder.with_added_columns(delivery, reading.details)
        reading.details = details.changed(effect=effect or details.effect)
        self.recorder.counts += reading.counts
        self.recorder.put_in(stamped, reading)
        self._restorer.after_putting_in(delivery)
        return reading

    def _to_read(self, plan: Plan) -> list[Delivery]:
        late = [delivery for delivery, _ in plan.supersede if self._validates_superseded(plan, delivery)]
        return [*late, *plan.put_in]

    def _validates_superseded(self, plan: Plan, superseded: Delivery) -> bool:
        """Returns whether to validate a file that is superseded on arrival, so that a fault in it is known at once."""
        fact = plan.facts.get(superseded.id)
        return self.reads_superseded and fact is not None and fact.event is Event.READ

    def _read(self, plan: Plan, delivery: Delivery, write: bool) -> load.Reading:
        return load.read_for(self.locked, plan, delivery, replace(self._options, writes=write))

    def _as_failure_of(self, delivery: Delivery, step: Step) -> contextlib.AbstractContextManager[None]:
        return as_failure_of(self.locked.database, delivery, step, may_retry=not self._options.finds_refused_rows)

    def _supersede(self, plan: Plan, delivery: Delivery, newer: Delivery) -> None:
        reason = f"{newer.key} is newer."
        if self.locked.feed.statements and delivery.details.effect == "none" and not delivery.loaded_at:
            reason += " It has not taken effect, so no statement ran for it."
            self.recorder.outcome.notes.append(f"{delivery.feed}: {delivery.key} is superseded. {reason}")
        if delivery in self._corrected:
            delivery = replace(delivery, details_json=delivery.details.changed(effect="none").to_json())
        reading = None
        if self._validates_superseded(plan, delivery):
            self.ledger.rejects.remove(delivery)
            reading = self._read(plan, delivery, write=False)
        self.recorder.stand(delivery, State.SUPERSEDED, reason, reading)
