"""File permissions for copies. Nobody may read a copy who could not read its source."""

import contextlib
import os
import stat
import struct
import sys
from typing import NamedTuple

from file_etl import windows_rights as windows

_ACCESS_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
_ACL_OWNER = 0x01
_READ, _SEARCH = 4, 1


class Readers(NamedTuple):
    """The users who may read a file, apart from the user that file_etl runs as."""

    everyone: bool = False
    group: int | None = None
    accounts: frozenset[str] = frozenset()  # on Windows, which has no group of a file
    recipients: bool = False  # those to whom an outgoing folder hands rights down, by setgid or a default ACL

    def __and__(self, other: "Readers") -> "Readers":
        if self.everyone or other.everyone:
            return other if self.everyone else self
        return self._replace(accounts=self.accounts & other.accounts) if self.group == other.group else NOBODY

    @property
    def outgoing(self) -> "Readers":
        """These readers, plus the users to whom an outgoing folder hands down rights."""
        return self._replace(recipients=True)


NOBODY, EVERYONE = Readers(), Readers(everyone=True)


def readers_of_file(path: str) -> Readers:
    if sys.platform == "win32":
        return Readers(accounts=windows.readers_of(path))
    return _allowed(path, _READ)


def readers_in_folder(folder: str, copy: str) -> Readers:
    """Returns who can reach a folder. Folders that also contain `copy` are skipped, as they guard both alike."""
    if sys.platform == "win32":  # where a folder does not guard the files in it
        return EVERYONE
    readers, real_copy = EVERYONE, os.path.realpath(copy)
    path = os.path.realpath(folder + "/")
    while not real_copy.startswith(path.rstrip(os.sep) + os.sep) and os.path.dirname(path) != path:
        with contextlib.suppress(FileNotFoundError):
            readers &= _allowed(path, _SEARCH)
        path = os.path.dirname(path)
    return readers


def _allowed(path: str, right: int) -> Readers:
    """Returns who is sure to have a permission on a path.

    The answer is NOBODY if the group, or anyone whom an ACL names, lacks the permission.
    """
    status = os.stat(path)
    entries = struct.iter_unpack("<HHI", _acl(path, _ACCESS_ACL)[4:])
    named = [rights for tag, rights, _ in list(entries)[:-1] if tag != _ACL_OWNER]  # the last is for all others
    if not all(rights & right for rights in (status.st_mode >> 3, *named)):
        return NOBODY
    return EVERYONE if status.st_mode & right else Readers(group=status.st_gid)


def _acl(path: str | int, name: str) -> bytes:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # it has none
            return os.getxattr(path, name)
    return b""


def create(path: str, readers: Readers) -> int:
    """Creates a file that only `readers` can ever read, and returns its descriptor. The umask may restrict it more."""
    if sys.platform == "win32":
        return windows.create(path, [windows.EVERYONE] if readers.everyone else readers.accounts, readers.recipients)
    folder = os.path.dirname(path)
    hands_down = readers.recipients and (os.stat(folder).st_mode & stat.S_ISGID or _acl(folder, _DEFAULT_ACL))
    permissions = 0o644 if readers.everyone else 0o640 if hands_down else 0o600
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
    if permissions == 0o600 and readers.group is not None:
        with contextlib.suppress(OSError):  # this user is not in that group, so the copy stays closed to it
            os.fchown(descriptor, -1, readers.group)
            if sys.platform == "linux" and _acl(descriptor, _ACCESS_ACL):
                os.removexattr(descriptor, _ACCESS_ACL)
            os.fchmod(descriptor, 0o640)
    return descriptor
