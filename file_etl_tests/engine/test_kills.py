"""A real kill at every durable step, and other faults of the surroundings. Only the state before or after will do."""

import itertools
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from file_etl.commands import run
from file_etl.commands.backout import back_out
from file_etl.commands.rename import rename
from file_etl.db.errors import Busy
from file_etl.engine.context import lock_feed
from file_etl.errors import Outage, Refused
from file_etl.files.archive import archive
from file_etl.files.sources import remove_sources
from file_etl.reading.rows import Rows
from file_etl_tests.conftest import SERVERS, new_database
from file_etl_tests.support.crash import killed_at
from file_etl_tests.support.project import Project, need, zipped

pytestmark = pytest.mark.slow


@pytest.fixture
def crashes(kind, tmp_path):
    """Yields a fresh project for each moment at which the step can be killed, just after that kill."""

    def projects(prepare, step, *args):
        for nth in itertools.count(1):
            with new_database(kind) as url:
                project = Project(tmp_path / str(nth), url)
                prepare(project)
                if not killed_at(nth, project, step, *args):
                    assert nth > 2
                    return
                yield project

    return projects


def test_a_killed_pass_loses_doubles_and_strands_nothing(crashes):
    def prepare(p):
        p.feed(stage="out/{name}", done_file="{name}.done", tables={"t": {"member": "t.csv"}, "u": {"member": "u.csv"}})
        p.run()
        p.drop("a.zip", zipped({"t.csv": "v\n1\n2\n", "u.csv": "v\n3\n"}))
        p.drop("a.zip.done", "2 tables")

    for p in crashes(prepare, "run"):
        assert (p.values("v"), p.values("v", "u")) in (([], []), (["1", "2"], ["3"]))
        visible = [name for name in p.names("out") if not name.startswith(".")]
        assert all((p.root / "out" / name).read_text() in ("v\n1\n2\n", "v\n3\n") for name in visible)
        assert p.run().messages == []
        assert (p.values("v"), p.values("v", "u"), p.states()) == (["1", "2"], ["3"], ["loaded"])
        assert (p.names("drop"), len(p.names("archive")), p.names("out"), p.differences()) == (
            [],
            2,
            ["t.csv", "u.csv"],
            [],
        )


@pytest.mark.parametrize(
    "keys", [{"mode": "merge", "key": "k"}, {"keep_latest": True, "stage": "out/{name}"}], ids=["merge", "keep_latest"]
)
def test_a_killed_back_out_is_whole_or_not_at_all(crashes, keys):
    def prepare(p):
        p.feed(**keys)
        p.drop("a.csv", "k,v\n1,a\n")
        p.load("b.csv", "k,v\n1,b\n2,b\n")

    for p in crashes(prepare, "back_out", "b.csv"):
        assert (p.values("v"), p.states()[1]) in ((["b", "b"], "loaded"), (["a"], "backed_out"))
        assert p.differences() == []
        assert not any(name.startswith(".") for name in p.names("out"))


@pytest.mark.parametrize(
    "keys",
    [
        {"mode": "replace", "per": "k"},
        {"mode": "merge", "key": "k", "delete_when": "v = 'D'"},
        {"mode": "merge", "key": "k", "full": True},
        {"mode": "history", "key": "k", "full": True},
    ],
    ids=["slices", "changes", "full", "history"],
)
def test_a_killed_load_and_back_out_keep_rows_state_and_statements_together(crashes, keys):
    def prepare(p):
        p.sql("create table log (file_id integer)")
        statements = {"after_load": "insert into log values (:file_id)", "after_backout": "delete from log"}
        p.feed(**keys, **statements)
        p.sql("create table t (k varchar(9), v varchar(9))")
        p.sql("insert into t values ('1', 'start'), ('2', 'start')")
        p.drop("a.csv", "k,v\n1,D\n3,a\n")
        p.do(run.find_files)
        p.do(archive)
        p.do(remove_sources)

    for p in crashes(prepare, "do", load_and_back_out):
        [state] = p.states()
        assert p.values("file_id", "log") == ([1] if state == "loaded" else [])
        assert ("a" in p.values("v")) == (state == "loaded")
        assert p.differences() == []
        if state != "backed_out":
            p.do(load_and_back_out)
        assert p.values("v") == ["start", "start"]


