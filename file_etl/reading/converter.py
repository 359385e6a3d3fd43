"""Converts a file's batches of text to their columns' types, and finds the rows that have a bad value."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.columns import ColumnType
from file_etl.errors import private, quoted
from file_etl.reading.raw import Raw, Reject
from file_etl.reading.values.convert import ValueFormat, convert
from file_etl.reading.values.currencies import Currencies
from file_etl.reading.values.repeated_hour import RepeatedHour

Plan = dict[str, tuple[ColumnType, ValueFormat]]


@dataclass
class Typed:
    """A batch whose good rows have been converted to their columns' types."""

    columns: dict[str, pa.Array]
    lines: np.ndarray
    bad: list[Reject]  # for their values
    raw: Raw  # the records that it was made from, and those that could not be split


class Converter:
    """Converts the batches of one file, in order, as some values depend on those above them."""

    def __init__(self, plan: Plan, remedies: dict[str, str] | None = None) -> None:
        """`remedies` has advice for the columns in which a document has a list in place of one value."""
        self.plan = plan
        self.remedies = remedies or {}
        self.currencies = Currencies()
        self.repeated_hours = {
            name: RepeatedHour(column, spelling)
            for name, (column, spelling) in plan.items()
            if column.kind == "timestamptz" and spelling.repeated_hour == "in_order"
        }

    def converted(self, texts: dict[str, pa.Array], raw: Raw) -> Typed:
        """Converts a batch. A bad row is rejected once, for its first value that does not fit."""
        columns, bad = {}, {}
        for name, text in texts.items():
            columns[name], problems = self._column(name, text)
            for row, problem in problems.items():
                if row not in bad:
                    value = text[row].as_py()
                    problem = f"{quoted(private(value.strip(' ')))} {problem}{self._remedy(name, value)}"
                    bad[row] = Reject(int(raw.lines[row]), name, value, problem)
        if not bad:
            return Typed(columns, raw.lines, [], raw)
        good = ~np.isin(np.arange(len(raw.lines)), list(bad))
        kept = {name: pc.filter(column, good) for name, column in columns.items()}
        return Typed(kept, raw.lines[good], list(bad.values()), raw)

    def _column(self, name: str, text: pa.Array) -> tuple[pa.Array, dict[int, str]]:
        typed, problems = convert(text, *self.plan[name])
        if name in self.repeated_hours:
            return self.repeated_hours[name].resolved(text, typed, problems)
        if self.plan[name][0].kind in ("integer", "decimal", "float"):
            return typed, self.currencies.problems(name, text) | problems
        return typed, problems

    def _remedy(self, name: str, value: str) -> str:
        return f" {self.remedies[name]}" if name in self.remedies and value.startswith("[") else ""
