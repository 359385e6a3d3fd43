"""The assets, sensors and jobs, on a real Dagster instance."""

import json
import shutil
import signal

import dagster as dg
import psutil
import pytest

from file_etl import build_definitions
from file_etl.defs import partitions
from file_etl.defs.launch import open_instance, run_feed, run_job
from file_etl_tests.project import wait_for

LOADED = dg.AssetKey("t_loaded")


class Dagster:
    def __init__(self, project, instance):
        self.project, self.instance = project, instance

    @property
    def definitions(self):
        return build_definitions(self.project.root / "file_etl.yaml")

    def tick(self, cursor=None):
        context = dg.build_sensor_context(instance=self.instance, definitions=self.definitions, cursor=cursor)
        return self.definitions.resolve_sensor_def("t_sensor").evaluate_tick(context)

    def launch(self, **options):
        return self.definitions.resolve_job_def("t_load").execute_in_process(
            instance=self.instance, raise_on_error=False, **options
        )

    def colours(self, asset=LOADED):
        keys = self.instance.get_dynamic_partitions("t_files")
        statuses = self.instance.get_status_by_partition(asset, keys, dg.DynamicPartitionsDefinition(name="t_files"))
        return {key: status and status.value for key, status in statuses.items()}

    def metadata(self, key):
        [record] = self.instance.fetch_materializations(
            dg.AssetRecordsFilter(LOADED, asset_partitions=[key]), 1
        ).records
        return {label: value.value for label, value in record.asset_materialization.metadata.items()}

    def check(self, name):
        record = self.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(LOADED, name))
        return record.event.dagster_event.event_specific_data


@pytest.fixture
def dagster(project):
    project.feed(columns={"n": "integer"})
    with open_instance(project.config) as instance:
        yield Dagster(project, instance)


def test_one_bad_file_is_red_among_green_ones(project, dagster):
    for name, value in ("a|1", "1"), ("b", "x"), ("c", "3"):
        project.drop(f"{name.replace('|', ',')}.csv", f"n\n{value}\n")
    [request] = dagster.tick().run_requests
    assert (project.names("archive"), dagster.launch(tags=request.tags).success) == ([], False)
    assert dagster.colours() == {"a_1.csv~1": "MATERIALIZED", "b.csv~2": "FAILED", "c.csv~3": "MATERIALIZED"}
    assert set(dagster.colours(dg.AssetKey("t_archived")).values()) == {"MATERIALIZED"}
    facts = dagster.metadata("c.csv~3")
    assert (facts["state"], facts["source"], facts["rows"], facts["dagster/row_count"]) == (
        "loaded",
        "drop/c.csv",
        1,
        2,
    )
    assert facts["first rows"].records[0].data == {"n": "3"}
    assert not dagster.tick().run_requests
    assert "b.csv~2: line 2" in dagster.check("no_failed_files").metadata["problem 1"].value


def test_files_beyond_those_that_a_run_names_are_loaded_and_shown_too(project, dagster, monkeypatch):
    monkeypatch.setattr(partitions, "_NAMED", 1)
    for name, value in ("a", "1"), ("b", "x"), ("c", "3"):
        project.drop(f"{name}.csv", f"n\n{value}\n")
    run_feed(project.config, "t")
    assert dagster.colours() == {"a.csv~1": "MATERIALIZED", "b.csv~2": "FAILED", "c.csv~3": "MATERIALIZED"}
    assert set(dagster.colours(dg.AssetKey("t_archived")).values()) == {"MATERIALIZED"}
    assert not dagster.tick().run_requests


def test_materializing_reprocesses_but_brings_no_backed_out_file_back(project, dagster):
    project.drop("a.csv", "n\n1\n")
    project.drop("b.csv", "n\n2\n")
    run_feed(project.config, "t")
    assert run_job(project.config, "backout", feed="t", file="b.csv").problems == []
    project.sql("update t set n = 99")
    assert dagster.launch(partition_key="a.csv~1").success and dagster.launch(partition_key="b.csv~2").success
    assert (project.values("n"), dagster.metadata("b.csv~2")["state"]) == ([1], "backed out")


