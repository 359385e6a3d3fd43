"""Arrow batches in PostgreSQL's binary COPY format, a whole column at a time.

A row is a count of fields, then for each field its length in bytes (-1 for NULL) and its value, all big-endian.
"""

import struct
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import arrow_type, data_of, numbers_of, rows_of
from file_etl.config.columns import ColumnType

START = memoryview(b"PGCOPY\n\xff\r\n\0" + bytes(8))
END = memoryview(b"\xff\xff")
_NULL = b"\xff\xff\xff\xff"
_EPOCH = datetime(2000, 1, 1)
_EPOCH_DAYS = (_EPOCH - datetime(1970, 1, 1)).days
Parts = list[tuple[str, Any]]  # NumPy types, each with one value for all rows or one for each


def _encodable(carried: pa.DataType, held: ColumnType) -> bool:
    """Whether an Arrow type can go to a column in binary. The server trusts the bytes, so the kinds must match."""
    if pa.types.is_decimal(carried):
        return held.kind == "decimal" and carried.precision <= 18 and carried.scale <= 16
    return held.kind not in ("other", "decimal") and carried == arrow_type(held)


def _numeric(array: pa.Array) -> Parts:
    """Encodes decimals as base 10,000 digits on both sides of the point. The server strips the zeros at the ends."""
    scale, value = array.type.scale, numbers_of(array, np.int64, 2)
    before, after = -((scale - array.type.precision) // 4), -(-scale // 4)
    whole, fraction = np.divmod(np.abs(value), 10**scale)
    fraction *= 10 ** (4 * after - scale)
    digits = [
        part // 10_000**n % 10_000 for part, size in ((whole, before), (fraction, after)) for n in reversed(range(size))
    ]
    return [(">i2", part) for part in (before + after, before - 1, (value < 0) * 0x4000, scale, *digits)]


def _value(array: pa.Array, held: ColumnType) -> Parts:
    match held.kind:
        case "integer":
            return [(f">i{(held.size or 64) // 8}", numbers_of(array, np.int64))]
        case "float":
            return [(f">f{(held.size or 64) // 8}", numbers_of(array.fill_null(0), np.float64))]
        case "boolean":
            return [("u1", numbers_of(array.cast(pa.uint8()), np.uint8))]
        case "date":
            return [(">i4", numbers_of(array, np.int32) - _EPOCH_DAYS)]
        case "time":
            return [(">i8", numbers_of(array, np.int64))]
        case "decimal":
            return _numeric(array)
    return [(">i8", numbers_of(array, np.int64) - _EPOCH_DAYS * 86_400_000_000)]


def _constant(value: int | str | datetime) -> bytes:
    if isinstance(value, datetime):
        value = (value - _EPOCH) // timedelta(microseconds=1)
    data = value.encode() if isinstance(value, str) else struct.pack(">q", value)
    return struct.pack(">i", len(data)) + data


def _packed(parts: Parts, rows: int) -> pa.Array:
    records = np.empty(rows, [(f"f{n}", kind) for n, (kind, _) in enumerate(parts)])
    for n, (_, values) in enumerate(parts):
        records[f"f{n}"] = values
    return rows_of(records.view(np.uint8).reshape(rows, -1))


class BinaryRows:
    def __init__(self, names: list[str], types: dict[str, ColumnType], constants: dict[str, Any]) -> None:
        # Text goes last, so that the fields of fixed width form one piece.
        self._columns = {name: types[name] for name in sorted(names, key=lambda name: types[name].kind == "text")}
        self.names = [*constants, *self._columns]
        self._start = struct.pack(">h", len(self.names)) + b"".join(map(_constant, constants.values()))

    @classmethod
    def of(cls, schema: pa.Schema, types: dict[str, ColumnType], constants: dict[str, Any]) -> Self | None:
        """Returns an encoder for these columns, or None if some column needs the server's own parser."""
        fields = [(field.type, types[field.name]) for field in schema]
        fields += [(pa.scalar(value).type, types[name]) for name, value in constants.items()]
        wide = all(types[name].size == 64 for name, value in constants.items() if isinstance(value, int))
        return cls(schema.names, types, constants) if wide and all(_encodable(*field) for field in fields) else None

    def encode(self, batch: pa.RecordBatch) -> memoryview:
        pieces: list[pa.Array] = []
        run: Parts = [(f"V{len(self._start)}", np.void(self._start))]
        for name, held in self._columns.items():
            array = batch[name]
            if held.kind == "text":
                run.append((">i4", numbers_of(pc.binary_length(array).fill_null(-1), np.int32)))
                piece = array.view(pa.binary())
            else:
                value = _value(array, held)
                field = [(">i4", sum(np.dtype(kind).itemsize for kind, _ in value)), *value]
                if not array.null_count:
                    run += field
                    continue
                piece = pc.if_else(array.is_valid(), _packed(field, len(batch)), _NULL)
            pieces += [_packed(run, len(batch)), piece] if run else [piece]
            run = []
        if run:
            pieces.append(_packed(run, len(batch)))
        return data_of(pc.binary_join_element_wise(*pieces, b"", null_handling="replace"))
