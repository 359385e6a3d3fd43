"""Old runs and events leave Dagster's storage, and every partition stays true."""

from datetime import timedelta

import dagster as dg
import sqlalchemy as sa

from file_etl.defs.launch import run_feed, run_job
from file_etl.defs.pruning import prune


def count(dagster, table):
    with dagster.instance.event_log_storage.index_connection() as index:
        return index.execute(sa.text(f"select count(*) from {table}")).scalar()


def test_pruning_keeps_colours_metadata_and_checks(project, dagster):
    project.feed(columns={"n": "integer"})
    for name, value in {"a.csv": 1, "b.csv": "x", "c.csv": 3}.items():
        project.drop(name, f"n\n{value}\n")
        run_feed(project.config, "t")
    assert dagster.materialize("a.csv~1").success
    colours, metadata, events = dagster.colours(), dagster.metadata("a.csv~1"), count(dagster, "event_logs")
    checks = count(dagster, "asset_check_executions")
    assert colours["b.csv~2"] == "FAILED"
    assert prune(project.config, dagster.instance) == 0
    old = dagster.instance.get_run_ids()

    assert prune(project.config, dagster.instance, timedelta(seconds=-2)) == len(old)
    assert not [path for path in (project.root / ".file_etl").rglob("*.db*") if path.name.split(".")[0] in old]
    assert count(dagster, "event_logs") < events / 2
    assert count(dagster, "asset_check_executions") < checks
    assert dagster.metadata("a.csv~1") == metadata
    assert dagster.check("not_held_up").passed

    run_job(project.config, "sweep", dry_run=False)
    assert dagster.colours() == colours
    [failure] = dagster.instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
    assert any("b.csv" in entry.user_message for entry in dagster.instance.all_logs(failure.run_id))
    project.drop("d.csv", "n\n4\n")
    run_feed(project.config, "t")
    assert dagster.colours() == colours | {"d.csv~4": "MATERIALIZED"}


def test_a_users_own_storage_is_left_alone(project, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("dagster_home")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    project.feed()
    project.drop("a.csv", "n\n1\n")
    run_feed(project.config, "t")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        assert prune(project.config, instance, timedelta(seconds=-2)) == 0
        assert instance.get_runs_count() == 1