def test_a_run_between_two_pending_files_leaves_the_one_between_alone(project, dagster):
    for name in "abc":
        project.drop(f"{name}.csv", "n\nx\n" if name == "c" else f"n\n{ord(name)}\n")
    run_feed(project.config, "t")
    project.sql("update file_etl_deliveries set shown = 0 where id <> 2")
    project.sql("update t set n = 0")
    requests = dagster.tick().run_requests
    assert [dagster.launch(tags=request.tags).success for request in requests] == [True, False]
    assert (project.values("n"), dagster.colours()["b.csv~2"]) == ([0, 0], "MATERIALIZED")


def test_a_key_that_never_got_its_run_is_asked_for_again_and_a_dead_run_blocks_nothing(project, dagster, monkeypatch):
    project.drop("a.csv", "n\n1\n")
    [request] = dagster.tick().run_requests
    job = dagster.definitions.resolve_job_def("t_load")
    dead = dagster.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=request.tags)
    assert not dagster.tick().run_requests
    monkeypatch.setitem(partitions._GRACE_SECONDS, dg.DagsterRunStatus.STARTED, -1)
    assert len(dagster.tick().run_requests) == 1
    assert dagster.instance.get_run_by_id(dead.run_id).is_failure


def test_losing_dagsters_storage_loses_no_state(project):
    project.feed()
    project.drop("a.csv", "n\n1\n")
    run_feed(project.config, "t")
    shutil.rmtree(project.root / ".file_etl")
    run_feed(project.config, "t")
    with open_instance(project.config) as instance:
        assert (Dagster(project, instance).colours(), project.values("n")) == ({"a.csv~1": "MATERIALIZED"}, ["1"])


def test_a_swept_files_partition_goes_and_the_sweep_shows_why(project, dagster):
    project.feed(archive_days=1)
    project.drop("a.csv", "n\n1\n")
    run_feed(project.config, "t")
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    job = dagster.definitions.resolve_job_def("file_etl_sweep")
    [plan] = job.execute_in_process(instance=dagster.instance).expectation_results_for_node("sweep")
    assert "archive_days" in plan.metadata["would delete"].records[0].data["why"] and project.names("archive")
    run_job(project.config, "sweep", dry_run=False)
    dagster.tick()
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
    dagster.launch(partition_key="a.csv~1")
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


def test_up_finishes_the_work_of_one_that_was_killed_and_leaves_no_process(project):
    (project.root / "slow.py").write_text(
        "import pathlib, time\n\ndef wait(frame):\n    mark = pathlib.Path(__file__).with_name('reached')\n    "
        "if not mark.exists():\n        mark.touch()\n        time.sleep(600)\n    return frame\n"
    )
    project.feed(transform="slow:wait")
    project.drop("a.csv", "v\n1\n")
    with project.up() as ui:
        wait_for((project.root / "reached").exists)
        orphans = psutil.Process(ui.server.pid).children(recursive=True)
        wait_for(lambda: len(json.loads((project.root / ".file_etl/dagster/up.processes").read_text())) >= len(orphans))
        ui.server.kill()  # alone, which leaves its children running, the stuck load among them
        ui.server.wait()
        _restart(project, orphans)


def _restart(project, orphans):
    with project.up() as ui:
        wait_for(lambda: ui.partitions("t_loaded") == (["a.csv"], []))
        assert ui.ask("{runsOrError {... on Runs {count}}}")["runsOrError"]["count"] >= 2
        family = psutil.Process(ui.server.pid).children(recursive=True)
        listening = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
        ui.server.send_signal(signal.SIGTERM)
        assert ui.server.wait(120) == 0
        wait_for(
            lambda: not any(member.is_running() and member.status() != "zombie" for member in family + orphans), 20
        )
    assert (project.values("v"), listening) == (["1"], {"127.0.0.1"})
