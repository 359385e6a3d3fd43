import struct

import pytest

from file_etl_tests.support.dbase import dbase
from file_etl_tests.support.reader import Read, advised, refusal

PARTS = [(b"PART", b"C", 6), (b"PRICE", b"N", 20), (b"MADE", b"D", 8), (b"OK", b"L", 1)]
HINGE = b" Hinge 12345678901234567.1020240131T"


def test_values_keep_their_digits_and_deleted_records_stay_out():
    read = Read(dbase(PARTS, [HINGE, b"*" + HINGE[1:], b" Latch " + b"*" * 20 + b" " * 8 + b"?"]), "a.dbf")
    assert read.rows == [("Hinge", "12345678901234567.10", "2024-01-31", "true"), ("Latch", None, None, None)]
    assert read.lines == [1, 3]


def test_foxpro_has_binary_values_and_null_flags():
    fields = [(b"N", b"I", 4, 2), (b"SUM", b"Y", 8, 2), (b"_NullFlags", b"0", 1, 5)]
    records = [b" " + struct.pack("<iqB", -7, 12345, 0), b" " + struct.pack("<iqB", 0, 0, 1)]
    assert Read(dbase(fields, records, version=0x30), "a.dbf").rows == [("-7", "1.2345"), (None, "0")]


def test_the_header_names_the_code_page_unless_the_config_does():
    table = dbase([(b"TOWN", b"C", 4)], [b" K\x94ln"], code_page=2)
    assert Read(table, "a.dbf").rows == [("Köln",)]
    assert Read(table, "a.dbf", read={"encoding": "cp1252"}).rows == [("K”ln",)]


@pytest.mark.parametrize(("encoding", "code_page"), [("cp1252", 0), ("utf-8", 0x57)])
def test_a_missing_or_wrong_code_page_is_refused(encoding, code_page):
    table = dbase([(b"TOWN", b"C", 20)], [b" " + "München Süd".encode(encoding).ljust(20)], code_page=code_page)
    assert advised(table, "a.dbf").rows == [("München Süd",)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (dbase(PARTS, [HINGE], count=2), "cut off"),
        (dbase(PARTS, [HINGE, HINGE], count=1), "but it has 2"),
        (dbase(PARTS, [HINGE])[:40], "cut off"),
        (dbase([(b"NOTE", b"M", 10)], [b"          7"]), "memo"),
        (dbase(PARTS, [HINGE.replace(b"0131", b"0231")]), "line 1"),
        (b"part,price\nHinge,1\n", "read.format"),
    ],
)
def test_a_table_that_cannot_be_read_whole_is_refused(table, cause):
    assert cause in refusal(table, "a.dbf")


def test_a_table_under_another_name_is_told_of_its_format():
    assert len(advised(dbase(PARTS, [HINGE]), "a.dat").rows) == 1
