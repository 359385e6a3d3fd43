"""`.file_etl/` beside the config, for what is not the ledger's to keep. It holds first rows and the UI's token."""

import contextlib
import os
import stat
from pathlib import Path

NAME = ".file_etl"


def beside(config_path: Path) -> Path:
    return config_path.parent / NAME


def make(config_path: Path) -> Path:
    """Makes it if need be, and closes it to other users."""
    folder = beside(config_path)
    folder.mkdir(0o770, exist_ok=True)
    if (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXO:
        with contextlib.suppress(PermissionError):  # only its owner can, whose next command does
            folder.chmod(mode & ~stat.S_IRWXO)
    return folder


def save(path: Path, text: str, mode: int) -> None:
    """Writes a file that appears whole, and never has wider rights than these."""
    new = path.with_name(f"{path.name}.{os.getpid()}")
    new.touch(mode)
    new.write_text(text, encoding="utf-8")
    os.replace(new, path)
