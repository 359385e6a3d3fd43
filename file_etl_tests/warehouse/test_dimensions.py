"""Identities, `track`, `current` and `open_end`, `order_by` and `soft_delete`."""

import itertools

import pytest

from file_etl.errors import ConfigError, Refused
from file_etl_tests.support.star import HISTORY, MERGE, Star

# Identities


@pytest.mark.parametrize("mode", [HISTORY, MERGE, MERGE | {"full": True}], ids=["history", "merge", "full"])
@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1)])
def test_rows_come_back_with_their_identities_in_any_order(each, mode, order):
    star = Star(each)
    star.configure(mode, as_of="now")
    for day, price in enumerate([1, 2, 1], 1):
        star.products(day, f"a,apple,{price}", "b,bread,2", f"k{day},new,1")
    before = star.versions("id")
    for day in 2, 1, 3:
        star.back_out(day)
    for day in order:
        star.reload(day)
    assert star.versions("id") == before


def test_a_version_that_lived_only_within_a_transaction_leaves_no_identity_behind(each):
    star = Star(each)
    star.configure(as_of="now")
    star.products(7, "a,apple,1")
    star.products(7, "a,apple,2", suffix="b")
    star.products(6, "a,apple,2")  # so the version of the 7th moves to the 6th
    each.call("backout", "products", "--from", "2024-01-06", "--to", "2024-01-07")
    star.reload(7)
    assert star.versions("id") == [("a", 1, 7, None)]


def test_a_new_key_never_gets_the_identity_of_a_row_that_is_out(each):
    star = Star(each)
    star.configure(MERGE)
    star.products(1, "a,apple,1")
    star.back_out(1)
    star.products(2, "b,bread,1")
    star.reload(1)
    assert each.rows("id, sku", "products") == [(1, "a"), (2, "b")]


def test_of_a_key_with_no_row_only_a_hash_is_kept(project):
    star = Star(project)
    star.configure(HISTORY | {"preview": False}, as_of="now")
    star.products(1, "secret,apple,1")
    star.back_out(1)
    tables = [name for (name,) in project.sql("select name from sqlite_master where type = 'table'")]
    assert len(project.rows("*", "file_etl_identities")) == 1
    assert "secret" not in repr([project.rows("*", name) for name in tables])


@pytest.mark.parametrize("change", [{"track": "price"}, {"valid": ["starts", "ends"]}])
def test_a_rebuild_keeps_identities(each, change):
    star = Star(each)
    star.configure(as_of="now")
    star.products(1, "a,apple,1", "b,bread,1")
    star.products(2, "b,bread,2", "a,apple,2")
    before = each.rows("id, sku, price", "products")
    star.configure(HISTORY | change, as_of="now")
    each.reload_all(force=True)
    assert each.rows("id, sku, price", "products") == before


def test_a_rebuild_leaves_a_version_the_identity_that_it_had_at_an_earlier_start(each):
    star = Star(each)
    star.configure(HISTORY | {"track": "price"}, as_of="now")
    star.products(1, "a,apple,1")
    star.products(3, "a,apple,2")
    star.products(2, "a,apple,2")
    star.products(2, "a,pear,1", suffix="_2")  # which moves the second version's start from the 2nd to the 3rd
    before = each.rows("id, valid_from", "products")
    star.configure(HISTORY, as_of="now")
    each.reload_all(force=True)
    assert set(before) < set(each.rows("id, valid_from", "products"))


def test_a_corrected_snapshot_leaves_the_identity_that_facts_have_taken_meanwhile(each):
    star = Star(each)
    star.configure(as_of="sold_on")
    star.products(1, "a,apple,1")
    star.products(5, "a,apple,2")
    star.back_out(5)
    star.products(6, "a,apple,2")
    star.sales("s1", ("a", 6))
    star.products(5, "a,apple,2", "b,bread,1", suffix="_corrected")
    assert star.of_sales() == [2]
    assert star.stale() == {}


# track, current and open_end


