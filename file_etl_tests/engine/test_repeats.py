"""Files that come again: which is a duplicate follows from the others, and from what is inside."""

import gzip

import pytest

from file_etl.commands.reload import reload_failed
from file_etl.errors import Refused
from file_etl_tests.support.project import zipped

A, B = "k,v\n1,a\n", "k,v\n1,b\n"
MODES = {
    "replace": {"mode": "replace"},
    "merge": {"mode": "merge", "key": "k"},
    "per": {"mode": "replace", "per": "k"},
    "corrections": {"resent": "replace"},
}


def between_twins(project, **keys):
    """p.csv comes as A, then as B, which fails, and as A again."""
    project.feed(**keys)
    project.load("p.csv", A)
    project.feed(**keys, min_rows=2)
    project.refuse("p.csv", B)
    project.feed(**keys)
    project.load("p.csv", A)
    assert project.states() == ["loaded", "failed", "duplicate"]


@pytest.mark.parametrize("mode", MODES)
def test_the_newest_file_wins_once_one_between_its_copies_is_mended(each, mode):
    between_twins(each, **MODES[mode])
    assert "p.csv~3 is no longer a duplicate" in each.do(reload_failed).notes[0]
    assert each.rows("v, _file_id") == [("a", 3)]
    assert each.differences() == []


@pytest.mark.parametrize("mode", MODES)
def test_backing_out_the_file_between_twins_leaves_what_they_alone_would_have(project, mode):
    project.feed(**MODES[mode])
    for content in A, B, A:
        project.load("p.csv", content)
    project.back_out("p.csv~2")
    assert project.states() == ["loaded", "backed_out", "duplicate"]
    assert project.rows("v, _file_id") == [("a", 1)]


def test_a_repeat_that_becomes_a_duplicate_keeps_corrections_unless_forced(project):
    project.feed(mode="replace")
    for content in A, B, A:
        project.load("p.csv", content)
    project.sql("update t set v = 'corrected'")
    with pytest.raises(Refused, match="Changes made by hand would be lost"):
        project.back_out("p.csv~2")


def test_statements_follow_a_repeat_in_and_out(project):
    project.sql("create table effects (file_id integer)")
    statements = {
        "after_load": "insert into effects values (:file_id)",
        "after_backout": "delete from effects where file_id = :file_id",
    }
    between_twins(project, **MODES["merge"], **statements)
    project.do(reload_failed)
    assert project.values("file_id", "effects") == [1, 2, 3]
    project.back_out("p.csv~2")
    assert project.values("file_id", "effects") == [1]


def test_a_repeat_that_comes_to_stand_is_read_from_its_twin_s_copy(project):
    between_twins(project, **MODES["merge"])
    (project.root / project.deliveries()[2].archive).unlink()
    project.do(reload_failed)
    assert project.rows("v, _file_id") == [("a", 3)]


def test_the_staged_copy_is_that_of_the_newest_file(project):
    between_twins(project, mode="replace", stage="out/{name}", overwrite=True)
    project.do(reload_failed)
    assert (project.root / "out/p.csv").read_text() == A


def test_an_automatic_retry_does_not_beat_a_newer_repeat(project):
    facts = {"files": "drop/p.csv", "mode": "replace", "columns": {"id": {"lookup": "refs.k", "match": {"v": "v"}}}}
    project.configure(feeds={"refs": {"files": "drop/refs*.csv"}, "t": facts})
    project.drop("refs1.csv", A)
    for content in A, B, A:
        project.drop("p.csv", content)
        project.run_all()
    project.drop("refs2.csv", B)
    project.run_all()
    assert project.values("v") == ["a"]


# Packed files


def gzipped(content, second):
    return gzip.compress(content.encode(), mtime=second)


def test_the_same_rows_packed_again_load_once(each):
    each.feed()
    each.load("a.csv.gz", gzipped(A, 1))
    each.load("a.csv.gz", gzipped(A, 2))
    for name, content in ("b.csv.gz", gzipped(A, 3)), ("c.zip", zipped({"any name.csv": A})), ("d.csv", A):
        assert "same content as a.csv.gz~1" in each.refuse(name, content)
    assert each.states() == ["loaded", "duplicate", "failed", "failed", "failed"]


@pytest.mark.parametrize("names", [("a.csv", "b.csv.gz"), ("a.csv.gz", "b.csv")])
def test_a_bare_and_a_packed_copy_in_one_pass_load_once(project, names):
    project.feed()
    for name in names:
        project.drop(name, gzipped(A, 1) if name.endswith(".gz") else A)
    project.run()
    assert project.states() == ["loaded", "failed"]


def test_only_the_members_that_tables_take_count(project):
    project.feed(tables={"heads": {"member": "h*"}, "lines": {"member": "l*"}})
    project.load("1.zip", zipped({"h1.csv": A, "l1.csv": B, "notes.txt": "one"}))
    assert "same content" in project.refuse("2.zip", zipped({"h2.csv": A, "l2.csv": B, "notes.txt": "two"}))
    project.load("3.zip", zipped({"h3.csv": B, "l3.csv": A}))


def test_a_repacked_repeat_of_a_backed_out_file_stays_out(project):
    project.feed()
    project.load("a.csv.gz", gzipped(A, 1))
    project.back_out("a.csv.gz")
    project.load("a.csv.gz", gzipped(A, 2))
    assert project.states() == ["backed_out", "duplicate"]


@pytest.mark.parametrize(("keys", "content"), [({"resent": "append"}, "k,v\n"), ({"table": False}, A)])
def test_files_without_rows_or_tables_go_by_their_own_bytes(project, keys, content):
    project.feed(**keys)
    for second in 1, 2:
        project.load("a.csv.gz", gzipped(content, second))
    assert "duplicate" not in project.states()


def test_a_file_is_unpacked_once(project, monkeypatch):
    opened, open_gzip = [], gzip.GzipFile
    monkeypatch.setattr(gzip, "GzipFile", lambda **options: opened.append(1) or open_gzip(**options))
    project.feed(stage="out/{name}")
    project.load("a.csv.gz", gzipped(A, 0))
    assert len(opened) == 1
