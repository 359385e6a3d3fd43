import datetime as dt

import pytest
import yaml

from file_etl.authoring.naming import guess_pattern
from file_etl.cli import add
from file_etl.errors import Refused
from file_etl_tests.project import zipped
from file_etl_tests.test_formats import workbook


def added(project, name, content):
    if not (project.root / "file_etl.yaml").exists():
        project.configure()
    add.add_feed(project.drop(name, content), "t", project.root / "file_etl.yaml")
    assert (project.run().messages, project.states()) == ([], ["loaded"])
    return yaml.safe_load((project.root / "file_etl.yaml").read_text(encoding="utf-8"))["feeds"]["t"]


def test_types_lose_nothing_and_have_room(project):
    rows = ["Bericht\n", "Id;Ref;PLZ;Betrag;Rate;Tag;Zeit;Ort;Ok;Leer;No"]
    rows += [
        f"{n};{n + 1}00;10115;1.234,50 €;0,125;0{n % 9 + 1}.01.2024;2024-01-01 10:00;Köln;true;;{n}"
        for n in range(3000)
    ]
    rows += ["3000;007;10115;-2;0,5;31.01.2024;2024-01-02 00:00;Bonn;FALSE;;x", "Total;;;5;;;;;;;"]
    feed = added(project, "Umsatz_2024-01-31.csv", "\r\n".join(rows).encode("cp1252"))
    assert feed["files"] == "drop/Umsatz_{date:%Y-%m-%d}.csv"
    assert feed["read"] == {
        "encoding": "cp1252",
        "skip_footer": 1,
        "delimiter": ";",
        "decimal": ",",
        "date_order": "dmy",
    }
    assert feed["columns"] == {
        "id": "integer",
        "ref": "text",
        "plz": "text",
        "betrag": "decimal(15,2)",
        "rate": "decimal(15,5)",
        "tag": "date",
        "zeit": "timestamp",
        "ort": "text",
        "ok": "boolean",
        "leer": "text",
        "no": "text",
    }


def test_what_a_sample_cannot_settle_stays_text_or_is_asked(project, monkeypatch, tmp_path):
    content = "day;n\n03/04/2024;1,250\n"
    assert added(project, "a.csv", content)["columns"] == {"day": "text", "n": "text"}
    comments = (project.root / "file_etl.yaml").read_text()
    assert all(key in comments for key in ("read.date_order", "read.decimal", "resent"))
    monkeypatch.setattr(add, "_ask", lambda question, choices: choices[-1])
    feed = added(type(project)(tmp_path / "asked"), "a.csv", content)
    assert (feed["resent"], feed["read"]["date_order"], feed["columns"]["day"]) == ("append", "mdy", "date")


@pytest.mark.parametrize(
    "feeds", ["", "feeds: {}\r\n", "feeds:\r\n", "feeds:\r\n    old:  # mine\r\n        files: other/*\r\n"]
)
def test_the_config_keeps_its_comments_and_layout(project, feeds):
    before = f"# top\r\ndefaults: {{settle: 0s}}\r\n{feeds}\r\n# about sweep\r\nsweep:\r\n  roots: [x]  # why"
    (project.root / "file_etl.yaml").write_bytes(before.encode())
    added(project, "a.csv", "n\n1\n")
    after = iter((project.root / "file_etl.yaml").read_bytes().decode().split("\r\n"))
    assert all(line in after for line in before.replace("{}", "").split("\r\n"))


def test_a_zip_gives_a_table_a_member_and_a_workbook_a_table_a_sheet(project):
    book = workbook(North=[["day", "n"], [dt.date(2024, 1, 2), 1.0]], South=[["a", "b"], [1, 2]])
    feed = added(project, "a.zip", zipped({"x/stops_2024.txt": "1,a\n2,b\n", "book.xlsx": book, "doc.pdf": "%PDF-1"}))
    assert {name: table["member"] for name, table in feed["tables"].items()} == {
        "north": "book.xlsx",
        "south": "book.xlsx",
        "stops": "stops_*.txt",
    }
    assert (project.rows("day, n", "north"), project.values("column_1", "stops")) == ([("2024-01-02", 1)], [1, 2])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.csv",
            "INV-1,2024-01-05,Acme\nINV-2,2024-01-06,Bolt\n",
            {"column_1": "text", "column_2": "date", "column_3": "text"},
        ),
        ("a.csv", "state,1/22/20\nOhio,5\n", {"state": "text", "1_22_20": "integer"}),
        ("a.csv", 'sizes,weight\n"8,10",1.250\n', {"sizes": "text", "weight": "text"}),
        ("a.jsonl", '{"ref": "12", "n": 12}\n{"n": 1}\n', {"ref": "text", "n": "integer"}),
    ],
)
def test_look_alikes_are_told_apart(project, name, content, expected):
    assert added(project, name, content)["columns"] == expected


def test_a_broken_sample_adds_nothing(project):
    with pytest.raises(Refused, match="line 3"):
        add.add_feed(project.drop("a.csv", "a,b\n1,2\n3\n"), None, project.root / "file_etl.yaml")
    assert not (project.root / "file_etl.yaml").exists()


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("e_20240131_235959.csv.gz", "e_{date:%Y%m%d_%H%M%S}.csv.gz"),
        ("01-22-2020.csv", "{date:%m-%d-%Y}.csv"),
        ("01-02-2020.csv", "*.csv"),
        ("mth-10-january-2014.csv", "mth-{date:%d-%B-%Y}.csv"),
        ("sales_Jan2024.csv", "sales_*.csv"),
        ("e_20240101_a3f9c2.csv", "e_{date:%Y%m%d}_*.csv"),
        ("orders 17.CSV", "orders *.CSV"),
        ("${x}.csv", "??x?*.csv"),
    ],
)
def test_a_pattern_is_guessed_from_the_name(name, pattern):
    assert guess_pattern(name, lambda *_: None).text == pattern
