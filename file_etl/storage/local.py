"""A local disk, or a mounted share."""

import contextlib
import ctypes
import os
import stat
import sys
from collections.abc import Callable, Iterator

import psutil

from file_etl.config.locations import is_url, parent
from file_etl.errors import NO_ROOM
from file_etl.storage import rights
from file_etl.storage.store import Entry, File, Store

if sys.platform == "win32":
    import win32security  # of pywin32, which Dagster requires on Windows
else:
    import pwd

_AT_FDCWD, _NOREPLACE = -100, 1


def _entry(location: str, status: os.stat_result) -> Entry:
    if sys.platform == "win32":  # before Python 3.12, st_ctime is the creation time. Nothing records other changes
        created = getattr(status, "st_birthtime", status.st_ctime)
        changed = max(created, status.st_mtime)
    else:
        created, changed = getattr(status, "st_birthtime", None), status.st_ctime
    return Entry(location, status.st_size, status.st_mtime, created, changed, str(status.st_mtime_ns), status.st_uid)


@contextlib.contextmanager
def _naming(location: str) -> Iterator[None]:
    """Adds the location to an out-of-space error, as the system does not say which file a write failed on."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            error.filename = error.filename or location
        raise


def _is_link(status: os.stat_result) -> bool:
    junction = 0xA0000003  # IO_REPARSE_TAG_MOUNT_POINT, which only Windows reports
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == junction


def _renamed_unless_taken(source: str, target: str) -> bool:
    """Renames a file in one step that overwrites nothing, which Linux can do on most disks. Returns whether it did."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return (
        rename is not None and rename(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), _NOREPLACE) == 0
    )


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

    def is_link(self, location: str) -> bool:
        try:
            return _is_link(os.lstat(location))
        except OSError:  # such as for a name that is too long
            return False

    def taken(self, location: str) -> bool:
        return os.path.lexists(location)

    def read(self, location: str) -> File:
        return open(location, "rb")

    @contextlib.contextmanager
    def write(self, location: str, readers: rights.Readers) -> Iterator[File]:
        self._make_folder(parent(location))
        if os.path.lexists(location):  # left by a kill
            self.remove(location)
        with _naming(location), open(rights.create(location, readers), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def readers(self, location: str) -> rights.Readers:
        return rights.readers_of_file(location)

    def readers_in(self, folder: str, copy: str) -> rights.Readers:
        return rights.readers_in_folder(folder, "/" if is_url(copy) else copy)

    def _make_folder(self, folder: str) -> None:
        if not os.path.isdir(folder + "/") and parent(folder) != folder:
            self._make_folder(parent(folder))
            os.makedirs(folder, exist_ok=True)
            self.sync(parent(folder))

    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        if overwrite:
            os.replace(source, target)
            return
        if _renamed_unless_taken(source, target):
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
            if sys.platform == "win32" and not os.access(location, os.W_OK):  # it deletes no read-only file
                os.chmod(location, stat.S_IWRITE)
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
        written = {
            file.path
            for process in psutil.process_iter(["open_files"])
            for file in process.info["open_files"] or ()
            if getattr(file, "mode", "r") != "r"
        }
        return {entry.location for entry in entries if os.path.realpath(entry.location) in written}


def _is_shared(location: str) -> bool:
    """Whether another process has the file open. Windows refuses to rename such a file."""
    try:
        os.rename(location, location)
    except OSError as error:
        return getattr(error, "winerror", 0) == 32  # ERROR_SHARING_VIOLATION
    return False


def owner_name(entry: Entry) -> str | None:
    if sys.platform == "win32" and not is_url(entry.location):
        with contextlib.suppress(win32security.error):
            security = win32security.GetFileSecurity(entry.location, win32security.OWNER_SECURITY_INFORMATION)
            name, domain, _ = win32security.LookupAccountSid(None, security.GetSecurityDescriptorOwner())
            return f"{domain}\\{name}"
    elif entry.owner is not None and not is_url(entry.location):
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(entry.owner).pw_name
    return None if entry.owner is None else str(entry.owner)
