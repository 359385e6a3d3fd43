import datetime as dt

import pytest
import yaml

from file_etl.authoring.naming import guess_pattern
from file_etl.cli import add
from file_etl.errors import Refused
from file_etl_tests.reading.test_documents import ORDERS
from file_etl_tests.reading.test_formats import workbook
from file_etl_tests.support.dbase import dbase
from file_etl_tests.support.project import zipped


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
        "until": "Total;",
        "delimiter": ";",
        "decimal": ",",
        "date_order": "dmy",
    }
    assert feed["columns"] == {
        "id": "text",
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


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("001;15/01/2024;-4,50;\n002;16/01/2024;-1,25;\n", [("001", "2024-01-15", -4.5), ("002", "2024-01-16", -1.25)]),
        ("card,,-4.5\ncard,,-1.25\n", [("card", None, -1.25), ("card", None, -4.5)]),
        ("a,b,c\nx,y\nq,r\ns,t,u\n", [("q", "r", None), ("s", "t", "u"), ("x", "y", None)]),
        ('a,b\n="12",$10\n="13",€10\n', [("12", "$10"), ("13", "€10")]),
        ("n,b,c\nWaiting\n1,x,y\nPosted,,\n2,q,r\n", [(1, "x", "y"), (2, "q", "r")]),
        ("Stock\n,North,,South,\ncode,n,kg,n,kg\nA,5,2,3,9\n", [("A", 5, 2, 3, 9)]),
        ("CODE,ITEM\x85A1,BOLT\x85".encode("cp037"), [("A1", "BOLT")]),
        ('{"status": "ok", "data": [{"code": "007", "rate": {"now": 0.25}}]}', [("007", 0.25)]),
        ("<items><item>bolt</item><item>nut</item></items>", [("bolt",), ("nut",)]),
        ('<a><b id="1"><n>x</n></b></a>', [("1", "x")]),
    ],
)
def test_a_sample_loads_with_no_edit(project, content, rows):
    added(project, "a.csv", content)
    assert project.rows(", ".join(project.columns())) == rows


def test_a_later_file_may_lack_the_samples_footer(project):
    added(project, "a.csv", "day,n\n2024-01-15,4\n2024-01-16,1\n\n2 rows exported\n")
    project.load("a2.csv", "day,n\n2024-01-17,2\n")
    project.load("a3.csv", "day,n\n2024-01-18,3\n1 rows exported\n")
    assert project.values("n") == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ORDERS)
def test_each_nested_list_gets_a_table_that_names_its_parent(project, name):
    added(project, name, ORDERS[name])
    assert project.rows("_line, buyer_town", "orders") == [(1, "Zoë"), (2, None), (3, None)]
    assert project.rows("parent_line, item", "lines") == [(1, "bolt"), (1, "nut"), (3, "pin")]
    assert list(map(int, project.values("orders_id", "lines"))) == [1, 1, 2]
    assert project.values("day", "t_document") == ["2024-01-31"]


def test_an_ancestor_that_occurs_once_has_a_table_and_may_repeat_later(project):
    statement = "<Stmt><Acct>{}</Acct><Ntry><Amt>1.50</Amt></Ntry><Ntry><Amt>2.50</Amt></Ntry></Stmt>".format
    added(project, "a.xml", f"<Doc>{statement('A')}</Doc>")
    project.load("a2.xml", f"<Doc>{statement('B')}{statement('C')}</Doc>")
    assert project.rows("acct, _line", "t_stmt") == [("A", 1), ("B", 1), ("C", 2)]
    assert project.values("parent_line") == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("header", "values", "kind"),
    [
        ("merchant_reference", "7001.1 7002.2", "text"),
        ("x", "7001.1 7001.10", "text"),
        ("order_no", "1 2", "text"),
        ("x", "4400112233 4400112234 4400112235", "text"),
        ("x", "23.06.11 23.06.12", "text"),
        ("x", "1.5 1.50", "decimal(15,4)"),
        ("population", "4400112 4400113 4400114", "integer"),
        ("number_of_parts", "1 2", "integer"),
        ("x", "1 NULL", "integer"),
    ],
)
def test_identifiers_and_dates_of_two_readings_stay_text(project, header, values, kind):
    content = f"{header},y\n" + "".join(f"{value},a\n" for value in values.split())
    assert added(project, "a.csv", content)["columns"][header] == kind


def test_a_no_break_space_alone_is_western(project):
    assert added(project, "a.csv", "name,n\nAnn\xa0Lee,1\n".encode("cp1252"))["read"] == {"encoding": "cp1252"}


def test_a_dbase_table_keeps_its_fields_types(project):
    table = dbase([(b"ID", b"N", 4), (b"LOT", b"C", 4)], [b"   127001", b"   137002"])
    assert added(project, "a.dbf", table)["columns"] == {"id": "integer", "lot": "text"}


def test_a_guessed_encoding_shows_its_words_or_is_asked(project, monkeypatch, tmp_path):
    content = "town\nPlzeň\nBrno\n".encode("cp1250")
    added(project, "a.csv", content)
    comments = (project.root / "file_etl.yaml").read_text(encoding="utf-8")
    assert "is a guess" in comments and 'cp1250 reads "Plzeň"' in comments
    monkeypatch.setattr(add, "_ask", lambda question, choices: "cp1250" if "Plzeň" in question else None)
    added(asked := type(project)(tmp_path / "asked"), "a.csv", content)
    assert asked.values("town") == ["Brno", "Plzeň"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (":20:STMT1\n:25:12345678\n:28C:1/1\n", "MT940"),
        ("0001ANN   LEEDS\n0002BO    YORK \n", "positions"),
        ("0001ANN LEEDS0002BO YORK".encode("cp037"), "positions"),
    ],
)
def test_a_sample_that_would_load_wrongly_adds_nothing(project, content, cause):
    with pytest.raises(Refused, match=cause):
        add.add_feed(project.drop("a.csv", content), None, project.root / "file_etl.yaml")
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


def test_years_of_birth_are_left_as_text_with_a_word_on_first_year(project):
    sample = project.drop("people.csv", "name,born\nal,25/03/67\nbo,21/01/80\n")
    assert "first_year" in project.call("add", sample)
    assert project.config.feeds["people"].tables["people"].columns["born"].type == "text"


def test_a_title_that_would_read_as_a_row_gets_skip_rows(project):
    sample = project.drop("people.csv", "Report of,January 2024\n\nname,zip\nal,00501\nbo,00502\n")
    project.call("add", sample)
    assert project.config.feeds["people"].tables["people"].read.skip_rows == 2
