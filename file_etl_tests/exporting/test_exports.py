"""When an export is written, what it may do, and what is told of it."""

import hashlib
import threading
from datetime import timedelta

import dagster as dg
import pytest

from file_etl.monitoring import checks
from file_etl.monitoring import exports as monitoring
from file_etl.writing import delimited

EXPORTED = dg.AssetKey("out_exported")


def exporting(project, feed=(), **keys):
    export = {"query": "select n from t order by n", "to": "out/x{id}.csv"} | keys
    feeds = {"t": {"files": "drop/*.csv", "columns": {"n": "integer"}, **dict(feed)}}
    project.configure(feeds=feeds, exports={"out": export})


def run(project, **files):
    for name, value in files.items():
        project.drop(f"{name}.csv", f"n\n{value}\n")
    project.run_and_export()
    return [text.split()[1:] for _, text in project.take_away("out")]


def test_a_backlog_gives_one_export_and_the_ledger_has_its_rows_and_checksum(each):
    exporting(each, after="t")
    assert run(each) == []
    assert run(each, a=1, b=2) == [["1", "2"]]
    assert run(each) == []
    recorded = each.rows("name, state, row_count, sha256", "file_etl_exports")
    assert recorded == [("x1.csv", "written", 2, hashlib.sha256(b"n\n1\n2\n").hexdigest())]
    assert run(each, a=1) == []
    assert run(each, c=3) == [["1", "2", "3"]]


def test_an_export_waits_for_a_failed_or_waiting_file_and_says_so(project, monkeypatch):
    exporting(project, after="t")
    assert run(project, a=1, b="x") == []
    assert "It waits for t, which has the failed file b.csv~2" in project.call("status")
    monkeypatch.setattr(checks, "TOO_LONG", timedelta(0))
    assert "export out, not written: It has been due since" in project.call("status")
    project.back_out("b.csv")
    exporting(project, {"done_file": "{name}.ok"}, after="t")
    assert run(project, c=3) == []
    project.drop("c.csv.ok", "")
    assert run(project) == [["1", "3"]]


def test_a_back_out_or_a_reload_starts_no_export_and_names_those_that_it_outdates(each):
    exporting(each, {"mode": "replace"}, after="t")
    run(each, a=1)
    run(each, b=2)
    each.export()
    each.take_away("out")
    note = "The export out wrote x2.csv, x3.csv while b.csv~2 was in effect. For a new file: file-etl export out"
    assert note in each.back_out("b.csv", dry_run=True).notes
    assert note in each.back_out("b.csv").notes
    assert "wrote x1.csv while a.csv~1" in each.reload("a.csv").notes[-1]
    assert "x1.csv, x2.csv" not in each.reload_all().notes[-1]
    assert run(each) == []


def test_a_file_that_loads_at_last_makes_the_export_due(project):
    exporting(project, after="t")
    run(project, a="1\nx")
    exporting(project, {"max_rejects": 1}, after="t")
    project.reload("a.csv")
    assert run(project) == [["1"]]


def test_a_renamed_feed_starts_no_export(project):
    exporting(project, after="t")
    run(project, a=1)
    export = {"query": "select n from t", "to": "out/x{id}.csv", "after": "u"}
    feed = {"files": "drop/*.csv", "table": "t", "columns": {"n": "integer"}}
    project.configure(feeds={"u": feed}, exports={"out": export})
    project.call("rename", "t", "u")
    project.name = "u"
    assert run(project) == []


@pytest.mark.parametrize(
    "query",
    [
        "delete from t",
        "select 1; delete from t",
        "select * into u from t",
        "with gone as (delete from t returning n) select * from gone",
        "with one as (select 1) delete from t returning n",
        "select 1) to program 'true' --",
    ],
)
def test_the_query_cannot_write(each, query):
    exporting(each, query=query)
    each.load("a.csv", "n\n1\n")
    assert len(each.export().problems) == 1
    assert each.values("n") == [1]
    assert each.names("out") == []


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("postgres", "create function f() returns int as 'delete from t; select 1' language sql"),
        ("mariadb", "create function f() returns int deterministic begin delete from t; return 1; end"),
    ],
)
def test_a_function_in_the_query_cannot_write(each, function):
    exporting(each, query="select f()")
    each.load("a.csv", "n\n1\n")
    each.sql(function)
    assert "its query failed" in each.export().problems[0]
    assert each.values("n") == [1]


def test_a_load_during_an_export_is_left_for_the_next_one(each, monkeypatch):
    exporting(each, after="t")
    write = delimited.write

    def after_a_load(*args):
        monkeypatch.undo()
        loading = threading.Thread(target=each.load, args=("b.csv", "n\n2\n"))
        loading.start()
        loading.join()
        return write(*args)

    monkeypatch.setattr(delimited, "write", after_a_load)
    assert run(each, a=1) == [["1"]]
    assert run(each) == [["1", "2"]]


def test_a_taken_name_is_overwritten_only_if_that_is_asked_for(project):
    exporting(project, to="out/x.csv", done_file="{stem}.done")
    project.load("a.csv", "n\n1\n")
    project.drop("x.csv", "theirs", "out")
    assert "a different file is already at out/x.csv" in project.call("export", "out", exits=1)
    assert project.names("out") == ["x.csv"]
    exporting(project, to="out/x.csv", done_file="{stem}.done", overwrite=True)
    project.call("export", "out")
    assert project.take_away("out") == [("x.csv", "n\n1\n"), ("x.done", "")]


