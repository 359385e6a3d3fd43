"""The two policies that delete: as pure functions, and on real folders."""

import dataclasses
import datetime as dt
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from file_etl.engine.context import open_feed_read_only
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import Details
from file_etl.ledger.states import State
from file_etl.retention.keep_latest import keep_latest, plan_keep_latest
from file_etl.retention.policy import Candidate, plan_sweep
from file_etl.storage.local import LocalStore
from file_etl_tests.support.project import DAY, link

NOW = 1e9
LATER = dt.date.today() + dt.timedelta(400)
AGES = {"a": 0, "b": 7.99, "c": 8, "d": 400, "e": -3}
CANDIDATES = st.lists(
    st.builds(
        lambda path, days, spared: Candidate(path, NOW - AGES[path] * DAY, days, "rule", spared),
        st.sampled_from(list(AGES)), st.integers(0, 9), st.sampled_from([None, None, "needed"]),
    )
)  # fmt: skip


@given(CANDIDATES)
def test_a_file_goes_just_when_a_rule_is_past_and_nothing_spares_it(candidates):
    plan = plan_sweep(candidates, NOW)
    assert [verdict.path for verdict in plan] == sorted({candidate.path for candidate in candidates})
    for verdict in plan:
        own = [candidate for candidate in candidates if candidate.path == verdict.path]
        is_past = any(AGES[verdict.path] >= candidate.days + 1 for candidate in own)
        assert (verdict.action == "delete") == (is_past and not any(candidate.spared for candidate in own))
        assert verdict.reason


@given(CANDIDATES, st.floats(0, 1e7))
def test_what_a_sweep_deletes_a_later_one_would_too(candidates, wait):
    now, later = (
        {v.path for v in plan_sweep(candidates, moment) if v.action == "delete"} for moment in (NOW, NOW + wait)
    )
    assert now <= later


STATES = st.sampled_from(["found", "archived", "loaded", "superseded", "duplicate", "failed", "backed_out"])


@given(st.lists(st.tuples(STATES, st.integers(1, 4), st.sampled_from("xy"))), st.booleans())
def test_keep_latest_deletes_only_what_a_loaded_file_outranks(files, delete_older):
    blank = dict.fromkeys(field.name for field in dataclasses.fields(Delivery))
    deliveries = [
        Delivery(
            **blank
            | {
                "id": n,
                "name": "a",
                "state": State(state),
                "rank_at": day,
                "archive": f"old/{n}",
                "details_json": Details(tag="", found_by="", staged={staged: ""}).to_json(),
            }
        )
        for n, (state, day, staged) in enumerate(files, 1)
    ]
    doomed = {v.path for v in plan_keep_latest(deliveries, delete_older) if v.action == "delete"}
    for d in deliveries:
        is_outranked = any(other.state == "loaded" and other.rank > d.rank for other in deliveries)
        assert (d.archive in doomed) == (delete_older and is_outranked and d.state in ("superseded", "duplicate"))
        assert d.archive in doomed or not doomed & d.details.staged.keys()


def test_older_files_go_with_their_staged_copies_but_not_with_anothers_file(project):
    keys = {"files": "drop/{date:%Y%m%d}.txt", "table": False, "stage": "out/{name}"}
    project.feed(**keys, keep_latest=True)
    for day in "123":
        project.load(f"2024010{day}.txt", day)
    project.drop("20240102.txt", "not ours", "out")
    project.feed(**keys, keep_latest={"older": "delete"})
    with open_feed_read_only(project.config, "t") as locked:
        assert [verdict.action for verdict in keep_latest(locked)] == ["delete"] * 3 + ["keep"]
    assert len(project.names("archive")) == 3
    project.run()
    assert (project.names("out"), len(project.names("archive"))) == (["20240102.txt", "20240103.txt"], 1)
    assert (len(project.values("path", "file_etl_deletions")), project.differences()) == (3, [])


def rules(project, *rows):
    project.sweep()
    for row in rows:
        project.sql(f"insert into file_sweeper (file_path, pattern, days_to_keep, include_subfolders) values ({row})")


