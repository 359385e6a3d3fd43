"""A file that comes back is read as it was read before, and the files in effect are those that should be."""

import json

import pytest

from file_etl.commands.reload import reload_failed, reprocess
from file_etl.errors import Refused
from file_etl.reading import footer, header
from file_etl.reading.formats import delimited
from file_etl_tests.reading.test_formats import workbook
from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}*.*"
PREAMBLE = "Region,Period\nNorth,Q1\n\nid,amount\n1,5\n"
TYPED = {"id": "integer", "amount": "integer"}


def test_a_load_records_its_layout(project):
    project.feed(columns=TYPED, read={"skip_footer": 1}, max_rejects=1)
    project.load("a.csv", "Report\n\nAmount;ID;\n5;1;\nx;2;\nTotal;;\n".encode("utf-16"))
    [layout] = project.deliveries()[0].details.tables[0].layouts
    assert layout.model_dump(exclude_defaults=True) == {
        "encoding": "utf-16-le",
        "delimiter": ";",
        "header_line": 3,
        "width": 3,
        "unnamed": [2],
        "columns": ["amount", "id"],
        "last_line": 5,
        "records": 2,
    }


def test_settings_are_stored_with_their_defaults(project):
    project.feed()
    project.load("a.csv", "v\n1\n")
    [stored] = project.values("json", "file_etl_settings")
    assert json.loads(stored)["tables"][0]["spec"]["read"]["trim"] is True


@pytest.mark.parametrize(
    ("extension", "content"),
    [
        ("csv", PREAMBLE),
        ("zip", zipped({"a.csv": PREAMBLE})),
        ("xlsx", workbook(one=[["id", "amount"], [1, 5]], other=[["region", "period"], ["North", "Q1"]])),
    ],
)
def test_new_columns_do_not_change_where_an_old_file_s_header_is(project, extension, content):
    project.feed(DATED, mode="replace", columns=TYPED)
    project.load(f"20240101.{extension}", content)
    project.load("20240102.csv", "id,amount,region,period\n2,6,South,Q2\n")
    project.back_out("20240102.csv")
    assert project.rows("id, amount") == [(1, 5)]
    assert project.differences() == []


def test_a_replay_guesses_nothing(project, monkeypatch):
    project.feed(DATED, mode="replace", columns=TYPED)
    project.load("20240101.csv", PREAMBLE.replace(",", ";"))
    project.load("20240102.csv", "id,amount\n2,6\n")
    for module, name in (header, "_HeaderFinder"), (delimited, "choose_delimiter"), (footer._FooterFinder, "_suspects"):
        monkeypatch.delattr(module, name)
    project.back_out("20240102.csv")
    assert project.rows("id, amount") == [(1, 5)]


def test_a_file_that_no_longer_gives_its_rows_comes_back_only_through_a_reload(each):
    each.sql("create table t (v varchar(9))")
    each.feed(DATED, mode="replace", max_rejects=1)
    each.load("20240101.csv", "v\n1\n")
    each.load("20240102.csv", "v\n2\nlonger than nine\n")
    each.load("20240103.csv", "v\n3\n")
    each.sql("update file_etl_deliveries set details = replace(details, '\"records\": 2', '\"records\": 3')")
    with pytest.raises(Refused, match=r"gives 2 records, and gave 3.*reload t 20240102.csv~2.*--force"):
        each.back_out("20240103.csv")
    assert each.values("v") == ["3"]
    each.reload("20240102.csv")
    each.back_out("20240103.csv")
    assert each.values("v") == ["2"]


def test_a_forced_back_out_fails_a_file_that_no_longer_reads(project):
    (project.root / "step.py").write_text("def f(frame):\n    return frame\n")
    project.feed(DATED, mode="replace", transform="step:f")
    for day in 1, 2, 3:
        project.load(f"2024010{day}.csv", f"v\n{day}\n")
    (project.root / "step.py").write_text("def f(frame):\n    assert frame['v'].iloc[0] != '2'\n    return frame\n")
    project.back_out("20240103.csv", force=True)
    assert project.states() == ["loaded", "failed", "backed_out"]


