"""Turns a sample's blocks into tables: for each, the kinds of its lines, and the keys that take or leave them."""

import re
from dataclasses import dataclass, field
from typing import Any

from file_etl.authoring.lines.blocks import Block, blocks_of
from file_etl.authoring.lines.body import HEADINGS, Body
from file_etl.authoring.lines.columns import Columns
from file_etl.authoring.lines.findings import Kind, Questions, about
from file_etl.authoring.lines.patterns import Patterns, as_until_sees
from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.reading import header
from file_etl.reading.cell_types import FIGURES, usual_width
from file_etl.reading.record_types import HEADER_CODE

_MOST_TABLES = 20


@dataclass
class FoundTable:
    """One table of a sample."""

    rows: list[SampleLine]
    read: dict[str, Any] = field(default_factory=dict)
    kinds: list[Kind] = field(default_factory=list)  # of its other lines
    header_line: int | None = None
    names: list[str] = field(default_factory=list)  # of its columns, if a load does not read them from a header
    from_lines: dict[str, str] = field(default_factory=dict)  # columns that take their values from lines above
    code: str | None = None  # that its first column must have, if it takes the records that no other table does
    subject: str | None = None  # what tells it from the sample's main table


def tables_of(sample: Sample, questions: Questions) -> list[FoundTable]:
    """Returns the tables that stand one below the other in a sample. Between them, they account for every line."""
    titles, blocks = _tables_among(blocks_of(sample, questions), sample.separator is None)
    main = max(blocks, key=lambda block: block.size)
    tables = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if not block.header:
            titles = [*titles, *_take_titles(block)]
        table = _TableWriter(sample, block, titles, questions).table(following)
        if block is not main:
            above = [line for line in sample.lines if line.number < block.lines[0].number][-1:]
            table.subject = next((line.label for line in above if line.filled == 1), block.lines[0].label)
            if not block.header:
                questions.check(f"{about(table.rows or block.body)} starts a table that has no header.")
        tables.append(table)
        titles = []
    return tables


def _tables_among(blocks: list[Block], is_aligned: bool) -> tuple[list[SampleLine], list[Block]]:
    """Returns the lines above the first table, and the tables. A block that is no table joins the one above it."""
    if is_aligned:
        return blocks[0].lines, blocks[1:]
    largest = max(blocks, key=lambda block: (block.size, bool(block.header)))
    tables = sorted((block for block in blocks if block.is_table), key=lambda block: -block.size)[:_MOST_TABLES]
    if not tables or (largest.size > 3 * tables[0].size and len(largest.wide_lines) > 20):
        tables.append(max(blocks, key=lambda block: (bool(block.header), block.size)) if not tables else largest)
    titles: list[SampleLine] = []
    kept: list[Block] = []
    for block in blocks:
        if any(block is table for table in tables):
            kept.append(block)
        elif kept:
            kept[-1].body += block.lines
        else:
            titles += block.lines
    return titles, kept


def _take_titles(block: Block) -> list[SampleLine]:
    """Removes the lines above the first row from a block that has no header, and returns them."""
    rows = block.wide_lines or block.body
    columns, width = Columns(rows[-200:]), usual_width(rows)

    def is_row(line: SampleLine) -> bool:
        is_narrow = 2 * len(line.cells) <= width or (line.filled == 1 < width and not line.has_figures)
        is_narrow |= len(line.cells) != width and bool(HEADER_CODE.fullmatch(line.cell(0)) and line.cell(0).isalpha())
        return not (is_narrow or line.is_rule or (columns.words_over_figures(line) and columns.gaps(line)))

    def starts_rows(at: int) -> bool:
        line, following = block.body[at], block.body[at + 1 : at + 3]
        is_among_titles = at > 0 and not line.after_gap and len(following) > 1 and not any(map(is_row, following))
        return is_row(line) and not is_among_titles

    first = next(filter(starts_rows, range(len(block.body))), 0)
    titles, block.body = block.body[:first], block.body[first:]
    return titles


