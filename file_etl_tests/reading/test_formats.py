import datetime as dt
import gzip
import io
import re
import shutil
import subprocess
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
import pyzipper
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from file_etl.errors import BadFile
from file_etl.reading import containers
from file_etl.reading.formats import xlsx
from file_etl_tests.support.project import need, zipped
from file_etl_tests.support.reader import Read, refusal


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def test_a_workbook_gives_real_dates_and_whole_numbers():
    rows = [
        [],
        [None, "Report"],
        [],
        [None, "n", "day", "sum", "ok"],
        [None, 7.0, dt.datetime(2024, 3, 4), 0.1 + 0.2, True],
    ]
    content = workbook(notes=[["read me"]], data=rows)
    read = Read(content, "a.XLSX")
    assert (read.rows, read.lines) == ([("7", "2024-03-04", "0.3", "true")], [5])
    typed = Read(
        content,
        "a.xlsx",
        columns={"day": {"type": "date", "format": "%d.%m.%Y"}, "sum": "decimal(4,2)"},
        read={"decimal": ","},
    )
    assert typed.rows[0][:2] == (dt.date(2024, 3, 4), Decimal("0.30"))


def test_two_sheets_of_rows_need_the_sheet_key():
    content = workbook(jan=[["a", "b"], [1, 2]], feb=[["a", "b"], [3, 4]])
    assert "read.sheet" in refusal(content, "a.xlsx")
    assert Read(content, "a.xlsx", read={"sheet": "FEB"}).rows == [("3", "4")]
    assert "feb" in refusal(content, "a.xlsx", read={"sheet": "mar"})


def test_an_error_cell_is_no_null():
    assert '"#DIV/0!"' in refusal(
        workbook(s=[["a", "n"], ["x", "#DIV/0!"]]), "a.xlsx", columns={"a": "text", "n": "float"}
    )
    assert "B2 was never calculated" in refusal(workbook(s=[["a", "n"], ["x", "=1+1"]]), "a.xlsx")


def test_an_old_workbook_is_read():
    book, buffer = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("s")
    for column, (header, value) in enumerate({"zip": "00501", "n": 3.0}.items()):
        sheet.write(0, column, header)
        sheet.write(1, column, value)
    sheet.write(0, 2, "bad")
    sheet.row(1).set_cell_error(2, "#N/A!")
    book.save(buffer)
    assert Read(buffer.getvalue(), "a.xls").rows == [("00501", "3", "#N/A")]


def test_a_workbook_that_is_cut_off_or_vast_is_refused():
    assert "cut off" in refusal(workbook(s=[["a"], [1]])[:-40], "a.xlsx")
    assert "workbook" in refusal("a,b\n1,2\n", "a.xlsx")
    assert "limit" in refusal(book_with({"A1": "x", "XFD1048576": "x"}), "a.xlsx")


def book_with(cells, *merged):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for place, value in cells.items():
        book.active[place] = value
    for span in merged:
        book.active.merge_cells(span)
    book.save(buffer)
    return buffer.getvalue()


def test_rows_far_apart_keep_their_numbers_and_no_empty_row_is_read():
    content = book_with({"B2": "a", "Z2": "b", "B3": 1, "Z3": 2, "B1048576": 3, "Z1048576": 4})
    read = Read(content, "a.xlsx")
    assert (read.rows, read.lines) == ([("1", "2"), ("3", "4")], [3, 1048576])
    assert xlsx.checked(io.BytesIO(content), "Sheet").rows == [2, 3, 1048576]


def test_a_merged_cell_fills_the_cells_that_it_covers_but_a_merged_title_stays_a_title():
    cells = {"A1": "Stock", "A2": "region", "B2": "n", "A3": "north", "B3": 1, "B4": 2, "A5": "south", "B5": 5}
    assert Read(book_with(cells, "A1:B1", "A3:A4"), "a.xlsx").rows == [("north", "1"), ("north", "2"), ("south", "5")]


