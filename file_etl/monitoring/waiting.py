"""The files that wait, for how long and for what, and the files that no feed takes."""

import contextlib
import time
from datetime import timedelta

from file_etl.config.keys import Config, Feed
from file_etl.config.locations import is_url, parent
from file_etl.config.patterns import is_unfinished
from file_etl.engine.context import FeedContext, about_holder
from file_etl.engine.dependencies import WAITS_BEHIND, waits_for
from file_etl.errors import counted, listed, printable
from file_etl.files.folders import may_be_listed, watches
from file_etl.files.watch import FolderScan, Waiting
from file_etl.ledger import where
from file_etl.ledger.delivery import local_time, now
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import PENDING
from file_etl.monitoring import checks

NO_PASS_FOR = timedelta(hours=25)
_MOST_STRAYS = 200  # that are asked for their age


def stuck(ledger: Ledger, feed: Feed, scan: FolderScan) -> list[str]:
    """Returns a line for each file that has waited too long, in the drop folder or in the ledger."""
    longest = checks.TOO_LONG.total_seconds() + feed.settle
    lines = [printable(f"{file.entry.name} waits: {file.why}.") for file in scan.waiting if file.seconds > longest]
    for delivery in ledger.in_states(feed.name, PENDING, where.found_before(now() - checks.TOO_LONG)):
        found = f"{local_time(delivery.found_at):%Y-%m-%d at %H:%M}"
        lines.append(f"{delivery.key} was found on {found}, and is still not loaded. {delivery.reason or ''}".strip())
    return checks.first_of(lines, f"file-etl status {feed.name} --json")


def not_taken(scan: FolderScan) -> list[str]:
    """Returns a line if files are ready and no pass has come for them. A pass may come only once a night."""
    long_ago = time.time() - NO_PASS_FOR.total_seconds()
    names = [own.entry.name for own in scan.ready if all((e.changed or time.time()) < long_ago for e in own.entries)]
    remedy = "Start file-etl up, or see why file-etl run is not started."
    return [printable(f"No pass has taken {listed(names)} for over a day. {remedy}")] if names else []


def stuck_behind_holder(context: FeedContext, scan: FolderScan) -> list[str]:
    """Returns a line for each file that has waited too long while another process holds the feed's lock.

    In that case even a file that is ready may wait.
    """
    moment = time.time()
    ready = [Waiting(a.entry, "the feed is busy", moment - (a.entry.changed or moment)) for a in scan.ready]
    holder = about_holder(context.database, context.feed)
    return [f"{line} {holder}." for line in stuck(context.ledger, context.feed, FolderScan(waiting=ready))]


def about_pause(ledger: Ledger, feed: Feed, scan: FolderScan) -> str:
    """Names a paused feed's waiting files. Those on a server are left out, as a sensor does not call there."""
    entries = [] if is_url(feed.folder) else [*(a.entry for a in scan.ready), *(file.entry for file in scan.waiting)]
    names = [*(delivery.name for delivery in ledger.in_states(feed.name, PENDING)), *sorted(e.name for e in entries)]
    files = (
        f" {counted(len(names), 'file')} {'waits' if len(names) == 1 else 'wait'}: {listed(names)}." if names else ""
    )
    return printable(f"{feed.name} has enabled: false.{files}")


def what_waits_for(config: Config, feed: Feed, ledger: Ledger) -> str:
    """Returns a sentence that names what cannot go on until the feed does, or nothing."""
    blocked = []
    if behind := ledger.keys(where.of_feed(feed.name), where.in_state(*PENDING), where.has_reason(WAITS_BEHIND)):
        blocked.append(f"{counted(len(behind), 'later file')} of {feed.name}")
    others = where.of_feeds(config.feeds), where.in_state(*PENDING), where.has_reason(*waits_for(feed))
    blocked += [f"the feed {name}" for name in dict.fromkeys(delivery.feed for delivery in ledger.select(*others))]
    if feed.enabled:
        blocked += [
            f"the export {name}" for name, own in config.exports.items() if feed.name in own.after and own.enabled
        ]
    return f"{checks.BLOCKS}{listed(blocked)}." if blocked else ""


def strays(config: Config, feed: Feed, scan: FolderScan, limit: int | None = 10) -> str | None:
    """Returns a sentence that names the files in the drop folder that no feed takes, or None.

    Uploads are left out, as they may still be under way.
    """
    if not (names := [location[len(feed.folder) + 1 :] for location in scan.strays if not is_unfinished(location)]):
        return None
    rest = f" For all: file-etl status {feed.name}" if limit and len(names) > limit else ""
    pattern = config.relative(feed.files)
    return printable(
        f"No feed takes {listed(names, limit or len(names))}: the pattern of {feed.name} is {pattern}{rest}"
    )


def old_strays(context: FeedContext, scan: FolderScan) -> list[str]:
    """Returns a line for each file that no feed has taken for too long. Of feeds that share a folder, one tells."""
    config, feed, long_ago = context.config, context.feed, time.time() - checks.TOO_LONG.total_seconds()
    lines = []
    for location in scan.strays[:_MOST_STRAYS]:
        watching = (own for own in config.feeds.values() if own.enabled and not own.mistake)
        is_listable = may_be_listed(feed, location)
        if not is_listable and next(own for own in watching if watches(config, own, parent(location))) is not feed:
            continue
        with contextlib.suppress(OSError):
            if (entry := context.stores.at(location).entry(location)) and (entry.changed or entry.modified) < long_ago:
                why = "No manifest lists it" if is_listable else f"The pattern of {feed.name} is {feed.pattern.text}"
                why = "It may be an upload that broke off" if is_unfinished(location) else why
                lines.append(printable(f"No feed has taken {config.relative(location)} for an hour. {why}."))
    return checks.first_of(lines, f"file-etl status {feed.name}")
