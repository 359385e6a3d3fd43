"""Loads many feeds that are ready at the same time, without starting a process for each.

The sensor requests one run of this job. Its few processes give each feed a load run of its own, as `file-etl run` does.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from file_etl.config.keys import Config
from file_etl.config.last_good import running_config
from file_etl.defs import launch, workarounds
from file_etl.defs.parallel import in_processes
from file_etl.defs.results import conclude
from file_etl.defs.specs import BURST_JOB, BURST_TAG
from file_etl.engine.dependencies import needs_in
from file_etl.outcome import Result

_FEW = 3  # feeds, for which runs of their own start sooner
_AT_MOST = 6  # so that Dagster's queue, which allows 8 runs, has room for one more


class BurstOptions(dg.Config):
    feeds: list[str] = Field(description="The feeds' names.")


def is_burst(feeds: list[str], instance: dg.DagsterInstance) -> bool:
    """Whether one run should start these feeds' loads. A cluster gets a run for each, to spread over its workers."""
    return len(feeds) > _FEW and isinstance(instance.run_launcher, dg.DefaultRunLauncher)


def burst_job(config: Config) -> dg.JobDefinition:
    description = "Starts a load run for each of many feeds that got files at the same time."

    @dg.op(name="burst", description=description, config_schema=BurstOptions.to_config_schema().as_field())
    def burst(context: dg.OpExecutionContext) -> None:
        result, instance = Result(), context.instance
        with result.catching():
            current = running_config(config.path)
            names = [name for name in dict.fromkeys(context.op_config["feeds"]) if name in current.feeds]
            load = partial(_load, config.path, instance.get_ref(), context.run_id)
            heartbeat = partial(workarounds.heartbeat, instance, context.run_id)
            heartbeat()
            in_processes(load, names, needs_in(current), _AT_MOST, heartbeat)
            result.notes.append(f"Each feed has a run of its own, with the tag {BURST_TAG}.")
        conclude(context, result, None)

    @dg.job(name=BURST_JOB, description=description, executor_def=dg.in_process_executor)
    def job() -> None:
        burst.with_hooks({workarounds.restore_stacks})()

    return job


def _load(path: Path, ref: Any, burst_id: str, name: str) -> list[Result]:
    result = Result()
    with (
        result.catching(),
        dg.DagsterInstance.from_ref(ref) as instance,
        workarounds.quick_storage(Path(instance.root_directory)),
    ):
        result = launch.execute(running_config(path), instance, "load", {"feed": name}, {BURST_TAG: burst_id})
    for message in dict.fromkeys([*result.problems, *result.failures]):
        print(message, file=sys.stderr, flush=True)  # for the service's log
    return [result]
