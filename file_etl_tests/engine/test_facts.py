"""Lookups between feeds: `as_of`, `infer`, and the guard on back-outs."""

import threading

import pytest

from file_etl.errors import Refused
from file_etl.warehouse.sql import asked_values
from file_etl_tests.support.project import wait_for
from file_etl_tests.support.star import HISTORY, MERGE, UNKNOWN, Star, priced, sweep_sales

# as_of


@pytest.mark.parametrize("period", ["date", "timestamp"])
def test_a_version_includes_its_first_day_and_not_its_last(each, period):
    star = priced(each, "datetime" if (each.dialect, period) == ("mysql", "timestamp") else period, **{"else": -1})
    star.sales("s1", ("a", 1), ("a", 19), ("a", 20), ("a", None), ("b", 5))
    assert star.of_sales() == [1, 1, 3, None, None]


@pytest.mark.parametrize("kind", ["postgres"])
def test_the_sessions_time_zone_moves_no_fact_to_another_version(each):
    each.sql(f"alter database {each.engine.url.database} set timezone = 'Asia/Tokyo'")
    star = priced(each, "timestamptz")
    star.sales("s1", ("a", 19), ("a", 20))
    assert star.of_sales() == [1, 3]
    assert each.differences("sales") == []


@pytest.mark.parametrize("most", [1, 100])
def test_a_file_gets_the_same_versions_whoever_gathers_its_keys(each, monkeypatch, most):
    monkeypatch.setattr(asked_values, "_BUFFERED", 1)
    monkeypatch.setattr(asked_values, "_MOST", most)
    star = priced(each, infer=True)
    star.sales("s1", ("a", 25), ("b", 1), ("a", 5))
    assert star.of_sales("id") == [2, 3, 1]


def test_now_takes_no_version_of_the_future(each):
    star = priced(each, as_of="now")
    each.load("p29990101.csv", "sku,name,price\na,apple,9\n")
    star.sales("s1", ("a", 1))
    assert star.of_sales() == [3]


def test_a_date_before_a_keys_first_version_is_a_bad_row_even_with_infer(each):
    star = Star(each)
    star.configure(as_of="sold_on", infer=True)
    star.products(5, "a,apple,1")
    [reason] = star.sales("s1", ("a", 4)).failures.values()
    assert 'products has no row with sku "a", as of "2024-01-04"' in reason


def test_another_tables_periods_may_overlap_only_where_no_row_asks(each):
    each.sql("create table rates (code varchar(3), rate integer, starts date, ends date)")
    each.sql("insert into rates values ('EUR', 1, null, '2024-01-12'), ('EUR', 2, '2024-01-10', null)")
    rate = {"lookup": "rates.rate", "match": {"code": "code"}, "as_of": "day", "valid": ["starts", "ends"]}
    each.feed(columns={"code": "text", "day": "date", "rate": rate})
    each.load("a.csv", "code,day\nEUR,2024-01-09\nEUR,2024-01-12\n")
    assert each.values("rate") == [1, 2]
    reason = each.refuse("b.csv", "code,day\nEUR,2024-01-01\nEUR,2024-01-11\n")
    assert 'line 3, rate: rates has several rows with code "EUR", and their periods overlap' in reason


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"as_of": None}, "needs as_of"),
        ({"as_of": "sku"}, "is as of sku, which is text"),
        ({"as_of": "day"}, "needs day, which is neither in the file nor computed"),
        ({"valid": ["valid_from", "price"]}, "needs a date or a timestamp in price"),
        ({"valid": ["valid_from", "ends"]}, "needs a column ends"),
        ({"valid": ["valid_to", "valid_from"]}, "needs no valid"),
        ({"infer": {"nam": "x"}}, "has no column in products. Did you mean name"),
        ({"infer": {"price": "low"}}, "does not fit integer"),
        ({"infer": {"id": "1"}}, "is not for the config to give"),
        ({"infer": True, "match": {"name": "sku"}}, "match must name the key of products: sku"),
    ],
)
def test_a_wrong_lookup_holds_the_feed_up(project, keys, words):
    star = priced(project, **keys)
    with pytest.raises(Refused, match=words):
        star.sales("s1", ("a", 5))
    assert project.rows("sku", "sales") == []


# infer


