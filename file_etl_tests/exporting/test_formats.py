"""What an export's file holds: each value exactly, or else there is no file."""

import json
import os
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq
import pytest

from file_etl.writing import xlsx

TYPES = {
    "n": "integer", "amount": "decimal(12,2)", "tiny": "decimal(12,9)", "ratio": "float", "ok": "boolean",
    "day": "date", "at": "timestamp", "clock": "time", "note": "text",
}  # fmt: skip
ROWS = [
    '1,1.50,0.000000001,0.30000000000000004,true,2024-01-31,2024-01-31 10:00:00,10:00:00.25,"a, ""b""\r\nc"',
    "9007199254740993,-3.00,0.000000000,2,false,1850-01-01,2024-01-31 10:00:00.123456,00:00:00,00501",
    '9007199254740994,,,,,,,,""',
    "9007199254740995,,,,,,,,",
]
QUERY = f"select {', '.join(TYPES)} from t order by n -- 100%: all of them"


def exporting(project, to="out/a.csv", query=QUERY, **keys):
    feeds = {"t": {"files": "drop/*.csv", "columns": TYPES}}
    project.configure(feeds=feeds, exports={"out": {"query": query, "to": to, **keys}})
    if not project.deliveries():
        project.load("a.csv", "\n".join([",".join(TYPES), *ROWS, ""]))
        project.sql("update t set note = '' where n = 9007199254740994")


def exported(project, to="out/a.csv", **keys):
    exporting(project, to, **keys)
    assert project.export().problems == []
    return project.root / to


def refusal(project, to="out/a.csv", **keys):
    exporting(project, to, **keys)
    [problem] = project.export().problems
    assert project.names("out") + project.names("archive/out") == []
    return problem


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_delimited_text_is_the_same_from_every_database(each, line_end):
    path = exported(each, write={"line_end": line_end})
    assert path.read_bytes().decode() == line_end.join([",".join(TYPES), *ROWS, ""])


def test_a_delimiter_and_an_encoding_can_be_chosen(each):
    query = "select 'é|x' as a, 'b,c' as b, null as c"
    path = exported(each, query=query, write={"delimiter": "||", "encoding": "utf-16", "header": False})
    assert path.read_bytes() == '"é|x"||b,c||\n'.encode("utf-16")


def test_a_query_with_no_rows_gives_its_header(each):
    assert exported(each, "out/a.tsv", query="select n, note from t where n < 0").read_text() == "n\tnote\n"


def test_a_sum_of_decimals_has_no_stray_digits(each):
    query = "select sum(amount) + 0.1 + 0.2 + 1.5 as total, count(*) as n from t"
    total, count = exported(each, query=query).read_text().splitlines()[1].split(",")
    assert Decimal(total) == Decimal("0.3")
    assert count == "4"


@pytest.mark.parametrize("to", ["a.csv", "a.jsonl", "a.parquet"])
def test_many_batches_of_rows_keep_their_order(each, to):
    each.configure(feeds={"t": {"files": "drop/*.csv", "columns": {"n": "integer"}}})
    each.load("a.csv", "n,v\n" + "".join(f'{n},"\ufeff{"x" * 60}\r\n"\n' for n in range(30_000)))
    path = exported(each, f"out/{to}", query="select v, n, case when n > 5 then 1 end as big from t order by n desc")
    each.configure(feeds={"u": {"files": f"out/{to}", "columns": {"n": "integer"}}})
    assert each.run("u").messages == []
    assert each.sql("select n, v from u order by _line") == each.sql("select n, v from t order by n desc")
    assert not path.exists()


def test_json_lines_keep_digits_and_types(each):
    lines = exported(each, "out/a.jsonl").read_text().splitlines()
    first, second, third, last = (json.loads(line, parse_float=str) for line in lines)
    assert list(first.values()) == [
        1, "1.50", "0.000000001", "0.30000000000000004", True, "2024-01-31", "2024-01-31T10:00:00", "10:00:00.25",
        'a, "b"\r\nc',
    ]  # fmt: skip
    assert [second["n"], second["note"], third["note"], last["note"]] == [9007199254740993, "00501", "", None]


def test_parquet_has_the_columns_types(each):
    first, second, third, last = pq.read_table(exported(each, "out/a.parquet")).to_pylist()
    assert list(first.values()) == [
        1, Decimal("1.50"), Decimal("1e-9"), 0.30000000000000004, True, date(2024, 1, 31), datetime(2024, 1, 31, 10),
        time(10, 0, 0, 250000), 'a, "b"\r\nc',
    ]  # fmt: skip
    assert [second["at"].microsecond, third["note"], last["note"], last["amount"]] == [123456, "", None, None]


