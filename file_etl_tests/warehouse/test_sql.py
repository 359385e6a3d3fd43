"""Computed columns, conditions and lookups."""

from decimal import Decimal

import pytest

from file_etl.engine.loading.table_writer import JUDGED_FIRST
from file_etl.errors import Refused
from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}.csv"
TOWN = {"lookup": "towns.id", "match": {"name": "town"}}


@pytest.fixture
def towns(each):
    each.sql("create table towns (id integer primary key, name varchar(20), county varchar(9))")
    each.sql("insert into towns values (1, 'Leeds', 'West'), (2, 'York', 'North')")
    return each


def decimals(project, column):
    return [Decimal(str(value)) for (value,) in project.sql(f"select {column} from t order by _line")]


def test_a_column_is_computed_from_the_file_its_stamps_and_the_columns_above(each):
    columns = {
        "code": {"load": False},
        "n": "integer",
        "family": {"sql": "substring(code, 1, 2)"},
        "twice": {"type": "integer", "sql": "n * 2"},
        "more": {"type": "integer", "sql": f"twice + {each.length}(source) -- a comment"},
    }
    each.feed(columns=columns, stamp={"source": "name"})
    each.load("a.csv", "code,n\nAB1,3\nC,\n")
    assert each.rows("family, twice, more") == [("AB", 6, 11), ("C", None, None)]
    assert "code" not in each.columns()


def test_a_column_may_be_computed_from_the_files_column_of_its_name(each):
    each.feed(
        columns={"name": {"type": "text(2)", "sql": "upper(substring(name, 1, 2))"}, "source": {"sql": "'source'"}}
    )
    each.load("a.csv", "name\nbolt\n")
    each.load("b.csv", "name\nnut\n")
    assert each.rows("name, source") == [("BO", "source"), ("NU", "source")]
    assert each.differences() == []


def test_a_file_may_not_supply_a_computed_column(project):
    project.feed(columns={"total": {"sql": "n"}})
    assert "total is one that sql fills" in project.refuse("a.csv", "n,total\n1,2\n")


def test_a_column_that_is_not_stored_needs_no_sql(each):
    each.feed(columns={"secret": {"load": False, "required": True}}, max_rejects=1)
    each.load("a.csv", "secret,v\nx,1\n,2\n")
    assert each.columns() == ["v"]
    assert each.bad_rows() == {3: "line 3, secret: it is empty, and is required."}
    assert each.deliveries()[0].details.tables[0].preview == [["1"]]
    assert each.differences() == []


def test_a_number_is_rounded_half_away_from_zero(each):
    columns = {"v": "decimal(9,3)", "cents": {"type": "decimal(9,2)", "sql": "v"}, "n": {"type": "integer", "sql": "v"}}
    each.feed(columns=columns)
    each.load("a.csv", "v\n1.005\n-1.005\n2.5\n-0.5\n0.285\n")
    assert decimals(each, "cents") == list(map(Decimal, ["1.01", "-1.01", "2.5", "-0.5", "0.29"]))
    assert decimals(each, "n") == [1, -1, 3, -1, 0]


def test_a_whole_decimal_divides_as_a_decimal(each):
    each.feed(columns={"v": "decimal(9,2)", "half": {"type": "decimal(9,2)", "sql": "v / 2"}})
    each.load("a.csv", "v\n5.00\n")
    assert decimals(each, "half") == [Decimal("2.5")]


def test_a_computed_value_that_does_not_fit_is_a_bad_row_and_is_never_cut(each):
    columns = {"n": "integer", "short": {"type": "text(3)", "sql": "v"}, "small": {"type": "decimal(3,1)", "sql": "n"}}
    each.feed(columns=columns, max_rejects=2)
    each.load("a.csv", "v,n\nabc,99\nabcd,1\nab,100\n")
    assert each.values("short") == ["abc"]
    assert each.bad_rows() == {
        3: "line 3, short: the computed value does not fit text(3).",
        4: "line 4, small: the computed value does not fit decimal(3,1).",
    }


