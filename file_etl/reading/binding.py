"""Matches a file's headers to a table's columns, and judges those that are new or missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

from file_etl.config.column_keys import Column
from file_etl.config.columns import TEXT, ColumnType, TableColumn, actual_name, column_names, folded
from file_etl.config.layout import Layout, Shape
from file_etl.config.table_keys import PARENT_LINE, Table
from file_etl.errors import BadFile, listed, private, quoted
from file_etl.reading.stamps import StampValues, natural_type


@dataclass(frozen=True)
class Replay:
    """What a file's last load recorded. A replay follows this record, and does not judge the file again."""

    shape: Shape
    layouts: list[Layout] | None  # a load of format 1 has none
    rows: int
    rejected: int  # for what the file itself has, as against by the database
    is_lenient: bool = False  # it was loaded before format 3, whose rules for values are stricter

    def layout_of(self, member: str | None) -> Layout | None:
        return next((layout for layout in self.layouts or () if layout.member == member), None)


@dataclass(frozen=True)
class Destination:
    """What the reader needs to know about the target table."""

    columns: dict[str, TableColumn] = field(default_factory=dict)
    made: bool = True  # by file_etl, or still to be
    reads_as: Callable[[str, ColumnType], ColumnType | None] = lambda name, declared: declared
    previous: Shape = field(default_factory=Shape)  # of the file before this one
    replay: Replay | None = None


