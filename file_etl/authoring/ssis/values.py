"""Models the columns of a data flow by where their values come from, and SQL expressions over those columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from file_etl.authoring.ssis.package import Element, lineage_id, name_in
from file_etl.authoring.ssis.types import Locale
from file_etl.authoring.yaml_lines import Keys
from file_etl.config.columns import TEXT, ColumnType


@dataclass(eq=False)
class FileField:
    header: str
    type: ColumnType
    at: str | None = None
    is_null_if_empty: bool = False  # else SSIS has "" or 0 for it, where we have NULL
    locale: Locale = field(default_factory=lambda: Locale(".", "mdy"))
    is_cell: bool = False  # of a workbook, where a number has no spelling of its own


@dataclass(eq=False)
class Value:
    """A column of a data flow. Each subclass is one source of values."""

    name: str
    type: ColumnType

    @property
    def key(self) -> str:
        """A placeholder for the column's name in SQL, until a table gives it a name."""
        return f"value_{id(self)}"

    def inputs(self) -> Iterator["Value"]:
        return iter(())


@dataclass(frozen=True)
class Term:
    """A SQL expression, with the kind of its result and the columns that it uses."""

    sql: exp.Expr
    kind: str
    inputs: tuple[Value, ...] = ()
    may_be_null: bool = False
    is_condition: bool = False  # which SQL Server tells from a value
    value: Value | None = None  # the column, if the term is only that column
    equals: "tuple[Read, str] | None" = None  # if it says that a field is some text, and no more


@dataclass(eq=False)
class Read(Value):
    """A field of the file, as its own type or as one that it is converted to."""

    field: FileField
    is_for_some_rows: bool = False


@dataclass(eq=False)
class Stamp(Value):
    stamp: str


@dataclass(eq=False)
class Computed(Value):
    term: Term

    def inputs(self) -> Iterator[Value]:
        return iter(self.term.inputs)


@dataclass(eq=False)
class LookupSource(Value):
    lookup: str | Keys
    match: dict[str, Value]
    may_miss: bool

    def inputs(self) -> Iterator[Value]:
        return iter(self.match.values())


@dataclass(eq=False)
class Unknown(Value):
    """A column that comes from something that is left for a person to convert."""


@dataclass(eq=False)
class Fault:
    """A condition under which SSIS fails a row."""

    reason: str
    condition: Term
    is_in_no_branch: bool = False  # so that one table must take such rows in, to reject them


@dataclass(frozen=True)
class Dimension:
    """What the Slowly Changing Dimension wizard was told. The names are those of the table's columns."""

    table: str
    key: list[str]
    tracked: list[str]  # its historical attributes
    values: dict[str, Value]  # of the key, and of all attributes that it compares
    where: tuple[Term, ...]  # of the rows that come to it
    current: str | None
    period: list[str]


@dataclass(frozen=True)
class Stream:
    """The rows on one path of a data flow: their columns, the conditions that they meet, and what fails them."""

    values: dict[str, Value]  # by lineage id
    where: tuple[Term, ...] = ()
    faults: tuple[Fault, ...] = ()
    checked: tuple[Value, ...] = ()  # which can make a row bad, whether or not they are loaded
    sets_aside: bool = False  # whether bad rows are set aside, instead of failing the load
    copy: tuple[Element, ...] = ()  # the outputs of Multicasts by which the rows have come
    dimension: "Dimension | None" = None  # if the rows are the new ones of a Slowly Changing Dimension

    def value(self, lineage: str | None) -> Value:
        return self.values.get(lineage_id(lineage)) or Unknown(name_in(lineage_id(lineage)), TEXT)

    @property
    def is_split_by_text(self) -> bool:
        """Whether a condition on a text column selects these rows.

        If so, the rows of other branches may have anything in a field, as other record types do.
        """
        return any(own.type.kind == "text" for term in self.where for own in term.inputs)


Outputs = dict[Element, Stream]
