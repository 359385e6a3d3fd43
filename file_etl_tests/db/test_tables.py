"""Rows into new and existing tables, on every database."""

import datetime as dt
import getpass
from decimal import Decimal

import pytest
import sqlalchemy as sa

from file_etl.commands.reload import reload_failed
from file_etl.db.mysql.dialect import MySqlDialect
from file_etl.errors import Refused
from file_etl_tests.support.logins import limited_login
from file_etl_tests.support.project import zipped

EVERY_TYPE = {
    "i": "integer",
    "d": "decimal(12,3)",
    "f": "float",
    "b": "boolean",
    "day": "date",
    "clock": "time",
    "at_": "timestamp",
    "instant": "timestamptz",
    "short": "text(3)",
    "long_": "text",
}


@pytest.mark.parametrize("wide", [False, True], ids=["narrow", "with a wide decimal"])
def test_every_type_arrives_as_written(each, wide):
    """A wide decimal takes PostgreSQL from binary COPY to text."""
    each.feed(columns=EVERY_TYPE | {"w": "decimal(38,10)" if wide else "decimal(4,4)"})
    w, text = "-1234567890123456789012345678.0000000001" if wide else "-0.0001", "a\\N\t'%s :x\r\n😀\\"
    times = "1899-12-31,23:59:59.000001,9999-12-31 01:02:03.5,2024-01-01T00:30+01:00"
    row = f'-9223372036854775808,-100000.001,0.1,no,{times},äöü,"{text}",{w}'
    each.load("a.csv", f"{','.join(EVERY_TYPE)},w\n{row}\n1,,,,,,,,,,\n")
    table = sa.Table("t", sa.MetaData(), autoload_with=each.engine)
    with each.engine.connect() as connection:
        full, empty = connection.execute(table.select().order_by(table.c._line))
    instant = full.instant.astimezone(dt.UTC).replace(tzinfo=None) if full.instant.tzinfo else full.instant
    assert (full.i, full.d, float(full.f), full.b, Decimal(full.w)) == (
        -(2**63),
        Decimal("-100000.001"),
        0.1,
        False,
        Decimal(w),
    )
    assert (full.day, full.clock, full.at_) == (
        dt.date(1899, 12, 31),
        dt.time(23, 59, 59, 1),
        dt.datetime(9999, 12, 31, 1, 2, 3, 500000),
    )
    assert (instant, full.short, full.long_) == (dt.datetime(2023, 12, 31, 23, 30), "äöü", text)
    assert tuple(empty)[1:11] == (None,) * 10
    each.load("b.csv", f"{','.join(EVERY_TYPE)},w\n2,0,0,1,2024-01-01,00:00,2024-01-01,2024-01-01T00:00Z,x,y,0\n")
    assert each.differences() == []


def test_an_existing_table_keeps_its_identity_defaults_and_limits(each):
    each.sql(
        f"create table t (id {each.identity_column}, FruitName varchar(5) not null, n smallint, "
        "origin varchar(9) default 'here')"
    )
    each.sql("insert into t (FruitName) values ('hand')")
    each.feed(columns={"fruit_name": "text"})
    each.load("a.csv", "Fruit Name,n\npear,7\n")
    assert each.rows("id, FruitName, n, origin, _line") == [(1, "hand", None, "here", None), (2, "pear", 7, "here", 2)]
    assert "too long" in each.refuse("b.csv", "fruit_name,n\nbanana,1\n")
    assert "NOT NULL" in each.refuse("c.csv", "fruit_name,n\n,1\n")
    assert "new_columns" in each.refuse("d.csv", "fruit_name,n,colour\nfig,1,red\n")
    if each.dialect != "sqlite":
        assert "range" in each.refuse("e.csv", "fruit_name,n\nfig,40000\n")
    assert each.differences() == []


def test_a_row_that_the_database_refuses_fails_its_file_alone(each):
    each.sql("create table t (id integer primary key, n integer check (n < 10))")
    each.feed()
    for name, rows in ("a", "1,1"), ("b", "2,1\n1,1"), ("c", "3,1\n4,99"), ("d", "5,1"):
        each.drop(f"{name}.csv", f"id,n\n{rows}\n")
    each.run()
    assert (each.states(), each.values("id")) == (["loaded", "failed", "failed", "loaded"], [1, 5])


def test_a_column_that_would_round_refuses_the_value(each):
    column, value = {
        "sqlite": ("numeric(20,2)", "12345678901234567.89"),
        "mysql": ("datetime", "2024-01-01 00:00:00.5"),
        "postgresql": ("timestamp(0)", "2024-01-01 00:00:00.5"),
        "mssql": ("datetime", "2024-01-01 00:00:00.001"),
    }[each.dialect]
    each.sql(f"create table t (v {column})")
    each.feed()
    assert "line 2, v" in each.refuse("a.csv", f"v\n{value}\n")