def load_and_back_out(locked):
    run.process_files(locked)
    back_out(locked, "a.csv")


def test_a_killed_rebuild_leaves_the_old_table_or_the_new(crashes):
    def prepare(p):
        p.feed(mode="merge", key="k")
        p.load("a.csv", "k,v\n1,01\n")
        p.load("b.csv", "k,v\n1,02\n2,03\n")
        p.feed(mode="merge", key="k", columns={"v": "integer"})

    for p in crashes(prepare, "reload_all"):
        assert p.values("v") in (["02", "03"], [2, 3])
        assert p.differences() == []
        p.reload_all()
        p.back_out("b.csv")
        assert p.values("v") == [1]


def test_a_killed_rename_of_a_feed_is_whole_or_not_at_all(crashes):
    def prepare(p):
        p.configure(feeds={"old": {"files": "drop/*", "table": "t", "take": "copy"}})
        p.drop("a.csv", "v\n1\n")
        p.drop("b.csv", "v\n2\n")
        p.run("old")
        p.feed(take="copy")

    for p in crashes(prepare, "do", rename, "old"):
        if not p.states():
            p.do(rename, "old")
        assert p.run().messages == []
        assert p.states() == ["loaded", "loaded"]


def test_a_killed_sweep_records_just_what_it_deleted(crashes):
    def prepare(p):
        p.feed(archive_days=1)
        p.drop("a.csv", "v\n1\n")
        p.load("b.csv", "v\n2\n")
        p.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")

    for p in crashes(prepare, "sweep"):
        assert p.differences() == []
        assert len(p.returned.unchecked) + len(p.names("archive")) == 2
        p.sweep()
        assert (p.names("archive"), len(p.values("deleted_at", "file_etl_deletions"))) == ([], 2)


def test_a_feed_is_held_by_one_at_a_time(each):
    each.feed()
    with lock_feed(each.config, "t"), pytest.raises(Busy), lock_feed(each.config, "t", wait=False):
        pass


