"""Bad rows: those that the database refuses, their whole records, and `file-etl rejects`."""

import csv
import io
import json

import pytest

from file_etl_tests.support.project import zipped

MODES = {
    "append": {},
    "replace": {"mode": "replace"},
    "merge": {"mode": "merge", "key": "k"},
    "full": {"mode": "merge", "key": "k", "full": True},
    "history": {"mode": "history", "key": "k"},
}


def sent_back(project, file, **options):
    return list(csv.DictReader(io.StringIO(project.cli("rejects", "t", file, **options).stdout)))


@pytest.fixture
def strict(each):
    each.sql("create table towns (id integer primary key)")
    each.sql("insert into towns values (1)")
    each.sql(
        "create table t (k integer, code varchar(9) unique, n integer check (n > 0), town integer, "
        "foreign key (town) references towns (id))"
    )
    return each


@pytest.mark.parametrize("mode", MODES)
def test_a_row_that_the_database_refuses_is_a_bad_row(strict, mode):
    strict.feed(max_rejects=3, **MODES[mode])
    strict.load("a.csv", 'k,code,n,town\n1,"a\nb",1,1\n2,b,-5,1\n3,c,1,7\n4,"a\nb",1,\n5,e,1,\n')
    assert strict.values("k") == [1, 5]
    assert list(strict.bad_rows()) == [4, 5, 6]
    assert strict.bad_rows()[5] == 'line 5, town: towns has no row with id "7".'
    assert strict.differences() == []
    strict.reload("a.csv")
    assert list(strict.bad_rows()) == [4, 5, 6]


def test_a_refused_row_fails_its_file_with_its_true_line(strict):
    strict.feed()
    reason = strict.refuse("a.csv", "k,code,n,town\n1,a,1,1\n2,b,-5,1\n3,c,-6,1\n")
    assert reason.startswith("a.csv line 3: the database refused it")
    assert "line 2" not in reason
    assert [row["n"] for row in sent_back(strict, "a.csv")] == ["-5", "-6"]
    assert strict.columns() == ["k", "code", "n", "town"]
    assert strict.values("k") == []


def test_a_file_that_comes_back_leaves_out_the_rows_that_were_refused(strict):
    strict.feed(mode="replace", max_rejects=1)
    strict.load("a.csv", "k,code,n,town\n1,a,1,7\n2,b,1,1\n")
    strict.load("b.csv", "k,code,n,town\n3,a,1,1\n")
    strict.sql("insert into towns values (7)")
    strict.back_out("b.csv")
    assert strict.values("k") == [2]
    assert list(strict.bad_rows()) == [2]


def test_a_rejected_parent_is_named_as_the_cause_of_its_childrens_errors(each):
    each.sql("create table orders (id integer primary key, day date)")
    each.sql("create table t (n integer, order_id integer, foreign key (order_id) references orders (id))")
    each.feed(tables={"orders": {"member": "o.csv", "max_rejects": 1}, "t": {"member": "l.csv"}})
    reason = each.refuse(
        "a.zip", zipped({"o.csv": "id,day\n1,2024-01-01\n02,never\n", "l.csv": "n,order_id\n1,1\n2,2\n"})
    )
    assert 'line 3, order_id: orders has no row with id "2". That row was rejected: a.zip line 3, day' in reason


def test_a_row_whose_parent_in_the_same_table_is_rejected_is_rejected_too(each):
    each.sql(
        "create table t (id integer primary key, n integer check (n > 0), boss integer, "
        "foreign key (boss) references t (id))"
    )
    each.feed(max_rejects=2)
    each.load("a.csv", "id,n,boss\n1,1,\n2,0,1\n3,1,2\n4,1,1\n")
    assert each.values("id") == [1, 4]
    assert "That row was rejected: line 3" in each.bad_rows()[4]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_value_that_only_the_server_can_parse_is_a_bad_row(each):
    each.sql("create table t (id uuid, n integer)")
    each.feed(max_rejects=1)
    each.load("a.csv", "id,n\n00000000-0000-0000-0000-000000000001,1\nnone,2\n")
    assert each.values("n") == [1]
    assert "uuid" in each.bad_rows()[3]
    assert each.differences() == []


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_value_takes_the_default_of_a_not_null_column(each, mode):
    each.sql("create table t (k integer, v varchar(9) not null default 'new', w varchar(9) default 'x')")
    each.feed(**MODES[mode])
    each.load("a.csv", "k,v,w\n1,,\n2,old,y\n")
    assert each.rows("k, v, w") == [(1, "new", None), (2, "old", "y")]
    assert each.differences() == []


