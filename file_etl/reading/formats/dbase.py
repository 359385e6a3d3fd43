"""dBase and FoxPro tables. dbfread parses the header and the binary values. Numbers keep the digits that they have."""

import struct
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from dbfread.codepages import codepages
from dbfread.dbf import DBFField, DBFHeader
from dbfread.field_parser import FieldParser

from file_etl.errors import BadFile, private, quoted
from file_etl.reading import text
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import BLOCK_BYTES, AmbiguousLayout, Raw, Reject, Source, check_width
from file_etl.storage.store import File

_DELETED = ord("*")
_NULL_FLAGS = "0"  # the type of FoxPro's hidden field that has a bit for each field that may be NULL
_MAY_BE_NULL = 2
_FOXPRO = (0x30, 0x31, 0x32)


def read(file: File, context: ReadContext) -> Source:
    try:
        table = _Table(file, context)
    except (struct.error, ValueError):
        raise BadFile("it cannot be read as a dBase table. It may be cut off, or text: see read.format.") from None
    check_width(len(table.columns))
    context.found(encoding=table.encoding)
    context.hints.strings = {at for at, field in enumerate(table.columns) if field.type in "CV"}
    context.hints.numbers = {at for at, field in enumerate(table.columns) if field.type in "NFIY"}
    return Source([field.name for field in table.columns], table.batches(), may_have_footer=False, typed=True)


class _Table:
    """An open dBase file. dbfread's own class needs a file that has a name, which a decrypted one must not have."""

    def __init__(self, file: File, context: ReadContext) -> None:
        self.file = file
        self.context = context
        self.header = DBFHeader.read(file)
        self.encoding = self._encoding()
        self.fields = list(self._fields())
        self.columns = [field for field in self.fields if field.type != _NULL_FLAGS]
        self.parser = FieldParser(SimpleNamespace(header=self.header, encoding="ascii", char_decode_errors="strict"))
        if not self.columns or self.fields[-1].place.stop > self.header.recordlen:
            raise ValueError
        if unknown := [field for field in self.fields if not self.parser.field_type_supported(field.type)]:
            raise BadFile(f"its field {quoted(unknown[0].name)} has the unknown dBase type {quoted(unknown[0].type)}.")
        self._check_size()

    def _encoding(self) -> str:
        """Returns read.encoding if that is set, or else the code page that the header names."""
        read, recorded = self.context.spec.read, self.context.recorded
        if recorded and recorded.encoding:
            return recorded.encoding
        stated = codepages.get(self.header.language_driver, ["ascii"])[0]
        return read.encoding if "encoding" in read.model_fields_set or stated == "ascii" else stated

    def _fields(self) -> Iterator[Any]:
        """Yields the field descriptors, each with its place in a record and its bits in the null flags."""
        start, bit = 1, 0
        while self.file.tell() < self.header.headerlen - 1 and (data := self.file.read(DBFField.size))[:1] != b"\r":
            field = DBFField.unpack(data)
            field.type, field.name = field.type.decode(), self._decoded(field.name.partition(b"\0")[0], "its header")
            length = field.length + (field.decimal_count << 8 if field.type == "C" else 0)
            field.place, start = slice(start, start + length), start + length
            field.length_bit = field.null_bit = 0
            if field.type == "V":
                field.length_bit, bit = 1 << bit, bit + 1
            if self.header.dbversion in _FOXPRO and field.reserved1 & _MAY_BE_NULL and field.type != _NULL_FLAGS:
                field.null_bit, bit = 1 << bit, bit + 1
            yield field

    def _check_size(self) -> None:
        found = (self.file.seek(0, 2) - self.header.headerlen) // self.header.recordlen
        self.file.seek(self.header.headerlen + self.header.numrecords * self.header.recordlen)
        has_more = found > self.header.numrecords and self.file.read(1) == b" "
        if found < self.header.numrecords or has_more:
            raise BadFile(
                f"its header gives {self.header.numrecords:,} records, but it has {max(found, 0):,}. "
                "It may have been cut off, or copied while it was open."
            )

    def batches(self) -> Iterator[Raw]:
        count, size = self.header.numrecords, self.header.recordlen
        self.file.seek(self.header.headerlen)
        for first in range(0, count, step := max(BLOCK_BYTES // size // 4, 1)):
            data = self.file.read(min(step, count - first) * size)
            if all(field.type in "CNFDL" for field in self.fields):
                text.refuse_wrong_encoding(data, self.encoding)
            rows, bad = dict[int, list[str]](), list[Reject]()
            for number, start in enumerate(range(0, len(data), size), first + 1):
                if data[start] == _DELETED:
                    self.context.skip("deleted", number, "the table marks this record as deleted")
                    continue
                try:
                    rows[number] = self._row(data[start : start + size], number)
                except (ValueError, OverflowError, struct.error) as error:
                    bad.append(Reject(number, None, "", f"it has a value that is not valid: {private(error)}."))
            yield Raw.of_rows(list(rows.values()), list(rows), len(self.columns), bad)

    def _row(self, record: bytes, number: int) -> list[str]:
        last = self.fields[-1]
        flags = int.from_bytes(record[last.place], "little") if last.type == _NULL_FLAGS else 0
        row = []
        for field in self.columns:
            data = record[field.place]
            data = data[: data[-1]] if flags & field.length_bit else data
            row.append("" if flags & field.null_bit else self._cell(field, data, number))
        return row

    def _cell(self, field: Any, data: bytes, number: int) -> str:
        point = self.context.spec.read.decimal
        if field.type in "CV":
            return self._decoded(data.rstrip(b"\0 "), f"record {number}")
        if field.type in "NF":  # GDAL writes a NULL as stars
            return data.strip(b"\0 *").decode("latin-1").replace(",", ".").replace(".", point)
        if field.type in "MGP" or (field.type == "B" and self.header.dbversion not in _FOXPRO):
            if data.strip(b"\0 0"):
                raise BadFile(
                    f"its field {quoted(field.name)} is a memo, whose text is in a separate .dbt or .fpt file. "
                    "Have the table sent without memos, or as CSV."
                )
            return ""
        value = None if field.type in "DL" and not data.strip(b"\0") else self.parser.parse(field, data)
        if value is None or isinstance(value, bool):
            return "" if value is None else str(value).lower()
        return str(value).replace(".", point) if field.type in "YBO" else str(value)

    def _decoded(self, data: bytes, where: str) -> str:
        try:
            return data.decode(self.encoding)
        except UnicodeDecodeError:
            self.file.seek(self.header.headerlen)
            likely = text.suggest_encoding(data + b" ".join(self.file.read(BLOCK_BYTES).replace(b"\0", b" ").split()))
            hint = f", perhaps to {likely}" if likely else ""
            remedy = {"encoding": likely} if likely else {}
            raise AmbiguousLayout(f"{where} is not {self.encoding}. Set read.encoding{hint}.", remedy) from None
