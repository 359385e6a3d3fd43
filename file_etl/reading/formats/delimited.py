"""Delimited text. Arrow reads each plain block, and the strict but slower csv module the others."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from file_etl.config.columns import folded
from file_etl.errors import BadFile
from file_etl.reading import header, text
from file_etl.reading.cell_types import Line, filled, usual_width
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import content, misshapen
from file_etl.reading.formats.dialect import Dialect, choose_delimiter, lines_of
from file_etl.reading.formats.line_ends import LineEnds
from file_etl.reading.raw import MAX_RECORD_BYTES, AmbiguousLayout, Raw, Reject, Source, check_width
from file_etl.storage.store import File

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*[\r\n]*', re.IGNORECASE)
_LINES = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++")
_UNIT_SEPARATOR = b"\x1f"


def read(file: File, context: ReadContext) -> Source:
    if not context.is_replay:
        content.refuse_all_but_text(file, context.spec.read)
    return _Reader(file, context).source()


class _Reader:
    """Reads one delimited file. `data` buffers the bytes that have not been parsed yet."""

    dialect: Dialect
    width: int
    wrong_widths: misshapen.WrongWidths

    def __init__(self, file: File, context: ReadContext) -> None:
        self.context, self.options = context, context.spec.read
        context.found(encoding=text.skip_mark(file, self.options.encoding))
        self.line_ends = LineEnds(self.options.line_end)
        self.blocks = self.line_ends.blocks(file, self.options.encoding)
        self.data, self.last = next(self.blocks)
        self.line = 1  # of the start of `data`

    # The top of the file

    def source(self) -> Source:
        """Reads the titles and the header, chooses the delimiter, and returns the headers and the batches."""
        context, recorded = self.context, self.context.recorded
        hinted = self._pass_separator_line()
        last_title = self._skip_to((recorded and recorded.header_line) or (self.options.skip_rows or 0) + 1)
        lines = self._without_control_records(self._top(header.SAMPLE_LINES))
        if self.options.header and "\0" in "".join(lines[:1]).strip("\0\r\n "):
            problem = f"line {self.line} holds NUL bytes. If the file is UTF-16, set read.encoding to utf-16-le."
            raise AmbiguousLayout(problem, {"encoding": "utf-16-le"})
        delimiter = recorded.delimiter if recorded else self.options.delimiter or hinted
        self.dialect = Dialect(delimiter or choose_delimiter(lines, context), self.options)
        context.found(delimiter=self.dialect.delimiter)
        records, ends = self.dialect.sample(lines, self.line)
        if not context.is_replay:
            misshapen.refuse_other_layouts(records, lines, context)
        headers = context.positional
        if self.options.header:
            place = header.find_header(records, context)
            self._skip_to(records[place][0].number)
            headers = self._take_header(ends[records[place][-1].number])
            records = records[place.stop :]
        elif last_title and records:
            header.doubt_last_title(Line(last_title[0], self.dialect.cells(last_title[1])), records[0], context)
        self.width = recorded.width if recorded else self._width(headers, records)
        check_width(self.width)
        has_crlf = not self.options.line_end and any(line.endswith("\r\n") for line in lines)
        self.wrong_widths = misshapen.WrongWidths(self.dialect, self.width, records, has_crlf)
        headers = [*map(self.line_ends.restored_text, headers), *[""] * self.width]
        return Source(headers[: self.width], map(self.line_ends.restored, self._batches()))

    def _pass_separator_line(self) -> str | None:
        """Consumes a first line such as `sep=;`, and returns the separator that it names, or None."""
        top = self._top(1)
        if not top or not (hint := _SEP_LINE.fullmatch(top[0])):
            return None
        self._pass(top)
        return hint[1]

    def _top(self, count: int) -> list[str]:
        """Returns up to `count` of the next lines, without consuming them."""
        while True:
            lines = [found[0].decode() for found in itertools.islice(_LINES.finditer(self.data), count)]
            if len(lines) == count or self.last or len(self.data) > MAX_RECORD_BYTES:
                return lines
            more, self.last = next(self.blocks)
            self.data += more

    def _pass(self, lines: list[str]) -> None:
        """Consumes lines that `_top` returned."""
        self.data = self.data[len("".join(lines).encode()) :]
        self.line += len(lines)

    def _skip_to(self, line: int) -> tuple[int, str] | None:
        """Skips the titles above a line. Returns the last that is not blank, with its number."""
        last = None
        while self.line < line and (titles := self._top(min(line - self.line, header.SAMPLE_LINES))):
            for number, title in enumerate(titles, self.line):
                self.context.skip("title", number, title.rstrip("\r\n"))
                last = (number, title) if title.strip() else last
            self._pass(titles)
        return last

    def _without_control_records(self, lines: list[str]) -> list[str]:
        """Blanks the trailers and the lines that `only` leaves out, so that they do not affect the layout.

        The header is kept, though `only` may leave its repeats out. It is the first line that has the known names, or
        else is above the first line that `only` takes.
        """
        only, trailer = self.context.only, self.context.trailer
        takes = [not only or bool(only.match(line)) for line in lines]
        top = [*takes, True].index(True) if self.options.header else 0
        if only and self.options.header:
            top = max(top, self._end_of_header(lines))
        return [
            line if (at < top or takes[at]) and not (trailer and trailer.match(line)) else "\n"
            for at, line in enumerate(lines)
        ]

    def _end_of_header(self, lines: list[str]) -> int:
        """Returns the index of the line below the header, as far as that is known before the lines are split."""
        height, known, recorded = int(self.options.header), self.context.known, self.context.recorded
        if recorded or self.options.skip_rows is not None:
            return next((at for at, line in enumerate(lines) if line.strip()), 0) + height
        counts = [sum(name in folded(line[:10_000]) for name in known) for line in lines]
        return counts.index(max(counts)) + height if any(counts) else 0

    def _take_header(self, last_line: int) -> list[str]:
        lines = self._top(last_line + 1 - self.line)
        try:
            rows = list(self.dialect.reader(lines_of(self.dialect.prepared("".join(lines))), strict=True))
        except csv.Error as error:
            raise misshapen.bad_quote(self.dialect, self.line, lines, "", error) from None
        self._pass(lines)
        return header.joined([self.dialect.restored(row) for row in rows if filled(row)])

    def _width(self, headers: list[str], rows: list[Line]) -> int:
        """Returns the number of fields that a row must have.

        A trailing separator counts only if all rows have it. On only some rows, it may mean a shifted value.
        """
        usual = usual_width(rows)
        named = len(headers) - len(list(itertools.takewhile(lambda name: not name.strip(), reversed(headers))))
        open_ended = not self.options.header and (not headers or self.context.spec.new_columns == "ignore")
        if open_ended and self.options.short_rows == "pad":
            return max([1, len(headers), *(len(row.cells) for row in rows)])
        if open_ended and usual >= len(headers):
            return max(usual, 1)
        if not self.options.header and self.context.spec.transform and 0 < usual < named:
            return usual  # the transform makes the other declared columns
        has_usual_width = any(len(row.cells) == usual and not filled(row.cells[len(headers) :]) for row in rows)
        has_header_width = any(len(row.cells) == len(headers) and 2 * row.filled > named for row in rows)
        return usual if usual >= named and has_usual_width and not has_header_width else len(headers)

    # The rows

    def _batches(self) -> Iterator[Raw]:
        while True:
            if self.data:
                yield self._plain_block() or self._careful_block()
            if self.last:
                return
            if len(self.data) > MAX_RECORD_BYTES:
                raise BadFile(f"the record on line {self.line} {text.TOO_LONG}. Is a quote there never closed?")
            more, self.last = next(self.blocks)
            self.data += more

    def _plain_block(self) -> Raw | None:
        """Parses the buffer quickly with Arrow, or returns None if the buffer needs `_careful_block`.

        Arrow is used only if every line is one record of the right width, with quotes only round whole values.
        """
        data, dialect = self.data, self.dialect
        delimiter, quote = dialect.delimiter.encode(), dialect.quote.encode()
        if len(quote) > 1 or data.startswith(b"\xef\xbb\xbf") or (dialect.escape and dialect.escape.encode() in data):
            return None
        if self.context.picks_lines and not self.context.takes_all([line.decode() for line in data.splitlines()]):
            return None
        if len(delimiter) > 1:
            if _UNIT_SEPARATOR in data or (quote and quote in data):
                return None
            data, delimiter = data.replace(delimiter, _UNIT_SEPARATOR), _UNIT_SEPARATOR
        if not data.endswith(b"\n"):
            data += b"\n"
        octets = np.frombuffer(data, np.uint8)
        if b"\r" in data and (octets[np.flatnonzero(octets == 13) + 1] != 10).any():
            return None
        if quote and quote in data and not _has_plain_quotes(octets, ord(delimiter), ord(quote)):
            return None
        names = [str(n) for n in range(self.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter.decode(), quote_char=dialect.quote or False, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != np.count_nonzero(octets == 10):  # a blank line, or a line break within a value
            return None
        lines = np.arange(self.line, self.line + len(table))
        self.data, self.line = b"", self.line + len(table)
        return Raw([c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns], lines)

    def _careful_block(self) -> Raw:
        """Parses the buffer with the csv module. Leaves in `data` a last record that the next block must finish."""
        block = self.data.decode()
        lines = _Lines(block, self.line, self.dialect, self.context)
        reader, restores = self.dialect.reader(lines, strict=True), self.dialect.needs_restoring(block)
        rows, numbers, bad = [], [], list[Reject]()
        while True:
            try:
                row = next(reader, None)
            except csv.Error as error:
                if not self.last and "end of data" in str(error):
                    break
                bad.append(misshapen.quoted_wrongly(self.dialect, lines.number, lines.take(), block, error))
                continue
            if row is None:
                break
            number, record = lines.number, lines.take()
            if len(record) > 1 and self.options.quote is None:
                misshapen.refuse_swallowed_rows(self.dialect, number, record, self.width)
            if restores:
                self.context.hints.strings.update(at for at, cell in enumerate(row) if cell.startswith('="'))
                row = self.dialect.restored(row)
            if len(row) != self.width and self.options.short_rows == "pad" and not filled(row[self.width :]):
                row = [*row, *[""] * self.width][: self.width]
            if len(row) == self.width:
                rows.append(row)
                numbers.append(number)
            elif filled(row):
                bad.append(self.wrong_widths.reject(number, "".join(record), row))
        self.line, self.data = lines.number, "".join(lines.take()).encode()
        return Raw.of_rows(rows, numbers, self.width, bad)


class _Lines:
    """Gives the csv module the lines of a block that are rows, and knows which of them made up its last record."""

    def __init__(self, block: str, first: int, dialect: Dialect, context: ReadContext) -> None:
        self.written = lines_of(block)
        self.prepared = lines_of(dialect.prepared(block))
        self.first = first
        self.dialect = dialect
        self.context = context
        self.start = 0  # of the record that is being read
        self.end = 0

    def __iter__(self) -> Iterator[str]:
        picks_lines = self.context.picks_lines
        for line in self.prepared:
            self.end += 1
            if picks_lines and self.end == self.start + 1 and not self._loads(self.written[self.start].rstrip("\r\n")):
                self.start = self.end
            else:
                yield line

    def _loads(self, line: str) -> bool:
        return self.context.loads(line, self.number, functools.partial(self.dialect.cells, line))

    @property
    def number(self) -> int:
        return self.first + self.start

    def take(self) -> list[str]:
        """Returns the original lines of the record just read, and starts the next record."""
        record, self.start = self.written[self.start : self.end], self.end
        return record


def _has_plain_quotes(octets: np.ndarray, delimiter: int, quote: int) -> bool:
    """Whether quotes stand only round whole values or doubled within them, and no value is a formula like ="007"."""
    quotes = np.flatnonzero(octets == quote)
    if len(quotes) % 2:
        return False
    beside = np.zeros(256, bool)
    beside[[delimiter, quote, 10, 13]] = True
    opening, closing = quotes[::2], quotes[1::2]
    has_formula = ((octets[closing - 1] == ord("=")) & (octets[closing + 1] == quote)).any()
    return bool(beside[octets[opening - 1]].all() and beside[octets[closing + 1]].all() and not has_formula)
