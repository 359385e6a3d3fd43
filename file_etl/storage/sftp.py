"""Folders on an SFTP server."""

import contextlib
import functools
import logging
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.sftp import (
    CMD_CLOSE,
    CMD_OPEN,
    CMD_OPENDIR,
    CMD_READDIR,
    SFTP_FLAG_CREATE,
    SFTP_FLAG_TRUNC,
    SFTP_FLAG_WRITE,
)

from file_etl.config.locations import parent
from file_etl.storage.rights import Readers
from file_etl.storage.store import Entry, File, Store, as_os_errors

_TIMEOUT_SECONDS = 20


@functools.cache
def _quiet_paramiko() -> None:
    """Silences paramiko's logger and read-ahead thread.

    A lost connection is then reported once, as an outage, without stack traces.
    """
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    report = threading.excepthook
    threading.excepthook = lambda died: None if died.thread and "_prefetch_thread" in died.thread.name else report(died)


class _Client(paramiko.SFTPClient):
    """An SFTP client with the requests that paramiko's public methods do not make as file_etl needs."""

    _request: Callable[..., Any]

    def listing(self, path: bytes) -> list[tuple[str, paramiko.SFTPAttributes]]:
        """Lists a folder's names and attributes. Paramiko's own method fails on a name that is not UTF-8."""
        handle, found = self._request(CMD_OPENDIR, path)[1].get_binary(), []
        with contextlib.suppress(EOFError):  # which is how a listing ends
            while True:
                _, answer = self._request(CMD_READDIR, handle)
                for _ in range(answer.get_int()):
                    name, _long_form = answer.get_binary(), answer.get_binary()
                    attributes = paramiko.SFTPAttributes._from_msg(answer)  # type: ignore[attr-defined]
                    found.append((name.decode(errors="surrogateescape"), attributes))
        self._request(CMD_CLOSE, handle)
        return found

    def create(self, path: bytes, mode: int | None) -> paramiko.SFTPFile:
        """Creates a file with the given permissions, and opens it for writing.

        Paramiko's own method sets no mode, so other users could open the file before its permissions were set.
        """
        attributes = paramiko.SFTPAttributes()
        attributes.st_mode = mode
        flags = SFTP_FLAG_WRITE | SFTP_FLAG_CREATE | SFTP_FLAG_TRUNC
        return paramiko.SFTPFile(self, self._request(CMD_OPEN, path, flags, attributes)[1].get_binary(), "wb")

    def close_written(self, file: paramiko.SFTPFile) -> None:
        """Closes a written file, and raises any failure.

        Paramiko's own method hides a failure, and many servers store the bytes only when the file is closed.
        """
        paramiko.BufferedFile.close(file)
        self._request(CMD_CLOSE, file.handle)


def _trust(client: paramiko.SSHClient, known_hosts: str) -> None:
    """Adds the host keys of a known_hosts file to the client, except for revoked keys.

    Paramiko's own reader fails on a line with a marker. Paramiko cannot check certificates, so their lines are skipped.
    """
    if not os.path.exists(known_hosts):
        return
    with open(known_hosts, encoding="utf-8-sig", errors="replace") as file:
        lines = [words for line in file if len(words := line.split()) > 2]
    revoked = {words[3] for words in lines if words[0] == "@revoked" and len(words) > 3}
    for words in lines:
        if words[0].startswith(("@", "#")) or words[2] in revoked:
            continue
        with contextlib.suppress(paramiko.SSHException, InvalidHostKey, ValueError):
            entry = HostKeyEntry.from_line(" ".join(words))
            for name in entry.hostnames if entry else ():
                client.get_host_keys().add(name, entry.key.get_name(), entry.key)  # type: ignore[union-attr]


