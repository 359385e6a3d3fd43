"""The config's YAML, with the line of each key.

Every scalar stays text until a model says what it is, so `no` is no boolean and `012345` no number.
"""

import itertools
import math
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from file_etl.config.variables import Expanded, value_of
from file_etl.errors import ConfigError

Place = tuple[str, ...]
Mapping = dict[str, Any]  # keys and values, as they were written
_DEEPEST = 20
_MOST_VALUES = 500_000


def _size(node: yaml.Node, known: dict[int, float]) -> float:
    """Counts a node's values with each alias expanded. A node that contains itself counts as infinite."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        known[id(node)] = math.inf
        parts = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] = 1 + sum(_size(part, known) for part in parts)
    return known[id(node)]


def _is_unclosed(error: Any, text: str) -> bool:
    """Whether the parser stopped within brackets or quotes that were opened on an earlier line, and left open there."""
    opened, stopped = error.context_mark, error.problem_mark
    closing = {"{": "}", "[": "]", '"': '"', "'": "'"}.get(text[opened.index : opened.index + 1])
    if not closing or not re.search("flow|quoted", error.context) or stopped.line == opened.line:
        return False
    rest = text[stopped.index :].partition("\n")[0]
    return closing not in rest or text[opened.index] in text[stopped.index - stopped.column : stopped.index] + rest


class Document:
    """One parsed YAML config file: its keys and values, and the line number of each key."""

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self.lines: dict[Place, int] = {}
        self.mistakes: dict[Place, list[str]] = {}  # by feed or export. A key that has a mistake is left out of `keys`
        try:
            node = yaml.compose(text, yaml.SafeLoader)
            size = _size(node, {}) if node else 0
        except yaml.YAMLError as error:  # its own message quotes the line, which may hold a password
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not YAML")
            if (opened := getattr(error, "context_mark", None)) and _is_unclosed(error, text):
                mark, problem = opened, f"the {text[opened.index]} that opens here is not closed"
            raise ConfigError(
                f"{path.name}{f' line {mark.line + 1}' if mark else ''}: {problem}. "
                "Indent with spaces, and put 'single quotes' round a value that holds a backslash, {braces} or a *."
            ) from None
        except RecursionError:
            raise self.error((), "this is nested too deep.") from None
        if size > _MOST_VALUES:
            raise self.error(
                (), f"with its aliases written out, it has more than the limit of {_MOST_VALUES:,} values."
            )
        self.keys = self.mapping(self._value(node, ()) if node else None, ())

    def mapping(self, value: object, place: Place) -> Mapping:
        """Returns the value as a dict, which is empty for None. Raises ConfigError if the value is not a mapping."""
        if value is not None and not isinstance(value, dict):
            raise self.error(place, "keys and values are needed here.")
        return dict(value or {})

    def error(self, place: Place, message: str) -> ConfigError:
        """Builds a ConfigError that names the file, the line and the key's path.

        The line is that of the key itself, or of the key that it was inherited from, or else of its nearest parent.
        """
        inherited = (*place[:2], *place[4:]), ("defaults", *place[2:]), ("defaults", *place[4:])
        near = [place, *(other for other in inherited if other[-1:] == place[-1:])]
        near += [place[:n] for n in range(len(place) - 1, 0, -1)]
        line = next((f" line {self.lines[other]}" for other in near if other in self.lines), "")
        return ConfigError(f"{self.path.name}{line}{', ' if place else ''}{'.'.join(place)}: {message}")

    def _value(self, node: yaml.Node, place: Place) -> Any:
        """Converts a YAML node to lists, dicts and text, with environment variables expanded."""
        if len(place) > _DEEPEST:
            raise self.error(place[:3], "this is nested too deep.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, str(n))) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._pairs(node, place)
        if node.tag.endswith(":null") and place[-3::2] == ("columns", "else"):
            return "null"  # which is not the same as no else
        if node.tag.endswith(":null") and (not node.value or "nulls" not in place):
            return None
        return Expanded.of(node.value, lambda found: self._variable(found, place))

    def _pairs(self, node: yaml.MappingNode, place: Place) -> Mapping:
        """Converts a YAML mapping to a dict. An error within a feed or export goes to `mistakes`."""
        inherited: Mapping = {}
        pairs: Mapping = {}
        for key_node, value_node in node.value:
            try:
                self._add_pair(key_node, value_node, place, pairs, inherited)
            except ConfigError as error:
                owner = self._owner_of(place, key_node)
                if owner is None:
                    raise
                self.mistakes.setdefault(owner, []).append(str(error))
                if len(place) == 1:
                    pairs.setdefault(owner[1], {})
        if place[-1:] in (("columns",), ("tables",), ("feeds",), ("exports",)):  # where a bare name means something
            pairs = {name: value or {} for name, value in pairs.items()}
        return inherited | {key: value for key, value in pairs.items() if value is not None}

    @staticmethod
    def _owner_of(place: Place, key_node: yaml.Node) -> Place | None:
        """Returns the place of the feed or export that a key belongs to."""
        if place[:1] not in (("feeds",), ("exports",)):
            return None
        if len(place) > 1:
            return place[:2]
        return (*place, key_node.value) if isinstance(key_node.value, str) else None

    def _add_pair(
        self, key_node: yaml.Node, value_node: yaml.Node, place: Place, pairs: Mapping, inherited: Mapping
    ) -> None:
        key = key_node.value
        if not isinstance(key, str):
            raise self.error(place, "put quotes round a value that starts with {.")
        self.lines[*place, key] = key_node.start_mark.line + 1
        value = self._value(value_node, (*place, key))
        last = next(reversed(pairs), "")
        if key == "<<":
            for other in reversed(value if isinstance(value, list) else [value]):
                inherited |= self.mapping(other, place)
        elif value is None and re.fullmatch(r"\d+\s*\)", key) and isinstance(pairs.get(last), str):
            pairs[last] += "," + key  # YAML split {amount: decimal(10,2)} at the comma
        elif value is None and re.search(r":\S", key):
            raise self.error((*place, key.partition(":")[0]), "put a space after the colon.")
        elif key in pairs:
            raise self.error((*place, key), "this key is given twice.")
        else:
            pairs[key] = value

    def _variable(self, found: re.Match[str], place: Place) -> str:
        """Returns an environment variable's value, percent-encoded if it is the password in a URL."""
        if (value := value_of(found)) is None:
            raise self.error(place, f"the environment variable {found[1]} is not set.")
        before, after = found.string[: found.start()], found.string[found.end() :]
        is_url_password = re.search(r"://[^/@]*:$", before) and after.startswith("@")
        return quote(value, safe="") if is_url_password and os.environ.get(found[1]) else value
