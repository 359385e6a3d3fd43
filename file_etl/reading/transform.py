"""Calls the user's pandas function on a batch, and keeps each row's line number with it."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from file_etl.config.columns import TEXT, ColumnType
from file_etl.errors import BadFile, ConfigError, raised_at
from file_etl.reading.raw import Raw
from file_etl.reading.values.typed import any_as_text
from file_etl.timeout import is_done_within, started

_INDEX = "_line_index"
_PATIENCE = "FILE_ETL_TRANSFORM_SECONDS"


def timeout_seconds() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or 240)
    except ValueError:
        raise ConfigError(f"{_PATIENCE} must be a number.") from None


def apply(
    function: Callable[[Any], Any], columns: dict[str, pa.Array], lines: np.ndarray
) -> tuple[dict[str, ColumnType], Raw]:
    """Calls the transform on a batch.

    Returns a suggested type for each result column, and the result as text. The text is then checked like a file's. The
    line number is both a column and the index, as selecting columns keeps only the index, and a merge keeps only the
    column.
    """
    import pandas as pd  # here, as it takes half a second to import, and only a transform needs it

    # A product has the digits of both its factors, which may be more than 38.
    columns = {
        n: a.cast(pa.decimal256(a.type.precision, a.type.scale)) if getattr(a.type, "precision", 0) > 18 else a
        for n, a in columns.items()
    }
    frame = pa.table({**columns, "_line": lines}).to_pandas(types_mapper=pd.ArrowDtype)
    frame.index = pd.Index(lines, name=_INDEX)
    call, seconds = started(lambda: function(frame)), timeout_seconds()
    if not is_done_within(seconds, call):
        raise BadFile(
            f"the transform did not return from one batch within {seconds:,g} s. If it is only slow, set "
            f"{_PATIENCE} in the environment."
        )
    try:
        result = call.result()
    except (Exception, SystemExit) as error:
        path = getattr(getattr(function, "__code__", None), "co_filename", "")
        raise BadFile(f"the transform raised {raised_at(error, path)}") from None
    if not isinstance(result, pd.DataFrame) or not result.columns.is_unique:
        raise BadFile("the transform must return a DataFrame whose columns have different names.")
    kept = result.get("_line", result.index if result.index.name == _INDEX else None)
    if kept is None or not kept.isin(lines).all():
        raise BadFile("the transform lost track of its rows' lines. Keep the column _line, or the frame's index.")
    arrays = {}
    for name in result.columns.drop(["_line", _INDEX], errors="ignore"):
        try:
            array = pa.array(result[name], from_pandas=True)
        except (pa.ArrowException, OverflowError):
            raise BadFile(f"the transform's column {name} holds values of several types.") from None
        arrays[str(name)] = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    texts = [any_as_text(array, name) for name, array in arrays.items()]
    return {name: _suggested(array.type) for name, array in arrays.items()}, Raw(texts, kept.to_numpy(np.int64))


def _suggested(kind: pa.DataType) -> ColumnType:
    if pa.types.is_decimal(kind):  # pandas sizes a column of Decimals by the batch at hand, so leave room
        return ColumnType(
            "decimal", next(size for size in (15, 38) if size == 38 or kind.precision <= size), min(kind.scale, 18)
        )
    if pa.types.is_timestamp(kind):
        return ColumnType("timestamptz" if kind.tz else "timestamp")
    tests = {
        "integer": pa.types.is_integer,
        "float": pa.types.is_floating,
        "boolean": pa.types.is_boolean,
        "date": pa.types.is_date,
        "time": pa.types.is_time,
    }
    return next((ColumnType(name) for name, test in tests.items() if test(kind)), TEXT)
