"""before_load, after_load and after_backout."""

import pytest

from file_etl.errors import ConfigError, Refused

DATED = "drop/{date:%Y%m%d}.csv"


def entry(word):
    return f"insert into log (word, name, seen) select '{word}', :file_name, count(*) from t where _file_id = :file_id"


LOGGING = {"after_load": entry("in"), "after_backout": entry("out")}


@pytest.fixture
def logged(each):
    each.sql(f"create table log (n {each.identity_column}, word varchar(40), name varchar(40), seen integer)")
    each.log = lambda: each.sql("select word, name, seen from log order by n")
    return each


def test_the_files_facts_are_bound_and_literals_are_left_alone(logged):
    statements = [
        "insert into log (word, name, seen) values (:feed, :file_name, :rows)",
        "insert into log (word, name) values ('5% :rows; ?', :file_date); -- :rows\n"
        "insert into log (word) values ('3')",
    ]
    logged.feed("drop/{date:%Y%m%d}*.csv", before_load=statements[0], after_load=statements, where="v <> '3'")
    logged.load("20240131 o'neil%s.csv", "v\n1\n2\n3\n")
    first = ("t", "20240131 o'neil%s.csv", 2)
    assert logged.log() == [first, first, ("5% :rows; ?", "2024-01-31", None), ("3", None, None)]


def test_statements_may_be_in_a_file_that_no_feed_takes(logged):
    logged.drop(
        "after.sql", "\ufeff/* two; */ insert into log (word) values ('a');\r\ninsert into log (word) values ('b');\r\n"
    )
    logged.feed(after_load="drop/after.sql")
    logged.load("a.csv", "v\n1\n")
    assert [word for word, *_ in logged.log()] == ["a", "b"]
    assert logged.names("drop") == ["after.sql"]


def test_a_statement_that_the_rows_break_fails_the_file_with_all_its_effects(logged):
    logged.sql("create table totals (n integer check (n < 10))")
    logged.feed(columns={"n": "integer"}, after_load=[entry("in"), "insert into totals select sum(n) from t"])
    assert "after_load failed" in logged.refuse("a.csv", "n\n50\n")
    assert logged.log() == []
    assert logged.values("n") == []


def test_a_wrong_statement_holds_the_feed_up(logged):
    logged.feed(after_load="insert into nowhere values (1)")
    logged.drop("a.csv", "v\n1\n")
    with pytest.raises(Refused, match=r"after_load .*nowhere"):
        logged.run()
    assert logged.states() == ["archived"]
    assert logged.values("v") == []


@pytest.mark.parametrize("keys", [{}, {"mode": "merge", "key": "v"}, {"mode": "history", "key": "v"}], ids=str)
def test_after_load_and_after_backout_alternate(logged, keys):
    logged.feed(**LOGGING, **keys)
    logged.load("a.csv", "v\n1\n")
    logged.reload("a.csv")
    logged.reload_all()
    logged.back_out("a.csv", dry_run=True)
    logged.differences()
    logged.back_out("a.csv")
    logged.reload("a.csv")
    came, went = ("in", "a.csv", 1), ("out", "a.csv", 0)
    assert logged.log() == [came, went, came, went, came, went, came]


def test_a_reload_keeps_the_identities_of_merged_rows(logged):
    logged.sql(f"create table t (id {logged.identity_column}, v varchar(9))")
    logged.feed(**LOGGING, mode="merge", key="v")
    logged.load("a.csv", "v\n1\n")
    logged.load("b.csv", "v\n2\n")
    before = logged.rows("id, v")
    logged.reload("a.csv")
    assert logged.rows("id, v") == before
    assert [word for word, *_ in logged.log()] == ["in", "in", "out", "in"]


