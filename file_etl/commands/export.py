"""Writes an export: because a person or its schedule asks for one, or because it is due."""

from typing import Literal

from file_etl.config.keys import Config
from file_etl.errors import ConfigError, Refused
from file_etl.exporting import due, query
from file_etl.exporting.archive import archive_new
from file_etl.exporting.context import LockedExport, lock_export
from file_etl.exporting.send import send_queued
from file_etl.ledger.audit import Cause
from file_etl.ledger.exports import ExportedFile, ExportState
from file_etl.monitoring import exports as monitoring
from file_etl.outcome import Result

Occasion = Literal["asked", "scheduled", "due"]


def export_named(config: Config, name: str, occasion: Occasion) -> Result:
    """Locks an export, writes it, and sends the notices that are due."""
    result = Result()
    with result.catching(), lock_export(config, name, Cause("export")) as locked:
        with result.catching():
            export(locked, occasion)
        result.add(locked.outcome, locked.ledger)
        monitoring.check_and_notify(locked)
    return result


def export(locked: LockedExport, occasion: Occasion) -> None:
    """Sends what an earlier try left, and then writes a new file if the occasion calls for one."""
    name, notes = locked.export.name, locked.outcome.notes
    if locked.export.mistake:
        raise ConfigError(locked.export.mistake)
    if not locked.export.enabled:
        if occasion == "asked":
            raise Refused(f"{name} is paused, by enabled: false.")
        return
    finished = send_queued(locked)
    if occasion == "asked" and finished and _is_up_to_date(locked, finished[-1]):
        notes.append(
            f"{name}: that finished an earlier try, and its feeds have not changed since. So it is the only one."
        )
    elif occasion == "scheduled" or (
        not due.has_unsent(locked) and (occasion == "asked" or due.needs_new_file(locked))
    ):
        _write_new(locked)
    elif due.new_load_since(locked) and (why := due.why_waiting(locked)):
        notes.append(f"{name} is not written yet. {why}")


def _is_up_to_date(locked: LockedExport, file: ExportedFile) -> bool:
    feeds = query.feeds_of(locked.config, locked.export, locked.ledger.database)
    return bool(feeds) and file.details.last_events == locked.ledger.exports.last_events(feeds)


def _write_new(locked: LockedExport) -> None:
    was_held_back = due.has_unsent(locked)
    if (file := archive_new(locked)).state == ExportState.FAILED:
        locked.outcome.problems.append(f"{file.export}: {monitoring.about_failure(file)}")
    elif not was_held_back:
        send_queued(locked)
