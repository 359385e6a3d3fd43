"""`check`, `try`, `status` and `reload --dry-run` say what a load would do, and leave nothing behind."""

import json
import random
import re
from datetime import date, timedelta

import pytest

from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}.csv"


def tried(project, content, name="a.csv", exits=0):
    path, before = project.drop(name, content, "elsewhere"), project.snapshot()
    said = project.call("try", "t", path, exits=exits)
    assert project.snapshot() == before
    return said


def test_looking_at_an_empty_database_makes_nothing(each):
    each.feed(mode="history", key="id", columns={"id": "integer", "twice": {"sql": "id * 2", "type": "integer"}})
    each.drop("b.csv", "id\n1\n")
    said = tried(each, "id,extra\n41,x\n")
    assert re.search(r"41 +x +82", said)
    assert "CREATE TABLE t" in said
    before = each.snapshot()
    assert "t: in order" in each.call("check")
    assert "the next pass will take it" in each.call("status")
    assert "no failed file" in each.call("reload", "t", "--failed", "--dry-run")
    assert "CREATE TABLE t" in each.call("ddl")
    assert each.snapshot() == before


def test_try_finds_the_rows_that_a_load_sets_aside_and_uses_no_identity(each):
    each.sql("create table towns (id integer primary key)")
    each.sql("insert into towns values (1)")
    each.sql(
        f"create table t (id {each.identity_column}, code varchar(9) unique, n integer check (n > 0), town integer, "
        "foreign key (town) references towns (id))"
    )
    each.sql("insert into t (code) values ('taken')")
    each.feed(max_rejects=6)
    content = "code,n,town\na,1,1\nb,x,1\nc,0,1\nd,1,2\ntaken,1,1\na,2,1\n,1,\n,1,\n"
    said = tried(each, content)
    each.load("a.csv", content)
    bad = [3, 4, 5, 6, 7, 9] if each.dialect == "mssql" else [3, 4, 5, 6, 7]  # whose UNIQUE takes only one NULL
    assert sorted(map(int, re.findall(r"  line (\d+)", said))) == sorted(each.bad_rows()) == bad
    assert f"insert {8 - len(bad)} rows" in said


def test_a_back_outs_dry_run_counts_the_rows_that_a_returning_file_sets_aside(each):
    each.feed(mode="replace")
    each.load("a.csv", "k\na\n")
    each.load("b.csv", "k\nb\nc\n")
    each.sql("insert into t (k) values ('by hand')")
    foretold, done = (" ".join(each.back_out("b.csv", dry_run=dry).notes) for dry in (True, False))
    assert re.findall(r"(\d+) rows?", foretold) == re.findall(r"(\d+) rows?", done) == ["3", "1"]


def test_try_shows_the_good_rows_of_a_file_that_would_fail(project):
    project.feed(columns={"n": "integer"})
    said = tried(project, "n\n41\nx\ny\n", exits=1)
    assert "t: 1 row, 2 bad" in said
    assert 'It would fail. a.csv line 3, n: "x" is not an integer' in said


@pytest.mark.parametrize(
    ("keys", "name", "content", "words", "exits"),
    [
        ({}, "a.csv", "k\n1\n", "would be a duplicate", 0),
        ({}, "a.csv", "k\n2\n", "Set resent", 1),
        ({"resent": "replace"}, "a.csv", "k\n2\n3\n", "insert 2 rows, update 0 and delete 1", 0),
        ({"min_rows": 1}, "b.csv", "k\n", "min_rows", 1),
        ({"mode": "merge", "key": "k"}, "b.csv", "k\n2\n2\n", "the same key", 1),
        ({"stage": "out"}, "b.csv", "k\n2\n", "staged as out/b.csv", 0),
        ({"files": "drop/{shop}.csv", "stamp": {"shop": "shop"}}, "b.txt", "k\n2\n", "would not take it", 0),
    ],
)
def test_try_judges_a_file_among_the_feeds_others(project, keys, name, content, words, exits):
    project.feed(**keys)
    project.load("a.csv", "k\n1\n")
    assert words in tried(project, content, name, exits)


