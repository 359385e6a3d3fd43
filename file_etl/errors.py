"""The kinds of error, sorted by who must act, and helpers that make text safe to show."""

import contextlib
import errno
import os
import re
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
WITHHELD = "(withheld)"
_SHORTEST_SECRET, _SHORTEST_CUT_SECRET = 4, 6
_secrets: set[str] = set()
_variables: dict[str, str] = {}  # each SQL variable as written, by its value
_is_withholding = ContextVar("is_withholding", default=False)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*):[^/\s]*@")
# Control characters, lone surrogates and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def hide(secret: str | None) -> None:
    """Registers a secret to be masked in later messages. A very short one is ignored, as it would mask plain words."""
    if secret and len(secret) >= _SHORTEST_SECRET:
        _secrets.add(secret)


def register_variable(value: str, variable: str) -> None:
    """Registers a variable's value, so that `unexpanded` shows the variable in its place.

    A very short value is ignored, as it would also match ordinary words.
    """
    if len(value) >= _SHORTEST_SECRET:
        _variables[value] = variable


def unexpanded(text: str, only_whole: bool = False) -> str:
    """Replaces each registered value in SQL, or in a database's message, with its `${NAME}` variable.

    A database may cut either end off a value, or change its case, so such parts are replaced too. With `only_whole`,
    only exact values are replaced.
    """
    parts = {
        part: variable
        for value, variable in _variables.items()
        for part in ([value] if only_whole else _parts_of(value))
        if part.lower() in text.lower()
    }
    if not parts:
        return text
    longest_first = sorted(parts, key=len, reverse=True)
    pattern = re.compile("|".join(f"({re.escape(part)})" for part in longest_first), 0 if only_whole else re.IGNORECASE)
    return pattern.sub(lambda found: parts[longest_first[(found.lastindex or 1) - 1]], text)


def _parts_of(value: str) -> Iterator[str]:
    """Yields the prefixes and suffixes of a value, in each escaped spelling, that a database's message may quote."""
    for spelling in {value, value.replace("%", "%%"), value.replace("''", "'"), value.replace("\\", "")} - {""}:
        for length in range(min(len(spelling), _SHORTEST_CUT_SECRET), len(spelling) + 1):
            yield from (spelling[:length], spelling[-length:])


@contextlib.contextmanager
def withholding(is_on: bool) -> Iterator[None]:
    """Turns withholding on or off within the block. While it is on, no message shows a file's content."""
    token = _is_withholding.set(is_on)
    try:
        yield
    finally:
        _is_withholding.reset(token)


def is_withholding() -> bool:
    return _is_withholding.get()


def private(content: object) -> str:
    """Returns the content as text, or "(withheld)" while withholding is on.

    Everything that a message takes from a file's content, or from text that may quote it, must pass through here.
    """
    return WITHHELD if is_withholding() else str(content)


def printable(text: object) -> str:
    """Returns the text with escapes in place of characters that a terminal would obey or a database refuse."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def redacted(text: object) -> str:
    """Returns printable text, with URL passwords and registered secrets replaced by ***."""
    shown = _URL_PASSWORD.sub(r"\1:***@", str(text))
    for secret in sorted(_secrets, key=len, reverse=True):
        shown = shown.replace(secret, "***")
    return printable(shown)


def shortened(value: str, limit: int = 80) -> str:
    """Returns a user's text on one line, cut to a length that fits a message."""
    return printable(value if len(value) <= limit else value[:limit] + "…").replace("\n", "\\n")


def quoted(value: str) -> str:
    return f'"{shortened(value)}"'


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 10) -> str:
    """Joins the first `limit` names with commas, and says how many more there are."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


_ODBC_NOISE = re.compile(r"\[\w{5}\] (?:\[[^]]*\])+| \(SQL\w+\)")


def explained(error: BaseException) -> str:
    """Returns the operating system's or database driver's message for an error, without the statement that failed."""
    if isinstance(error, OSError) and error.errno in NO_ROOM and not error.filename:  # only temporary files have none
        return (
            f"the temporary folder {tempfile.gettempdir()} is full: {error.strerror}. Make room there, or set TMPDIR."
        )
    if isinstance(error, OSError):
        return redacted(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error)
    match (own := getattr(error, "orig", None) or error).args:
        case (int(number), str(message)):  # as PyMySQL has it
            return database_words(f"{message} ({number})")
        case (str(state), str(message)) if message.startswith(f"[{state}]"):  # as pyodbc has it
            return database_words(_ODBC_NOISE.sub("", message))
    return database_words(str(own))


def database_words(message: str) -> str:
    """Returns a database's message on one line, shortened, with variables in place of their values."""
    return shortened(" ".join(unexpanded(message).split()), 500)


def raised_at(error: BaseException, path: str) -> str:
    """Describes an exception from a user's module, with the last line of that module in the traceback."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    where = f" at {os.path.basename(path)} line {own[-1].lineno}: {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {private(error)}{where}"


class FileEtlError(Exception):
    """A problem that is told to the user as a message, never as a traceback."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class ConfigError(FileEtlError):
    """A wrong call or config. Nothing was touched."""

    exit_status = 2


class Refused(FileEtlError):
    """The command would do harm in the current state, so it did not run. Nothing was changed, and no file failed."""


class NeedsForce(Refused):
    """The command would lose something for good, so it runs only with --force."""


class Outage(FileEtlError):
    """A fault of the environment, such as a server or disk. No file has failed, and the next pass carries on."""


class BadFile(FileEtlError):
    """A fault in one file. Only that file fails."""

    def __init__(self, message: str, bad_rows: list[str] | None = None, lacks_reference: bool = False) -> None:
        super().__init__(message)
        self.bad_rows = bad_rows or []
        self.lacks_reference = lacks_reference  # the file may load after another feed has loaded

    def within(self, place: str) -> "BadFile":
        """Returns a copy of this error whose message starts with `place`."""
        return BadFile(f"{place}, {self}", self.bad_rows, self.lacks_reference)
