"""Parses a copybook's text into a tree of entries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from file_etl.errors import Refused, quoted

_USAGES = {
    "DISPLAY": "DISPLAY", "BINARY": "COMP", "COMP": "COMP", "COMP-0": "COMP", "COMP-4": "COMP", "COMP-5": "COMP-5",
    "PACKED-DECIMAL": "COMP-3", "COMP-3": "COMP-3",
    **{name: name for name in ("COMP-1", "COMP-2", "COMP-6", "COMP-X", "POINTER", "INDEX", "NATIONAL", "DISPLAY-1")},
}  # fmt: skip
_NOISE = {"USAGE", "IS", "SIGN", "CHARACTER", "TIMES", "JUST", "JUSTIFIED", "RIGHT", "LEFT", "GLOBAL", "EXTERNAL"}
_CLAUSES = {
    "PIC", "PICTURE", "REDEFINES", "OCCURS", "DEPENDING", "VALUE", "VALUES", "LEADING", "TRAILING", "SEPARATE", "SYNC",
    "SYNCHRONIZED", "BLANK", "INDEXED", "ASCENDING", "DESCENDING", "RENAMES", "USAGE", "SIGN", "JUST", "JUSTIFIED",
    *_USAGES,
}  # fmt: skip
_OF_THE_LISTING = {"EJECT", "SKIP1", "SKIP2", "SKIP3"}
_WORD = re.compile(r"""\*>.*|(?:"[^"\n]*"|'[^'\n]*'|[^\s.,;"']|[.,;](?=\S))+|\.""")
_CONDITION, _RENAMING = 88, 66


@dataclass(eq=False)
class Entry:
    level: int
    name: str = "FILLER"
    picture: str | None = None
    usage: str | None = None
    sign: str | None = None  # LEADING or TRAILING
    is_separate: bool = False
    is_synchronized: bool = False
    is_blank_when_zero: bool = False
    redefines: str | None = None
    occurs: int | None = None
    depending_on: list[str] = field(default_factory=list)  # a field, and groups that it lies in
    conditions: dict[str, list[str]] = field(default_factory=dict)  # the values of each of its levels 88
    value: str | None = None
    children: list["Entry"] = field(default_factory=list)

    @property
    def is_filler(self) -> bool:
        return self.name.upper() == "FILLER"


def records_in(text: str) -> list[Entry]:
    """Parses a copybook, and returns its level 01 entries.

    A copybook that is meant to be copied in below a level 01 has none, so one root entry is made for it.
    """
    root = Entry(0)
    path = [root]
    for words in _sentences(text):
        if not words[0].isdecimal():
            raise Refused(f"{quoted(' '.join(words))} does not start with a level number. Put in what COPY would.")
        if (level := int(words[0])) == _CONDITION:
            path[-1].conditions["".join(words[1:2])] = [word.strip("'\"") for word in words[3:]]
        if level in (_CONDITION, _RENAMING):  # neither has bytes of its own
            continue
        if not 1 <= level <= 49:
            raise Refused(f"{quoted(' '.join(words))} is no part of a record.")
        while path[-1].level >= level:
            path.pop()
        if path[-1].picture:
            raise Refused(f"{path[-1].name} has both a picture and fields below it.")
        path[-1].children.append(entry := _entry(level, words[1:], path[-1]))
        path.append(entry)
    if not root.children:
        raise Refused("it has no fields.")
    return root.children if all(entry.level == 1 for entry in root.children) else [root]


def _sentences(text: str) -> Iterator[list[str]]:
    """Yields the words of each entry, up to its period, without comments and listing directives."""
    words: list[str] = []
    for word in (*_WORD.findall(_code(text)), "."):
        if word == "." and words:
            yield words
            words = []
        elif word != "." and word.upper() not in _OF_THE_LISTING and not word.startswith("*>"):
            words.append(word)


