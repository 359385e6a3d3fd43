"""Bad rows: set aside on disk, each with its whole record, up to the table's limit."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from file_etl.config.table_keys import Table
from file_etl.errors import counted, printable
from file_etl.reading.raw import AmbiguousLayout, Reject, Remedy

SHOWN = 10
_RECORD_CHARACTERS = 1_000_000  # a row of the ledger must fit one of MariaDB's packets


class QuarantinedRow(NamedTuple):
    """A bad row as the ledger stores it. The fields are columns of file_etl_rejects."""

    member: str | None
    line: int
    column_name: str | None  # None if the record could not be taken apart as it should
    text: str
    reason: str
    record: dict[str, str]  # each column's text, as the file has it


class Rejects:
    """Collects a delivery's bad rows in a temporary file, and fails the delivery when there are too many."""

    def __init__(self, spec: Table, unlimited: bool = False) -> None:
        self.spec = spec
        self.unlimited = unlimited  # for one who wants to see them all
        self.count = 0
        self._records: int | None = None  # in the file, once they have all been read
        self.first: list[str] = []  # their reasons
        self._remedy: Remedy = {}  # for the first
        self._lacks_reference = False
        self._spool = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115  until `close`

    @property
    def limit(self) -> float:
        """The number of bad rows allowed. A percentage sets no limit until the file's records have been counted."""
        allowed = self.spec.max_rejects
        if self.unlimited:
            return math.inf
        if self.spec.per:
            return 0
        if isinstance(allowed, int):
            return allowed
        return math.inf if self._records is None else Fraction(allowed[:-1].strip()) * self._records // 100

    def add(self, rejects: Sequence[Reject], member: str | None, names: Sequence[str]) -> None:
        """Stores bad rows, and raises BadFile if they exceed the limit. `names` has the column for each cell."""
        self._spool.seek(0, 2)
        for reject in sorted(rejects, key=lambda reject: reject.line):
            self.count += 1
            self._lacks_reference |= reject.lacks_reference
            if self.count == 1:
                self._remedy = reject.remedy
            if len(self.first) < SHOWN:
                self.first.append(printable(reject.reason))
            if self.count <= self.limit:
                text, record = _storable(reject.text, _RECORD_CHARACTERS), _record(reject.cells, names)
                row = QuarantinedRow(member, reject.line, reject.column, text, printable(reject.reason), record)
                self._spool.write(json.dumps(row).encode() + b"\n")
        self._check()

    def set_records(self, records: int) -> None:
        """Sets the file's total number of records, and checks the limit again, as it may be a percentage."""
        self._records = records
        self._check()

    def _check(self) -> None:
        if self.count > self.limit:
            error = AmbiguousLayout(self.first[0] + self._why_fatal(), self._remedy, self.first)
            error.lacks_reference = self._lacks_reference
            raise error

    def _why_fatal(self) -> str:
        if not self.spec.max_rejects:
            return ""
        if self.spec.per:
            return " Under per no row is set aside, as its slice would then lack it."
        allowed = counted(int(self.limit), "bad row")
        if isinstance(self.spec.max_rejects, str):
            allowed += f", {self.spec.max_rejects} of {self._records:,},"
        return f" That is the first of more than the {allowed} that max_rejects allows."

    def __iter__(self) -> Iterator[QuarantinedRow]:
        self._spool.seek(0)
        return (QuarantinedRow(*json.loads(line)) for line in self._spool)

    def close(self) -> None:
        self._spool.close()


def _record(cells: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    record, room = {}, _RECORD_CHARACTERS
    for at, cell in enumerate(cells):
        record[names[at] if at < len(names) else f"field {at + 1}"] = _storable(cell, room)
        room = max(room - len(cell), 0)
    return record


def _storable(text: str, room: int) -> str:
    """Cuts a text to `room` characters, and escapes NULs and lone surrogates, which a database may refuse."""
    whole = text if len(text) <= room else text[:room] + "…"
    return whole.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