@pytest.mark.parametrize("full", [False, True])
def test_a_version_has_the_newest_untracked_values_of_its_period_in_any_order(kind, each, full):
    star, files = Star(each), {1: "a,aple,1", 2: "a,apple,1", 3: "a,apple,1", 4: "a,Apple,2"}
    star.configure(HISTORY | {"track": "price", "full": full}, as_of="now")
    for turn, order in enumerate(
        itertools.islice(itertools.permutations(files), 0, None, 5 if kind == "sqlite" else 11)
    ):
        for day in order:
            star.products(day, files[day], suffix=f"_{turn}")
        assert star.versions() == [("a", "apple", 1, 1, 4), ("a", "Apple", 2, 4, None)]
        assert each.differences() == []
        for day in order:
            star.back_out(day, f"_{turn}")


def test_a_compacted_snapshot_whose_copy_is_lost_comes_back_with_its_own_untracked_values(each):
    star = Star(each)
    star.configure(HISTORY | {"track": "price", "full": True}, as_of="now")
    for day, name in enumerate(["old", "old", "new"], 1):
        star.products(day, f"a,{name},1")
    next((each.root / "archive").rglob(star.file(2))).unlink()
    star.back_out(1, force=True)
    star.back_out(3)
    assert star.versions() == [("a", "old", 1, 2, None)]


@pytest.mark.parametrize(("declared", "yes", "no"), [("boolean", 1, 0), ("integer", 1, 0), ("char(1)", "Y", "N")])
def test_the_wizards_dimension_is_taken_over_and_given_back_as_it_was(each, declared, yes, no):
    star = Star(
        each, f", is_current {declared} not null", period="timestamp" if each.dialect != "mysql" else "datetime"
    )
    true, false = ("true", "false") if declared == "boolean" else (repr(yes), repr(no))
    each.sql(
        "insert into products (sku, name, price, valid_from, valid_to, is_current) values "
        f"('a', 'apple', 1, '2023-01-01', '2023-06-01', {false}), ('a', 'aple', 2, '2023-06-01', '9999-12-31', {true})"
    )
    before = star.versions("id, name, price, is_current")
    star.configure(HISTORY | {"track": "price", "current": "is_current", "open_end": "9999-12-31"}, as_of="now")
    star.products(1, "a,apple,2")
    star.products(2, "a,apple,3")
    assert star.versions("id, name, is_current")[1:] == [
        ("a", 2, "apple", no, "2023-06-01", 2),
        ("a", 3, "apple", yes, 2, "9999-12-31"),
    ]
    assert each.differences() == []
    star.back_out(1)
    star.back_out(2)
    assert star.versions("id, name, price, is_current") == before


def test_a_flag_and_an_open_end_that_are_set_later_reach_all_versions(each):
    star = Star(each, ", is_current integer default 1")
    star.configure(as_of="now")
    assert "set current: is_current" in each.call("check")
    assert "set current: is_current" in star.products(1, "a,apple,1", "b,bread,1")[-1]
    assert star.products(2, "a,apple,2") == []
    star.configure(HISTORY | {"current": "is_current", "open_end": "9999-12-31"}, as_of="now")
    star.products(3, "c,cake,1")
    assert [row[1:] for row in star.versions("is_current")] == [
        (0, 1, 2), (1, 2, "9999-12-31"), (1, 1, "9999-12-31"), (1, 3, "9999-12-31"),
    ]  # fmt: skip
    each.sql("update products set is_current = 1")
    assert each.differences() == ["products has 1 row whose is_current contradicts its period."]


