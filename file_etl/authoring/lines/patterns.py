"""Writes a narrow, readable regular expression that matches some lines of a sample, and none of the others.

It must also suit later files, whose numbers and groups differ.
"""

import re
from collections.abc import Iterable, Sequence

from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.authoring.lines.subtotals import label_of
from file_etl.reading.cell_types import CellType, escaped, start_of
from file_etl.reading.totals import TOTAL, TOTAL_WORD

Lines = Sequence[SampleLine]
_MOST_CHOICES = 20
_LONGEST_TEXT = 60


class Patterns:
    def __init__(self, sample: Sample) -> None:
        self.separator = escaped(sample.separator or "")
        self.is_sheet = sample.is_sheet
        self.in_class = self.separator.replace("\\|", "|")
        self.character = f"[^{self.in_class}]" if len(sample.separator or "") == 1 else "."  # of a field

    def for_only(self, lines: Lines, rows: Lines, are_fixed: bool = False) -> str | None:
        """Returns an expression for the start of some lines, or None if none tells them from the rows.

        Lines that `are_fixed` have the same words in every file, as a header has.
        """
        # A line with no separator may be an error's text, so only its own words leave it out.
        has_fields = all(len(line.cells) > 1 for line in lines)
        is_constant = are_fixed or (len(lines) > 1 and len({line.label for line in lines}) == 1)
        candidates = [
            *_rulers(lines),
            *(self._texts(lines) if are_fixed and not _is_labelled(lines[0]) else ()),
            *(self._whole_labels(lines) if is_constant else ()),
            *(self._shapes(lines) if has_fields else ()),
            *_first_words(lines),
            *self._shapes(lines),
            *(() if self.separator else _total_words(lines)),
            *self._texts(lines),
        ]
        return _first(candidates, [[line.written] for line in lines], [[row.written] for row in rows])

    def for_until(self, line: SampleLine, above: Lines, is_header: bool) -> str | None:
        """Returns an expression for a footer's first line. `until` also tries a line without quotes and empty cells."""
        has_group = label_of(line) is not None and not TOTAL_WORD.match(line.label.lstrip("* "))  # as in North Total
        candidates = [
            *(self._texts([line]) if is_header or line.is_message else ()),
            *(self._shapes([line]) if has_group else ()),
            *(self._whole_labels([line]) if line.filled > 1 and not re.search(r"\d", line.label) else ()),
            *_first_words([line]),
            *self._shapes([line]),
            *_total_words([line]),
            *self._texts([line]),
        ]
        return _first(candidates, [as_until_sees(line)], list(map(as_until_sees, above)))

    def for_code(self, line: SampleLine, depth: int) -> str:
        """Returns an expression for the lines that start with the same fields as a line."""
        start = line.written[: sum(len(cell) + 1 for cell in line.cells[:depth]) + 1]
        is_padded = any(cell != cell.strip() for cell in line.cells[:depth]) or start.startswith(" ")
        quote, space = '"?' * ('"' in start[:-1]), " *" * (is_padded or f"{self.separator} " in start[:-1])
        fields = (f"{space}{quote}{escaped(line.cell(at))}{quote}{space}" for at in range(depth))
        return self.separator.join(fields) + (self.separator if len(line.cells) > depth else "$")

    def for_heading(self, line: SampleLine) -> str:
        """Returns a `from_line` for a heading's last value. That key also tries a line without its quotes."""
        if not self.separator:
            return r"\s*(\S.*)"
        separator = self.separator if self.character != "." else f"(?:{self.separator})"
        label = f"{self.character}+{self.separator}" if line.filled == 2 else ""
        empty_cells = len(line.cells) - line.span
        with_separators = f'|[^"{self.in_class}][^"]*?(?={separator}{{{empty_cells}}}$)' if empty_cells else ""
        return f'{label}([^"{self.in_class}]+{with_separators}){separator}*$'

    def _texts(self, lines: Lines) -> list[str]:
        """Matches the start of each line as it is written, with any number in the place of each of its own."""

        def start(line: SampleLine) -> str:
            text = line.written.rstrip().rstrip(f"{self.separator} ")
            if len(text) > _LONGEST_TEXT:
                text = re.sub(r"\w+$", "", text[:_LONGEST_TEXT]) or text[:_LONGEST_TEXT]
            pattern = re.sub(r" {2,}", " +", re.sub(r"\d+", r"\\d+", escaped(text))).replace("\f", r"\f")
            if line.is_message:
                return re.sub(r"\b(row|record)s?\b", r"\1s?", pattern)
            return pattern + r"\W*$" * (CellType.WORD not in line.cell_types and len(line.text) < _LONGEST_TEXT)

        return _either(map(start, lines))

    def _whole_labels(self, lines: Lines) -> list[str]:
        if lines[0].cell_types[min(lines[0].mask)] is not CellType.WORD or len(lines[0].label) > _LONGEST_TEXT:
            return []
        label, end = escaped(lines[0].label), f"(?:{self.separator}|$)" if self.separator else r"(?:  |$)"
        return [*[f"{label}{self.separator}"] * bool(self.separator), rf'\W*{label}[ "]*{end}']

    def _shapes(self, lines: Lines) -> list[str]:
        """Matches the lines' label and the cells that they leave empty: plainly, with padding, and with quotes."""
        return [self._shape(lines, blank) for blank in ("", " *", '[ "]*')] if self.separator else []

    def _shape(self, lines: Lines, blank: str) -> str:
        width, label = min(len(line.cells) for line in lines), label_of(lines[0])
        columns = [[line.cell(at) for line in lines] for at in range(width)]
        span = max(line.span for line in lines)
        telling = [at for at in range(min(span, width)) if at == label or not any(columns[at])]
        has_empty_rest = span < width and label is None and (not telling or telling[-1] < span - 1)
        # A sheet's cells are joined with no quotes, so only the line's end shows how far a cell with a comma goes.
        end = width if has_empty_rest or self.is_sheet else min(max(telling, default=span - 1) + 2, width)
        fields = [self._field(lines, at, blank, is_label=at == label) for at in range(end)]
        if not (has_empty_rest or self.is_sheet) and all(columns[end - 1]) and end - 1 != label:
            return self.separator.join([*fields[:-1], f'{blank}[^ "{self.in_class}]' if blank else self.character])
        return self.separator.join(fields) + ("$" if end == width else self.separator)

    def _field(self, lines: Lines, at: int, blank: str, is_label: bool) -> str:
        """Returns an expression for one cell of the lines. In a later file, its text may hold the separator."""
        cells = [line.cell(at) for line in lines]
        if not any(cells):
            return blank
        if is_label and all(cell.startswith("*") for cell in cells):
            return rf"{blank}\*{self.character}*"
        before, after = _round_the_group(cells) if is_label else ("", "")
        if before and before == escaped(cells[0]) and len(set(cells)) == 1:
            return f"{blank}{before}{blank}"
        are_words = all(line.cell_types[at] is CellType.WORD and not line.cell(at)[0].isdigit() for line in lines)
        more = "+" if all(cells) else "*"
        if are_words and lines[0].filled == 1:  # a heading, as against a row that has only its number
            before = r"(?!\d)"
        if self.is_sheet:
            return f"{before}{'.' if are_words else self.character}{more}{after}"
        if self.character == ".":
            return f"{blank}{before}.{more}?{after}{blank}"
        is_filled = f'(?![ "]*{self.separator})' * (bool(blank) and all(cells))
        padding = " *" * bool(blank)
        if before.startswith("(?"):
            padding, before = f'{padding}{before[:3]}"?{before[3:]}', ""
        text = f'("{before}[^"]{more}{after}"|{before}{self.character}{more}{after})'
        return f"{is_filled}{padding}{text}{' *' * bool(blank)}"


