"""Ledgers that the second release really made open whole, and no stricter rule costs an old file its undo."""

import gzip
import itertools

import pytest

from file_etl.errors import Refused
from file_etl_tests.conftest import new_database
from file_etl_tests.reading.test_formats import with_zeros
from file_etl_tests.support.crash import killed_at
from file_etl_tests.support.logins import limited_login
from file_etl_tests.support.project import Project
from file_etl_tests.support.releases import configure, release

pytestmark = pytest.mark.slow

DELIVERY = "id, feed, name, state, row_count, reject_count, reason, archive"
CHANGES = {"key": "k", "full": True}
A, B = "k,v\n1,a\n", "k,v\n1,b\n2,b\n"


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return release(2, tmp_path_factory.mktemp("second_release"))


def test_every_kind_of_history_goes_on(each, second_release):
    feeds = {
        "appended": {"columns": {"v": "integer"}, "max_rejects": 1},
        "merged": {"mode": "merge", **CHANGES},
        "versions": {"mode": "history", **CHANGES},
        "slices": {"mode": "replace", "per": "k"},
    }
    configure(each, **feeds)
    with second_release(each) as old:
        old.load("appended", "a.csv.gz", gzip.compress(b"v\n1\nx\n"))
        for feed, (name, content) in itertools.product(list(feeds)[1:], [("a.csv", A), ("b.csv", B), ("b.csv", B)]):
            old.load(feed, name, content)
        tables = {name: each.rows("*", name) for name in (*feeds, "file_etl_events", "file_etl_rejects")}
        deliveries = each.rows(DELIVERY, "file_etl_deliveries")

        before = each.snapshot()[-2:] if each.dialect != "sqlite" else (each.root / "warehouse.db").read_bytes()
        each.call("sweep", "--dry-run")
        for feed in list(feeds)[1:]:
            assert "Would back out b.csv" in each.call("backout", feed, "b.csv", "--dry-run")
        assert before == (
            each.snapshot()[-2:] if each.dialect != "sqlite" else (each.root / "warehouse.db").read_bytes()
        )

        assert [each.differences(feed) for feed in feeds] == [[]] * len(feeds)
        assert {name: each.rows("*", name) for name in tables} == tables
        assert each.rows(DELIVERY, "file_etl_deliveries") == deliveries
        old("run", "merged", answer="The ledger has format 3")
    for each.name in list(feeds)[1:]:
        each.load(f"{each.name}/c.csv", "k,v\n1,c\n")
        each.back_out("b.csv")
        each.back_out("c.csv")
        assert each.rows("k, v", each.name) == [("1", "a")]
        assert each.differences() == []


OLD_RULES = {
    "a footer": ({"columns": {"n": "integer", "v": "text"}}, "a.csv", "n,v\n1,a\nSource: the ledger,\n"),
    "a title": ({"columns": {"n": "text", "v": "text"}}, "a.csv", "al,London\nn,v\ncy,York\n"),
    "a year": ({"columns": {"v": "date"}, "read": {"date_order": "dmy"}}, "a.csv", "n,v\n1,05/03/67\n"),
    "half a character": ({"read": {"records": "r"}}, "a.json", r'{"r": [{"n": 1, "v": "x\ud83dy"}]}'),
    "a division": ({"columns": {"n": "integer", "v": {"type": "integer", "sql": "1 / n"}}}, "a.csv", "n\n0\n"),
    "text as a number": ({"columns": {"v": {"type": "integer", "sql": "2 * n"}}}, "a.csv", "n\n4\n"),
}


@pytest.mark.parametrize("rule", OLD_RULES)
def test_an_old_file_comes_back_as_it_was_loaded(project, second_release, rule):
    keys, name, content = OLD_RULES[rule]
    configure(project, t={"mode": "replace", **keys})
    with second_release(project) as old:
        old.load("t", name, content)
        rows = project.rows("n, v")
        old.load("t", f"b{name}", content)
    project.back_out(f"b{name}")
    assert len(rows) == 1
    assert project.rows("n, v") == rows
    assert project.rows("_file_id") == [(1,)]


def test_verify_names_what_the_second_release_got_wrong_and_reload_mends_it(project, second_release):
    stamped = {"files": "drop/stamped/{store}.csv", "mode": "replace", "per": "store", "stamp": {"store": "store"}}
    feeds = {"twins": {"mode": "replace"}, "stamped": stamped, "texts": {"where": "n > 100"}}
    configure(project, **feeds | {"twins": {"mode": "replace", "min_rows": 1, "columns": {"v": "text(1)"}}})
    with second_release(project) as old:
        for content in A, "k,v\n1,b\n2,long\n", A:
            old.load("twins", "p.csv", content)
        configure(project, **feeds | {"twins": {"mode": "replace", "max_rejects": 1}})
        old("reload", "twins", "p.csv~2")
        for content in A, "k,v\n":
            old.load("stamped", "north.csv", content)
        old.load("texts", "a.csv", "n\n99\n1000\n")
    configure(project, **feeds | {"texts": {"where": "cast(n as integer) > 100"}})
    for project.name, column, wrong, right in (
        ("twins", "v", ["b"], ["a"]),
        ("stamped", "v", ["a"], []),
        ("texts", "n", ["1000", "99"], ["1000"]),
    ):
        assert f"file-etl reload {project.name} " in project.differences()[-1]
        assert project.values(column, project.name) == wrong
        project.reload_all()
        assert project.values(column, project.name) == right
        assert project.differences() == []


