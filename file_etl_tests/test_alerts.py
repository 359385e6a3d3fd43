"""Late feeds, and notices sent to a real HTTP server."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from file_etl.config.keys import Expect
from file_etl.steps import notify
from file_etl.steps.late import overdue_since
from file_etl_tests.project import free_port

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


@pytest.fixture
def inbox():
    notices = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/hook", notices
        server.shutdown()


def test_each_failed_or_late_file_is_told_once_and_a_lost_notice_fails_no_load(project, inbox):
    url, notices = inbox
    project.feed(notify=f"json://127.0.0.1:{free_port()}/secret-token")
    project.drop("bad.csv", "")
    project.drop("good.csv", "v\n1\n")
    said = project.cli("run", exits=1).said
    assert "could not be sent" in said and "secret-token" not in said and project.values("v") == ["1"]
    project.sql("update file_etl_deliveries set found_at = '2020-01-01 00:00:00.000000'")
    project.feed(notify=url, expect={"cron": "0 0 1 1 *"})
    for _ in range(2):
        project.do(lambda locked: notify.notify(locked.ledger, locked.feed))
    assert [notice["title"] for notice in notices] == ["file_etl: bad.csv failed in t", "file_etl: t is late"]
    assert "is late" in project.cli("status").stdout


def test_an_outage_is_told_once_it_has_lasted(project, inbox, monkeypatch):
    url, notices = inbox
    project.feed(notify=url)

    def passes(*problems):
        for problem in problems:
            notify.note_outage(project.config, project.config.feeds["t"], [problem] if problem else [])
        return [notice["message"] for notice in notices]

    assert passes("down", "down") == []
    monkeypatch.setattr(notify, "OUTAGE_SECONDS", 0)
    assert passes("down", "down", None, "down again") == ["down", "down again"]