class _TableWriter:
    """Writes the keys of one block."""

    def __init__(self, sample: Sample, block: Block, titles: list[SampleLine], questions: Questions) -> None:
        self.block = block
        self.titles = titles
        self.questions = questions
        self.is_first = not titles and block.lines[0] is sample.lines[0]
        self.is_aligned = sample.separator is None
        self.has_quoting = not (self.is_aligned or sample.is_sheet)
        self.patterns = Patterns(sample)
        self.body = Body(block, titles, sample, questions)

    def table(self, following: Block | None) -> FoundTable:
        body = self.body
        table = FoundTable(body.rows, kinds=[Kind("titles", self.titles, fate="skipped")] if self.titles else [])
        self._write_header(table)
        is_underlined = any(kind.name == "rulers" and kind.lines[0] is body.lines[0] for kind in body.kinds)
        if is_underlined and self.has_quoting and not any('"' in line.written for line in self.block.lines):
            table.read["quote"] = ""  # query tools write none, so a later value's quotes are its own
        if body.needs_padding:
            table.read["short_rows"] = "pad"
        left_out = [kind for kind in body.kinds if not kind.fate]
        loaded = [*body.rows, *(line for kind in body.kinds if kind.are_rows for line in kind.lines)]
        last_row = max((line.number for line in loaded), default=0)
        # A total goes the way of the subtotals, whose order may differ in the next file.
        names = {"rulers", *(kind.name for kind in left_out if kind.lines[0].number < last_row)}
        names |= {"total"} if "subtotals" in names else set()
        among = [kind for kind in left_out if kind.name in names]
        self._write_only(table, among, loaded)
        below = sorted((line for kind in left_out if kind not in among for line in kind.lines), key=hash)
        self._write_until(table, [*below, *(following.lines if following else ())])
        for kind in left_out:
            kind.fate = kind.fate or "left out by read.until"
        table.kinds += body.kinds
        self._doubt_skipped_rows([self.titles, below])
        self._write_heading_column(table, among)
        return table

    def _doubt_skipped_rows(self, groups: list[list[SampleLine]]) -> None:
        """Asks for a check if the titles or the notes have several lines that look like the rows of some table."""
        totals = {line for kind in self.body.kinds if "total" in kind.name for line in kind.lines}
        for lines in groups:
            by_shape: dict[object, list[SampleLine]] = {}
            for line in lines:
                if sum(kind in FIGURES for kind in line.cell_types) > 2 and line not in totals:
                    by_shape.setdefault(tuple(line.cell_types[: line.span]), []).append(line)
            if len(alike := max(by_shape.values(), key=len, default=[])) > 3:
                self.questions.check(f"{about(alike)} is left out, but may be a row of another table.")

    def _write_header(self, table: FoundTable) -> None:
        lines, body = self.block.header, self.body
        if not lines:
            table.read["header"] = False
            return self._skip_to(table, self.block.body[0])
        table.kinds.append(Kind("header", lines[:1], fate="names the columns"))
        if lines[1:]:
            table.kinds.append(Kind("units or more names", lines[1:], fate="joined to the names"))
            table.read["header"] = len(lines)
        table.header_line = lines[0].number
        underline = next((kind for kind in body.kinds if kind.name == "rulers"), None)
        repeats = {line.text for line in underline.lines} if underline and self.is_aligned else None
        if underline and underline.lines[0] is body.lines[0] and len(repeats or underline.lines) == 1:
            underline.fate = "skipped"
        for kind in body.kinds if self.is_aligned else ():
            kind.fate = "skipped" if kind.name == "repeated headers" else kind.fate
        if body.width > max(len(line.cells) for line in lines) and any(row.span == body.width for row in body.rows):
            self._name_by_position(table)

    def _name_by_position(self, table: FoundTable) -> None:
        """Takes the columns' names from a header that has fewer fields than the rows, and which a load must skip."""
        lines = self.block.header
        self.questions.check(f"{about(lines)} has fewer names than the rows have fields. Check the columns' names.")
        table.names, table.header_line = header.joined([line.cells for line in lines]), None
        table.read["header"] = False
        self._skip_to(table, self.block.body[0])

    def _skip_to(self, table: FoundTable, line: SampleLine) -> None:
        if not (self.is_first and line is self.block.lines[0]):
            table.read["skip_rows"] = line.number - 1

    def _write_only(self, table: FoundTable, kinds: list[Kind], loaded: list[SampleLine]) -> None:
        patterns = []
        for kind in kinds:
            if pattern := self.patterns.for_only(
                kind.lines, loaded, kind.name in ("repeated headers", "page headings", "units", "summaries")
            ):
                patterns.append(pattern)
                kind.fate = "left out by read.only"
            else:
                self.questions.check(f"{about(kind.lines)} is no row, but no read.only was found that leaves it out.")
                kind.fate = "not left out"
        if patterns:
            table.read["only"] = f"(?!{'|'.join(dict.fromkeys(patterns))})"

    def _write_until(self, table: FoundTable, below: list[SampleLine]) -> None:
        if not below:
            return
        first = below[0]
        above = [line for line in self.block.body if line.number < first.number]
        if pattern := self.patterns.for_until(first, above, is_header=first not in self.block.body):
            table.read["until"] = pattern
        else:
            self.questions.check(f"{about([first])} ends the rows, but no read.until was found that matches it alone.")

    def _write_heading_column(self, table: FoundTable, kinds: list[Kind]) -> None:
        """Gives the rows a column for the heading that they stand under, if each has one."""
        headings = [kind for kind in kinds if kind.name == HEADINGS]
        if len(headings) != 1 or not table.rows:
            return
        lines = headings[0].lines
        top = [line for line in self.titles[-1:] if line.mask == lines[0].mask]
        lines = lines if lines[0].number < table.rows[0].number else [*top, *lines]
        pattern = self.patterns.for_heading(lines[0])
        others = [line for kind in self.body.kinds if kind is not headings[0] for line in kind.lines]

        def matches(line: SampleLine) -> bool:
            return any(re.match(pattern, own) for own in as_until_sees(line))

        is_clear = all(map(matches, lines)) and not any(matches(o) for o in others if o.number < table.rows[-1].number)
        if is_clear and lines[0].number < table.rows[0].number and len({line.text for line in lines}) > 1:
            table.from_lines["heading"] = pattern
            headings[0].fate = "fills the column heading"
