"""Finds the subtotals and totals among a table's lines, by their labels, their gaps and their sums.

A sum alone is no evidence, as small numbers add up by chance.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from file_etl.authoring.lines.columns import Columns
from file_etl.authoring.lines.findings import Kind, Questions, about
from file_etl.authoring.lines.sample import SampleLine
from file_etl.reading.cell_types import CellType
from file_etl.reading.totals import SUMMARY, TOTAL, TOTAL_WORD, amounts

_STARS = re.compile(r"\*{1,6}(?: .*)?")  # SAP's label, with a star for each level, and perhaps the group
_MOST_GROUPS, _MOST_TESTED, _NEAREST_BREAKS, _MOST_UNITS = 40, 30, 60, 10


def label_of(line: SampleLine) -> int | None:
    """Returns the index of the cell that may label a line as a total, or None."""
    for at in sorted(line.mask):
        cell = line.cell(at)
        if len(cell) < 100 and line.cell_types[at] is CellType.WORD and (TOTAL_WORD.search(cell) or _is_bare(cell)):
            return at
    return min(line.mask) if _STARS.fullmatch(line.label) else None


def totals_among(lines: list[SampleLine], is_whole: bool, questions: Questions) -> list[Kind]:
    """Returns the kinds of total among a table's lines. Its headings must be among them, as they end a run of rows."""
    return list(_TotalFinder(lines, is_whole, questions).kinds())


