"""The keys of the config and of a feed, and the rules that their values must keep."""

import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from file_etl.config import state_folder
from file_etl.config.export_keys import Export
from file_etl.config.locations import base_name, is_below, is_url, parent, resolve, without_file_scheme
from file_etl.config.patterns import Pattern
from file_etl.config.table_keys import Table
from file_etl.config.templates import FIELDS, Template
from file_etl.config.values import (
    Cron,
    Expression,
    Keys,
    Seconds,
    Statements,
    StorageOptions,
    TemplateText,
    Texts,
    Zone,
    checked_by,
    is_feed_name,
    nearest,
)
from file_etl.config.variables import expanded_where_set
from file_etl.errors import ConfigError

STAMPS = ("name", "path", "member", "date", "size", "modified", "owner", "loaded_at", "run_id", "parent_line")
ModeName = Literal["append", "replace", "merge", "history"]
CHECKSUMS = ("sha256", "md5")
_KEYS_OF_ONE_MODE = dict.fromkeys(["valid", "track", "current", "open_end"], "history") | {"soft_delete": "merge"}
Resent = Literal["refuse", "append", "replace"]


class KeepLatest(Keys):
    older: Literal["keep", "delete"] = "keep"


class Expect(Keys):
    cron: Cron
    timezone: Zone | None = None
    except_: list[date] = Field([], alias="except")


class Feed(Keys):
    """Its `files`, `archive`, `stage`, `receipt` and `rejects_to` are locations: absolute, and without passwords."""

    more_keys = tuple(Table.key_names())
    derived = ("name", "mistake", "salvaged_tables")

    name: str
    files: Annotated[str, Field(min_length=1)]
    enabled: bool = True
    preview: bool = True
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
    before_load: Statements = Field(default=[])
    after_load: Statements = Field(default=[])
    after_backout: Statements = Field(default=[])
    needs: Texts = Field(default=[])
    on_failure: Literal["continue", "hold"] = "continue"
    control: Expression | None = None
    manifest: Expression | None = None
    receipt: TemplateText | None = None
    rejects_to: TemplateText | None = None
    tables: dict[str, Table] = Field(default={})
    member: Annotated[str, checked_by(Pattern)] | None = None  # of a feed that has no table
    storage: StorageOptions = Field({}, repr=False)
    mistake: str | None = None  # in its config. Then it is held up, and has only the keys that claim files and tables
    salvaged_tables: list[str] = Field(default=[])  # that the keys of a feed with a mistake seem to read

    def with_mistake(self, mistake: str) -> "Feed":
        return self.model_copy(update={"mistake": mistake})

    @property
    def statements(self) -> list[str]:
        return [*self.before_load, *self.after_load, *self.after_backout]

    @cached_property
    def read_tables(self) -> list[str]:
        """The tables and views that its lookups, expressions and conditions read."""
        read = (table for spec in self.tables.values() for table in spec.read_tables)
        return list(dict.fromkeys([*read, *self.salvaged_tables]))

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

    @property
    def outgoing(self) -> list[str]:
        """The templates of the files that are written for the sender."""
        return [template for template in (self.receipt, self.rejects_to) if template]

    @cached_property
    def output_folders(self) -> list[str]:
        templates = filter(None, (self.archive, self.stage, *self.outgoing))
        return list(dict.fromkeys(Template(template).folder(self.name).rstrip("/") for template in templates))

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        if not is_feed_name(self.name):
            raise ValueError("a feed's name starts with a letter and has up to 50 letters, digits and underscores")
        if not self.pattern.text:
            raise ValueError("files needs a pattern after the folder, such as drop/*.csv")
        templates = [Template(text) for text in (self.archive, self.stage, self.done_file, *self.outgoing) if text]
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
        specs, has_key = self.tables.values(), self.mode in ("merge", "history")
        if has_key and not (specs and all(spec.key for spec in specs)):
            raise ValueError(f"mode: {self.mode} needs a table and its key")
        for key in "key", "delete_when", "full", "repeated_keys", "order_by":
            if not has_key and any(getattr(spec, key) != getattr(Table(table="t"), key) for spec in specs):
                raise ValueError(f"{key} is for mode: merge or history")
        for key, mode in _KEYS_OF_ONE_MODE.items():
            if self.mode != mode and any(getattr(spec, key) for spec in specs):
                raise ValueError(f"{key} is for mode: {mode}")
        if len({table.table.lower() for table in self.tables.values()}) < len(self.tables):
            raise ValueError("two entries under tables fill the same table")
        return self

    @model_validator(mode="after")
    def _slices_are_replaced(self) -> Self:
        if not any(spec.per for spec in self.tables.values()):
            return self
        if self.keep_latest:
            raise ValueError("per keeps the rows of older files, so it does not go with keep_latest")
        if self.mode != "replace":
            raise ValueError("per is for mode: replace")
        if not all(spec.per for spec in self.tables.values()):
            raise ValueError("either every table has per, or none")
        return self

    @model_validator(mode="after")
    def _stated_totals_can_be_checked(self) -> Self:
        groups = set(re.compile(self.control or self.manifest or "").groupindex)
        if self.control and self.manifest:
            raise ValueError("a manifest's own groups take the place of control")
        if self.control and not (self.done_file and groups):
            raise ValueError(r"control needs a done_file, and a named group such as (?P<rows>\d+)")
        if self.manifest and "name" not in groups:
            raise ValueError(r"manifest needs a group for each file's name, such as (?P<name>\S+)")
        for group in groups - {*CHECKSUMS, *(["name"] if self.manifest else [])}:
            if not any(group == "rows" or spec.can_sum(group) for spec in self.tables.values()):
                raise ValueError(
                    f"the {'control' if self.control else 'manifest'}'s group {group} must be sha256, md5, "
                    "a table's rows, or a declared integer or decimal column"
                )
        return self


