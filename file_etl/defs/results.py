"""Runs an action on a feed within a Dagster run, and reports the result to the log and to the launching command."""

import contextlib
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import dagster as dg

from file_etl.commands.receipts import send_receipts
from file_etl.config.keys import Config
from file_etl.defs import workarounds
from file_etl.defs.partitions import InRun
from file_etl.defs.show import show, show_outage
from file_etl.engine.context import LockedFeed, lock_feed
from file_etl.errors import FileEtlError, counted
from file_etl.ledger.audit import Cause
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.monitoring import attention
from file_etl.monitoring.reloads import note_failed_reloads
from file_etl.outcome import Result

CUT_SHORT = "This run was stopped. What it had not committed is rolled back, and the next pass goes on with any load."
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
    is_only_feed: bool = True,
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
                workarounds.heartbeat(instance, run_id, name, is_only_feed)
                with result.catching():
                    act(locked)
                send_receipts(locked)
                note_failed_reloads(locked)
                result.add(locked.outcome, locked.ledger)
                found = show(locked, instance, InRun(run_id, context.log_event, planned), thorough=thorough)
                result.notes += attention.reminders(found)
                workarounds.heartbeat(instance, run_id, name, is_only_feed)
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
    if done := _first([_what_became_of(own) for own in result.deliveries if own.state is not State.FAILED]):
        context.log.info("%s", "\n".join(done))
    for note in _first(result.notes):
        context.log.info("%s", _for_the_ui(note))
    for message in _first(wrong):
        if len(wrong) > 1:
            context.log.error("%s", _for_the_ui(message))
        if not listener:
            print(message, file=sys.stderr, flush=True)  # for the service's log
    if wrong:
        more = f" ({len(wrong) - 1:,} more in this run's log.)" if len(wrong) > 1 else ""
        raise workarounds.failure_without_stack(_for_the_ui(wrong[0]) + more)


@contextlib.contextmanager
def saying_if_stopped(context: Context) -> Iterator[None]:
    try:
        yield
    except (dg.DagsterExecutionInterruptedError, KeyboardInterrupt):
        context.log.warning(CUT_SHORT)
        raise


def _what_became_of(delivery: Delivery) -> str:
    counts = [f"{count:,} {label}" for label, count in delivery.counts.items() if count]
    rows = f": {', '.join([counted(delivery.row_count or 0, 'row'), *counts])}" * (delivery.state is State.LOADED)
    return f"{delivery.feed}: {delivery.key} is {delivery.state.words}{rows}."


def _for_the_ui(message: str) -> str:
    """Returns a message with the keys of a job's form in place of a command's --force."""

    def in_a_form(command: re.Match[str]) -> str:
        which = "stale: true" if command[2] == "--stale" else f"file: {command[2]}"
        return f"launch file_etl_reload with feed: {command[1]}, {which} and force: true"

    message = re.sub(r'file-etl reload (\w+) ("[^"]+"|\S+) --force', in_a_form, message)
    return re.sub(r"(use|with) --force\.", lambda words: f"{words[1].replace('use', 'set')} force: true.", message)


def _first(lines: list[str]) -> list[str]:
    if len(lines) <= _LOGGED:
        return lines
    return [*lines[:_LOGGED], f"And {len(lines) - _LOGGED:,} more. The same command at a terminal prints them all."]
