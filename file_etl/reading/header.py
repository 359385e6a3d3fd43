"""Finds the header among the first lines of a text file or a sheet. The lines above the header are titles."""

import itertools
import re
from collections.abc import Callable, Sequence

from file_etl.config.columns import folded
from file_etl.errors import BadFile, private, quoted
from file_etl.reading.cell_types import FIGURES, CellType, ColumnProfiles, Line, filled, usual_width
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import ADD_WRITES_KEYS, AmbiguousLayout, Remedy, advice

SAMPLE_LINES = 200
_ROWS_COMPARED = 10
_TITLE = re.compile(r" \d{4}\b|(?:\S+ ){7}")  # dated, as "Report, January 2024" is, or a sentence
_MOST_HEADER_ROWS = 2
_YEAR = re.compile(r"(19|20)\d\d")


def find_header(lines: Sequence[Line], context: ReadContext) -> slice:
    """Returns the slice of `lines` that is the header. Lines above it are skipped, so any doubt refuses the file."""
    if not lines:
        raise BadFile("it is empty: it has no header and no rows.")
    height = int(context.spec.read.header)
    if context.recorded:
        at = next((n for n, line in enumerate(lines) if line.number == context.recorded.header_line), 0)
    else:
        at = _HeaderFinder(lines, context).header()
    context.found(header_line=lines[at].number)
    is_underlined = any(line.is_rule for line in lines[at + height : at + height + 1])
    was_loaded_as_a_row = context.is_replay and not context.recorded
    return slice(at, at + height + (is_underlined and not was_loaded_as_a_row))


def joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """Joins one or more header rows into column names. A group's name also applies to the empty cells to its right."""
    rows = [rows[0], *(row for row in rows[1:] if not Line(0, row).is_rule)]
    if len(rows) == 1:
        return list(rows[0])
    names, groups = [], [""] * len(rows)
    for column in itertools.zip_longest(*rows, fillvalue=""):
        parts = [cell.strip() for cell in column]
        for level, part in enumerate(parts):
            is_in_group = not any(parts[: level + 1]) or parts[:level] == groups[:level]
            if not part and is_in_group and any(parts[level + 1 :]):
                parts[level] = groups[level]
        groups = parts
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
    return names


def best_match(lines: Sequence[Line], context: ReadContext) -> tuple[int, int]:
    """Returns the number of known names in the likeliest header, and that header's index in `lines`."""
    best, height = (0, 0), int(context.spec.read.header)
    for at in range(len(lines) if context.known and height else 0):
        names = joined([line.cells for line in lines[at : at + height]])
        count = len(context.known.intersection(folded(name) for name in names if len(name) < 300))
        if count > best[0]:
            best = count, at
        if count == len(context.known) or 1 < count == filled(names) * height:
            break
    return best


