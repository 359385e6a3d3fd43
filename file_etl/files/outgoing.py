"""Sends a file of the outbox to its folder, so that it appears whole, and once, even if it is taken away at once.

1. Write it under a hidden name in that folder, and commit the name that it is to have.
2. Rename it. After a kill, it has been renamed if the hidden file is gone.

The caller then takes it out of the outbox.
"""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from file_etl.config.keys import Config
from file_etl.config.locations import is_below, parent
from file_etl.config.patterns import OWN_PREFIX
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.outbox import Outgoing
from file_etl.storage.rights import NOBODY
from file_etl.storage.store import File, Store
from file_etl.storage.stores import Stores


class NameTaken(OSError):
    """Another file has the only name that an outgoing file may have."""


@dataclass(frozen=True)
class Sender:
    """Sends files to today's `folder`, or below it."""

    config: Config
    ledger: Ledger
    stores: Stores
    folder: str

    def send(self, file: Outgoing, names: Iterable[str], write: Callable[[File], object], overwrite: bool) -> str:
        """Has `write` fill the file, gives it the first free location of `names`, and returns that. Raises OSError."""
        names = iter(names)
        target = self.config.locate(file.path) if file.path else ""
        if not target or not is_below(target, self.folder):
            target = next(names)
            self._write_hidden(file, target, write)
            file = self.ledger.outbox.update(file, path=self.config.relative(target))
        store, part = self.stores.at(target), hidden_name(parent(target), file.tag)
        while store.entry(part) and not renamed(store, part, target, overwrite):
            if not (free := next((name for name in names if not store.taken(name)), None)):
                raise NameTaken(name_taken(self.config, target))
            target = f"{parent(target)}/{free.rpartition('/')[2]}"
            file = self.ledger.outbox.update(file, path=self.config.relative(target))
        store.sync(parent(target))
        return target

    def _write_hidden(self, file: Outgoing, target: str, write: Callable[[File], object]) -> None:
        store, part = self.stores.at(target), hidden_name(parent(target), file.tag)
        try:
            with store.write(part, NOBODY.outgoing) as written:
                write(written)
        except BaseException:
            with contextlib.suppress(OSError):
                store.remove(part)
            raise
        store.sync(parent(target))


def name_taken(config: Config, target: str) -> str:
    return f"a different file is already at {config.relative(target)}. To replace it, set overwrite: true."


def hidden_name(folder: str, tag: str) -> str:
    return f"{folder}/{OWN_PREFIX}{tag}.part"


def renamed(store: Store, part: str, target: str, overwrite: bool) -> bool:
    """Gives the hidden file its name, unless a different file has that. The same bytes may be there from a kill."""
    try:
        store.rename(part, target, overwrite)
    except FileExistsError:
        if store.checksum(target) != store.checksum(part):
            return False
        store.remove(part)
    return True
