"""Which lines are title, header, rows and footer. Text and sheets must agree, so each case is read as both."""

import csv
import io

import pytest

from file_etl.reading import text
from file_etl_tests.reading.test_formats import workbook
from file_etl_tests.support.reader import Read, advised, refusal

HEAD, ROWS = "day,item,amount\n", "2024-01-15,bolt,4.50\n2024-01-16,nut,1.25\n"
TYPED = {"day": "date", "item": "text", "amount": "decimal(8,2)"}


@pytest.fixture(params=["csv", "xlsx"])
def saved(request):
    """Gives a file's content and name."""
    if request.param == "csv":
        return lambda content: (content, "a.csv")
    return lambda content: (
        workbook(s=[[cell or None for cell in row] for row in csv.reader(io.StringIO(content))]),
        "a.xlsx",
    )


@pytest.mark.parametrize(
    "footer",
    [
        ",,\nFigures are provisional and may change.,,\nExported on 17 January,,\n",
        "\nFigures are provisional, and may change, at any time.\n",
        "Transactions Total,,$5.75\n",
        "Total,5.75\nConfidential\n",
        "2 rows exported",
        "Alle Konten,,5.75\n",
        "Closing value,,100\n",
        "\nOpening,,10\nClosing,,15.75\n",
        "合计金额,,9\n",
        "Source,Office for Statistics,\n",
        HEAD,
    ],
)
def test_a_footer_is_refused_and_its_advice_leaves_it_out(saved, footer):
    read = advised(*saved(HEAD + ROWS + footer))
    assert read.lines == [2, 3]
    assert read.notes[0].startswith("Skipped footer line")


@pytest.mark.parametrize(
    "content",
    [
        "name,a,b\nx,1,2\ny,,\n",
        "id,name\n1,a\n2,b\n3,\n",
        "name,n\na,1\nb,2\nc,3\n",
        "name,note,n\na,x,10\nb,y,20\nc,,31\n",
        "name,n\na,1\nb,2\nc,unclear\n",
        "name,day,n\nShell,2024-01-15,1\nTotalEnergies,2024-01-16,5\n",
        "day,text,n\n2024-01-15,Card,1\n2024-01-16,Balance transfer,\n",
        "day,text,n\n2024-01-15,a,1\n\n2024-01-16,b,\n",
        "text\nFirst line.\nNote: this is the last line of them all.\n",
    ],
)
def test_an_ordinary_last_row_is_a_row(saved, content):
    assert Read(*saved(content)).lines[-1] == content.count("\n")


@pytest.mark.parametrize("ending", ["ERROR:\nORA-03113: end-of-file on communication channel\n", "ID pending,,\n"])
def test_an_error_below_the_rows_is_not_skipped(saved, ending):
    assert "line 4" in refusal(*saved(HEAD + ROWS + ending), columns=TYPED)


def test_prose_below_the_rows_is_left_out_only_by_a_key(saved):
    file = saved(HEAD + ROWS + "\nSource: the ledger\nFigures are provisional.\n")
    assert "an error that cut the export short" in refusal(*file, columns=TYPED)
    read = advised(*file, columns=TYPED)
    assert (read.lines, len(read.notes)) == ([2, 3], 2)
    assert "read.until" in refusal(*saved("item,n\nbolt,1\nSource: the ledger\n"), columns={"n": "integer"})
    assert '"x" is not' in refusal(*saved(HEAD + ROWS + "x,,\n"), columns=TYPED)


@pytest.mark.parametrize("read", [{"skip_footer": 1}, {"until": "Total"}])
@pytest.mark.parametrize("columns", [{}, {"day": "date", "n": "integer"}])
def test_a_footers_key_takes_no_row_with_it(saved, read, columns):
    top = "name,day,n\nShell,2024-01-15,1\n"
    assert Read(*saved(top + "Total,,1\n"), columns=columns, read=read).lines == [2]
    assert "line 3" in refusal(*saved(top + "TotalEnergies,2024-01-16,2\n"), columns=columns, read=read)


def test_until_may_find_nothing_or_a_blank_line_and_counts_what_it_skips(saved):
    assert Read(*saved(HEAD + ROWS), read={"until": "Total"}).lines == [2, 3]
    read = Read(*saved(HEAD + ROWS + "\n" + "A note\n" * 40), read={"until": "$"})
    assert (read.lines, read.notes[-1]) == ([2, 3], "Skipped 10 more lines. They are in the archive copy.")


