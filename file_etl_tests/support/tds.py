"""A scripted peer that speaks enough of SQL Server's protocol, TDS, for Microsoft's own ODBC driver.

It understands no SQL. Each statement gets the answer of the first pattern in `script` that it matches.
"""

import contextlib
import importlib.util
import platform
import re
import socketserver
import struct
import threading
from pathlib import Path

import sqlalchemy as sa

from file_etl_tests.support.project import need

BATCH, RPC, TRANSACTION, LOGIN, PRELOGIN = 1, 3, 14, 16, 18
COLLATION = bytes([9, 4, 0xD0, 0, 0x34])
ROLLED_BACK = object()  # among the parts of an answer


def _token(kind, body):
    return struct.pack("<BH", kind, len(body)) + body


def _short_text(text):
    return bytes([len(text)]) + text.encode("utf-16-le")


def _done(status, count=0, kind=0xFF, command=0xC3):
    return struct.pack("<BHHQ", kind, status, command, count)


def count(number):
    return _done(0x11, number)


def rows(*values):
    """Of texts and integers."""
    first = values[0] if values else (0,)
    kinds = [b"\x26\x08" if isinstance(v, int) else b"\xe7" + struct.pack("<H", 8000) + COLLATION for v in first]
    answer = struct.pack("<BH", 0x81, len(kinds))
    answer += b"".join(struct.pack("<IH", 0, 1) + kind + _short_text(f"c{n}") for n, kind in enumerate(kinds))
    for row in values:
        answer += b"\xd1"
        for value in row:
            text = str(value).encode("utf-16-le")
            answer += struct.pack("<Bq", 8, value) if isinstance(value, int) else struct.pack("<H", len(text)) + text
    return answer + _done(0x11, len(values), command=0xC1)


def error(number, text="it went wrong"):
    message = struct.pack("<IBBH", number, 1, 16, len(text)) + text.encode("utf-16-le")
    return _token(0xAA, message + _short_text("peer") + _short_text("") + struct.pack("<I", 1)) + _done(3)


class Peer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Session)
        self.script = []
        self.heard = []  # each statement with its parameters' text, and "commit", "rollback" and "closed"

    @property
    def url(self):
        [folder] = importlib.util.find_spec("mssql_python_odbc").submodule_search_locations
        machine = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
        [driver] = Path(folder).glob(f"libs/linux/debian_ubuntu/{machine}/lib/libmsodbcsql*")
        query = {"driver": str(driver), "Encrypt": "no"}
        return sa.URL.create(
            "mssql+pyodbc", "me", "no-real-secret", *self.server_address, "db", query
        ).render_as_string(False)


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.transaction, self.prepared = 0, [""]
        while message := self._read():
            answer = self._answer(*message)
            for at in range(0, len(answer), 4000):
                part = answer[at : at + 4000]
                self.wfile.write(struct.pack(">BBHHBB", 4, at + 4000 >= len(answer), len(part) + 8, 51, 1, 0) + part)
        self.server.heard.append("closed")

    def _read(self):
        body = b""
        while header := self.rfile.read(8):
            kind, is_last, size = struct.unpack(">BBH", header[:4])
            body += self.rfile.read(size - 8)
            if is_last & 1:
                return kind, body
        return None

    def _answer(self, kind, body):
        if kind == PRELOGIN:  # the version, and no encryption
            return bytes([0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xFF, 16, 0, 3, 232, 0, 0, 2])
        if kind == LOGIN:
            accepted = _token(0xAD, b"\x01\x74\0\0\x04" + _short_text("Microsoft SQL Server") + bytes([16, 0, 3, 232]))
            return _token(0xE3, b"\x07\x05" + COLLATION + b"\0") + accepted + _done(0, kind=0xFD)
        body = body[struct.unpack("<I", body[:4])[0] :] if body else body
        if kind == TRANSACTION:
            return self._transact(body) + _done(0, kind=0xFD)
        if kind == BATCH:
            return self._scripted(body.decode("utf-16-le")) + _done(0, kind=0xFD)
        return self._call(body) if kind == RPC else _done(0x20, kind=0xFD)

    def _transact(self, body):
        if body[0] == 5:
            return self._begin()
        self.server.heard.append("commit" if body[0] == 7 else "rollback")
        return self._end(9 if body[0] == 7 else 10) + (self._begin() if body[3] & 1 else b"")

    def _begin(self):
        self.transaction += 1
        return _token(0xE3, struct.pack("<BBQB", 8, 8, self.transaction, 0))

    def _end(self, how):
        return _token(0xE3, struct.pack("<BBBQ", how, 0, 8, self.transaction))

    def _call(self, body):
        """Its texts lie among bytes of any length, so they are looked for at both offsets."""
        found = [re.findall(r"[\t-~\xa0-\xff]{4,}", body[at:].decode("utf-16-le", "replace")) for at in (0, 1)]
        text, procedure = " ".join(found[0] + found[1]), body[2] if body[:2] == b"\xff\xff" else None
        handle = b""
        if procedure == 13:  # sp_prepexec
            self.prepared.append(text)
            handle = struct.pack("<BHBBIHBBBi", 0xAC, 0, 0, 1, 0, 0, 0x26, 4, 4, len(self.prepared) - 1)
        if procedure == 12:  # sp_execute
            text = f"{self.prepared[struct.unpack('<i', body[11:15])[0]]} {text}"
        return self._scripted(text) + b"\x79\0\0\0\0" + handle + _done(0, kind=0xFE)

    def _scripted(self, text):
        self.server.heard.append(text)
        usual = [
            ("ProductVersion", [rows(("16.0.1000.6",))]),
            (r"schema_name\(\)", [rows(("dbo",))]),
            ("system_views", [rows(("dm_exec_sessions",))]),
            ("transaction_isolation_level", [rows(("READ COMMITTED",))]),
            ("CURRENT_TRANSACTION_ID", [rows((self.transaction,))]),
            (r"applock|test max support|extendedproperty|@@OPTIONS", [rows((0,))]),
            ("sp_datatype_info", [rows()]),
        ]
        parts = next((parts for pattern, parts in (*self.server.script, *usual) if re.search(pattern, text)), [])
        return b"".join(self._end(10) if part is ROLLED_BACK else part for part in parts)


@contextlib.contextmanager
def peer():
    need("pyodbc and Microsoft's driver", all(map(importlib.util.find_spec, ("pyodbc", "mssql_python_odbc"))))
    with Peer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
