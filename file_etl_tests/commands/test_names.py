"""Feeds, tables and folders that change their names, and databases that are copies of another site's."""

import datetime as dt
import shutil

import pytest
import sqlalchemy as sa

from file_etl.commands import run
from file_etl.commands.rename import rename
from file_etl.errors import ConfigError, Refused
from file_etl_tests.conftest import SERVERS
from file_etl_tests.support.project import Project, zipped

DATED = "drop/{date:%Y%m%d}.csv"
MERGE = {"mode": "merge", "key": "id"}


def age_the_archive(project):
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000' where sha256 is not null")


# Feeds


@pytest.mark.parametrize(
    "keys", [{}, MERGE, {"table": False, "stage": "out/{name}"}], ids=["append", "merge", "no table"]
)
def test_a_renamed_feed_is_held_up_until_it_has_its_history(each, keys):
    feed = {"files": "drop/*.csv", "table": "t", "take": "copy", "subfolders": True, **keys}
    each.configure(feeds={"acme": feed})
    each.drop("north/a.csv", "id\n1\n")
    each.run("acme")
    each.configure(feeds={"t": feed})
    with pytest.raises(Refused, match="file-etl rename acme t"):
        each.run()
    each.do(rename, "acme")
    assert each.run().messages == []
    assert [delivery.key for delivery in each.deliveries()] == ["a.csv~1"]
    each.back_out("north/a.csv")
    assert each.values("id") == []


def test_the_same_bytes_from_another_folder_hold_a_renamed_feed_up_too(project):
    project.configure(feeds={"acme": {"files": "old/*.csv", "table": "t"}})
    project.drop("a.csv", "id\n1\n", "old")
    project.run("acme")
    project.feed()
    project.load("b.csv", "id\n2\n")
    project.drop("a.csv", "id\n1\n")
    with pytest.raises(Refused, match="file-etl rename acme t"):
        project.run()
    project.do(rename, "acme")
    project.run()
    assert project.states() == ["loaded", "loaded", "duplicate"]


def test_archive_days_reach_the_copies_under_a_feed_s_former_name(project):
    project.configure(feeds={"acme": {"files": "drop/*.csv", "table": "t"}})
    project.drop("a.csv", "id\n1\n")
    project.run("acme")
    project.feed(archive_days=1)
    project.do(rename, "acme")
    age_the_archive(project)
    project.sweep()
    assert project.names("archive") == []


@pytest.mark.parametrize(("old", "words"), [("other", "still has the feed"), ("nothing", "has no feed")])
def test_only_a_vanished_feed_can_be_renamed(project, old, words):
    project.configure(feeds={"t": {"files": "drop/t*"}, "other": {"files": "drop/o*"}})
    with pytest.raises(Refused, match=words):
        project.do(rename, old)


# Tables


@pytest.mark.parametrize("keys", [MERGE, {"mode": "replace"}], ids=["merge", "replace"])
def test_a_renamed_table_keeps_its_starting_rows_and_frees_its_name(each, keys):
    each.sql("create table t (id integer, name varchar(20))")
    each.sql("insert into t values (1, 'by hand')")
    each.feed(**keys)
    each.load("a.csv", "id,name\n1,new\n")
    each.rename_table("t", "u")
    each.configure(
        feeds={"t": {"files": "drop/a*", "table": "u", **keys}, "b": {"files": "drop/b*", "table": "t", **keys}}
    )
    assert each.run().notes == ["t: the table t is now u."]
    each.drop("b.csv", "id,name\n1,other\n")
    assert each.run("b").messages == []
    each.back_out("a.csv")
    assert each.rows("id, name", "u") == [(1, "by hand")]


