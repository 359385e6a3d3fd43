"""Reads a manifest: a text that lists a batch's files, and may state each one's row count, sums and checksum."""

import re
from typing import NamedTuple

from file_etl.config.patterns import plain
from file_etl.errors import BadFile, private, quoted
from file_etl.reading import text
from file_etl.reading.expressions import Expression
from file_etl.storage.store import File

MAX_FILES = 10_000
_LONGEST_BYTES = 4 << 20


class Listed(NamedTuple):
    """One file of a manifest."""

    path: str  # below the manifest's folder, with forward slashes
    stated: dict[str, str]  # by the expression's other groups


def listed_in(file: File, own_name: str, expression: str) -> list[Listed]:
    """Returns the files that a manifest lists, apart from itself. Raises BadFile."""
    content = text.start_of(file, "utf-8", _LONGEST_BYTES)
    if file.read(1):
        raise BadFile(f"it is longer than a manifest's limit of {_LONGEST_BYTES >> 20} MB.")
    line_form, listed = Expression("manifest", expression), dict[str, Listed]()
    for number, line in enumerate((own.strip("\x1a").strip() for own in content.splitlines()), 1):
        if not line:
            continue
        if not (match := line_form.fullmatch(line)):
            raise BadFile(f"line {number}: {quoted(private(line))} does not match manifest, which must cover the line.")
        stated = {group: value for group, value in match.groupdict().items() if value is not None}
        if "name" not in stated:  # as for a heading that the expression allows
            continue
        path = _path(stated.pop("name").strip(), number)
        if path in listed:
            raise BadFile(f"line {number}: {quoted(path)} is listed twice.")
        if plain(path) != plain(own_name):
            listed[path] = Listed(path, stated)
    if not listed:
        raise BadFile("it lists no file.")
    if len(listed) > MAX_FILES:
        raise BadFile(f"it lists {len(listed):,} files, and the limit is {MAX_FILES:,}.")
    return list(listed.values())


def _path(name: str, line: int) -> str:
    path = name.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or re.match(r"/|[A-Za-z]:", path):
        raise BadFile(f"line {line}: {quoted(name)} leads out of the manifest's folder.")
    if not parts or "\0" in path:
        raise BadFile(f"line {line}: {quoted(name)} is not a file's name.")
    return "/".join(parts)
