"""A sensor a feed. A tick only looks and asks for runs, as it must end within a minute."""

import json
import time
from typing import Any

import dagster as dg
import tzlocal

from file_etl.config import Config, Feed
from file_etl.config_file import load_config
from file_etl.defs import checks, partitions
from file_etl.defs.results import QUIET
from file_etl.errors import FileEtlError, printable
from file_etl.steps.notify import note_outage, notify
from file_etl.steps.process import find
from file_etl.steps.work import open_feed
from file_etl.storage import is_url
from file_etl.warehouse.database import Busy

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
        current, found, runs, waiting = config, checks.Findings(), [], []
        try:
            current = load_config(config.path)
            with open_feed(current, feed.name, wait=False) as work:
                found = checks.findings(work)
                for unsent in notify(work):
                    context.log.warning(unsent)
                survey = find(work)
                problems = survey.problems
                waiting = [printable(f"{entry.name} waits: {why}.") for entry, why in survey.waiting[:10]]
                if partitions.has_live_run(context.instance, feed):
                    return dg.SkipReason("A run is on its way.")
                runs = partitions.plan_runs(work, context.instance)[-_RUNS_A_TICK:]
                # The same runs again: so the last ones met an outage. A run_key would never be tried twice.
                asked, when = json.loads(context.cursor or "[null, 0]")
                if runs and runs == asked:
                    problems += [
                        f"{d.key} is still {d.state}: see the last run."
                        for d in work.ledger.in_states(feed.name, feed.pending)[:1]
                    ]
                    runs = runs if time.time() - when > _RETRY_SECONDS else []
                elif not runs and asked:
                    context.update_cursor(None)
        except Busy as busy:
            return dg.SkipReason(str(busy))
        except FileEtlError as error:
            problems = [str(error)]
        checks.report_checks(context.instance, feed, found | {"not_held_up": problems})
        note_outage(current, current.feeds.get(feed.name, feed), problems)
        if runs:
            return dg.SensorResult(
                [dg.RunRequest(tags=tags, run_config=QUIET) for tags in runs], cursor=json.dumps([runs, time.time()])
            )
        return dg.SkipReason(" ".join([*problems[:10], *waiting]) or "No new files.")

    return watch_feed


def schedule(job: dg.JobDefinition, cron: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        run_config={**QUIET, "ops": {job.nodes[0].name: {"config": {"dry_run": False}}}},
        execution_timezone=tzlocal.get_localzone_name() or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
