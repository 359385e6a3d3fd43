"""Bad rows: set aside on disk, up to the table's limit."""

import json
import tempfile
from collections.abc import Iterator

from file_etl.errors import counted, printable
from file_etl.reading.raw import Doubt, Reject, Remedy

_SHOWN = 10
_TEXT_LIMIT = 10_000


class Rejects:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.count = 0
        self._first: list[str] = []
        self._remedy: Remedy = {}  # for the first
        self._spool = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115  until `close`

    def add(self, rejects: list[Reject], member: str | None) -> None:
        for reject in sorted(rejects, key=lambda reject: reject.line):
            self.count += 1
            if self.count == 1:
                self._remedy = reject.remedy
            if len(self._first) < _SHOWN:
                self._first.append(printable(reject.reason))
            if self.count <= self.limit:
                row = {
                    "member": member,
                    "line": reject.line,
                    "column_name": reject.column,
                    "reason": printable(reject.reason),
                }
                self._spool.write(
                    json.dumps({**row, "text": reject.text[:_TEXT_LIMIT].replace("\0", "\\x00")}).encode() + b"\n"
                )
        if self.count > self.limit:
            over = f" That is the first of more than the {counted(self.limit, 'bad row')} that max_rejects allows."
            raise Doubt(self._first[0] + (over if self.limit else ""), self._remedy, self._first)

    def __iter__(self) -> Iterator[dict[str, object]]:
        self._spool.seek(0)
        return map(json.loads, self._spool)

    def close(self) -> None:
        self._spool.close()