def test_max_rejects_may_be_a_share_of_the_records(project):
    project.feed(columns={"n": "integer"}, max_rejects="2%")
    project.load("a.csv", "n\nx\nx\n" + "1\n" * 98)
    assert "1 bad row, 2% of 99," in project.refuse("b.csv", "n\nx\nx\n" + "2\n" * 97)


def test_the_ledger_keeps_each_bad_record_whole(project):
    project.feed(columns={"n": "integer", "k": {"required": True}}, reject_when="n = 13", max_rejects=9)
    project.load("a.csv", 'k,n,note\na,x,"one, two"\n,1,b\nc,013,d\ne,1,f,g\n')
    assert {line: json.loads(record) for line, record in project.rows("line, record", "file_etl_rejects")} == {
        2: {"k": "a", "n": "x", "note": "one, two"},
        3: {"k": "", "n": "1", "note": "b"},
        4: {"k": "c", "n": "013", "note": "d"},
        5: {"k": "e", "n": "1", "note": "f", "field 4": "g"},
    }


def test_a_json_record_that_cannot_be_split_is_kept_as_it_was_written(project):
    project.feed(read={"records": "."}, max_rejects=1)
    project.load("a.json", '[{"a": 1}, {"a": 2, "a": 3}]')
    assert [row["text"] for row in sent_back(project, "a.json")] == ['{"a": 2, "a": 3}']


@pytest.mark.parametrize("max_rejects", [0, 9])
def test_rejects_prints_what_is_safe_to_open_and_leaves_numbers_alone(project, max_rejects):
    project.feed(columns={"n": "integer"}, reject_when="n < 0", max_rejects=max_rejects)
    project.drop("a.csv", 'N,Free Text,line\n-5,=1+1,a\n1,fine,b\nx,-2+3,c\n-1,"-1,234.50",@d\n')
    project.run()
    rows = sent_back(project, "a.csv")
    assert [(row["N"], row["Free Text"], row["line"], row["_line"]) for row in rows] == [
        ("-5", "'=1+1", "a", "2"),
        ("x", "'-2+3", "c", "4"),
        ("-1", "-1,234.50", "'@d", "5"),
    ]
    assert rows[1]["reason"] == 'n: "x" is not an integer.'


def test_rejects_says_what_else_is_wrong_with_a_file(project):
    project.feed(columns={"n": "integer"})
    project.refuse("a.csv", "")
    assert "it is empty" in project.cli("rejects", "t", "a.csv", exits=1).stderr


def test_a_trigger_s_refusals_come_from_the_ledger_and_the_list_says_that_it_may_lack_some(project):
    project.sql("create table t (n integer)")
    project.sql("create trigger big before insert on t when new.n > 9 begin select raise(abort, 'too big'); end")
    project.feed()
    project.refuse("a.csv", "n\n1\n10\n11\n")
    before = project.snapshot()
    said = project.call("rejects", "t", "a.csv")
    assert "10,3,the database refused it: too big." in said
    assert "This list may be incomplete." in said
    assert project.snapshot() == before


@pytest.mark.parametrize("mode", MODES)
def test_many_refused_rows_are_the_same_ones_as_when_each_is_tried(strict, mode):
    strict.feed(max_rejects=500, **MODES[mode])
    strict.load("a.csv", "k,code,n,town\n1,a,1,1\n2,b,-5,1\n3,b,1,1\n4,a,1,\n5,,1,\n6,,1,\n")
    takes_one_null = strict.dialect == "mssql"  # in a UNIQUE column
    assert strict.values("k") == ([1, 3, 5] if takes_one_null else [1, 3, 5, 6])
    assert list(strict.bad_rows()) == ([3, 5, 7] if takes_one_null else [3, 5])


def test_a_repeat_of_a_row_that_is_itself_refused_is_loaded(each):
    each.sql("create table t (a integer unique, b integer unique)")
    each.feed(max_rejects=500)
    each.load("a.csv", "a,b\n1,1\n2,1\n2,2\n3,2\n3,3\n")
    assert each.sql("select a, b from t order by a") == [(1, 1), (2, 2), (3, 3)]


def test_a_unique_value_that_the_same_file_frees_is_not_taken_for_refused(strict):
    strict.feed(mode="merge", key="k", max_rejects=500)
    strict.load("a.csv", "k,code,n\n1,a,1\n2,b,1\n")
    strict.load("b.csv", "k,code,n\n1,c,1\n3,a,1\n4,b,1\n")
    assert strict.sql("select k, code from t order by k") == [(1, "c"), (2, "b"), (3, "a")]
