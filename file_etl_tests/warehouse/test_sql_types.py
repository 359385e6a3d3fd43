"""SQL never takes text for a number or a date, makes no value of nonsense, and keeps its variables to itself."""

import re

import pytest

from file_etl.config.columns import ColumnType
from file_etl.db.sqlite import guards
from file_etl.errors import FileEtlError, Refused
from file_etl.warehouse.sql.typecheck import Typecheck

KINDS = {"t": "text", "u": "text", "n": "integer", "d": "date", "ts": "timestamp", "sku": "text"}
TABLES = {"prices": {"sku": "text", "id": "integer", "since": "date"}}


def problem(sql, dialect="sqlite", undeclared=()):
    def typed(kinds):
        return {name: ColumnType(kind) for name, kind in kinds.items()}

    check = Typecheck(dialect, typed(KINDS), lambda table: typed(TABLES[table]), undeclared=undeclared)
    return check.problem(sql, is_condition=True)


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql", "tsql"])
@pytest.mark.parametrize(
    "sql",
    [
        "t > 100", "100 <= t", "t = 1", "t in (1, 2)", "t between 1 and 2", "t > n", "t >= d", "t = d", "n * t > 1",
        "-t < 0", "abs(t) > 1", "round(t, 2) > 1", "t > '100'", "t >= '2024-02-01'", "t between '01/02/2024' and u",
        "t > current_timestamp", "coalesce(t, 0) > 1", "trim(t) > 1", "replace(t, ',', '') * 2 > 1",
        "nullif(t, '') > 1",
        "case when n > 0 then t else u end > 5", "case t when 1 then 1 end = 1", "source.t > 100", "T > 100",
        "t > (select max(p.id) from prices p)", "t in (select p.id from prices p)", "substring(u, t, 1) = 'a'",
        "exists (select 1 from prices p where p.since <= source.t)", "exists (select 1 from prices where id > t)",
    ],
)  # fmt: skip
def test_text_is_not_taken_for_a_number_or_a_date(sql, dialect):
    assert problem(sql, dialect).lower().startswith("t is text")


@pytest.mark.parametrize("sql", ["t", "not t", "t and n > 1", "t = true", "t is true", "case when t then 1 end = 1"])
def test_text_is_not_taken_for_a_truth_value(sql):
    assert problem(sql).startswith("t is text")


@pytest.mark.parametrize("dialect", ["sqlite", "postgres", "mysql", "tsql"])
@pytest.mark.parametrize(
    "sql",
    [
        "t = '100'", "t in ('1', '2')", "t > 'M'", "t > u", "t like '1%'", "t is null", "n > 100", "n * 2 > n",
        "d >= '2024-02-01'", "cast(t as decimal(8,2)) > 100", "cast(t as varchar(9)) >= '10000'",
        "upper(t) <> upper(u)",
        "case when t = 'a' then 1 else 2 end * n > 1", "coalesce(t, '') <> ''", "(select count(*) from prices) > n",
        "exists (select 1 from prices p where p.sku = source.sku and p.since <= d)",
        "source.sku in (select p.sku from prices p)", "sku = 'a'",
    ],
)  # fmt: skip
def test_sound_sql_passes(sql, dialect):
    assert problem(sql, dialect) is None


@pytest.mark.parametrize(("sql", "dialect"), [("length(t) > 3", "sqlite"), ("t + u + 'x' = 'abx'", "tsql")])
def test_a_function_of_text_has_its_own_type(sql, dialect):
    assert problem(sql, dialect) is None


@pytest.mark.parametrize("sql", ["t > u", "max(t, u) = 'a'", "t >= (select max(p.sku) from prices p)"])
def test_an_undeclared_column_is_not_put_in_order_with_another(sql):
    assert "letter by letter" in problem(sql, undeclared=["t"])
    assert problem(sql) is None


@pytest.mark.parametrize("sql", ["n in (select p.sku from prices p)", "(select max(p.sku) from prices p) * 2 > 1"])
def test_another_table_s_text_is_not_taken_for_a_number(sql):
    assert problem(sql, "mysql").endswith("Cast it")