def test_an_existing_rules_table_works_as_it_is_and_deletions_are_recorded(each):
    each.configure(sweep={"roots": ["logs"], "age_by": "modified"})
    bit, yes = ("bit", "'1'") if each.dialect == "postgresql" else ("bit", "1")
    each.sql(
        f"create table fileSweeper (filePath varchar(99), pattern varchar(99), daysToKeep int, includeSubFolders {bit})"
    )
    each.sql(f"insert into fileSweeper values ('logs/a', '*.TXT', 7, null), ('logs/b/', '*.*', 0, {yes})")
    for name, age in ("a/old.txt", 8.1), ("a/edge.txt", 7.9), ("a/sub/old.txt", 99), ("b/sub/old", 1.1):
        each.drop(name, "x", "logs", age)
    each.sweep(dry_run=True)
    assert len(each.names("logs")) == 4
    each.sweep()
    assert (each.names("logs"), each.problems) == (["a/edge.txt", "a/sub/old.txt"], [])
    assert each.values("path", "file_etl_deletions") == ["logs/a/old.txt", "logs/b/sub/old"]


@pytest.mark.parametrize(
    "rule",
    [
        "'private', '*', 0",
        "'logs/../private', '*', 0",
        "'logs/link', '*', 0",
        "'logs2', '*', 0",
        "'logs', '../private/*', 0",
        "'logs', '*', -1",
        "'logs', '*', 'soon'",
        "'logs/none', '*', 0",
        "'', '*', 0",
    ],
)
def test_a_bad_rule_is_reported_and_the_others_run(project, rule):
    project.configure(sweep={"roots": ["logs"]})
    kept = [project.drop("a.txt", "x", folder) for folder in ("private", "logs", "logs2")]
    link(project.root / "logs/link", project.root / "private")
    gone = project.drop("sub/a.log", "x", "logs")
    rules(project, f"{rule}, 1", "'logs', '*.log', 0, 1")
    plan = project.sweep(dry_run=True, as_of=LATER)
    assert ([verdict.path for verdict in plan], len(project.problems)) == ([gone.as_posix()], 1)
    assert all(path.exists() for path in kept)


def test_a_sweep_spares_what_the_project_needs(project):
    feed = {
        "files": "drop/*.csv",
        "mode": "replace",
        "done_file": "{name}.done",
        "archive": "old/{name}",
        "archive_days": 1,
    }
    project.configure(feeds={"t": feed}, sweep={"roots": ["."]})
    for name, content in ("1", "v\n1\n"), ("2", "v\n2\n"), ("3", "v\n3\n"), ("bad", ""):
        project.drop(f"{name}.csv", content)
        project.drop(f"{name}.csv.done", "")
        project.run()
    project.drop("waiting.csv", "v\n4\n")
    project.drop("stray.txt", "x")
    project.drop("runs.db", "x", ".file_etl/dagster")
    rules(project, "'.', '*', 0, 1")
    doomed = [project.config.relative(v.path) for v in project.sweep(dry_run=True, as_of=LATER) if v.action == "delete"]
    assert doomed == ["drop/stray.txt", "old/1.csv"]


def test_a_swept_file_keeps_its_rows_and_its_ledger_row(project):
    project.feed(archive_days=7)
    project.load("a.csv", "v\n1\n")
    project.load("b.csv", "v\n2\n")
    project.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000' where id = 1")
    project.sweep()
    project.load("a.csv", "v\n1\n")
    assert (project.states(), project.values("v"), project.differences()) == (
        ["loaded", "loaded", "duplicate"],
        ["1", "2"],
        [],
    )
    assert project.returned.unchecked == ["a.csv~1"]


def test_a_locked_file_or_unreadable_folder_is_reported_and_the_rest_goes(project, monkeypatch):
    """Permissions don't bind root, and only Windows locks files, so the system's refusal is put in its place."""
    project.configure(sweep={"roots": ["logs"], "age_by": "modified"})
    for name in "locked", "closed/a", "free":
        project.drop(name, "x", "logs", 9)
    rules(project, "'logs', '*', 0, 1")

    def refusing(call):
        def refuse(path, *args):
            if str(path).rstrip("/").endswith(("locked", "closed")):
                raise PermissionError(13, "Permission denied", path)
            return call(path, *args)

        return refuse

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refusing(os.unlink))
        patch.setattr(
            LocalStore,
            "children",
            lambda self, folder, wanted, real=LocalStore.children: refusing(lambda path: real(self, path, wanted))(
                folder
            ),
        )
        project.sweep()
    assert (project.names("logs"), len(project.problems)) == (["closed/a", "locked"], 2)
    assert project.values("path", "file_etl_deletions") == ["logs/free"]
