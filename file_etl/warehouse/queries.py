"""Small parts of statements that the modes and the load's SQL share."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.db.connection import Database
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition, left_empty, table_of
from file_etl.errors import private, quoted

Assignments = dict[str, Any]  # for each column, a plain value or an SQL expression


def insert_from(database: Database, table: sa.Table, values: Assignments, rows: sa.Select[Any]) -> int:
    """Inserts these values, by the names of their columns, for each row of a query that selects nothing yet."""
    values = values | dict.fromkeys(left_empty(table, values), sa.null())
    query = rows.add_columns(*(value.label(f"value_{n}") for n, value in enumerate(values.values())))
    return database.loader.insert_from(table, list(values), query)


def file_of(rows: sa.FromClause) -> sa.ColumnElement[int]:
    """Returns a row's file id as an expression that is 0 for a starting row.

    No index covers the expression, so the query planner searches by key, and does not scan all rows of a file.
    """
    return sa.func.coalesce(rows.c._file_id, number(0))


def case_of(*branches: tuple[Condition, Value], otherwise: Value | None = None) -> Value:
    """Returns a CASE whose conditions may be constants. Within a CASE, SQLAlchemy writes those as a bare 1 or 0."""
    return sa.case(*((sa.and_(condition), value) for condition, value in branches), else_=otherwise)


def columns_of(rows: sa.FromClause, names: Sequence[str]) -> Assignments:
    return {name: rows.c[name] for name in names}


def same_value(left: sa.FromClause, right: sa.FromClause, name: str) -> Condition:
    return left.c[name].is_not_distinct_from(right.c[name])


def like(model: Value, name: str) -> Any:
    """Returns a column for a temporary table, with the type of `model` and a new name."""
    return sa.Column(name, model.type) if table_of(model) is None else model.label(name)


def grouping(database: Database, columns: Sequence[Value]) -> list[Value]:
    """Returns the GROUP BY expressions that give one row for each exact value of the columns."""
    return list(dict.fromkeys([*columns, *map(database.dialect.exact, columns)]))


def untyped(columns: Iterable[Value]) -> list[Value]:
    """Strips the columns' types, so that values are fetched as the driver gives them, whatever someone has stored."""
    return [sa.type_coerce(column, sa.types.NullType) for column in columns]


def described(names: Iterable[str], values: Iterable[object]) -> str:
    """Formats column names and values for a message, as in: store "A", day empty."""
    pairs = zip(names, values, strict=True)
    return ", ".join(f"{name} {'empty' if value is None else quoted(private(value))}" for name, value in pairs)
