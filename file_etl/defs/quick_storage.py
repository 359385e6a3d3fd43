"""Speeds up Dagster's SQLite storage within one of our commands.

Dagster connects anew for every event. Closing a database's last connection folds its write-ahead log back in and syncs
twice, which is half the time that a small file takes. An idle second connection prevents that.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa


@contextlib.contextmanager
def quick_storage(home: Path) -> Iterator[None]:
    history, idle = os.path.realpath(home / "history") + os.sep, dict[str, sqlite3.Connection]()

    def connected(connection: Any, _: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        path = connection.execute("PRAGMA database_list").fetchone()[2]
        if path.startswith(history) and (
            path in idle or connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        ):
            # A power cut may then lose the last events, but cannot damage the file. The ledger is not affected.
            connection.execute("PRAGMA synchronous = NORMAL")
            if path not in idle:
                idle[path] = sqlite3.connect(path, check_same_thread=False)
                idle[path].execute("PRAGMA schema_version").fetchall()

    sa.event.listen(sa.pool.Pool, "connect", connected)
    try:
        yield
    finally:
        sa.event.remove(sa.pool.Pool, "connect", connected)
        for connection in idle.values():
            connection.close()
