"""Duplicates, replace, merge, back-out, reload and verify."""

import pytest
import sqlalchemy as sa

from file_etl.commands.reload import reload_failed
from file_etl.errors import Refused
from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}*.*"
MERGE = {"mode": "merge", "key": "k"}


def archived(project, n):
    return project.root / project.deliveries()[n].archive


def test_nothing_is_loaded_twice_and_a_backed_out_file_stays_out(project):
    project.feed()
    project.load("a.csv", "v\n1\n")
    project.load("A.CSV", "v\n1\n")
    assert "allow_same_content" in project.refuse("copy.csv", "v\n1\n")
    assert "resent" in project.refuse("a.csv", "v\n2\n")
    notes = project.back_out("a.csv").notes
    assert sorted(note.split()[0] for note in notes[1:]) == ["a.csv~4", "copy.csv~3"]
    project.load("a.csv", "v\n1\n")
    assert (project.values("v"), project.states()) == ([], ["backed_out", "duplicate", "failed", "failed", "duplicate"])
    assert len(project.names("archive")) == 5


def test_a_failed_file_that_was_dropped_again_is_not_doubled_by_a_reload(project):
    project.feed(columns={"day": "date"})
    project.refuse("a.csv", "day\n1/2/2024\n")
    project.feed(columns={"day": "date"}, read={"date_order": "dmy"})
    project.load("a.csv", "day\n1/2/2024\n")
    project.do(reload_failed)
    assert (project.values("day"), project.states()) == (["2024-02-01"], ["duplicate", "loaded"])


def test_a_name_that_fits_two_loads_is_refused_with_their_keys(project):
    project.feed(resent="append")
    project.load("a.csv", "v\n1\n")
    project.load("a.csv", "v\n2\n")
    with pytest.raises(Refused, match=r"(?s)a.csv~1.*a.csv~2"):
        project.back_out("a.csv")
    project.back_out("a.csv~1")
    assert project.values("v") == ["2"]


def test_replace_keeps_views_and_brings_starting_rows_back_whole(each):
    each.sql(f"create table t (id {each.identity_column}, v varchar(9), note varchar(9))")
    each.sql("create view seen as select v from t")
    each.sql("insert into t (v, note) values ('start', 'mine')")
    each.feed(mode="replace")
    each.load("a.csv", "v\na\n")
    each.load("b.csv", "v\nb\nb\n")
    assert "2 rows would go and 1 row would come back" in each.back_out("b.csv", dry_run=True).notes[0]
    assert each.sql("select v from seen") == [("b",), ("b",)]
    each.back_out("b.csv")
    assert (each.values("v"), each.differences()) == (["a"], [])
    each.back_out("a.csv")
    assert each.rows("id, v, note, _file_id") == [(1, "start", "mine", None)]


@pytest.mark.parametrize("keys", [{}, {"mode": "replace"}, MERGE], ids=["append", "replace", "merge"])
def test_no_delete_cascades_to_another_table_unless_forced(each, keys):
    each.sql("create table t (k integer primary key)")
    where = {"sqlite": "references t on delete cascade"}.get(
        each.dialect, ", foreign key (k) references t (k) on delete cascade"
    )
    child = "other.child" if each.dialect == "postgresql" else "child"
    if "." in child:
        each.sql("create schema other")
    each.sql(f"create table {child} (k integer {where})")
    each.feed(**keys)
    each.load("a.csv", "k\n1\n")
    each.sql(f"insert into {child} values (1)")
    if keys != MERGE:  # which reloads in place
        with pytest.raises(Refused, match="cascade to 1 row of child"):
            each.reload("a.csv")
    for dry_run in True, False:
        with pytest.raises(Refused, match="--force"):
            each.back_out("a.csv", dry_run=dry_run)
    assert each.sql(f"select k from {child}") == [(1,)]
    each.back_out("a.csv", force=True)
    assert each.values("k") == []


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_no_delete_cascades_to_a_table_of_the_same_name_in_another_schema(each, other_schema):
    each.sql("create table t (k integer primary key)")
    key = f"foreign key (k) references {each.default_schema}.t (k) on delete cascade"
    each.sql(f"create table {other_schema}.t (k integer, {key})")
    each.feed()
    each.load("a.csv", "k\n1\n")
    each.sql(f"insert into {other_schema}.t values (1)")
    with pytest.raises(Refused, match="would cascade"):
        each.back_out("a.csv")