def test_giving_way_and_coming_back_run_nothing_and_nor_does_a_late_file(logged):
    logged.feed(DATED, mode="replace", **LOGGING)
    logged.load("20240101.csv", "v\n1\n")
    logged.load("20240103.csv", "v\n3\n")
    logged.drop("20240102.csv", "v\n2\n")
    assert "no statement ran" in logged.run().notes[0]
    logged.back_out("20240103.csv")
    logged.back_out("20240101.csv")
    assert [(word, name[7]) for word, name, _ in logged.log()] == [
        ("in", "1"), ("in", "3"), ("out", "3"), ("in", "2"), ("out", "1"),
    ]  # fmt: skip


def test_a_correction_undoes_the_file_that_it_corrects(logged):
    logged.feed(resent="replace", **LOGGING)
    logged.load("a.csv", "v\n1\n")
    logged.load("a.csv", "v\n1\n2\n")
    logged.back_out("a.csv")
    assert [(word, seen) for word, _, seen in logged.log()] == [("in", 1), ("out", 0), ("in", 2), ("out", 0), ("in", 1)]


def test_without_after_backout_nothing_is_undone_or_repeated_unless_forced(logged):
    logged.feed(resent="replace", after_load=entry("in"))
    logged.load("a.csv", "v\n1\n")
    for command in logged.back_out, logged.reload, lambda _: logged.reload_all():
        with pytest.raises(Refused, match=r"no after_backout.*--force"):
            command("a.csv")
    assert "no after_backout" in logged.refuse("a.csv", "v\n2\n")
    assert len(logged.log()) == 1
    logged.reload("a.csv", force=True)
    assert logged.values("v") == ["2"]


def test_a_file_from_before_after_load_has_nothing_to_undo(logged):
    logged.feed()
    logged.load("a.csv", "v\n1\n")
    logged.feed(**LOGGING)
    logged.back_out("a.csv")
    assert logged.log() == []


@pytest.mark.parametrize("statement", ["commit", "delete from log; /* then */ ROLLBACK"])
def test_a_statement_that_would_commit_is_refused_before_any_file_is_touched(logged, statement):
    logged.feed(before_load=statement)
    logged.drop("a.csv", "v\n1\n")
    with pytest.raises(ConfigError, match="would end the load's transaction"):
        logged.run()
    assert logged.names("drop") == ["a.csv"]


@pytest.mark.parametrize("kind", ["mariadb"])
def test_truncate_is_refused_where_it_commits(logged):
    logged.feed(before_load="truncate table log")
    logged.drop("a.csv", "v\n1\n")
    with pytest.raises(ConfigError, match="DELETE"):
        logged.run()


def procedure(project, body):
    if project.dialect == "postgresql":
        return project.sql(f"create procedure bill(id integer, who varchar) language plpgsql as $$ begin {body} end $$")
    return project.sql(f"create procedure bill(id integer, who varchar(40)) begin {body} end")


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_stored_procedure_runs_in_the_loads_transaction(logged):
    refuse = {
        "postgresql": "raise exception 'no thanks';",
        "mysql": "select 'a result first'; signal sqlstate '45000' set message_text = 'no thanks';",
    }[logged.dialect]
    procedure(logged, f"insert into log (name, seen) values (who, id); if who = 'b.csv' then {refuse} end if;")
    logged.feed(after_load="call bill(:file_id, :file_name)")
    logged.load("a.csv", "v\n1\n")
    assert "no thanks" in logged.refuse("b.csv", "v\n2\n")
    assert logged.log() == [(None, "a.csv", 1)]
    assert logged.values("v") == ["1"]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_procedure_that_commits_is_stopped_before_it_does(logged):
    procedure(logged, "insert into log (name) values (who); commit;")
    logged.feed(after_load="call bill(:file_id, :file_name)")
    logged.drop("a.csv", "v\n1\n")
    with pytest.raises(Refused, match=r"would commit|transaction termination"):
        logged.run()
    assert logged.log() == []
    assert logged.values("v") == []
    assert logged.states() == ["archived"]
