"""Runs an export's query, and writes its rows to the archive. `send` then takes them from there to the recipient.

A try is recorded before it starts, so that the next one can remove what a kill left. Its file is queued to be sent in
the transaction that records its rows and checksum.
"""

import contextlib
import uuid
from dataclasses import replace

from file_etl.config.locations import base_name, is_below, parent
from file_etl.config.templates import Template
from file_etl.db import connect
from file_etl.db.connection import Database
from file_etl.errors import FileEtlError, Outage, explained, printable, withholding
from file_etl.exporting import query
from file_etl.exporting.context import LockedExport
from file_etl.files.outgoing import NameTaken, hidden_name, name_taken
from file_etl.ledger.delivery import now
from file_etl.ledger.exports import ExportedFile, ExportedFiles, ExportState
from file_etl.ledger.outbox import Kind
from file_etl.ledger.records import ExportDetails
from file_etl.outcome import progress
from file_etl.storage.rights import NOBODY
from file_etl.storage.store import Checksumming, File
from file_etl.writing import write_rows
from file_etl.writing.pgp import encrypting


def archive_new(locked: LockedExport) -> ExportedFile:
    """Makes a new try, and returns its record. That is archived and queued, or else failed."""
    export, ledger = locked.export, locked.ledger
    file = _start(locked)
    try:
        try:
            file = _archive(locked, file)
        except BaseException:
            with contextlib.suppress(OSError, Outage):
                _remove_part(locked, file)
            raise
    except (FileEtlError, OSError) as error:
        why = printable(explained(error) if isinstance(error, OSError) else error)
        details = file.details.changed(is_retried=isinstance(error, OSError | Outage))
        return ledger.exports.update(
            file, details, state=ExportState.FAILED, reason=why.removeprefix(f"{export.name}: ")
        )
    with ledger.database.transaction():
        ledger.outbox.add(export.name, Kind.EXPORT, file.id)
        if export.done_file:
            ledger.outbox.add(export.name, Kind.MARKER, file.id)
        written = {"row_count": file.row_count, "sha256": file.sha256, "size": file.size}
        return ledger.exports.update(file, file.details, state=ExportState.ARCHIVED, **written)


def _start(locked: LockedExport) -> ExportedFile:
    """Records a try with its names. It takes over the id of one that was killed or has failed."""
    config, export, ledger = locked.config, locked.export, locked.ledger
    latest = ledger.exports.latest(export.name)
    unfinished = next((file for file in latest if file.state in (ExportState.STARTED, ExportState.FAILED)), None)
    if unfinished:
        with contextlib.suppress(OSError, Outage):
            _remove_part(locked, unfinished)
    run_id, details = ledger.run_id or str(uuid.uuid4()), _with_last_events(locked, ledger.database)
    with ledger.database.transaction():
        file = replace(unfinished or ledger.exports.start(export.name, run_id), started_at=now(), run_id=run_id)
        path = Template(export.to).render(file.template_fields)
        archive = Template(export.archive).render(replace(file.template_fields, name=base_name(path)))
        names = {"name": base_name(path), "path": config.relative(path), "archive": config.relative(archive)}
        started = {"state": ExportState.STARTED, "reason": None, "started_at": file.started_at, "run_id": run_id}
        return ledger.exports.update(file, details, **names, **started)


def _with_last_events(locked: LockedExport, database: Database) -> ExportDetails:
    feeds = query.feeds_of(locked.config, locked.export, database)
    return ExportDetails(last_events=ExportedFiles(database).last_events(feeds))


def part_of(locked: LockedExport, file: ExportedFile) -> str:
    """Returns the hidden name that a file's archive copy has until `send` renames it."""
    return hidden_name(parent(locked.config.locate(file.archive)), f"export-{file.id}-{file.run_id[:8]}")


def _remove_part(locked: LockedExport, file: ExportedFile) -> None:
    if is_below(part := part_of(locked, file), locked.export.archive_folder):
        locked.stores.at(part).remove(part)


def _archive(locked: LockedExport, file: ExportedFile) -> ExportedFile:
    """Writes the archive copy under its hidden name, and returns the record with what was written."""
    part, path = part_of(locked, file), locked.config.locate(file.path)
    store = locked.stores.at(part)
    progress.info("%s: writing %s", file.export, file.name)
    with store.write(part, NOBODY) as written:
        count, details = _write(locked, whole := Checksumming(written))
    store.sync(parent(part))
    if not locked.export.overwrite and _holds_another(locked, path, whole.sha256):
        raise NameTaken(name_taken(locked.config, path))
    return replace(file, row_count=count, sha256=whole.sha256, size=whole.size, details_json=details.to_json())


def _holds_another(locked: LockedExport, path: str, sha256: str) -> bool:
    """Returns whether a different file is known to have a name. If its folder is out of reach, the file is queued."""
    with contextlib.suppress(OSError):
        return locked.stores.at(path).checksum(path) not in (None, sha256)
    return False


def _write(locked: LockedExport, target: File) -> tuple[int, ExportDetails]:
    """Writes the query's rows, from a connection of their own that cannot write, and returns their number."""
    config, export = locked.config, locked.export
    with connect(config, read_only=True) as database, contextlib.ExitStack() as stack:
        database.ledger_schema = locked.ledger.database.ledger_schema
        sql = query.sql_of(config, export, database)
        if export.encrypt_to:
            target = stack.enter_context(encrypting(target, export.encrypt_to, f"{config.path} export {export.name}"))
        with database.extractor.snapshot():
            details = _with_last_events(locked, database)
            is_private = not all(config.feeds[name].preview for name in query.feeds_of(config, export, database))
            with withholding(is_private), query.as_query_error(database), database.extractor.query(sql) as result:
                count = write_rows(export, result, target)
    return count, details.changed(columns=list(zip(result.names, map(str, result.types), strict=True)))
