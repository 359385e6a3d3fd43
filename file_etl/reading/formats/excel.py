"""Excel workbooks. A sheet is read whole, so this is the one format whose memory grows with the file."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import xlrd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from file_etl.config.values import nearest
from file_etl.errors import BadFile, quoted
from file_etl.reading import header
from file_etl.reading.containers import check_sizes
from file_etl.reading.raw import BATCH_ROWS, Job, Raw, Source, check_width
from file_etl.storage.store import File

MAX_CELLS = 50_000_000
_CELL = re.compile(rb'<(?:\w+:)?c((?: [^>]*?)? r="([A-Z]+)(\d+)"[^>]*)(?<!/)>(.*?)</(?:\w+:)?c>', re.DOTALL)
Grid = list[list[str]]


def read(file: File, job: Job) -> Source:
    options, recorded = job.spec.read, job.recorded
    sheets = read_sheets(file, options.sheet, options.decimal)
    name = recorded.sheet if recorded and recorded.sheet else _choose(sheets, job)
    job.notes += [f"Skipped sheet {quoted(other)}" for other in sheets if other != name]
    rows = sheets[name]
    start = options.skip_rows or 0
    if options.header:
        start = recorded.header_line - 1 if recorded and recorded.header_line else _find_header(rows, job)
        headers = rows[start]
        job.found(sheet=name, header_line=start + 1)
    else:
        headers = job.positional
        margin = recorded.margin if recorded else _margin(rows, start, len(headers))
        rows = [row[margin:] for row in rows] if margin else rows
        job.found(sheet=name, margin=margin)
    width = max(len(rows[0]) if rows else 0, len(headers))
    check_width(width)
    for number, row in enumerate(rows[:start], 1):
        job.note_skipped("title", number, " ".join(filter(None, row)))
    first_row = start + 1 if options.header else start
    return Source([*headers, *[""] * width][:width], _batches(rows, first_row, width, job), typed=True)


def _find_header(rows: Grid, job: Job) -> int:
    skipped = job.spec.read.skip_rows
    sample = rows[skipped or 0 :][: header.SAMPLE_ROWS]
    if skipped is not None:
        sample = sample[: next((at for at, row in enumerate(sample) if header.filled(row)), 0) + 1]
    return (skipped or 0) + header.find_header(sample, job.known)


def _margin(rows: Grid, start: int, wanted: int) -> int:
    """How many columns on the left are empty, and more than the table needs."""
    margin = 0
    while rows and len(rows[0]) - margin > wanted and not any(row[margin] for row in rows[start:]):
        margin += 1
    return margin


def _batches(rows: Grid, start: int, width: int, job: Job) -> Iterator[Raw]:
    for at in range(start, len(rows), BATCH_ROWS):
        numbered = enumerate(rows[at : at + BATCH_ROWS], at + 1)
        kept = {n: row + [""] * (width - len(row)) for n, row in numbered if job.loads(",".join(row), n)}
        yield Raw.of_rows(list(kept.values()), list(kept), width)


def _choose(sheets: dict[str, Grid], job: Job) -> str:
    """Without `sheet`, the one sheet that has the expected columns, or else the one that holds a table."""
    tops = {name: rows[: header.SAMPLE_ROWS] for name, rows in sheets.items()}
    named = {name: header.best_match(top, job.known)[0] for name, top in tops.items()}
    choices = [name for name, count in named.items() if count and 2 * count > max(named.values())]
    choices = (
        choices or [name for name, top in tops.items() if any(header.filled(row) > 1 for row in top)] or list(sheets)
    )
    if not choices:
        raise BadFile("it is empty: no sheet holds a value.")
    if len(choices) > 1:
        raise BadFile(f"the rows could be on the sheet {' or '.join(map(quoted, choices))}. Set read.sheet.")
    return choices[0]


def read_sheets(file: File, wanted: str | None, point: str) -> dict[str, Grid]:
    """The wanted sheet, or every visible one that holds something, as text."""
    try:
        file.seek(0)
        is_zip = file.read(2) == b"PK"
        if is_zip:
            check_sizes(zipfile.ZipFile(file).infolist())
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        names = [
            s.name
            for s in book.sheets_metadata
            if s.typ == SheetTypeEnum.WorkSheet and (wanted or s.visible == SheetVisibleEnum.Visible)
        ]
        if wanted:
            chosen = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
            if not chosen:
                raise BadFile(
                    f"it has no sheet {quoted(wanted)}, "
                    f"only {', '.join(map(quoted, names))}.{nearest(wanted, names)} See read.sheet."
                )
            names = chosen[:1]
        sheets = {}
        for name in names:
            errors = list(_xlsx_errors(file, name) if is_zip else _xls_errors(file, name))
            rows = [
                [_text(cell, point) for cell in row]
                for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            ]
            for row, column, shown in errors:
                rows += [[""] * len(rows[0]) if rows else [] for _ in range(row + 1 - len(rows))]
                if column >= len(rows[row]):
                    rows = [cells + [""] * (column + 1 - len(cells)) for cells in rows]
                rows[row][column] = shown
            if wanted or any(map(any, rows)):
                sheets[name] = rows
        return sheets
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise BadFile(
            f"it cannot be read as a workbook ({error}). It may be cut off, encrypted, or text: see read.format."
        ) from None


def _text(cell: Any, point: str) -> str:
    match cell:
        case bool():
            return str(cell).lower()
        case float():
            # Excel shows 15 digits. Where those make a short number, the rest is noise, as in 0.1 + 0.2.
            short = f"{cell:.15g}"
            exact = str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell)
            return (short if len(short) < 14 and "e" not in short else exact).replace(".", point)
        case dt.timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds()), 3), 60)
            return (
                f"{'-' * (cell.days < 0)}{int(minutes // 60):02}:{int(minutes % 60):02}:{seconds:06.3f}".removesuffix(
                    ".000"
                )
            )
    return str(cell)


# calamine gives an error, such as #N/A, and a formula that was never calculated as an empty cell, which would load
# as NULL.


def _xlsx_errors(file: File, name: str) -> Iterator[tuple[int, int, str]]:
    book = zipfile.ZipFile(file)
    if "xl/workbook.xml" not in book.namelist():  # xlsb or ods
        return
    links = {
        link.get("Id"): link.get("Target", "")
        for link in ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    }
    [sheet] = (
        s for s in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet") if s.get("name") == name
    )
    target = links[next(value for key, value in sheet.attrib.items() if key.endswith("}id"))]
    xml = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    height = width = 0
    for attributes, letters, digits, content in _CELL.findall(xml):
        height, width = max(height, int(digits)), max(width, _column_number(letters))
        if b't="e"' in attributes or (b"<f" in content and b't="str"' not in attributes):
            value = re.search(rb"v>([^<]+)<", content)
            if not value:
                raise BadFile(
                    f"the formula in {letters.decode()}{int(digits)} was never calculated. "
                    "Open the workbook and save it."
                )
            if b't="e"' in attributes:
                yield int(digits) - 1, _column_number(letters) - 1, value[1].decode()
    if height * width > MAX_CELLS:
        raise BadFile(f"the sheet {quoted(name)} spans {height * width:,} cells, and the limit is {MAX_CELLS:,}.")


def _column_number(letters: bytes) -> int:
    return letters[-1] - 64 + (26 * _column_number(letters[:-1]) if len(letters) > 1 else 0)


def _xls_errors(file: File, name: str) -> Iterator[tuple[int, int, str]]:
    file.seek(0)
    sheet = xlrd.open_workbook(file_contents=file.read(), logfile=io.StringIO(), on_demand=True).sheet_by_name(name)
    for row in range(sheet.nrows):
        for column, kind in enumerate(sheet.row_types(row)):
            if kind == xlrd.XL_CELL_ERROR:
                yield row, column, xlrd.error_text_from_code[sheet.cell_value(row, column)]
