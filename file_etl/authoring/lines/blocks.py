"""Splits a sample into blocks. A block is a header, if it has one, and the lines down to the next block's header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from file_etl.authoring.lines.columns import Columns
from file_etl.authoring.lines.findings import Questions
from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.config.columns import folded
from file_etl.reading.cell_types import FIGURES, usual_width
from file_etl.reading.formats.aligned import is_ruler
from file_etl.reading.record_types import HEADER_CODE
from file_etl.reading.totals import TOTAL

_ROWS_COMPARED = 12
_LOOKED_AHEAD = 40
_MOST_HEADER_ROWS = 12
_UNIT = re.compile(r"[\[(].*[\])]|\W{1,3}|.{0,6}[/°%²³].{0,6}|[kmMcµ]?(?:[gmlLsAVW]|Wh|Pa|Hz)|EUR|USD|GBP")


@dataclass
class Block:
    header: list[SampleLine]  # with any rows of units
    body: list[SampleLine] = field(default_factory=list)

    @property
    def lines(self) -> list[SampleLine]:
        return [*self.header, *self.body]

    @property
    def wide_lines(self) -> list[SampleLine]:
        """The lines of the body that have the usual width, and more than one value."""
        lines = [line for line in self.body if line.filled > 1 and not line.is_rule]
        width = usual_width(lines)
        return [line for line in lines if len(line.cells) == width]

    @property
    def size(self) -> int:
        return sum(line.filled * line.count for line in self.wide_lines)

    @property
    def is_table(self) -> bool:
        """Whether the block has rows that are alike, as against details such as labels with their values."""
        rows = self.wide_lines
        if not rows:
            return False
        are_labelled = 2 * sum(row.label.endswith((":", "=")) or row.label[0] == "#" for row in rows) > len(rows)
        width = sorted(row.filled for row in rows)[len(rows) // 2]
        [(commonest, count)] = Counter(tuple(row.cell_types[: row.span]) for row in rows).most_common(1)
        if width <= 2:
            are_alike = count >= 0.9 * len(rows) and not FIGURES.isdisjoint(commonest)
            return are_alike and not are_labelled and len(rows) >= (4 if self.header else 8)
        if self.header:
            return not are_labelled and (width > 3 or 3 * count >= 2 * len(rows))
        columns = Columns(rows)
        alike = [row for row in rows if row.has_figures and not columns.words_over_figures(row)]
        return not are_labelled and len(rows) > 2 and 3 * max(len(alike), count) >= 2 * len(rows)


def blocks_of(sample: Sample, questions: Questions) -> list[Block]:
    """Returns the sample's blocks. The first has no header, and may be empty."""
    lines = sample.lines
    if sample.separator is None:  # the header of aligned text is above its first ruler
        at = next(at for at, line in enumerate(lines[1:]) if is_ruler(line.written))
        return [Block([], lines[:at]), Block([lines[at]], lines[at + 1 :])]
    if _has_one_column(lines):
        return _one_column(lines)
    finder, blocks = _HeaderFinder(lines, questions), [Block([])]
    at = 0
    while at < len(lines):
        if header := finder.header_at(at, blocks[-1]):
            blocks[-1].body = [line for line in blocks[-1].body if line not in header]
            blocks.append(Block(header))
            at = lines.index(header[-1], at) + 1
        else:
            blocks[-1].body.append(lines[at])
            at += 1
    return blocks


def is_repeat(line: SampleLine, header: Sequence[SampleLine]) -> bool:
    return any(line.filled == own.filled and folded(line.text) == folded(own.text) for own in header)


def _has_one_column(lines: list[SampleLine]) -> bool:
    return lines[0].filled == 1 and sum(line.filled > 1 for line in lines) < min(2, len(lines) / 2)


