"""JSON Lines. Numbers keep their digits, and nested values become JSON text."""

import json
from collections.abc import Iterator

from file_etl.config.columns import folded
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.documents import Fields, as_cell, declared_paths
from file_etl.reading.formats.json_values import Flattener, Number, Pairs
from file_etl.reading.raw import AmbiguousLayout, Raw, Reject, Source, check_width
from file_etl.storage.store import File

_DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=Pairs)
Record = tuple[int, str, Fields | Exception]  # a line's number, its text, and its fields or why it has none


def read(file: File, context: ReadContext) -> Source:
    """Reads the file twice. The first pass collects the keys, as any line may bring a new one."""
    places: dict[str, int] = {}
    headers: list[str] = []
    spellings: dict[str, int] = {}
    sizes = set[int]()
    flattener = Flattener(declared_paths(context.spec), context.spec.read.decimal, opens=lambda path: False)
    for records in _records(file, ReadContext(context.spec, is_lenient=context.is_lenient), flattener):
        for _, _, record in records:
            keys = record if isinstance(record, dict) else {}
            sizes.add(len(keys))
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
    context.hints.strings = set(places.values()) - {places.get(key) for key in flattener.not_text}
    context.hints.numbers = set(places.values()) - context.hints.strings
    context.hints.some_are_optional = len(sizes) > 1 or bool(sizes and min(sizes) < len(headers))
    context.found(encoding=text.skip_mark(file, context.spec.read.encoding))
    headers = headers or context.positional
    return Source(headers, _batches(_records(file, context, flattener), places, len(headers)), may_have_footer=False)


def _records(file: File, context: ReadContext, flattener: Flattener) -> Iterator[list[Record]]:
    """Yields the parsed records of each block of lines."""
    number, seen = 0, False
    for block, _ in text.blocks(file, context.spec.read.encoding):
        records: list[Record] = []
        for encoded in block.splitlines():
            number, line = number + 1, encoded.decode().strip()
            if number <= (context.spec.read.skip_rows or 0):
                context.skip("title", number, line)
            elif line and context.loads(line, number, line.splitlines):
                if not seen and (line == "{" or line.startswith("[")):
                    raise AmbiguousLayout(
                        "it is one document, not JSON Lines. Set read.format to json.", {"format": "json"}
                    )
                seen = True
                records.append((number, line, _fields(line, flattener, context.is_lenient)))
        yield records


def _fields(line: str, flattener: Flattener, is_lenient: bool) -> Fields | Exception:
    """Returns a line's fields, or the exception that says why the line is not a valid JSON object."""
    try:
        if not isinstance(record := _DECODER.decode(line), Pairs):
            return ValueError("it has no keys")
        fields = flattener.fields(record)
        if "\\u" in line and not is_lenient:
            "".join(fields).encode()  # half of a surrogate pair is valid JSON, but no name
        return fields
    except (ValueError, RecursionError) as error:
        return error


def _batches(blocks: Iterator[list[Record]], places: dict[str, int], width: int) -> Iterator[Raw]:
    step = max(1_000_000 // max(width, 1), 1)  # sparse lines are filled out, which must not swell a batch
    for block in blocks:
        for at in range(0, len(block), step):
            rows, numbers, bad = [], [], []
            for number, line, fields in block[at : at + step]:
                try:
                    rows.append(_row(fields, places, width))
                    numbers.append(number)
                except (ValueError, RecursionError) as error:
                    problem = f"this is not a valid JSON object: {getattr(error, 'msg', error)}."
                    bad.append(Reject(number, None, line, problem))
            yield Raw.of_rows(rows, numbers, width, bad)


def _row(fields: Fields | Exception, places: dict[str, int], width: int) -> list[str | None]:
    if isinstance(fields, Exception):
        raise fields
    if len({places[key] for key in fields}) < len(fields):
        raise ValueError("a key is given twice")
    row: list[str | None] = [None] * width
    for key, value in fields.items():
        if (cell := as_cell(value)) is not None:
            cell.encode()  # half of a surrogate pair is valid JSON, but no text
            row[places[key]] = cell
    return row
