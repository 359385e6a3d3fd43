"""Reads all lines of a text file or a sheet as they stand, with no judgement of which are rows."""

import csv
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.cell_types import Line
from file_etl.reading.formats import aligned
from file_etl.reading.formats.dialect import Dialect, lines_of
from file_etl.reading.formats.line_ends import LineEnds
from file_etl.reading.formats.sheets import Sheet
from file_etl.reading.raw import check_width
from file_etl.storage.store import File

_HEAD_CELLS = 300_000  # in the first lines, which are all kept
_LEAST_HEAD, _TAIL, _OF_A_SHAPE, _MOST_SHAPES = 500, 300, 50, 400


@dataclass
class SampleLine(Line):
    written: str = ""  # what `only` and `until` are matched against
    count: int = 1  # of the lines that it stands for

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return self.number

    @cached_property
    def mask(self) -> frozenset[int]:
        """The indexes of the cells that are filled."""
        return frozenset(at for at, cell in enumerate(self.cells) if cell.strip())

    @property
    def span(self) -> int:
        """The number of cells up to the last that is filled."""
        return max(self.mask) + 1

    def cell(self, at: int) -> str:
        return self.cells[at].strip() if at < len(self.cells) else ""


@dataclass
class Sample:
    """A sample's lines that are not blank.

    In the middle of a long sample, one line stands for the later lines that have the same shape.
    """

    lines: list[SampleLine]
    separator: str | None  # between the cells of a `written` line. Aligned text has none
    is_sheet: bool = False

    @property
    def is_whole(self) -> bool:
        return all(line.count == 1 for line in self.lines)


Records = Iterable[tuple[int, list[str], str]]  # a number, the cells, and the first line as it is written


def of_delimited(file: File, read: Read, delimiter: str) -> Sample:
    return Sample(_kept(_delimited(file, read, Dialect(delimiter, read))), delimiter)


def of_aligned(file: File, read: Read, ruler: aligned.Ruler) -> Sample:
    lines = aligned.numbered_lines(file, read.encoding)
    return Sample(_kept((number, ruler.cells(line), line) for number, line in lines), None)


def of_sheet(sheet: Sheet) -> Sample:
    check_width(width := sheet.width)
    sheet.spread_merges()
    covered = {(row, at) for rows, columns in sheet.merges for at in columns[1:] for row in rows if row in sheet.rows}

    def records() -> Records:
        for number, own in sheet.rows.items():
            if number > 1 and number - 1 not in sheet.rows:
                yield number - 1, [], ""
            cells = own + [""] * (width - len(own))
            # A cell that is merged across columns is one value.
            once = ["" if (number, at) in covered else cell for at, cell in enumerate(cells)] if covered else cells
            yield number, once if "".join(once).strip() else cells, ",".join(cells)

    return Sample(_kept(records()), ",", is_sheet=True)


def _delimited(file: File, read: Read, dialect: Dialect) -> Records:
    written: list[str] = []

    def prepared() -> Iterator[str]:
        for data, _ in LineEnds(read.line_end).blocks(file, read.encoding):
            block = data.decode()
            for own, ready in zip(lines_of(block), lines_of(dialect.prepared(block)), strict=True):
                written.append(own)
                yield ready

    number = 1
    try:
        for cells in dialect.reader(prepared(), strict=False):
            line = written[0].rstrip("\r\n")
            yield number, dialect.restored(cells) if dialect.needs_restoring(line) else cells, line
            number += len(written)
            written.clear()
    except csv.Error:
        raise BadFile(f"the record on line {number} {text.TOO_LONG}. Is a quote there never closed?") from None


def _kept(records: Records) -> list[SampleLine]:
    """Returns the first and the last lines, and between them the first few of each shape."""
    numbered, lines, cells_kept = _with_gaps(records), list[SampleLine](), 0
    for record in numbered:
        lines.append(SampleLine(*record))
        cells_kept += len(record[1])
        if cells_kept > _HEAD_CELLS and len(lines) > _LEAST_HEAD:
            break
    tail = deque(itertools.islice(numbered, _TAIL))
    counts, latest = Counter[object](), dict[object, SampleLine]()
    for record in numbered:
        tail.append(record)
        record = tail.popleft()
        cells = record[1]
        shape: object = bytes(map(bool, cells)), cells[0] if len(cells[0]) < 4 and not cells[0].isdigit() else ""
        shape = shape if shape in counts or len(counts) < _MOST_SHAPES else len(cells)
        counts[shape] += 1
        if counts[shape] > _OF_A_SHAPE:
            latest[shape].count += 1
        else:
            lines.append(SampleLine(*record))
            latest[shape] = lines[-1]
    return lines + [SampleLine(*record) for record in tail]


def _with_gaps(records: Records) -> Iterator[tuple[int, list[str], bool, str]]:
    """Yields the records that are not blank, each with whether a blank line is right above it."""
    after_gap = False
    for number, cells, written in records:
        is_blank = not "".join(cells).replace("\0", "").strip()
        if not is_blank:
            yield number, cells, after_gap, written
        after_gap = is_blank
