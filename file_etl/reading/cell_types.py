"""Classifies cells and lines by their look. Only this is used to tell title, header, rows and footer apart."""

import enum
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property


class CellType(enum.Enum):
    BLANK = enum.auto()  # or a word for "no value"
    WORD = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()  # or a time
    CODE = enum.auto()  # other digits and signs, such as 555-0100


FIGURES = frozenset({CellType.NUMBER, CellType.DATE, CellType.CODE})
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_LOOKS = re.compile(
    r"(?P<BLANK>[-./?*]{0,3}|#?n/?a|nan|null|none|nil|tbd|unknown|missing|pending)"
    rf"|(?P<DATE>(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}-\d\d|\d\d?:\d\d|\d\d?[-/. ]*{_MONTH}[-/, ]*\d{{1,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[T:, ][\d\W]*[A-Z]{{0,4}})?)"
    r"|(?P<NUMBER>(?:(?-i:[A-Z]{3}) )?\W{0,4}\d[\d.,'\s]*(?:e[-+]?\d+)?\W{0,3}(?:(?<= )(?-i:[A-Z]{3}))?)"
    r"|(?P<CODE>\W{0,3}\d[\d\W_TZ]*)",
    re.IGNORECASE,
)
_LONGEST_FIGURE = 60
# How databases and their tools start an error or a closing remark.
_ROW_COUNT = r"\(?\d+ rows?(?: affected| selected| in set|\))"
_MESSAGE = re.compile(
    r"(?-i:(?:ORA|SP2|TNS|PLS)-\d{4})|(?:error|fatal|exception)(?: \d+(?: \(\w+\))?)?(?: at line \d+)?:"
    rf"|(?:psql|sqlcmd):|Msg \d+ ?,? Level|SQLSTATE\b|Traceback \(|{_ROW_COUNT}",
    re.IGNORECASE,
)


def cell_type_of(cell: str) -> CellType:
    cell = cell.strip()
    found = _LOOKS.fullmatch(cell) if len(cell) <= _LONGEST_FIGURE else None
    return CellType[found.lastgroup] if found and found.lastgroup else CellType.WORD


def filled(cells: Iterable[str]) -> int:
    """Counts the cells that are not blank."""
    return len(list(filter(None, map(str.strip, cells))))


@dataclass
class Line:
    """A record of a text file, or a row of a sheet, that is not blank."""

    number: int
    cells: Sequence[str]
    after_gap: bool = False  # a blank line is right above it

    def __post_init__(self) -> None:
        self.filled = filled(self.cells)

    @cached_property
    def cell_types(self) -> list[CellType]:
        return [cell_type_of(cell) for cell in self.cells]

    @cached_property
    def has_figures(self) -> bool:
        """Whether any cell looks like a number, a date or a code."""
        return not FIGURES.isdisjoint(self.cell_types)

    @cached_property
    def is_rule(self) -> bool:
        """Whether the line is a horizontal rule, such as the dashes with which SQL tools underline a header."""
        return bool(re.fullmatch(r"[-=_+|:* ]*+", text := self.text[:1000]) and re.search(r"[-=_]{3}", text))

    @property
    def is_message(self) -> bool:
        """Whether the line is a single value that looks like a database's error message or row count."""
        return self.filled == 1 and bool(_MESSAGE.match(self.cells[0].strip()))

    @property
    def is_row_count(self) -> bool:
        return self.filled == 1 and bool(re.match(_ROW_COUNT, self.label, re.IGNORECASE))

    @property
    def label(self) -> str:
        """The line's first value that is not blank."""
        return next((cell.strip() for cell in self.cells if cell.strip()), "")

    @cached_property
    def text(self) -> str:
        return " ".join(cell.strip() for cell in self.cells if cell.strip())


def start_of(label: str) -> str | None:
    """Returns a regular expression for a label's first words, or None if it has no words.

    Numbers are not copied, so that the same line in the next file matches too.
    """
    label = label.replace('"', "").partition("\n")[0]
    found = re.match(r"(\(?[\d.,]+ )?([^\d\s:]{1,24}(?: +[^\d\s:]{1,24}){0,2}:?)", label)
    if not found or cell_type_of(label) is not CellType.WORD:
        return None
    count, words = r"\(" * label.startswith("(") + r"[\d.,]+ " if found[1] else "", found[2].strip()
    if len(words) < 3 and words.isascii() and label[found.end(2) :][:1].isdigit():  # the start of a code
        return None
    following = label[found.start(2) + len(words) :][:1]
    boundary = r"\b" if words.isascii() and words[-1:].isalpha() and not following.isalnum() else ""
    return count + escaped(words) + boundary


def escaped(text: str) -> str:
    """Returns a regular expression for a text. Unlike `re.escape`, it leaves spaces and hyphens readable."""
    return re.sub(r"[][.^$*+?{}()|\\]", r"\\\g<0>", text).replace("\t", r"\t")


def usual_width(lines: Iterable[Line]) -> int:
    """Returns the typical number of cells in a line.

    Each line counts by how many values it holds, so that a long preamble does not outvote a short table.
    """
    values = Counter[int]()
    for line in lines:
        values[len(line.cells)] += line.filled
    return max(values, key=lambda width: (values[width], width), default=0)


class ColumnProfiles:
    """The cell types seen in each column of some rows. `typed` has the indexes of columns that cannot hold a word."""

    def __init__(self, width: int, rows: Iterable[Line] = (), typed: Collection[int] = ()) -> None:
        self.seen: list[set[CellType]] = [set() for _ in range(width)]
        self.typed = typed
        self.count = 0
        for row in rows:
            self.add(row)

    def add(self, row: Line) -> None:
        for at, seen in enumerate(self.seen):
            seen.add(row.cell_types[at] if at < len(row.cell_types) else CellType.BLANK)
        self.count += 1

    @property
    def of_figures(self) -> list[int]:
        """The indexes of the columns that are in `typed`, or have held figures and never a word."""
        return [
            at
            for at, seen in enumerate(self.seen)
            if at in self.typed or (seen & FIGURES and CellType.WORD not in seen)
        ]

    @property
    def always_filled(self) -> list[int]:
        return [at for at, seen in enumerate(self.seen) if seen and CellType.BLANK not in seen]

    def unexpected_words(self, line: Line) -> list[int]:
        """Returns the indexes of the columns where the line has a word, but the rows have figures."""
        return [at for at in self.of_figures if line.cell_types[at : at + 1] == [CellType.WORD]]

    def unexpected_blanks(self, line: Line) -> list[int]:
        """Returns the indexes of the columns where the line is blank, but every row has a value."""
        return [at for at in self.always_filled if line.cell_types[at : at + 1] in ([], [CellType.BLANK])]

    def unexpected_figures(self, line: Line) -> list[int]:
        """Returns the indexes of the columns where the line has a kind of figure that no row has there."""
        pairs = enumerate(zip(line.cell_types, self.seen, strict=False))
        return [at for at, (look, seen) in pairs if look in FIGURES and seen - {CellType.BLANK} and look not in seen]
