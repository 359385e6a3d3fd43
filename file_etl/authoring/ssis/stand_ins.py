"""Characters that stand for what is known only at run time: a file's name, and today's date.

An expression can then cut and join such a text as any other, and what comes out is read as a pattern or a template.
"""

import itertools
import re

from file_etl.authoring.ssis.report import Unsupported

_characters = map(chr, itertools.count(0xF0000))  # of private use
_ANY = re.compile("[\U000f0000-\U000f00ff]")


def _new(length: int) -> str:
    return "".join(itertools.islice(_characters, length))


STEM, EXTENSION = _new(61), "." + _new(3)
PADDED = {"%Y": _new(4), **{code: _new(2) for code in ("%m", "%d", "%H", "%M", "%S")}}
UNPADDED = {"%Y": PADDED["%Y"], **{code: _new(1) for code in ("%m", "%d", "%H", "%M", "%S")}}
DATE = "-".join(PADDED[code] for code in ("%Y", "%m", "%d"))
MOMENT = f"{DATE} {':'.join(PADDED[code] for code in ('%H', '%M', '%S'))}.{_new(9)}"
_CODES = {**{text: code for code, text in PADDED.items()}, PADDED["%Y"][2:]: "%y"}
_DATE_PART = "|".join(_CODES)


def are_in(text: str) -> bool:
    """Returns whether the text has any stand-in."""
    return bool(_ANY.search(text))


def has_name(text: str) -> bool:
    """Returns whether the text has any part of the stand-in for the file's stem."""
    return any(character in text for character in STEM)


def padded(text: str) -> str | None:
    """Returns the two stand-ins that RIGHT(text, 2) would give, if the text ends in a zero and a date part."""
    return next((PADDED[code] for code, own in UNPADDED.items() if len(own) == 1 and text.endswith("0" + own)), None)


def spelled(text: str, names: dict[str, str], date_word: str) -> str:
    """Replaces the stand-ins in a path: the file's name and its parts by `names`, and dates by {date_word:FORMAT}."""
    if re.search("[{}]", text):
        raise Unsupported("a path has {braces}, which a config takes for its own.")
    for own, word in names.items():
        text = text.replace(own, word)

    def date(found: re.Match[str]) -> str:
        return f"{{{date_word}:{re.sub(_DATE_PART, lambda part: _CODES[part[0]], found[0])}}}"

    text = re.sub(rf"(?:{_DATE_PART})(?:[-_. T]?(?:{_DATE_PART}))*", date, text)
    if are_in(text):
        raise Unsupported("a path has a piece of the file's name, or a date without leading zeros, as no template can.")
    return text
