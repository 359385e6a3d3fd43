from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from file_etl.arrays import arrow_type, as_text
from file_etl.config.columns import ColumnType
from file_etl.reading.values.convert import ValueFormat, convert, parse
from file_etl.reading.values.numbers import BadValue


def one(text, kind, **spelling):
    typed, problems = convert(pa.array([text]), ColumnType.parse(kind), ValueFormat(trim=True, **spelling))
    return problems.get(0) or typed[0].as_py()


@pytest.mark.parametrize(
    ("text", "kind", "spelling", "value"),
    [
        ("£1,250.50", "decimal(8,2)", {}, Decimal("1250.50")),
        ("($3)", "decimal(8,2)", {}, -3),
        ("3.00-", "decimal(8,2)", {}, -3),
        ("-1.234,56 €", "decimal(8,2)", {"decimal": ","}, Decimal("-1234.56")),
        ("1\xa0234,5", "float", {"decimal": ","}, 1234.5),
        ("1,23,456", "integer", {}, 123456),
        ("1.2e3", "integer", {}, 1200),
        ("12.0", "integer", {}, 12),
        ("−５", "integer", {}, -5),
        ("9223372036854775807", "integer", {}, 2**63 - 1),
        ("Y", "boolean", {}, True),
        (" NA ", "text", {}, "NA"),
        ("NA", "integer", {"nulls": ("NA",)}, None),
        ("31-JAN-68", "date", {}, date(2068, 1, 31)),
        ("Jan 1, 69", "date", {}, date(1969, 1, 1)),
        ("3/4/24", "date", {"date_order": "dmy"}, date(2024, 4, 3)),
        ("03/04/2024", "date", {"date_order": "mdy"}, date(2024, 3, 4)),
        ("20240131", "date", {}, date(2024, 1, 31)),
        ("2024-01-31 00:00:00", "date", {}, date(2024, 1, 31)),
        ("31012024", "date", {"format": "%d%m%Y"}, date(2024, 1, 31)),
        ("12:05 AM", "time", {}, time(0, 5)),
        ("Jan 31 2024  1:15PM", "timestamp", {}, datetime(2024, 1, 31, 13, 15)),
        ("2024-01-31-10.15.00.000001", "timestamp", {}, datetime(2024, 1, 31, 10, 15, 0, 1)),
        ("2024-01-31T10:00-0530", "timestamptz", {}, datetime(2024, 1, 31, 15, 30, tzinfo=UTC)),
        ("2024-07-01 12:00", "timestamptz", {"timezone": "Europe/Paris"}, datetime(2024, 7, 1, 10, tzinfo=UTC)),
    ],
)
def test_spellings_are_read(text, kind, spelling, value):
    assert one(text, kind, **spelling) == value


@pytest.mark.parametrize(
    ("text", "kind", "spelling", "cause"),
    [
        ("12,5", "decimal(8,2)", {}, "read.decimal"),
        ("0,125", "float", {}, "read.decimal"),
        ("2.005", "decimal(8,2)", {}, "rounded"),
        ("0xFFFFFFFFFFFFFFFF", "integer", {}, "not an integer"),
        (str(2**128 + 5), "decimal(8,2)", {}, "too large"),
        (str(2**63), "integer", {}, "range"),
        ("1e9999", "float", {}, "range"),
        ("1e-9999", "float", {}, "range"),
        ("NaN", "float", {}, "not a"),
        ("(-3)", "integer", {}, "not an"),
        ("5%", "float", {}, "not a"),
        ("1 2", "integer", {}, "not an"),
        ("abcd", "text(3)", {}, "too long"),
        ("a\0b", "text", {}, "NUL"),
        ("03/04/2024", "date", {}, "date_order"),
        ("2024-02-30", "date", {}, "not a date"),
        ("0000-01-01", "date", {}, "not a date"),
        ("24-01-31", "date", {"format": "%Y-%m-%d"}, "format"),
        ("1112024", "date", {"format": "%m%d%Y"}, "format"),
        ("2024-01-31-05:00", "timestamp", {}, "not a timestamp"),
        ("45000", "date", {}, "spreadsheet"),
        ("2024-01-31 10:00", "date", {}, "time of day"),
        ("2024-01-31T10:00Z", "timestamp", {}, "timestamptz"),
        ("2024-01-31 10:00", "timestamptz", {}, "read.timezone"),
        ("2024-01-31 10:00:00.1234567", "timestamp", {}, "rounded"),
        ("2024-10-27 02:30", "timestamptz", {"timezone": "Europe/Paris"}, "twice"),
    ],
)
def test_what_would_be_bent_is_refused_by_cause(text, kind, spelling, cause):
    assert cause in one(text, kind, **spelling)


