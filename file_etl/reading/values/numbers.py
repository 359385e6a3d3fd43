"""Parses one number as people write it."""

import re
from decimal import Decimal

_LONGEST = 500
_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¤¥฿\u20a0-\u20c0])"
_NUMBER = re.compile(
    rf"(?P<before>(?:[(+-]|{_CURRENCY}|\s)*+)(?P<digits>[\d.,][\d.,'\s]*?)(?P<exponent>[eE][+-]?\d{{1,4}})?(?P<after>(?:[)+-]|{_CURRENCY}|\s)*+)",
    re.ASCII,
)
# Thousands in threes, or as in India. A leading zero shows that a mark is no thousands separator.
_WHOLE = r"\d*|[1-9]\d{{0,2}}(?P<mark>[{0}' ])\d{{3}}(?:(?P=mark)\d{{3}})*|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}}"
_DIGITS = {
    point: re.compile(
        rf"(?P<whole>{_WHOLE.format(re.escape(other))})(?:{re.escape(point)}(?P<fraction>\d*))?", re.ASCII
    )
    for point, other in (".,", ",.")
}
PLAIN_FORMS = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
    | {chr(n + 0xFEE0): chr(n) for n in range(0x21, 0x7F)}
)


class BadValue(ValueError):
    """A value that does not fit its type. The message completes a sentence that starts with the value."""


def parse_number(text: str, point: str, what: str = "a number") -> Decimal:
    """Parses a number that may have thousands separators, a currency sign, or brackets for a minus.

    `point` is the decimal mark, and `what` names the expected type in error messages.
    """
    found = _NUMBER.fullmatch(text.translate(PLAIN_FORMS).strip()) if len(text) <= _LONGEST else None
    if not found:
        raise BadValue(f"is not {what}.")
    marks = re.sub(rf"\s|{_CURRENCY}", "", f"{found['before']}0{found['after']}")
    digits = _DIGITS[point].fullmatch(found["digits"])
    if not digits or not (digits["whole"] or digits["fraction"]) or marks not in ("0", "+0", "0+", "-0", "0-", "(0)"):
        other = "," if point == "." else "."
        could = not digits and _DIGITS[other].fullmatch(found["digits"])
        hint = f' If this feed writes a decimal {"comma" if other == "," else "point"}, set read.decimal to "{other}".'
        raise BadValue(f"is not {what}.{hint if could else ''}")
    whole = re.sub(r"\D", "", digits["whole"])
    sign = "" if marks in ("0", "+0", "0+") else "-"
    return Decimal(f"{sign}{whole or 0}.{digits['fraction'] or ''}{found['exponent'] or ''}")


def digits_of(number: Decimal) -> tuple[int, int]:
    """Returns how many digits a number needs before the decimal point, and how many after it."""
    _, digits, exponent = number.as_tuple()
    assert isinstance(exponent, int)
    if not number:
        return 0, 0
    zeros = len(digits) - len("".join(map(str, digits)).rstrip("0"))
    return max(len(digits) + exponent, 0), max(-exponent - zeros, 0)
