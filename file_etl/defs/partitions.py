"""Keeps Dagster's partitions and runs in line with the ledger. Every function here needs the feed's lock."""

import itertools
import time
import uuid

import dagster as dg
import sqlalchemy as sa

from file_etl.config import Feed
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import WITHDRAWN, partition_key
from file_etl.warehouse.ledger import D, chunks, get_mark, set_mark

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


def plan_runs(work: Work, instance: dg.DagsterInstance) -> list[dict[str, str]]:
    """The tags of a run for each stretch of files that are pending, or whose state Dagster has not been told."""
    feed, database, name = work.feed, work.database, name_of(work.feed)
    _catch_up(work, instance)
    unshown = (
        sa.select(D.id, D.name, D.state, D.swept_at).where(D.feed == feed.name, D.shown == sa.false()).order_by(D.id)
    )
    rows = database.rows(unshown)
    gone = {row.id: partition_key(row.name, row.id) for row in rows if row.state == WITHDRAWN or row.swept_at}
    if gone:
        _remove(work, instance, gone)
    rows = [row for row in rows if row.id not in gone]
    pending, settled = (
        [partition_key(r.name, r.id) for r in rows if (r.state in feed.pending) == group] for group in (True, False)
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


def _catch_up(work: Work, instance: dg.DagsterInstance) -> None:
    """Dagster's storage may be new, or another. Then it is told of every file that it lacks."""
    mark, storage = f"dagster {work.feed.name}", storage_id(instance)
    if get_mark(work.database, mark) != storage:
        known = set(instance.get_dynamic_partitions(name_of(work.feed)))
        rows = work.database.rows(sa.select(D.id, D.name).where(D.feed == work.feed.name, D.swept_at.is_(None)))
        with work.database.transaction():
            work.ledger.update_all(
                [row.id for row in rows if partition_key(row.name, row.id) not in known], shown=False
            )
            set_mark(work.database, mark, storage)


def _remove(work: Work, instance: dg.DagsterInstance, gone: dict[int, str]) -> None:
    """Not while a run may need them: deleting the end of its range would fail it."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        is_ours = run.tags.get(FEED_TAG) == work.feed.name or dg.AssetKey(f"{work.feed.name}_{work.feed.applied}") in (
            run.asset_selection or ()
        )
        if is_ours:
            return
    done = list(gone)[:BATCH]
    for file_id in done:
        instance.delete_dynamic_partition(name_of(work.feed), gone[file_id])
    work.ledger.update_all(done, shown=True)
    work.ledger.purge_withdrawn(work.feed.name)
