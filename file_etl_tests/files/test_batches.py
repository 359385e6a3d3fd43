"""Manifests: the files that one lists are one delivery."""

import gzip
import hashlib
import os
import time
import zipfile

import pytest

from file_etl.storage import local
from file_etl_tests.support.project import need, zipped

TABLES = {"heads": {"member": "head*.csv"}, "items": {"member": "item*.csv"}}


def batches(project, manifest=r"(?P<name>[^,]+),(?P<rows>\d+)", **keys):
    project.feed("drop/*.lst", manifest=manifest, **{"tables": TABLES} | keys)


def drop_both(project, head="1", items="1\n2"):
    project.drop("head.csv", f"n\n{head}\n")
    project.drop("item.csv", f"n\n{items}\n")


BOTH = "head.csv,1\nitem.csv,2\n"


def test_a_batch_waits_for_its_files_and_is_undone_as_one(each):
    batches(each)
    each.drop("head.csv", "n\n1\n")
    each.drop("other.csv", "n\n9\n")
    each.load("a.lst", BOTH)
    assert "it lists item.csv, which has not come" in each.call("status")
    assert each.states() == []
    each.load("item.csv", "n\n1\n2\n")
    assert each.values("n", "items") == ["1", "2"]
    assert each.names("drop") == ["other.csv"]
    assert each.differences() == []
    each.back_out("a.lst")
    assert each.values("n", "heads") + each.values("n", "items") == []
    each.reload("a.lst")
    assert each.values("n", "heads") == ["1"]


def test_the_archive_copy_holds_each_file_as_it_came(project):
    batches(project, archive="old/{name}")
    drop_both(project)
    project.load("a.lst", BOTH)
    with zipfile.ZipFile(project.root / "old/a.lst.zip") as archive:
        held = {name: archive.read(name).decode() for name in archive.namelist()}
    assert held == {"a.lst": BOTH, "head.csv": "n\n1\n", "item.csv": "n\n1\n2\n"}


@pytest.mark.parametrize(
    "manifest",
    [
        "\ufeffhead.csv,1\r\n\r\nitem.csv,2\r\n\x1a",
        BOTH.encode("utf-16"),
        "HEAD.CSV,1\n.\\item.csv,2  ",
        "file,rows\n" + BOTH + "a.lst,3",
    ],
)
def test_a_manifest_is_read_as_people_save_it(project, manifest):
    batches(project, r"file,rows|(?P<name>[^,]+),(?P<rows>\d+)")
    drop_both(project)
    project.load("a.lst", manifest)
    assert project.values("n", "items") == ["1", "2"]
    assert project.names("drop") == []


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        ("head.csv,1\nitem.csv,2 rows\n", 'line 2: "item.csv,2 rows" does not match manifest'),
        ("\n", "it lists no file"),
        ("head.csv,1\nhead.csv,1\n", "is listed twice"),
        ("head.csv,1\nHEAD.csv,1\n", "one file twice"),
        ("../head.csv,1\n", "leads out of"),
        ("sub\\..\\..\\head.csv,1\n", "leads out of"),
        ("C:/head.csv,1\n", "leads out of"),
        ("/etc/head.csv,1\n", "leads out of"),
        ("head.csv,1\nb.lst,1\n", "the files of t matches too"),
        ("head.csv,1\n.profile,1\n", "is hidden"),
        ("head.csv,1\nold/x.csv,1\n", "belongs to the project"),
    ],
)
def test_a_faulty_manifest_fails_and_its_files_are_left_alone(project, manifest, why):
    batches(project, archive="drop/old/{name}")
    drop_both(project)
    assert why in project.refuse("a.lst", manifest)
    assert [name for name in project.names("drop") if "/" not in name] == ["head.csv", "item.csv"]
    project.load("a.lst", BOTH)
    assert project.states() == ["failed", "loaded"]


@pytest.mark.parametrize(("link", "to", "listed"), [("head.csv", "x/head.csv", "head.csv"), ("in", "x", "in/head.csv")])
def test_no_link_is_followed(project, link, to, listed):
    need("symbolic links", os.name != "nt")
    batches(project)
    project.drop("head.csv", "n\nsecret\n", "x")
    (project.root / "drop" / link).symlink_to(project.root / to)
    assert "is a link" in project.refuse("a.lst", f"{listed},1\n")
    assert project.names("x") == ["head.csv"]


def test_each_file_is_checked_against_its_own_line(project):
    batches(project, r"(?P<name>\S+) (?P<rows>\d+) (?P<n>\d+)", tables={"items": {"columns": {"n": "integer"}}})
    for name, lines, why in [
        ("a", "1.csv 2 1\n2.csv 1 5\n", "for 1.csv, the manifest gives 2 rows, but the file has 1"),
        ("b", "1.csv 1 2\n2.csv 2 4\n", "for 1.csv, the manifest gives 2 as the sum of n, but the file has 1"),
    ]:
        project.drop("1.csv", "n\n1\n")
        project.drop("2.csv", "n\n2\n3\n")
        assert why in project.refuse(f"{name}.lst", lines)
    assert project.values("n", "items") == []


