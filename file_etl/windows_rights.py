"""File permissions on Windows, where a new file would otherwise be open to all whom its folder lets read."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

EVERYONE = "S-1-1-0"
_ALWAYS = ("S-1-5-18", "S-1-5-32-544")  # the system and the administrators, whom no list keeps out
_ALLOWED = 0
_FOR_FILES, _FOR_FOLDERS, _ONLY_HANDED_DOWN, _INHERITED = 0x01, 0x02, 0x08, 0x10
_READS, _ALL = 0x1 | 0x8000_0000 | 0x1000_0000, 0x1F01FF


class Rule(NamedTuple):
    """An entry of an access control list."""

    kind: int
    flags: int
    mask: int
    account: str  # its SID


def sure_readers(rules: Collection[Rule]) -> frozenset[str]:
    """Returns the accounts that a file's rules let read it. None is sure if a rule denies that to anyone."""
    reading = [rule for rule in rules if rule.mask & _READS and not rule.flags & _ONLY_HANDED_DOWN]
    return frozenset(rule.account for rule in reading if all(own.kind == _ALLOWED for own in reading))


def rules_for_copy(of_folder: Iterable[Rule], readers: Collection[str], hands_down: bool, user: str) -> list[Rule]:
    """Returns the rules that a folder gives its files, less those that would let others than `readers` in.

    A folder that `hands_down` keeps the rules that were set on itself.
    """

    def is_kept(rule: Rule) -> bool:
        is_chosen = hands_down and not rule.flags & _INHERITED
        return rule.kind != _ALLOWED or is_chosen or rule.account in (*readers, *_ALWAYS) or EVERYONE in readers

    kept = [rule._replace(flags=0) for rule in of_folder if rule.flags & _FOR_FILES and is_kept(rule)]
    return sorted([*kept, Rule(_ALLOWED, 0, _ALL, user)], key=lambda rule: rule.kind == _ALLOWED)  # denials go first


if sys.platform == "win32":
    import msvcrt

    import pywintypes
    import win32api
    import win32file
    import win32security as security

    def rules_of(path: str) -> list[Rule]:
        acl = security.GetFileSecurity(path, security.DACL_SECURITY_INFORMATION).GetSecurityDescriptorDacl()
        if acl is None:  # as on a disk that has no permissions
            return [Rule(_ALLOWED, _FOR_FILES, _ALL, EVERYONE)]
        entries = map(acl.GetAce, range(acl.GetAceCount()))
        return [Rule(*own[0], own[1], security.ConvertSidToStringSid(own[-1])) for own in entries]

    def readers_of(path: str) -> frozenset[str]:
        """A share has a list of its own, which cannot be seen from here. So a file on one has no sure reader."""
        with contextlib.suppress(pywintypes.error):
            if not os.path.realpath(path).startswith("\\\\"):
                return sure_readers(rules_of(path))
        return frozenset()

    def create(path: str, readers: Collection[str], hands_down: bool) -> int:
        """Creates a file that has its rules from the start, and returns its descriptor."""
        try:
            attributes = _attributes(os.path.dirname(path), readers, hands_down, 0)
            sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
            handle = win32file.CreateFile(
                path, win32file.GENERIC_WRITE, sharing, attributes, win32file.CREATE_NEW, 0, None
            )
        except pywintypes.error as error:
            raise OSError(0, error.strerror, path, error.winerror) from None
        return msvcrt.open_osfhandle(handle.Detach(), os.O_WRONLY)

    def make_private_folder(path: str) -> None:
        """Makes a folder for this user, and for those to whom its parent's own rules give rights."""
        try:
            win32file.CreateDirectory(path, _attributes(os.path.dirname(path), (), True, _FOR_FILES | _FOR_FOLDERS))
        except pywintypes.error as error:
            raise OSError(0, error.strerror, path, error.winerror) from None

    def _attributes(folder: str, readers: Collection[str], hands_down: bool, flags: int) -> Any:
        token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
        user = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
        acl, attributes = security.ACL(), security.SECURITY_ATTRIBUTES()
        for rule in rules_for_copy(rules_of(folder), readers, hands_down, user):
            add = acl.AddAccessAllowedAceEx if rule.kind == _ALLOWED else acl.AddAccessDeniedAceEx
            add(security.ACL_REVISION, flags, rule.mask, security.ConvertStringSidToSid(rule.account))
        attributes.bInheritHandle = False
        attributes.SECURITY_DESCRIPTOR.SetSecurityDescriptorDacl(True, acl, False)
        attributes.SECURITY_DESCRIPTOR.SetSecurityDescriptorControl(
            security.SE_DACL_PROTECTED, security.SE_DACL_PROTECTED
        )
        return attributes
