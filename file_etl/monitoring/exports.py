"""Finds the problems of an export that need a person."""

from datetime import UTC, datetime, timedelta

from file_etl.config.export_keys import Export
from file_etl.config.keys import Expect
from file_etl.exporting import due
from file_etl.exporting.context import LockedExport, OpenExport
from file_etl.ledger.delivery import local_time, now
from file_etl.ledger.exports import ExportedFile, ExportState
from file_etl.ledger.outbox import OF_EXPORTS
from file_etl.ledger.records import ExportSince
from file_etl.monitoring import checks, notices
from file_etl.monitoring.checks import Findings
from file_etl.monitoring.lateness import last_due_time

GRACE = timedelta(minutes=15)  # in which a scheduled export is to have started


def findings(opened: OpenExport) -> Findings:
    export = opened.export
    is_live = export.enabled and not export.mistake
    found = {
        checks.HELD_UP: [export.mistake] if export.mistake else [],
        checks.NOT_WRITTEN: _not_written(opened) if is_live else [],
        checks.MISSED: _missed(opened) if is_live else [],
        checks.UNSENT: notices.unsent(opened.config, export),
        checks.PAUSED: [] if export.enabled else [f"{export.name} has enabled: false."],
    }
    return {check: found[check] for check in checks.checks_of(export)}


def check_and_notify(locked: LockedExport) -> Findings:
    """Returns the export's findings, after sending the notices that they call for."""
    export, ledger = locked.export, locked.ledger
    if not export.mistake and ledger.read_record(ExportSince, export.name).schedule != _schedule_of(export):
        since = ExportSince(schedule=_schedule_of(export), since=now().isoformat())
        ledger.write_record(since if since.schedule else ExportSince(), export.name)
    return notices.notify(locked.config, export, findings(locked), ledger)


def about_failure(file: ExportedFile) -> str:
    remedy = f"Once that is mended: file-etl export {file.export}"
    if file.details.is_retried:
        remedy = "The next pass tries again."
    return f"{file.name} was not written: {(file.reason or '').rstrip('.')}. {remedy}"


def _not_written(opened: OpenExport) -> list[str]:
    name, ledger, long_ago = opened.export.name, opened.ledger, now() - checks.TOO_LONG
    problems = []
    for outgoing in ledger.outbox.of(name, OF_EXPORTS, limit=1):
        if outgoing.problem or outgoing.queued_at < long_ago:
            problems.append(outgoing.problem or f"{ledger.exports.get(outgoing.subject_id).name} has not been sent.")
    for file in ledger.exports.latest(name):
        if file.state == ExportState.FAILED:
            problems.append(about_failure(file))
        elif file.state == ExportState.STARTED and file.started_at < long_ago:
            problems.append(
                f"{file.name} was started on {local_time(file.started_at):%Y-%m-%d at %H:%M}, and has not ended."
            )
    if not problems and (since := due.new_load_since(opened)) and since < long_ago:
        why = due.why_waiting(opened) or "No pass has written it."
        problems.append(f"It has been due since {local_time(since):%Y-%m-%d at %H:%M}. {why}")
    return problems


def _schedule_of(export: Export) -> str:
    return f"{export.cron} {export.timezone}" if export.cron and export.enabled else ""


def _missed(opened: OpenExport) -> list[str]:
    """Returns a line if the last time in the export's `cron` passed with no try since."""
    export, ledger = opened.export, opened.ledger
    seen = ledger.read_record(ExportSince, export.name)
    if not export.cron or seen.schedule != _schedule_of(export):
        return []
    since = max([datetime.fromisoformat(seen.since), *(file.started_at for file in ledger.exports.latest(export.name))])
    missed = last_due_time(
        Expect.model_validate({"cron": export.cron, "timezone": export.timezone}), datetime.now(UTC) - GRACE
    )
    if not missed or missed <= since.replace(tzinfo=UTC):
        return []
    return [
        f"It was due on {missed:%Y-%m-%d at %H:%M %Z}, and was not started. To write it: file-etl export {export.name}"
    ]
