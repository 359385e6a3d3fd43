"""Finds the header among the first rows of a delimited file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence

from file_etl.config.columns import folded
from file_etl.errors import BadFile

Row = Sequence[str]
SAMPLE_ROWS = 100
_NO_VALUE = {"na", "nan", "null", "none", "nil", "tbd", "unknown", "missing"}
_FIGURE = re.compile(r"[\W_]{0,3}\d[\d\W_TZEe]*")  # a number, a date or a time


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell.strip()))


def usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def matches(row: Row, known: frozenset[str]) -> int:
    return len(known.intersection(folded(cell) for cell in row if len(cell) < 300))


def best_match(rows: Sequence[Row], known: frozenset[str]) -> tuple[int, int]:
    """How many known names the likeliest row holds, and its place."""
    best = (0, 0)
    for at, row in enumerate(rows if known else ()):
        if (count := matches(row, known)) > best[0]:
            best = count, at
            if count == len(known) or (count > 1 and 2 * count > filled(row)):
                break
    return best


def find_header(rows: Sequence[Row], known: frozenset[str]) -> int:
    """The place of the header. Rows above it are skipped, so where they might be data the file is refused."""
    places = [at for at, row in enumerate(rows) if filled(row)]
    if not places:
        raise BadFile("it is empty: it has no header and no rows.")
    count, header = best_match(rows, known)
    if not count:
        header = _by_shape(rows, places)
    if _has_data_above(rows, header):
        raise _unclear()
    return header


def _has_data_above(rows: Sequence[Row], header: int) -> bool:
    """Lines that look just like a row below the header. For words alone, that takes two and no gap."""
    below = [row for row in rows[header + 1 : header + 6] if filled(row)]
    shapes = [([is_figure(cell) for cell in row], filled(row)) for row in below]
    alike = [row for row in rows[:header] if ([is_figure(cell) for cell in row], filled(row)) in shapes]
    return any(any(map(is_figure, row)) for row in alike) or (len(alike) > 1 and bool(filled(rows[header - 1])))


def _by_shape(rows: Sequence[Row], places: list[int]) -> int:
    body = [rows[at] for at in places]
    width = usual_width(body)
    usual = [row for row in body if len(row) == width]
    most, trailing = max(map(filled, usual)), not any(row[-1].strip() for row in usual)

    def spans(row: Row) -> bool:
        fits = (
            len(row) == width or (len(row) == width + 1 and not row[-1].strip()) or (len(row) == width - 1 and trailing)
        )
        return fits and 2 * filled(row) > most

    def is_words(at: int) -> bool:
        return not any(is_figure(cell) or folded(cell) in _NO_VALUE for cell in rows[at])

    def heads_figures(at: int) -> bool:
        return is_words(at) and any(is_figure(cell) for row in rows[at + 1 : at + 6] for cell in row)

    first, wide = places[0], [at for at in places if spans(rows[at])]
    header = wide[0] if wide else first
    # A block of details, such as "Account,123", then a blank row, then the table.
    after_gap = next((at for at in wide[1:] if at < 20 and not filled(rows[at - 1])), None)
    if after_gap and filled(rows[after_gap]) == most and is_words(after_gap):
        above = [at for at in places if at < after_gap]
        if not any(is_words(at) and filled(rows[at]) == most for at in above) and not _has_data_above(rows, after_gap):
            header = after_gap
    # A row of group names, with gaps, right above the column names.
    has_gaps = filled(rows[header][1:]) < most - 1
    # Or a title that happens to fill both columns of a narrow file, such as "Report, January 2024".
    is_dated_title = most == 2 and bool(re.search(r" \d{4}\b", " ".join(rows[header])))
    if (
        (has_gaps or is_dated_title)
        and header + 1 in wide
        and filled(rows[header + 1]) == most
        and heads_figures(header + 1)
    ):
        header += 1
    if header == first:
        return first
    titles = [rows[at] for at in places if at < header]
    set_apart = not filled(rows[header - 1]) or all(row[0].startswith("#") for row in titles)
    narrow = all(filled(row) == 1 and (most > 2 or len(row) > 1) for row in titles)
    if not set_apart and filled(rows[first]) > filled(rows[header]):
        return first
    if is_words(header) and (set_apart or narrow or heads_figures(header)):
        return header
    if len(rows[first]) < width and not set_apart and not is_words(header):
        return first  # its rows are too long for it, and each will say so
    raise _unclear()


def _unclear() -> BadFile:
    return BadFile(
        "it is not clear which line is the header. Set read.skip_rows to the number of lines above it, or 0."
    )
