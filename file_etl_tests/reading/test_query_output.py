"""What database tools write: bcp's terminators, and columns that are aligned over a ruler."""

import pytest

from file_etl.reading import text
from file_etl_tests.support.reader import Read, advised, refusal

BCP = {"header": False, "delimiter": "+|", "line_end": "&|\n", "quote": ""}


@pytest.mark.parametrize("block", [3, 1 << 20])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_line_end_of_signs_keeps_the_line_breaks_within_values(monkeypatch, block, end):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    read = Read(f'1+|a{end}b+|"c&|{end}2+|d\re+|&|{end}3+|f|g+|h&|', read=BCP)
    assert read.rows == [("1", f"a{end}b", '"c'), ("2", "d\re", None), ("3", "f|g", "h")]
    assert read.lines == [1, 2, 3]


def test_records_may_end_with_no_line_break():
    assert Read("a|b~1|2~3|4~", read={"line_end": "~"}).rows == [("1", "2"), ("3", "4")]


def test_a_quoted_value_may_hold_the_line_end():
    assert Read('a,b~"x~y",2~', read={"line_end": "~"}).rows == [("x~y", "2")]
    assert Read('a,b\r\n"x\r\ny",p\nq\r\n', read={"line_end": "\r\n"}).rows == [("x\r\ny", "p\nq")]


def test_a_bare_line_feed_is_told_of_line_end():
    assert advised("n,text,stars\r\n1,fine,4\r\n2,good\nfit,5\r\n").rows[1] == ("2", "good\nfit", "5")


def test_a_file_that_lacks_the_line_end_is_refused():
    assert "read.line_end" in refusal("a\n1\n2\n", read={"line_end": "\r\n"})


def test_a_separator_of_two_signs_is_not_taken_for_its_last():
    assert "'+|'" in refusal("11+|Shop+|x&|\n12+|Mill+|y&|\n", read={"header": False})


HEADING = "id   name        amount\n---- ----------- ------\n"
ALIGNED = {"format": "aligned"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_aligned_columns_count_characters_on_every_page(encoding):
    content = f"SQL> select\n\n{HEADING}   1 Zoë Müller    2.50\n\n\f{HEADING}   2 Latch\n   3\t\t      7\n"
    read = Read(content.encode(encoding), read=ALIGNED)
    assert read.rows == [("1", "Zoë Müller", "2.50"), ("2", "Latch", None), ("3", None, "7")]
    assert read.lines == [5, 9, 10]


def test_aligned_text_is_told_of_its_format():
    assert advised(f"{HEADING}   1 Hinge         2.50\n").columns == ["id", "name", "amount"]


def test_a_count_of_rows_is_left_out_only_by_a_key():
    assert advised(f"{HEADING}   1 Hinge         2.50\n\n(1 rows affected)\n", read=ALIGNED).lines == [3]


def test_a_value_between_two_columns_is_a_bad_row():
    assert "line 3" in refusal(f"{HEADING}1 Hinge 2.50\n   2 Latch         1.00\n", read=ALIGNED)


def test_wrapped_rows_are_refused():
    assert "wrap" in refusal(f"{HEADING}note  more\n----- ----\n   1 Hinge         2.50\n", read=ALIGNED)
