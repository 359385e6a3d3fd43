"""Computes where each field of a copybook lies in its record."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from file_etl.authoring.copybook.entries import Entry, records_in
from file_etl.authoring.copybook.pictures import Form, form_of
from file_etl.errors import ConfigError, Refused, explained

_MOST_FIELDS = 20_000


@dataclass(frozen=True, eq=False)
class Field:
    """An elementary item at its byte offset. Each occurrence in an OCCURS is a Field of its own."""

    entry: Entry
    form: Form
    start: int
    groups: tuple[Entry, ...]  # from the outermost
    numbers: tuple[int, ...]  # its index in each OCCURS
    counts: tuple["Count", ...]  # that must be reached for it to be there
    moves_with: "Varying | None"  # an earlier OCCURS DEPENDING ON, which may shift this field

    @property
    def end(self) -> int:
        return self.start + self.form.size

    def fields(self) -> Iterator["Field"]:
        yield self

    @property
    def name(self) -> str:
        return self.entry.name + (f"({', '.join(map(str, self.numbers))})" if self.numbers else "")


class Count(NamedTuple):
    """The counter of an OCCURS DEPENDING ON, and the least value at which an occurrence exists."""

    field: Field
    least: int


class Varying(NamedTuple):
    """An OCCURS DEPENDING ON."""

    counter: Field
    start: int
    end: int
    most: int


@dataclass(eq=False)
class Part:
    """An entry, or one occurrence of it, with everything below it."""

    entry: Entry
    end: int
    items: list["Field | Part | Choice"]

    def fields(self) -> Iterator[Field]:
        for item in self.items:
            yield from item.fields()

    def choices(self) -> Iterator["Choice"]:
        """Yields the outermost choices (sets of REDEFINES) in this part."""
        for item in self.items:
            if isinstance(item, Choice):
                yield item
            elif isinstance(item, Part):
                yield from item.choices()


@dataclass(eq=False)
class Choice:
    """Entries that redefine each other."""

    start: int
    parts: list[Part]

    @property
    def end(self) -> int:
        return max(part.end for part in self.parts)

    def fields(self) -> Iterator[Field]:
        for part in self.parts:
            yield from part.fields()


@dataclass(frozen=True)
class _Within:
    """The groups and OCCURS that enclose an entry."""

    groups: tuple[Entry, ...] = ()
    numbers: tuple[int, ...] = ()
    counts: tuple[Count, ...] = ()


def read_copybook(path: Path) -> Part:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ConfigError(f"The copybook cannot be read: {explained(error)}") from None
    try:
        records = records_in(text)
        for earlier, record in itertools.pairwise(records):  # as they do in a file's description
            record.redefines = earlier.name
        return _Placer().part(Entry(0, children=records), 0, _Within())
    except Refused as error:
        raise Refused(f"{path.name}: {error} Nothing was added.") from None


@dataclass
class _Placer:
    """Gives each field its byte offset."""

    placed: list[Field] = field(default_factory=list)
    varying: Varying | None = None

    def part(self, entry: Entry, start: int, within: _Within) -> Part:
        """Lays out an entry, with all its occurrences, from the offset `start`."""
        if entry.occurs is None:
            return self._once(entry, start, within)
        count = self._count_of(entry) if entry.depending_on else None
        part = Part(entry, start, [])
        for turn in range(1, entry.occurs + 1):
            counts = (*within.counts, Count(count, turn)) if count else within.counts
            own = self._once(entry, part.end, replace(within, numbers=(*within.numbers, turn), counts=counts))
            part.items.append(own)
            part.end = own.end
        self.varying = Varying(count, start, part.end, entry.occurs) if count else self.varying
        return part

    def _count_of(self, entry: Entry) -> Field:
        """Returns the field that the entry's DEPENDING ON names."""
        name, *groups = entry.depending_on
        for own in reversed(self.placed):
            is_within = set(groups) <= {group.name.upper() for group in own.groups}
            if own.entry.name.upper() == name and is_within and own.form.type == "integer":
                return own
        raise Refused(f"{entry.name} depends on {name}, which is no whole number above it.")

    def _once(self, entry: Entry, start: int, within: _Within) -> Part:
        """Lays out one occurrence of an entry."""
        if not entry.children:
            own = self._field(entry, start, within)
            return Part(entry, own.end, [own])
        whole, within = Part(entry, start, []), replace(within, groups=(*within.groups, entry))
        for same_place in _by_place(entry.children):
            before, parts, after = self.varying, [], []
            for child in same_place:
                self.varying = before
                parts.append(self.part(child, whole.end, within))
                after.append(self.varying)
            self.varying = next((own for own in after if own is not before), before)
            item = Choice(whole.end, parts) if len(parts) > 1 else parts[0]
            whole.items.append(item)
            whole.end = item.end
        return whole

    def _field(self, entry: Entry, start: int, within: _Within) -> Field:
        form = form_of(entry)
        if entry.is_synchronized and entry.usage not in (None, "DISPLAY", "COMP-3"):
            if within.numbers:
                raise Refused(f"{entry.name} is SYNCHRONIZED within an OCCURS, which is not supported.")
            start += -start % (8 if entry.usage == "COMP-2" else min(form.size, 4))
        if len(self.placed) == _MOST_FIELDS:
            raise Refused(f"with {entry.name} it has more than {_MOST_FIELDS:,} fields.")
        self.placed.append(Field(entry, form, start, within.groups, within.numbers, within.counts, self.varying))
        return self.placed[-1]


def _by_place(entries: list[Entry]) -> list[list[Entry]]:
    """Groups the entries that redefine each other, and so share their bytes."""
    places: list[list[Entry]] = []
    for entry in entries:
        if not entry.redefines:
            places.append([entry])
        elif places and entry.redefines.upper() in (own.name.upper() for own in places[-1]):
            places[-1].append(entry)
        elif not places and entry.level == 1:  # of a record that the program has
            places.append([entry])
        else:
            raise Refused(f"{entry.name} redefines {entry.redefines}, which is not the entry before it.")
    return places
