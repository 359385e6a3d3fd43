"""Gathers the distinct values that a file asks of a lookup while the file is read. The database would sort them all."""

from collections.abc import Sequence

import pyarrow as pa

_BUFFERED = 400_000  # rows, after which they are reduced
_MOST = 500_000  # distinct values, beyond which they are left to the database, so that memory stays bounded
LINE, FIRST, LAST = "_file_etl_line", "_file_etl_first", "_file_etl_last"


class AskedValues:
    """Each distinct value comes with its first `LINE` and, for `as_of`, with its `FIRST` and `LAST` time."""

    def __init__(self, matched: dict[str, str], as_of: str | None) -> None:
        """`matched` has a label for each of the file's columns that is matched."""
        self._matched = matched
        self._as_of = as_of
        self._tables: list[pa.Table] = []
        self._buffered = 0
        self.is_complete = True

    def add(self, batch: pa.RecordBatch) -> None:
        if not self.is_complete:
            return
        columns = {label: batch[name] for label, name in self._matched.items()} | {LINE: batch["_line"]}
        if self._as_of:
            columns |= dict.fromkeys((FIRST, LAST), batch[self._as_of].cast(pa.timestamp("us")))
        self._tables.append(pa.table(columns))
        self._buffered += len(batch)
        if self._buffered >= _BUFFERED:
            self._reduce()
            self.is_complete = len(self._tables[0]) <= _MOST
            self._tables = self._tables if self.is_complete else []

    def _reduce(self) -> None:
        wanted = {LINE: "min"} | ({FIRST: "min", LAST: "max"} if self._as_of else {})
        groups = pa.concat_tables(self._tables).drop_null().group_by(list(self._matched), use_threads=False)
        names = {f"{name}_{function}": name for name, function in wanted.items()}
        self._tables, self._buffered = [groups.aggregate(list(wanted.items())).rename_columns(names)], 0

    def batches(self) -> Sequence[pa.RecordBatch]:
        if self._tables:
            self._reduce()
        return [batch for table in self._tables for batch in table.to_batches(10_000) if len(batch)]
