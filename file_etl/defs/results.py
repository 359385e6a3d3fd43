"""How a run ends: in Dagster's log, and for a command that launched it and is listening."""

import sys
from collections.abc import Callable
from typing import Any

import dagster as dg

from file_etl.errors import counted
from file_etl.steps.outcome import Result

_LOGGED = 100
# Dagster's console logger would print a stack trace for each bad file. Its events are stored all the same.
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


Listener = Callable[[Result], None]


def conclude(log: Any, result: Result, listener: Listener | None, red: list[str] | None = None) -> None:
    """Fails the run if anything went wrong. `red` is what else is wrong with its partitions, from before this run."""
    if listener:
        listener(result)
    for note in result.notes[:_LOGGED]:
        log.info("%s", note)
    if wrong := list(dict.fromkeys([*result.problems, *result.failures, *(red or [])])):
        for message in wrong[:_LOGGED]:
            log.error("%s", message)
            if not listener:
                print(message, file=sys.stderr, flush=True)  # for the service's log
        # A description is shown as Markdown, so users' text goes in the metadata.
        metadata = {f"problem {n}": dg.MetadataValue.text(message) for n, message in enumerate(wrong[:_LOGGED], 1)}
        raise dg.Failure(
            f"{counted(len(wrong), 'problem')}: see this failure's metadata.", metadata, allow_retries=False
        )
