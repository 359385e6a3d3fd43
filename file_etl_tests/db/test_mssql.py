"""What is particular to SQL Server, on its stand-in. All other tests of databases run on that too."""

import os
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects.mssql import pyodbc

from file_etl.config.columns import KINDS, ColumnType
from file_etl.db.mssql.connection import SqlServer
from file_etl.errors import Refused
from file_etl.ledger.schema import metadata
from file_etl.warehouse.sql.statements import statements_in
from file_etl_tests.support.stand_in.rules import BrokenRule

pytestmark = pytest.mark.slow

DIALECT = pyodbc.dialect()
DIALECT._supports_offset_fetch = True


def compiled(statement):
    return statement.compile(dialect=DIALECT)


@pytest.fixture
def server():
    """A SqlServer whose connection records what it is sent."""
    database, sent = SqlServer(sa.make_url("mssql+pyodbc://")), []
    database.connection = SimpleNamespace(dialect=DIALECT, exec_driver_sql=sent.append)
    database.sent = sent
    return database


def test_its_scripts_are_split_at_go_and_its_numbers_have_room(server):
    script = "declare @n int = :rows; exec bill @n\nGO\ndelete from t where v = 'go'"
    first, second = statements_in(server, "t: after_load", script)
    assert first.parameters == ["rows"]
    assert second.text == "\"delete from t where v = 'go'\""
    rounded = server.dialect.expressions.converted(sa.column("v"), ColumnType.parse("decimal(12,2)"))
    assert str(compiled(rounded)) == "round(CAST(v AS NUMERIC(38, 27)), 2)"


def test_the_ledger_and_every_type_use_unicode_and_exact_times(server):
    types = [server.dialect.sql_type(ColumnType.parse(kind.replace("decimal", "decimal(38,2)"))) for kind in KINDS]
    table = sa.Table("t", sa.MetaData(), *(sa.Column(f"c{n}", kind) for n, kind in enumerate(types)))
    assert [str(compiled(kind)) for kind in types] == [
        "NVARCHAR(max)",
        "BIGINT",
        "NUMERIC(38, 2)",
        "FLOAT(53)",
        "BIT",
        "DATE",
        "TIME(6)",
        "DATETIME2(6)",
        "DATETIMEOFFSET(6)",
    ]
    assert [server.dialect.column_type(column.type).kind for column in table.c] == list(KINDS)
    for ledger_table in metadata.sorted_tables:
        text = str(compiled(sa.schema.CreateTable(ledger_table)))
        assert " TEXT" not in text and "DATETIME " not in text
        assert all(
            column.type.length
            for index in ledger_table.indexes
            for column in index.columns
            if isinstance(column.type, sa.String)
        )


BINARY = "collate Latin1_General_100_BIN2"
on_stand_in = pytest.mark.parametrize("kind", ["tsql"])


def pretend(project, statement):
    """Changes what the stand-in's catalog says."""
    url = sa.make_url(os.environ["FILE_ETL_TEST_POSTGRES"]).set(database=project.engine.url.database)
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(f"set search_path = sys; {statement}")


@on_stand_in
@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("select case when 0 then 1 end", 4145),
        ("select n > 1 from u", 102),
        ("select case when n = 1 then null end from u", 8133),
        (f"select 1{'0' * 38}", 1007),
        ("select * from (select n from u order by n) as x", 1033),
        ("select * from (with w as (select n from u) select n from w) as x", 156),
        ("select max(flag) from u", 8117),
        ("create index i on u (words)", 1919),
        ("alter table u alter column n bigint", 5074),
        ("select 1 from u where words = exact", 468),
        ("update u set id = 2", 8102),
    ],
)
def test_the_stand_in_keeps_the_rules(each, statement, error):
    columns = f"id int identity, n int unique, flag bit, words nvarchar(max), exact nvarchar(9) {BINARY}"
    each.sql(f"create table u ({columns})")
    each.sql("insert into u (n, flag, words, exact) values (1, 1, 'a', 'a'), (2, 0, 'b', 'b')")
    with pytest.raises(BrokenRule, match=str(error)):
        each.sql(statement)


