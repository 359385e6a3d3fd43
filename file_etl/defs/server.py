"""`file-etl up`: Dagster's code server, web UI and daemon, as children of this process."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlencode

import dagster as dg
import filelock
import psutil

from file_etl.config import last_good
from file_etl.config.keys import Config
from file_etl.defs import child, specs, workarounds
from file_etl.defs.launch import dagster_home, open_instance
from file_etl.defs.results import CUT_SHORT
from file_etl.defs.service_monitor import ServiceMonitor
from file_etl.defs.specs import LOCATION
from file_etl.defs.ui_token import token_of
from file_etl.errors import ConfigError, Outage, Refused, hide, redacted
from file_etl.monitoring import project

HOST = "127.0.0.1"
Say = Callable[[str], None]


def serve(config: Config, port: int, say: Say, warn: Say, shows_token: bool) -> None:
    """Runs Dagster's code server, web UI and daemon until a signal stops them."""
    with _only_one(config), tempfile.TemporaryDirectory(prefix="file_etl_") as private:
        _check_port(port)
        last_good.pin_database(config)
        last_good.keep(config.path)
        service = _Service(config, f"http://{HOST}:{port}", say, warn)
        try:
            service.start(port, Path(private))
            with open_instance(config) as instance:
                service.watch(shows_token, ServiceMonitor(config, instance))
            project.forget_service(config)  # as it was stopped on purpose
        finally:
            service.stop()
            _cancel_unfinished(config)
            last_good.forget(config.path)


@contextlib.contextmanager
def _only_one(config: Config) -> Iterator[None]:
    """Holds the lock that allows one `up` for a project, and cleans up after an `up` that was killed."""
    home = dagster_home(config)
    with contextlib.ExitStack() as stack:
        with open_instance(config):
            try:
                stack.enter_context(filelock.FileLock(home / "up.lock").acquire(blocking=False))
            except filelock.Timeout:
                raise Refused("file-etl up is already running for this project.") from None
            _end(_recorded(home / "up.processes"))
        _cancel_unfinished(config)
        yield


def _cancel_unfinished(config: Config) -> None:
    if not os.environ.get("DAGSTER_HOME"):  # in a shared instance, runs may be alive on other machines
        with open_instance(config) as instance:
            for run in instance.get_runs(dg.RunsFilter(statuses=list(workarounds.GRACE_SECONDS))):
                instance.report_run_canceled(run, CUT_SHORT)


