"""Writes keys as a person would: few quotes, a column on a line, and comments at their places."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from file_etl.errors import shortened

Keys = dict[Any, Any]
_WIDTH = 112
_ONE_A_LINE = ("columns", "tables", "reject_when")


class Comment(str):
    """A dict key that is written as a YAML comment at that place. Its value is not used."""


class Caution(Comment):
    """A comment that the command also prints."""


class Check(Caution):
    """A caution about which lines are rows. Its feed is not enabled."""


def cautions(keys: Keys) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(key, Caution):
            yield key
        elif isinstance(value, dict):
            yield from cautions(value)


def comments(*texts: str) -> Keys:
    return dict.fromkeys(map(Comment, texts))


def scalar(value: object, in_braces: bool = False) -> str:
    """Returns a value as a YAML scalar, without quotes where any YAML reader would read the same text.

    `${NAME}` is escaped, as a config would read it as a variable.
    """
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    value = re.sub(r"\$(?=\{\w+(?::-[^}]*)?\})", "${DOLLAR_SIGN:-$}", value)
    if _is_plain(value, in_braces):
        return value
    if value.isprintable() and ("\\" in value or '"' in value):
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _is_plain(text: str, in_braces: bool) -> bool:
    if re.fullmatch(r"decimal\(\d+,\d+\)|[1-9]\d*(-\d*)?|\d+%", text):  # which a config reads as they are written
        return True
    signs = r"[\w ./*()<>=+|'-]" if in_braces else r"[\w ./*()<>=+|',-]"
    return bool(re.fullmatch(rf"[^\W\d]{signs}*(?<! )", text)) and yaml.safe_load(text) == text


def comment_lines(text: str) -> list[str]:
    return [
        f"# {line}"
        for line in textwrap.wrap(
            shortened(" ".join(text.split()), 600), _WIDTH - 8, break_long_words=False, break_on_hyphens=False
        )
    ]


def in_braces(value: Any) -> str:
    """Returns a value as YAML in flow style, on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{scalar(key, True)}: {in_braces(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(in_braces, value)) + "]"
    return scalar(value, True)


def lines_of(keys: Keys, room: int = _WIDTH) -> Iterator[str]:
    """Yields the keys as lines of YAML. A simple list or mapping takes one line if it fits in `room` columns."""
    for key, value in keys.items():
        if isinstance(key, Comment):
            yield from comment_lines(key)
        elif not isinstance(value, dict | list):
            yield f"{scalar(key)}: {scalar(value)}"
        elif key not in _ONE_A_LINE and _is_simple(value) and len(line := f"{scalar(key)}: {in_braces(value)}") <= room:
            yield line
        else:
            yield f"{scalar(key)}:"
            inner = lines_of(value, room - 2) if isinstance(value, dict) else (f"- {scalar(own)}" for own in value)
            yield from (f"  {line}" for line in inner)


def _is_simple(value: Keys | list[Any]) -> bool:
    """Returns whether a list or mapping has no comment, and no key that must be written in block style."""
    return not any(isinstance(key, Comment) or key in _ONE_A_LINE for key in value)
