"""Whether an export is due without a person or a schedule: after its feeds' loads, or to finish an earlier try."""

from datetime import datetime

from file_etl.config.keys import Feed
from file_etl.errors import printable
from file_etl.exporting.context import OpenExport
from file_etl.files import watch
from file_etl.ledger.exports import ExportState
from file_etl.ledger.outbox import OF_EXPORTS
from file_etl.ledger.records import FormerNames
from file_etl.ledger.states import PENDING, State


def is_due(opened: OpenExport) -> bool:
    """Returns whether a pass has anything to do for the export."""
    if not opened.export.enabled or opened.export.mistake:
        return False
    return has_unsent(opened) or needs_new_file(opened)


def has_unsent(opened: OpenExport) -> bool:
    return bool(opened.ledger.outbox.of(opened.export.name, OF_EXPORTS, limit=1))


def needs_new_file(opened: OpenExport) -> bool:
    latest = opened.ledger.exports.latest(opened.export.name)
    is_unfinished = any(file.state == ExportState.STARTED or file.details.is_retried for file in latest)
    return bool(is_unfinished or new_load_since(opened)) and not why_waiting(opened)


def new_load_since(opened: OpenExport) -> datetime | None:
    """Returns when a feed in `after` first loaded a file since the export's last try, or None."""
    export, ledger = opened.export, opened.ledger
    if not export.after:
        return None
    seen = next((file.details.last_events for file in ledger.exports.latest(export.name)), {})
    names = {feed: [feed, *ledger.read_record(FormerNames, feed).names] for feed in export.after}
    return ledger.exports.first_new_load({feed: max(seen.get(name, 0) for name in own) for feed, own in names.items()})


def why_waiting(opened: OpenExport) -> str | None:
    """Returns which feed in `after` has a file that is waiting or has failed, or None."""
    for feed in map(opened.config.feed, opened.export.after):
        if why := _unfinished_in(opened, feed):
            return printable(f"It waits for {feed.name}, which {why}.")
    return None


def _unfinished_in(opened: OpenExport, feed: Feed) -> str | None:
    config, ledger = opened.config, opened.ledger
    if feed.mistake:
        return "has a mistake in its config"
    if failed := ledger.newest(feed.name, [State.FAILED]):
        return f"has the failed file {failed.key}"
    # The folder before the ledger, as a file is in the ledger before it leaves the folder.
    scan = watch.scan_with_own_stores(config, feed, ledger)
    for delivery in filter(None, [ledger.newest(feed.name, [*PENDING, State.FAILED])]):
        return f"has yet to load {delivery.name}"
    for entry in (*(file.entry for file in scan.ready), *(file.entry for file in scan.waiting)):
        return f"has yet to load {entry.name}"
    return "cannot read all of its drop folder" if scan.problems else None
