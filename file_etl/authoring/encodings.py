"""Guesses a sample's encoding, and shows the words that depend on the guess."""

import codecs
import contextlib
import re

from file_etl.authoring.naming import Ask
from file_etl.errors import BadFile, quoted
from file_etl.reading import text
from file_etl.reading.raw import BLOCK_BYTES
from file_etl.storage.store import File

NO_TEXT = "it is not delimited text. For a fixed-width file, give --copybook, or write each column's positions."
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257", "cp850")
_SHOWN = 3


def guess_encoding(file: File, ask: Ask) -> tuple[str, str] | None:
    """Returns the file's encoding, and a comment that asks the user to check it. None if the default will do."""
    sample = _first_that_is_no_utf8(file)
    if sample is None:
        return None
    likeliest = text.suggest_encoding(sample)
    if not likeliest:
        raise BadFile(NO_TEXT)
    readings = _readings(sample, likeliest)
    shown = "; ".join(f"{name} reads {words}" for name, words in readings.items())
    if len(readings) > 1 and (answer := ask(f"Which encoding is right? {shown}.", list(readings))):
        return answer, ""
    return likeliest, f"The encoding is a guess. Check these words: {shown}." if shown else "The encoding is a guess."


def _first_that_is_no_utf8(file: File) -> bytes | None:
    """Returns the first block that is not UTF-8 text. None if there is none, or a byte-order mark decides."""
    if text.skip_mark(file, "utf-8") != "utf-8":
        return None
    decoder = codecs.getincrementaldecoder("utf-8")()
    while chunk := file.read(BLOCK_BYTES):
        try:
            if "\0" in decoder.decode(chunk)[:4]:
                return chunk
        except UnicodeDecodeError as error:
            return chunk[max(error.start - 1000, 0) // 4 * 4 :]
    return None


def _readings(sample: bytes, likeliest: str) -> dict[str, str]:
    """Returns a few words as decoded by the likeliest encoding, and by up to two others that give other words."""
    words = {likeliest: _words(sample.decode(likeliest, "ignore"))}
    is_one_byte_a_letter = len(sample.decode(likeliest, "replace")) == len(sample) and not text.is_ebcdic(likeliest)
    for rival in _LATIN if is_one_byte_a_letter else ():
        with contextlib.suppress(UnicodeDecodeError):
            own = _words(sample.decode(rival))
            if own not in words.values() and len(words) < _SHOWN:
                words[rival] = own
    telling = [at for at, same in enumerate(zip(*list(words.values())[:2], strict=False)) if len(set(same)) > 1]
    places = (telling or range(len(words[likeliest])))[:_SHOWN]
    return {name: ", ".join(quoted(own[at]) for at in places if at < len(own)) for name, own in words.items() if own}


def _words(sample: str) -> list[str]:
    """Returns the distinct words that have a non-ASCII character."""
    found = re.finditer(r"[A-Za-z]{0,12}[^\0-\x7f][^\0-@\[-`{-\x7f]{0,12}", sample[:200_000])
    return list(dict.fromkeys(word[0] for word in found))
