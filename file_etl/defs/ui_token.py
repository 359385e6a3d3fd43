"""The token that the UI asks for."""

import os
import secrets
from typing import NamedTuple

from file_etl.config import state_folder
from file_etl.config.keys import Config
from file_etl.errors import ConfigError

VARIABLE = "FILE_ETL_UI_TOKEN"


class Token(NamedTuple):
    value: str
    place: str  # where a person finds it


def token_of(config: Config) -> Token:
    """Returns the UI's token: from the environment, or else from a file that is created on first use."""
    if value := os.environ.get(VARIABLE, "").strip():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{VARIABLE} may hold only ASCII letters, digits and signs, as it goes in a header.")
        return Token(value, f"in the environment variable {VARIABLE}")
    path = state_folder.make(config.path) / "ui_token"
    if not (path.exists() and path.read_text(encoding="utf-8").strip()):
        state_folder.save(path, secrets.token_urlsafe(32) + "\n", 0o600)
    return Token(path.read_text(encoding="utf-8").strip(), f"in the file {path}")