TYPES = [
    ColumnType.parse(t)
    for t in (
        "integer",
        "decimal(6,2)",
        "decimal(38,10)",
        "float",
        "boolean",
        "date",
        "time",
        "timestamp",
        "timestamptz",
        "text(3)",
    )
]
TYPES += [ColumnType("integer", 16), ColumnType("float", 32), ColumnType("timestamp", scale=0), ColumnType("decimal")]
DAYS = r"([0-29]\d{3}-[01]\d-[0-3]\d|[0-3]?\d[-/.][01]?\d[-/.](20)?\d\d)"
TEXTS = st.one_of(
    st.text(max_size=12),
    st.text("0123456789.,-+e ()$x", max_size=10),
    st.from_regex(r"-?[0-9]{0,40}([.,][0-9]{0,4})?", fullmatch=True),
    st.from_regex(r"-?[0-9]{1,3}([.,][0-9]{3}){0,2}([.,][0-9]{1,2})?", fullmatch=True),
    st.from_regex(
        "(?a)" + DAYS + r"([ T][0-2]?\d(:[0-6]\d(:[0-6]\d(\.\d{0,8})?)?)?(Z|[+-][0-2]\d(:?[0-6]\d)?)?)?", fullmatch=True
    ),
    st.from_regex(r"(?a)[0-2]\d:[0-6]\d(:[0-6]\d(\.\d{1,7})?)?", fullmatch=True),
)


@settings(max_examples=600)
@given(TEXTS, st.sampled_from(".,"), st.sampled_from([None, "dmy", "mdy", "ymd"]))
def test_a_column_is_read_just_as_its_values_are_one_by_one(text, point, order):
    spelling = ValueFormat(point, order)
    for column in TYPES:
        typed, problems = convert(pa.array([text, None]), column, spelling)
        try:
            expected = parse(text, column, spelling) if text else None
        except BadValue as problem:
            assert problems == {0: str(problem)}, column
        else:
            assert (typed.to_pylist(), problems) == ([expected, None], {}), column


@given(st.data())
def test_every_value_survives_the_trip_through_text(data):
    values = {
        "integer": st.integers(-(2**63), 2**63 - 1),
        "decimal(20,10)": st.decimals(-1000, 1000, places=10),
        "float": st.floats(allow_nan=False, allow_infinity=False),
        "date": st.dates(),
        "time": st.times(),
        "timestamp": st.datetimes(),
        "timestamptz": st.datetimes(timezones=st.just(UTC)),
    }
    for kind, strategy in values.items():
        column = ColumnType.parse(kind)
        array = pa.array([data.draw(strategy)], arrow_type(column))
        assert convert(as_text(array), column, ValueFormat()) == (array, {})


@pytest.mark.parametrize("spelling", [{"date_order": "dmy"}, {"format": "%d/%m/%y"}])
def test_a_two_digit_year_is_not_put_far_in_the_future(spelling):
    assert one("05/03/36", "date", latest_year=2036, **spelling) == date(2036, 3, 5)
    assert one("05/03/80", "date", latest_year=2036, **spelling) == date(1980, 3, 5)
    assert "first_year" in one("05/03/37", "date", latest_year=2036, **spelling)


@pytest.mark.parametrize("spelling", [{"date_order": "dmy"}, {"format": "%d/%m/%y"}])
@pytest.mark.parametrize(("first_year", "year"), [(1925, 1955), (1955, 1955), (1956, 2055)])
def test_first_year_starts_the_century(spelling, first_year, year):
    assert one("05/03/55", "date", first_year=first_year, latest_year=2036, **spelling) == date(year, 3, 5)


@pytest.mark.parametrize(("text", "format"), [("2023366", "%Y%j"), ("23366", "%y%j"), ("00366", "%y%j")])
def test_a_common_year_has_no_day_366(text, format):
    assert "is not a date" in one(text, "date", format=format, first_year=1900)


@pytest.mark.parametrize(("text", "day"), [("00060", date(1900, 3, 1)), ("04366", date(1904, 12, 31))])
def test_a_day_of_the_year_is_counted_in_its_own_century(text, day):
    assert one(text, "date", format="%y%j", first_year=1900) == day
