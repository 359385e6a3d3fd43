"""`file-etl up`: Dagster's web UI and daemon, as children of this process."""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import urllib.request
import warnings
from collections.abc import Callable
from pathlib import Path

import dagster as dg
import filelock
import psutil

from file_etl.config.keys import Config
from file_etl.defs import partitions
from file_etl.defs.launch import dagster_home, open_instance
from file_etl.errors import Outage, Refused

HOST = "127.0.0.1"


def serve(config: Config, port: int, on_ready: Callable[[str], None]) -> None:
    home = dagster_home(config)
    with open_instance(config) as instance:
        try:
            only_one = filelock.FileLock(home / "up.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise Refused("file-etl up is already running for this project.") from None
        _end(_recorded(home / "up.processes"))  # those of an `up` that was killed alone
        _check_port(port)
        if not os.environ.get("DAGSTER_HOME"):  # in a shared instance, runs may be alive on other machines
            for run in instance.get_runs(
                dg.RunsFilter(statuses=[s for s in partitions.UNFINISHED if s != partitions.Status.QUEUED])
            ):
                instance.report_run_failed(
                    run, "It was running when file_etl stopped. The next pass finishes any load."
                )
    workspace = home / "workspace.yaml"
    workspace.write_text(
        json.dumps(
            {"load_from": [{"python_module": {"module_name": "file_etl.definitions", "location_name": "file_etl"}}]}
        )
    )
    os.chdir(config.path.parent)  # as a service may start anywhere
    os.environ.update(DAGSTER_HOME=str(home), FILE_ETL_CONFIG=str(config.path))
    stop, family = threading.Event(), set[psutil.Process]()
    watcher = threading.Thread(
        target=_watch, args=(config, f"http://{HOST}:{port}", on_ready, stop, family), daemon=True
    )
    stopped = threading.Event()

    def interrupt(*_: object) -> None:
        if not stopped.is_set():
            stopped.set()
            family.update(psutil.Process().children(recursive=True))
            raise KeyboardInterrupt

    for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK":  # a shell's & would leave SIGINT ignored
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), interrupt)
    levels = ["--log-level", "warning", "--code-server-log-level", "error"]
    sys.argv = ["dagster", "dev", "--workspace", str(workspace), "--host", HOST, "--port", str(port), *levels]
    # Its successor, dg, needs a project layout of its own.
    warnings.filterwarnings("ignore", ".*dev_command.* is superseded")
    watcher.start()
    try:
        with only_one, contextlib.suppress(SystemExit, KeyboardInterrupt):
            runpy.run_module("dagster", run_name="__main__")
    finally:
        stop.set()
        _end(family | set(psutil.Process().children(recursive=True)))
    if not stopped.is_set():
        raise Outage("Dagster stopped by itself. Its messages are above.")


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise Refused(f"Port {port} is in use. Choose another with --port.") from None


def _ask(address: str, query: str) -> bool:
    request = urllib.request.Request(
        f"{address}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    )
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()
    except OSError:
        return False
    return True


def _watch(
    config: Config, address: str, on_ready: Callable[[str], None], stop: threading.Event, family: set[psutil.Process]
) -> None:
    """Says when the UI answers, has Dagster load a config that was edited, and remembers whom to stop."""
    loaded = config.path.stat().st_mtime_ns
    while not _ask(address, "{version}"):
        if stop.wait(0.3):
            return
    on_ready(address)
    while not stop.wait(2):
        with contextlib.suppress(OSError, psutil.Error):
            family -= {process for process in family if not process.is_running()}
            family.update(psutil.Process().children(recursive=True))
            (dagster_home(config) / "up.processes").write_text(
                json.dumps([(member.pid, member.create_time()) for member in family])
            )
            if (edited := config.path.stat().st_mtime_ns) != loaded and _ask(
                address, "mutation {reloadWorkspace {__typename}}"
            ):
                loaded = edited


def _recorded(path: Path) -> set[psutil.Process]:
    """The time of its start tells a process from a later one that was given the same id."""
    with contextlib.suppress(OSError, ValueError):
        started = dict(json.loads(path.read_text()))
        return {
            found
            for found in psutil.process_iter(["create_time"])
            if started.get(found.pid, 0) == found.info["create_time"]
        }
    return set()


def _end(processes: set[psutil.Process]) -> None:
    """A load that is cut short is rolled back, and the next start carries on."""
    for finish in psutil.Process.terminate, psutil.Process.kill:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                finish(process)
        processes = set(psutil.wait_procs(list(processes), timeout=3)[1])
