"""The labels of totals, and the refusal of a subtotal among the rows, which would double the sums of its table."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import contents
from file_etl.config.columns import ColumnType
from file_etl.errors import BadFile, private, quoted
from file_etl.reading.cell_types import CellType, Line
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import ADD_WRITES_KEYS, Raw
from file_etl.reading.values.convert import ValueFormat, convert

_WORD = (
    r"(?:(?:grand|sub|sous|net|report)[ -]?)?(?:tota+l[se]?|totaux)|(?:zwischen|gesamt)?summe|(?:ins)?gesamt"
    r"|(?:gesamt)?ergebnis|итого|всего"
)
_IDEOGRAMS = r"[合总総小][计計]"
TOTAL_WORD = re.compile(rf"\b(?:{_WORD})\b|{_IDEOGRAMS}", re.IGNORECASE)
# A label that says nothing else.
TOTAL = re.compile(
    rf"\W*(?:{_WORD}|sum|{_IDEOGRAMS})(?:\W+(?:rows|records|count|amount|sum|all|g[eé]n[eé]ral|\d+|(?:for|of)\b.*))*\W*",
    re.IGNORECASE,
)
# Words that make a line a total or a trailer only if it also differs from the rows.
SUMMARY = re.compile(
    rf"\b(?:{_WORD}|tota+l(?:es|t|i)|s[ou]m(?:me|a|ma)?|gesamt\w*|overall|^alle?|razem|ogółem|celkem|toplam|yhteensä"
    r"|összesen|ensemble|average|balance|\w*saldo|solde|kontostand|count|rows?|records?|eof|end of \w+|trailer|trl)\b"
    rf"|{_IDEOGRAMS}",
    re.IGNORECASE,
)
_STEMS = (b"ota", b"OTA", b"umme", b"UMME", b"esamt", b"ESAMT", b"rgebnis")  # for a quick search
_LABEL_COLUMNS = 3  # the first text columns, in which a load looks for a label
_MOST_LABELS = 200  # that are looked at in one batch
_LONGEST_LABEL = 200


def label_in(cells: Sequence[str]) -> int | None:
    """Returns the index of the first cell that has a total's label, or None."""
    return next((at for at, cell in enumerate(cells) if len(cell) < _LONGEST_LABEL and TOTAL_WORD.search(cell)), None)


def amounts(texts: pa.Array, point: str) -> np.ndarray:
    """Returns a column's numbers, with 0 for anything else."""
    return convert(texts, ColumnType("float"), ValueFormat(point, trim=True))[0].fill_null(0).to_numpy()


def is_sum(stated: float | np.ndarray, found: float | np.ndarray) -> np.ndarray:
    return (np.asarray(stated) != 0) & (np.abs(stated - found) <= 1e-9 * np.abs(stated))


def refuse_subtotals(batches: Iterator[Raw], context: ReadContext, typed: Collection[int]) -> Iterator[Raw]:
    """Passes the batches on. Raises BadFile at a row that has a total's label and sums the run of rows above it."""
    for count, raw in enumerate(batches):
        labelled = _labelled(raw, typed)
        for start, at in zip([0, *(at + 1 for at in labelled)], labelled, strict=False):
            if _sums_a_run(raw, start, at, context.spec.read.decimal, is_cut=count > 0 and not start):
                raise BadFile(
                    f"line {raw.lines[at]}, {quoted(private(Line(0, raw.row(at)).text))}, is a total of the rows above "
                    f"it. Leave such lines out with read.only: {ADD_WRITES_KEYS} "
                    "If it is a row, set read.skip_footer to 0."
                )
        yield raw


def _labelled(raw: Raw, typed: Collection[int]) -> list[int]:
    """Returns the indexes of the first rows that have a total's label. In a typed column, a label is a bad value."""
    rows: set[int] = set()
    for column in [column for at, column in enumerate(raw.columns) if at not in typed][:_LABEL_COLUMNS]:
        data = contents(column)
        if not data.isascii() or any(stem in data for stem in _STEMS):
            hits = pc.match_substring_regex(column, f"(?i){_WORD}|{_IDEOGRAMS}").fill_null(False)
            found = np.flatnonzero(hits.to_numpy(zero_copy_only=False))[:_MOST_LABELS].tolist()
            rows.update(at for at in found if label_in([column[at].as_py()]) is not None)
    return sorted(rows)


def _sums_a_run(raw: Raw, start: int, at: int, point: str, is_cut: bool) -> bool:
    """Whether a row sums the rows from `start`, or those with the same value in some column as the row above it.

    A row with gaps needs one sum. A full row needs two addends, and no amount that is not a sum. If the run `is_cut`
    by the start of the batch, a row with gaps need only exceed what is left of it.
    """
    if at == start:
        return False
    line, run = Line(0, raw.row(at)), [column[start:at] for column in raw.columns]
    above = Line(0, raw.row(at - 1))
    has_gaps = line.filled < above.filled
    numbers = [n for n, kind in enumerate(line.cell_types) if kind is CellType.NUMBER]
    stated = amounts(pa.array([line.cells[n] for n in numbers], pa.string()), point)
    addends = np.array([amounts(run[n], point) for n in numbers]).reshape(len(numbers), at - start)
    is_key = np.array([line.cells[n] == above.cells[n] for n in numbers], bool)
    changes = (np.flatnonzero(pc.not_equal(own, own[-1]).fill_null(True).to_numpy(False)) for own in run)
    for first in {0, *(int(found[-1]) + 1 for found in changes if len(found))}:
        sums = is_sum(stated, addends[:, first:].sum(axis=1))
        is_long = at - start - first > 1
        if has_gaps and sums.any() and (is_long or (sums | (stated == 0)).all()):
            return True
        if is_long and (sums & ~is_key).any() and (sums | is_key | (stated == 0)).all():
            return True
    sums = addends.sum(axis=1)
    return is_cut and has_gaps and at > _MOST_LABELS and bool(((stated > sums) & (sums > 0) & ~is_key).any())
