"""Parquet, with the types of the query's columns."""

from collections.abc import Iterator
from datetime import time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from file_etl.arrays import arrow_type
from file_etl.config.columns import ColumnType
from file_etl.config.export_keys import Export
from file_etl.db.extractor import QueryResult
from file_etl.storage.store import File
from file_etl.writing.values import Unwritable, refuse_repeated_names

_UNBOUNDED = pa.decimal128(38, 18)  # for a decimal that has no declared size, as a sum may not
_GROUP_BYTES = 32 << 20


def write(export: Export, result: QueryResult, target: File) -> int:
    refuse_repeated_names(result)
    schema = pa.schema(zip(result.names, map(_type_of, result.types), strict=True))
    count, group = 0, []
    with pq.ParquetWriter(target, schema) as writer:
        for batch in result.batches:
            columns = [_typed(texts, field, count) for texts, field in zip(batch, schema, strict=True)]
            group.append(pa.record_batch(columns, schema))
            count += len(batch[0])
            if sum(own.nbytes for own in group) > _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group.clear()
        writer.write_table(pa.Table.from_batches(group, schema))
    return count


def _type_of(column: ColumnType) -> pa.DataType:
    if column.kind != "decimal":
        return arrow_type(column)
    if not column.size:
        return _UNBOUNDED
    size, scale = min(column.size, 76), min(column.scale or 0, 76)
    return (pa.decimal128 if size <= 38 else pa.decimal256)(max(size, scale), scale)


def _typed(texts: pa.Array, field: pa.Field, rows_before: int) -> pa.Array:
    try:
        return _cast(texts, field.type)
    except (ValueError, ArithmeticError):
        problem = f"the value does not fit Parquet's {field.type}. Cast or round it in the query."
        raise Unwritable.at(rows_before + next(_misfits(texts, field.type)), field.name, problem) from None


def _cast(texts: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Converts exactly, or raises. Arrow's own cast lets too long a decimal wrap round, and reads no time of day."""
    if pa.types.is_decimal(wanted):
        return pa.array([text and _finite(text) for text in texts.to_pylist()], wanted)
    if pa.types.is_time(wanted):
        return pa.array([text and _time(text) for text in texts.to_pylist()], wanted)
    return texts.cast(wanted)


def _finite(text: str) -> Decimal:
    if not (number := Decimal(text)).is_finite():
        raise ValueError
    return number


def _time(text: str) -> time:
    if len(text.partition(".")[2]) > 6:
        raise ValueError
    return time.fromisoformat(text)


def _misfits(texts: pa.Array, wanted: pa.DataType) -> Iterator[int]:
    for at in range(len(texts)):
        try:
            _cast(texts[at : at + 1], wanted)
        except (ValueError, ArithmeticError):
            yield at + 1
