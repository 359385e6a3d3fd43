"""Writes a query's rows as a file. It knows neither the warehouse nor the ledger."""

import pkgutil
from collections.abc import Callable

from file_etl.config.export_keys import Export
from file_etl.db.extractor import QueryResult
from file_etl.storage.store import File


def write_rows(export: Export, result: QueryResult, target: File) -> int:
    """Writes the rows in the export's format, and returns their number. Raises Unwritable."""
    write: Callable[[Export, QueryResult, File], int] = pkgutil.resolve_name(f"{__name__}.{export.format}:write")
    return write(export, result, target)
