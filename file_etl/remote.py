"""Folders behind URLs, through fsspec."""

import contextlib
import errno
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from file_etl.errors import Outage
from file_etl.storage import Entry, File, LocalStore, Store, is_url, parent

_EXTRAS = {"sftp": "sftp", "ssh": "sftp", "s3": "s3"}


def server_of(location: str) -> str:
    """`sftp://user@host` of a URL, and nothing of a path."""
    return "/".join(location.split("/")[:3]) if is_url(location) else ""


def open_store(server: str, options: dict[str, Any]) -> Store:
    if not server:
        return LocalStore()
    protocol = server.partition(":")[0]
    try:
        with _as_os_errors(server):
            return SftpStore(server, options) if _EXTRAS.get(protocol) == "sftp" else FsspecStore(server, options)
    except ImportError as error:
        hint = f"Install file_etl with its extra [{_EXTRAS[protocol]}]." if protocol in _EXTRAS else str(error)
        raise Outage(f"{server} needs a package that is not installed. {hint}") from None


@contextlib.contextmanager
def _as_os_errors(location: str) -> Iterator[None]:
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
        self.fs = self._connect(dict(options))

    def _connect(self, options: dict[str, Any]) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.server, **{**options, "skip_instance_cache": True, "use_listings_cache": False})[0]

    def _path(self, location: str) -> str:
        return self.fs._strip_protocol(self.server).rstrip("/") + (location.removeprefix(self.server) or "/")

    def _entry(self, location: str, info: dict[str, Any]) -> Entry:
        when = info.get("mtime") or info.get("LastModified") or self.fs.modified(self._path(location))
        modified = when.timestamp() if isinstance(when, datetime) else float(when)
        return Entry(location, info["size"], modified, None, None, f"{modified}{info.get('ETag', '')}", info.get("uid"))

    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        files, folders = [], []
        with _as_os_errors(folder):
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
        with _as_os_errors(location):
            try:
                info = self.fs.info(self._path(location))
            except FileNotFoundError:
                return None
            return self._entry(location, info) if info["type"] == "file" else None

    @contextlib.contextmanager
    def read(self, location: str) -> Iterator[File]:
        with _as_os_errors(location), self.fs.open(self._path(location), "rb") as file:
            yield file

    @contextlib.contextmanager
    def write(self, location: str) -> Iterator[File]:
        with _as_os_errors(location), self.fs.open(self._path(location), "wb") as file:
            yield file

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        if not overwrite and self.entry(target):
            raise FileExistsError(target)
        with _as_os_errors(target):
            self.fs.cp_file(self._path(source), self._path(target))
        self.remove(source)

    def remove(self, location: str) -> None:
        # Not `rm`, which would read * and [ in a name as a pattern.
        with _as_os_errors(location), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self._path(location))


@functools.cache
def _quiet_paramiko() -> None:
    """A lost connection is told once, as an outage. Its logger and its read-ahead thread would add stack traces."""
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    report = threading.excepthook
    threading.excepthook = lambda died: None if died.thread and "_prefetch_thread" in died.thread.name else report(died)


class SftpStore(FsspecStore):
    renames_in_place = True

    def _connect(self, options: dict[str, Any]) -> Any:
        import paramiko
        from fsspec.implementations.sftp import SFTPFileSystem
        from fsspec.utils import infer_storage_options

        _quiet_paramiko()
        known_hosts = options.pop("known_hosts", None) or os.path.expanduser("~/.ssh/known_hosts")

        class CheckedSftp(SFTPFileSystem):
            """fsspec's own connection reads no known_hosts and accepts any server."""

            def _connect(self) -> None:
                self.client = paramiko.SSHClient()
                if os.path.exists(known_hosts):
                    self.client.load_system_host_keys(known_hosts)
                try:
                    self.client.connect(self.host, **self.ssh_kwargs)
                    self.ftp = self.client.open_sftp()
                except paramiko.SSHException as error:
                    self.client.close()
                    if isinstance(error, paramiko.BadHostKeyException) or "known_hosts" in str(error):
                        raise ConnectionError(
                            f"the server's host key is unknown or has changed. Check it with the server's owner, "
                            f"then put it in {known_hosts}, or name another file in storage.known_hosts"
                        ) from None
                    raise
                self.ftp.sock.settimeout(self.ssh_kwargs["timeout"])

        url = infer_storage_options(self.server)
        login = {
            key: unquote(url[key]) if key == "username" else url[key] for key in ("username", "port") if key in url
        }
        return CheckedSftp(url["host"], **{"timeout": 20, **login, **options, "skip_instance_cache": True})

    def _path(self, location: str) -> str:
        return location.removeprefix(self.server) or "/"

    # fsspec reads each path as a URL again, which would cut a name at # or ?. So these call its client directly.

    def _list(self, folder: str) -> list[dict[str, Any]]:
        found = self.fs.ftp.listdir_attr(self._path(folder))
        return [{**self.fs._decode_stat(item), "name": item.filename} for item in found if "/" not in item.filename]

    def entry(self, location: str) -> Entry | None:
        with _as_os_errors(location):
            try:
                info = self.fs._decode_stat(self.fs.ftp.lstat(self._path(location)))
            except FileNotFoundError:
                return None
            return self._entry(location, info) if info["type"] == "file" else None

    @contextlib.contextmanager
    def read(self, location: str) -> Iterator[File]:
        with _as_os_errors(location), self.fs.ftp.open(self._path(location), "rb") as file:
            file.prefetch(max_concurrent_requests=64)
            yield file

    @contextlib.contextmanager
    def write(self, location: str) -> Iterator[File]:
        with _as_os_errors(location):
            self._make_folder(self._path(parent(location)))
            # Not pipelined: paramiko would then drop the server's answer to a write that failed.
            with self.fs.ftp.open(self._path(location), "wb") as file:
                yield file

    def _make_folder(self, path: str) -> None:
        try:
            self.fs.ftp.stat(path or "/")
        except FileNotFoundError:
            self._make_folder(parent(path))
            self.fs.ftp.mkdir(path)

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        paths = self._path(source), self._path(target)
        taken = self.entry(target) is not None
        if taken and not overwrite:
            raise FileExistsError(target)
        with _as_os_errors(target):
            if taken:
                with contextlib.suppress(OSError):  # not every server has the rename that overwrites
                    return self.fs.ftp.posix_rename(*paths)
                self.fs.ftp.stat(paths[0])  # the old file goes only while the new one is there to take its place
                self.fs.ftp.remove(paths[1])
            self.fs.ftp.rename(*paths)

    def remove(self, location: str) -> None:
        with _as_os_errors(location), contextlib.suppress(FileNotFoundError):
            self.fs.ftp.remove(self._path(location))

    def close(self) -> None:
        self.fs.client.close()
