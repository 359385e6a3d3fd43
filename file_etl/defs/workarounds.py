"""Where Dagster has no public way to do what file_etl needs, or does what nobody would expect.

Each of these is pinned by a test in test_workarounds.py, which fails when Dagster changes.
"""

import contextlib
import itertools
import logging
import os
import sqlite3
import sys
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from file_etl.config.keys import Feed
from file_etl.defs import specs

Status = dg.DagsterRunStatus
FINISHED = (Status.SUCCESS, Status.FAILURE, Status.CANCELED)
# How long a run may stay in a status while its feed's lock is free. A live run would have taken the lock by then.
GRACE_SECONDS = {Status.STARTED: 20, Status.CANCELING: 20, Status.STARTING: 180, Status.NOT_STARTED: 180}
UNFINISHED = [Status.QUEUED, *GRACE_SECONDS]
# Dagster's console logger would print a stack trace for each bad file. Its events are stored all the same.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
RECORD_TAG = "file_etl/shows"
_ALIVE_TAG = ".dagster/file_etl_alive"  # the UI hides a tag that starts like this
_AT_WORK_TAG = ".dagster/file_etl_feed"
_START, _END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


# Partitions. One is red if the last run that planned it failed, and it has not been materialized since. Its pane has a
# banner for that run even then. So only a run can make a partition red, and only a run can take the banner away.


def planning_run(instance: dg.DagsterInstance, asset: dg.AssetKey, key: str) -> dg.DagsterRun | None:
    """Returns the last run that planned to materialize a partition."""
    planned = instance.get_latest_planned_materialization_info(asset, key)
    return instance.get_run_by_id(planned.run_id) if planned else None


class RunRecorder:
    """Records Dagster runs that exist only to display a partition's state. No process is started for them."""

    def __init__(self, instance: dg.DagsterInstance, feed: Feed) -> None:
        self.instance = instance
        self.feed = feed
        self._jobs: dict[frozenset[dg.AssetKey], dg.JobDefinition] = {}

    def failure(self, assets: Collection[dg.AssetKey], key: str, lines: Sequence[str]) -> None:
        """Records a failed run, to make a partition red. The lines go to the step's log, which its pane links to."""
        run = self._start(assets, key, key, "failure")
        for line in lines:
            entry = dg.EventLogEntry(
                None, logging.ERROR, line, run.run_id, time.time(), specs.partitions_name(self.feed)
            )
            self.instance.handle_new_event(entry)
        self.instance.report_run_failed(run, lines[0])

    def success(self, assets: Collection[dg.AssetKey], keys: Collection[str]) -> None:
        """Records successful runs, to clear the failure banners of the partitions in `keys`.

        A run's range follows the order in which keys were added and must hold no other key, so each consecutive group
        of keys gets its own run.
        """
        in_order = self.instance.get_dynamic_partitions(specs.partitions_name(self.feed))
        for is_wanted, group in itertools.groupby(in_order, keys.__contains__):
            if is_wanted:
                stretch = list(group)
                run = self._start(assets, stretch[0], stretch[-1], "state")
                self._report(
                    run, dg.DagsterEventType.RUN_SUCCESS, "These files are shown again as the ledger has them."
                )

    def _start(self, assets: Collection[dg.AssetKey], first: str, last: str, shows: str) -> dg.DagsterRun:
        partitions = {"dagster/partition": first} if first == last else {_START: first, _END: last}
        tags = {**partitions, specs.FEED_TAG: self.feed.name, RECORD_TAG: shows}
        run = self.instance.create_run_for_job(self._job(frozenset(assets)), tags=tags, asset_selection=set(assets))
        self._report(run, dg.DagsterEventType.RUN_START, "This run only records what the ledger holds.")
        return run

    def _report(self, run: dg.DagsterRun, kind: dg.DagsterEventType, message: str) -> None:
        self.instance.report_dagster_event(dg.DagsterEvent(kind.value, run.job_name, message=message), run.run_id)

    def _job(self, assets: frozenset[dg.AssetKey]) -> dg.JobDefinition:
        if assets not in self._jobs:

            @dg.multi_asset(
                name=specs.partitions_name(self.feed),
                specs=[dg.AssetSpec(key, skippable=True) for key in sorted(assets, key=str)],
                partitions_def=specs.partitions_of(self.feed),
                backfill_policy=dg.BackfillPolicy.single_run(),
            )
            def never_run() -> Iterator[dg.MaterializeResult[None]]:
                yield from ()

            job = dg.define_asset_job(specs.load_job_name(self.feed))
            self._jobs[assets] = dg.Definitions([never_run], jobs=[job]).resolve_job_def(job.name)
        return self._jobs[assets]


