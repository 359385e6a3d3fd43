"""What file_etl needs of a place that holds files, and how a local disk or a mounted share provides it.

A location is an absolute path with forward slashes, or a URL without its password.
"""

import contextlib
import hashlib
import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

BLOCK = 1 << 20
File = IO[bytes]


class Entry(NamedTuple):
    location: str
    size: int
    modified: float
    created: float | None  # None where the system doesn't say
    changed: float | None  # when anything last happened to the file, by a clock that no sender can set
    version: str  # differs after a write that keeps the size, and survives a rename
    owner: int | None = None

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def signature(self) -> str:
        """Stays the same while nothing touches the file."""
        return f"{self.size}:{self.version}@{self.changed}"


def is_url(location: str) -> bool:
    return "://" in location


def parent(location: str) -> str:
    return location.rpartition("/")[0]


def is_below(location: str, folder: str) -> bool:
    return (os.path.normcase(location + "/")).startswith(os.path.normcase(folder.rstrip("/") + "/"))


def copy(source: File, target: File | None = None) -> tuple[str, int]:
    """Reads the source to its end, into the target if there is one. Returns its SHA-256 and size."""
    digest, size = hashlib.sha256(), 0
    while block := source.read(BLOCK):
        digest.update(block)
        size += len(block)
        if target is not None:
            target.write(block)
    return digest.hexdigest(), size


class Store(ABC):
    """Every failure is an OSError."""

    renames_in_place = True  # False where a rename is a copy, and so cannot claim a file

    @abstractmethod
    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        """The plain files whose names are wanted, and the subfolders. Links are in neither."""

    @abstractmethod
    def entry(self, location: str) -> Entry | None:
        """The plain file there, if any."""

    @abstractmethod
    def read(self, location: str) -> contextlib.AbstractContextManager[File]: ...

    @abstractmethod
    def write(self, location: str) -> contextlib.AbstractContextManager[File]:
        """Makes the folders needed. The bytes are durable when the block ends."""

    @abstractmethod
    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        """Raises FileExistsError rather than overwrite unasked."""

    @abstractmethod
    def remove(self, location: str) -> None:
        """A file that is already gone is no error."""

    def sync(self, folder: str) -> None:  # noqa: B027
        """Makes the names in a folder outlast a power cut, where that takes a call."""

    def being_written(self, entries: list[Entry]) -> set[str]:
        """The locations that some process holds open for writing, as far as the system can tell."""
        return set()

    def close(self) -> None:  # noqa: B027
        """Ends the connection, if there is one."""

    def taken(self, location: str) -> bool:
        return self.entry(location) is not None

    def checksum(self, location: str) -> str | None:
        if self.entry(location) is None:
            return None
        with self.read(location) as file:
            return copy(file)[0]

    def walk(
        self,
        folder: str,
        wanted: Callable[[str], object],
        descend: Callable[[str], bool],
        on_error: Callable[[str, OSError], None],
    ) -> Iterator[Entry]:
        """The wanted files in and below a folder. A subfolder that cannot be read is passed to `on_error`."""
        folders = [folder]
        while folders:
            current = folders.pop()
            try:
                files, below = self.children(current, wanted)
            except OSError as error:
                if current == folder:
                    raise
                on_error(current, error)
                continue
            yield from files
            folders += filter(descend, below)


def _entry(location: str, status: os.stat_result) -> Entry:
    if sys.platform == "win32":  # there st_ctime is the creation time, and nothing records other changes
        created, changed = status.st_ctime, max(status.st_ctime, status.st_mtime)
    else:
        created, changed = getattr(status, "st_birthtime", None), status.st_ctime
    return Entry(location, status.st_size, status.st_mtime, created, changed, str(status.st_mtime_ns), status.st_uid)


def _is_link(status: os.stat_result) -> bool:
    junction = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT, which only Windows reports
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == junction


class LocalStore(Store):
    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        files, folders = [], []
        with os.scandir(folder + "/") as listing:
            for item in listing:
                location = f"{folder}/{item.name}"
                try:
                    if item.is_dir(follow_symlinks=False):
                        if not _is_link(item.stat(follow_symlinks=False)):
                            folders.append(location)
                    elif item.is_file(follow_symlinks=False) and wanted(item.name):
                        # Windows lists stale sizes and times for a file that is open, so ask for each file.
                        files.append(_entry(location, os.lstat(location)))
                except FileNotFoundError:
                    continue
        return files, folders

    def entry(self, location: str) -> Entry | None:
        try:
            status = os.lstat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _entry(location, status) if stat.S_ISREG(status.st_mode) else None

    def taken(self, location: str) -> bool:
        return os.path.lexists(location)

    def read(self, location: str) -> File:
        return open(location, "rb")

    @contextlib.contextmanager
    def write(self, location: str) -> Iterator[File]:
        self._make_folder(parent(location))
        with open(location, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder + "/") and parent(folder) != folder:
            self._make_folder(parent(folder))
            os.makedirs(folder, exist_ok=True)
            self.sync(parent(folder))

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        if overwrite:
            os.replace(source, target)
            return
        if sys.platform != "win32":  # there a rename never overwrites; here only a hard link is sure not to
            try:
                os.link(source, target)
            except OSError:  # the name is taken, or this file system has no hard links
                if os.path.lexists(target) and not os.path.samestat(os.lstat(source), os.lstat(target)):
                    raise FileExistsError(target) from None
            if os.path.lexists(target) and os.path.samestat(os.lstat(source), os.lstat(target)):
                os.unlink(source)
                return
        os.rename(source, target)

    def remove(self, location: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(location)

    def sync(self, folder: str) -> None:
        if sys.platform != "win32":  # NTFS journals names itself, and cannot open a folder
            descriptor = os.open(folder + "/", os.O_RDONLY)
            try:
                with contextlib.suppress(OSError):  # some network file systems refuse; they sync names themselves
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def being_written(self, entries: list[Entry]) -> set[str]:
        if not entries:
            return set()
        if sys.platform == "win32":
            return {entry.location for entry in entries if _is_shared(entry.location)}
        import psutil

        written = {
            file.path
            for process in psutil.process_iter(["open_files"])
            for file in process.info["open_files"] or ()
            if getattr(file, "mode", "r") != "r"
        }
        return {entry.location for entry in entries if os.path.realpath(entry.location) in written}


def _is_shared(location: str) -> bool:
    """Windows refuses to rename a file that another process has open."""
    try:
        os.rename(location, location)
    except OSError as error:
        return getattr(error, "winerror", 0) == 32  # ERROR_SHARING_VIOLATION
    return False


def owner_name(entry: Entry) -> str | None:
    if sys.platform == "win32" and not is_url(entry.location):
        import win32security  # of pywin32, which Dagster requires on Windows

        with contextlib.suppress(win32security.error):
            security = win32security.GetFileSecurity(entry.location, win32security.OWNER_SECURITY_INFORMATION)
            name, domain, _ = win32security.LookupAccountSid(None, security.GetSecurityDescriptorOwner())
            return f"{domain}\\{name}"
    elif entry.owner is not None and not is_url(entry.location):
        import pwd

        with contextlib.suppress(KeyError):
            return pwd.getpwuid(entry.owner).pw_name
    return None if entry.owner is None else str(entry.owner)
