"""A file's bad rows as CSV, to be sent back or opened in a spreadsheet."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import TextIO

from file_etl.ledger.rejects import StoredReject

# A spreadsheet would run the first as a formula, unless it is the second.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+]\s?[$€£¥]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eE][-+]?\d+)?%?\s*")


class RejectsCsv:
    """Gathers bad rows in a temporary file, and then writes them in the order of their lines. Close it afterwards."""

    def __init__(self, has_tables: bool) -> None:
        """`has_tables` says that the feed fills several tables."""
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115  until `close`
        self._headers: dict[str, str] = {}
        self._parts: dict[tuple[str, str | None], int] = {}  # each table and member, with its turn
        self._places: list[tuple[int, int, int]] = []  # of each row: that turn, its line, and where the spool has it
        self._wanted = {"table": has_tables, "member": False, "text": False, "line": True, "reason": True}

    def close(self) -> None:
        self._spool.close()

    def add(self, bad_rows: Iterator[StoredReject], headers: dict[str, str]) -> None:
        for bad in bad_rows:
            self._headers |= {name: headers.get(name) or name for name in bad.record if name not in self._headers}
            self._wanted["member"] |= bool(bad.member)
            self._wanted["text"] |= not bad.record
            turn = self._parts.setdefault((bad.table_name, bad.member), len(self._parts))
            self._places.append((turn, bad.line, self._spool.tell()))
            self._spool.write(json.dumps(bad).encode() + b"\n")

    def write(self, target: TextIO, shown: Callable[[str], str] = str) -> None:
        """Writes the file's own columns first, so that a corrected row can be sent again as it is."""
        writer, own = csv.writer(target), [name for name, is_wanted in self._wanted.items() if is_wanted]
        taken = {header.lower() for header in self._headers.values()}
        headers = [*self._headers.values(), *(f"_{name}" if name in taken else name for name in own)]
        writer.writerow(shown(_safe(header)) for header in headers)
        for bad in self._in_order():
            values = {
                "table": bad.table_name,
                "member": bad.member or "",
                "text": "" if bad.record else bad.text,
                "line": str(bad.line),
                "reason": re.sub(r"^line \d+[,:] ", "", bad.reason),
            }
            cells = [*(bad.record.get(name, "") for name in self._headers), *(values[name] for name in own)]
            writer.writerow(shown(_safe(cell)) for cell in cells)

    def _in_order(self) -> Iterator[StoredReject]:
        for *_, offset in sorted(self._places):
            self._spool.seek(offset)
            yield StoredReject(*json.loads(self._spool.readline()))


def _safe(cell: str) -> str:
    """Escapes a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