@pytest.mark.parametrize(
    ("kind_of", "value"), [("integer", "many"), ("decimal(5,2)", "1x"), ("float", "x"), ("date", "2023-02-30")]
)
def test_a_computed_value_of_another_kind_fails_the_file(each, kind_of, value):
    each.feed(columns={"typed": {"type": kind_of, "sql": "v"}})
    each.refuse("a.csv", f"v\n{value}\n")
    assert each.values("v") == []


def test_a_computed_column_has_the_type_that_its_table_gives_it(each):
    each.sql("create table t (n integer not null, total decimal(6,1), day date)")
    each.feed(columns={"n": {"required": True}, "total": {"sql": "n * 1.25"}, "day": {"sql": "'2024-01-31'"}})
    each.load("a.csv", "n\n1\n")
    assert decimals(each, "total") == [Decimal("1.3")]
    assert str(each.values("day")[0]) == "2024-01-31"


def test_sqlite_refuses_to_reckon_with_a_decimal_that_it_keeps_as_text(project):
    project.feed(columns={"wide": "decimal(20,2)"}, where="wide > 9")
    project.drop("a.csv", "wide\n10.00\n")
    with pytest.raises(Refused, match="more than 15 digits"):
        project.run()
    project.feed(columns={"wide": "decimal(20,2)"}, where="1 = 1")
    project.run()
    assert project.values("wide") == ["10.00"]


def test_percent_signs_and_colons_in_a_literal_are_text(each):
    each.feed(columns={"odd": {"sql": "'5% :rows %(x)s ?'"}}, where="v like 'a%'")
    each.load("a.csv", "v\nab\nba\n")
    assert each.rows("v, odd") == [("ab", "5% :rows %(x)s ?")]


def test_rows_are_left_out_or_rejected_before_they_can_raise_an_error(each):
    columns = {"n": "integer", "share": {"type": "integer", "sql": "100 / n"}}
    each.feed(columns=columns, where="n <> 0 or v = 'bad'", reject_when={"no quantity": "n = 0"}, max_rejects=1)
    each.load("a.csv", "n,v\n0,out\n0,bad\n,unknown\n4,good\n")
    assert each.rows("v, share") == [("good", 25)]
    assert each.bad_rows() == {3: "line 3: no quantity."}
    assert each.deliveries()[0].counts == {"inserted": 1, "updated": 0, "deleted": 0, "left out": 2, "rejected": 1}
    assert each.differences() == []


def test_where_splits_a_file_between_tables_that_need_different_values(each):
    tables = {
        "t": {"where": "kind = 'A'", "columns": {"a": {"required": True}, "b": {"load": False}}},
        "u": {"where": "kind = 'B'", "columns": {"b": {"required": True}, "a": {"load": False}}},
    }
    each.feed(tables=tables)
    each.load("a.csv", "kind,a,b\nA,1,\nB,,2\n")
    assert each.values("a") == ["1"]
    assert each.values("b", "u") == ["2"]


def test_an_error_in_the_sql_holds_the_feed_up_and_fails_no_file(each):
    each.feed(where="no_such_column = 1")
    each.drop("a.csv", "v\n1\n")
    with pytest.raises(Refused, match="no_such_column"):
        each.run()
    assert each.states() == ["archived"]
    each.feed(where="v = '1'")
    each.run()
    assert each.states() == ["loaded"]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_an_error_that_the_rows_cause_fails_that_file_alone(each):
    each.feed(columns={"n": "integer", "share": {"type": "integer", "sql": "100 / n"}})
    assert "ivision by" in each.refuse("a.csv", "n\n0\n")
    each.load("b.csv", "n\n5\n")
    assert each.values("share") == [20]


def test_a_file_that_comes_back_keeps_the_lines_that_its_load_kept(each):
    each.sql("create table wanted (v varchar(9))")
    each.sql("insert into wanted values ('a'), ('c')")
    keys = {"where": "v in (select wanted.v from wanted)", "reject_when": "v = 'c'", "max_rejects": 1}
    each.feed("drop/{date:%Y%m%d}.zip", mode="replace", **keys)
    each.load("20240101.zip", zipped({"1.csv": "v\na\nc\n", "2.csv": "v\nb\na\n"}))
    each.sql("update wanted set v = 'b'")
    each.load("20240102.zip", zipped({"1.csv": "v\nb\n"}))
    each.back_out("20240102.zip")
    assert each.rows("v, _line") == [("a", 2), ("a", 3)]
    assert list(each.bad_rows()) == [3]
    assert each.differences() == []


