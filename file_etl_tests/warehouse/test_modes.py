"""Slices, deletions and history: what the model of test_model.py leaves out, such as identities and work by hand."""

import pytest

from file_etl.errors import Refused
from file_etl_tests.support.project import zipped

DATED = "drop/{date:%Y%m%d}*.csv"
CHANGES = {"mode": "merge", "key": "k", "delete_when": "op = 'D'", "columns": {"op": {"load": False}}}


@pytest.fixture
def numbered(each):
    """A table with identities, and a column that only people fill."""
    each.sql(f"create table t (id {each.identity_column}, k varchar(9), v varchar(9) not null, note varchar(9))")
    each.ids = lambda: {(k, v): number for number, k, v in each.rows("id, k, v")}
    return each


def versions(project, columns="v"):
    rows = project.sql(f"select {columns}, valid_from, valid_to from t")
    found = [(*row[:-2], *(time and int(str(time)[8:10]) for time in row[-2:])) for row in rows]
    return sorted(found, key=lambda row: (row[-2] or 0, repr(row)))


# Slices


def test_a_slice_is_replaced_whole_and_null_is_a_slice(each):
    each.feed(DATED, mode="replace", per=["store", "day"])
    each.load("20240101.csv", "store,day,v\nA,1,a\nA,1,b\nA,,c\n,,d\na,1,e\n")
    each.load("20240102.csv", "store,day,v\nA,1,f\n,,g\n")
    assert each.values("v") == list("cefg")
    assert each.deliveries()[1].counts == {"inserted": 2, "updated": 0, "deleted": 3, "left out": 0, "rejected": 0}
    assert "2 rows would go and 3 rows would come back" in each.back_out("20240102.csv", dry_run=True).notes[0]
    each.back_out("20240102.csv")
    assert each.values("v") == list("abcde")
    assert each.differences() == []


def test_a_slice_comes_back_with_its_identities_and_what_people_put_in_it(numbered):
    numbered.feed(DATED, mode="replace", per="k")
    numbered.load("20240101.csv", "k,v\nA,1\nA,2\nB,3\n")
    numbered.sql("update t set note = 'seen' where v = '2'")
    before = numbered.rows("id, k, v, note")
    numbered.load("20240103.csv", "k,v\nA,4\n")
    numbered.load("20240102.csv", "k,v\nA,5\n")
    for name in "20240103.csv", "20240102.csv":
        numbered.back_out(name)
    assert numbered.rows("id, k, v, note") == before


def test_an_orders_lines_go_and_come_with_their_order(each):
    each.sql("create table o (id integer primary key, v varchar(9))")
    each.sql("create table t (o_id integer, n integer check (n > 0), foreign key (o_id) references o (id))")
    each.sql("insert into o values (1, 'start'), (2, 'start')")
    each.sql("insert into t values (1, 1), (1, 2), (2, 3)")
    tables = {"o": {"member": "o.csv", "per": "id"}, "t": {"member": "t.csv", "per": "o_id"}}
    each.feed("drop/{date:%Y%m%d}.zip", mode="replace", tables=tables)

    def order(version, lines):
        return zipped({"o.csv": f"id,v\n1,{version}\n", "t.csv": f"o_id,n\n{lines}"})

    each.load("20240101.zip", order("a", "1,4\n"))
    assert "for the table t, in t.csv, line 3" in each.refuse("20240109.zip", order("bad", "1,5\n1,0\n"))
    each.load("20240103.zip", order("c", ""))
    each.load("20240102.zip", order("b", "1,6\n"))
    assert each.values("n") == [3]
    assert each.differences() == []
    assert "2 rows would come back" in each.back_out("20240103.zip", dry_run=True).notes[0]
    for day, version, lines in (3, "b", [3, 6]), (2, "a", [3, 4]), (1, "start", [1, 2, 3]):
        each.back_out(f"2024010{day}.zip")
        assert each.rows("id, v", "o") == [(1, version), (2, "start")]
        assert each.values("n") == lines


def test_a_row_whose_identity_was_handed_out_again_gets_another(project):
    project.sql("create table t (id integer primary key, k text, v text)")
    project.feed(DATED, mode="replace", per="k")
    for day, rows in enumerate(["A,1\nA,2", "A,3", "B,4"], 1):
        project.load(f"2024010{day}.csv", f"k,v\n{rows}\n")
    project.back_out("20240102.csv")
    assert project.values("v") == ["1", "2", "4"]


