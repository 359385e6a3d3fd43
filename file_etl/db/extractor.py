"""How a query's rows get out of a database: from one snapshot, a batch at a time, and each value as exact text.

That text is the same for every database. Dates and times are ISO 8601, with no trailing zeros. A decimal has the
digits of its scale, a boolean is true or false, and bytes are hexadecimal.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from file_etl.config.columns import ColumnType

if TYPE_CHECKING:
    import pyarrow as pa

    from file_etl.db.connection import Database

TextBatch = list["pa.Array"]  # of strings, one for each column
Rows = Sequence[Sequence[Any]]  # as a driver gives them
_FIRST_ROWS, _MOST_ROWS, BATCH_BYTES = 100, 20_000, 4 << 20
_BOOLEANS = {"1": "true", "0": "false"}


@dataclass
class QueryResult:
    """A query's columns, and its rows. These can be read once, in either form."""

    names: list[str]
    types: list[ColumnType]
    batches: Iterator[TextBatch]
    # Where the server writes CSV itself: given a one-byte delimiter, it yields whole UTF-8 lines, and their number.
    csv: Callable[[str], Iterator[tuple[bytes, int]]] | None = None


class Extractor(ABC):
    """Reads users' queries on a read-only connection that is used for nothing else."""

    writing_words: tuple[str, ...] = ("INTO",)  # with which a query could write, whatever its transaction allows

    def __init__(self, database: "Database") -> None:
        self.database = database

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Runs the block in a transaction that sees no later commit, and cannot write."""
        self.database.connection.commit()
        self._prepare_session()
        self.database.connection.commit()
        with self.database.transaction():
            yield

    @abstractmethod
    def _prepare_session(self) -> None: ...

    @abstractmethod
    def query(self, sql: str) -> contextlib.AbstractContextManager[QueryResult]:
        """Runs a query. Call it within `snapshot`."""

    @abstractmethod
    def check(self, sql: str) -> None:
        """Has the database check a query without running it. Call it within `snapshot`."""


def fetched(
    fetch: Callable[[int], Rows], to_text: Sequence[Callable[[Any], str]], first: Rows = ()
) -> Iterator[TextBatch]:
    """Yields the rows in `first` and then those that `fetch` gives, in batches of about the same number of bytes."""
    import pyarrow as pa

    rows = first or fetch(_FIRST_ROWS)
    while rows:
        columns = zip(zip(*rows, strict=True), to_text, strict=True)
        batch = [pa.array([None if v is None else text(v) for v in values], pa.string()) for values, text in columns]
        yield batch
        size = max(sum(array.nbytes for array in batch), 1)
        rows = fetch(min(max(len(rows) * BATCH_BYTES // size, 1), 2 * len(rows), _MOST_ROWS))


def text_of(column: ColumnType) -> Callable[[Any], str]:
    """Returns the function that gives the text of a value that a driver returns for this type of column."""
    if column.kind == "boolean":
        return lambda value: _BOOLEANS.get(text := _plain(value), text)
    if column.kind in ("timestamp", "time"):
        return lambda value: _without_zeros(_plain(value))
    return _plain


def _plain(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return f"{value:f}" if isinstance(value, Decimal) else str(int(value) if isinstance(value, bool) else value)


def _without_zeros(time: str) -> str:
    whole, point, fraction = time.rpartition(".")
    if not (point and fraction.isdecimal() and whole[-3:-2] == ":"):
        return time
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
