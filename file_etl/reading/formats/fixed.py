"""Fixed-width records. Bytes are sliced before they are decoded, as packed and binary numbers are not text."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.column_keys import Column
from file_etl.config.columns import actual_name
from file_etl.errors import BadFile, printable
from file_etl.reading import only, text
from file_etl.reading.context import ReadContext
from file_etl.reading.formats.fixed_records import CutOff, is_text, records_of
from file_etl.reading.raw import BLOCK_BYTES, Raw, Reject, Source
from file_etl.reading.values.stored import Problems, counts, decoded, stored_number
from file_etl.storage.store import File


def read(file: File, context: ReadContext) -> Source:
    encoding = text.skip_mark(file, context.spec.read.encoding)
    if len("a".encode(encoding)) > 1:
        raise BadFile(
            f"its encoding is {encoding}, but positions count bytes. It must be sent in UTF-8 or a code page."
        )
    columns = {name: column for name, column in context.spec.columns.items() if column.at}
    blocks = records_of(file, context.spec, encoding)
    context.found(encoding=encoding, width=len(columns))
    return Source(list(columns), _batches(blocks, context, columns, encoding))


def _batches(
    blocks: Iterator[list[bytes]], context: ReadContext, columns: dict[str, Column], encoding: str
) -> Iterator[Raw]:
    options, line = context.spec.read, 1
    least = max(column.span[1] for column in columns.values())
    is_ragged = any(column.is_ragged for column in columns.values())
    for block in blocks:
        numbers, line = np.arange(line, line + len(block)), line + len(block)
        keep = _are_rows(block, numbers.tolist(), context, columns, encoding)
        if not all(keep):
            block, numbers = list(itertools.compress(block, keep)), numbers[keep]
        if block and isinstance(block[-1], CutOff) and len(block[-1]) < least and not options.skip_footer:
            raise BadFile(
                f"line {numbers[-1]}, the last, is short and has no line end. The file may have been cut off."
            )
        end = max(least, *map(len, block)) if is_ragged and block else least
        step = max(4 * BLOCK_BYTES // end, 1)  # short lines are padded, which must not swell a batch
        for at in range(0, len(block), step):
            records = block[at : at + step]
            lengths = np.fromiter(map(len, records), np.int64, len(records))
            even = bool(lengths.min() == lengths.max() >= end)
            data = b"".join(records) if even else _fields(records, 0, end, encoding)
            if is_text(context.spec):
                text.refuse_wrong_encoding(data, encoding)
            may_count_characters = encoding == "utf-8" and not options.record_length and not data.isascii()
            if may_count_characters and not (even and lengths[0] == end):
                _refuse_character_widths(records, list(columns.values()))
            matrix = np.frombuffer(data, np.uint8).reshape(len(records), -1)
            yield _sliced(matrix, lengths, numbers[at : at + step], columns, encoding, options.decimal)


def _fields(records: list[bytes], start: int, end: int, encoding: str) -> bytes:
    """Returns the bytes from `start` to `end` of each record, padded with spaces and joined."""
    space = " ".encode(encoding)
    return b"".join(record[start:end].ljust(end - start, space) for record in records)


def _are_rows(
    block: list[bytes], numbers: list[int], context: ReadContext, columns: dict[str, Column], encoding: str
) -> list[bool]:
    """Returns, for each record, whether it is a row. Titles, trailers and the like are recorded in `context`."""
    blank, titles = " \x1a".encode(encoding), context.spec.read.skip_rows or 0
    keep = [bool(record.strip(blank)) for record in block]
    if not (context.picks_lines or only.wanted_values(context) or numbers[0] <= titles):
        return keep
    is_of_type = _are_of_wanted_type(block, context, columns, encoding)
    for at, (record, number) in enumerate(zip(block, numbers, strict=True)):
        line = record.decode(encoding, "replace")
        if number <= titles:
            context.skip("title", number, line)
        elif not is_of_type[at] and not (context.trailer and context.trailer.match(line)):
            context.leave_out(line, number)
        elif context.loads(line, number, functools.partial(_cells, line, columns)):
            continue
        keep[at] = False
    return keep


def _cells(line: str, columns: dict[str, Column]) -> list[str]:
    return [line[column.place] for column in columns.values()]


def _are_of_wanted_type(
    block: list[bytes], context: ReadContext, columns: dict[str, Column], encoding: str
) -> np.ndarray:
    """Returns a mask of the records that read.only accepts.

    Only the fields that tell the record type are decoded, as other record types have other data in the rest.
    """
    wanted = np.ones(len(block), bool)
    for name in only.wanted_values(context):
        column = columns[actual_name(name, columns)]
        field = np.frombuffer(_fields(block, *column.span, encoding), np.uint8).reshape(len(block), -1)
        if column.stored:
            values = stored_number(field, column, encoding, context.spec.read.decimal, Problems())
        else:
            values = pa.array([value.tobytes().decode(encoding, "replace") for value in field], pa.string())
        wanted &= only.is_wanted(context, name, values)
    return wanted


def _refuse_character_widths(records: list[bytes], columns: list[Column]) -> None:
    """Raises BadFile if the fields seem to be padded by characters, not by bytes.

    The signs are lines of one length in characters only, or a number that runs past its field in bytes only.
    """
    texts = [record.decode(errors="replace") for record in records]
    ends = {c.span[1] for c in columns if c.declared.kind != "text" and not c.is_ragged} - {c.span[0] for c in columns}
    runs_over = any(
        record[end : end + 1].isdigit() and not line[end : end + 1].isdigit()
        for record, line in zip(records, texts, strict=True)
        if len(record) > len(line)
        for end in ends
    )
    if runs_over or (len(set(map(len, records))) > 1 and len(set(map(len, texts))) == 1):
        raise BadFile(
            "its lines are padded by characters, but positions count bytes. It must be sent in a one-byte encoding."
        )


def _sliced(
    matrix: np.ndarray, lengths: np.ndarray, lines: np.ndarray, columns: dict[str, Column], encoding: str, point: str
) -> Raw:
    """Cuts a matrix of bytes, one row for each record, into text columns. Rejects the records with a bad field."""
    arrays, bad = dict[str, pa.Array](), dict[int, Reject]()
    most_of = dict(sorted(pair for column in columns.values() for pair in column.depends_on.items()))
    counted: dict[str, np.ndarray] = {}  # the values of the columns that others depend on
    for name, column in columns.items():
        start, end = column.span
        field, problems = np.ascontiguousarray(matrix[:, column.place]), Problems()
        # Beyond a count lie any bytes, and beyond a record's end our padding, which would read as a binary number.
        is_counted = [counted[own] >= least for own, least in column.depends_on.items()]
        is_there = np.logical_and.reduce([lengths > start, *is_counted])
        if column.depends_on:
            field = np.where(is_there[:, None], field, np.uint8(ord(" ".encode(encoding))))
        if column.stored:
            arrays[name] = stored_number(field, column, encoding, point, problems)
        else:
            try:
                arrays[name] = decoded(field, encoding)
            except (UnicodeDecodeError, pa.ArrowInvalid):
                line = next(
                    n
                    for n, value in zip(lines, field, strict=True)
                    if "\ufffd" in value.tobytes().decode(encoding, "replace")
                )
                raise BadFile(
                    f"line {line}, {name}, is not {encoding}. Check read.encoding and the column's positions."
                ) from None
        if column.is_ragged:
            arrays[name] = pc.utf8_rtrim(arrays[name], " ")
        if (column.depends_on or column.stored) and not is_there.all():
            arrays[name] = pc.if_else(pa.array(is_there), arrays[name], None)
        if column.declared.kind != "text":  # text may have lost its padding, but a number its digits
            for row in np.flatnonzero((lengths > start) & (lengths < end)).tolist():
                if value := field[row].tobytes().decode(encoding, "replace").strip():
                    problems[row] = value, f"the line ends at position {lengths[row]}, within this field."
        if most := most_of.get(name):
            counted[name] = counts(arrays[name])
            for row in np.flatnonzero(counted[name] > most).tolist():
                problems[row] = arrays[name][row].as_py(), f"it counts more than the {most} that have columns."
        for row, (value, problem) in problems.items():
            bad.setdefault(row, Reject(int(lines[row]), name, printable(value), problem))
    raw = Raw(list(arrays.values()), lines)
    return raw.rejecting([raw.with_cells(reject) for reject in bad.values()])