def test_a_font_family_is_no_formula():
    source = zipfile.ZipFile(io.BytesIO(workbook(s=[["a"], [7]])))
    members = {name: source.read(name) for name in source.namelist()}
    rich = b'<c r="A2" t="inlineStr"><is><r><rPr><family val="2"/></rPr><t>x</t></r></is></c>'
    members["xl/worksheets/sheet1.xml"] = re.sub(rb'<c r="A2".*?</c>', rich, members["xl/worksheets/sheet1.xml"])
    assert Read(zipped(members), "a.xlsx").rows == [("x",)]


@pytest.mark.parametrize(
    "content",
    [
        "code\titem\n007\tnut & é\n007\tpin\n",
        '<meta charset="windows-1252"><table><tr><td><table><tr><th colspan=2>Stock<tr><th>Code<th>Item'
        "<tr><td rowspan=2>007<td>nut<br>&amp;&nbsp;<b>é</b><tr><td>pin</table></table>".encode("cp1252"),
        '<?xml version="1.0"?><Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet" '
        'xmlns:ss="urn:schemas-microsoft-com:office:spreadsheet"><Worksheet ss:Name="s"><Table>'
        "<Row><Cell><Data>code</Data></Cell><Cell><Data>item</Data></Cell></Row>"
        '<Row><Cell ss:MergeDown="1"><Data>007</Data></Cell><Cell><Data>nut &amp; é</Data></Cell></Row>'
        '<Row><Cell ss:Index="2"><Data>pin</Data></Cell></Row></Table></Worksheet></Workbook>',
    ],
    ids=["text", "web page", "Excel 2003"],
)
def test_what_programs_save_as_xls_is_read(content):
    read = Read(content, "a.xls")
    assert (read.columns, read.rows) == (["code", "item"], [("007", "nut & é"), ("007", "pin")])


def test_a_web_page_with_no_whole_table_is_refused():
    assert "no table" in refusal("<html><body><h1>Please log in</h1></body></html>", "a.xls")
    assert "cut off" in refusal("<table><tr><th>a<th>b<tr><td>1<td>2", "a.html")


def test_json_lines_keep_digits_nesting_and_late_keys():
    read = Read(
        '{"n": 123456789012345678901234.10, "o": {"x": [1.0, "é", null]}}\n\n{"N": null}\n{"late": true}', "a.jsonl"
    )
    assert read.rows == [
        ("123456789012345678901234.10", '{"x": [1.0, "é", null]}', None),
        (None, None, None),
        (None, None, "true"),
    ]
    assert (read.columns, read.lines) == (["n", "o", "late"], [1, 3, 4])


@pytest.mark.parametrize("line", ['{"a": 1', '{"a": 1, "a": 2}', "7", '{"a": "\\ud800"}', '{"a": ' + "[" * 5000])
def test_a_bad_json_line_is_a_bad_row(line):
    read = Read(f'{{"a": 0}}\n{line}\n', "a.jsonl", max_rejects=1)
    assert (read.rows, read.rejects[0][0]) == ([("0",)], 2)


def test_parquet_goes_through_the_same_checks():
    moment = dt.datetime(2024, 1, 2, 3, tzinfo=dt.UTC)
    table = pa.table(
        {
            "n": [2**62 + 1, None],
            "d": [Decimal("0.00000010"), None],
            "at": pa.array([moment, None], pa.timestamp("ns", "Asia/Tokyo")),
            "l": [[1], None],
        }
    )
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer)
    read = Read(buffer.getvalue(), "a.parquet", columns={"n": "integer", "d": "text", "at": "timestamptz"})
    assert read.rows == [(2**62 + 1, "0.00000010", moment, "[1]"), (None,) * 4]
    assert "line 1, d" in refusal(buffer.getvalue(), "a.parquet", columns={"d": "decimal(5,2)"})
    assert "cut off" in refusal(buffer.getvalue()[:-9], "a.parquet")


