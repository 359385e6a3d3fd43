"""Refuses totals and notes below the rows of a text or a sheet, unless a key leaves them out."""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from file_etl.config.columns import folded
from file_etl.errors import BadFile, private, quoted
from file_etl.reading.cell_types import CellType, ColumnProfiles, Line, start_of
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import ADD_WRITES_KEYS, BLOCK_BYTES, AmbiguousLayout, Raw, Reject, Remedy, advice
from file_etl.reading.totals import SUMMARY, TOTAL, amounts, is_sum

_TAIL = 200  # the records that are looked at
_HEAD = 10  # and compared with, beside those above them
_NOTE = re.compile(r"^[*#(†©-]|:( |$)|[：。]|\w{3}\.$")


def without_footer(
    batches: Iterator[Raw], context: ReadContext, typed: Collection[int], may_have_footer: bool
) -> Iterator[Raw]:
    """Yields the batches without the footer, and refuses a footer that no config key leaves out.

    A batch is held back until enough records follow it to contain any footer.
    """
    enough = _TAIL + (context.spec.read.skip_footer or 0)
    held = next(batches, None)
    if held is None:
        return
    head: list[Line] = []  # the file's first rows, once those have been passed on
    for raw in batches:
        if raw.size >= enough:
            ready, held = held, raw
        elif sum(column.nbytes for column in held.columns) > 4 * BLOCK_BYTES and len(held.lines) > enough:
            ready, held = held.joined(raw).split(int(held.lines[-enough]))
        else:
            held = held.joined(raw)
            continue
        head = head or [Line(int(number), ready.row(at)) for at, number in enumerate(ready.lines[:_HEAD])]
        yield ready
    yield _FooterFinder(held, head, context, typed).without_footer(may_have_footer)


