"""Sends rows to SQL Server."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from file_etl.arrays import ahead, as_text
from file_etl.errors import BadFile, quoted
from file_etl.warehouse.databases.base import Batches, Database
from file_etl.warehouse.databases.encoding import python_rows, with_constants

_PARAMETER_ROWS = 5000
# ODBC's numbers for SQL_WVARCHAR, SQL_BIGINT, SQL_DOUBLE, SQL_BIT, SQL_DECIMAL
_WVARCHAR, _BIGINT, _DOUBLE, _BIT, _DECIMAL = -9, -5, 8, -7, 3


def insert_rows(database: Database, table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
    """Sends arrays of one-row parameter sets, so the limit of 2,100 parameters counts columns, not rows."""
    cursor: Any = database.connection.connection.cursor()
    cursor.fast_executemany = True
    for batch in ahead(_dates_as_text(with_constants(batch, constants)) for batch in batches):
        names = batch.schema.names
        _check_code_page(database, table, batch)
        statement = (
            f"INSERT INTO {database.name_of(table)} ({', '.join(map(database.quote, names))}) "
            f"VALUES ({', '.join('?' * len(names))})"
        )
        for at in range(0, len(batch), _PARAMETER_ROWS):
            part = batch.slice(at, _PARAMETER_ROWS)
            cursor.setinputsizes([_parameter(array) for array in part.columns])
            cursor.executemany(statement, python_rows(part))
    cursor.close()


def _check_code_page(database: Database, table: sa.Table, batch: pa.RecordBatch) -> None:
    """A varchar column turns a character that its code page lacks into ?, with no error."""
    for name in batch.schema.names:
        held = table.c[name].type
        if not isinstance(held, sa.String) or isinstance(held, sa.Unicode | sa.UnicodeText):
            continue
        foreign = batch[name].filter(pc.invert(pc.string_is_ascii(batch[name]))).unique().to_pylist()
        if letters := "".join(sorted({c for value in foreign for c in value if not c.isascii()}))[:2000]:
            collated = sa.collate(sa.literal(letters, sa.Unicode), held.collation or "DATABASE_DEFAULT")
            kept = database.value(sa.select(sa.cast(sa.cast(collated, sa.VARCHAR(8000)), mssql.NVARCHAR(4000))))
            if lost := "".join(c for c in letters if c not in kept):
                raise BadFile(f"the column {name} cannot hold {quoted(lost)}. Alter it to nvarchar.")


def _dates_as_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """ISO 8601 text with a T is read alike under every language, and by all of SQL Server's date types."""

    def text(array: pa.Array) -> pa.Array:
        # The old datetime type takes no more than three digits after the point, even zeros.
        return pc.replace_substring_regex(pc.replace_substring(as_text(array), " ", "T"), r"(\.\d{3})000", r"\1")

    return pa.record_batch([text(a) if pa.types.is_temporal(a.type) else a for a in batch.columns], batch.schema.names)


def _parameter(array: pa.Array) -> tuple[int, int, int]:
    if pa.types.is_decimal(array.type):
        return _DECIMAL, array.type.precision, array.type.scale
    if pa.types.is_string(array.type):
        longest = pc.max(pc.binary_length(array)).as_py() or 1
        return _WVARCHAR, longest if longest <= 4000 else 0, 0  # 0 is nvarchar(max)
    return {pa.int64(): _BIGINT, pa.float64(): _DOUBLE, pa.bool_(): _BIT}[array.type], 0, 0
