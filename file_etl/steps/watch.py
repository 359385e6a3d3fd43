"""Looks at a drop folder, and enters the files that are complete in the ledger. It reads and moves nothing."""

import json
import re
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.config import Config, Feed
from file_etl.errors import printable
from file_etl.patterns import Pattern, plain
from file_etl.steps.work import Work, told
from file_etl.storage import Entry, is_below, owner_name, parent
from file_etl.templates import Facts, Template
from file_etl.warehouse.connect import database_url
from file_etl.warehouse.delivery import now
from file_etl.warehouse.ledger import digest, get_mark, set_mark
from file_etl.warehouse.schema import deliveries

_UNDATED = datetime(1900, 1, 1)


class Arrival(NamedTuple):
    entry: Entry
    identity: str
    date: datetime | None
    marker: Entry | None


@dataclass
class Survey:
    ready: list[Arrival] = field(default_factory=list)
    waiting: list[tuple[Entry, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    sightings: dict[str, float] = field(default_factory=dict)  # when each unsettled file was first seen as it is


@cache
def marker_pattern(done_file: str) -> Pattern:
    return Pattern(re.sub(r"\{[^}]*\}", "*", re.sub(r"\{ext\}$", ".*", done_file)))


def is_marker(feed: Feed, name: str) -> bool:
    return bool(feed.done_file and marker_pattern(feed.done_file).match(name, leftovers=True))


def watches(config: Config, feed: Feed, folder: str) -> bool:
    if folder == feed.folder or not feed.subfolders or not is_below(folder, feed.folder):
        return folder == feed.folder
    # An archive below the drop folder is no drop folder. Another feed's stage may well be one.
    copies = [*feed.output_folders, *(other.output_folders[0] for other in config.feeds.values())]
    hidden = "/." in folder[len(feed.folder) :]
    return not hidden and not any(is_below(folder, own) and not is_below(feed.folder, own) for own in copies)


def claims(config: Config, feed: Feed, location: str) -> bool:
    name = location.rpartition("/")[2]
    return watches(config, feed, parent(location)) and bool(feed.pattern.match(name)) and not is_marker(feed, name)


def own_files(config: Config) -> list[str]:
    """The project's own files, which no pattern takes and no rule deletes."""
    url = database_url(config)
    files = [config.path.as_posix(), *(f"{config.root}/{name}" for name in ("dagster.yaml", "workspace.yaml", ".env"))]
    if url.get_backend_name() == "sqlite":
        files += [f"{url.database}{suffix}" for suffix in ("", "-wal", "-shm", "-journal", ".locks")]
    for feed in config.feeds.values():
        files += [feed.pgp_key] if feed.pgp_key else []
        files += [config.transform_file(spec.transform) for spec in feed.tables.values() if spec.transform]
    return files


def identity_of(feed: Feed, location: str) -> str:
    return digest(f"{feed.name}/{plain(location[len(feed.folder) + 1 :])}")


def listing(work: Work, problems: list[str]) -> list[Arrival]:
    """Every file that the feed's pattern matches, whether or not it is complete or has been taken."""
    config, feed = work.config, work.feed
    entries = list(
        work.stores.at(feed.folder).walk(
            feed.folder,
            lambda name: feed.pattern.match(name) or is_marker(feed, name),
            lambda folder: watches(config, feed, folder),
            lambda folder, error: problems.append(f"{feed.name}: {told(error)}"),
        )
    )
    markers = {plain(entry.location): entry for entry in entries if is_marker(feed, entry.name)}
    own, arrivals = tuple(own_files(config)), []
    for entry in entries:
        if entry.location in own or parent(entry.location) in own or (markers and plain(entry.location) in markers):
            continue
        match = feed.pattern.match(entry.name) if feed.pattern.date_format else None
        date = match.date if match else None
        marker = feed.done_file and markers.get(plain(f"{parent(entry.location)}/{_marker_name(feed, entry, date)}"))
        fresh = marker and (marker.changed or marker.modified) >= (entry.changed or entry.modified)
        arrivals.append(Arrival(entry, identity_of(feed, entry.location), date, marker if marker and fresh else None))
    return arrivals


def _marker_name(feed: Feed, entry: Entry, date: datetime | None) -> str:
    return Template(feed.done_file or "").render(Facts(entry.name, feed.name, date=date))


def survey(work: Work) -> Survey:
    config, feed, result = work.config, work.feed, Survey()
    try:
        arrivals = listing(work, result.problems)
    except OSError as error:
        result.problems.append(f"{feed.name}: its drop folder cannot be read. {told(error)}")
        return result
    taken = work.ledger.signatures(feed.name) if arrivals else set()
    arrivals = [arrival for arrival in arrivals if (arrival.identity, arrival.entry.signature) not in taken]
    seen = (get_mark(work.database, f"sightings {feed.name}") or {}) if arrivals else {}
    rivals = [other for other in config.feeds.values() if other is not feed and "move" in (feed.take, other.take)]
    moment, complete = time.time(), []
    for arrival in arrivals:
        entry = arrival.entry
        # A server's clock, and a time that the sender set, prove nothing. Then only our own watching counts.
        key = digest(arrival.identity + entry.signature)[:20]
        since = min(seen.get(key, moment), entry.changed or moment)
        if other := next((other for other in rivals if claims(config, other, entry.location)), None):
            why = f"both {feed.name} and {other.name} match it. Narrow a pattern, or set take: copy on both"
            result.problems.append(printable(f"{config.relative(entry.location)} stays where it is: {why}."))
            result.waiting.append((entry, why))
        elif moment - since < feed.settle:
            result.waiting.append((entry, f"it must stay unchanged for {feed.settle - (moment - since):.0f} s more"))
        elif feed.done_file and not arrival.marker:
            result.waiting.append(
                (entry, printable(f"there is no {_marker_name(feed, entry, arrival.date)} as new as the file"))
            )
        else:
            complete.append(arrival)
        if feed.settle and not (entry.changed and entry.changed <= since):
            result.sightings[key] = since
    written = work.stores.at(feed.folder).being_written([arrival.entry for arrival in complete])
    result.waiting += [
        (arrival.entry, "a process holds it open for writing")
        for arrival in complete
        if arrival.entry.location in written
    ]
    result.ready = [arrival for arrival in complete if arrival.entry.location not in written]
    return result


def enter(work: Work, found: Survey) -> None:
    """Gives the ready files their ids, and with those their places in the order."""
    config, feed, ledger = work.config, work.feed, work.ledger
    if found.sightings != (get_mark(work.database, f"sightings {feed.name}") or {}):
        set_mark(work.database, f"sightings {feed.name}", found.sightings)
    if not found.ready:
        return
    # A file with no date ranks with the latest so far, where its id puts it last.
    undated = (
        work.database.value(sa.select(sa.func.max(deliveries.c.rank_at)).where(deliveries.c.feed == feed.name))
        or _UNDATED
    )
    moment, found_by, rows = now(), ledger.run_id or str(uuid.uuid4()), []
    for entry, identity, date, marker in sorted(
        found.ready, key=lambda a: (a.date or undated, a.entry.created or a.entry.modified, a.entry.location)
    ):
        source = config.relative(entry.location)
        more: dict[str, object] = {
            "owner": owner_name(entry),
            "found_by": found_by,
            "source": source if source != printable(source) else None,
        }
        more["marker"] = marker and [config.relative(marker.location), marker.signature]
        rows.append({
            "feed": feed.name, "name": printable(entry.name), "source": printable(source), "identity": identity,
            "signature": entry.signature, "size": entry.size, "file_date": date, "rank_at": date or undated,
            "modified_at": datetime.fromtimestamp(max(entry.modified, 0), UTC).replace(tzinfo=None), "found_at": moment,
            "state": "found", "in_drop": True, "shown": False, "told": False,
            "details": json.dumps({key: value for key, value in more.items() if value}),
        })  # fmt: skip
    ledger.add(rows)