MAINFRAME = {
    "columns": {
        "name": {"at": "1-4"},
        "zoned": {"type": "decimal(4,2)", "at": "5-8", "stored": "zoned"},
        "packed": {"type": "decimal(5,1)", "at": "9-11", "stored": "packed"},
        "binary": {"type": "integer", "at": "12-13", "stored": "binary"},
    },
    "read": {"encoding": "cp1047", "record_length": 13},
}
RECORDS = (
    "Zoë 012J".encode("cp037") + b"\x12\x34\x5d\xff\xfe" + "Bo\0\x000005".encode("cp037") + b"\x00\x00\x1f\x0d\x25"
)


def test_mainframe_numbers_are_read_from_their_bytes():
    assert Read(RECORDS, **MAINFRAME).rows == [
        ("Zoë", Decimal("-1.21"), Decimal("-1234.5"), -2),
        ("Bo", Decimal("0.05"), Decimal("0.1"), 0x0D25),
    ]


def test_a_bad_digit_or_a_short_record_is_refused():
    assert "line 1, packed" in refusal(RECORDS.replace(b"\x34", b"\x3a"), **MAINFRAME)
    assert "line 1, zoned" in refusal(RECORDS.replace(b"\xf1", b"\x40"), **MAINFRAME)
    assert "record_length" in refusal(RECORDS[:-1], **MAINFRAME)


def test_signs_may_lead_or_stand_apart_and_binary_may_have_none():
    ways = {"1-3": "leading", "4-6": "zoned", "7-9": "zoned", "10-17": "unsigned"}
    columns = {f"c{at[0]}{way}": {"type": "decimal(20,0)", "at": at, "stored": way} for at, way in ways.items()}
    record = "J23-4545+".encode("cp037") + b"\xff" * 8
    read = {"encoding": "cp037", "record_length": 17, "skip_bytes": 3}
    assert Read(b"HDR" + record, columns=columns, read=read).rows == [(-123, -45, 45, 2**64 - 1)]


def described(*records):
    return b"".join((len(record) + 4).to_bytes(2) + b"\0\0" + record for record in records)


def test_variable_records_are_chosen_by_a_field_and_carry_their_batch():
    columns = {
        "kind": {"at": "1"},
        "n": {"type": "integer", "at": "2-3", "stored": "packed"},
        "item": {"at": "4-9"},
        "batch": {"type": "integer", "from_line": r"B(\d+)"},
    }
    keys = {"columns": columns, "read": {"encoding": "cp037", "record_length": "variable", "only": {"kind": "D"}}}
    batch_1, batch_2, bolt, nut = (text.encode("cp037") for text in ("B01 of today's run", "B02", "bolt", "nut"))
    content = described(batch_1, b"\xc4\x01\x2c" + bolt, batch_2, b"\xc4\x00\x5d" + nut)
    assert Read(content, **keys).rows == [("D", 12, "bolt", 1), ("D", -5, "nut", 2)]
    assert "record 4 is shorter" in refusal(content[:-1], **keys)
    assert "no descriptor" in refusal(content[4:], **keys)
    assert "in blocks" in refusal(described(content), **keys)


def test_fixed_lines_may_lose_their_padding_but_not_their_digits():
    columns = {"n": {"type": "integer", "at": "1-3"}, "name": {"at": "4-9"}}
    assert Read("001Ann\r\n\r\n002\r\n003Robert\x1a", columns=columns).rows == [(1, "Ann"), (2, None), (3, "Robert")]
    assert "line 2, n" in refusal("001Robert\n00\n", columns=columns)
    assert "cut off" in refusal("001Robert\n002Rob", columns=columns)
    assert "record_length" in refusal("001Robert002Ann   ", columns=columns)
    assert "record_length" in refusal("001Robert\n" * 9, columns=columns, read={"record_length": 9})
    assert "count bytes" in refusal(
        "José 123\n", columns={"name": {"at": "1-5"}, "n": {"type": "integer", "at": "6-8"}}
    )
    assert "count bytes" in refusal("001Zoë   \n002Bo    \n", columns=columns)
    assert Read("001Ann\x85002Bo\x85".encode("cp037"), columns=columns, read={"encoding": "cp037"}).rows == [
        (1, "Ann"),
        (2, "Bo"),
    ]


