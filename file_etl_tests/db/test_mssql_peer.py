"""SQL Server's error paths, with Microsoft's real ODBC driver against a scripted peer. This is no real server."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from file_etl.db import connect
from file_etl.db.catalog import Catalog
from file_etl.db.errors import BrokenTransaction
from file_etl.errors import BadFile, Outage
from file_etl.ledger import schema
from file_etl_tests.support import tds
from file_etl_tests.support.project import wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TABLE = sa.Table(
    "t",
    sa.MetaData(),
    sa.Column("id", sa.BigInteger, sa.Identity()),
    sa.Column("v", mssql.NVARCHAR(5)),
    sa.Column("amount", sa.Numeric(38, 8)),
    sa.Column("at", mssql.DATETIME2()),
    sa.Column("_file_id", sa.BigInteger),
)


@pytest.fixture
def peer(project):
    with tds.peer() as server:
        project.login = server.url
        project.configure()
        yield server


def load(project, batch=None):
    """Writes rows, and then to the ledger, in one transaction."""

    def work():
        database.loader.insert(TABLE, [batch or pa.record_batch({"v": ["a", None]})], {"_file_id": 7})
        database.execute(schema.deliveries.update().values(state="loaded", reason=None))

    with connect(project.config) as database:
        database.atomically(work)


def after_insert(peer):
    return peer.heard[next(at for at, text in enumerate(peer.heard) if "INSERT INTO" in text) :]


def test_a_load_commits_and_has_no_parameter_described(project, peer):
    peer.script = [("sp_describe", [tds.error(208), tds.ROLLED_BACK])]
    moments = pa.array(["2024-01-02 03:04:05.5", None]).cast(pa.timestamp("us"))
    amounts = pa.array(
        [Decimal("123456789012345678901234567890.12345678"), Decimal("0.00000001")], pa.decimal128(38, 8)
    )
    load(project, pa.record_batch({"v": ['é"?', None], "amount": amounts, "at": moments}))
    insert, update, *_ = (text for text in after_insert(peer) if "INSERT" in text or "UPDATE" in text)
    assert '[0,"é\\"?","123456789012345678901234567890.12345678","2024-01-02T03:04:05.500",7]' in insert
    assert '[1,null,"0.00000001",null,7]' in insert
    assert "c1 nvarchar(max) '$[1]'" in insert
    assert "reason=NULL" in update
    assert "commit" in after_insert(peer)
    assert not any("sp_describe" in text for text in peer.heard)


@pytest.mark.parametrize("first", [tds.count(5), tds.rows((1,))], ids=["its count", "its rows"])
def test_an_error_that_follows_what_a_trigger_answered_fails_the_file(project, peer, first):
    peer.script = [("INSERT INTO", [first, tds.error(50001, "blocked (1205)"), tds.ROLLED_BACK])]
    with pytest.raises(BadFile, match="blocked"):
        load(project)
    assert "commit" not in after_insert(peer)


def test_a_rollback_that_comes_with_no_error_is_not_taken_for_a_load(project, peer):
    peer.script = [("INSERT INTO", [tds.count(2), tds.ROLLED_BACK])]
    with pytest.raises(BrokenTransaction):
        load(project)
    assert "commit" not in after_insert(peer)


@pytest.mark.parametrize(
    ("numbers", "raised"),
    [
        ((511, 547, 1946, 2628, 3609, 8114, 8169, 9400, 9499, 50000, 60000), BadFile),
        ((208, 229, 468, 1132, 1138, 1205, 1222, 1919, 8623, 9002, 10928, 40544), Outage),
    ],
)
def test_only_an_error_that_is_known_to_come_from_a_value_fails_the_file(project, peer, numbers, raised):
    for number in numbers:
        peer.script = [("INSERT INTO", [tds.error(number)])]
        with pytest.raises(raised, match=rf": it went wrong \({number}\)"):
            load(project)


def test_the_count_is_the_statements_own_and_not_its_triggers(project, peer):
    peer.script = [("DELETE", [tds.count(99), tds.rows((1,)), tds.count(2)])]
    with connect(project.config) as database, database.transaction():
        assert database.write(TABLE.delete().where(TABLE.c._file_id == 7)) == 2


def test_closing_frees_the_locks_and_ends_the_session(project, peer):
    with connect(project.config) as database:
        database.lock("feed t")
    wait_for(lambda: "closed" in peer.heard, 10, 0.01)
    assert any("sp_releaseapplock" in text and "file_etl feed t" in text for text in peer.heard)


def test_a_file_may_supply_an_identity(project, peer):
    load(project, pa.record_batch({"id": [5]}))
    statements = [text.split(" (")[0].rpartition("max) ")[2] for text in peer.heard if "INSERT" in text]
    assert [statements[0], statements[-1]] == ["SET IDENTITY_INSERT [t] ON", "SET IDENTITY_INSERT [t] OFF"]


def test_the_sessions_options_are_set_again_after_a_users_statement(project, peer):
    with connect(project.config) as database:
        database.run_user_statement("SET NOCOUNT ON", [])
        assert "SET NOCOUNT OFF" in peer.heard[-1]


def test_very_many_ids_are_no_parameters(project, peer):
    with connect(project.config) as database:
        database.execute(TABLE.delete().where(TABLE.c._file_id.in_(range(3000)), TABLE.c.v == "a"))
    assert any("IN (0, 1, 2, " in text and "t.v = @P1" in text for text in peer.heard)


def test_a_table_is_found_without_listing_any_and_its_times_have_their_places(project, peer, monkeypatch):
    peer.script = [("OBJECT_NAME", [tds.rows(("T",))]), ("sys.columns", [tds.rows(("at", 3, 0), ("v", 0, 0))])]
    table = sa.Table("T", sa.MetaData(), sa.Column("at", mssql.DATETIME2()))
    monkeypatch.setattr(Catalog, "reflected", lambda *_: table)  # SQLAlchemy's own queries are past this peer
    with connect(project.config) as database:
        assert database.catalog.table_named("t", None) == "T"
        assert database.catalog.column_types(database.catalog.reflected("T", None))["at"].scale == 3
    assert not any("INFORMATION_SCHEMA" in text for text in peer.heard)


def test_one_command_takes_the_database_tests_to_a_server(peer):
    peer.script.append(("@@version", [tds.rows(("a scripted peer",))]))
    command = [sys.executable, "-m", "file_etl_tests.sql_server", peer.url, "-q", "--collect-only"]
    done = subprocess.run([*command, "file_etl_tests/engine/test_undo.py"], capture_output=True, text=True, cwd=ROOT)
    tests = [line for line in done.stdout.splitlines() if "::" in line]
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "a scripted peer")
    assert tests and all("mssql" in test for test in tests)
