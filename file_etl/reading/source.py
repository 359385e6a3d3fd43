"""Opens a file in its format, and takes out what is no row in any format: blanks, repeated headers and the footer."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.errors import BadFile, quoted
from file_etl.reading.formats import reader_of
from file_etl.reading.header import filled, is_figure
from file_etl.reading.raw import Job, Raw, Reject, Source
from file_etl.reading.values.numbers import BadValue, parse_number
from file_etl.storage.store import File

_TOTAL = re.compile(
    r"\W*(?:(?:grand|sub|net|report)[ -]?)?(?:totals?|sum|summe|gesamt(?:summe)?|totaal|totale|合计|合計|итого)"
    r"(?:\W+(?:rows|records|count|amount|sum|all|g[eé]n[eé]ral|\d+|(?:for|of)\b.*))*\W*",
    re.IGNORECASE,
)


class TotalsRow(BadFile):
    """A row at the end looks like a total."""

    def __init__(self, line: int, row: list[str], footer: int) -> None:
        shown = quoted(" ".join(filter(None, row)))
        super().__init__(
            f"line {line}, {shown}, looks like a total. Set read.skip_footer to {footer} to leave it out, "
            "or 0 to load it."
        )
        self.footer = footer


def open_source(file: File, name: str, job: Job) -> Source:
    file.seek(0)
    if not file.read(1):
        raise BadFile("it is empty: it has no bytes.")
    file.seek(0)
    source = reader_of(name, job.spec)(file, job)
    job.found(width=len(source.headers))
    batches = source.batches
    if source.by_hand:
        batches = (_without_repeated_header(_without_blanks(raw), source.headers) for raw in batches)
    batches = _without_footer(batches, job, may_have_totals=source.by_hand and not job.is_replay)
    return _without_unnamed_blanks(replace(source, batches=_measured(batches, job)), job)


def _measured(batches: Iterator[Raw], job: Job) -> Iterator[Raw]:
    """Counts the records, and notes the last one's line."""
    for raw in batches:
        last_line = max([job.layout.last_line, *raw.lines[-1:].tolist(), *(reject.line for reject in raw.bad)])
        job.found(records=job.layout.records + len(raw.lines) + len(raw.bad), last_line=last_line)
        yield raw


def _blank(column: pa.Array) -> np.ndarray:
    return pc.equal(pc.ascii_trim(column, " \t\0"), "").fill_null(True).to_numpy(zero_copy_only=False)


def _without_blanks(raw: Raw) -> Raw:
    blank = np.ones(len(raw.lines), bool)
    for column in raw.columns:
        blank &= _blank(column)
        if not blank.any():
            return raw
    return raw.keeping(~blank)


def _without_repeated_header(raw: Raw, headers: list[str]) -> Raw:
    """Files that were joined end to end would load their headers as values."""
    same = np.full(len(raw.lines), sum(map(bool, headers)) > 1)
    for column, header in list(zip(raw.columns, headers, strict=True))[::-1]:
        same &= pc.ends_with(column, header).fill_null(False).to_numpy(zero_copy_only=False)
        if not same.any():
            return raw
    rows = [at for at in np.flatnonzero(same).tolist() if [cell.lstrip("\ufeff") for cell in raw.row(at)] == headers]
    bad = [Reject(int(raw.lines[at]), None, ",".join(headers), "this row repeats the header.") for at in rows]
    return raw.keeping(~np.isin(np.arange(len(same)), rows), bad)


def _without_unnamed_blanks(source: Source, job: Job) -> Source:
    """A column with no name and no value is a trailing separator or a margin. The first batch decides."""
    if all(header.strip() for header in source.headers):
        return source
    first = next(source.batches, None)
    unnamed = [at for at, header in enumerate(source.headers) if not header.strip()]
    if job.recorded:
        spare = job.recorded.unnamed
    else:
        spare = [at for at in unnamed if not first or _blank(first.columns[at]).all()]
    job.found(unnamed=spare)

    def narrowed(raw: Raw) -> Raw:
        for at in spare:
            if not (blank := _blank(raw.columns[at])).all():
                problem = f"field {at + 1} has a value, but no header."
                raw = raw.keeping(
                    blank,
                    [Reject(int(raw.lines[n]), None, raw.row(n)[at], problem) for n in np.flatnonzero(~blank).tolist()],
                )
        return replace(raw, columns=[column for at, column in enumerate(raw.columns) if at not in spare])

    def batches() -> Iterator[Raw]:
        yield from map(narrowed, [first] if first else [])
        yield from map(narrowed, source.batches)

    return replace(
        source, headers=[header for at, header in enumerate(source.headers) if at not in spare], batches=batches()
    )


def _without_footer(batches: Iterator[Raw], job: Job, may_have_totals: bool) -> Iterator[Raw]:
    """Holds a batch back until enough records follow it to be the footer."""
    count = job.spec.read.skip_footer
    held = None
    whole = True  # so far, the file is all in the batch that is held
    for raw in batches:
        if held and len(raw.lines) + len(raw.bad) <= (count or 0) + 2:
            columns = [pa.concat_arrays(pair) for pair in zip(held.columns, raw.columns, strict=True)]
            raw = Raw(columns, np.concatenate([held.lines, raw.lines]), held.bad + raw.bad)
        elif held:
            whole = False
            yield held
        held = raw
    if not held:
        return
    ends = {int(held.lines[at]): held.row(at) for at in range(len(held.lines))[-(count or 3) :]}
    ends |= {reject.line: list(reject.cells or [reject.text]) for reject in held.bad}
    footer = sorted(ends)[-(count or 3) :]
    if count and footer:
        for line in footer:
            job.note_skipped("footer", line, " ".join(ends[line]))
        held = replace(
            held.keeping(held.lines < footer[0]), bad=[reject for reject in held.bad if reject.line < footer[0]]
        )
    elif count is None and may_have_totals:
        for size, line in enumerate(reversed(footer), 1):
            if _is_total(ends[line], held, line, whole, job.spec.read.decimal):
                raise TotalsRow(line, ends[line], size)
            if filled(ends[line]) > 1:  # only a note can follow a total
                break
    yield held


def _is_total(row: list[str], raw: Raw, line: int, whole: bool, point: str) -> bool:
    """By its label alone if that says nothing but "total". With a longer label, or none, only if it adds up."""
    words = [cell.strip()[:200] for cell in row if cell.strip() and not is_figure(cell) and cell.strip() != "-"]
    if len(words) == 1 and _TOTAL.fullmatch(words[0]) and (len(row) > 1 or re.search(r"\d", words[0])):
        return True
    is_labelled = any(re.search(r"(?i)\b(?:sub|grand)?totals?\b", word) for word in words)
    rows = int(np.searchsorted(raw.lines, line))
    if not (is_labelled or not (words or row[0].strip())) or len(row) != len(raw.columns) or rows < 2:
        return False
    for column, cell in zip(raw.columns, row, strict=True):
        with contextlib.suppress(BadValue):
            stated = parse_number(cell, point)
            above = sum(
                (parse_number(value, point) for value in column[:rows].to_pylist() if value and value.strip()),
                Decimal(0),
            )
            if above and (stated == above if whole else abs(stated) > abs(above)):
                return True
    return False
