"""Runs a command's work as a Dagster job in this process, so that the UI shows it afterwards."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import dagster as dg
import filelock
import sqlalchemy as sa

from file_etl.config.keys import Config, Feed
from file_etl.defs import assets, checks, jobs, partitions
from file_etl.defs.quick_storage import quick_storage
from file_etl.defs.results import QUIET
from file_etl.defs.tick import end_tick, tick
from file_etl.errors import Outage, redacted
from file_etl.steps import passes
from file_etl.steps.feeds import lock_feed
from file_etl.steps.late import dated_far_ahead
from file_etl.steps.notify import notify
from file_etl.steps.outcome import Result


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
    looked, found = Result(), checks.Findings()
    runs: list[dict[str, str]] = []
    with looked.catching(), lock_feed(config, feed.name) as locked:
        first = tick(locked, instance, patient=True)
        runs = first.runs
        looked.problems += first.problems
        looked.notes += [f"{feed.name}: {line}" for line in first.waiting]
        if not runs:  # a source may linger, or an archive copy be back
            passes.finish(locked)
        looked.add(locked.outcome, locked.ledger)
    results = [looked, *_launch(config, feed, instance, runs)]
    problems = [problem for result in results for problem in result.problems]
    runs = []
    with Result().catching(), lock_feed(config, feed.name, wait=False) as locked:  # any outage has been told above
        found = checks.findings(locked)
        looked.notes += [*notify(locked.ledger, feed), *found["on_time"]]
        if ahead := dated_far_ahead(locked.ledger, feed):
            looked.notes.append(ahead)
        if not problems and (looked.deliveries or any(result.failures for result in results)):
            runs = partitions.plan_runs(locked, instance)
    end_tick(config, feed, instance, found, problems)
    return results + _launch(config, feed, instance, runs)


def _launch(config: Config, feed: Feed, instance: dg.DagsterInstance, runs: list[dict[str, str]]) -> list[Result]:
    if not runs:
        return []
    heard: list[Result] = []
    definitions = dg.Definitions([assets.feed_assets(config, feed, heard.append)], jobs=[assets.load_job(feed)])
    job = definitions.resolve_job_def(f"{feed.name}_load")
    return [_execute(job, instance, heard, tags=tags, run_config=QUIET) for tags in runs]
