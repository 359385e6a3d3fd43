"""Arrow batches in the forms that the drivers take."""

from collections.abc import Container
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import as_text, contents, data_of

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def with_constants(batch: pa.RecordBatch, constants: dict[str, Any]) -> pa.RecordBatch:
    for name, value in constants.items():
        batch = batch.append_column(name, pa.repeat(value, len(batch)))
    return batch


def delimited_rows(batch: pa.RecordBatch, zone: str) -> memoryview:
    """Encodes a batch as tab-separated lines with backslash escapes, which both COPY and LOAD DATA read."""
    fields = []
    for array in batch.columns:
        if pa.types.is_string(array.type):
            data = contents(array)
            for character, escape in _ESCAPES.items():
                if character.encode() in data:
                    array = pc.replace_substring(array, character, escape)
        fields.append(as_text(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array, zone))
    fields[-1] = pc.binary_join_element_wise(fields[-1].fill_null("\\N"), "\n", "")
    return data_of(pc.binary_join_element_wise(*fields, "\t", null_handling="replace", null_replacement="\\N"))


def python_rows(batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
    """Converts a batch to tuples of Python values. A timestamp with a zone becomes UTC without a zone."""
    arrays = [a.cast(pa.timestamp("us")) if pa.types.is_timestamp(a.type) else a for a in batch.columns]
    return list(zip(*(array.to_pylist() for array in arrays), strict=True))


def sqlite_values(batch: pa.RecordBatch, numeric: Container[str]) -> list[Any]:
    """Returns a batch's values as one flat list, row after row, in the few types that SQLite has."""
    values: list[Any] = [None] * (len(batch) * batch.num_columns)
    for at, (name, array) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        if pa.types.is_boolean(array.type):
            array = array.cast(pa.int8())
        elif pa.types.is_decimal(array.type) and name in numeric and array.type.precision <= 15:
            array = array.cast(pa.string()).cast(pa.float64())  # by way of text, the nearest float is certain
        elif not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            array = as_text(array, zone="")
        if array.null_count and not pa.types.is_string(array.type):
            column = array.fill_null(0).to_numpy().astype(object)
            column[np.asarray(array.is_null())] = None
        else:
            column = array.to_numpy(zero_copy_only=False)
        values[at :: batch.num_columns] = column.tolist()
    return values
