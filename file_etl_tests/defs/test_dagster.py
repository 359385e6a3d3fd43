"""The assets, sensors and jobs, on a real Dagster instance."""

import shutil

import dagster as dg
import pytest

from file_etl import build_definitions
from file_etl.commands.start_pass import head_start
from file_etl.defs import metadata, workarounds
from file_etl.defs.launch import open_instance, run_feed, run_job
from file_etl_tests.support.instance import ARCHIVED, LOADED, Dagster, stretch
from file_etl_tests.support.project import wait_for

GREEN, RED = "MATERIALIZED", "FAILED"


def load(project, **files):
    for name, value in files.items():
        project.drop(f"{name}.csv", f"n\n{value}\n")
    run_feed(project.config, "t")


def test_one_bad_file_is_red_among_green_ones(project, dagster):
    for name, value in ("a,1", "1"), ("b", "x"), ("c (2)", "3"):
        project.drop(f"{name}.csv", f"n\n{value}\n")
    assert dagster.tick_and_run() == [False]
    assert dagster.colours() == {"a_1.csv~1": GREEN, "b.csv~2": RED, "c (2).csv~3": GREEN}
    assert set(dagster.colours(ARCHIVED).values()) == {GREEN}
    facts = dagster.metadata("c (2).csv~3")
    assert [facts[label] for label in ("state", "source", "rows")] == ["loaded", "drop/c (2).csv", 1]
    assert facts["first rows"].records[0].data == {"n": "3"}
    assert not dagster.tick().run_requests
    assert "b.csv~2: line 2" in dagster.problems("no_failed_files")[0]


def test_the_run_that_a_red_partition_links_to_opens_with_the_reason(project, dagster):
    load(project, a=1, b="x")
    run = workarounds.planning_run(dagster.instance, LOADED, "b.csv~2")
    lines = [entry.user_message for entry in dagster.instance.all_logs(run.run_id) if not entry.dagster_event]
    assert lines[0].startswith('b.csv line 2, n: "x" is not an integer')
    assert "file-etl reload t" in lines[-1]


def test_materializing_reprocesses_but_brings_no_backed_out_file_back(project, dagster):
    load(project, a=1, b=2)
    assert run_job(project.config, "backout", feed="t", file="b.csv", dry_run=False).problems == []
    project.sql("delete from t")
    assert dagster.materialize("a.csv~1", "b.csv~2").success
    assert project.values("n") == [1]
    assert dagster.metadata("b.csv~2", ARCHIVED)["state"] == "backed out"
    assert "file_etl_reload" in dagster.metadata("b.csv~2")["bring back"]


def logged(dagster, run):
    return "\n".join(entry.user_message for entry in dagster.instance.all_logs(run.run_id))


@pytest.mark.parametrize("tags", [stretch("a.csv~1", "b.csv~2"), stretch("a.csv~1", None) | {"dagster/backfill": "x"}])
def test_a_backfill_keeps_corrections(project, dagster, tags):
    load(project, a=1, b=2)
    project.sql("update t set n = 99 where n = 1")
    run = dagster.launch("t_load", tags=tags)
    assert not run.success
    error = run.get_step_failure_events()[0].event_specific_data.error
    assert 'That row has n "99", and the file has n "1".' in error.message
    assert "launch file_etl_reload with feed: t, file: a.csv~1 and force: true" in error.message
    assert project.values("n") == [2, 99]


def test_materializing_one_file_says_what_it_overwrote(project, dagster):
    load(project, a=1)
    project.sql("update t set n = 99")
    run = dagster.materialize("a.csv~1")
    assert "a.csv~1 overwrote changes made by hand in 1 row of t, the first from line 2." in logged(dagster, run)
    assert project.values("n") == [1]


@pytest.mark.parametrize("keys", [{}, {"mode": "merge", "key": "n"}])
def test_the_row_count_is_the_tables_own(project, dagster, monkeypatch, keys):
    project.feed(columns={"n": "integer"}, **keys)
    project.sql("create table t (n integer primary key)")
    project.sql("insert into t values (7), (8)")
    load(project, a=1)
    assert dagster.metadata()["dagster/row_count"] == 3
    run_job(project.config, "backout", feed="t", file="a.csv", dry_run=False)
    assert dagster.metadata()["dagster/row_count"] == 2
    monkeypatch.setattr(metadata, "COUNTED_ROWS", 2)
    load(project, b=2)
    assert dagster.metadata()["rows in t"] == "more than 2"


def test_overview_features_the_file_in_effect_and_a_deleted_one_says_why(project, dagster):
    project.feed("drop/{date:%Y%m%d}.csv", keep_latest={"older": "delete"})
    load(project, **{"20240102": 2})
    load(project, **{"20240101": 1})
    assert dagster.metadata()["file name"] == "20240102.csv"
    assert "20240102.csv" in dagster.metadata("20240101.csv~2")["archive"]


def test_a_cut_list_says_how_to_get_the_rest(project, dagster):
    project.feed(columns={"n": "integer"}, max_rejects=50, done_file="{stem}.ok")
    project.drop("a.csv", "n\n1\n" + "x\n" * 12)
    project.drop("a.ok", "")
    load(project, **{f"waits{n}": n for n in range(13)})
    assert dagster.metadata()["more rejects"].startswith("2 more. For all: file-etl rejects")
    assert "3 more wait. For all: file-etl status t --json" in dagster.tick().skip_message


