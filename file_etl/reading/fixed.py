"""Fixed-width records. Bytes are sliced before they are decoded, as packed and binary numbers are not text."""

import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import rows_of
from file_etl.config import Column
from file_etl.errors import BadFile, printable, quoted
from file_etl.reading import text
from file_etl.reading.raw import BLOCK_BYTES, MAX_RECORD_BYTES, Job, Raw, Reject, Source
from file_etl.storage import File

_HEX = np.frombuffer(b"0123456789ABCDEF", np.uint8)
# The last digit of a zoned number also carries its sign: as EBCDIC has it, and as ASCII compilers write it.
_OVERPUNCH = {"{ABCDEFGHI": "", "}JKLMNOPQR": "-", "pqrstuvwxy": "-"}
_SIGNED = {letter: (sign, str(digit)) for letters, sign in _OVERPUNCH.items() for digit, letter in enumerate(letters)}
Problems = dict[int, tuple[str, str]]  # row: its text, and what is wrong


def read(file: File, job: Job) -> Source:
    encoding = text.skip_mark(file, job.spec.read.encoding)
    if len("a".encode(encoding)) > 1:
        raise BadFile(
            f"its encoding is {encoding}, but positions count bytes. It must be sent in UTF-8 or a code page."
        )
    columns = {name: column for name, column in job.spec.columns.items() if column.at}
    blocks = (
        _by_length(file, job)
        if job.spec.read.record_length
        else _by_line(file, encoding, max(column.span[1] for column in columns.values()))
    )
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
            arrays.append(_number(field, column, encoding, point, problems))
        else:
            try:
                arrays.append(_decoded(field, encoding))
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


def _decoded(field: np.ndarray, encoding: str) -> pa.Array:
    if encoding != "utf-8":
        whole = field.tobytes().decode(encoding, "replace")
        if not whole.isascii() or len(whole) != field.size:
            return pa.array([value.tobytes().decode(encoding) for value in field], pa.string())
        field = np.frombuffer(whole.encode(), np.uint8).reshape(field.shape)
    return rows_of(field).cast(pa.string())


def _number(field: np.ndarray, column: Column, encoding: str, point: str, problems: Problems) -> pa.Array:
    """As text, with the point put in where the type's scale implies it."""
    blank = (field == ord(" ".encode(encoding))).all(axis=1)
    if column.stored == "binary":
        wide = np.where(field[:, :1] > 127, np.uint8(255), np.uint8(0)).repeat(8, axis=1)
        wide[:, 8 - field.shape[1] :] = field
        written = pa.array(wide.view(">i8")[:, 0].astype(np.int64)).cast(pa.string())
        negative, digits = pc.starts_with(written, "-"), pc.utf8_ltrim(written, "-")
    elif column.stored == "packed":
        nibbles = np.stack([field >> 4, field & 15], axis=2).reshape(len(field), -1)
        valid = (nibbles[:, :-1] < 10).all(axis=1) & (nibbles[:, -1] > 9)
        for row in np.flatnonzero(~valid & ~blank).tolist():
            shown = field[row].tobytes().hex().upper()
            problems[row] = shown, f"the bytes {shown} are not a packed number: a digit or the sign is bad."
        negative = pa.array(np.isin(nibbles[:, -1], (0xB, 0xD)))
        digits = pc.if_else(
            pa.array(valid), rows_of(np.ascontiguousarray(_HEX[nibbles[:, :-1]])).cast(pa.string()), None
        )
    else:
        negative, digits = _zoned(field, "cp037" if text.is_ebcdic(encoding) else "latin-1", problems)
    if scale := column.declared.scale:
        digits = pc.utf8_replace_slice(pc.utf8_lpad(digits, scale + 1, "0"), -scale, -scale, point)
    elif column.declared.kind == "date":  # whose digits were padded to the field, or lost their leading zero
        width = len(date(2001, 1, 1).strftime(column.format or "%Y%m%d"))
        digits = pc.utf8_lpad(pc.utf8_ltrim(digits, "0"), width, "0")
    return pc.if_else(negative, pc.binary_join_element_wise("-", digits, ""), digits)


def unpunched(written: str) -> str:
    sign, last = _SIGNED.get(written[-1:], ("", written[-1:]))
    return sign + written[:-1] + last


def _zoned(field: np.ndarray, encoding: str, problems: Problems) -> tuple[pa.Array, pa.Array]:
    values, negative = _decoded(field, encoding), np.zeros(len(field), bool)
    plain = pc.ascii_is_decimal(values)
    others = np.flatnonzero(~plain.to_numpy(zero_copy_only=False))
    replacements = []
    for row, value in zip(others.tolist(), values.take(others).to_pylist(), strict=True):
        written = unpunched(value.lstrip(" "))
        found = re.fullmatch(r"([-+]?)([0-9]+)|([0-9]+)([-+])", written)
        if not found and written:
            problems[row] = value, f"{quoted(value)} is not a zoned number: a digit or the sign is bad."
        negative[row] = bool(found) and "-" in written
        replacements.append(found and (found[2] or found[3]))
    return pa.array(negative), pc.replace_with_mask(values, pc.invert(plain), pa.array(replacements, pa.string()))