class _HeaderFinder:
    """Searches a file's first lines for the header. Each `at` is an index into `lines`."""

    def __init__(self, lines: Sequence[Line], context: ReadContext) -> None:
        self.lines = lines
        self.context = context
        self.read = context.spec.read
        self.width = usual_width(lines)

    def header(self) -> int:
        """Returns the header's index, found by known names or else by shape. Raises BadFile if there is doubt."""
        named, at = best_match(self.lines, self.context)
        if self.read.skip_rows is not None:
            named, at = best_match(self.lines[: int(self.read.header)], self.context)[0], 0
        elif not named:
            at = self._top_of(self._by_shape())
        if self.context.is_replay:
            return at
        if not named and (line := self.lines[at]).is_message:
            raise BadFile(f"line {line.number}, {quoted(private(line.text))}, is an error message, and no header.")
        if self.read.header is True:  # a number says that there is a header, and how high it is
            if not named and self._is_a_row(at):
                raise self._no_header(at)
            self._refuse_further_rows(at)
        if not named:
            self._refuse_table_above(at)
        if self._has_rows_above(at):
            raise self._unclear(at)
        titles = self._titles(at)
        if self._has_groups(at):
            titles = [line for line in titles if line is not self.lines[at - 1]]
        wide = [line for line in titles if self._has_width_of(line, self.lines[at])]
        self.context.wide_titles = [(line, self._below(at).unexpected_words(line)) for line in wide]
        return at

    def _titles(self, at: int) -> Sequence[Line]:
        """Returns the lines above the header, up to the header of any other table, to which the rest belong."""
        others = (n for n in range(at - 1) if self._is_names(n) and self.lines[n].filled > 1 and self._heads_next(n))
        return self.lines[: next(others, at) if self.context.known else at]

    def _heads_next(self, at: int) -> bool:
        line, below = self.lines[at : at + 2]
        return line.filled >= below.filled > 1 and below.has_figures and not below.after_gap

    def _has_width_of(self, title: Line, header: Line) -> bool:
        """Whether a title line is as wide as the header, and so might be a row.

        A spreadsheet pads every line to one width, so a lone value does not count. On a sheet, nor do a few values.
        """
        is_as_wide = len(title.cells) >= len(header.cells) and not filled(title.cells[len(header.cells) :])
        if not is_as_wide or title.filled < min(header.filled, 2) or title.is_rule:
            return False
        return self.context.layout.delimiter is not None or 2 * title.filled > header.filled

    # Finding it

    def _by_shape(self) -> int:
        """Guesses the header's index: the first line that spans the table, unless better names come before any row."""
        usual = [line for line in self.lines if len(line.cells) == self.width]
        most = max(line.filled for line in usual)
        needed = max(at + 1 for line in usual for at, cell in enumerate(line.cells) if cell.strip())
        spans = [len(line.cells) >= needed and 2 * line.filled > most for line in self.lines]
        header, *later = (at for at, is_wide in enumerate(spans) if is_wide)
        for at in later:
            is_apart = self.lines[at].after_gap or not spans[at - 1]
            if self._is_names(at) and self._has_better_names(at, header, is_apart):
                if self._is_names(header) and self._has_rows_above(at):
                    break  # that is a second table
                header = at
        return self._past_titles(header, most)

    def _has_better_names(self, at: int, header: int, is_apart: bool) -> bool:
        """Whether the line at `at` is a likelier header than the earlier line at `header`."""
        if not is_apart and any(map(self._is_a_row, range(header + 1, at))):
            return False
        if not self._is_names(header):  # such as "Account,123"
            return self._heads_figures(at) or (self.lines[at].after_gap and self.lines[at].filled == self.width)
        is_fuller = self.lines[at].filled > filled(self.lines[header].cells[1:]) + 1
        if not is_apart:  # the other has the names of groups
            return is_fuller and at == header + 1 and self._heads_figures(at)
        has_no_rows = not any(line.has_figures for line in self.lines[header:at])
        return self._heads_figures(at) and (is_fuller or has_no_rows)

    def _past_titles(self, header: int, most: int) -> int:
        """Returns the header's index, after judging the narrower lines right above `header`.

        Those lines may be titles, or the true header of rows that are too long.
        """
        titles, line = self.lines[:header], self.lines[header]
        if not titles or line.after_gap or self._heads_figures(header):
            return header
        is_lone = titles[-1].filled == 1 and (most > 2 or len(titles[-1].cells) > 1)
        if is_lone or titles[-1].cells[0].startswith("#"):
            return header
        if line.has_figures or titles[0].filled > line.filled:
            return 0 if len(titles) == 1 or self._is_a_row(header) else header
        if self.context.is_replay:
            return header
        raise self._unclear(header)

    def _top_of(self, at: int) -> int:
        """Returns the index of the first row of a header that may have several rows, one of which is at `at`."""
        height, end = int(self.read.header), at + 1
        while end - at < height and end < len(self.lines) and not self._is_a_row(end):
            end += 1
        while end - at < height and at and not self.lines[at].after_gap and filled(self.lines[at - 1].cells[1:]):
            at -= 1
        return at

    # Judging a line by those below it

    def _below(self, at: int) -> ColumnProfiles:
        """Returns the cell types of the first few rows with figures below a line, leaving out a possible footer."""
        rows = [line for line in self.lines[at + 1 : at + 1 + _ROWS_COMPARED] if line.has_figures]
        before_footer = rows[:1] + list(itertools.takewhile(lambda row: not row.after_gap, rows[1:]))
        return ColumnProfiles(self.width, before_footer[: max(len(before_footer) - 1, 2)])

    def _is_names(self, at: int) -> bool:
        """Whether a line looks like column names: mostly words, no figures, and not a title or a comment."""
        line = self.lines[at]
        is_title = line.filled <= 2 and (_TITLE.search(line.text) or line.label.endswith(":"))
        is_comment = line.label.startswith("# ")
        return (
            not (line.has_figures or is_title or is_comment)
            and 3 * line.cell_types.count(CellType.WORD) > 2 * line.filled
        )

    def _heads_figures(self, at: int) -> bool:
        """Whether a line has a word in a column where the rows below it have figures."""
        return bool(self._below(at).unexpected_words(self.lines[at]))

    def _is_a_row(self, at: int) -> bool:
        """Whether a line is a data row: it has figures like the lines below it. Years, and 1, 2, 3, can be names."""
        line, below = self.lines[at], self._below(at)
        figures = {n: cell.strip() for n, cell in enumerate(line.cells) if line.cell_types[n] in FIGURES}
        unlike = below.unexpected_words(line) + below.unexpected_figures(line)
        are_whole = all(cell.isdecimal() and len(cell) < 6 for cell in figures.values())
        if len(unlike) >= len(figures) or (unlike and are_whole):
            return False
        next_row = self.lines[at + 1].cells if below.count else []
        years_below = {n for n, cell in enumerate(next_row) if _YEAR.fullmatch(cell.strip())}
        if all(map(_YEAR.fullmatch, figures.values())) and not years_below >= figures.keys():
            return False
        return len(figures) < 4 or list(figures.values()) != [str(n + 1) for n in range(len(figures))]

    def _has_rows_above(self, at: int) -> bool:
        """Whether a line above the header looks just like a row below it.

        If the lines hold only words, there must be two of them, and no blank line right above the header.
        """
        first_row = at + int(self.read.header)
        shapes = [line.cell_types for line in self.lines[first_row : first_row + 5]] if at else []
        alike = [
            line for line in self._titles(at) if line.cell_types in shapes and (line.filled > 1 or self.width == 1)
        ]
        return any(line.has_figures for line in alike) or (len(alike) > 1 and not self.lines[at].after_gap)

    def _has_groups(self, at: int) -> bool:
        """Whether the header repeats a name, and the line right above it seems to name groups of columns."""
        names = [cell.strip() for cell in self.lines[at].cells if cell.strip()]
        is_right_above = at > 0 and not self.lines[at].after_gap
        return is_right_above and len(set(names)) < len(names) and filled(self.lines[at - 1].cells[1:]) > 0

    # Doubts

    def _refuse_table_above(self, at: int) -> None:
        """Raises BadFile if another table seems to stand above the header.

        Details above a table are mostly a label and a value, so several fuller lines with numbers count as rows.
        """
        with_numbers = [line for line in self.lines[:at] if CellType.NUMBER in line.cell_types]
        rows = [line for line in with_numbers if line.filled > (2 if CellType.DATE in line.cell_types else 3)]
        if len(rows) > 2:
            raise BadFile(
                f"it has a table at line {rows[0].number} and another at line {self.lines[at].number}. Declare the "
                "columns of the one that is wanted, and set read.until if the other follows it."
            )

    def _refuse_further_rows(self, at: int) -> None:
        """Raises AmbiguousLayout if the header seems to go on for more rows, such as a row of units.

        Such rows lie between the header and the first row of numbers, and have words where that row has numbers.
        """
        first = next((n for n in range(at + 1, len(self.lines)) if self._has_numbers(n, at)), at + 1)
        between = [line for line in self.lines[at + 1 : first] if not line.is_rule]
        if not 0 < len(between) <= _ROWS_COMPARED or self.width < 2 or not self._is_more_header(at, between, first):
            return
        second, height = between[0], len(between) + 1
        remedy: Remedy = {"header": height} if height <= _MOST_HEADER_ROWS else {}
        advised = f"Set {advice(remedy)}." if remedy else ADD_WRITES_KEYS
        raise AmbiguousLayout(
            f"line {second.number}, {quoted(private(second.text))}, looks like more of the header. "
            f"{advised} If it is a row, set read.header to 1.",
            remedy,
        )

    def _is_more_header(self, at: int, between: list[Line], first_row: int) -> bool:
        """Whether the lines between the header and the first row of numbers look like more header rows."""
        second, below = between[0], self._below(first_row - 1)
        rows = [line for line in self.lines[first_row:] if line.filled > 1]
        names = [folded(cell) for cell in self.lines[at].cells]
        words = below.of_figures if second.has_figures else below.unexpected_words(second)
        is_a_bad_row = any(
            name in self.context.typed for n, name in enumerate(names) if n in below.unexpected_words(second)
        )
        is_a_heading = second.filled == 1 and bool(second.cells[0].strip())
        if is_a_bad_row or is_a_heading or 2 * len(words) < max(len(below.of_figures), 1):
            return False
        if not all(line.has_figures for line in rows) or (len(between) > 1 and any(map(below.unexpected_words, rows))):
            return False
        # One word over a few figures may be chance, unless the line has gaps or the header's names need it.
        has_gaps = bool(below.unexpected_blanks(second)) or len(set(names)) < len(names)
        return len(words) * len(rows) >= len(between) + (0 if has_gaps else 3)

    def _has_numbers(self, at: int, header: int) -> bool:
        """Whether a line has numbers as data. Years under repeated names do not count, as they tell the names apart."""
        line, names = self.lines[at], [cell.strip() for cell in self.lines[header].cells]
        numbers = [n for n, look in enumerate(line.cell_types[: len(names)]) if look is CellType.NUMBER]
        if at == header + 1 and len(numbers) > 1 and len({names[n] for n in numbers} - {""}) < len(numbers):
            return self._is_a_row(at)
        return bool(numbers) or (line.has_figures and at == header + 1)

    def _no_header(self, at: int) -> AmbiguousLayout:
        """Returns the error for a file whose supposed header looks like a row."""
        while at and not self.lines[at].after_gap and len(self.lines[at - 1].cells) > 1 and self._is_a_row(at - 1):
            at -= 1
        line = self.lines[at]
        remedy: Remedy = {"header": False, "skip_rows": line.number - 1} if at else {"header": False}
        return AmbiguousLayout(
            f"line {line.number}, {quoted(private(line.text))}, looks like a row, not a header. "
            f"Set {advice(remedy)}, or read.header to 1 if it is the header.",
            remedy,
        )

    def _unclear(self, at: int) -> AmbiguousLayout:
        """Returns the error for a file in which more than one line could be the header."""
        number = self.lines[at].number
        return AmbiguousLayout(
            f"it is not clear which line is the header. If it is line {number}, set read.skip_rows to {number - 1}; "
            "if not, to the number of lines above it.",
            {"skip_rows": number - 1},
        )


