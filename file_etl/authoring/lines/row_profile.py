"""The look of a table's rows, and the ways in which one line can differ from it."""

import re
from collections import Counter
from functools import cached_property

from file_etl.authoring.lines.columns import Columns
from file_etl.authoring.lines.sample import SampleLine
from file_etl.authoring.lines.subtotals import label_of
from file_etl.reading.cell_types import CellType
from file_etl.reading.record_types import TRAILER_CODE
from file_etl.reading.totals import SUMMARY

_PROFILED = 2000
_NOTE_MARK = re.compile(r"[#*†©=<(\[\\-]|.*:( |$)|.*[：。]")


class RowProfile(Columns):
    """Profiles those of a table's lines that are most surely rows. `width` is the number of fields that a row has."""

    def __init__(self, lines: list[SampleLine], width: int) -> None:
        self.width = width
        wide = [line for line in lines if line.filled > 1 or width == 1] or lines
        wide = [line for line in wide if len(line.cells) == width] or wide
        typical = sorted(line.filled for line in wide)[len(wide) // 2] if wide else 0
        full = [line for line in wide if 2 * line.filled > typical and label_of(line) is None] or wide
        full = full[:: len(full) // _PROFILED + 1]
        # In a short table a few notes could outvote the rows, so the commonest shape says where figures belong.
        shapes = Counter(tuple(line.cell_types) for line in full).most_common(1)
        commonest = Columns([line for line in full if tuple(line.cell_types) == shapes[0][0]])
        super().__init__([line for line in full if not (commonest.words_over_figures(line) and commonest.gaps(line))])

    @cached_property
    def labels(self) -> set[str]:
        return {row.label for row in self.rows}

    @cached_property
    def _most_words(self) -> int:
        return max((len(label.split()) for label in self.labels), default=0)

    @cached_property
    def _has_marked_labels(self) -> bool:
        return any(map(_NOTE_MARK.match, self.labels))

    def is_odd(self, line: SampleLine) -> bool:
        """Whether a line lacks most of the rows' values, or has gaps and a word where the rows have figures."""
        is_lone = line.filled == 1 and (self.width > 2 or bool(self.gaps(line)))
        is_misfit = len(line.cells) != self.width or bool(self.gaps(line))
        return is_lone or self.is_hollow(line) or (is_misfit and bool(self.words_over_figures(line)))

    def is_unseparated(self, line: SampleLine) -> bool:
        """Whether a line is words with no separator, where a row would have several."""
        return len(line.cells) == 1 < self.width - 1 and not line.has_figures

    def has_misplaced_text(self, line: SampleLine) -> bool:
        """Whether a line has a word where the rows have figures, or its only value where they have none."""
        is_aside = line.filled == 1 and self.usual_type(min(line.mask)) is CellType.BLANK
        return is_aside or bool(self.words_over_figures(line))

    def is_prose(self, line: SampleLine) -> bool:
        """Whether a line starts with a sentence or a note's mark, as no row does."""
        if line.cell_types[min(line.mask)] is not CellType.WORD:
            return False
        words = len(line.label.split())
        is_sentence = words > self._most_words and (words > 7 or (words > 3 and line.label.endswith(".")))
        return is_sentence or (bool(_NOTE_MARK.match(line.label)) and not self._has_marked_labels)

    def is_trailer(self, line: SampleLine) -> bool:
        """Whether a line has the label of a trailer or a summary, and differs from the rows."""
        is_labelled = bool(TRAILER_CODE.fullmatch(line.label) or SUMMARY.search(line.label))
        is_word = line.cell_types[min(line.mask)] is CellType.WORD
        is_unlike = len(line.cells) != self.width or (is_word and self.is_odd(line))
        return is_labelled and is_unlike and not self.is_dated(line) and not self._has_rows_label(line)

    def _has_rows_label(self, line: SampleLine) -> bool:
        return line.label in self.labels and any(row is not line and row.label == line.label for row in self.rows)

    def is_dated(self, line: SampleLine) -> bool:
        return any(kind is CellType.DATE is self.usual_type(at) for at, kind in enumerate(line.cell_types))

    def is_undated_balance(self, line: SampleLine) -> bool:
        """Whether a line lacks the date that starts the rows, and has only a label such as "Opening balance"."""
        is_undated = self.usual_type(0) is CellType.DATE and not line.cell(0) and not self.is_dated(line)
        return is_undated and line.cell_types.count(CellType.WORD) == 1 and bool(SUMMARY.search(line.label))

    def is_names(self, line: SampleLine) -> bool:
        """Whether a line has different words in most of the columns where the rows have figures."""
        words = [line.cell(at) for at in self.words_over_figures(line)]
        return not line.has_figures and len(set(words)) == len(words) > max(len(self.of_figures) / 2, 1)

    def is_shifted(self, line: SampleLine) -> bool:
        """Whether a line has a word or a date in a column of figures where no row has one."""
        return len(self.rows) > 1 and any(
            line.cell_types[at] in (CellType.WORD, CellType.DATE) and not self.counts[at][line.cell_types[at]]
            for at in line.mask & set(self.of_figures)
        )
