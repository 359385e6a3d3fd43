"""Scans a drop folder, and enters the complete files in the ledger. It moves no file, and opens only manifests."""

import contextlib
import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from file_etl.config.keys import Config, Feed
from file_etl.config.locations import base_name, is_url, parent
from file_etl.config.patterns import Match, is_hidden, plain
from file_etl.config.templates import Fields, Template
from file_etl.errors import Outage, explained, listed, printable
from file_etl.files.batches import BatchFinder, FoundBatch
from file_etl.files.context import FeedFiles, OpenFeed
from file_etl.files.folders import claims, is_marker, is_outgoing, may_be_listed, own_files, watches
from file_etl.ledger import summaries, where
from file_etl.ledger.delivery import Delivery, digest, identity_of, now
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import Details, Marker, Sightings
from file_etl.ledger.states import State
from file_etl.storage.local import owner_name
from file_etl.storage.store import Entry
from file_etl.storage.stores import Stores

_UNDATED = datetime(1900, 1, 1)


class Arrival(NamedTuple):
    """A file in the drop folder that matches the feed's pattern."""

    entry: Entry
    identity: str
    date: datetime | None
    marker: Entry | None
    batch: FoundBatch | None = None

    @property
    def entries(self) -> list[Entry]:
        """The file and, if it is a manifest, those of its files that have come."""
        return [self.entry, *(self.batch.files.values() if self.batch else ())]


class Waiting(NamedTuple):
    entry: Entry
    why: str
    seconds: float = 0  # for which it has been unchanged


@dataclass
class FolderScan:
    ready: list[Arrival] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # the locations of the files that no feed takes
    listed: set[str] = field(default_factory=set)  # the locations of the files that waiting or ready manifests list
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
    scan.strays = sorted(location for location in others if location not in own and _is_stray(config, feed, location))
    return [_arrival(feed, entry, markers) for entry in files]


def _is_stray(config: Config, scanning: Feed, location: str) -> bool:
    """Returns whether a file is worth reporting as one that no feed takes.

    Hidden files, markers and file_etl's own outgoing files are not. Of a file that another feed's manifest may list,
    only that feed can tell.
    """
    name = base_name(location)
    if is_hidden(name) or is_outgoing(config, location):
        return False
    for feed in config.feeds.values():
        if parent(location) == feed.stage_folder or claims(config, feed, location):
            return False
        if is_marker(feed, name) and watches(config, feed, parent(location)):
            return False
        if feed is not scanning and may_be_listed(feed, location):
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


def is_looked_at(feed: Feed) -> bool:
    """Whether a sensor lists the feed's folder. It does not call the server of a paused feed, which may be unwanted."""
    return not feed.mistake and (feed.enabled or not is_url(feed.folder))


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
    feed, result = opened.feed, FolderScan()
    try:
        arrivals = listing(opened, result)
    except OSError as error:
        result.problems.append(f"{feed.name}: its drop folder cannot be read. {explained(error)}")
        return result
    if not (arrivals or (feed.manifest and result.strays)):
        return result
    taken = opened.ledger.signatures(feed.name)
    arrivals = [arrival for arrival in arrivals if (arrival.identity, arrival.entry.signature) not in taken]
    if feed.manifest:
        arrivals = _with_batches(opened, arrivals, result)
    first_seen = opened.ledger.read_record(Sightings, feed.name).first_seen
    moment, complete = time.time(), []
    for arrival in arrivals:
        ages = [moment - _unchanged_since(feed, entry, first_seen, moment, result) for entry in arrival.entries]
        if conflict := _conflict(opened.config, feed, arrival.entry):
            place = opened.config.relative(arrival.entry.location)
            result.problems.append(printable(f"{place} stays where it is: {conflict}."))
        if why := conflict or _incomplete(feed, arrival, unchanged_for=min(ages)):
            result.waiting.append(Waiting(arrival.entry, why, min(ages)))
        else:
            complete.append(arrival)
    being_written = opened.stores.at(feed.folder).being_written([e for arrival in complete for e in arrival.entries])
    for arrival in complete:
        if entry := next((entry for entry in arrival.entries if entry.location in being_written), None):
            why = printable(f"a process holds {'it' if entry is arrival.entry else entry.name} open for writing")
            result.waiting.append(Waiting(arrival.entry, why, moment - (entry.changed or moment)))
        else:
            result.ready.append(arrival)
    return result


def scan_with_own_stores(config: Config, feed: Feed, ledger: Ledger) -> FolderScan:
    """Scans the folder of a feed that is not open. That of a feed with a mistake is unknown, and so is not scanned."""
    with contextlib.closing(Stores(config, [feed])) as stores:
        try:
            return FolderScan() if feed.mistake else scan(OpenFeed(config, feed, ledger, stores))
        except Outage as error:
            return FolderScan(problems=[str(error)])


def has_true_times(feed: Feed) -> bool:
    """Whether the folder tells when a file last changed. On Windows, one that is moved or copied in has old times."""
    return not is_url(feed.folder) and os.name != "nt"


