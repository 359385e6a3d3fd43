"""The command, as a user runs it."""

import importlib.util
import json
import sqlite3
import subprocess
import sys

import pytest

from file_etl.db.sqlite import connection
from file_etl.errors import Outage
from file_etl_tests.support.project import Project, free_port, kill_family, need, wait_for


def test_a_day_at_the_terminal(project):
    project.feed(columns={"n": "integer"}, max_rejects=1, done_file="{name}.ok")
    for name, content in ("[red]a\x1b.csv", "Title\n\nn\n1\nx\n"), ("b.csv", "n\nx\ny\n"):
        project.drop(name.replace("\x1b", "") if sys.platform == "win32" else name, content)
        project.drop(name.replace("\x1b", "_") + ".ok", "")
    project.drop("c.csv", "n\n3\n")
    said = project.cli("run", exits=1).said
    assert 'b.csv line 2, n: "x" is not an integer' in said and "reload t --failed" in said and "\x1b" not in said
    good, bad, waiting = json.loads(project.cli("status", "--json").stdout)
    assert (
        list(good) == list(waiting) == ["id", "feed", "name", "key", "state", "rows", "rejected", "reason", "archive"]
    )
    assert [file["state"] for file in (good, bad, waiting)] == ["loaded", "failed", "waiting"]
    assert "c.csv.ok" in project.cli("status").stdout
    shown = project.cli("status", "t", good["key"]).stdout
    assert "Skipped title line 1: Title" in shown and "line 5, n" in shown and "[red]" in shown
    assert "1 row would go" in project.cli("backout", "t", good["key"], "--dry-run").stdout
    project.cli("backout", "t", good["key"])
    project.cli("backout", "t", "none.csv", exits=1)
    project.cli("reload", "t", "--failed", exits=1)
    assert "0 differences" in project.cli("verify").stdout
    assert project.values("n") == []


@pytest.mark.parametrize(
    "call", [["run", "nothing"], ["reload", "t"], ["sweep", "--as-of", "2030-01-01"], ["status", "-c", "none.yaml"]]
)
def test_a_wrong_call_exits_with_2_and_moves_nothing(project, call):
    project.feed()
    project.drop("a.csv", "v\n1\n")
    project.cli(*call, exits=2)
    assert project.names("drop") == ["a.csv"]


def test_an_unreachable_database_gives_one_message_without_the_password(tmp_path):
    p = Project(tmp_path, f"postgresql://me:hunter22@127.0.0.1:{free_port()}/x")
    need("psycopg", importlib.util.find_spec("psycopg"))
    p.configure(feeds={"a": {"files": "drop/a*"}, "b": {"files": "drop/b*"}})
    p.drop("a.csv", "v\n1\n")
    [message] = p.cli("run", exits=1).said.splitlines()
    assert "cannot be reached" in message and p.names("drop") == ["a.csv"]
    assert not any(b"hunter22" in (p.root / ".file_etl" / name).read_bytes() for name in p.names(".file_etl"))
    assert "hunter22" not in message


def test_a_missing_drop_folder_stops_no_other_feed(project):
    project.configure(feeds={"gone": {"files": "nowhere/*"}, "t": {"files": "drop/*"}})
    project.drop("a.csv", "v\n1\n")
    assert "nowhere" in project.cli("run", exits=1).stderr
    assert project.values("v") == ["1"]


def test_a_locked_database_fails_no_file(project, monkeypatch):
    monkeypatch.setattr(connection, "WAIT_SECONDS", 0.1)
    project.feed()
    project.run()
    project.drop("a.csv", "v\n1\n")
    other = sqlite3.connect(project.root / "warehouse.db")
    other.execute("begin immediate")
    with pytest.raises(Outage, match="locked"):
        project.run()
    other.close()
    assert (project.run().messages, project.values("v")) == ([], ["1"])


@pytest.mark.parametrize(
    ("call", "unneeded"),
    [("--help", {"dagster", "pyarrow"}), ("status", {"dagster", "pyarrow"}), ("run", {"apprise", "sqlglot"})],
)
def test_a_command_imports_no_large_library_that_it_does_not_need(project, call, unneeded):
    project.feed()
    project.drop("a.csv", "v\n1\n")
    command = [sys.executable, "-X", "importtime", "-m", "file_etl", call]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True)
    assert not unneeded & {line.split()[-1] for line in done.stderr.splitlines()}


def test_a_transform_gets_pandas_in_a_command(project):
    (project.root / "own.py").write_text(
        "def halve(frame):\n    return frame.assign(n=frame.n.where(frame.n > 1) / 2)\n"
    )
    project.feed(transform="own:halve", columns={"n": "float"})
    project.drop("a.csv", "n\n1\n3\n")
    project.cli("run")
    assert project.values("n") == [1.5, None]


def test_a_run_that_is_killed_in_mid_load_is_finished_by_the_next(each):
    each.feed(columns={"n": "integer"})
    for file in range(8):
        each.drop(f"{file}.csv", "n\n" + "".join(f"{file * 30_000 + n}\n" for n in range(30_000)))
    run = each.start("run")
    wait_for(lambda: not each.names("drop"), every=0.01)
    kill_family(run)
    each.cli("run")
    assert each.sql("select count(*), count(distinct n) from t") == [(240_000, 240_000)]
