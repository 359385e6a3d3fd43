"""`add --copybook`: the sample settles what the copybook leaves open, and nothing is skipped in silence."""

import shutil

import pytest

from file_etl.cli import add


def cards(text):
    return "".join(f"{n:06} {line:65}LABEL{n:03}\n" for n, line in enumerate(text.strip().splitlines()))


def ebcdic(text):
    return text.encode("cp037")


def added(project, copybook, content, exits=0):
    project.configure()
    (project.root / "x.cpy").write_text(copybook)
    sample = project.drop("a.dat", content)
    said = project.call("add", str(sample), "--name", "t", "--copybook", str(project.root / "x.cpy"), exits=exits)
    if not exits:
        assert project.run().messages == []
    return " ".join(said.split())


def texts(project, columns, table="t"):
    return [[value if value is None else str(value) for value in row] for row in project.rows(columns, table)]


NUMBERS = {
    "X(3)": (ebcdic("Aé "), "Aé"),
    "9(3)": (ebcdic("007"), "7"),
    "S99V9": (ebcdic("12L"), "-12.3"),
    "S9(3) SIGN IS LEADING": (ebcdic("J23"), "-123"),
    "S9V9 SIGN TRAILING SEPARATE CHARACTER": (ebcdic("15-"), "-1.5"),
    "S99 LEADING SEPARATE": (ebcdic("+15"), "15"),
    "S9(4)V99 USAGE IS COMPUTATIONAL-3": (bytes.fromhex("0123456D"), "-1234.56"),
    "9(4) COMP": (b"\x01\x00", "256"),
    "S9(5) BINARY": (b"\xff\xff\xff\xfe", "-2"),
    "S9(8)V99 COMP": (bytes(7) + b"\x7d", "1.25"),
    "9(4) COMP-5": (b"\xff\xff", "65535"),
    "VPP99 PACKED-DECIMAL": (b"\x01\x2f", "0.0012"),
    "S99PPP": (ebcdic("1K"), "-12000"),
    "ZZ,ZZ9.99-": (ebcdic(" 1,250.75-"), "-1250.75"),
    "+99V9": (ebcdic("-125"), "-12.5"),
    "99/99": (ebcdic("01/31"), "01/31"),
    "9(20)": (ebcdic("12345678901234567890"), "12345678901234567890"),
}


def test_pictures_and_usages(project):
    fields = "".join(f"   05 F-{at} PIC {picture}.\n" for at, picture in enumerate(NUMBERS))
    added(project, cards("01 REC.\n" + fields), b"".join(data for data, _ in NUMBERS.values()) * 2)
    assert texts(project, ", ".join(f"f_{at}" for at in range(len(NUMBERS)))) == [[v for _, v in NUMBERS.values()]] * 2


WRITTEN = {
    "on cards": """000100* a comment. 05 NO PIC X.
000200 01  REC.
000300     05  FIRST-NA
000400-        ME PIC X(3) VALUE 'a. b
000450-    'c'.
000500         88  IS-ANN VALUE 'Ann' 'A. N'.
000600     05  FILLER PIC X.
       EJECT
000700     05  AMOUNTS.
000800         10 N PIC 99,
000900            USAGE DISPLAY.
""",
    "free": "01 rec. *> a comment\n  05 first-name pic xxx.\n  05 pic x.\n  05 n picture is 9(02).",
    "numbered to the right": "    10 01 R.\n    20 05 FIRST-NAME PIC X(3).\n    30 05 PIC X.\n    40 05 N PIC 99.",
    "past column 72": "       01 R.\n" + "05 FIRST-NAME PIC X(3)".rjust(74) + "\n        . 05 PIC X. 05 N PIC 99.",
    "a group's sign": "01 R SIGN LEADING SEPARATE.\n 05 FIRST-NAME PIC XXX.\n 05 PIC X.\n 05 N PIC 99.",
    "without 01": "\t05 FIRST-NAME PIC A(3).\n\t05 FILLER PIC X.\n\t05 N PIC 99.\n",
}


