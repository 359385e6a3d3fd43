"""Ledgers that the first release really made open whole, whatever is killed on the way."""

import contextlib
import itertools
import json
import os
import sys

import pytest
import sqlalchemy as sa

from file_etl.commands.reload import reload_failed
from file_etl.errors import Refused
from file_etl_tests.conftest import SERVERS, new_database
from file_etl_tests.support.crash import killed_at
from file_etl_tests.support.logins import limited_login
from file_etl_tests.support.project import Project, zipped
from file_etl_tests.support.releases import configure, release

pytestmark = pytest.mark.slow

EVENT = "id, file_id, happened_at, state, reason, run_id"
DATED = "{date:%Y%m%d}.csv"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return release(1, tmp_path_factory.mktemp("first_release"))


def test_every_kind_of_history_goes_on(each, first_release):
    feeds = {
        "sent": {"resent": "append", "columns": {"v": "integer"}, "max_rejects": 1, "stamp": {"at_": "path"}},
        "latest": {"files": f"drop/latest/{DATED}", "mode": "replace", "columns": {"id": "integer"}},
        "merged": {"files": f"drop/merged/{DATED}", "mode": "merge", "key": "k", "missing_columns": "allow"},
        "zips": {
            "keep_latest": True,
            "stage": "out/{name}",
            "tables": {"za": {"member": "a*"}, "zb": {"member": "b*"}},
        },
        "moved": {"table": False, "take": "copy", "stage": "out/{name}", "done_file": "{name}.done"},
    }
    configure(each, **feeds)
    each.sql("create table merged (k varchar(9) primary key, v varchar(9), x varchar(9) default 'd')")
    each.sql("insert into merged values ('a', 'start', 's')")
    with first_release(each) as old:
        for content in "v\n1\nx\n", "v\n2\n", "v\n2\n", "v\nx\ny\n":
            old.load("sent", "a.csv", content)
        feeds["sent"]["resent"] = "replace"
        configure(each, **feeds)
        old.load("sent", "a.csv", "v\n3\n")
        old.load("latest", "20240101.csv", "Region,Period\nNorth,Q1\n\nid,amount\n1,5\n")
        old.load("latest", "20240102.csv", "id,amount,region,period\n2,6,South,Q2\n")
        for day, content in (2, "k,v,x\nb,2,own\n"), (3, "k,v\na,3\nb,3\n"), (1, "k,v\na,1\n"), (4, "k,v\nc,4\n"):
            old.load("merged", f"2024010{day}.csv", content)
        old("back_out", "merged", "20240104.csv")
        each.drop("1.zip", zipped({"a.csv": "v\n1\n", "b.csv": "v\n1\n"}), "drop/zips")
        old.load("zips", "2.zip", zipped({"a2.csv": "v\n2\n", "b2.csv": "v\n2\n", "notes.txt": ""}))
        each.drop("a.txt", "text", "drop/moved")
        old.load("moved", "a.txt.done", "")
        each.drop("b.csv", "v\n9\n", "drop/sent")
        old("find", "sent")
        tables = {name: each.rows("*", name) for name in ("sent", "latest", "merged", "za", "zb")}
        deliveries = each.rows("id, feed, name, state, row_count, reject_count, reason, archive", "file_etl_deliveries")
        events = each.rows(EVENT, "file_etl_events")

        before = each.snapshot()
        files = json.loads(each.call("status", "--json"))
        assert [(file["id"], file["state"]) for file in files] == sorted((row[0], row[3]) for row in deliveries)
        assert "Would load 20240103.csv" in each.call("reload", "merged", "20240103.csv", "--dry-run")
        assert each.snapshot() == before

        assert [each.differences(feed) for feed in feeds] == [[]] * len(feeds)
        assert {name: each.rows("*", name) for name in tables} == tables
        assert (
            each.rows("id, feed, name, state, row_count, reject_count, reason, archive", "file_etl_deliveries")
            == deliveries
        )
        assert each.rows(EVENT, "file_etl_events") == events
        old("run", "sent", answer="The ledger has format 3")

    assert [each.run(feed).messages for feed in feeds] == [[]] * len(feeds)
    assert len(each.deliveries("moved")) == 1
    each.name = "sent"
    each.back_out("a.csv")
    assert each.values("v", "sent") == [1, 2, 9]
    each.name = "latest"
    each.back_out("20240102.csv")
    assert each.rows("id, amount", "latest") == [(1, "5")]
    each.load("latest/20240103.csv", "id,amount,added\n3,7,x\n")
    each.name = "merged"
    each.back_out("20240101.csv")
    each.back_out("20240102.csv")
    assert each.rows("k, v, x", "merged") == [("a", "3", "s"), ("b", "3", "d")]
    each.back_out("20240103.csv")
    assert each.rows("k, v, x", "merged") == [("a", "start", "s")]
    each.name = "zips"
    each.back_out("2.zip")
    assert each.values("v", "zb") == ["1"]
    assert [each.differences(feed) for feed in feeds] == [[]] * len(feeds)