class Binding:
    """Maps a delivery's headers to a table's columns, and decides which columns are written or ignored."""

    def __init__(self, spec: Table, destination: Destination) -> None:
        self.spec = spec
        self.destination = destination
        self.replay = destination.replay
        self.previous = self.replay.shape if self.replay else destination.previous
        # A replay knows only the columns that its load knew, whatever the table has gained since.
        table = [*self.replay.shape.headers, *self.replay.shape.written] if self.replay else list(destination.columns)
        self.stamps = {actual_name(name, table): stamp for name, stamp in spec.stamp.items()}
        self.declared: dict[str, Column] = {actual_name(n, table): column for n, column in spec.read_columns.items()}
        self.computed = {actual_name(name, table): column for name, column in spec.computed_columns.items()}
        self.period = [actual_name(name, table) for name in spec.valid or ()]
        self.flags = [actual_name(name, table) for name in spec.flags]
        self.order_by = actual_name(spec.order_by, [*self.declared, *self.computed]) if spec.order_by else None
        named = [*table, *self.declared, *self.computed, *self.stamps]
        self.key = [actual_name(name, named) for name in spec.key]
        self.per = [actual_name(name, named) for name in spec.per]
        self.spellings = {name: [name] for name in (*self.declared, *table, *self.computed, *self.key, *self.per)}
        for name, column in self.declared.items():
            self.spellings[name] += column.from_
        self.headers: dict[str, str] = {}  # column: the header that it was read from
        self.columns: list[str] = []  # to be written, stamps apart
        self.ignored: list[str] = []
        self.inherited: list[str] = []
        self.is_sparse = False  # its records name their own fields, so one may well go as another comes

    @property
    def known(self) -> frozenset[str]:
        """The folded names that the header may be expected to hold."""
        if self.replay:
            spellings = list(self.replay.shape.headers.values())
        else:
            spellings = [s for name, own in self.spellings.items() if not self._is_filled(name) for s in own]
            spellings += self.previous.ignored
        from_lines = [name for name, column in self.declared.items() if column.from_line]
        return frozenset(map(folded, spellings)) - {"", *map(folded, from_lines)}

    @property
    def typed(self) -> frozenset[str]:
        """The folded names of the columns that cannot hold a word."""
        return frozenset(folded(s) for name, own in self.spellings.items() if self.holds_no_words(name) for s in own)

    def holds_no_words(self, name: str) -> bool:
        """Whether a column holds numbers, dates or times, and has no `format` that might allow words."""
        has_format = name in self.declared and self.declared[name].format
        return self.type_of(name).kind not in ("text", "other", "boolean") and not has_format

    def expected(self) -> list[str]:
        """Returns the columns that a file should supply: those declared, required, or loaded from the previous file.

        A file that names no columns is taken to have these.
        """
        table = self.destination.columns
        earlier = [name for name in self.previous.columns if name in table]
        names = dict.fromkeys([*self.declared, *earlier, *self._required()])
        return [name for name in names if not self._is_filled(name)]

    def _is_filled(self, name: str) -> bool:
        """Whether a column gets its values from elsewhere, and so is not expected in the file."""
        if name in self.computed:
            return not (name in self.previous.columns and self._replaces_own(name))
        return name in self.stamps or name in self.period or name in self.flags

    def _replaces_own(self, name: str) -> bool:
        """Whether a column is computed from the file's column of the same name, as by `upper(name)`."""
        return bool(self.computed[name].inputs([name]))

    def _required(self) -> list[str]:
        table = self.destination.columns
        asked = [name for name, column in self.declared.items() if column.required or name == self.order_by]
        return [*self.key, *self.per, *asked, *(name for name, held in table.items() if held.is_required)]

    @property
    def unstored(self) -> list[str]:
        """The columns that are read only for the load's SQL."""
        spare = [name for name, column in self.declared.items() if not column.load]
        return [name for name in (*self.columns, *self.stamps) if name in spare or name in self.computed]

    def why_needed(self, name: str) -> str | None:
        """Returns the problem to report for a row in which the column is empty, or None if it may be empty."""
        column, held = self.declared.get(name) or self.computed.get(name), self.destination.columns.get(name)
        if name in self.key:
            return "the key is empty."
        if name == self.order_by:
            return "it is empty, and order_by needs it."
        if column and column.required:
            return "it is empty, and is required."
        if held and not held.nullable and not held.fills_empty and (column is None or column.load):
            return "it is empty, and the column is NOT NULL."
        return None

    @property
    def shape(self) -> Shape:
        """The columns and headers to record for this load. A replay keeps those of the original load."""
        if self.replay:
            return self.replay.shape
        return Shape(
            columns=self.columns,
            stamps=list(self.stamps),
            headers=self.headers,
            ignored=self.ignored,
            inherited=self.inherited,
            unstored=self.unstored,
            computed=[*(name for name, column in self.computed.items() if column.load), *self.period],
        )

    def types(self, stamps: StampValues, suggested: dict[str, ColumnType]) -> dict[str, ColumnType]:
        """Returns the type of each of `columns` and each stamp. `suggested` applies where nothing else gives a type."""
        types = {name: self.type_of(name, suggested.get(name, TEXT)) for name in self.columns}
        stamps = {**stamps, PARENT_LINE: 1}
        return types | {name: self.type_of(name, natural_type(stamps.get(own))) for name, own in self.stamps.items()}

    def fit_any_file(self) -> None:
        """Sets `columns` to all that the config and the table know. It replaces `fit` when there is no file."""
        known = [name for name in self.destination.columns if self._filler_of(name) is None]
        own = [name for name in self.computed if self._replaces_own(name)]
        names = [*self.expected(), *known, *own]
        matched = [actual_name(name, [*names, *self.computed]) for c in self.computed.values() for name in c.asked]
        self.columns = list(dict.fromkeys([*names, *(name for name in matched if self._filler_of(name) is None)]))

    def type_of(self, name: str, default: ColumnType = TEXT) -> ColumnType:
        """Returns the type to which a column's text is converted: by the config, else the table, else `default`."""
        held = self.destination.columns.get(name)
        if name in self.computed:
            return self._type_before_computing(name)
        column = self.declared.get(name)
        if column and not column.load:
            return column.declared
        if column and not column.follows_table and (declared := self.destination.reads_as(name, column.declared)):
            return declared
        return held.type if held else default

    def _type_before_computing(self, name: str) -> ColumnType:
        column = self.computed[name]
        return column.declared if column.sql and column.declared.kind != "text" else TEXT

    def follow(self, layout: Layout, headers: list[str]) -> list[str]:
        """Returns the column for each header, as an earlier load recorded it in `layout`."""
        if len(headers) != len(layout.columns):
            raise BadFile(f"it has {len(headers)} columns, and had {len(layout.columns)}.")
        self.headers |= dict(zip(layout.columns, map(str.strip, headers), strict=True))
        return layout.columns

    def names(self, headers: list[str]) -> list[str]:
        """Returns the column for each header. Exact spellings are matched first, as `Net %` and `Net €` fold alike."""
        defaults = column_names(headers)
        owners = [(spelling, name) for name, own in self.spellings.items() for spelling in own]
        loose = [(folded(spelling), name) for spelling, name in owners]
        earlier = [(header, name) for name, header in self.previous.headers.items() if name in self.spellings]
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
        """Sets `columns` and `ignored` from the columns that each member supplies.

        Raises BadFile for new or missing columns that the config does not allow.
        """
        present = list(dict.fromkeys(name for names in supplied for name in names))
        if self.replay:
            self.columns = self.replay.shape.columns
            lost = [name for name in self.columns if name in self.previous.headers and name not in self.headers]
            if lost and not self.is_sparse:
                raise BadFile(f"its {_columns(lost)} cannot be found.")
            return
        self._ignore_filled(present)
        table = self.destination.columns
        defines_table = not table and not self.declared.keys() - self.stamps.keys()
        new = [name for name in present if name not in self.spellings and name not in self.ignored]
        new = [] if defines_table else new
        policy = self.spec.new_columns or ("add" if self.destination.made else "fail")
        if policy == "ignore":
            self.ignored += new

        required = self._required()
        used_up = self.headers.keys() - {*present, *required}  # by the transform
        unwritten = {*self.stamps, *self.ignored, *used_up}
        expected = dict.fromkeys([*self.expected(), *present])
        self.columns = [name for name in expected if name not in unwritten]
        absent = [name for name in self.columns if name not in present]
        self.inherited = [name for name in absent if name not in self.declared and name not in self.computed]
        for names in supplied:
            self._check_missing(names, new, required)
        if new and policy == "fail":
            raise BadFile(
                f"it has {_unknown(new)}, which the table lacks. Set new_columns to add or ignore, "
                "or name it in a column's from."
            )

    def _ignore_filled(self, present: list[str]) -> None:
        """Refuses a file's column that something else fills, or ignores the column if `new_columns` is `ignore`."""
        for name in present:
            if (filler := self._filler_of(name)) is None:
                continue
            if self.spec.new_columns != "ignore":
                raise BadFile(
                    f"its column {name} is one that {filler} fills. Rename it with from, or set new_columns to ignore."
                )
            self.ignored.append(name)

    def _filler_of(self, name: str) -> str | None:
        """Returns what fills a column in place of the file, such as "stamp" or "lookup", or None."""
        held = self.destination.columns.get(name)
        if folded(name) in map(folded, self.stamps):
            return "stamp"
        if folded(name) in map(folded, self.period):
            return "history"
        if folded(name) in map(folded, self.flags):
            return "current" if self.spec.current else "soft_delete"
        if name in self.computed and not self._replaces_own(name):
            return "sql" if self.computed[name].sql else "lookup"
        is_spare = name in self.declared and not self.declared[name].load
        return "the database" if held and held.computed and not is_spare else None

    def _check_missing(self, names: list[str], new: list[str], required: list[str]) -> None:
        """Raises BadFile if a member lacks a column that it must have, or seems to have renamed a column."""
        missing = [name for name in self.columns if name not in names]
        if not missing:
            return
        come = [name for name in new if name in names and name not in self.previous.ignored]
        if come and not (self.is_sparse and self.spec.missing_columns == "allow"):
            header = quoted(private(self.headers.get(come[0], come[0])))
            raise BadFile(
                f"it lacks {_columns(missing)} and has the unknown {_unknown(come)}. If that is a new name, write "
                f"{missing[0]}: {{type: {self.type_of(missing[0])}, from: [{header}]}} under columns. "
                f"If not, declare {private(come[0])} there too."
            )
        if needed := [name for name in missing if name in required]:
            raise BadFile(f"it lacks {_columns(needed)}, which the table cannot do without.")
        if self.spec.missing_columns == "fail" or len(missing) == len(self.columns):
            raise BadFile(f"it lacks {_columns(missing)}. To load NULL there, set missing_columns to allow.")


def _unknown(names: list[str]) -> str:
    """Lists unknown columns for a message. The names are marked private, as the supposed header may be a data row."""
    return _columns([private(name) for name in names])


def _columns(names: list[str]) -> str:
    return f"column {names[0]}" if len(names) == 1 else f"columns {listed(names)}"
