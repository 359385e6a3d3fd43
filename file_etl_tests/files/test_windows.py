"""What differs on Windows: who may read a copy, and when a file has settled. The rules are tested on every system."""

import os
import sys

import pytest

from file_etl import windows_rights
from file_etl.files import watch
from file_etl.windows_rights import Rule, rules_for_copy, sure_readers

READ, ALLOWED, DENIED, FOR_FILES, INHERITED = 0x120089, 0, 1, 0x01, 0x10
USERS, CLERKS, ADMINISTRATORS, US = "S-1-5-32-545", "S-1-5-21-1-2-3-1001", "S-1-5-32-544", "S-1-5-21-1-2-3-500"
OF_FOLDER = [
    Rule(ALLOWED, FOR_FILES | INHERITED, READ, USERS),
    Rule(ALLOWED, FOR_FILES | INHERITED, READ, ADMINISTRATORS),
    Rule(ALLOWED, FOR_FILES, READ, CLERKS),
]


@pytest.mark.parametrize(
    ("readers", "hands_down", "accounts"),
    [
        ([], False, set()),
        ([USERS, "another"], False, {USERS}),
        ([windows_rights.EVERYONE], False, {USERS, CLERKS}),
        ([], True, {CLERKS}),
    ],
)
def test_a_copy_is_open_to_those_whom_both_its_source_and_its_folder_let_read(readers, hands_down, accounts):
    rules = rules_for_copy(OF_FOLDER, readers, hands_down, US)
    assert {rule.account for rule in rules} == {US, ADMINISTRATORS, *accounts}


def test_a_denial_counts_in_a_source_and_comes_first_in_a_copy():
    rules = [*OF_FOLDER, Rule(DENIED, FOR_FILES, READ, CLERKS)]
    assert sure_readers(OF_FOLDER) == {USERS, ADMINISTRATORS, CLERKS}
    assert sure_readers(rules) == set()
    assert rules_for_copy(rules, [USERS], False, US)[0] == Rule(DENIED, 0, READ, CLERKS)


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_the_copy_of_a_private_file_is_private(project):
    project.feed(archive="old/{name}", table=False)
    os.close(windows_rights.create(source := str(project.root / "drop/a.csv"), [], False))
    readers = windows_rights.readers_of(source)
    project.run()
    assert readers
    assert windows_rights.readers_of(str(project.root / "old/a.csv")) <= readers


def test_a_file_with_old_times_settles_only_while_it_is_watched(project, monkeypatch):
    monkeypatch.setattr(watch, "has_true_times", lambda feed: False)
    project.feed(settle="1h")
    project.drop("a.csv", "n\n1\n", age_days=3)
    now = watch.time.time()
    for hours, states in (2, []), (4, ["loaded"]):
        monkeypatch.setattr(watch.time, "time", lambda hours=hours: now + 3600 * hours)
        project.run()
        assert project.states() == states
