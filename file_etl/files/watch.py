"""Scans a drop folder, and enters the complete files in the ledger. It opens and moves no file."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from file_etl.config.keys import Config, Feed
from file_etl.config.locations import base_name, parent
from file_etl.config.patterns import Match, Pattern, plain
from file_etl.config.templates import Fields, Template
from file_etl.errors import Outage, explained, printable
from file_etl.files.context import FeedFiles, OpenFeed
from file_etl.files.folders import claims, is_marker, own_files, watches
from file_etl.ledger import summaries
from file_etl.ledger.delivery import Delivery, digest, identity_of, now
from file_etl.ledger.records import Details, Marker, Sightings
from file_etl.ledger.states import State
from file_etl.storage.local import owner_name
from file_etl.storage.store import Entry
from file_etl.storage.stores import Stores

_ANY_FILE = Pattern("*")
_UNDATED = datetime(1900, 1, 1)


class Arrival(NamedTuple):
    """A file in the drop folder that matches the feed's pattern."""

    entry: Entry
    identity: str
    date: datetime | None
    marker: Entry | None


class Waiting(NamedTuple):
    entry: Entry
    why: str
    seconds: float = 0  # for which it has been unchanged


@dataclass
class FolderScan:
    ready: list[Arrival] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # the locations of the files that no feed takes
    problems: list[str] = field(default_factory=list)
    sightings: dict[str, float] = field(default_factory=dict)  # when each unsettled file was first seen as it is


def path_below(feed: Feed, location: str) -> str:
    return location[len(feed.folder) + 1 :]


def listing(opened: OpenFeed, scan: FolderScan) -> list[Arrival]:
    """Returns every file that the feed's pattern matches, whether or not it is complete or has been taken.

    Adds the files that no feed takes, and the folders that cannot be read, to `scan`.
    """
    config, feed = opened.config, opened.feed
    others: list[str] = []
    walk = opened.stores.at(feed.folder).walk(
        feed.folder,
        wanted=lambda name: feed.pattern.match(name) or is_marker(feed, name),
        descend=lambda folder: watches(config, feed, folder),
        on_error=lambda folder, error: scan.problems.append(f"{feed.name}: {explained(error)}"),
        on_unwanted=others.append,
    )
    own = set(own_files(config))
    files, markers = [], {}
    for entry in walk:
        if is_marker(feed, entry.name):
            markers[plain(entry.location)] = entry
        elif entry.location not in own and parent(entry.location) not in own:
            files.append(entry)
    scan.strays = sorted(location for location in others if location not in own and _is_stray(config, location))
    return [_arrival(feed, entry, markers) for entry in files]


def _is_stray(config: Config, location: str) -> bool:
    """Returns whether a file is worth reporting as one that no feed takes.

    Unfinished uploads, hidden files, markers and staged copies are not.
    """
    name = base_name(location)
    if not _ANY_FILE.match(name):
        return False
    for feed in config.feeds.values():
        if parent(location) == feed.stage_folder or claims(config, feed, location):
            return False
        if is_marker(feed, name) and watches(config, feed, parent(location)):
            return False
    return True


def _arrival(feed: Feed, entry: Entry, markers: dict[str, Entry]) -> Arrival:
    match = feed.pattern.match(entry.name) if feed.pattern.date_format else None
    marker = markers.get(plain(f"{parent(entry.location)}/{marker_name(feed, entry)}")) if markers else None
    if marker and (marker.changed or marker.modified) < (entry.changed or entry.modified):
        marker = None  # it approved an earlier file of this name
    return Arrival(
        entry, identity_of(feed.name, path_below(feed, entry.location)), match.date if match else None, marker
    )


def marker_name(feed: Feed, entry: Entry) -> str:
    match = feed.pattern.match(entry.name) or Match()
    return Template(feed.done_file or "").render(Fields(entry.name, feed.name, date=match.date, words=match.words))


def folder_fingerprint(config: Config, feed: Feed, stores: Stores) -> int | None:
    """Returns a hash that changes when a file in the drop folder comes, goes or changes; None if it is unreadable."""
    try:
        store = stores.at(feed.folder)
        entries = store.walk(feed.folder, bool, lambda folder: watches(config, feed, folder), lambda *_: None)
        return hash(frozenset((entry.location, entry.signature) for entry in entries))
    except (OSError, Outage):
        return None


def scan(opened: OpenFeed) -> FolderScan:
    """Sorts the new files into those that are ready and those that must wait."""
    config, feed, result = opened.config, opened.feed, FolderScan()
    try:
        arrivals = listing(opened, result)
    except OSError as error:
        result.problems.append(f"{feed.name}: its drop folder cannot be read. {explained(error)}")
        return result
    if not arrivals:
        return result
    taken = opened.ledger.signatures(feed.name)
    first_seen = opened.ledger.read_record(Sightings, feed.name).first_seen
    moment, complete = time.time(), []
    for arrival in arrivals:
        entry = arrival.entry
        if (arrival.identity, entry.signature) in taken:
            continue
        # A server's clock, and a time that the sender set, prove nothing. Then only our own watching counts.
        sighting = digest(arrival.identity + entry.signature)[:20]
        since = min(first_seen.get(sighting, moment), entry.changed or moment)
        if (feed.settle or feed.done_file) and since != entry.changed:
            result.sightings[sighting] = since
        if conflict := _conflict(config, feed, entry):
            result.problems.append(printable(f"{config.relative(entry.location)} stays where it is: {conflict}."))
        if why := conflict or _incomplete(feed, arrival, unchanged_for=moment - since):
            result.waiting.append(Waiting(entry, why, moment - since))
        else:
            complete.append(arrival)
    being_written = opened.stores.at(feed.folder).being_written([arrival.entry for arrival in complete])
    for arrival in complete:
        if arrival.entry.location in being_written:
            unchanged_for = moment - (arrival.entry.changed or moment)
            result.waiting.append(Waiting(arrival.entry, "a process holds it open for writing", unchanged_for))
        else:
            result.ready.append(arrival)
    return result


