"""A config's Definitions."""

import os

import dagster as dg
from dagster import Definitions

from file_etl.config_file import load_config
from file_etl.defs import assets, checks, jobs, sensors


def build(path: str | os.PathLike[str]) -> Definitions:
    """Runs and ticks read the config afresh, so only a change to the set of feeds, checks or schedules needs
    a reload."""
    config = load_config(path)
    feeds = config.feeds.values()
    loads = {feed.name: assets.load_job(feed) for feed in feeds}
    housekeeping = {"sweep": jobs.sweep_job(config), "keep_latest": jobs.keep_latest_job(config)}
    return Definitions(
        assets=[assets.feed_assets(config, feed) for feed in feeds],
        asset_checks=[checks.feed_checks(config, feed) for feed in feeds],
        sensors=[sensors.feed_sensor(config, feed, loads[feed.name]) for feed in feeds],
        jobs=[
            *loads.values(),
            *housekeeping.values(),
            jobs.backout_job(config),
            jobs.reload_job(config),
            jobs.verify_job(config),
        ],
        schedules=[
            sensors.schedule(housekeeping["sweep"], config.sweep.schedule),
            *(
                [sensors.schedule(housekeeping["keep_latest"], config.sweep.schedule)]
                if any(f.keep_latest for f in feeds)
                else []
            ),
        ],
    )


def standalone(definitions: Definitions) -> Definitions:
    """For a Dagster that runs nothing else. A feed is one step, so a process for each step would only cost time."""
    return Definitions.merge(definitions, Definitions(executor=dg.in_process_executor))
