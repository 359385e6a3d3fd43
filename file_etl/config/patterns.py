"""File name patterns, matched as on Windows."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

_DATE = re.compile(r"\{date(?::([^{}]*))?\}")
_PARTS = {
    "%Y": r"[12]\d{3}", "%y": r"\d\d", "%m": r"\d\d", "%d": r"\d\d", "%H": r"\d\d", "%M": r"\d\d", "%S": r"\d\d",
    "%j": r"\d{3}", "%b": "[a-z]{3}", "%B": "[a-z]{3,9}", "%%": "%",
}  # fmt: skip
_LEFTOVER_ENDS = (".tmp", ".part", ".filepart", ".crdownload")
_LEFTOVER_STARTS = ("~$", ".")
OWN_PREFIX = ".file_etl-"  # of the temporary names that file_etl itself gives


def plain(name: str) -> str:
    """A name as it is compared: without case, and with accents composed."""
    return unicodedata.normalize("NFC", name).lower()


def _wildcards(text: str) -> re.Pattern[str]:
    # fnmatch's expressions take linear time however many stars there are.
    return re.compile(fnmatch.translate(plain(text).replace("[", "[[]")))


def _date_expression(date_format: str) -> re.Pattern[str]:
    parts = re.findall(r"%.?|[^%]", date_format, re.DOTALL)
    fields = [part for part in parts if part.startswith("%") and part != "%%"]
    if any(part not in _PARTS for part in fields) or len(set(fields)) < len(fields):
        raise ValueError(f"a date's format may use each of {' '.join(_PARTS)} once")
    if ("%Y" in fields) == ("%y" in fields):
        raise ValueError("a date's format needs one year, %Y or %y, to put files in order")
    return re.compile("(?=({}))".format("".join(_PARTS.get(p) or re.escape(p.lower()) for p in parts)), re.ASCII)


@dataclass(frozen=True)
class Match:
    date: datetime | None = None


class Pattern:
    """Case is ignored, only `*` and `?` are special, and `{date:FORMAT}` matches a real date."""

    def __init__(self, text: str) -> None:
        self.text = text
        before, *rest = _DATE.split(text)
        if len(rest) > 2:
            raise ValueError("a pattern may hold only one {date}")
        self.date_format = (rest[0] or "%Y%m%d") if rest else None
        self._date = _date_expression(self.date_format) if self.date_format else None
        self._before = _wildcards(before if rest else "")
        end = rest[1] if rest else before
        self._ends = [_wildcards(end)]
        if end.endswith(".*"):  # also matches a name that has no dot
            self._ends.append(_wildcards(end[:-2]))
        spelled = plain(text)
        self._unwanted_ends = tuple(end for end in _LEFTOVER_ENDS if not spelled.endswith(end))
        self._unwanted_starts = (OWN_PREFIX, *(start for start in _LEFTOVER_STARTS if not spelled.startswith(start)))

    def match(self, name: str, leftovers: bool = False) -> Match | None:
        """Upload leftovers match only if the pattern spells them out, or `leftovers` is set."""
        name = plain(name)
        if not leftovers and (name.endswith(self._unwanted_ends) or name.startswith(self._unwanted_starts)):
            return None
        if self._date is None:
            return Match() if self._ends_with(name) else None
        # A date that stands apart from other digits is preferred to one that is cut out of a longer number.
        dates = sorted(self._dates(name), key=lambda found: found[0])
        return Match(dates[0][1]) if dates else None

    def _ends_with(self, text: str) -> bool:
        return any(end.match(text) for end in self._ends)

    def _dates(self, name: str) -> Iterator[tuple[int, datetime]]:
        assert self._date and self.date_format
        for found in self._date.finditer(name):
            before, after = name[: found.start(1)], name[found.end(1) :]
            if self._before.match(before) and self._ends_with(after):
                try:
                    date = datetime.strptime(found[1], self.date_format)
                except ValueError:
                    continue
                yield before[-1:].isdigit() * 2 + after[:1].isdigit(), date
