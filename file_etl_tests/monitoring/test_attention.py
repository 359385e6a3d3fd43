"""What needs a person, and that one feed's mistake stops no other."""

from datetime import timedelta

import pytest

from file_etl.config import last_good
from file_etl.errors import ConfigError
from file_etl.monitoring import checks
from file_etl_tests.support.instance import ATTENTION


def test_status_and_the_ui_list_the_same_feeds_for_the_same_reasons(project, dagster):
    integers = {"columns": {"n": "integer"}}
    feeds = {
        "bad_rows": {**integers, "max_rejects": 1},
        "failed": integers,
        "fine": integers,
        "late": {"expect": {"cron": "0 0 1 1 *"}},
        "mistaken": {"password": "${FILE_ETL_NOT_SET}"},
    }
    project.configure(feeds={name: {"files": f"drop/{name}*.csv", **keys} for name, keys in feeds.items()})
    for name, rows in ("bad_rows", "1\nx"), ("failed", "x"), ("fine", "1"), ("mistaken", "1"):
        project.drop(f"{name}.csv", f"n\n{rows}\n")
    assert "FILE_ETL_NOT_SET" in project.cli("run", exits=2).stderr
    assert (project.values("n", "fine"), project.names("drop")) == ([1], ["mistaken.csv"])

    headline, *lines = project.cli("status", exits=2).stdout.split("\n\n")[0].splitlines()
    page = dagster.metadata(asset=ATTENTION)
    assert page.pop("(all feeds)") == headline
    assert "file_etl_backout" in page.pop("1. failed, failed: dismiss")
    assert [f"  {heading.partition('. ')[2]}: {why}" for heading, why in page.items()] == lines
    assert list(page) == [
        "1. failed, failed",
        "2. late, late",
        "3. mistaken, held up",
        "4. bad_rows, rows set aside (warning)",
    ]
    assert "file_etl.yaml line" in page["3. mistaken, held up"]
    assert not dagster.check("no_feed_needs_a_person", ATTENTION).passed


def test_a_file_that_waits_too_long_needs_a_person(project, dagster, monkeypatch):
    project.feed(done_file="{name}.ok")
    project.drop("a.csv", "n\n1\n")
    dagster.tick()
    assert dagster.check("no_stuck_files").passed
    monkeypatch.setattr(checks, "TOO_LONG", timedelta(0))
    dagster.tick()
    assert "a.csv.ok" in dagster.problems("no_stuck_files")[0]
    project.drop("a.csv.ok", "")
    dagster.tick_and_run()
    assert dagster.check("no_feed_needs_a_person", ATTENTION).passed


def test_no_other_feed_takes_the_files_of_one_that_has_a_mistake(project):
    project.configure(feeds={"t": {"files": "drop/*.csv"}, "own": {"files": "drop/own*.csv", "setle": "1s"}})
    project.drop("own.csv", "n\n1\n")
    project.cli("run", exits=2)
    assert (project.names("drop"), project.values("n")) == (["own.csv"], [])


def test_no_sweep_runs_while_a_feed_has_a_mistake(project):
    feeds = {"t": {"files": "drop/*", "archive_days": 1}}
    project.configure(feeds=feeds)
    project.load("a.csv", "n\n1\n")
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    project.configure(feeds=feeds | {"u": {"files": "other/*", "archiv": "archive"}})
    assert "archiv" in project.cli("sweep", exits=2).said
    assert len(project.names("archive")) == 1


def test_a_service_goes_on_with_the_last_good_config_and_says_so(project, dagster):
    path = project.root / "file_etl.yaml"
    last_good.keep(path)
    path.write_text("feeds: [")
    project.drop("a.csv", "n\n1\n")
    assert (dagster.tick_and_run(), project.values("n")) == ([True], [1])
    assert "the last good config is in use" in dagster.tick().skip_message
    assert "the last good config is in use" in dagster.metadata(asset=ATTENTION)["1. (project), config"]
    assert not dagster.launch("file_etl_sweep", {"ops": {"sweep": {"config": {"dry_run": False}}}}).success
    last_good.forget(path)
    with pytest.raises(ConfigError, match="line 1"):
        last_good.running_config(path)
