"""Pins what defs/workarounds.py assumes of Dagster. If the first half of a test fails, its workaround may go."""

import contextlib
import importlib.util
import sqlite3

import dagster as dg
import pytest
import sqlalchemy as sa

from file_etl.defs import workarounds
from file_etl.defs.launch import dagster_home, open_instance
from file_etl_tests.conftest import new_database
from file_etl_tests.support.instance import LOADED, Dagster
from file_etl_tests.support.project import Project, need
from file_etl_tests.support.screens import web_server

pytestmark = pytest.mark.slow

CHECK = dg.AssetCheckKey(LOADED, "not_held_up")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("served"))
    project.feed()
    with open_instance(project.config) as instance, web_server(project) as screens:
        instance.add_dynamic_partitions("t_files", list("abcdef"))
        yield Dagster(project, instance), screens, workarounds.RunRecorder(instance, project.config.feeds["t"])


def materialized(dagster, key):
    dagster.instance.report_runless_asset_event(dg.AssetMaterialization(LOADED, partition=key))


def test_a_recorded_run_makes_a_partition_red(served):
    dagster, screens, recorder = served
    materialized(dagster, "a")
    recorder.failure([LOADED], "a", ["the reason"])
    assert screens.colours("t_loaded")["a"] == "red"
    assert workarounds.planning_run(dagster.instance, LOADED, "a").is_failure


def test_only_a_run_takes_a_banner_away(served):
    dagster, screens, recorder = served
    for key in "bcd":
        recorder.failure([LOADED], key, ["the reason"])
        materialized(dagster, key)
    assert (screens.colours("t_loaded")["b"], screens.panes("t_loaded", "b")) == ("green", {"b": (None, True)})
    recorder.success([LOADED], {"b", "d"})
    assert [has_banner for _, has_banner in screens.panes("t_loaded", "bcd").values()] == [False, True, False]


def test_a_later_materialization_hides_a_checks_result(served):
    dagster, screens, _ = served
    wanted = {CHECK: dg.AssetCheckEvaluation(LOADED, CHECK.name, False)}
    materialized(dagster, "e")
    assert workarounds.show_checks(dagster.instance, wanted)

    @dg.op
    def in_a_run(context):
        context.log_event(dg.AssetMaterialization(LOADED, partition="f"))

    dg.GraphDefinition("later", node_defs=[in_a_run]).execute_in_process(instance=dagster.instance)
    assert screens.checks("t_loaded")[CHECK.name] is None
    assert not workarounds.show_checks(dagster.instance, wanted)
    assert screens.checks("t_loaded")[CHECK.name] == "FAILED"


def test_the_fingerprint_changes_with_a_run_or_a_wipe_but_not_with_an_event(dagster):
    instance = dagster.instance
    instance.add_dynamic_partitions("t_files", ["a"])
    materialized(dagster, "a")
    seen = []
    for change in lambda: None, lambda: materialized(dagster, "a"), lambda: dagster.begin_backfill("a"):
        change()
        seen.append(workarounds.fingerprint(instance, [LOADED]))
    instance.wipe_assets([LOADED])
    assert seen[0] == seen[1] != seen[2] != workarounds.fingerprint(instance, [LOADED])


def test_a_run_is_judged_alive_by_our_clock_whatever_the_zone_of_dagsters_storage(project, monkeypatch):
    need("dagster_postgres", importlib.util.find_spec("dagster_postgres"))
    project.feed()
    feed = project.config.feeds["t"]
    with new_database("postgres") as url:
        address = sa.make_url(url).set(drivername="postgresql+psycopg2")
        Project(project.root, url).sql(f"alter database {address.database} set timezone = 'America/Chicago'")
        storage = {"storage": {"postgres": {"postgres_url": address.render_as_string(False)}}}
        with dg.instance_for_test(storage) as instance:
            job = Dagster(project, instance).definitions.resolve_job_def("file_etl_load")
            run = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
            workarounds.heartbeat(instance, run.run_id, "t")
            assert len(workarounds.live_runs(instance, feed)) == 1
            monkeypatch.setitem(workarounds.GRACE_SECONDS, dg.DagsterRunStatus.STARTED, -1)
            assert workarounds.live_runs(instance, feed) == []


def test_quick_storage_keeps_the_write_ahead_log_between_events(project, dagster):
    home = dagster_home(project.config)
    log = home / "history/runs/index.db-wal"
    materialized(dagster, "a")
    assert not log.exists()
    with workarounds.quick_storage(home):
        materialized(dagster, "a")
        assert log.exists()
    with contextlib.closing(sqlite3.connect(log.with_name("index.db"))) as connection:
        assert connection.execute("select count(*) from event_logs").fetchone() == (2,)


def test_a_stopped_sensor_is_found_in_the_instance(served):
    dagster, screens, _ = served
    for is_on in False, True:
        screens.switch_sensor(is_on)
        assert workarounds.switched_off(dagster.instance, ["file_etl_sensor"]) == ["file_etl_sensor"] * (not is_on)