@pytest.mark.parametrize("mode", [HISTORY, MERGE], ids=["history", "merge"])
def test_a_placeholder_outlives_snapshots_until_it_is_filled_and_a_back_out_empties_it(each, mode):
    star = Star(each)
    star.configure(mode | {"full": True}, infer=UNKNOWN, as_of="sold_on" if mode is HISTORY else None)
    assert star.sales("s1", ("b", 2), ("b", 3)).notes == ["sales: s1.csv~1: products got 1 placeholder."]
    star.products(4, "a,apple,1")
    assert star.of_sales("name") == ["unknown"] * 2
    star.products(5, "b,bread,2")
    assert star.of_sales("name") == ["bread"] * 2
    star.back_out(5)
    assert star.of_sales("name") == ["unknown"] * 2
    assert each.differences() + each.differences("sales") == []


@pytest.mark.parametrize("deletes", [{"full": True}, {"delete_when": "price = 0"}], ids=str)
def test_a_late_row_of_a_key_that_was_deleted_since_leaves_its_placeholder(each, deletes):
    star = Star(each)
    star.configure(MERGE | deletes, infer=UNKNOWN)
    star.products(3, "a,apple,1", *["b,bread,0"] * ("full" not in deletes))
    star.sales("s1", ("b", 5))
    star.products(2, "a,apple,1", "b,bread,1")
    assert star.of_sales("name") == ["unknown"]
    assert each.differences() == []


@pytest.mark.parametrize("sku", ["null", "'?'"])
@pytest.mark.parametrize("mode", [HISTORY, MERGE], ids=["history", "merge"])
def test_no_snapshot_deletes_the_unknown_member(each, mode, sku):
    star = Star(each)
    each.sql(f"insert into products (sku, name) values ({sku}, 'unknown')")
    star.configure(mode | {"full": True}, as_of="now" if mode is HISTORY else None, **{"else": 1})
    star.products(1, "a,apple,1")
    star.products(2, "a,apple,1")
    assert each.sql("select name, valid_to from products where id = 1") == [("unknown", None)]
    assert each.differences() == []


def test_check_and_ddl_foresee_the_period_that_the_dimensions_first_load_adds(each):
    star = Star(each)
    star.configure(HISTORY | {"valid": ["starts", "ends"], "current": "is_current"}, as_of="sold_on", infer=UNKNOWN)
    each.call("check")
    assert "product_id" in each.call("ddl")


def test_only_rows_that_load_get_placeholders(each):
    star = Star(each)
    sales = {"where": "sku <> 'out'", "reject_when": "product_id > 0 and sku = 'bad'", "max_rejects": 2}
    star.configure(MERGE, sales, {"sku": {"load": False}}, infer=True)
    star.sales("s1", ("bad", 1), ("out", 1), ("far too long", 1), ("good", 1))
    assert each.values("sku", "products") == ["good"]
    assert star.of_sales("sku") == ["good"]


def test_a_placeholder_that_a_bad_row_made_stays_if_another_lookup_or_the_file_needs_it(each):
    each.sql(f"create table t (id {each.identity_column}, name varchar(9), boss_id integer, mentor_id integer)")
    lookups = {f"{role}_id": {"lookup": "t.id", "match": {"name": role}, "infer": True} for role in ("boss", "mentor")}
    columns = {"boss": {"load": False}, "mentor": {"load": False}, **lookups}
    each.feed(mode="merge", key="name", columns=columns, reject_when="name = 'bad' and mentor_id > 0", max_rejects=1)
    each.load("a.csv", "name,boss,mentor\nbad,cy,al\nal,bo,cy\n")
    assert each.values("name") == ["al", "bo", "cy"]
    assert each.sql("select m.name from t join t m on m.id = t.mentor_id") == [("cy",)]


def test_a_file_that_fails_leaves_no_placeholder(each):
    star = Star(each)
    star.configure(MERGE, {"min_rows": 2}, infer=True)
    assert star.sales("s1", ("a", 1)).failures
    assert each.rows("sku", "products") == []


def test_a_placeholder_takes_its_keys_first_identity(each):
    star = priced(each, infer=True)
    star.back_out(20)
    star.back_out(1)
    star.sales("s1", ("b", 5), ("a", 25))
    assert star.of_sales("id") == [3, 1]


