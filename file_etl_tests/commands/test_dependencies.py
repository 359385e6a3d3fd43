"""Feeds that need others, files that wait behind a failed one, and control files."""

import hashlib

import dagster as dg
import pytest

from file_etl import build_definitions
from file_etl.commands import run
from file_etl.defs.launch import open_instance
from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}.csv"
TOWN = {"lookup": "towns.id", "match": {"name": "town"}}
TOWNS = {"files": "drop/towns*.csv", "columns": {"id": "integer", "name": "text"}}


def with_towns(project, **keys):
    project.configure(feeds={"t": {"files": "drop/sales*.csv", **keys}, "towns": TOWNS})


def with_foreign_key(project):
    project.sql("create table towns (id integer primary key, name varchar(9))")
    project.sql("create table t (town_id integer, foreign key (town_id) references towns (id))")
    with_towns(project)


def parents(project, asset):
    graph = build_definitions(project.root / "file_etl.yaml").resolve_asset_graph()
    return sorted(key.to_user_string() for key in graph.get(dg.AssetKey(asset)).parent_keys)


def test_a_file_waits_while_a_feed_that_it_needs_has_a_file_to_load(project):
    with_towns(project, columns={"town_id": {**TOWN, "else": -1}})
    project.drop("sales.csv", "town\nYork\n")
    project.drop("towns.csv", "id,name\n2,York\n")
    assert "It waits for towns to load towns.csv" in project.run().notes[0]
    project.do(run.find_files, feed="towns")
    project.do(run.has_work)
    assert not project.returned
    assert "waits for towns" in project.cli("status").stdout
    project.run("towns")
    project.run()
    assert project.values("town_id") == [2]


def test_run_takes_the_feeds_in_the_order_of_their_foreign_keys(each):
    with_foreign_key(each)
    each.drop("sales.csv", "town_id\n2\n")
    each.drop("towns.csv", "id,name\n2,York\n")
    each.cli("run")
    assert each.values("town_id") == [2]
    assert parents(each, "t_loaded") == ["t_staged", "towns_loaded"]


def test_a_file_that_lacked_a_parent_is_tried_again_after_each_load_of_that_feed(each):
    with_foreign_key(each)
    each.refuse("sales1.csv", "town_id\n2\n")
    each.refuse("sales2.csv", "town_id\nnone\n")
    assert each.run().messages == []
    for number, failures in (1, 1), (2, 0):
        each.drop(f"towns{number}.csv", f"id,name\n{number},a\n")
        each.run("towns")
        each.do(run.has_work)
        assert each.returned
        assert len(each.run().failures) == failures
    assert each.states() == ["loaded", "failed"]


def test_dagster_draws_the_edges_and_the_columns_of_a_lookup(project):
    with_towns(project, columns={"town_id": TOWN, "loud": {"sql": "upper(town)"}})
    assert parents(project, "t_loaded") == ["t_staged", "towns_loaded"]
    project.drop("sales.csv", "Town\nYork\n")
    project.drop("towns.csv", "id,name\n2,York\n")
    project.cli("run")
    with open_instance(project.config) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("t_loaded")).asset_materialization
    lineage = event.metadata["dagster/column_lineage"].value.deps_by_column
    sources = {
        name: {(dep.asset_key.to_user_string(), dep.column_name) for dep in own} for name, own in lineage.items()
    }
    assert sources["town_id"] == {("t_staged", "Town"), ("towns_loaded", "id")}
    assert sources["loud"] == {("t_staged", "Town")}


def test_a_file_depends_on_all_files_of_a_feed_that_it_needs(project):
    with_towns(project, needs="towns")
    graph = build_definitions(project.root / "file_etl.yaml").resolve_asset_graph()
    mapping = graph.get_partition_mapping(dg.AssetKey("t_loaded"), dg.AssetKey("towns_loaded"))
    assert isinstance(mapping, dg.AllPartitionMapping)


def test_needs_must_name_feeds_and_make_no_circle(project):
    feeds = {name: {"files": f"drop/{name}*", "needs": other} for name, other in ("ab", "ba", "cx", "da")}
    project.configure(feeds=feeds)
    mistakes = {name: feed.mistake for name, feed in project.config.feeds.items()}
    assert "b needs a in turn" in mistakes["a"]
    assert "no feed x" in mistakes["c"]
    assert mistakes["d"] is None
    assert parents(project, "d_loaded") == ["a_loaded", "d_staged"]