@pytest.mark.parametrize(
    ("kind", "column", "good", "bent"),
    [
        ("postgres", "cents", "1.25", "1.239"),
        ("mariadb", "enum('5', '10', '1')", "10", "2"),
        ("mariadb", "set('a', 'b')", "a,b", "3"),
        ("sqlite", "uuid", "1234e5-ab", "1234e5"),
    ],
)
def test_a_databases_own_types_bend_nothing(each, column, good, bent):
    if column == "cents":
        each.sql("create domain cents as numeric(10,2)")
    each.sql(f"create table t (v {column})")
    each.feed()
    each.load("a.csv", f'v\n"{good}"\n')
    assert "line 2, v" in each.refuse("b.csv", f"v\n{bent}\n")
    assert ([str(value) for value in each.values("v")], each.differences()) == ([good], [])


def test_a_strict_sqlite_table_is_loaded_and_a_view_is_refused(project):
    project.sql("create table t (n integer) strict")
    project.sql("create view seen as select n from t")
    project.configure(feeds={"t": {"files": "drop/a*"}, "seen": {"files": "drop/b*"}})
    project.load("a.csv", "n\n1\n")
    project.drop("b.csv", "n\n2\n")
    with pytest.raises(Refused, match="is a view"):
        project.run("seen")
    assert (project.values("n"), project.differences()) == ([1], [])


def test_a_bad_file_leaves_no_table_and_no_column(each):
    each.feed()
    each.refuse("a.csv", "junk,more\n1,2\n3\n")
    assert not sa.inspect(each.engine).has_table("t")
    each.load("b.csv", "a\n1\n")
    each.refuse("c.csv", "a,junk\n1,2\n3\n")
    assert each.columns() == ["a"]


def test_columns_come_and_go_only_as_configured(each):
    each.feed()
    each.load("1.csv", "a,b\n1,1\n")
    each.load("2.csv", "B,A,c\n2,2,2\n")
    assert "missing_columns" in each.refuse("3.csv", "a,b\n3,3\n")
    assert each.reload("1.csv").messages == []
    each.feed(missing_columns="allow")
    assert "from" in each.refuse("4.csv", "a,b,see\n4,4,4\n")
    each.feed(missing_columns="allow", columns={"c": {"type": "text", "from": "see"}})
    each.do(reload_failed)
    assert each.rows("a, c") == [("1", None), ("2", "2"), ("3", None), ("4", "4")]
    assert each.differences() == []


def test_a_column_of_a_backed_out_file_is_not_expected_of_the_next(project):
    project.feed()
    project.load("1.csv", "a\n1\n")
    project.load("2.csv", "a,b\n2,2\n")
    project.back_out("2.csv")
    project.load("3.csv", "a\n3\n")
    assert project.values("a") == ["1", "3"]


def test_headers_that_fold_alike_keep_their_columns_in_any_order(project):
    project.feed()
    project.load("1.csv", "Net %,Net €\n1,10\n")
    project.load("2.csv", "Net €,Net %\n20,2\n")
    assert project.rows("net, net_2") == [("1", "10"), ("2", "20")]


def test_stamps_are_filled_from_the_file(each):
    stamps = ["name", "path", "member", "date", "size", "modified", "owner", "loaded_at", "run_id"]
    each.feed("drop/{date:%Y%m%d}.zip", stamp={f"s_{stamp}": stamp for stamp in stamps})
    content = zipped({"x/a.csv": "v\n1\n"})
    each.load("20240304.zip", content)
    [(name, path, member, day, size, owner, same)] = each.rows(
        "s_name, s_path, s_member, s_date, s_size, s_owner, case when s_loaded_at = _loaded_at then 1 end"
    )
    assert (name, path, member, str(day), size, same) == (
        "20240304.zip",
        (each.root / "drop/20240304.zip").as_posix(),
        "x/a.csv",
        "2024-03-04",
        len(content),
        1,
    )
    assert owner.endswith(getpass.getuser())
    assert each.differences() == []


def test_names_stay_text_in_sql(each):
    each.feed(table="Order Lines%s", columns={'se\'lect "%" :x?': "text"}, mode="merge", key='se\'lect "%" :x?')
    each.load("'; drop table t --%.csv", "select x\n1\n")
    each.load("b.csv", "select x\n1\n")
    each.back_out("b.csv")
    table = sa.Table("Order Lines%s", sa.MetaData(), autoload_with=each.engine)
    with each.engine.connect() as connection:
        assert connection.scalars(sa.select(table.c._file_name)).all() == ["'; drop table t --%.csv"]
    assert (each.states(), each.differences()) == (["loaded", "backed_out"], [])


