"""Derives a field's size, and the column type that reads it, from its PICTURE and USAGE."""

import re
from dataclasses import dataclass

from file_etl.authoring.copybook.entries import Entry
from file_etl.errors import Refused

_WITHOUT_PICTURE = {"COMP-1": 4, "COMP-2": 8, "POINTER": 4, "INDEX": 4}
_BINARY_SIZES = {2: 4, 4: 9, 8: 18}  # and the most digits of a picture that is given so many bytes
_LONGEST = 1 << 24


@dataclass(frozen=True)
class Form:
    """A field's size in bytes, its column type, and how its number is stored."""

    size: int
    type: str = "text"
    stored: str | None = None
    zeros: int = 0  # that follow its digits, and are not stored
    type_with_zeros: str | None = None
    unsupported: str | None = None  # what it is, if no column can read it
    ambiguity: str | None = None


def form_of(entry: Entry) -> Form:
    usage = entry.usage or "DISPLAY"
    if usage in _WITHOUT_PICTURE:
        return Form(_WITHOUT_PICTURE[usage], unsupported=usage)
    if not entry.picture:
        raise Refused(f"{entry.name} has no picture.")
    signs = _written_out(entry)
    if set(signs) & set("NG") or usage in ("NATIONAL", "DISPLAY-1"):
        return Form(2 * len(re.sub("[SVP]", "", signs)), unsupported="text of two bytes a character")
    if re.fullmatch(r"S?(V?P*9+|9+P*V?|9+V9+)", signs):
        return _number(entry, signs, usage)
    if usage != "DISPLAY" or not re.fullmatch(r"([AXB0/9ZSVPE*$+,.-]|CR|DB)+", signs):
        raise Refused(f"{entry.name} is PIC {entry.picture} {usage}, whose size is not known.")
    return _edited(entry, signs)


def _written_out(entry: Entry) -> str:
    """Returns the entry's picture with repeat counts expanded: `9(3)` becomes `999`."""
    picture = entry.picture or ""
    if sum(int(times[:10]) for times in re.findall(r"\(0*(\d+)\)", picture)) > _LONGEST:
        raise Refused(f"{entry.name} is longer than a record may be.")
    return re.sub(r"(.)\(0*(\d+)\)", lambda found: found[1] * int(found[2]), picture)


def _number(entry: Entry, signs: str, usage: str) -> Form:
    digits, bare = signs.count("9"), signs.lstrip("S")
    scale = len(bare.lstrip("V")) if bare[0] in "VP" else bare.partition("V")[2].count("9")
    zeros = 0 if scale else bare.count("P")
    precision = max(digits, scale)
    match usage:
        case "DISPLAY":
            size, stored = digits + entry.is_separate, "zoned"
            if entry.sign == "LEADING" and not entry.is_separate:
                stored = "leading"
        case "COMP-3":
            size, stored = digits // 2 + 1, "packed"
        case "COMP" | "COMP-5" if digits > 18:
            return Form(-(-((10**digits).bit_length() + 1) // 8), unsupported="a binary number of more than 8 bytes")
        case "COMP" | "COMP-5":
            size = next(size for size, most in _BINARY_SIZES.items() if digits <= most)
            stored = "binary" if signs[0] == "S" else "unsigned"
            if usage == "COMP-5":  # whose values are bounded by its bytes alone
                precision = max(precision, len(str(256**size)))
        case _:
            raise Refused(f"{entry.name} is {usage}, whose size depends on the compiler.")
    if precision + zeros > 38:
        return Form(size, unsupported="a number of more than 38 digits")
    ambiguity = "is BLANK WHEN ZERO, so its zeros are read as NULL" if entry.is_blank_when_zero else None
    return Form(size, _type(precision, scale), stored, zeros, _type(precision + zeros, scale), ambiguity=ambiguity)


def _type(precision: int, scale: int) -> str:
    return f"decimal({precision},{scale})" if scale or precision > 18 else "integer"


def _edited(entry: Entry, signs: str) -> Form:
    """Returns the form of a text field, or of an edited number: one that is stored as it is printed."""
    size = len(re.sub("[SVP]", "", signs)) + (entry.is_separate and "S" in signs)
    if set(signs) & set("XA"):
        return Form(size)
    whole, point, fraction = [*re.split("([.V])", signs, maxsplit=1), "", ""][:3]
    scale = len(re.sub("[^9Z]", "", fraction))
    precision = max(len(re.sub("[^9Z$+-]", "", whole)) + scale, 1)
    # A sign at the front that does not float is parted from the digits by spaces.
    is_printed = re.fullmatch(r"([+-]|[$+-][$+,-]+|[Z,]*)[9,]*(\.[9Z]+)?[+-]?", signs)
    is_implied = re.fullmatch(r"([+-]|[+-]{2,}|Z*)9*V[9Z]+\+?", signs)
    if precision > 38 or not (is_printed or is_implied):
        return Form(
            size, ambiguity=f"is PIC {entry.picture}, which is not supported as a number, and is loaded as text"
        )
    return Form(size, _type(precision, scale), "zoned" if point == "V" else None)