@pytest.mark.parametrize("freed_by", ["back-out", "correction"])
def test_under_hold_later_files_wait_behind_a_failed_one(project, freed_by):
    project.feed(DATED, on_failure="hold", columns={"n": "integer"})
    project.drop("20240103.csv", "n\n3\n")
    project.refuse("20240102.csv", "n\nx\n")
    project.load("20240101.csv", "n\n1\n")
    assert project.values("n") == [1]
    assert "waits behind 20240102.csv~1" in project.cli("run").stdout
    if freed_by == "back-out":
        project.back_out("20240102.csv")
    else:
        project.drop("20240102.csv", "n\n2\n")
    project.cli("run")
    assert 3 in project.values("n")


def controlled(project, name, content, control):
    project.drop(name, content)
    project.drop(f"{name}.ctl", control)
    return " ".join(project.run().messages)


def test_a_control_file_gives_counts_and_sums(project):
    control = r"^(?P<rows>\d+);(?P<amount>[-\d.]+)$"
    project.feed(
        "drop/*.csv", done_file="{name}.ctl", control=control, columns={"amount": "decimal(9,2)"}, where="amount > 0"
    )
    assert controlled(project, "a.csv", "amount\n1.50\n-0.25\n", "rows;sum\r\n2;1.25\r\n".encode("utf-16")) == ""
    assert "gives 3 rows, but the file has 1" in controlled(project, "b.csv", "amount\n2\n", "3;2")
    assert "gives 2.01 as the sum of amount" in controlled(project, "c.csv", "amount\n2.0\n", "1;2.01")
    assert "does not match control" in controlled(project, "d.csv", "amount\n4\n", "ok")
    assert "is empty" in controlled(project, "e.csv", "amount\n5\n", "")
    assert project.values("amount") == [1.5]
    assert project.reload("a.csv").messages == []


@pytest.mark.parametrize("name", ["md5", "sha256"])
def test_a_control_file_gives_a_checksum_on_the_line_that_names_the_file(project, name):
    project.feed("drop/*.csv", done_file="{name}.ctl", control=rf"^(?P<{name}>\w+)", table=False)
    listing = f"{'0' * 32}  b.csv\n{hashlib.new(name, b'data').hexdigest().upper()}  a.csv\n"
    assert controlled(project, "a.csv", "data", listing) == ""
    assert f"gives the {name}" in controlled(project, "b.csv", "data", listing)


def test_a_control_file_counts_each_record_of_a_zip_once(project):
    tables = {"t": {"member": "a.csv", "where": "v = '1'"}, "u": {"member": "a.csv"}, "w": {"member": "b.csv"}}
    project.feed("drop/*.zip", done_file="{name}.ctl", control=r"(?P<rows>\d+)", tables=tables)
    assert controlled(project, "a.zip", zipped({"a.csv": "v\n1\n2\n", "b.csv": "v\n3\n"}), "3") == ""


@pytest.mark.parametrize(
    "control", ["a.csv rows=1", "file=a.csv\nrows=1", "a.csv rows=1\nc.csv rows=1", "b.csv\na.csv rows=1"]
)
def test_a_file_does_not_pass_on_another_files_line(project, control):
    project.feed("drop/*.csv", done_file="ready.txt", control=r"rows=(?P<rows>\d+)")
    for name, content in ("a.csv", "v\na\n"), ("b.csv", "v\nb\n"), ("ready.txt", control):
        project.drop(name, content)
    [reason] = project.run().failures.values()
    assert 'b.csv: its control file is about "a.csv"' in reason
    assert project.values("v") == ["a"]


@pytest.mark.parametrize("control", ["rows=1 total=1.50", "orders.csv rows=1", "export.dat rows=1 by a@example.com"])
def test_a_control_file_need_not_name_its_own_file(project, control):
    project.feed("drop/*.zip", done_file="{stem}.ctl", control=r"rows=(?P<rows>\d+)")
    project.drop("orders.zip", zipped({"orders.csv": "v\na\n"}))
    project.load("orders.ctl", control)
    assert project.values("v") == ["a"]
