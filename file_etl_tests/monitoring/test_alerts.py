"""Late feeds, and notices sent to real HTTP and SMTP servers."""

import email
import email.policy
import time
from datetime import datetime
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from file_etl.config.keys import Expect
from file_etl.monitoring import notice_sender, notices
from file_etl.monitoring.checks import HELD_UP
from file_etl.monitoring.lateness import overdue_since
from file_etl_tests.support.instance import ATTENTION
from file_etl_tests.support.project import free_port

WEEKDAYS = Expect.model_validate({"cron": "0 7 * * 1-5", "timezone": "America/Chicago", "except": ["2024-03-12"]})


@pytest.mark.parametrize(
    ("last", "now", "due"),
    [
        ("03-08T12:00", "03-11T11:59", None),  # over the weekend, and the change of the clocks
        ("03-08T12:00", "03-11T12:00", "03-11T12:00"),
        ("03-11T11:00", "03-12T20:00", None),  # a day off
        ("03-11T11:00", "03-14T20:00", "03-13T12:00"),
        ("03-13T15:00", "03-13T16:00", None),  # it came late
        (None, "03-12T20:00", "03-11T12:00"),
    ],
)
def test_a_feed_is_late_from_the_first_due_time_that_it_misses(last, now, due):
    last, now, due = (text and datetime.fromisoformat(f"2024-{text}Z") for text in (last, now, due))
    assert overdue_since(WEEKDAYS, last, now) == due


def tell(project, *held_up):
    project.do(lambda locked: notices.notify(locked.config, locked.feed, {HELD_UP: list(held_up)}, locked.ledger))


def test_each_failed_or_late_file_is_told_once_and_a_lost_notice_fails_no_load(project, inbox):
    project.feed(notify=f"json://127.0.0.1:{free_port()}/secret-token")
    project.drop("bad.csv", "")
    project.drop("good.csv", "v\n1\n")
    said = project.cli("run", exits=1).said
    assert "could not be sent" in said and "secret-token" not in said and project.values("v") == ["1"]
    project.sql("update file_etl_deliveries set found_at = '2020-01-01 00:00:00.000000'")
    project.feed(notify=inbox.url, expect={"cron": "0 0 1 1 *"})
    tell(project)
    tell(project)
    assert inbox.titles == ["bad.csv failed in t", "t is late"]
    assert "is late" in project.cli("status").stdout
    project.load("next.csv", "v\n2\n")
    tell(project)
    tell(project)
    assert inbox.titles[2:] == ["t is no longer late"]


def test_an_outage_is_told_once_it_has_lasted_and_so_is_its_end(project, inbox, monkeypatch):
    project.feed(notify=inbox.url)
    tell(project, "down")
    tell(project)
    assert inbox.titles == []
    monkeypatch.setattr(notices, "OUTAGE_SECONDS", 0)
    for problems in ["down"], ["down"], [], [], ["down again"]:
        tell(project, *problems)
    assert inbox.titles == ["t is held up", "t is no longer held up", "t is held up"]


def test_a_notice_that_fails_waits_twice_as_long_each_time(project, inbox, monkeypatch):
    project.feed(notify=inbox.url)
    project.refuse("bad.csv", "")
    inbox.status, start, tries = 500, time.time(), []
    for minutes in range(9):
        monkeypatch.setattr(
            notice_sender, "time", SimpleNamespace(time=lambda minutes=minutes: start + 60.001 * minutes)
        )
        tell(project)
        tries.append(len(inbox.notices))
    assert tries == [1, 2, 2, 3, 3, 3, 3, 4, 4]
    assert "notices not sent" in project.cli("status").stdout
    inbox.status = 200
    monkeypatch.setattr(notice_sender, "time", SimpleNamespace(time=lambda: start + 3600))
    tell(project)
    tell(project)
    assert (len(inbox.notices), notices.unsent(project.config, project.config.feeds["t"])) == (5, [])


def test_one_outage_is_one_finding_one_notice_and_one_all_clear(project, dagster, inbox, monkeypatch):
    monkeypatch.setattr(notices, "OUTAGE_SECONDS", 0)
    project.login = f"sqlite:///{project.root / 'mounted/warehouse.db'}"
    project.configure(feeds={name: {"files": f"drop/{name}*", "notify": inbox.url} for name in "tuv"})
    blocker = project.drop("mounted", "not a folder", ".")
    for _ in range(2):
        dagster.tick()
    assert list(dagster.metadata(asset=ATTENTION)) == ["(all feeds)", "1. t, u, v, held up"]
    assert inbox.titles == ["t is held up"]
    blocker.unlink()
    blocker.mkdir()
    dagster.tick()
    assert inbox.titles[1:] == ["t is no longer held up"]


def test_pausing_sends_no_all_clear_and_resuming_repeats_no_notice(project, dagster, inbox, monkeypatch):
    monkeypatch.setattr(notices, "OUTAGE_SECONDS", 0)
    for enabled in True, False, True:
        project.feed(notify=inbox.url, setle="1s", enabled=enabled)
        dagster.tick()
    assert inbox.titles == ["t is held up"]


def test_each_kind_of_finding_is_told_once(project, dagster, inbox):
    project.feed(notify=inbox.url, columns={"n": "integer"}, max_rejects=1)
    project.drop("a.csv", "n\n1\nx\n")
    dagster.tick_and_run()
    project.sql("update t set n = 2")
    for _ in range(2):
        dagster.launch("file_etl_verify")
    project.sql("update t set n = 1")
    dagster.launch("file_etl_verify")
    assert inbox.titles == ["t: rows set aside", "t: verify found", "t: verify found: resolved"]


def test_a_notice_reaches_a_mail_server(project):
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

    server = Controller(Handler(), "127.0.0.1", free_port())
    server.start()
    try:
        project.feed(notify=f"mailto://127.0.0.1:{server.port}?from=etl@example.com&to=dba@example.com")
        project.refuse("<b>é.csv", "")
        tell(project)
    finally:
        server.stop()
    [(recipients, mail)] = mails
    assert recipients == ["dba@example.com"]
    assert mail["Subject"] == "file_etl: <b>é.csv failed in t"
    assert "é.csv" in mail.get_body().get_content()
    assert "<b>" not in mail.get_body().get_content() or mail.get_body().get_content_type() == "text/plain"