def test_under_per_a_bad_row_fails_the_file(each):
    each.sql("create table t (k varchar(9), n integer check (n > 0))")
    each.feed(mode="replace", per="k", max_rejects=5)
    each.load("a.csv", "k,n\nA,1\n")
    assert "line 3" in each.refuse("b.csv", "k,n\nA,2\nA,0\n")
    assert "Under per" in each.refuse("c.csv", "k,n\nA,x\n")
    assert each.values("n") == [1]


def test_the_sweep_spares_the_files_that_a_back_out_of_a_slice_needs(each):
    each.feed(DATED, mode="replace", per="k", archive_days=0)
    for day in 1, 2, 3:
        each.load(f"2024010{day}.csv", f"k,v\nA,{day}\n")
    each.sql("update file_etl_deliveries set archived_at = '2020-01-01 00:00:00.000000'")
    each.sweep()
    assert [name[-12:] for name in each.names("archive")] == ["20240102.csv", "20240103.csv"]
    each.back_out("20240103.csv")
    assert each.values("v") == ["2"]


# Deletions


def test_a_row_that_deletes_needs_only_its_key(numbered):
    numbered.feed(DATED, **CHANGES)
    numbered.load("20240101.csv", "op,k,v\nI,1,a\nI,2,b\n")
    numbered.load("20240102.csv", "op,k,v\nD,1,\nU,2,c\nI,3,d\n")
    assert numbered.values("v") == ["c", "d"]
    assert numbered.deliveries()[1].counts == {"inserted": 1, "updated": 1, "deleted": 1, "left out": 0, "rejected": 0}
    assert numbered.differences() == []


def test_a_repeated_key_fails_the_file_unless_the_last_is_meant(each):
    each.feed(DATED, **CHANGES)
    assert "line 2 and line 3" in each.refuse("20240101.csv", "op,k,v\nI,1,a\nD,1,\nD,2,\nI,2,b\n")
    each.feed(DATED, **CHANGES, repeated_keys="last")
    each.reload("20240101.csv")
    assert each.rows("k, v, _line") == [("2", "b", 5)]
    assert each.deliveries()[0].left_out_count == 2


def test_a_deleted_key_comes_back_with_its_identity_and_what_people_put_in_it(numbered):
    numbered.feed(DATED, **CHANGES)
    numbered.load("20240101.csv", "op,k,v\nI,1,a\nI,2,a\n")
    numbered.load("20240102.csv", "op,k,v\nU,1,b\n")
    numbered.sql("update t set note = 'seen'")
    numbered.load("20240103.csv", "op,k,v\nD,1,\n")
    numbered.back_out("20240102.csv")
    assert "0 rows would go and 1 row would come back" in numbered.back_out("20240103.csv", dry_run=True).notes[0]
    numbered.back_out("20240103.csv")
    assert numbered.rows("id, v, note") == [(1, "a", "seen"), (2, "a", "seen")]


def test_a_back_out_that_hides_a_key_again_loses_nothing_and_is_not_refused(numbered):
    numbered.sql("insert into t (k, v, note) values ('1', 'start', 'seen')")
    numbered.feed(DATED, **CHANGES)
    numbered.load("20240101.csv", "op,k,v\nD,1,\n")
    numbered.load("20240102.csv", "op,k,v\nI,1,a\n")
    numbered.sql("update t set note = 'edited'")
    numbered.back_out("20240102.csv")
    numbered.back_out("20240101.csv")
    assert numbered.rows("id, v, note") == [(1, "start", "edited")]


def test_a_row_that_someone_deleted_stays_deleted(each):
    each.feed(DATED, mode="merge", key="k", full=True)
    each.load("20240101.csv", "k,v\n1,a\n2,a\n")
    each.load("20240102.csv", "k,v\n1,b\n")
    each.sql("delete from t")
    each.back_out("20240102.csv")
    assert each.values("k") == ["2"]


def test_full_may_be_turned_on_and_off_and_each_file_keeps_its_rule(each):
    for day, full in (1, False), (2, True), (3, False):
        each.feed(DATED, mode="merge", key="k", full=full)
        each.load(f"2024010{day}.csv", f"k,v\n{day},a\n")
    assert each.values("k") == ["2", "3"]
    each.back_out("20240102.csv")
    assert each.values("k") == ["1", "3"]


@pytest.mark.parametrize("mode", ["merge", "history"])
def test_a_bad_row_never_deletes_a_good_one(each, mode):
    each.feed(DATED, mode=mode, key="k", full=True, max_rejects=5, columns={"k": "integer", "n": "integer"})
    each.load("20240101.csv", "k,n\n1,1\n2,2\n")
    each.load("20240102.csv", "k,n\n01,typo\n2,2\n")
    for day, row in enumerate(["x,1", "1,1,1", ",1"], 3):
        assert "key is not certain" in each.refuse(f"2024010{day}.csv", f"k,n\n2,2\n{row}\n")
    assert "min_rows" in each.refuse("20240109.csv", "k,n\n")
    assert each.rows("k, n" + ", valid_to" * (mode == "history")) in ([(1, 1), (2, 2)], [(1, 1, None), (2, 2, None)])