class _TotalFinder:
    def __init__(self, lines: list[SampleLine], is_whole: bool, questions: Questions) -> None:
        self.lines = lines
        self.is_whole = is_whole
        self.questions = questions
        self.places = {line: at for at, line in enumerate(lines)}
        self.labels = {line: label_of(line) for line in lines}
        # The cells that hold a value, which "--" and "n/a" are not.
        self.masks = {
            line: frozenset(at for at in line.mask if line.cell_types[at] is not CellType.BLANK) for line in lines
        }
        self.found: set[SampleLine] = set()
        texts = " ".join(line.text for line in lines[:200])
        self.point = (
            "," if len(re.findall(r"\d,\d\d?\b|\.\d{3},", texts)) > len(re.findall(r"\d\.\d\d?\b", texts)) else "."
        )
        self.column = cache(self._column)

    def kinds(self) -> Iterator[Kind]:
        groups = self._groups()
        totals = []
        for group in filter(self._are_totals, groups):
            self.found.update(group)
            totals.append(group)
        # A label means the same wherever it stands.
        labels = {self._label(line) for line in self.found} - {""}
        totals += [same for group in groups if (same := self._unfound(group, labels))]
        by_label: dict[object, list[SampleLine]] = {}
        for group in totals:
            texts = {self._label(line) for line in group}
            by_label.setdefault(texts.pop() if len(texts) == 1 and "" not in texts else id(group), []).extend(group)
        for lines in by_label.values():
            yield Kind("subtotals" if len(lines) > 1 else "total", sorted(lines, key=hash))
        self._doubt_ends_of_runs()

    def _label(self, line: SampleLine) -> str:
        return "" if (label := self.labels[line]) is None else _STARS.sub("*", line.cell(label))

    def _unfound(self, group: list[SampleLine], labels: set[str]) -> list[SampleLine]:
        return [line for line in group if line not in self.found and self._label(line) in labels]

    def _doubt_ends_of_runs(self) -> None:
        """Asks for a check if the full rows above blank lines are the sums of their runs."""
        rows = [line for line in self.lines if CellType.NUMBER in line.cell_types and line not in self.found]
        ends = [line for line, below in itertools.pairwise(rows) if below.after_gap]
        if 1 < len(ends) < len(rows) / 3:
            sums = _Sums(self, sorted(set(rows) - set(ends), key=hash))
            tested = ends[:_MOST_TESTED]
            if 2 * sum(sums.strength(line, False) == 3 for line in tested) > len(tested):
                self.questions.check(
                    f"{about(ends)} ends a run of rows and is their sum. As written here, it is a row."
                )

    def _groups(self) -> list[list[SampleLine]]:
        """Returns the lines that have numbers and a label or gaps, in groups of one shape, the fullest first."""
        with_numbers = [line for line in self.lines if CellType.NUMBER in line.cell_types]
        texts = {
            line: frozenset(at for at in self.masks[line] if line.cell_types[at] is not CellType.NUMBER)
            for line in with_numbers
        }
        fullest = max((line.filled for line in with_numbers), default=0)
        groups: dict[object, list[SampleLine]] = {}
        for line in with_numbers:
            if (label := self.labels[line]) is not None:
                groups.setdefault((label, texts[line], _is_bare(line.cell(label))), []).append(line)
            elif line.filled < fullest:
                groups.setdefault(self.masks[line], []).append(line)
        likeliest = sorted(groups.values(), key=lambda own: (self.labels[own[0]] is None, own[0].filled))
        return sorted(likeliest[:_MOST_GROUPS], key=lambda own: -own[0].filled)

    def _are_totals(self, group: list[SampleLine]) -> bool:
        first, members = group[0], set(group)
        label, mask = self.labels[first], self.masks[first]
        addends = [
            line
            for line in self.lines
            if line not in members and line not in self.found and CellType.NUMBER in line.cell_types
            if not (self.masks[line] < mask and label is None) and not self._has_bare_label(line)
            if label is None or self.labels[line] is None or len(self.masks[line]) > len(mask)
        ]
        if not addends or (label is None and len(addends) < len(group)):
            return False
        columns = Columns(addends[:300])
        usual = Counter(at for line in columns.rows for at in self.masks[line])
        gaps = {at for at, count in usual.items() if count >= (0.9 if label is None else 0.6) * len(columns.rows)}
        gaps -= {at for line in group for at in self.masks[line]}
        if label is None and min(gaps, default=first.span) >= first.span:  # only its last values are missing
            return False
        sums = _Sums(self, addends)
        tested = group[:_MOST_TESTED]
        strengths = [sums.strength(line, by_unit=label is not None or columns.is_hollow(line)) for line in tested]
        share, best = sum(map(bool, strengths)) / len(tested), max(strengths)
        is_last = self.places[group[-1]] > self.places[addends[-1]]
        is_at_the_end = self.places[first] > self.places[addends[-1]]
        if label is None:
            return self._judge_unlabelled(group, columns, share, best, is_last, is_at_the_end)
        is_odd = bool(gaps) or label in columns.of_figures
        is_bare = _is_bare(first.cell(label))
        if _STARS.fullmatch(first.cell(label)):  # which may as well mark a footnote
            return share >= 0.5 and (bool(gaps) or best > 2)
        is_misplaced = label in columns.of_figures and is_at_the_end
        if (is_bare and (is_odd or is_at_the_end)) or (is_odd and share >= 0.5) or is_misplaced:
            return True
        has_other_keys = any(at < label or first.cell_types[at] is not CellType.NUMBER for at in mask - {label})
        if share >= 0.5 and best > 1 and not (has_other_keys and len(group) > 1):
            return True
        if (
            (share >= 0.5 and best > 1)
            or (is_bare and len(group) == 1)
            or (is_odd and (is_at_the_end or columns.is_hollow(first)))
        ):
            return not self.questions.are_rows(group, "has the label of a total, but reads as a row", share < 0.5)
        return False

    def _judge_unlabelled(
        self, group: list[SampleLine], columns: Columns, share: float, best: int, is_last: bool, is_at_the_end: bool
    ) -> bool:
        """Judges lines that have gaps where the rows have values. `best` is the greatest strength of their sums."""
        first = group[0]
        words = [at for at in self.masks[first] if first.cell_types[at] in (CellType.WORD, CellType.DATE)]
        beside = [self.lines[n] for n in (self.places[first] - 1, self.places[first] + 1) if 0 <= n < len(self.lines)]
        has_own_key = any(all(first.cell(at) != other.cell(at) for other in beside) for at in words)
        key = min(columns.usually_filled, default=0)
        has_own_key |= key in self.masks[first] and all(first.cell(key) != other.cell(key) for other in beside)
        has_no_key = not words and key not in self.masks[first]
        is_labelled = any(SUMMARY.search(first.cell(at)) for at in words) and len(words) == 1
        follows_totals = all(self.lines[self.places[line] - 1] in self.found for line in group)
        if (is_at_the_end and is_labelled and len(group) < 4) or (follows_totals and share and key not in first.mask):
            return True
        if share >= 0.75 and best > 1 and (is_labelled or not has_own_key):
            return best > 2 or is_last or len(group) > 1 or not self.questions.are_rows(group, "may be a total", True)
        is_likely = (share >= 0.5 and best > 2) or (is_at_the_end and has_no_key and columns.is_hollow(first))
        return is_likely and not self.questions.are_rows(group, "has gaps, and may be a total", False)

    def _has_bare_label(self, line: SampleLine) -> bool:
        return (label := self.labels[line]) is not None and _is_bare(line.cell(label))

    def _column(self, at: int) -> np.ndarray:
        return amounts(pa.array([line.cell(at) for line in self.lines], pa.string()), self.point)


