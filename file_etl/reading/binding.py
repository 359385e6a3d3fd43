"""Matches a file's headers to a table's columns, and judges those that are new or missing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from file_etl.columns import TEXT, ColumnType, TableColumn, column_names, folded
from file_etl.config import Column, Table
from file_etl.errors import BadFile, quoted


def actual_name(name: str, columns: Iterable[str]) -> str:
    """A name from the config, as the table spells it."""
    spellings = [other for other in columns if folded(other) == folded(name)]
    return name if name in spellings or not spellings else spellings[0]


@dataclass(frozen=True)
class Destination:
    """What a reader is told of the table. A shape is what `Binding.shape` gave for some file."""

    columns: dict[str, TableColumn] = field(default_factory=dict)
    made: bool = True  # by file_etl, or still to be
    reads_as: Callable[[str, ColumnType], ColumnType | None] = lambda name, declared: declared
    previous: dict[str, Any] | None = None  # the shape of the file before this one
    replay: bool = False  # `previous` is this file's own shape, to be followed and not judged


class Binding:
    def __init__(self, spec: Table, destination: Destination) -> None:
        self.spec, self.destination = spec, destination
        table = destination.columns
        self.stamps = {actual_name(name, table): stamp for name, stamp in spec.stamp.items()}
        self.declared: dict[str, Column] = {actual_name(name, table): column for name, column in spec.columns.items()}
        self.key = [actual_name(name, [*table, *self.declared]) for name in spec.key]
        self.previous = destination.previous or {"columns": [], "headers": {}, "ignored": []}
        self.spellings = {name: [name] for name in (*self.declared, *table, *self.key)}
        for name, column in self.declared.items():
            self.spellings[name] += column.from_
        self.headers: dict[str, str] = {}  # column: the header that it was read from
        self.columns: list[str] = []  # to be written, stamps apart
        self.ignored: list[str] = []

    @property
    def known(self) -> frozenset[str]:
        spellings = [
            *(s for name, own in self.spellings.items() if name not in self.stamps for s in own),
            *self.previous["ignored"],
        ]
        return frozenset(map(folded, spellings)) - {""}

    @property
    def shape(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "stamps": list(self.stamps),
            "key": self.key,
            "headers": self.headers,
            "ignored": self.ignored,
        }

    def type_of(self, name: str, default: ColumnType = TEXT) -> ColumnType:
        held = self.destination.columns.get(name)
        if name in self.declared and (declared := self.destination.reads_as(name, self.declared[name].declared)):
            return declared
        return held.type if held else default

    def names(self, headers: list[str]) -> list[str]:
        """A column for each header. Exact spellings are served first, as `Net %` and `Net €` fold alike."""
        defaults = column_names(headers)
        owners = [(spelling, name) for name, own in self.spellings.items() for spelling in own]
        loose = [(folded(spelling), name) for spelling, name in owners]
        earlier = [
            (header, name) for name, header in self.previous["headers"].items() if header and name in self.spellings
        ]
        written = [header.strip() for header in headers]
        explicit = [(s, name) for name, column in self.declared.items() for s in column.from_]
        rounds = [
            (written, explicit),
            (list(map(folded, written)), [(folded(s), name) for s, name in explicit]),
            (written, earlier + owners),
            (defaults, owners),
            (list(map(folded, written)), loose),
            (list(map(folded, defaults)), loose),
        ]
        names: dict[int, str] = {}
        taken: set[str] = set()
        for keys, choices in rounds:
            lookup: dict[str, list[str]] = {}
            for key, name in choices:
                lookup.setdefault(key, []).append(name)
            for at, key in enumerate(keys):
                free = [name for name in lookup.get(key, ()) if name not in taken]
                if key and free and at not in names:
                    names[at] = free[0]
                    taken.add(free[0])
        taken = set(map(folded, taken))
        for at, default in enumerate(defaults):
            if at not in names:
                names[at] = column_names([default], taken)[0] if folded(default) in taken else default
                taken.add(folded(names[at]))
        self.headers |= {names[at]: header for at, header in enumerate(written)}
        return [names[at] for at in range(len(headers))]

    def fit(self, supplied: list[list[str]]) -> None:
        """Settles `columns` and `ignored`, from the columns that each member supplies."""
        table, spec = self.destination.columns, self.spec
        present = list(dict.fromkeys(name for names in supplied for name in names))
        if self.destination.replay:
            self.columns = self.previous["columns"]
            return
        for name in present:
            if folded(name) in map(folded, self.stamps) or (name in table and table[name].computed):
                if spec.new_columns != "ignore":
                    raise BadFile(
                        f"its column {name} is one that "
                        f"{'the database' if name not in self.stamps else 'stamp'} fills. Rename it with from, "
                        "or set new_columns to ignore."
                    )
                self.ignored.append(name)
        defines = not table and not self.declared.keys() - self.stamps.keys()  # the first file then defines the table
        new = [] if defines else [name for name in present if name not in self.spellings and name not in self.ignored]
        required = [
            *self.key,
            *(name for name, held in table.items() if not (held.nullable or held.defaulted or held.computed)),
        ]
        policy = spec.new_columns or ("add" if self.destination.made else "fail")
        self.ignored += new if policy == "ignore" else []
        expected = [*self.declared, *(name for name in self.previous["columns"] if name in table), *required, *present]
        used_up = self.headers.keys() - {*present, *required}  # by the transform
        unwritten = {*self.stamps, *self.ignored, *used_up}
        self.columns = [name for name in dict.fromkeys(expected) if name not in unwritten]
        for names in supplied:
            missing = [name for name in self.columns if name not in names]
            come = [name for name in new if name in names and name not in self.previous["ignored"]]
            if missing and come:
                header = quoted(self.headers.get(come[0], come[0]))
                raise BadFile(
                    f"it lacks {_listed(missing)} and has the unknown {_listed(come)}. If that is a new name, write "
                    f"{missing[0]}: {{type: {self.type_of(missing[0])}, from: [{header}]}} under columns. "
                    f"If not, declare {come[0]} there too."
                )
            if needed := [name for name in missing if name in required]:
                raise BadFile(f"it lacks {_listed(needed)}, which the table cannot do without.")
            if missing and (spec.missing_columns == "fail" or len(missing) == len(self.columns)):
                raise BadFile(f"it lacks {_listed(missing)}. To load NULL there, set missing_columns to allow.")
        if new and policy == "fail":
            raise BadFile(
                f"it has {_listed(new)}, which the table lacks. Set new_columns to add or ignore, "
                "or name it in a column's from."
            )


def _listed(names: list[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {', '.join(names[:10])}{' and more' * (len(names) > 10)}"
