"""The checks of feeds and exports. Each is a Dagster asset check, a kind of line in `status`, and a metric."""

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
    "Warns if the latest load set rows aside.",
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
NOT_WRITTEN = Check("export_written", "not written", "Fails while the last export has failed, or has not been sent.")
MISSED = Check("on_time", "missed", "Fails if no export was started at its time.", applies=lambda export: export.cron)

_OF_FEEDS = (HELD_UP, FAILED, LATE, STUCK, STALE, RECEIPTS, UNSENT, BAD_ROWS, AHEAD)
_OF_EXPORTS = (HELD_UP, NOT_WRITTEN, MISSED, UNSENT)


def checks_of(subject: Feed | Export) -> list[Check]:
    return [check for check in (_OF_FEEDS if isinstance(subject, Feed) else _OF_EXPORTS) if check.applies(subject)]


def name_of(subject: Feed | Export) -> str:
    """Returns the name for a list in which a feed and an export may have the same one."""
    return subject.name if isinstance(subject, Feed) else f"export {subject.name}"


def cause_in(problem: str, subject: str) -> str:
    """Returns a problem on one line, without its subject's name in front. Subjects with the same cause share it."""
    return " ".join(problem.split()).removeprefix(f"{subject}: ")
