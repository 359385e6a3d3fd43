"""What needs a person, as Prometheus text. It holds names of feeds and checks, and counts, but no value of a file."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from file_etl.config.keys import Config
from file_etl.ledger import summaries
from file_etl.ledger.exports import ExportState
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import State
from file_etl.monitoring.checks import BAD_CONFIG, PROJECT, name_of
from file_etl.monitoring.report import Report

_GAUGES = {
    "ledger_up": ("1 if the ledger could be read.", []),
    "check_failing": ("1 if this check of a feed needs a person.", ["feed", "check"]),
    "export_check_failing": ("1 if this check of an export needs a person.", ["export", "check"]),
    "project_check_failing": ("1 if this check of the project needs a person.", ["check"]),
    "files": ("The number of a feed's files in a state.", ["feed", "state"]),
    "last_load_timestamp_seconds": ("When a feed last loaded a file, or 0.", ["feed"]),
    "last_export_timestamp_seconds": ("When an export last wrote a file, or 0.", ["export"]),
}
Sample = tuple[str, list[str], float]  # a gauge's name, its labels' values, and its value


def metrics(config: Config, report: Report, ledger: Ledger | None, waiting: dict[str, int]) -> str:
    """`waiting` has the number of files that wait in each feed's drop folder."""
    samples = [*_of_checks(config, report), *(_of_ledger(config, report, ledger, waiting) if ledger else ())]
    return _text(samples, has_ledger=ledger is not None)


def without_config() -> str:
    return _text([("project_check_failing", [BAD_CONFIG.name], 1)], has_ledger=False)


def _text(samples: list[Sample], has_ledger: bool) -> str:
    registry = CollectorRegistry()
    gauges = {name: Gauge(name, *own, namespace="file_etl", registry=registry) for name, own in _GAUGES.items()}
    for name, labels, value in samples:
        gauges[name].labels(*labels).set(value)
    gauges["ledger_up"].set(has_ledger)
    return generate_latest(registry).decode()


def _of_checks(config: Config, report: Report) -> Iterator[Sample]:
    gauges = {PROJECT: ("project_check_failing", list[str]())}
    gauges |= {name: ("check_failing", [name]) for name in config.feeds}
    gauges |= {name_of(export): ("export_check_failing", [name]) for name, export in config.exports.items()}
    for subject, found in report.items():
        gauge, labels = gauges[subject]
        yield from ((gauge, [*labels, check.name], bool(problems)) for check, problems in found.items())


def _of_ledger(config: Config, report: Report, ledger: Ledger, waiting: dict[str, int]) -> Iterator[Sample]:
    for feed, count in waiting.items():
        counts = ledger.count_by_state(feed)
        yield from (("files", [feed, state], counts.get(state, 0)) for state in State if state is not State.WITHDRAWN)
        yield "files", [feed, "waiting"], count
        yield "last_load_timestamp_seconds", [feed], _seconds(summaries.last_load_time(ledger, feed))
    for name in (name for name, export in config.exports.items() if name_of(export) in report):
        latest = ledger.exports.latest(name, ExportState.WRITTEN)
        yield "last_export_timestamp_seconds", [name], _seconds(latest[0].written_at if latest else None)


def _seconds(moment: datetime | None) -> float:
    return moment.replace(tzinfo=UTC).timestamp() if moment else 0
