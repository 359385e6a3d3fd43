"""Column types and column names, shared by the config, the readers and the warehouse."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

LINEAGE = ("_file_id", "_file_name", "_line", "_loaded_at")
NAME_BYTES = 63  # PostgreSQL's limit, the lowest of the databases
KINDS = ("text", "integer", "decimal", "float", "boolean", "date", "time", "timestamp", "timestamptz")
MOMENTS = ("date", "timestamp", "timestamptz")  # the kinds that can bound a period
_TYPE = re.compile(r"([a-z]+)\s*(?:\(\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\))?")


@dataclass(frozen=True)
class ColumnType:
    """What a column can hold. The kind `other` is a database's own type, such as uuid, that is sent as text."""

    kind: str
    size: int | None = None  # characters of text, digits of a decimal, bits of an integer or float; None: no limit
    scale: int | None = None  # digits after the point of a decimal, or of a time's seconds
    unsigned: bool = False
    exact_digits: int | None = None  # where the database keeps a decimal as a float
    unit: str = "characters"  # what a text's size counts: also "bytes" of UTF-8, or "units" of UTF-16
    allowed: str | None = None  # a regular expression for the only texts that the column keeps as they are
    code_page: str | None = None  # of text that cannot hold every character: a collation that has that code page
    native: str | None = None  # for a column that is to be made like another: that one's type, in the database's words

    @classmethod
    def parse(cls, text: str) -> "ColumnType":
        found = _TYPE.fullmatch(text.strip().lower())
        kind, size, scale = found.groups() if found else ("", None, None)
        if kind == "decimal":
            if not size or not int(scale or 0) <= int(size) or not 1 <= int(size) <= 38:
                raise ValueError("a decimal is written decimal(p,s): p digits, at most 38, s of them after the point")
            return cls(kind, int(size), int(scale or 0))
        if kind == "text" and size and int(size) and not scale:
            return cls(kind, int(size))
        if kind in KINDS and not size:
            return cls(kind)
        raise ValueError(f"the types are text(n), decimal(p,s), {', '.join(k for k in KINDS if k != 'decimal')}")

    def __str__(self) -> str:
        if self.kind == "decimal" and self.size:
            return f"decimal({self.size},{self.scale})"
        return f"text({self.size})" if self.kind == "text" and self.size else self.kind

    @property
    def bounds(self) -> tuple[int, int]:
        """The smallest and the largest value of an integer type."""
        bits = self.size or 64
        return (0, min(2**bits, 2**63) - 1) if self.unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @property
    def time_step(self) -> timedelta:
        """The smallest difference between two times of this type. A scale of -1 means whole minutes."""
        digits = 6 if self.scale is None else self.scale
        return timedelta(minutes=1) if digits < 0 else timedelta(microseconds=10 ** max(6 - digits, 0))

    def within(self, held: "ColumnType") -> "ColumnType | None":
        """Fits this declared type to an existing column of type `held`.

        Returns the type to read the values as, or None if the two types conflict.
        """
        if self.kind == "text" and held.kind == "other":
            return held
        if self.kind == "integer" and held.kind == "decimal" and held.scale == 0:
            return held
        if self.kind != held.kind:
            return None
        if self.size is None or (self.size, self.scale) == (held.size, held.scale):
            return held
        if held.size is None:
            return replace(held, size=self.size, scale=self.scale)
        mine, theirs = self.scale or 0, held.scale or 0
        if mine > theirs or self.size - mine > held.size - theirs:
            return None
        return replace(held, size=self.size, scale=self.scale)


TEXT = ColumnType("text")


@dataclass(frozen=True)
class TableColumn:
    """A column of a table that exists."""

    type: ColumnType
    nullable: bool = True
    defaulted: bool = False  # the database fills it when a file doesn't
    computed: bool = False  # nothing may be written to it
    fills_empty: bool = False  # it is NOT NULL, and has a default for an empty value to take

    @property
    def is_required(self) -> bool:
        return not (self.nullable or self.defaulted or self.computed)


def _is_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


@functools.lru_cache(4096)
def folded(name: str) -> str:
    """Returns a name without case, spaces and punctuation: the form in which headers and columns are matched."""
    return "".join(filter(_is_word, unicodedata.normalize("NFKC", name).casefold()))


def actual_name(name: str, columns: Iterable[str]) -> str:
    """Returns the table's spelling of a column name from the config, or the name itself if no column matches."""
    spellings = [other for other in columns if folded(other) == folded(name)]
    return name if name in spellings or not spellings else spellings[0]


def snake_case(header: str) -> str:
    text = unicodedata.normalize("NFKC", header)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    return "_".join("".join(c if _is_word(c) else " " for c in text.lower()).split())


def clipped(name: str, size: int) -> str:
    """Truncates a name to at most `size` bytes of UTF-8."""
    return name.encode(errors="replace")[:size].decode(errors="ignore")


def column_names(headers: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Returns a unique column name for each header.

    An empty header becomes column_N, by its position. A repeated name gets _2, _3 and so on.
    """
    seen, names = {folded(name) for name in taken}, []
    for place, header in enumerate(headers, 1):
        stem = snake_case(header) or f"column_{place}"
        name, turn = clipped(stem, NAME_BYTES), 1
        while folded(name) in seen:
            turn += 1
            name = f"{clipped(stem, NAME_BYTES - 5)}_{turn}"
        seen.add(folded(name))
        names.append(name)
    return names