def test_a_footer_that_is_bad_rows_anyway_can_be_set_aside():
    read = Read(HEAD + ROWS + "Total,5.75\n", max_rejects=1)
    assert (read.lines, read.rejects[0][0]) == ([2, 3], 4)


@pytest.mark.parametrize("block", [50, 9000])
def test_a_footer_is_found_wherever_blocks_end(monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    assert "line 1002" in refusal(HEAD + ROWS * 500 + ",,2875\n")


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("item,weight,size\n,kg,cm\n", ["item", "weight_kg", "size_cm"]),
        (",units,value\ncode,north,north\n", ["code", "units_north", "value_north"]),
        ("Region,People,People\n,2022,2023\n", ["region", "people_2022", "people_2023"]),
        ("Stock\n\nitem,Price,\n,net,gross\n", ["item", "price_net", "price_gross"]),
    ],
)
def test_a_second_header_row_is_refused_and_then_joined(saved, top, names):
    read = advised(*saved(top + "A1,1,2\nA2,3,4\n"))
    assert (read.columns, len(read.rows)) == (names, 2)
    assert len(Read(*saved(top + "A1,1,2\n"), columns=dict.fromkeys(names, "text"), read={"header": 2}).rows) == 1


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("2024-01-15,bolt,4.50\n", [1]),
        ("15 Jan 2024,deposit,,50.00\n16 Jan 2024,cash,20.00,\n17 Jan 2024,shop,9.99,\n", [1, 2, 3]),
        ("2024-01-14,,\n" + ROWS, [1, 2, 3]),
        ("2023,bolt\n2024,nut\n", [1, 2]),
        ("Statement\n\n" + ROWS, [3, 4]),
    ],
)
def test_a_first_row_is_not_taken_for_a_header(saved, content, lines):
    assert advised(*saved(content)).lines == lines


def test_many_lines_of_words_below_a_header_are_told_of_add(saved):
    top = "Title,Prices\nCode,D7G7\nReleased,17-01-2024\nUnit,per cent\n"
    assert "file-etl add" in refusal(*saved(top + "1991 Q1,7.5\n" * 6))


def test_skip_rows_takes_no_row_from_a_file_that_lacks_its_title(saved):
    keys = {"columns": TYPED, "read": {"header": False, "skip_rows": 1}}
    assert Read(*saved("Statement\n" + ROWS), **keys).lines == [2, 3]
    assert "line 1" in refusal(*saved(ROWS), **keys)


def test_a_first_row_of_words_may_be_a_row_or_a_bad_row(saved):
    assert Read(*saved("k,v\na,start\nb,2\nc,3\n")).lines == [2, 3, 4]
    read = Read(*saved("a,b\nx,y\n1,2\n3,5\n"), columns={"a": "integer"}, max_rejects=1)
    assert (read.lines, read.rejects[0][0]) == ([3, 4], 2)


def test_a_number_of_header_rows_settles_both_doubts(saved):
    assert Read(*saved("size,10,20\nbolt,15,25\n"), read={"header": 1}).columns == ["size", "10", "20"]
    assert Read(*saved("a,b,c\nx,y,z\nq,1,2\n"), read={"header": 1}).lines == [2, 3]


@pytest.mark.parametrize(
    ("top", "header"),
    [
        ("Source,Statistics office\n\n", "region,people"),
        ("Source:,Statistics office\n", "region,people"),
        ("Table 1,People in each region as estimated in June\n", "region,people"),
        ("# Columns: region,people\n", "region,people"),
        ("These figures are provisional\nPopulation\n", "region,people"),
        ("Data Source,Indicators\n\nLast Updated,2024-01-01\n\n", "region,code,2022,2023"),
    ],
)
def test_prose_above_a_table_is_no_header(saved, top, header):
    row = "North,12" if header.count(",") == 1 else "North,N,1.5,2.5"
    assert Read(*saved(f"{top}{header}\n{row}\n{row}\n")).columns == header.split(",")


def test_of_two_tables_neither_is_skipped_unless_the_other_is_declared(saved):
    file = saved(HEAD + ROWS * 2 + "\nfund,units,price,cost,fee,tax,net\n" + "A,1,2,2,0,0,2\n" * 5)
    assert "a table at line 2 and another at line 7" in refusal(*file)
    assert len(Read(*file, columns={"fund": "text"}).rows) == 5
    assert len(Read(*file, columns=TYPED, read={"until": "fund"}).rows) == 4


