"""The state of reading one member: what a format's reader is told, and what it reports besides rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from file_etl.config.layout import Layout
from file_etl.config.table_keys import Table
from file_etl.errors import counted, private, shortened
from file_etl.reading.cell_types import Line, filled
from file_etl.reading.expressions import Expression, Match

_NOTES = 30
_KEPT_FOOTER_LINES = 10_000


@dataclass
class Hints:
    """What a format knows about the types of its columns, by index. Only `add` uses these hints."""

    strings: set[int] = field(default_factory=set)
    numbers: set[int] = field(default_factory=set)
    floats: set[int] = field(default_factory=set)
    some_are_optional: bool = False


@dataclass
class ReadContext:
    """The settings for reading one member, and the layout, notes and trailers found so far."""

    spec: Table
    known: frozenset[str] = frozenset()  # the folded names that a header may be expected to hold
    is_replay: bool = False  # the file has been loaded before, so nothing in it is doubted
    recorded: Layout | None = None  # what a replay follows, in place of finding it. A load of format 1 has none
    typed: frozenset[str] = frozenset()  # the known names whose columns cannot hold a word
    is_lenient: bool = False  # as `Replay.is_lenient`
    hints: Hints = field(default_factory=Hints)
    layout: Layout = field(default_factory=Layout)  # as far as it has been found
    notes: list[str] = field(default_factory=list)
    trailers: list[tuple[int, Match]] = field(default_factory=list)
    footer: list[Line] = field(default_factory=list)  # the lines from `until` on
    # The titles that have the header's width, each with the places where it has a word and the rows have figures.
    wide_titles: list[tuple[Line, list[int]]] = field(default_factory=list)
    padded: set[int] = field(default_factory=set)  # the fields in which Excel shows numbers with leading zeros
    parent_starts: np.ndarray | None = None  # in a document, the first `_line` within each enclosing record
    left_out: int = 0  # by `only`

    def __post_init__(self) -> None:
        read = self.spec.read
        self.only = Expression("read.only", read.only) if isinstance(read.only, str) else None
        self.trailer = Expression("read.trailer", read.trailer) if read.trailer else None
        self.until = Expression("read.until", read.until) if read.until else None
        self.from_line = {
            name: Expression("from_line", c.from_line) for name, c in self.spec.columns.items() if c.from_line
        }
        self.above: dict[str, dict[int, str]] = {name: {} for name in self.from_line}  # values, by their lines
        self.has_ended = False
        self._skipped = 0

    def found(self, **values: object) -> None:
        """Records facts about the file in `layout`."""
        self.layout = self.layout.changed(**values)

    @property
    def positional(self) -> list[str]:
        """The columns of a file that has no header."""
        return [name for name in self.spec.read_columns if name not in self.spec.stamp and name not in self.from_line]

    @property
    def picks_lines(self) -> bool:
        """Whether the config has a regular expression that each line must be tested against."""
        return bool(self.only or self.trailer or self.until or self.from_line)

    def takes_all(self, lines: list[str]) -> bool:
        """Returns True if `loads` would accept every line. This check is quicker, and records nothing."""
        if self.has_ended or (self.trailer and any(map(self.trailer.match, lines))):
            return False
        if self.only and not all(map(self.only.match, lines)):
            return False
        patterns = [*self.from_line.values(), *filter(None, [self.until])]
        return not any(starts(pattern, line) for pattern in patterns for line in lines)

    def loads(self, line: str, number: int, cells: Callable[[], Sequence[str]]) -> bool:
        """Whether a line below the header is a row. Records any other line as trailer, footer, heading or left out."""
        self.has_ended = self.has_ended or bool(self.until and starts(self.until, line))
        if self.trailer and (found := self.trailer.match(line)):
            self.trailers.append((number, found))
            self._see(line, number)
        elif self.only and not self.only.match(line):
            self.leave_out(line, number)
        elif self.has_ended:
            self._add_to_footer(Line(number, cells()))
        elif not self.spec.read.only and self._is_heading(line, cells):
            self.skip("heading", number, line)
        else:
            return True
        return False

    def is_named_by_a_key(self, line: str) -> bool:
        """Whether `only` leaves a line out, or `from_line` takes a value from it."""
        is_left_out = self.only is not None and not self.only.match(line)
        return is_left_out or any(starts(pattern, line) for pattern in self.from_line.values())

    def leave_out(self, line: str, number: int) -> None:
        """Counts a line that read.only leaves out, and takes any `from_line` value from it."""
        self.left_out += bool(line.strip())
        self._see(line, number)

    def skip(self, what: str, number: int, line: str) -> None:
        """Notes that a line is skipped, and takes any `from_line` value from it. `what` is its kind, as "title"."""
        self._see(line, number)
        if not (text := line.strip().strip("\t,;|")):
            return
        self._skipped += 1
        if self._skipped <= _NOTES:
            self.notes.append(f"Skipped {what} line {number}: {shortened(private(text), 200)}")

    def all_notes(self) -> list[str]:
        notes = [*self.layout.warnings, *self.notes]
        if self._skipped > _NOTES:
            notes.append(f"Skipped {counted(self._skipped - _NOTES, 'more line')}. They are in the archive copy.")
        if self.left_out:
            notes.append(f"Left out {counted(self.left_out, 'record')} that read.only does not take")
        return notes

    def _add_to_footer(self, line: Line) -> None:
        self.skip("footer", line.number, line.text)
        if line.filled and len(self.footer) < _KEPT_FOOTER_LINES:
            self.footer.append(line)

    def _is_heading(self, line: str, cells: Callable[[], Sequence[str]]) -> bool:
        """Whether a line among the rows gives a `from_line` its value, and is too short or too empty to be a row."""
        if not any(starts(pattern, line) for pattern in self.from_line.values()):
            return False
        own, width = cells(), self.layout.width
        if len(own) != width or self.spec.is_fixed:
            return True
        return filled(own) < width and filled(own) <= max(2, width // 2)

    def _see(self, line: str, number: int) -> None:
        """Saves the value of each `from_line` pattern that matches the line."""
        for name, pattern in self.from_line.items():
            if found := starts(pattern, line):
                self.above[name][number] = found[1] or ""


def starts(pattern: Expression, line: str) -> Match | None:
    """Matches the start of a line as written, or as a spreadsheet shows it: without quotes and empty first cells."""
    return pattern.match(line) or pattern.match(line.replace('"', "").lstrip("\t,;| "))