@pytest.mark.parametrize("way", WRITTEN)
def test_ways_to_write_a_copybook(project, way):
    added(project, WRITTEN[way], "Ann-12Bob-34")
    assert (project.columns(), project.rows("first_name, n")) == (
        ["first_name", "n"],
        [("Ann", 12), ("Bob", 34)],
    )


def described(*records):
    return b"".join((len(own) + 4).to_bytes(2) + b"\0\0" + own for own in records)


@pytest.mark.parametrize(
    "content",
    [
        b"12Zo\xeb34Al ",
        b"12Zo\xeb\r\n34Al\r\n",
        ebcdic("12Zoë34Al "),
        ebcdic("12Zoë\x8534Al\x85"),
        described(ebcdic("12Zoë"), ebcdic("34Al")),
    ],
)
def test_the_sample_settles_the_encoding_and_the_records(project, content):
    added(project, "01 R.\n 05 N PIC 99.\n 05 NAME PIC XXX.", content)
    assert project.rows("n, name") == [(12, "Zoë"), (34, "Al")]


def test_the_encoding_is_judged_by_the_text_alone(project):
    added(project, "01 R.\n 05 STATE PIC XX.\n 05 N PIC 9(11) COMP-3.", (ebcdic("NY") + b"12345\x6c") * 3)
    assert project.rows("state, n") == [("NY", 31323334356)] * 3


def test_a_code_page_that_shows_only_late(project):
    added(project, "01 R.\n 05 NAME PIC XXX.", b"Ann\n" * 1501 + b"Zo\xeb\n" + b"Ann\n" * 1500)
    assert project.values("name")[-1] == "Zoë"


def test_a_binary_field_that_a_short_record_lacks_is_null(project):
    added(project, "01 R.\n 05 A PIC XX.\n 05 N PIC S9(4) COMP.", described(ebcdic("AB") + b"\0\1", ebcdic("CD")))
    assert project.rows("a, n") == [("AB", 1), ("CD", None)]


def test_a_count_is_found_by_its_group_and_may_not_pass_the_occurs(project):
    counts = "01 R.\n 05 A.\n 10 N PIC 9.\n 05 B.\n 10 N PIC 9.\n"
    added(project, counts + " 05 C PIC X OCCURS 2 DEPENDING ON N OF A.", "21xy\n")
    assert project.rows("c_1, c_2") == [("x", "y")]
    assert "counts more than the 2" in project.refuse("a2.dat", "31xyz\n11x\n")


def test_binary_fields_within_lines(project):
    added(project, "01 R.\n 05 NAME PIC XXX.\n 05 N PIC 9(4) COMP.", b"ANN\x00\x0a\nBOB\x00\x0d\n")
    assert project.rows("name, n") == [("ANN", 10), ("BOB", 13)]


VARYING = """01 R.
  05 GRID OCCURS 2 TIMES INDEXED BY I.
     10 CELL PIC 9 OCCURS 2.
  05 N PIC 9.
  05 ITEM OCCURS 0 TO 2 TIMES DEPENDING ON N.
     10 CODE PIC X.
     10 PACKED PIC 9 COMP-3.
     10 WORD PIC 99 COMP.
"""


@pytest.mark.parametrize("is_variable", [False, True])
def test_occurs_beyond_its_count_is_null(each, is_variable):
    item = ebcdic("A") + b"\x5c\x00\x07"
    records = [ebcdic(f"1234{n}") + item * n for n in (2, 1, 0)]
    added(each, VARYING, described(*records) if is_variable else b"".join(own.ljust(13, b"\xff") for own in records))
    assert each.rows("cell_2_1, code_1, packed_1, word_1, code_2, packed_2, word_2") == [
        (3, "A", 5, 7, "A", 5, 7),
        (3, "A", 5, 7, None, None, None),
        (3, *[None] * 6),
    ]


