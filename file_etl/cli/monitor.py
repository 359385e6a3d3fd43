"""`file-etl status --check` and `--metrics`, for monitors. Each function returns the exit status."""

from pathlib import Path

from file_etl.cli import output
from file_etl.commands.health import health_of, health_without_ledger, subjects_named
from file_etl.config.file import config_path
from file_etl.config.last_good import running_config
from file_etl.engine.context import open_read_only
from file_etl.errors import ConfigError, FileEtlError, explained
from file_etl.monitoring.report import findings_in, headline

_STATES = OK, WARNING, CRITICAL, UNKNOWN = range(4)
_WORDS = dict(zip(_STATES, ("OK", "WARNING", "CRITICAL", "UNKNOWN"), strict=True))


def print_check(path: Path | None, name: str | None) -> int:
    """Prints what needs a person, as a Nagios plugin does."""
    try:
        config = running_config(config_path(path))
        subjects = subjects_named(config, name)
        with open_read_only(config) as warehouse:
            report = health_of(config, subjects, warehouse).report
    except Exception as error:  # a crash must not look like a warning, whose status is 1
        state, lines = (
            UNKNOWN,
            [" ".join((str(error) if isinstance(error, FileEtlError) else explained(error)).split())],
        )
    else:
        findings = findings_in(report)
        state = max((WARNING if finding.check.only_warns else CRITICAL for finding in findings), default=OK)
        lines = [headline(config, report), *map(str, findings)]
    output.say(f"FILE_ETL {_WORDS[state]} - " + "\n".join(lines).replace("|", "¦"))  # a bar would start Nagios's data
    return state


def print_metrics(path: Path | None, name: str | None) -> int:
    from file_etl.monitoring.metrics import metrics, without_config

    try:
        config = running_config(config_path(path))
    except ConfigError as error:
        output.warn(str(error))
        print(without_config(), end="")
        return 0
    subjects = subjects_named(config, name)
    try:
        with open_read_only(config) as warehouse:
            health = health_of(config, subjects, warehouse)
            waiting = {feed: len(scan.ready) + len(scan.waiting) for feed, scan in health.scans.items()}
            text = metrics(config, health.report, warehouse.ledger, waiting)
    except FileEtlError as error:
        output.warn(str(error))
        text = metrics(config, health_without_ledger(config, subjects, str(error)).report, None, {})
    print(text, end="")
    return 0
