"""The sweep and loads keep undo tables small, and no back-out can tell."""

import os
import random
from datetime import date

import pytest
import sqlalchemy as sa

from file_etl.errors import Refused
from file_etl.retention.compaction import compact
from file_etl.warehouse.compaction import compactor
from file_etl_tests.support.project import Project

DATED = "drop/{date:%Y%m%d}.csv"
OLD = "2020-01-01 00:00:00.000000"


def side(project):
    [name] = [name for name in sa.inspect(project.engine).get_table_names() if name.startswith("file_etl_held")]
    return name


def snapshots(project, days, **keys):
    project.feed(DATED, mode="merge", key="k", **keys)
    for day in days:
        project.drop(f"202401{day:02}.csv", f"k,v\na,{day}\nb,same\n")
    assert project.run().messages == []


def test_snapshots_leave_a_small_side_table_and_each_backs_out_exactly(each):
    each.sql(f"create table t (id {each.identity_column}, k varchar(9), v varchar(9), note varchar(9))")
    snapshots(each, range(1, 9))
    each.sweep()
    assert each.values("_file_id", side(each)) == [1, 1, 7, 7]
    assert each.differences() == []
    each.back_out("20240101.csv")
    each.back_out("20240105.csv")
    for day, below in (8, 7), (7, 6), (6, 4), (4, 3), (3, 2):
        each.back_out(f"202401{day:02}.csv")
        assert each.rows("id, v, _file_id, _line") == [(1, str(below), below, 2), (2, "same", below, 3)]
    assert each.differences() == []


@pytest.mark.parametrize("keys", [{"mode": "history", "key": "k"}, {"mode": "merge", "key": "k"}, {"per": "k"}])
def test_the_sweep_leaves_an_undo_table_that_only_an_earlier_mode_has_used(project, monkeypatch, keys):
    monkeypatch.setattr(compactor, "_TIMES_THE_TABLE", -1)
    project.sql("create table t (k varchar(9))")
    project.sql("insert into t values ('start')")
    project.feed(mode="replace")
    project.load("a.csv", "k\na\n")
    project.back_out("a.csv")
    project.feed(**{"mode": "replace"} | keys)
    assert project.do(compact).messages == []
    project.load("b.csv", "k\nb\n")
    assert sorted(project.values("k")) == ["b", "start"]


def test_a_version_that_was_changed_by_hand_stays(project):
    snapshots(project, [1, 2, 3])
    project.sql("update t set v = 'mine' where k = 'b'")
    snapshots(project, [4, 5, 6])
    project.sweep()
    assert project.rows("_file_id, v", f"{side(project)}") == [
        (1, "1"),
        (1, "same"),
        (3, "mine"),
        (5, "5"),
        (5, "same"),
    ]


def test_a_back_out_that_needs_a_lost_copy_is_refused(project):
    snapshots(project, range(1, 6))
    project.sweep()
    project.back_out("20240105.csv")
    (project.root / project.deliveries()[2].archive).unlink()
    for dry_run in True, False:
        with pytest.raises(Refused, match=r"20240103.csv~3 is missing.*--force"):
            project.back_out("20240104.csv", dry_run=dry_run)
    project.back_out("20240104.csv", force=True)
    assert project.values("v") == ["2", "same"]


def test_rows_come_back_before_their_copy_is_swept_and_go_once_only_force_could_reach_them(each):
    snapshots(each, range(1, 9), archive_days=1)
    each.sweep()
    each.sql(f"update file_etl_deliveries set archived_at = '{OLD}' where id <= 4")
    each.sweep()
    assert each.values("_file_id", side(each)) == [4, 4, 7, 7]
    for day in 8, 7, 6, 5:
        each.back_out(f"202401{day:02}.csv")
    assert each.values("v") == ["4", "same"]


def history(project, days, **keys):
    """Snapshots in which `a` changes each day, and `b` never."""
    project.feed(DATED, mode="history", key="k", full=True, **keys)
    for day in days:
        project.drop(f"202401{day:02}.csv", f"k,v\na,{day}\nb,same\n")
    assert project.run().messages == []


def versions_of_b(project):
    return project.sql("select _file_id, _line from t where k = 'b'")


def read_again(caplog):
    return [record.args[1] for record in caplog.records if record.msg.endswith("reading %s again")]


def test_history_keeps_only_what_changed_and_a_back_out_finds_the_next_row(each):
    history(each, range(1, 7))
    assert each.sql(f"select _file_id from {side(each)} where k = 'b'") == [(1,)]
    for day in 1, 2:
        each.back_out(f"202401{day:02}.csv")
        assert versions_of_b(each) == [(day + 1, 3)]
    assert each.sql(f"select _file_id from {side(each)} where k = 'b'") == [(3,)]
    assert each.differences() == []