def test_files_that_cannot_be_sent_keep_their_rows_and_their_order_and_are_spared(project):
    exporting(project, archive="old", archive_days=0)
    blocker = project.drop("out", "not a folder", ".")
    for n in 1, 2:
        project.load(f"{n}.csv", f"n\n{n}\n")
        assert "x1.csv could not be written" in project.export(occasion="scheduled").problems[0]
    assert "1 of 1 export needs a person" in project.call("status")
    project.sql("update file_etl_exports set started_at = '2020-01-01 00:00:00.000000'")
    project.sweep()
    blocker.unlink()
    assert run(project) == [["1"], ["1", "2"]]
    assert "No feed needs a person" in project.call("status")
    project.sweep()
    assert project.names("old") == []
    assert project.sql("select count(swept_at) from file_etl_exports") == [(2,)]


def test_a_failed_export_needs_a_person_until_one_is_written(each):
    exporting(each, query="select nope from t", after="t")
    run(each, a=1)
    assert "export out, not written: x1.csv was not written: its query failed" in each.call("status")
    assert each.run_and_export() == []
    exporting(each, after="t")
    assert "wrote out/x1.csv, 1 row" in each.call("export", "out")
    assert "No feed needs a person" in each.call("status")


def test_a_missed_time_needs_a_person(project, monkeypatch):
    exporting(project, cron="0 0 1 1 *")
    run(project, a=1)
    assert "No feed needs a person" in project.call("status")
    project.sql('update file_etl_marks set json = replace(json, \'"since": "2\', \'"since": "1\')')
    monkeypatch.setattr(monitoring, "GRACE", timedelta(0))
    assert "export out, missed: It was due on" in project.call("status")
    project.export()
    assert "No feed needs a person" in project.call("status")


def test_check_tries_the_query_and_the_folder(each):
    exporting(each, query="select nope from t")
    assert "which the first file makes" in each.call("check")
    each.load("a.csv", "n\n1\n")
    each.drop("out", "not a folder", ".")
    said = each.call("check", exits=1)
    assert "nope" in said
    assert "out cannot be written to" in said


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"after": "tt"}, "there is no feed tt"),
        ({"after": "t", "cron": "0 0 * * *"}, "either cron or after"),
        ({"to": "out/{date}.csv"}, "{date} in to is not one of"),
        ({"to": "out/a.xls"}, ".xls cannot be written"),
        ({"to": "out/a.csv.pgp"}, "needs encrypt_to"),
        ({"to": "out/a.xlsx", "write": {"delimiter": ";"}}, "write.delimiter does not apply"),
        ({"archive": "out"}, "a folder of its own"),
        ({"done_file": "{stem}.CSV"}, "done_file is another name"),
        ({"querry": "x"}, "Did you mean query?"),
        ({"to": "${FILE_ETL_NOT_SET}"}, "is not set"),
    ],
)
def test_a_mistake_in_an_export_stops_no_feed(project, keys, why):
    exporting(project, **keys)
    assert why in project.export().problems[0]
    project.load("a.csv", "n\n1\n")
    assert "export out, held up" in project.call("status", exits=2)


def test_the_sensor_starts_an_export_which_becomes_a_partition_below_its_feed(project, dagster):
    exporting(project, after="t")
    assert dagster.definitions.resolve_asset_graph().get(EXPORTED).parent_keys == {dg.AssetKey("t_loaded")}
    project.load("a.csv", "n\n1\n")
    [request] = dagster.tick("file_etl_exports_sensor").run_requests
    assert dagster.launch("file_etl_export", request.run_config).success
    assert dagster.launch("file_etl_export", request.run_config).success
    assert project.take_away("out") == [("x1.csv", "n\n1\n")]
    project.export()
    dagster.instance.wipe_assets([EXPORTED])
    assert dagster.tick("file_etl_exports_sensor").run_requests == []
    assert [dagster.metadata(key, EXPORTED)["rows"] for key in ("x1.csv~1", "x2.csv~2")] == [1, 1]
    assert dagster.check("export_written", EXPORTED).passed


def test_a_schedule_starts_an_export_and_materializing_sends_nothing(project, dagster):
    exporting(project, cron="0 7 * * *", timezone="Asia/Tokyo")
    project.load("a.csv", "n\n1\n")
    schedule = dagster.definitions.resolve_schedule_def("out_export_schedule")
    assert schedule.execution_timezone == "Asia/Tokyo"
    [request] = schedule.evaluate_tick(dg.build_schedule_context()).run_requests
    assert dagster.launch("file_etl_export", request.run_config).success
    assert len(project.take_away("out")) == 1
    asset = dagster.definitions.resolve_assets_def(EXPORTED)
    assert dg.materialize([asset], instance=dagster.instance, partition_key="x1.csv~1").success
    assert project.names("out") == []


def test_an_unsent_export_is_given_up_when_one_of_its_files_is_backed_out(each):
    exporting(each, after="t")
    blocker = each.drop("out", "not a folder", ".")
    run(each, a=1)
    assert "x1.csv (not sent)" in each.back_out("a.csv").notes[-1]
    blocker.unlink()
    assert run(each) == []
    assert "x1.csv was not sent, as a.csv~1 has been backed out" in each.call("status", "--check", exits=2)


def test_a_done_file_empties_no_export(project):
    exporting(project, done_file="x1.csv")
    project.load("a.csv", "n\n1\n")
    assert "is not empty" in project.export().problems[0]
    assert project.text("out/x1.csv") == "n\n1\n"


def test_two_exports_cannot_have_the_same_names(project):
    export = {"query": "select 1 as n", "to": "out/x{now:%Y}.csv", "overwrite": True}
    project.configure(feeds={"t": {"files": "drop/*.csv"}}, exports={"first": export, "out": export})
    assert "the export first writes to the same name" in project.export().problems[0]
