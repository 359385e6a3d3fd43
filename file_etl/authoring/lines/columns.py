"""What most rows of a sample have in each column, and how a line differs from that."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from file_etl.authoring.lines.sample import SampleLine
from file_etl.reading.cell_types import FIGURES, CellType

_YEAR = re.compile(r"(19|20)\d\d")
_NEARLY_ALL = 0.9


class Columns:
    def __init__(self, rows: Sequence[SampleLine]) -> None:
        self.rows = rows
        types = itertools.zip_longest(*(row.cell_types for row in rows), fillvalue=CellType.BLANK)
        self.counts = [Counter(column) for column in types]
        self.of_figures = [
            at for at, own in enumerate(self.counts) if sum(own[kind] for kind in FIGURES) > own[CellType.WORD]
        ]

    @cached_property
    def usually_filled(self) -> frozenset[int]:
        counts = Counter(at for row in self.rows for at in row.mask)
        return frozenset(at for at, count in counts.items() if count >= _NEARLY_ALL * len(self.rows))

    def usual_type(self, at: int) -> CellType:
        """Returns a column's commonest type of cell, which is blank only if all its cells are."""
        seen = [kind for kind, _ in self.counts[at].most_common()] if at < len(self.counts) else []
        return next((kind for kind in seen if kind is not CellType.BLANK), CellType.BLANK)

    def words_over_figures(self, line: SampleLine) -> list[int]:
        return [at for at in self.of_figures if line.cell_types[at : at + 1] == [CellType.WORD]]

    def gaps(self, line: SampleLine) -> frozenset[int]:
        """Returns the columns that nearly all rows fill, and the line does not."""
        return self.usually_filled - line.mask

    def is_hollow(self, line: SampleLine) -> bool:
        return 2 * len(self.gaps(line)) > len(self.usually_filled)

    def starts_like_rows(self, line: SampleLine) -> bool:
        return _skeleton(line.cell(0)) in {_skeleton(row.cell(0)) for row in self.rows[:200]}

    def header_evidence(self, line: SampleLine) -> tuple[int, int]:
        """Returns how many of a line's cells look like names above these rows, and how many look like values."""
        names = values = 0
        are_labels = self.are_labels(line)
        for at in line.mask:
            own, usual, cell = line.cell_types[at], self.usual_type(at), line.cell(at)
            if CellType.BLANK in (own, usual):
                continue
            if at in self.of_figures:
                is_name = own is CellType.WORD or are_labels or (CellType.DATE in (own, usual) and own is not usual)
                names, values = names + is_name, values + (not is_name)
            elif own is not CellType.WORD:
                values += not are_labels
            elif below := [row.cell(at) for row in self.rows if row.cell(at)]:
                is_coded = bool(re.search(r"[\d@]", cell))
                values += cell in below or (is_coded and _skeleton(cell) in map(_skeleton, below))
                names += not is_coded and all(re.search(r"[\d@]", other) for other in below)
        return names, values

    def are_labels(self, line: SampleLine) -> bool:
        """Whether a line's figures name the columns, as years or steps do, which the rows' figures do not."""

        def are_years(row: SampleLine) -> bool:
            return all(_YEAR.fullmatch(row.cell(at)) for at in places)

        def are_steps(row: SampleLine) -> bool:
            numbers = [_number(row.cell(at)) for at in places]
            steps = {round(b - a, 6) for a, b in itertools.pairwise(numbers)}
            is_even = len(places) > 3 and len(steps) == 1 and 0 not in steps
            return is_even or (len(places) > 7 and all(step > 0 for step in steps))

        places = [at for at, kind in enumerate(line.cell_types) if kind in FIGURES]
        return bool(places) and any(test(line) and not any(map(test, self.rows)) for test in (are_years, are_steps))


def _skeleton(cell: str) -> str:
    """Returns the form of a code: INV-17 and CRN-2 both give a-9."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return float("nan")
