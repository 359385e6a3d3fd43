"""Where a file or folder is. A location is an absolute path with forward slashes, or a URL without its password."""

import os
import re
from urllib.parse import unquote


def is_url(location: str) -> bool:
    return "://" in location


def server_of(location: str) -> str:
    """Returns a URL's server part, such as `sftp://user@host`, or "" for a local path."""
    return "/".join(location.split("/")[:3]) if is_url(location) else ""


def parent(location: str) -> str:
    return location.rpartition("/")[0]


def base_name(location: str) -> str:
    return location.rpartition("/")[2]


def is_below(location: str, folder: str) -> bool:
    """Whether a location is the folder itself, or lies within it."""
    return os.path.normcase(location + "/").startswith(os.path.normcase(folder.rstrip("/") + "/"))


def real_folder(folder: str) -> str:
    """Returns a local folder's path with links and `..` resolved. A URL is returned unchanged."""
    if is_url(folder):
        return folder
    return os.path.realpath(folder + "/").replace(os.sep, "/").rstrip("/")


def without_file_scheme(text: str) -> str:
    """Converts a file:// URL to a path, and returns any other text unchanged.

    A URL with a host becomes a network share. Text in {braces} is a pattern or template, so it is not decoded.
    """
    if not (found := re.fullmatch(r"(?is)file://(?:localhost(?=/))?(.*)", text)):
        return text
    path = re.sub(r"\{[^{}]*\}|((?:%[0-9a-fA-F]{2})+)", lambda part: unquote(part[0]) if part[1] else part[0], found[1])
    if re.match(r"/?[A-Za-z]:[/\\]", path):
        return path.removeprefix("/")
    return path if path.startswith("/") else f"//{path}"


def resolve(text: str, root: str) -> str:
    """Turns a user's path into a location. The path may use either slash, `..` or `~`, or be relative to `root`."""
    text = without_file_scheme(text)
    if is_url(text):
        return text
    path = os.path.expanduser(text.replace("\\", "/"))
    return os.path.normpath(os.path.join(root + "/", path)).replace(os.sep, "/")
