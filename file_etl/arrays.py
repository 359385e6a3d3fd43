"""Helpers for Arrow arrays: the Arrow type of each kind of column, and conversion to text, bytes and NumPy."""

import contextvars
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.columns import ColumnType

T = TypeVar("T")
_WITHOUT_THREAD = 2  # items made before the thread starts, as a thread costs a small file more than it saves
_ARROW = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


def arrow_type(column: ColumnType) -> pa.DataType:
    """Returns the Arrow type for a column. A decimal that is too wide for Arrow, or has no limit, is held as text."""
    if column.kind == "decimal" and column.size and 0 <= (column.scale or 0) <= column.size <= 38:
        return pa.decimal128(column.size, column.scale or 0)
    return _ARROW.get(column.kind, pa.string())


def as_text(array: pa.Array, zone: str = "Z") -> pa.Array:
    """Converts values to canonical text: ISO dates, plain decimals, and instants in UTC followed by `zone`."""
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return pc.binary_join_element_wise(as_text(array.cast(pa.timestamp(kind.unit))), zone, "")
    text = array.cast(pa.string())
    if (pa.types.is_timestamp(kind) or pa.types.is_time(kind)) and kind.unit != "s":
        return pc.replace_substring(text, "." + "0" * {"ms": 3, "us": 6, "ns": 9}[kind.unit], "")
    if pa.types.is_decimal(kind) and b"E" in contents(text):  # Arrow writes 0.0000001 as 1E-7
        return pa.array([value and format(Decimal(value), "f") for value in text.to_pylist()], pa.string())
    return text


def data_of(array: pa.Array) -> memoryview:
    """Returns the bytes of all values of a string or binary array, end to end, without a copy."""
    _, offsets, data = array.buffers()
    if data is None or not len(array):
        return memoryview(b"")
    ends = np.frombuffer(offsets, np.int32)
    return memoryview(data).cast("B")[ends[array.offset] : ends[array.offset + len(array)]]


def contents(array: pa.Array) -> bytes:
    """Returns a copy of the bytes of all values of a string or binary array, end to end."""
    return bytes(data_of(array))


def numbers_of(array: pa.Array, dtype: Any, stride: int = 1) -> np.ndarray:
    """Returns a fixed-width array's values as a NumPy view, without a copy. The value at a null is undefined."""
    return np.frombuffer(array.buffers()[1], dtype, (array.offset + len(array)) * stride)[
        array.offset * stride :: stride
    ]


def rows_of(matrix: np.ndarray) -> pa.Array:
    """Returns a binary Arrow array with one value for each item, or row, of a contiguous NumPy array."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * np.int32(matrix.nbytes // max(len(matrix), 1))
    return pa.Array.from_buffers(pa.binary(), len(matrix), [None, pa.py_buffer(offsets), pa.py_buffer(matrix)])


def prefetched(items: Iterable[T]) -> Generator[T, None, None]:
    """Yields the items, prefetching the next one in a thread while the caller works. No item may be None."""
    iterator, context = iter(items), contextvars.copy_context()
    for _ in range(_WITHOUT_THREAD):
        if (item := next(iterator, None)) is None:
            return
        yield item
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(context.run, lambda: next(iterator, None))
        while (item := coming.result()) is not None:
            coming = worker.submit(context.run, lambda: next(iterator, None))
            yield item
