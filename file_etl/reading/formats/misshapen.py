"""Says what is wrong with a malformed record of delimited text, and which config key would fix it."""

import csv
import re

from file_etl.errors import BadFile, counted
from file_etl.reading import text
from file_etl.reading.cell_types import FIGURES, cell_type_of, filled
from file_etl.reading.formats.dialect import Dialect
from file_etl.reading.raw import AmbiguousLayout, Reject, Remedy

_BACKSLASH: Remedy = {"escape": "\\"}
_PAD: Remedy = {"short_rows": "pad"}


def of_wrong_width(dialect: Dialect, line: int, record: str, cells: list[str], width: int) -> Reject:
    """Returns the reject for a record with too few or too many fields, with the likeliest remedy."""
    remedy: Remedy = {}
    if len(cells) < width and not record.endswith(("\r", "\n")):
        hint = "The file may have been cut off. If not, set read.short_rows to pad."
    elif filled(cells) == 1 and width > 2:
        hint = "If it is a heading, leave it out with read.only. If it is a row, set read.short_rows to pad."
    elif len(cells) < width:
        hint, remedy = "To load NULL for those that it lacks at its end, set read.short_rows to pad.", _PAD
    elif not dialect.escape and re.search(rf"\\(?:{re.escape(dialect.delimiter)}|\")", record):
        hint, remedy = "If its backslash is an escape, set read.escape to '\\'.", _BACKSLASH
    elif not filled(cells[width:]):
        hint, remedy = "If it only ends with a separator too many, set read.short_rows to pad.", _PAD
    elif width == 1:
        hint = f"If {dialect.delimiter!r} is plain text in this feed, set read.delimiter to tab."
    else:
        hint = f"Its sender must put quotes round a value that holds {dialect.delimiter!r}. See also max_rejects."
    problem = f"the row has {counted(len(cells), 'field')}, not {width}. {hint}"
    return Reject(line, None, record.rstrip("\r\n"), problem, cells, remedy)


def quoted_wrongly(dialect: Dialect, line: int, record: list[str], block: str, error: csv.Error) -> Reject:
    """Returns the reject for a stray quote that is confined to its line.

    Raises BadFile for any other bad quote, as it may have swallowed the rows after it.
    """
    fault = bad_quote(dialect, line, record, block, error)
    if len(record) > 1 or record[0].count(dialect.quote) % 2 or not isinstance(fault, AmbiguousLayout):
        raise fault
    written = record[0].rstrip("\r\n")
    return Reject(line, None, written, f"it {str(fault).split(' ', 2)[2]}", dialect.cells(written), fault.remedy)


def bad_quote(dialect: Dialect, line: int, record: list[str], block: str, error: csv.Error) -> BadFile:
    """Returns the file error for a csv.Error, such as a stray or unclosed quote, with the likeliest remedy."""
    if "field limit" in str(error):
        return BadFile(f"the record on line {line} {text.TOO_LONG}. Is a quote there never closed?")
    is_open = "end of data" in str(error)
    problem = "a quote that is never closed. The file may have been cut off." if is_open else "a stray quote."
    problem = f"line {line} has {problem}"
    if not dialect.escape and "\\" + dialect.quote in "".join(record[:3]):
        return AmbiguousLayout(f"{problem} If its backslash is an escape, set read.escape to '\\'.", _BACKSLASH)
    mark, quote = re.escape(dialect.delimiter), re.escape(dialect.quote)
    if re.search(rf"(?m)(?:^|{mark}){quote}[^{quote}\n]*{quote}(?:{mark}|\r?$)", block[:100_000]):
        return AmbiguousLayout(
            f"{problem} Other values are quoted, so its sender must double a quote within a value.", {}
        )
    remedy: Remedy = {} if is_open and len(record) == 1 else {"quote": ""}
    return AmbiguousLayout(f"{problem} If quotes are plain text in this feed, set read.quote to ''.", remedy)


def refuse_swallowed_rows(dialect: Dialect, line: int, record: list[str], width: int) -> None:
    """Raises AmbiguousLayout if a record of several lines looks like several rows.

    Two stray quotes can turn several rows into one valid CSV record. Then each line is a whole row, and the lines look
    alike.
    """
    rows = [own.replace(dialect.quote, "").split(dialect.delimiter) for own in record if own.strip()]
    if len(rows) < 2 or width < 2 or {len(row) for row in rows} != {width}:
        return
    kinds = [{cell_type_of(cell) in FIGURES for cell in column if cell.strip()} for column in zip(*rows, strict=True)]
    is_ditto = all(own.rstrip().endswith(dialect.delimiter + dialect.quote) for own in (record[0], record[-1]))
    if all(len(kind) < 2 for kind in kinds) and ({True} in kinds or is_ditto):
        raise AmbiguousLayout(
            f"line {line} opens a quote that takes in the next {counted(len(record) - 1, 'line')}, which look like "
            "rows. Set read.quote to '\"' if that is one value, or to '' if quotes are plain text.",
            {},
        )
