"""Without a SQL Server: every statement that the other databases run is also compiled for it."""

import re
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects.mssql import pyodbc

from file_etl.config.columns import KINDS, ColumnType
from file_etl.db.connection import Database
from file_etl.db.mssql.connection import SqlServer
from file_etl.db.mssql.dialect import SqlServerDialect
from file_etl.db.postgres.dialect import PostgresDialect
from file_etl.ledger.schema import metadata
from file_etl.warehouse.sql.statements import statements_in
from file_etl_tests.conftest import new_database
from file_etl_tests.support.project import Project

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


def test_every_statement_of_a_full_life_compiles(tmp_path, monkeypatch, server):
    seen, execute = [], Database.execute
    monkeypatch.setattr(
        Database, "execute", lambda self, statement, *rest: seen.append(statement) or execute(self, statement, *rest)
    )
    # PostgreSQL builds its statements as SQL Server does, but for the two expressions that are checked below.
    with new_database("postgres") as url:
        p = Project(tmp_path, url)
        p.sql("create table t (k varchar(9), v text)")
        p.sql("insert into t values ('0', 'start')")
        for keys in {"mode": "merge", "key": "k"}, {"keep_latest": {"older": "keep"}}, {"resent": "replace"}:
            p.feed(**keys, max_rejects=1, archive_days=0)
            p.reload_all()
            p.drop(f"many{len(seen)}.csv", f"k,v\n1,{len(seen)}\nx\n")
            p.load("a.csv", f"k,v\n1,{len(seen)}\n0,x\n")
            p.reload("a.csv")
            assert p.differences() == []
            p.back_out("a.csv")
            p.sweep()
    texts = {
        str(compiled(statement))
        for statement in seen
        if not isinstance(statement, sa.TextClause) and "advisory" not in str(statement)
    }
    assert len(texts) > 50
    for text in texts:
        assert not any(foreign in text for foreign in (" LIMIT ", " true", " false", "NULLS ", "USING ")), text


@pytest.mark.parametrize(
    "keys",
    [
        {"mode": "replace", "per": "k"},
        {"mode": "merge", "key": "k", "full": True, "delete_when": "v = 'D'", "repeated_keys": "last"},
        {"mode": "history", "key": "k", "full": True},
    ],
    ids=["slices", "deletions", "history"],
)
def test_every_statement_of_a_load_with_sql_compiles(tmp_path, monkeypatch, keys):
    seen, execute = [], Database.execute
    monkeypatch.setattr(
        Database, "execute", lambda self, statement, *rest: seen.append(statement) or execute(self, statement, *rest)
    )
    monkeypatch.setattr(PostgresDialect.expressions, "evaluated_once", SqlServerDialect.expressions.evaluated_once)
    with new_database("postgres") as url:
        p = Project(tmp_path, url)
        p.sql("create table t (k varchar(9), v text check (v <> 'bad'), id integer)")
        p.sql("create table ids (k varchar(9), id integer)")
        columns = {"id": {"lookup": "ids.id", "match": {"k": "k"}, "else": 0}, "w": {"type": "text(9)", "sql": "v"}}
        p.feed(**keys, columns=columns, where="k <> '9'", reject_when="k = '8'")
        p.load("a.csv", "k,v\n1,a\n9,a\n")
        p.refuse("b.csv", "k,v\n1,bad\n")
        p.reload("a.csv")
        assert p.differences() == []
        p.back_out("a.csv")
    own = [statement for statement in seen if not isinstance(statement, sa.TextClause)]
    texts = {str(compiled(statement)) for statement in own if "advisory" not in str(compiled(statement))}
    assert len(texts) > 40
    for text in texts:
        assert not any(foreign in text for foreign in (" LIMIT ", " true", " false", "DISTINCT FROM", "USING ")), text
        assert not re.search(r"^INSERT.*\bWITH file_etl", text, re.DOTALL), text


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


def test_its_own_statements_are_transact_sql(server):
    key = server.dialect.sql_type(ColumnType("text"), key=True)
    table = sa.Table(
        "a]b",
        sa.MetaData(),
        sa.Column("id", sa.Integer, sa.Identity()),
        sa.Column("k", key),
        sa.Column("_file_id", sa.BigInteger),
        schema="s",
    )
    other = table.to_metadata(sa.MetaData(), name="#other", schema=None)
    assert server.loader.create_temporary("x", list(table.c)) == "#x"
    server.loader.insert_whole_rows(table, other.select())
    copy, restore = server.sent
    assert copy.startswith("SELECT * INTO [#x] FROM (") and "LEFT OUTER JOIN" in copy
    assert restore.startswith("SET IDENTITY_INSERT [s].[a]]b] ON; INSERT INTO [s].[a]]b]") and restore.endswith("OFF")
    assert str(compiled(key)) == "NVARCHAR(400) COLLATE Latin1_General_100_BIN2"
    assert "hashbytes('SHA2_256'" in str(
        compiled(server.dialect.delete_joined(table, other, server.dialect.same_key(table.c.k, other.c.k)))
    )
