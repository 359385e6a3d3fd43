"""Runs a command's work as a Dagster job in this process, so that the UI shows it afterwards."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import dagster as dg
import filelock
import sqlalchemy as sa

from file_etl.config import Config, Feed
from file_etl.defs import assets, checks, jobs, partitions
from file_etl.defs.quick_storage import quick_storage
from file_etl.defs.results import QUIET
from file_etl.errors import Outage, printable, redacted
from file_etl.steps.archive import lingering, remove_sources
from file_etl.steps.notify import note_outage, notify
from file_etl.steps.process import find
from file_etl.steps.result import Result
from file_etl.steps.work import Work, open_feed, progress
from file_etl.storage import is_url

_LONGEST_WATCH_SECONDS = 60


def dagster_home(config: Config) -> Path:
    return Path(os.environ.get("DAGSTER_HOME") or config.state_folder / "dagster").absolute()


@contextlib.contextmanager
def open_instance(config: Config) -> Iterator[dg.DagsterInstance]:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    home = dagster_home(config)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(home / "file_etl.lock"):  # Dagster's first start is not safe to run twice at once
            if not (home / "dagster.yaml").exists():
                (home / "dagster.new").write_bytes(
                    resources.files("file_etl.defs").joinpath("dagster.yaml").read_bytes()
                )
                os.replace(home / "dagster.new", home / "dagster.yaml")
            instance = dg.DagsterInstance.from_config(str(home))
            partitions.storage_id(instance)
        with instance:
            yield instance
    except (OSError, sqlite3.Error, sa.exc.SQLAlchemyError) as error:
        raise Outage(f"Dagster's storage in {home} cannot be used: {getattr(error, 'orig', error)}") from None


def _execute(job: dg.JobDefinition, instance: dg.DagsterInstance, heard: list[Result], **options: Any) -> Result:
    count = len(heard)
    run = job.execute_in_process(instance=instance, raise_on_error=False, **options)
    if len(heard) > count:
        return heard[-1]
    errors = [event.step_failure_data.error for event in run.get_step_failure_events()]
    why = " ".join((error.cause or error).message.strip() for error in errors if error) or "It was interrupted."
    return Result(problems=[redacted(f"The run {run.run_id} stopped early. {why}")])


def run_job(config: Config, name: str, **options: Any) -> Result:
    heard: list[Result] = []
    job = jobs.job_of(name, config, heard.append)
    with open_instance(config) as instance, quick_storage(dagster_home(config)):
        return _execute(job, instance, heard, run_config={**QUIET, "ops": {name: {"config": options}}})


def run_feed(config: Config, name: str) -> list[Result]:
    with open_instance(config) as instance, quick_storage(dagster_home(config)):
        return _pass(config, config.feed(name), instance)


def _pass(config: Config, feed: Feed, instance: dg.DagsterInstance) -> list[Result]:
    """What a sensor's ticks and their runs do: one for the new files, and one for what is then left to show."""
    looked, runs, found = Result(), [], checks.Findings()
    with looked.catching(), open_feed(config, feed.name) as work:
        _look(work, looked)
        partitions.has_live_run(instance, feed)
        runs = partitions.plan_runs(work, instance)
        if not runs and lingering(work):
            remove_sources(work)
            looked.take(work)
    results, runs = [looked, *_launch(config, feed, instance, runs)], []
    problems = [problem for result in results for problem in result.problems]
    with Result().catching(), open_feed(config, feed.name, wait=False) as work:  # any outage has been told above
        found = checks.findings(work)
        looked.notes += [*notify(work), *found["on_time"]]
        if not problems and any(result.failures for result in results):
            runs = partitions.plan_runs(work, instance)
    checks.report_checks(instance, feed, found | {"not_held_up": problems})
    note_outage(config, feed, problems)
    return results + _launch(config, feed, instance, runs)


def _look(work: Work, result: Result) -> None:
    feed, survey = work.feed, find(work, always_check=True)
    if survey.sightings and is_url(feed.folder) and feed.settle <= _LONGEST_WATCH_SECONDS:
        # A remote file settles only while it is watched, and the next pass may be a day away.
        progress.info("%s: waiting for files to settle", feed.name)
        time.sleep(feed.settle)
        survey = find(work)
    result.problems += survey.problems
    result.notes += [printable(f"{feed.name}: {entry.name} waits: {why}.") for entry, why in survey.waiting[:20]]


def _launch(config: Config, feed: Feed, instance: dg.DagsterInstance, runs: list[dict[str, str]]) -> list[Result]:
    if not runs:
        return []
    heard: list[Result] = []
    definitions = dg.Definitions([assets.feed_assets(config, feed, heard.append)], jobs=[assets.load_job(feed)])
    job = definitions.resolve_job_def(f"{feed.name}_load")
    return [_execute(job, instance, heard, tags=tags, run_config=QUIET) for tags in runs]
