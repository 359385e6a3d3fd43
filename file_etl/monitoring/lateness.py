"""Files that are overdue, or dated far ahead. Only when a file was found counts, so no reload can hide one."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import tzlocal
from cronsim import CronSim

from file_etl.config.keys import Expect, Feed
from file_etl.ledger import where
from file_etl.ledger.delivery import now
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import STANDING, state_in_effect


def _zone(expect: Expect) -> tzinfo:
    return ZoneInfo(expect.timezone) if expect.timezone else tzlocal.get_localzone()


def seconds_to_next_due(feed: Feed) -> float:
    """Returns the seconds until the feed's next due time, or infinity. A feed that is on time stays so until then."""
    if not feed.expect:
        return math.inf
    due = next(CronSim(feed.expect.cron, datetime.now(_zone(feed.expect))), None)
    return due.timestamp() - time.time() if due else math.inf


def overdue_since(expect: Expect, last_good: datetime | None, moment: datetime) -> datetime | None:
    """Returns the first due time that passed with no good file since the due time before it, or None.

    If no good file has ever come, returns the latest due time.
    """

    def ticks(start: datetime, reverse: bool) -> Iterator[datetime]:
        return (
            tick
            for tick in CronSim(expect.cron, start.astimezone(_zone(expect)), reverse=reverse)
            if tick.date() not in expect.except_
        )

    if last_good is None:
        return next(ticks(moment + timedelta(seconds=1), reverse=True), None)
    coming = ticks(last_good - timedelta(seconds=1), reverse=False)
    next(coming, None)  # the one that this file met
    missed = next(coming, None)
    return missed if missed and missed <= moment else None


def last_due_time(expect: Expect, moment: datetime) -> datetime | None:
    return overdue_since(expect, None, moment)


class Lateness(NamedTuple):
    due: str  # the latest due time that was missed
    message: str


def lateness(ledger: Ledger, feed: Feed) -> Lateness | None:
    if not feed.expect or not feed.enabled:
        return None
    good = ledger.last_found(feed.name, state_in_effect(feed))
    last_good = good[0].found_at.replace(tzinfo=UTC) if good else None
    moment = datetime.now(UTC)
    if not (since := overdue_since(feed.expect, last_good, moment)):
        return None
    last = "None has ever loaded."
    if last_good:
        last = f"The last good one came on {last_good.astimezone(since.tzinfo):%Y-%m-%d at %H:%M}."
    latest = last_due_time(feed.expect, moment) or since
    return Lateness(latest.isoformat(), f"{feed.name} is late: a file was due on {since:%Y-%m-%d at %H:%M %Z}. {last}")


def dated_far_ahead(ledger: Ledger, feed: Feed) -> str | None:
    """Returns a warning about a standing file whose date may be mistyped, until that date has come."""
    newest = ledger.newest(feed.name, STANDING, where.dated_after(now()))
    if not newest or not newest.is_dated_far_ahead:
        return None
    return (
        f"{feed.name}: {newest.key} is dated {newest.file_date:%Y-%m-%d}, more than a month ahead. It outranks every "
        f"file with an earlier date, but none is deleted for it. "
        f"If the date is wrong: {newest.command('backout')}"
    )
