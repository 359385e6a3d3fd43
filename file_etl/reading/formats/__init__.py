"""One module for each format. Each has `read(file, context)`, which returns the headers and the batches of text."""

import importlib

from file_etl.config.table_keys import Table
from file_etl.config.templates import split_name
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import content
from file_etl.reading.raw import Source
from file_etl.storage.store import File

# Each format's module, and the extensions that imply it. Any other extension is delimited.
FORMATS = {
    "delimited": (),
    "aligned": (),
    "fixed": (),
    "dbase": (".dbf",),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "html": (".html", ".htm"),
    "json": (".json",),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "xml": (".xml",),
}


def format_of(file: File, name: str, spec: Table) -> str:
    """Returns a file's format, by the config or else the extension. The content decides only for .xls and .json."""
    if spec.is_fixed:
        return "fixed"
    if spec.read.format:
        return spec.read.format
    extension, encoding = split_name(name)[1].lower(), spec.read.encoding
    if extension == ".xls":
        return content.format_of(file, encoding) or "delimited"
    if extension == ".json" and spec.read.records is None and content.is_json_lines(file, spec.read):
        return "jsonl"
    return next((name for name, extensions in FORMATS.items() if extension in extensions), "delimited")


def read(file: File, name: str, context: ReadContext) -> Source:
    kind = context.recorded.format if context.recorded else format_of(file, name, context.spec)
    context.found(format=kind)
    file.seek(0)
    return importlib.import_module(f"{__name__}.{kind}").read(file, context)
