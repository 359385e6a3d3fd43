"""Times whole processes, each in a new project with a new database."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks import data
from file_etl_tests.conftest import new_database
from file_etl_tests.support.project import COMMAND, Project, kill_family

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def new_project(kind):
    with tempfile.TemporaryDirectory() as folder, new_database(kind) as url:
        project = Project(folder, url)
        project.env |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": folder, "PYTHONPATH": str(ROOT)}
        yield project


def timed(project, command):
    """Seconds, and peak megabytes. What earlier work left unwritten is flushed first."""
    if project.dialect == "postgresql":
        project.sql("checkpoint")
    os.sync()
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=project.root, env=project.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def medians(repeats, **contenders):
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    runs = [{name: contender() for name, contender in contenders.items()} for _ in range(repeats)]
    return [tuple(statistics.median(run[name][n] for run in runs) for n in (0, 1)) for name in contenders]


def median_seconds(repeats, act):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        act()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ours(kind, files, rows, form="plain"):
    with new_project(kind) as project:
        project.feed(**data.feed_keys(form))
        project.cli("run")  # makes the ledger and Dagster's storage, as any first pass does
        for file in files:
            shutil.copy(file, project.root / "drop")
        result = timed(project, [*COMMAND, "run"])
        assert project.sql("select count(*) from t") == [(rows,)]
        return result


def until_queryable(files, rows):
    """From the command's start until the last row can be queried. Dagster is told of the files after that."""
    with new_project("postgres") as project, project.engine.connect() as connection:
        project.feed(**data.feed_keys("plain"))
        project.cli("run")
        for file in files:
            shutil.copy(file, project.root / "drop")
        project.sql("checkpoint")
        os.sync()
        start, run = time.perf_counter(), project.start("run")
        loaded = "select count(*) from file_etl_deliveries where state = 'loaded'"
        while connection.exec_driver_sql(loaded).scalar() < len(files):
            connection.commit()
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        assert connection.exec_driver_sql("select count(*) from t").scalar() == rows
        kill_family(run)
        return seconds, 0


def plain_url(project):
    return sa.make_url(project.url).set(drivername="postgresql").render_as_string(hide_password=False)


def own_loader(kind, file, rows):
    with new_project(kind) as project:
        project.sql(data.BARE_TABLE.format(timestamp="datetime" if kind == "mariadb" else "timestamp"))
        url = sa.make_url(project.url)
        if kind == "sqlite":
            command = ["sqlite3", url.database, f".import --csv --skip 1 {file} t"]
        elif kind == "postgres":
            command = ["psql", plain_url(project), "-c", f"\\copy t from '{file}' csv header"]
        else:
            project.env["MYSQL_PWD"] = url.password or ""
            load = (
                f"load data local infile '{file}' into table t character set utf8mb4 fields terminated by ',' "
                "optionally enclosed by '\"' ignore 1 lines"
            )
            command = [
                "mariadb",
                "--local-infile",
                "-h",
                url.host,
                "-P",
                str(url.port or 3306),
                "-u",
                url.username,
                url.database,
                "-e",
                load,
            ]
        result = timed(project, command)
        assert project.sql("select count(*) from t") == [(rows,)]
        return result


def dlt(files, rows, loads="each"):
    with new_project("postgres") as project:
        project.env["CREDENTIALS__PASSWORD"] = sa.make_url(project.url).password or "unused"  # dlt insists on one
        result = timed(
            project, [sys.executable, "-m", "benchmarks.peers", "dlt", plain_url(project), project.root, loads, *files]
        )
        assert project.sql("select count(*) from peer.t") == [(rows,)]
        return result


def duckdb(file, rows):
    """Into the table that file_etl makes, with its lineage columns and index."""
    with new_project("postgres") as project, open(file, encoding="utf-8") as lines:
        project.feed(**data.feed_keys("plain"))
        project.load("first.csv", next(lines))
        result = timed(project, [sys.executable, "-m", "benchmarks.peers", "duckdb", plain_url(project), file])
        assert project.sql("select count(*) from t") == [(rows,)]
        return result


def pandas(form, file, rows):
    with new_project("postgres") as project:
        result = timed(project, [sys.executable, "-m", "benchmarks.peers", "pandas", project.url, form, file])
        assert project.sql("select count(*) from t") == [(rows,)]
        return result


def empty_job(count, storage):
    with new_project("sqlite") as project:
        project.feed()
        project.cli("run")
        return timed(project, [sys.executable, "-m", "benchmarks.peers", "empty", project.root, str(count), storage])
