"""`status --check` and `--metrics`: each kind of finding, from when it begins until it ends."""

import subprocess
import sys
from datetime import UTC, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from file_etl.monitoring import attention, checks, waiting
from file_etl.monitoring import project as of_project

INTEGERS = {"columns": {"n": "integer"}}


def findings(project, exits):
    headline, *lines = project.call("status", "--check", exits=exits).splitlines()
    assert headline.startswith(f"FILE_ETL {['OK', 'WARNING', 'CRITICAL', 'UNKNOWN'][exits]} - ")
    return lines


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *dict(sorted(s.labels.items())).values()): s.value for own in families for s in own.samples}


def test_rows_that_were_set_aside_warn_for_three_days(each, monkeypatch):
    each.feed(**INTEGERS, max_rejects=1)
    assert findings(each, 0) == []
    each.load("a.csv", "n\n1\nx\n")
    each.load("b.csv", "n\n2\n")
    [line] = findings(each, 1)
    assert line.startswith("t, rows set aside (warning): a.csv~1: 1 bad row")
    monkeypatch.setattr(attention, "BAD_ROWS_FOR", timedelta(seconds=-5))
    assert findings(each, 0) == []


@pytest.mark.parametrize("config", ["feeds: [", "database: sqlite:///drop\nfeeds: {t: {files: drop/*}}"])
def test_a_monitor_is_told_when_nothing_can_be_known(project, config):
    (project.root / "file_etl.yaml").write_text(config)
    assert findings(project, 3) == []


def test_a_difference_needs_a_person_until_verify_is_clean(each):
    each.feed(**INTEGERS)
    each.load("a.csv", "n\n1\n")
    each.sql("update t set n = 2")
    each.differences()
    each.reload("a.csv", force=True)
    [line] = findings(each, 2)
    assert line.startswith("t, verify found: a.csv~1: t differs on 1 line")
    each.differences()
    assert findings(each, 0) == []


def test_preview_false_keeps_values_out_of_a_difference_even_if_it_is_set_later(project):
    project.feed()
    project.load("a.csv", "v\nsecret\n")
    project.sql("update t set v = 'secret too'")
    assert "secret too" in project.differences()[0]
    project.feed(preview=False)
    project.run()
    assert "secret" not in findings(project, 2)[0]
    assert "secret" not in project.differences()[0]


@pytest.mark.parametrize("end", ["reload", "backout"])
def test_a_failed_reprocessing_needs_a_person(project, dagster, end):
    project.feed(**INTEGERS, max_rejects=1)
    project.load("a.csv", "n\n1\nx\n")
    project.feed(**INTEGERS)
    dagster.tick()
    assert not dagster.materialize("a.csv~1").success
    assert findings(project, 2)[0].startswith("t, reprocessing failed: a.csv~1 stays as it was.")
    assert "not an integer" in dagster.metadata("a.csv~1")["reprocessing failed"]
    project.feed(**INTEGERS, max_rejects=1)
    project.call(end, "t", "a.csv")
    assert dagster.check("reprocessing_succeeded").passed
    assert "reprocessing failed" not in dagster.metadata("a.csv~1")


def test_a_failed_sweep_needs_a_person_until_one_succeeds(project):
    project.feed()
    project.call("sweep")
    project.sql("insert into file_sweeper (file_path, pattern, days_to_keep) values ('elsewhere', '*', 7)")
    project.call("sweep", exits=1)
    project.sql("delete from file_sweeper")
    project.call("sweep", "--dry-run")
    assert "elsewhere" in findings(project, 2)[0]
    project.call("sweep")
    assert findings(project, 0) == []


def test_a_file_that_no_feed_takes_warns_once_after_an_hour(project, monkeypatch):
    project.configure(feeds={"t": {"files": "drop/*.cvs"}, "u": {"files": "drop/*.txt"}})
    project.drop("a.csv", "n\n1\n")
    assert findings(project, 0) == []
    monkeypatch.setattr(checks, "TOO_LONG", timedelta(seconds=-5))
    assert findings(project, 1) == [
        "t, not taken (warning): No feed has taken drop/a.csv for an hour. The pattern of t is *.cvs."
    ]


def test_an_upload_that_broke_off_warns_after_an_hour(project, monkeypatch):
    project.feed("drop/*.csv")
    for name in "a.csv.part", ".b.csv.part", "~$c.tmp":
        project.drop(name, "n\n")
    assert "a.csv.part" not in project.call("status")
    monkeypatch.setattr(checks, "TOO_LONG", timedelta(seconds=-5))
    assert findings(project, 1) == [
        "t, not taken (warning): No feed has taken drop/a.csv.part for an hour. It may be an upload that broke off."
    ]


