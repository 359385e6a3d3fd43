"""The keys that say how one column is read or computed, and the rules that their values must keep."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, model_validator

from file_etl.config import sql_text
from file_etl.config.columns import KINDS, ColumnType, folded
from file_etl.config.values import (
    Expression,
    Keys,
    Period,
    Sql,
    Texts,
    checked_by,
    written_as,
)
from file_etl.config.variables import as_written

NOW = "now"  # as_of, in place of a column


class Lookup(Keys):
    """Users write one that has a table as `table.column`."""

    derived = ("table",)

    table: str | None = None
    query: Sql | None = None
    column: str

    @property
    def tables(self) -> list[str]:
        return [self.table] if self.table else sql_text.tables_in(self.query or "")

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.table or self.query):
            raise ValueError("write it like towns.id, or with both query and column")
        return self


def _lookup(value: object) -> object:
    if isinstance(value, str):
        table, _, column = value.rpartition(".")
        return {"table": table, "column": column}
    if isinstance(value, dict) and isinstance(value.get("query"), str):
        return value | {"query": as_written(value["query"]).rstrip("; \n")}
    return value


TypeText = Annotated[
    str, checked_by(ColumnType.parse), Field(examples=[kind.replace("decimal", "decimal(15,2)") for kind in KINDS])
]


class Column(Keys):
    type: TypeText | None = None
    from_: Texts = Field([], alias="from")
    from_line: Expression | None = None
    format: str | None = None
    first_year: Annotated[int, Field(ge=1000, le=9900)] | None = None
    at: Annotated[str, Field(pattern=r"^[1-9]\d{0,6}(\s*-\s*([1-9]\d{0,6})?)?$")] | None = None
    stored: Literal["zoned", "leading", "packed", "binary", "unsigned"] | None = None
    depends_on: dict[str, PositiveInt] = Field(default={})  # columns that count, and how much each must be at least
    load: bool = True
    required: bool = False
    sql: Sql | None = None
    lookup: Annotated[Lookup, written_as(str | Lookup, _lookup)] | None = None
    match: dict[str, str] = Field(default={})  # the reference's columns, and the file's
    else_: str | None = Field(None, alias="else")
    as_of: str | None = None
    valid: Period | None = None  # of a reference that no history feed fills
    infer: bool | dict[str, str | None] = False  # or the values of a placeholder

    @cached_property
    def declared(self) -> ColumnType:
        return ColumnType.parse(self.type or "text")

    @property
    def is_computed(self) -> bool:
        return bool(self.sql or self.lookup)

    @property
    def follows_table(self) -> bool:
        """Whether the column takes its type from the database table, as the config declares none."""
        return self.type is None and (self.is_computed or self.required)

    @property
    def date_column(self) -> str | None:
        """The column that `as_of` names, or None if it is `now` or absent."""
        return None if self.as_of == NOW else self.as_of

    @property
    def infers(self) -> bool:
        return self.infer is not False

    @property
    def asked(self) -> list[str]:
        """The columns whose values a lookup asks for: those of `match`, and that of `as_of`."""
        return [*self.match.values(), *filter(None, [self.date_column])]

    def inputs(self, names: Iterable[str]) -> list[str]:
        """Returns the `names` that this column's `sql` or lookup is computed from."""
        if self.sql:
            return sql_text.mentioned(self.sql, names)
        return [name for name in names if folded(name) in map(folded, self.asked)]

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.sql and self.lookup:
            raise ValueError("a column has sql or lookup, not both")
        if self.is_computed and (self.at or self.from_ or self.from_line or self.format or self.first_year):
            raise ValueError("to compute it from a field of the file, declare that as another column, with load: false")
        if self.lookup and not self.match:
            raise ValueError("lookup needs match: the reference's columns and the file's, such as {name: town}")
        if not self.lookup and (self.match or self.else_ is not None):
            raise ValueError("match and else are for lookup")
        if not self.lookup and (self.as_of or self.valid or self.infers):
            raise ValueError("as_of, valid and infer are for lookup")
        if self.valid and not self.as_of:
            raise ValueError("valid needs as_of: a column with a date or a time, or now")
        if self.lookup and self.lookup.query and self.infers:
            raise ValueError("infer needs a table to write to. Write the lookup like products.id")
        if self.lookup and self.lookup.query and self.as_of and not self.valid:
            raise ValueError("as_of in a query needs valid, the names of its period's two columns")
        return self

    @property
    def span(self) -> tuple[int, int]:
        """The start and end of `at`, as slice bounds. If the column `is_ragged`, they cover only its first byte."""
        ends = [int(end) for end in (self.at or "").split("-") if end.strip()]
        return ends[0] - 1, ends[-1]

    @property
    def is_ragged(self) -> bool:
        """Whether the column runs to the end of its line, as with `at: 30-`."""
        return (self.at or "").rstrip().endswith("-")

    @property
    def place(self) -> slice:
        """The slice of a fixed-width record that holds the column."""
        return slice(self.span[0], None if self.is_ragged else self.span[1])

    @model_validator(mode="after")
    def _positions_fit(self) -> Self:
        if self.at and self.span[0] >= self.span[1]:
            raise ValueError("at must run from the first position to the last, such as 30-39")
        if self.stored and (not self.at or self.is_ragged or self.declared.kind not in ("integer", "decimal", "date")):
            raise ValueError("stored needs at with both its ends, and the type integer, decimal or date")
        if self.stored in ("binary", "unsigned") and self.span[1] - self.span[0] > 8:
            raise ValueError("a binary number has at most 8 bytes")
        if self.from_line and (self.at or self.from_ or re.compile(self.from_line).groups != 1):
            raise ValueError("from_line needs one group in (brackets), and goes with neither at nor from")
        return self

    @model_validator(mode="after")
    def _format_works(self) -> Self:
        if self.first_year and self.declared.kind not in ("date", "timestamp", "timestamptz"):
            raise ValueError("first_year needs the type date, timestamp or timestamptz")
        if not self.format:
            return self
        if self.declared.kind not in ("date", "time", "timestamp", "timestamptz"):
            raise ValueError("format is for dates and times")
        if "%p" in self.format and "%I" not in self.format:
            raise ValueError("with %p, write the hour as %I")
        sample = datetime(2001, 2, 3, tzinfo=ZoneInfo("UTC"))
        try:
            parsed = datetime.strptime(sample.strftime(self.format), self.format)
        except (ValueError, re.error):
            parsed = None
        if "%" not in self.format or not parsed or (self.declared.kind != "time" and parsed.year != sample.year):
            raise ValueError("format takes strptime codes, and for a date a year among them, such as %d/%m/%Y")
        return self


def column_from_type(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value