def as_until_sees(line: SampleLine) -> list[str]:
    return [line.written, line.written.replace('"', "").lstrip("\t,;| ")]


def _first(candidates: list[str], wanted: list[list[str]], unwanted: list[list[str]]) -> str | None:
    """Returns the first candidate that matches a spelling of each wanted line, and of no unwanted line."""
    for candidate in candidates:
        match = re.compile(candidate).match
        if all(any(map(match, own)) for own in wanted) and not any(any(map(match, own)) for own in unwanted):
            return candidate
    return None


def _either(choices: Iterable[str]) -> list[str]:
    """Returns one expression for all the choices, or none if they are too many."""
    distinct = list(dict.fromkeys(choices))
    return distinct if len(distinct) == 1 else [f"(?:{'|'.join(distinct)})"] * (len(distinct) <= _MOST_CHOICES)


def _is_labelled(line: SampleLine) -> bool:
    """Whether a line is a label with values, which differ from file to file."""
    is_word = line.cell_types[min(line.mask)] is CellType.WORD
    return line.label.endswith(":") or (is_word and line.has_figures)


def _round_the_group(labels: list[str]) -> tuple[str, str]:
    """Returns expressions for the words that totals' labels share before a group's name, and after it.

    An example is "Total for " before, or " Total" after.
    """
    if len(set(labels)) == 1 and TOTAL.fullmatch(labels[0]) and " " not in labels[0]:
        return escaped(labels[0]), ""
    found = [TOTAL_WORD.search(label) for label in labels]
    words = "".join(_either(escaped(own[0]) for own in found if own))
    if all(own and own.start() == 0 and label[own.end() :] for own, label in zip(found, labels, strict=True)):
        return words + (" for " if all(" for " in label for label in labels) else r"\b"), ""
    if all(own and own.start() > 0 and own.end() == len(label) for own, label in zip(found, labels, strict=True)):
        return "", rf"\b{words}"
    return (rf"(?=[^,;|\t]*\b{words}\b)" if all(found) else ""), ""


def _rulers(lines: Lines) -> list[str]:
    return [r"\W*[-=]{3}\W*$", r"[\W_]+$"] if all(line.is_rule for line in lines) else []


def _first_words(lines: Lines) -> list[str]:
    starts = [start_of(line.label) or "" for line in lines]
    words = _either(starts) if all(len(start) > 2 for start in starts) else []
    return [*words, *(rf"\W*{own}" for own in words)]


def _total_words(lines: Lines) -> list[str]:
    """Matches the words by which all the lines say that they are totals."""
    found = [TOTAL_WORD.search(line.cell(at)) if (at := label_of(line)) is not None else None for line in lines]
    words = [escaped(own[0]) for own in found if own]
    return [rf".*\b{own}\b" for own in _either(words)] if len(words) == len(lines) else []