def test_a_file_that_no_feed_takes_is_named_and_left(project, dagster):
    project.configure(feeds={"t": {"files": "drop/a_{date:%Y%m%d}.csv"}, "u": {"files": "drop/u*", "settle": "1h"}})
    for name in "a_2024-01-31.csv", "u.csv":
        project.drop(name, "n\n1\n")
    said = dagster.tick().skip_message.splitlines()
    assert said[0] == "(1) No feed takes a_2024-01-31.csv: the pattern of t is drop/a_{date:%Y%m%d}.csv"
    assert project.names("drop") == ["a_2024-01-31.csv", "u.csv"]


@pytest.mark.parametrize(
    ("job", "options", "keys", "left"),
    [
        ("sweep", {}, {"archive_days": 1}, (0, ["1", "2"])),
        ("keep_latest", {}, {"keep_latest": {"older": "delete"}}, (1, ["2"])),
        ("backout", {"feed": "t", "file": "b.csv"}, {}, (2, ["1"])),
    ],
)
def test_a_destructive_job_is_a_dry_run_unless_told_otherwise(project, dagster, job, options, keys, left):
    project.feed(keep_latest=job == "keep_latest")
    load(project, a=1)
    load(project, b=2)
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    project.feed(**keys)
    rows = project.values("n")

    def launch(**more):
        done = dagster.launch(f"file_etl_{job}", {"ops": {job: {"config": options | more}}})
        is_preview = "preview" in dagster.instance.get_run_by_id(done.run_id).tags
        return is_preview, (len(project.names("archive")), project.values("n"))

    assert launch() == (True, (2, rows))
    assert launch(dry_run=False) == (False, left)


def test_a_feed_whose_config_contradicts_its_table_is_held_up_before_any_file_comes(project, dagster):
    load(project, a=1)
    project.feed(columns={"n": "integer"}, mode="replace")
    dagster.tick()
    assert "reload" in dagster.problems("not_held_up")[0]


def test_materializing_during_an_outage_leaves_good_files_green(project, dagster):
    load(project, a=1, b="x")
    project.configure(database="sqlite:///nowhere/warehouse.db", feeds={"t": {"files": "drop/*"}})
    assert not dagster.materialize("a.csv~1", "b.csv~2").success
    assert dagster.colours() == {"a.csv~1": GREEN, "b.csv~2": RED}
    assert not dagster.check("not_held_up").passed


def test_a_file_that_never_got_its_run_is_asked_for_again_and_a_dead_run_blocks_nothing(project, dagster, monkeypatch):
    project.drop("a.csv", "n\n1\n")
    [request] = dagster.tick().run_requests
    job = dagster.definitions.resolve_job_def("file_etl_load")
    dead = dagster.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=request.tags)
    assert not dagster.tick().run_requests
    monkeypatch.setitem(workarounds.GRACE_SECONDS, dg.DagsterRunStatus.STARTED, -1)
    assert dagster.tick_and_run() == [True]
    assert dagster.instance.get_run_by_id(dead.run_id).is_failure


def test_losing_dagsters_storage_loses_no_state(project):
    project.feed()
    project.drop("a.csv", "n\n1\n")
    run_feed(project.config, "t")
    shutil.rmtree(project.root / ".file_etl")
    run_feed(project.config, "t")
    with open_instance(project.config) as instance:
        assert (Dagster(project, instance).colours(), project.values("n")) == ({"a.csv~1": "MATERIALIZED"}, ["1"])


def test_a_swept_file_says_why_for_a_time_and_then_its_partition_goes(project, dagster):
    project.feed(archive_days=1)
    load(project, a=1)
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    [plan] = dagster.launch("file_etl_sweep").expectation_results_for_node("sweep")
    assert "archive_days" in plan.metadata["would delete"].records[0].data["why"]
    run_job(project.config, "sweep", dry_run=False)
    assert "archive_days" in dagster.metadata("a.csv~1")["archive"]
    project.sql("update file_etl_deliveries set swept_at = '2020-01-01 00:00:00.000000'")
    run_job(project.config, "sweep", dry_run=False)
    assert (dagster.colours(), project.states()) == ({}, ["loaded"])


def test_checks_warn_of_bad_rows_and_fail_for_a_late_feed_that_a_reload_cannot_hide(project, dagster):
    project.feed(columns={"n": "integer"}, max_rejects=1, expect={"cron": "0 0 1 1 *"})
    dagster.tick()
    assert not dagster.check("on_time").passed
    project.drop("a.csv", "n\n1\nx\n")
    run_feed(project.config, "t")
    assert dagster.check("on_time").passed
    assert (dagster.check("no_bad_rows").passed, dagster.check("no_bad_rows").severity.value) == (False, "WARN")
    assert dagster.metadata("a.csv~1")["first rejects"].records[0].data["line"] == 3
    project.sql("update file_etl_deliveries set found_at = '2020-01-01 00:00:00.000000'")
    dagster.materialize("a.csv~1")
    dagster.tick()
    assert not dagster.check("on_time").passed


def test_the_definitions_merge_into_another_project(project):
    project.feed()

    @dg.asset(deps=["t_loaded"])
    def report():
        pass

    merged = dg.Definitions.merge(build_definitions(project.root / "file_etl.yaml"), dg.Definitions([report]))
    dg.Definitions.validate_loadable(merged)
    assert merged.resolve_asset_graph().get(report.key).parent_keys == {LOADED}


def test_a_load_that_starts_before_dagster_belongs_to_the_run_that_adopts_it(project, dagster):
    project.drop("a.csv", "n\n1\n")
    with head_start(project.config, "t") as (_, worker):
        assert wait_for(lambda: project.values("n")) == [1]
        [result] = run_feed(project.config, "t", worker)
    [run] = dagster.instance.get_runs()
    assert run.is_success
    assert [delivery.run_id for delivery in result.deliveries] == [run.run_id]
    assert dagster.colours() == {"a.csv~1": GREEN}
