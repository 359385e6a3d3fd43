"""What starts exports in Dagster: a schedule for each `cron`, and one sensor for all that become due otherwise."""

import contextlib
import math
import time
from dataclasses import dataclass

import dagster as dg
import tzlocal

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config
from file_etl.config.last_good import running_config
from file_etl.db.errors import Busy
from file_etl.defs import specs, workarounds
from file_etl.defs.exports import show_export
from file_etl.defs.show import show_outage
from file_etl.engine.context import open_for_writing
from file_etl.errors import FileEtlError
from file_etl.exporting import due
from file_etl.exporting.context import LockedExport, export_locked_in
from file_etl.ledger.audit import Cause
from file_etl.monitoring.project import note_tick

_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 30, 900  # a retry may run a long query again


def _run_config(name: str, occasion: str) -> dict[str, object]:
    return {**workarounds.QUIET, "ops": {"export": {"config": {"export": name, "occasion": occasion}}}}


def export_schedule(export: Export, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{export.name}_export_schedule",
        job=job,
        cron_schedule=export.cron,
        run_config=_run_config(export.name, "scheduled"),
        tags={specs.EXPORT_TAG: export.name},
        execution_timezone=export.timezone or tzlocal.get_localzone_name() or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


@dataclass
class _Asked:
    """The requests for runs of one export, since it was last seen not to be due."""

    at: float = -math.inf
    tries: int = 0

    def may_ask(self) -> bool:
        return time.monotonic() - self.at >= min(_RETRY_SECONDS * 2 ** min(self.tries, 10), _LONGEST_RETRY_SECONDS)


def export_sensor(config: Config, job: dg.JobDefinition) -> dg.SensorDefinition:
    asked: dict[str, _Asked] = {}

    @dg.sensor(
        name=specs.EXPORTS_SENSOR,
        job=job,
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Asks for the exports that are due after their feeds' loads, or are to be tried again.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            needy, said = _tick_all(running_config(config.path), context.instance, asked)
        except FileEtlError as error:
            needy, said = [], [str(error)]
        note_tick(config, specs.EXPORTS_SENSOR)
        if not needy:
            return specs.skip_reason(said, "No export is due.")
        return dg.SensorResult(
            [dg.RunRequest(run_config=_run_config(name, "due"), tags={specs.EXPORT_TAG: name}) for name in needy]
        )

    return watch


def _tick_all(config: Config, instance: dg.DagsterInstance, asked: dict[str, _Asked]) -> tuple[list[str], list[str]]:
    """Returns the exports that need a run, and why others wait."""
    needy, said = [], []
    try:
        with open_for_writing(config, Cause("export"), wait=False) as warehouse:
            for name, export in config.exports.items():
                with contextlib.suppress(Busy), export_locked_in(config, export, warehouse.ledger) as locked:
                    if _needs_run(locked, instance, asked):
                        needy.append(name)
                    elif due.new_load_since(locked) and (why := due.why_waiting(locked)):
                        said.append(f"{name}: {why}")
    except Busy as busy:
        said.append(str(busy))
    except FileEtlError as error:
        for export in config.exports.values():
            show_outage(config, export, instance, str(error))
        raise
    return needy, said


def _needs_run(locked: LockedExport, instance: dg.DagsterInstance, asked: dict[str, _Asked]) -> bool:
    name = locked.export.name
    show_export(locked, instance)
    unfinished = instance.get_runs(dg.RunsFilter(statuses=workarounds.UNFINISHED, tags={specs.EXPORT_TAG: name}))
    if workarounds.without_dead(instance, unfinished):
        return False
    if not due.is_due(locked):
        asked.pop(name, None)
        return False
    if not (earlier := asked.get(name, _Asked(tries=-1))).may_ask():
        return False
    asked[name] = _Asked(time.monotonic(), earlier.tries + 1)
    return True
