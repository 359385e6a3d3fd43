"""The keys of file_etl.yaml and the rules that their values must keep."""

import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from file_etl.config.columns import NAME_BYTES, ColumnType, folded
from file_etl.config.locations import base_name, is_below, is_url, parent
from file_etl.config.patterns import Pattern
from file_etl.config.templates import FIELDS, Template
from file_etl.config.values import (
    ColumnName,
    Cron,
    Encoding,
    Expression,
    HeaderRows,
    Keys,
    Only,
    RecordLength,
    Seconds,
    Separator,
    TemplateText,
    Texts,
    Zone,
    checked_by,
    nearest,
)
from file_etl.errors import ConfigError

STATE_FOLDER = ".file_etl"
STAMPS = ("name", "path", "member", "date", "size", "modified", "owner", "loaded_at", "run_id")
ModeName = Literal["append", "replace", "merge"]
Resent = Literal["refuse", "append", "replace"]


def is_feed_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,49}", name))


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


class KeepLatest(Keys):
    older: Literal["keep", "delete"] = "keep"


class Expect(Keys):
    cron: Cron
    timezone: Zone | None = None
    except_: list[date] = Field([], alias="except")


class Feed(Keys):
    """Its `files`, `archive` and `stage` are locations: absolute, and without passwords."""

    more_keys = tuple(Table.key_names())
    derived = ("name", "mistake")

    name: str
    files: Annotated[str, Field(min_length=1)]
    subfolders: bool = False
    settle: Seconds = 10
    done_file: TemplateText | None = None
    take: Literal["move", "copy"] = "move"
    archive: TemplateText
    archive_days: NonNegativeInt | None = None
    stage: TemplateText | None = None
    overwrite: bool = False
    mode: ModeName = "append"
    keep_latest: KeepLatest | None = None
    resent: Resent = "refuse"
    allow_same_content: bool = False
    password: str | None = Field(None, repr=False)
    pgp_key: str | None = None
    expect: Expect | None = None
    notify: Texts = Field([], repr=False)
    tables: dict[str, Table] = Field(default={})
    member: Annotated[str, checked_by(Pattern)] | None = None  # of a feed that has no table
    storage: dict[str, Any] = Field({}, repr=False)
    mistake: str | None = None  # in its config. Then it is held up, and has only the keys that claim files and tables

    def with_mistake(self, mistake: str) -> "Feed":
        return self.model_copy(update={"mistake": mistake})

    @cached_property
    def folder(self) -> str:
        return parent(self.files)

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(base_name(self.files), with_words=True)

    @cached_property
    def archive_folder(self) -> str:
        return Template(self.archive).folder(self.name).rstrip("/")

    @cached_property
    def stage_folder(self) -> str | None:
        return Template(self.stage).folder(self.name).rstrip("/") if self.stage else None

    @cached_property
    def output_folders(self) -> list[str]:
        return [folder for folder in (self.archive_folder, self.stage_folder) if folder is not None]

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        if not is_feed_name(self.name):
            raise ValueError("a feed's name starts with a letter and has up to 50 letters, digits and underscores")
        if not self.pattern.text:
            raise ValueError("files needs a pattern after the folder, such as drop/*.csv")
        templates = [Template(text) for text in (self.archive, self.stage, self.done_file) if text]
        stamps = [stamp for table in self.tables.values() for stamp in table.stamp.values()]
        if not self.pattern.date_format and ("date" in stamps or any("date" in t.fields for t in templates)):
            raise ValueError("the file's date is used, but the pattern in files has no {date:FORMAT}")
        words = self.pattern.words
        if reserved := [word for word in words if word in (*STAMPS, *FIELDS)]:
            raise ValueError(f"{{{reserved[0]}}} in files is a word that stamps or templates have. Choose another")
        for stamp in stamps:
            if stamp not in (known := (*STAMPS, *words)):
                raise ValueError(f"the stamp {stamp} is not one of {', '.join(known)}, or a {{word}} in files")
        for word in (word for template in templates for word in template.fields):
            if word not in (known := (*FIELDS, *words)):
                raise ValueError(f"{{{word}}} is not one of {', '.join('{' + name + '}' for name in known)}")
        return self

    @model_validator(mode="after")
    def _marker_lies_beside_its_file(self) -> Self:
        if not self.done_file:
            return self
        if (
            Template(self.done_file).fields - {"name", "stem", "ext", "feed", "date", *self.pattern.words}
            or "/" in self.done_file
        ):
            raise ValueError("done_file is a name beside the file, made of {name}, {stem}, {ext}, {feed} or {date}")
        if self.done_file in ("{name}", "{stem}{ext}"):
            raise ValueError("done_file must differ from the file's own name")
        return self

    @model_validator(mode="after")
    def _copies_are_not_taken_again(self) -> Self:
        if self.folder not in self.output_folders:
            return self
        templates_below = [text for text in (self.archive, self.stage) if text and is_below(text, self.folder)]
        archives_in_place = parent(self.archive) == self.folder
        if archives_in_place or (self.subfolders and templates_below):
            raise ValueError("its copies would be taken as new files. Give archive and stage their own folders")
        return self

    @model_validator(mode="after")
    def _mode_has_its_keys(self) -> Self:
        if self.keep_latest and self.mode != "replace":
            raise ValueError(f"keep_latest replaces the table, so mode cannot be {self.mode}")
        if self.mode == "merge" and not (self.tables and all(table.key for table in self.tables.values())):
            raise ValueError("mode: merge needs a table and its key")
        if self.mode != "merge" and any(table.key for table in self.tables.values()):
            raise ValueError("key is for mode: merge")
        if len({table.table.lower() for table in self.tables.values()}) < len(self.tables):
            raise ValueError("two entries under tables fill the same table")
        return self


