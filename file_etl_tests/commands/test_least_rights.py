"""A login that may only read and write rows, on what `ddl` prints; and where the ledger goes."""

import pytest
import sqlalchemy as sa

from file_etl.errors import ConfigError, FileEtlError, Refused
from file_etl_tests.conftest import new_database
from file_etl_tests.support.logins import limited_login
from file_etl_tests.support.project import Project

on_servers = pytest.mark.parametrize("kind", ["postgres", "mariadb"])
COLUMNS = {"k": "text(9)", "v": "text(9)"}
MODES = {
    "appended": {},
    "replaced": {"mode": "replace"},
    "sliced": {"mode": "replace", "per": "k"},
    "merged": {"mode": "merge", "key": "k"},
    "deleting": {"mode": "merge", "key": "k", "delete_when": "v = 'D'", "full": True},
    "versions": {"mode": "history", "key": "k"},
    "looking": {"columns": {**COLUMNS, "w": {"lookup": "merged.v", "match": {"k": "k"}, "else": "none"}}},
}


def tables(project, schema=None):
    return sorted(sa.inspect(project.engine).get_table_names(schema))


@on_servers
def test_a_limited_login_does_every_mode_on_the_printed_ddl(each, other_schema):
    def configure():
        feeds = {name: {"files": f"drop/{name}/*", "columns": COLUMNS, **keys} for name, keys in MODES.items()}
        each.configure(ledger_schema=other_schema, feeds=feeds)

    each.sql(f"create table replaced (id {each.identity_column}, k varchar(9), v varchar(9) default '100%')")
    each.sql("insert into replaced (k, v) values ('0', 'start')")
    for name in MODES:
        (each.root / "drop" / name).mkdir()
    with limited_login(each, other_schema):
        configure()
        assert "CREATE TABLE" in each.call("check", exits=1)
        each.run_script(each.call("ddl"))
        assert each.call("ddl") == "-- Nothing is needed.\n"
        assert "problem" not in each.call("check")
        for each.name in MODES:
            each.load(f"{each.name}/a.csv", "k,v\n1,a\n")
            each.load(f"{each.name}/b.csv", "k,v\n1,b\n2,D\n")
            each.back_out("b.csv")
            each.reload_all()
            assert each.rows("k, v", each.name) == [("1", "a")]
            assert each.differences() == []
        each.back_out("a.csv", feed="replaced")
        each.sweep()
    assert each.rows("id, v", "replaced") == [(1, "start")]
    assert [name for name in tables(each) if name.startswith("file_") and "_held_" not in name] == []


@on_servers
def test_a_missing_right_gives_the_statement_and_fails_no_file(each):
    with limited_login(each):
        each.feed(mode="merge", key="k", columns=COLUMNS)
        with pytest.raises(Refused, match=r"(?s)lacks a right.*CREATE TABLE file_etl_"):
            each.run()
        each.run_script(each.call("ddl"))
        each.drop("a.csv", "k,v,added\n1,a,x\n")
        with pytest.raises(Refused, match=r"ALTER TABLE .t. ADD .added."):
            each.run()
        assert "held up" in each.call("status")
        each.run_script(each.call("ddl", "t"))
        assert each.run().messages == []
    assert each.rows("k, added") == [("1", "x")]


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_missing_right_to_rows_is_named_by_check_and_by_the_load(each):
    each.sql("create table t (id serial, k text)")
    each.feed()
    each.load("a.csv", "k\n1\n")
    with limited_login(each) as login:
        each.feed()
        each.sql(f"revoke insert on t from {login}; revoke usage on t_id_seq from {login}")
        said = each.call("check", exits=1)
        assert f'GRANT INSERT ON "t" TO "{login}";' in said
        assert f'GRANT USAGE ON SEQUENCE t_id_seq TO "{login}";' in said
        each.drop("b.csv", "k\n2\n")
        with pytest.raises(FileEtlError, match=r'(?s)lacks a right.*COPY "t"'):
            each.run()
        assert each.states() == ["loaded", "archived"]


def test_ddl_makes_what_a_load_would_have_made(each, kind, tmp_path):
    def described(project):
        inspector = sa.inspect(project.engine)
        columns = {name: [(c["name"], str(c["type"])) for c in inspector.get_columns(name)] for name in tables(project)}
        return columns, {name: inspector.get_indexes(name) for name in columns}, project.rows("*", "file_etl_tables")

    keys = {"mode": "history", "key": "k", "columns": {**COLUMNS, "100%": "decimal(5,2)"}, "stamp": {"size": "size"}}
    with new_database(kind) as url:
        loaded = Project(tmp_path / "loaded", url)
        loaded.feed(**keys)
        loaded.load("a.csv", "k,v,100%\n1,a,2\n")
        each.feed(**keys)
        each.run_script(each.call("ddl", "t"))
        assert described(each) == described(loaded)


def test_ddl_gives_a_shared_table_once_and_names_what_it_leaves_out(project):
    feeds = {name: {"files": f"drop/{name}*", "table": "t", "columns": {name: "text"}} for name in "ab"}
    project.configure(feeds={**feeds, "vague": {"files": "drop/v*"}})
    script = project.call("ddl")
    assert script.startswith("-- Left out: vague")
    project.run_script(script)
    assert project.columns() == ["a", "b"]


@on_servers
@pytest.mark.parametrize("is_named_first", [False, True])
def test_the_ledger_stays_where_it_is_until_someone_moves_it(each, other_schema, is_named_first):
    old, new = (other_schema, "") if is_named_first else ("", other_schema)
    feeds = {"t": {"files": "drop/*", "take": "copy"}}
    each.configure(ledger_schema=old, feeds=feeds)
    each.load("a.csv", "k\n1\n")
    each.configure(ledger_schema=new, feeds=feeds)
    with pytest.raises(Refused, match="The ledger is in the schema"):
        each.run()
    assert "The ledger is in the schema" in each.call("status", exits=1)
    old, new = old or each.default_schema, new or each.default_schema
    for name in (name for name in tables(each, old) if name.startswith("file_etl_")):
        each.sql(
            f"alter table {old}.{name} " + (f"rename {new}.{name}" if each.dialect == "mysql" else f"set schema {new}")
        )
    each.load("b.csv", "k\n2\n")
    assert each.values("k") == ["1", "2"]


@pytest.mark.parametrize("kind", ["mariadb"])
def test_another_database_on_the_server_cannot_take_the_same_ledger(each, other_schema, tmp_path):
    with new_database("mariadb") as url:
        site = Project(tmp_path / "test_site", url)
        for project in each, site:
            project.configure(ledger_schema=other_schema, feeds={"t": {"files": "drop/*"}})
        each.run()
        with pytest.raises(Refused, match="is that of the database"):
            site.run()


@on_servers
def test_a_schema_is_never_made_unasked(each):
    each.configure(ledger_schema="mistyped", feeds={"t": {"files": "drop/*"}})
    with pytest.raises(Refused, match="CREATE SCHEMA"):
        each.run()
    assert each.call("ddl").count("CREATE SCHEMA") == 1


def test_sqlite_has_no_ledger_schema(project):
    project.configure(ledger_schema="etl", feeds={"t": {"files": "drop/*"}})
    with pytest.raises(ConfigError, match="no schemas"):
        project.run()