@pytest.mark.parametrize(
    "sql",
    [
        "ts >= '2024-01-05T09:00:00'", "ts = '2024-01-05 10:00'", "ts <= '2024-01-05'", "'2024-01-05' >= ts",
        "ts between '2024-01-01' and '2024-01-31'", "d >= 20240101", "d >= '01/31/2024'", "d >= '2024-1-31'",
        "d = '2024-01-31 00:00:00'", "abs(n) > '100'",
    ],
)  # fmt: skip
def test_sqlite_gets_no_literal_that_it_would_compare_wrongly(sql):
    assert problem(sql).startswith("SQLite")
    assert problem(sql, "postgres") is None


@pytest.mark.parametrize(
    "sql", ["ts >= '2024-01-05'", "'2024-01-05' > ts", "ts = '2024-01-05 10:00:00'", "d in ('2024-01-05')", "n > '1'"]
)
def test_sqlite_gets_a_literal_in_the_form_that_it_stores(sql):
    assert problem(sql) is None


def test_a_date_is_not_taken_for_a_number():
    assert problem("d + 30 > d").startswith("d is a date")
    assert problem("d + 30 > d", "mysql").startswith("d is a date")
    assert problem("d + interval 30 day > d", "mysql") is None
    assert problem("d + 30 > d", "postgres") is None


@pytest.mark.parametrize(
    "subquery",
    ["select 1 from prices p where p.sku = sku", "select 1 from (select * from prices) p where p.id > 0 and sku = 'a'"],
)
def test_a_name_that_a_subquery_would_capture_is_refused(subquery):
    assert "write source.sku for the file's, and p.sku" in problem(f"exists ({subquery})")


@pytest.mark.parametrize(
    ("sql", "guarded"),
    [
        ("a / 100 + 'x/y'", "a / 100 + 'x/y'"),
        ("a / -b * c", "a / D(-b) * c"),
        ("a / source.b || c", "a / D(source.b || c)"),
        ("a/max(b,c/d)", "a/D(max(b,c/D(d)))"),
        ("a / case when b then 1 end - 1", "a / D(case when b then 1 end) - 1"),
        ("a / cast(b as real)", "a / D(cast(N(b ) as real))"),
        ("cast(a / b as text)", "cast(a / D(b) as text)"),
        ("mod(a, b) + a % 0.5", "mod(a,D( b)) + a % D(CAST(0.5 AS INTEGER))"),
    ],
)
def test_sqlite_guards_just_the_operand(sql, guarded):
    assert guards.guarded(sql).replace("file_etl_divisor", "D").replace("file_etl_number", "N") == guarded


def test_text_as_a_number_holds_the_feed_up_until_it_has_a_type(each):
    each.feed(where="amount > 100")
    each.drop("a.csv", "amount\n99\n1000\n")
    with pytest.raises(Refused, match="amount is text, but is compared with a number"):
        each.run()
    assert "amount is text" in each.call("check", exits=1)
    each.feed(where="amount > 100", columns={"amount": "integer"})
    each.run()
    assert each.values("amount") == [1000]


@pytest.mark.parametrize("value", ["10 / n", "10 % n", "cast(word as decimal(8,2))", "cast(amount as decimal(8,2))"])
@pytest.mark.parametrize("place", ["column", "where"])
def test_nonsense_fails_the_file(each, value, place):
    columns = {"n": "integer", "result": {"type": "decimal(8,2)", "sql": value if place == "column" else "1"}}
    each.feed(columns=columns, where=f"{value} > 0" if place == "where" else None)
    assert "SQL fail" in each.refuse("a.csv", 'n,word,amount\n0,many,"1,200.50"\n')


def test_a_fraction_in_text_is_not_cast_to_an_integer(each):
    each.feed(where="cast(v as integer) > 0")
    assert "SQL fail" in each.refuse("a.csv", "v\n1.5\n")


def test_two_undeclared_columns_are_compared_once_they_have_types(project):
    project.feed(where="shipped <= ordered")
    project.drop("a.csv", "shipped,ordered\n9,10\n100,99\n")
    with pytest.raises(Refused, match="shipped is text"):
        project.run()
    project.feed(where="shipped <= ordered", columns={"shipped": "integer", "ordered": "integer"})
    project.run()
    assert project.values("shipped") == [9]