class _Sums:
    """Tests lines against the runs of rows next to them."""

    def __init__(self, finder: _TotalFinder, addends: list[SampleLine]) -> None:
        self.finder = finder
        self.lines = finder.lines
        self.is_addend = np.zeros(len(self.lines), bool)
        self.is_addend[[finder.places[line] for line in addends]] = True
        is_break = ~self.is_addend | np.array([line.after_gap for line in self.lines])
        self.breaks = np.concatenate([[0], np.flatnonzero(is_break), [len(self.lines)]])

    def strength(self, line: SampleLine, by_unit: bool) -> int:
        """Says how surely a line is a sum: 0 if it is none, 1 of one row, 2 of several, 3 if that is beyond chance."""
        place = self.finder.places[line]
        numbers = [at for at, kind in enumerate(line.cell_types) if kind is CellType.NUMBER]
        stated = np.array([self.finder.column(at)[place] for at in numbers])
        values = np.array([self.finder.column(at) * self.is_addend for at in numbers])
        # Each value may have been rounded, which matters only if it has many digits.
        digits = np.array([len(re.sub(r"\D", "", line.cell(at)).strip("0")) for at in numbers])
        slack = np.abs(stated) * np.where(digits > 4, 2 * 10.0 ** -np.minimum(digits - 1, 9), 1e-9)
        best = 0
        for run in self._runs(place, by_unit):
            sums = (stated != 0) & (np.abs(values[:, run].sum(axis=1) - stated) <= slack)
            counts = np.count_nonzero(values[:, run], axis=1)
            if (true_sums := sums & (counts > 1)).any():
                best = max(best, 3 if true_sums.sum() > 1 or digits[true_sums].max() > 2 else 2)
            elif sums.any() and len(run) == 1 and 2 * sums.sum() >= np.count_nonzero(stated):
                best = max(best, 1)
            if best == 3:
                break
        is_beyond_the_rest = not self.finder.is_whole and not self.is_addend[place:].any()
        return best or 3 * bool(is_beyond_the_rest and ((stated > values.sum(axis=1)) & values.any(axis=1)).any())

    def _runs(self, place: int, by_unit: bool) -> Iterator[np.ndarray]:
        """Yields the indexes of each run of rows that a line might sum: above it, below it, or of one unit."""
        at = int(np.searchsorted(self.breaks, place))
        starts = {0, *self.breaks[max(at - _NEAREST_BREAKS, 0) : at].tolist(), *self._group_starts(place)}
        ends = {len(self.lines), *self.breaks[at + 1 : at + 1 + _NEAREST_BREAKS].tolist()}
        above = [self._addends(start, place) for start in sorted(starts, reverse=True)]
        yield from above
        yield from (self._addends(place, end) for end in sorted(ends))
        runs = [run for run in above if len(run) > 1]
        for run in [*runs[:1], *runs[-1:]] if by_unit else ():
            for column in self.lines[run[0]].mask:
                units = np.array([self.lines[n].cell(column) for n in run.tolist()])
                if 1 < len(distinct := set(units.tolist())) <= min(_MOST_UNITS, len(run) - 1):
                    yield from (run[units == unit] for unit in distinct)

    def _addends(self, start: int, end: int) -> np.ndarray:
        return start + np.flatnonzero(self.is_addend[start:end])

    def _group_starts(self, place: int) -> Iterator[int]:
        """Yields, for each of the first columns, where the rows above a line began to have their last value."""
        above = self._addends(0, place)[::-1].tolist()
        for column in sorted(self.lines[above[0]].mask)[:6] if above else ():
            value = self.lines[above[0]].cell(column)
            yield next((n + 1 for n in above if self.lines[n].cell(column) != value), 0)


def _is_bare(label: str) -> bool:
    """Whether a label says only that its line is a total, or of what, as in "Total: North"."""
    return bool(TOTAL.fullmatch(label) or _STARS.fullmatch(label) or TOTAL.fullmatch(label.partition(": ")[0]))
