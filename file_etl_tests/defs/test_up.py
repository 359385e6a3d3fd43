"""`file-etl up`, with its real children."""

import contextlib
import http.client
import itertools
import json
import signal
import urllib.request

import psutil
import pytest
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._grpc.client import DagsterGrpcClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from file_etl_tests.support.project import interrupt, wait_for
from file_etl_tests.support.screens import Screens

pytestmark = pytest.mark.slow

ASSETS = "{assetNodes {assetKey {path}}}"


def test_up_finishes_the_work_of_one_that_was_killed_and_leaves_no_process(project):
    (project.root / "slow.py").write_text(
        "import pathlib, time\n\ndef wait(frame):\n    mark = pathlib.Path(__file__).with_name('reached')\n    "
        "if not mark.exists():\n        mark.touch()\n        time.sleep(600)\n    return frame\n"
    )
    project.feed(transform="slow:wait")
    project.drop("a.csv", "v\n1\n")
    with project.up() as ui:
        wait_for((project.root / "reached").exists)
        orphans = psutil.Process(ui.server.pid).children(recursive=True)
        wait_for(lambda: len(json.loads((project.root / ".file_etl/dagster/up.processes").read_text())) >= len(orphans))
        ui.server.kill()  # alone, which leaves its children running, the stuck load among them
        ui.server.wait()
        _restart(project, orphans)


def _restart(project, orphans):
    with project.up() as ui:
        wait_for(lambda: ui.partitions("t_loaded") == (["a.csv"], []))
        assert ui.ask("{runsOrError {... on Runs {count}}}")["runsOrError"]["count"] >= 2
        family = psutil.Process(ui.server.pid).children(recursive=True)
        listening = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
        interrupt(ui.server)
        assert ui.server.wait(120) == 0
        wait_for(
            lambda: not any(member.is_running() and member.status() != "zombie" for member in family + orphans), 20
        )
    assert (project.values("v"), listening) == (["1"], {"127.0.0.1"})


def test_up_follows_edits_outlives_a_broken_config_and_stops_in_silence(project):
    project.feed("drop/t*")
    config, log = project.root / "file_etl.yaml", project.root / "background.log"
    with project.up() as ui:
        project.configure(feeds={"t": {"files": "drop/t*"}, "u": {"files": "drop/u*"}})
        wait_for(lambda: {"assetKey": {"path": ["u_loaded"]}} in ui.ask(ASSETS)["assetNodes"])
        config.write_text(config.read_text() + "  - [")
        wait_for(lambda: "the last good config is in use" in log.read_text())
        project.drop("u.csv", "v\n1\n")
        wait_for(lambda: ui.partitions("u_loaded") == (["u.csv"], []))
        interrupt(ui.server, signal.SIGINT)
        assert ui.server.wait(120) == 0
    assert "/assets/file_etl_attention" in log.read_text()
    assert "Traceback" not in log.read_text()
    project.cli("run", exits=2)


def status_of(ui, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(ui.address.removeprefix("http://"), timeout=30)) as connection:
        headers = {"Content-Type": "application/json"} | {key.replace("_", "-"): own for key, own in headers.items()}
        connection.request(method, path, '{"query": "{version}"}' if method == "POST" else None, headers)
        reply = connection.getresponse()
        ui.last_headers = reply.headers
        return reply.status


def opens_websocket(ui, **headers):
    try:
        connect(
            f"ws{ui.address[4:]}/graphql", additional_headers=headers, subprotocols=["graphql-ws"], proxy=None
        ).close()
    except InvalidStatus:
        return False
    return True


def test_only_those_who_have_the_token_get_in(project):
    project.feed()
    with project.up() as ui:
        assert ui.token not in (project.root / "background.log").read_text()
        assert (project.root / ".file_etl/ui_token").stat().st_mode & 0o077 == 0
        bearer = f"Bearer {ui.token}"
        for path in "/", "/graphql?query=%7Bversion%7D", "/server_info", "/download_debug/x", "/logs/x", "/?token=no":
            assert status_of(ui, path) == 401
        assert status_of(ui, "/report_asset_materialization/x", "POST", Authorization="Bearer no") == 401
        assert status_of(ui, "/graphql", "POST", Authorization=bearer) == 200

        assert status_of(ui, f"//example.com/runs?token={ui.token}&view=all") == 303
        assert ui.last_headers["Location"] == "/example.com/runs?view=all"
        cookie = ui.last_headers["Set-Cookie"].partition(";")[0]
        assert cookie.startswith(f"file_etl_{ui.address.rpartition(':')[2]}=")
        assert status_of(ui, "/graphql", "POST", Cookie=cookie, Origin=ui.address) == 200
        assert status_of(ui, "/graphql?query=%7Bversion%7D", Cookie=cookie) == 401

        elsewhere = "http://127.0.0.1:1"
        assert status_of(ui, "/graphql", "POST", Cookie=cookie, Origin=elsewhere) == 403
        assert status_of(ui, "/graphql", "POST", Authorization=bearer, Sec_Fetch_Site="same-site") == 403
        assert status_of(ui, "/runs", Cookie=cookie, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document") == 200
        assert opens_websocket(ui, Cookie=cookie, Origin=ui.address)
        assert not opens_websocket(ui, Cookie=cookie, Origin=elsewhere)
        assert not opens_websocket(ui)

        servers = list(code_servers(ui))
        assert len(servers) == 2  # the one that `up` starts, and the one that this starts in turn
        for client in servers:
            with pytest.raises(DagsterUserCodeUnreachableError, match="UNAUTHENTICATED"):
                client.ping("")


def test_a_monitor_learns_of_a_stopped_sensor_and_of_a_kill_but_not_of_a_stop(project):
    def metrics():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{ui.address}/metrics") as reply:
            return reply.read().decode()

    project.feed()
    with project.up() as ui:
        assert 'file_etl_project_check_failing{check="sensors_running"} 0.0' in metrics()
        Screens(ui.server, ui.address, ui.token).switch_sensor(is_on=False)
        wait_for(lambda: 'file_etl_project_check_failing{check="sensors_running"} 1.0' in metrics())
    assert "up has died" in project.cli("status", "--check", exits=2).stdout
    with project.up() as ui:
        assert "is switched off" in project.cli("status", "--check", exits=2).stdout
        interrupt(ui.server)
        assert ui.server.wait(120) == 0
    project.cli("status", "--check")


def code_servers(ui):
    for process in psutil.Process(ui.server.pid).children(recursive=True):
        words = process.cmdline()
        if {"code-server", "grpc"} & set(words):
            options = dict(itertools.pairwise(words))
            yield DagsterGrpcClient(int(options.get("--port", 0)) or None, options.get("--socket"))
