"""Guesses what ends a text sample's records and what separates their fields."""

import re
from collections import Counter
from typing import Any

from file_etl.authoring.lines import sample
from file_etl.config.table_keys import Read, Table
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import aligned
from file_etl.reading.formats.dialect import USUAL, choose_delimiter, lines_of
from file_etl.reading.formats.line_ends import LineEnds
from file_etl.reading.header import SAMPLE_LINES
from file_etl.storage.store import File

_SIGNS = r"[|~^&+#@*!$;:¦\x1e]"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_START = 1 << 20


def text_sample(file: File, read: dict[str, Any]) -> sample.Sample:
    """Reads a text sample's lines, and adds the keys that split them to `read`."""
    start = text.start_of(file, Read(**read).encoding, _START)
    if len(start) > _START // 5:
        start = start[: start.rfind("\n") + 1] or start
    if ruler := _ruler(start):
        read["format"] = "aligned"
        return sample.of_aligned(file, Read(**read), ruler)
    if "line_end" not in read:
        read |= _terminators(start) or _line_breaks(start, Read(**read))
    options = Read(**read)
    block, _ = next(LineEnds(options.line_end).blocks(file, options.encoding))
    lines = lines_of(block.decode())[:SAMPLE_LINES]
    hint = _SEP_LINE.fullmatch("".join(lines[:1]).rstrip("\r\n"))
    delimiter = options.delimiter or (hint[1] if hint else _delimiter(lines, options))
    if delimiter != ",":
        read["delimiter"] = delimiter
    found = sample.of_delimited(file, Read(**read), delimiter)
    del found.lines[: bool(hint)]
    return found


def _delimiter(lines: list[str], read: Read) -> str:
    return choose_delimiter(lines, ReadContext(Table(table="t", read=read)))


def _ruler(start: str) -> aligned.Ruler | None:
    """Returns the ruler under the header of aligned output, if the sample is that."""
    lines = start.replace("\f", "").splitlines()[: SAMPLE_LINES + 20]
    for at, line in enumerate(lines[:SAMPLE_LINES]):
        if at and aligned.is_ruler(line) and lines[at - 1].strip():
            ruler, below = aligned.Ruler(line), [own for own in lines[at + 1 : at + 20] if own.strip()]
            has_separators = any(all(mark in own for own in (lines[at - 1], *below[:3])) for mark in USUAL[1:])
            return None if has_separators else ruler
    return None


def _terminators(start: str) -> dict[str, str]:
    """Returns the keys for a file whose records end with signs, as bcp's may, or no keys if they do not."""
    found = re.search(rf"({_SIGNS}{{1,5}})(\r?\n)?\Z", start[-100:])
    ends = Counter(re.findall(rf"({_SIGNS}{{1,5}})\r?\n", start))
    last = found[1] if found else "".join(end for end, _ in ends.most_common(1))
    for signs in (last[at:] for at in range(len(last))):
        has_breaks = bool(re.search(rf"{re.escape(signs)}\r?\n", start))
        records = re.split(re.escape(signs) + r"\r?\n" * has_breaks, start)[:-1][:SAMPLE_LINES]
        # A separator that also stands within the records is only a trailing one.
        if len(records) < 2 or any(signs in record for record in records) or not (has_breaks or signs[1:]):
            continue
        marks = {run[at:] for run in re.findall(rf"{_SIGNS}{{2,20}}", records[0]) for at in (-2, -3, -4, -5)}
        for mark in (*sorted(marks, key=len, reverse=True), *USUAL):
            counts = {record.count(mark) for record in records}
            is_part = mark in marks and mark[0] * len(mark) == mark and mark[0] in USUAL
            if len(counts) == 1 and counts != {0} and not is_part and not set(signs) <= set(mark):
                keys = {"line_end": signs + "\n" * has_breaks, "delimiter": mark}
                is_quoted = re.search(rf'(?m)(?:^|{re.escape(mark)})"[^"]*"{re.escape(mark)}', start)
                return keys if is_quoted else keys | {"quote": ""}
    return {}


def _line_breaks(start: str, read: Read) -> dict[str, str]:
    """Returns `line_end` if one kind of line break ends the records, and another stands within their values."""
    kinds = set(re.findall(r"\r\n|\r|\n", re.sub(r'"[^"]*"', "", start) if read.quote is None else start))
    if len(kinds) < 2:
        return {}
    line_end = "\r\n" if "\r\n" in kinds else "\n"
    records, lines = (
        [own for own in pieces if own.strip()] for pieces in (start.split(line_end), re.split(r"[\r\n]", start))
    )
    for mark in USUAL:
        counts = {record.count(mark) for record in records}
        if len(records) > 1 and len(counts) == 1 and min(line.count(mark) for line in lines) < min(counts):
            return {"line_end": line_end}
    return {}
