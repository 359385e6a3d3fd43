"""Cuts a fixed-width file into its records: by their length, by their descriptors, or at line ends."""

import math
import re
from collections.abc import Iterator

from file_etl.config.table_keys import Table
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.raw import BLOCK_BYTES, MAX_RECORD_BYTES
from file_etl.storage.store import File

_DESCRIPTOR_BYTES = 4


def records_of(file: File, spec: Table, encoding: str) -> Iterator[list[bytes]]:
    """Yields the records of a fixed-width file in blocks. No block is empty."""
    file.seek(spec.read.skip_bytes, 1)
    length = spec.read.record_length
    if length == "variable":
        return _by_descriptor(file)
    if length:
        return _by_length(file, length, may_have_line_ends=is_text(spec) and not text.is_ebcdic(encoding))
    ends = [math.inf if column.is_ragged else column.span[1] for column in spec.columns.values() if column.at]
    return _by_line(file, encoding, max(ends))


def is_text(spec: Table) -> bool:
    """Whether all fields are stored as characters, with no packed or binary numbers."""
    return all(column.stored in (None, "zoned", "leading") for column in spec.columns.values())


def _by_length(file: File, length: int, may_have_line_ends: bool) -> Iterator[list[bytes]]:
    start = file.tell()
    size = file.seek(0, 2) - start
    file.seek(start)
    if size % length or size < 0:
        raise BadFile(
            f"its {size:,} bytes are no multiple of read.record_length, {length}. It may have been cut off. "
            "If it starts with a header of another length, set read.skip_bytes to that."
        )
    while data := file.read(max(BLOCK_BYTES // length, 1) * length):
        records = [data[at : at + length] for at in range(0, len(data), length)]
        if may_have_line_ends and b"\n" in data and any(b"\n" in record[:-1] for record in records):
            raise BadFile("it has line ends within its records. Remove read.record_length, or count them in it.")
        yield records


def _by_descriptor(file: File) -> Iterator[list[bytes]]:
    """Yields blocks of variable-length records, each of which starts with a record descriptor word (RDW).

    A descriptor has two bytes for the length, its own included, and two zero bytes.
    """
    data, number = b"", 0
    while chunk := file.read(BLOCK_BYTES):
        data, at, records = data + chunk, 0, []
        while at + _DESCRIPTOR_BYTES <= len(data):
            length = int.from_bytes(data[at : at + 2])
            if length < _DESCRIPTOR_BYTES or any(data[at + 2 : at + _DESCRIPTOR_BYTES]):
                raise BadFile(
                    f"record {number + 1} has no descriptor, but the bytes {data[at : at + 4].hex().upper()}. "
                    "The file must be sent in binary, with its record descriptors."
                )
            if at + length > len(data):
                break
            records.append(data[at + _DESCRIPTOR_BYTES : at + length])
            at, number = at + length, number + 1
        if records and number == len(records) and _is_block(records[0]):
            raise BadFile(
                "its records are in blocks. It must be sent with record descriptors, and no block descriptors."
            )
        data = data[at:]
        if records:
            yield records
    if data:
        raise BadFile(f"record {number + 1} is shorter than its descriptor says. The file may have been cut off.")


def _is_block(record: bytes) -> bool:
    """Whether a record is really a block, which is made of records with descriptors."""
    at = 0
    while (length := int.from_bytes(record[at : at + 2])) > _DESCRIPTOR_BYTES and record[at + 2 : at + 4] == b"\0\0":
        at += length
    return at == len(record) > 0


def _by_line(file: File, encoding: str, needed: float) -> Iterator[list[bytes]]:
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
            last = CutOff(last)
        yield [last if isinstance(last, CutOff) else last.removesuffix(b"\r")]


class CutOff(bytes):
    """A last line that has no line end, and is shorter than those before it."""
