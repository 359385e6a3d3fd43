import csv
import io
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl_tests.support.reader import Read, advised, refusal

TYPED = {"id": "integer", "name": "text", "amount": "decimal(10,2)"}
CLEAN = "id,name,amount\n1,Zoë,1250.50\n2,Bo,3.00\n"
FORMS = {
    "clean": CLEAN,
    **{repr(mark): CLEAN.replace(",", mark) for mark in ";\t|"},
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r", "\r\n", "\n\n", ",\n", "\n,,\n", "\n \n")},
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")},
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "ctrl-z": CLEAN + "\x1a",
    "no last line end": CLEAN.strip(),
    "title": "Sales, March\n\n" + CLEAN,
    "padded title": "Sales,,\n" + CLEAN,
    "comments": "# from: x\n# on: 2024-01-01\n" + CLEAN,
    "details": "Account,123\nDate,2024-01-01\n\n" + CLEAN,
    "group names": "Who,,Money\n" + CLEAN,
    "spaces": 'ID , Name, AMOUNT\n1, "Zoë", 1250.50\n2, Bo , 3.00\n',
    **{mark: CLEAN.replace(",", mark) for mark in ("~|~", "::", "||", "^", "|*|")},
    "long preamble": "Bank\nAccount,123\nHolder,Ann Lee,joint\n\n" + "A note\n" * 120 + "From,2024-01-01\n\n" + CLEAN,
    "padding tabs": CLEAN.replace(",", "\t,"),
    "space after a quote": 'id,name,amount\n"1" ,"Zoë"\t,"1250.50" \n2,"Bo" ,3.00\n',
    "formula text": 'id,name,amount\n="1","=""Zoë""",1250.50\n2,Bo,3.00\n',
    "trailing separator on rows only": "id,name,amount\n1,Zoë,1250.50,\n2,Bo,3.00,\n",
    "trailing separator on header only": "id,name,amount,\n1,Zoë,1250.50\n2,Bo,3.00\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_need_no_key_with_or_without_declared_columns(form):
    assert Read(FORMS[form], columns=TYPED).rows == [(1, "Zoë", Decimal("1250.5")), (2, "Bo", 3)]
    untyped = Read(FORMS[form])
    assert (untyped.columns, untyped.rows) == (list(TYPED), [("1", "Zoë", "1250.50"), ("2", "Bo", "3.00")])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("a,b,c\n1,2,3\n4,5", "line 3: the row has 2 fields, not 3. The file may have been cut off"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2"),
        ("a,b,c\nx,y\nq,r\n", "line 2"),
        ("a,b,c\n1,x,y\n2,Smith, John,\n3,x,y\n4,x,y\n", "line 3"),
        ("a,b,\n1,x,\n2,y\n3,z,\n4,z,\n", "line 3"),
        ('a,b\n1,"x\n2,y\n', "line 2 has a quote that is never closed"),
        ('a,"b\n1,x\n', "quote"),
        ('a,b\n1,"x\n2,"y\n', "line 2 has a stray quote"),
        ('a,b,c\n1,"big,5\n2,pipe 5",6\n', "read.quote"),
        ('a,b,c\n1,"big,5\n2,nut,\n3,pipe 5",6\n', "read.quote"),
        ('a,b\nAnn,Rome\nBob,"\nCy,"\n', "read.quote"),
        ("a,b,c\n1,1,250.00,\n2,30.00,\n3,2,100.00,\n", "line 2"),
        ("a,b\n1,x\na,b\n2,y\n", "line 3: this row repeats the header"),
        ("name\nSmith,John\nDoe,Jane\n", "skip_rows"),
        ('<?xml version="1.0"?>\n<a>\n<b>1</b>\n</a>\n', "it is XML"),
        ("\n<html>\n<body>Please log in</body>\n</html>\n", "it is a web page"),
        ('{"error": "denied"}\n', "it is JSON"),
        (bytes(range(1, 30)) * 9, "binary"),
        ("CODE,ITEM\nA1,BOLT\n".encode("cp037"), "perhaps to cp037"),
        ('a,b\n"x","12" bolt"\n', "must double a quote"),
        ("a;b,c\nx;y,z\n", "read.delimiter"),
        ("a\nx\nZoë\n".encode("cp1252"), "line 3 is not utf-8 (byte 0xEB). Set read.encoding, perhaps to cp1252"),
        ("a,b\n1,2\n".encode("utf-16-le"), "utf-16"),
        (b"PK\x03\x04rest", "zip"),
        (",".join("c" * 1001) + "\n", "limit is 1,000"),
    ],
)
def test_doubtful_files_are_refused_by_cause(content, cause):
    assert cause in refusal(content)


