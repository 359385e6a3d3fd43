"""Opens a file in its format, and removes the lines that are not rows, such as blank lines and footers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.columns import folded
from file_etl.errors import BadFile
from file_etl.reading import formats
from file_etl.reading.context import ReadContext
from file_etl.reading.footer import without_footer
from file_etl.reading.only import only_wanted
from file_etl.reading.raw import ADD_WRITES_KEYS, Raw, Reject, Source
from file_etl.reading.totals import refuse_subtotals
from file_etl.storage.store import File

_REPEATS = f"this row repeats the header. If each page has one, see read.only: {ADD_WRITES_KEYS}"


def open_source(file: File, name: str, context: ReadContext) -> Source:
    """Opens a file, and returns its headers and its unfiltered batches.

    Pass the result to `rows_in` for the rows. The headers are final, except that they lack the `from_line` columns.
    """
    file.seek(0)
    if not file.read(1):
        raise BadFile("it is empty: it has no bytes.")
    source = formats.read(file, name, context)
    context.found(width=len(source.headers))
    if source.may_have_footer:
        source = replace(source, batches=map(_without_blanks, source.batches))
    for column in context.from_line:
        if folded(column) in map(folded, source.headers):
            raise BadFile(f"it has a column {column}, which from_line would fill too. Give that one another name.")
    return _without_unnamed_blanks(source, context)


def rows_in(source: Source, context: ReadContext, names: list[str], typed: Collection[int] = ()) -> Iterator[Raw]:
    """Yields a source's rows, without unwanted records and the footer, and with the `from_line` columns added.

    `names` has the column for each header. `typed` has the indexes of the columns that cannot hold a word.
    """
    batches = only_wanted(source.batches, context, names)
    if source.may_have_footer:
        batches = (_without_repeated_header(raw, source.headers, context) for raw in batches)
    batches = without_footer(batches, context, typed, source.may_have_footer)
    if source.may_have_footer and not context.is_replay and context.spec.read.skip_footer != 0:
        batches = refuse_subtotals(batches, context, typed)
    for raw in batches:
        last_line = max([context.layout.last_line, *raw.lines[-1:].tolist(), *(reject.line for reject in raw.bad)])
        context.found(records=context.layout.records + raw.size, last_line=last_line)
        yield replace(raw, columns=[*raw.columns, *(_from_above(raw, context, name) for name in context.from_line)])


def _from_above(raw: Raw, context: ReadContext, name: str) -> pa.Array:
    """Returns a `from_line` column's values: for each row, the value of the nearest matching line above it."""
    numbers = sorted(context.above[name])
    places = np.searchsorted(numbers, raw.lines)
    if len(places) and not places[0] and context.spec.missing_columns == "fail":
        raise BadFile(
            f"no line above line {raw.lines[0]} starts with the from_line of {name}. "
            "To load NULL there, set missing_columns to allow."
        )
    values = pa.array([None, *(context.above[name][number] for number in numbers)], pa.string()).take(places)
    for number in numbers[: max(places[-1] - 1, 0) if len(places) else 0]:  # which no later row can need
        del context.above[name][number]
    return values


def _blank(column: pa.Array) -> np.ndarray:
    lengths = pc.binary_length(pc.ascii_trim(column, " \t\0"))
    return ~(lengths.to_numpy(zero_copy_only=False) > 0)  # a NULL is NaN there


def _without_blanks(raw: Raw) -> Raw:
    blank = np.ones(len(raw.lines), bool)
    for column in raw.columns:
        blank &= _blank(column)
        if not blank.any():
            return raw
    return raw.keeping(~blank)


def _without_repeated_header(raw: Raw, headers: list[str], context: ReadContext) -> Raw:
    """Rejects the rows that repeat the header, as files joined end to end would load their headers as values.

    Under `from_line` headings such repeats are usual, so they are dropped and not rejected.
    """
    same = np.full(len(raw.lines), sum(map(bool, headers)) > 1)
    for column, header in list(zip(raw.columns, headers, strict=True))[::-1]:
        same &= pc.ends_with(column, header).fill_null(False).to_numpy(zero_copy_only=False)
        if not same.any():
            return raw
    rows = [at for at in np.flatnonzero(same).tolist() if [cell.lstrip("\ufeff") for cell in raw.row(at)] == headers]
    bad = [Reject(int(raw.lines[at]), None, ",".join(headers), _REPEATS, headers) for at in rows]
    return raw.keeping(~np.isin(np.arange(len(same)), rows), [] if context.from_line else bad)


def _without_unnamed_blanks(source: Source, context: ReadContext) -> Source:
    """Drops the columns that have no header and no value in the first batch: trailing separators and margins.

    A later row with a value in such a column is a bad row.
    """
    if all(header.strip() for header in source.headers):
        return source
    first = next(source.batches, None)
    unnamed = [at for at, header in enumerate(source.headers) if not header.strip()]
    if context.recorded:
        spare = context.recorded.unnamed
    else:
        spare = [at for at in unnamed if not first or _blank(first.columns[at]).all()]
    if not context.spec.read.header and not context.recorded:  # its columns are known by their places
        spare = [at for at in spare if set(range(at, len(source.headers))) <= set(spare)]
    context.found(unnamed=spare)

    def narrowed(raw: Raw) -> Raw:
        for at in spare:
            if not (blank := _blank(raw.columns[at])).all():
                problem = f"field {at + 1} has a value, but no header."
                strays = np.flatnonzero(~blank).tolist()
                bad = [Reject(int(raw.lines[n]), None, raw.row(n)[at], problem) for n in strays]
                raw = raw.keeping(blank, [raw.with_cells(reject) for reject in bad])
        columns = [column for at, column in enumerate(raw.columns) if at not in spare]
        return Raw(columns, raw.lines, [reject._replace(cells=spare_last(reject.cells)) for reject in raw.bad])

    def spare_last(cells: Sequence[str]) -> list[str]:
        """Drops the empty cells of the spare columns, and moves their other cells to the end."""
        named = [cell for at, cell in enumerate(cells) if at not in spare]
        return named + [cell for at, cell in enumerate(cells) if at in spare and cell.strip()]

    def batches() -> Iterator[Raw]:
        yield from map(narrowed, [first] if first else [])
        yield from map(narrowed, source.batches)
        for n, line in enumerate(context.footer):
            context.footer[n] = replace(line, cells=spare_last(line.cells))

    headers = [header for at, header in enumerate(source.headers) if at not in spare]
    return replace(source, headers=headers, batches=batches())
