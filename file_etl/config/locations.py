"""Where a file or folder is. A location is an absolute path with forward slashes, or a URL without its password."""

import os


def is_url(location: str) -> bool:
    return "://" in location


def server_of(location: str) -> str:
    """`sftp://user@host` of a URL, and nothing of a path."""
    return "/".join(location.split("/")[:3]) if is_url(location) else ""


def parent(location: str) -> str:
    return location.rpartition("/")[0]


def base_name(location: str) -> str:
    return location.rpartition("/")[2]


def is_below(location: str, folder: str) -> bool:
    return os.path.normcase(location + "/").startswith(os.path.normcase(folder.rstrip("/") + "/"))


def real_folder(folder: str) -> str:
    """The folder with its links and `..` followed, where that can be known."""
    if is_url(folder):
        return folder
    return os.path.realpath(folder + "/").replace(os.sep, "/").rstrip("/")


def resolve(text: str, root: str) -> str:
    """The location of a path as a person wrote it: with either slash, perhaps `..` or `~`, and relative to the root."""
    if is_url(text):
        return text
    path = os.path.expanduser(text.replace("\\", "/"))
    return os.path.normpath(os.path.join(root + "/", path)).replace(os.sep, "/")
