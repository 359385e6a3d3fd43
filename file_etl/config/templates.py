"""Templates for the names of archived copies, staged copies and markers."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from string import Formatter

FIELDS = ("name", "stem", "ext", "feed", "id", "run_id", "date", "now")
_SEGMENT_BYTES = 255
_UNSAFE = re.compile(r"[/\\\x00-\x1f\ud800-\udfff" + ('<>:"|?*]' if sys.platform == "win32" else "]"))


def split_name(name: str) -> tuple[str, str]:
    """Splits a file name into its stem and its extension, which starts at the last dot."""
    stem, dot, ext = name.rpartition(".")
    return (stem, dot + ext) if stem else (name, "")


def fitted(name: str, suffix: str = "") -> str:
    """Returns the name with a suffix before its extension, shortened if a file system would refuse its length."""
    stem, ext = split_name(name)
    if len(ext) > 20:
        stem, ext = name, ""
    while len(f"{stem}{suffix}{ext}".encode()) > _SEGMENT_BYTES:
        stem = stem[:-1]
    return f"{stem}{suffix}{ext}"


@dataclass(frozen=True)
class Fields:
    """The values of a template's placeholders."""

    name: str
    feed: str
    id: int = 0
    run_id: str = ""
    date: datetime | None = None
    now: datetime | None = None
    words: Mapping[str, str] = field(default_factory=dict)  # the parts of the name that the feed's pattern names


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        parts = list(Formatter().parse(text))
        self.fields = {word for _, word, _, _ in parts if word is not None}
        for _, word, spec, conversion in parts:
            if word is not None and (not word.isidentifier() or conversion or (spec and word not in ("date", "now"))):
                raise ValueError(f"{{{word}}} is not one of {', '.join('{' + name + '}' for name in FIELDS)}")
        self._parts = [(literal, word, spec) for literal, word, spec, _ in parts]

    def folder(self, feed: str) -> str:
        """Returns the template's fixed leading folder. Every rendered path lies in or below that folder."""
        fixed = ""
        for literal, word, _ in self._parts:
            fixed += literal + (feed if word == "feed" else "")
            if word not in (None, "feed"):
                break
        return fixed[: fixed.rfind("/") + 1]

    def render(self, fields: Fields) -> str:
        """Fills in the template's placeholders, and returns the path.

        A file's name cannot add a folder or escape from one: its separators, and a segment of dots, become `_`.
        """
        fields = replace(fields, name=_UNSAFE.sub("_", fields.name))
        stem, ext = split_name(fields.name)
        words = {word: _UNSAFE.sub("_", value) for word, value in fields.words.items()}
        values = {**vars(fields), **words, "stem": stem, "ext": ext}
        text = ""
        for literal, word, spec in self._parts:
            value = values.get(word, "_") if word else ""
            text += literal + (value.strftime(spec or "%Y%m%d") if isinstance(value, datetime) else str(value))
        folder = self.folder(fields.feed)
        segments = text[len(folder) :].split("/")
        return folder + "/".join(fitted(part) if part.strip(". ") else "_" * (len(part) or 1) for part in segments)
