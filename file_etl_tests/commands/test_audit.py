"""Who did what and why; and where a file's values may rest."""

import re

import psutil
import pytest

from file_etl.monitoring.notice_sender import NoticeSender
from file_etl_tests.support.project import zipped

SECRET = "zebedee"


def test_each_event_has_who_why_and_how_many(each):
    each.feed(mode="merge", key="k")
    each.load("a.csv", "k,v\n1,a\n")
    each.load("b.csv", "k,v\n1,b\n2,b\n")
    each.call("backout", "t", "b.csv", "--reason", "ticket 4711 [red] 100%")
    each.call("reload", "t", "b.csv", "--force", "--reason", "it was right")
    events = each.sql(
        "select state, command, reason, inserted_count, updated_count, deleted_count from file_etl_events "
        "where file_id = 2 order by id"
    )
    assert events == [
        ("archived", "load", None, None, None, None),
        ("loaded", "load", None, 1, 1, 0),
        ("backed_out", "backout", "ticket 4711 [red] 100%", 0, 1, 1),
        ("loaded", "reload --force", "it was right", 1, 1, 0),
    ]
    [(os_user, database_user)] = set(each.rows("os_user, database_user", "file_etl_events"))
    assert os_user.startswith(psutil.Process().username())
    assert (database_user or "").partition("@")[0] == (each.engine.url.username or "")
    shown = each.call("status", "t", "b.csv")
    assert re.search(r"backed out +backout +\S.* 1 updated, 1 deleted +ticket 4711 \[red] 100%", shown)


def test_the_events_add_up_to_the_tables_rows(project):
    project.feed(mode="replace", columns={"n": "text"})
    project.load("a.csv", "n\n1\n2\n3\n")
    project.load("b.csv", "n\n4\n")
    project.back_out("b.csv")
    project.feed(mode="append", columns={"n": "integer"})
    project.reload_all()
    assert project.sql("select deleted_count from file_etl_events where state = 'backed_out'") == [(1,)]
    assert project.sql("select sum(inserted_count - deleted_count) from file_etl_events") == [(3,)]


def test_a_job_takes_a_reason_and_the_ui_shows_it(dagster):
    dagster.project.drop("a.csv", "n\n1\n")
    dagster.tick_and_run()
    options = {"feed": "t", "file": "a.csv", "dry_run": False, "reason": "ticket 4711"}
    assert dagster.launch("file_etl_backout", {"ops": {"backout": {"config": options}}}).success
    last = dagster.metadata("a.csv~1")["history"].records[-1].data
    assert (last["state"], last["rows"], last["why"]) == ("backed out", "1 deleted", "ticket 4711")


def in_ledger(project):
    tables = ["deliveries", "events", "rejects", "marks", "settings"]
    return repr([project.rows("*", f"file_etl_{name}") for name in tables]).lower()


def in_dagster(project):
    return b"".join((project.root / ".file_etl" / name).read_bytes() for name in project.names(".file_etl")).lower()


def test_no_value_of_a_private_feed_reaches_the_ledger_dagster_or_a_notice(each, monkeypatch):
    sent = []
    monkeypatch.setattr(NoticeSender, "send", lambda self, *words, **_: sent.append(words) or True)
    (each.root / "own.py").write_text("def step(frame):\n    raise ValueError(frame.iloc[0, 0])\n")
    each.sql("create table own (k varchar(9) unique)")
    each.sql(f"insert into own values ('{SECRET}')")
    number = {"columns": {"k": "text", "n": "integer"}}
    lookup = {"columns": {"m": {"lookup": "own.k", "match": {"k": "k"}}}}
    cases = [
        ({}, "csv", f"For {SECRET}\n\nk,n\n{SECRET},1\n"),
        ({**number, "max_rejects": 2}, "csv", f"k,n\n{SECRET},{SECRET}\n{SECRET},1,2\na,1\n"),
        (number, "zip", zipped({"a.csv": f"k,n\na,{SECRET}\n"})),
        (number, "csv", f"k,n\na,1\nb,2\nTotal {SECRET},3\n"),
        (number, "csv", f"k,{SECRET}\na,b\n"),
        ({}, "csv", f"{SECRET},2024-01-01\nb,2024-01-02\n"),
        ({"mode": "merge", "key": "k"}, "csv", f"k\n{SECRET}\n{SECRET}\n"),
        ({"table": "own"}, "csv", f"k\n{SECRET}\n"),
        (lookup, "csv", f"k\n{SECRET}s\n"),
        ({"transform": "own:step"}, "csv", f"k\n{SECRET}\n"),
        ({"read": {"records": "a/b"}}, "xml", f"<a><b>1</{SECRET}></a>"),
    ]
    feeds = {f"f{n}": {"files": f"drop/f{n}.*", **keys} for n, (keys, _, _) in enumerate(cases)}
    each.configure(defaults={"settle": 0, "preview": False, "notify": "json://localhost"}, feeds=feeds)
    for n, (_, extension, content) in enumerate(cases):
        each.drop(f"f{n}.{extension}", content)
        if each.dialect == "sqlite":
            each.call("run", f"f{n}", exits=int(n > 1))
        else:
            assert bool(each.run(f"f{n}").failures) == (n > 1)
    assert SECRET not in in_ledger(each) + repr(sent)
    assert SECRET.encode() not in in_dagster(each)
    assert 'line 2, n: "(withheld)" is not an integer' in each.deliveries("f2")[0].reason
    assert f"{SECRET},{SECRET}" in each.call("rejects", "f1", "f1.csv")
    assert SECRET in each.call("rejects", "f2", "f2.zip")
    assert SECRET in each.call("try", "f0", each.root / each.deliveries("f0")[0].archive)


def test_the_values_that_were_kept_go_when_a_feed_becomes_private(each):
    keys = {"columns": {"k": "text", "n": "integer"}, "max_rejects": 2, "reject_when": "n = 7"}
    each.feed(**keys)
    each.load("a.csv", f"k,n\n{SECRET},1\n{SECRET},{SECRET}\n{SECRET},7\n")
    each.refuse("b.csv", "k,n\n" + f"a,{SECRET}\n" * 3)
    each.feed(**keys, preview=False)
    each.run()
    assert SECRET not in in_ledger(each)
    assert each.call("rejects", "t", "a.csv").count(f"\n{SECRET},") == 2


@pytest.mark.parametrize("keys", [{"archive_days": 0}, {"keep_latest": {"older": "delete"}}])
def test_a_swept_file_leaves_no_first_rows_in_the_ledger(project, keys):
    project.feed(**keys)
    project.load("a.csv", f"For {SECRET}\n\nk,n\n{SECRET},1\n")
    assert SECRET in in_ledger(project)
    project.load("b.csv", "k,n\nother,1\n")
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00' where id = 1")
    project.sweep()
    assert SECRET not in in_ledger(project)
