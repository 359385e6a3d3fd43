"""Recognizes a file of record types, in which a code in each line's first field says what the other fields are."""

import itertools
import re
from collections.abc import Sequence

from file_etl.reading.cell_types import FIGURES, CellType, Line

HEADER_CODE = re.compile(r"(?:[frs]?h|hdr?|head|header|[01]0*|0+1)", re.IGNORECASE)
TRAILER_CODE = re.compile(r"(?:[frs]?[ft]|[lz]|tr[lr]?|tlr|ftr|trailer|footer|end|eof|9[09]*)", re.IGNORECASE)
_CODE = re.compile(r"[A-Z0-9_]{1,12}|[A-Za-z]{1,7}")
_MOST_TYPES = 40


def code_of(line: Line) -> str:
    return line.cells[0].strip()


def is_another_code(text: str, code: str, rows: int) -> bool:
    """Whether a line's first field is the code of another record type than that of some rows, which all have `code`."""
    are_codes = text != code and all(map(_CODE.fullmatch, (text, code)))
    is_control = bool(HEADER_CODE.fullmatch(text) or TRAILER_CODE.fullmatch(text))
    return are_codes and (is_control or (rows > 1 and _are_of_one_style([text, code])))


def are_record_types(lines: Sequence[Line]) -> bool:
    """Whether all lines start with one of a few codes, and lines with different codes have different fields."""
    by_code: dict[str, list[Line]] = {}
    for line in lines:
        by_code.setdefault(code_of(line), []).append(line)
        if len(by_code) > _MOST_TYPES or not _CODE.fullmatch(code_of(line)):
            return False
    if len(by_code) < 2 or len(lines) < 3 or not _are_of_one_style(list(by_code)):
        return False
    main = max(by_code.values(), key=lambda own: sum(line.filled for line in own))
    is_framed = HEADER_CODE.fullmatch(code_of(lines[0])) and TRAILER_CODE.fullmatch(code_of(lines[-1]))
    if not is_framed and (len(main) < 2 or not (lines[0].has_figures or HEADER_CODE.fullmatch(code_of(lines[0])))):
        return False
    others = [own for own in by_code.values() if own is not main and not _is_names(own[0])]
    alike = [own for own in others if not differ(own, main)]
    has_header = any(_is_names(line) and len(line.cells) == len(main[0].cells) for line in lines)
    if sum(len(own) == 1 for own in alike) > 1 or (alike and has_header):  # the first field is an id or a category
        return False
    unlike = [own for own in others if not any(own is other for other in alike)]
    starts_unlike = any(own[0] is lines[0] for own in unlike)
    return starts_unlike or (len(main) > 1 and any(len(own) > 1 for own in unlike) and not has_header)


def differ(these: Sequence[Line], those: Sequence[Line]) -> bool:
    """Whether two groups of lines never have the same width, or have different kinds of value in some field."""
    if {len(line.cells) for line in these}.isdisjoint(len(line.cells) for line in those):
        return True
    pairs = zip(_types_by_field(these), _types_by_field(those), strict=False)
    clashes = [bool(own and other and own.isdisjoint(other)) for own, other in pairs]
    spans = [max(line.filled for line in group) for group in (these, those)]
    return sum(clashes[1:]) + (2 * min(spans) <= max(spans)) > (1 if len(clashes) > 12 else 0)


def _types_by_field(lines: Sequence[Line]) -> list[set[CellType]]:
    fields = itertools.zip_longest(*(line.cell_types for line in lines[:50]), fillvalue=CellType.BLANK)
    return [set(field) - {CellType.BLANK} for field in fields]


def _are_of_one_style(codes: list[str]) -> bool:
    """Whether the texts look like a sender's codes, and not like the labels of a title block."""
    if HEADER_CODE.fullmatch(codes[0]):
        return True
    lengths = set(map(len, codes))
    is_one_case = "".join(codes) in ("".join(codes).upper(), "".join(codes).lower())
    return is_one_case and (max(lengths) <= 3 or len(lengths) == 1)


def _is_names(line: Line) -> bool:
    return line.filled > 2 and FIGURES.isdisjoint(line.cell_types[1:]) and line.filled >= len(line.cells) - 1
