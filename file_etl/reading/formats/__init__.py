"""One module a format. Each has `read(file, job)`, which gives the headers and the batches of text."""

import importlib
from collections.abc import Callable

from file_etl.config.keys import Table
from file_etl.config.templates import split_name
from file_etl.reading.raw import Job, Source
from file_etl.storage.store import File

# Each format's module, and the extensions that imply it. Any other extension is delimited.
FORMATS = {
    "delimited": (),
    "fixed": (),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
}


def format_of(name: str, spec: Table) -> str:
    if spec.is_fixed:
        return "fixed"
    extension = split_name(name)[1].lower()
    by_name = next((name for name, extensions in FORMATS.items() if extension in extensions), "delimited")
    return spec.read.format or by_name


def reader_of(name: str, spec: Table) -> Callable[[File, Job], Source]:
    return importlib.import_module(f"{__name__}.{format_of(name, spec)}").read