def _conflict(config: Config, feed: Feed, entry: Entry) -> str | None:
    """Returns a message if another feed matches the file too, and either feed would move it."""
    for other in config.feeds.values():
        if other is not feed and "move" in (feed.take, other.take) and claims(config, other, entry.location):
            return f"both {feed.name} and {other.name} match it. Narrow a pattern, or set take: copy on both"
    return None


def _incomplete(feed: Feed, arrival: Arrival, unchanged_for: float) -> str | None:
    """Returns why the file does not count as complete yet, or None."""
    if unchanged_for < feed.settle:
        return f"it must stay unchanged for {feed.settle - unchanged_for:.0f} s more"
    if feed.done_file and not arrival.marker:
        return printable(f"there is no {marker_name(feed, arrival.entry)} as new as the file")
    return None


def enter(files: FeedFiles, found: FolderScan, time_step: Callable[[], timedelta]) -> None:
    """Adds the ready files to the ledger, which gives them their ids and so their order, and saves the sightings.

    The effective times of undated files lie `time_step` apart.
    """
    feed, ledger = files.feed, files.ledger
    if found.sightings != ledger.read_record(Sightings, feed.name).first_seen:
        ledger.write_record(Sightings(first_seen=found.sightings), feed.name)
    if not found.ready:
        return
    undated = _rank_of_undated(files)
    ready = sorted(
        found.ready, key=lambda a: (a.date or undated, a.entry.created or a.entry.modified, a.entry.location)
    )
    moment = now()
    common = {"feed": feed.name, "state": State.FOUND, "found_at": moment}
    found_by = ledger.run_id or str(uuid.uuid4())
    times = _effective_times(files, moment, time_step)
    rows = [
        _row(files.config, arrival, found_by, arrival.date or undated)
        | {"effective_at": None if arrival.date else next(times)}
        | {"recheck": feed.take == "copy" and arrival.entry.has_coarse_signature}
        for arrival in ready
    ]
    ledger.add([common | row for row in rows])


def _effective_times(files: FeedFiles, moment: datetime, time_step: Callable[[], timedelta]) -> Iterator[datetime]:
    """Yields effective times for undated files, from `moment` on, each one step after that of the previous file."""
    step = time_step()
    if (last := summaries.latest_effective_time(files.ledger, files.feed.name)) is not None:
        moment = max(moment, last + step)
    yield from (moment + place * step for place in itertools.count())


def _rank_of_undated(opened: OpenFeed) -> datetime:
    """Returns the rank for a file with no date: the latest rank so far, within which its id puts it last."""
    return summaries.latest_rank(opened.ledger, opened.feed.name) or _UNDATED


def as_if_entered(opened: OpenFeed, entry: Entry, date: datetime | None) -> Delivery:
    """Returns the delivery that a file in any folder would be if it arrived now. Nothing is written to the ledger."""
    config, feed, moment = opened.config, opened.feed, now()
    path = path_below(feed, entry.location) if claims(config, feed, entry.location) else entry.name
    arrival = Arrival(entry, identity_of(feed.name, path), date, None)
    values: dict[str, Any] = dict.fromkeys(own.name for own in fields(Delivery))
    values |= _row(config, arrival, "", date or _rank_of_undated(opened))
    values |= {"id": summaries.next_id(opened.ledger), "feed": feed.name}
    values |= {"state": State.ARCHIVED, "found_at": moment, "loaded_at": moment.replace(microsecond=0)}
    values |= {"resent": "refuse", "passed_over": False, "run_id": str(uuid.uuid4())}
    return Delivery(**values)


def _row(config: Config, arrival: Arrival, found_by: str, rank_at: datetime) -> dict[str, object]:
    entry, marker = arrival.entry, arrival.marker
    source = config.relative(entry.location)
    details = Details(
        tag=arrival.identity[:8],
        found_by=found_by,
        owner=owner_name(entry),
        exact_source=None if source == printable(source) else source,
        marker=Marker(source=config.relative(marker.location), signature=marker.signature) if marker else None,
    )
    return {
        "name": printable(entry.name),
        "source": printable(source),
        "identity": arrival.identity,
        "signature": entry.signature,
        "size": entry.size,
        "file_date": arrival.date,
        "rank_at": rank_at,
        "modified_at": datetime.fromtimestamp(max(entry.modified, 0), UTC).replace(tzinfo=None),
        "in_drop": True,
        "reported": False,
        "notified": False,
        "details_json": details.to_json(),
    }