def test_rows_are_not_mistaken_for_titles():
    assert "skip_rows" in refusal("1,a\n\nid,n\n3,c\n", columns={"id": "integer", "n": "text"})
    assert "skip_rows" in refusal("Ann,Paris\nBob,Rome\nname,city\nCy,Oslo\n", columns={"name": "text", "city": "text"})
    assert Read("country,2022,2023\nFR,1,2\n\nUK,n/a,n/a\nUS,5,6\n").lines == [2, 4, 5]
    assert Read("country,2022,2023\nFR,1,2\nDE,3,4\nUK,secret,secret\nUS,5,6\n").lines == [2, 3, 4, 5]
    assert Read(",q1,q2\nNorth,n/a,-\nSouth,1,2\n").lines == [2, 3]
    assert Read("Report, January 2024\nname,n\na,1\n").columns == ["name", "n"]


def test_utf8_is_not_garbled_by_a_wrong_encoding_key_and_a_mark_overrules_it():
    assert "read.encoding" in refusal(CLEAN, read={"encoding": "cp1252"})
    assert Read(CLEAN.encode("utf-8-sig"), read={"encoding": "cp1252"}).rows[0][1] == "Zoë"


def test_an_endless_line_is_refused():
    assert "limit of 16 MB" in refusal("a\n" + "x" * (21 << 20))


def test_skipped_lines_are_told():
    read = Read('"odd\nReport\na,b\nx,1\nTotal,1\nprinted today\n', read={"skip_rows": 2, "skip_footer": 2})
    assert (read.rows, read.lines) == ([("x", "1")], [4])
    assert [note.split(": ")[1] for note in read.notes] == ['"odd', "Report", "Total 1", "printed today"]
    assert Read("a,b\nTotal,1\n", read={"skip_footer": 0}).rows == [("Total", "1")]


def test_a_quote_within_a_value_is_text():
    assert Read('a,b\n5" pipe,6" pipe\n').rows == [('5" pipe', '6" pipe')]
    assert Read('a,b\n"x,y"\n', read={"quote": ""}).rows == [('"x', 'y"')]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('a,b\nx,"12\\" bolt, long"\ny,"C:\\dir"\n', [("x", '12" bolt, long'), ("y", "C:\\dir")]),
        ("a|b\nx|bolt\\|nut\ny|a\\\\b\n", [("x", "bolt|nut"), ("y", "a\\b")]),
        ("a,b,c\nx,y\nq,r,s\n", [("x", "y", None), ("q", "r", "s")]),
        ("a,b\nx,y,\nq,r\n", [("x", "y"), ("q", "r")]),
        ('a,b\n"Best" Co,x\n', [('"Best" Co', "x")]),
    ],
)
def test_the_advice_for_a_misshapen_row_reads_it_rightly(content, rows):
    assert advised(content).rows == rows


def test_signs_within_values_are_left_alone():
    assert Read('a~|~b\n"x~|~y"~|~p|q\nk~|~l\nm~|~n\n').rows[0] == ("x~|~y", "p|q")
    assert Read('a,b\n"say ""hi"" , ok" ,x\n').rows == [('say "hi" , ok', "x")]
    assert Read("<TICKER>,<CLOSE>\nIBM,1.5\n").columns == ["ticker", "close"]
    assert Read("Bank\nAccount\n\ncard,name\n" + "12****34,x\n" * 20).rows[0] == ("12****34", "x")


def test_a_stray_quote_within_one_line_is_a_bad_row():
    read = Read('a,b\n"x","a "big" nut"\n"y","z"\n', max_rejects=1)
    assert (read.rows, [line for line, _ in read.rejects]) == ([("y", "z")], [2])


def test_amounts_in_two_currencies_are_not_made_alike():
    read = Read("id,amount\n1,$10\n2,€10\n3,10\n4,-$2\n", columns={"amount": "decimal(5,2)"}, max_rejects=1)
    assert (read.lines, "another currency than the $" in read.rejects[0][1]) == ([2, 4, 5], True)