def test_a_field_below_a_varying_occurs_is_loaded_only_if_it_stays_in_place(project):
    copybook = "01 R.\n 05 N PIC 9.\n 05 ITEM PIC X OCCURS 3 DEPENDING N.\n 05 LAST PIC X(5)."
    assert "LAST, at 5-9, is not loaded: its place moves with N" in added(project, copybook, "1aMARY\n3abcz\n")
    (project.root / "warehouse.db").unlink()
    shutil.rmtree(project.root / ".file_etl")
    added(project, copybook, "1a  MARY\n3abcy\n")
    assert project.rows("n, last") == [(1, "MARY"), (3, "y")]


TYPES = """01 R.
  05 BRANCH PIC 99.
  05 KIND PIC X.
  05 BODY PIC X(6).
  05 CUSTOMER REDEFINES BODY.
     10 NAME PIC X(6).
  05 PAYMENT REDEFINES BODY.
     10 AMOUNT PIC S9(3)V99 {}.
"""


def test_record_types_give_a_table_each(project):
    paid = ebcdic("01P") + b"\x00\x15\x0c" + ebcdic("   ")
    added(project, TYPES.format("COMP-3"), (ebcdic("01CAnn   ") + paid) * 700 + ebcdic("02DBob   ") + paid * 3)
    assert project.rows("branch, kind, name", "customer")[-2:] == [(1, "C", "Ann"), (2, "D", "Bob")]
    assert project.values("amount", "payment") == [1.5] * 703


def test_record_types_that_are_levels_01_with_their_own_values(project):
    copybook = "".join(
        f"01 {record}.\n 05 FILLER PIC X VALUE '{record[0]}'.\n 05 {field} PIC XXX.\n"
        for record, field in (("HEAD", "TITLE"), ("LINE", "TEXT"))
    )
    added(project, copybook, "Habc\nLdef\nLghi\n")
    assert (project.values("title", "head"), project.values("text", "line")) == (["abc"], ["def", "ghi"])


BATCH = """01 R.
  05 REC-TYPE PIC X.
     {}
  05 HEADER.
     10 DAY PIC 9(8).
     10 FILLER PIC X(4).
  05 DETAIL REDEFINES HEADER.
     10 ACCOUNT PIC X(8).
     10 AMOUNT PIC 9(4).
  05 TRAILER REDEFINES HEADER.
     10 TOTAL PIC 9({}).
"""


@pytest.mark.parametrize(("conditions", "digits"), [("", 3), ("88 IS-HEADER VALUE 'H'. 88 IS-TRAILER VALUE 'T'.", 8)])
def test_a_header_details_and_a_trailer(project, conditions, digits):
    details = "D000000010005\n" * 150 + "D00000002????\n"
    added(project, BATCH.format(conditions, digits), f"H20240131\n{details}T{151:0{digits}}\n")
    assert (project.values("day", "header"), project.values("total", "trailer")) == ([20240131], [151])
    assert (project.values("amount", "detail"), len(project.bad_rows())) == ([5] * 150, 1)


def test_a_type_that_the_copybook_lacks_goes_to_no_table_unasked(project):
    content = "H20240131\nD000000010005\nNSOME WORDS\nT001\n"
    assert "It may be REC-TYPE" in added(project, BATCH.format("", 3), content, exits=1)


def test_small_groups_that_all_records_fit_are_told_of(project):
    copybook = "01 R.\n 05 NAME PIC X(9).\n 05 CARD.\n 10 NO PIC XX.\n 05 BANK REDEFINES CARD.\n 10 N PIC 99."
    assert "CARD and BANK share their bytes" in added(project, copybook, "Ann      12\nBob      34\n")


