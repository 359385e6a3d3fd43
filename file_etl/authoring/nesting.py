"""Guesses which lists of a JSON or XML document are tables, and what ties each to its parent."""

import re

from file_etl.config.columns import NAME_BYTES, column_names, snake_case
from file_etl.config.table_keys import steps_of
from file_etl.reading.formats.documents import ancestors
from file_etl.reading.formats.outline import Outline

# ISO 20022 repeats these, even if a sample has only one.
_ALWAYS_LISTS = ("Ntry", "CdtTrfTxInf", "DrctDbtTxInf")
_KEY = re.compile(r"(^|_)(id|key|no|nr|num|number|ref|reference|code)$")
_MOST_TABLES = 40


def record_paths(outline: Outline, is_xml: bool) -> list[str]:
    """Returns the paths of the lists that become tables, parents before children. The root is `.`."""
    paths = [path for path in outline.counts if path in outline.lists or path.rpartition("/")[2] in _ALWAYS_LISTS]
    if not paths and is_xml:  # the sample has one record, which is probably all that the root holds
        children = [path for path in outline.counts if path and "/" not in path]
        paths = children if len(children) == 1 and outline.root_fields == 1 else []
    outermost_first = sorted(paths, key=lambda path: len(steps_of(path)))
    return [path or "." for path in outermost_first[:_MOST_TABLES]] or ["."]


def with_ancestors(lists: list[str], outline: Outline) -> list[str]:
    """Adds the elements above the lists that occur once and have values of their own. Parents come first."""
    known = {"/".join(steps_of(path)) for path in lists}
    above = {"", *ancestors(known)}

    def owner(value: str) -> str:
        return max(({value, "", *ancestors([value])} & (known | above)), key=len)

    single = {owner(value) for value in outline.values} - known
    return sorted([*lists, *(path or "." for path in sorted(single))], key=lambda path: len(steps_of(path)))


def parent_of(path: str, paths: list[str]) -> str | None:
    steps = steps_of(path)
    above = [other for other in paths if other != path and steps[: len(steps_of(other))] == steps_of(other)]
    return above[-1] if above else None


def key_of(headers: dict[str, str]) -> str | None:
    """Returns the column that is named like the identifier of a table's records, or None."""
    own = [name for name, header in headers.items() if not header.startswith("../")]
    keys = sorted(filter(_KEY.search, own), key=lambda name: (headers[name].count("/"), name != "id"))
    return next(iter(keys), None)


def names_for(paths: list[str]) -> list[str]:
    """Returns a column name for each path. A path that is too long loses its first steps, as the last say most."""

    def fitted(path: str) -> str:
        while len(snake_case(path).encode()) > NAME_BYTES - 5 and "/" in path:
            path = path.partition("/")[2]
        return path

    return column_names(map(fitted, paths))
