"""The keys that say how one table is filled from a file, and the rules that their values must keep."""

import itertools
import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from file_etl.config import sql_text
from file_etl.config.column_keys import Column, TypeText, column_from_type
from file_etl.config.columns import NAME_BYTES, ColumnType, actual_name, folded
from file_etl.config.patterns import Pattern
from file_etl.config.values import (
    ColumnName,
    CountOrShare,
    Encoding,
    Expression,
    HeaderRows,
    Keys,
    LineEnd,
    Moment,
    Only,
    Period,
    Reasons,
    RecordLength,
    Separator,
    Sql,
    Texts,
    Zone,
    checked_by,
    written_as,
)

PARENT_LINE = "parent_line"  # the one stamp whose value differs from row to row


def steps_of(path: str) -> list[str]:
    """Splits a path within a JSON or XML document. The root has no steps."""
    return [step for step in path.split("/") if step not in ("", ".")]


Format = Literal["delimited", "aligned", "fixed", "dbase", "excel", "html", "json", "jsonl", "parquet", "xml"]


class Read(Keys):
    derived = ("other_records", "other_sheets")

    format: Format | None = None
    encoding: Encoding = "utf-8"
    delimiter: Separator | None = None
    line_end: LineEnd | None = None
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
    other_sheets: list[str] = Field(default=[])  # the `sheet` of each of the feed's other tables
    records: str | None = None
    other_records: list[str] = Field(default=[])  # the `records` of the feed's other tables, which this one leaves out
    record_length: RecordLength | None = None
    skip_bytes: NonNegativeInt = 0
    decimal: Literal[".", ","] = "."
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: Zone | None = None
    repeated_hour: Literal["in_order", "earlier", "later"] | None = None
    nulls: Texts = Field(default=[])
    trim: bool = True