def test_a_rebuild_keeps_what_is_attached_to_the_table_or_refuses(each):
    each.feed(columns={"k": "integer"})
    each.load("a.csv", "k,v\n1,1\n")
    each.sql("create unique index mine on t (k)")
    each.sql("create table child (k bigint, foreign key (k) references t (k))")
    each.feed(columns={"k": "integer", "v": "integer"})
    if each.dialect in ("sqlite", "mysql"):  # which make the table anew
        with pytest.raises(Refused, match="key"):
            each.reload_all()
        each.sql("drop table child")
    each.reload_all()
    assert (each.values("v"), "mine" in [index["name"] for index in sa.inspect(each.engine).get_indexes("t")]) == (
        [1],
        True,
    )


def test_a_rebuild_changes_no_files_standing(project):
    project.feed(mode="replace", columns={"v": "integer"})
    project.refuse("a.csv", "v\n1.5\n")
    project.feed(mode="replace")
    project.load("a.csv", "v\n1.5\n")
    project.back_out("a.csv~1")
    project.feed(mode="replace", columns={"v": "decimal(5,2)"})
    project.reload_all()
    assert (project.values("v"), project.states()) == ([1.5], ["backed_out", "loaded"])


@pytest.mark.parametrize(("resent", "values"), [("append", [1, 2]), ("replace", [2])])
def test_a_new_type_does_not_judge_old_re_sends_again(project, resent, values):
    project.feed(resent=resent)
    project.load("a.csv", "v\n1\n")
    project.load("a.csv", "v\n2\n")
    project.feed(columns={"v": "integer"})
    project.reload_all()
    assert (project.values("v"), project.differences()) == (values, [])


def test_a_file_whose_copy_was_deleted_can_be_sent_again(project):
    project.feed(DATED, keep_latest={"older": "delete"})
    project.load("20240101.csv", "v\ngood\n")
    project.load("20240102.csv", "v\nwrong\n")
    project.back_out("20240102.csv", force=True)
    project.load("20240101.csv", "v\ngood\n")
    assert project.values("v") == ["good"]


def test_the_staged_copy_follows_the_file_in_effect(project):
    project.feed(DATED, mode="replace", stage="out/current.csv", overwrite=True)
    project.load("20240102.csv", "v\n2\n")
    project.load("20240101.csv", "v\n1\n")
    assert (project.root / "out/current.csv").read_text() == "v\n2\n"
    project.back_out("20240102.csv")
    assert (project.root / "out/current.csv").read_text() == "v\n1\n"


def test_a_sqlite_table_cannot_ignore_a_merged_row(project):
    project.sql("create table t (k text, mail text unique on conflict ignore)")
    project.feed(**MERGE)
    assert "UNIQUE" in project.refuse("a.csv", "k,mail\na,x\nb,x\n")


def test_a_restored_file_is_read_by_the_settings_of_its_own_load(project):
    project.feed(mode="replace", columns={"day": "date"}, read={"date_order": "dmy"})
    project.load("a.csv", "day\n1/2/2024\n")
    project.feed(mode="replace", columns={"day": "date"}, read={"date_order": "mdy"})
    project.load("b.csv", "day\n5/6/2024\n")
    project.back_out("b.csv")
    assert (project.values("day"), project.differences()) == (["2024-02-01"], [])


def test_min_rows_may_be_a_share_of_the_previous_file(project):
    project.feed(mode="replace", min_rows="50%")
    project.load("a.csv", "v\n1\n2\n3\n4\n5\n")
    assert "min_rows" in project.refuse("b.csv", "v\n1\n2\n")
    project.load("c.csv", "v\n1\n2\n3\n")


