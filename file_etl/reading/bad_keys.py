"""The keys of a file's bad rows. Under `full` they count as present, so that a bad row deletes no good one."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.errors import BadFile
from file_etl.reading.raw import BATCH_ROWS
from file_etl.reading.rejects import QuarantinedRow
from file_etl.reading.rows import Rows
from file_etl.reading.values.convert import convert


def unknown_key(reason: str) -> BadFile:
    """Returns the error for a bad row whose key cannot be read."""
    return BadFile(f"{reason} Its key is not certain, so under full it might delete a good row.", [reason])


def keys_of_bad_rows(rows: Rows) -> Iterator[pa.RecordBatch]:
    """Yields the key columns and `_line` of the bad rows. Raises BadFile if a key cannot be read for certain."""
    rejects = iter(rows.rejects)
    while some := list(itertools.islice(rejects, BATCH_ROWS)):
        columns = {name: _values(rows, name, some) for name in rows.binding.key}
        for at, bad in enumerate(some):
            if not all(values[at].is_valid for values in columns.values()):
                raise unknown_key(bad.reason)
        yield pa.record_batch({**columns, "_line": pa.array([bad.line for bad in some])})


def _values(rows: Rows, name: str, some: list[QuarantinedRow]) -> pa.Array:
    """Returns one key column's typed values for some bad rows, with NULL where a value is not known."""
    if name in rows.binding.stamps:
        return pa.concat_arrays([rows.stamped(name, bad.member, np.array([bad.line])) for bad in some])
    if rows.function or name in rows.binding.computed:
        return pa.nulls(len(some))
    texts = pa.array([bad.record.get(name) if bad.column_name else None for bad in some], pa.string())
    typed, problems = convert(texts, rows.columns[name], rows.spelling(name))
    return pc.if_else(pa.array([at in problems for at in range(len(some))]), None, typed)
