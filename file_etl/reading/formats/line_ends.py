"""`read.line_end`: rewrites text so that each record is one line, and the line breaks within values are hidden."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from file_etl.errors import BadFile
from file_etl.reading import text
from file_etl.reading.raw import MAX_RECORD_BYTES, Raw
from file_etl.storage.store import File

# Unicode keeps these two code points for a program's own use.
_STAND_INS = {"\r": "\ufdd0", "\n": "\ufdd1"}


class LineEnds:
    """Reads one file's blocks, and restores the values that are parsed from them. With no key, it changes nothing."""

    def __init__(self, line_end: str | None) -> None:
        self.line_end = line_end
        self._originals: list[tuple[str, str]] = []  # each stand-in with its text, in the order to put them back

    def blocks(self, file: File, encoding: str) -> Iterator[tuple[bytes, bool]]:
        """Yields UTF-8 blocks of whole records, each with whether it is the last."""
        return self._rewritten(file, encoding, self.line_end) if self.line_end else text.blocks(file, encoding)

    def _rewritten(self, file: File, encoding: str, line_end: str) -> Iterator[tuple[bytes, bool]]:
        signs = line_end.rstrip("\r\n").encode()
        # bcp writes CR LF where it is told \n.
        breaks = rb"\r?\n" if line_end.encode() == signs + b"\n" else re.escape(line_end.encode()[len(signs) :])
        pattern = re.compile(b"(" + re.escape(signs) + breaks + b")")
        self._originals = [("\n", line_end)] * bool(signs) + [(own, real) for real, own in _STAND_INS.items()]
        rest, has_any = b"", False
        for chunk, is_last in text.chunks(file, encoding):
            *parts, rest = pattern.split(rest + chunk)
            has_any |= bool(parts)
            if len(rest) > MAX_RECORD_BYTES or (is_last and not has_any and b"\n" in rest.strip()):
                raise BadFile(f"its records do not end with read.line_end, {line_end!r}, or one {text.TOO_LONG}.")
            records, ends = [_hidden(part) for part in parts[::2]], parts[1::2]
            block = b"".join(own + (b"\n" if signs else end) for own, end in zip(records, ends, strict=True))
            if is_last:
                yield block + _hidden(rest.rstrip(b"\r\n\x1a").removesuffix(signs)), True
            elif block:
                yield block, False

    def restored_text(self, value: str) -> str:
        for stand_in, original in self._originals:
            value = value.replace(stand_in, original)
        return value

    def restored(self, raw: Raw) -> Raw:
        for stand_in, original in self._originals:
            raw.columns = [pc.replace_substring(column, stand_in, original) for column in raw.columns]
        if self._originals:
            raw.bad = [
                bad._replace(text=self.restored_text(bad.text), cells=list(map(self.restored_text, bad.cells)))
                for bad in raw.bad
            ]
        return raw


def _hidden(record: bytes) -> bytes:
    for real, stand_in in _STAND_INS.items():
        if stand_in.encode() in record:
            raise BadFile(f"it holds U+{ord(stand_in):X}, which is no character. Check read.encoding.")
        record = record.replace(real.encode(), stand_in.encode())
    return record
