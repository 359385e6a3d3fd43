"""Works around two faults of calamine, by reading the XML of an .xlsx sheet.

Calamine gives a formula that was never calculated as an empty cell, and takes memory for every row up to the last.
"""

import io
import re
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree

from file_etl.errors import BadFile, quoted
from file_etl.reading.containers import check_sizes
from file_etl.reading.formats.sheets import MAX_CELLS
from file_etl.reading.raw import check_width
from file_etl.storage.store import File

CELL = re.compile(rb'<(?:\w+:)?c((?: [^>]*?)? r="([A-Z]+)(\d+)"[^>]*)(?<!/)>(.*?)</(?:\w+:)?c>', re.DOTALL)
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_VALUE = re.compile(rb"<(?:\w+:)?v>[^<]")
_PLACE = re.compile(rb'(<(?:\w+:)?c(?: [^>]*?)? r="[A-Z]+)(\d+)"')
_SPARE_CELLS = 1_000_000


class CompactedWorkbook(NamedTuple):
    """A copy of a workbook in which the empty rows of one sheet have been removed."""

    file: io.BytesIO
    rows: list[int]  # the number that each row had


def check_size(file: File) -> None:
    if _is_zip(file):
        check_sizes(zipfile.ZipFile(file).infolist())


def package(file: File) -> zipfile.ZipFile | None:
    """Opens an .xlsx workbook as a zip. Returns None for .xls, .xlsb and .ods."""
    return book if _is_zip(file) and "xl/workbook.xml" in (book := zipfile.ZipFile(file)).namelist() else None


def checked(file: File, name: str) -> CompactedWorkbook | None:
    """Refuses a sheet that is too large, or has a formula that was never calculated.

    If the sheet has very many empty rows, returns a copy without them to read in its place. Otherwise returns None.
    """
    if not (book := package(file)):
        return None
    path = path_of(book, name)
    xml = book.read(path)
    rows, last_column = set[int](), b"A"
    for cell in CELL.finditer(xml):
        attributes, letters, digits, content = cell.groups()
        if _FORMULA.search(content) and b't="str"' not in attributes and not _VALUE.search(content):
            place = f"{letters.decode()}{int(digits)}"
            raise BadFile(f"the formula in {place} was never calculated. Open the workbook and save it.")
        if content:
            rows.add(int(digits))
            last_column = max(last_column, letters.rjust(3), key=lambda own: own.rjust(3))
    width = column_number(last_column.strip())
    if len(rows) * width > MAX_CELLS:
        raise BadFile(f"the sheet {quoted(name)} spans {len(rows) * width:,} cells, and the limit is {MAX_CELLS:,}.")
    if (max(rows, default=0) - len(rows)) * width < _SPARE_CELLS:
        return None
    check_width(width)
    return _closed_up(book, path, xml, sorted(rows))


def _closed_up(book: zipfile.ZipFile, path: str, xml: bytes, rows: list[int]) -> CompactedWorkbook:
    numbers = {number: at for at, number in enumerate(rows, 1)}
    xml = _PLACE.sub(lambda found: b'%s%d"' % (found[1], numbers.get(int(found[2]), len(rows) + 1)), xml)
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        for member in book.namelist():
            target.writestr(member, xml if member == path else book.read(member))
    copy.seek(0)
    return CompactedWorkbook(copy, rows)


def _is_zip(file: File) -> bool:
    file.seek(0)
    return file.read(2) == b"PK"


def path_of(book: zipfile.ZipFile, name: str) -> str:
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    [sheet] = (sheet for sheet in sheets if sheet.get("name") == name)
    wanted = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    target = next(link.get("Target", "") for link in links if link.get("Id") == wanted)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def column_number(letters: bytes) -> int:
    return letters[-1] - 64 + (26 * column_number(letters[:-1]) if len(letters) > 1 else 0)
