"""Parses one date or time as people write it. The order of day and month is never guessed."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone

from file_etl.reading.values.numbers import PLAIN_FORMS, BadValue

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {spelling: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])} | {"sept": 9}
_USUAL_FIRST_YEAR = 1969  # as POSIX has it
_YEARS_AHEAD = 10
_CLOCK = (
    r"(?P<hour>\d\d?)(?:(?P<colon>[:.]?)(?P<minute>\d\d)(?:(?P=colon)(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt)?(?: ?(?P<offset>[+-]\d\d)(?::?(?P<minutes>[0-5]\d))?)?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(
        rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{form}(?:(?:t|,? |[_:]|-(?!\d\d:\d\d$)){_CLOCK})?", re.ASCII
    )
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{3,9})(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<last>\d{4}|\d\d)",
        rf"{_DAY}[-/. ]{{0,2}}(?P<month>[a-z]{{3,9}})[-/., ]{{0,2}}{_YEAR}",
        rf"(?P<month>[a-z]{{3,9}})[-/. ]{{1,2}}{_DAY}[-/, ]{{1,2}}{_YEAR}",
    )
]
_TIME = re.compile(_CLOCK, re.ASCII)


def _plain(text: str) -> str:
    """Returns the text in lower case, with ASCII signs and single spaces. A text that is too long becomes empty."""
    return " ".join(text[:100].translate(PLAIN_FORMS).lower().split()) if len(text) <= 100 else ""


def latest_short_year(year_found: int | None = None) -> int:
    """Returns the latest year that two digits may stand for. `year_found` is when the file was found, or else now."""
    return (year_found or date.today().year) + _YEARS_AHEAD


def full_year(short: int, first_year: int | None, latest_year: int | None) -> int:
    """The year that two digits stand for. `latest_year` counts only where no `first_year` starts their century."""
    first = first_year or _USUAL_FIRST_YEAR
    year = first + (short - first) % 100
    if not first_year and latest_year and year > latest_year:
        raise BadValue(
            f"has a year of two digits, which would lie after {latest_year}. Give the column a first_year, "
            f"such as {latest_year - _YEARS_AHEAD - 99}, to say where its century starts."
        )
    return year


def parse_moment(text: str, order: str | None, what: str, expand_year: Callable[[int], int]) -> datetime:
    """Parses a date with an optional time and time zone. `what` names the expected type in error messages."""
    plain = _plain(text)
    found = next(filter(None, (form.fullmatch(plain) for form in _FORMS)), None)
    if not found:
        hint = (
            " It may be a spreadsheet's day number, to be saved as a date."
            if re.fullmatch(r"\d{5}(\.\d+)?", plain)
            else ""
        )
        raise BadValue(f"is not {what}.{hint or ' For another spelling, give the column a format.'}")
    parts = found.groupdict()
    if "first" in parts:
        if not order:
            raise BadValue("does not say which part is the day. Set read.date_order to dmy, mdy or ymd.")
        by_letter = dict(zip(order, (parts["first"], parts["middle"], parts["last"]), strict=True))
        parts |= {"day": by_letter["d"], "month": by_letter["m"], "year": by_letter["y"]}
    elif order == "ymd" and len(parts["year"]) == 2 and found.start("day") < found.start("month"):
        parts["year"], parts["day"] = parts["day"], parts["year"]
    year = int(parts["year"])
    try:
        if len(parts["year"]) == 1 or len(parts["day"]) > 2:
            raise ValueError
        year = year if len(parts["year"]) == 4 else expand_year(year)
        day = date(year, _MONTHS.get(parts["month"]) or int(parts["month"]), int(parts["day"]))
        return datetime.combine(day, _clock(parts) if parts["hour"] else time())
    except BadValue:
        raise
    except ValueError:
        raise BadValue(f"is not {what}{f' under read.date_order {order}' if 'first' in parts else ''}.") from None


def parse_time(text: str) -> time:
    found = _TIME.fullmatch(_plain(text))
    try:
        if not found or not (found["colon"] == ":" or found["half"] or found["second"]):
            raise ValueError
        return _clock(found.groupdict())
    except BadValue:
        raise
    except ValueError:
        raise BadValue("is not a time.") from None


def _clock(parts: dict[str, str]) -> time:
    """Builds a time from the groups of `_CLOCK`. Raises ValueError if the groups give no valid time."""
    hour, fraction = int(parts["hour"]), parts["fraction"] or ""
    if fraction[6:].strip("0"):
        raise BadValue("is finer than a microsecond, and would be rounded. Declare the column as text.")
    if (parts["half"] and not 1 <= hour <= 12) or (
        len(parts["hour"]) == 1 and not parts["colon"] and not parts["half"]
    ):
        raise ValueError
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "p")
    zone: timezone | None = UTC if parts["zone"] else None
    if parts["offset"]:
        shift = timedelta(hours=abs(int(parts["offset"])), minutes=int(parts["minutes"] or 0))
        zone = timezone(-shift if parts["offset"][0] == "-" else shift)
    return time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), int(fraction[:6].ljust(6, "0")), zone)
