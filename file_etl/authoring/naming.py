"""Guesses a pattern from one file's name."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from file_etl.config.columns import snake_case
from file_etl.config.patterns import Pattern

Ask = Callable[[str, Sequence[str]], str | None]
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH_NAME = rf"{_MONTH}(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_CLOCK = r"(?:(?P<t>[T_ -]?)\d\d(?P<c>[-_.]?)\d\d(?P=c)\d\d)?"
# An expression, and the formats that it may stand for. `-` in a format is whichever mark the name uses.
_DATES = [
    (rf"(?:19|20)\d\d(?P<m>[-_.]?)\d\d(?P=m)\d\d{_CLOCK}", ["%Y-%m-%d"]),
    (rf"\d\d(?P<m>[-_.]?)\d\d(?P=m)(?:19|20)\d\d{_CLOCK}", ["%d-%m-%Y", "%m-%d-%Y"]),
    (rf"\d\d(?P<m>[-_. ]?){_MONTH}[a-z]*(?P=m)(?:19|20)\d\d", ["%d-%b-%Y", "%d-%B-%Y"]),
    (r"(?:19|20)\d\d(?P<m>[-_])\d\d(?![-_.]\d)", ["%Y-%m"]),
]


class Guessed(NamedTuple):
    """A file pattern, and the questions that it leaves for the user."""

    text: str
    open_questions: list[str]


def _split(name: str) -> tuple[str, str]:
    """Splits a file name into its stem and up to three extensions."""
    found = re.fullmatch(r"(.+?)((?:\.[A-Za-z]\w{0,7}){0,3})", name, re.DOTALL)
    assert found
    return found[1], found[2]


def _loose(text: str) -> str:
    """Puts wildcards in place of numbers, months, hashes, and characters special to patterns or the config."""
    text = re.sub(
        rf"(?i)(?<![a-z])(?:{_MONTH_NAME}(?=[-_. ]?\d)|(?=[a-f]*\d)[\da-f]{{6,}}(?![a-z]))", "0", text
    )  # months, and hashes
    return re.sub(
        r"\*(?:[-_. ]*\*)+", "*", re.sub(r"[{}$\\?]|[^\x20-\ud7ff\ue000-\U0010ffff]", "?", re.sub(r"\d+", "*", text))
    )


def subject_of(name: str) -> str:
    """Returns a file name without its extension, dates and numbers."""
    stem = _split(name)[0]
    return re.sub(rf"(?i)\d+[-_. ]?{_MONTH}[a-z]*[-_. ]?\d+|\d+", " ", stem).strip(" -_.") or stem


def feed_name(subject: str) -> str:
    ascii_only = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode()
    return snake_case(ascii_only).lstrip("0123456789_")[:40].rstrip("_") or "files"


def guess_pattern(name: str, ask: Ask) -> Guessed:
    stem, extension = _split(name)
    for expression, formats in _DATES:
        for found in re.finditer(rf"(?<!\d){expression}(?!\d)", stem, re.IGNORECASE):
            parts = found.groupdict()
            clock = "" if parts.get("t") is None else parts["t"] + parts["c"].join(("%H", "%M", "%S"))
            fitting = [
                form for form in (f.replace("-", parts["m"]) + clock for f in formats) if _is_date(found[0], form)
            ]
            before, after = _loose(stem[: found.start()]), _loose(stem[found.end() :]) + extension
            if len(fitting) > 1 and "%m" in fitting[0]:
                answer = ask(f"In the name {name}, which comes first?", ["day", "month"])
                fitting = [fitting[answer == "month"]] if answer else fitting
            if len(fitting) == 1:
                return Guessed(f"{before}{{date:{fitting[0]}}}{after}", [])
            if fitting:
                ambiguity = (
                    f"The name's date could be {{date:{fitting[0]}}} or {{date:{fitting[1]}}}. "
                    "Write one in place of the *, so that files apply in date order."
                )
                return Guessed(_loose(f"{before}*") + after, [ambiguity])
    return Guessed(_loose(stem + "*") + extension, [])


def _is_date(text: str, form: str) -> bool:
    """Returns whether `text` is a valid date in the strptime format `form`."""
    try:
        datetime.strptime(text, form)
    except ValueError:
        return False
    return True


def member_pattern(path: str, all_paths: list[str]) -> str:
    """Returns the loosest pattern that matches this member and no other."""
    name = path.rpartition("/")[2]
    for text in _loose(name), re.sub(r"\d{4,}", lambda digits: "?" * len(digits[0]), name), name:
        if sum(bool(Pattern(text).match(other.rpartition("/")[2])) for other in all_paths) == 1:
            return text
    return path
