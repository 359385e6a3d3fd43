"""Late feeds, and notices sent to a real HTTP server."""

import json
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from file_etl.config.keys import Expect
from file_etl.monitoring import notice_sender, notices
from file_etl.monitoring.checks import HELD_UP
from file_etl.monitoring.lateness import overdue_since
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


class Inbox:
    def __init__(self):
        self.notices, self.status, self.url = [], 200, None

    @property
    def titles(self):
        return [notice["title"].removeprefix("file_etl: ") for notice in self.notices]


@pytest.fixture
def inbox():
    inbox = Inbox()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(inbox.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        inbox.url = f"json://127.0.0.1:{server.server_port}/hook"
        yield inbox
        server.shutdown()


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