@pytest.mark.parametrize("kind", SERVERS)
def test_a_connection_that_is_cut_in_mid_load_fails_no_file(each, monkeypatch):
    if each.dialect == "mysql":  # whose driver would otherwise wait minutes for the dead socket to take its data
        each.url += "?write_timeout=5"
    each.feed(columns={"n": "integer"})
    each.load("first.csv", "n\n-1\n")
    each.drop("a.csv", "n\n" + "1234567\n" * 900_000)
    others = {
        "postgresql": "select 'select pg_terminate_backend(' || pid || ')' from pg_stat_activity where datname = "
        "current_database() and pid <> pg_backend_pid() and backend_type = 'client backend'",
        "mysql": "select concat('kill ', id) from information_schema.processlist where db = database() and id <> "
        "connection_id() order by id limit 1",
        "mssql": "select concat('kill ', session_id) from sys.dm_exec_sessions where database_id = db_id() and "
        "session_id <> @@spid and is_user_process = 1",
    }[each.dialect]
    batches = Rows.__iter__

    def cut_after_two(rows):
        for n, batch in enumerate(batches(rows)):
            if n == 2:
                with each.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
                    for statement in connection.exec_driver_sql(others).scalars().all():
                        connection.exec_driver_sql(statement)
            yield batch

    with monkeypatch.context() as patch, pytest.raises(Outage):
        patch.setattr(Rows, "__iter__", cut_after_two)
        each.run()
    assert (each.values("n"), each.states()) == ([-1], ["loaded", "archived"])
    each.run()
    assert each.sql("select count(*) from t") == [(900_001,)]


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    can_mount = hasattr(os, "geteuid") and os.geteuid() == 0
    if not can_mount or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]).returncode:
        need("the right to mount a small disk", not can_mount)
        pytest.skip("only root can mount a small disk")
    yield lambda: subprocess.run(["mount", "-o", "remount,size=64m", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("full", ["archive", "stage", "database"])
def test_a_full_disk_fails_no_file_and_the_next_pass_carries_on(tmp_path, small_disk, full):
    p = Project(tmp_path, f"sqlite:///{tmp_path}/small/w.db" if full == "database" else None)
    p.feed(**({} if full == "database" else {full: "small/{name}"}))
    p.drop("a.csv", "v\n" + "0123456789\n" * 200_000)
    try:
        problems = p.run().problems
    except Outage as outage:
        problems = [str(outage)]
    assert "No space" in problems[0] or "full" in problems[0]
    assert p.names("drop") == (["a.csv"] if full == "archive" else [])
    assert full == "database" or p.names("small") == []
    small_disk()
    assert p.run().messages == []
    assert (p.sql("select count(*) from t"), p.states()) == ([(200_000,)], ["loaded"])


def test_back_outs_racing_loads_end_as_if_one_after_the_other(each):
    each.feed(mode="merge", key="k")
    for n in range(6):
        each.load(f"{n}.csv", f"k,v\nall,{n}\nown{n},{n}\n")
    for n in range(6, 12):
        each.drop(f"{n}.csv", f"k,v\nown{n},{n}\n")
    start = threading.Barrier(6)

    def act(n):
        start.wait()
        return each.run() if n < 3 else each.back_out(f"{n}.csv")

    with ThreadPoolExecutor(6) as pool:
        assert [outcome.messages for outcome in pool.map(act, range(6))] == [[]] * 6
    assert dict(each.rows("k, v")) == {"all": "2"} | {f"own{n}": str(n) for n in (0, 1, 2, *range(6, 12))}
    assert each.differences() == []
    with pytest.raises(Refused, match="already out"):
        each.back_out("3.csv")


def test_feeds_that_share_a_new_table_do_not_race_to_make_it(each):
    each.configure(feeds={name: {"files": f"drop/{name}*", "table": "t"} for name in "abcd"})
    for name in "abcd":
        each.drop(f"{name}.csv", f"v,{name}\n{name},1\n")
    with ThreadPoolExecutor(4) as pool:
        assert [outcome.messages for outcome in pool.map(each.run, "abcd")] == [[]] * 4
    assert each.values("v") == list("abcd")


def test_a_killed_batch_loses_no_file_and_is_answered_once(crashes):
    def prepare(p):
        answers = {"receipt": "out/{stem}.json", "rejects_to": "out/{stem}.csv"}
        p.feed("drop/*.lst", manifest="(?P<name>.+)", columns={"v": "integer"}, max_rejects=1, **answers)
        p.run()
        p.drop("1.csv", "v\n1\nx\n")
        p.drop("sub/2.csv", "v\n2\n")
        p.drop("a.lst", "1.csv\nsub/2.csv\n")

    for p in crashes(prepare, "run"):
        taken = p.take_away("out")
        assert p.values("v") == [1, 2] or not (taken or p.values("v"))
        assert p.run().messages == []
        taken += p.take_away("out")
        assert [(name, len(text.splitlines())) for name, text in taken] == [("a.csv", 2), ("a.json", 8)]
        assert p.values("v") == [1, 2]
        assert p.names("drop") + p.names("out") == []
        assert len(p.names("archive")) == 1
        assert p.differences() == []


def test_a_killed_export_is_sent_once_and_before_its_marker(crashes):
    def prepare(p):
        export = {"query": "select v from t", "to": "out/{id}.csv", "after": "t", "done_file": "{name}.ok"}
        p.configure(feeds={"t": {"files": "drop/*.csv"}}, exports={"out": export})
        p.load("a.csv", "v\n1\n")

    for p in crashes(prepare, "export", "out", "due"):
        taken = p.take_away("out")
        assert p.run_and_export() == []
        (name, text), marker = taken + p.take_away("out")
        assert (text, marker) == ("v\n1\n", (f"{name}.ok", ""))
        assert p.names("out") == []
        assert len(p.names("archive/out")) == 1
        assert p.rows("state, row_count", "file_etl_exports") == [("written", 1)]
