"""`add` accounts for every line of a sample. Each case is judged by the lines that a load then takes."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from file_etl.authoring.lines import sample
from file_etl.cli import add
from file_etl.config.file import load_config
from file_etl.errors import Refused
from file_etl_tests.reading.test_formats import workbook
from file_etl_tests.support.reader import Read, refusal


class Added:
    """A feed that `add` wrote. In `marked`, a line that is a row starts with ">"."""

    def __init__(self, folder, marked, as_sheet=False):
        self.as_sheet, self.name = as_sheet, "a.xlsx" if as_sheet else "a.csv"
        (folder / self.name).write_bytes(self.saved(marked))
        self.status = add.add_feed(folder / self.name, "t", folder / "etl" / "file_etl.yaml")
        self.text = (folder / "etl" / "file_etl.yaml").read_text(encoding="utf-8")
        self.feed = load_config(folder / "etl" / "file_etl.yaml").feeds["t"]

    def saved(self, marked):
        content = "".join(line.removeprefix(">") for line in marked.splitlines(keepends=True))
        if not self.as_sheet:
            return content.encode()
        return workbook(s=[[cell or None for cell in row] for row in csv.reader(io.StringIO(content))])

    def keys(self, table="t"):
        return self.feed.tables[table].model_dump(exclude_defaults=True, exclude={"table"})

    def read(self, marked, table="t"):
        return Read(self.saved(marked), self.name, **self.keys(table))

    def lines(self, marked):
        return sorted(line for table in self.feed.tables for line in self.read(marked, table).lines)


def rows_of(marked):
    return [number for number, line in enumerate(marked.splitlines(), 1) if line.startswith(">")]


HEAD, ROWS = "day,item,amount\n", ">2024-01-15,bolt,4.50\n>2024-01-16,nut,1.25\n"
STOCK = "Part,Name,Bin,Pieces\n>P1,Hinge,A1,2\n>P1,Hinge,A2,3\nP1,,,5\n>P2,Latch,B1,4\n>P2,Latch,B2,7\nP2,,,11\n,,,16\n"
GROUPS = (
    "Customer,Invoice,Date,Amount\nAcme,,,\n>,I1,2024-01-01,5.00\n>,I2,2024-01-02,6.00\nTotal for Acme,,,11.00\n"
    "Bolt,,,\n>,I3,2024-01-03,7.00\nTotal for Bolt,,,7.00\nTOTAL,,,18.00\n"
)
TABLES = {
    "unlabelled subtotals": STOCK,
    "labelled subtotals": "area,item,n\n>N,a,1\n>N,b,2\nN Total,,3\n>S,c,4\n>S,d,5\nS Total,,9\n",
    "a total for each unit": "site,part,qty,unit\n>W,a,4,PC\n>W,b,6,PC\n>W,c,2.5,M\n>W,d,5,M\n,,10,\n,,7.5,\n",
    "a total above the rows": "region,n,m\nTotal,300,45\n>North,100,20\n>South,200,25\n",
    "groups": GROUPS,
    "a label that ends each run": HEAD + ROWS + "Payout,,5\n\n" + ROWS + "Payout,,6\n",
    "a balance": HEAD + "Opening balance,,10\n" + ROWS + ROWS + "Closing value,,100\n",
    "notes": HEAD + ROWS + "\nSource,Office for Statistics,\nFigures are provisional.\n",
    "titles": "Account:,123\nFrom:,2024-01-01\n\n" + HEAD + ROWS,
    "titles and no header": "Statement\n\n" + ROWS,
    "a summary above": "Payout,Paid on,Gross,Net\n>881,2024-05-03,60.00,57.00\n\n" + HEAD + ROWS,
    "two tables of one shape": "Sales\n" + HEAD + ROWS + "\nRefunds\nwhen,what,paid\n" + ROWS,
    "the header again": "North\n" + HEAD + ROWS + "\nSouth\n" + HEAD + ROWS,
    "details over rows with no header": "Title,Prices\nCode,D7G7\nReleased,17-01-2024\nUnit,per cent\n"
    + ">1991 Q1,7.5\n" * 6,
    "units": "item,weight,size\n,kg,cm\n>A1,1,2\n>A2,3,4\n",
    "signs for units": "who,booked,qty,amount\n,,-,$\n>al,2024-01-15,3,1.50\n>bo,2024-02-20,12,2.25\n",
    "two rows of units": "Name,Area,Amps\nUnits,,A\n[0],p_area,p_amps\n" + ">Panel,1.5,8.1\n" * 3,
    "years under names": "Region,People,People\n,2022,2023\n>A1,1,2\n>A2,3,4\n",
    "hours for names": "Prices\n\n,1,2,3,4,5\n>buy,7,3,9,1,4\n>sell,2,8,3,3,5\n",
    "numbered columns": "a,b,c,d,e\n1,2,3,4,5\n>x,7,3,9,1\n>y,2,8,3,3\n",
    "padded record types": "100,MTR,20240503,A,\n>200,44,E1,KWH,30\n"
    ">300,20240501,1.5,1.25,A\n>300,20240502,2.5,2.25,A\n900,,,,\n",
    "a sum alone": "item,a,b\n>bolt,1,2\n>nut,2,3\n>pin,3,4\n>washer,6,9\n",
    "an id that is a sum": "id,name\n>1,a\n>2,b\n>3,\n",
    "a key alone": "sku,name,qty,price\n>A1,Hinge,2,1.50\n>A2,,,\n>A3,Latch,4,2.00\n>A4,Bolt,1,2\n>A5,Nut,3,0.10\n",
    "undated balances": "day,text,in,left\n"
    ",Opening balance,,10\n" + ">2024-01-15,Card,5,17\n" * 3 + ",Closing balance,,9\n",
    "a group with a comma": 'part,bin,n\n>Pin,a,2\n>Pin,b,3\nPin Total,,5\n>"Bolt, M8",a,7\n"Bolt, M8 Total",,7\n',
    "stars with their group": "id,name,n\n>100,A,10.00\n>100,A,20.00\n* 100,,30.00\n"
    ">200,B,1\n>200,B,2\n* 200,,3\n**,,33\n",
    "a firm named Total": "vendor,n\n>Shell,1\n>Esso,1\n>Total Wine,7\n>BP,3\n",
    "a word among numbers": "name,n\n>a,1\n>b,2\n>c,unclear\n",
    "categories that look like codes": "TYPE,N,X\n>A,5,x\n>A,6,y\n>T,7,\n",
    "words and no header": ">al,NY\n>bo,NY\n>cy,CA\n",
}
RULE = "-" * 30 + "\n"
SAP_PAGE = RULE + "|  |Material|Plant| Stock|Unit|\n|" + RULE[2:-1] + "|\n"
TEXTS = {
    "record types": "H,FUND,2024-05-02\n>I,501,Sale,USD,12.50\n>I,502,Sale,USD,7.50\nL,2,20.00\n",
    "sections": "SH,2024/05/02\nCH,Id,Day,Amount\n>SB,T1,2024/05/02,100\n>SB,T2,2024/05/02,200\n>SF,300,2\nRF,300,2\n",
    "codes of two fields": "Info,Header,Name,Value\n>Info,Data,Title,x\n"
    "Buys,Header,Stock,Qty\n>Buys,Data,A,5\nBuys,Total,,5\n",
    "control records round rows": "H,20240101\n" + ROWS + "T,2\n",
    "control records round a table": "HDR|20240101|X\nid|name|n\n>1|a|5\n>2|b|6\nTRL|2\n",
    "wide lines above": "Site,Lat,Lon,Zone,Edition\n>77,51.5,-0.1,0,v2\nYear,Day,Watts\n" + ">2024,5,300\n" * 9,
    "a figure in the header": "PART,NAME,  202405,\n>01A0,Hinge,\n>01B0,Latch,\n",
    "pages": "\nCODE|NAME \n----|-----\n>H1  |Hinge\n" * 2 + "\n2 rows selected.\n",
    "sqlcmd": "id,name,n\n--,----,-\n>1,a,NULL\n>2,b,5\n\n(2 rows affected)\n",
    "psql": " id | name\n----+-----\n>  1 | a\n>  2 | b\n(2 rows)\n",
    "mysql": "+----+------+\n| id | name |\n+----+------+\n>|  1 | a    |\n+----+------+\n1 row in set (0.00 sec)\n",
    "SQL*Plus": (
        "SQL> select\n\nDEPT ENAME   SAL\n---- ------ ----\n>  10 CLARK  2450\n>     KING   5000\n****        ----\n"
        "sum         7450\n\nDEPT ENAME   SAL\n---- ------ ----\n>  20 MÜLLER  800\n****        ----\n"
        "sum          800\n\n3 rows selected.\n\nSQL> spool off\n"
    ),
    "SAP": (
        f"02.05.2024  Stock  1\n{SAP_PAGE}>|  |M-01    |1000 | 5,250|PC  |\n>|  |M-01    |2000 | 7,50 |PC  |\n"
        f"|* |M-01    |     |12,750|PC  |\n{RULE}\n02.05.2024  Stock  2\n{SAP_PAGE}>|  |M-02    |1000 | 1,50 |KG  |\n"
        f"|* |M-02    |     | 1,50 |KG  |\n|**|        |     |12,750|PC  |\n|  |        |     | 1,50 |KG  |\n{RULE}"
    ),
}


@pytest.mark.parametrize(
    ("marked", "as_sheet"),
    [pytest.param(own, False, id=name) for name, own in (TABLES | TEXTS).items()]
    + [pytest.param(own, True, id=f"{name}, on a sheet") for name, own in TABLES.items()],
)
def test_the_rows_load_with_no_question_and_no_other_line_does(tmp_path, marked, as_sheet):
    added = Added(tmp_path, marked, as_sheet)
    assert added.status == 0, added.text
    assert added.lines(marked) == rows_of(marked)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (STOCK, "Part,Name,Bin,Pieces\n>Q7,Pin,C1,1\nQ7,,,1\n>Q8,,C2,250\n>Q8,Rod,C3,1\nQ8,,,251\n,,,252\n"),
        (GROUPS, GROUPS.replace("Acme", "Total Wine").replace("Bolt", "Cork").replace("11.00", "-1.5")),
        (TABLES["a group with a comma"], "part,bin,n\n>Total 75ml,,40\n>Colgate Total,b,2\n>Pin,a,1\nPin Total,,1\n"),
        (TABLES["labelled subtotals"], 'area,item,n\n>"N, E",a,1\n>"N, E",b,2\n"N, E Total",,3\n>S,c,4\n'),
        (
            GROUPS,
            GROUPS.replace("Bolt,", '"Loans, long",').replace('Total for "Loans, long"', '"Total for Loans, long"'),
        ),
        (GROUPS, GROUPS.replace(">,I2", ">1020,,,\n>,I2")),
        ("who,city,n\n>A,x,10\n>B,y,20\nTotal,,30\n", "who,city,n\n>Total Gas,,20\n>A,x,10\nTotal,,30\n"),
        (TEXTS["sqlcmd"], "id,name,n\n--,----,-\n>1,a,4\n\n(1 row affected)\n"),
        (TEXTS["record types"], "H,X,2024-06-01\n>I,7,Sale,USD,1.50\nL,1,1.50\n"),
        (TABLES["two tables of one shape"], TABLES["two tables of one shape"].replace(HEAD, HEAD + ROWS)),
    ],
)
def test_the_keys_suit_a_later_file(tmp_path, first, later):
    assert Added(tmp_path, first).lines(later) == rows_of(later)


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        (TEXTS["record types"], TEXTS["record types"].replace("L,2", "X,9\nL,3"), "line 4"),
        (TEXTS["record types"], TEXTS["record types"].replace("L,2", "L,3"), "gives 3 rows"),
        (TEXTS["record types"], TEXTS["record types"].replace("L,2,20.00\n", ""), "cut off"),
        (TEXTS["sections"], TEXTS["sections"].replace("Id,Day", "Day,Id"), "line 2"),
        (TEXTS["psql"], TEXTS["psql"].replace("| a\n", "| a+\n    | z\n"), "(2 rows)"),
        (TEXTS["SQL*Plus"], "DEPT ENAME   SAL\n---- ------ ----\nsums FORD   3000\n\n1 row selected.\n", '"sums"'),
        (TABLES["notes"], HEAD + ROWS + "ORA-03113: end-of-file\n", "line 4"),
        (GROUPS, GROUPS.replace("Total for Bolt,,,7.00\nTOTAL,,,18.00", "ORA-03113: end-of-file"), "line 8"),
    ],
)
def test_the_keys_swallow_no_line_of_a_kind_that_the_sample_lacks(tmp_path, first, later, cause):
    added = Added(tmp_path, first)
    assert cause in refusal(added.saved(later), **added.keys())


def test_a_record_of_an_unknown_type_is_a_bad_row_though_it_has_the_rows_shape(project):
    sample = project.drop("a.csv", content := TEXTS["record types"].replace(">", ""))
    project.configure()
    project.call("add", sample, "--name", "t")
    project.run()
    assert "no record of this type" in project.refuse("a2.csv", content.replace("I,502", "N,502"))


def test_a_heading_may_hold_the_separator(tmp_path):
    later = GROUPS.replace("Bolt,", '"A, B",').replace('Total for "A, B"', '"Total for A, B"')
    assert Added(tmp_path, GROUPS).read(later).rows[-1][-1] == "A, B"


def test_a_heading_or_a_parent_record_gives_the_rows_below_it_a_column(tmp_path):
    assert [row[-1] for row in Added(tmp_path, GROUPS).read(GROUPS).rows] == ["Acme", "Acme", "Bolt"]
    (other := tmp_path / "other").mkdir()
    meters = TABLES["padded record types"]
    assert [row[-1] for row in Added(other, meters).read(meters).rows] == ["44", "44"]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("11+|Shop+|x&|\r\n12+|Mill+|y&|\r\n", [(11, "Shop", "x"), (12, "Mill", "y")]),
        ('1|~|"a\nb|@|2|~|c|@|', [(1, '"a\nb'), (2, "c")]),
        ("1\tgood fit,\nsoft\t5\r\n2\tsmall\t2\r\n", [(1, "good fit,\nsoft", 5), (2, "small", 2)]),
        ("id name\n-- ----\n 1 NULL\n", [("1", None)]),
    ],
)
def test_the_terminators_and_nulls_of_database_tools_are_found(tmp_path, content, rows):
    assert Added(tmp_path, content).read(content).rows == rows


UNSURE = {
    "a total that is a category": "year,sex,n\n2020,M,100\n2020,F,250\n2020,Total,350\n"
    "2021,M,1\n2021,F,2\n2021,Total,3\n",
    "a name alone": "land,a,b\nAruba,,\nChad,1,2\nPeru,3,4\nOman,,\nTogo,5,6\n",
    "a long name alone": "land,a,b\nChad,1,2\nPeru,3,4\nTogo,5,6\nSaint Vincent and the Grenadines,,\n",
    "a gap and a small sum": "name,note,n\na,x,10\nb,y,20\nc,,30\n",
    "a firm named Total, with a gap": "vendor,city,n\nAcme,Leeds,10\nBeta,York,20\nTotal Gas,,7\n",
    "one short row": "a,b,c\nx,1,y\nx,1\nx,2,y\n",
    "a shifted row": "a,b,c\nx,1,y\nx,y\nx,2,y\n",
    "an error": HEAD + ROWS + "ORA-03113: end-of-file\n",
}


@pytest.mark.parametrize("marked", UNSURE.values(), ids=UNSURE)
def test_a_line_that_may_be_a_row_disables_the_feed(tmp_path, marked):
    added = Added(tmp_path, marked)
    assert added.status == 1
    assert not added.feed.enabled
    assert "# CHECK: " in added.text


@pytest.mark.parametrize(("answer", "count"), [("yes", 6), ("no", 4)])
def test_a_terminal_is_asked_instead(tmp_path, monkeypatch, answer, count):
    monkeypatch.setattr(add, "_ask", lambda question, choices: answer if answer in choices else None)
    added = Added(tmp_path, marked := UNSURE["a total that is a category"])
    assert added.status == 0, added.text
    assert len(added.lines(marked)) == count


def test_each_kind_is_shown_with_its_count_and_fate(tmp_path, capsys):
    Added(tmp_path, STOCK)
    shown = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "rows 4 loaded 2 P1,Hinge,A1,2" in shown
    assert "subtotals 2 left out by read.only 4 P1,,,5" in shown


def test_every_line_of_a_long_sample_is_counted(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sample, "_HEAD_CELLS", 0)
    marked = "area,item,n\n" + "".join(f">R{n},a,1.25\n>R{n},b,2.5\nR{n},,3.75\n" for n in range(900)) + ",,3375\n"
    assert Added(tmp_path, marked).lines(marked) == rows_of(marked)
    assert "subtotals 900" in " ".join(capsys.readouterr().out.split())


CELLS = st.sampled_from(["", "", "1", "2", "3", "2024-01-15", "a", "name", "Total", "H", "T", "*", "---", '"', "x y:"])


@settings(max_examples=150)
@given(st.lists(st.lists(CELLS, max_size=4).map(",".join), min_size=1, max_size=8).map("\n".join))
def test_any_text_is_added_or_refused(tmp_path_factory, content):
    try:
        added = Added(tmp_path_factory.mktemp("any"), content + "\n")
    except Refused as error:
        assert "unexpected fault" not in str(error)
    else:
        assert added.status == 1 or len(lines := added.lines(content + "\n")) == len(set(lines))
