"""The front door of a pass, for a sensor and for `file-etl run` alike: look, and say which runs are to finish it."""

from dataclasses import dataclass, field

import dagster as dg

from file_etl.config.keys import Config, Feed
from file_etl.defs import checks, partitions
from file_etl.errors import printable
from file_etl.steps import passes
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.notify import note_outage

_LISTED = 20


@dataclass
class Tick:
    runs: list[dict[str, str]] = field(default_factory=list)  # the tags of each
    problems: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    has_live_run: bool = False


def tick(locked: LockedFeed, instance: dg.DagsterInstance, patient: bool = False) -> Tick:
    """A patient tick is a command's. It leaves nothing to a run that is on its way, since that may never come."""
    survey = passes.look(locked, patient)
    waiting = [printable(f"{entry.name} waits: {why}.") for entry, why in survey.waiting[:_LISTED]]
    result = Tick(
        problems=survey.problems, waiting=waiting, has_live_run=partitions.has_live_run(instance, locked.feed)
    )
    if patient or not result.has_live_run:
        result.runs = partitions.plan_runs(locked, instance)
    return result


def end_tick(
    config: Config, feed: Feed, instance: dg.DagsterInstance, found: checks.Findings, problems: list[str]
) -> None:
    checks.report_checks(instance, feed, found | {"not_held_up": problems})
    note_outage(config, feed, problems)
