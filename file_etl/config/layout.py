"""How a file was read. The readers report it, the ledger keeps it, and a replay follows it."""

import json
from typing import Self

import pydantic


class Record(pydantic.BaseModel):
    """A model that is stored as JSON. Defaults are stored too, so a later change of a default cannot alter it."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def to_json(self) -> str:
        # Not pydantic's own JSON, which refuses a file name that is no valid text.
        return json.dumps(self.model_dump(by_alias=True))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.model_validate(json.loads(text))

    def changed(self, **values: object) -> Self:
        return self.model_copy(update=values)


class Layout(Record):
    """Where the table lies within one file, or one member of a zip."""

    member: str | None = None
    format: str = "delimited"
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    margin: int = 0  # empty columns to the left of a sheet's table that has no header
    header_line: int | None = None
    width: int = 0  # fields in a record
    unnamed: list[int] = []  # the positions that had neither a header nor a value, counted from 0
    columns: list[str] = []  # the column at each other position
    last_line: int = 0  # on which the last record starts
    records: int = 0  # good and bad
    warnings: list[str] = []  # on parts of a document that no column holds as one value

    @property
    def named(self) -> list[int]:
        """The position in a record of each of `columns`."""
        return [at for at in range(self.width) if at not in self.unnamed]


class Shape(Record):
    """Which of a table's columns a file fills."""

    columns: list[str] = []
    stamps: list[str] = []
    headers: dict[str, str] = {}  # for each column that the file had, its header
    ignored: list[str] = []
    inherited: list[str] = []  # the columns that it fills with NULL only because an earlier file had them
    unstored: list[str] = []  # those of `columns` that are read only for the load's SQL
    computed: list[str] = []  # by that SQL, or by the mode

    @property
    def as_read(self) -> list[str]:
        """The columns that hold the file's own values."""
        return [name for name in (*self.columns, *self.stamps) if name not in self.unstored]

    @property
    def written(self) -> list[str]:
        """All columns that the load writes: the file's own values, and the computed columns."""
        return [*self.as_read, *self.computed]

    def brings(self, column: str) -> bool:
        """Whether the file itself has the column, rather than inheriting it from an earlier file."""
        return column in self.columns and column not in self.inherited

    def without(self, column: str) -> "Shape":
        return self.changed(
            columns=[name for name in self.columns if name != column],
            inherited=[name for name in self.inherited if name != column],
        )