def fingerprint(instance: dg.DagsterInstance, assets: Collection[dg.AssetKey]) -> str:
    """Returns a text that changes after a run, a wipe or new storage.

    Apart from materializations, those are what can change how Dagster shows the assets.
    """
    planned = [instance.get_latest_planned_materialization_info(asset) for asset in assets]
    wiped = [asset.to_user_string() for asset in assets if not instance.has_asset_key(asset)]
    return f"{storage_id(instance)} {max((info.storage_id for info in planned if info), default=0)} {wiped}"


def storage_id(instance: dg.DagsterInstance) -> str:
    """Returns a random id that lasts as long as Dagster's storage of partitions. The first call creates it."""
    while not (marks := instance.get_dynamic_partitions("file_etl_storage")):
        instance.add_dynamic_partitions("file_etl_storage", [uuid.uuid4().hex])
    return marks[0]


# Checks. The UI hides a result once its asset has a later materialization, and a run that skips a check blanks it.


def evaluations(instance: dg.DagsterInstance, keys: Sequence[dg.AssetCheckKey]) -> dict[dg.AssetCheckKey, Any]:
    """Returns the last evaluation of each check. A check that a run has planned since then is left out."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    found = {key: record.event and record.event.dagster_event for key, record in records.items()}
    data = {key: event.event_specific_data for key, event in found.items() if event}
    return {key: value for key, value in data.items() if isinstance(value, dg.AssetCheckEvaluation)}


def show_checks(instance: dg.DagsterInstance, wanted: Mapping[dg.AssetCheckKey, dg.AssetCheckEvaluation]) -> bool:
    """Reports each of one asset's check evaluations that the UI does not already show.

    Returns whether a problem appeared, changed or went away.
    """
    [asset] = {key.asset_key for key in wanted}
    records = instance.get_asset_records([asset])
    latest = records[0].asset_entry.last_materialization_record if records else None
    # Without a target Dagster compares times, one of which it has rounded down to the second.
    target = latest and Target(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)
    shown, any_is_new = evaluations(instance, list(wanted)), False
    for key, now in wanted.items():
        before = shown.get(key)
        is_new = before is None or (before.passed, before.metadata) != (now.passed, now.metadata)
        if is_new or (before and before.target_materialization_data != target):
            aimed = dg.AssetCheckEvaluation(asset, key.name, now.passed, now.metadata, target, now.severity)
            instance.report_runless_asset_event(aimed)
        any_is_new |= is_new and not (now.passed and (before is None or before.passed))
    return any_is_new


# Runs. Killing the whole process tree leaves a run STARTED for good, even with run monitoring.


def heartbeat(instance: dg.DagsterInstance, run_id: str, feed: str | None = None, is_only_feed: bool = True) -> None:
    """Tags a run with the feed that it works on, however it was launched, and restarts its grace period.

    The UI shows the tag only if the run has no other feed.
    """
    of_feed = {specs.FEED_TAG if is_only_feed else _AT_WORK_TAG: feed} if feed else {}
    instance.add_run_tags(run_id, {_ALIVE_TAG: f"{time.time():.1f}"} | of_feed)


def _last_heartbeat(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    """Returns the time of a run's last event or heartbeat.

    The run's update_timestamp is not used: PostgreSQL storage gives it in the server's zone as though that were UTC.
    """
    latest = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    times = [record.timestamp for record in latest]
    if _ALIVE_TAG in run.tags:
        times.append(float(run.tags[_ALIVE_TAG]))
    if not times:
        heartbeat(instance, run.run_id)
    return max(times, default=time.time())


def feeds_of(run: dg.DagsterRun) -> list[str]:
    """Returns the feed that a run is tagged with, or the feeds of a burst."""
    if run.job_name == specs.BURST_JOB:
        operations: Any = run.run_config["ops"]
        return list(operations["burst"]["config"]["feeds"])
    return [run.tags[tag] for tag in (specs.FEED_TAG, _AT_WORK_TAG) if tag in run.tags]


def live_runs(instance: dg.DagsterInstance, feed: Feed) -> list[dg.DagsterRun]:
    """Marks the feed's killed runs as failed, and returns its other unfinished runs. Call it with the feed's lock.

    A burst counts as the feed's until it has started the feed's own run.
    """
    own = [run for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)) if feed.name in feeds_of(run)]
    return [
        run
        for run in without_dead(instance, own)
        if run.job_name != specs.BURST_JOB
        or not instance.get_runs_count(dg.RunsFilter(tags={specs.BURST_TAG: run.run_id, specs.FEED_TAG: feed.name}))
    ]


def without_dead(instance: dg.DagsterInstance, runs: Sequence[dg.DagsterRun]) -> list[dg.DagsterRun]:
    """Marks killed runs as failed, and returns the others. Call it with the lock that a live one would hold."""
    live = []
    for run in runs:
        if time.time() - _last_heartbeat(instance, run) > GRACE_SECONDS.get(run.status, float("inf")):
            instance.report_run_failed(run, "Its process died. The next pass finishes its work.")
        else:
            live.append(run)
    return live


def switched_off(instance: dg.DagsterInstance, sensors: Collection[str]) -> list[str]:
    """Returns the sensors that someone has stopped. If `up` has used this storage, only its code location counts."""
    states = [state for state in instance.all_instigator_state() if state.instigator_name in sensors]
    own = [s for s in states if s.origin.repository_origin.code_location_origin.location_name == specs.LOCATION]
    return sorted({state.instigator_name for state in own or states if state.status.value == "STOPPED"})


# Failures. The UI prints a stack trace below each, which buries a message that is meant for a person.


def failure_without_stack(message: str) -> dg.Failure:
    """Returns an exception for a step that has the hook `restore_stacks`."""
    sys.tracebacklimit = 0
    return dg.Failure(message, allow_retries=False)


@dg.failure_hook
def restore_stacks(context: dg.HookContext) -> None:
    vars(sys).pop("tracebacklimit", None)


@contextlib.contextmanager
def quick_storage(home: Path) -> Iterator[None]:
    """Speeds up Dagster's SQLite storage within one of our commands.

    Dagster connects anew for every event. Closing a database's last connection folds its write-ahead log back in and
    syncs twice, which is half the time that a small file takes. An idle second connection prevents that.
    """
    history, idle = os.path.realpath(home / "history") + os.sep, dict[str, sqlite3.Connection]()

    def connected(connection: Any, _: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        path = connection.execute("PRAGMA database_list").fetchone()[2]
        if path.startswith(history) and (
            path in idle or connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        ):
            # A power cut may then lose the last events, but cannot damage the file. The ledger is not affected.
            connection.execute("PRAGMA synchronous = NORMAL")
            if path not in idle:
                idle[path] = sqlite3.connect(path, check_same_thread=False)
                idle[path].execute("PRAGMA schema_version").fetchall()

    sa.event.listen(sa.pool.Pool, "connect", connected)
    try:
        yield
    finally:
        sa.event.remove(sa.pool.Pool, "connect", connected)
        for connection in idle.values():
            connection.close()
