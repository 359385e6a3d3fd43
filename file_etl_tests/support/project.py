"""A folder with a config, a drop folder and a real database, driven through the steps or through the command."""

import contextlib
import functools
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa
import yaml
from typer.testing import CliRunner

from file_etl.cli.main import app
from file_etl.commands import backout, export, reload, run, verify
from file_etl.config.file import load_config
from file_etl.engine.context import lock_feed, open_feed_read_only, open_for_writing
from file_etl.errors import FileEtlError
from file_etl.ledger import where
from file_etl.ledger.ledger import AS_FOUND
from file_etl.retention.compaction import compact
from file_etl.retention.sweep import describe_sweep, sweep

DAY = 86_400
_TSQL_TYPES = {"text": "nvarchar(max)", "timestamp": "datetime2", "boolean": "bit", "add column": "add"}
IN_A_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP} if os.name == "nt" else {"start_new_session": True}
COMMAND = [sys.executable, "-m", "file_etl"]


def need(what, is_there):
    """CI installs everything, so there a missing part is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("FILE_ETL_TEST_NO_SKIPS") else pytest.skip)(f"needs {what}")


@functools.lru_cache(maxsize=4)
def _engine_for(url):
    """A new engine first asks the server about itself. This one holds no connection."""
    return sa.create_engine(url, poolclass=sa.NullPool)


class Project:
    def __init__(self, root, url=None):
        self.root = Path(root)
        self.url = url or f"sqlite:///{self.root / 'warehouse.db'}"
        self.login = None  # the URL for the config, if that is not the owner's
        self.name = "t"  # of the feed that is meant where none is named
        self.dialect = sa.make_url(self.url).get_backend_name().replace("mariadb", "mysql")
        self.env = {k: v for k, v in os.environ.items() if k not in ("DAGSTER_HOME", "FILE_ETL_CONFIG")}
        (self.root / "drop").mkdir(parents=True, exist_ok=True)

    @property
    def engine(self):
        return _engine_for(self.url)

    @property
    def config(self):
        return load_config(self.root / "file_etl.yaml")

    def configure(self, **config):
        config = {"database": self.login or self.url, "defaults": {"settle": "0s"}, **config}
        (self.root / "file_etl.yaml").write_text(
            yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8"
        )

    def feed(self, files="drop/*.*", **keys):
        """One feed, named t."""
        self.configure(feeds={"t": {"files": files, **keys}})

    def drop(self, name, content, folder="drop", age_days=0):
        path = self.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if age_days:
            os.utime(path, (time.time() - age_days * DAY,) * 2)
        return path

    # Through the steps, which is quick

    def do(self, step, *args, feed=None, **options):
        with lock_feed(self.config, feed or self.name) as locked:
            self.returned = step(locked, *args, **options)
            return locked.outcome

    def run(self, feed=None):
        """What a tick and its run do, without Dagster."""

        def one_pass(locked):
            locked.outcome.problems += run.find_files(locked).problems
            run.process_files(locked)

        return self.do(one_pass, feed=feed)

    def export(self, name="out", occasion="asked"):
        return export.export_named(self.config, name, occasion)

    def run_and_export(self):
        return self.run().messages + self.export(occasion="due").problems

    def load(self, name, content):
        self.drop(name, content)
        assert self.run().messages == []

    def refuse(self, name, content):
        """The reason for which the file fails."""
        self.drop(name, content)
        [reason] = self.run().failures.values()
        assert "unexpected fault" not in reason
        return reason

    def back_out(self, file, dry_run=False, **options):
        if not dry_run:
            return self.do(backout.back_out, file, **options)
        with open_feed_read_only(self.config, self.name) as locked:
            backout.back_out(locked, file, **options)
            return locked.outcome

    def reload(self, file, **options):
        return self.do(reload.reload_file, file, **options)

    def reload_all(self, **options):
        return self.do(reload.reload_all, **options)

    def differences(self, feed=None):
        return self.do(verify.verify, feed=feed).problems

    def sweep(self, dry_run=False, **options):
        self.problems = []
        plan = (describe_sweep if dry_run else sweep)(self.config, self.problems, **options)
        for name in self.config.feeds if not dry_run else ():
            self.do(compact, feed=name)
        return plan

    def deliveries(self, feed=None):
        feed = feed or self.name
        with open_for_writing(self.config) as warehouse:
            return warehouse.ledger.select(where.of_feed(feed), ~where.in_state("withdrawn"), order=AS_FOUND)

    def states(self):
        return [delivery.state for delivery in self.deliveries()]

    # Through the command

    def cli(self, *args, exits=0):
        done = subprocess.run(
            [*COMMAND, *args],
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=200,
        )
        done.said = done.stdout + done.stderr
        assert "Traceback" not in done.said, done.said
        assert done.returncode == exits, done.said
        return done

    def call(self, command, *args, exits=0):
        """What a command prints, from within this process, which is quick."""
        done = CliRunner().invoke(app, [command, *map(str, args), "--config", str(self.root / "file_etl.yaml")])
        if isinstance(done.exception, FileEtlError):
            assert done.exception.exit_status == exits, done.exception
            return done.output + str(done.exception)
        if not isinstance(done.exception, SystemExit | None):
            raise done.exception
        assert done.exit_code == exits, done.output
        return done.stdout if command == "ddl" else done.output

    def start(self, *args, command=COMMAND):
        with open(self.root / "background.log", "ab") as log:
            return subprocess.Popen(
                [*command, *args],
                cwd=self.root,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **IN_A_GROUP,
            )

    @contextlib.contextmanager
    def up(self, *args):
        port = free_port()
        server = self.start(*(args or ["up"]), "--port", str(port))
        try:
            wait_for(lambda: f"http://127.0.0.1:{port}" in (self.root / "background.log").read_text())
            [token_file] = self.root.glob("**/.file_etl/ui_token")
            yield Ui(server, f"http://127.0.0.1:{port}", token_file.read_text().strip())
        finally:
            kill_family(server)

    # What came of it

    def sql(self, statement):
        if self.dialect == "mssql" and statement.startswith(("create table", "alter table")):
            statement = re.sub(rf"\b({'|'.join(_TSQL_TYPES)})\b", lambda word: _TSQL_TYPES[word[0]], statement)
        if self.dialect == "mssql" and statement.startswith("insert into"):
            statement = re.sub(r"(?<=, )(true|false)(?=[,)])", lambda word: str(int(word[0] == "true")), statement)
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    def run_script(self, script):
        with self.engine.begin() as connection:
            cursor = connection.connection.cursor()
            for statement in script.split("\nGO\n" if self.dialect == "mssql" else ";\n")[:-1]:
                cursor.execute(statement)

    def snapshot(self):
        """Every table with its rows and its next identity, and every file of the project."""
        files = {name: (self.root / name).read_bytes() for name in self.names(".")}
        if self.dialect == "sqlite":
            return files
        with self.engine.connect() as connection:
            inspector = sa.inspect(connection)
            tables = {name: [inspector.get_indexes(name), self.rows("*", name)] for name in inspector.get_table_names()}
            for name, facts in tables.items():
                facts.append([column["name"] for column in inspector.get_columns(name)])
                facts += self.sql(f"show create table {name}") if self.dialect == "mysql" else []
        return files, tables, self.dialect == "postgresql" and self.rows("sequencename, last_value", "pg_sequences")

    def rows(self, columns, table="t"):
        if not sa.inspect(self.engine).has_table(table):
            return []
        return sorted(self.sql(f"select {columns} from {table}"), key=repr)

    def values(self, column, table="t"):
        return [value for (value,) in self.rows(column, table)]

    def columns(self, table="t"):
        return [c["name"] for c in sa.inspect(self.engine).get_columns(table) if not c["name"].startswith("_")]

    def bad_rows(self):
        """The reason for each row that was set aside, by its line."""
        return dict(self.rows("line, reason", "file_etl_rejects"))

    def run_all(self):
        """Passes over each feed in the order of the config."""
        return [message for name in self.config.feeds for message in self.run(name).messages]

    def text(self, path):
        return (self.root / path).read_bytes().decode()

    def take_away(self, folder):
        """Does what a recipient does, and returns the name and text of each file that was there to see."""
        taken = [(name, self.text(f"{folder}/{name}")) for name in self.names(folder) if not name.startswith(".")]
        for name, _ in taken:
            (self.root / folder / name).unlink()
        return taken

    def names(self, folder):
        base = self.root / folder
        return sorted(
            Path(parent, name).relative_to(base).as_posix() for parent, _, names in os.walk(base) for name in names
        )

    def rename_table(self, old, new):
        self.sql(
            f"exec sp_rename '{old}', '{new}'" if self.dialect == "mssql" else f"alter table {old} rename to {new}"
        )

    @property
    def default_schema(self):
        return sa.inspect(self.engine).default_schema_name

    @property
    def length(self):
        return "len" if self.dialect == "mssql" else "length"

    @property
    def identity_column(self):
        return {
            "sqlite": "integer primary key",
            "postgresql": "integer generated always as identity primary key",
            "mysql": "integer auto_increment primary key",
            "mssql": "integer identity primary key",
        }[self.dialect]


class Ui:
    def __init__(self, server, address, token):
        self.server, self.address, self.token = server, address, token

    def ask(self, query):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(f"{self.address}/graphql", json.dumps({"query": query}).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
            return json.load(reply)["data"]

    def partitions(self, asset):
        """The names of the green ones, and of the red ones."""
        statuses = "assetPartitionStatuses {... on DefaultPartitionStatuses {materializedPartitions failedPartitions}}"
        node = self.ask(f'{{assetNodeOrError(assetKey: {{path: ["{asset}"]}}) {{... on AssetNode {{{statuses}}}}}}}')
        found = node["assetNodeOrError"].get("assetPartitionStatuses", {})
        return tuple(
            sorted(key.split("~")[0] for key in found.get(kind, ()))
            for kind in ("materializedPartitions", "failedPartitions")
        )


def interrupt(child, how=signal.SIGTERM):
    """Asks a process that `start` made to stop. Windows has only Ctrl-Break for that."""
    child.send_signal(signal.CTRL_BREAK_EVENT if os.name == "nt" else how)


def link(path, target):
    """Makes a symbolic link, for which Windows wants a privilege."""
    with contextlib.suppress(OSError):
        path.symlink_to(target)
    need("symbolic links", path.is_symlink())


def kill_family(child):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(child.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=150, every=0.2):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, sa.exc.OperationalError):
            if value := condition():
                return value
        time.sleep(every)
    pytest.fail(f"not within {seconds} s")


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
