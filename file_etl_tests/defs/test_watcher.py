"""One sensor for many feeds: a quiet feed is left alone, and whatever matters wakes it."""

import threading

import pytest

from file_etl.defs import watcher
from file_etl.defs.launch import run_feed
from file_etl_tests.support.instance import LOADED


@pytest.fixture
def looks(project, dagster, monkeypatch):
    """A function that evaluates the sensor, and returns the feeds that it looked at."""
    project.configure(feeds={name: {"files": f"drop/{name}/*"} for name in "tuv"})
    for name in "uv":
        (project.root / "drop" / name).mkdir()
    project.drop("a.csv", "n\n1\n", "drop/t")
    run_feed(project.config, "t")
    own, tick, seen = watcher.Watcher(""), watcher.tick, []
    monkeypatch.setattr(watcher, "tick", lambda config, name, *rest: seen.append(name) or tick(config, name, *rest))
    for name, value in {"POLL_SECONDS": 0, "TURN_SECONDS": 1e9, "_WORK_SECONDS": 1e9}.items():
        monkeypatch.setattr(watcher, name, value)

    def evaluate():
        seen.clear()
        evaluate.needy, evaluate.said = own.evaluate(project.config, dagster.instance)
        return sorted(seen)

    assert evaluate() == ["t", "u", "v"]
    assert evaluate() == []
    return evaluate


def test_a_new_file_wakes_its_feed_alone(project, looks):
    project.drop("a.csv", "n\n1\n", "drop/u")
    assert looks() == ["u"]
    assert looks.needy == ["u"]


def test_what_another_process_left_in_the_ledger_wakes_its_feed(project, dagster, looks):
    project.back_out("a.csv")
    assert looks() == ["t"]
    assert dagster.metadata("a.csv~1")["state"] == "backed out"


def test_a_stopped_backfill_or_a_wipe_wakes_its_feed(dagster, looks):
    dagster.instance.report_run_failed(dagster.begin_backfill("a.csv~1"))
    assert looks() == ["t"]
    dagster.instance.wipe_assets([LOADED])
    assert looks() == ["t"]
    assert dagster.colours() == {"a.csv~1": "MATERIALIZED"}


def test_quiet_feeds_take_turns_so_that_a_dropped_table_is_noticed(project, dagster, looks, monkeypatch):
    project.sql("drop table t")
    monkeypatch.setattr(watcher, "TURN_SECONDS", 0)
    assert sorted([*looks(), *looks(), *looks()]) == ["t", "u", "v"]
    assert "which is gone" in dagster.problems("not_held_up")[0]


def test_a_feed_is_looked_at_when_its_file_is_due(project, dagster):
    project.feed(expect={"cron": "0 * * * *"})
    assert 0 < watcher.tick(project.config, "t", dagster.instance).next_tick_seconds <= 3600


def test_a_database_that_is_down_is_tried_once_for_all_feeds(project, dagster, looks):
    (project.root / "warehouse.db").rename(project.root / "away.db")
    (project.root / "warehouse.db").mkdir()
    assert looks() == []
    assert "cannot be reached" in dagster.problems("not_held_up")[0]
    (project.root / "warehouse.db").rmdir()
    (project.root / "away.db").rename(project.root / "warehouse.db")
    assert looks() == ["t", "u", "v"]
    assert dagster.check("not_held_up").passed


def test_a_folder_that_does_not_answer_keeps_no_other_feed_waiting(project, dagster, looks, monkeypatch):
    answer, folder_fingerprint = threading.Event(), watcher.folder_fingerprint
    monkeypatch.setattr(watcher, "_LISTING_SECONDS", 1)
    monkeypatch.setattr(
        watcher, "folder_fingerprint", lambda *args: answer.wait() if args[1].name == "t" else folder_fingerprint(*args)
    )
    project.drop("a.csv", "n\n1\n", "drop/v")
    assert looks() == ["v"]
    assert "does not answer" in dagster.problems("not_held_up")[0]
    answer.set()


def test_each_server_has_a_sensor_of_its_own(project, dagster):
    project.configure(
        feeds={name: {"files": f"sftp://{host}/{name}/*"} for name, host in zip("tuv", "aab", strict=True)}
    )
    assert sorted(sensor.minimum_interval_seconds for sensor in dagster.definitions.sensors) == [1, 30, 30]
