"""Works out from a whole sample how to read it. What it cannot settle it asks, or leaves as text."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from file_etl.authoring.naming import Ask
from file_etl.authoring.profile import Profile
from file_etl.config.columns import column_names
from file_etl.config.keys import Read, Table
from file_etl.errors import BadFile, quoted
from file_etl.reading import header, text
from file_etl.reading.containers import Member
from file_etl.reading.formats import format_of
from file_etl.reading.formats.excel import read_sheets
from file_etl.reading.raw import BLOCK_BYTES, Job
from file_etl.reading.source import TotalsRow, open_source
from file_etl.storage.store import File

_MAGIC = {b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel", b"PAR1": "parquet", b'{"': "jsonl"}


class _Question(NamedTuple):
    key: str
    choices: list[str]
    kinds: tuple[str, ...]  # of column that it matters to
    text: str


_POINT = _Question("read.decimal", [".", ","], ("number",), "Which is the decimal mark in")
_ORDER = _Question(
    "read.date_order",
    ["dmy", "mdy", "ymd"],
    ("date", "timestamp", "timestamptz"),
    "In which order are day, month and year in",
)


@dataclass
class Guess:
    subject: str | None = None  # a sheet's name
    read: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    allow_missing: bool = False


def guess_tables(member: Member, ask: Ask) -> list[Guess]:
    """One guess, or one for each sheet of a workbook that has several tables."""
    with member.open() as file:
        start = file.read(8).removeprefix(codecs.BOM_UTF8)
        by_name = format_of(member.name, Table(table="t"))
        by_content = (kind for magic, kind in _MAGIC.items() if start.startswith(magic))
        kind = next(by_content, "jsonl" if by_name == "jsonl" else "delimited")
        read: dict[str, Any] = {} if kind == by_name else {"format": kind}
        if kind == "excel":
            sheets = [
                name
                for name, rows in read_sheets(file, None, ".").items()
                if any(header.filled(row) > 1 for row in rows)
            ]
            if len(sheets) > 1:
                return [_guess(file, member.name, Guess(sheet, {**read, "sheet": sheet}), ask) for sheet in sheets]
        guess = Guess(read=read)
        if kind in ("delimited", "jsonl") and (encoding := _encoding(file)):
            read["encoding"] = encoding
            guess.doubts.append("The encoding is a guess. Check the accents in the first rows.")
        return [_guess(file, member.name, guess, ask)]


def _encoding(file: File) -> str | None:
    """None if the default reads it."""
    if text.skip_mark(file, "utf-8") != "utf-8":
        return None
    decoder = codecs.getincrementaldecoder("utf-8")()
    while chunk := file.read(BLOCK_BYTES):
        try:
            if "\0" not in decoder.decode(chunk)[:4]:
                continue
        except UnicodeDecodeError as error:
            chunk = chunk[max(error.start - 1000, 0) // 4 * 4 :]
        if not (suggested := text.suggest_encoding(chunk)):
            raise BadFile(
                "it is not text. For fixed-width and mainframe files, "
                "write the feed by hand with each column's positions."
            )
        return suggested
    return None


def _guess(file: File, name: str, guess: Guess, ask: Ask) -> Guess:
    read = guess.read
    for _ in range(4):  # each try that stops has settled one key
        job = Job(Table(table="t", read=Read(**read)))
        try:
            columns = _profile(file, name, job)
        except TotalsRow as totals:
            read["skip_footer"] = totals.footer
            guess.doubts.append(
                "The sample's last row looks like a total, so skip_footer leaves every file's last row out."
            )
        except _NoHeader:
            read["header"] = False
            guess.doubts.append("The first row looks like data. Give the columns their names, in file order.")
        else:
            break
    delimiter = job.layout.delimiter
    if delimiter not in (None, ","):
        read["delimiter"] = delimiter
    if len(columns) == 1 and len(columns[0].example) > 30 and delimiter:
        guess.doubts.append(
            "No separator was found. If the file is fixed-width, give each column its positions, such as at: 30-39."
        )

    usual = "." if delimiter in (None, ",") else None
    point = _settle(_POINT, [column for column in columns if column.marked and column.example], guess, ask, usual)
    order = _settle(_ORDER, [column for column in columns if None not in column.ways(*_ORDER.kinds)], guess, ask)
    read |= ({"decimal": point} if point == "," else {}) | ({"date_order": order} if order else {})
    guess.allow_missing = job.hints.some_are_optional
    guess.columns = {column.name: column.type(point, order) for column in columns}
    return guess


class _NoHeader(Exception):
    pass


def _is_data(headers: list[str], examples: list[str]) -> bool:
    """Whether the first row has figures of the same look as the rows below. Years, and 1, 2, 3, can be headers."""
    pairs = [(name.strip(), value) for name, value in zip(headers, examples, strict=True) if header.is_figure(value)]
    heads = [name for name, _ in pairs if name]
    is_series = all(re.fullmatch(r"(19|20)\d\d", h) for h in heads) or (
        len(heads) > 2 and heads == [str(n + 1) for n in range(len(heads))]
    )
    marks = [[re.findall(r"\d([-/:])\d", text) for text in pair] for pair in pairs if pair[0]]
    return not is_series and all(map(header.is_figure, heads)) and all(mine == theirs for mine, theirs in marks)


def _profile(file: File, name: str, job: Job) -> list[Profile]:
    source = open_source(file, name, job)
    columns = [Profile(name) for name in column_names(source.headers)]
    for at, column in enumerate(columns):
        column.is_string = at in job.hints.strings
        column.is_float = at in job.hints.floats
    for raw in source.batches:
        if raw.bad:
            first = min(raw.bad, key=lambda reject: reject.line)
            for _ in source.batches:  # a total at the end says more than its own bad shape does
                pass
            raise BadFile(first.reason)
        for column, array in zip(columns, raw.columns, strict=True):
            column.see(array)
    if source.by_hand and _is_data(source.headers, [column.example for column in columns]):
        raise _NoHeader
    return columns


def _settle(
    question: _Question, columns: list[Profile], guess: Guess, ask: Ask, usual: str | None = None
) -> str | None:
    """The one choice that the most columns allow. Where several tie, only the user can say."""
    key, choices, kinds, words = question
    columns = [column for column in columns if column.ways(*kinds)]
    votes = {choice: sum(choice in column.ways(*kinds) for column in columns) for choice in choices}
    best = [choice for choice in choices if votes[choice] == max(votes.values())]
    if not columns:
        return None
    if usual and usual not in best and any(len(column.ways(*kinds)) > 1 for column in columns):
        best = choices  # some other column's word against the file's own
    elif len(best) == 1 or usual in best:
        return usual if usual in best else best[0]
    example = quoted(columns[0].example)
    if not (answer := ask(f"{words} {example}?", best)):
        names = ", ".join(column.name for column in columns)
        guess.doubts.append(
            f"{names}: left as text, as {example} can be read two ways. "
            f"Set {key} to {' or '.join(map(repr, best))}, then the type."
        )
    return answer