def test_a_table_that_no_feed_fills_gets_placeholders_and_try_makes_none(each):
    columns = "code varchar(9) unique, name varchar(9) not null, starts date not null, ends date not null"
    each.sql(f"create table stores (id {each.identity_column}, {columns})")
    each.sql("create table t (day date, store integer not null, foreign key (store) references stores (id))")
    store = {"lookup": "stores.id", "match": {"code": "code"}, "as_of": "day", "valid": ["starts", "ends"]}
    each.feed(columns={"code": {"load": False}, "store": store | {"infer": True}})
    assert "stores needs a value for name" in each.call("check", exits=1)
    each.feed(columns={"code": {"load": False}, "store": store | {"infer": UNKNOWN}})
    file = each.drop("a.csv", "code,day\nn,2024-01-01\ns,2024-01-01\n")
    before = each.snapshot()
    assert "stores would get 2 placeholders" in each.call("try", "t", file)
    assert each.snapshot() == before
    assert each.run().messages == []
    assert each.values("store") == [1, 2]
    assert [tuple(map(str, row)) for row in each.rows("starts, ends", "stores")] == [("1900-01-01", "9999-12-31")] * 2


# The guard


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    "mode", [HISTORY, MERGE, MERGE | {"full": True}, {}], ids=["history", "merge", "full", "append"]
)
def test_only_a_back_out_that_would_orphan_facts_is_refused(each, mode, dry_run):
    star = Star(each)
    star.configure(mode, columns={"sku": {"load": False}}, as_of="now" if mode is HISTORY else None)
    star.products(1, "a,apple,1")
    star.products(2, *["a,apple,1"] * bool(mode), "b,bread,1")
    star.sales("s1", ("a", 5))
    star.back_out(2, dry_run=dry_run)
    star.reload(2)
    star.back_out(2)
    with pytest.raises(Refused, match=r"sales has looked up for product_id, in 1 file: s1.csv~3. .*--force"):
        star.back_out(1, dry_run=dry_run)
    assert star.of_sales() == [1]


def test_the_guard_holds_for_a_reload_and_for_a_fact_feed_with_a_mistake(each):
    star = Star(each)
    star.configure(MERGE)
    star.products(1, "a,apple,1", "b,bread,1")
    star.sales("s1", ("a", 5))
    star.configure(MERGE | {"where": "sku <> 'a'"}, {"mode": "wrong"})
    for act in lambda: star.reload(1), each.reload_all:
        with pytest.raises(Refused, match="has looked up"):
            act()


def test_a_refusal_names_the_files_of_every_feed(project):
    star = Star(project)
    lookup = {"columns": {"product_id": {"lookup": "products.id", "match": {"sku": "sku"}}}}
    feeds = {name: {"files": f"drop/{name}.csv", **lookup} for name in ("sales", "claims")}
    project.configure(feeds={"products": {"files": "drop/p*.csv", **MERGE}, **feeds})
    star.products(1, "a,apple,1")
    for name in feeds:
        project.drop(f"{name}.csv", f"sku,v\na,{name}\n")
    assert project.run_all() == []
    with pytest.raises(Refused, match=r"claims.csv~3.*sales.csv~2"):
        star.back_out(1)


def test_a_forced_back_out_makes_facts_stale_until_the_file_is_back(each):
    star = priced(each, as_of="now")
    star.sales("s1", ("a", 25))
    assert "sales has 1 stale file: s1.csv~3" in star.back_out(20, force=True).notes[0]
    assert "s1.csv~3 is stale" in each.call("status")
    sweep_sales(each)
    star.reload(20)
    assert star.of_sales() == [3]
    assert star.stale() == {}


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_back_out_waits_for_facts_that_have_not_committed(each):
    star = priced(each, sales={"after_load": "insert into gate values (1)", "after_backout": "delete from gate"})
    each.sql("create table gate (n integer primary key)")
    refusals = []

    def back_out():
        with pytest.raises(Refused, match="has looked up") as refusal:
            star.back_out(20)
        refusals.append(refusal)

    at_gate = "select 1 from {} like 'insert into gate%'".format(
        "pg_stat_activity where query" if each.dialect == "postgresql" else "information_schema.processlist where info"
    )
    threads = [threading.Thread(target=star.sales, args=("s1", ("a", 25))), threading.Thread(target=back_out)]
    with each.engine.connect() as holder:
        holder.exec_driver_sql("insert /* first */ into gate values (1)")
        threads[0].start()
        wait_for(lambda: each.sql(at_gate))
        threads[1].start()
        threads[1].join(2)
        holder.rollback()
    for thread in threads:
        thread.join()
    assert refusals
    assert star.of_sales() == [3]