def _code(text: str) -> str:
    """Returns a copybook's code without comment lines, sequence numbers and labels, and with continuations joined.

    In fixed (card) format, columns 1 to 6 number the line, 7 marks a comment or a continuation, and those after 72 are
    a label.
    """
    lines = [re.sub(r"^(\d{6}| {0,6})\t", lambda found: found[1].ljust(7), own.rstrip()) for own in text.splitlines()]
    lines = [line for line in lines if line.strip("\x1a") and not line.lstrip().startswith("*")]
    if not _is_on_cards(lines):
        return "\n".join(lines)
    code = ""
    for line in lines:
        own = line[:72] if _has_label(line) else line
        if line[6:7] == "-":  # a literal goes on after a quote, and a word at once
            code = code.rstrip() + re.sub(r"""^\s*["']?""", "", own[7:])
        elif line[6:7] not in "*/Dd":
            code += "\n" + own[6:]
    return code


def _is_on_cards(lines: list[str]) -> bool:
    """Returns whether the copybook is in COBOL's fixed (punched card) format."""
    first = next((line for line in lines if line[6:7] not in "*/"), "")
    are_marked = all(re.match(r".{0,6}$|.{6}([ */-]|[Dd] )|( {6}|\d{6})\d", line) for line in lines)
    return are_marked and bool(re.match(r"\s*\d\d?\s", first[6:] + " "))


def _has_label(line: str) -> bool:
    """Returns whether the text after column 72 is a label, and not code.

    A line with no sequence number may have been typed by someone who did not count its columns.
    """
    runs_on = re.match(r"[^\s.]\S", line[71:]) or (line.endswith(".") and not line[:72].rstrip().endswith("."))
    return len(line) <= 80 and (line[:6].strip().isdecimal() or not runs_on)


def _entry(level: int, written: list[str], parent: Entry) -> Entry:
    entry = Entry(level, usage=parent.usage, sign=parent.sign, is_separate=parent.is_separate)
    entry.is_synchronized = parent.is_synchronized
    words = [word for word in reversed(written) if word.upper() not in _NOISE]
    if words and _keyword(words[-1]) not in _CLAUSES:
        entry.name = words.pop()
    try:
        while words:
            _clause(entry, words)
    except (IndexError, ValueError):
        raise Refused(f"{quoted(' '.join(written))} is not whole.") from None
    if entry.picture and "S" not in entry.picture and "SEPARATE" not in map(str.upper, written):
        entry.sign, entry.is_separate = None, False  # a group's clause is for its signed fields
    if entry.occurs is not None and entry.occurs < 1:
        raise Refused(f"{entry.name} never occurs.")
    return entry


def _keyword(word: str) -> str:
    return word.upper().replace("COMPUTATIONAL", "COMP")


def _clause(entry: Entry, words: list[str]) -> None:
    """Pops one clause from `words`, which are in reverse order, and applies it to the entry."""
    word = _keyword(words.pop())
    operands: list[str] = []
    while words and _keyword(words[-1]) not in _CLAUSES:
        operands.append(words.pop())
    named = [own for own in operands if own.upper() not in ("ON", "TO")]
    match word, named:
        case "PIC" | "PICTURE", [picture]:
            entry.picture = picture.upper()
        case "REDEFINES", [name]:
            entry.redefines = name
        case "OCCURS", [most] | [_, most]:
            entry.occurs = int(most)
        case "DEPENDING", [_] | [_, "OF" | "IN" | "of" | "in", *_]:
            entry.depending_on = [name.upper() for name in named[::2]]
        case "VALUE" | "VALUES", [value] | ["ALL" | "all", value]:
            entry.value = value.strip("'\"") if value[0] in "'\"0123456789" else None
        case "LEADING" | "TRAILING", []:
            entry.sign, entry.is_separate = word, False
        case "SEPARATE", []:
            entry.is_separate = True
        case "SYNC" | "SYNCHRONIZED", []:
            entry.is_synchronized = True
        case "BLANK", [_] | [_, _]:
            entry.is_blank_when_zero = True
        case "INDEXED" | "ASCENDING" | "DESCENDING", _ if not any(map(str.isdecimal, named)):
            pass
        case _, [] if word in _USAGES:
            entry.usage = _USAGES[word]
        case _:
            raise Refused(
                f"{entry.name} has {quoted(' '.join([word, *operands]))}, which is not understood. Is a period missing?"
            )
