"""Parquet. Its values go through text like those of any other format, so the same checks apply."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from file_etl.errors import BadFile
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import BATCH_ROWS, BLOCK_BYTES, Raw, Source, check_width
from file_etl.reading.values.typed import any_as_text
from file_etl.storage.store import File


def read(file: File, context: ReadContext) -> Source:
    try:
        parquet = pyarrow.parquet.ParquetFile(
            file, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True
        )
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None
    # pandas stores its row numbers under such a name.
    fields = [
        f for f in parquet.schema_arrow if not (f.name.startswith("__index_level_") and pa.types.is_integer(f.type))
    ]
    names = [field.name for field in fields]
    context.hints.strings = {
        at for at, f in enumerate(fields) if pa.types.is_string(f.type) or pa.types.is_large_string(f.type)
    }
    context.hints.numbers = {at for at, field in enumerate(fields) if pa.types.is_integer(field.type)}
    context.hints.floats = {at for at, field in enumerate(fields) if pa.types.is_floating(field.type)}
    check_width(len(names))
    return Source(names, _batches(parquet, names, context.spec.read.decimal), may_have_footer=False, typed=True)


def _batches(parquet: pyarrow.parquet.ParquetFile, names: list[str], point: str) -> Iterator[Raw]:
    line = 1
    try:
        for batch in parquet.iter_batches(max(min(BATCH_ROWS, 1_000_000 // max(len(names), 1)), 1), use_threads=False):
            named = zip(batch.schema.names, batch.columns, strict=True)
            yield Raw(
                [any_as_text(array, name, point) for name, array in named if name in names],
                np.arange(line, line + len(batch)),
            )
            line += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> Exception:
    """Returns BadFile for a damaged file, or the error itself for an I/O error.

    Arrow reports damage as an OSError too, but without an error number.
    """
    return (
        error
        if getattr(error, "errno", None)
        else BadFile(f"it cannot be read as Parquet, and may be cut off: {error}")
    )
