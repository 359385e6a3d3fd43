"""Sends an export's queued files from the archive to the recipient, in the order in which they were made."""

from functools import partial

from file_etl.config.locations import base_name, is_below, parent
from file_etl.config.templates import Template
from file_etl.errors import FileEtlError, counted, explained, printable
from file_etl.exporting.archive import part_of
from file_etl.exporting.context import LockedExport
from file_etl.exporting.outdated import backed_out_since
from file_etl.files.folders import names_like, own_files
from file_etl.files.outgoing import Sender, renamed
from file_etl.ledger.delivery import now
from file_etl.ledger.exports import ExportedFile, ExportState
from file_etl.ledger.outbox import OF_EXPORTS, Kind, Outgoing
from file_etl.storage.store import File, copy


class _NotToBeSent(FileEtlError):
    """A queued file is given up, and so its export has failed."""

    def __init__(self, file: ExportedFile, why: str) -> None:
        super().__init__(f"{file.name} was not sent, as {why}. For a new file: file-etl export {file.export}")


def send_queued(locked: LockedExport) -> list[ExportedFile]:
    """Returns the files that were sent. One that cannot be sent stays queued, and holds the later ones back."""
    export, ledger, sent = locked.export, locked.ledger, []
    for outgoing in ledger.outbox.of(export.name, OF_EXPORTS):
        file = ledger.exports.get(outgoing.subject_id)
        try:
            if outgoing.kind == Kind.EXPORT:
                sent.append(_send_rows(locked, outgoing, file))
            else:
                _send_marker(locked, outgoing, file)
        except _NotToBeSent as error:
            with ledger.database.transaction():
                ledger.outbox.remove(outgoing)
                ledger.exports.update(file, state=ExportState.FAILED, reason=str(error), sha256=None, row_count=None)
            locked.outcome.problems.append(f"{export.name}: {error}")
        except (OSError, FileEtlError) as error:
            what = file.name if outgoing.kind == Kind.EXPORT else f"The done_file of {file.name}"
            why = explained(error) if isinstance(error, OSError) else str(error)
            ledger.outbox.update(outgoing, problem=(problem := f"{what} could not be written: {why.rstrip('.')}."))
            locked.outcome.problems.append(f"{export.name}: {problem} The next pass tries again.")
            break
    return sent


def _sender(locked: LockedExport) -> Sender:
    return Sender(locked.config, locked.ledger, locked.stores, locked.export.folder)


def _send_rows(locked: LockedExport, outgoing: Outgoing, file: ExportedFile) -> ExportedFile:
    config, export, ledger = locked.config, locked.export, locked.ledger
    file, path = _with_archive_name(locked, file), config.locate(file.path)
    if not is_below(path, export.folder):  # `to` has been changed since
        path = f"{parent(Template(export.to).render(file.template_fields))}/{file.name}"
    if path in own_files(config):
        raise OSError(printable(f"{config.relative(path)} is a file of the project. Change to."))
    _sender(locked).send(outgoing, [path], partial(_copy_archive, locked, file), export.overwrite)
    with ledger.database.transaction():
        ledger.outbox.remove(outgoing)
        file = ledger.exports.update(file, state=ExportState.WRITTEN, path=config.relative(path), written_at=now())
    locked.outcome.notes.append(printable(f"{export.name}: wrote {file.path}, {counted(file.row_count or 0, 'row')}."))
    return file


def _with_archive_name(locked: LockedExport, file: ExportedFile) -> ExportedFile:
    """Renames the archive copy from its hidden name to a free one, which is recorded before it is tried."""
    part, wanted = part_of(locked, file), locked.config.locate(file.archive)
    store, names = locked.stores.at(part), names_like(wanted, file.id)
    while store.entry(part):
        free = next(name for name in names if not store.taken(name))
        if free != locked.config.locate(file.archive):
            file = locked.ledger.exports.update(file, archive=locked.config.relative(free))
        if renamed(store, part, free, overwrite=False):
            store.sync(parent(free))
    return file


def _copy_archive(locked: LockedExport, file: ExportedFile, target: File) -> None:
    location = locked.config.locate(file.archive)
    store = locked.stores.at(location)
    for delivery in backed_out_since(locked.ledger, file)[:1]:
        raise _NotToBeSent(file, f"{delivery.key} has been backed out since its rows were read")
    if not store.entry(location):
        raise _NotToBeSent(file, "its archive copy is missing")
    with store.read(location) as archived:
        if copy(archived, target)[0] != file.sha256:
            raise _NotToBeSent(file, "its archive copy has changed")


def _send_marker(locked: LockedExport, outgoing: Outgoing, file: ExportedFile) -> None:
    if locked.export.done_file and file.state == ExportState.WRITTEN:
        name = base_name(Template(f"/{locked.export.done_file}").render(file.template_fields))
        path = f"{parent(locked.config.locate(file.path))}/{name}"
        if (entry := locked.stores.at(path).entry(path)) and entry.size:
            raise OSError(printable(f"{locked.config.relative(path)} is there, and is not empty. Change done_file."))
        _sender(locked).send(outgoing, [path], lambda target: None, overwrite=True)
    locked.ledger.outbox.remove(outgoing)