def _one_column(lines: list[SampleLine]) -> list[Block]:
    """Returns the blocks of a single column, whose titles stand apart from it or are followed by another word."""
    top = lines[:10]
    at = max((at for at, line in enumerate(top[:-1]) if line.after_gap and not top[at - 1].has_figures), default=0)
    at = at if not any(line.has_figures for line in top[:at]) and not any(own.after_gap for own in top[at + 1 :]) else 0
    names, values = Columns(lines[at + 1 : at + _ROWS_COMPARED]).header_evidence(lines[at])
    if values > names or (lines[at].has_figures and not names):
        return [Block([], lines)]
    return [Block([], lines[:at]), Block([lines[at]], lines[at + 1 :])]


class _HeaderFinder:
    def __init__(self, lines: list[SampleLine], questions: Questions) -> None:
        self.lines = lines
        self.questions = questions

    def header_at(self, at: int, above: Block) -> list[SampleLine]:
        """Returns the lines of a header that has the line at `at`, or none. `above` is the block that it would end."""
        line = self.lines[at]
        if line.filled < 2 or line.is_rule or is_repeat(line, above.header) or not self._may_start_block(at, above):
            return []
        more, rows = self._below(at)
        if not rows:
            is_alone = not above.header and not line.has_figures and all(own.filled < 2 for own in above.body)
            return [line] if is_alone and all(own.filled < line.filled for own in more) else []
        if not self._spans(line, rows) or self._is_title_of(line, more, rows):
            return []
        columns = Columns(rows)
        if not self._is_header(at, columns, above):
            return []
        return [*self._groups_above(at, above), line, *self._further_rows(line, more, columns)]

    def _may_start_block(self, at: int, above: Block) -> bool:
        """Whether a line is set off from the rows above it, if there are any."""
        line, recent = self.lines[at], above.body[-_ROWS_COMPARED:]
        rows = [own for own in recent if own.filled > 1 and not own.is_rule]
        if not rows:
            return not above.header or bool(line.after_gap or recent or line.filled > above.header[-1].filled)
        if any(line.cell_types == own.cell_types for own in rows if own.has_figures):
            return False
        is_apart = line.after_gap or recent[-1] is not rows[-1] or len(line.cells) != len(rows[-1].cells)
        if is_apart or line.filled > max(own.filled for own in (*rows, *above.header)):
            return True
        if line.has_figures:
            return False
        below = self._below(at)[1]
        return bool(below) and Columns(below).of_figures != Columns(rows).of_figures and len(below) + len(rows) > 3

    def _below(self, at: int) -> tuple[list[SampleLine], list[SampleLine]]:
        """Returns the lines of words below a line, which may be more of a header, and the first rows below those."""
        lines = [own for own in self.lines[at + 1 : at + _LOOKED_AHEAD] if not own.is_rule]
        lines = [own for own in lines if own.filled > 1 or (own.has_figures and len(own.cells) > 1)] or lines
        lines = [own for own in lines if not is_repeat(own, [self.lines[at]])]
        first = next((n for n, own in enumerate(lines[:_MOST_HEADER_ROWS]) if own.has_figures), 0)
        words, lines = lines[:first], lines[first:]
        rows: list[SampleLine] = []
        for own in lines:
            is_other = own.after_gap or len(own.cells) != len(lines[0].cells)
            if rows and is_other and rows[0].has_figures and not own.has_figures:
                break
            if len(rows) < _ROWS_COMPARED and not (rows and TOTAL.fullmatch(own.label)):
                rows.append(own)
        while len(rows) > 2 and _has_no_values(rows[0], Columns(rows[1:])):
            words.append(rows.pop(0))
        return words, rows

    def _spans(self, line: SampleLine, rows: list[SampleLine]) -> bool:
        """Whether a line has names for most of the columns of the rows right below it."""
        first = rows[:3]
        usual = sorted(row.filled for row in first)[len(first) // 2]
        has_room = len(line.cells) + (not line.has_figures) >= min(row.span for row in first)
        is_too_wide = line.span > 2 * max(len(row.cells) for row in rows) + 1
        return has_room and not is_too_wide and 2 * line.filled > usual

    def _is_title_of(self, line: SampleLine, more: list[SampleLine], rows: list[SampleLine]) -> bool:
        """Whether a line of words further down is a better header for the rows."""
        is_labelled = line.label.endswith(":") or line.label.startswith("# ") or len(line.text) > 25 * line.filled
        width = len(rows[0].cells)
        for own in more:
            is_apart = own.after_gap or (len(own.cells) == width != len(line.cells))
            if own.filled >= line.filled and (is_apart or is_labelled) and self._spans(own, rows):
                return True
            if own.filled > line.filled and not any(line.mask - own.mask) and line.mask == set(range(line.filled)):
                return True
        is_control = line.has_figures and line.cell(0).isalpha() and bool(HEADER_CODE.fullmatch(line.cell(0)))
        return is_control or (line.filled == 2 and line.label.endswith(":"))

    def _is_header(self, at: int, columns: Columns, above: Block) -> bool:
        line = self.lines[at]
        if any(own.is_rule for own in self.lines[at + 1 : at + 2]) and not line.has_figures and not above.wide_lines:
            return True
        names, values = columns.header_evidence(line)
        is_first = all(own.filled < line.filled for own in above.lines[-_LOOKED_AHEAD:] if not own.is_rule)
        earlier = [own for own in above.body[-_LOOKED_AHEAD:] if own.filled > 1 and not own.is_rule]
        if not is_first and earlier and (above.header or any(own.has_figures for own in earlier)):
            is_distinct = len({line.cell(n) for n in line.mask}) * 3 > line.filled * 2
            goes_on = len(earlier) > 1 and Columns(earlier).of_figures == columns.of_figures
            return names > 2 * values and is_distinct and names > (goes_on and bool(above.header))
        if not names:
            return not line.has_figures and 3 * values < line.filled
        if names > values or (not line.has_figures and names == values):
            return True
        if 0 in columns.words_over_figures(line) and not TOTAL.fullmatch(line.label):
            return not self.questions.are_rows([line], "may be a header that has figures for names", False)
        return False

    def _groups_above(self, at: int, above: Block) -> list[SampleLine]:
        """Returns the line right above a header, if it names groups of columns whose names repeat or are missing."""
        line = self.lines[at]
        if not above.body or line.after_gap:
            return []
        upper, names = above.body[-1], [line.cell(n) for n in line.mask]
        is_needed = len(set(names)) < len(names)
        is_groups = max(upper.mask) > 0 and len(upper.cells) == len(line.cells) and not upper.is_rule
        return [upper] if is_needed and is_groups and not upper.label.endswith(":") else []

    def _further_rows(self, line: SampleLine, more: list[SampleLine], columns: Columns) -> list[SampleLine]:
        """Returns the lines between a header and the first row with figures, if they are units or more names."""
        if not more or any(columns.words_over_figures(row) for row in columns.rows):
            return []
        first = more[0]
        over_figures = [first.cell(at) for at in columns.of_figures if first.cell(at)]
        names = [line.cell(at) for at in range(line.span)]
        is_needed = len(set(names)) < len(names) or "" in names[1:]
        has_units = any(_UNIT.fullmatch(cell) for cell in over_figures) and bool(columns.gaps(first))
        words = len(columns.words_over_figures(first))
        if columns.are_labels(first):
            return more
        if not has_units and (not words or columns.header_evidence(first)[1] > words):
            return []
        is_sure = has_units or is_needed or words > 1 or columns.gaps(first) or _UNIT.fullmatch(over_figures[0])
        if is_sure or (len(columns.rows) > 3 and not self.questions.are_rows(more, "may be part of the header", True)):
            return more
        return []


def _has_no_values(line: SampleLine, columns: Columns) -> bool:
    """Whether a line has only words in the columns where the rows have figures, or has years with no key."""
    has_figures = any(FIGURES.intersection(line.cell_types[at : at + 1]) for at in columns.of_figures)
    return (len(columns.words_over_figures(line)) > 1 and not has_figures) or (
        columns.are_labels(line) and not line.cell(0)
    )
