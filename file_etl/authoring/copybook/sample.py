"""Detects a sample's encoding and record boundaries, and tests which fields its records fit."""

import collections
import contextlib
import itertools
import string
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from file_etl.authoring.copybook.layout import Choice, Count, Field, Part
from file_etl.authoring.yaml_lines import Keys
from file_etl.config.column_keys import Column
from file_etl.config.table_keys import Table
from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.containers import Member
from file_etl.reading.formats.fixed_records import records_of
from file_etl.reading.values.stored import Problems, counts, stored_number

EBCDIC, _ASCII, _EXTENDED = "cp037", "utf-8", "cp1252"
_MOST_RECORDS, _FOREIGN_RECORDS, _MOST_BYTES = 1000, 20, 1 << 24


def column_of(field: Field) -> Keys:
    """Returns the config keys of the column that reads a field."""
    form = field.form
    place = f"{field.start + 1}-{field.end}" if form.size > 1 else str(field.end)
    keys = {"type": form.type if form.type != "text" else None, "at": place, "stored": form.stored}
    return {key: value for key, value in keys.items() if value}


class Sample:
    """Some records of a file, with the `read` keys by which they were split and are decoded."""

    def __init__(self, member: Member, layout: Part, read: Keys, records: list[bytes]) -> None:
        self.member = member
        self.layout = layout
        self.read = read
        self.records = records
        self.encoding: str = read["encoding"]
        self._space = " ".encode(self.encoding)
        self._fits: dict[Field, np.ndarray] = {}

    def with_records(self, records: list[bytes]) -> "Sample":
        return Sample(self.member, self.layout, self.read, records)

    def in_blocks(self) -> Iterator["Sample"]:
        """Yields the whole file, as one Sample for each block of records."""
        return map(self.with_records, _blocks(self.member, self.layout, self.read))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(record) for record in self.records])

    def _bytes(self, field: Field) -> np.ndarray:
        size = field.form.size
        data = b"".join(record[field.start : field.end].ljust(size, self._space) for record in self.records)
        return np.frombuffer(data, np.uint8).reshape(-1, size)

    def values(self, field: Field, problems: Problems | None = None) -> pa.Array:
        if field.form.stored:
            column = Column.model_validate(column_of(field))
            return stored_number(self._bytes(field), column, self.encoding, ".", {} if problems is None else problems)
        texts = [own.tobytes().decode(self.encoding, "replace").strip(" \0") for own in self._bytes(field)]
        return pa.array(texts, pa.string())

    def has(self, field: Field) -> np.ndarray:
        """Returns for each record whether the field is present and not blank."""
        is_written = (self._bytes(field) != ord(self._space)).any(axis=1)
        return np.logical_and.reduce([is_written, *map(self.reaches, field.counts)])

    def reaches(self, count: Count) -> np.ndarray:
        """Returns for each record whether its DEPENDING ON counter is at least `count.least`."""
        return counts(self.values(count.field)) >= count.least

    def is_blank(self, start: int, end: int) -> np.ndarray:
        return np.array([not record[start:end].strip(self._space + b"\0") for record in self.records])

    def fits(self, field: Field) -> np.ndarray:
        """Returns for each record whether the field is blank, absent, or valid for its picture."""
        if field not in self._fits:
            self._fits[field] = self._is_readable(field) | ~self.has(field)
        return self._fits[field]

    def _is_readable(self, field: Field) -> np.ndarray:
        fits, problems = np.ones(len(self.records), bool), Problems()
        if field.entry.is_filler or field.form.unsupported:
            return fits
        values = self.values(field, problems)
        fits[list(problems)] = False
        if field.form.stored:
            return fits
        wrong = "[\0-\x1f\x7f-\x9f\ufffd]" if field.form.type == "text" else "[^0-9 $+,.-]"
        return ~pc.match_substring_regex(values, wrong).to_numpy(zero_copy_only=False)

    def share(self, item: Field | Part | Choice) -> np.ndarray:
        """Returns for each record the share of the item's bytes that lie in fields that fit."""
        if isinstance(item, Field):
            return self.fits(item).astype(float)
        if isinstance(item, Choice):
            named = [part for part in item.parts if part.entry.children or not part.entry.is_filler]
            return np.max([self.share(part) for part in named or item.parts], axis=0)
        sizes = [sum(own.form.size for own in one.fields()) for one in item.items]
        return np.average([self.share(one) for one in item.items], axis=0, weights=sizes)

    @property
    def plainness(self) -> float:
        """The share of the text that is English letters, digits and spaces.

        Encodings are compared by this, as most bytes decode without error in any code page.
        """
        plain = np.frombuffer((string.ascii_letters + string.digits + " ").encode(self.encoding), np.uint8)
        fields = [own for own in self.layout.fields() if own.entry.usage in (None, "DISPLAY")]
        data = np.concatenate([self._bytes(own).ravel() for own in fields] or [plain])
        return float(np.isin(data, plain).mean())

    def is_whole(self, item: Field | Part | Choice) -> np.ndarray:
        """Returns for each record whether all of the item's fields fit."""
        return np.isclose(self.share(item), 1, rtol=0, atol=1e-9)