def test_a_deletion_that_a_child_forbids_is_a_bad_row(each):
    each.sql("create table t (k varchar(9) primary key, v varchar(9))")
    each.sql("create table child (k varchar(9), foreign key (k) references t (k))")
    each.feed(DATED, **CHANGES, max_rejects=1)
    each.load("20240101.csv", "op,k,v\nI,1,a\nI,2,b\n")
    each.sql("insert into child values ('1')")
    each.load("20240102.csv", "op,k,v\nD,1,\nD,2,\n")
    assert each.values("k") == ["1"]
    assert list(each.bad_rows()) == [2]


# History


def test_a_version_that_only_moves_its_start_keeps_its_identity(numbered):
    numbered.feed(DATED, mode="history", key="k")
    numbered.load("20240101.csv", "k,v\n1,a\n")
    numbered.load("20240104.csv", "k,v\n1,b\n")
    ids = numbered.ids()
    numbered.load("20240103.csv", "k,v\n1,b\n")
    assert versions(numbered) == [("a", 1, 3), ("b", 3, None)]
    assert numbered.ids() == ids
    numbered.back_out("20240103.csv")
    numbered.reload_all()
    assert versions(numbered) == [("a", 1, 4), ("b", 4, None)]
    assert numbered.ids() == ids


def test_a_rebuild_keeps_the_identities_of_versions(numbered):
    numbered.feed(DATED, mode="history", key="k")
    for day, value in enumerate("abba", 1):
        numbered.load(f"2024010{day}.csv", f"k,v\n1,{value}\n")
    before = numbered.rows("id, v, _file_id")
    numbered.feed(DATED, mode="history", key="k", valid=["since", "until_then"])
    numbered.reload_all()
    assert numbered.rows("id, v, _file_id") == before
    assert len(set(numbered.values("since"))) == 3


@pytest.mark.parametrize("kind", ["postgres"])
def test_reloading_many_files_takes_no_more_locks_for_each(each):
    each.sql("create table locks (file_id integer, held integer)")
    counting = "insert into locks select :file_id, count(*) from pg_locks where pid = pg_backend_pid()"
    each.feed(DATED, mode="history", key="k", where="k <> ''", after_load=counting, after_backout="select 1")
    for day in range(1, 6):
        each.load(f"2024010{day}.csv", f"k,v\n1,{day}\n")
    each.sql("delete from locks")
    each.reload_all()
    held = dict(each.rows("file_id, held", "locks"))
    assert held[5] == held[3]


def test_stamps_make_no_version(each):
    each.feed(DATED, mode="history", key="k", stamp={"source": "name"})
    each.load("20240101.csv", "k,v\n1,a\n")
    each.load("20240102.csv", "k,v\n1,a\n")
    assert versions(each, "source") == [("20240101.csv", 1, None)]


def test_a_file_without_a_date_counts_from_when_it_was_found(each):
    each.feed(mode="history", key="k")
    each.load("a.csv", "k,v\n1,a\n")
    each.load("b.csv", "k,v\n1,b\n")
    found = [str(delivery.found_at) for delivery in each.deliveries()]
    assert [str(start) for _, start in each.rows("v, valid_from")] == found


def test_files_join_a_history_that_the_table_already_has(each):
    each.sql("create table t (k varchar(9), v varchar(9), valid_from date, valid_to date, unique (k, valid_from))")
    each.sql("insert into t values ('1', 'a', '2024-01-01', '2024-01-05'), ('1', 'b', '2024-01-05', '2024-01-08')")
    before = versions(each)
    each.feed(DATED, mode="history", key="k", delete_when="v = 'D'")
    each.load("20240103.csv", "k,v\n1,c\n")
    each.load("20240105.csv", "k,v\n1,D\n")
    each.load("20240109.csv", "k,v\n1,b\n")
    assert versions(each) == [("a", 1, 3), ("c", 3, 5), ("b", 9, None)]
    for day in 3, 5, 9:
        each.back_out(f"2024010{day}.csv")
    assert versions(each) == before


def test_a_history_that_is_backed_out_whole_leaves_nothing_for_the_next_mode(each):
    each.sql("create table t (k varchar(9), v varchar(9))")
    each.sql("insert into t values ('1', 'start')")
    for name, keys in ("a.csv", {"mode": "history", "key": "k"}), ("b.csv", {"mode": "replace"}):
        each.feed(**keys)
        each.load(name, "k,v\n1,a\n")
        each.back_out(name)
    assert each.values("v") == ["start"]


