"""PyMySQL's connection, changed so that a server can read no local file, only the rows that it is offered."""

import re
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from file_etl.errors import database_words

_PACKET_BYTES = 1 << 16
_REJECTED = 2068  # the client library's number for such a refusal


class Connection(pymysql.Connection):
    """A connection that answers LOAD DATA LOCAL from memory.

    The server is told that it may ask for files, but PyMySQL is not. So any request that this class misses is refused.
    """

    offer: memoryview | None = None  # for the next statement, if that is a LOAD DATA

    def __init__(self, *args: Any, sends_rows: bool, **options: Any) -> None:
        options["client_flag"] = options.get("client_flag", 0) | (CLIENT.LOCAL_FILES if sends_rows else 0)
        asked_timeout = options.pop("read_timeout", None)
        options["local_infile"] = False
        options["read_timeout"] = options["connect_timeout"]  # which alone does not cover the server's greeting
        super().__init__(*args, **options)
        self._read_timeout = asked_timeout

    @property
    def socket_number(self) -> int:
        return self._sock.fileno()  # type: ignore[attr-defined]

    def _read_query_result(self, unbuffered: bool = False) -> int:
        rows, self.offer = self.offer, None
        if rows is not None:
            self._answer_request(rows)
        try:
            return super()._read_query_result(unbuffered)  # type: ignore[misc]
        except RuntimeError:
            self._force_close()  # type: ignore[attr-defined]
            raise pymysql.OperationalError(_REJECTED, "The server asked for a file of ours, and was refused.") from None

    def _answer_request(self, rows: memoryview) -> None:
        """Sends the rows in answer to the server's request for a file, whatever name it asks for."""
        if not self._read_packet().is_load_local_packet():
            self._force_close()  # type: ignore[attr-defined]
            raise pymysql.OperationalError(_REJECTED, "The server did not ask for the rows of a LOAD DATA.")
        for at in range(0, len(rows), _PACKET_BYTES):
            self.write_packet(bytes(rows[at : at + _PACKET_BYTES]))
        self.write_packet(b"")


def without_row(message: str) -> str:
    """Returns the server's message without "at row N", which counts the rows sent and not the file's lines."""
    return database_words(re.sub(r" at row \d+$", "", message))
