"""Whether a feed's file is overdue. Only the time at which a file was found counts, so no reload can hide one."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import tzlocal
from cronsim import CronSim

from file_etl.config import Expect, Feed
from file_etl.warehouse.ledger import Ledger


def overdue_since(expect: Expect, last_good: datetime | None, moment: datetime) -> datetime | None:
    """The first due time that has passed with no good file since the due time before it."""
    zone: tzinfo = ZoneInfo(expect.timezone) if expect.timezone else tzlocal.get_localzone()

    def ticks(start: datetime, reverse: bool) -> Iterator[datetime]:
        return (
            tick
            for tick in CronSim(expect.cron, start.astimezone(zone), reverse=reverse)
            if tick.date() not in expect.except_
        )

    if last_good is None:
        return next(ticks(moment + timedelta(seconds=1), reverse=True), None)
    coming = ticks(last_good - timedelta(seconds=1), reverse=False)
    next(coming, None)  # the one that this file met
    missed = next(coming, None)
    return missed if missed and missed <= moment else None


def lateness(ledger: Ledger, feed: Feed) -> tuple[str, str] | None:
    """For a late feed: the latest due time that was missed, and a sentence about it."""
    if not feed.expect:
        return None
    found = [delivery.found_at.replace(tzinfo=UTC) for delivery in ledger.last_found(feed.name, feed.applied)]
    moment = datetime.now(UTC)
    if not (since := overdue_since(feed.expect, found[0] if found else None, moment)):
        return None
    last = (
        f"The last good one came on {found[0].astimezone(since.tzinfo):%Y-%m-%d at %H:%M}."
        if found
        else "None has ever loaded."
    )
    latest = overdue_since(feed.expect, None, moment) or since
    return latest.isoformat(), f"{feed.name} is late: a file was due on {since:%Y-%m-%d at %H:%M %Z}. {last}"