def test_a_condition_keeps_a_division_by_zero_off(each):
    each.feed(columns={"n": "integer", "share": {"type": "decimal(8,2)", "sql": "10.0 / n"}}, where="n <> 0")
    each.load("a.csv", "n\n0\n4\n")
    assert list(map(float, each.values("share"))) == [2.5]


def test_sqlite_has_no_cast_to_a_date(project):
    project.feed(where="cast(day as date) >= '2024-02-01'")
    project.drop("a.csv", "day\n2024-03-01\n")
    with pytest.raises(Refused, match="no cast to date"):
        project.run()


def test_source_names_the_file_s_column_in_a_subquery(each):
    each.sql("create table prices (sku varchar(9), cents integer)")
    each.sql("insert into prices values ('a', 1), ('b', 2)")
    asking = "(select max(cents) from prices p where p.sku = {})"
    each.feed(columns={"price": {"type": "integer", "sql": asking.format("sku")}})
    each.drop("a.csv", "sku\na\n")
    with pytest.raises(Refused, match=r"source\.sku"):
        each.run()
    each.feed(columns={"price": {"type": "integer", "sql": asking.format("source.sku")}})
    each.run()
    assert each.values("price") == [1]


# Variables

SALT = "pepper-4711"
SALTED = {"mail": {"load": False}, "size": {"type": "integer", "sql": "length(replace(mail, 'a', '${SALT}'))"}}


def test_a_variable_s_value_is_not_stored(each, monkeypatch):
    monkeypatch.setenv("SALT", SALT)
    size = SALTED["size"] | {"sql": SALTED["size"]["sql"].replace("length", each.length)}
    each.feed(columns=SALTED | {"size": size}, reject_when="mail in ('x', '${SALT}')", max_rejects=1)
    each.load("a.csv", "mail\nab\nx\n")
    assert each.values("size") == [12]
    assert each.bad_rows() == {3: "line 3: reject_when is true: mail in ('x', '${SALT}')."}
    assert SALT not in repr(each.snapshot())


@pytest.mark.parametrize(
    "keys",
    [
        {"after_load": "insert into nowhere values ('${SALT}')"},
        {"after_load": "select 1 '${SALT}' '${SALT}' from where"},
        {"where": "v = v '${SALT}' '${SALT}'"},
        {"where": "v > 1 and v <> '${SALT}'"},
        {"where": "cast(v as decimal(8,2)) > cast('${SALT}' as decimal(8,2))"},
        {"where": "(v = '${SALT}'"},
    ],
)
def test_a_variable_s_value_is_not_shown(each, monkeypatch, keys):
    monkeypatch.setenv("SALT", SALT)
    each.feed(**keys)
    each.drop("a.csv", "v\n1\n")
    try:
        [said] = each.run().messages
    except FileEtlError as error:
        said = str(error)
    assert "${SALT}" in said
    assert "pepper" not in said + repr(each.snapshot())


@pytest.mark.parametrize(
    ("value", "sql"), [("Zq9SecretKey77", "select ${SALT}"), ("Zq9o'brien-Tail55", "select '${SALT}'")]
)
def test_a_variable_s_value_is_not_shown_as_the_database_has_altered_it(each, monkeypatch, value, sql):
    monkeypatch.setenv("SALT", value)
    each.feed(after_load=sql)
    each.drop("a.csv", "v\n1\n")
    with pytest.raises(Refused) as refusal:
        each.run()
    assert not re.search("(?i)secret|tail55", str(refusal.value))


def test_a_replay_with_a_changed_variable_needs_force(project, monkeypatch):
    monkeypatch.setenv("SALT", SALT)
    project.feed(mode="replace", columns=SALTED)
    for name in "abc":
        project.load(f"{name}.csv", f"mail\na{name}\n")
    project.back_out("c.csv")
    assert project.values("size") == [12]
    monkeypatch.setenv("SALT", "salt")
    with pytest.raises(Refused, match=r"\$\{SALT\} has changed since a\.csv~1 was loaded.*--force"):
        project.back_out("b.csv")
    assert project.differences() == []
    project.back_out("b.csv", force=True)
    assert project.values("size") == [8]


def test_sqlite_says_why_a_division_failed(project):
    project.feed(columns={"n": "integer"}, where="1 / n > 0")
    assert "division by zero" in project.refuse("a.csv", "n\n0\n")
