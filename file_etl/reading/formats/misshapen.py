"""Says what is wrong with a malformed record of delimited text, and which config key would fix it."""

import csv
import functools
import re
from collections import Counter

from file_etl.errors import BadFile, counted, listed, private, quoted
from file_etl.reading import text
from file_etl.reading.cell_types import FIGURES, ColumnProfiles, Line, cell_type_of, escaped, filled, usual_width
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.aligned import is_ruler
from file_etl.reading.formats.dialect import Dialect
from file_etl.reading.header import best_match
from file_etl.reading.raw import ADD_WRITES_KEYS, AmbiguousLayout, Reject, Remedy, advice
from file_etl.reading.record_types import are_record_types, code_of, is_another_code
from file_etl.reading.totals import label_in

_BACKSLASH: Remedy = {"escape": "\\"}
_PAD: Remedy = {"short_rows": "pad"}
_ROWS_COMPARED = 50


def refuse_other_layouts(records: list[Line], lines: list[str], context: ReadContext) -> None:
    """Raises BadFile if the first lines show aligned columns, separators or record types that the config lacks."""
    read = context.spec.read
    if read.header is True and usual_width(records) == 1 and len(context.known) != 1:
        for line in filter(is_ruler, (line.rstrip("\r\n") for line in lines)):
            raise AmbiguousLayout(
                f"its columns are aligned over the ruler {quoted(line)}. Set read.format to aligned.",
                {"format": "aligned"},
            )
    if not read.delimiter and (sign := _sign_before_separators(records)):
        raise BadFile(
            f"its fields seem to be separated by {sign + (context.layout.delimiter or '')!r}. Set read.delimiter, and "
            f"read.line_end if signs end its records too. {ADD_WRITES_KEYS}"
        )
    if read.header is True and not read.only and not best_match(records, context)[0] and are_record_types(records):
        codes = Counter(map(code_of, records))
        remedy: Remedy = {"header": False, "only": _only(codes.most_common(1)[0][0], context.layout.delimiter or ",")}
        raise AmbiguousLayout(
            f"it has the record types {private(listed(list(codes)))}, and no header. To load the commonest, set "
            f"{private(advice(remedy))}. For a table for each type, use file-etl add.",
            remedy,
        )


def _sign_before_separators(records: list[Line]) -> str | None:
    """Returns the sign with which all the first fields end, as it then belongs to the separator."""
    width = usual_width(records)
    ends = {cell[-1:] for record in records if len(record.cells) == width for cell in record.cells[: max(width - 2, 1)]}
    return ends.pop() if len(records) > 1 and width > 1 and len(ends) == 1 and ends <= set("+&~^#@") else None


def _only(code: str, delimiter: str) -> str:
    return f'"?{code}"?{escaped(delimiter)}'


class WrongWidths:
    """Makes the rejects for the records of one file that have too few or too many fields."""

    def __init__(self, dialect: Dialect, width: int, first_records: list[Line], has_crlf: bool) -> None:
        self.dialect = dialect
        self.width = width
        self.has_crlf = has_crlf
        self.rows = [record for record in first_records[:_ROWS_COMPARED] if len(record.cells) == width]

    @functools.cached_property
    def profiles(self) -> ColumnProfiles:
        return ColumnProfiles(self.width, self.rows)

    def reject(self, line: int, record: str, cells: list[str]) -> Reject:
        own = Line(line, cells)
        hint, remedy = self._as_another_kind(own) or self._as_a_row(own, record)
        problem = f"the row has {counted(len(cells), 'field')}, not {self.width}. {hint}"
        return Reject(line, None, record.rstrip("\r\n"), problem, cells, remedy)

    def _as_another_kind(self, line: Line) -> tuple[str, Remedy] | None:
        """Returns the advice for a record that seems to be no row. Padding or quoting would load it."""
        codes = set(map(code_of, self.rows))
        if len(codes) == 1 and is_another_code(code_of(line), code := codes.pop(), len(self.rows)):
            remedy = {"only": _only(code, self.dialect.delimiter)}
            return f"It seems to be another record type. To leave those out, set {private(advice(remedy))}.", remedy
        is_lone = line.filled == 1 and (self.width > 2 or len(line.text.split()) > 5)
        if line.is_rule or is_lone or label_in(line.cells) is not None:
            return f"If it is a heading, a ruler or a total, leave it out with read.only. {ADD_WRITES_KEYS}", {}
        if line.filled > 1 and not line.has_figures and self.profiles.unexpected_words(line):
            return f"It may be the header of another table. {ADD_WRITES_KEYS}", {}
        return None

    def _as_a_row(self, line: Line, record: str) -> tuple[str, Remedy]:
        delimiter, count = self.dialect.delimiter, len(line.cells)
        if count < self.width:
            if self.has_crlf and record.endswith("\n") and not record.endswith("\r\n"):
                return "If a value holds this line feed, set read.line_end to '\\r\\n'.", {"line_end": "\r\n"}
            if 2 * count < self.width or self.profiles.unexpected_words(line) or self.profiles.unexpected_figures(line):
                return f"It may be a note or a trailer, or a row that was cut off. {ADD_WRITES_KEYS}", {}
            if not record.endswith(("\r", "\n")):
                return "The file may have been cut off. If not, set read.short_rows to pad.", {}
            return "To load NULL for those that it lacks at its end, set read.short_rows to pad.", _PAD
        if not self.dialect.escape and re.search(rf"\\(?:{re.escape(delimiter)}|\")", record):
            return "If its backslash is an escape, set read.escape to '\\'.", _BACKSLASH
        if not filled(line.cells[self.width :]):
            return "If it only ends with a separator too many, set read.short_rows to pad.", _PAD
        if self.width == 1:
            return f"If {delimiter!r} is plain text in this feed, set read.delimiter to tab.", {}
        return f"Its sender must put quotes round a value that holds {delimiter!r}. See also max_rejects.", {}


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
