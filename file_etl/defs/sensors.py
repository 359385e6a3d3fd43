"""A sensor a feed, and one for the page that gathers them. A tick only looks, shows and asks for a run."""

import time

import dagster as dg
import tzlocal

from file_etl.config import last_good
from file_etl.config.keys import Config, Feed
from file_etl.config.layout import Record
from file_etl.config.locations import is_url
from file_etl.defs.show import show_attention
from file_etl.defs.specs import FEED_TAG
from file_etl.defs.tick import tick
from file_etl.defs.workarounds import QUIET
from file_etl.errors import FileEtlError
from file_etl.steps.watch import glance

_QUIET_SECONDS = 30  # for which a quiet feed whose folder has not changed is left alone
_RETRY_SECONDS = 30
_LONGEST_RETRY_SECONDS = 120


class _Cursor(Record):
    at: float = 0
    # Of the last run that was asked for. A run_key would never be tried twice.
    newest_pending: int = -1
    tries: int = 0
    # Of the last tick, if it found the feed quiet.
    glance: str | None = None
    said: str = ""

    @classmethod
    def of(cls, context: dg.SensorEvaluationContext) -> "_Cursor":
        try:
            return cls.from_json(context.cursor or "{}")
        except ValueError:  # anyone can edit a cursor in the UI
            return cls()

    @property
    def age(self) -> float:
        return abs(time.time() - self.at)


def feed_sensor(config: Config, feed: Feed, job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{feed.name}_sensor",
        job=job,
        # The daemon looks every 5 s, and 5 here would often make that 10. A vendor's server may ban a frequent caller.
        minimum_interval_seconds=30 if is_url(feed.folder) else 1,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Finds the files of {feed.name} that are complete, and asks for a run. "
        "A skipped tick says why any are waiting.",
    )
    def watch_feed(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        try:
            return _watch(context, last_good.running_config(config.path), feed.name)
        except FileEtlError as error:
            return dg.SkipReason(str(error))

    return watch_feed


def _watch(context: dg.SensorEvaluationContext, config: Config, name: str) -> dg.SensorResult | dg.SkipReason:
    last, seen = _Cursor.of(context), glance(config, config.feed(name))
    if seen and seen == last.glance and last.age < _QUIET_SECONDS:
        return dg.SkipReason(last.said)
    looked = tick(config, name, context.instance)
    if looked.has_live_run:
        return dg.SkipReason("A run is on its way.")
    if not looked.needs_run:
        said = " ".join([*looked.result.problems, *looked.result.notes]) or "No new files."
        said = f"{config.unreadable} {said}" if config.unreadable else said
        cursor = _Cursor(at=time.time(), glance=seen if looked.is_quiet else None, said=said)
        return dg.SensorResult(skip_reason=said, cursor=cursor.to_json())
    tries = last.tries if looked.newest_pending == last.newest_pending else 0
    if last.age < min(_RETRY_SECONDS * tries, _LONGEST_RETRY_SECONDS):
        return dg.SkipReason("The last run could not finish, and another will try soon. See the check not_held_up.")
    request = dg.RunRequest(run_config={**QUIET, "ops": {"load": {"config": {"feed": name}}}}, tags={FEED_TAG: name})
    cursor = _Cursor(at=time.time(), newest_pending=looked.newest_pending, tries=tries + 1)
    return dg.SensorResult([request], cursor=cursor.to_json())


def attention_sensor(config: Config) -> dg.SensorDefinition:
    @dg.sensor(
        name="file_etl_attention_sensor",
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps the asset file_etl_attention up to date.",
    )
    def watch_all(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        last_good.keep(config.path)
        try:
            return dg.SkipReason(show_attention(last_good.running_config(config.path), context.instance))
        except FileEtlError as error:
            return dg.SkipReason(str(error))

    return watch_all


def schedule(job: dg.JobDefinition, cron: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        run_config={**QUIET, "ops": {job.nodes[0].name: {"config": {"dry_run": False}}}},
        execution_timezone=tzlocal.get_localzone_name() or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
