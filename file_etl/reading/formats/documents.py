"""Records within a JSON or XML document, whose fields are named by their paths.

Any record may bring a new field, and a parent's value may come after its children. So a format walks the document
once, and what it finds waits in temporary files until the columns are known.
"""

import array
import contextlib
import itertools
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from file_etl.config.table_keys import Table, steps_of
from file_etl.errors import BadFile, quoted
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.outline import Outline
from file_etl.reading.raw import (
    BLOCK_BYTES,
    MAX_RECORD_BYTES,
    Raw,
    Reject,
    Source,
    check_width,
)
from file_etl.storage.store import File

Fields = dict[str, Any]  # by path: a text, None, or Several
_BATCH_RECORDS = 10_000
_MOST_WARNINGS = 20


class Several(list[str | None]):
    """The values of a path that occurs more than once in a record."""


def put(fields: Fields, path: str, value: str | None) -> None:
    """Sets a field's value. If the path already has a value, the field becomes a list of all its values."""
    if path not in fields:
        fields[path] = value
    elif isinstance(fields[path], Several):
        fields[path].append(value)
    else:
        fields[path] = Several([fields[path], value])


def as_cell(value: str | Several | None) -> str | None:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, Several) else value


def ancestors(paths: Iterable[str]) -> set[str]:
    """Returns the paths above the given paths. For `a/b/c`, these are `a` and `a/b`."""
    return {path.rsplit("/", n)[0] for path in paths for n in range(1, path.count("/") + 1)}


def _leads_to_any(path: str, others: Iterable[str]) -> bool:
    return any(f"{other}/".startswith(f"{path}/") for other in others)


def declared_paths(spec: Table) -> list[str]:
    """Returns the paths that the table's columns name in `from`."""
    return [path for column in spec.columns.values() for path in column.from_]


