"""Receipts, and files of bad rows, for the sender."""

import hashlib
import json

from file_etl.commands.receipts import send_receipts


def answering(project, **keys):
    keys = {"columns": {"n": "integer"}, "receipt": "out/{stem}.json", "rejects_to": "out/{stem}.bad.csv"} | keys
    project.feed("drop/*.csv", **keys)


def receipts(project):
    return {name: json.loads(text) for name, text in project.take_away("out") if name.endswith(".json")}


def test_each_outcome_is_told_once(each):
    answering(each, max_rejects=1)
    each.load("a.csv", content := "n\n1\nx\n")
    checksum = hashlib.sha256(content.encode()).hexdigest()
    assert each.text("out/a.bad.csv") == each.call("rejects", "t", "a.csv").replace("\r\n", "\n").replace("\n", "\r\n")
    assert receipts(each) == {
        "a.json": {"name": "a.csv", "state": "loaded", "rows": 1, "rejected": 1, "reason": None, "sha256": checksum}
    }
    each.run()
    assert each.names("out") == []
    each.load("a.csv", content)
    assert receipts(each)["a.json"]["state"] == "duplicate"
    reason = each.refuse("b.csv", "n\nx\ny\n")
    assert [line[0] for line in each.text("out/b.bad.csv").splitlines()] == ["n", "x", "y"]
    assert receipts(each)["b.json"]["reason"] == reason


def test_a_taken_name_gets_the_id(project):
    answering(project)
    project.load("a.csv", "n\n1\n")
    project.load("a.csv", "n\n1\n")
    assert {name: own["state"] for name, own in receipts(project).items()} == {
        "a.json": "loaded",
        "a~2.json": "duplicate",
    }


def test_a_file_that_fails_as_a_whole_has_its_reason_and_no_file_of_bad_rows(project):
    answering(project, read={"trailer": r"T(?P<rows>\d+)"})
    project.refuse("a.csv", "n\n1\nT2\n")
    assert project.names("out") == ["a.json"]
    assert "gives 2 rows, but the file has 1" in receipts(project)["a.json"]["reason"]


def test_only_a_file_that_is_read_for_its_own_sake_gets_a_receipt(project):
    project.feed("drop/*.csv", mode="replace")
    project.load("old.csv", "n\n0\n")
    answering(project, mode="replace", columns={})
    project.load("a.csv", "n\n1\n")
    assert list(receipts(project)) == ["a.json"]
    project.call("backout", "t", "a.csv")
    project.call("reload", "t", "--all")
    assert project.names("out") == []
    project.call("reload", "t", "a.csv")
    assert receipts(project)["a.json"]["state"] == "loaded"


def test_a_receipt_that_cannot_be_written_stops_no_load_and_needs_a_person_until_it_is(project, dagster):
    answering(project)
    blocker = project.drop("out", "not a folder", ".")
    for name in "ab":
        project.drop(f"{name}.csv", f"n\n{ord(name)}\n")
        assert "The receipt of a.csv~1 could not be written" in project.run().problems[0]
    assert project.states() == ["loaded", "loaded"]
    assert "t, receipts not sent" in project.call("status")
    blocker.unlink()
    assert dagster.tick_and_run() == [True]
    assert list(receipts(project)) == ["a.json", "b.json"]
    assert dagster.check("receipts_sent").passed


def test_preview_false_keeps_values_out_of_the_reason_even_if_it_is_set_later(project):
    answering(project)
    blocker = project.drop("out", "not a folder", ".")
    project.drop("a.csv", "n\nsecret\n")
    project.run()
    answering(project, preview=False)
    blocker.unlink()
    project.refuse("b.csv", "n\nsecret2\n")
    assert "secret2" in project.text("out/b.bad.csv")
    assert ["secret" in own["reason"] for own in receipts(project).values()] == [False, False]


def test_a_receipt_beside_the_files_is_no_stray_and_is_never_taken_for_one_of_them(project):
    project.feed("drop/*.csv", receipt="drop/{stem}.ack")
    project.load("a.csv", "n\n1\n")
    assert "No feed takes" not in project.call("status")
    project.feed("drop/*.csv", receipt="drop/{stem}.ack.csv")
    project.drop("b.csv", "n\n2\n")
    project.run()
    assert "would be taken as a new file" in project.do(send_receipts).problems[0]
    assert project.names("drop") == ["a.ack"]


def test_a_receipt_waits_for_its_bad_rows_which_are_sent_even_after_a_dismissal(project):
    answering(project, rejects_to="bad/{stem}.csv")
    blocker = project.drop("bad", "not a folder", ".")
    project.drop("a.csv", "n\nx\n")
    project.run()
    assert project.names("out") == []
    project.back_out("a.csv")
    blocker.unlink()
    project.do(send_receipts)
    assert project.text("bad/a.csv").splitlines()[1].startswith("x,")
    assert list(receipts(project)) == ["a.json"]