class Sweep(Keys):
    table: str | None = None
    roots: Texts = Field(default=[])
    schedule: Cron = "0 3 * * *"
    age_by: Literal["created", "modified"] = "created"


class Config(Keys):
    more_keys = ("defaults",)
    derived = ("path", "logins", "unreadable")

    path: Path
    database: str = Field("sqlite:///warehouse.db", repr=False)
    feeds: dict[str, Feed] = Field(default={})
    sweep: Sweep = Sweep()
    logins: dict[str, str] = Field({}, repr=False)  # the password that was written in each server's URL
    unreadable: str | None = None  # why the file cannot be read, if this is the last good config

    @property
    def mistakes(self) -> list[str]:
        return [mistake for mistake in (self.unreadable, *(feed.mistake for feed in self.feeds.values())) if mistake]

    @cached_property
    def root(self) -> str:
        return self.path.parent.as_posix().rstrip("/")

    @property
    def state_folder(self) -> Path:
        """For what is not the ledger's to keep: Dagster's storage, and notes of outages."""
        return self.path.parent / STATE_FOLDER

    def feed(self, name: str) -> Feed:
        if name not in self.feeds:
            hint = nearest(name, self.feeds) or f" The feeds are: {', '.join(self.feeds) or 'none'}."
            raise ConfigError(f"{self.path.name} has no feed {name}.{hint}")
        return self.feeds[name]

    def locate(self, text: str) -> str:
        """The location of a path as `relative` gave it. Every sign in it is part of a name."""
        return text if is_url(text) or os.path.isabs(text) else f"{self.root}/{text}"

    def transform_file(self, reference: str) -> str:
        return f"{self.root}/{reference.partition(':')[0].replace('.', '/')}.py"

    def relative(self, location: str) -> str:
        """The form in which a location is stored and shown, so that the project's folder can be moved."""
        return location.removeprefix(self.root + "/")


def ownership_conflicts(feeds: Iterable[Feed], same_table: Callable[[str], Hashable]) -> Iterator[tuple[Feed, str]]:
    """Each feed that fills a table that it may not. `same_table` is equal for all spellings of a table's name."""
    owners: dict[Hashable, list[Feed]] = {}
    for feed in list(feeds):
        for spec in feed.tables.values():
            others = owners.setdefault(same_table(spec.table), [])
            for other in others:
                if other is feed:
                    yield feed, "two entries under tables fill the same table"
                elif {other.mode, feed.mode} != {"append"}:
                    problem = f"{other.name} and {feed.name} both fill {spec.table}, so both must append"
                    yield other, problem
                    yield feed, problem
            others.append(feed)
