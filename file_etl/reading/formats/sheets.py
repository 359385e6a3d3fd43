"""Cells in rows and columns, as a workbook or a web page has them. Only the rows that hold something are kept."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from file_etl.config.values import nearest
from file_etl.errors import BadFile, quoted
from file_etl.reading import header
from file_etl.reading.cell_types import Line, filled
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import BATCH_ROWS, Raw, Source, check_width

MAX_CELLS = 50_000_000
_BATCH_CELLS = 1_000_000


class Merge(NamedTuple):
    """A range of merged cells. Rows count from 1, and columns from 0."""

    rows: range
    columns: range


@dataclass
class Sheet:
    rows: dict[int, list[str]] = field(default_factory=dict)  # by their numbers, in order
    merges: list[Merge] = field(default_factory=list)
    beside: list[str] = field(default_factory=list)  # the names of its workbook's other visible sheets
    padded: set[int] = field(default_factory=set)  # the columns in which Excel shows numbers with leading zeros

    def add(self, number: int, cells: list[str]) -> None:
        while cells and not cells[-1]:
            cells.pop()
        if filled(cells):
            self.rows[number] = cells

    @property
    def width(self) -> int:
        return max(map(len, self.rows.values()), default=0)

    @property
    def has_table(self) -> bool:
        return any(filled(cells) > 1 for cells in itertools.islice(self.rows.values(), header.SAMPLE_LINES))

    def top(self, below: int = 0) -> list[Line]:
        """Returns the first rows after row number `below`, as lines in which to look for the header."""
        numbers, width = itertools.islice((n for n in self.rows if n > below), header.SAMPLE_LINES), self.width
        return [Line(n, _padded(self.rows[n], width), after_gap=n > 1 and n - 1 not in self.rows) for n in numbers]

    def spread_merges(self) -> None:
        """Copies a merged cell's value to each cell that it covers.

        A wide merged cell that is alone in its row is a title or a note, and is not copied.
        """
        numbers, width = list(self.rows), self.width
        lone = {number for number, cells in self.rows.items() if filled(cells) == 1}
        for rows, columns in self.merges:
            value = "".join(self.rows.get(rows.start, [])[columns.start : columns.start + 1])
            is_title = rows.start in lone and len(columns) > 1
            covered = numbers[bisect.bisect_left(numbers, rows.start) : bisect.bisect_left(numbers, rows.stop)]
            for number in covered if value and not is_title else ():
                cells = self.rows[number] = _padded(self.rows[number], min(columns.stop, width))
                cells[columns.start : columns.stop] = [value] * len(cells[columns.start : columns.stop])


def named(names: list[str], wanted: str) -> str:
    """Returns the sheet name that matches `wanted`, ignoring case and outer spaces. Raises BadFile if none does."""
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    others = ", ".join(map(quoted, names))
    raise BadFile(f"it has no sheet {quoted(wanted)}, only {others}.{nearest(wanted, names)} See read.sheet.")


def source_of(sheets: dict[str, Sheet], context: ReadContext, typed: bool) -> Source:
    """Chooses a sheet, finds its header, and returns its rows as a Source."""
    recorded = context.recorded
    name = recorded.sheet if recorded and recorded.sheet else _choose(sheets, context)
    context.notes += [f"Skipped sheet {quoted(other)}" for other in sheets if other != name]
    sheet, above, margin = sheets[name], context.spec.read.skip_rows or 0, 0
    taken = {other.strip().casefold() for other in context.spec.read.other_sheets}
    unread = [other for other in sheet.beside if other.strip().casefold() not in taken]
    context.found(warnings=[f"No table takes the sheet {quoted(other)}. See read.sheet." for other in unread[:20]])
    check_width(sheet.width)
    top = sheet.top(above)
    sheet.spread_merges()
    if context.spec.read.header:
        if sheet.merges:  # a merged cell counts as one value, unless known names need it spread
            top = max(top, sheet.top(above), key=lambda lines: header.best_match(lines, context)[0])
        numbers = [line.number for line in top[header.find_header(top, context)]]
        headers = header.joined([sheet.rows[number] for number in numbers])
        above, last = numbers[0] - 1, numbers[-1]
    else:
        headers, last = context.positional, above
        margin = recorded.margin if recorded else _margin(sheet, above, len(headers))
        if top and (last_title := max((number for number in sheet.rows if number <= above), default=0)):
            title, row = (_padded(sheet.rows[n], sheet.width)[margin:] for n in (last_title, top[0].number))
            header.doubt_last_title(Line(last_title, title), Line(0, row), context)
    context.found(sheet=name, margin=margin)
    for number in itertools.takewhile(lambda number: number <= above, sheet.rows):
        context.skip("title", number, ",".join(sheet.rows[number]))
    context.padded = {at - margin for at in sheet.padded}
    width = max(sheet.width - margin, len(headers))
    return Source(_padded(headers, width), _batches(sheet, last, margin, width, context), typed=typed)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _margin(sheet: Sheet, above: int, wanted: int) -> int:
    """Returns how many empty columns on the left to skip, while leaving at least `wanted` columns."""
    starts = [next(at for at, cell in enumerate(cells) if cell) for n, cells in sheet.rows.items() if n > above]
    return max(min([*starts, sheet.width - wanted]), 0)


def _batches(sheet: Sheet, above: int, margin: int, width: int, context: ReadContext) -> Iterator[Raw]:
    rows = _rows(sheet, above, margin, width, context)
    while batch := dict(itertools.islice(rows, min(BATCH_ROWS, _BATCH_CELLS // max(width, 1)))):
        yield Raw.of_rows(list(batch.values()), list(batch), width)


def _rows(sheet: Sheet, above: int, margin: int, width: int, context: ReadContext) -> Iterator[tuple[int, list[str]]]:
    for number, written in sheet.rows.items():
        if number <= above:
            continue
        if context.picks_lines and number > above + 1 and number - 1 not in sheet.rows:
            context.loads("", number - 1, list)  # `until` may look for a blank line
        cells = _padded(written[margin:], width)
        if not context.picks_lines or context.loads(",".join(cells), number, cells.copy):
            yield number, cells


def _choose(sheets: dict[str, Sheet], context: ReadContext) -> str:
    """Returns the name of the one sheet that has the expected columns, or else of the one that holds a table."""
    counts = {name: header.best_match(sheet.top(), context)[0] for name, sheet in sheets.items()}
    choices = [name for name, count in counts.items() if count and 2 * count > max(counts.values())]
    choices = choices or [name for name, sheet in sheets.items() if sheet.has_table] or list(sheets)
    if not choices:
        raise BadFile("it is empty: no sheet holds a value.")
    if len(choices) > 1:
        raise BadFile(f"the rows could be on the sheet {' or '.join(map(quoted, choices))}. Set read.sheet.")
    return choices[0]