@pytest.mark.parametrize("top", ["al,London,\n", "Customers\n\nal,London,x\n\n"])
def test_a_title_that_reads_as_a_row_is_refused(saved, top):
    columns = {"name": "text", "city": "text", "note": "text"}
    file = saved(top + "name,city,note\ncy,York,y\n")
    assert "reads as a good row" in refusal(*file, columns=columns)
    assert advised(*file, columns=columns).rows == [("cy", "York", "y")]


@pytest.mark.parametrize("top", ["Customers,,\n", "Holder,Ann Lee,joint\n", "From,2024-01-01\n"])
def test_a_title_that_is_no_row_is_skipped(saved, top):
    assert Read(*saved(top + HEAD + ROWS), columns=TYPED).lines == [3, 4]


def test_a_title_that_gives_a_column_its_value_is_no_row(saved):
    columns = {"name": "text", "city": "text", "branch": {"from_line": "Branch,(.*)"}}
    assert Read(*saved("Branch,North\nname,city\ncy,York\n"), columns=columns).rows == [("cy", "York", "North")]


def test_a_sentence_is_no_header_of_one_column_and_dashes_are_no_row(saved):
    assert advised(*saved("The customers as they were exported from the system\n\nname\nAnn\n")).rows == [("Ann",)]
    assert Read(*saved("id,name\n--,----\n1,a\n")).lines == [3]


def test_a_total_is_known_by_a_label_or_gaps_with_its_sum(saved):
    top = "region,code,people\nNorth,N,100\nSouth,S,250\nEast,E,75\n"
    assert advised(*saved(top + "Somme,X,425\n")).lines == [2, 3, 4]
    assert advised(*saved(top + "United Kingdom,,425\n")).lines == [2, 3, 4]
    assert "looks like a total" in refusal(*saved(top + ",,425\n"))


def test_half_the_sum_of_two_rows_is_no_total(saved):
    assert len(Read(*saved("k,v,n\nD,a,1\nB,a,1\nC,,1\n")).rows) == 3


def test_a_sum_alone_is_no_total(saved):
    assert len(Read(*saved("item,a,b\nbolt,1,2\nnut,2,3\npin,3,4\nwasher,6,9\n")).rows) == 4


def test_gaps_with_a_sum_are_a_row_above_the_last(saved):
    assert len(Read(*saved("item,bin,n\nbolt,a,1\nnut,b,2\npin,c,3\nwasher,,6\nscrew,d,7\n")).rows) == 5


SUBTOTALS = "region,item,amount\nNorth,a,1.00\nNorth,b,2.00\n{}\nSouth,c,4.00\n"


@pytest.mark.parametrize("line", ["North Total,,3.00", "North,Subtotal,3.00", "Summe Nord,,3.00", "小计,,3.00"])
@pytest.mark.parametrize("columns", [{}, {"amount": "decimal(8,2)"}])
def test_a_labelled_subtotal_among_the_rows_is_refused(saved, line, columns):
    file = saved(SUBTOTALS.format(line))
    assert "line 4" in refusal(*file, columns=columns)
    assert len(Read(*file, columns=columns, read={"skip_footer": 0}).rows) == 4


@pytest.mark.parametrize("line", ["Total Wine,x,9.00", "TotalEnergies,,3.00", "North Total,,9.00"])
def test_a_totals_label_without_its_sum_is_a_row(saved, line):
    assert len(Read(*saved(SUBTOTALS.format(line))).rows) == 4


def test_a_subtotal_is_refused_though_its_run_began_in_an_earlier_block(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 9000)
    rows = "North,a,1.00\n" * 1100
    assert "line 1102" in refusal(f"region,item,amount\n{rows}North Total,,1100.00\n{rows}")


RECORD_TYPES = "H,FUND,2024-05-02\nI,501,Sale,USD,12.50\nI,502,Sale,USD,7.50\nL,2,20.00,a,b,c\n"


def test_record_types_are_told_of_only():
    assert advised(RECORD_TYPES).lines == [2, 3]