def test_try_checks_the_control_file_beside_it_and_runs_no_statement(project):
    project.feed(done_file="{stem}.ctl", control=r"(?P<rows>\d+)", after_load="delete from nowhere")
    assert "control was not checked" in tried(project, "k\n1\n")
    project.drop("a.ctl", "2", "elsewhere")
    assert "gives 2 rows" in tried(project, "k\n1\n", exits=1)


def test_try_says_what_it_cannot_know_of_a_files_later_table(project):
    lines = {"member": "b*", "columns": {"id": {"lookup": "heads.id", "match": {"k": "k"}}}}
    project.feed(tables={"heads": {"member": "a*"}, "parts": lines})
    assert "was not tried" in tried(project, zipped({"a.csv": "k,id\n1,2\n", "b.csv": "k\n1\n"}), "a.zip")


@pytest.mark.parametrize(
    "keys",
    [
        {"mode": "replace"},
        {"mode": "replace", "per": "v"},
        {"mode": "merge", "key": "k"},
        {"mode": "merge", "key": "k", "delete_when": "v = 'D'"},
        {"mode": "merge", "key": "k", "full": True, "where": "v <> 'D'"},
        {"mode": "history", "key": "k", "delete_when": "v = 'D'"},
        {"mode": "history", "key": "k", "full": True},
    ],
    ids=lambda keys: " ".join(map(str, keys.values())),
)
def test_the_counts_that_try_gives_are_those_of_the_load(each, keys):
    each.sql("create table t (k varchar(9), v varchar(9))")
    each.sql("insert into t values ('1', 'a'), ('9', 'b')")
    each.feed(DATED, **keys)
    chance = random.Random(str(keys))
    for day in [1, 2, 3, 4] if keys["mode"] == "history" else [2, 5, 3, 6, 1]:
        rows = "".join(f"{k},{chance.choice(['a', 'b', 'D', ''])}\n" for k in chance.sample(range(1, 7), 4))
        path = each.drop(f"2024010{day}.csv", f"k,v\n0,a\n{rows}")
        described = re.search(r"insert (\d+) rows?, update (\d+) and delete (\d+)", each.call("try", "t", path))
        assert each.run().messages == []
        counts = each.deliveries()[-1].counts
        assert list(map(int, described.groups())) == [
            counts.get(name, 0) for name in ("inserted", "updated", "deleted")
        ]


def test_a_dry_reload_tells_of_each_file_and_of_a_rebuild(each):
    each.feed(DATED, columns={"n": "text"}, max_rejects=1)
    each.load("20240101.csv", "n\n1\nx\n")
    each.load("20240102.csv", "n\n2\n")
    each.feed(DATED, columns={"n": "integer"}, max_rejects=1, mode="merge", key="n")
    before = each.snapshot()
    assert "mode has changed" in each.call("reload", "t", "20240101.csv", "--dry-run", exits=1)
    said = each.call("reload", "t", "--all", "--dry-run")
    assert "Would change n of t to integer." in said
    assert "Would load 20240101.csv~1: 1 row and 1 bad row, in place of 2 rows." in said
    assert each.snapshot() == before


def test_a_dry_reload_is_refused_as_the_reload_would_be_and_fails_no_file(project):
    project.sql("create table t (n integer, note text)")
    project.feed()
    project.load("a.csv", "n\n1\n")
    project.refuse("b.csv", "n\nx\n")
    project.sql("update t set note = 'mine'")
    before = project.snapshot()
    assert "--force" in project.call("reload", "t", "a.csv", "--dry-run", exits=1)
    assert "b.csv line 2" in project.call("reload", "t", "--failed", "--dry-run", exits=1)
    assert "Would load a.csv~1" in project.call("reload", "t", "a.csv", "--dry-run", "--force")
    assert project.snapshot() == before


@pytest.mark.parametrize(
    ("keys", "words", "exits"),
    [
        ({"transform": "absent:derive"}, "absent", 2),
        ({"after_load": "absent.sql"}, "absent.sql", 2),
        ({"after_load": "commit"}, "transaction", 2),
        ({"notify": "nonsense"}, "Apprise", 2),
        ({"setle": 1}, "settle", 2),
    ],
)
def test_check_finds_faults_in_the_projects_files_without_a_database(project, keys, words, exits):
    project.url = "sqlite:///no/such/folder.db"
    project.feed("nowhere/*", **keys)
    assert words in project.call("check", "--offline", exits=exits)


