"""Opens an export: read-only, or locked so that it may write."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config
from file_etl.engine.context import open_for_writing
from file_etl.ledger.audit import Cause
from file_etl.ledger.ledger import Ledger
from file_etl.outcome import Outcome
from file_etl.storage.stores import Stores


@dataclass(frozen=True)
class OpenExport:
    config: Config
    export: Export
    ledger: Ledger


@dataclass(frozen=True)
class LockedExport(OpenExport):
    """An export that nobody else writes until the connection ends."""

    stores: Stores
    outcome: Outcome


@contextlib.contextmanager
def lock_export(config: Config, name: str, cause: Cause = Cause("export"), wait: bool = True) -> Iterator[LockedExport]:
    """Raises Busy if the export is locked and `wait` is false."""
    export = config.export(name)
    with (
        open_for_writing(config, cause, wait) as warehouse,
        export_locked_in(config, export, warehouse.ledger) as locked,
    ):
        yield locked


@contextlib.contextmanager
def export_locked_in(config: Config, export: Export, ledger: Ledger) -> Iterator[LockedExport]:
    """Locks an export for the block, in a database that is open."""
    ledger.database.lock(lock := f"export {export.name}")
    with contextlib.closing(Stores(config, [export])) as stores:
        yield LockedExport(config, export, ledger, stores, Outcome())
    ledger.database.unlock(lock)
