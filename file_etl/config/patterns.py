"""File name patterns, matched as on Windows."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

_DATE = re.compile(r"\{date(?::([^{}]*))?\}")
_WORD = r"\{[A-Za-z]\w*\}"
_PARTS = {
    "%Y": r"[12]\d{3}", "%y": r"\d\d", "%m": r"\d\d", "%d": r"\d\d", "%H": r"\d\d", "%M": r"\d\d", "%S": r"\d\d",
    "%j": r"\d{3}", "%b": "[a-z]{3}", "%B": "[a-z]{3,9}", "%%": "%",
}  # fmt: skip
_LEFTOVER_ENDS = (".tmp", ".part", ".filepart", ".crdownload")
_LEFTOVER_STARTS = ("~$", ".")
OWN_PREFIX = ".file_etl-"  # of the temporary names that file_etl itself gives


def is_hidden(name: str) -> bool:
    return name.startswith(_LEFTOVER_STARTS)


def is_unfinished(name: str) -> bool:
    """Returns whether a name is one that a file has while it is being uploaded."""
    return plain(name).endswith(_LEFTOVER_ENDS)


def plain(name: str) -> str:
    """Returns a file name in the form used for comparing: in lower case, and with accents composed (NFC)."""
    return unicodedata.normalize("NFC", name).lower()


def _wildcards(text: str, with_words: bool) -> re.Pattern[str]:
    """Compiles a pattern with wildcards to a regular expression.

    Each wildcard but the last matches as little as it can and never backtracks, so matching takes linear time.
    """
    first, *rest = re.split(rf"(\*|{_WORD})" if with_words else r"(\*)", text)
    expression = _literal(first)
    for at in range(0, len(rest), 2):
        wildcard = ".*?" if rest[at] == "*" else f"(?P<{rest[at][1:-1]}>.+?)"
        stretch = wildcard + _literal(rest[at + 1])
        expression += stretch if at + 2 == len(rest) else f"(?>{stretch})"
    return re.compile(expression, re.DOTALL)


def _literal(text: str) -> str:
    return ".".join(map(re.escape, plain(text).split("?")))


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
    """The date and the `{word}` values that a pattern found in a file name."""

    date: datetime | None = None
    words: dict[str, str] = field(default_factory=dict)


class Pattern:
    """A file name pattern.

    Case is ignored, only `*` and `?` are special, and `{date:FORMAT}` matches a real date. If `with_words` is set,
    `{word}` matches one or more characters, and captures them under that name.
    """

    def __init__(self, text: str, with_words: bool = False) -> None:
        self.text = text
        self.words = [word[1:-1] for word in re.findall(_WORD, _DATE.sub("", text))] if with_words else []
        if len(set(self.words)) < len(self.words):
            raise ValueError("a pattern may hold each {word} only once")
        if self.words and re.search(rf"{_WORD}(\*|{_WORD})|\*{_WORD}", _DATE.sub("-", text)):
            raise ValueError("something must stand between a {word} and another, or a *, to show where it ends")
        if with_words and re.search("[{}]", re.sub(r"\{[^{}]*\}", "", text)):
            raise ValueError("a { or } in the pattern has no partner. To match a brace in a name, write ?")
        before, *rest = _DATE.split(text)
        if len(rest) > 2:
            raise ValueError("a pattern may hold only one {date}")
        self.date_format = (rest[0] or "%Y%m%d") if rest else None
        self._date = _date_expression(self.date_format) if self.date_format else None
        self._before = _wildcards(before if rest else "", with_words)
        end = rest[1] if rest else before
        self._ends = [_wildcards(end, with_words)]
        if end.endswith(".*"):  # also matches a name that has no dot
            self._ends.append(_wildcards(end[:-2], with_words))
        spelled = plain(text)
        self._unwanted_ends = tuple(end for end in _LEFTOVER_ENDS if not spelled.endswith(end))
        self._unwanted_starts = (OWN_PREFIX, *(start for start in _LEFTOVER_STARTS if not spelled.startswith(start)))

    def match(self, name: str, leftovers: bool = False) -> Match | None:
        """Matches a file name, and returns its date and words, or None.

        An upload's temporary name, such as *.part, matches only if the pattern spells it out or `leftovers` is set.
        """
        written, name = unicodedata.normalize("NFC", name), plain(name)
        written = written if len(written) == len(name) else name
        if not leftovers and (name.endswith(self._unwanted_ends) or name.startswith(self._unwanted_starts)):
            return None
        if self._date is None:
            return self._around(name, written, 0, 0)
        # A date that stands apart from other digits is preferred to one that is cut out of a longer number.
        return min(self._dated(name, written), key=lambda found: found[0], default=(0, None))[1]

    def _around(self, name: str, written: str, start: int, end: int) -> Match | None:
        """Matches the parts of a name before and after the date, which lies from `start` to `end`."""
        before = self._before.fullmatch(name, 0, start)
        after = next(filter(None, (own.fullmatch(name, end) for own in self._ends)), None)
        if not before or not after:
            return None
        spans = {word: found.span(word) for found in (before, after) for word in found.re.groupindex}
        return Match(None, {word: written[slice(*span)] for word, span in spans.items()})

    def _dated(self, name: str, written: str) -> Iterator[tuple[int, Match | None]]:
        """Yields a match for each valid date in the name, with a rank that is higher if digits touch the date."""
        assert self._date and self.date_format
        for found in self._date.finditer(name):
            start, end = found.span(1)
            if match := self._around(name, written, start, end):
                try:
                    date = datetime.strptime(found[1], self.date_format)
                except ValueError:
                    continue
                yield name[:start][-1:].isdigit() * 2 + name[end:][:1].isdigit(), Match(date, match.words)
