"""Facts that a change of their dimension makes stale, and a star under least rights and kills."""

import itertools

import pytest

from file_etl_tests.conftest import new_database
from file_etl_tests.support.crash import killed_at
from file_etl_tests.support.logins import limited_login
from file_etl_tests.support.project import Project
from file_etl_tests.support.star import HISTORY, MERGE, UNKNOWN, Star, priced, sweep_sales


@pytest.mark.parametrize("unstored", ["", "sku", "sold_on"])
def test_a_late_snapshot_makes_just_the_files_stale_that_it_concerns(each, unstored):
    columns = {unstored: {"type": "date" if unstored == "sold_on" else "text", "load": False}} if unstored else {}
    star = priced(each, columns=columns)
    for day in 5, 15, 25:
        star.sales(f"s{day}", ("a", day))
    assert "sales has 1 stale file: s15.csv~4" in star.products(10, "a,apple,2")[-1]
    assert star.stale() == {"s15": "outdated"}
    assert star.mend().messages == []
    assert star.of_sales() == [1, 2, 3]
    assert each.differences("sales") == []
    assert star.mend().notes == ["sales has no stale file."]


def test_an_ordinary_night_raises_no_alarm_though_the_facts_are_swept(each):
    star = priced(each, products=HISTORY | {"full": True}, columns={"sku": {"load": False}}, **{"else": -1})
    star.sales("s1", ("a", 21), ("b", 21))
    sweep_sales(each)
    assert star.products(22, "b,bread,1") == []
    assert each.differences("sales") == []


def test_a_late_key_makes_a_file_that_took_else_stale(each):
    star = priced(each, columns={"sku": {"load": False}}, **{"else": -1})
    star.sales("s1", ("b", 15))
    star.products(10, "b,bread,2")
    assert star.stale() == {"s1": "outdated"}


@pytest.mark.parametrize("loads_sku", [True, False])
def test_a_file_that_took_else_is_stale_while_it_would_get_a_placeholder(each, loads_sku):
    star = priced(each, columns={"sku": {"load": loads_sku}}, infer=UNKNOWN, **{"else": -1})
    star.products(21, "b,bean,5")
    star.sales("s1", ("b", 5))
    star.sales("s2", ("", 5), ("a", None), ("a", 5))
    star.back_out(21)
    assert star.stale() == {"s1": "outdated"}
    star.products(22, "b,bean,5")
    assert star.stale() == {}
    star.back_out(22)
    star.mend()
    assert (star.stale(), star.of_sales("name")[0]) == ({}, "unknown")


def test_a_placeholder_outdates_a_file_that_took_else_before_the_lookup_inferred(each):
    star = priced(each, **{"else": -1})
    star.sales("s1", ("b", 5))
    star.configure(as_of="sold_on", infer=UNKNOWN, **{"else": -1})
    star.sales("s2", ("b", 6))
    assert star.stale() == {"s1": "outdated"}


def test_a_value_that_is_computed_from_an_unloaded_lookup_goes_stale(each):
    columns = {"twice": {"type": "integer", "sql": "2 * product_id"}}
    star = priced(each, lookup="products.price", load=False, columns=columns)
    star.sales("s1", ("a", 15))
    star.products(10, "a,apple,2")
    star.mend()
    assert each.values("twice", "sales") == [4]


def test_mending_loses_no_row_unasked(each):
    star = priced(each, products=HISTORY | {"delete_when": "price = 0"}, sales={"max_rejects": 1})
    star.sales("s1", ("a", 5), ("a", 15))
    star.products(10, "a,apple,0")
    assert "would have 1 row less" in star.mend().messages[0]
    assert star.of_sales() == [1, 1]
    star.mend(force=True)
    assert star.of_sales() == [1]


def test_a_swept_file_that_may_be_stale_is_named_until_it_is_dismissed(each):
    star = priced(each)
    star.sales("s1", ("a", 15))
    sweep_sales(each)
    star.products(10, "a,apple,2")
    assert "s1.csv~3 may be stale" in each.differences("sales")[0]
    assert "must be mended by hand" in star.mend().messages[0]
    star.mend(force=True)
    assert each.differences("sales") == []