class Table(Keys):
    """How one table is filled from a file."""

    table: Annotated[str, Field(pattern=r"^[^.]+(\.[^.]+)?$")]
    member: Annotated[str, checked_by(Pattern)] | None = None
    key: Texts = Field(default=[])
    columns: dict[
        ColumnName,
        Annotated[Column, written_as(TypeText | Column | None, column_from_type)],
    ] = Field(default={})
    stamp: dict[ColumnName, str] = Field(default={})
    new_columns: Literal["add", "fail", "ignore"] | None = None
    missing_columns: Literal["fail", "allow"] = "fail"
    max_rejects: CountOrShare = 0
    min_rows: Annotated[str, Field(pattern=r"^(\d+|\d+(\.\d+)?\s*%)$")] | None = None
    transform: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    read: Read = Read()
    where: Sql | None = None
    reject_when: Reasons = Field(default={})
    per: Texts = Field(default=[])
    delete_when: Sql | None = None
    full: bool = False
    repeated_keys: Literal["fail", "last"] = "fail"
    order_by: str | None = None
    soft_delete: ColumnName | None = None
    valid: Period | None = None
    track: Texts = Field(default=[])
    current: ColumnName | None = None
    open_end: Moment | None = None

    @property
    def flags(self) -> list[str]:
        """The columns that the mode sets to true or false."""
        return [name for name in (self.current, self.soft_delete) if name]

    @property
    def inferred_tables(self) -> list[str]:
        """The tables in which its lookups make placeholders."""
        return [c.lookup.table for c in self.columns.values() if c.infers and c.lookup and c.lookup.table]

    @property
    def chooses_among_repeats(self) -> bool:
        """Whether a file may have a key several times."""
        return self.repeated_keys == "last" or self.order_by is not None

    @property
    def read_columns(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if not column.is_computed}

    @property
    def computed_columns(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if column.is_computed}

    @property
    def typed_columns(self) -> dict[str, ColumnType]:
        """The declared type of each column that is loaded and does not take its type from the database table."""
        return {name: c.declared for name, c in self.columns.items() if c.load and not c.follows_table}

    @property
    def conditions(self) -> list[str]:
        return [sql for sql in (self.where, *self.reject_when.values(), self.delete_when) if sql]

    @property
    def sql_texts(self) -> list[str]:
        """All of the table's SQL: its conditions, column expressions and lookup queries."""
        computing = [column.lookup.query if column.lookup else column.sql for column in self.columns.values()]
        return [*self.conditions, *filter(None, computing)]

    @property
    def read_tables(self) -> list[str]:
        """The tables and views that its lookups, expressions and conditions read."""
        looked_up = [column.lookup.table for column in self.columns.values() if column.lookup and column.lookup.table]
        return [*looked_up, *(table for sql in self.sql_texts for table in sql_text.tables_in(sql))]

    @property
    def has_sql(self) -> bool:
        return bool(self.where or self.reject_when or self.delete_when or self.computed_columns)

    @property
    def is_sliced_by_stamps(self) -> bool:
        """Whether `per` is set, and names only stamps."""
        of_the_file = {folded(name) for name, stamp in self.stamp.items() if stamp != PARENT_LINE}
        return bool(self.per) and set(map(folded, self.per)) <= of_the_file

    @property
    def is_fixed(self) -> bool:
        positioned = any(column.at for column in self.columns.values())
        return self.read.format == "fixed" or (self.read.format is None and positioned)

    def declares(self, column: str) -> bool:
        return folded(column) in map(folded, self.columns)

    def can_sum(self, column: str) -> bool:
        return column in self.read_columns and self.columns[column].declared.kind in ("integer", "decimal")

    @model_validator(mode="after")
    def _stores_what_it_needs(self) -> Self:
        unstored = {folded(name) for name, column in self.columns.items() if not column.load}
        if needed := [name for name in (*self.key, *self.per) if folded(name) in unstored]:
            raise ValueError(f"{needed[0]} tells rows apart, so it cannot have load: false")
        if twice := [name for name in self.stamp if folded(name) in map(folded, self.computed_columns)]:
            raise ValueError(f"{twice[0]} is both a stamp and computed")
        if own := [name for name in self.valid or () if self.declares(name) or name in (*self.stamp, *self.key)]:
            raise ValueError(f"history fills {own[0]}. To give that column another name, set valid")
        return self

    @model_validator(mode="after")
    def _versions_can_be_told_apart(self) -> Self:
        others = [*self.columns, *self.stamp, *self.key, *(self.valid or ())]
        if own := [name for name in self.flags if folded(name) in map(folded, others)]:
            raise ValueError(f"file_etl fills the flag {own[0]}, so it cannot also be declared, stamped or a key")
        unstored = [name for name, column in self.columns.items() if not column.load]
        uncompared = [*self.key, *self.stamp, *(self.valid or ()), *self.flags, *unstored]
        if own := [name for name in self.track if folded(name) in map(folded, uncompared)]:
            raise ValueError(f"track cannot name {own[0]}. It takes the loaded columns that describe a key")
        if self.order_by:
            column = self.columns.get(actual_name(self.order_by, self.columns))
            if not (column and column.type) or column.declared.kind == "boolean":
                raise ValueError(
                    f"order_by needs {self.order_by} under columns, with a type such as integer or timestamp"
                )
        return self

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
    def _has_a_parent(self) -> Self:
        steps = steps_of(self.read.records or "")
        enclosing = [other for other in map(steps_of, self.read.other_records) if other == steps[: len(other)] != steps]
        if PARENT_LINE in self.stamp.values() and not enclosing:
            raise ValueError("the stamp parent_line needs another table, whose read.records encloses this one's")
        return self

    @model_validator(mode="after")
    def _reading_is_possible(self) -> Self:
        read = self.read
        placed = [name for name, column in self.columns.items() if column.at]
        unplaced = [name for name, c in self.read_columns.items() if not (c.at or c.from_line or name in self.stamp)]
        if self.is_fixed and (not placed or (unplaced and not self.transform)):
            raise ValueError("a fixed-width file needs columns, each with its positions, such as at: 30-39")
        if (read.record_length or read.skip_bytes) and not self.is_fixed:
            raise ValueError("record_length and skip_bytes are for fixed-width files")
        if isinstance(read.record_length, int) and any(self.columns[n].span[1] > read.record_length for n in placed):
            raise ValueError("every column must end within record_length")
        if self.is_fixed and isinstance(read.only, dict) and set(map(folded, read.only)) - set(map(folded, placed)):
            raise ValueError("read.only must name columns that have positions")
        for name, column in self.columns.items():
            counts = placed[: placed.index(name)] if column.at else []
            if any(own not in counts or self.columns[own].declared.kind != "integer" for own in column.depends_on):
                raise ValueError(f"depends_on of {name} needs at, and must name an integer column with at above it")
        marks = [mark for mark in (read.delimiter, '"' if read.quote is None else read.quote, read.escape) if mark]
        if any(one in other for one, other in itertools.permutations(marks, 2)):
            raise ValueError("read.delimiter, read.quote and read.escape must differ")
        if read.line_end and (self.is_fixed or read.format not in (None, "delimited")):
            raise ValueError("read.line_end is for delimited files")
        if read.line_end and read.delimiter and read.line_end in read.delimiter:
            raise ValueError("read.delimiter must not hold read.line_end")
        if read.repeated_hour and not read.timezone:
            raise ValueError("read.repeated_hour needs read.timezone")
        for group in re.compile(self.read.trailer or "").groupindex:
            if group != "rows" and not self.can_sum(group):
                raise ValueError(f"the trailer's group {group} must be rows, or a declared integer or decimal column")
        return self