def test_two_tables_that_are_renamed_together_are_not_mixed_up(project):
    def configure(north, south):
        project.feed(mode="replace", tables={south: {"member": "south.csv"}, north: {"member": "north.csv"}})

    for name in "north", "south":
        project.sql(f"create table {name} (v text)")
        project.sql(f"insert into {name} values ('{name}')")
    configure("north", "south")
    project.load("a.zip", zipped({"north.csv": "v\n1\n", "south.csv": "v\n2\n"}))
    project.rename_table("north", "n")
    project.rename_table("south", "s")
    configure("n", "s")
    project.back_out("a.zip")
    assert [project.values("v", name) for name in "ns"] == [["north"], ["south"]]


def test_a_table_that_is_gone_is_not_made_again_unasked(each):
    each.sql("create table t (id integer)")
    each.sql("insert into t values (1)")
    each.feed(mode="replace")
    each.load("a.csv", "id\n2\n")
    each.rename_table("t", "u")
    each.drop("b.csv", "id\n3\n")
    with pytest.raises(Refused, match="If the table was renamed"):
        each.run()
    with pytest.raises(Refused, match="--force"):
        each.back_out("a.csv")
    with pytest.raises(Refused, match=r"would lose 1 row.*--force"):
        each.reload_all()
    each.reload_all(force=True)
    assert each.values("id") == ["2"]


def test_a_dropped_table_is_made_again_by_a_reload(each):
    each.feed()
    each.load("a.csv", "id\n1\n")
    each.sql("drop table t")
    each.reload_all()
    assert each.values("id") == ["1"]
    assert each.differences() == []


def test_another_spelling_of_a_table_is_the_same_table(each):
    each.feed(**MERGE)
    each.load("a.csv", "id,v\n1,a\n")
    each.feed(table=f"{each.default_schema}.T", **MERGE)
    each.load("b.csv", "id,v,new\n1,b,b\n")
    each.back_out("b.csv")
    assert each.values("v") == ["a"]


def test_two_spellings_do_not_give_a_table_two_owners(each):
    other = {"files": "drop/u*", "table": f"{each.default_schema}.t", "mode": "replace"}
    each.configure(feeds={"t": {"files": "drop/t*"}, "u": other})
    each.drop("t.csv", "id\n1\n")
    with pytest.raises(ConfigError, match="both must append"):
        each.run()


@pytest.mark.parametrize("kind", SERVERS)
def test_a_side_table_lies_in_its_table_s_schema_and_follows_it(each, other_schema):
    def side_tables(schema):
        return [name for name in sa.inspect(each.engine).get_table_names(schema) if name.startswith("file_etl_held")]

    each.feed(table=f"{other_schema}.t", **MERGE)
    each.load("a.csv", "id,v\n1,a\n")
    each.load("b.csv", "id,v\n1,b\n")
    assert [len(side_tables(schema)) for schema in (other_schema, None)] == [1, 0]
    each.do(lambda locked: _move(locked.database, other_schema))
    each.feed(**MERGE)
    each.back_out("b.csv")
    assert [len(side_tables(schema)) for schema in (other_schema, None)] == [0, 1]
    assert each.values("v") == ["a"]


def _move(database, schema):
    with database.schema_change():
        database.run(
            database.dialect.move_table_sql(sa.Table("t", sa.MetaData(), schema=schema), database.default_schema)
        )


# Folders


@pytest.mark.parametrize("template", ["new/{name}", "old/{now:%Y}/{name}"])
def test_a_moved_archive_is_found_by_checksum(project, template):
    project.feed(DATED, mode="replace", archive="old/{name}")
    for day, value in (1, "a"), (2, "b"), (1, "a"):
        project.load(f"2024010{day}.csv", f"id\n{value}\n")
    for number, name in enumerate(project.names("old")):
        shutil.move(project.root / "old" / name, project.drop(f"deep/{number}", "", template.partition("/")[0]))
    project.feed(DATED, mode="replace", archive=template)
    assert project.differences() == []
    assert len({delivery.archive for delivery in project.deliveries()}) == 3
    project.back_out("20240102.csv")
    assert project.values("id") == ["a"]


