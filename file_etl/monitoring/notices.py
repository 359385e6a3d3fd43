"""Decides which notices are due: one for each failed file, missed time or warning, and for each trouble and its end.

Nothing is sent for a feed or an export while it is paused, so that neither pausing nor resuming makes a notice.
"""

import time
from functools import partial

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.ledger import where
from file_etl.ledger.delivery import digest
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import LateNotice
from file_etl.ledger.states import State
from file_etl.monitoring import checks, notice_sender
from file_etl.monitoring.checks import Check, Findings
from file_etl.monitoring.lateness import lateness
from file_etl.monitoring.notice_sender import NoticeSender

OUTAGE_SECONDS = 60
_LISTED = 50
_ALSO = "Other feeds that have the same cause send no notice of their own. For all of them: file-etl status"
_TOLD_BY_THE_LEDGER = (checks.FAILED, checks.LATE)


def unsent(config: Config, subject: Feed | Export) -> list[str]:
    """Returns a line about the notice that could not be sent, if there is one."""
    return unsent_of(config, checks.name_of(subject)) if subject.notify else []


def unsent_of(config: Config, name: str) -> list[str]:
    if not (title := notice_sender.recall(config, name).unsent):
        return []
    return [f'{name}: the notice "{title}" could not be sent. It will be tried again. Check the URLs in notify.']


def notify(config: Config, subject: Feed | Export, found: Findings, ledger: Ledger | None) -> Findings:
    """Sends the notices that are due, and returns the findings as they are afterwards.

    Without a ledger, `found` has only the checks that could be made.
    """
    if subject.notify and subject.enabled:
        sender = NoticeSender(config, checks.name_of(subject), subject.notify)
        tell_of(sender, {check: lines for check, lines in found.items() if check not in _TOLD_BY_THE_LEDGER})
        if ledger and isinstance(subject, Feed):
            _tell_of_failures(sender, ledger, subject)
            _tell_of_lateness(sender, ledger, subject)
        if ledger:
            sender.forget_unsent()
        sender.save()
    return found | {checks.UNSENT: unsent(config, subject)} if checks.UNSENT in found else found


def tell_of(sender: NoticeSender, found: Findings) -> None:
    """Tells what has changed in each check. While the subject is held up, no other trouble is known to have ended."""
    for check, problems in found.items():
        if check == checks.UNSENT or (not problems and found.get(checks.HELD_UP)):
            continue
        if check.only_warns or check == checks.MISSED:
            _tell_of_each(sender, check, problems)
        elif problems:
            _tell_of_trouble(sender, check, problems)
        else:
            _tell_of_end(sender, check)


def _title(check: Check, subject: str) -> str:
    return f"{subject} is held up" if check == checks.HELD_UP else f"{subject}: {check.label}"


def _all_clear_title(check: Check, subject: str) -> str:
    return f"{subject} is no longer held up" if check == checks.HELD_UP else f"{_title(check, subject)}: resolved"


def _remember(sender: NoticeSender, check: Check, told: list[str], since: float | None = None) -> None:
    state = sender.state
    sender.state = state.changed(
        told={name: own for name, own in (state.told | {check.name: told}).items() if own},
        failing_since={name: own for name, own in (state.failing_since | {check.name: since}).items() if own},
    )


def _tell_of_each(sender: NoticeSender, check: Check, problems: list[str]) -> None:
    lines = {digest(line)[:12]: line for line in problems[: checks.LISTED]}
    new = [line for key, line in lines.items() if key not in sender.state.told.get(check.name, ())]
    if not new or sender.send(
        _title(check, sender.subject), "\n".join(new), "warning" if check.only_warns else "failure"
    ):
        _remember(sender, check, list(lines))


def _tell_of_trouble(sender: NoticeSender, check: Check, problems: list[str]) -> None:
    since, told = sender.state.failing_since.get(check.name, time.time()), sender.state.told.get(check.name, [])
    if not told and time.time() - since >= OUTAGE_SECONDS * check.may_pass_by_itself:
        cause = checks.cause_in(problems[0], sender.subject) if check.may_pass_by_itself else sender.subject
        body = [*problems[:_LISTED], *([_ALSO] if check == checks.HELD_UP and len(sender.config.feeds) > 1 else [])]
        if sender.tell_of_trouble(check.name, cause, _title(check, sender.subject), "\n".join(body)):
            told = [digest(cause)[:12]]
    _remember(sender, check, told, since)


def _tell_of_end(sender: NoticeSender, check: Check) -> None:
    body = "It no longer needs a person."
    if check == checks.HELD_UP:
        body = "It works again, as does all that had the same cause."
    if not sender.state.told.get(check.name) or sender.tell_of_end(check.name, partial(_all_clear_title, check), body):
        _remember(sender, check, [])


def _tell_of_failures(sender: NoticeSender, ledger: Ledger, feed: Feed) -> None:
    unnotified = where.of_feed(feed.name), where.in_state(State.FAILED), where.NOT_NOTIFIED
    while failed := ledger.select(*unnotified, limit=_LISTED):
        subject = failed[0].name if len(failed) == 1 else f"{len(failed)} files"
        if not sender.send(f"{subject} failed in {feed.name}", "\n".join(own.reason or "" for own in failed)):
            return
        ledger.update_all([delivery.id for delivery in failed], notified=True)


def _tell_of_lateness(sender: NoticeSender, ledger: Ledger, feed: Feed) -> None:
    name = feed.name
    late, notified = lateness(ledger, feed), ledger.read_record(LateNotice, name).due
    if late and late.due != notified and sender.send(f"{name} is late", late.message):
        ledger.write_record(LateNotice(due=late.due), name)
    is_over = notified and not late and not feed.mistake
    if is_over and sender.send(f"{name} is no longer late", "No file is overdue.", "success"):
        ledger.write_record(LateNotice(), name)
