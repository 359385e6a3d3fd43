"""Copies found files to the archive, and only then removes them from the drop folder.

Each stage is committed before the next starts, and each can be repeated, so a kill anywhere costs only a retry:

1. Copy to a temporary name beside the archive name, and sync. Commit the checksum.
2. Commit the archive name, rename to it, sync the folder. Commit `archived`.
3. Claim the source by a rename, check that it is what was copied, and remove it. Commit that it is gone.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator

import sqlalchemy as sa

from file_etl.errors import Refused
from file_etl.patterns import OWN_PREFIX
from file_etl.steps import watch
from file_etl.steps.work import Work, progress, told
from file_etl.storage import File, copy, is_url, parent
from file_etl.templates import Template, fitted
from file_etl.warehouse.delivery import Delivery, now
from file_etl.warehouse.ledger import D, chunks

_KEPT_DOWNLOADS = 100


class ArchiveGone(Refused):
    """The archive copy was swept, is missing or has changed."""


def own_name(delivery: Delivery, folder: str, purpose: str) -> str:
    """Hidden, matched by no pattern, and the same on every attempt."""
    return f"{folder}/{OWN_PREFIX}{delivery.id}-{delivery.identity[:8]}.{purpose}"


@contextlib.contextmanager
def _reporting(work: Work, delivery: Delivery, problem: str) -> Iterator[None]:
    """One file that cannot be read or removed does not hold up the others."""
    try:
        yield
    except OSError as error:
        work.outcome.problems.append(f"{work.feed.name}: {delivery.name} {problem} {told(error)}")


def archive(work: Work) -> None:
    for chunk in chunks(work.ledger.in_states(work.feed.name, ["found"]), 200):
        copies = {}
        for delivery in chunk:
            with _reporting(work, delivery, "could not be archived, and stays in the drop folder."):
                copies[delivery] = _copy(work, delivery)
        with work.database.transaction():
            named = [_name(work, delivery, sha256) for delivery, sha256 in copies.items()]
        published = []
        for copied in filter(None, named):
            with _reporting(work, copied, "could not be archived, and stays in the drop folder."):
                published.append(_publish(work, copied))
        for folder in {parent(work.config.locate(delivery.archive or "")) for delivery in published}:
            work.stores.at(folder).sync(folder)
        with work.database.transaction():
            for delivery in published:
                work.ledger.update_all([earlier.id for earlier in _earlier_takes(work, delivery)], in_drop=False)
                work.settle(delivery, "archived", archived_at=now())
    remove_sources(work)


def _wanted(work: Work, delivery: Delivery) -> str:
    return (
        work.config.locate(delivery.archive) if delivery.archive else Template(work.feed.archive).render(delivery.facts)
    )


def _copy(work: Work, delivery: Delivery) -> str | None:
    """The checksum, or None if the source has changed since it was found and so is no delivery yet."""
    source, target = work.config.locate(delivery.exact_source), _wanted(work, delivery)
    drop, store, part = work.stores.at(source), work.stores.at(target), own_name(delivery, parent(target), "part")
    if delivery.sha256 and delivery.sha256 in (store.checksum(part), store.checksum(target)):
        return delivery.sha256

    def unchanged() -> bool:
        entry = drop.entry(source)
        return entry is not None and entry.signature == delivery.signature

    progress.info("%s: archiving %s", work.feed.name, delivery.name)
    try:
        if unchanged():
            with drop.read(source) as file, store.write(part) as written:
                if is_url(target) and len(work.downloads) < _KEPT_DOWNLOADS:  # spares fetching it back to load it
                    work.downloads[delivery.id] = kept = tempfile.TemporaryFile()  # noqa: SIM115  until the lock ends
                    copy(file, kept)
                    kept.seek(0)
                    file = kept
                sha256, size = copy(file, written)
            if unchanged():
                stored = store.entry(part)
                if size != delivery.size or not stored or stored.size != size:
                    raise OSError(f"Not all of its {delivery.size:,} bytes arrived.")
                if not _only_touched(work, delivery, sha256):
                    work.intact.add(delivery.id)
                    return sha256
    except OSError:
        work.downloads.pop(delivery.id, None)
        with contextlib.suppress(OSError):
            store.remove(part)
        raise
    store.remove(part)
    return None


def _earlier_takes(work: Work, delivery: Delivery) -> list[Delivery]:
    if work.feed.take == "move":
        return []
    same_name = work.ledger.select(
        D.identity == delivery.identity, D.in_drop == sa.true(), D.id < delivery.id, order=[D.id]
    )
    return [other for other in same_name if other.source == delivery.source and other.state != "found"]


def _only_touched(work: Work, delivery: Delivery, sha256: str) -> bool:
    """Under `take: copy`, a source whose times have moved but whose bytes have not is no new delivery."""
    same = [other for other in _earlier_takes(work, delivery) if other.sha256 == sha256 and other.state != "failed"]
    work.ledger.update_all([other.id for other in same], signature=delivery.signature)
    return bool(same)


def _name(work: Work, delivery: Delivery, sha256: str | None) -> Delivery | None:
    if sha256 is None:
        work.ledger.withdraw(delivery)
        return None
    if delivery.sha256 == sha256:
        return delivery
    return work.ledger.update(delivery, sha256=sha256, archive=work.config.relative(_free_name(work, delivery)))


def _free_name(work: Work, delivery: Delivery) -> str:
    wanted = _wanted(work, delivery)
    folder, _, name = wanted.rpartition("/")
    suffixes = itertools.chain(["", f"~{delivery.id}"], (f"~{delivery.id}-{n}" for n in itertools.count(2)))
    names = (f"{folder}/{fitted(name, suffix)}" for suffix in suffixes)
    reserved = work.cache.setdefault("archive names", set())
    free = next(name for name in names if name not in reserved and not work.stores.at(name).taken(name))
    reserved.add(free)
    return free


def _publish(work: Work, delivery: Delivery) -> Delivery:
    while True:
        target = _wanted(work, delivery)
        store, part = work.stores.at(target), own_name(delivery, parent(target), "part")
        try:
            if store.entry(part):
                store.rename(part, target)
            return delivery
        except FileExistsError:
            if delivery.id not in work.intact and store.checksum(target) == delivery.sha256:  # our own, before a kill
                store.remove(part)
                return delivery
            delivery = work.ledger.update(delivery, archive=work.config.relative(_free_name(work, delivery)))


def lingering(work: Work) -> list[Delivery]:
    """The deliveries whose sources are still to be removed."""
    if work.feed.take == "copy":
        return []
    return [
        d
        for d in work.ledger.select(D.feed == work.feed.name, D.in_drop == sa.true(), order=[D.id])
        if d.state != "found"
    ]


def remove_sources(work: Work) -> None:
    gone = []
    for delivery in lingering(work):
        with _reporting(
            work,
            delivery,
            "is archived, but could not be removed from the drop folder. To leave files there, set take: copy.",
        ):
            if _remove_source(work, delivery):
                gone.append(delivery)
    for folder in {parent(work.config.locate(delivery.exact_source)) for delivery in gone}:
        with contextlib.suppress(FileNotFoundError):
            work.stores.at(folder).sync(folder)
    if markers := [(delivery, delivery.more["marker"]) for delivery in gone if "marker" in delivery.more]:
        needed = {arrival.marker.location for arrival in watch.listing(work, []) if arrival.marker}
        for delivery, (marker, signature) in markers:
            location = work.config.locate(marker)
            with _reporting(work, delivery, "is archived, but its marker could not be removed."):
                entry = work.stores.at(location).entry(location)
                if entry and entry.signature == signature and location not in needed:
                    work.stores.at(location).remove(location)
    work.ledger.update_all([delivery.id for delivery in gone], in_drop=False)


def _remove_source(work: Work, delivery: Delivery) -> bool:
    source = work.config.locate(delivery.exact_source)
    store, claim = work.stores.at(source), own_name(delivery, parent(source), "claim")
    entry = store.entry(source)
    is_ours = entry is not None and entry.signature == delivery.signature
    if (is_ours or store.entry(claim)) and delivery.id not in work.intact and archive_fault(work, delivery):
        return False  # then this is the only copy
    if is_ours and not store.renames_in_place:
        store.remove(source)
    elif is_ours and not store.entry(claim):
        store.rename(source, claim, overwrite=True)
    if claimed := store.entry(claim):
        if (
            claimed.signature.partition("@")[0] == delivery.signature.partition("@")[0]
            or store.checksum(claim) == delivery.sha256
        ):
            try:
                store.remove(claim)
            except OSError:  # a server may allow renaming, but not deleting
                store.rename(claim, source)
                raise
        else:  # a new file took the name just before the rename
            store.rename(claim, source)
    return True


def archive_fault(work: Work, delivery: Delivery) -> str | None:
    try:
        with archived_copy(work, delivery):
            return None
    except ArchiveGone as error:
        return str(error)


@contextlib.contextmanager
def archived_copy(work: Work, delivery: Delivery) -> Iterator[File]:
    """The delivery's bytes, checked against their checksum. Raises ArchiveGone."""
    location = work.config.locate(delivery.archive or "")
    store, about = work.stores.at(location), f"The archive copy of {delivery.key}"
    if delivery.swept_at:
        raise ArchiveGone(f"{about} was deleted on {delivery.swept_at:%Y-%m-%d}.")
    if delivery.id not in work.downloads and not store.entry(location):
        raise ArchiveGone(f"{about} is missing: {delivery.archive}.")
    with contextlib.ExitStack() as stack:
        if delivery.id in work.downloads:
            file, sha256 = work.downloads[delivery.id], delivery.sha256
        elif is_url(location):
            file = stack.enter_context(tempfile.TemporaryFile())
            with store.read(location) as remote:
                sha256, _ = copy(remote, file)
        else:
            file = stack.enter_context(store.read(location))
            sha256 = delivery.sha256 if delivery.id in work.intact else copy(file)[0]
        if sha256 != delivery.sha256:
            raise ArchiveGone(f"{about} has changed since it was archived: {delivery.archive}.")
        work.intact.add(delivery.id)
        file.seek(0)
        yield file
