"""Opens the store that a location lies in."""

import pkgutil
from collections.abc import Iterable
from typing import Any

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.config.locations import parent, server_of
from file_etl.errors import Outage
from file_etl.storage.local import LocalStore
from file_etl.storage.rights import Readers
from file_etl.storage.store import Store

# A URL's protocol: the class that serves it, and the extra that installs its library.
PROTOCOLS = {
    "sftp": ("file_etl.storage.sftp:SftpStore", "sftp"),
    "ssh": ("file_etl.storage.sftp:SftpStore", "sftp"),
    "s3": ("file_etl.storage.remote:S3Store", "s3"),
}
_ANY_OTHER = ("file_etl.storage.remote:FsspecStore", None)


class Stores:
    """One connection to each server, made when first needed."""

    def __init__(self, config: Config, users: Iterable[Feed | Export]) -> None:
        self._config = config
        self._users = list(users)
        self._open: dict[str, Store] = {"": LocalStore()}

    def at(self, location: str) -> Store:
        """Returns the store that holds a location, and connects to its server if needed."""
        server = server_of(location)
        if server not in self._open:
            self._open[server] = self._connect(server)
        return self._open[server]

    def readers_of(self, source: str, copy: str) -> Readers:
        """Returns who may read the file `source`, and so may read its copy at the location `copy`."""
        store = self.at(source)
        return store.readers(source) & store.readers_in(parent(source), copy)

    def is_connected(self, location: str) -> bool:
        return server_of(location) in self._open

    def close(self) -> None:
        for store in self._open.values():
            store.close()

    def _connect(self, server: str) -> Store:
        store_class, extra = PROTOCOLS.get(server.partition(":")[0], _ANY_OTHER)
        try:
            return pkgutil.resolve_name(store_class)(server, self._options(server))
        except ImportError as error:
            hint = f"Install file_etl with its extra [{extra}]." if extra else str(error)
            raise Outage(f"{server} needs a package that is not installed. {hint}") from None

    def _options(self, server: str) -> dict[str, Any]:
        """Returns a server's connection options: the `storage` of the first that uses it, and its password."""
        users = [user for user in self._users if server in map(server_of, (user.folder, *user.output_folders))]
        storage = next((user.storage for user in users or self._users), {})
        options = {key: value for key, value in storage.items() if key not in PROTOCOLS}
        options |= storage.get(server.partition(":")[0], {})
        if server in self._config.logins:
            options["password"] = self._config.logins[server]
        return options
