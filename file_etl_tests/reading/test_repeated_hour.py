"""In Paris on 27 October 2024, the clocks went back from 03:00 to 02:00."""

import pytest

from file_etl.reading import text
from file_etl_tests.support.reader import Read, refusal


def content(times, day="2024-10-27"):
    return "at,n\n" + "".join(f"{day} {time},1\n" for time in times.split())


def keys(repeated_hour=None):
    return {"columns": {"at": "timestamptz"}, "read": {"timezone": "Europe/Paris", "repeated_hour": repeated_hour}}


def in_utc(times, repeated_hour):
    return " ".join(f"{at:%H:%M}" for at, _ in Read(content(times), **keys(repeated_hour)).rows)


def test_a_time_that_happens_twice_is_told_of_the_key():
    assert "read.repeated_hour" in refusal(content("02:30"), **keys())


def test_a_time_that_never_happens_is_a_bad_row_under_any_key():
    assert "never happens" in refusal(content("02:30", "2024-03-31"), **keys("later"))


@pytest.mark.parametrize(("repeated_hour", "utc"), [("earlier", "00:30"), ("later", "01:30")])
def test_one_reading_can_be_chosen_for_all_rows(repeated_hour, utc):
    assert in_utc("02:30", repeated_hour) == utc


@pytest.mark.parametrize("block", [30, 1 << 20])
@pytest.mark.parametrize(
    ("times", "utc"),
    [
        ("01:30 02:00 02:30 02:00 02:30 03:00", "23:30 00:00 00:30 01:00 01:30 02:00"),
        ("01:00 02:00 02:00 03:00", "23:00 00:00 01:00 02:00"),
        ("02:00 02:00", "00:00 01:00"),
        ("01:00 01:00 02:00 02:00 02:00 02:00", "23:00 23:00 00:00 00:00 01:00 01:00"),
        ("01:30 01:30 02:00 02:00 02:30 02:30 02:00 02:00", "23:30 23:30 00:00 00:00 00:30 00:30 01:00 01:00"),
        ("03:30 03:00 02:30 02:00 02:30 02:00 01:30", "02:30 02:00 01:30 01:00 00:30 00:00 23:30"),
        ("01:00 02:00 02:00 03:00 01:00 02:00 02:00", "23:00 00:00 01:00 02:00 23:00 00:00 01:00"),
        ("01:30 02:00 02:00 02:30 02:30 03:00", "23:30 00:00 01:00 00:30 01:30 02:00"),
        ("01:58:07 02:10:31 02:10:31 02:05", "23:58 00:10 00:10 01:05"),
        ("02:30+01:00 02:45+02:00", "01:30 00:45"),
    ],
    ids=[
        "half-hours",
        "hours",
        "no neighbour",
        "two meters",
        "pairs",
        "newest first",
        "two series",
        "sorted",
        "events",
        "offsets",
    ],
)
def test_the_order_of_the_rows_tells_the_two_runs_apart(monkeypatch, block, times, utc):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    assert in_utc(times, "in_order") == utc


def test_rows_that_are_in_no_order_are_refused():
    assert "not in order" in refusal(content("02:30 02:00 02:30 02:15"), **keys("in_order"))
