"""Two real Celery workers on PostgreSQL and Redis, with the dagster.yaml of the docs."""

import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from file_etl_tests.conftest import new_database
from file_etl_tests.support.project import Project, kill_family, need, wait_for

pytestmark = pytest.mark.slow

# Notes who is loading. The first time that feed a is past its first batch, it hangs there to be killed.
WATCH = """
import os, pathlib, time

def watch(frame):
    here = pathlib.Path(__file__).parent
    if frame["_line"].min() > 2 and not (here / "victim").exists():
        (here / "victim").write_text(str(os.getpid()))
        time.sleep(600)
    return frame
"""


def test_a_worker_killed_in_mid_load_loses_and_doubles_nothing(tmp_path):
    redis = os.environ.get("FILE_ETL_TEST_REDIS")
    need("FILE_ETL_TEST_REDIS and the extra cluster", redis and importlib.util.find_spec("dagster_celery"))
    with new_database("postgres") as url, new_database("postgres") as storage, contextlib.ExitStack() as stack:
        p = Project(tmp_path, url)
        (tmp_path / "home").mkdir()
        shutil.copy(Path(__file__).parents[2] / "docs/cluster/dagster.yaml", tmp_path / "home")
        (tmp_path / "watch.py").write_text(WATCH)
        p.configure(feeds={"a": {"files": "drop/a*", "transform": "watch:watch"}, "b": {"files": "drop/b*"}})
        p.env |= {
            "DAGSTER_HOME": str(tmp_path / "home"),
            "DAGSTER_POSTGRES_URL": sa.make_url(storage).set(drivername="postgresql+psycopg2").render_as_string(False),
            "CELERY_BROKER_URL": redis,
            "CELERY_RESULT_BACKEND": redis,
            "FILE_ETL_CONFIG": str(tmp_path / "file_etl.yaml"),
        }
        celery = [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "dagster_celery.app",
            "worker",
            "--concurrency",
            "1",
            "--disable-prefetch",
            "--max-tasks-per-child",
            "1",
        ]
        workers = [p.start("-n", f"worker{n}", command=celery) for n in range(2)]
        for worker in workers:
            stack.callback(kill_family, worker)
        ui = stack.enter_context(p.up())
        p.drop("a.csv", "n\n" + "".join(f"{n:020}\n" for n in range(300_000)))
        victim = int(wait_for(lambda: (tmp_path / "victim").read_text()))
        p.drop("b.csv", "n\n1\n")
        wait_for(lambda: p.values("n", "b") == ["1"])  # by the other worker, side by side
        [doomed] = [
            worker for worker in workers if worker.pid in [parent.pid for parent in psutil.Process(victim).parents()]
        ]
        kill_family(doomed)
        wait_for(lambda: ui.partitions("a_loaded") == (["a.csv"], []), 300)
        assert p.sql("select count(*), count(distinct n) from a") == [(300_000, 300_000)]
        assert [delivery.state for delivery in p.deliveries("a")] == ["loaded"]
