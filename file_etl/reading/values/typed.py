"""Converts typed Arrow values, from Parquet or a transform, to text, which is then checked like any other text."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from file_etl.arrays import as_text
from file_etl.errors import BadFile


def _json(values: list[object]) -> pa.Array:
    return pa.array(
        [None if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in values], pa.string()
    )


def any_as_text(array: pa.Array, name: str, point: str = ".") -> pa.Array:
    """Converts an Arrow array to text. Nested values become JSON. `name` is the column's, for error messages."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_nested(array.type):
        try:
            return _json(array.to_pylist(maps_as_pydicts="strict"))
        except (KeyError, TypeError):  # a map that no JSON object can be stays a list of pairs
            return _json(array.to_pylist())
    if isinstance(array.type, pa.BaseExtensionType) or pa.types.is_duration(array.type):
        return pa.array([None if value is None else str(value) for value in array.to_pylist()], pa.string())
    try:
        written = as_text(array)
    except pa.ArrowException:
        raise BadFile(f"the column {name} holds {array.type}, which is not text, a number or a date.") from None
    is_number = pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)
    return pc.replace_substring(written, ".", point) if is_number and point != "." else written
