"""Finds the cells of a workbook that Excel shows with leading zeros. Calamine reads no number formats."""

import io
import re
import zipfile
from xml.etree import ElementTree

from file_etl.reading.formats import xlsx
from file_etl.storage.store import File

Digits = dict[tuple[int, int], int]  # how many a cell shows, by its row from 1 and its column from 0
_XLS = b"\xd0\xcf\x11\xe0"
_STYLE = re.compile(rb' s="(\d+)"')


def padded_cells(file: File, sheet: str) -> Digits:
    file.seek(0)
    if file.read(4) == _XLS:
        return _of_xls(file, sheet)
    book = xlsx.package(file)
    return _of_xlsx(book, sheet) if book and "xl/styles.xml" in book.namelist() else {}


def _digits(number_format: str) -> int:
    """Returns the digits of a format such as 00000 or 000-00-0000, or 0 for any other format."""
    code = re.sub(r'[\\"]|;@$', "", number_format)
    return code.count("0") if re.fullmatch(r"0[-0 ]*0", code) else 0


def _of_xlsx(book: zipfile.ZipFile, sheet: str) -> Digits:
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    formats = {own.get("numFmtId"): _digits(own.get("formatCode", "")) for own in styles.iterfind("{*}numFmts/*")}
    digits = {at: formats.get(own.get("numFmtId")) for at, own in enumerate(styles.iterfind("{*}cellXfs/*"))}
    found: Digits = {}
    for cell in xlsx.CELL.finditer(book.read(xlsx.path_of(book, sheet))) if any(digits.values()) else ():
        if (style := _STYLE.search(cell[1])) and (count := digits.get(int(style[1]))):
            found[int(cell[3]), xlsx.column_number(cell[2]) - 1] = count
    return found


def _of_xls(file: File, sheet: str) -> Digits:
    import xlrd  # here, as few files need it

    file.seek(0)
    try:
        book = xlrd.open_workbook(
            file_contents=file.read(), formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
        )
        formats = {key: _digits(own.format_str or "") for key, own in book.format_map.items()}
        digits = [formats.get(own.format_key, 0) for own in book.xf_list]
        rows = book.sheet_by_name(sheet).get_rows() if any(digits) else ()
        cells = (((number, at), cell) for number, row in enumerate(rows, 1) for at, cell in enumerate(row))
        return {place: digits[cell.xf_index] for place, cell in cells if digits[cell.xf_index]}
    except Exception:  # xlrd has no error class for the old or odd workbooks that only calamine reads
        return {}