def doubt_last_title(title: Line, first_row: Line, context: ReadContext) -> None:
    """In a file with no header, notes the last line that `skip_rows` skips, if it looks just like the first row."""
    if context.typed and not context.is_replay and title.has_figures and title.cell_types == first_row.cell_types:
        context.wide_titles = [(title, [])]


def refuse_rows_above(context: ReadContext, fits: Callable[[int, str, bool], bool]) -> None:
    """Refuses the file if a title could be a row: it has the header's width, and all its cells fit their columns.

    `fits` is given a column's index, the cell, and whether the cell is a word where the rows have figures.
    """
    for title, words in context.wide_titles:
        named = [at for at in context.layout.named if at < len(title.cells)]
        is_row = all(fits(place, title.cells[at], at in words) for place, at in enumerate(named))
        if is_row and not context.is_named_by_a_key((context.layout.delimiter or ",").join(title.cells)):
            if not context.spec.read.header:
                raise BadFile(
                    f"line {title.number}, {quoted(private(title.text))}, reads as a good row, but read.skip_rows "
                    "would leave it out. If it is none, leave it out with read.only."
                )
            remedy: Remedy = {"skip_rows": (context.layout.header_line or 1) - 1}
            raise AmbiguousLayout(
                f"line {title.number}, {quoted(private(title.text))}, stands above the header, but reads as a good "
                f"row. If it is a title, set {advice(remedy)}.",
                remedy,
            )
