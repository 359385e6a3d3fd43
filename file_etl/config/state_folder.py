"""The folder `.file_etl/` beside the config, for state outside the ledger. It holds first rows and the UI's token."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import TypeVar

from file_etl import windows_rights
from file_etl.config.layout import Record

R = TypeVar("R", bound=Record)
NAME = ".file_etl"


def beside(config_path: Path) -> Path:
    """Returns the path of a config file's state folder."""
    return config_path.parent / NAME


def make(config_path: Path) -> Path:
    """Creates the state folder if it is missing, closes it to all but its owner and group, and returns its path."""
    folder = beside(config_path)
    if sys.platform == "win32":
        with contextlib.suppress(FileExistsError):
            windows_rights.make_private_folder(str(folder))
        return folder
    folder.mkdir(0o770, exist_ok=True)
    if (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXO:
        with contextlib.suppress(PermissionError):  # only its owner can, whose next command does
            folder.chmod(mode & ~stat.S_IRWXO)
    return folder


def save(path: Path, text: str, mode: int) -> None:
    """Writes a file atomically. Its permissions are never wider than `mode`."""
    new = path.with_name(f"{path.name}.{os.getpid()}")
    new.touch(mode)
    new.write_text(text, encoding="utf-8")
    os.replace(new, path)


def recall(path: Path, kind: type[R]) -> R:
    """Returns the record that a file holds, or one with default values if there is none."""
    with contextlib.suppress(OSError, ValueError):
        return kind.from_json(path.read_text(encoding="utf-8"))
    return kind()


def keep(config_path: Path, path: Path, record: Record) -> None:
    """Saves a record in a file below the state folder. Raises OSError."""
    make(config_path)
    path.parent.mkdir(exist_ok=True)
    save(path, record.to_json(), 0o666)