def test_a_late_snapshot_reads_only_the_one_after_it(project, caplog):
    history(project, [1, 2, 4, 5, 6])
    with caplog.at_level("INFO", "file_etl.progress"):
        project.load("20240103.csv", "k,v\na,3\nb,other\n")
    assert read_again(caplog) == ["20240104.csv"]
    assert project.sql("select v, _file_id from t where k = 'b' order by valid_from") == [
        ("same", 1),
        ("other", 6),
        ("same", 3),
    ]
    assert project.differences() == []


def test_a_snapshots_back_out_that_needs_a_lost_copy_is_refused(project):
    history(project, [1, 2, 3])
    (project.root / project.deliveries()[1].archive).unlink()
    for dry_run in True, False:
        with pytest.raises(Refused, match=r"20240102.csv~2 is missing.*--force"):
            project.back_out("20240101.csv", dry_run=dry_run)
    assert versions_of_b(project) == [(1, 3)]


def test_a_late_snapshot_before_a_swept_one_still_ends_where_that_one_says(each):
    history(each, [1, 3, 4, 5], archive_days=1)
    each.sql(f"update file_etl_deliveries set archived_at = '{OLD}' where id <= 2")
    each.sweep()
    assert each.deliveries()[1].swept_at
    each.load("20240102.csv", "k,v\na,2\nb,other\n")
    assert each.sql("select v, _file_id from t where k = 'b' order by valid_from") == [
        ("same", 1),
        ("other", 5),
        ("same", 2),
    ]


def restatements(project, days, **keys):
    project.feed(DATED, mode="replace", per="k", **keys)
    for day in days:
        project.drop(f"202401{day:02}.csv", f"k,v\na,{day}\na,same\n")
    assert project.run().messages == []
    project.sweep()


def test_displaced_slices_are_dropped_and_come_back_exactly(each):
    restatements(each, range(1, 7))
    assert each.sql(f"select count(*) from {side(each)} where v is not null") == [(0,)]
    assert each.differences() == []
    for day in 6, 5:
        each.back_out(f"202401{day:02}.csv")
        assert each.rows("v, _file_id, _line") == [(str(day - 1), day - 1, 2), ("same", day - 1, 3)]
    assert each.differences() == []


def test_slices_with_identities_keep_them(each):
    each.sql(f"create table t (id {each.identity_column}, k varchar(9), v varchar(9))")
    restatements(each, range(1, 6))
    before = each.rows("id, v")
    restatements(each, [6])
    each.back_out("20240106.csv")
    assert each.rows("id, v") == before


def test_a_dropped_slice_whose_copy_is_lost_refuses_the_back_out(project):
    restatements(project, range(1, 6))
    (project.root / project.deliveries()[3].archive).unlink()
    with pytest.raises(Refused, match=r"20240104.csv~4 is missing.*--force"):
        project.back_out("20240105.csv")
    assert project.values("v") == ["5", "same"]


def any_step(chance, loaded, days):
    deed = chance.choice(["load"] * 7 + ["back_out", "back_out last", "reload", "sql"]) if loaded else "load"
    if deed == "load":
        day = days.pop(chance.choice([0, 0, 0, 1]))
        rows = "".join(f"{key},{chance.choice('112D')}\n" for key in chance.sample("abcd", chance.choice([3, 4])))
        return deed, [f"{day:%Y%m%d}.csv", f"k,v\n{rows}"], {}
    if deed == "sql":
        change = chance.choice(["update t set note = hex(id)", "update t set v = 'mine'", "delete from t"])
        return deed, [f"{change} where k = '{chance.choice('abcd')}'"], {}
    return deed.split()[0], [loaded[-1] if deed.endswith("last") else chance.choice(loaded)], {"force": True}


@pytest.mark.parametrize("keys", [{}, {"full": True, "delete_when": "v = 'D'"}], ids=["merge", "deleting"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_ETL_TEST_EXAMPLES", "2"))))
@pytest.mark.slow
def test_a_table_is_the_same_with_and_without_compaction(tmp_path, monkeypatch, keys, seed):
    monkeypatch.setattr(compactor, "_TIMES_THE_TABLE", 0)
    whole, compacted = both = Project(tmp_path / "whole"), Project(tmp_path / "thinned")
    chance, days, ever_thinned = random.Random(seed), [date(2024, 1, day) for day in range(1, 32)], False
    for project in both:
        project.sql("create table t (id integer primary key autoincrement, k text, v text, note text)")
        project.sql("insert into t (k, v) values ('a', 'start')")
        project.feed(DATED, mode="merge", key="k", **keys)
    for _ in range(30):
        loaded = [delivery.key for delivery in whole.deliveries() if delivery.in_effect]
        step, args, options = any_step(chance, loaded, days)
        for project in both:
            getattr(project, step)(*args, **options)
        compacted.do(compact)
        ever_thinned |= any(delivery.compacted for delivery in compacted.deliveries())
        columns = "id, k, v, note" + (", _file_id, _line" if loaded else "")
        assert compacted.rows(columns) == whole.rows(columns)
    assert ever_thinned
    assert bool(compacted.differences()) == bool(whole.differences())
