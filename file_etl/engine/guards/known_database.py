"""Keeps a mistyped `database` from taking a project's files. The project remembers the id in its ledger."""

import contextlib
from pathlib import Path

from file_etl.config import state_folder
from file_etl.config.keys import Config
from file_etl.config.layout import Record
from file_etl.db import shown_url
from file_etl.errors import Refused
from file_etl.ledger.ledger import Ledger


class _Known(Record):
    id: str
    url: str  # for messages


def _path(config: Config) -> Path:
    return config.state_folder / f"database_of_{config.path.name}.json"


def _recall(config: Config) -> _Known | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
        return _Known.from_json(_path(config).read_text(encoding="utf-8"))
    return None


def refuse_other(config: Config, database_id: str) -> None:
    """Raises Refused if the project remembers another database than the one in the config.

    `database_id` is the id of the configured database, or empty if that database has no ledger.
    """
    if (known := _recall(config)) and known.id != database_id:
        ledger = "another ledger" if database_id else "no ledger of its files"
        raise Refused(
            f"This project loads into {known.url}, but the database {shown_url(config)} has {ledger}. No file was "
            "taken. Mend the key database. To go on with this database all the same: file-etl run --new-database"
        )


def remember(config: Config, ledger: Ledger, always: bool = False) -> None:
    """Saves the database's id in the state folder. Unless `always`, the first save waits for a file in the ledger."""
    current, known = _Known(id=ledger.database_id, url=shown_url(config)), _recall(config)
    if known != current and (always or known or not config.feeds.keys().isdisjoint(ledger.feeds())):
        with contextlib.suppress(OSError):  # a project whose own folder is read-only goes without
            state_folder.make(config.path)
            state_folder.save(_path(config), current.to_json(), 0o666)
