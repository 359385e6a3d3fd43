"""JSON values as fields. Numbers keep their digits, and what is not taken apart becomes JSON text."""

import json
from collections.abc import Callable, Collection
from typing import Any

from file_etl.reading.formats.documents import Fields, ancestors, put


class Number(str):
    """A JSON number, kept as the text that the file has."""


class Pairs(list[tuple[str, Any]]):
    """A JSON object as a list of keys and values, so that a repeated key is not lost."""


class Flattener:
    """Flattens JSON objects into fields that are named by their paths.

    `paths` are the paths that columns ask for. `opens` says which other nested objects are flattened too.
    """

    def __init__(self, paths: Collection[str], point: str, opens: Callable[[str], bool]) -> None:
        self.leading = ancestors(paths)
        self.point = point
        self.opens = opens
        self.not_text: set[str] = set()

    def fields(self, record: Pairs) -> Fields:
        """Returns a record's fields. Raises ValueError if an object repeats a key."""
        fields: Fields = {}
        self._add_pairs(fields, "", record)
        return fields

    def _add_pairs(self, fields: Fields, prefix: str, pairs: Pairs) -> None:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        for key, value in pairs:
            if type(value) is str and not prefix and key not in fields:  # the usual case, which must be quick
                fields[key] = value
            else:
                self.add(fields, prefix + key, value)

    def add(self, fields: Fields, path: str, value: Any) -> None:
        kind = type(value)
        if kind is str or value is None:
            put(fields, path, value)
        elif kind is Pairs and (path in self.leading or self.opens(path)):
            self._add_pairs(fields, f"{path}/", value)
        elif kind is list and path in self.leading:
            for item in value:
                self.add(fields, path, item)
        else:
            self.not_text.add(path)
            put(fields, path, value.replace(".", self.point) if kind is Number else as_json(value))


def as_json(value: Any) -> str:
    if isinstance(value, Pairs):
        return "{" + ", ".join(f"{as_json(key)}: {as_json(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