@on_stand_in
@pytest.mark.parametrize("keys", [{"mode": "merge", "key": "k"}, {"mode": "history", "key": "k", "full": True}])
@pytest.mark.parametrize("key", ["nvarchar(max)", f"nvarchar(400) {BINARY}"])
def test_a_key_of_a_max_type_or_another_collation_works(each, keys, key):
    each.sql(f"create table t (id int identity, k {key}, v nvarchar(9), n int)")
    each.sql(f"create table u (k nvarchar(9) {BINARY}, n int)")
    each.sql("insert into u values ('x', 7)")
    each.feed(**keys, columns={"n": {"lookup": "u.n", "match": {"k": "v"}, "else": 0}})
    assert "insert 2 rows" in each.call("try", "t", each.drop("a.csv", "k,v\na,x\nA,y\n", "elsewhere"))
    each.load("a.csv", "k,v\na,x\nA,y\n")
    before = each.rows("id, k, v, n")
    each.load("b.csv", "k,v\na,z\n")
    each.back_out("b.csv")
    assert each.rows("id, k, v, n") == before == [(1, "a", "x", 7), (2, "A", "y", 0)]


@on_stand_in
def test_a_new_key_can_be_compared_with_any_other_text(each):
    each.feed(mode="merge", key="k", where="k <> v")
    each.load("a.csv", "k,v\na,b\nA,c\nd,d\n")
    assert each.sql("select count(*) from t where k <> v") == [(2,)]


@on_stand_in
def test_a_computed_text_that_a_varchar_cannot_hold_is_a_bad_row(each):
    each.sql("create table t (narrow varchar(9))")
    each.feed(columns={"v": {"load": False}, "narrow": {"sql": "upper(v)"}}, max_rejects=1)
    each.load("a.csv", "v\né\n日\n")
    assert each.values("narrow") == ["É"]
    assert list(each.bad_rows()) == [3]


@on_stand_in
@pytest.mark.parametrize("column", ["datetime", "float"])
def test_text_is_not_matched_with_a_time_or_a_float(each, column):
    each.sql(f"create table u (k {column}, n int)")
    each.feed(columns={"n": {"lookup": "u.n", "match": {"k": "v"}, "else": 0}})
    each.drop("a.csv", "v\n1\n")
    with pytest.raises(Refused, match="Declare the file's column as"):
        each.run()


@on_stand_in
def test_the_widest_decimal_and_a_guarded_null_can_be_computed(each):
    columns = {"n": "integer", "wide": {"type": "decimal(38,0)", "sql": "n"}, "nothing": {"sql": "null"}}
    each.feed(columns=columns, where="n > 0")
    each.load("a.csv", "n\n1\n")
    assert each.rows("wide, nothing") == [(1, None)]


@on_stand_in
def test_a_key_of_a_saved_row_can_be_widened(each):
    each.sql("create table t (k int, v nvarchar(9))")
    each.feed(mode="merge", key="k")
    each.load("a.csv", "k,v\n1,a\n")
    [index] = [own["name"] for own in sa.inspect(each.engine).get_indexes("t") if own["column_names"] == ["k"]]
    each.sql(f"DROP INDEX {index} ON t")
    each.sql("alter table t alter column k bigint")
    each.load("b.csv", "k,v\n1,b\n9000000000,c\n")
    each.back_out("b.csv")
    assert each.rows("k, v") == [(1, "a")]


@on_stand_in
def test_only_a_row_that_comes_back_needs_identity_insert(each, monkeypatch):
    from file_etl_tests.support.stand_in.driver import Cursor  # which needs pyodbc

    switches, switch = [], Cursor._set
    monkeypatch.setattr(Cursor, "_set", lambda self, *words: switches.append(words[0]) or switch(self, *words))
    each.sql("create table t (id int identity, k nvarchar(9))")
    each.feed(mode="merge", key="k", full=True)
    each.load("a.csv", "k\na\nb\n")
    each.load("b.csv", "k\na\nc\n")
    assert "IDENTITY_INSERT" not in switches
    each.back_out("b.csv")
    assert each.rows("id, k") == [(1, "a"), (2, "b")]


