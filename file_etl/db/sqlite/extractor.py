"""Reads a query's rows from SQLite, in which any column may hold any kind of value."""

import contextlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from file_etl.config.columns import ColumnType
from file_etl.db.extractor import Extractor, QueryResult, Rows, fetched, text_of
from file_etl.db.sqlite.expressions import EXACT_DIGITS

if TYPE_CHECKING:
    from file_etl.db.sqlite.connection import Sqlite

_SAMPLE_ROWS = 1000


class SqliteExtractor(Extractor):
    database: "Sqlite"

    def _prepare_session(self) -> None:
        """Does nothing: a transaction is a snapshot, and only `query` runs the user's SQL."""

    def check(self, sql: str) -> None:
        self._declared_types(sql)

    def _declared_types(self, sql: str) -> list[ColumnType]:
        database = self.database
        database.driver.execute(f"CREATE TEMPORARY VIEW file_etl_exported AS {sql}")
        database.driver.execute("SELECT * FROM file_etl_exported LIMIT 0")
        types = database.catalog.types_of("file_etl_exported").values()
        database.run("DROP VIEW file_etl_exported")
        return [database.dialect.column_type(held) for held in types]

    @contextlib.contextmanager
    def query(self, sql: str) -> Iterator[QueryResult]:
        declared = self._declared_types(sql)
        self.database.run("PRAGMA query_only = ON")
        with contextlib.closing(self.database.driver.execute(sql)) as cursor:
            first = cursor.fetchmany(_SAMPLE_ROWS) if any(own.kind == "other" for own in declared) else []
            types = [_of_values(first, at) if own.kind == "other" else own for at, own in enumerate(declared)]
            to_text = [_text_of(own) for own in declared]
            yield QueryResult([own[0] for own in cursor.description], types, fetched(cursor.fetchmany, to_text, first))


def _of_values(rows: Rows, at: int) -> ColumnType:
    """Returns the type of a computed column, which has no declared one, by its first values."""
    kinds = {type(row[at]) for row in rows} - {type(None)}
    if not kinds or not kinds <= {int, float}:
        return ColumnType("text")
    return ColumnType("integer" if kinds == {int} else "decimal")


def _text_of(declared: ColumnType) -> Callable[[Any], str]:
    """SQLite keeps a decimal as a float, and computes with that. As in its own output, 15 digits of those count."""
    plain = text_of(declared)

    def decimal(value: Any) -> str:
        if not isinstance(value, int | float):
            return plain(value)
        number = Decimal(value if isinstance(value, int) else f"{value:.{EXACT_DIGITS}g}")
        whole, _, fraction = f"{number:f}".partition(".")
        fraction = fraction.ljust(declared.scale or 0, "0") if number.is_finite() else ""
        return f"{whole}.{fraction}" if fraction else whole

    return decimal if declared.kind in ("decimal", "other") else plain
