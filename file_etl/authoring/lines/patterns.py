"""Writes a narrow, readable regular expression that matches some lines of a sample, and none of the others.

It must also suit later files, whose numbers and groups differ.
"""

import re
from collections.abc import Iterable, Sequence

from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.authoring.lines.subtotals import label_of
from file_etl.reading.cell_types import CellType, escaped, start_of
from file_etl.reading.totals import TOTAL_WORD

Lines = Sequence[SampleLine]
_MOST_CHOICES = 20
_LONGEST_TEXT = 60


class Patterns:
    def __init__(self, sample: Sample) -> None:
        self.separator = escaped(sample.separator or "")
        self._in_class = self.separator.replace("\\|", "|")
        self.character = f"[^{self._in_class}]" if len(sample.separator or "") == 1 else "."  # of a field

    def for_only(self, lines: Lines, rows: Lines, are_fixed: bool = False) -> str | None:
        """Returns an expression for the start of some lines, or None if none tells them from the rows.

        Lines that `are_fixed` have the same words in every file, as a header has.
        """
        # A line with no separator may be an error's text, so only its own words leave it out.
        has_fields = all(len(line.cells) > 1 for line in lines)
        is_constant = are_fixed or (len(lines) > 1 and len({line.label for line in lines}) == 1)
        candidates = [
            *_rulers(lines),
            *(self._texts(lines) if are_fixed and not lines[0].label.endswith(":") else ()),
            *(self._whole_labels(lines) if is_constant else ()),
            *(self._shapes(lines) if has_fields else ()),
            *_first_words(lines),
            *self._shapes(lines),
            *_total_words(lines),
            *self._texts(lines),
        ]
        return _first(candidates, [[line.written] for line in lines], [[row.written] for row in rows])

    def for_until(self, line: SampleLine, above: Lines, is_header: bool) -> str | None:
        """Returns an expression for a footer's first line. `until` also tries a line without quotes and empty cells."""
        has_group = label_of(line) is not None and not TOTAL_WORD.match(line.label.lstrip("* "))  # as in North Total
        candidates = [
            *(self._texts([line]) if is_header or line.is_message else ()),
            *(self._shapes([line]) if has_group else ()),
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
        return [f"{label}{self.separator}", rf'\W*{label}[ "]*{end}']

    def _shapes(self, lines: Lines) -> list[str]:
        """Matches the lines' label and the cells that they leave empty: plainly, with padding, and with quotes."""
        if not self.separator:
            return []
        anything = f"{self.character}*" if self.character != "." else ".*?"
        quoted = f'(?: *"[^"]*" *|{anything})'
        return [
            self._shape(lines, "", f"{self.character}+", anything),
            *(
                [self._shape(lines, " *", f" *[^ {self._in_class}]{anything}", anything)]
                if self.character != "."
                else ()
            ),
            self._shape(lines, '[ "]*', f'(?![ "]*(?:{self.separator}|$)){quoted}', quoted),
        ]

    def _shape(self, lines: Lines, blank: str, filled: str, anything: str) -> str:
        width, label = min(len(line.cells) for line in lines), label_of(lines[0])
        fields = []
        for at in range(width):
            cells = [line.cell(at) for line in lines]
            if at == label and (words := "".join(_total_words(lines, ""))):
                is_bare = all(re.fullmatch(words, cell) for cell in cells)
                fields.append(
                    f"{blank}{words[2:-2]}{blank}" if is_bare else f"{self.character}*{words}{self.character}*"
                )
            elif at == label and all(set(cell) == {"*"} for cell in cells):
                fields.append(rf"{blank}\*+{blank}")
            else:
                fields.append(filled if all(cells) else anything if any(cells) else blank)
        span = max(line.span for line in lines)
        telling = [at for at, field in enumerate(fields[:span]) if field not in (filled, anything)]
        if span < width and (not telling or telling[-1] < span - 1) and label is None:
            empty_rest = (
                f"{self.separator}+" if self.character != "." and not blank else f"(?:{self.separator}{blank})+"
            )
            return f"{self.separator.join(fields[:span])}{empty_rest}$"
        end = max(telling, default=span - 1) + 2
        return self.separator.join(fields[:end]) + "$" * (end > width)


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


def _rulers(lines: Lines) -> list[str]:
    return [r"\W*[-=]{3}\W*$", r"[\W_]+$"] if all(line.is_rule for line in lines) else []


def _first_words(lines: Lines) -> list[str]:
    starts = [start_of(line.label) or "" for line in lines]
    words = _either(starts) if all(len(start) > 2 for start in starts) else []
    return [*words, *(rf"\W*{own}" for own in words)]


def _total_words(lines: Lines, before: str = ".*") -> list[str]:
    """Matches the words by which all the lines say that they are totals."""
    found = [TOTAL_WORD.search(line.cell(at)) if (at := label_of(line)) is not None else None for line in lines]
    words = [escaped(own[0]) for own in found if own]
    return [rf"{before}\b{own}\b" for own in _either(words)] if len(words) == len(lines) else []
