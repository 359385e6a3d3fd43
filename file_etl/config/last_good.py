"""The config of a service. It keeps the last good one while its file cannot be read, or names another database."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from file_etl.config import state_folder
from file_etl.config.file import parse_config, read_config_text
from file_etl.config.keys import Config
from file_etl.errors import ConfigError

_PINNED = "FILE_ETL_PINNED_DATABASE"


def _copy_of(path: Path) -> Path:
    return state_folder.beside(path) / f"last_good_{path.name}"


def pin_database(config: Config) -> None:
    """From now on, this process and its children take a config that has another `database` for a broken one."""
    os.environ[_PINNED] = _database_of(config)


def _database_of(config: Config) -> str:
    without_password = re.sub(r"(://[^/:@]*):.*@", r"\1@", config.database)
    return hashlib.sha256(ascii(without_password).encode()).hexdigest()


def _parsed(text: str, path: Path) -> Config:
    config = parse_config(text, path)
    if os.environ.get(_PINNED) not in (None, _database_of(config)):
        raise ConfigError(f"{path.name}: database has changed, which takes effect only when `up` is started again.")
    return config


def running_config(path: Path) -> Config:
    try:
        return _parsed(read_config_text(path), path)
    except ConfigError as error:
        if not _copy_of(path).exists():
            raise
        config = _parsed(read_config_text(_copy_of(path)), path)
        return config.model_copy(update={"unreadable": f"{error} Meanwhile the last good config is in use."})


def keep(path: Path) -> None:
    """Keeps a copy if the config is good. Each run is a process of its own, so the copy must be a file."""
    copy = _copy_of(path)
    with contextlib.suppress(ConfigError, OSError):
        _parsed(text := read_config_text(path), path)
        if not copy.exists() or read_config_text(copy) != text:
            state_folder.make(path)
            state_folder.save(copy, text, 0o600)  # it may hold a password


def forget(path: Path) -> None:
    _copy_of(path).unlink(missing_ok=True)