class _Spool:
    """A list of pickled items in a temporary file."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.file = stack.enter_context(tempfile.SpooledTemporaryFile(BLOCK_BYTES))  # noqa: SIM115
        self.count = 0

    def add(self, item: object) -> None:
        pickle.dump(item, self.file, pickle.HIGHEST_PROTOCOL)
        self.count += 1

    def __iter__(self) -> Iterator[Any]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))


class Records:
    """Collects the records that a JSON or XML walk finds, and keeps them in temporary files.

    A depth counts the steps from the root, so the records lie at `len(steps)`.
    """

    def __init__(self, context: ReadContext, steps: list[str], others: list[list[str]]) -> None:
        """`others` has the steps to the records of the feed's other tables."""
        self.context = context
        self.steps = steps
        self.others = ["/".join(other) for other in others]
        enclosing = [len(other) for other in others if len(other) < len(steps) and steps[: len(other)] == other]
        self.parent_depth = max(enclosing, default=None)
        self._parent_starts = array.array("q")  # for each record at that depth, the number of the next own record
        self._unread_lists: dict[str, bool] = {}  # each path, and whether it is sure to be a list
        self._repeats: set[str] = set()
        self.count = 0
        self.is_in_record = False  # and is keeping what it reads
        self.has_empty_list = False
        self.has_first_step = False
        self.not_text: set[str] = set()  # the paths at which JSON has had a number or a boolean
        self.repeated_elements: set[str] = set()  # in XML, the paths within a record that occur more than once
        self.files = contextlib.ExitStack()
        own = [path for path in declared_paths(context.spec) if not path.startswith("../")]
        inner = [other[len(steps) :] for other in others if other[: len(steps)] == steps]
        # The lists within a record that other tables take.
        self.skipped = {path for path in map("/".join, inner) if not _leads_to_any(path, own)}
        self.of_parents: dict[int, dict[str, str]] = {}  # by depth: each path that is wanted there, and its header
        for header in declared_paths(context.spec):
            ups = len(list(itertools.takewhile("..".__eq__, steps_of(header))))
            if 0 < ups <= len(steps):
                self.of_parents.setdefault(len(steps) - ups, {})["/".join(steps_of(header)[ups:])] = header
        self._parents = {depth: _Spool(self.files) for depth in self.of_parents}
        self._counted = dict.fromkeys(self.of_parents, 0)
        self._found_in_parents: set[str] = set()
        self._batches = _Spool(self.files)
        self._pending: list[Fields] = []
        self._bad: list[Reject] = []
        self._filled: dict[str, int] = {}  # each path, and how many records have a value there
        self._bytes_in_record = 0

    def chunks(self, file: File, encoding: str) -> Iterator[bytes]:
        """Yields the document's chunks for the parser. Each chunk ends a batch, so long records cannot swell one."""
        for chunk, _ in text.chunks(file, encoding):
            if self._bytes_in_record > MAX_RECORD_BYTES:
                raise BadFile(f"record {self.count + 1} {text.TOO_LONG}. Does read.records lead to the records?")
            self._flush()
            yield chunk
            self._bytes_in_record += len(chunk) if self.is_in_record else 0

    def reject(self, record: str, problem: str) -> None:
        self._bad.append(Reject(self.count + 1, None, record, problem))
        self.add({})

    def add(self, fields: Fields) -> None:
        self.count += 1
        self._bytes_in_record = 0
        self._pending.append(fields)
        if len(self._pending) >= _BATCH_RECORDS:
            self._flush()

    def start_value(self, depth: int) -> None:
        """Notes that a value starts on the path to the records. It may be a record of the enclosing table."""
        if depth == self.parent_depth:
            self._parent_starts.append(self.count + 1)

    def found_list(self, path: str, is_sure: bool = True) -> None:
        """Notes a list of records that lies outside this table's records, unless another table takes it."""
        if self._unread_lists.get(path) in (True, is_sure) or len(self._unread_lists) >= _MOST_WARNINGS:
            return
        is_within_another = any(not other or f"{path}/".startswith(f"{other}/") for other in self.others)
        if not (is_within_another or _leads_to_any(path, self.others)):
            self._unread_lists[path] = is_sure

    def end_skipping(self, is_in_record: bool) -> None:
        """Resets the record's size after a skipped value, which does not count towards the size limit."""
        self.is_in_record = is_in_record
        self._bytes_in_record = 0

    def wants(self, depth: int, path: str) -> bool:
        """Whether a parent's path leads to a value that a column asks for."""
        return _leads_to_any(path, self.of_parents.get(depth, ()))

    def end_parent(self, depth: int, fields: Fields) -> None:
        """Saves a parent's values for the records that were found within that parent."""
        if depth in self.of_parents and self.count > self._counted[depth]:
            values = {
                header: as_cell(fields[path]) for path, header in self.of_parents[depth].items() if path in fields
            }
            self._found_in_parents.update(values)
            self._parents[depth].add((self.count - self._counted[depth], values))
            self._counted[depth] = self.count

    def _flush(self) -> None:
        records, self._pending = self._pending, []
        if not records:
            return
        paths = dict.fromkeys(itertools.chain.from_iterable(records))
        check_width(len(self._filled.keys() | paths))
        columns = {path: self._array(path, [record.get(path) for record in records]) for path in paths}
        for path, column in columns.items():
            self._filled[path] = self._filled.get(path, 0) + len(column) - column.null_count
        self._batches.add((len(records), columns, self._bad))
        self._bad = []

    def source(self) -> Source:
        self._flush()
        # An empty element, or null, in the place of one that has fields, is no column.
        parents = ancestors(self._filled)
        own = [path for path, count in self._filled.items() if count or path not in parents]
        inherited = self._inherited_headers() if self.count else []
        hints = self.context.hints
        hints.some_are_optional = any(self._filled[path] < self.count for path in own)
        if self.context.layout.format == "json":
            hints.strings = {at for at, path in enumerate(own) if path not in self.not_text}
            hints.numbers = {at for at, path in enumerate(own) if path in self.not_text}
        repeats = {at: self._advice_on(path) for at, path in enumerate(own) if path in self._repeats}
        self.context.parent_starts = np.frombuffer(self._parent_starts, np.int64)
        self.context.found(warnings=[*self._about_unread_lists(), *dict.fromkeys(repeats.values())][:_MOST_WARNINGS])
        batches = self._read_back(own, inherited)
        return Source([*own, *inherited], batches, may_have_footer=False, sparse=True, repeats=repeats)

    def _about_unread_lists(self) -> list[str]:
        lists = {path for path, is_sure in self._unread_lists.items() if is_sure}
        wrappers = ancestors(lists) - lists
        outermost = [
            path for path in self._unread_lists if path not in wrappers and ancestors([path]).isdisjoint(lists)
        ]
        return [
            f"No table takes {quoted(path)}. To load it, add a table with that path as read.records."
            for path in outermost
        ]

    def _advice_on(self, path: str) -> str:
        """Returns the advice for a field that has several values in one record."""
        element = min(ancestors([path]) & self.repeated_elements or {path}, key=len)
        records = quoted("/".join([*self.steps, element]))
        return (
            f"{quoted(element)} repeats within a record, so its values are a JSON list. For a row each, "
            f"add a table with read.records {records} and the stamp parent_line, and move its columns there."
        )

    def _inherited_headers(self) -> list[str]:
        """Returns a header for each column that reads a parent, so `../id` is never taken for the record's `id`."""
        headers = []
        for name, column in self.context.spec.columns.items():
            asked = [path for path in column.from_ if path.startswith("../")]
            found = [path for path in asked if path in self._found_in_parents]
            if asked and not found and self.context.spec.missing_columns == "fail" and asked == column.from_:
                raise BadFile(f"it lacks {asked[0]} for the column {name}. To load NULL, set missing_columns to allow.")
            headers += found[:1] or (asked[:1] if asked == column.from_ else [])
        return headers

    def _read_back(self, own: list[str], inherited: list[str]) -> Iterator[Raw]:
        with self.files:
            parents = [
                itertools.chain.from_iterable(itertools.repeat(values, count) for count, values in spool)
                for spool in self._parents.values()
            ]
            first = 1
            for size, columns, bad in self._batches:
                for of_depth in (list(itertools.islice(values, size)) for values in parents):
                    headers = set(itertools.chain.from_iterable(of_depth))
                    columns |= {
                        header: self._array(header, [values.get(header) for values in of_depth]) for header in headers
                    }
                arrays = [columns.get(header, pa.nulls(size, pa.string())) for header in (*own, *inherited)]
                yield Raw(arrays, np.arange(first, first + size)).rejecting(bad)
                first += size

    def _array(self, path: str, values: list[Any]) -> pa.Array:
        try:
            return pa.array(values, pa.string())
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            self._repeats.add(path)
            return pa.array(map(as_cell, values), pa.string())


def source_of(records: Records, outline: Callable[[], Outline]) -> Source:
    """Returns the records as a Source.

    Raises BadFile if the document has nothing at read.records. That is more likely a wrong path, or an error message,
    than an empty list.
    """
    context = records.context
    may_be_empty = context.spec.min_rows == "0" and (records.has_first_step or len(records.steps) < 2)
    if not records.count and not (records.has_empty_list or may_be_empty or context.is_replay):
        records.files.close()
        otherwise = "" if context.spec.min_rows == "0" else " If a file may have no records, set min_rows to 0."
        raise outline().ambiguity(
            f"it has nothing at read.records, {quoted(context.spec.read.records or '.')}", otherwise
        )
    return records.source()
