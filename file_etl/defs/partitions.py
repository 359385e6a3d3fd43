"""Keeps Dagster's partitions and runs in line with the ledger. Every function here needs the feed's lock."""

import itertools
import time
import uuid

import dagster as dg
import sqlalchemy as sa

from file_etl.config.keys import Feed
from file_etl.ledger.delivery import partition_key
from file_etl.ledger.ledger import D, chunks
from file_etl.ledger.records import ReportedTo
from file_etl.ledger.states import PENDING, State, state_in_effect
from file_etl.steps.feeds import LockedFeed

BATCH = 1000
_NAMED = 100
FEED_TAG, PENDING_TAG = "file_etl/feed", "file_etl/pending_only"
_START, _END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
Status = dg.DagsterRunStatus
# How long a run may stay in a status while its feed's lock is free. A live run would have taken the lock by then.
_GRACE_SECONDS = {Status.STARTED: 20, Status.CANCELING: 20, Status.STARTING: 180, Status.NOT_STARTED: 180}
UNFINISHED = [Status.QUEUED, *_GRACE_SECONDS]


def name_of(feed: Feed) -> str:
    return f"{feed.name}_files"


def storage_id(instance: dg.DagsterInstance) -> str:
    """A mark that lasts just as long as Dagster's storage of partitions does."""
    while not (marks := instance.get_dynamic_partitions("file_etl_storage")):
        instance.add_dynamic_partitions("file_etl_storage", [uuid.uuid4().hex])
    return marks[0]


def show_life(instance: dg.DagsterInstance, run: dg.DagsterRun, feed: Feed) -> None:
    """Marks a run as the feed's, however it was launched, and starts its grace afresh before it lets go of the lock."""
    instance.add_run_tags(run.run_id, {FEED_TAG: feed.name})


def has_live_run(instance: dg.DagsterInstance, feed: Feed) -> bool:
    """Also fails the feed's runs that were killed, which Dagster would leave started for good."""
    live = False
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED, tags={FEED_TAG: feed.name})):
        run = record.dagster_run
        if time.time() - record.update_timestamp.timestamp() > _GRACE_SECONDS.get(run.status, float("inf")):
            instance.report_run_failed(run, "Its process died. The next pass finishes its work.")
        else:
            live = True
    return live


def plan_runs(locked: LockedFeed, instance: dg.DagsterInstance) -> list[dict[str, str]]:
    """The tags of a run for each stretch of files that are pending, or whose state Dagster has not been told."""
    feed, database, name = locked.feed, locked.database, name_of(locked.feed)
    _catch_up(locked, instance)
    unshown = (
        sa.select(D.id, D.name, D.state, D.swept_at).where(D.feed == feed.name, D.reported == sa.false()).order_by(D.id)
    )
    rows = database.rows(unshown)
    gone = {row.id: partition_key(row.name, row.id) for row in rows if row.state is State.WITHDRAWN or row.swept_at}
    if gone:
        _remove(locked, instance, gone)
    rows = [row for row in rows if row.id not in gone]
    pending, settled = (
        [partition_key(r.name, r.id) for r in rows if (r.state in PENDING) == group] for group in (True, False)
    )
    settled = settled[-BATCH:]  # of a backlog, the newest come first
    if not pending and not settled:
        return []
    for chunk in chunks([*settled, *pending]):
        instance.add_dynamic_partitions(name, chunk)
    # Before a run starts, Dagster stores an event for each asset of each of its partitions. So a run names only the
    # first
    # pending files. It loads and reports all the others too, but for any that fail, which need a run of their own to
    # be red.
    wanted = [*settled, *pending[:_NAMED]]
    # A range follows the order in which keys were added, and must hold no other key, or a failure would turn it red.
    stretches = itertools.groupby(instance.get_dynamic_partitions(name), set(wanted).__contains__)
    batches = [batch for is_wanted, keys in stretches if is_wanted for batch in chunks(keys, BATCH)]
    return [{_START: batch[0], _END: batch[-1], FEED_TAG: feed.name, PENDING_TAG: "true"} for batch in batches]


def _catch_up(locked: LockedFeed, instance: dg.DagsterInstance) -> None:
    """Dagster's storage may be new, or another. Then it is told of every file that it lacks."""
    storage = ReportedTo(storage_id=storage_id(instance))
    if locked.ledger.recall(ReportedTo, locked.feed.name) != storage:
        known = set(instance.get_dynamic_partitions(name_of(locked.feed)))
        rows = locked.database.rows(sa.select(D.id, D.name).where(D.feed == locked.feed.name, D.swept_at.is_(None)))
        with locked.database.transaction():
            locked.ledger.update_all(
                [row.id for row in rows if partition_key(row.name, row.id) not in known], reported=False
            )
            locked.ledger.remember(storage, locked.feed.name)


def _remove(locked: LockedFeed, instance: dg.DagsterInstance, gone: dict[int, str]) -> None:
    """Not while a run may need them: deleting the end of its range would fail it."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        is_ours = run.tags.get(FEED_TAG) == locked.feed.name or dg.AssetKey(
            f"{locked.feed.name}_{state_in_effect(locked.feed)}"
        ) in (run.asset_selection or ())
        if is_ours:
            return
    done = list(gone)[:BATCH]
    for file_id in done:
        instance.delete_dynamic_partition(name_of(locked.feed), gone[file_id])
    locked.ledger.update_all(done, reported=True)
    locked.ledger.purge_withdrawn(locked.feed.name)
