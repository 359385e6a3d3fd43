"""What file_etl needs of a place that holds files."""

import contextlib
import errno
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from file_etl.config.locations import base_name
from file_etl.errors import NO_ROOM
from file_etl.storage.rights import NOBODY, Readers

BLOCK = 1 << 20
File = IO[bytes]


class Entry(NamedTuple):
    """A file's location and metadata, as a store reports them."""

    location: str
    size: int
    modified: float
    created: float | None  # None where the system doesn't say
    changed: float | None  # when anything last happened to the file, by a clock that no sender can set
    version: str  # differs after a write that keeps the size, and survives a rename
    owner: int | None = None
    etag: str = ""  # of an object in a bucket

    @property
    def name(self) -> str:
        return base_name(self.location)

    @property
    def signature(self) -> str:
        """A text made of the file's size, version and change time. It stays the same while the file is untouched."""
        return f"{self.size}:{self.version}@{self.changed}"

    @property
    def has_coarse_signature(self) -> bool:
        """Whether the signature would miss a write that keeps the size and falls in the same second as the last."""
        return self.changed is None and not self.etag


def copy(source: File, target: File | None = None) -> tuple[str, int]:
    """Reads the source to its end, into the target if there is one. Returns its SHA-256 and size."""
    digest, size = hashlib.sha256(), 0
    while block := source.read(BLOCK):
        digest.update(block)
        size += len(block)
        if target is not None:
            target.write(block)
    return digest.hexdigest(), size


class Checksumming(io.RawIOBase, IO[bytes]):
    """Passes writes on to another file, and keeps their SHA-256 and size. It cannot seek."""

    def __init__(self, target: File) -> None:
        self._target = target
        self._digest = hashlib.sha256()
        self.size = 0

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        data = bytes(data)
        self._digest.update(data)
        self._target.write(data)
        self.size += len(data)
        return len(data)


@contextlib.contextmanager
def as_os_errors(location: str) -> Iterator[None]:
    """Converts a back end's own exceptions to an OSError that names the location, so all are handled alike."""
    try:
        yield
    except ImportError:
        raise
    except OSError as error:
        if error.filename or error.errno in NO_ROOM:  # a server never reports these, so it is our own disk
            raise
        kind = type(error) if type(error).__module__ == "builtins" else OSError
        raise kind(error.errno, error.strerror or str(error) or kind.__name__, location) from None
    except Exception as error:
        raise OSError(errno.EIO, str(error) or type(error).__name__, location) from None


class Store(ABC):
    """A place that holds files, such as a disk, an SFTP server or a bucket. Every failure is an OSError."""

    renames_in_place = True  # False where a rename is a copy, and so cannot claim a file

    @abstractmethod
    def children(self, folder: str, wanted: Callable[[str], object]) -> tuple[list[Entry], list[str]]:
        """Returns a folder's regular files whose names are wanted, and its subfolders. Links are left out."""

    @abstractmethod
    def entry(self, location: str) -> Entry | None:
        """Returns the regular file at a location, or None if there is none."""

    @abstractmethod
    def read(self, location: str) -> contextlib.AbstractContextManager[File]: ...

    @abstractmethod
    def write(self, location: str, readers: Readers) -> contextlib.AbstractContextManager[File]:
        """Opens a file for writing, and creates any missing folders. The bytes are durable when the block ends."""

    @abstractmethod
    def rename(self, source: str, target: str, overwrite: bool = False) -> None:
        """Renames a file. Raises FileExistsError if the target exists and `overwrite` is not set."""

    @abstractmethod
    def remove(self, location: str) -> None:
        """Deletes a file. A file that is already gone is not an error."""

    def readers(self, location: str) -> Readers:
        """Returns who may read a file. On a server that is nobody, as its users are not this machine's."""
        return NOBODY

    def readers_in(self, folder: str, copy: str) -> Readers:
        """Returns who can reach the files in a folder, as far as that limits who may read a copy at `copy`."""
        return NOBODY

    def remove_unchanged(self, entry: Entry) -> None:
        """Deletes a file. A store that can delete conditionally leaves the file alone if it has been replaced."""
        self.remove(entry.location)

    def sync(self, folder: str) -> None:
        """Flushes a folder's entries to disk so that they survive a power cut, if the store needs that."""

    def being_written(self, entries: list[Entry]) -> set[str]:
        """Returns the locations that some process has open for writing, as far as the system can tell."""
        return set()

    def close(self) -> None:
        """Ends the connection, if there is one."""

    def is_link(self, location: str) -> bool:
        return False

    def taken(self, location: str) -> bool:
        """Whether a location's name is already in use."""
        return self.entry(location) is not None

    def checksum(self, location: str) -> str | None:
        """Returns a file's SHA-256, or None if there is no such file."""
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
        on_unwanted: Callable[[str], None] | None = None,
    ) -> Iterator[Entry]:
        """Yields the wanted files in and below a folder. A subfolder that cannot be read is passed to `on_error`."""
        folders = [folder]

        def sorting(name: str) -> bool:
            if not (is_wanted := bool(wanted(name))) and on_unwanted:
                on_unwanted(f"{current}/{name}")
            return is_wanted

        while folders:
            current = folders.pop()
            try:
                files, below = self.children(current, sorting if on_unwanted else wanted)
            except OSError as error:
                if current == folder:
                    raise
                on_error(current, error)
                continue
            yield from files
            folders += filter(descend, below)
