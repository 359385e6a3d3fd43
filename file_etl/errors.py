"""What can go wrong, sorted by who must act, and text that is safe to show."""

import re

_secrets: set[str] = set()
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*):[^/\s]*@")
# Control characters, lone surrogates and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def hide(secret: str | None) -> None:
    """Keep a secret out of every later message. A very short one would only blot out ordinary words."""
    if secret and len(secret) > 3:
        _secrets.add(secret)


def printable(text: object) -> str:
    """The text with whatever a terminal would obey, or a database refuse, spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def redacted(text: object) -> str:
    shown = _URL_PASSWORD.sub(r"\1:***@", str(text))
    for secret in sorted(_secrets, key=len, reverse=True):
        shown = shown.replace(secret, "***")
    return printable(shown)


def shortened(value: str, limit: int = 80) -> str:
    """A user's text on one line, cut to a length that fits a message."""
    return printable(value if len(value) <= limit else value[:limit] + "…").replace("\n", "\\n")


def quoted(value: str) -> str:
    return f'"{shortened(value)}"'


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class FileEtlError(Exception):
    """A problem that is told to the user as a message, never as a traceback."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class ConfigError(FileEtlError):
    """A wrong call or config. Nothing was touched."""

    exit_status = 2


class Refused(FileEtlError):
    """The command would do harm as things stand. Nothing was changed, and no file has failed."""


class Outage(FileEtlError):
    """A fault of the surroundings. No file has failed, and the next pass carries on."""


class BadFile(FileEtlError):
    """A fault of one file, which fails alone."""

    def __init__(self, message: str, bad_rows: list[str] | None = None) -> None:
        super().__init__(message)
        self.bad_rows = bad_rows or []