def test_check_finds_what_a_load_would_trip_over_in_every_feed(each):
    each.sql("create table own (n integer)")
    each.drop("plain", "", "blocked")
    number = {"columns": {"n": "integer"}}
    faults = {
        "nowhere": {"files": "nowhere/*"},
        "no folder": {"archive": "blocked/plain/{name}"},
        "absent": {"table": "absent.t"},
        "mistyped": {"where": "mistyped > 0", **number},
        "no_function": {"where": "no_function(anything) > 0"},
        "no_table": {"columns": {"id": {"lookup": "no_table.id", "match": {"n": "n"}}}},
        "is declared date": {"table": "own", "columns": {"n": "date"}},
        "no_column": {"after_load": "update own set no_column = :file_id"},
        "no_procedure": {"after_load": "call no_procedure(:file_id)"},
    }
    if each.dialect == "mssql":  # which cannot check a statement without running it
        del faults["no_column"], faults["no_procedure"]
    each.configure(feeds={f"f{n}": {"files": f"drop/f{n}*", **keys} for n, keys in enumerate(faults.values())})
    before = each.snapshot()
    _, *reports = re.split(r"(?m)^f\d+: ", each.call("check", exits=1))
    for words, report in zip(faults, reports, strict=True):
        assert report.startswith("1 problem") and words in report
    assert each.snapshot() == before


def test_check_passes_a_sound_config_whose_tables_are_still_to_be_made(each):
    each.sql("create table totals (n integer)")
    sales = {
        "files": "drop/sales*",
        "columns": {"id": {"lookup": "stores.id", "match": {"code": "store"}}, "up": {"sql": "upper(item)"}},
        "after_load": ["delete from totals where n = :rows", "insert into totals select id from sales"],
    }
    each.configure(
        feeds={"sales": sales, "stores": {"files": "drop/st*", "columns": {"code": "text", "id": "integer"}}}
    )
    said = each.call("check")
    assert "sales: in order" in said
    assert f"Not checked: {'2 statements' if each.dialect == 'mssql' else '1 statement'} of after_load" in said


def test_status_says_why_a_file_will_not_be_taken_in_each_of_its_forms(project):
    project.feed(transform="absent:derive")
    project.drop("a.csv", "n\n1\n")
    [file] = json.loads(project.call("status", "--json"))
    for said in file["reason"], project.call("status"), project.call("status", "t", "a.csv"):
        assert "the feed is held up: transform absent:derive" in said


def test_a_named_table_of_rules_must_exist(project):
    project.configure(sweep={"table": "file_sweper"})
    assert "file_sweper" in project.call("check", exits=1)
    assert "file_sweper" in project.call("sweep", exits=1)
    assert project.sql("select name from sqlite_master where name like 'file_sw%'") == []


@pytest.mark.parametrize("command", [("sweep",), ("backout", "t", "a.csv")])
def test_a_dry_run_makes_no_ledger(project, command):
    project.feed()
    project.call(*command, "--dry-run", exits=len(command) > 1)
    assert not (project.root / "warehouse.db").exists()


def test_a_dry_back_out_erases_no_rejects(project):
    project.feed(columns={"n": "integer"}, max_rejects=1)
    project.load("a.csv", "n\n1\nx\n")
    project.feed(columns={"n": "integer"}, max_rejects=1, preview=False)
    project.call("backout", "t", "a.csv", "--dry-run")
    assert project.values("text", "file_etl_rejects") == ["x"]


def test_a_dry_sweep_knows_a_moved_archive_as_the_sweep_does(project):
    project.feed(archive="old/{name}", archive_days=0)
    project.load("a.csv", "v\n1\n")
    (project.root / "old").rename(project.root / "new")
    project.feed(archive="new/{name}", archive_days=0)
    [verdict] = project.sweep(dry_run=True, as_of=date.today() + timedelta(days=2))
    assert (verdict.action, verdict.path) == ("delete", f"{project.root.as_posix()}/new/a.csv")
    assert project.deliveries()[0].archive == "old/a.csv"
