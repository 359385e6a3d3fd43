"""What the formats share about values."""

import re
from collections import Counter
from collections.abc import Iterator

from file_etl.db.extractor import QueryResult
from file_etl.errors import Refused, quoted

NUMBERS = ("integer", "decimal", "float")
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")  # as JSON has it


class Unwritable(Refused):
    """The format cannot hold the query's result as it is. The message names the place, but never a value."""

    @classmethod
    def at(cls, row: int, column: str, problem: str) -> "Unwritable":
        return cls(f"row {row:,}, column {quoted(column)}: {problem}")


def refuse_repeated_names(result: QueryResult) -> None:
    for name, count in Counter(result.names).items():
        if count > 1:
            raise Unwritable(f"the query has several columns named {quoted(name)}. Name each with AS.")


def rows_of(result: QueryResult) -> Iterator[tuple[str | None, ...]]:
    for batch in result.batches:
        yield from zip(*(column.to_pylist() for column in batch), strict=True)