def test_keep_latest_passes_over_a_bad_file_that_it_never_read(each):
    each.feed(DATED, keep_latest=True, stage="out/{name}")
    for day, content in (1, zipped({"1.csv": "v\n1\n"})), (2, b"junk"), (3, zipped({"3.csv": "v\n3\n"})):
        each.drop(f"2024010{day}.zip", content)
    assert each.run().messages == []
    assert each.names("out") == ["3.csv"]
    each.back_out("20240103.zip")
    assert (each.values("v"), each.states(), each.names("out")) == (
        ["1"],
        ["loaded", "failed", "backed_out"],
        ["1.csv", "3.csv"],
    )


@pytest.mark.parametrize(("lost", "left"), [(0, []), (1, ["1"])], ids=["the one before", "its own"])
def test_a_back_out_that_needs_a_lost_copy_needs_force(project, lost, left):
    project.feed(mode="replace")
    project.load("a.csv", "v\n1\n")
    project.load("b.csv", "v\n2\n")
    archived(project, lost).write_text("changed")
    with pytest.raises(Refused, match="--force"):
        project.back_out("b.csv")
    assert project.values("v") == ["2"]
    project.back_out("b.csv", force=True)
    assert project.values("v") == left


def test_merge_keeps_identities_references_and_the_users_own_columns(each):
    each.sql(f"create table t (id {each.identity_column}, k varchar(9) not null unique, v varchar(9), note varchar(9))")
    each.sql("create table child (parent integer, foreign key (parent) references t (id))")
    each.sql("insert into t (k, v) values ('a', 'start')")
    each.feed(DATED, **MERGE)
    each.load("20240102.csv", "k,v\na,2\nb,2\n")
    each.sql("insert into child select id from t")
    each.sql("update t set note = 'mine'")
    ids = each.rows("k, id")
    each.load("20240103.csv", "k,v\na,3\nb,3\n")
    each.reload("20240103.csv")
    each.reload_all()
    assert "2 rows would go and 2 rows would come back" in each.back_out("20240103.csv", dry_run=True).notes[0]
    each.back_out("20240103.csv")
    assert (each.rows("k, id"), each.rows("v, note")) == (ids, [("2", "mine")] * 2)
    with pytest.raises(Refused, match="Nothing was changed"):  # a child still refers to b
        each.back_out("20240102.csv")
    assert (each.states(), each.differences()) == (["loaded", "backed_out"], [])


def test_merge_keys_are_whole_and_count_case(each):
    each.feed(mode="merge", key=["k", "n"], columns={"n": "integer"})
    long = "x" * 300
    each.load("a.csv", f"k,n,v\na,1,1\nA,1,2\ná,1,3\na,2,4\n{long}a,1,5\n{long}b,1,6\n")
    each.load("b.csv", f"k,n,v\nA,1,new\n{long}b,1,new\n")
    assert each.values("v") == ["1", "3", "4", "5", "new", "new"]
    assert "line 2 and line 4" in each.refuse("c.csv", "k,n,v\na,1,1\nb,1,1\na,01,2\n")
    assert "key is empty" in each.refuse("d.csv", "k,n,v\n,1,1\n")
    each.back_out("b.csv")
    assert each.values("v") == list("123456")


def test_merge_leaves_nothing_of_a_backed_out_files_own_column(each):
    each.feed(DATED, **MERGE, missing_columns="allow")
    each.load("20240101.csv", "k,v\na,1\n")
    each.load("20240103.csv", "k,v\nz,3\n")
    each.load("20240102.csv", "k,v,x\na,2,late\n")
    each.load("20240104.csv", "k,v\na,4\n")
    each.back_out("20240102.csv")
    assert each.rows("k, v, x") == [("a", "4", None), ("z", "3", None)]


def test_merge_refuses_starting_rows_that_share_a_key(each):
    each.sql("create table t (k varchar(9), v varchar(9))")
    each.sql("insert into t values ('a', '1'), ('a', '2')")
    each.feed(**MERGE)
    each.drop("a.csv", "k,v\na,3\n")
    with pytest.raises(Refused, match="several rows"):
        each.run()
    assert each.values("v") == ["1", "2"]