class _Service:
    """Starts, watches and stops Dagster's processes."""

    def __init__(self, config: Config, address: str, say: Say, warn: Say) -> None:
        self.config = config
        self.home = dagster_home(config)
        self.address = address
        self.token = token_of(config)
        self.secret = secrets.token_hex()  # of the code server
        hide(self.token.value)
        self.say = say
        self.warn = warn
        self.stopping = threading.Event()
        self.children: list[subprocess.Popen[str]] = []
        self.family: set[psutil.Process] = set()

    def start(self, port: int, private: Path) -> None:
        for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK":  # a shell's & would leave SIGINT ignored
            is_under_nohup = (
                name == "SIGHUP" and hasattr(signal, name) and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            )
            if hasattr(signal, name) and not is_under_nohup:
                signal.signal(getattr(signal, name), lambda *_: self.stopping.set())
        # A socket in a folder of our own admits no other user. Windows has only ports.
        where = {"host": HOST, "port": _free_port()} if sys.platform == "win32" else {"socket": str(private / "code")}
        workspace = self.home / "workspace.yaml"
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": {**where, "location_name": LOCATION}}]}))
        listening = [word for key, value in where.items() for word in (f"--{key}", str(value))]
        module = ["--module-name", "file_etl.definitions", "--location-name", LOCATION]
        self._spawn("dagster", "code-server", "start", *listening, *module, "--log-level", "error")
        while not self.stopping.wait(0.1) and not _is_listening(where):
            self._check_children()
        common = ["--workspace", str(workspace), "--log-level", "warning"]
        guard = {child.UI_VARIABLE: json.dumps({"token": self.token.value, "port": port, "place": self.token.place})}
        own = ["--dagster-log-level", "warning", "--host", HOST, "--port", str(port)]
        self._spawn("dagster_webserver", *common, *own, **guard)
        self._spawn("dagster._daemon", "run", *common)

    def watch(self, shows_token: bool, monitor: ServiceMonitor) -> None:
        """Prints the UI's address once it answers. Then, until stopped, reloads the config whenever it is edited."""
        loaded = self._edition()
        monitor.look()
        while not self.stopping.wait(0.3) and not _ask(self.address, "{version}", self.token.value):
            self._check_children()
        if not self.stopping.is_set():
            if _ask(self.address, "{version}", ""):
                raise Outage("This release of Dagster serves its UI without file_etl's token. Install an earlier one.")
            login = f"/?{urlencode({'token': self.token.value})}" if shows_token else ""
            self.say(f"file_etl is up at {self.address}{login}  (Ctrl-C stops it)")
            if not shows_token:
                self.say(f"The UI asks for its token, which is {self.token.place}")
            self.say(f"What needs a person: {self.address}/assets/{specs.ATTENTION.to_user_string()}?view=checks")
            self._tell_of_mistakes()
        while not self.stopping.wait(1):
            self._check_children()
            monitor.look()
            if (edited := self._edition()) != loaded:
                last_good.keep(self.config.path)
                self._tell_of_mistakes()
                _ask(
                    self.address,
                    f'mutation {{reloadRepositoryLocation(repositoryLocationName: "{LOCATION}") {{__typename}}}}',
                    self.token.value,
                )
                loaded = edited

    def stop(self) -> None:
        self.stopping.set()
        self._note_family()
        _end(self.family)

    def _spawn(self, module: str, *arguments: str, **variables: str) -> None:
        environment = os.environ | {"DAGSTER_HOME": str(self.home), "FILE_ETL_CONFIG": str(self.config.path)}
        environment |= {child.SECRET_VARIABLE: self.secret, **variables}
        environment["PYTHONLEGACYWINDOWSSTDIO"] = "1"  # without which Dagster keeps no run's output on Windows
        process = subprocess.Popen(
            [sys.executable, "-m", child.__name__, module, *arguments],
            cwd=self.config.path.parent,  # as a service may start anywhere
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.children.append(process)
        threading.Thread(target=self._relay, args=[process], daemon=True).start()

    def _relay(self, process: subprocess.Popen[str]) -> None:
        """Forwards a child's output as warnings. Stops at shutdown, when children only report lost connections."""
        for line in process.stdout or ():
            if not self.stopping.is_set():
                self.warn(redacted(line.rstrip("\r\n")))

    def _check_children(self) -> None:
        self._note_family()
        if any(process.poll() is not None for process in self.children) and not self.stopping.wait(1):
            raise Outage("Dagster stopped by itself. Its messages are above.")

    def _note_family(self) -> None:
        """Records all descendant processes, also in a file, so the next `up` can stop them if this one is killed."""
        with contextlib.suppress(OSError, psutil.Error):
            family = {member for member in self.family if member.is_running()}
            family.update(psutil.Process().children(recursive=True))
            if family != self.family:
                self.family = family
                (self.home / "up.processes").write_text(json.dumps([(m.pid, m.create_time()) for m in family]))

    def _edition(self) -> object:
        with contextlib.suppress(OSError, ConfigError):
            return last_good.running_config(self.config.path).edition()
        return None

    def _tell_of_mistakes(self) -> None:
        with contextlib.suppress(ConfigError):
            for mistake in last_good.running_config(self.config.path).mistakes:
                self.warn(mistake)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def _is_listening(where: dict[str, str] | dict[str, object]) -> bool:
    if "socket" in where:
        return os.path.exists(str(where["socket"]))
    with contextlib.suppress(OSError), socket.create_connection((HOST, int(str(where["port"]))), 1):
        return True
    return False


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise Refused(f"Port {port} is in use. Choose another with --port.") from None


def _ask(address: str, query: str, token: str) -> bool:
    """Sends a GraphQL query to the UI, and returns whether the HTTP request succeeded."""
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    request = urllib.request.Request(f"{address}/graphql", json.dumps({"query": query}).encode(), headers)
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()
    except OSError:
        return False
    return True


def _recorded(path: Path) -> set[psutil.Process]:
    """Returns the processes listed in a file that still run. Start times are compared, as process ids are reused."""
    with contextlib.suppress(OSError, ValueError):
        started = dict(json.loads(path.read_text()))
        return {
            found
            for found in psutil.process_iter(["create_time"])
            if started.get(found.pid, 0) == found.info["create_time"]
        }
    return set()


def _end(processes: set[psutil.Process]) -> None:
    """Terminates the processes, and kills any that remain. An interrupted load rolls back; the next start redoes it."""
    for finish in psutil.Process.terminate, psutil.Process.kill:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                finish(process)
        processes = set(psutil.wait_procs(list(processes), timeout=3)[1])
