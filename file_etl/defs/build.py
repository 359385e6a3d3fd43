"""A config's Definitions."""

import os

import dagster as dg
from dagster import Definitions

from file_etl.config.file import load_config
from file_etl.defs import assets, checks, jobs, sensors


def build(path: str | os.PathLike[str]) -> Definitions:
    """Runs and ticks read the config afresh. Only a change of feeds, checks or schedules needs a reload."""
    config = load_config(path)
    feeds = config.feeds.values()
    loads = {feed.name: assets.load_job(feed) for feed in feeds}
    others = {name: jobs.job_of(name, config) for name in jobs.JOBS}
    scheduled = ["sweep", "keep_latest"] if any(feed.keep_latest for feed in feeds) else ["sweep"]
    return Definitions(
        assets=[assets.feed_assets(config, feed) for feed in feeds],
        asset_checks=[checks.feed_checks(config, feed) for feed in feeds],
        sensors=[sensors.feed_sensor(config, feed, loads[feed.name]) for feed in feeds],
        jobs=[*loads.values(), *others.values()],
        schedules=[sensors.schedule(others[name], config.sweep.schedule) for name in scheduled],
    )


def standalone(definitions: Definitions) -> Definitions:
    """For a Dagster that runs nothing else. A feed is one step, so a process for each step would only cost time."""
    return Definitions.merge(definitions, Definitions(executor=dg.in_process_executor))
