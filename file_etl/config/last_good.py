"""The config of a service, which goes on with the last good one while its file cannot be read."""

import contextlib
import os
from pathlib import Path

from file_etl.config.file import load_config, parse_config, read_config_text
from file_etl.config.keys import STATE_FOLDER, Config
from file_etl.errors import ConfigError


def _copy_of(path: Path) -> Path:
    return path.parent / STATE_FOLDER / f"last_good_{path.name}"


def running_config(path: Path) -> Config:
    try:
        return load_config(path)
    except ConfigError as error:
        if not _copy_of(path).exists():
            raise
        config = parse_config(read_config_text(_copy_of(path)), path)
        return config.model_copy(update={"unreadable": f"{error} Meanwhile the last good config is in use."})


def keep(path: Path) -> None:
    """Keeps a copy if the config is good. Each run is a process of its own, so the copy must be a file."""
    copy = _copy_of(path)
    with contextlib.suppress(ConfigError, OSError):
        parse_config(text := read_config_text(path), path)
        if copy.exists() and read_config_text(copy) == text:
            return
        new = copy.with_name(f"{copy.name}.{os.getpid()}")
        new.parent.mkdir(exist_ok=True)
        new.touch(0o600)  # it may hold a password
        new.write_text(text, encoding="utf-8")
        os.replace(new, copy)


def forget(path: Path) -> None:
    _copy_of(path).unlink(missing_ok=True)