def test_a_finding_says_what_it_blocks_and_a_waiting_file_says_why(project):
    first = {"files": "drop/u*", "on_failure": "hold", **INTEGERS}
    project.configure(feeds={"u": first, "t": {"files": "drop/t*", "needs": "u"}})
    for name, value in ("u1", "x"), ("u2", "1"), ("t", "1"):
        project.drop(f"{name}.csv", f"n\n{value}\n")
    project.run_all()
    assert findings(project, 2)[0].endswith("This blocks 1 later file of u, the feed t.")
    assert project.deliveries()[0].reason == "It waits for u, which has a failed file, to load u2.csv."


def test_a_sensor_that_is_off_or_silent_needs_a_person_while_up_should_run(project, monkeypatch):
    project.feed()
    of_project.note_service(project.config, ["file_etl_sensor"], [])
    assert findings(project, 0) == []
    monkeypatch.setattr(of_project, "SILENT_SECONDS", -5)
    assert "file_etl_sensor has not ticked since" in findings(project, 2)[0]
    of_project.note_service(project.config, ["file_etl_sensor"], ["file_etl_sensor"])
    assert "file_etl_sensor is switched off" in findings(project, 2)[0]
    of_project.forget_service(project.config)
    assert findings(project, 0) == []


def test_a_service_that_has_died_needs_a_person(project):
    project.feed()
    code = (
        "from file_etl.config.file import load_config as c; from file_etl.monitoring.project import note_service as n"
    )
    subprocess.run([sys.executable, "-c", f"{code}; n(c(), [], [])"], cwd=project.root, env=project.env, check=True)
    assert "file-etl up has died" in findings(project, 2)[0]


def test_metrics_have_checks_counts_and_times_but_no_name_or_value_of_a_file(each):
    each.feed(**INTEGERS)
    each.load("a.csv", "n\n1\n")
    each.refuse("secret.csv", "n\nsecret\n")
    each.drop("b.csv", "n\n2\n")
    found = samples(text := each.call("status", "--metrics"))
    assert "secret" not in text
    assert [name for name, value in found.items() if value and "failing" in name[0]] == [
        ("file_etl_check_failing", "no_failed_files", "t")
    ]
    assert [found["file_etl_files", "t", state] for state in ("loaded", "failed", "waiting", "duplicate")] == [
        1,
        1,
        1,
        0,
    ]
    loaded_at = each.deliveries()[0].loaded_at.replace(tzinfo=UTC)
    assert found["file_etl_last_load_timestamp_seconds", "t"] == loaded_at.timestamp()


def test_metrics_tell_of_a_database_that_is_down(project):
    project.login = "sqlite:///drop"
    project.feed()
    found = samples(project.cli("status", "--metrics").stdout)
    assert found["file_etl_ledger_up",] == 0
    assert found["file_etl_check_failing", "not_held_up", "t"] == 1


def test_metrics_tell_of_a_config_that_cannot_be_read(project):
    (project.root / "file_etl.yaml").write_text("feeds: [")
    assert samples(project.cli("status", "--metrics").stdout)["file_etl_project_check_failing", "config_readable"] == 1


def test_a_file_that_no_pass_comes_for_needs_a_person(project, monkeypatch):
    project.feed()
    project.drop("a.csv", "n\n1\n")
    assert findings(project, 0) == []
    monkeypatch.setattr(waiting, "NO_PASS_FOR", timedelta(seconds=-5))
    assert "No pass has taken a.csv for over a day" in findings(project, 2)[0]


def test_preview_false_withholds_what_the_database_says_of_a_held_up_feed_or_a_failed_export(project):
    export = {"query": "select json_extract('{}', k) as n from t", "to": "out/a.csv"}
    for columns in {}, {"n": {"sql": "json_extract('{}', k)"}}:
        project.configure(
            feeds={"t": {"files": "drop/*", "preview": False, "columns": columns}}, exports={"out": export}
        )
        project.drop(f"{len(columns)}.csv", f"k\nsecret{len(columns)}\n")
        project.call("run", exits=len(columns))
        project.export()
    assert [("(withheld)" in line, "secret" in line) for line in findings(project, 2)] == [(True, False)] * 2