def test_bad_rows_are_kept_until_their_file_is_backed_out(each):
    each.feed(columns={"n": "integer"}, max_rejects=1)
    each.load("a.csv", "n\n1\nx\n")
    each.reload("a.csv")
    assert each.rows("file_name, line, column_name, text", "file_etl_rejects") == [("a.csv", 3, "n", "x")]
    each.back_out("a.csv")
    assert each.rows("line", "file_etl_rejects") == []


def test_record_types_fill_several_tables_or_none(each):
    def table(kind):
        return {"read": {"only": kind}, "columns": {"n": {"type": "integer", "at": "2-3"}}}

    each.feed(tables={"heads": table("H"), "items": table("I")})
    each.load("a.dat", "H01\nI02\nI03\n")
    assert "items" in each.refuse("b.dat", "H04\nIxx\n")
    assert (each.values("n", "heads"), each.values("n", "items")) == ([1], [2, 3])


def test_rows_of_another_ledger_are_not_taken_for_ours(project):
    project.sql("create table t (v text, _file_id integer)")
    project.sql("insert into t values ('old', 1)")
    project.feed()
    project.drop("a.csv", "v\nnew\n")
    with pytest.raises(Refused, match="another feed or ledger"):
        project.run()
    assert project.names("drop") == ["a.csv"]


def test_a_newer_ledger_is_refused(project):
    project.feed()
    project.run()
    project.sql("update file_etl_version set format = 99")
    with pytest.raises(Refused, match="format 99"):
        project.run()


DERIVE = """
import pandas as pd

def derive(frame):
    frame = frame[frame["id"] != 0].merge(pd.DataFrame({"code": ["a", "b"], "Long Name": ["Ant", "Bee"]}), on="code")
    return frame.assign(twice=frame["amount"] * 2, next_id=frame["id"] + 1).drop(columns="code").iloc[::-1]

def broken(frame):
    return frame["nothing"]

def loses_lines(frame):
    return frame[["id"]].reset_index(drop=True)
"""


def test_a_transform_keeps_types_and_lineage(each):
    (each.root / "derive.py").write_text(DERIVE)
    columns = {"id": "integer", "code": "text", "amount": "decimal(8,2)"}
    each.feed(columns=columns, transform="derive:derive")
    each.load("a.csv", "id,code,amount\n0,a,1\n9007199254740993,b,0.10\n5,a,\n")
    each.load("empty.csv", "id,code,amount\n")
    rows = each.rows("_line, next_id, long_name, twice")
    assert [(*row[:3], row[3] and Decimal(str(row[3]))) for row in rows] == [
        (3, 9007199254740994, "Bee", Decimal("0.2")),
        (4, 6, "Ant", None),
    ]
    assert each.differences() == []
    each.feed(columns=columns, transform="derive:broken")
    assert 'derive.py line 9: return frame["nothing"]' in each.refuse("b.csv", "id,code,amount\n1,a,1\n")
    each.feed(columns=columns, transform="derive:loses_lines")
    assert "_line" in each.refuse("c.csv", "id,code,amount\n2,a,1\n")


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_table_with_row_level_security_loads_by_its_policy(each):
    each.sql("create table t (n integer); alter table t enable row level security")
    each.sql("create policy own on t using (n < 10)")
    each.feed()
    each.run_script(each.call("ddl"))
    with limited_login(each):
        each.feed()
        each.load("a.csv", "n\n1\n2\n")
        assert each.differences() == []
        assert "row-level security" in each.refuse("b.csv", "n\n3\n11\n")
    assert each.values("n") == [1, 2]


@pytest.mark.parametrize("kind", ["postgres"])
def test_no_number_in_an_array_is_rounded(each):
    each.sql("create table t (prices numeric(5,2)[])")
    each.feed(max_rejects=2)
    each.load("a.csv", 'prices\n"{1.25,2.500}"\n"{1,2.505}"\n{1e-3}\n')
    assert each.values("prices::text") == ["{1.25,2.50}"]


@pytest.mark.parametrize("kind", ["mariadb"])
def test_where_each_table_must_have_a_primary_key_ours_get_one_that_nobody_sees(each, monkeypatch):
    monkeypatch.setattr(MySqlDialect, "_requires_keys", True)  # a setting of the whole server, which other tests share
    each.feed(mode="merge", key="k", columns={"v": {"sql": "upper(v)"}})
    each.load("a.csv", "k,v\n1,a\n")
    each.load("b.csv", "k,v\n1,b\n")
    each.back_out("b.csv")
    assert each.rows("*")[0][:2] == ("1", "A")
    inspector = sa.inspect(each.engine)
    assert all(inspector.get_pk_constraint(name)["constrained_columns"] for name in inspector.get_table_names())