class _FooterFinder:
    """Searches a file's last records for a footer. `head` has the first rows, if `raw` is not the whole file."""

    def __init__(self, raw: Raw, head: list[Line], context: ReadContext, typed: Collection[int]) -> None:
        self.raw = raw
        self.context = context
        self.width = len(raw.columns)
        self.is_whole = not head
        self.rows = ColumnProfiles(self.width, head, typed)
        self.bad = {reject.line: reject for reject in raw.bad}
        self.has_gaps = False
        self.has_lone_values = any(row.filled == 1 for row in head)
        self.has_messages = any(row.is_message for row in head)  # as a log has
        self.most_words = 0  # in a row's first value

    def without_footer(self, may_have_footer: bool) -> Raw:
        context, count = self.context, self.context.spec.read.skip_footer
        if context.recorded:
            return self._cut(
                [line for line in self._tail(_TAIL + (count or 0)) if line.number > context.recorded.last_line]
            )
        is_checked = may_have_footer and not context.is_replay
        if count is None and not context.footer and (not is_checked or self._ends_as_it_began()):
            return self.raw
        lines = self._tail(_TAIL + (count or 0))
        counted_off = lines[-count:] if count else []
        suspects = self._suspects(lines[: len(lines) - len(counted_off)]) if is_checked else []
        if is_checked:
            self._refuse_rows(counted_off, "skip_footer")
            self._refuse_rows(context.footer, "until")
            self._check_row_count(context.layout.records + self.raw.size - len(counted_off))
        if count is not None or not suspects:
            return self._cut(counted_off)
        return self._refuse_ambiguous(suspects)

    def _tail(self, count: int) -> list[Line]:
        """Returns the last `count` records, good and bad, as lines."""
        start = max(len(self.raw.lines) - count, 0)
        rows = zip(*(column[start:].to_pylist() for column in self.raw.columns), strict=True)
        cells = {n: [cell or "" for cell in row] for n, row in zip(self.raw.lines[start:].tolist(), rows, strict=False)}
        cells |= {number: list(reject.cells or [reject.text]) for number, reject in self.bad.items()}
        lines, end, nulls = [], None, self.context.spec.read.nulls
        for number in sorted(cells)[-count:]:
            own = ["-" if cell.strip() in nulls else cell for cell in cells[number]] if nulls else cells[number]
            lines.append(Line(number, own, after_gap=end is not None and number > end + 1))
            end = number + "".join(own).count("\n")
        return lines

    def _ends_as_it_began(self) -> bool:
        """Whether the last record has a date and looks just like the first: a quick test that there is no footer."""
        if self.bad or not len(self.raw.lines):
            return not self.bad
        first, last = Line(0, self.raw.row(0)), Line(0, self.raw.row(len(self.raw.lines) - 1))
        return (
            CellType.DATE in last.cell_types and last.cell_types == first.cell_types and not SUMMARY.search(last.text)
        )

    def _cut(self, footer: list[Line]) -> Raw:
        """Notes the footer's lines as skipped, and returns the records above them."""
        for line in footer:
            self.context.skip("footer", line.number, line.text)
        return self.raw.split(footer[0].number)[0] if footer else self.raw

    # Which lines are no rows

    def _suspects(self, lines: list[Line]) -> list[Line]:
        """Returns the last lines that look like a footer.

        A line that is clearly not a row starts a footer, unless a line that is just like the rows comes after it.
        """
        footer: list[Line] = []
        for line in lines:
            if self._starts_footer(line) or (footer and self._is_irregular(line)):
                footer.append(line)
                continue
            for row in (row for row in (*footer, line) if row.number not in self.bad or row.filled == 1):
                self._learn(row)
            footer = []
        return footer

    def _learn(self, row: Line) -> None:
        """Adds a row to what is known about the look of the file's rows."""
        is_whole = row.number not in self.bad
        if is_whole and (row.filled > 1 or self.width < 3):  # one value shows no column to be optional
            self.rows.add(row)
        self.has_gaps |= row.after_gap
        self.has_lone_values |= row.filled == 1
        self.has_messages |= row.is_message
        self.most_words = max(self.most_words, len(row.label.split()))

    def _starts_footer(self, line: Line) -> bool:
        if line.number in self.bad and not self.bad[line.number].cells:  # it has a bad value
            return False
        if line.is_message and not self.has_messages:
            return True
        return self._is_total(line) or (self.width > 1 and (self._is_note(line) or self._is_unlike(line)))

    def _is_irregular(self, line: Line) -> bool:
        """Whether a line is a bad row, has a word where rows have figures, or lacks a value that all rows have."""
        return line.number in self.bad or bool(self.rows.unexpected_words(line) or self.rows.unexpected_blanks(line))

    def _is_dated(self, line: Line) -> bool:
        """Whether a line has a date in a column where the rows have dates."""
        return any(
            look is CellType.DATE and look in seen for look, seen in zip(line.cell_types, self.rows.seen, strict=False)
        )

    def _is_bad_by_type(self, line: Line) -> bool:
        """Whether a line has a word in a column whose type cannot hold a word."""
        return any(at in self.rows.typed for at in self.rows.unexpected_words(line))

    def _is_apart(self, line: Line) -> bool:
        """Whether a line follows a blank line, in a file that has no blank lines between its rows."""
        return line.after_gap and not self.has_gaps

    def _is_prose(self, line: Line) -> bool:
        """Whether a line is a phrase in one cell, or a sentence that was split into cells at its commas."""
        values = [cell for cell in line.cells if cell.strip()]
        is_sentence = len(values) > 1 and line.cell_types[0] is CellType.WORD and not line.has_figures
        is_sentence = is_sentence and len(line.text.split()) >= 2 * len(values) + 2 and bool(_NOTE.search(line.text))
        return is_sentence or (len(values) == 1 and CellType.WORD in line.cell_types and _is_phrase(line.text))

    def _is_note(self, line: Line) -> bool:
        if line.filled > 1:
            return self._is_prose(line) and (line.number in self.bad or bool(self.rows.unexpected_words(line)))
        if CellType.WORD not in line.cell_types or (self.has_lone_values and not self.rows.unexpected_words(line)):
            return False
        if self._is_apart(line) or (line.number in self.bad and self.rows.count):
            return True
        if self.rows.unexpected_words(line):
            return _is_phrase(line.text) or not self._is_bad_by_type(line)
        is_wordy = len(line.text.split()) > max(self.most_words, 2) or bool(_NOTE.search(line.text))
        return is_wordy and bool(self.rows.count or line.number in self.bad)

    def _is_unlike(self, line: Line) -> bool:
        """Whether a line differs from the rows too much to be one of them.

        An example is "Closing value,,100", which has a label where the rows have figures, and fewer values.
        """
        if self._is_dated(line) or not self.rows.count:
            return False
        unexpected_words, unexpected_blanks = self.rows.unexpected_words(line), self.rows.unexpected_blanks(line)
        if line.number in self.bad and len(unexpected_words) > 1 and not line.has_figures:  # another header
            return True
        if self._is_apart(line):
            return (
                bool(unexpected_words)
                or line.number in self.bad
                or 2 * len(unexpected_blanks) > len(self.rows.always_filled)
            )
        phrases = [line.cells[at].strip() for at in unexpected_words if _is_phrase(line.cells[at].strip())]
        is_all_words = (
            bool(unexpected_words) and not line.has_figures and any(_is_phrase(cell.strip()) for cell in line.cells)
        )
        return bool(unexpected_blanks) and (line.label in phrases or is_all_words)

    def _is_total(self, line: Line) -> bool:
        """Whether a line is a total.

        A label that says only "total" is enough. Otherwise the line is judged by its label and shape, or by its sum.
        """
        words = [
            cell.strip()[:200] for cell, look in zip(line.cells, line.cell_types, strict=True) if look is CellType.WORD
        ]
        if len(words) == 1 and TOTAL.fullmatch(words[0]) and (self.width > 1 or re.search(r"\d", words[0])):
            return True
        is_labelled, is_dated = any(map(SUMMARY.search, words[:1])), self._is_dated(line)
        if is_labelled and not is_dated and self.width > 1 and self._is_irregular(line):
            return True
        has_no_key = line.cell_types[0] is CellType.BLANK and not words
        numbers = [at for at in self.rows.of_figures if line.cell_types[at : at + 1] == [CellType.NUMBER]]
        if is_labelled or (has_no_key and not is_dated):
            return any(self._is_sum(line, at) for at in numbers)
        # Real rows have gaps and sums by chance, so these count only in the very last line.
        gap = min(self.rows.unexpected_blanks(line), default=self.width)
        is_last = line.number >= self.raw.lines[-1:].sum()
        return (
            is_last and not is_dated and 2 * sum(at > gap and self._is_sum(line, at) for at in numbers) > len(numbers)
        )

    def _is_sum(self, line: Line, at: int) -> bool:
        """Whether a line's value in a column is the sum of two or more values above it.

        If earlier batches have been passed on, the value need only exceed the sum of the remaining rows.
        """
        point, place = self.context.spec.read.decimal, int(np.searchsorted(self.raw.lines, line.number))
        [stated], above = amounts(pa.array([line.cells[at]]), point), amounts(self.raw.columns[at][:place], point)
        if self.is_whole:
            addends, total = int(np.count_nonzero(above)), above.sum()
            has_subtotals = addends > 2 and is_sum(stated, total / 2)  # which count each value twice
            return bool(has_subtotals or (addends > 1 and is_sum(stated, total)))
        return bool(abs(stated) > abs(above.sum()) > 0 and np.count_nonzero(above) >= _TAIL)

    # What comes of it

    def _refuse_rows(self, skipped: list[Line], key: str) -> None:
        """Raises BadFile if a line that read.until or read.skip_footer leaves out looks like a good row.

        No line below another table's header, or below a database's count of rows, is a row of this table.
        """
        for line in itertools.takewhile(lambda own: not own.is_row_count, skipped[: self._other_header(skipped)]):
            if len(line.cells) < self.width and self.context.spec.read.short_rows == "pad":
                line = replace(line, cells=[*line.cells, *[""] * (self.width - len(line.cells))])
            if self._reads_as_a_row(line):
                raise BadFile(
                    f"line {line.number}, {quoted(private(line.text))}, reads as a good row, but read.{key} would "
                    "leave it out. If it is a row, have read.until match the footer's first line alone, and remove any "
                    "read.skip_footer. If it is none, match it with read.trailer."
                )

    def _check_row_count(self, records: int) -> None:
        """Raises BadFile if a query tool's count of rows, which read.until leaves out, differs from the file's."""
        footer = self.context.footer
        for line in [line for line in footer[: self._other_header(footer)] if line.is_row_count][:1]:
            if not records <= int(re.findall(r"\d+", line.label)[0]) <= records + self.context.left_out:
                raise BadFile(
                    f"line {line.number} says {quoted(line.label)}, but it has {records:,}. "
                    "A value may hold a line break, or rows may be missing."
                )

    def _other_header(self, lines: list[Line]) -> int | None:
        """Returns the index of the first line that is another table's header: other names, over figures."""
        own = self.context.known | {"", *map(folded, self.context.layout.columns)}
        for at, (line, below) in enumerate(itertools.pairwise(lines)):
            is_names = line.filled > 1 and not line.has_figures and not own.issuperset(map(folded, line.cells))
            if is_names and (below.has_figures or self.rows.unexpected_words(line)):
                return at
        return None

    def _reads_as_a_row(self, line: Line) -> bool:
        if line.number in self.bad or len(line.cells) != self.width or self._starts_footer(line):
            return False
        is_summary = bool(SUMMARY.search(line.label)) and (self.width == 1 or self._is_irregular(line))
        is_lone = line.filled == 1 and self.width > 1 and not self.has_lone_values
        is_hollow = line.filled > 1 and 2 * len(self.rows.unexpected_blanks(line)) > len(self.rows.always_filled)
        return not (is_summary or is_lone or is_hollow or self._is_bad_by_type(line) or self._is_mostly_words(line))

    def _is_mostly_words(self, line: Line) -> bool:
        unexpected_words = [] if self._is_dated(line) else self.rows.unexpected_words(line)
        return bool(unexpected_words) and (
            bool(self.rows.unexpected_blanks(line)) or 2 * len(unexpected_words) > len(self.rows.of_figures)
        )

    def _refuse_ambiguous(self, footer: list[Line]) -> Raw:
        """Raises AmbiguousLayout for a footer that no config key leaves out.

        If all its lines would be bad rows anyway, returns the batch with them as bad rows, so that max_rejects may set
        them aside.
        """
        first = footer[0]
        what = "a total" if self._is_total(first) else "a note"
        start = start_of(first.label)
        if (at := self._other_header(footer)) is not None and footer[at + 1].has_figures:
            what, start = "another table", None
        if first.is_message and not first.is_row_count:
            raise BadFile(
                f"line {first.number}, {quoted(private(first.text))}, is an error message. Have the file sent again."
            )
        remedy: Remedy = {"until": start} if start else {}
        remedies = f"To leave it out, set {private(advice(remedy))}." if start else f"See read.until: {ADD_WRITES_KEYS}"
        if what == "a note":
            remedies = f"If it is an error that cut the export short, have the file sent again. {remedies}"
        problem = f"{quoted(private(first.text))} looks like {what} below the rows. {remedies}"
        if not all(line.number in self.bad or self._is_bad_by_type(line) for line in footer):
            raise AmbiguousLayout(f"line {first.number}: {problem} To load it, set read.skip_footer to 0.", remedy)
        if first.number in self.bad and what == "a note":
            problem += " If it is a row, the file may have been cut off."
        rows, _ = self.raw.split(first.number)
        rows.bad += [Reject(line.number, None, line.text, problem, remedy=remedy) for line in footer]
        return rows


def _is_phrase(text: str) -> bool:
    return " " in text or not text.isascii() or bool(_NOTE.search(text))