def test_try_counts_an_untracked_change_as_an_update(each):
    star = Star(each)
    star.configure(HISTORY | {"track": "price", "current": "is_current"}, as_of="now")
    star.products(1, "a,aple,1", "b,bread,1", "c,cake,1")
    file = each.drop(star.file(2), "sku,name,price\na,apple,1\nb,bread,2\nc,cake,1\n", "other")
    assert "insert 1 row, update 2 and delete 0" in each.call("try", "products", file)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"track": "prise"}, "track names prise, which neither the file nor products has. Did you mean price"),
        ({"current": "made_on"}, "has made_on as date, and a flag must be"),
        ({"open_end": "2020-01-01"}, "open_end must be later"),
        ({"track": "sku"}, "track cannot name sku"),
        ({"open_end": "never"}, "write a date such as 9999-12-31"),
        ({"soft_delete": "gone"}, "soft_delete is for mode: merge"),
        ({"order_by": "price"}, "order_by needs price under columns"),
    ],
)
def test_a_wrong_key_holds_the_feed_up(project, keys, words):
    star = Star(project, ", made_on date")
    star.configure(HISTORY | keys, as_of="now")
    with pytest.raises((Refused, ConfigError), match=words):
        star.products(1, "a,apple,1")


# order_by and soft_delete

CHANGES = {"mode": "merge", "key": "k", "order_by": "seq", "delete_when": "v = 'D'"}


@pytest.mark.parametrize(
    ("declared", "low", "high"),
    [("integer", 9, 12), ("timestamp", "2024-01-01 10:00:00", "2024-01-01 10:00:00.5"), ("text", "0A", "0B")],
)
def test_the_highest_row_of_a_key_counts(each, declared, low, high):
    each.feed(**CHANGES, columns={"seq": {"type": declared, "load": False}, "k": "text", "v": "text"})
    each.load("a.csv", f"seq,k,v\n{high},a,new\n{low},a,old\n{low},a,tied\n{high},b,D\n{low},b,old\n")
    assert each.rows("k, v") == [("a", "new")]
    assert each.differences() == []


@pytest.mark.parametrize(
    ("declared", "rows", "words"),
    [
        ("integer", "1,a,x\n2,a,y\n2,a,z", 'line 3 and line 4 have the same key, k "a", and the same seq'),
        ("integer", "1,a,x\n,a,D", "line 3, seq: it is empty, and order_by needs it"),
        ("text", "12,a,x\n9,a,y", "as text 9 sorts after 12"),
    ],
)
def test_a_file_fails_if_its_highest_row_is_unclear(each, declared, rows, words):
    each.feed(**CHANGES, columns={"seq": declared, "k": "text", "v": "text"})
    assert words in each.refuse("a.csv", f"seq,k,v\n{rows}\n")


def test_repeated_keys_breaks_a_tie(project):
    project.feed(**CHANGES, repeated_keys="last", columns={"seq": "integer", "k": "text", "v": "text"})
    project.load("a.csv", "seq,k,v\n2,a,x\n2,a,y\n1,a,z\n")
    assert project.values("v") == ["y"]


def test_a_soft_delete_keeps_the_rows_that_a_foreign_key_needs_and_is_undone(each):
    star = Star(each, ", gone char(1)")
    each.sql("insert into products (sku, name, gone) values ('a', 'live', 'N'), ('b', 'dead', 'Y'), ('c', 'old', null)")
    each.sql("create table claims (product integer, foreign key (product) references products (id))")
    each.sql("insert into claims select id from products")
    before = each.rows("id, sku, name, gone", "products")
    star.configure(MERGE | {"full": True, "soft_delete": "gone"})
    star.products(1, "c,cake,1", "d,dates,1")
    file = each.drop(star.file(2), "sku,name,price\nb,bread,1\n", "other")
    assert "insert 0 rows, update 3 and delete 0" in each.call("try", "products", file)
    star.products(2, "b,bread,1")
    assert each.rows("name, gone", "products") == [("bread", "N"), ("cake", "Y"), ("dates", "Y"), ("live", "Y")]
    assert each.differences() == []
    star.back_out(1)
    star.back_out(2)
    assert each.rows("id, sku, name, gone", "products") == before


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_second_identity_column_is_left_to_the_database(each):
    star = Star(each, ", number serial")
    star.configure(MERGE | {"full": True})
    star.products(1, "a,apple,1")
    star.back_out(1)
    star.products(2, "b,bread,1", "a,apple,1")
    assert each.rows("id, sku", "products") == [(1, "a"), (2, "b")]
