"""Many feeds that get files at the same time."""

import dagster as dg
import pytest

from file_etl.defs import workarounds
from file_etl.defs.launch import execute, open_instance
from file_etl_tests.support.instance import Dagster

NAMES = "abcde"
WAITS_FOR_OTHERS = """
import pathlib, time

def wait(frame):
    for _ in range(600):
        if pathlib.Path(__file__).with_name("reached").exists():
            return frame
        time.sleep(0.1)
    raise TimeoutError

def reach(frame):
    pathlib.Path(__file__).with_name("reached").touch()
    return frame
"""


def drop_everywhere(project, **keys):
    project.configure(feeds={name: {"files": f"drop/{name}/*", **keys.get(name, {})} for name in NAMES})
    for name in NAMES:
        project.drop("a.csv", "n\n1\n", f"drop/{name}")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["postgres"])  # SQLite has one writer
def test_slow_and_failing_feeds_hold_up_no_other_and_each_has_its_own_run(each):
    project = each
    (project.root / "steps.py").write_text(WAITS_FOR_OTHERS)
    slow, failing = {"transform": "steps:wait"}, {"columns": {"n": "date"}}
    drop_everywhere(project, a=slow, b=slow, c=failing, e={"transform": "steps:reach"})
    with open_instance(project.config) as instance:
        dagster = Dagster(project, instance)
        [request] = dagster.tick().run_requests
        assert dagster.launch(request.job_name, request.run_config).success
        for name in NAMES:
            [run] = instance.get_runs(dg.RunsFilter(job_name="file_etl_load", tags={"file_etl/feed": name}))
            assert run.is_success == (name != "c")
    assert [project.sql(f"select count(*) from {name}") for name in "abde"] == [[(1,)]] * 4


def test_a_feed_is_free_once_its_own_run_in_a_burst_has_ended(project, dagster, monkeypatch):
    drop_everywhere(project)
    [request] = dagster.tick().run_requests
    job, feeds = dagster.definitions.resolve_job_def(request.job_name), project.config.feeds
    burst = dagster.instance.create_run_for_job(job, run_config=request.run_config)
    assert not dagster.tick().run_requests
    execute(project.config, dagster.instance, "load", {"feed": "a"}, {"file_etl/burst": burst.run_id})
    assert [bool(workarounds.live_runs(dagster.instance, feeds[name])) for name in "ab"] == [False, True]

    monkeypatch.setitem(workarounds.GRACE_SECONDS, dg.DagsterRunStatus.NOT_STARTED, -1)
    [again] = dagster.tick().run_requests
    assert again.run_config["ops"]["burst"]["config"]["feeds"] == list("bcde")
