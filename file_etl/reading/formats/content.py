"""Detects a file's format from its first bytes."""

import json
import re

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.raw import MAX_RECORD_BYTES, AmbiguousLayout
from file_etl.storage.store import File

_MAGIC = {b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel", b"PAR1\x15": "parquet"}
_NO_TABLES = {b"\x1f\x8b\x08": "gzip", b"%PDF-": "a PDF", b"-----BEGIN PGP": "OpenPGP"}
_WORDS = {
    "excel": "a zip or a workbook",
    "parquet": "Parquet",
    "html": "a web page",
    "xml": "XML",
    "json": "JSON",
}
# A header such as <TICKER>,<DATE> has no closing tags.
_MARKUP = re.compile(r"\s*(?:<\?xml|<!doctype|<!--|<html|<[a-z][^<>]*(?:/>|>.*?(?:</[a-z]|/>)))", re.I | re.DOTALL)
_PAGE = re.compile(r"<(?:!doctype html|html|body|table)[\s>]", re.IGNORECASE)
_JSON = re.compile(r'\s*(?:\[\s*)*\{\s*"[^"]*"\s*:')
_CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")
SPREADSHEET_XML = "urn:schemas-microsoft-com:office:spreadsheet"


def format_of(file: File, encoding: str) -> str | None:
    """Returns the format that a file's start shows, or None for plain text and for anything that no format reads."""
    file.seek(0)
    first_bytes = file.read(8)
    if kind := next((kind for magic, kind in _MAGIC.items() if first_bytes.startswith(magic)), None):
        return kind
    start = text.start_of(file, encoding)
    if not _MARKUP.match(start):
        return "json" if _JSON.match(start) else None
    if re.search(r"<(\w+:)?Workbook\s", start) and SPREADSHEET_XML in start:
        return "excel"
    is_xml = start.lstrip().startswith("<?xml") and "<html" not in start.lower()
    return "html" if _PAGE.search(start) and not is_xml else "xml"


def is_markup(file: File, encoding: str) -> bool:
    return bool(_MARKUP.match(text.start_of(file, encoding)))


def refuse_all_but_text(file: File, read: Read) -> None:
    """Raises BadFile if a file that should be delimited text is in another format, or is binary."""
    kind = format_of(file, read.encoding)
    if kind and not (kind == "json" and read.delimiter):  # which may be how its lines are kept whole
        raise AmbiguousLayout(
            f"it is {_WORDS[kind]}, not delimited text. If it does hold the rows, give it its own extension, "
            f"or set read.format to {kind}.",
            {"format": kind},
        )
    file.seek(0)
    first_bytes = file.read(16)
    for magic, what in _NO_TABLES.items():
        if first_bytes.startswith(magic):
            raise BadFile(f"it is {what}, not delimited text. Give it its own extension, or set pgp_key.")
    start = text.start_of(file, read.encoding, 4000).replace(read.delimiter or " ", " ")
    if 50 * len(_CONTROL.findall(start)) > len(start) and "\ufffd" not in start:
        raise BadFile("it is binary, not delimited text. For a mainframe file, give each column its positions with at.")


def is_json_lines(file: File, read: Read) -> bool:
    """Whether a .json file is JSON Lines: either of its first two lines is a whole object, and not within a list."""
    if read.skip_rows or read.only or read.trailer:
        return True
    start = text.start_of(file, read.encoding, 2 * MAX_RECORD_BYTES)
    lines = [found[0] for found, _ in zip(re.finditer(r"\S[^\r\n]*", start), range(2), strict=False)]
    if not lines:
        return True
    return (
        not lines[0].startswith("[") and not lines[0].rstrip().endswith(("[", "{", ":")) and any(map(_is_object, lines))
    )


def _is_object(line: str) -> bool:
    try:
        return len(line) <= MAX_RECORD_BYTES and isinstance(json.loads(line, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False
