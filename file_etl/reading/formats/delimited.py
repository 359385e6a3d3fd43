"""Delimited text. Arrow reads each plain block, and the strict but slower csv module the others."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from file_etl.config.layout import Layout
from file_etl.errors import BadFile, counted
from file_etl.reading import header, text
from file_etl.reading.raw import MAX_RECORD_BYTES, Job, Raw, Reject, Source, check_width
from file_etl.storage.store import File

DELIMITERS = "\t,;|"
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t ]*[\r\n]*', re.IGNORECASE)
_LINES = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1\x15": "Parquet",
    b"\x1f\x8b\x08": "gzip",
    b"%PDF-": "a PDF",
    b"-----BEGIN PGP": "OpenPGP",
}
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


def read(file: File, job: Job) -> Source:
    start = file.read(16)
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise BadFile(
                f"it is {what}, not delimited text. Give it its own extension, or set read.format or pgp_key."
            )
    return _Reader(file, job).source()


class _Reader:
    def __init__(self, file: File, job: Job) -> None:
        self.job, self.options = job, job.spec.read
        self.quote = '"' if self.options.quote is None else self.options.quote
        job.found(encoding=text.skip_mark(file, self.options.encoding))
        self.blocks = text.blocks(file, self.options.encoding)
        self.data, self.last = next(self.blocks)
        self.line = 1  # of the start of `data`
        self.delimiter = self.options.delimiter or ""
        self.width = 0

    # The top of the file

    def source(self) -> Source:
        hinted = self._pass_separator_line()
        self.delimiter = self.delimiter or hinted
        headers = self._follow(self.job.recorded) if self.job.recorded else self._find_table()
        check_width(self.width)
        self.job.found(delimiter=self.delimiter)
        return Source([*headers, *[""] * self.width][: self.width], self._batches())

    def _pass_separator_line(self) -> str:
        """Returns the separator that a first line such as `sep=;` names, if there is one."""
        top = self._top(1)
        if not top or not (hint := _SEP_LINE.fullmatch(top[0])):
            return ""
        self._pass(top)
        return hint[1].decode(errors="replace")

    def _skip_to(self, line: int) -> None:
        while self.line < line and (top := self._top(1)):
            self._skip_titles(top)

    def _follow(self, layout: Layout) -> list[str]:
        """Moves to the first row as a recorded layout has it, and returns the headers."""
        self.delimiter = layout.delimiter or ""
        self.width = layout.width
        self._skip_to(layout.header_line or (self.options.skip_rows or 0) + 1)
        if layout.header_line is None:
            return self.job.positional
        lines = self._top(header.SAMPLE_ROWS)
        _, starts = self._sample(lines, self.delimiter)
        return self._take_header(lines[: starts[1]])

    def _find_table(self) -> list[str]:
        """Finds the separator, the header and the width, moves to the first row, and returns the headers."""
        self._skip_to((self.options.skip_rows or 0) + 1)
        lines = self._top(header.SAMPLE_ROWS)
        if self.options.header and b"\0" in b"".join(lines[:1]).strip(b"\0\r\n "):
            raise BadFile(f"line {self.line} holds NUL bytes. If the file is UTF-16, set read.encoding to utf-16-le.")
        self.delimiter = self.delimiter or self._choose_delimiter(lines)
        rows, starts = self._sample(lines, self.delimiter)
        headers = self.job.positional
        if self.options.header:
            candidates = rows if self.options.skip_rows is None else rows[: self._first_filled(rows) + 1]
            at = header.find_header(candidates, self.job.known)
            self._skip_titles(lines[: starts[at]])
            headers = self._take_header(lines[starts[at] : starts[at + 1]])
            rows = rows[at + 1 :]
        self.width = self._width(headers, [row for row in rows if header.filled(row)])
        return headers

    @staticmethod
    def _first_filled(rows: list[list[str]]) -> int:
        return next((at for at, row in enumerate(rows) if header.filled(row)), 0)

    def _top(self, count: int) -> list[bytes]:
        while True:
            lines = [found[0] for found in itertools.islice(_LINES.finditer(self.data), count)]
            if len(lines) == count or self.last or len(self.data) > MAX_RECORD_BYTES:
                return lines
            more, self.last = next(self.blocks)
            self.data += more

    def _pass(self, lines: list[bytes]) -> None:
        self.data = self.data[sum(map(len, lines)) :]
        self.line += len(lines)

    def _skip_titles(self, lines: list[bytes]) -> None:
        for number, line in enumerate(lines, self.line):
            self.job.note_skipped("title", number, line.decode().strip().rstrip(DELIMITERS))
        self._pass(lines)

    def _dialect(self, delimiter: str) -> dict[str, Any]:
        quoting = {"quotechar": self.quote} if self.quote else {"quoting": csv.QUOTE_NONE}
        return {"delimiter": delimiter, "skipinitialspace": self.options.trim and delimiter != " ", **quoting}

    def _sample(self, lines: list[bytes], delimiter: str) -> tuple[list[list[str]], list[int]]:
        """The first rows, read leniently, with control records blanked; and the line on which each starts."""
        decoded = [line.decode() for line in lines]
        only, trailer = self.job.only, self.job.trailer
        first = (
            next((at for at, line in enumerate(decoded) if only and only.match(line)), len(decoded))
            if self.options.header
            else 0
        )
        for at, line in enumerate(decoded):
            if (trailer and trailer.match(line)) or (only and at >= first and not only.match(line)):
                decoded[at] = "\n"
        reader, rows, starts = csv.reader(decoded, **self._dialect(delimiter)), [], [0]
        try:
            for row in reader:
                rows.append(row)
                starts.append(reader.line_num)
        except csv.Error:
            raise BadFile(f"line {self.line + starts[-1]} {text.TOO_LONG}.") from None
        check_width(header.usual_width(rows))
        return rows, starts

    def _choose_delimiter(self, lines: list[bytes]) -> str:
        """Known names decide, then a header-less file's number of columns, then how evenly the rows split."""
        sample, scores = b"".join(lines), dict[str, tuple[Any, ...]]()
        present = [delimiter for delimiter in DELIMITERS if delimiter.encode() in sample]
        usual = ";" if self.options.decimal == "," else ","
        wanted = 0 if self.options.header else len(self.job.positional)
        if wanted == 1 or present in ([], [usual]):
            return usual
        for delimiter in present:
            rows = [row for row in self._sample(lines, delimiter)[0] if header.filled(row)]
            width = header.usual_width(rows)
            named, at = header.best_match(rows, self.job.known) if self.options.header else (0, 0)
            if named and len(rows[at]) == 1:
                scores[usual] = max(scores.get(usual, ()), (named, False, 0.0))
            elif rows and (width > 1 or len(rows[at]) > 1):
                even = sum(len(row) == width for row in rows) / len(rows) * (width > 1)
                scores[delimiter] = (named, width in (wanted, wanted + 1) and wanted > 0, even)
        best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
        if len(best) > 1 and best[0] != "\t":
            raise BadFile(f"its fields could be separated by {' or '.join(map(repr, best))}. Set read.delimiter.")
        return best[0] if best else usual

    def _take_header(self, lines: list[bytes]) -> list[str]:
        try:
            [headers] = csv.reader((line.decode() for line in lines), strict=True, **self._dialect(self.delimiter))
        except csv.Error as error:
            raise self._bad_quote(self.line, error) from None
        self.job.found(header_line=self.line)
        self._pass(lines)
        return headers

    def _width(self, headers: list[str], rows: list[list[str]]) -> int:
        """A trailing separator counts only if all rows have it. On some rows alone it may be a shifted value."""
        usual = header.usual_width(rows)
        named = len(headers) - len(list(itertools.takewhile(lambda name: not name.strip(), reversed(headers))))
        open_ended = not self.options.header and (not headers or self.job.spec.new_columns == "ignore")
        if open_ended and usual >= len(headers):
            return max(usual, 1)
        body = rows[: len(rows) - (self.options.skip_footer or 0)] or rows
        if not self.options.header and self.job.spec.transform and 0 < usual < named:
            return usual  # the transform makes the other declared columns
        if (
            rows
            and usual >= named
            and all(len(row) == usual and not header.filled(row[len(headers) :]) for row in body)
        ):
            return usual
        return len(headers)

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
        """None unless every line is one record of the right width, with quotes only round whole values."""
        data, job = self.data, self.job
        if job.only or not (self.delimiter + self.quote).isascii() or data.startswith(b"\xef\xbb\xbf"):
            return None
        if job.trailer and any(map(job.trailer.match, data.decode().splitlines())):
            return None
        if not data.endswith(b"\n"):
            data += b"\n"
        octets = np.frombuffer(data, np.uint8)
        if b"\r" in data and (octets[np.flatnonzero(octets == 13) + 1] != 10).any():
            return None
        if self.quote and self.quote.encode() in data:
            quotes = np.flatnonzero(octets == ord(self.quote))
            beside = np.zeros(256, bool)
            beside[[ord(self.delimiter), ord(self.quote), 10, 13]] = True
            if len(quotes) % 2 or not (
                beside[octets[quotes[::2] - 1]].all() and beside[octets[quotes[1::2] + 1]].all()
            ):
                return None
        names = [str(n) for n in range(self.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self.quote or False, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != np.count_nonzero(octets == 10):  # a blank line, or a line break within a value
            return None
        lines = np.arange(self.line, self.line + len(table))
        self.data, self.line = b"", self.line + len(table)
        return Raw(
            [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns], lines
        )

    def _careful_block(self) -> Raw:
        """Leaves in `data` a last record that the next block must finish."""
        encoded = self.data.splitlines(keepends=True)
        lines = [line.decode() for line in encoded]
        start: int | None = None
        end = 0

        def record_lines() -> Iterator[str]:
            nonlocal start, end
            for end, line in enumerate(lines, 1):
                if start is None:
                    if not self.job.loads(line.rstrip("\r\n"), self.line + end - 1):
                        continue
                    start = end - 1
                yield line

        rows, numbers, bad = [], [], []
        try:
            for row in csv.reader(record_lines(), strict=True, **self._dialect(self.delimiter)):
                assert start is not None
                if end - start > 1:
                    self._refuse_swallowed_rows(lines[start:end], self.line + start)
                if len(row) == self.width:
                    rows.append(row)
                    numbers.append(self.line + start)
                elif header.filled(row):
                    bad.append(self._misshapen(row, "".join(lines[start:end]), self.line + start))
                start = None
        except csv.Error as error:
            if self.last or "end of data" not in str(error):
                raise self._bad_quote(self.line + (start or 0), error) from None
        done = len(lines) if start is None else start
        self.data, self.line = b"".join(encoded[done:]), self.line + done
        return Raw.of_rows(rows, numbers, self.width, bad)

    def _misshapen(self, row: list[str], record: str, line: int) -> Reject:
        problem = f"the row has {counted(len(row), 'field')}, not {self.width}."
        if len(row) > self.width:
            problem += (
                f" A value that holds {self.delimiter!r} needs quotes; if that is not the separator, "
                "set read.delimiter."
            )
        elif not record.endswith(("\r", "\n")):
            problem += " The file may have been cut off."
        return Reject(line, None, record.rstrip("\r\n"), problem, row)

    def _refuse_swallowed_rows(self, lines: list[str], line: int) -> None:
        """Two stray quotes can make valid CSV of several rows. Then each line is a whole row, and they look alike."""
        rows = [line.replace(self.quote, "").split(self.delimiter) for line in lines if line.strip()]
        if (
            self.options.quote is not None
            or len(rows) < 2
            or {len(row) for row in rows} != {self.width}
            or self.width < 2
        ):
            return
        kinds = [{header.is_figure(cell) for cell in column if cell.strip()} for column in zip(*rows, strict=True)]
        is_ditto = all(line.rstrip().endswith(self.delimiter + self.quote) for line in (lines[0], lines[-1]))
        if all(len(kind) < 2 for kind in kinds) and ({True} in kinds or is_ditto):
            raise BadFile(
                f"line {line} opens a quote that takes in the next {counted(len(lines) - 1, 'line')}, "
                "which look like rows. "
                "Set read.quote to '\"' if that is one value, or to '' if quotes are plain text."
            )

    def _bad_quote(self, line: int, error: csv.Error) -> BadFile:
        if "field limit" in str(error):
            return BadFile(f"the record on line {line} {text.TOO_LONG}. Is a quote there never closed?")
        problem = (
            "a quote that is never closed. The file may have been cut off."
            if "end of data" in str(error)
            else "a stray quote."
        )
        return BadFile(f"line {line} has {problem} If quotes are plain text in this feed, set read.quote to ''.")