class Sweep(Keys):
    table: str | None = None
    roots: Texts = Field(default=[])
    schedule: Cron = "0 3 * * *"
    age_by: Literal["created", "modified"] = "created"


class Config(Keys):
    more_keys = ("defaults", "include")
    derived = ("path", "included", "logins", "unreadable")

    path: Path
    included: list[Path] = Field(default=[])
    database: str = Field("sqlite:///warehouse.db", repr=False)
    ledger_schema: Annotated[str | None, AfterValidator(lambda name: name or None)] = None
    feeds: dict[str, Feed] = Field(default={})
    exports: dict[str, Export] = Field(default={})
    sweep: Sweep = Sweep()
    logins: dict[str, str] = Field({}, repr=False)  # the password that was written in each server's URL
    unreadable: str | None = None  # why the file cannot be read, if this is the last good config

    @property
    def mistakes(self) -> list[str]:
        own = [part.mistake for part in self.feeds_and_exports]
        return [mistake for mistake in (self.unreadable, *own) if mistake]

    @property
    def feeds_and_exports(self) -> list[Feed | Export]:
        return [*self.feeds.values(), *self.exports.values()]

    @cached_property
    def output_folders(self) -> set[str]:
        return {folder for part in self.feeds_and_exports for folder in part.output_folders}

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.included]

    def edition(self) -> list[tuple[str, int]]:
        """Returns each config file's path and modification time, to detect an edit. May raise OSError."""
        return [(str(path), path.stat().st_mtime_ns) for path in self.files]

    @cached_property
    def root(self) -> str:
        return self.path.parent.as_posix().rstrip("/")

    @property
    def state_folder(self) -> Path:
        return state_folder.beside(self.path)

    def feed(self, name: str) -> Feed:
        if name not in self.feeds:
            hint = nearest(name, self.feeds) or f" The feeds are: {', '.join(self.feeds) or 'none'}."
            raise ConfigError(f"{self.path.name} has no feed {name}.{hint}")
        return self.feeds[name]

    def export(self, name: str) -> Export:
        if name not in self.exports:
            hint = nearest(name, self.exports) or f" The exports are: {', '.join(self.exports) or 'none'}."
            raise ConfigError(f"{self.path.name} has no export {name}.{hint}")
        return self.exports[name]

    def locate(self, text: str) -> str:
        """Turns a path from `relative` back into a location. No character, such as `~`, has a special meaning."""
        text = without_file_scheme(text)
        return text if is_url(text) or os.path.isabs(text) else f"{self.root}/{text}"

    def transform_file(self, reference: str) -> str:
        """Returns the path of the Python file that a `module:function` reference names."""
        return f"{self.root}/{reference.partition(':')[0].replace('.', '/')}.py"

    def sql_file(self, statement: str) -> str | None:
        """Returns the location of the .sql file that `statement` names, or None if `statement` is SQL itself."""
        name = expanded_where_set(statement).strip()
        return resolve(name, self.root) if re.fullmatch(r"[^\n;']+\.sql", name, re.IGNORECASE) else None

    def relative(self, location: str) -> str:
        """Returns a location relative to the project's folder, if it lies within that folder.

        Locations are stored and shown in this form, so that the folder can be moved.
        """
        return location.removeprefix(self.root + "/")


def ownership_conflicts(feeds: Iterable[Feed], same_table: Callable[[str], Hashable]) -> Iterator[tuple[Feed, str]]:
    """Yields each feed that shares a table in a way that is not allowed, with the problem.

    `same_table` must return the same value for all spellings of a table's name.
    """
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
