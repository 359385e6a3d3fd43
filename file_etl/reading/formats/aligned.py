"""Query output in aligned columns, as sqlcmd and SQL*Plus write it. The ruler under the header gives the positions."""

import functools
import itertools
import re
from collections.abc import Iterator

from file_etl.errors import BadFile
from file_etl.reading import header, text
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import BATCH_ROWS, Raw, Reject, Source, check_width
from file_etl.storage.store import File

_RULER = re.compile(r" *(?:-+(?: +-+)+|=+(?: +=+)+) *")
_OUT_OF_PLACE = "its values do not stand within the columns that the ruler marks."
Lines = Iterator[tuple[int, str]]


class Ruler:
    """The positions of the columns, counted in characters."""

    def __init__(self, line: str) -> None:
        self.line = line.rstrip()
        spans = [found.span() for found in re.finditer(r"\S+", line)]
        self.columns = [slice(*span) for span in spans[:-1]] + [slice(spans[-1][0], None)]
        self.gaps = [slice(0, spans[0][0]), *(slice(a[1], b[0]) for a, b in itertools.pairwise(spans))]

    def cells(self, line: str) -> list[str]:
        """Cuts a line into its values. Returns the line as one value if it has text between two columns."""
        if len(line) < len(self.line):  # SQL*Plus saves spaces by writing tabs
            line = line.expandtabs()
        if any(line[gap].strip() for gap in self.gaps):
            return [line]
        return [line[column].strip(" ") for column in self.columns]


def is_ruler(line: str) -> bool:
    return bool(_RULER.fullmatch(line)) and len(line.strip()) > 3


def numbered_lines(file: File, encoding: str) -> Lines:
    lines = (line.decode().lstrip("\f") for block, _ in text.blocks(file, encoding) for line in block.splitlines())
    return enumerate(lines, 1)


def read(file: File, context: ReadContext) -> Source:
    options = context.spec.read
    context.found(encoding=text.skip_mark(file, options.encoding))
    lines, top = numbered_lines(file, options.encoding), list[tuple[int, str]]()
    for number, line in itertools.islice(lines, (options.skip_rows or 0) + header.SAMPLE_LINES):
        if number > (options.skip_rows or 0) + options.header and is_ruler(line):
            break
        top.append((number, line))
    else:
        raise BadFile("it has no ruler of dashes under a header, which read.format: aligned needs.")
    ruler, first = Ruler(line), len(top) - options.header
    for number, title in top[:first]:
        context.skip("title", number, title)
    check_width(len(ruler.columns))
    heading = [own for _, own in top[first:]]
    names = [ruler.cells(own) for own in heading]
    if any(len(row) != len(ruler.columns) for row in names):
        raise BadFile(f"line {first + 1} is its header, but {_OUT_OF_PLACE} It must be written with padding.")
    context.found(header_line=first + 1)
    headers = header.joined(names) if names else [*context.positional, *[""] * len(ruler.columns)][: len(ruler.columns)]
    rows = _rows(lines, ruler, {own.rstrip() for own in (*heading, line)}, context)
    return Source(headers, _batches(rows, ruler))


def _rows(lines: Lines, ruler: Ruler, heading: set[str], context: ReadContext) -> Lines:
    """Yields the lines that are rows. Each page repeats the header and the ruler."""
    for number, line in lines:
        if line.rstrip() in heading and not context.has_ended:
            context.skip("heading", number, line)
        elif context.loads(line, number, functools.partial(ruler.cells, line)) and line.strip():
            if is_ruler(line):
                raise BadFile(
                    f"line {number} is another ruler, so it has a second table, or its rows wrap round. "
                    "Have it written with one table, and lines that are long enough."
                )
            yield number, line


def _batches(rows: Lines, ruler: Ruler) -> Iterator[Raw]:
    width = len(ruler.columns)
    while batch := list(itertools.islice(rows, min(BATCH_ROWS, 1_000_000 // width))):
        cut = {number: ruler.cells(line) for number, line in batch}
        good = {number: cells for number, cells in cut.items() if len(cells) == width}
        bad = [Reject(number, None, cut[number][0], _OUT_OF_PLACE, cut[number]) for number in cut if number not in good]
        yield Raw.of_rows(list(good.values()), list(good), width, bad)
