"""Folders behind URLs, through fsspec."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import fsspec

from file_etl.storage.rights import Readers
from file_etl.storage.store import Entry, File, Store, as_os_errors


class FsspecStore(Store):
    """An object store, or any other fsspec file system."""

    renames_in_place = False

    def __init__(self, server: str, options: dict[str, Any]) -> None:
        self.server = server
        with as_os_errors(server):
            fresh = {"skip_instance_cache": True, "use_listings_cache": False}
            self.fs, self._root = fsspec.url_to_fs(server, **options | fresh)

    def _path(self, location: str) -> str:
        return self._root.rstrip("/") + (location.removeprefix(self.server) or "/")

    def _entry(self, location: str, info: dict[str, Any]) -> Entry:
        when = info.get("mtime") or info.get("LastModified") or self.fs.modified(self._path(location))
        # Whole seconds, as a listing may have more than the answer about one object does.
        modified, etag = float(int(when.timestamp() if isinstance(when, datetime) else when)), info.get("ETag", "")
        return Entry(location, info["size"], modified, None, None, f"{modified}{etag}", info.get("uid"), etag)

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
            if not self.fs.exists(self._path(self.server)):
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
    def write(self, location: str, readers: Readers) -> Iterator[File]:
        """Opens an object for writing. `readers` is ignored, as the bucket's policy decides who may read."""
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


class S3Store(FsspecStore):
    def remove_unchanged(self, entry: Entry) -> None:
        """Deletes an object only if its ETag is unchanged. The server checks, as S3 has no rename to claim it by."""
        bucket, _, key = self._path(entry.location).partition("/")
        with as_os_errors(entry.location):
            try:
                self.fs.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=entry.etag)
            except OSError:
                now = self.entry(entry.location)
                if now is not None and now.etag == entry.etag:
                    raise
