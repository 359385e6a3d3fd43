"""Profiles a sample's columns in one read. Raises AmbiguousLayout if another `read` key would read it better."""

import numpy as np
import pyarrow.compute as pc

from file_etl.authoring import nesting
from file_etl.authoring.profile import Profile
from file_etl.config.columns import column_names
from file_etl.reading.cell_types import ColumnProfiles, Line, start_of
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import AmbiguousLayout, Raw, Reject
from file_etl.reading.source import open_source, rows_in
from file_etl.storage.store import File

_COMPARED = 100
_MOST_HEADINGS = 20


def profile_of(file: File, name: str, context: ReadContext) -> list[Profile]:
    source = open_source(file, name, context)
    if context.hints.has_groups and context.spec.read.header is True:
        raise AmbiguousLayout("its names repeat under the names of groups.", {"header": 2})
    names = nesting.names_for(source.headers) if source.sparse else column_names(source.headers)
    columns = [Profile(name, header) for name, header in zip(names, source.headers, strict=True)]
    rows, lone, bad = ColumnProfiles(len(columns)), list[Line](), list[Reject]()
    for raw in rows_in(source, context, names):
        is_lone = _is_lone(raw) if source.may_have_footer else np.zeros(len(raw.lines), bool)
        for at in np.flatnonzero(~is_lone)[: _COMPARED - rows.count].tolist():
            rows.add(Line(0, raw.row(at)))
        lone += [Line(0, raw.row(at)) for at in np.flatnonzero(is_lone)[: _COMPARED - len(lone)].tolist()]
        bad = sorted([*bad, *raw.bad], key=lambda reject: reject.line)
        del bad[_COMPARED:-_COMPARED]
        for column, array in zip(columns, raw.columns, strict=True):
            column.see(array)
    _doubt_bad_rows(bad)
    _doubt_headings([*lone, *(Line(0, reject.cells) for reject in bad)], rows)
    _doubt_ragged_rows(bad, rows, context)
    for at, column in enumerate(columns):
        column.is_string = at in context.hints.strings
        column.is_float = at in context.hints.floats
    return columns


def _is_lone(raw: Raw) -> np.ndarray:
    """Returns for each row whether it has only one value, in a table of three columns or more."""
    filled = np.zeros(len(raw.lines), int)
    for column in raw.columns:
        filled += pc.greater(pc.binary_length(column), 0).fill_null(False).to_numpy(zero_copy_only=False)
    return (filled == 1) & (len(raw.columns) > 2)


def _doubt_bad_rows(bad: list[Reject]) -> None:
    """Raises AmbiguousLayout if a `read` key other than `short_rows` would fix a bad row.

    The last row is tried first, as a footer is the likeliest cause.
    """
    for reject in reversed(bad):
        if reject.remedy and "short_rows" not in reject.remedy:
            raise AmbiguousLayout(bad[0].reason, reject.remedy)


def _doubt_headings(lines: list[Line], rows: ColumnProfiles) -> None:
    """Raises AmbiguousLayout, with a `read.only` pattern, if there are headings among the rows.

    An example is "Posted transactions", alone on its line and where the rows have dates.
    """
    headings = [line for line in lines if line.filled == 1 and rows.count > 1 and rows.unexpected_words(line)]
    starts = list(dict.fromkeys(filter(None, (start_of(line.label) for line in headings))))
    if 0 < len(starts) <= _MOST_HEADINGS:
        raise AmbiguousLayout(
            "it has headings among its rows. Leave them out with read.only.",
            {"only": rf"(?!\W*(?:{'|'.join(starts)}))"},
        )


def _doubt_ragged_rows(bad: list[Reject], rows: ColumnProfiles, context: ReadContext) -> None:
    """Raises AmbiguousLayout if there are bad rows.

    It suggests padding only where short rows seem to be the sender's habit, and not damage to one row.
    """
    for reject in bad:
        is_last = reject.line == context.layout.last_line
        is_short = 0 < len(reject.cells) < len(rows.seen)
        is_shifted = rows.count > 1 and rows.unexpected_words(Line(reject.line, reject.cells))
        if (is_last and is_short and len(bad) == 1) or is_shifted or not (reject.remedy or is_short):
            raise AmbiguousLayout(reject.reason, {})
    if bad:
        raise AmbiguousLayout(bad[0].reason, {"short_rows": "pad"})
