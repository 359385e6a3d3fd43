"""`file-etl check`, `try` and `ddl`. Each function returns the exit status."""

import sys
from pathlib import Path

from file_etl.cli import output
from file_etl.commands import check, ddl
from file_etl.commands.try_file import Trial, try_file
from file_etl.config.keys import Config
from file_etl.config.locations import is_url
from file_etl.engine.context import open_feed_read_only, open_read_only
from file_etl.engine.failures import failure_reason
from file_etl.errors import counted, withholding
from file_etl.ledger.records import TableReport


def print_check(config: Config, offline: bool) -> int:
    shared, of_feeds = check.check(config, offline)
    reports = of_feeds if offline else {"(database)": shared} | of_feeds
    for name, report in reports.items():
        sound = "not checked in full" if report.is_cut_short else "in order"
        output.say(f"{name}: {counted(len(report.problems), 'problem') if report.problems else sound}")
        for text in *map(str, report.problems), *report.notes:
            output.say("  " + text.removeprefix(f"{name}: ").replace("\n", "\n    "))
    problems = [problem for report in reports.values() for problem in report.problems]
    if offline:
        output.say("The database and the folders were not checked.")
    return max((problem.exit_status for problem in problems), default=0)


def print_ddl(config: Config, feed: str | None) -> int:
    with open_read_only(config, any_database=True) as warehouse:
        statements, left_out = ddl.statements(config, warehouse, feed)
    for error in left_out:
        line = f"Left out: {' '.join(str(error).split())}"
        output.say(f"-- {line.replace(';', ',')}")
        if not sys.stdout.isatty():
            output.warn(line)
    output.say("\n\n".join(statements) or "-- Nothing is needed.")
    return max((error.exit_status for error in left_out if not isinstance(error, ddl.Unknown)), default=0)


def print_trial(config: Config, feed: str, file: str) -> int:
    location = file if is_url(file) else Path(file).absolute().as_posix()
    with open_feed_read_only(config, feed, any_database=True) as context, withholding(False):
        trial = try_file(context, location)
        changes = [context.database.dialect.as_script(change.statement) for change in trial.forecast.changes]
    for report in trial.reading.details.tables if trial.reading else ():
        _print_table(report)
    _print_bad_rows(trial)
    if changes and not trial.failure:
        output.say("\n".join(["It would first run:", *changes, ""]))
    for line in *trial.notes, *trial.forecast.caveats:
        output.say(line)
    if trial.failure:
        output.warn(f"It would fail. {failure_reason(trial.delivery, trial.failure, 'changed')}")
        return 1
    for path in trial.forecast.staged:
        output.say(f"It would be staged as {path}.")
    if trial.reading and trial.reading.details.tables:
        counts = trial.reading.counts
        rows = f"insert {counted(counts.inserted, 'row')}, update {counts.updated:,} and delete {counts.deleted:,}"
        output.say(f"It would {rows}.")
    output.say("Nothing was changed.")
    return 0


def _print_table(report: TableReport) -> None:
    output.say(f"{report.table}: {counted(report.rows, 'row')}, {report.rejected:,} bad, {report.left_out:,} left out")
    if report.preview:
        output.table(list(report.types)[: len(report.preview[0])], report.preview)
    for note in report.notes:
        output.say(note)
    output.say()


def _print_bad_rows(trial: Trial) -> None:
    if reasons := trial.forecast.bad_rows:
        is_all = trial.reading is not None and trial.reading.reject_count == len(reasons)
        output.say("\n  ".join(["Bad rows:" if is_all else "First bad rows:", *reasons]) + "\n")
