"""One table's rows from one delivery. Every format passes through here, to be named, typed and checked alike."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from file_etl.arrays import arrow_type, as_text
from file_etl.config.columns import TEXT, ColumnType
from file_etl.config.layout import Layout
from file_etl.config.table_keys import PARENT_LINE, Table
from file_etl.errors import BadFile, FileEtlError, counted, printable, private, shortened
from file_etl.reading import transform
from file_etl.reading.binding import Binding, Destination
from file_etl.reading.containers import Member
from file_etl.reading.context import ReadContext
from file_etl.reading.converter import Converter, Typed
from file_etl.reading.header import refuse_rows_above
from file_etl.reading.raw import Raw, Reject, Source
from file_etl.reading.rejects import Rejects
from file_etl.reading.source import open_source, rows_in
from file_etl.reading.stamps import StampValues, parent_lines, typed_stamp
from file_etl.reading.trailers import Totals, TotalsByFile
from file_etl.reading.values.convert import ValueFormat, convert
from file_etl.reading.values.dates import latest_short_year

PREVIEW_ROWS, PREVIEW_COLUMNS = 5, 20


class Rows:
    """Reads one table's typed rows from a delivery.

    Enter it with `with` to set `columns`, then iterate once. Each batch has those columns and `_line`.
    """

    def __init__(
        self,
        members: list[Member],
        spec: Table,
        destination: Destination,
        stamps: StampValues,
        function: Callable[[Any], Any] | None = None,
        totals: TotalsByFile | None = None,
        unlimited: bool = False,
        year_found: int | None = None,
    ) -> None:
        """The rows' counts and sums are added to `totals`. If `unlimited`, no number of bad rows fails the file."""
        self.members = members
        self.spec = spec
        self.stamps = stamps
        self.function = function
        self.replay = destination.replay
        self.is_lenient = self.replay is not None and self.replay.is_lenient
        self.latest_year = None if self.is_lenient else latest_short_year(year_found)
        self.binding = Binding(spec, destination)
        self.columns: dict[str, ColumnType] = {}
        self.count = 0
        self.left_out = 0  # by read.only, or by the transform
        self.left_out_by_only = 0
        self.has_stated_count = False  # a trailer has confirmed its number of records
        self._totals = totals or {}
        self.rejects = Rejects(spec, unlimited)
        self.counts_so_far: list[int] = []  # of good rows, at the end of each member
        self.notes: list[str] = []
        self.header_line: int | None = None  # in the member that was opened last
        self.padded: list[str] = []  # the text columns in which Excel shows numbers with leading zeros
        self.layouts: list[Layout] = []
        self.preview: list[list[str | None]] = []
        self._names: dict[str | None, list[str]] = {}
        self._parent_starts: dict[str | None, np.ndarray | None] = {}
        self._suggested: dict[str, ColumnType] = {}
        self._is_typed = False  # as `Source.typed`
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Rows":
        with contextlib.ExitStack() as stack:
            stack.callback(self.rejects.close)
            names, self._first = stack.enter_context(self._opened(self.members[0]))
            supplied = [names]
            for member in self.members[1:]:
                with self._opened(member) as (names, _):
                    supplied.append(names)
            binding = self.binding
            with self._errors_in_member(self.members[0] if len(self.members) == 1 else None):
                binding.fit(supplied)
            self.columns = binding.types(self.stamps, self._suggested)
            if binding.ignored:
                self.notes.append(printable(f"Ignored columns: {private(', '.join(binding.ignored))}"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._finished(self.members[0], self._first)
        for member in self.members[1:]:
            with self._opened(member) as (_, batches):
                yield from self._finished(member, batches)
        self._check_replay()
        self.rejects.set_records(self.count + self.rejects.count)

    def records(self, member: Member) -> Iterator[Raw]:
        """Reads a member again as text, to get the whole records of rows that were found to be bad after reading."""
        layout = self.layouts[self.members.index(member)]
        with member.open() as file:
            context = ReadContext(self.spec, self.binding.known, True, layout, self.binding.typed, self.is_lenient)
            yield from rows_in(open_source(file, member.name, context), context, layout.columns)

    def names_in(self, member: Member) -> list[str]:
        """Returns the column for each cell of a member's records."""
        return self._names[member.path]

    def set_aside(self, bad: list[Reject], member: Member) -> None:
        """Adds to `rejects` the rows that were found to be bad after reading."""
        with self._errors_in_member(member):
            self.rejects.add(bad, member.path, self.names_in(member))

    def spelling(self, name: str) -> ValueFormat:
        read, declared = self.spec.read, self.binding.declared.get(name)
        return ValueFormat(
            decimal=read.decimal,
            date_order=read.date_order,
            format=declared.format if declared else None,
            iso_too=self._is_typed,
            timezone=read.timezone,
            repeated_hour=read.repeated_hour,
            nulls=tuple(read.nulls),
            trim=read.trim,
            first_year=declared.first_year if declared else None,
            latest_year=self.latest_year,
            is_lenient=self.is_lenient,
        )

    def _fits(self, names: list[str], place: int, cell: str, is_unlike_rows: bool) -> bool:
        """Whether a cell is valid for its column. A column that is not declared is also judged by the rows' values."""
        name = names[place]
        if is_unlike_rows and name not in self.binding.declared:
            return False
        return not convert(pa.array([cell], pa.string()), self.binding.type_of(name), self.spelling(name))[1]

    def _check_replay(self) -> None:
        """Raises BadFile unless a replay read as many records, and as many bad rows, as the original load."""
        if not self.replay:
            return
        if self.replay.layouts is None:
            then, now = self.replay.rows + self.replay.rejected, self.count + self.rejects.count
        else:
            then, now = (sum(layout.records for layout in layouts) for layouts in (self.replay.layouts, self.layouts))
        if now != then:
            raise BadFile(f"it gives {counted(now, 'record')}, and gave {then:,}.")
        if self.rejects.count != self.replay.rejected:
            raise BadFile(f"it gives {counted(self.rejects.count, 'bad row')}, and gave {self.replay.rejected:,}.")

    @contextlib.contextmanager
    def _errors_in_member(self, member: Member | None) -> Iterator[None]:
        """Adds a zip member's path to any BadFile raised within the block, and turns unexpected errors into BadFile."""
        try:
            yield
        except BadFile as error:
            if member is None or member.path is None:
                raise
            raise error.within(f"in {shortened(member.path, 200)}") from None
        except (FileEtlError, OSError, MemoryError):
            raise
        except Exception as error:  # left pending, the file would hold up its feed for good
            raise BadFile(
                f"it met an unexpected fault in the reader: {shortened(private(repr(error)), 300)}"
            ) from error

    @contextlib.contextmanager
    def _opened(self, member: Member) -> Iterator[tuple[list[str], Iterator[Typed]]]:
        """Opens a member, and yields the columns that it supplies after any transform, and its typed batches."""
        with member.open() as file:
            with self._errors_in_member(member):
                recorded = self.replay.layout_of(member.path) if self.replay else None
                is_replay = self.replay is not None
                context = ReadContext(
                    self.spec, self.binding.known, is_replay, recorded, self.binding.typed, self.is_lenient
                )
                source = open_source(file, member.name, context)
                headers = [*source.headers, *context.from_line]
                names = self.binding.follow(recorded, headers) if recorded else self.binding.names(headers)
                context.found(member=member.path, columns=names)
                self._names[member.path], self._is_typed = names, source.typed
                self._parent_starts[member.path], self.header_line = context.parent_starts, context.layout.header_line
                padded = [name for at, name in zip(context.layout.named, names, strict=False) if at in context.padded]
                self.padded += [name for name in padded if self.binding.type_of(name).kind == "text"]
                refuse_rows_above(context, partial(self._fits, names))
                self.binding.is_sparse |= source.sparse
                if source.sparse and not headers:  # it has no records, and so lacks nothing
                    names = self.binding.expected()
                    source = replace(source, batches=_refuse_any_record(source.batches))
                batches = self._typed(names, source, context, self._totals.get(member.listed_as))
                if self.function:
                    batches = self._transformed(batches)
                    first = next(batches)
                    names, batches = list(first.columns), itertools.chain([first], batches)
            yield names, batches

    def _typed(self, names: list[str], source: Source, context: ReadContext, stated: Totals | None) -> Iterator[Typed]:
        """Converts a member's batches to their columns' types, and then checks the trailer.

        Yields at least one batch, so that a transform can show its columns for a file with no rows.
        """
        binding = self.binding
        trailer = Totals(self.spec, context.trailer.groupindex if context.trailer else ())
        groups = dict(zip(binding.declared, self.spec.read_columns, strict=True))
        plan = {}
        for name in names:
            declared = binding.declared.get(name)
            # A transform may change a column's type, so a table that it made says nothing about its input.
            untyped = self.function and not declared and binding.destination.made
            column = TEXT if untyped else binding.type_of(name)
            if self.function and column.kind == "text":
                column = TEXT  # its length is checked after the transform, which may be there to shorten it
            plan[name] = column, self.spelling(name)
        typed = [at for at, name in enumerate(names) if plan[name][0].kind != "text" and binding.holds_no_words(name)]
        batches = rows_in(source, context, names, typed)
        converter = Converter(plan, {names[at]: remedy for at, remedy in source.repeats.items()})
        for raw in itertools.chain([next(batches, None) or Raw.of_rows([], [], len(names))], batches):
            wanted = {
                name: text
                for name, text in zip(names, raw.columns, strict=True)
                if self.function or name in self.columns
            }
            for totals in filter(None, (trailer, stated)):
                totals.add("rows", raw.size)
                for name in wanted:
                    if groups.get(name) in totals.sums:  # with the rows that are bad in some other column
                        totals.add(groups[name], convert(wanted[name], *plan[name])[0])
            yield converter.converted(wanted, raw)
        trailer.check_trailers(context)
        self.has_stated_count |= "rows" in trailer.sums
        self.left_out += context.left_out
        self.left_out_by_only += context.left_out
        self.notes += context.all_notes()
        self.layouts.append(context.layout)

    def _transformed(self, batches: Iterator[Typed]) -> Iterator[Typed]:
        """Applies the user's transform to each batch, and converts the result to the columns' types."""
        assert self.function
        names, dropped = None, 0
        for batch in batches:
            for name in self.binding.declared.keys() - {*batch.columns, *self.binding.stamps}:
                if self.spec.missing_columns == "allow":
                    batch.columns[name] = pa.nulls(len(batch.lines), arrow_type(self.binding.type_of(name)))
            suggested, raw = transform.apply(self.function, batch.columns, batch.lines)
            if names is None:
                headers, sources = list(suggested), dict(self.binding.headers)
                names = [
                    own if own in batch.columns else name
                    for own, name in zip(headers, self.binding.names(headers), strict=True)
                ]
                self.binding.headers = sources
                self._suggested = dict(zip(names, suggested.values(), strict=True)) | self._suggested
                read = self.spec.read
                spelling = ValueFormat(
                    timezone=read.timezone, repeated_hour=read.repeated_hour, latest_year=self.latest_year
                )
                converter = Converter(
                    {name: (self.binding.type_of(name, self._suggested[name]), spelling) for name in names}
                )
            elif list(suggested) != headers:
                raise BadFile("the transform must return the same columns for every batch.")
            dropped += len(np.setdiff1d(batch.lines, raw.lines))
            texts = dict(zip(names, raw.columns, strict=True))
            typed = converter.converted(texts, raw)
            yield replace(typed, bad=[*batch.bad, *typed.bad], raw=batch.raw)
        self.left_out += dropped
        if dropped:
            self.notes.append(f"The transform left out {counted(dropped, 'row')}")

    def _finished(self, member: Member, batches: Iterator[Typed]) -> Iterator[pa.RecordBatch]:
        """Adds the missing columns, the stamps and `_line`, and sets the bad rows aside."""
        with self._errors_in_member(member):
            for batch in batches:
                columns = {name: self._column(batch, name) for name in self.binding.columns}
                columns |= {name: self.stamped(name, member.path, batch.lines) for name in self.binding.stamps}
                rows = self._without_empty(pa.record_batch({**columns, "_line": pa.array(batch.lines)}), batch.bad)
                bad = [*batch.raw.bad, *map(batch.raw.with_cells, batch.bad)]
                self.rejects.add(bad, member.path, self.names_in(member))
                if len(rows):
                    self._show(rows)
                    self.count += len(rows)
                    yield rows
        self.counts_so_far.append(self.count)

    def stamped(self, name: str, member: str | None, lines: np.ndarray) -> pa.Array:
        """Returns a stamp column's values for some lines of a member."""
        stamp, values = self.binding.stamps[name], {**self.stamps, "member": member}
        if stamp == PARENT_LINE:
            return parent_lines(name, self._parent_starts[member], lines, self.columns[name])
        if stamp not in values:
            raise BadFile(f"its name does not fit the pattern in files, so it has no {{{stamp}}}.")
        return pa.repeat(typed_stamp(name, values[stamp], self.columns[name]), len(lines))

    def stamped_slices(self) -> Iterator[pa.RecordBatch]:
        """Yields each member's slice, if all `per` columns are stamps. A file has these slices even with no rows."""
        for member in self.members if self.spec.is_sliced_by_stamps else ():
            yield pa.record_batch({name: self.stamped(name, member.path, np.ones(1)) for name in self.binding.per})

    def _column(self, batch: Typed, name: str) -> pa.Array:
        if name in batch.columns:
            return batch.columns[name]
        return pa.nulls(len(batch.lines), arrow_type(self.columns[name]))

    def _without_empty(self, rows: pa.RecordBatch, bad: list[Reject]) -> pa.RecordBatch:
        """Moves to `bad` the rows that lack a required value, and returns the rest.

        If the table has SQL, this check is made later, on the rows that the SQL keeps.
        """
        for name in self.binding.columns:
            if self.spec.has_sql or not rows[name].null_count or not (problem := self.binding.why_needed(name)):
                continue
            bad += [Reject(line, name, "", problem) for line in rows["_line"].filter(rows[name].is_null()).to_pylist()]
            rows = rows.filter(rows[name].is_valid())
        return rows

    def _show(self, rows: pa.RecordBatch) -> None:
        """Fills `preview` from the first batch that has rows."""
        if not self.preview:
            top = rows.slice(0, PREVIEW_ROWS).columns[:-1][:PREVIEW_COLUMNS]
            texts = zip(*(as_text(column).to_pylist() for column in top), strict=True)
            self.preview = [[cell and shortened(cell, 60) for cell in row] for row in texts]


def _refuse_any_record(batches: Iterator[Raw]) -> Iterator[Raw]:
    """Raises BadFile if a document with no columns has any record, as such a record must be bad or empty."""
    for raw in batches:
        raise BadFile(raw.bad[0].reason if raw.bad else "its records have no fields. See read.records.")
    yield from ()