def test_what_the_first_release_got_wrong_is_found_and_mended(project, first_release):
    configure(project, t={"resent": "append"})
    with first_release(project) as old:
        for number in 1, 2, 3:
            old.load("t", "a.csv", f"v\n{number}\n")
        configure(project, t={"resent": "replace"})
        old.load("t", "a.csv", "v\n4\n")
        old("back_out", "t", "a.csv")
    assert project.values("v") == ["3"]
    assert [line.split()[0] for line in project.differences()] == ["a.csv~1", "a.csv~2"]
    project.reload_all()
    assert project.values("v") == ["1", "2", "3"]


def test_a_load_without_a_layout_must_still_match_its_count(project, first_release):
    configure(project, t={"mode": "replace"})
    with first_release(project) as old:
        old.load("t", "a.csv", "v\n1\n")
        old.load("t", "b.csv", "v\n2\n")
    project.sql("""update file_etl_deliveries set details = replace(details, '"rows": 1', '"rows": 2') where id = 1""")
    with pytest.raises(Refused, match="gives 1 record, and gave 2"):
        project.back_out("b.csv")


def test_a_failed_file_keeps_its_reason_and_can_be_mended(project, first_release):
    configure(project, t={"columns": {"day": "date"}, "stage": "out/{name}"})
    with first_release(project) as old:
        old.load("t", os.fsdecode(b"caf\xe9.csv") if sys.platform == "linux" else "a.csv", "day\n1/2/2024\n")
    assert "date_order" in project.deliveries()[0].details.failure.bad_rows[0]
    configure(project, t={"columns": {"day": "date"}, "stage": "out/{name}", "read": {"date_order": "dmy"}})
    project.do(reload_failed)
    assert project.values("day") == ["2024-02-01"]


def merged_twice(project, first_release, table):
    configure(project, t={"table": table, "mode": "merge", "key": "k"})
    with first_release(project) as old:
        old.load("t", "a.csv", "k,v\n1,a\n")
        old.load("t", "b.csv", "k,v\n1,b\n")


def side_tables(project, schema):
    return [name for name in sa.inspect(project.engine).get_table_names(schema) if name.startswith("file_etl_held")]


@pytest.mark.parametrize("kind", SERVERS)
def test_a_side_table_moves_to_its_table_s_schema(each, other_schema, first_release):
    merged_twice(each, first_release, f"{other_schema}.t")
    [side] = side_tables(each, None)
    each.run()
    assert side_tables(each, None) == []
    assert side_tables(each, other_schema) == [side]
    each.back_out("b.csv")
    assert each.sql(f"select v from {other_schema}.t") == [("a",)]


def test_a_killed_migration_is_finished_by_the_next_command(kind, tmp_path, first_release):
    for nth in itertools.count(1):
        with new_database(kind) as url, contextlib.ExitStack() as stack:
            project, table = Project(tmp_path / str(nth), url), "t"
            if kind == "mariadb":  # where each change of the schema commits by itself
                table = f"{sa.make_url(stack.enter_context(new_database(kind))).database}.t"
            merged_twice(project, first_release, table)
            was_killed = killed_at(nth, project, "deliveries")
            project.back_out("b.csv")
            assert project.sql(f"select v from {table}") == [("a",)]
            assert project.differences() == []
        if not was_killed:
            break
    assert nth > 3


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_limited_login_migrates_once_an_owner_has_run_the_ddl(each, other_schema, first_release):
    merged_twice(each, first_release, f"{other_schema}.t")
    each.run_script(each.call("ddl"))
    with limited_login(each, other_schema):
        configure(each, t={"table": f"{other_schema}.t", "mode": "merge", "key": "k"})
        each.back_out("b.csv")
        assert each.differences() == []
    assert each.sql(f"select v from {other_schema}.t") == [("a",)]
