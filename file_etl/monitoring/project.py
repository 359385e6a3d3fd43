"""Finds the problems that belong to no feed: those of the config, the service and the sweep.

They are kept in files in the state folder, so that they are known without Dagster and without the database.
"""

import contextlib
import os
import socket
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import filelock
import psutil

from file_etl.config import state_folder
from file_etl.config.keys import Config
from file_etl.config.layout import Record
from file_etl.errors import Outage, redacted
from file_etl.monitoring import checks, notices
from file_etl.monitoring.checks import PROJECT, Findings
from file_etl.monitoring.notice_sender import NoticeSender

SILENT_SECONDS = 180  # after which a sensor, or a service on another machine, has stopped


class Service(Record):
    """What `up` says of itself while it runs. It deletes this when it is stopped on purpose."""

    host: str = ""
    pid: int = 0
    started_at: float = 0  # of that process
    seen_at: float = 0
    sensors: dict[str, float] = {}  # each with the time from which it has been expected to tick
    switched_off: list[str] = []

    @property
    def is_alive(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.seen_at < SILENT_SECONDS
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started_at) < 5 and process.status() != psutil.STATUS_ZOMBIE
        return False


class _SweepProblems(Record):
    problems: list[str] = []


def _path(config: Config, name: str) -> Path:
    return config.state_folder / "monitoring" / f"{config.path.name}.{name}"


def note_service(config: Config, sensors: Iterable[str], switched_off: list[str]) -> None:
    """Records that this process is the service, and is alive."""
    path, moment = _path(config, "service"), time.time()
    before = state_folder.recall(path, Service)
    known = {name: since for name, since in before.sensors.items() if name not in before.switched_off}
    known = known if before.pid == os.getpid() else {}
    own = {"host": socket.gethostname(), "pid": os.getpid(), "started_at": psutil.Process().create_time()}
    expected = {name: known.get(name, moment) for name in sensors}
    with contextlib.suppress(OSError):
        record = Service.model_validate(own | {"seen_at": moment, "sensors": expected, "switched_off": switched_off})
        state_folder.keep(config.path, path, record)


def forget_service(config: Config) -> None:
    _path(config, "service").unlink(missing_ok=True)


def note_tick(config: Config, sensor: str) -> None:
    with contextlib.suppress(OSError):  # only `up` makes the folder, and only it needs this
        _path(config, sensor).touch()


def note_sweep(config: Config, problems: list[str]) -> None:
    with contextlib.suppress(OSError):
        record = _SweepProblems(problems=list(map(redacted, checks.first_of(problems, "file-etl sweep"))))
        state_folder.keep(config.path, _path(config, "sweep"), record)


def findings(config: Config, switched_off: list[str] | None = None) -> Findings:
    """`switched_off` are the sensors that Dagster says are off. Without it, those that `up` last found are taken."""
    if config.state_folder.exists() and not os.access(config.state_folder, os.R_OK | os.X_OK):
        raise Outage(f"This user may not read {config.state_folder}. Run this as the service's user, or in its group.")
    service = state_folder.recall(_path(config, "service"), Service)
    return {
        checks.BAD_CONFIG: [config.unreadable] if config.unreadable else [],
        checks.SENSORS: _sensors(config, service, service.switched_off if switched_off is None else switched_off),
        checks.SWEEP: state_folder.recall(_path(config, "sweep"), _SweepProblems).problems,
        checks.UNSENT: notices.unsent_of(config, PROJECT) if _urls(config) else [],
    }


def _sensors(config: Config, service: Service, switched_off: list[str]) -> list[str]:
    if service.pid and not service.is_alive:
        remedy = "Start it again. If it is no longer wanted, then stop it with Ctrl-C."
        return [f"file-etl up has died, and was last seen on {_local(service.seen_at)}. No file is loaded. {remedy}"]
    lines = [
        f"The sensor {name} is switched off, so it starts nothing. Switch it on in the UI, under Automation."
        for name in switched_off
    ]
    for name, expected_since in service.sensors.items():
        ticked_at = 0.0
        with contextlib.suppress(OSError):
            ticked_at = _path(config, name).stat().st_mtime
        if name not in switched_off and time.time() - (since := max(ticked_at, expected_since)) > SILENT_SECONDS:
            lines.append(
                f"The sensor {name} has not ticked since {_local(since)}. See the service's log, and restart it."
            )
    return lines


def _local(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d at %H:%M}"


def _urls(config: Config) -> list[str]:
    """Returns whom to tell of the project's problems: everyone who is told of a feed or an export."""
    return list(dict.fromkeys(url for subject in config.feeds_and_exports for url in subject.notify))


def check_and_notify(config: Config, switched_off: list[str]) -> Findings:
    """Returns the project's findings, after sending the notices that they call for."""
    if urls := _urls(config):
        with contextlib.suppress(OSError), filelock.FileLock(state_folder.make(config.path) / "project.lock"):
            sender = NoticeSender(config, PROJECT, urls)
            notices.tell_of(sender, findings(config, switched_off))
            sender.forget_unsent()
            sender.save()
    return findings(config, switched_off)
