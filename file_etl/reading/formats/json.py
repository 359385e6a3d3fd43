"""A JSON document, streamed. Lists on the way to the records are stepped through."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import ijson

from file_etl.config.columns import folded
from file_etl.config.table_keys import steps_of
from file_etl.errors import BadFile, private, shortened
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import json_surrogates
from file_etl.reading.formats.documents import Fields, Records, declared_paths, source_of
from file_etl.reading.formats.json_surrogates import LoneSurrogates
from file_etl.reading.formats.json_values import Flattener, Number, Pairs, as_json
from file_etl.reading.formats.outline import Outline
from file_etl.reading.raw import Source
from file_etl.storage.store import File

Events = Iterator[tuple[str, Any]]
_PIECE_BYTES = 1 << 16  # all of whose events are held at once
_LONG_RECORD_BYTES = 1 << 20


def read(file: File, context: ReadContext) -> Source:
    options = context.spec.read
    context.found(encoding=text.skip_mark(file, options.encoding))
    scan = functools.partial(outline, file, options.encoding)
    is_an_object = text.start_of(file, options.encoding).lstrip().startswith("{")
    if options.records is None and is_an_object and (found := scan()).paths:
        raise found.ambiguity("it does not say which of its values are the rows")
    return source_of(_walked(file, context, _Walk), scan)


def _walked(file: File, context: ReadContext, walk_type: "type[_Walk]") -> Records:
    """Walks the whole document, and returns its records."""
    options = context.spec.read
    records = Records(context, steps_of(options.records or ""), list(map(steps_of, options.other_records)))
    chunks, surrogates = records.chunks(file, options.encoding), LoneSurrogates()
    if walk_type is _Walk:
        chunks = _measured_if_long(chunks, records, file)
    with _parsed(chunks if context.is_lenient else surrogates.marked(chunks)) as events:
        walk = walk_type(events, records, surrogates)
        for event, value in events:
            walk.step(event, value, 0)
    records.not_text = walk.flattener.not_text
    return records


def _measured_if_long(chunks: Iterator[bytes], records: Records, file: File) -> Iterator[bytes]:
    """Yields the chunks. At the first long record, measures all records, as one takes 50 times its size to build."""
    pieces = _pieces(chunks)
    for _, of_one_record in itertools.groupby(pieces, lambda _: records.is_in_record and records.count + 1):
        for number, piece in enumerate(of_one_record):
            if records.is_in_record and number * _PIECE_BYTES > _LONG_RECORD_BYTES:
                position = file.tell()
                _walked(file, records.context, _Measure).files.close()
                file.seek(position)
                yield from itertools.chain([piece], pieces)
                return
            yield piece


def _pieces(chunks: Iterator[bytes]) -> Iterator[bytes]:
    return (chunk[at : at + _PIECE_BYTES] for chunk in chunks for at in range(0, len(chunk), _PIECE_BYTES))


def outline(file: File, encoding: str) -> Outline:
    """Scans a JSON document for the paths that hold lists of objects."""
    found, keys = Outline(), list[str | None]()  # None stands for a list
    with _parsed(LoneSurrogates().marked(chunk for chunk, _ in text.chunks(file, encoding))) as events:
        for event, value in events:
            if event == "map_key":
                keys[-1] = value
            elif event == "start_map":
                found.count(path := "/".join(key for key in keys if key is not None))
                if keys and keys[-1] is None:
                    found.add_list(path)
                keys.append("")
            elif event == "start_array":
                keys.append(None)
            elif event in ("end_map", "end_array"):
                keys.pop()
            else:
                found.add_value("/".join(key for key in keys if key is not None))
    return found


@contextlib.contextmanager
def _parsed(chunks: Iterator[bytes]) -> Iterator[Events]:
    """Yields the parser's events, and turns its errors into BadFile."""
    try:
        yield ijson.basic_parse(ijson.from_iter(_pieces(chunks)), multiple_values=True)
    except (ijson.JSONError, UnicodeDecodeError, ArithmeticError) as error:
        why = shortened(private(error).strip().partition("\n")[0], 100)
        hint = " It may have been cut off." if "EOF" in why else ""
        raise BadFile(f"it is not valid JSON ({why.rstrip('.')}).{hint}") from None
    except RecursionError:
        raise BadFile("its values are nested too deep.") from None


