import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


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