def test_a_workbook_has_as_text_what_excel_would_bend(each):
    _, first, second, *_ = openpyxl.load_workbook(exported(each, "out/a.xlsx")).active.values
    assert first[:8] == (
        1, 1.5, 1e-9, 0.30000000000000004, True, datetime(2024, 1, 31), datetime(2024, 1, 31, 10),
        time(10, 0, 0, 250000),
    )  # fmt: skip
    assert (second[0], second[5], second[6], second[8]) == (
        "9007199254740993", "1850-01-01", "2024-01-31 10:00:00.123456", "00501",
    )  # fmt: skip


@pytest.mark.parametrize("text", ["=1+1", "{=A1}", "http://example.com", "<r><t>x</t></r>", "#N/A", " a "])
def test_text_in_a_workbook_stays_text(project, text):
    sheet = openpyxl.load_workbook(exported(project, "out/a.xlsx", query=f"select '{text}' as \"{text}\"")).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(text, "s")] * 2


@pytest.mark.parametrize(("encoding", "sign", "code"), [("cp1252", "Ł", "U+0141"), ("shift_jis", "¥", "U+00A5")])
def test_a_value_that_the_encoding_cannot_hold_leaves_no_file(each, encoding, sign, code):
    query = f"select n, case when n = 9007199254740993 then '{sign}' end as v from t order by n"
    assert f'row 2, column "v": {encoding} cannot hold {code}' in refusal(
        each, query=query, write={"encoding": encoding}
    )


def test_too_much_for_a_sheet_leaves_no_file(each, monkeypatch):
    assert "a cell takes 32,767" in refusal(each, "out/a.xlsx", query=f"select '{'x' * 32_768}' as v")
    monkeypatch.setattr(xlsx, "MAX_ROWS", 4)
    assert "a sheet takes 4 rows" in refusal(each, "out/a.xlsx")
    assert exported(each, "out/a.xlsx", write={"header": False}).exists()


@pytest.mark.parametrize("to", ["out/a.jsonl", "out/a.parquet"])
def test_two_columns_of_one_name_are_refused_where_one_would_be_lost(each, to):
    assert 'several columns named "n"' in refusal(each, to, query="select n, n from t")


@pytest.mark.parametrize("kind", ["postgres"])
@pytest.mark.parametrize("value", ["1e-19::numeric", "1e30::numeric", "'NaN'::numeric", "'infinity'::date"])
def test_a_value_that_parquet_cannot_hold_is_refused(each, value):
    assert 'row 1, column "v"' in refusal(each, "out/a.parquet", query=f"select {value} as v")


@pytest.mark.parametrize("kind", ["postgres"])
def test_the_servers_own_formats_change_nothing(each):
    name = each.engine.url.database
    each.sql(f"alter database {name} set datestyle = 'German'; alter database {name} set timezone = 'Asia/Kolkata'")
    query = "select date '2024-01-31', timestamptz '2024-01-31 00:00Z', 1.5::money, 'ab'::bytea, array[true]"
    assert (
        exported(each, query=query).read_text().splitlines()[1] == "2024-01-31,2024-01-31 05:30:00+05:30,1.50,6162,{t}"
    )
    [row] = pq.read_table(exported(each, "out/a.parquet", query="select timestamptz '2024-01-31 00:00Z' as v"))["v"]
    assert row.as_py().isoformat() == "2024-01-31T00:00:00+00:00"


@pytest.mark.parametrize("kind", ["postgres"])
def test_an_error_after_many_rows_leaves_no_file(each):
    query = "select repeat('x', 50), 1 / (100000 - n) from generate_series(1, 100000) as n"
    assert "its query failed: division by zero" in refusal(each, query=query)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_exports_are_closed_to_other_users(project):
    exported(project, archive="old")
    assert [(project.root / path).stat().st_mode & 0o077 for path in ("out/a.csv", "old/a.csv")] == [0, 0]


@pytest.mark.parametrize("kind", ["mariadb"])
def test_a_float_that_the_server_would_round_is_refused(each):
    each.sql("create table f (v float, flag tinyint(1))")
    each.sql("insert into f values (1234567, 5)")
    assert "Cast it as DOUBLE" in refusal(each, query="select v from f")
    path = exported(each, "out/a.xlsx", query="select cast(v as double) as v, flag from f")
    assert list(openpyxl.load_workbook(path).active.values)[1] == (1234567, 5)
