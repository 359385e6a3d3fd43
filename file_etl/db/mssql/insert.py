"""Sends rows to SQL Server."""

import contextlib
import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from file_etl.arrays import as_text, prefetched
from file_etl.db.connection import Database
from file_etl.db.encoding import with_constants
from file_etl.db.statements import Batches
from file_etl.errors import BadFile, quoted

if TYPE_CHECKING:
    from file_etl.db.mssql.loader import SqlServerLoader

_ROWS_A_STATEMENT = 5000
_WHOLE_TEXT = -9, 0, 0  # in ODBC's numbers, nvarchar(max)


def insert_rows(loader: "SqlServerLoader", table: sa.Table, batches: Batches, constants: dict[str, Any]) -> None:
    """Inserts the batches, sending the rows of each statement as one JSON text.

    pyodbc has the server describe every parameter of an array of rows. That fails for a temporary table, and pyodbc
    says nothing of the failure, though the server has rolled the transaction back.
    """
    database = loader.database
    with contextlib.closing(database.connection.connection.cursor()) as cursor:
        for batch in prefetched(with_constants(batch, constants) for batch in batches):
            _check_code_page(database, table, batch)
            statement = _statement(database, table, batch.schema)
            with loader.writing(table, batch.schema.names):
                for at in range(0, len(batch), _ROWS_A_STATEMENT):
                    cursor.setinputsizes([_WHOLE_TEXT])
                    cursor.execute(statement, [_as_json(batch.slice(at, _ROWS_A_STATEMENT))])


def _statement(database: Database, table: sa.Table, schema: pa.Schema) -> str:
    """Returns the INSERT that reads rows from JSON. Its ORDER BY makes an identity number the rows in their order."""
    fields = ", ".join(f"c{at} {_carried_as(kind)} '$[{at}]'" for at, kind in enumerate(schema.types, 1))
    return (
        f"INSERT INTO {database.dialect.name_of(table)} {database.dialect.column_list(schema.names)} "
        f"SELECT {', '.join(f'c{at}' for at in range(1, len(schema) + 1))} "
        f"FROM OPENJSON(?) WITH (c0 int '$[0]', {fields}) ORDER BY c0"
    )


def _carried_as(kind: pa.DataType) -> str:
    """Returns a field's type for OPENJSON. Text is nvarchar(max): OPENJSON would silently cut what INSERT refuses."""
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision}, {kind.scale})"
    return {pa.int64(): "bigint", pa.float64(): "float", pa.bool_(): "bit"}.get(kind, "nvarchar(max)")


def _as_json(batch: pa.RecordBatch) -> str:
    columns = [_values(array) for array in batch.columns]
    return json.dumps(list(zip(range(len(batch)), *columns, strict=True)), ensure_ascii=False, separators=(",", ":"))


def _values(array: pa.Array) -> list[Any]:
    if pa.types.is_decimal(array.type):  # as text, which keeps every digit; and never with an exponent
        return [None if value is None else f"{value:f}" for value in array.to_pylist()]
    if pa.types.is_temporal(array.type):
        # ISO 8601 with a T is read alike under every language. The old datetime takes only three places, even zeros.
        array = pc.replace_substring_regex(pc.replace_substring(as_text(array), " ", "T"), r"(\.\d{3})000", r"\1")
    return array.to_pylist()


def _check_code_page(database: Database, table: sa.Table, batch: pa.RecordBatch) -> None:
    """Raises BadFile if a varchar column's code page lacks a character. The server would silently store a ?."""
    for name in batch.schema.names:
        if not (code_page := database.dialect.column_type(table.c[name].type).code_page):
            continue
        foreign = batch[name].filter(pc.invert(pc.string_is_ascii(batch[name]))).unique().to_pylist()
        if letters := "".join(sorted({c for value in foreign for c in value if not c.isascii()}))[:2000]:
            collated = sa.collate(sa.literal(letters, sa.Unicode), code_page)
            kept = database.value(sa.select(sa.cast(sa.cast(collated, sa.VARCHAR(8000)), mssql.NVARCHAR(4000))))
            if lost := "".join(c for c in letters if c not in kept):
                raise BadFile(f"the column {name} cannot hold {quoted(lost)}. Alter it to nvarchar.")
