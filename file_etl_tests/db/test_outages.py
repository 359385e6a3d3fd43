"""One file, one connection or one long reader stops nothing else, and nothing waits for ever in silence."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from file_etl.commands import run, worker
from file_etl.config.file import parse_config
from file_etl.db import connect, connection, server
from file_etl.defs.launch import run_feed
from file_etl.engine import context
from file_etl.engine.context import lock_feed
from file_etl.errors import ConfigError, Outage
from file_etl_tests.support.project import kill_family, need, wait_for, zipped

on_servers = pytest.mark.parametrize("kind", ["postgres", "mariadb"])
DATED = "drop/{date:%Y%m%d}.csv"
STEP = """
import os, pathlib, re, signal, time
def step(frame):
    with pathlib.Path(__file__).with_name("tries").open("a") as tries:
        tries.write(frame["v"].iloc[0] + " ")
    if frame["v"].iloc[0] == "poison":
        {}
    return frame
"""


def poisoned(project, deed):
    (project.root / "own.py").write_text(STEP.format(deed))
    project.feed(DATED, transform="own:step")
    for day, value in enumerate(["before", "poison", "after"], 1):
        project.drop(f"2024010{day}.csv", f"v\n{value}\n")


@pytest.mark.parametrize(
    ("deed", "cause"), [("os._exit(9)", "exited with status 9"), ("os.kill(os.getpid(), 9)", "memory runs out")]
)
def test_a_file_that_kills_its_worker_three_times_fails_alone(project, deed, cause):
    poisoned(project, deed)
    said = project.call("run", exits=1)
    assert "20240102.csv: the process that read it died 3 times" in said
    assert cause in said
    assert "2 loaded, 1 failed" in said
    assert (project.root / "tries").read_text().count("poison") == 3


def test_killing_the_whole_command_counts_for_nothing(project):
    poisoned(project, "time.sleep(600)")
    for kills in range(1, worker.DEATHS + 1):
        run = project.start("run")
        wait_for(lambda: (project.root / "tries").read_text().count("poison") == kills, every=0.05)  # noqa: B023
        kill_family(run)
    (project.root / "own.py").write_text(STEP.format("pass"))
    project.call("run")
    assert project.states() == ["loaded"] * 3


def test_a_transform_that_never_returns_fails_its_file(project, monkeypatch):
    monkeypatch.setenv("FILE_ETL_TRANSFORM_SECONDS", "2")
    poisoned(project, "time.sleep(600)")
    [reason] = project.run().failures.values()
    assert "did not return" in reason
    assert project.values("v") == ["after", "before"]


def test_a_worker_that_gives_no_sign_of_life_is_ended(project, monkeypatch):
    monkeypatch.setenv("FILE_ETL_TRANSFORM_SECONDS", "3")
    for name, value in {"_GRACE_SECONDS": 0, "_BEAT_SECONDS": 0.1, "DEATHS": 1}.items():
        monkeypatch.setattr(worker, name, value)
    poisoned(project, "re.match('(a+)+b', 'a' * 99)")
    assert "without a sign of life" in project.call("run", exits=1)
    assert project.states() == ["loaded", "failed", "loaded"]


class Proxy:
    """Passes bytes to a server. Once it has seen `fatal`, that connection stays open and passes nothing."""

    def __init__(self, host, port):
        self.fatal, self.listener, self.ends = None, socket.create_server(("127.0.0.1", 0)), []
        threading.Thread(target=self._accept, args=[(host, port)], daemon=True).start()

    def _accept(self, address):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(address)
                self.ends += ends
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self._pass, args=pair, daemon=True).start()

    def _pass(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.fatal and self.fatal in data:
                    self.fatal = None
                    return
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        for end in self.listener, *self.ends:
            end.close()


@on_servers
@pytest.mark.parametrize("fatal", [b"a-value", b"UPDATE file_etl_deliveries SET state"])
def test_a_connection_that_goes_silent_is_cut_and_its_locks_are_freed(each, monkeypatch, fatal):
    monkeypatch.setattr(server, "CHECK_SECONDS", 0.3)
    url = sa.make_url(each.url)
    with contextlib.closing(Proxy(url.host, url.port or {"postgresql": 5432, "mysql": 3306}[each.dialect])) as proxy:
        plain = {"postgresql": {"sslmode": "disable"}, "mysql": {"ssl_disabled": "true"}}[each.dialect]
        each.login = url.set(port=proxy.listener.getsockname()[1], query=plain).render_as_string(False)
        each.feed()
        each.drop("a.csv", "v\na-value\n")
        proxy.fatal = fatal
        with pytest.raises(Outage, match="went silent"):
            each.run()
        assert each.run().messages == []
    assert each.values("v") == ["a-value"]


@on_servers
def test_a_long_statement_or_a_slow_transform_is_not_taken_for_silence(each, monkeypatch):
    monkeypatch.setattr(server, "CHECK_SECONDS", 0.2)
    (each.root / "own.py").write_text(
        "import time\ndef step(f):\n    time.sleep(1.5 * (f._line.min() > 2))\n    return f\n"
    )
    each.feed(transform="own:step", after_load=f"select {'pg_' if each.dialect == 'postgresql' else ''}sleep(1.5)")
    each.load("a.csv", "v\n" + ("x" * 999 + "\n") * 3000)
    assert each.states() == ["loaded"]


def test_a_command_says_whom_it_waits_for_and_a_pass_gives_up_in_the_end(each, monkeypatch, caplog):
    monkeypatch.setattr(connection, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(context, "LOCK_TIMEOUT_SECONDS", 0.3)
    each.feed()
    with lock_feed(each.config, "t"):
        [result] = run_feed(each.config, "t")
    holders = {"mysql": "session ", "mssql": f"process {os.getpid()} on "}
    holder = holders.get(each.dialect, f"file-etl, process {os.getpid()} of ")
    assert f"Feed t is held by {holder}" in caplog.text
    assert result.problems[0].startswith(f"Feed t is held by {holder}")


def test_a_feed_that_is_stuck_behind_its_lock_is_reported(project, dagster):
    project.drop("a.csv", "n\n1\n")
    project.do(run.find_files)
    project.sql("update file_etl_deliveries set found_at = '2020-01-01 00:00:00.000000'")
    with lock_feed(project.config, "t"):
        dagster.tick()
        for said in dagster.problems("no_stuck_files")[0], project.call("status"):
            assert "is still not loaded. Feed t is held by file-etl, process" in said


@on_servers
@pytest.mark.parametrize("code", ["U0001", "55000"])
def test_a_triggers_error_with_any_code_fails_that_file_alone(each, code):
    each.sql("create table t (id integer)")
    if each.dialect == "postgresql":
        body = f"begin if new.id = 13 then raise 'blocked' using errcode = '{code}'; end if; return new; end"
        each.sql(f"create function refuse() returns trigger language plpgsql as $$ {body} $$")
        each.sql("create trigger refuse before insert on t for each row execute function refuse()")
    else:
        signal = f"signal sqlstate '{code}' set mysql_errno = 30001, message_text = 'blocked'"
        each.sql(f"create trigger refuse before insert on t for each row if new.id = 13 then {signal}; end if")
    each.feed(DATED)
    each.drop("20240102.csv", "id\n1\n")
    assert "line 3: the database refused it: blocked" in each.refuse("20240101.csv", "id\n12\n13\n")
    assert each.values("id") == [1]


@pytest.mark.parametrize("kind", ["postgres"])
def test_an_error_that_does_not_repeat_fails_no_file_and_a_broken_trigger_fails_none_either(each):
    def trigger(body):
        each.sql(
            f"create or replace function f() returns trigger language plpgsql as $$ begin {body}; return new; end $$"
        )

    each.sql("create table t (id integer); create sequence tries")
    trigger("if nextval('tries') = 1 then raise 'once' using errcode = 'U0001'; end if")
    each.sql("create trigger f before insert on t for each row execute function f()")
    each.feed()
    each.load("a.csv", "id\n1\n")
    trigger("delete from nowhere")
    each.drop("b.csv", "id\n2\n")
    with pytest.raises(Outage, match="nowhere"):
        each.run()
    assert each.states() == ["loaded", "archived"]


@on_servers
def test_a_column_that_waits_behind_a_long_reader_keeps_no_other_reader_out(each):
    each.feed()
    each.load("a.csv", "v\n1\n")
    each.drop("b.csv", "v,w\n2,3\n")
    impatient = "set lock_timeout = '5s'" if each.dialect == "postgresql" else "set lock_wait_timeout = 5"
    with ThreadPoolExecutor(1) as pool, each.engine.connect() as long, each.engine.connect() as other:
        long.exec_driver_sql("select * from t").all()
        loading = pool.submit(each.run)
        other.exec_driver_sql(impatient)
        for _ in range(12):
            time.sleep(0.2)
            assert len(other.exec_driver_sql("select v from t").all()) == 1
            other.commit()
        long.commit()
        assert loading.result().messages == []
    assert each.columns() == ["v", "w"]


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)),
        "feeds: &a {t: *a, u: *a, v: *a}",
        "feeds: " + "[" * 5000 + "]" * 5000,
    ],
    ids=["aliases", "a circle", "brackets"],
)
def test_a_config_without_end_is_refused(tmp_path, text):
    with pytest.raises(ConfigError, match=r"limit|too deep"):
        parse_config(text, tmp_path / "file_etl.yaml")


@pytest.mark.parametrize("lines", [["a" * 60], ["a" * 27] * 3000], ids=["one line", "each a little"])
def test_an_expression_that_backtracks_is_refused(project, lines):
    project.feed(read={"only": "(a|aa)+$"})
    assert "read.only takes too long" in project.refuse("a.csv", "v\n" + "".join(f"{line}b\n" for line in lines))


def test_a_full_temporary_folder_is_named(project):
    small = project.root / "small"
    small.mkdir()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    need(
        "the right to mount", is_root and not subprocess.call(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", small])
    )
    try:
        project.feed()
        project.drop("a.zip", zipped({"a.csv": "v\n" + "0123456789\n" * 200_000}))
        project.env["TMPDIR"] = str(small)
        assert f"the temporary folder {small} is full" in project.cli("run", exits=1).said
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
    assert project.states() == ["archived"]


@pytest.mark.parametrize("kind", ["mariadb"])
def test_a_server_gets_no_file_of_ours_whatever_it_asks_for(each):
    own = each.drop("own.txt", "kept here\n", "private")
    each.sql("create table t (v text)")
    each.feed()
    asking = f"LOAD DATA LOCAL INFILE '{own}' INTO TABLE t"
    with connect(each.config) as database, database.transaction():
        database.driver.offer = memoryview(b"offered\n")
        database.run(asking)
    with pytest.raises(Outage, match="was refused"), connect(each.config) as database, database.transaction():
        database.run(asking)
    assert each.values("v") == ["offered"]
