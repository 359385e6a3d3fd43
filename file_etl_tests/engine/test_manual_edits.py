"""What people and other applications write in the tables, and triggers that have a say."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from file_etl.commands.reload import reprocess
from file_etl.errors import Outage, Refused
from file_etl.warehouse.modes import upserts
from file_etl.warehouse.modes.base import Mode
from file_etl_tests.conftest import SERVERS
from file_etl_tests.support.project import wait_for, zipped

DATED = "drop/{date:%Y%m%d}.*"
MERGE = {"mode": "merge", "key": "k"}


@pytest.mark.parametrize("dry_run", [False, True], ids=["really", "dry run"])
@pytest.mark.parametrize(
    "work",
    [
        "update t set v = 'mine' where k = 'a'",
        "update t set note = 'mine' where k = 'b'",
        "update t set status = 'done' where k = 'b'",
    ],
)
def test_a_merge_s_back_out_discards_no_hand_work_unless_forced(each, work, dry_run):
    each.sql("create table t (k varchar(9), v varchar(9), note varchar(9), status varchar(9) default 'new')")
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k,v\na,1\n")
    each.load("20240102.csv", "k,v\na,2\nb,2\n")
    each.sql(work)
    before = each.rows("k, v, note, status")
    with pytest.raises(Refused, match="--force"):
        each.back_out("20240102.csv", dry_run=dry_run)
    assert each.rows("k, v, note, status") == before
    each.back_out("20240102.csv", force=True)
    assert each.rows("k, v") == [("a", "1")]


def test_what_the_database_filled_in_is_not_hand_work(each):
    each.sql(
        f"create table t (id {each.identity_column}, k varchar(9), n integer default -1, s varchar(9) default 'a:b%', "
        "paid decimal(5,2) default 0, made timestamp default current_timestamp)".replace(":b", r"\:b")
    )
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k\na\n")
    each.reload_all()
    each.back_out("20240101.csv")
    assert each.values("k") == []


def test_a_correction_that_a_newer_file_covers_comes_back_with_its_row(each):
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k,v\na,1\n")
    each.sql("update t set v = 'mine'")
    each.load("20240102.csv", "k,v\na,2\n")
    with pytest.raises(Refused, match="--force"):
        each.back_out("20240101.csv")
    each.back_out("20240102.csv")
    assert each.values("v") == ["mine"]


@pytest.mark.parametrize(("put_back", "expected"), [(True, ["by hand"]), (False, [])], ids=["put back", "left out"])
def test_a_version_that_someone_deleted_stays_deleted(each, put_back, expected):
    each.sql("create table t (k varchar(9) primary key, v varchar(9))")
    each.sql("insert into t values ('a', 'start')")
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k,v\na,1\n")
    each.sql("delete from t")
    if put_back:
        each.sql("insert into t (k, v) values ('a', 'by hand')")
    each.load("20240102.csv", "k,v\na,2\n")
    each.back_out("20240102.csv")
    assert each.values("v") == expected


def test_a_reload_mends_a_row_that_was_deleted_by_mistake(each):
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k,v\na,1\n")
    each.load("20240102.csv", "k,v\na,2\n")
    each.sql("delete from t")
    each.reload("20240102.csv")
    assert each.differences() == []
    each.back_out("20240102.csv")
    assert each.values("v") == ["1"]


@pytest.mark.parametrize("keys", [{}, MERGE], ids=["append", "merge"])
def test_reloading_all_overwrites_no_correction_unless_forced(each, keys):
    each.feed(**keys)
    each.load("a.csv", "k,v\na,1\n")
    each.sql("update t set v = 'mine'")
    with pytest.raises(Refused, match=r"a.csv~1.*line 2.*--force"):
        each.reload_all()
    each.reload_all(force=True)
    assert each.values("v") == ["1"]


def test_without_a_key_a_reload_wipes_no_hand_filled_column_unless_forced(each):
    each.sql("create table t (k varchar(9), note varchar(9))")
    each.feed()
    each.load("a.csv", "k\na\n")
    each.sql("update t set note = 'mine'")
    for reload in each.reload_all, lambda: each.reload("a.csv"):
        with pytest.raises(Refused, match=r"note in 1 row.*--force"):
            reload()
    assert "--force" in each.do(reprocess, each.deliveries()).messages[0]
    assert each.values("note") == ["mine"]
    each.reload("a.csv", force=True)
    assert each.values("note") == [None]


@pytest.mark.parametrize("edit", ["return frame.assign(v='new')", "raise ValueError"])
def test_a_changed_transform_is_applied_by_reloading_all(each, edit):
    (each.root / "step.py").write_text("def f(frame):\n    return frame.assign(v='old')\n")
    each.feed(transform="step:f")
    each.load("a.csv", "k\na\n")
    (each.root / "step.py").write_text(f"def f(frame):\n    {edit}\ndef g(frame):\n    return frame.assign(v='new')\n")
    each.feed(transform="step:g")
    assert "Not checked for changes made by hand" in each.reload_all().notes[0]
    assert each.values("v") == ["new"]


@pytest.mark.parametrize("columns", [{"v": "integer"}, {"k": "integer"}], ids=["a value's", "the key's"])
def test_a_new_type_keeps_what_was_filled_in_by_hand(each, columns):
    each.feed(DATED, **MERGE)
    each.load("20240101.csv", "k,v\n01,1\n02,1\n")
    each.load("20240102.csv", "k,v\n02,2\n")
    each.sql("alter table t add note varchar(9)")
    each.sql("update t set note = k")
    each.feed(DATED, **MERGE, columns=columns)
    each.reload_all()
    assert [(int(k), int(v), note) for k, v, note in each.rows("k, v, note")] == [(1, 1, "01"), (2, 2, "02")]
    assert each.differences() == []


def test_a_new_key_keeps_identities_and_hand_filled_columns(each):
    each.sql(f"create table t (id {each.identity_column}, k varchar(9), n varchar(9), note varchar(9))")
    each.sql("insert into t (k, n) values ('s', '1')")
    each.feed(DATED, **MERGE)
    each.load("20240101.zip", zipped({"x.csv": "k,n\na,1\n", "y.csv": "k,n\nb,1\ns,1\n"}))
    each.load("20240102.csv", "k,n\nb,2\nc,2\n")
    each.sql("update t set note = k")
    before = each.rows("k, n, id, note")
    each.feed(DATED, mode="merge", key=["k", "n"])
    each.reload_all()
    assert [row[:2] for row in each.rows("k, n, id, note") if row not in before] == [("b", "1")]
    assert set(before) < set(each.rows("k, n, id, note"))
    assert each.differences() == []


def test_a_rebuild_that_would_merge_away_a_hand_filled_row_is_refused(each):
    each.sql("create table t (k varchar(9), v varchar(9), note varchar(9))")
    each.feed(DATED)
    each.load("20240101.csv", "k,v\na,1\n")
    each.load("20240102.csv", "k,v\na,2\n")
    each.sql("update t set note = v")
    each.feed(DATED, **MERGE)
    with pytest.raises(Refused, match=r"note in 1 row.*--force"):
        each.reload_all()
    each.reload_all(force=True)
    assert each.rows("v, note") == [("2", "2")]


# Other applications, at the same time

WRITES = ["update t set v = 'theirs' where k = 'a'", "insert into t (k, v) values ('b', 'theirs')"]
WAITING = {
    "postgresql": "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'",
    "mysql": "select 1 from information_schema.processlist where db = database() and info like '%file_etl_incoming%' "
    "and time_ms > 300",
    "mssql": "select 1 from sys.dm_exec_requests where database_id = db_id() and blocking_session_id <> 0",
}


def merging(project, constraint):
    project.sql(f"create table t (k varchar(9) {constraint}, v varchar(9))")
    project.sql("insert into t values ('a', 'start')")
    project.feed(DATED, **MERGE)
    project.load("20240101.csv", "k,v\nz,first\n")
    project.drop("20240102.csv", "k,v\na,ours\nb,ours\n")


def assert_theirs_is_a_starting_row(project):
    assert project.rows("k, v") == [("a", "ours"), ("b", "ours"), ("z", "first")]
    project.back_out("20240102.csv")
    assert "theirs" in project.values("v")


@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("constraint", ["primary key", ""])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_commits_while_a_merge_waits_is_a_starting_row(each, constraint, write):
    merging(each, constraint)
    with ThreadPoolExecutor(1) as pool:
        with each.engine.begin() as other:
            other.exec_driver_sql(write)
            running = pool.submit(each.run)
            wait_for(lambda: each.sql(WAITING[each.dialect]), 20)
        assert running.result().messages == []
    assert_theirs_is_a_starting_row(each)


@pytest.mark.parametrize("kind", ["mariadb"])
@pytest.mark.parametrize("constraint", ["primary key", ""])
@pytest.mark.parametrize("before", ["displace", "insert_new_keys"])
@pytest.mark.parametrize("commits", ["at once", "later"])
def test_a_row_that_slips_past_a_merge_s_lock_is_a_starting_row(each, monkeypatch, constraint, before, commits):
    merging(each, constraint)
    step, other = getattr(upserts._Arrival, before), each.engine.connect()

    def overtaken(*args):
        monkeypatch.setattr(upserts._Arrival, before, step)
        other.exec_driver_sql(WRITES[1])
        if commits == "later":
            threading.Timer(0.5, other.commit).start()
        else:
            other.commit()
        return step(*args)

    monkeypatch.setattr(upserts._Arrival, before, overtaken)
    assert each.run().messages == []
    other.close()
    assert_theirs_is_a_starting_row(each)


# Transactions and triggers


@pytest.mark.parametrize("moment", ["before the rows", "after the rows"])
def test_a_rollback_that_the_driver_swallows_records_no_load(each, monkeypatch, moment):
    each.feed()
    each.load("a.csv", "v\n1\n")
    each.drop("b.csv", "v\n2\n")
    put = Mode.put

    def rolled_back(mode, table, *args):
        driver = table.database.connection.connection.driver_connection
        if moment == "before the rows":
            driver.rollback()
        counts = put(mode, table, *args)
        if moment == "after the rows":
            driver.rollback()
        return counts

    with monkeypatch.context() as patch, pytest.raises(Outage, match="ended a transaction"):
        patch.setattr(Mode, "put", rolled_back)
        each.run()
    assert each.states() == ["loaded", "archived"]
    assert each.values("v") == ["1"]
    each.run()
    assert each.values("v") == ["1", "2"]


def skip_rows(project, event, condition):
    if project.dialect == "sqlite":
        project.sql(f"create trigger skip before {event} on t when {condition} begin select raise(ignore); end")
    else:
        project.sql("create function skip() returns trigger language plpgsql as $$ begin return null; end $$")
        project.sql(f"create trigger skip before {event} on t for each row when ({condition}) execute function skip()")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])  # a trigger in MariaDB cannot drop a row
@pytest.mark.parametrize(("keys", "event"), [({}, "insert"), (MERGE, "insert"), (MERGE, "update")])
def test_a_trigger_that_drops_rows_fails_the_file(each, keys, event):
    each.sql("create table t (k varchar(9), v varchar(9))")
    each.sql("insert into t values ('a', 'start')")
    skip_rows(each, event, "new.v = 'x'")
    each.feed(**keys)
    dropped = "a" if event == "update" else "b"
    assert "kept only 1 of its 2 rows" in each.refuse("a.csv", f"k,v\n{dropped},x\nc,1\n")
    assert each.values("v") == ["start"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_trigger_that_keeps_rows_refuses_the_back_out(each):
    each.feed()
    each.load("a.csv", "v\nx\n")
    skip_rows(each, "delete", "old.v = 'x'")
    with pytest.raises(Refused, match=r"keeps 1 row of a.csv~1"):
        each.back_out("a.csv")
    assert each.states() == ["loaded"]


def test_what_a_trigger_fills_in_is_not_hand_work(project):
    project.sql("create table t (k text, audit text)")
    project.sql("create trigger fill after insert on t begin update t set audit = 'seen' where k = new.k; end")
    project.feed()
    project.load("a.csv", "k\na\n")
    assert project.reload("a.csv").messages == []


def test_a_reload_puts_a_deleted_row_back_with_its_starting_rows_other_columns(each):
    each.sql(
        f"create table t (id {each.identity_column}, k varchar(9), v varchar(9), x varchar(9) not null default 'd')"
    )
    each.sql("insert into t (k, v, x) values ('a', 'start', 's')")
    each.feed(mode="merge", key="k")
    each.load("a.csv", "k,v\na,1\nb,1\n")
    each.sql("delete from t")
    each.reload("a.csv")
    assert each.rows("k, v, x") == [("a", "1", "s"), ("b", "1", "d")]
    each.back_out("a.csv")
    assert each.rows("k, v, x") == [("a", "start", "s")]
