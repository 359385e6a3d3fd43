"""Excel workbooks. A sheet is read whole, so memory grows with the cells that are filled."""

import datetime as dt
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile, private
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import content, excel_2003, xlsx, zero_padding
from file_etl.reading.formats.sheets import Merge, Sheet, named, source_of
from file_etl.reading.raw import Source
from file_etl.storage.store import File


def read(file: File, context: ReadContext) -> Source:
    return source_of(read_sheets(file, context.spec.read, pads=not context.is_lenient), context, typed=True)


def read_sheets(file: File, options: Read, pads: bool = True) -> dict[str, Sheet]:
    """Returns the cells, as text, of the sheet in read.sheet, or else of every visible sheet that is not empty.

    If `pads`, a whole number gets the leading zeros that Excel shows.
    """
    if content.SPREADSHEET_XML in text.start_of(file, options.encoding) and content.is_markup(file, options.encoding):
        return excel_2003.read_sheets(file, options)
    try:
        xlsx.check_size(file)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet:
            name = named([sheet.name for sheet in sheets], options.sheet)
            chosen = _sheet(file, book, name, options.decimal, pads)
            chosen.beside = [other for other in visible if other != name]
            return {name: chosen}
        return {name: sheet for name in visible if (sheet := _sheet(file, book, name, options.decimal, pads)).rows}
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise BadFile(
            f"it cannot be read as a workbook ({private(error)}). "
            "It may be cut off, encrypted, or text: see read.format."
        ) from None


def _sheet(file: File, book: CalamineWorkbook, name: str, point: str, pads: bool) -> Sheet:
    closed_up = xlsx.checked(file, name)
    if closed_up:
        book = CalamineWorkbook.from_filelike(closed_up.file)
    try:
        cells = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = cells.merged_cell_ranges
    except MergedCellsNotSupported:
        cells, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    sheet = Sheet(merges=[Merge(range(a[0] + 1, b[0] + 2), range(a[1], b[1] + 1)) for a, b in merged])
    if not cells.start:
        return sheet
    margin = [""] * cells.start[1]
    rows: Iterator[list[Any]] = cells.iter_rows(preserve_errors=True)
    shown = zero_padding.padded_cells(file, name)
    for at, row in enumerate(rows):
        if row.count("") == len(row):
            continue
        number = closed_up.rows[at] if closed_up else at + 1
        texts = margin + [_text(cell, point) for cell in row]
        for column, cell in enumerate(row, len(margin)) if shown else ():
            is_whole = not isinstance(cell, str) and texts[column].isdecimal()
            if is_whole and len(texts[column]) < (digits := shown.get((number, column), 0)):
                sheet.padded.add(column)
                texts[column] = texts[column].zfill(digits if pads else 0)
        sheet.add(number, texts)
    return sheet


def _text(cell: Any, point: str) -> str:
    match cell:
        case CellError():
            return cell.value
        case bool():
            return str(cell).lower()
        case float():
            # Excel shows 15 digits. Where those make a short number, the rest is noise, as in 0.1 + 0.2.
            short = f"{cell:.15g}"
            exact = str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell)
            return (short if len(short) < 14 and "e" not in short else exact).replace(".", point)
        case dt.timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds()), 3), 60)
            sign = "-" if cell.days < 0 else ""
            return f"{sign}{int(minutes // 60):02}:{int(minutes % 60):02}:{seconds:06.3f}".removesuffix(".000")
    return str(cell)
