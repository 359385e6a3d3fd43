"""The keys of an export."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from file_etl.config.locations import base_name, parent
from file_etl.config.templates import Template, split_name
from file_etl.config.values import (
    Cron,
    Encoding,
    Keys,
    LineEnd,
    Separator,
    StorageOptions,
    TemplateText,
    Texts,
    Zone,
    is_feed_name,
)
from file_etl.config.variables import as_written

ExportFormat = Literal["delimited", "xlsx", "jsonl", "parquet"]
_FORMATS: dict[str, ExportFormat] = {".xlsx": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_ENCRYPTED = (".pgp", ".gpg", ".asc")
# A reader would take a delimited file with one of these for something else.
_OTHER_FORMATS = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".xml", ".html", ".dbf", ".pdf", ".zip", ".gz", ".7z")
_FIELDS = {"feed", "id", "run_id", "now"}
_OF_ITS_NAME = {"name", "stem", "ext"}


class Write(Keys):
    delimiter: Separator | None = None
    encoding: Encoding = "utf-8"
    header: bool = True
    line_end: LineEnd = "\n"


class Export(Keys):
    """Its `to`, `archive` and `encrypt_to` are locations: absolute, and without passwords."""

    derived = ("name", "mistake")

    name: str
    query: Annotated[str, Field(min_length=1), BeforeValidator(as_written)]
    to: TemplateText
    cron: Cron | None = None
    timezone: Zone | None = None
    after: Texts = Field(default=[])
    write: Write = Write()
    done_file: TemplateText | None = None
    archive: TemplateText
    archive_days: NonNegativeInt | None = None
    overwrite: bool = False
    encrypt_to: str | None = None
    enabled: bool = True
    notify: Texts = Field([], repr=False)
    storage: StorageOptions = Field({}, repr=False)
    mistake: str | None = None  # in its config. Then it writes nothing

    @cached_property
    def folder(self) -> str:
        return Template(self.to).folder(self.name).rstrip("/")

    @cached_property
    def archive_folder(self) -> str:
        return Template(self.archive).folder(self.name).rstrip("/")

    @property
    def output_folders(self) -> list[str]:
        return [] if self.mistake else [self.archive_folder, self.folder]

    @property
    def outgoing(self) -> list[str]:
        """The templates of the files that are written for the recipient."""
        return [self.to, *([f"{parent(self.to)}/{self.done_file}"] if self.done_file else [])]

    def has_same_names_as(self, other: "Export") -> bool:
        return self.to.lower() == other.to.lower() and Template(self.to).fields <= {"now"}

    @property
    def extension(self) -> str:
        """The extension that says the format: the last one, or the one before `.pgp` and its like."""
        stem, extension = split_name(base_name(self.to).lower())
        return split_name(stem)[1] if self.encrypt_to and extension in _ENCRYPTED else extension

    @property
    def format(self) -> ExportFormat:
        return _FORMATS.get(self.extension, "delimited")

    @property
    def delimiter(self) -> str:
        return self.write.delimiter or ("\t" if self.extension in (".tsv", ".tab") else ",")

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        if not is_feed_name(self.name):
            raise ValueError("an export's name starts with a letter and has up to 50 letters, digits and underscores")
        for key, known in {
            "to": _FIELDS,
            "archive": _FIELDS | _OF_ITS_NAME,
            "done_file": _FIELDS | _OF_ITS_NAME,
        }.items():
            for word in Template(getattr(self, key) or "").fields - known:
                raise ValueError(f"{{{word}}} in {key} is not one of {', '.join(f'{{{w}}}' for w in sorted(known))}")
        stem, extension = split_name(name := base_name(self.to))
        marker = (self.done_file or "").replace("{name}", name).replace("{stem}", stem).replace("{ext}", extension)
        if "/" in marker or marker.lower() == name.lower():
            raise ValueError("done_file is another name beside the file, such as {name}.done")
        if parent(self.archive) == parent(self.to):
            raise ValueError("the recipient would take the archive copies too. Give archive a folder of its own")
        return self

    @model_validator(mode="after")
    def _format_can_be_written(self) -> Self:
        if self.extension in (".pgp", ".gpg"):
            raise ValueError(f"a {self.extension} file needs encrypt_to")
        if self.extension in _OTHER_FORMATS:
            raise ValueError(f"{self.extension} cannot be written. An export is delimited, .xlsx, .jsonl or .parquet")
        applying = {"delimited": Write.key_names(), "xlsx": ["header"], "jsonl": ["line_end"]}.get(self.format, [])
        for key in self.write.model_fields_set.difference(applying):
            raise ValueError(f"write.{key} does not apply to a {self.extension} file")
        if '"' in self.delimiter + self.write.line_end or self.delimiter in self.write.line_end:
            raise ValueError("the delimiter, the line end and the quote must differ")
        return self

    @model_validator(mode="after")
    def _starts_in_one_way(self) -> Self:
        if self.cron and self.after:
            raise ValueError("give either cron or after")
        if self.timezone and not self.cron:
            raise ValueError("timezone is for cron")
        return self