@on_stand_in
def test_a_refused_row_leaves_identity_insert_off(each):
    each.sql("create table t (id int identity, n int check (n > 0))")
    each.sql("create table u (id int identity, n int)")
    each.feed(tables={"t": {"max_rejects": 1}, "u": {}})
    each.load("a.csv", "id,n\n7,0\n8,1\n")
    assert each.rows("id, n") == [(8, 1)]
    assert each.rows("id, n", "u") == [(7, 0), (8, 1)]


@on_stand_in
def test_an_identity_that_is_not_the_key_is_never_updated(each):
    each.sql("create table t (id int identity, k nvarchar(9), v nvarchar(9))")
    each.feed(mode="merge", key="k")
    each.drop("a.csv", "id,k,v\n7,a,old\n")
    with pytest.raises(Refused, match="is an identity, which the database cannot update"):
        each.run()


COLUMNS = """drop view columns; create view columns as select attrelid as object_id, attname::text as name, 7 as scale,
    (attname = '{}')::int as is_masked, (attname = '{}')::int as generated_always_type from pg_attribute"""


READING_A_SECRET = {
    "lookup": {"lookup": "u.secret", "match": {"k": "k"}, "else": "-"},
    "view": {"lookup": "v.shown", "match": {"k": "k"}, "else": "-"},
    "subquery": {"sql": "(select max(secret) from u)"},
}


@on_stand_in
@pytest.mark.parametrize("way", ["own table", *READING_A_SECRET])
def test_a_masked_column_holds_the_feed_up_until_the_login_may_unmask(each, way):
    table = "t" if way == "own table" else "u"
    each.sql(f"create table {table} (k nvarchar(9), secret nvarchar(9))")
    each.sql(f"create view v as select k, secret as shown from {table}")
    each.feed(columns={"found": READING_A_SECRET[way]} if table == "u" else {})
    rights = "create or replace function has_perms_by_name(text, text, text, text = null, text = null) returns integer"
    pretend(each, f"{COLUMNS.format('secret', '')}; {rights} return ($3 <> 'UNMASK')::integer")
    each.drop("a.csv", "k\na\n")
    with pytest.raises(Refused, match="GRANT UNMASK"):
        each.run()
    pretend(each, f"{rights} return 1")
    assert each.run().messages == []


@on_stand_in
def test_hidden_definitions_hold_the_feed_up(each):
    each.sql("create table t (k nvarchar(9) default 'x')")
    view = "default_constraints as select adrelid as parent_object_id, null::text as definition from pg_attrdef"
    pretend(each, f"create or replace view {view}")
    each.feed()
    each.drop("a.csv", "k\na\n")
    with pytest.raises(Refused, match="GRANT VIEW DEFINITION"):
        each.run()


@on_stand_in
def test_the_period_of_a_temporal_table_is_never_written(each):
    each.sql("create table t (k nvarchar(9), since datetime2)")
    pretend(each, COLUMNS.format("", "since"))
    each.feed(mode="merge", key="k")
    each.do(lambda locked: locked.tables()[0].target.stored)
    assert [column.name for column in each.returned] == ["k"]


@on_stand_in
def test_rows_that_an_index_drops_fail_the_file(each):
    each.sql("create table t (k nvarchar(9) unique)")
    drops = "create function dropped() returns trigger language plpgsql as 'begin return null; end'"
    hides = "create or replace view triggers as select 0::oid as parent_id"
    ignores = "create or replace view indexes as select indrelid as object_id, 1 as ignore_dup_key from pg_index"
    trigger = "create trigger d before insert on dbo.t for each row when (new.k = 'b') execute function dropped()"
    pretend(each, f"{drops}; {trigger}; {hides}; {ignores}")
    each.feed()
    assert "IGNORE_DUP_KEY" in each.refuse("a.csv", "k\na\nb\n")


@pytest.mark.parametrize(
    ("batch", "commits"),
    [
        ("insert into u values (1); commit; select 1", True),
        ("begin tran; commit; commit", True),
        ("begin try begin transaction; delete u; commit end try begin catch rollback; throw end catch", False),
        ("select 'commit' -- commit", False),
    ],
)
def test_a_commit_is_found_anywhere_in_a_batch(server, batch, commits):
    [statement] = statements_in(server, "t: after_load", batch)
    assert server.dialect.commits(statement.words) == commits
