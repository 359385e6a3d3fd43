"""A sensor for this machine's folders, and one for each server's. A sensor only looks, reports and requests runs."""

import math
import time
from collections.abc import Iterator

import dagster as dg
import tzlocal

from file_etl.config import last_good
from file_etl.config.keys import Config
from file_etl.defs import specs
from file_etl.defs.burst import is_burst
from file_etl.defs.show import show_attention
from file_etl.defs.specs import FEED_TAG
from file_etl.defs.watcher import Watcher
from file_etl.defs.workarounds import QUIET
from file_etl.errors import FileEtlError
from file_etl.monitoring.project import note_tick

_ATTENTION_SECONDS = 600  # `show` keeps that page up to date, so this only mends one that was wiped or overtaken
_SAID = 20


def sensors(config: Config, jobs: list[dg.JobDefinition]) -> Iterator[dg.SensorDefinition]:
    """Yields a sensor for this machine and one for each server, so that a slow server delays no other's files."""
    for server in specs.servers_of(config):
        yield _sensor(config, server, jobs)


def _sensor(config: Config, server: str, jobs: list[dg.JobDefinition]) -> dg.SensorDefinition:
    watcher, page = Watcher(server), _AttentionPage()

    @dg.sensor(
        name=specs.sensor_name(server),
        jobs=jobs,
        # The daemon looks every 5 s, and 5 here would often make that 10. A vendor's server may ban a frequent caller.
        minimum_interval_seconds=30 if server else 1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Finds the files that are complete, and asks for runs. A skipped tick says why any are waiting.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            current = last_good.running_config(config.path)
        except FileEtlError as error:
            return dg.SkipReason(str(error))
        needy, said = watcher.evaluate(current, context.instance)
        note_tick(config, specs.sensor_name(server))
        if not server:
            page.keep_up(current, context.instance)
        if is_burst(needy, context.instance):
            return dg.SensorResult([_request("burst", {"feeds": needy})])
        if needy:
            return dg.SensorResult([_request("load", {"feed": name}, {FEED_TAG: name}) for name in needy])
        lines = [*filter(None, [current.unreadable]), *said[:_SAID]]
        if len(said) > _SAID:
            lines.append("For the other feeds: file-etl status")
        return specs.skip_reason(lines, "No new files.")

    return watch


def _request(job: str, options: dict[str, object], tags: dict[str, str] | None = None) -> dg.RunRequest:
    return dg.RunRequest(job_name=f"file_etl_{job}", run_config={**QUIET, "ops": {job: {"config": options}}}, tags=tags)


class _AttentionPage:
    def __init__(self) -> None:
        self._config: Config | None = None
        self._shown_at = -math.inf

    def keep_up(self, config: Config, instance: dg.DagsterInstance) -> None:
        """Refreshes the attention page and the last good config, after a config change or `_ATTENTION_SECONDS`."""
        if config != self._config or time.monotonic() - self._shown_at > _ATTENTION_SECONDS:
            last_good.keep(config.path)
            show_attention(config, instance)
            self._config, self._shown_at = config, time.monotonic()


def schedule(job: dg.JobDefinition, cron: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        run_config={**QUIET, "ops": {job.nodes[0].name: {"config": {"dry_run": False}}}},
        execution_timezone=tzlocal.get_localzone_name() or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
