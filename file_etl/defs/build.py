"""A config's Definitions."""

import os

import dagster as dg
from dagster import Definitions

from file_etl.config.file import config_path
from file_etl.config.last_good import running_config
from file_etl.defs import assets, burst, checks, jobs, sensors, specs
from file_etl.defs.export_starts import export_schedule, export_sensor
from file_etl.defs.exports import export_asset
from file_etl.engine.dependencies import needs_in


def build(path: str | os.PathLike[str]) -> Definitions:
    """Builds the Dagster definitions of a config file.

    Runs and ticks read the config again, so only a change of feeds, checks or schedules needs Dagster to reload.
    """
    config = running_config(config_path(path))
    feeds, needs = config.feeds.values(), needs_in(config)
    commands = {name: jobs.job_of(name, config) for name in jobs.JOBS} | {"burst": burst.burst_job(config)}
    scheduled = ["sweep"]
    if any(feed.keep_latest for feed in feeds):
        scheduled.append("keep_latest")
    exports = config.exports.values()
    return Definitions(
        assets=[
            assets.attention_asset(),
            *(assets.feed_assets(config, feed, needs[feed.name]) for feed in feeds),
            *(export_asset(config, export) for export in exports),
        ],
        asset_checks=[
            checks.attention_check(config),
            *(checks.subject_checks(config, subject) for subject in config.feeds_and_exports),
        ],
        sensors=[
            *sensors.sensors(config, [commands["load"], commands["burst"]]),
            *([export_sensor(config, commands["export"])] if exports else []),
        ],
        jobs=[*map(specs.load_job, feeds), *commands.values()],
        schedules=[
            *(sensors.schedule(commands[name], config.sweep.schedule) for name in scheduled),
            *(export_schedule(export, commands["export"]) for export in exports if export.cron and export.enabled),
        ],
    )


def standalone(definitions: Definitions) -> Definitions:
    """Adds the in-process executor, for a Dagster that runs nothing else.

    A feed is one step, so a process for each step would only cost time.
    """
    return Definitions.merge(definitions, Definitions(executor=dg.in_process_executor))
