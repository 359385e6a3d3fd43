"""JSON Lines. Numbers keep their digits, and nested values become JSON text."""

import json
from collections.abc import Iterator
from typing import Any

from file_etl.config.columns import folded
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.raw import Job, Raw, Reject, Source, check_width
from file_etl.storage.store import File


class _Number(str):
    """As it was written."""


class _Pairs(list[tuple[str, Any]]):
    """An object, with any key that it repeats."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_Pairs)


def read(file: File, job: Job) -> Source:
    """Any line may bring a new key, so a first pass collects them."""
    places: dict[str, int] = {}
    headers: list[str] = []
    spellings: dict[str, int] = {}
    sizes, numeric = set[int](), set[str]()
    for records in _records(file, Job(job.spec)):
        for _, _, record in records:
            keys = dict(record) if isinstance(record, _Pairs) else {}
            sizes.add(len(keys))
            numeric.update(key for key, value in keys.items() if type(value) is not str)
            for key in (key for key in keys if key not in places):
                # `Name` on one line and `name` on another are one column, but side by side they are two.
                place = spellings.get(folded(key))
                if place is None or any(places.get(other) == place for other in keys):
                    place = len(headers)
                    spellings.setdefault(folded(key), place)
                    headers.append(key)
                    check_width(len(headers))
                places[key] = place
                check_width(len(places) // 4)
    job.hints.strings = set(places.values()) - {places[key] for key in numeric}
    job.hints.some_are_optional = len(sizes) > 1 or bool(sizes and min(sizes) < len(headers))
    job.found(encoding=text.skip_mark(file, job.spec.read.encoding))
    headers = headers or job.positional
    return Source(headers, _batches(file, job, places, len(headers)), by_hand=False)


def _records(file: File, job: Job) -> Iterator[list[tuple[int, str, Any]]]:
    """For each block, its lines' numbers, texts and values. A line that cannot be parsed has its error as its value."""
    number, seen = 0, False
    for block, _ in text.blocks(file, job.spec.read.encoding):
        records = []
        for encoded in block.splitlines():
            number, line = number + 1, encoded.decode().strip()
            if number <= (job.spec.read.skip_rows or 0):
                job.note_skipped("title", number, line)
            elif line and job.loads(line, number):
                if not seen and (line == "{" or line.startswith("[")):
                    raise BadFile("it is one JSON document, not JSON Lines, which has one object on each line.")
                seen = True
                try:
                    records.append((number, line, _DECODER.decode(line)))
                except (ValueError, RecursionError) as error:
                    records.append((number, line, error))
        yield records


def _batches(file: File, job: Job, places: dict[str, int], width: int) -> Iterator[Raw]:
    step = max(1_000_000 // max(width, 1), 1)  # sparse lines are filled out, which must not swell a batch
    for block in _records(file, job):
        for at in range(0, len(block), step):
            rows, numbers, bad = [], [], []
            for number, line, record in block[at : at + step]:
                try:
                    rows.append(_row(record, places, width, job.spec.read.decimal))
                    numbers.append(number)
                except (ValueError, RecursionError) as error:
                    bad.append(
                        Reject(number, None, line, f"this is not a valid JSON object: {getattr(error, 'msg', error)}.")
                    )
            yield Raw.of_rows(rows, numbers, width, bad)


def _row(record: Any, places: dict[str, int], width: int, point: str) -> list[str | None]:
    if isinstance(record, Exception):
        raise record
    if not isinstance(record, _Pairs):
        raise ValueError("it has no keys")
    if len({places[key] for key, _ in record}) < len(record):
        raise ValueError("a key is given twice")
    row: list[str | None] = [None] * width
    for key, value in record:
        if value is not None:
            row[places[key]] = cell = _cell(value, point)
            cell.encode()  # half of a surrogate pair is valid JSON, but no text
    return row


def _cell(value: Any, point: str) -> str:
    if isinstance(value, _Number):
        return value.replace(".", point)
    return value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    if isinstance(value, _Pairs):
        return "{" + ", ".join(f"{_json(key)}: {_json(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