@given(
    st.lists(st.binary(min_size=13, max_size=13), min_size=1, max_size=4),
    st.sampled_from(["cp037", "utf-8", "cp1252", "shift_jis"]),
    st.booleans(),
)
def test_any_record_is_read_or_refused(records, encoding, by_length):
    try:
        read = Read(
            b"".join(records),
            columns=MAINFRAME["columns"],
            max_rejects=99,
            read={"encoding": encoding, "record_length": 13 if by_length else None},
        )
    except BadFile as error:
        assert "unexpected fault" not in str(error)
    else:
        assert not by_length or len(read.rows) + len(read.rejects) == len(records)


def test_members_at_any_depth_are_one_input_and_junk_is_ignored():
    content = zipped(
        {"x/y/a.csv": "a,b\n1,2\n", "B.CSV": "b,a\n4,3\n", "__MACOSX/x/a.csv": "\0", "x/.DS_Store": "\0", "x/": ""}
    )
    assert Read(content, "a.zip", columns={"a": "text", "b": "text"}).rows == [("3", "4"), ("1", "2")]
    assert "B.CSV" in refusal(content, "a.zip", member="c*.csv")
    assert "in b.csv, line 2" in refusal(zipped({"a.csv": "a\n1\n", "b.csv": "a\n1,2\n"}), "a.zip")


@pytest.mark.parametrize("name", ["../a.csv", "x/../../a.csv", "/etc/a.csv", "..\\a.csv", "C:/a.csv"])
def test_a_member_that_climbs_out_fails_the_zip(name):
    assert "climbs out" in refusal(zipped({"ok.csv": "a\n1\n", name: "a\n1\n"}), "a.zip", member="ok.csv")


def test_damage_to_any_byte_of_a_zip_or_gzip_is_harmless_or_refused():
    rows = "a\n" + "".join(f"{n}\n" for n in range(20))
    for name, content in ("a.zip", zipped({"a.csv": rows})), ("a.csv.gz", gzip.compress(rows.encode())):
        assert "cut off" in refusal(content[:-5], name)
        for at in range(len(content)):
            try:
                read = Read(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :], name)
            except BadFile as error:
                assert "unexpected fault" not in str(error)
            else:
                assert len(read.rows) == 20


def test_an_aes_zip_needs_its_password():
    buffer = io.BytesIO()
    with pyzipper.AESZipFile(buffer, "w", zipfile.ZIP_DEFLATED, encryption=pyzipper.WZ_AES) as archive:
        archive.setpassword(b"sesame")
        archive.writestr("a.csv", "a\n1\n")
        archive.writestr("b.csv", "a\n2\n")
    assert Read(buffer.getvalue(), "a.zip", password="sesame").rows == [("1",), ("2",)]
    assert "password is wrong" in refusal(buffer.getvalue(), "a.zip", password="barley")
    assert "password" in refusal(buffer.getvalue(), "a.zip")


@pytest.mark.parametrize(
    "options", [["-mm=Deflate64"], ["-psesame"], ["-psesame", "-mm=Copy"], ["-mm=Deflate64", "-mem=AES256", "-psesame"]]
)
def test_zips_from_other_programs_are_read(tmp_path, options):
    need("7z", shutil.which("7z"))
    (tmp_path / "a.csv").write_text("n\n" + "".join(f"{n % 9000}\n" for n in range(30_000)))
    subprocess.run(["7z", "a", "-tzip", *options, "a.zip", "a.csv"], cwd=tmp_path, check=True, capture_output=True)
    assert Read((tmp_path / "a.zip").read_bytes(), "a.zip", password="sesame").rows == [
        (str(n % 9000),) for n in range(30_000)
    ]