@pytest.mark.parametrize("kind_of_sum", ["md5", "sha256"])
@pytest.mark.parametrize("keys", [{"tables": TABLES}, {"table": False, "stage": "out/{name}"}], ids=["load", "stage"])
def test_checksums_are_those_of_the_files_as_they_came(project, kind_of_sum, keys):
    project.feed("drop/*.lst", manifest=rf"(?P<{kind_of_sum}>\w+)  (?P<name>.+)", **keys)
    files = {"head.csv.gz": gzip.compress(b"n\n1\n"), "my items.zip": zipped({"item.csv": "n\n2\n"})}
    lines = "".join(f"{hashlib.new(kind_of_sum, data).hexdigest()}  {name}\n" for name, data in files.items())
    for name, data in files.items():
        project.drop(name, data)
    assert f"gives the {kind_of_sum}" in project.refuse("a.lst", "0" + lines)
    for name, data in files.items():
        project.drop(name, data)
    project.load("b.lst", lines)
    assert (project.values("n", "heads") + project.values("n", "items") or project.names("out")) == (
        ["head.csv", "item.csv"] if "stage" in keys else ["1", "2"]
    )


def test_a_manifest_that_comes_again_needs_its_files_again_and_doubles_nothing(project):
    batches(project)
    drop_both(project)
    project.load("a.lst", BOTH)
    project.load("a.lst", BOTH)
    assert project.states() == ["loaded"]
    drop_both(project)
    project.run()
    assert project.states() == ["loaded", "duplicate"]
    drop_both(project)
    assert "a.lst" in project.refuse("b.lst", BOTH)
    assert project.values("n", "heads") == ["1"]


def test_a_file_goes_with_only_one_of_two_manifests(project):
    batches(project)
    drop_both(project)
    project.drop("head2.csv", "n\n2\n")
    project.drop("a.lst", BOTH, age_days=1)
    project.load("b.lst", "head2.csv,1\nitem.csv,2\n")
    assert project.values("n", "items") == ["1", "2"]
    assert project.names("drop") == ["b.lst", "head2.csv"]


def test_under_take_copy_a_batch_stays_and_is_taken_once(project):
    batches(project, take="copy")
    drop_both(project)
    project.load("a.lst", BOTH)
    project.load("a.lst", BOTH)
    assert project.states() == ["loaded"]
    assert "No feed takes" not in project.call("status")


def test_every_file_must_settle(project, monkeypatch):
    batches(project, settle="1h")
    manifest = project.drop("a.lst", BOTH)
    drop_both(project)
    entry_of = local._entry

    def aged(location, status):
        return entry_of(location, status)._replace(changed=1.0 if location == manifest.as_posix() else time.time())

    monkeypatch.setattr(local, "_entry", aged)
    assert "it and its files must stay unchanged" in project.call("status")


def test_try_reads_a_batch_where_it_lies(project):
    batches(project)
    path = project.drop("a.lst", BOTH)
    assert "would wait for head.csv, item.csv" in project.call("try", "t", path, exits=1)
    drop_both(project)
    assert "It would insert 3 rows" in project.call("try", "t", path)


def test_the_sweep_spares_the_files_of_a_waiting_manifest(project):
    project.configure(feeds={"t": {"files": "drop/*.lst", "manifest": "(?P<name>.+)"}}, sweep={"age_by": "modified"})
    project.sweep()
    project.sql("insert into file_sweeper values ('drop', '*', 1, true)")
    for name in "sub/listed.csv", "other.csv":
        project.drop(name, "n\n1\n", age_days=9)
    project.drop("a.lst", "sub/listed.csv\nlate.csv\n", age_days=9)
    project.sweep()
    assert project.names("drop") == ["a.lst", "sub/listed.csv"]


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"manifest": r"\S+"}, "needs a group for each file's name"),
        ({"manifest": r"(?P<name>\S+) (?P<size>\d+)"}, "group size must be"),
        ({"manifest": r"(?P<name>\S+)", "done_file": "ok", "control": r"(?P<rows>\d+)"}, "take the place of control"),
    ],
)
def test_a_wrong_manifest_key_is_a_mistake(project, keys, why):
    project.feed(**keys)
    assert why in project.config.mistakes[0]


@pytest.mark.parametrize("name", ["k.tmp", "k.part", "~$k.csv", "__MACOSX/k.csv", "Thumbs.db"])
def test_a_listed_file_is_loaded_whatever_it_is_named_like(project, name):
    project.feed("drop/*.lst", manifest="(?P<name>.+)", read={"format": "delimited"})
    project.drop("a.csv", "n,m\n1,1\n")
    project.drop(name, "n,m\n2,2\n")
    project.load("a.lst", f"a.csv\n{name}\n")
    assert project.values("n") == ["1", "2"]


def test_under_take_copy_a_changed_file_waits_for_a_new_manifest(project):
    batches(project, take="copy", resent="replace")
    drop_both(project)
    project.load("a.lst", BOTH)
    project.load("head.csv", "n\n77\n")
    assert project.values("n", "heads") == ["1"]
    assert "it has changed since its manifest was taken" in project.call("status")
    for _ in range(2):  # the second time, only the files' times are new
        drop_both(project, head="77")
        project.load("a.lst", BOTH)
        assert project.values("n", "heads") == ["77"]
        assert "has changed since" not in project.call("status")
