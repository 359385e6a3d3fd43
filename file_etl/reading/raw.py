"""What every format hands on: columns of text, with the line on which each record starts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from file_etl.config.keys import Table
from file_etl.config.layout import Layout
from file_etl.errors import BadFile, shortened

BLOCK_BYTES = 2 << 20
BATCH_ROWS = 20_000
MAX_RECORD_BYTES = 16 << 20
MAX_COLUMNS = 1000
_NOTES = 30


class Reject(NamedTuple):
    line: int
    column: str | None
    text: str
    problem: str
    cells: Sequence[str] = ()  # of a row that has the wrong number of them

    @property
    def reason(self) -> str:
        return f"line {self.line}{f', {self.column}' if self.column else ''}: {self.problem}"


@dataclass
class Raw:
    columns: list[pa.Array]
    lines: np.ndarray
    bad: list[Reject] = field(default_factory=list)

    @classmethod
    def of_rows(
        cls, rows: Sequence[Sequence[str | None]], lines: Sequence[int], width: int, bad: Sequence[Reject] = ()
    ) -> "Raw":
        columns = zip(*rows, strict=True) if rows else [()] * width
        return cls([pa.array(column, pa.string()) for column in columns], np.array(lines, np.int64), list(bad))

    def keeping(self, mask: np.ndarray, bad: Sequence[Reject] = ()) -> "Raw":
        chosen = pa.array(mask)
        return Raw([column.filter(chosen) for column in self.columns], self.lines[mask], [*self.bad, *bad])

    def row(self, at: int) -> list[str]:
        return [column[at].as_py() or "" for column in self.columns]


@dataclass
class Source:
    headers: list[str]
    batches: Iterator[Raw]
    by_hand: bool = True  # laid out for people, so it may have blank rows and totals
    typed: bool = False  # its own dates come as ISO text, whatever a column's `format` says


@dataclass
class Hints:
    """What a format that has types of its own says of its columns, by their places. Only `add` uses them."""

    strings: set[int] = field(default_factory=set)
    floats: set[int] = field(default_factory=set)
    some_are_optional: bool = False


@dataclass
class Job:
    """One member being read: what a format is told, and what it reports besides rows."""

    spec: Table
    known: frozenset[str] = frozenset()  # the folded names that a header may be expected to hold
    is_replay: bool = False  # the file has been loaded before
    recorded: Layout | None = None  # what a replay follows, in place of finding it. A load of format 1 has none
    notes: list[str] = field(default_factory=list)
    hints: Hints = field(default_factory=Hints)
    layout: Layout = field(default_factory=Layout)  # as far as it has been found
    trailers: list[tuple[int, re.Match[str]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        read = self.spec.read
        self.only = re.compile(read.only) if read.only else None
        self.trailer = re.compile(read.trailer) if read.trailer else None

    def found(self, **values: object) -> None:
        self.layout = self.layout.changed(**values)

    def loads(self, line: str, number: int) -> bool:
        """Whether a line is data, as against a trailer or a record of another type."""
        if self.trailer and (found := self.trailer.match(line)):
            self.trailers.append((number, found))
            return False
        return not self.only or bool(self.only.match(line))

    def note_skipped(self, what: str, number: int, text: str) -> None:
        if not text.strip():
            return
        if len(self.notes) < _NOTES:
            self.notes.append(f"Skipped {what} line {number}: {shortened(text.strip(), 200)}")
        else:
            self.notes[_NOTES:] = [f"Skipped more lines, up to line {number}. They are in the archive copy."]

    @property
    def positional(self) -> list[str]:
        """The columns of a file that has no header."""
        return [name for name in self.spec.columns if name not in self.spec.stamp]


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise BadFile(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
