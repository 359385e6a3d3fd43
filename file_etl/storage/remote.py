"""Folders behind URLs, through fsspec."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import fsspec

from file_etl.storage.store import Entry, File, Store


@contextlib.contextmanager
def as_os_errors(location: str) -> Iterator[None]:
    """Each back end has exceptions of its own; to file_etl they are all faults of the surroundings."""
    try:
        yield
    except ImportError:
        raise
    except OSError as error:
        if error.filename:
            raise
        kind = type(error) if type(error).__module__ == "builtins" else OSError
        raise kind(error.errno, error.strerror or str(error) or kind.__name__, location) from None
    except Exception as error:
        raise OSError(errno.EIO, str(error) or type(error).__name__, location) from None


class FsspecStore(Store):
    """An object store, or any other fsspec file system."""

    renames_in_place = False

    def __init__(self, server: str, options: dict[str, Any]) -> None:
        self.server = server
        with as_os_errors(server):
            self.fs = self._connect(dict(options))

    def _connect(self, options: dict[str, Any]) -> Any:
        return fsspec.url_to_fs(self.server, **{**options, "skip_instance_cache": True, "use_listings_cache": False})[0]

    def _path(self, location: str) -> str:
        return self.fs._strip_protocol(self.server).rstrip("/") + (location.removeprefix(self.server) or "/")

    def _entry(self, location: str, info: dict[str, Any]) -> Entry:
        when = info.get("mtime") or info.get("LastModified") or self.fs.modified(self._path(location))
        modified = when.timestamp() if isinstance(when, datetime) else float(when)
        return Entry(location, info["size"], modified, None, None, f"{modified}{info.get('ETag', '')}", info.get("uid"))

    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        files, folders = [], []
        with as_os_errors(folder):
            for info in self._list(folder):
                name = info["name"].rpartition("/")[2]
                if name in ("", ".", ".."):
                    continue
                if info["type"] == "directory":
                    folders.append(f"{folder}/{name}")
                elif info["type"] == "file" and wanted(name):
                    files.append(self._entry(f"{folder}/{name}", info))
        return files, folders

    def _list(self, folder: str) -> list[dict[str, Any]]:
        try:
            return self.fs.ls(self._path(folder), detail=True)
        except FileNotFoundError:
            # In a bucket a folder ends with its last file, so only a missing bucket is a fault.
            if self.renames_in_place or not self.fs.exists(self._path(self.server)):
                raise
            return []

    def entry(self, location: str) -> Entry | None:
        with as_os_errors(location):
            try:
                info = self.fs.info(self._path(location))
            except FileNotFoundError:
                return None
            return self._entry(location, info) if info["type"] == "file" else None

    @contextlib.contextmanager
    def read(self, location: str) -> Iterator[File]:
        with as_os_errors(location), self.fs.open(self._path(location), "rb") as file:
            yield file

    @contextlib.contextmanager
    def write(self, location: str) -> Iterator[File]:
        with as_os_errors(location), self.fs.open(self._path(location), "wb") as file:
            yield file

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        if not overwrite and self.entry(target):
            raise FileExistsError(target)
        with as_os_errors(target):
            self.fs.cp_file(self._path(source), self._path(target))
        self.remove(source)

    def remove(self, location: str) -> None:
        # Not `rm`, which would read * and [ in a name as a pattern.
        with as_os_errors(location), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self._path(location))
