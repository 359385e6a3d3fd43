"""Backing out a range of days, and bringing it back."""

import re
from datetime import date

import pytest

from file_etl.commands.backout import back_out_days
from file_etl.commands.days import Days
from file_etl.commands.reload import reload_days
from file_etl.errors import Refused
from file_etl_tests.support.star import Star

DAYS = Days(date(2024, 1, 3), date(2024, 1, 4))
RANGE = "--from", "2024-01-03", "--to", "2024-01-04"
MODES = {
    "corrections": {"resent": "replace"},
    "replace": {"mode": "replace"},
    "slices": {"mode": "replace", "per": "k"},
    "merge": {"mode": "merge", "key": "k", "full": True},
    "history": {"mode": "history", "key": "k", "full": True},
}


def week(project, **keys):
    """The 3rd comes twice."""
    project.feed("drop/{date:%Y%m%d}.csv", columns={"k": "text", "v": "integer"}, **keys)
    for day, v in (2, 2), (3, 3), (4, 4), (3, 33):
        project.load(f"2024010{day}.csv", f"k,v\na,{v}\nday {day},{v}\n")


@pytest.mark.parametrize("mode", MODES)
def test_a_range_leaves_only_the_other_days_and_comes_back_as_it_was(each, mode):
    week(each, **MODES[mode])
    before = each.rows("k, v, _file_id"), each.states()
    each.do(back_out_days, DAYS)
    assert each.rows("k, v") == [("a", 2), ("day 2", 2)]
    assert each.differences() == []
    assert each.do(reload_days, DAYS).messages == []
    assert (each.rows("k, v, _file_id"), each.states()) == before
    assert each.differences() == []


def test_a_dry_run_lists_each_file_and_changes_nothing(project):
    week(project, resent="replace")
    before = project.rows("*"), project.states()
    said = project.call("backout", "t", *RANGE, "--dry-run")
    assert "Would back out 3 files of t, of 2024-01-03 to 2024-01-04: 4 rows would go" in said
    assert re.findall(r"~\d: (.*)", said) == ["superseded", "2 rows", "2 rows"]
    assert (project.rows("*"), project.states()) == before


def test_a_reload_brings_back_only_what_left_with_a_range_and_names_the_rest(project):
    week(project, resent="append")
    project.back_out("20240104.csv")
    project.refuse("20240104.csv", "k,v\na,word\n")
    project.do(back_out_days, DAYS)
    notes = project.do(reload_days, DAYS).notes
    assert project.states() == ["loaded", "loaded", "backed_out", "loaded", "backed_out"]
    assert [note.partition(" stays out")[0] for note in notes] == ["t: 20240104.csv~3", "t: 20240104.csv~5"]


def test_one_file_that_cannot_come_back_keeps_all_out(each):
    week(each, resent="append")
    each.do(back_out_days, DAYS)
    each.feed("drop/{date:%Y%m%d}.csv", columns={"k": "text", "v": "integer"}, resent="append", reject_when="v = 4")
    with pytest.raises(Refused, match=r"20240104\.csv~3: line 2"):
        each.do(reload_days, DAYS)
    assert each.values("v") == [2, 2]


def test_a_file_with_no_date_belongs_to_the_local_day_on_which_it_was_found(project):
    project.feed()
    project.load("a.csv", "v\n1\n")
    [delivery] = project.deliveries()
    assert abs((delivery.day - date.today()).days) <= 1
    assert (
        "has no file"
        in project.do(back_out_days, Days(date.min, date.fromordinal(delivery.day.toordinal() - 1))).notes[0]
    )
    project.do(back_out_days, Days(delivery.day, date.max))
    assert project.values("v") == []


def star_of_days(project):
    star = Star(project)
    star.configure(sales={"files": "drop/s{date:%Y%m%d}.csv"}, as_of="sold_on")
    for day in 2, 3, 4:
        star.products(day, f"a,apple,{day}")
        star.sales(f"s2024010{day}", ("a", day))
    return star


def test_all_feeds_go_and_come_in_the_order_of_their_needs(each):
    star = star_of_days(each)
    ids = star.of_sales("id")
    assert "has looked up" in each.call("backout", "products", *RANGE, exits=1)
    assert "2 rows would go" in each.call("backout", "--all-feeds", *RANGE, "--dry-run")
    each.call("backout", "--all-feeds", *RANGE)
    assert star.versions("price") == [("a", 2, 2, None)]
    assert "Would load" in each.call("reload", "--all-feeds", *RANGE, "--dry-run")
    each.call("reload", "--all-feeds", *RANGE)
    assert star.of_sales("id") == ids


def test_a_refusal_in_the_last_feed_leaves_the_first_as_it_is(each):
    star = star_of_days(each)
    star.sales("s20240105", ("a", 5))
    assert "s20240105.csv" in each.call("backout", "--all-feeds", *RANGE, exits=1)
    assert star.of_sales() == [2, 3, 4, 4]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["t"], "Say which files"),
        (["t", "--from", "2024-01-03"], "needs both"),
        (["t", "a.csv", *RANGE], "no other choice"),
        (["--all-feeds"], "needs both"),
        (["t", "--all-feeds", *RANGE], "either a feed or"),
        (["t", "--from", "3 Jan", "--to", "2024-01-04"], "is no day"),
        (["t", "--from", "2024-01-05", "--to", "2024-01-04"], "before it starts"),
    ],
)
def test_an_unclear_range_is_refused(project, args, words):
    project.feed()
    assert words in project.call("backout", *args, exits=2)
