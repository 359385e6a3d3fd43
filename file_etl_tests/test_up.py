"""`file-etl up`, with its real children."""

import json
import signal

import psutil

from file_etl_tests.project import wait_for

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
        ui.server.send_signal(signal.SIGTERM)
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
        ui.server.send_signal(signal.SIGINT)
        assert ui.server.wait(120) == 0
    assert "/assets/file_etl_attention" in log.read_text()
    assert "Traceback" not in log.read_text()
    project.cli("run", exits=2)
