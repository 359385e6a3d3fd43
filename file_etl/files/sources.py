"""Removes archived files and their markers from the drop folder, or under `take: copy` reads them once more.

A source is claimed by a rename, checked to be what was copied, and only then removed. So a new file that takes its name
at any moment is not lost.
"""

import contextlib
from datetime import timedelta

from file_etl.config.locations import base_name, is_url, parent
from file_etl.files import watch
from file_etl.files.archive import reporting
from file_etl.files.context import FeedFiles, OpenFeed
from file_etl.files.folders import hidden_name, is_marker, watches
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery, now
from file_etl.ledger.ledger import AS_FOUND
from file_etl.ledger.records import SourceFile
from file_etl.ledger.states import State
from file_etl.storage.store import Store

_CLOCK_STEP = timedelta(seconds=2)  # the coarsest that a server's file system has
_STILL_THERE = "is archived, but could not be removed from the drop folder. To leave files there, set take: copy."


def due_for_recheck(files: FeedFiles) -> list[Delivery]:
    """Returns the deliveries whose remote sources, under `take: copy`, are now due to be read once more."""
    if files.feed.take != "copy" or not is_url(files.feed.folder):
        return []
    is_due = where.NEEDS_RECHECK, where.archived_before(now() - timedelta(seconds=files.feed.settle))
    return files.ledger.select(where.of_feed(files.feed.name), where.IN_DROP, *is_due, order=AS_FOUND)


def awaits_recheck(files: FeedFiles) -> bool:
    """Returns whether any source is still to be read once more, now or later."""
    waiting = where.of_feed(files.feed.name), where.IN_DROP, where.NEEDS_RECHECK
    return files.feed.take == "copy" and files.ledger.any(*waiting)


def recheck_sources(files: FeedFiles) -> None:
    """Reads sources with coarse signatures once more. One whose bytes have changed is then found as a new file."""
    for delivery in due_for_recheck(files):
        assert delivery.archived_at
        source, is_final = files.config.locate(delivery.exact_source), now() - delivery.archived_at > _CLOCK_STEP
        with reporting(files.outcome, delivery, "could not be read once more, to see that it has not changed."):
            if not files.folders.in_drop(source):
                files.ledger.update(delivery, recheck=False)
            elif any(_has_changed(files, file) for file in delivery.sources):
                files.ledger.update(delivery, recheck=False, in_drop=False)
            elif is_final:
                files.ledger.update(delivery, recheck=False)


def _has_changed(files: FeedFiles, file: SourceFile) -> bool:
    source = files.config.locate(file.source)
    return files.stores.at(source).checksum(source) not in (file.sha256, None)


def remove_sources(files: FeedFiles) -> None:
    if files.feed.take == "copy":
        return
    in_drop = files.ledger.select(where.of_feed(files.feed.name), where.IN_DROP, order=AS_FOUND)
    removed, elsewhere = [], []
    for delivery in in_drop:
        if delivery.state is State.FOUND:
            continue
        if not files.folders.in_drop(files.config.locate(delivery.exact_source)):
            elsewhere.append(delivery)
            continue
        with reporting(files.outcome, delivery, _STILL_THERE):
            if all(_remove(files, delivery, file, n) for n, file in reversed(list(enumerate(delivery.sources)))):
                removed.append(delivery)
    for folder in {parent(files.config.locate(file.source)) for delivery in removed for file in delivery.sources}:
        with contextlib.suppress(FileNotFoundError):
            files.stores.at(folder).sync(folder)
    _remove_markers(files, [delivery for delivery in removed if delivery.details.marker])
    files.ledger.update_all([delivery.id for delivery in (*removed, *elsewhere)], in_drop=False)


def _remove(files: FeedFiles, delivery: Delivery, file: SourceFile, place: int) -> bool:
    """Removes one of a delivery's sources, unless its archive copy is unusable. Returns whether it is gone."""
    source = files.config.locate(file.source)
    store, claim = files.stores.at(source), hidden_name(delivery, parent(source), f"claim{place or ''}")
    entry = store.entry(source)
    is_ours = entry is not None and entry.signature == file.signature
    is_there = is_ours or store.entry(claim) is not None
    if is_there and delivery.id not in files.copies.intact and files.copies.fault(delivery):
        return False  # then this is the only copy
    if entry and is_ours and not store.renames_in_place:
        store.remove_unchanged(entry)
    elif is_ours and not store.entry(claim):
        store.rename(source, claim, overwrite=True)
    _remove_claim(store, file, claim, source)
    return True


def _remove_claim(store: Store, file: SourceFile, claim: str, source: str) -> None:
    """Deletes a source that was renamed to `claim`. Renames it back if it is a new file, or cannot be deleted."""
    if not (claimed := store.entry(claim)):
        return
    is_same_version = claimed.signature.partition("@")[0] == file.signature.partition("@")[0]
    if not is_same_version and store.checksum(claim) != file.sha256:  # a new file took the name just before
        store.rename(claim, source)
        return
    try:
        store.remove(claim)
    except OSError:  # a server may allow renaming, but not deleting
        store.rename(claim, source)
        raise


def _remove_markers(files: FeedFiles, deliveries: list[Delivery]) -> None:
    """Removes the deliveries' markers, except any that another file needs or whose content is not in the archive."""
    if not deliveries:
        return
    needed = _awaited_markers(
        files, {files.config.locate(d.details.marker.source) for d in deliveries if d.details.marker}
    )
    for delivery in deliveries:
        marker = delivery.details.marker
        assert marker
        location = files.config.locate(marker.source)
        with reporting(files.outcome, delivery, "is archived, but its marker could not be removed."):
            entry = files.stores.at(location).entry(location)
            if not entry or entry.signature != marker.signature or location in needed:
                continue
            if marker.copy_name or not entry.size:
                files.stores.at(location).remove(location)


def _awaited_markers(files: FeedFiles, locations: set[str]) -> set[str]:
    """Returns the markers that some feed's file still needs, among those of the feeds that share any of `locations`."""
    config, awaited = files.config, set()
    for feed in config.feeds.values():
        if not any(is_marker(feed, base_name(own)) and watches(config, feed, parent(own)) for own in locations):
            continue
        taken = files.ledger.signatures(feed.name, where.ARCHIVED) if feed.take == "copy" else set()
        for arrival in watch.listing(OpenFeed(config, feed, files.ledger, files.stores), watch.FolderScan()):
            if arrival.marker and (arrival.identity, arrival.entry.signature) not in taken:
                awaited.add(arrival.marker.location)
    return awaited
