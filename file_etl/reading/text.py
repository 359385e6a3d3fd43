"""Bytes to blocks of whole lines, in UTF-8."""

import codecs
import functools
import re
from collections.abc import Iterator

from file_etl.errors import BadFile
from file_etl.reading.raw import BLOCK_BYTES, MAX_RECORD_BYTES
from file_etl.storage.store import File

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
TOO_LONG = f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MB"


def skip_mark(file: File, encoding: str) -> str:
    """Moves past a byte-order mark, and returns the encoding to read by."""
    file.seek(0)
    start = file.read(4)
    mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
    file.seek(len(mark))
    return _MARKS.get(mark) or {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(
        encoding, encoding
    )


@functools.cache
def is_ebcdic(encoding: str) -> bool:
    return "0".encode(encoding) == b"\xf0"


def suggest_encoding(sample: bytes) -> str | None:
    """Only ever a suggestion: detectors are wrong too often to decide a load."""
    import chardet  # here, as only an error or `add` needs its large tables

    found = chardet.detect(sample[:200_000])
    name = found["encoding"] and codecs.lookup(found["encoding"]).name
    try:
        western = sample.decode("cp1252")
    except UnicodeDecodeError:
        return name
    # Detectors confuse the Latin code pages. In Western text, accents and signs stand among plain letters.
    runs = [len(run) for run in "".join(c if c > "\x7f" else " " for c in western[:200_000]).split()]
    is_western = runs and sum(runs) < 1.5 * len(runs) and b"\0" not in sample and not set(western) & set("³¹¿øþðæ")
    return "cp1252" if is_western else name


def refuse_disguised_utf8(data: bytes, encoding: str) -> None:
    """A code page decodes any bytes, so UTF-8 read as one would be garbled with no error."""
    if encoding.startswith("utf") or data.isascii():
        return
    if encoding.startswith("iso8859") and re.search(rb"(?<![\x80-\xff])[\x80-\x9f]", data):
        raise BadFile(f"it has bytes that are no letters in {encoding}. Set read.encoding, perhaps to cp1252.")
    try:
        decoded = codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return
    if not decoded.isascii():
        raise BadFile(f"it is UTF-8, but read.encoding says {encoding}. Set read.encoding to utf-8.")


def blocks(file: File, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Each block, and whether it is the last. No block but the last ends within a line, or between CR and LF."""
    encoding = skip_mark(file, encoding)
    decoder, rest = codecs.getincrementaldecoder(encoding)(), b""
    chunk, checked = file.read(BLOCK_BYTES), False
    while True:
        following = file.read(BLOCK_BYTES)
        if not checked and not chunk.isascii():
            refuse_disguised_utf8(chunk, encoding)
            checked = True
        try:
            text = decoder.decode(chunk, final=not following)
        except UnicodeDecodeError as error:
            raise _undecodable(file, encoding, error, chunk) from None
        if encoding != "utf-8":
            chunk = (text.replace("\x85", "\n") if is_ebcdic(encoding) else text).encode()
        data = rest + chunk
        if not following:
            ends_marked = data[-3:].rstrip(b"\r\n").endswith(b"\x1a")  # Ctrl-Z, as DOS ended files
            yield (data.rstrip(b"\r\n").rstrip(b"\x1a") if ends_marked else data), True
            return
        cut = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
        rest = data[cut:]
        if len(rest) > MAX_RECORD_BYTES:
            raise BadFile(f"a line {TOO_LONG}. If the file has no line ends, set read.record_length.")
        if cut:
            yield data[:cut], False
        chunk = following


def _undecodable(file: File, encoding: str, error: UnicodeDecodeError, near: bytes) -> BadFile:
    skip_mark(file, encoding)
    decoder, line = codecs.getincrementaldecoder(encoding)("replace"), 1
    while chunk := file.read(BLOCK_BYTES):
        good, bad, _ = decoder.decode(chunk).partition("\ufffd")
        line += good.count("\n") or good.count("\r")
        if bad:
            break
    likely = suggest_encoding(near)
    hint = f", perhaps to {likely}" if likely and likely != encoding else ""
    return BadFile(f"line {line} is not {encoding} (byte 0x{error.object[error.start]:02X}). Set read.encoding{hint}.")
