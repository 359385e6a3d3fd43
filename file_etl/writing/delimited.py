"""Delimited text, as RFC 4180 has it. NULL is an empty field, and an empty text is a pair of quotes."""

import codecs
import re
from collections.abc import Iterator

from file_etl.config.export_keys import Export
from file_etl.db.extractor import QueryResult, TextBatch
from file_etl.storage.store import File
from file_etl.writing.values import Unwritable

_OF_THE_SERVER = tuple(",;|\t")  # the delimiters with which a server's own CSV is used


def write(export: Export, result: QueryResult, target: File) -> int:
    delimiter, line_end, encoding = export.delimiter, export.write.line_end, export.write.encoding
    special = "".join(f"\\x{{{ord(sign):x}}}" for sign in f'"\r\n{delimiter}{line_end}')
    encoder, count = codecs.getincrementalencoder(encoding)(), 0
    if export.write.header:
        header = delimiter.join(_quoted(name, delimiter + line_end) for name in result.names) + line_end
        if sign := _first_unencodable(header, encoding):
            raise Unwritable(f"the header has {sign}, which {encoding} cannot hold.")
        target.write(encoder.encode(header))
    if result.csv and delimiter in _OF_THE_SERVER and (line_end, encoding) == ("\n", "utf-8"):
        for lines, rows in result.csv(delimiter):
            target.write(lines)
            count += rows
        return count
    for batch in result.batches:
        text = _lines(batch, delimiter, line_end, f"^$|[{special}]")
        if _first_unencodable(text, encoding):
            raise next(_unencodable(batch, result.names, count, encoding))
        target.write(encoder.encode(text))
        count += len(batch[0])
    target.write(encoder.encode("", final=True))
    return count


def _quoted(text: str, signs: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(f'^$|["\\r\\n{re.escape(signs)}]', text) else text


def _lines(batch: TextBatch, delimiter: str, line_end: str, needs_quotes: str) -> str:
    """Joins a batch into lines. Arrow's CSV writer would quote every number, as each is exact text here."""
    import pyarrow.compute as pc

    from file_etl.arrays import data_of

    fields = []
    for column in batch:
        if pc.any(is_special := pc.match_substring_regex(column, needs_quotes)).as_py():
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
            column = pc.if_else(is_special, quoted, column)
        fields.append(column.fill_null(""))
    return str(
        data_of(pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, delimiter), "", line_end)), "utf-8"
    )


def _first_unencodable(text: str, encoding: str) -> str | None:
    """Names the first character that would not be read back as it is, such as U+20AC. Some codecs bend one silently."""

    def survives(part: str) -> bool:
        return part.encode(encoding, "ignore").decode(encoding, "replace") == part

    if encoding.startswith("utf") or survives(text):
        return None
    return next((f"U+{ord(sign):04X}" for sign in dict.fromkeys(text) if not survives(sign)), None)


def _unencodable(batch: TextBatch, names: list[str], rows_before: int, encoding: str) -> Iterator[Unwritable]:
    for row, values in enumerate(zip(*(column.to_pylist() for column in batch), strict=True), rows_before + 1):
        for name, value in zip(names, values, strict=True):
            if sign := _first_unencodable(value or "", encoding):
                yield Unwritable.at(row, name, f"{encoding} cannot hold {sign}. Choose another write.encoding.")
    yield Unwritable(f"{encoding} cannot hold the delimiter or the line end.")