class _Walk:
    """Follows the parser's events along read.records, and adds each record to `records`."""

    new_list: Callable[[], Any] = list
    new_object: Callable[[], Any] = Pairs

    def __init__(self, events: Events, records: Records, surrogates: LoneSurrogates) -> None:
        self.events = events
        self.surrogates = surrogates
        self.records = records
        self.steps = records.steps
        spec = records.context.spec
        whole = {folded(name) for name in (*spec.read_columns, *declared_paths(spec))}  # an object that is one column
        self.flattener = Flattener(declared_paths(spec), spec.read.decimal, lambda path: folded(path) not in whole)
        of_parents = [path for wanted in records.of_parents.values() for path in wanted]
        self.of_parents = Flattener(of_parents, spec.read.decimal, lambda path: False)

    def step(self, event: str, value: Any, depth: int, in_list: bool = False) -> None:
        """Reads the value that an event starts."""
        if event == "start_array":
            self._list(depth, in_list)
        elif event == "null":
            self.records.has_empty_list |= depth > 0
        elif depth == len(self.steps):
            self._record(event, value)
        else:
            self.records.start_value(depth)
            if event == "start_map":
                self._parent(depth)

    def _list(self, depth: int, in_list: bool) -> None:
        kinds = set()
        for event, value in self.events:
            if event == "end_array":
                break
            if in_list and depth == len(self.steps) and event not in ("start_map", "start_array"):
                raise BadFile("its records are lists of values, which have no names. They must be objects.")
            self.step(event, value, depth, in_list=True)
            kinds.add(event)
        if depth == len(self.steps) and kinds >= {"start_map", "start_array"}:
            raise BadFile("its list holds objects beside lists of objects, so it is not clear which are the records.")
        self.records.has_empty_list |= not kinds

    def _parent(self, depth: int) -> None:
        """Reads an object on the path to the records, and keeps the values that columns ask for with `../`."""
        fields: Fields = {}
        for event, key in self.events:
            if event == "end_map":
                break
            if key == self.steps[depth]:
                self.records.has_first_step = True
                self.step(*next(self.events), depth + 1)
            elif self.records.wants(depth, key):
                try:
                    self.of_parents.add(fields, key, self._whole(self._value(*next(self.events))))
                except ValueError as error:
                    raise BadFile(f"in {shortened(private(key), 60)}, {private(error)}.") from None
            else:
                self._skip([*self.steps[:depth], key])
        self.records.end_parent(depth, fields)

    def _record(self, event: str, value: Any) -> None:
        self.records.is_in_record = True
        record = self._value(event, value, "")
        self.records.is_in_record = False
        if type(record) is not Pairs:
            record = Pairs([(self.steps[-1] if self.steps else "value", record)])
        try:
            self.records.add(self.flattener.fields(self._whole(record)))
        except ValueError as error:
            self.records.reject(self.surrogates.as_written(as_json(record)), f"{error}.")

    def _whole(self, value: Any) -> Any:
        """Returns the value, or raises ValueError if it holds half of a surrogate pair."""
        if self.surrogates.any_seen and self.surrogates.are_in(as_json(value)):
            raise ValueError(json_surrogates.PROBLEM)
        return value

    def _value(self, event: str, value: Any, prefix: str | None = None) -> Any:
        """Builds the whole value that an event starts. `prefix` is the value's path within a record, or None."""
        if event == "number":
            return Number(format(value, "f") if type(value) is Decimal and abs(value.adjusted()) < 40 else value)
        if event == "start_array":
            items = self.new_list()
            while (item := next(self.events))[0] != "end_array":
                items.append(self._value(*item))
            return items
        if event != "start_map":
            return value
        pairs, events, skipped = self.new_object(), self.events, self.records.skipped if prefix is not None else None
        for event, key in events:
            if event == "end_map":
                break
            if skipped and f"{prefix}{key}" in skipped:
                self._skip()
                continue
            event, value = next(events)
            if event != "string":
                value = self._value(event, value, f"{prefix}{key}/" if skipped else None)
            pairs.append((key, value))
        return pairs

    def _skip(self, path: list[str] | None = None) -> None:
        """Skips the next value, however large, and keeps none of it. Given its path, reports the lists within it."""
        was_in_record, self.records.is_in_record = self.records.is_in_record, False
        keys: list[str | None] = []  # None stands for a list
        for event, value in self.events:
            if event == "map_key":
                keys[-1] = value
            elif event == "start_map":
                if path and keys and keys[-1] is None:
                    self.records.found_list("/".join([*path, *filter(None, keys)]))
                keys.append("")
            elif event == "start_array":
                keys.append(None)
            elif event in ("end_map", "end_array"):
                keys.pop()
            if not keys:
                break
        self.records.end_skipping(was_in_record)


class _Measure(_Walk):
    """A walk that keeps no values, and so only refuses a record that is too long."""

    new_list: Callable[[], Any] = staticmethod(lambda: collections.deque(maxlen=0))
    new_object = new_list

    def _record(self, event: str, value: Any) -> None:
        self.records.is_in_record = True
        self._value(event, value, "")
        self.records.is_in_record = False
        self.records.add({})

    def _whole(self, value: Any) -> None:
        return None