def test_what_the_sample_cannot_settle_is_refused_or_asked(project, monkeypatch):
    copybook, content = TYPES.replace("S9(3)V99 {}", "X(6)"), "01CAnn   \n02PBob   \n"
    assert "which field tells CUSTOMER, PAYMENT apart. It may be KIND, BRANCH" in added(
        project, copybook, content, exits=1
    )
    answers = iter(["replace", "KIND", "CUSTOMER", "PAYMENT"])
    monkeypatch.setattr(add, "_ask", lambda question, choices: next(answers))
    added(project, copybook, content)
    assert (project.values("name", "customer"), project.values("amount", "payment")) == (["Ann"], ["Bob"])


def test_other_redefines_are_loaded_if_the_sample_bears_them_out(project):
    copybook = """01 R.
      05 BORN PIC 9(6).
      05 PARTS REDEFINES BORN.
         10 YEAR PIC 9(4).
         10 MONTH PIC 99.
      05 N PIC 9 COMP-3.
      05 N-X REDEFINES N PIC X.
      05 HOME.
         10 TOWN PIC X.
      05 WORK.
         10 TOWN PIC X.
    """
    assert "N-X, at 7, is not loaded" in added(project, copybook, ebcdic("198012") + b"\x1c" + ebcdic("AB"))
    assert project.rows("born, year, month, n, home_town, work_town") == [(198012, 1980, 12, 1, "A", "B")]


def test_bytes_that_differ_in_kind_from_record_to_record_are_told_of(project):
    copybook = "01 R.\n 05 NAME PIC XXX.\n 05 WORD PIC XX.\n 05 N REDEFINES WORD PIC 9(4) COMP."
    said = added(project, copybook, ebcdic("ANNAB") + ebcdic("BOB") + b"\0\1")
    assert "WORD, at 4-5, is not loaded: only some records have it. For those, what N gives is no real value" in said


def test_a_field_that_is_not_supported_is_named_and_keeps_its_room(project):
    copybook = "01 R.\n 05 A PIC X.\n 05 RATE COMP-2 SYNC.\n 05 HUGE PIC 9(20) COMP.\n 05 B PIC XX."
    said = added(project, copybook, ebcdic("A") + bytes(7 + 8 + 9) + ebcdic("BC"))
    assert "RATE, at 9-16, is not loaded: it is COMP-2" in said and "HUGE, at 17-25, is not loaded" in said
    assert "# RATE" in (project.root / "file_etl.yaml").read_text() and project.rows("a, b") == [("A", "BC")]


def test_a_bad_record_of_the_sample_is_set_aside_and_said(project):
    assert "1 of the sample's 3 records do not fit" in added(project, "01 R.\n 05 N PIC 99.", "12\nab\n34\n")
    assert (project.values("n"), len(project.bad_rows())) == ([12, 34], 1)


@pytest.mark.parametrize(
    ("copybook", "said"),
    [
        ("01 R.\n 05 N PIC 9(5).", "record has 5 bytes. The file's 12"),
        ("01 R.\n 05 N PIC 9(4).", "3 of the sample's 3 records do not fit"),
        ("01 R.\n COPY OTHER.", "COPY OTHER"),
        ("01 R.\n 05 A PIC X\n 05 B PIC X.", "Is a period missing?"),
        ("01 R.\n 05 A PIC 9(4) COMP-X.", "A is COMP-X"),
        ("01 R.\n 05 A PIC X.\n 05 B REDEFINES C PIC X.", "B redefines C"),
        ("01 R.\n 05 A PIC X OCCURS 4 DEPENDING ON C.", "A depends on C"),
        ("01 R.\n 05 A OCCURS 999999.\n 10 B PIC X OCCURS 999999.", "more than 20,000 fields"),
        ("01 R.\n 05 A PIC X OCCURS 0.", "A never occurs"),
        ("", "no fields"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(project, copybook, said):
    assert said in added(project, copybook, "ABCDEFGHIJKL", exits=1)
    assert project.config.feeds == {}
