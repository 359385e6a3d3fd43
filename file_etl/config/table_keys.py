"""The keys that say how one table is filled from a file, and the rules that their values must keep."""

import itertools
import re
from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from file_etl.config.columns import NAME_BYTES, ColumnType, folded
from file_etl.config.patterns import Pattern
from file_etl.config.values import (
    ColumnName,
    Encoding,
    Expression,
    HeaderRows,
    Keys,
    Only,
    RecordLength,
    Separator,
    Texts,
    Zone,
    checked_by,
)


class Column(Keys):
    type: Annotated[str, checked_by(ColumnType.parse)] = "text"
    from_: Texts = Field([], alias="from")
    from_line: Expression | None = None
    format: str | None = None
    at: Annotated[str, Field(pattern=r"^[1-9]\d{0,6}(\s*-\s*[1-9]\d{0,6})?$")] | None = None
    stored: Literal["zoned", "leading", "packed", "binary", "unsigned"] | None = None

    @cached_property
    def declared(self) -> ColumnType:
        return ColumnType.parse(self.type)

    @property
    def span(self) -> tuple[int, int]:
        """`at` as the bounds of a slice."""
        ends = [int(end) for end in (self.at or "").split("-")]
        return ends[0] - 1, ends[-1]

    @model_validator(mode="after")
    def _positions_fit(self) -> Self:
        if self.at and self.span[0] >= self.span[1]:
            raise ValueError("at must run from the first position to the last, such as 30-39")
        if self.stored and (not self.at or self.declared.kind not in ("integer", "decimal", "date")):
            raise ValueError("stored needs at, and the type integer, decimal or date")
        if self.stored in ("binary", "unsigned") and self.span[1] - self.span[0] > 8:
            raise ValueError("a binary number has at most 8 bytes")
        if self.from_line and (self.at or self.from_ or re.compile(self.from_line).groups != 1):
            raise ValueError("from_line needs one group in (brackets), and goes with neither at nor from")
        return self

    @model_validator(mode="after")
    def _format_works(self) -> Self:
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


class Read(Keys):
    derived = ("other_records",)

    format: Literal["delimited", "fixed", "excel", "html", "json", "jsonl", "parquet", "xml"] | None = None
    encoding: Encoding = "utf-8"
    delimiter: Separator | None = None
    quote: Annotated[str, Field(max_length=1)] | None = None
    escape: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    short_rows: Literal["reject", "pad"] = "reject"
    header: HeaderRows = True
    skip_rows: NonNegativeInt | None = None
    skip_footer: NonNegativeInt | None = None
    until: Expression | None = None
    only: Only | None = None
    trailer: Expression | None = None
    sheet: str | None = None
    records: str | None = None
    other_records: list[str] = Field(default=[])  # the `records` of the feed's other tables, which this one leaves out
    record_length: RecordLength | None = None
    skip_bytes: NonNegativeInt = 0
    decimal: Literal[".", ","] = "."
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: Zone | None = None
    nulls: Texts = Field(default=[])
    trim: bool = True


class Table(Keys):
    """How one table is filled from a file."""

    table: Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)?$")]
    member: Annotated[str, checked_by(Pattern)] | None = None
    key: Texts = Field(default=[])
    columns: dict[
        ColumnName,
        Annotated[Column, BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)],
    ] = Field(default={})
    stamp: dict[ColumnName, str] = Field(default={})
    new_columns: Literal["add", "fail", "ignore"] | None = None
    missing_columns: Literal["fail", "allow"] = "fail"
    max_rejects: NonNegativeInt = 0
    min_rows: Annotated[str, Field(pattern=r"^(\d+|\d+(\.\d+)?\s*%)$")] | None = None
    transform: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    read: Read = Read()

    @property
    def is_fixed(self) -> bool:
        positioned = any(column.at for column in self.columns.values())
        return self.read.format == "fixed" or (self.read.format is None and positioned)

    def declares(self, column: str) -> bool:
        return folded(column) in map(folded, self.columns)

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        names = [folded(name) for name in (*self.columns, *(n for n in self.stamp if n not in self.columns))]
        if len(set(names)) < len(names):
            raise ValueError("two columns or stamps have names that differ only in case, spaces or punctuation")
        bare = self.table.rpartition(".")[2]
        if len(bare.encode()) > NAME_BYTES or bare.lower().startswith("file_etl_"):
            raise ValueError(f"a table's name has at most {NAME_BYTES} bytes, and does not start with file_etl_")
        if self.table.lower() == "false":
            raise ValueError("table: false belongs on a feed that has no tables")
        return self

    @model_validator(mode="after")
    def _reading_is_possible(self) -> Self:
        read = self.read
        placed = [name for name, column in self.columns.items() if column.at]
        unplaced = [name for name, c in self.columns.items() if not (c.at or c.from_line or name in self.stamp)]
        if self.is_fixed and (not placed or (unplaced and not self.transform)):
            raise ValueError("a fixed-width file needs columns, each with its positions, such as at: 30-39")
        if (read.record_length or read.skip_bytes) and not self.is_fixed:
            raise ValueError("record_length and skip_bytes are for fixed-width files")
        if isinstance(read.record_length, int) and any(self.columns[n].span[1] > read.record_length for n in placed):
            raise ValueError("every column must end within record_length")
        if self.is_fixed and isinstance(read.only, dict) and set(map(folded, read.only)) - set(map(folded, placed)):
            raise ValueError("read.only must name columns that have positions")
        marks = [mark for mark in (read.delimiter, '"' if read.quote is None else read.quote, read.escape) if mark]
        if any(one in other for one, other in itertools.permutations(marks, 2)):
            raise ValueError("read.delimiter, read.quote and read.escape must differ")
        for group in re.compile(self.read.trailer or "").groupindex:
            summed = self.columns.get(group)
            if group != "rows" and not (summed and summed.declared.kind in ("integer", "decimal")):
                raise ValueError(f"the trailer's group {group} must be rows, or a declared integer or decimal column")
        return self
