"""Detects a file's format from its first bytes."""

import json
import re

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile
from file_etl.reading import pgp, text
from file_etl.reading.raw import MAX_RECORD_BYTES, AmbiguousLayout
from file_etl.storage.store import File

_MAGIC = {b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel", b"PAR1\x15": "parquet"}
_NO_TABLES = {b"\x1f\x8b\x08": "gzip", b"%PDF-": "a PDF", b"-----BEGIN PGP": "OpenPGP"}
# Formats for messages between businesses. Their lines have separators, but are not the rows of a table.
_MESSAGES = {
    "X12": r"ISA(\W)\d\d\1.{0,10}\1\d\d\1",
    "EDIFACT": r"UNA\W{4}.?\W\s*UN[BH]|UNB\+[A-Z]{4}:\d|UNH\+[^+\n]+\+[A-Z]{6}:",
    "HL7": r"\x0b?(?:MSH|FHS|BHS)\|\^~",
    "SWIFT MT940": r"\x01?\{1:[FAL]\d\d|(?:.{0,80}\r?\n){0,6}:20:.*\r?\n(?:.*\n){0,3}:25P?:",
    "BAI2": r"01,[^,\n]*,[^,\n]*,\d{6},\d{4},.*/\s*(?:02|88),",
}
_WORDS = {
    "excel": "a zip or a workbook",
    "parquet": "Parquet",
    "dbase": "a dBase table",
    "html": "a web page",
    "xml": "XML",
    "json": "JSON",
}
# A header such as <TICKER>,<DATE> has no closing tags.
_MARKUP = re.compile(r"\s*(?:<\?xml|<!doctype|<!--|<html|<[a-z][^<>]*(?:/>|>.*?(?:</[a-z]|/>)))", re.I | re.DOTALL)
_PAGE = re.compile(r"<(?:!doctype html|html|body|table)[\s>]", re.IGNORECASE)
_JSON = re.compile(r'\s*(?:\[\s*)*\{\s*"[^"]*"\s*:')
_DBASE = re.compile(
    rb"[\x03-\x05\x30-\x32\x83\x8b\xf5].[\x00-\x0c][\x00-\x1f].{8}\0\0.{18}[^\0-\x1f].{10}[A-Z+@]", re.DOTALL
)
_CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")
SPREADSHEET_XML = "urn:schemas-microsoft-com:office:spreadsheet"


def format_of(file: File, encoding: str) -> str | None:
    """Returns the format that a file's start shows, or None for plain text and for anything that no format reads."""
    file.seek(0)
    first_bytes = file.read(8)
    if kind := next((kind for magic, kind in _MAGIC.items() if first_bytes.startswith(magic)), None):
        return kind
    if _is_dbase(file):
        return "dbase"
    start = text.start_of(file, encoding)
    if not _MARKUP.match(start):
        return "json" if _JSON.match(start) else None
    if re.search(r"<(\w+:)?Workbook\s", start) and SPREADSHEET_XML in start:
        return "excel"
    is_xml = start.lstrip().startswith("<?xml") and "<html" not in start.lower()
    return "html" if _PAGE.search(start) and not is_xml else "xml"


def _is_dbase(file: File) -> bool:
    """Whether a file starts with a dBase version, a month, a day, and then a field's name and type."""
    file.seek(0)
    return bool(_DBASE.match(file.read(44)))


def refuse_messages(file: File, encoding: str) -> None:
    """Raises BadFile, with the format's name, if a file holds EDI or bank messages."""
    start = text.start_of(file, encoding, 4000).lstrip()
    for name, expression in _MESSAGES.items():
        if re.match(expression, start):
            raise BadFile(
                f"it is {name}, which is a format for messages and not a table. file_etl cannot read it. "
                "Have it converted to CSV, JSON or XML first, or only archive it, with table: false."
            )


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
    if read.header and not (read.only or read.skip_rows):  # otherwise the config says how to take its lines apart
        refuse_messages(file, read.encoding)
    if pgp.is_encrypted(file):
        raise BadFile("it is OpenPGP, not delimited text. Set pgp_key.")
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
