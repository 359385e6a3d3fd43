"""An Excel workbook of one sheet. Text is never a formula, and a value that Excel would bend is written as text."""

import contextlib
import functools
import tempfile
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import xlsxwriter

from file_etl.config.columns import ColumnType
from file_etl.config.export_keys import Export
from file_etl.db.extractor import QueryResult
from file_etl.storage.store import File
from file_etl.writing.values import NUMBER, NUMBERS, Unwritable, rows_of

MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _DIGITS = 1_048_576, 16_384, 32_767, 15
_FIRST_DAY = date(1900, 3, 1)  # before it Excel's calendar is wrong
_MOMENTS = {"date": "yyyy-mm-dd", "time": "hh:mm:ss", "timestamp": "yyyy-mm-dd hh:mm:ss"}
_WIDTHS = {"date": 11, "timestamp": 20}  # in which Excel shows them, and not ####


class _Float(float):
    """A float that is written with all of its digits. XlsxWriter would format it to 16."""

    def __format__(self, spec: str) -> str:
        return repr(float(self))


def write(export: Export, result: QueryResult, target: File) -> int:
    if len(result.names) > _MAX_COLUMNS:
        raise Unwritable(f"a sheet takes {_MAX_COLUMNS:,} columns. Export to another format.")
    with tempfile.TemporaryDirectory(prefix="file_etl_") as folder:
        book = xlsxwriter.Workbook(target, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet, count, above = _Sheet(book, export.name[:31]), 0, int(export.write.header)
        with contextlib.closing(sheet.sheet.row_data_fh):  # which Windows would not let go with the folder
            sheet.start(result, has_header=export.write.header)
            for count, row in enumerate(rows_of(result), 1):
                if count + above > MAX_ROWS:
                    raise Unwritable(
                        f"a sheet takes {MAX_ROWS:,} rows, and the query has more. Export to another format."
                    )
                for at, text in enumerate(row):
                    if text is not None and not sheet.write(count + above - 1, at, text, result.types[at]):
                        raise Unwritable.at(count, result.names[at], f"a cell takes {_MAX_CHARACTERS:,} characters.")
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # the OSError
    return count


class _Sheet:
    def __init__(self, book: Any, name: str) -> None:
        self.sheet = book.add_worksheet(name)
        self._format = functools.cache(lambda code: book.add_format({"num_format": code}))

    def start(self, result: QueryResult, has_header: bool) -> None:
        for at, (name, column) in enumerate(zip(result.names, result.types, strict=True)):
            self.sheet.set_column(at, at, max(_WIDTHS.get(column.kind, 16), min(len(name) + 2, 40)))
            if has_header:
                self.write(0, at, name, ColumnType("text"))

    def write(self, row: int, at: int, text: str, column: ColumnType) -> bool:
        """Writes a cell, and returns whether all of the value fits."""
        is_number = column.kind in (*NUMBERS, "boolean") and NUMBER.fullmatch(text)  # MariaDB's boolean may hold 5
        if is_number and (column.kind == "float" or _is_exact(text)):
            places = text.partition(".")[2] if column.kind == "decimal" else ""
            code = "General" if column.kind == "float" else f"0.{'0' * len(places)}".rstrip(".")
            self.sheet.write_number(row, at, _Float(text), self._format(code))
        elif column.kind == "boolean" and text in ("true", "false"):
            self.sheet.write_boolean(row, at, text == "true")
        elif column.kind in _MOMENTS and (moment := _moment(text, column.kind)) is not None:
            self.sheet.write_datetime(row, at, moment, self._format(_MOMENTS[column.kind] + ".000" * ("." in text)))
        else:
            return not self.sheet.write_string(row, at, text, self._format("@"))
        return True


def _is_exact(number: str) -> bool:
    return len("".join(map(str, Decimal(number).as_tuple().digits)).rstrip("0")) <= _DIGITS and len(number) < 30


def _moment(text: str, kind: str) -> datetime | time | None:
    """Returns a date or time, or None if Excel cannot hold it: it has no zones, and only thousandths of a second."""
    with contextlib.suppress(ValueError):
        moment = time.fromisoformat(text) if kind == "time" else datetime.fromisoformat(text)
        is_in_calendar = isinstance(moment, time) or moment.date() >= _FIRST_DAY
        if is_in_calendar and not moment.tzinfo and len(text.partition(".")[2]) <= 3:
            return moment
    return None