def test_verify_compares_what_the_file_gave_and_says_what_it_leaves_out(each):
    each.feed(mode="merge", key="k", columns={"k": {"sql": "upper(code)"}})
    each.load("a.csv", "code,v\na,1\n")
    each.load("b.csv", "code,v\nA,2\n")
    assert each.rows("k, v") == [("A", "2")]
    assert "not compared, being computed at the load: k" in each.cli("verify").stdout
    each.sql("update t set v = 'x'")
    assert "differs on 1 line" in each.differences()[0]


def test_rows_get_their_identities_in_the_order_of_the_file(towns):
    towns.sql(f"create table t (id {towns.identity_column}, town varchar(20), town_id integer)")
    towns.feed(columns={"town_id": TOWN})
    towns.load("a.csv", "town\n" + "York\nLeeds\n" * 50)
    assert towns.sql("select count(*) from t where _line <> id + 1") == [(0,)]


# Lookups


def test_a_row_that_a_lookup_cannot_find_is_a_bad_row(towns):
    towns.feed(columns={"town_id": TOWN}, max_rejects=2)
    towns.load("a.csv", "town,v\nYork,1\nHull,2\n,4\n")
    assert towns.rows("town, town_id") == [("York", 2)]
    assert towns.bad_rows() == {
        3: 'line 3, town_id: towns has no row with name "Hull".',
        4: "line 4, town_id: towns has no row with name empty.",
    }


@pytest.mark.parametrize(("given", "value"), [(-1, -1), (None, None)])
def test_else_gives_a_value_or_null(towns, given, value):
    towns.sql("insert into towns values (3, null, null)")
    towns.feed(columns={"town_id": {**TOWN, "else": given}})
    towns.load("a.csv", "town,v\nYork,1\nHull,2\n,4\n")
    assert towns.rows("v, town_id") == [("1", 2), ("2", value), ("4", value)]


def test_an_else_that_does_not_fit_holds_the_feed_up(towns):
    towns.feed(columns={"town_id": {**TOWN, "else": "unknown"}})
    towns.drop("a.csv", "town\nHull\n")
    with pytest.raises(Refused, match="does not fit integer"):
        towns.run()


@pytest.mark.parametrize("constraint", ["", "unique"])
def test_a_large_file_loads_whole_or_fails_at_its_bad_line(each, constraint):
    each.sql(f"create table towns (id integer, name varchar(20) {constraint})")
    each.sql("insert into towns values (1, 'Leeds'), (2, 'York')")
    each.feed(columns={"town_id": TOWN, "loud": {"sql": "upper(town)"}})
    content = "town\n" + "York\n" * JUDGED_FIRST + "Leeds\n" * 5
    assert f"line {JUDGED_FIRST + 7}, town_id" in each.refuse("a.csv", content + "Hull\n")
    each.load("b.csv", content)
    assert each.sql("select loud, town_id, count(*) from t group by loud, town_id order by 2") == [
        ("LEEDS", 1, 5),
        ("YORK", 2, JUDGED_FIRST),
    ]
    assert each.deliveries()[1].details.tables[0].preview == [["York", "2", "YORK"]] * 5
    assert each.differences() == []


def test_only_different_answers_to_a_question_that_is_asked_fail_the_file(towns):
    towns.sql("insert into towns values (3, 'York', 'North')")
    towns.feed(columns={"county": {**TOWN, "lookup": "towns.county"}})
    towns.load("a.csv", "town\nYork\n")
    assert towns.values("county") == ["North"]
    towns.feed(columns={"town_id": TOWN}, where="v <> 'out'", missing_columns="allow")
    towns.load("b.csv", "town,v\nLeeds,in\nYork,out\n")
    assert 'line 3, town_id: towns has several rows with name "York"' in towns.refuse(
        "c.csv", "town,v\nLeeds,1\nYork,2\n"
    )


