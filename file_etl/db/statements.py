"""Types and small parts of statements that all databases share."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import sqlalchemy as sa

if TYPE_CHECKING:
    import pyarrow as pa


T = TypeVar("T")
Right = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER"]
IS_LEDGER = "file_etl ledger"  # in the info of a table of the ledger


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Yields the items in lists of at most `size`. The default stays well below SQL Server's 2,100 parameters."""
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


class Change(NamedTuple):
    """A statement that readies a table. A load runs it, or else `ddl` prints it for an owner to run."""

    right: Right  # that it takes
    table: sa.Table
    statement: str  # as the driver is given it


Batches = Iterable["pa.RecordBatch"]
Condition = sa.ColumnElement[bool]
IS_OURS = "file_etl"  # in the info of an undo table or a temporary one


def or_abort(statement: Any) -> Any:
    """Adds OR ABORT for SQLite, to overrule a table's ON CONFLICT IGNORE or REPLACE, which would drop rows."""
    return statement.prefix_with("OR ABORT", dialect="sqlite")


def unique_keys(table: sa.Table) -> list[list[str]]:
    """Returns the columns of the table's primary key, and of each unique constraint."""
    constraints = [c for c in table.constraints if isinstance(c, sa.PrimaryKeyConstraint | sa.UniqueConstraint)]
    return [constraint.columns.keys() for constraint in constraints if len(constraint.columns)]


def left_empty(table: sa.Table, filled: Container[str]) -> list[str]:
    """Returns the columns that are not in `filled`, for an undo table or a temporary table only.

    MariaDB needs an explicit NULL for a column that was copied from a NOT NULL column.
    """
    return [column.name for column in table.c if column.name not in filled] if table.info.get(IS_OURS) else []


def table_of(column: Any) -> sa.FromClause | None:
    """Returns the table that a column, or a label of a column, belongs to."""
    return getattr(column.element if isinstance(column, sa.Label) else column, "table", None)


def no_rows(columns: Sequence[sa.Column[Any]]) -> sa.Select[Any]:
    """Selects the columns and no row. The outer join makes every column nullable and no column an identity."""
    source: sa.FromClause = sa.select(sa.literal_column("1").label("one")).subquery("one")
    never = sa.text("1 = 0")
    for table in dict.fromkeys(table for table in map(table_of, columns) if table is not None):
        source = source.outerjoin(table, never)
    values = [sa.cast(sa.null(), c.type).label(c.name) if table_of(c) is None else c for c in columns]
    return sa.select(*values).select_from(source).where(never)