def _unchanged_since(feed: Feed, entry: Entry, first_seen: dict[str, float], moment: float, scan: FolderScan) -> float:
    """Returns since when a file is known to be as it is now, and adds that to the scan's sightings if it must be kept.

    A server's clock, and a time that the sender set, prove nothing. Then only our own watching counts.
    """
    sighting = digest(identity_of(feed.name, path_below(feed, entry.location)) + entry.signature)[:20]
    changed = entry.changed if has_true_times(feed) else None
    since = min(first_seen.get(sighting, moment), changed or moment)
    if (feed.settle or feed.done_file or feed.manifest) and since != changed:
        scan.sightings[sighting] = since
    return since


def _with_batches(opened: OpenFeed, manifests: list[Arrival], scan: FolderScan) -> list[Arrival]:
    """Returns the manifests with the files that they list, and takes those files off the scan's strays.

    Under `take: move` a file goes with only one manifest, the oldest. For any other, it has to come again.
    """
    config, feed, finder, found = opened.config, opened.feed, BatchFinder(opened), []
    in_drop = opened.ledger.select(where.of_feed(feed.name), where.IN_DROP)
    spoken_for = {(config.locate(file.source), file.signature) for delivery in in_drop for file in delivery.sources}
    for arrival in sorted(manifests, key=lambda own: (own.date or _UNDATED, own.entry.modified, own.entry.location)):
        try:
            batch = finder.find(arrival.entry)
        except FileNotFoundError:  # it has been taken away since the folder was listed
            continue
        except OSError as error:
            scan.problems.append(printable(f"{feed.name}: {arrival.entry.name} cannot be read. {explained(error)}"))
            continue
        scan.listed.update(entry.location for entry in batch.files.values())
        if feed.take == "move":
            batch.missing += [path for path, e in batch.files.items() if (e.location, e.signature) in spoken_for]
        if not batch.missing:
            spoken_for.update((entry.location, entry.signature) for entry in batch.files.values())
        found.append(arrival._replace(batch=batch))
    known = scan.listed | {location for location, _ in spoken_for}
    for entry in filter(None, map(finder.entry_at, sorted(known.intersection(scan.strays) - scan.listed))):
        if (entry.location, entry.signature) not in spoken_for:  # it may belong to the next batch, so it is not taken
            why = "it has changed since its manifest was taken, and no new manifest lists it"
            scan.waiting.append(Waiting(entry, why, time.time() - (entry.changed or entry.modified)))
    scan.strays = [location for location in scan.strays if location not in known]
    return found


def _conflict(config: Config, feed: Feed, entry: Entry) -> str | None:
    """Returns a message if another feed matches the file too, and either feed would move it."""
    for other in config.feeds.values():
        if other is not feed and "move" in (feed.take, other.take) and claims(config, other, entry.location):
            return f"both {feed.name} and {other.name} match it. Narrow a pattern, or set take: copy on both"
    return None


def _incomplete(feed: Feed, arrival: Arrival, unchanged_for: float) -> str | None:
    """Returns why the file does not count as complete yet, or None."""
    if arrival.batch and (missing := arrival.batch.missing):
        return printable(f"it lists {listed(missing)}, which {'has' if len(missing) == 1 else 'have'} not come")
    if unchanged_for < feed.settle:
        what = "it and its files" if arrival.batch else "it"
        return f"{what} must stay unchanged for {feed.settle - unchanged_for:.0f} s more"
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
        _row(files, arrival, found_by, arrival.date or undated)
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


def as_if_entered(opened: OpenFeed, entry: Entry, date: datetime | None, batch: FoundBatch | None = None) -> Delivery:
    """Returns the delivery that a file in any folder would be if it arrived now. Nothing is written to the ledger."""
    config, feed, moment = opened.config, opened.feed, now()
    path = path_below(feed, entry.location) if claims(config, feed, entry.location) else entry.name
    arrival = Arrival(entry, identity_of(feed.name, path), date, None, batch)
    values: dict[str, Any] = dict.fromkeys(own.name for own in fields(Delivery))
    values |= _row(opened, arrival, "", date or _rank_of_undated(opened))
    values |= {"id": summaries.next_id(opened.ledger), "feed": feed.name}
    values |= {"state": State.ARCHIVED, "found_at": moment, "loaded_at": moment.replace(microsecond=0)}
    values |= {"resent": "refuse", "passed_over": False, "run_id": str(uuid.uuid4())}
    return Delivery(**values)


def _row(opened: OpenFeed, arrival: Arrival, found_by: str, rank_at: datetime) -> dict[str, object]:
    config, entry, marker = opened.config, arrival.entry, arrival.marker
    source = config.relative(entry.location)
    details = Details(
        tag=arrival.identity[:8],
        found_by=found_by,
        owner=owner_name(entry),
        exact_source=None if source == printable(source) else source,
        marker=Marker(source=config.relative(marker.location), signature=marker.signature) if marker else None,
        batch=arrival.batch.as_record(opened) if arrival.batch else None,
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