class SftpStore(Store):
    def __init__(self, server: str, options: dict[str, Any]) -> None:
        _quiet_paramiko()
        self.server = server
        self._ssh = paramiko.SSHClient()
        with as_os_errors(server):
            self._client = self._connect(dict(options))

    def _connect(self, options: dict[str, Any]) -> _Client:
        known_hosts = options.pop("known_hosts", None) or os.path.expanduser("~/.ssh/known_hosts")
        url = urlsplit(self.server)
        login = {
            "timeout": _TIMEOUT_SECONDS,
            "username": url.username and unquote(url.username),
            "port": url.port or 22,
        }
        _trust(self._ssh, known_hosts)
        try:
            self._ssh.connect(url.hostname or "", **login | options)  # type: ignore[arg-type]
            transport = self._ssh.get_transport()
            assert transport
            channel = transport.open_session()
            channel.settimeout(float((login | options)["timeout"] or _TIMEOUT_SECONDS))
            channel.invoke_subsystem("sftp")
            return _Client(channel)
        except paramiko.SSHException as error:
            self._ssh.close()
            if isinstance(error, paramiko.BadHostKeyException) or "known_hosts" in str(error):
                raise ConnectionError(
                    f"the server's host key is unknown or has changed. Check it with the server's owner, "
                    f"then put it in {known_hosts}, or name another file in storage.known_hosts"
                ) from None
            raise

    def _path(self, location: str) -> bytes:
        return (location.removeprefix(self.server) or "/").encode(errors="surrogateescape")

    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        files, folders = [], []
        with as_os_errors(folder):
            for name, attributes in self._client.listing(self._path(folder)):
                location = f"{folder}/{name}"
                if name in ("", ".", "..") or "/" in name:
                    continue
                if None in (attributes.st_mode, attributes.st_size, attributes.st_mtime):  # a listing may leave any out
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        attributes = self._client.lstat(self._path(location))
                if stat.S_ISDIR(attributes.st_mode or 0):
                    folders.append(location)
                elif _is_file(attributes) and wanted(name):
                    files.append(_entry(location, attributes))
        return files, folders

    def _attributes(self, location: str) -> paramiko.SFTPAttributes:
        """Returns the attributes of a name, without following a link. They are empty if there is no such name."""
        with as_os_errors(location):
            try:
                return self._client.lstat(self._path(location))
            except FileNotFoundError:
                return paramiko.SFTPAttributes()

    def entry(self, location: str) -> Entry | None:
        return _entry(location, attributes) if _is_file(attributes := self._attributes(location)) else None

    def is_link(self, location: str) -> bool:
        return stat.S_ISLNK(self._attributes(location).st_mode or 0)

    @contextlib.contextmanager
    def read(self, location: str) -> Iterator[File]:
        with as_os_errors(location), self._client.open(self._path(location), "rb") as file:
            file.prefetch(max_concurrent_requests=64)
            yield file  # type: ignore[misc]

    @contextlib.contextmanager
    def write(self, location: str, readers: Readers) -> Iterator[File]:
        with as_os_errors(location):
            is_shared = self._make_folder(parent(location)) & stat.S_ISGID and readers.recipients
            mode = None if readers.everyone else 0o640 if is_shared else 0o600
            # Not pipelined: paramiko would then drop the server's answer to a write that failed.
            with self._client.create(self._path(location), mode) as file:
                yield file  # type: ignore[misc]
                self._client.close_written(file)

    def _make_folder(self, folder: str) -> int:
        """Creates a folder and its parents if they are missing, and returns the folder's mode."""
        try:
            return self._client.stat(self._path(folder)).st_mode or 0
        except FileNotFoundError:
            self._make_folder(parent(folder))
            self._client.mkdir(self._path(folder))
            return self._client.stat(self._path(folder)).st_mode or 0

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        paths = self._path(source), self._path(target)
        taken = self.entry(target) is not None
        if taken and not overwrite:
            raise FileExistsError(target)
        with as_os_errors(target):
            if taken:
                with contextlib.suppress(OSError):  # not every server has the rename that overwrites
                    return self._client.posix_rename(*paths)
                self._client.stat(paths[0])  # the old file goes only while the new one is there to take its place
                self._client.remove(paths[1])
            self._client.rename(*paths)

    def remove(self, location: str) -> None:
        with as_os_errors(location), contextlib.suppress(FileNotFoundError):
            self._client.remove(self._path(location))

    def close(self) -> None:
        self._ssh.close()


def _is_file(attributes: paramiko.SFTPAttributes) -> bool:
    return stat.S_ISREG(attributes.st_mode or 0) and attributes.st_size is not None


def _entry(location: str, attributes: paramiko.SFTPAttributes) -> Entry:
    """Builds an Entry from SFTP attributes.

    A file with no modification time is identified by its size alone, and counts as modified just now.
    """
    modified = time.time() if attributes.st_mtime is None else float(attributes.st_mtime)
    version = "" if attributes.st_mtime is None else str(modified)
    return Entry(location, attributes.st_size or 0, modified, None, None, version, attributes.st_uid)