def test_versions_that_someone_deleted_stay_deleted(each):
    each.feed(DATED, mode="history", key="k")
    each.load("20240101.csv", "k,v\n1,a\n")
    each.load("20240102.csv", "k,v\n1,b\n")
    each.sql("delete from t")
    assert "lacks 1 row" in each.differences()[0]
    each.back_out("20240101.csv")
    assert versions(each) == []


def test_a_back_out_that_would_lose_a_corrected_version_is_refused(each):
    each.feed(DATED, mode="history", key="k")
    each.load("20240101.csv", "k,v\n1,a\n")
    each.sql("update t set v = 'edited'")
    with pytest.raises(Refused, match="--force"):
        each.back_out("20240101.csv")


@pytest.mark.parametrize(
    ("columns", "said"),
    [("k varchar(9) primary key", "one row for each k"), ("k text, valid_to date not null", "NOT NULL")],
)
def test_a_table_that_cannot_hold_a_history_holds_the_feed_up(each, columns, said):
    each.sql(f"create table t ({columns})")
    each.feed(mode="history", key="k")
    each.drop("a.csv", "k\n1\n")
    with pytest.raises(Refused, match=said):
        each.run()


# Undated files under history, and empty files under per


@pytest.mark.parametrize("digits", [None, 0])
def test_each_undated_file_has_a_time_of_its_own(each, digits):
    if digits is not None:
        moment = {"sqlite": "timestamp", "postgresql": "timestamp(0)", "mysql": "datetime", "mssql": "datetime2(0)"}
        own = moment[each.dialect]
        each.sql(f"create table t (k varchar(9), v varchar(9), valid_from {own}, valid_to {own})")
    each.feed(mode="history", key="k")
    for one_pass in "123", "45":
        for v in one_pass:
            each.drop(f"{v}.csv", f"k,v\na,{v}\n")
        each.run()
    assert [v for (v,) in each.sql("select v from t order by valid_from")] == list("12345")
    each.back_out("2.csv")
    each.reload("2.csv")
    assert [v for (v,) in each.sql("select v from t order by valid_from")] == list("12345")
    assert each.differences() == []


STORE_AND_DAY = {"mode": "replace", "per": ["store", "day"], "stamp": {"store": "store", "day": "date"}}


@pytest.mark.parametrize("more", [{}, {"where": "item <> 'void'"}])
def test_an_empty_file_empties_the_slice_of_its_stamps(each, more):
    each.feed("drop/{store}_{date:%Y%m%d}.csv", **STORE_AND_DAY, **more)
    each.drop("north_20240101.csv", "item\nbolt\n")
    each.load("south_20240101.csv", "item\nnut\n")
    voided = "item\nvoid\n" if more else "item\n"
    assert "delete 1." in each.call("try", "t", each.drop("north_20240101.csv", voided, "elsewhere"))
    each.load("north_20240101.csv", voided)
    assert each.values("item") == ["nut"]
    assert each.differences() == []
    each.back_out("north_20240101.csv~3")
    assert each.values("item") == ["bolt", "nut"]


def test_an_empty_file_that_cannot_name_its_slices_fails_under_a_loaded_file_s_name(project):
    project.feed(mode="replace", per="store")
    project.load("a.csv", "store,item\nnorth,bolt\n")
    project.load("b.csv", "store,item\n")
    assert "file-etl backout t a.csv~1" in project.refuse("a.csv", "store,item\n")
    project.feed(mode="replace", per="store", min_rows=0)
    project.reload("a.csv~3")
    assert project.states() == ["loaded"] * 3


@pytest.mark.parametrize("kind", ["postgres"])
def test_keys_differ_in_case_under_a_collation_that_ignores_it(each):
    each.sql("create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    each.sql("create table t (k text collate blind, v text)")
    each.feed(mode="merge", key="k")
    each.load("1.csv", "k,v\na,1\n")
    each.load("2.csv", "k,v\nA,2\n")
    assert each.rows("k, v") == [("A", "2"), ("a", "1")]


def test_a_file_whose_slices_were_all_replaced_says_so_and_its_name_means_the_newer_one(each):
    each.feed(mode="replace", per="k")
    each.load("a.csv", "k,v\n1,old\n")
    each.load("a.csv", "k,v\n1,new\n")
    assert [bool(own.reason and "none of its rows" in own.reason) for own in each.deliveries()] == [True, False]
    assert list(each.reload("a.csv").touched) == [2]
    each.back_out("a.csv")
    assert each.values("v") == ["old"]
    assert each.deliveries()[0].reason is None
