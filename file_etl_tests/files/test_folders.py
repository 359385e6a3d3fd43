"""Finding, archiving and staging on a local disk."""

import datetime as dt
import os
import sys
import tempfile
import time

import pytest

from file_etl.commands import run
from file_etl.files import watch
from file_etl.storage.local import LocalStore
from file_etl_tests.support.project import link, need, zipped


def waiting(project):
    project.do(watch.scan)
    return {file.entry.name: file.why for file in project.returned.waiting}


def test_a_file_waits_until_it_has_settled_whatever_time_it_claims(project):
    project.feed(settle="1h")
    project.drop("a.csv", "v\n1\n", age_days=9)
    project.run()
    assert "unchanged" in waiting(project)["a.csv"]
    project.feed(settle="0.1s")
    project.drop("b.csv", "v\n2\n", age_days=-9)
    project.run()
    time.sleep(0.2)
    project.run()
    assert project.values("v") == ["1", "2"]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not tell how a file was opened")
def test_a_file_that_is_open_for_writing_waits(project):
    project.feed()
    with open(project.root / "drop/a.csv", "w") as upload:
        upload.write("v\n1\n")
        upload.flush()
        project.run()
        assert "open for writing" in waiting(project)["a.csv"]
    project.run()
    assert project.values("v") == ["1"]


def test_a_shared_marker_stays_until_its_last_file_is_taken(project):
    project.feed(done_file="{stem}.done", table=False)
    project.drop("a.csv", "1")
    with open(project.root / "drop/a.txt", "w"):
        assert "a.done" in waiting(project)["a.csv"]
        project.load("A.DONE", "")
        assert project.names("drop") == ["A.DONE", "a.txt"]
    project.run()
    assert (project.names("drop"), project.states()) == ([], ["staged", "staged"])


def test_subfolders_are_apart_and_an_archive_below_them_is_not_taken_again(project):
    project.feed(subfolders=True, archive="drop/old/{name}")
    project.drop("north/sales.csv", "v\n1\n")
    project.load("south/sales.csv", "v\n2\n")
    project.run()
    assert (project.values("v"), project.names("drop")) == (["1", "2"], ["old/sales.csv", "old/sales~2.csv"])
    project.back_out("north/sales.csv")
    assert project.values("v") == ["2"]


def test_links_and_the_projects_own_files_are_never_taken(project):
    project.feed("*.*", table=False)
    link(project.root / "link.csv", project.drop("real.csv", "x", "elsewhere"))
    project.run()
    assert project.states() == []


def test_a_file_that_two_feeds_match_stays_where_it_is(project):
    project.configure(feeds={"t": {"files": "drop/*.csv"}, "u": {"files": "drop/a*", "take": "copy"}})
    project.drop("a.csv", "v\n1\n")
    project.drop("b.csv", "v\n2\n")
    assert "both t and u" in project.run().problems[0]
    assert (project.names("drop"), project.values("v")) == (["a.csv"], ["2"])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_name_is_archived_and_loaded(each):
    each.feed(archive="archive/{stem}/x_{name}")
    names = [os.fsdecode(b"caf\xe9.csv"), "line\nbreak\x1b[31m.csv", "x" * 251 + ".csv", "a\\..\\b.csv", "{name}%s.csv"]
    for n, name in enumerate(names):
        each.drop(name, f"v\n{n}\n")
    assert each.run().messages == []
    assert (len(each.values("v")), len(each.names("archive")), each.names("drop"), each.differences()) == (5, 5, [], [])


def test_a_copy_is_taken_again_only_when_its_bytes_change(project):
    project.feed(table=False, take="copy", stage="out/Processed{name}", overwrite=True)
    for content in "one", "one", "two", "one":
        time.sleep(0.02)
        project.load("a", content)
        project.run()
        assert (project.root / "out/Processeda").read_text() == content
    assert (project.names("drop"), project.states(), len(project.names("archive"))) == (["a"], ["staged"] * 3, 3)