def test_a_delivery_keeps_the_resent_rule_that_it_came_under(each):
    each.feed(resent="append")
    for number in 1, 2, 3:
        each.load("a.csv", f"id\n{number}\n")
    each.feed(resent="replace")
    each.load("a.csv", "id\n4\n")
    assert each.values("id") == ["4"]
    each.back_out("a.csv")
    assert each.values("id") == ["1", "2", "3"]
    each.back_out("a.csv~2")
    each.reload("a.csv~2")
    assert each.values("id") == ["1", "2", "3"]


def test_materializing_a_corrected_file_does_not_bring_its_rows_back(project):
    project.feed(resent="replace")
    project.load("a.csv", "id\nwrong\n")
    project.load("a.csv", "id\nright\n")
    project.feed(resent="append")
    project.do(reprocess, project.deliveries())
    assert project.values("id") == ["right"]


def test_a_mended_file_gives_way_to_the_correction_that_came_while_it_had_failed(project):
    project.feed(columns={"id": "integer"})
    project.refuse("a.csv", "id\n1\nx\n")
    project.load("a.csv", "id\n2\n")
    project.feed(columns={"id": "integer"}, max_rejects=1, resent="replace")
    project.do(reload_failed)
    assert project.values("id") == [2]


def test_a_file_that_was_passed_over_returns_with_its_copy(each):
    each.feed(DATED, mode="replace")
    for day in 1, 2, 3:
        each.load(f"2024010{day}.csv", f"id\n{day}\n")
    second = each.root / each.deliveries()[1].archive
    aside = second.rename(each.root / "aside")
    each.back_out("20240103.csv", force=True)
    assert each.values("id") == ["1"]
    assert "20240102.csv~2 is missing" in each.differences()[0]
    aside.rename(second)
    assert "20240102.csv~2 should be in effect" in each.differences()[0]
    each.run()
    assert each.values("id") == ["2"]
    assert each.differences() == []


def test_verify_does_not_trust_the_states(project):
    project.feed(resent="replace")
    project.load("a.csv", "id\n1\n")
    project.load("a.csv", "id\n2\n")
    project.sql("update file_etl_deliveries set resent = 'append'")
    assert "a.csv~1 should be in effect" in project.differences()[0]
    project.reload_all()
    assert project.values("id") == ["1", "2"]
    assert project.differences() == []


def test_a_new_column_is_announced_once_and_remembered(each):
    each.feed()
    each.load("a.csv", "id\n1\n")
    each.drop("b.csv", "id,tax_code\n2,x\n")
    assert each.run().notes == ["t: b.csv~2 added the column tax_code to t."]
    assert each.reload("b.csv").notes == []
    assert [delivery.details.tables[0].added_columns for delivery in each.deliveries()] == [[], ["tax_code"]]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [("a", "here"), ("a", "start"), ("b", "here")]),
        ({"mode": "replace"}, [("a", "here"), ("b", "here")]),
        ({"mode": "merge", "key": "k"}, [("a", "start"), ("b", "here")]),
    ],
    ids=["append", "replace", "merge"],
)
def test_a_column_that_only_a_backed_out_file_brought_gets_its_default(each, keys, expected):
    each.sql("create table t (k varchar(9), origin varchar(9) default 'here')")
    each.sql("insert into t values ('a', 'start')")
    each.feed(DATED, missing_columns="allow", **keys)
    each.load("20240101.csv", "k,origin\nz,there\n")
    each.load("20240102.csv", "k\na\nb\n")
    assert ("b", None) in each.rows("k, origin")
    each.back_out("20240101.csv")
    assert each.rows("k, origin") == expected
    assert each.differences() == []