def test_a_dimension_that_is_renumbered_each_night_makes_its_facts_stale(each):
    star = Star(each)
    star.configure({"mode": "replace"})
    star.products(1, "a,apple,1", "b,bread,2")
    star.sales("s1", ("a", 5))
    star.products(2, "b,bread,2", "a,apple,1")
    assert star.stale() == {"s1": "orphaned"}


@pytest.mark.parametrize("kind", ["mariadb"])
def test_facts_are_judged_by_the_dimensions_collation(each):
    each.sql("create table sales (sku varchar(9), sold_on date, product_id integer) collate utf8mb4_unicode_ci")
    star = priced(each)
    star.sales("s1", ("A", 5))
    star.sales("s2", ("A", 15))
    star.products(10, "a,apple,2")
    assert star.stale() == {"s2": "outdated"}


def test_orphans_are_no_longer_stale_once_a_placeholder_has_their_identity(each):
    star = Star(each)
    star.configure(MERGE, infer=True)
    star.products(1, "a,apple,1")
    star.sales("s1", ("a", 5))
    star.back_out(1, force=True)
    star.sales("s2", ("a", 6))
    assert star.stale() == {}


@pytest.mark.parametrize("loads_sku", [True, False])
@pytest.mark.parametrize(
    ("mode", "rows"), [({"mode": "replace"}, "2,a\n1,b"), (MERGE, "7,a")], ids=["replace", "merge"]
)
def test_a_file_that_gives_a_key_another_id_makes_its_facts_stale(each, mode, rows, loads_sku):
    star = Star(each)
    each.sql("drop table products")
    each.sql("create table products (id bigint not null unique, sku varchar(9))")
    star.configure(mode, columns={"sku": {"load": loads_sku}})
    each.load(star.file(1), "id,sku\n1,a\n2,b\n")
    star.sales("s1", ("a", 5))
    each.load(star.file(2), f"id,sku\n{rows}\n")
    assert "s1.csv~2 is stale" in each.differences("sales")[0]
    star.back_out(2, force=True)
    assert star.stale() == {}


def test_another_keys_row_with_the_same_identity_mends_no_orphan(project):
    star = Star(project)
    star.configure(MERGE)
    star.products(1, "a,apple,1")
    star.sales("s1", ("a", 5))
    star.back_out(1, force=True)
    project.sql("insert into products (id, sku) values (1, 'by hand')")
    assert "s1.csv~2 is stale" in project.differences("sales")[0]


def test_verify_finds_a_period_that_was_changed_by_hand(each):
    star = priced(each)
    star.sales("s1", ("a", 15))
    each.sql("update products set valid_to = '2024-01-10' where price = 1")
    assert "s1.csv~3 is stale" in each.differences("sales")[0]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_login_that_may_only_read_and_write_rows_runs_a_star(each, other_schema):
    star, products = Star(each), HISTORY | {"track": "price", "current": "is_current", "open_end": "9999-12-31"}
    star.configure(products, as_of="sold_on", infer=UNKNOWN)
    each.run_script(each.call("ddl"))
    with limited_login(each, other_schema):
        star.configure(products, as_of="sold_on", infer=UNKNOWN)
        star.sales("s1", ("a", 15))
        star.products(1, "a,apple,1")
        star.products(10, "a,apple,2")
        star.mend()
        star.back_out(10, force=True)
        star.reload(10)
        assert each.differences("sales") == []
    assert star.of_sales() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["products", "sales"])
def test_a_kill_hides_no_stale_file_and_doubles_no_placeholder(kind, tmp_path, feed):
    for nth in itertools.count(1):
        with new_database(kind) as url:
            star = priced(project := Project(tmp_path / str(nth), url), infer=True)
            star.sales("s1", ("a", 15))
            project.drop(star.file(10), "sku,name,price\na,apple,2\n")
            star.drop_sales("s2", ("b", 15))
            (project.root / "drop" / ("s2.csv" if feed == "products" else star.file(10))).unlink()
            was_killed = killed_at(nth, project, "run", feed)
            assert project.run(feed).messages == []
            if feed == "products":
                assert list(star.stale()) == ["s1"]
            else:
                assert star.of_sales("sku") == ["a", "b"]
                assert project.values("sku", "products") == ["a", "a", "b"]
        if not was_killed:
            break
    assert nth > 5
