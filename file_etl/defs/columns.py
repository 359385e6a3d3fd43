"""A table's columns as Dagster shows them: each with its type, and with where its values come from."""

import re
from collections.abc import Mapping

import dagster as dg

from file_etl.config.column_keys import Column
from file_etl.config.columns import actual_name
from file_etl.config.table_keys import Table
from file_etl.errors import shortened

Columns = dict[str, tuple[str, str]]  # each one's type and description
_LONGEST = 300


def qualified(column: str, table: str, among_others: bool) -> str:
    """Returns a column's name, prefixed with its table if the feed has several tables."""
    return f"{table}.{column}" if among_others else column


def column_schema(tables: dict[str, Columns]) -> dg.TableSchema:
    """Builds one Dagster schema from the columns of all the tables."""
    return dg.TableSchema(
        [
            dg.TableColumn(qualified(column, table, len(tables) > 1), kind, description or None)
            for table, columns in tables.items()
            for column, (kind, description) in columns.items()
        ]
    )


def declared_columns(spec: Table) -> Columns:
    types = {name: own.type or ("" if own.follows_table else "text") for name, own in spec.columns.items() if own.load}
    headers = {name: " or ".join(own.from_) or name for name, own in spec.columns.items() if spec.read.header}
    return described(spec, types, headers)


def described(spec: Table, types: Mapping[str, str], headers: Mapping[str, str]) -> Columns:
    """Returns the columns in `types` with their descriptions. `headers` are those that a file had for them."""
    declared = {actual_name(name, types): column for name, column in spec.columns.items()}
    stamps = {actual_name(name, types): f"The stamp {_code(stamp)}." for name, stamp in spec.stamp.items()}
    return {
        name: (kind, stamps.get(name) or _origin(spec, declared.get(name), headers.get(name)))
        for name, kind in types.items()
    }


def _origin(spec: Table, column: Column | None, header: str | None) -> str:
    if column and (declared := _declared_origin(column)):
        return declared
    origin = f"The file's column {_code(header)}" if header else "From the file"
    return f"{origin}, by way of {_code(spec.transform)}." if spec.transform else f"{origin}."


def _declared_origin(column: Column) -> str | None:
    if column.sql:
        return f"Computed as {_code(column.sql)}."
    if lookup := column.lookup:
        source = _code(f"{lookup.table}.{lookup.column}")
        source = source if lookup.table else f"{_code(lookup.column)} of {_code(lookup.query or '')}"
        match = _code(" and ".join(f"{theirs} = {ours}" for theirs, ours in column.match.items()))
        return f"Looked up: {source}, where {match}" + (f", as of {_code(column.as_of)}." if column.as_of else ".")
    if column.at:
        return f"The file's bytes {column.at}."
    if column.from_line:
        return f"From the line above that starts with {_code(column.from_line)}."
    return None


def _code(text: str) -> str:
    """Returns a user's text as Markdown's inline code, in which no sign has a meaning."""
    text = shortened(" ".join(text.split()), _LONGEST)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
