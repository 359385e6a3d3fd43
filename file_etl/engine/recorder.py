"""Writes each delivery's new state and counts to the ledger, for the reconciler and within its transaction."""

from collections.abc import Sequence
from typing import Any

from file_etl.engine.context import LockedFeed
from file_etl.engine.loading import load
from file_etl.errors import listed
from file_etl.files import stage
from file_etl.ledger.delivery import DISPLACED, Delivery
from file_etl.ledger.plan import Event, Fact
from file_etl.ledger.records import Details
from file_etl.ledger.states import State
from file_etl.outcome import Outcome
from file_etl.warehouse.modes.base import Counts

# What the ledger has of a delivery that has no reading.
_UNREAD: dict[str, Any] = dict.fromkeys(
    ("settings", "row_count", "reject_count", "left_out_count", "inserted_count", "updated_count", "deleted_count")
)


class Recorder:
    def __init__(self, locked: LockedFeed) -> None:
        self.locked = locked
        self.ledger = locked.ledger
        self.stager: stage.Stager | None = None
        targets = [table.target for table in locked.tables()]
        self._columns_before = {target.name: set(target.columns) for target in targets if target.exists}
        self.reset()

    def reset(self) -> None:
        """Resets the outcome and the counts. Call it before each attempt at the transaction."""
        self.outcome = Outcome()
        self.counts = Counts()  # of all rows that it has changed
        self._credited = Counts()  # of those, the ones that an event has
        self._known_columns = {name: set(columns) for name, columns in self._columns_before.items()}

    def _uncredited(self) -> dict[str, int]:
        """Returns the row counts that no event has been credited with yet, and marks them as credited.

        So each changed row is counted by one event: the next that puts a file in, or backs one out.
        """
        own, self._credited = self.counts - self._credited, self.counts
        return own.columns if self.locked.feed.tables else {}

    def put_in(self, delivery: Delivery, reading: load.Reading) -> None:
        """Records that a delivery is in effect, with its reading and its row counts."""
        rows = self._uncredited()
        values: dict[str, Any] = {"loaded_at": delivery.loaded_at, "run_id": delivery.run_id, "rows": rows, **rows}
        values["latest_as_of"] = reading.latest_as_of
        if delivery.details.tables or any(spec.computed_columns for spec in self.locked.feed.tables.values()):
            self.ledger.stale.clear([delivery.id])
        self.outcome.notes += [f"{delivery.feed}: {delivery.key}: {note}" for note in reading.notes]
        self.stand(delivery, self.locked.mode.applied, None, reading, **values)

    def with_added_columns(self, delivery: Delivery, details: Details) -> Details:
        """Returns the details with the columns that the file added to its tables, and adds a note about them.

        The reports still list those columns after a reload.
        """
        reports = []
        for report in details.tables:
            name = self.ledger.tables.get(report.table_id).name
            known = self._known_columns.setdefault(name, set(report.types))
            added = [column for column in report.types if column not in known]
            known.update(added)
            if added:
                columns = f"the column {added[0]}" if len(added) == 1 else f"the columns {listed(added)}"
                self.outcome.notes.append(f"{delivery.feed}: {delivery.key} added {columns} to {name}.")
            earlier = delivery.report_on(report.table_id)
            reports.append(report.changed(added_columns=[*(earlier.added_columns if earlier else ()), *added]))
        return details.changed(tables=reports)

    def announce_warnings(self, delivery: Delivery, details: Details) -> None:
        """Adds a note for each warning on the file's layout that the file before it did not have."""
        if own := details.warnings:
            previous = self.ledger.previous(delivery)
            known = [*delivery.details.warnings, *(previous.details.warnings if previous else ())]
            self.outcome.notes += [f"{delivery.feed}: {delivery.key}: {text}" for text in own if text not in known]

    def note_displacements(self, displaced: dict[int, bool]) -> None:
        """Has each of these loaded files say whether newer ones have replaced all of its rows."""
        for delivery in self.ledger.by_ids(displaced):
            reason = DISPLACED if displaced[delivery.id] and delivery.row_count else None
            if delivery.state is State.LOADED and delivery.reason != reason:
                self.ledger.update(delivery, reason=reason, reported=False)

    def forget_readings(self, deliveries: Sequence[Delivery]) -> None:
        """Clears the recorded settings of superseded deliveries, so today's config reads them if they come back."""
        self.ledger.update_all([delivery.id for delivery in deliveries], settings=None)

    def reopen(self, deliveries: Sequence[Delivery]) -> None:
        """Makes standing deliveries pending again, for a rebuild that has taken all their rows out."""
        for delivery in deliveries:
            self.ledger.rejects.remove(delivery)
            self.outcome.touched.setdefault(delivery.id, delivery.state)
        ids = [delivery.id for delivery in deliveries]
        self.ledger.update_all(ids, state=State.ARCHIVED, settings=None, row_count=None, reject_count=None)

    def record(self, fact: Fact) -> None:
        delivery = fact.delivery
        match fact.event:
            case Event.REINSTATED:
                self.ledger.update(delivery, resent=delivery.resent, passed_over=False)
            case Event.PASSED_OVER:
                self._set_state(delivery, State.SUPERSEDED, fact.reason, passed_over=True)
            case Event.REPEATED:
                self._set_duplicate(fact)
            case Event.PROMOTED:
                self.ledger.update(delivery, **_UNREAD)
                self.outcome.notes.append(
                    f"{delivery.feed}: {delivery.key} is no longer a duplicate, as another file now comes before it."
                )
            case Event.BACKED_OUT:
                self.ledger.rejects.remove(delivery)
                details = delivery.details.changed(effect="none")
                rows = self._uncredited() if delivery.in_effect else {}
                values = {"rows": rows, "advice": fact.reason, "passed_over": False, "details": details}
                self._set_state(delivery, State.BACKED_OUT, None, **values)
            case Event.REFUSED:
                self._fail(fact)

    def _set_duplicate(self, fact: Fact) -> None:
        delivery = fact.delivery
        self.ledger.rejects.remove(delivery)
        self._set_state(
            delivery,
            State.DUPLICATE,
            fact.reason,
            details=delivery.details.changed(failure=None, tables=[], effect="none"),
            **_UNREAD,
            resent=delivery.resent,
            content_sha256=delivery.content_sha256,
            passed_over=False,
        )

    def _fail(self, fact: Fact) -> None:
        delivery = fact.delivery
        self.ledger.rejects.remove(delivery)
        self.outcome.failures[delivery.id] = fact.reason or ""
        self._set_state(
            delivery,
            State.FAILED,
            fact.reason,
            details=delivery.details.changed(failure=fact.failure, tables=[]),
            **_UNREAD,
            passed_over=False,
            notified=delivery.state is State.FAILED and delivery.notified,
        )

    def stand(
        self, delivery: Delivery, state: State, reason: str | None, reading: load.Reading | None, **values: object
    ) -> None:
        """Records a delivery in a standing state, with its reading and staged copies if it has any."""
        details = reading.details if reading else delivery.details.changed(failure=None)
        if self.stager:
            details = self.stager.commit(delivery, details)
        if reading:
            values["content_sha256"] = delivery.content_sha256 if reading.row_count else None
            values["settings"] = self.ledger.store_settings(reading.settings)
            values["row_count"] = reading.row_count
            values["reject_count"] = reading.reject_count
            values["left_out_count"] = reading.left_out_count
        self._set_state(delivery, state, reason, details=details, resent=delivery.resent, passed_over=False, **values)

    def _set_state(self, delivery: Delivery, state: State, reason: str | None, **values: Any) -> None:
        self.outcome.touched.setdefault(delivery.id, delivery.state)
        self.ledger.set_state(delivery, state, reason, **values)
