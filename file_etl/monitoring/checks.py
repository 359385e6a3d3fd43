"""The checks of feeds, exports and the project. Each is an asset check, a line in `status`, and a metric."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from file_etl.config.export_keys import Export
from file_etl.config.keys import Feed

TOO_LONG = timedelta(hours=1)
LISTED = 20  # problems of one check


@dataclass(frozen=True)
class Check:
    name: str
    label: str  # what is wrong when it fails
    description: str
    only_warns: bool = False
    applies: Callable[[Any], object] = field(default=lambda subject: True, compare=False)  # to a feed or an export
    may_pass_by_itself: bool = False  # so its notice waits a while


Findings = dict[Check, list[str]]  # for each check that could be made, what is wrong

HELD_UP = Check(
    "not_held_up",
    "held up",
    "Fails if the config, a table, the database or a folder keeps files out.",
    may_pass_by_itself=True,
)
FAILED = Check("no_failed_files", "failed", "Fails while a failed file is neither reloaded nor backed out.")
LATE = Check("on_time", "late", "Fails if no good file came by the last due time.", applies=lambda feed: feed.expect)
STUCK = Check("no_stuck_files", "waiting too long", "Fails if a file has waited for more than an hour.")
STALE = Check(
    "lookups_current",
    "stale lookups",
    "Fails while a loaded file holds a key that its reference would no longer give it.",
    applies=lambda feed: any(
        c.lookup and c.lookup.table for spec in feed.tables.values() for c in spec.columns.values()
    ),
)
RECEIPTS = Check(
    "receipts_sent",
    "receipts not sent",
    "Fails while a receipt, or a file of bad rows, cannot be written.",
    applies=lambda feed: feed.outgoing,
    may_pass_by_itself=True,
)
UNSENT = Check("notices_sent", "notices not sent", "Fails if a notice is unsent.", applies=lambda own: own.notify)
BAD_ROWS = Check(
    "no_bad_rows",
    "rows set aside",
    "Warns if a load of the last three days set rows aside.",
    only_warns=True,
    applies=lambda feed: feed.tables,
)
AHEAD = Check(
    "dates_plausible",
    "dated far ahead",
    "Warns if a file is dated more than a month ahead.",
    only_warns=True,
    applies=lambda feed: feed.pattern.date_format,
)
DIFFERENT = Check("verified", "verify found", "Fails from when verify finds a difference until a later one is clean.")
NOT_REPROCESSED = Check(
    "reprocessing_succeeded",
    "reprocessing failed",
    "Fails after a file could not be reprocessed, until it is, or is backed out, or verify is clean.",
)
PAUSED = Check("not_paused", "paused", "Warns while enabled is false.", only_warns=True)
STRAYS = Check(
    "no_stray_files", "not taken", "Warns if no feed has taken a file in the drop folder for an hour.", only_warns=True
)
NOT_WRITTEN = Check("export_written", "not written", "Fails while the last export has failed, or has not been sent.")
MISSED = Check("on_time", "missed", "Fails if no export was started at its time.", applies=lambda export: export.cron)

BAD_CONFIG = Check("config_readable", "config", "Fails while the service uses the last good config.")
SENSORS = Check(
    "sensors_running",
    "nothing is watching",
    "Fails if a sensor is switched off or has stopped ticking, or if the service has died.",
    may_pass_by_itself=True,
)
SWEEP = Check("sweep_succeeded", "sweep failed", "Fails from when a sweep has a problem until a later one has none.")

PROJECT = "(project)"  # the subject of the checks that belong to no feed
OF_THE_PROJECT = (BAD_CONFIG, SENSORS, SWEEP, UNSENT)
_OF_FEEDS = (
    HELD_UP, FAILED, LATE, STUCK, DIFFERENT, NOT_REPROCESSED, STALE, RECEIPTS, UNSENT, PAUSED, BAD_ROWS, STRAYS, AHEAD,
)  # fmt: skip
_OF_EXPORTS = (HELD_UP, NOT_WRITTEN, MISSED, UNSENT, PAUSED)
BLOCKS = " This blocks "  # between a problem's cause and what waits for it


def checks_of(subject: Feed | Export) -> list[Check]:
    return [check for check in (_OF_FEEDS if isinstance(subject, Feed) else _OF_EXPORTS) if check.applies(subject)]


def name_of(subject: Feed | Export) -> str:
    """Returns the name for a list in which a feed and an export may have the same one."""
    return subject.name if isinstance(subject, Feed) else f"export {subject.name}"


def cause_in(problem: str, subject: str) -> str:
    """Returns a problem on one line, without its subject's name and what it blocks. Subjects may share it."""
    return " ".join(problem.partition(BLOCKS)[0].split()).removeprefix(f"{subject}: ")


def first_of(lines: list[str], command: str, total: int = 0) -> list[str]:
    """Returns the first problems, and then a line that says how many more there are and which command lists them."""
    more = max(total, len(lines)) - LISTED
    return [*lines[:LISTED], f"And {more:,} more. For all: {command}"] if more > 0 else lines