def test_a_widened_column_bends_nothing_on_its_way_through_the_side_table(each):
    each.sql("create table t (k varchar(9) primary key, v decimal(5,1))")
    each.feed(**MERGE)
    each.load("a.csv", "k,v\na,1.5\n")
    if each.dialect == "sqlite":
        each.sql("alter table t drop column v")
    each.sql(
        {
            "postgresql": "alter table t alter v type",
            "mysql": "alter table t modify v",
            "sqlite": "alter table t add v",
            "mssql": "alter table t alter column v",
        }[each.dialect]
        + " decimal(9,3)"
    )
    each.load("b.csv", "k,v\na,2.125\n")
    each.load("c.csv", "k,v\na,3\n")
    each.back_out("c.csv")
    assert [float(value) for value in each.values("v")] == [2.125]


def test_a_changed_type_or_mode_waits_for_a_rebuild_which_is_all_or_nothing(each):
    each.feed()
    each.load("a.csv", "k,v\na,1\nb,1\n")
    each.load("b.csv", "k,v\na,02\n")
    each.load("c.csv", "k,v\nc,x\n")
    each.sql("insert into t (k) values ('hand')")
    before = each.rows("k, v, _file_id")
    each.feed(**MERGE, columns={"v": "integer"})
    with pytest.raises(Refused, match="reload t --all"):
        each.run()
    with pytest.raises(Refused, match=r"c.csv~3: line 2, v"):
        each.reload_all()
    assert each.rows("k, v, _file_id") == before
    each.back_out("c.csv")
    each.reload_all()
    assert (each.rows("k, v"), each.differences()) == ([("a", 2), ("b", 1), ("hand", None)], [])
    each.feed(mode="replace", columns={"v": "text"})
    each.reload_all()
    assert (each.rows("k, v"), each.states()) == ([("a", "02")], ["superseded", "loaded", "backed_out"])
    each.feed(table="u")
    each.reload_all()
    assert (each.rows("k, v"), len(each.rows("k", "u")), each.differences()) == ([("hand", None)], 3, [])


def test_a_rebuild_does_not_convert_rows_that_came_from_no_file(project):
    project.feed()
    project.load("a.csv", "v\n1\n")
    project.sql("insert into t (v) values ('abc')")
    project.feed(columns={"v": "integer"})
    with pytest.raises(Refused, match="came from no file"):
        project.reload_all()
    assert project.values("v") == ["1", "abc"]


def test_a_reload_that_fails_changes_nothing(each):
    each.feed()
    each.load("a.csv", "v\n1\n")
    each.feed(min_rows=5)
    assert "Nothing was changed" in each.reload("a.csv").messages[0]
    assert (each.values("v"), each.states()) == (["1"], ["loaded"])


@pytest.mark.parametrize("keys", [{}, MERGE], ids=["append", "merge"])
@pytest.mark.parametrize(
    ("tampering", "how"),
    [
        ("update t set v = 'X' where v = 'x'", 'has v "X", and the file has v "x"'),
        ("update t set v = 'x ' where v = 'x'", 'has v "x ", and the file has v "x"'),
        ("update t set v = null where v = 'x'", 'has v empty, and the file has v "x"'),
        ("delete from t where v = 'x'", "is missing"),
        ("insert into t select * from t where v = 'x'", "is in the table more often than in the file"),
    ],
)
def test_verify_names_the_file_whose_rows_were_touched(each, keys, tampering, how):
    each.feed(**keys)
    each.load("a.csv", "k,v\n1,x\n2,y\n")
    each.load("b.csv", "k,v\n2,z\n")
    each.sql(tampering)
    row = 'The row with k "1"' if keys else "That row"
    assert each.differences() == [
        f"a.csv~1: t differs on 1 line, first on line 2. {row} {how}. "
        "To give it the file's values: file-etl reload t a.csv~1"
    ]


def test_verify_names_damaged_copies_and_rows_that_should_be_gone(project):
    project.feed()
    for name in "abc":
        project.load(f"{name}.csv", f"v\n{name}\n")
    project.back_out("c.csv")
    project.sql("insert into t (v, _file_id) values ('c', 3)")
    archived(project, 0).unlink()
    archived(project, 1).write_text("v\nB\n")
    missing, changed, left = project.differences()
    assert ("a.csv~1 is missing" in missing, "b.csv~2 has changed" in changed, "c.csv~3 is backed out" in left) == (
        True,
        True,
        True,
    )
