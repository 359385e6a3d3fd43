"""A sensor a feed. A tick only looks and asks for runs, as it must end within a minute."""

import json
import time
from typing import Any

import dagster as dg
import tzlocal

from file_etl.config.file import load_config
from file_etl.config.keys import Config, Feed
from file_etl.config.locations import is_url
from file_etl.defs import checks
from file_etl.defs.results import QUIET
from file_etl.defs.tick import Tick, end_tick, tick
from file_etl.errors import FileEtlError
from file_etl.ledger.session import Busy
from file_etl.ledger.states import PENDING
from file_etl.steps.feeds import LockedFeed, lock_feed
from file_etl.steps.notify import notify

_RETRY_SECONDS = 30
_RUNS_A_TICK = 5


def feed_sensor(config: Config, feed: Feed, job: Any) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{feed.name}_sensor",
        job=job,
        # The daemon looks every 5 s, and 5 here would often make that 10. A vendor's server may ban so frequent a
        # caller.
        minimum_interval_seconds=30 if is_url(feed.folder) else 1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Finds the files of {feed.name} that are complete, and asks for a run. "
        "A skipped tick says why any are waiting.",
    )
    def watch_feed(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        current, found = config, checks.Findings()
        try:
            current = load_config(config.path)
            with lock_feed(current, feed.name, wait=False) as locked:
                found = checks.findings(locked)
                for unsent in notify(locked.ledger, locked.feed):
                    context.log.warning(unsent)
                looked = tick(locked, context.instance)
                if looked.has_live_run:
                    return dg.SkipReason("A run is on its way.")
                _hold_back_repeats(context, locked, looked)
        except Busy as busy:
            return dg.SkipReason(str(busy))
        except FileEtlError as error:
            looked = Tick(problems=[str(error)])
        end_tick(current, current.feeds.get(feed.name, feed), context.instance, found, looked.problems)
        if looked.runs:
            requests = [dg.RunRequest(tags=tags, run_config=QUIET) for tags in looked.runs]
            return dg.SensorResult(requests, cursor=json.dumps([looked.runs, time.time()]))
        return dg.SkipReason(" ".join([*looked.problems[:10], *looked.waiting]) or "No new files.")

    return watch_feed


def _hold_back_repeats(context: dg.SensorEvaluationContext, locked: LockedFeed, looked: Tick) -> None:
    """The same runs again mean that the last ones met an outage. A run_key would never be tried twice."""
    looked.runs = looked.runs[-_RUNS_A_TICK:]
    asked, when = json.loads(context.cursor or "[null, 0]")
    if not looked.runs and asked:
        context.update_cursor(None)
    if not looked.runs or looked.runs != asked:
        return
    for delivery in locked.ledger.in_states(locked.feed.name, PENDING)[:1]:
        looked.problems.append(f"{delivery.key} is still {delivery.state}: see the last run.")
    if time.time() - when <= _RETRY_SECONDS:
        looked.runs = []


def schedule(job: dg.JobDefinition, cron: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        run_config={**QUIET, "ops": {job.nodes[0].name: {"config": {"dry_run": False}}}},
        execution_timezone=tzlocal.get_localzone_name() or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
