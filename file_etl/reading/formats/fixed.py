"""Fixed-width records. Bytes are sliced before they are decoded, as packed and binary numbers are not text."""

import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from file_etl.config.keys import Column
from file_etl.errors import BadFile, printable
from file_etl.reading import text
from file_etl.reading.raw import BLOCK_BYTES, MAX_RECORD_BYTES, Job, Raw, Reject, Source
from file_etl.reading.values.stored import Problems, decoded, stored_number
from file_etl.storage.store import File


def read(file: File, job: Job) -> Source:
    encoding = text.skip_mark(file, job.spec.read.encoding)
    if len("a".encode(encoding)) > 1:
        raise BadFile(
            f"its encoding is {encoding}, but positions count bytes. It must be sent in UTF-8 or a code page."
        )
    columns = {name: column for name, column in job.spec.columns.items() if column.at}
    if job.spec.read.record_length:
        blocks = _by_length(file, job)
    else:
        blocks = _by_line(file, encoding, max(column.span[1] for column in columns.values()))
    job.found(encoding=encoding)
    return Source(list(columns), _batches(blocks, job, columns, encoding))


def _is_text(columns: Iterable[Column]) -> bool:
    return all(column.stored in (None, "zoned") for column in columns)


def _by_length(file: File, job: Job) -> Iterator[list[bytes]]:
    length, start = job.spec.read.record_length or 1, file.tell()
    is_text = not text.is_ebcdic(job.spec.read.encoding) and _is_text(job.spec.columns.values())
    size = file.seek(0, 2) - start
    file.seek(start)
    if size % length:
        raise BadFile(f"its {size:,} bytes are no multiple of read.record_length, {length}. It may have been cut off.")
    while data := file.read(max(BLOCK_BYTES // length, 1) * length):
        records = [data[at : at + length] for at in range(0, len(data), length)]
        if is_text and b"\n" in data and any(b"\n" in record[:-1] for record in records):
            raise BadFile("it has line ends within its records. Remove read.record_length, or count them in it.")
        yield records


def _by_line(file: File, encoding: str, needed: int) -> Iterator[list[bytes]]:
    ends = [b"\x15", b"\x25"] if text.is_ebcdic(encoding) else []
    rest, width = b"", 0
    while chunk := file.read(BLOCK_BYTES):
        data = rest + chunk
        cut = max(data.rfind(end) for end in ends or [b"\n"]) + 1 or data.rfind(b"\r", 0, -1) + 1
        rest = data[cut:]
        if len(rest) > MAX_RECORD_BYTES:
            raise BadFile(f"a line {text.TOO_LONG}. If the file has no line ends, set read.record_length.")
        if cut:
            lines = re.split(rb"\r?[\x15\x25]|\r", data[:cut])[:-1] if ends else data[:cut].splitlines()
            width = min((len(line) for line in lines if line), default=width)
            yield lines
    if last := rest.rstrip("\x1a".encode(encoding)):
        if not width and len(last) >= 2 * needed:
            raise BadFile("it has no line ends, and may hold several records. Set read.record_length.")
        if not last.endswith(b"\r") and len(last) < width:
            last = _CutOff(last)
        yield [last if isinstance(last, _CutOff) else last.removesuffix(b"\r")]


class _CutOff(bytes):
    """A last line that has no line end, and is shorter than those before it."""


def _batches(blocks: Iterator[list[bytes]], job: Job, columns: dict[str, Column], encoding: str) -> Iterator[Raw]:
    options, line = job.spec.read, 1
    end, space = max(column.span[1] for column in columns.values()), " ".encode(encoding)
    is_text, blank = _is_text(columns.values()), space + "\x1a".encode(encoding)
    for block in blocks:
        numbers, line = np.arange(line, line + len(block)), line + len(block)
        keep = [bool(record.strip(blank)) for record in block]
        if job.only or job.trailer or numbers[0] <= (options.skip_rows or 0):
            lines = zip(block, numbers.tolist(), keep, strict=True)
            keep = [kept and _is_data(record.decode(encoding, "replace"), n, job) for record, n, kept in lines]
        if not all(keep):
            block, numbers = list(itertools.compress(block, keep)), numbers[keep]
        if block and isinstance(block[-1], _CutOff) and len(block[-1]) < end and not options.skip_footer:
            raise BadFile(
                f"line {numbers[-1]}, the last, is short and has no line end. The file may have been cut off."
            )
        step = max(4 * BLOCK_BYTES // end, 1)  # short lines are padded, which must not swell a batch
        for at in range(0, len(block), step):
            records = block[at : at + step]
            lengths = np.fromiter(map(len, records), np.int64, len(records))
            even = bool(lengths.min() == lengths.max() >= end)
            data = b"".join(records if even else (record[:end].ljust(end, space) for record in records))
            if is_text:
                text.refuse_disguised_utf8(data, encoding)
            if (
                encoding == "utf-8"
                and not options.record_length
                and not (even and lengths[0] == end)
                and not data.isascii()
            ):
                _refuse_character_widths(records, list(columns.values()))
            matrix = np.frombuffer(data, np.uint8).reshape(len(records), -1)
            yield _sliced(matrix, lengths, numbers[at : at + step], columns, encoding, options.decimal)


def _is_data(record: str, number: int, job: Job) -> bool:
    if number <= (job.spec.read.skip_rows or 0):
        job.note_skipped("title", number, record)
        return False
    return job.loads(record, number)


def _refuse_character_widths(records: list[bytes], columns: list[Column]) -> None:
    """The signs are lines of one length in characters only, or a number that runs past its field in bytes only."""
    texts = [record.decode(errors="replace") for record in records]
    ends = {c.span[1] for c in columns if c.declared.kind != "text"} - {c.span[0] for c in columns}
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
    arrays, bad = [], dict[int, Reject]()
    for name, column in columns.items():
        start, end = column.span
        field, problems = np.ascontiguousarray(matrix[:, start:end]), Problems()
        if column.stored:
            arrays.append(stored_number(field, column, encoding, point, problems))
        else:
            try:
                arrays.append(decoded(field, encoding))
            except (UnicodeDecodeError, pa.ArrowInvalid):
                line = next(
                    n
                    for n, value in zip(lines, field, strict=True)
                    if "\ufffd" in value.tobytes().decode(encoding, "replace")
                )
                raise BadFile(
                    f"line {line}, {name}, is not {encoding}. Check read.encoding and the column's positions."
                ) from None
        if column.declared.kind != "text":  # text may have lost its padding, but a number its digits
            for row in np.flatnonzero((lengths > start) & (lengths < end)).tolist():
                if value := field[row].tobytes().decode(encoding, "replace").strip():
                    problems[row] = value, f"the line ends at position {lengths[row]}, within this field."
        for row, (value, problem) in problems.items():
            bad.setdefault(row, Reject(int(lines[row]), name, printable(value), problem))
    raw = Raw(arrays, lines)
    return raw.keeping(~np.isin(np.arange(len(lines)), list(bad)), list(bad.values())) if bad else raw