@pytest.mark.parametrize("line", ["H,FUND,2024-05-02,x", "L,2,20.00,a,b,c"])
def test_a_record_of_another_type_is_not_told_of_padding_or_quotes(line):
    content = f"I,501,Sale,USD,12.50\n{line}\nI,502,Sale,USD,7.50\n"
    assert not {"short_rows", "quotes"} & set(refusal(content, read={"header": False}).replace(".", " ").split())
    assert advised(content, read={"header": False}).lines == [1, 3]


def test_a_short_trailer_is_not_told_of_padding():
    assert "pad" not in refusal("a,b,c,d,e\nx,1,2,3,4\ny,1,2,3,4\nz,2\nw,1,2,3,4\n")


def test_a_table_below_a_summary_is_not_told_to_be_left_out():
    said = refusal("Payout,Paid on,Gross,Fees,Net\n881,2024-05-03,60.00,3.00,57.00\n\nOrder,Amount\nA1,10.00\n")
    assert "another table" in said
    assert "until to" not in said


def test_each_of_two_tables_of_one_shape_can_be_read(saved):
    file = saved(HEAD + ROWS + "\nwhen,what,paid\n" + ROWS)
    assert Read(*file, columns=TYPED, read={"until": "when"}).lines == [2, 3]
    assert Read(*file, columns={"when": "date", "what": "text", "paid": "float"}).lines == [6, 7]


def test_only_may_leave_out_the_repeats_of_the_header():
    assert Read("Report\n" + HEAD + ROWS + HEAD + ROWS, columns=TYPED, read={"only": "(?!day,)"}).lines == [3, 4, 6, 7]


def test_a_replay_follows_what_the_load_recorded(project):
    columns = {**TYPED, "to": {"from_line": "To (.*)"}}
    project.feed(
        "drop/{shop}_*.csv", mode="replace", stamp={"shop": "shop"}, columns=columns, read={"until": "Figures"}
    )
    project.load("Leeds_1.csv", "To Ann\n\n" + HEAD + ROWS + "Figures are provisional.\n")
    rows = project.rows("shop, day, item")
    assert [row[0] for row in rows] == ["Leeds", "Leeds"]
    project.load("York_2.csv", "To Bo\n" + HEAD + ROWS)
    project.feed("drop/L{shop}_*.csv", mode="replace", stamp={"shop": "shop"}, columns=columns)
    project.back_out("York_2.csv")
    assert (project.rows("shop, day, item"), project.differences()) == (rows, [])


@pytest.mark.parametrize("only", ["D", {"kind": "D"}])
def test_a_file_of_which_only_takes_nothing_fails(project, only):
    keys = {"read": {"only": only, "header": False}, "columns": {"kind": "text", "item": "text"}}
    project.feed(**keys)
    assert "min_rows to 0" in project.refuse("a.csv", "X,bolt\nX,nut\n")
    project.feed(**keys, min_rows=0)
    project.reload("a.csv")
    assert project.states() == ["loaded"]


def test_only_may_take_nothing_if_another_table_takes_some(project):
    columns = {"item": {"at": "2-5"}}
    project.feed(tables={kind: {"read": {"only": kind}, "columns": columns} for kind in "dr"})
    project.load("a.txt", "dbolt\n")
    assert "takes none" in project.refuse("b.txt", "Xbolt\n")


def test_only_may_take_nothing_if_the_trailer_says_so(project):
    project.feed(read={"only": "D", "trailer": r"T(?P<rows>\d+)"}, columns={"item": {"at": "2-5"}})
    project.load("a.txt", "Hhead\nT0000\n")
    assert project.states() == ["loaded"]


@pytest.mark.parametrize(
    "content",
    [
        "id,name,amount\nERROR: timeout,,\n",
        "id\n1001\n1002\nORA-03113: end-of-file on communication channel\n",
        "id\n1001\n1002\n\n(2 rows affected)\n",
    ],
)
def test_an_error_message_is_no_row_even_where_no_row_differs_from_it(saved, content):
    assert f"line {content.count(chr(10))}" in refusal(*saved(content))


def test_an_error_message_is_not_told_to_be_left_out(saved):
    assert "until" not in refusal(*saved(HEAD + ROWS + "ORA-01722: invalid number\n"))


def test_an_error_message_is_no_header(saved):
    assert "is an error message" in refusal(*saved("ERROR: connection refused\n"))


def test_a_row_above_the_header_is_no_title_for_ending_in_a_separator():
    assert "stands above the header" in refusal("2024-01-14,pin,1.00,\n" + HEAD + ROWS, columns=TYPED)
