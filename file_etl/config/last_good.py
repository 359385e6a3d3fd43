"""The config of a running service. The last good copy is used while the file is broken or names another database."""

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
    """Returns the path of a config file's last good copy."""
    return state_folder.beside(path) / f"last_good_{path.name}"


def pin_database(config: Config) -> None:
    """Makes this process and its children treat a config with a different `database` as broken."""
    os.environ[_PINNED] = _database_of(config)


def _database_of(config: Config) -> str:
    """Returns a hash of the config's database URL, without its password."""
    without_password = re.sub(r"(://[^/:@]*):.*@", r"\1@", config.database)
    return hashlib.sha256(ascii(without_password).encode()).hexdigest()


def _parsed(text: str, path: Path) -> Config:
    """Parses a config. Raises ConfigError if it names a different database from the pinned one."""
    config = parse_config(text, path)
    if os.environ.get(_PINNED) not in (None, _database_of(config)):
        raise ConfigError(f"{path.name}: database has changed, which takes effect only when `up` is started again.")
    return config


def running_config(path: Path) -> Config:
    """Loads the config, or its last good copy if the file is broken or names a database other than the pinned one."""
    try:
        return _parsed(read_config_text(path), path)
    except ConfigError as error:
        if not _copy_of(path).exists():
            raise
        config = _parsed(read_config_text(_copy_of(path)), path)
        return config.model_copy(update={"unreadable": f"{error} Meanwhile the last good config is in use."})


def keep(path: Path) -> None:
    """Saves the config as the last good copy, if it is usable. The copy is a file, as each run is its own process."""
    copy = _copy_of(path)
    with contextlib.suppress(ConfigError, OSError):
        _parsed(text := read_config_text(path), path)
        if not copy.exists() or read_config_text(copy) != text:
            state_folder.make(path)
            state_folder.save(copy, text, 0o600)  # it may hold a password


def forget(path: Path) -> None:
    """Deletes the config's last good copy."""
    _copy_of(path).unlink(missing_ok=True)