def test_a_lookup_by_a_query_and_by_a_computed_column(towns):
    query = "select id, name, county from towns where name not like '%:x' and county = 'North';"
    columns = {
        "town": {"sql": "substring(place, 3, 99)", "load": False},
        "id": {"lookup": {"query": query, "column": "id"}, "match": {"name": "town"}, "else": 0},
        "county": {"lookup": "towns.county", "match": {"id": "id"}, "else": "none"},
    }
    towns.feed(columns=columns)
    towns.load("a.csv", "place\n1-York\n2-Leeds\n")
    assert towns.rows("place, id, county") == [("1-York", 2, "North"), ("2-Leeds", 0, "none")]


def test_text_finds_a_number_only_as_that_is_written(towns):
    towns.feed(columns={"name": {"lookup": "towns.name", "match": {"id": "code"}, "else": None}})
    towns.load("a.csv", "code\n1\n1x\n")
    assert towns.rows("code, name") == [("1", "Leeds"), ("1x", None)]


def test_a_lookup_may_replace_the_column_that_it_matches(towns):
    towns.feed(columns={"town": TOWN}, max_rejects=1)
    towns.load("a.csv", "town\nYork\nHull\n")
    assert towns.values("town") == [2]
    assert "Hull" in towns.bad_rows()[3]


def test_a_row_that_is_left_out_is_never_bad_for_a_lookup(towns):
    towns.feed(columns={"town_id": TOWN}, where="town_id is not null")
    towns.load("a.csv", "town\nYork\nHull\n")
    assert towns.values("town_id") == [2]


def test_a_file_that_comes_back_is_looked_up_afresh_or_refused(towns):
    towns.feed(DATED, mode="replace", columns={"town_id": TOWN})
    towns.load("20240101.csv", "town\nYork\n")
    towns.load("20240102.csv", "town\nLeeds\n")
    towns.sql("delete from towns where id = 2")
    for dry_run in True, False:
        with pytest.raises(Refused, match=r'no row with name "York".*--force'):
            towns.back_out("20240102.csv", dry_run=dry_run)
    towns.sql("insert into towns values (7, 'York', null)")
    towns.back_out("20240102.csv")
    assert towns.values("town_id") == [7]


def test_a_lookup_as_of_now_sees_the_current_versions(each):
    dimension = {"files": "drop/d{date:%Y%m%d}.csv", "mode": "history", "key": "k"}
    facts = {"files": "drop/t*.csv", "columns": {"v": {"lookup": "d.v", "match": {"k": "k"}, "as_of": "now"}}}
    each.configure(feeds={"d": dimension, "t": facts})
    each.drop("d20240101.csv", "k,v\n1,old\n")
    each.drop("d20240102.csv", "k,v\n1,new\n")
    each.drop("t.csv", "k\n1\n")
    assert each.run_all() == []
    assert each.values("v") == ["new"]


@pytest.mark.parametrize("kind", ["mariadb"])
@pytest.mark.parametrize("collation", ["utf8mb4_unicode_ci", "latin1_swedish_ci"])
def test_a_lookup_compares_as_the_references_column_does(each, collation):
    each.sql(f"create table towns (id integer, name varchar(20) collate {collation} unique)")
    each.sql("insert into towns values (1, 'Köln')")
    each.feed(columns={"town_id": {**TOWN, "else": 0}})
    each.load("a.csv", "town\nKÖLN\nKöln\n東京\n")
    assert each.values("town_id") == [0, 1, 1]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_looked_up_column_has_the_references_own_type(each):
    each.sql("create table towns (id uuid default gen_random_uuid(), name text)")
    each.sql("insert into towns (name) values ('York')")
    each.feed(columns={"town_id": {**TOWN, "else": "00000000-0000-0000-0000-000000000000"}})
    each.load("a.csv", "town\nYork\nHull\n")
    assert each.sql("select count(*) from t join towns on towns.id = t.town_id") == [(1,)]


def test_a_lookup_in_what_does_not_exist_holds_the_feed_up(towns):
    towns.drop("a.csv", "town\nYork\n")
    for lookup, said in ("twons.id", "twons"), ("towns.idd", "Did you mean id"):
        towns.feed(columns={"town_id": {**TOWN, "lookup": lookup}})
        with pytest.raises(Refused, match=said):
            towns.run()
    assert towns.states() == ["archived"]