def sample_of(member: Member, layout: Part) -> Sample:
    """Samples the file, with the encoding and record length that fit the copybook best."""
    samples = [own for encoding in (EBCDIC, _ASCII, _EXTENDED) for own in _cut_each_way(member, layout, encoding)]
    if not samples:
        with member.open() as file:
            size = file.seek(0, 2)
        raise BadFile(
            f"the copybook's record has {layout.end:,} bytes. The file's {size:,} are no multiple of that, and it has "
            "neither lines nor record descriptors of at most that length. It may have a header, or another copybook."
        )
    is_ebcdic = max(samples, key=lambda sample: sample.plainness).encoding == EBCDIC
    samples = [sample for sample in samples if (sample.encoding == EBCDIC) == is_ebcdic]
    return max(samples, key=lambda sample: round(sample.share(layout).mean(), 6))


def _cut_each_way(member: Member, layout: Part, encoding: str) -> Iterator[Sample]:
    """Yields a Sample for each way of splitting the file into records that works, the likeliest first.

    Where fields are binary, a line's end can be found only by counting bytes.
    """
    ends = [b"\x15", b"\x25"] if encoding == EBCDIC else [b"\n", b"\r\n"]
    ways: list[tuple[int | str | None, bytes]] = [("variable", b""), (layout.end, b"")]
    if _is_text(layout):
        ways.append((None, b""))
    else:
        ways += [(layout.end + len(end), end) for end in ends]
    for length, end in ways:
        read = {"encoding": encoding} | ({"record_length": length} if length else {})
        with contextlib.suppress(BadFile):
            records = _some(itertools.chain.from_iterable(_blocks(member, layout, read)), layout.end)
            beyond = {record[layout.end :].strip(" ".encode(encoding)) for record in records}
            if beyond == {end}:
                yield Sample(member, layout, read, records)


def _is_text(layout: Part) -> bool:
    return all(own.entry.usage in (None, "DISPLAY") for own in layout.fields())


def _some(records: Iterable[bytes], size: int) -> list[bytes]:
    """Picks the first and last records, others from all over the file, and some that show the code page."""
    most = max(min(_MOST_RECORDS, _MOST_BYTES // size), 2)
    spread: list[bytes] = []
    foreign: list[bytes] = []
    last, step = collections.deque[bytes](maxlen=1), 1
    for number, record in enumerate(records):
        if number % step:
            last.append(record)
        else:
            spread.append(record)
            last.clear()
        if number % step and len(foreign) < _FOREIGN_RECORDS and not record.isascii():
            foreign.append(record)
        if len(spread) > most:
            spread, step = spread[::2], 2 * step
    return [*spread, *foreign, *last]


def _blocks(member: Member, layout: Part, read: Keys) -> Iterator[list[bytes]]:
    """Yields the file's records in blocks, without the blank records."""
    last = {"at": str(layout.end)} | ({} if _is_text(layout) else {"type": "integer", "stored": "binary"})
    spec = Table.model_validate({"table": "sample", "read": read, "columns": {"last": last}})
    blank = " \x1a".encode(read["encoding"])
    with member.open() as file:
        for block in records_of(file, spec, text.skip_mark(file, read["encoding"])):
            if records := [record for record in block if record.strip(blank)]:
                yield records
