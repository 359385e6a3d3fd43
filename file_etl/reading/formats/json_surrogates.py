"""Finds half a surrogate pair in JSON. The parser would make a question mark of it, or join it to its neighbour."""

import re
from collections.abc import Iterator

PROBLEM = "it has half of a surrogate pair, which is no character"
_MARK = "\ufdd0\ufdef"  # Unicode keeps these for a program's own use
_MAY_HAVE_HALF = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\(?P<half>u[dD][89a-fA-F][0-9a-fA-F]{2})|\\.",
    re.DOTALL,
)
_PAIR_BYTES = 12


class LoneSurrogates:
    """Replaces each lone surrogate with a mark before parsing, so that the record that holds it can be rejected."""

    def __init__(self) -> None:
        self.any_seen = False

    def marked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        rest = b""
        for chunk in chunks:
            whole, rest = _split_between_escapes(rest + chunk)
            yield self._mark(whole)
        yield self._mark(rest)

    def _mark(self, data: bytes) -> bytes:
        return _ESCAPE.sub(self._replacement, data) if _MAY_HAVE_HALF.search(data) else data

    def _replacement(self, escape: re.Match[bytes]) -> bytes:
        if not escape["half"]:
            return escape[0]
        self.any_seen = True
        return _MARK.encode() + escape["half"]

    @staticmethod
    def are_in(text: str) -> bool:
        """Whether parsed text holds the mark of a lone surrogate."""
        return _MARK in text

    @staticmethod
    def as_written(text: str) -> str:
        """Turns the marks back into the escapes that the file had."""
        return text.replace(_MARK, "\\")


def _split_between_escapes(data: bytes) -> tuple[bytes, bytes]:
    """Splits off the end of the data if an escape, or a pair of escapes, may continue in the next chunk."""
    near_end = max(len(data) - _PAIR_BYTES, 0)
    if b"\\" not in data[near_end:]:
        return data, b""
    starts = (escape.start() for escape in _ESCAPE.finditer(data) if escape.end() > near_end)
    cut = next(starts, len(data) - 1)
    return data[:cut], data[cut:]
