"""Deletes old runs and events from the Dagster storage that file_etl made, so that it does not grow for ever.

Dagster's own `delete_run` would blank the partitions that a run materialized. So this works on the tables of its SQLite
storage, and test_pruning.py fails if they change. A red partition loses its run, and `show` then records a new one.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa

from file_etl.config.keys import Config
from file_etl.defs.workarounds import FINISHED, UNFINISHED

KEPT_FOR = timedelta(days=14)
_AT_A_TIME = 1000

# Each partition's and each asset's last materialization stays. So does the last event, whose id must not be used again.
_OLD_EVENTS = """
    SELECT id FROM event_logs WHERE timestamp < :before AND run_id NOT IN :unfinished AND id NOT IN (
        SELECT max(id) FROM event_logs WHERE dagster_event_type = 'ASSET_MATERIALIZATION'
            AND partition IN (SELECT partition FROM dynamic_partitions) GROUP BY asset_key, partition
        UNION SELECT max(id) FROM event_logs WHERE dagster_event_type = 'ASSET_MATERIALIZATION' GROUP BY asset_key
        UNION SELECT max(id) FROM event_logs
    )
"""
_DELETE_OLD_CHECKS = """
    DELETE FROM asset_check_executions WHERE create_timestamp < :before
        AND id NOT IN (SELECT max(id) FROM asset_check_executions GROUP BY asset_key, check_name)
"""


def prune(config: Config, instance: dg.DagsterInstance, kept_for: timedelta = KEPT_FOR) -> int:
    """Deletes what is older than `kept_for`, and returns the number of runs. Leaves a user's own storage alone."""
    events: Any = instance.event_log_storage
    home = (config.state_folder / "dagster").resolve()
    if not (hasattr(events, "path_for_shard") and Path(events.path_for_shard("index")).resolve().is_relative_to(home)):
        return 0
    before, count = datetime.now(UTC) - kept_for, 0
    while runs := instance.get_run_ids(dg.RunsFilter(statuses=FINISHED, updated_before=before), limit=_AT_A_TIME):
        for run_id in runs:
            for suffix in "-wal", "-shm", "":
                Path(events.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
            instance.run_storage.delete_run(run_id)
        count += len(runs)
    _prune_events(events, before, instance.get_run_ids(dg.RunsFilter(statuses=UNFINISHED)))
    for state in instance.all_instigator_state():
        instance.purge_ticks(state.instigator_origin_id, state.selector_id, before.timestamp())
    return count


def _prune_events(events: Any, before: datetime, unfinished: Any) -> None:
    """Deletes old events in short transactions, so that running loads can go on writing theirs."""
    is_old = {"before": f"{before:%Y-%m-%d %H:%M:%S.%f}"}
    with events.index_connection() as index:
        query = sa.text(_OLD_EVENTS).bindparams(sa.bindparam("unfinished", list(unfinished), expanding=True))
        ids = index.execute(query, is_old).scalars().all()
    for at in range(0, len(ids), _AT_A_TIME):
        with events.index_connection() as index:
            for table, column in ("asset_event_tags", "event_id"), ("event_logs", "id"):
                index.execute(sa.table(table).delete().where(sa.column(column).in_(ids[at : at + _AT_A_TIME])))
    with events.index_connection() as index:
        index.execute(sa.text(_DELETE_OLD_CHECKS), is_old)
    with events.run_connection("") as without_run:
        without_run.execute(sa.text("DELETE FROM event_logs WHERE timestamp < :before"), is_old)