def test_undated_files_that_were_found_together_get_times_of_their_own(project, second_release):
    configure(project, t={"mode": "history", "key": "k"})
    with second_release(project) as old:
        for v in "123":
            project.drop(f"{v}.csv", f"k,v\na,{v}\n", "drop/t")
        old("find", "t")
    project.run()
    assert project.values("v") == ["1", "2", "3"]


def test_the_values_of_variables_are_taken_out(each, second_release, monkeypatch):
    monkeypatch.setenv("SALT", "pepper-4711")
    columns = {"size": {"type": "integer", "sql": each.length + "(replace(v, 'a', '${SALT}'))"}}
    configure(each, t={"mode": "replace", "columns": columns, "reject_when": "v in ('x', '${SALT}')", "max_rejects": 1})
    with second_release(each) as old:
        for name, content in ("a.csv", "v\na\nx\n"), ("b.csv", "v\nx\nx\n"), ("c.csv", "v\nc\n"):
            old.load("t", name, content)

    def ledger():
        return repr([each.rows("*", f"file_etl_{name}") for name in ("settings", "deliveries", "events", "rejects")])

    assert "pepper" in ledger()
    each.run()
    assert "pepper" not in ledger()
    monkeypatch.setenv("SALT", "salt")
    with pytest.raises(Refused, match="has changed since"):
        each.back_out("c.csv")
    monkeypatch.setenv("SALT", "pepper-4711")
    each.back_out("c.csv")
    assert each.values("size") == [11]


def merged_twice(project, second_release):
    configure(project, t={"mode": "merge", "key": "k"})
    with second_release(project) as old:
        old.load("t", "a.csv", A)
        old.load("t", "b.csv", B)


def test_a_killed_migration_is_finished_by_the_next_command(kind, tmp_path, second_release):
    for nth in itertools.count(1):
        with new_database(kind) as url:
            merged_twice(project := Project(tmp_path / str(nth), url), second_release)
            was_killed = killed_at(nth, project, "deliveries")
            project.back_out("b.csv")
            assert project.values("v") == ["a"]
            assert project.differences() == []
        if not was_killed:
            break
    assert nth > 3


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_limited_login_migrates_once_an_owner_has_run_the_ddl(each, other_schema, second_release):
    merged_twice(each, second_release)
    each.run_script(each.call("ddl"))
    with limited_login(each, other_schema):
        configure(each, t={"mode": "merge", "key": "k"})
        each.back_out("b.csv")
    assert each.values("v") == ["a"]


def test_keys_that_lost_excels_zeros_hold_the_feed_up_until_it_is_rebuilt(project, second_release):
    configure(project, t={"mode": "merge", "key": "zip"})
    with second_release(project) as old:
        old.load("t", "a.xlsx", with_zeros("xlsx"))
    assert "leading zeros" in project.differences()[0]
    project.drop("b.xls", with_zeros("xls"), "drop/t")
    with pytest.raises(Refused, match="reload t --all"):
        project.run()
    project.call("reload", "t", "--all")
    project.run()
    assert project.values("zip") == ["00501", "10001"]
    assert project.differences() == []


def test_the_sweep_compacts_the_second_releases_snapshots_and_each_can_still_be_backed_out(each, second_release):
    configure(each, t={"mode": "history", **CHANGES, "files": "drop/t/{date:%Y%m%d}.csv"})
    with second_release(each) as old:
        for day, v in enumerate("aabb", 1):
            old.load("t", f"2024010{day}.csv", f"k,v\n1,{v}\n2,same\n")
    [undo], versions = each.values("side_table", "file_etl_tables"), each.rows("*")
    assert each.sql(f"select count(k) from {undo}") == [(8,)]
    each.sweep()
    assert each.sql(f"select count(k) from {undo}") == [(3,)]
    assert each.rows("*") == versions
    each.back_out("20240103.csv")
    each.back_out("20240101.csv")
    assert each.rows("k, v, _file_name") == [
        ("1", "a", "20240102.csv"),
        ("1", "b", "20240104.csv"),
        ("2", "same", "20240102.csv"),
    ]
    assert each.differences() == []


def test_facts_that_took_the_current_version_are_guarded_and_mended_once_their_lookup_says_when(each, second_release):
    if each.dialect == "mssql":
        pytest.skip("that release could not look text up there, so no such ledger exists")
    each.sql(f"create table d (id {each.identity_column}, k varchar(9), v varchar(9))")
    dimension = {"mode": "history", "key": "k", "files": "drop/d/{date:%Y%m%d}.csv"}
    lookup = {"lookup": "d.id", "match": {"k": "k"}}
    configure(each, d=dimension, t={"columns": {"k": "text", "day": "date", "d_id": lookup}})
    with second_release(each) as old:
        old.load("d", "20240101.csv", A)
        old.load("d", "20240110.csv", "k,v\n1,b\n")
        old.load("t", "facts.csv", "k,day\n1,2024-01-05\n")
    with pytest.raises(Refused, match="needs as_of"):
        each.run()
    assert "has looked up" in each.call("backout", "d", "20240110.csv", exits=1)
    configure(each, d=dimension, t={"columns": {"k": "text", "day": "date", "d_id": lookup | {"as_of": "day"}}})
    assert "facts.csv~3 is stale" in each.differences()[0]
    each.call("reload", "t", "--stale")
    assert each.values("d_id") == [1]
