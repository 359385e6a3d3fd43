"""Makes a feed's partitions show what the ledger holds.

A delivery gets its partition once it is settled. It is red in the assets that a failed file did not reach, and
otherwise green, with its state in the metadata.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

import dagster as dg

from file_etl.db.statements import chunks
from file_etl.defs import metadata, specs, workarounds
from file_etl.engine.context import LockedFeed
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.ledger import in_order
from file_etl.ledger.records import Compared, FailedReloads, Step
from file_etl.ledger.states import IN_EFFECT, State
from file_etl.ledger.where import Condition

SWEPT_FOR = timedelta(days=90)  # after that its partition goes, as Dagster is not made for more than 100,000


@dataclass
class InRun:
    """The Dagster run from within which partitions are being updated."""

    run_id: str
    emit: Callable[[dg.AssetMaterialization], None]
    planned: Collection[int] = field(default_factory=set)  # the deliveries whose partitions it was launched for


def reached(locked: LockedFeed, delivery: Delivery) -> list[Step]:
    """Returns the steps that a delivery completed, which are the assets in which its partition is green."""
    steps = list(specs.asset_keys(locked.feed))
    if delivery.state is not State.FAILED:
        return steps
    failure = delivery.details.failure
    return steps[:2] if failure and failure.step == "loaded" and len(steps) > 2 else steps[:1]


def _has_partition(locked: LockedFeed) -> Condition:
    return where.has_partition(locked.feed.name, swept_since=now() - SWEPT_FOR)


def has_backlog(locked: LockedFeed) -> bool:
    """Whether the feed has deliveries whose current state Dagster does not show yet."""
    return not locked.feed.mistake and locked.ledger.any(_has_partition(locked), where.NOT_SHOWN)


class Partitions:
    """Keeps one feed's partitions in Dagster in step with the ledger."""

    def __init__(self, locked: LockedFeed, instance: dg.DagsterInstance, run: InRun | None) -> None:
        self.locked = locked
        self.ledger = locked.ledger
        self.feed = locked.feed
        self.instance = instance
        self.run = run
        self.assets = specs.asset_keys(locked.feed)
        self.name = specs.partitions_name(locked.feed)
        self.recorder = workarounds.RunRecorder(instance, locked.feed)
        self.has_partition = _has_partition(locked)

    def sync(self, backlog: int, thorough: bool) -> None:
        """Updates the partitions of the files that this command changed, and of up to `backlog` other stale ones."""
        fingerprint = workarounds.fingerprint(self.instance, self.assets.values())
        is_as_compared = self.ledger.read_record(Compared, self.feed.name).fingerprint == fingerprint
        if (thorough or not is_as_compared) and self._mark_differences(backlog):
            self.ledger.write_record(Compared(fingerprint=fingerprint), self.feed.name)
        unreported = self.ledger.keys(self.has_partition, where.NOT_SHOWN)
        ids = {*list(unreported)[-backlog:], *(unreported.keys() & self.locked.outcome.touched)}
        ids.update(self.run.planned if self.run else ())
        if ids:
            known = set(self.instance.get_dynamic_partitions(self.name))
            for chunk in chunks(key for key in unreported.values() if key not in known):
                self.instance.add_dynamic_partitions(self.name, chunk)
            settled = [d for chunk in chunks(ids) for d in self.ledger.select(where.id_in(chunk), self.has_partition)]
            self._show(in_order(settled), known)

    # Comparing all

    def _mark_differences(self, limit: int) -> bool:
        """Marks each file whose partition has the wrong colour as not shown, and deletes partitions with no file.

        Returns False if any partition was in progress, or is still to be deleted.
        """
        self.ledger.purge_withdrawn(self.feed.name)
        ids = {key: file_id for file_id, key in self.ledger.keys(self.has_partition).items()}
        known = self.instance.get_dynamic_partitions(self.name)
        failed = {d.key: d for d in self.ledger.select(self.has_partition, where.in_state(State.FAILED))}
        wrong, is_busy = ids.keys() - set(known), False
        for step, asset in self.assets.items():
            statuses = self.instance.get_status_by_partition(asset, known, specs.partitions_of(self.feed)) or {}
            for key in ids.keys() & set(known):
                status = getattr(statuses.get(key), "value", None)
                if status == "IN_PROGRESS":
                    is_busy = True
                elif key in failed and step not in reached(self.locked, failed[key]):
                    if status != "FAILED" or not self._says_why(asset, key):
                        wrong.add(key)
                elif status != "MATERIALIZED":
                    wrong.add(key)
        self.ledger.update_all([ids[key] for key in wrong], reported=False)
        return self._remove([key for key in known if key not in ids], limit) and not is_busy

    def _says_why(self, asset: dg.AssetKey, key: str) -> bool:
        """Whether a partition's last run is a failure that `RunRecorder` recorded, whose log gives the reason."""
        run = workarounds.planning_run(self.instance, asset, key)
        return run is not None and run.is_failure and workarounds.RECORD_TAG in run.tags

    def _remove(self, keys: list[str], limit: int) -> bool:
        """Deletes up to `limit` partitions, and returns whether all of `keys` are gone.

        Deletes none while a run may need them, as a run fails if the end of its partition range is deleted.
        """
        if not keys:
            return True
        for run in self.instance.get_runs(dg.RunsFilter(statuses=workarounds.UNFINISHED)):
            if run.job_name == specs.load_job_name(self.feed) or set(self.assets.values()) & set(
                run.asset_selection or ()
            ):
                return False
        for key in keys[:limit]:
            self.instance.delete_dynamic_partition(self.name, key)
        return len(keys) <= limit

    # Showing some

    def _show(self, deliveries: list[Delivery], known: set[str]) -> None:
        """Reports the deliveries to Dagster, and then the feed as a whole."""
        bannered: dict[tuple[Step, ...], set[str]] = {}
        free = []
        for delivery in deliveries:
            green = reached(self.locked, delivery)
            runs = self._other_runs(delivery) if delivery.key in known else {}
            if any(run.status not in workarounds.FINISHED for run in runs.values()):
                continue  # that run shows it, or else a later tick does
            free.append(delivery)
            if steps := tuple(step for step in green if step in runs and runs[step].is_failure):
                bannered.setdefault(steps, set()).add(delivery.key)
        for steps, keys in bannered.items():
            self.recorder.success([self.assets[step] for step in steps], keys)
        for chunk in chunks(free, 100):
            for delivery in chunk:
                self._show_one(delivery, was_known=delivery.key in known)
            self.ledger.update_all([delivery.id for delivery in chunk], reported=True)
        if free:
            self._show_overview(free)

    def _show_overview(self, shown: list[Delivery]) -> None:
        """Reports the tables, with a file that is in effect if there is one.

        The asset's Overview shows the latest event. This one has no partition, so no file's pane keeps an old count.
        """
        good = [delivery for delivery in shown if delivery.state is not State.FAILED]
        in_effect = [delivery for delivery in good if delivery.in_effect]
        featured = in_effect[-1] if in_effect else self.ledger.newest(self.feed.name, IN_EFFECT, self.has_partition)
        if self.feed.tables and (delivery := featured or next(reversed(good), None)):
            facts = metadata.of_file(self.locked, delivery, "loaded", self._failed_reloads.get(delivery.id))
            facts |= metadata.of_tables(self.locked, delivery)
            self.instance.report_runless_asset_event(dg.AssetMaterialization(self.assets["loaded"], metadata=facts))

    @cached_property
    def _failed_reloads(self) -> dict[int, str]:
        return self.ledger.read_record(FailedReloads, self.feed.name).reasons

    def _is_work_of_the_run(self, delivery: Delivery) -> bool:
        """Whether a file's pane should name the current run. A file that a back-out brings back should not."""
        only_returns = self.ledger.cause.command.startswith("backout") and delivery.state is not State.BACKED_OUT
        is_touched = delivery.id in self.locked.outcome.touched and not only_returns
        return self.run is not None and (delivery.id in self.run.planned or is_touched)

    def _other_runs(self, delivery: Delivery) -> dict[Step, dg.DagsterRun]:
        """Returns each asset's last run that planned the delivery's partition, unless that is the current run."""
        runs = {
            step: workarounds.planning_run(self.instance, asset, delivery.key) for step, asset in self.assets.items()
        }
        return {step: run for step, run in runs.items() if run and not (self.run and run.run_id == self.run.run_id)}

    def _show_one(self, delivery: Delivery, was_known: bool) -> None:
        green = reached(self.locked, delivery)
        emit = (
            self.run.emit
            if self.run and self._is_work_of_the_run(delivery)
            else self.instance.report_runless_asset_event
        )
        for step, asset in self.assets.items():
            # A file that has failed after it was green must not go on saying what it said then.
            if step in green or (was_known and self._was_green(asset, delivery.key)):
                facts = metadata.of_file(self.locked, delivery, step, self._failed_reloads.get(delivery.id))
                emit(dg.AssetMaterialization(asset, partition=delivery.key, metadata=facts))
        if red := [asset for step, asset in self.assets.items() if step not in green]:
            self.recorder.failure(red, delivery.key, failure_lines(delivery))

    def _was_green(self, asset: dg.AssetKey, key: str) -> bool:
        return bool(
            self.instance.fetch_materializations(dg.AssetRecordsFilter(asset, asset_partitions=[key]), 1).records
        )


def failure_lines(delivery: Delivery) -> list[str]:
    """Returns the log lines for a failed delivery: the reason, further bad rows, and the remedy."""
    failure = delivery.details.failure
    more_rows = failure.bad_rows[1:] if failure else []
    remedy = (
        f"Once the cause is mended, materialize this partition, or run: {delivery.command('reload')}\n"
        f"To dismiss the file, follow the link on the attention page, or run: {delivery.command('backout')}"
    )
    return [delivery.reason or f"{delivery.name} failed.", *more_rows, remedy]
