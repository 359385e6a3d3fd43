"""Runs a command's work as a Dagster job in this process, so that the UI shows it afterwards."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import dagster as dg
import filelock
import sqlalchemy as sa

from file_etl.commands.worker import Worker
from file_etl.config import state_folder
from file_etl.config.keys import Config
from file_etl.defs import jobs
from file_etl.defs.specs import FEED_TAG
from file_etl.defs.tick import tick
from file_etl.defs.workarounds import QUIET, quick_storage, storage_id
from file_etl.errors import Outage, redacted
from file_etl.outcome import Result


def dagster_home(config: Config) -> Path:
    return Path(os.environ.get("DAGSTER_HOME") or config.state_folder / "dagster").absolute()


@contextlib.contextmanager
def open_instance(config: Config) -> Iterator[dg.DagsterInstance]:
    """Opens the project's Dagster instance, and creates its folder and dagster.yaml on first use."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    home = dagster_home(config)
    try:
        if home.parent == config.state_folder:
            state_folder.make(config.path)
        home.mkdir(0o770, parents=True, exist_ok=True)
        with filelock.FileLock(home / "file_etl.lock"):  # Dagster's first start is not safe to run twice at once
            if not (home / "dagster.yaml").exists():
                (home / "dagster.new").write_bytes(
                    resources.files("file_etl.defs").joinpath("dagster.yaml").read_bytes()
                )
                os.replace(home / "dagster.new", home / "dagster.yaml")
            instance = dg.DagsterInstance.from_config(str(home))
            storage_id(instance)
        with instance:
            yield instance
    except (OSError, sqlite3.Error, sa.exc.SQLAlchemyError) as error:
        raise Outage(f"Dagster's storage in {home} cannot be used: {getattr(error, 'orig', error)}") from None


def run_job(config: Config, name: str, **options: object) -> Result:
    with open_instance(config) as instance, quick_storage(dagster_home(config)):
        return execute(config, instance, name, options)


def run_feed(config: Config, name: str, worker: Worker | None = None) -> list[Result]:
    """Makes one pass over a feed as its sensor would: a tick, and then a load run if one is needed.

    With a `worker` that has a head start, only the run is left to do.
    """
    with open_instance(config) as instance, quick_storage(dagster_home(config)):
        if worker:
            return [execute(config, instance, "load", {"feed": name}, worker=worker)]
        ticked = tick(config, name, instance, from_cli=True)
        if not ticked.needs_run:
            return [ticked.result]
        return [ticked.result, execute(config, instance, "load", {"feed": name})]


def execute(
    config: Config,
    instance: dg.DagsterInstance,
    name: str,
    options: dict[str, object],
    tags: dict[str, str] | None = None,
    worker: Worker | None = None,
) -> Result:
    """Runs one of `jobs.JOBS` in this process, and returns its result."""
    heard: list[Result] = []
    run = jobs.job_of(name, config, heard.append, worker).execute_in_process(
        {**QUIET, "ops": {name: {"config": options}}},
        instance,
        raise_on_error=False,
        run_id=worker.cause.run_id if worker else None,
        tags=(tags or {}) | ({FEED_TAG: str(options["feed"])} if options.get("feed") else {}),
    )
    if heard:
        return heard[0]
    errors = [event.step_failure_data.error for event in run.get_step_failure_events()]
    why = " ".join((error.cause or error).message.strip() for error in errors if error) or "It was interrupted."
    return Result(problems=[redacted(f"The run {run.run_id} stopped early. {why}")])
