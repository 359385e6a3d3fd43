"""JSON Lines: an object for each row. A number keeps its digits, which Python's own encoder cannot do."""

import json
from collections.abc import Callable

from file_etl.config.columns import ColumnType
from file_etl.config.export_keys import Export
from file_etl.db.extractor import QueryResult
from file_etl.storage.store import File
from file_etl.writing.values import NUMBER, NUMBERS, refuse_repeated_names

_string = json.JSONEncoder(ensure_ascii=False).encode


def write(export: Export, result: QueryResult, target: File) -> int:
    refuse_repeated_names(result)
    count = 0
    for batch in result.batches:
        members = [
            [f"{key}:{'null' if text is None else encoded(text)}" for text in column.to_pylist()]
            for key, encoded, column in zip(map(_string, result.names), map(_encoder, result.types), batch, strict=True)
        ]
        lines = (f"{{{','.join(row)}}}{export.write.line_end}" for row in zip(*members, strict=True))
        target.write("".join(lines).encode())
        count += len(batch[0])
    return count


def _encoder(column: ColumnType) -> Callable[[str], str]:
    """Returns the encoder for a column's texts. A value that JSON has no form for, such as NaN, is a string."""
    if column.kind in (*NUMBERS, "boolean"):
        return lambda text: text if text in ("true", "false") or NUMBER.fullmatch(text) else _string(text)
    if column.kind.startswith("timestamp"):
        return lambda text: _string(text.replace(" ", "T", 1))
    return _string