def test_a_staged_copy_is_dated_and_never_overwrites_unasked(project):
    project.feed(table=False, stage="out/{stem}_{now:%Y}{ext}")
    project.load("a.b.txt", "one")
    assert "overwrite" in project.refuse("a.b.txt", "two")
    [name] = project.names("out")
    assert (name, (project.root / "out" / name).read_text()) == (f"a.b_{dt.date.today():%Y}.txt", "one")


def test_a_file_that_fails_leaves_no_staged_copy(project):
    project.feed(columns={"v": "integer"}, stage="out/{name}")
    project.refuse("a.csv", "v\nx\n")
    assert project.names("out") == []
    project.load("a.csv", "v\n1\n")
    assert project.names("out") == ["a.csv"]


def test_members_are_staged_all_or_none(project):
    project.feed(table=False, stage="out/{name}")
    project.drop("b.txt", "other", "out")
    assert "overwrite" in project.refuse("1.zip", zipped({"a.txt": "a", "x/b.txt": "b"}))
    assert "same name" in project.refuse("2.zip", zipped({"x/c.txt": "1", "y/c.txt": "2"}))
    project.load("3.zip", zipped({"x/d.txt": "d", "__MACOSX/d.txt": "junk"}))
    assert project.names("out") == ["b.txt", "d.txt"]


def test_archive_and_stage_may_be_on_another_file_system(project):
    need("/dev/shm", os.path.isdir("/dev/shm"))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        project.feed(archive=other + "/old/{name}", stage=other + "/out/{name}")
        project.load("a.csv", "v\n1\n")
        assert (project.names(other), project.names("drop")) == (["old/a.csv", "out/a.csv"], [])


def test_a_file_that_changes_or_goes_after_it_was_found_is_no_delivery(project):
    project.feed()
    project.drop("a.csv", "v\n1\n")
    gone = project.drop("b.csv", "v\n2\n")
    project.do(run.find_files)
    gone.unlink()
    project.drop("a.csv", "v\n1\n3\n")
    project.do(run.process_files)
    assert (project.states(), project.names("archive")) == ([], [])
    project.run()
    assert (project.states(), project.values("v")) == (["loaded"], ["1", "3"])


@pytest.mark.parametrize("by_rename", [False, True], ids=["in place", "by rename"])
@pytest.mark.parametrize("moment", range(1, 12))
def test_a_vendor_who_overwrites_a_file_as_it_is_taken_loses_nothing(project, monkeypatch, moment, by_rename):
    project.feed(resent="append")
    project.drop("a.csv", "v\nold\n")
    calls = []

    def overwrite():
        written = project.drop("a.csv", "v\nnew\nnew\n", "incoming" if by_rename else "drop")
        os.replace(written, project.root / "drop/a.csv")

    def interrupted(method):
        def call(*args, **options):
            calls.append(method)
            if len(calls) == moment:
                overwrite()
            return method(*args, **options)

        return call

    for name in "entry", "read", "rename", "remove":
        monkeypatch.setattr(LocalStore, name, interrupted(getattr(LocalStore, name)))
    project.run()
    assert len(calls) >= moment
    project.run()
    assert project.values("v") in (["new", "new"], ["new", "new", "old"])
    assert (project.names("drop"), project.differences()) == ([], [])


def test_a_file_below_the_drop_folder_can_be_named_with_either_slash(project):
    project.feed(subfolders=True)
    project.load("sub/a.csv", "v\n1\n")
    project.back_out("sub\\a.csv")
    assert project.states() == ["backed_out"]


@pytest.mark.parametrize("take", ["move", "copy"])
def test_a_marker_stays_until_every_feed_that_shares_it_has_taken_its_file(project, take):
    feeds = {name: {"files": f"drop/{name}*.csv", "done_file": "ready.txt"} for name in "ab"}
    project.configure(feeds=feeds | {"b": feeds["b"] | {"take": take}})
    for name in "a1.csv", "b1.csv", "ready.txt":
        project.drop(name, f"v\n{name}\n")
    assert project.run_all() == []
    assert project.values("v", "b") == ["b1.csv"]
    for name in "a2.csv", "ready.txt":
        project.drop(name, f"v\n{name}\n")
    project.run("a")
    assert project.names("drop") == ["b1.csv"] * (take == "copy")
