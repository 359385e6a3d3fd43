"""What every format hands on: columns of text, with the line on which each record starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from file_etl.errors import BadFile

BLOCK_BYTES = 2 << 20
BATCH_ROWS = 20_000
MAX_RECORD_BYTES = 16 << 20
MAX_COLUMNS = 1000
ADD_WRITES_KEYS = "file-etl add writes the keys for such a file."
Remedy = Mapping[str, str | int]  # keys under `read`, with their values


class AmbiguousLayout(BadFile):
    """A file error that keys under `read` can fix. Its message advises the keys in `remedy`, if any."""

    def __init__(self, message: str, remedy: Remedy, bad_rows: Sequence[str] = ()) -> None:
        super().__init__(message, list(bad_rows))
        self.remedy = remedy


def advice(remedy: Remedy) -> str:
    """Returns a remedy as words for a message, such as "read.until to 'Total'". Values are written as in YAML."""

    def spelled(value: str | int) -> str:
        return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).lower()

    return " and ".join(f"read.{key} to {spelled(value)}" for key, value in remedy.items())


class Reject(NamedTuple):
    """A bad row, with its line number and its problem."""

    line: int
    column: str | None
    text: str
    problem: str
    cells: Sequence[str] = ()  # of its record, if that has been split
    remedy: Remedy = {}  # noqa: RUF012  it is never changed
    lacks_reference: bool = False

    @property
    def reason(self) -> str:
        return f"line {self.line}{f', {self.column}' if self.column else ''}: {self.problem}"


@dataclass
class Raw:
    """A batch of records as text columns, with each record's line number, and the bad rows found so far."""

    columns: list[pa.Array]
    lines: np.ndarray
    bad: list[Reject] = field(default_factory=list)

    @classmethod
    def of_rows(
        cls, rows: Sequence[Sequence[str | None]], lines: Sequence[int], width: int, bad: Sequence[Reject] = ()
    ) -> "Raw":
        columns = zip(*rows, strict=True) if rows else [()] * width
        return cls([pa.array(column, pa.string()) for column in columns], np.array(lines, np.int64), list(bad))

    @property
    def size(self) -> int:
        """The number of records, including the bad rows."""
        return len(self.lines) + len(self.bad)

    def joined(self, other: "Raw") -> "Raw":
        columns = [pa.concat_arrays(pair) for pair in zip(self.columns, other.columns, strict=True)]
        return Raw(columns, np.concatenate([self.lines, other.lines]), self.bad + other.bad)

    def split(self, line: int) -> tuple["Raw", "Raw"]:
        """Returns two batches: the records above a line, and the records from that line on."""
        at = int(np.searchsorted(self.lines, line))
        above = Raw([column[:at] for column in self.columns], self.lines[:at], [r for r in self.bad if r.line < line])
        others = Raw([column[at:] for column in self.columns], self.lines[at:], [r for r in self.bad if r.line >= line])
        return above, others

    def keeping(self, mask: np.ndarray, bad: Sequence[Reject] = ()) -> "Raw":
        """Returns a batch of the records that `mask` selects, with `bad` added to its bad rows."""
        chosen = pa.array(mask)
        return Raw([column.filter(chosen) for column in self.columns], self.lines[mask], [*self.bad, *bad])

    def rejecting(self, bad: Sequence[Reject]) -> "Raw":
        """Returns a batch in which the records on the lines of `bad` have become bad rows."""
        return self.keeping(~np.isin(self.lines, [reject.line for reject in bad]), bad) if bad else self

    def with_cells(self, reject: Reject) -> Reject:
        """Returns the reject with `cells` filled in from its record in this batch."""
        return reject._replace(cells=self.row(int(np.searchsorted(self.lines, reject.line))))

    def row(self, at: int) -> list[str]:
        return [column[at].as_py() or "" for column in self.columns]


@dataclass
class Source:
    """An opened file of any format: its headers, and its batches of text."""

    headers: list[str]
    batches: Iterator[Raw]
    may_have_footer: bool = True  # laid out for people, so it may have blank rows and totals
    typed: bool = False  # its own dates come as ISO text, whatever a column's `format` says
    sparse: bool = False  # each record names its own fields, so columns come and go
    repeats: dict[int, str] = field(default_factory=dict)  # the columns whose XML elements repeat, each with advice


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise BadFile(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