def test_a_sweep_spares_the_needed_copies_of_a_moved_archive(project):
    project.feed(DATED, mode="replace", archive="old/{name}")
    for day in 1, 2, 3:
        project.load(f"2024010{day}.csv", f"id\n{day}\n")
    shutil.move(project.root / "old", project.root / "new")
    project.feed(DATED, mode="replace", archive="new/{name}", archive_days=1)
    age_the_archive(project)
    project.sweep()
    assert project.names("new") == ["20240102.csv", "20240103.csv"]


def sites(tmp_path, **keys):
    """A live site, and a function that gives a test site with a copy of its database."""

    def site(name):
        project = Project(tmp_path / name)
        folders = {key: f"{tmp_path}/{key}_{name}/{{name}}" for key in ("archive", "stage")}
        (tmp_path / f"drop_{name}").mkdir()
        project.feed(f"{tmp_path}/drop_{name}/{{date:%Y%m%d}}.csv", **folders, **keys.get(name, {}))
        return project

    def copy():
        test = site("test")
        with live.engine.connect() as connection:
            connection.exec_driver_sql(f"vacuum into '{test.root / 'warehouse.db'}'")
        return test

    live = site("live")
    return live, copy


def test_a_copied_database_deletes_nothing_of_the_original_site(tmp_path):
    deleting = {"keep_latest": {"older": "delete"}, "archive_days": 1}
    live, copy = sites(tmp_path, live={"keep_latest": True, "take": "copy"}, test=deleting)
    for day in 1, 2:
        live.drop(f"2024010{day}.csv", f"id\n{day}\n", "../drop_live")
        live.run()
    live.drop("20240103.csv", "id\n3\n", "../drop_live")
    live.do(run.find_files)
    before = [live.names(f"../{folder}_live") for folder in ("drop", "archive", "stage")]
    test = copy()
    for day in 4, 5:
        test.drop(f"2024010{day}.csv", f"id\n{day}\n", "../drop_test")
        assert test.run().messages == []
    age_the_archive(test)
    test.sweep()
    assert [live.names(f"../{folder}_live") for folder in ("drop", "archive", "stage")] == before
    assert test.names("../archive_test") == ["20240105.csv"]


def test_a_copied_archive_is_the_copied_database_s_own(tmp_path):
    live, copy = sites(tmp_path, test={"archive_days": 1})
    live.drop("20240101.csv", "id\n1\n", "../drop_live")
    live.run()
    test = copy()
    shutil.copytree(tmp_path / "archive_live", tmp_path / "archive_test")
    age_the_archive(test)
    test.sweep()
    assert test.names("../archive_test") == []
    assert live.names("../archive_live") == ["20240101.csv"]


def test_a_date_far_ahead_is_reported_and_deletes_nothing(project):
    project.feed(DATED, keep_latest={"older": "delete"})
    project.load("20240401.csv", "id\nold\n")
    project.load(f"{dt.date.today() + dt.timedelta(40):%Y%m%d}.csv", "id\nmistyped\n")
    project.drop("20240501.csv", "id\ngood\n")
    assert "more than a month ahead" in project.cli("run").said
    assert "more than a month ahead" in project.cli("status").said
    assert len(project.names("archive")) == 3
    project.back_out(project.deliveries()[1].key)
    assert project.values("id") == ["good"]


def test_a_marker_s_content_is_archived_and_swept_with_its_file(project):
    project.feed(done_file="{stem}.ctl", archive="old/{name}", archive_days=1)
    for name, content in ("a.csv", "id\n1\n"), ("a.ctl", "rows=1\n"), ("b.csv", "id\n2\n"), ("b.ctl", ""):
        project.drop(name, content)
    project.run()
    assert project.names("drop") == []
    assert project.names("old") == ["a.csv", "a~1.ctl", "b.csv"]
    assert (project.root / "old/a~1.ctl").read_text() == "rows=1\n"
    age_the_archive(project)
    project.sweep()
    assert project.names("old") == []