def test_a_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(containers, "RATIO_FROM_BYTES", 1 << 20)
    monkeypatch.setattr(containers, "MAX_MEMBERS", 2)
    assert "limit" in refusal(zipped({"a.csv": "0" * (5 << 20)}), "a.zip")
    assert "limit" in refusal(gzip.compress(b"0" * (5 << 20)), "a.gz")
    assert "3 members" in refusal(zipped(dict.fromkeys("abc", "a\n1\n")), "a.zip")


def with_zeros(kind):
    """A workbook in which Excel shows 501 as 00501."""
    buffer = io.BytesIO()
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in ["zip", "n"], [501, 7], [10001, 8]:
            book.active.append(row)
        book.active["A2"].number_format = book.active["A3"].number_format = "00000"
    else:
        book = xlwt.Workbook()
        sheet = book.add_sheet("s")
        for at, (code, n) in enumerate([("zip", "n"), (501, 7), (10001, 8)]):
            sheet.write(at, 0, code, xlwt.easyxf(num_format_str="00000"))
            sheet.write(at, 1, n)
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["xlsx", "xls"])
def test_a_text_column_has_the_zeros_that_excel_shows(kind):
    assert Read(with_zeros(kind), f"a.{kind}").rows == [("00501", "7"), ("10001", "8")]
    assert Read(with_zeros(kind), f"a.{kind}", columns={"zip": "integer"}).rows[0] == (501, "7")


def test_an_opendocument_spreadsheet_is_a_workbook():
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    cells = ['office:value-type="string" office:string-value="n"', 'office:value-type="float" office:value="7"']
    rows = "".join(f"<table:table-row><table:table-cell {cell}/></table:table-row>" for cell in cells)
    body = f'<office:spreadsheet><table:table table:name="s">{rows}</table:table></office:spreadsheet>'
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>",
    }
    assert Read(zipped(members), "a.ods").rows == [("7",)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("ISA*00*          *00*          *ZZ*SENDER         *ZZ*TAKER~GS*BE*S~", "X12"),
        ("UNA:+.? 'UNB+UNOC:3+SENDER+TAKER+240502:0900+1'", "EDIFACT"),
        ("UNB+UNOA:1+SENDER+TAKER+240502:0900+1'\nUNH+1+ORDERS:D:96A:UN'\n", "EDIFACT"),
        ("MSH|^~\\&|LAB|X|EHR|Y|20240502||ORU^R01|1|P|2.5\rPID|1||7\r", "HL7"),
        (":20:STMT1\r\n:25:12345678\r\n:28C:1/1\r\n:60F:C240501EUR100,00\r\n", "MT940"),
        ("01,BANK,US,240502,0900,1,,,2/\n02,US,BANK,1,240501,,USD,2/\n", "BAI2"),
    ],
)
def test_a_format_for_messages_is_named(content, name):
    assert name in refusal(content, "a.txt")


@pytest.mark.parametrize("marker", [b"", b"\xa8\x03PGP", b"\xca\x03PGP"])
def test_openpgp_is_recognized_after_a_marker_packet(marker):
    assert "OpenPGP" in refusal(marker + b"\x85\x01\x0c\x03" + bytes(range(60, 120)))


def test_a_new_sheet_that_no_table_takes_is_announced(project):
    project.feed(tables={name: {"read": {"sheet": name}} for name in ("east", "west")})
    project.drop("a.xlsx", workbook(East=[["n"], [1]], West=[["n"], [2]]))
    assert project.run().notes == []
    project.drop("b.xlsx", workbook(East=[["n"], [3]], West=[["n"], [4]], North=[["n"], [5]]))
    assert project.run().notes == ['t: b.xlsx~2: No table takes the sheet "North". See read.sheet.']
