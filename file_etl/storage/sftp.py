"""Folders on an SFTP server."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from fsspec.utils import infer_storage_options

from file_etl.config.locations import parent
from file_etl.storage.remote import FsspecStore, as_os_errors
from file_etl.storage.store import Entry, File


@functools.cache
def _quiet_paramiko() -> None:
    """A lost connection is told once, as an outage. Its logger and its read-ahead thread would add stack traces."""
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    report = threading.excepthook
    threading.excepthook = lambda died: None if died.thread and "_prefetch_thread" in died.thread.name else report(died)


class _CheckedSftp(SFTPFileSystem):
    """fsspec's own connection reads no known_hosts and accepts any server."""

    def _connect(self) -> None:
        known_hosts = self.ssh_kwargs.pop("known_hosts", None) or os.path.expanduser("~/.ssh/known_hosts")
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


class SftpStore(FsspecStore):
    renames_in_place = True

    def _connect(self, options: dict[str, Any]) -> Any:
        _quiet_paramiko()
        url = infer_storage_options(self.server)
        login: dict[str, object] = {"timeout": 20}
        if "username" in url:
            login["username"] = unquote(url["username"])
        if "port" in url:
            login["port"] = url["port"]
        return _CheckedSftp(url["host"], **{**login, **options, "skip_instance_cache": True})

    def _path(self, location: str) -> str:
        return location.removeprefix(self.server) or "/"

    # fsspec reads each path as a URL again, which would cut a name at # or ?. So these call its client directly.

    def _list(self, folder: str) -> list[dict[str, Any]]:
        found = self.fs.ftp.listdir_attr(self._path(folder))
        return [{**self.fs._decode_stat(item), "name": item.filename} for item in found if "/" not in item.filename]

    def entry(self, location: str) -> Entry | None:
        with as_os_errors(location):
            try:
                info = self.fs._decode_stat(self.fs.ftp.lstat(self._path(location)))
            except FileNotFoundError:
                return None
            return self._entry(location, info) if info["type"] == "file" else None

    @contextlib.contextmanager
    def read(self, location: str) -> Iterator[File]:
        with as_os_errors(location), self.fs.ftp.open(self._path(location), "rb") as file:
            file.prefetch(max_concurrent_requests=64)
            yield file

    @contextlib.contextmanager
    def write(self, location: str) -> Iterator[File]:
        with as_os_errors(location):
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
        with as_os_errors(target):
            if taken:
                with contextlib.suppress(OSError):  # not every server has the rename that overwrites
                    return self.fs.ftp.posix_rename(*paths)
                self.fs.ftp.stat(paths[0])  # the old file goes only while the new one is there to take its place
                self.fs.ftp.remove(paths[1])
            self.fs.ftp.rename(*paths)

    def remove(self, location: str) -> None:
        with as_os_errors(location), contextlib.suppress(FileNotFoundError):
            self.fs.ftp.remove(self._path(location))

    def close(self) -> None:
        self.fs.client.close()
