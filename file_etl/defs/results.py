"""Runs an action on a feed within a Dagster run, and reports the result to the log and to the launching command."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace

import dagster as dg

from file_etl.commands.receipts import send_receipts
from file_etl.config.keys import Config
from file_etl.defs import workarounds
from file_etl.defs.partitions import InRun
from file_etl.defs.show import show, show_outage
from file_etl.engine.context import LockedFeed, lock_feed
from file_etl.errors import FileEtlError
from file_etl.ledger.audit import Cause
from file_etl.monitoring import attention
from file_etl.outcome import Result

_LOGGED = 100
Context = dg.OpExecutionContext | dg.AssetExecutionContext
Listener = Callable[[Result], None]


def on_feed(
    context: Context,
    config: Config,
    name: str,
    result: Result,
    act: Callable[[LockedFeed], object],
    *,
    planned: Collection[int] = (),
    thorough: bool = False,
    cause: Cause = Cause(),
) -> bool:
    """Locks a feed, calls `act`, and updates Dagster.

    Returns whether Dagster could be updated from the ledger. A FileEtlError is recorded in `result`, so a problem in
    one feed stops no other.
    """
    instance, run_id = context.instance, context.run.run_id
    with result.catching():
        feed = config.feed(name)
        try:
            with lock_feed(config, name, replace(cause, run_id=run_id)) as locked:
                workarounds.heartbeat(instance, run_id, name)
                with result.catching():
                    act(locked)
                send_receipts(locked)
                result.add(locked.outcome, locked.ledger)
                found = show(locked, instance, InRun(run_id, context.log_event, planned), thorough=thorough)
                result.notes += attention.reminders(found)
                workarounds.heartbeat(instance, run_id, name)
                return True
        except FileEtlError as error:
            show_outage(config, feed, instance, str(error))
            raise
    return False


def conclude(context: Context, result: Result, listener: Listener | None) -> None:
    """Passes the result to the listener, logs it, and fails the run if anything went wrong."""
    if listener:
        listener(result)
    wrong = list(dict.fromkeys([*result.problems, *result.failures]))
    for note in _first(result.notes):
        context.log.info("%s", note)
    for message in _first(wrong):
        context.log.error("%s", message)
        if not listener:
            print(message, file=sys.stderr, flush=True)  # for the service's log
    if wrong:
        more = f" ({len(wrong) - 1:,} more in this run's log.)" if len(wrong) > 1 else ""
        raise dg.Failure(wrong[0] + more, allow_retries=False)


def _first(lines: list[str]) -> list[str]:
    if len(lines) <= _LOGGED:
        return lines
    return [*lines[:_LOGGED], f"And {len(lines) - _LOGGED:,} more. The same command at a terminal prints them all."]
