"""Bytes to UTF-8, in chunks or in blocks of whole lines."""

import codecs
import functools
import re
from collections.abc import Iterator

from file_etl.errors import BadFile
from file_etl.reading.raw import BLOCK_BYTES, MAX_RECORD_BYTES, AmbiguousLayout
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


def looks_ebcdic(sample: bytes) -> bool:
    """Guesses whether bytes are EBCDIC, whose spaces, letters and digits are bytes that other encodings seldom use."""
    sample = sample[:4000]
    as_ebcdic, as_ascii = (len(re.findall("[ A-Za-z0-9]", sample.decode(name))) for name in ("cp037", "latin-1"))
    return as_ebcdic > 2 * as_ascii and 2 * as_ebcdic > len(sample) and b" " not in sample.strip()[:200]


def start_of(file: File, encoding: str, size: int = 1 << 16) -> str:
    """Returns the first text of a file, to tell its format by. Undecodable bytes are left for the reader to report."""
    encoding = skip_mark(file, encoding)
    return file.read(size).decode(encoding, "replace")


def stated_encoding(file: File, encoding: str) -> str:
    """Returns the encoding that an XML or HTML file declares, unless read.encoding is set to other than the default."""
    found = re.search(r"<[?m][^>]*(?:charset|encoding) *= *[\"']?([\w-]+)", start_of(file, encoding, 4000), re.I)
    if encoding != "utf-8" or not found or found[1].lower().startswith("utf"):
        return encoding
    try:
        return codecs.lookup(found[1]).name
    except LookupError:
        raise BadFile(f"it names the unknown encoding {found[1][:40]}. Set read.encoding.") from None


def suggest_encoding(sample: bytes) -> str | None:
    """Guesses a sample's encoding. The guess is only advice, as detectors are wrong too often to decide a load."""
    if looks_ebcdic(sample):
        return "cp037"
    import chardet  # here, as only an error or `add` needs its large tables

    found = chardet.detect(sample[:200_000])
    name = found["encoding"] and codecs.lookup(found["encoding"]).name
    try:
        western = sample.decode("cp1252")
    except UnicodeDecodeError:
        return name
    if not re.search(r"[^\x01-\x7f\xa0]", western):  # no-break spaces alone, which other code pages have as letters
        return "cp1252"
    # Detectors confuse the Latin code pages. In Western text, accents and signs stand among plain letters.
    runs = [len(run) for run in "".join(c if c > "\x7f" else " " for c in western[:200_000]).split()]
    has_odd_letters = re.search(r"[³¹¿øþðæ]|õ(?!e)|[ìý][a-z]", western[:200_000])
    is_western = runs and sum(runs) < 1.5 * len(runs) and b"\0" not in sample and not has_odd_letters
    return "cp1252" if is_western else name


def refuse_wrong_encoding(data: bytes, encoding: str) -> None:
    """Raises BadFile if the bytes are evidently in another encoding than the configured code page.

    A code page decodes any bytes, so UTF-8 or EBCDIC would otherwise be garbled with no error.
    """
    if encoding.startswith("utf") or data.isascii():
        return
    if not is_ebcdic(encoding) and looks_ebcdic(data):
        raise AmbiguousLayout(
            f"it is EBCDIC, not {encoding}. Set read.encoding, perhaps to cp037.", {"encoding": "cp037"}
        )
    if encoding.startswith("iso8859") and re.search(rb"(?<![\x80-\xff])[\x80-\x9f]", data):
        raise BadFile(f"it has bytes that are no letters in {encoding}. Set read.encoding, perhaps to cp1252.")
    try:
        decoded = codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return
    if not decoded.isascii():
        raise AmbiguousLayout(f"it is UTF-8, not {encoding}. Set read.encoding to utf-8.", {"encoding": "utf-8"})


def chunks(file: File, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Yields the file as UTF-8 chunks, each with whether it is the last. A chunk may end within a character."""
    encoding = skip_mark(file, encoding)
    decoder = codecs.getincrementaldecoder(encoding)()
    chunk, checked = file.read(BLOCK_BYTES), False
    while True:
        following = file.read(BLOCK_BYTES)
        if not checked and not chunk.isascii():
            refuse_wrong_encoding(chunk, encoding)
            checked = True
        try:
            text = decoder.decode(chunk, final=not following)
        except UnicodeDecodeError as error:
            raise _undecodable(file, encoding, error, chunk) from None
        if encoding != "utf-8":
            chunk = (text.replace("\x85", "\n") if is_ebcdic(encoding) else text).encode()
        yield chunk, not following
        if not following:
            return
        chunk = following


def blocks(file: File, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Yields the file as UTF-8 blocks of whole lines, each with whether it is the last. CR and LF stay together."""
    rest = b""
    for chunk, is_last in chunks(file, encoding):
        data = rest + chunk
        if is_last:
            ends_marked = data[-3:].rstrip(b"\r\n").endswith(b"\x1a")  # Ctrl-Z, as DOS ended files
            yield (data.rstrip(b"\r\n").rstrip(b"\x1a") if ends_marked else data), True
            return
        cut = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
        rest = data[cut:]
        if len(rest) > MAX_RECORD_BYTES:
            raise BadFile(f"a line {TOO_LONG}. If the file has no line ends, set read.record_length.")
        if cut:
            yield data[:cut], False


def _undecodable(file: File, encoding: str, error: UnicodeDecodeError, near: bytes) -> BadFile:
    """Returns the error for bytes that cannot be decoded, with their line number and a likely encoding."""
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
