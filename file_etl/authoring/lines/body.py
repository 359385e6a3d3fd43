"""Sorts the lines below a table's header into rows, and the kinds of line that are not rows."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable

from file_etl.authoring.lines.blocks import Block, is_repeat
from file_etl.authoring.lines.findings import Kind, Questions, about
from file_etl.authoring.lines.row_profile import RowProfile
from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.authoring.lines.subtotals import label_of, totals_among
from file_etl.reading.cell_types import CellType, usual_width
from file_etl.reading.record_types import TRAILER_CODE

HEADINGS = "headings"
_PAGE = re.compile(r"\b(?:page|seite|pagina|página)\W{0,3}\d+\b", re.IGNORECASE)


class Body:
    """The lines of one table. Once it is made, each of them is in `rows` or in one of `kinds`."""

    def __init__(self, block: Block, titles: list[SampleLine], sample: Sample, questions: Questions) -> None:
        self.header = block.header
        self.lines = block.body
        self.questions = questions
        self.above = dict(zip(block.body[1:], block.body, strict=False))
        self.below = dict(zip(block.body, block.body[1:], strict=False))
        self.rows = list(block.body)
        self.kinds: list[Kind] = []
        self.needs_padding = False
        self._take("rulers", self._is_ruler)
        self._take("repeated headers", lambda line: is_repeat(line, self.header))
        self._take("row count", lambda line: line.is_row_count)
        self.width = self._width()
        self.profile = RowProfile(self.rows, self.width)
        self._take("column numbers", lambda line: line is self.rows[0] and self._numbers_columns(line))
        self._take_page_headings(titles)
        for kind in totals_among(self.rows, sample.is_whole, questions):
            self._take(kind.name, set(kind.lines).__contains__)
        self.profile = RowProfile(self.rows, self.width)
        self._take_errors()
        self._take_summaries()
        self._take_footer()
        self._take_headings()
        self._judge_first_line()
        self._doubt_words()
        self._judge_widths()

    def _take(self, name: str, test: Callable[[SampleLine], object]) -> None:
        """Moves the rows that pass a test to a new kind."""
        if taken := list(filter(test, self.rows)):
            self.kinds.append(Kind(name, taken))
            self.rows = _without(self.rows, taken)

    def _take_if_told(self, name: str, lines: list[SampleLine], doubt: str, guess: bool) -> None:
        """Asks whether some lines are rows, and moves them to a new kind if they are not."""
        if lines and not self.questions.are_rows(lines, doubt, guess):
            self._take(name, set(lines).__contains__)

    def _width(self) -> int:
        """Returns the number of fields that a load expects: the header's, unless the rows all end otherwise."""
        usual = usual_width(self.rows)
        if not self.header or not self.rows:
            return usual
        header = max(self.header, key=lambda line: len(line.cells))
        has_header_width = any(len(row.cells) == len(header.cells) and row.filled > 1 for row in self.rows)
        return usual if usual >= header.span and not has_header_width else len(header.cells)

    def _is_ruler(self, line: SampleLine) -> bool:
        """Whether a line is dashes that underline, as against a row whose values are all missing."""
        return line.is_rule and (
            line.filled == 1 or line.text == self.lines[0].text or len(line.text) > 4 * line.filled
        )

    def _numbers_columns(self, line: SampleLine) -> bool:
        """Whether a line is 1, 2, 3 and so on, as statistical tables have below their header."""
        numbers = [line.cell(at).strip("()") for at in sorted(line.mask)]
        return bool(self.header) and len(numbers) > 4 and numbers == [str(n + 1) for n in range(len(numbers))]

    def _ends_a_run(self, line: SampleLine) -> bool:
        return line not in self.below or self.below[line].after_gap

    def _take_page_headings(self, titles: list[SampleLine]) -> None:
        """Takes the lines that repeat a title, or number a page, or stand over a repeated header as a title does."""
        by_title: dict[str, set[SampleLine]] = {_masked(title.text): set() for title in titles}
        labels = {_masked(title.label) for title in titles if title.filled > 1}
        for line in self.rows:
            is_title = _masked(line.text) in by_title and (self.profile.is_odd(line) or not line.has_figures)
            if is_title or (line.filled < 5 and self.profile.is_odd(line) and _PAGE.search(line.text)):
                by_title.setdefault(_masked(line.text), set()).add(line)
        repeats = [line for kind in self.kinds if kind.name == "repeated headers" for line in kind.lines]
        for line in repeats:
            for _ in titles[:10]:
                line = self.above.get(line, line)
                if line.filled > 1 and _masked(line.label) in labels and _masked(line.text) not in by_title:
                    by_title.setdefault(f"{_masked(line.label)} ...", set()).add(line)
        for lines in by_title.values():
            self._take("page headings", lines.__contains__)

    def _take_errors(self) -> None:
        errors = [line for line in self.rows if line.is_message]
        if errors and len(errors) < 4:
            self.questions.check(f"{about(errors)} is an error message, so the sample may have been cut short.")
            self.rows = _without(self.rows, errors)
            self.kinds.append(Kind("error messages", errors, are_rows=True, fate="refused"))

    def _take_footer(self) -> None:
        """Takes the lines below the last regular row, from the first that is surely no row."""
        tail = list(itertools.takewhile(self._is_irregular, reversed(self.rows)))[::-1]
        if len(tail) == len(self.rows):
            return
        rows, profile = set(self.rows), self.profile
        has_gaps = any(row.after_gap for row in self.rows[1 : -len(tail) or None])
        for at, line in enumerate(tail):
            is_apart = (line.after_gap and not has_gaps) or self.above.get(line) not in rows
            is_text = profile.has_misplaced_text(line) or profile.is_prose(line)
            is_sure = profile.is_unseparated(line) or profile.is_trailer(line) or (is_text and profile.is_odd(line))
            name = "trailer" if TRAILER_CODE.fullmatch(line.label) else "notes"
            if is_sure or (is_apart and (is_text or not line.has_figures)):
                return self._take(name, set(tail[at:]).__contains__)
            if is_apart:
                return self._take_if_told(name, tail[at:], "stands apart from the rows, and has gaps", False)

    def _is_irregular(self, line: SampleLine) -> bool:
        words = self.profile.words_over_figures(line)
        is_all_words = bool(words) and not line.has_figures and (len(words) > 1 or line.after_gap)
        is_misshapen = len(line.cells) != self.width and (line.after_gap or self.profile.is_trailer(line))
        return self.profile.is_odd(line) or is_all_words or is_misshapen or (self.width == 1 and line.after_gap)

    def _take_headings(self) -> None:
        """Takes the lines among the rows that have a value or two, and stand over a group of rows."""
        profile = self.profile
        by_shape: dict[object, list[SampleLine]] = {}
        for line in self.rows:
            if line.filled <= 2 and profile.is_odd(line) and not self._is_broken(line):
                is_apart = self.width > 4 or line.after_gap
                is_text = (is_apart and profile.has_misplaced_text(line)) or line.label.endswith(":")
                if line.filled == 1 or (is_text and not profile.is_trailer(line)):
                    shape = line.mask, len(line.cells) == self.width, line.has_figures
                    by_shape.setdefault(shape, []).append(line)
        for lines in by_shape.values():
            self._judge_headings(lines)

    def _judge_headings(self, lines: list[SampleLine]) -> None:
        """Takes lines of one shape as headings, unless they may be rows with missing values."""
        profile, rows, first = self.profile, set(self.rows) - set(lines), lines[0]

        def most(test: Callable[[SampleLine], object]) -> bool:
            return sum(map(bool, map(test, lines))) > 0.7 * len(lines)

        def is_set_off(line: SampleLine) -> bool:
            return line.after_gap or self.above.get(line) not in rows

        heads_rows = most(lambda line: line in self.below and not profile.is_odd(self.below[line]))
        is_key = first.has_figures or (any(map(str.isdigit, first.cell(0))) and profile.starts_like_rows(first))
        is_regular = len(lines) > 1 and self.width > 2 and heads_rows and is_set_off(first)
        if (
            profile.is_unseparated(first)
            or most(lambda line: line in self.below and is_repeat(self.below[line], self.header))
            or (most(profile.has_misplaced_text) and (self.width > 2 or most(is_set_off)))
            or (most(is_set_off) and (is_regular or most(profile.is_prose)))
        ):
            self._take(HEADINGS, set(lines).__contains__)
        elif is_regular or (len(profile.gaps(first)) > 1 and len(profile.rows) > 2 and not is_key):
            self._take_if_told(HEADINGS, lines, "may be a heading, or a row with missing values", True)

    def _judge_first_line(self) -> None:
        """Judges a hollow line right below the header, which may give a unit, or sum up the file."""
        if not self.header or len(self.rows) < 4 or not self.profile.is_hollow(first := self.rows[0]):
            return
        others = [row.mask for row in self.rows[1:]]
        if first.filled == 1 and not first.cell(0) and first.mask not in others:
            self._take("units", lambda line: line is first)
        elif len(first.mask.difference(*others)) > 1:
            self._take_if_told("summaries", [first], "has values in columns that no other row fills", True)

    def _take_summaries(self) -> None:
        """Takes the lines that have figures, and a label where the rows have figures, such as a balance.

        The label is a known word, or is the same at the end of each run of rows.
        """
        by_label: dict[str, list[SampleLine]] = {}
        for line in self.rows:
            is_misplaced = self.profile.words_over_figures(line) and self.profile.is_odd(line)
            if line.has_figures and (is_misplaced or self.profile.is_undated_balance(line)):
                by_label.setdefault(line.label, []).append(line)
        for same in by_label.values():
            first, ends_runs = same[0], len(same) > 1 and all(map(self._ends_a_run, same))
            is_known = self.profile.is_trailer(first) or self.profile.is_undated_balance(first)
            if is_known or ends_runs or label_of(first) is not None:
                self._take("summaries", set(same).__contains__)

    def _doubt_words(self) -> None:
        """Asks about the lines among the rows that have words where the rows have dates or figures."""
        profile = self.profile

        def is_label(line: SampleLine, at: int) -> bool:
            return at in profile.words_over_figures(line) and not line.cell(at)[0].isdigit()

        dated = {at for at in profile.of_figures if profile.usual_type(at) is CellType.DATE}
        wordy = [line for line in self.rows if len(line.cells) == self.width and profile.words_over_figures(line)]
        odd = [line for line in wordy if self.profile.is_odd(line)]
        odd = [line for line in odd if profile.is_hollow(line) or any(is_label(line, at) for at in dated)]
        self._take_if_told("other lines", odd, "has gaps, and a word where the rows have figures", True)
        top = set() if self.header else set(self.rows[:30])
        names = [own for own in _without(wordy, odd) if profile.is_names(own) or (own in top and not own.has_figures)]
        self._take_if_told("other headers", names, "has only words where the rows have figures", True)
        [(usual, _)] = Counter(row.mask for row in self.rows).most_common(1) or [(frozenset(), 0)]
        apart = [row for row in _without(self.rows, odd) if row.filled > 1 and row.mask.isdisjoint(usual)]
        self._take_if_told("other lines", apart, "fills none of the columns that most rows fill", True)

    def _is_broken(self, line: SampleLine) -> bool:
        """Whether a line and its neighbour are one row, with a line break in a value that has no quotes."""
        pairs = [(self.above.get(line), line), (line, self.below.get(line))]
        return any(
            1 < len(first.cells) <= self.width + 1 - len(second.cells)
            and len(first.cells) < self.width
            and not self.profile.starts_like_rows(second)
            for first, second in pairs
            if first and second and not second.after_gap
        )

    def _judge_widths(self) -> None:
        """Decides on the rows that have too few or too many fields. Padding is for a sender's habit, not for damage."""
        ragged = [line for line in self.rows if len(line.cells) != self.width]
        misfits = [line for line in ragged if line.span > self.width or self.profile.is_shifted(line)]
        short = [line for line in _without(ragged, misfits) if len(line.cells) < self.width]
        self.needs_padding = len(ragged) > len(misfits)
        if misfits:
            doubt = f"has {len(misfits[0].cells)} fields that do not fit the rows' {self.width}"
            if self.questions.are_rows(misfits, doubt, True):
                self.needs_padding = self.needs_padding and not any(len(own.cells) < self.width for own in misfits)
                self.kinds.append(Kind("misshapen rows", misfits, are_rows=True, fate="refused"))
                self.rows = _without(self.rows, misfits)
            else:
                self._take("other lines", set(misfits).__contains__)
        elif short and (sum(line.count for line in short) == 1 or all(map(self._is_broken, short))):
            self._take_if_told("other lines", short, f"has only {len(short[0].cells)} of {self.width} fields", True)
        elif short and short == self.rows[-len(short) :] and all(map(self.profile.is_hollow, short)):
            self._take_if_told("notes", short, "has few of the rows' fields, and may be a note below them", True)
        self.needs_padding &= any(len(line.cells) != self.width for line in self.rows)


def _masked(text: str) -> str:
    """Returns a text without its numbers, which differ from page to page."""
    return re.sub(r"[\d\s]+", " ", text)


def _without(lines: list[SampleLine], others: Iterable[SampleLine]) -> list[SampleLine]:
    unwanted = set(others)
    return [line for line in lines if line not in unwanted]