def test_records_are_chosen_by_a_column_and_the_others_counted():
    content = "H,2024-01-31\nD,01,bolt\nN,x,a note\nE,2,nut\nD,3,pin\n"
    columns = {"kind": "text", "n": "integer", "item": "text", "day": {"type": "date", "from_line": "H,(.*)"}}
    read = Read(content, columns=columns, read={"header": False, "only": {"kind": ["D", "E"], "n": ["1", "2"]}})
    assert [row[1:] for row in read.rows] == [(1, "bolt", date(2024, 1, 31)), (2, "nut", date(2024, 1, 31))]
    assert read.notes == ["Left out 3 records that read.only does not take"]


@pytest.mark.parametrize("block", [16, 1 << 20])
def test_each_row_takes_its_value_from_the_nearest_line_above(monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    sections = "".join(f'"Account:","00{n}"\n\nid,name,amount\n' + f"{n},x,1\n" * 150 for n in (1, 2, 3))
    columns = {**TYPED, "account": {"from_line": r"Account:,(\d+)"}}
    read = Read(sections, columns=columns)
    assert (len(read.rows), {(row[0], row[3]) for row in read.rows}) == (450, {(1, "001"), (2, "002"), (3, "003")})
    assert "no line above line 2" in refusal(CLEAN, columns=columns)
    assert Read(CLEAN, columns=columns, missing_columns="allow").rows[0][3] is None


def test_bad_rows_keep_their_true_lines():
    content = 'id,name,amount\n1,"two\r\nlines",1\n\nx,b,y\n3,c\n4,d,4\n'
    read = Read(content, columns=TYPED, max_rejects=2)
    assert (read.lines, [line for line, _ in read.rejects]) == ([2, 7], [5, 6])
    assert "max_rejects" in refusal(content, columns=TYPED, max_rejects=1)


def test_control_records_are_checked_and_left_out():
    keys = {
        "columns": {"kind": "text", "n": "decimal(5,1)"},
        "read": {"header": False, "only": "D", "trailer": r"T\|(?P<rows>\d+)\|(?P<n>.*)"},
    }
    assert Read("H|2024|x|y\nD|1.5\nD|2\nT|2|3.5\n", **keys).lines == [2, 3]
    assert "gives 3 rows, but the file has 2" in refusal("D|1.5\nD|2\nT|3|3.5\n", **keys)
    assert "sum of n" in refusal("D|1.5\nD|2\nT|2|3.6\n", **keys)
    assert "cut off" in refusal("D|1.5\nD|2\n", **keys)


CELLS = st.text(st.sampled_from('ab,"\r\n é;'), max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=12), st.sampled_from(["\r\n", "\n"]), st.integers(1, 40))
def test_values_and_lines_do_not_depend_on_where_blocks_end(pairs, end, block):
    """Arrow alone loses the LF of a quoted CR LF that straddles two blocks."""
    rows = [(f"r{n}", *pair) for n, pair in enumerate(pairs * 12)]
    buffer, lines = io.StringIO(), []
    writer = csv.writer(buffer, lineterminator=end, quoting=csv.QUOTE_ALL)
    for row in [("k", "a", "b"), *rows]:
        lines.append(len(buffer.getvalue().encode().splitlines()) + 1)
        writer.writerow(row)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        read = Read(buffer.getvalue(), columns=dict.fromkeys("kab", "text"), read={"trim": False})
    assert (read.rows, read.lines) == ([tuple(cell or None for cell in row) for row in rows], lines[1:])


@given(
    st.one_of(
        st.binary(max_size=60), st.text(st.sampled_from('a1,;"\r\n \t\0\x1a\ufeff\\=:~'), max_size=40).map(str.encode)
    ),
    st.fixed_dictionaries(
        {"header": st.sampled_from([True, False, 2])},
        optional={
            "escape": st.just("\\"),
            "delimiter": st.sampled_from([",", "::"]),
            "short_rows": st.just("pad"),
            "until": st.just("a"),
            "skip_footer": st.just(1),
        },
    ),
)
def test_any_bytes_are_read_or_refused(content, keys):
    try:
        read = Read(content, max_rejects=100, read=keys)
    except BadFile as error:
        assert "unexpected fault" not in str(error)
    else:
        assert read.lines == sorted(set(read.lines))
