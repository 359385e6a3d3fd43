"""Guesses from a whole sample how to read it. Where it is ambiguous, the user is asked or the column stays text."""

import contextlib
import importlib
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from file_etl.authoring import nesting
from file_etl.authoring.encodings import NO_TEXT, guess_encoding
from file_etl.authoring.naming import Ask
from file_etl.authoring.profile import Profile
from file_etl.authoring.sample import profile_of
from file_etl.config.columns import column_names
from file_etl.config.table_keys import Read, Table
from file_etl.errors import BadFile, quoted
from file_etl.reading import formats, text
from file_etl.reading.binding import Destination
from file_etl.reading.containers import Member
from file_etl.reading.context import ReadContext
from file_etl.reading.formats import content
from file_etl.reading.formats.documents import steps_of
from file_etl.reading.raw import AmbiguousLayout
from file_etl.reading.rows import Rows
from file_etl.storage.store import File

_LONGEST_NAME = 40
_WHY = {
    "header": "If the first lines are not what read.header takes them for, change it.",
    "skip_rows": "The lines above the table are skipped by their number, as they might be rows.",
    "until": "The sample ends with a total or notes, which read.until leaves out. A file may lack them.",
    "skip_footer": "The sample ends with a total, so skip_footer leaves every file's last lines out.",
    "short_rows": "Some rows have fewer fields than others. They get NULL for the last columns.",
    "only": "The sample has headings among its rows, which read.only leaves out.",
    "quote": "The sample's quotes do not enclose values, so they load as text.",
}


class _Question(NamedTuple):
    key: str
    choices: list[str]
    kinds: tuple[str, ...]  # the column types that the answer affects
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
    """The `read` keys and column types guessed for one table, and the questions left for the user."""

    subject: str | None = None  # the name of a sheet, or of a document's list
    read: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # of the columns, in a document
    open_questions: list[str] = field(default_factory=list)
    allow_missing: bool = False
    may_be_empty: bool = False


def guess_tables(member: Member, ask: Ask) -> list[Guess]:
    """Returns one guess, or one for each sheet or list of a file that has several."""
    with member.open() as file:
        first = Guess()
        kind = _settle_format(file, member.name, first, ask)
        module = importlib.import_module(f"{formats.__name__}.{kind}")
        if kind in ("json", "xml"):
            outline = module.outline(file, Read(**first.read).encoding)
            return _guess_lists(file, member.name, first, nesting.record_paths(outline, kind == "xml"), ask)
        if kind in ("excel", "html"):
            names = [name for name, sheet in module.read_sheets(file, Read(**first.read)).items() if sheet.has_table]
            if len(names) > 1:
                return _guess_sheets(file, member.name, first, names, ask)
        return [_guess(file, member.name, first, ask)]


def _settle_format(file: File, name: str, guess: Guess, ask: Ask) -> str:
    """Detects the file's encoding and format, adds the `read` keys needed to `guess`, and returns the format."""
    kind = content.format_of(file, "utf-8")
    states_encoding = kind in ("xml", "html") and text.stated_encoding(file, "utf-8") != "utf-8"
    if kind not in ("excel", "parquet") and not states_encoding and (found := guess_encoding(file, ask)):
        guess.read["encoding"] = found[0]
        guess.open_questions += filter(None, found[1:])
    spec = Table(table="t", read=Read(**guess.read))
    by_name = formats.format_of(file, name, spec)
    kind = content.format_of(file, spec.read.encoding) or (by_name if "json" in by_name else "delimited")
    if kind == "json" and content.is_json_lines(file, spec.read):
        is_one_line = len(text.start_of(file, spec.read.encoding, 1 << 25).strip().splitlines()) == 1
        kind = "json" if is_one_line and not name.lower().endswith(formats.FORMATS["jsonl"]) else "jsonl"
    if kind != by_name and (kind, by_name) != ("json", "jsonl"):  # between those, `records` decides
        guess.read["format"] = kind
    return kind


def _guess_sheets(file: File, name: str, first: Guess, sheets: list[str], ask: Ask) -> list[Guess]:
    """Returns a guess for each sheet. A sheet that cannot be read, such as a cover, is left out."""
    guesses, left_out = [], []
    for sheet in sheets:
        try:
            guesses.append(
                _guess(
                    file,
                    name,
                    Guess(sheet, {**first.read, "sheet": sheet}, open_questions=first.open_questions[:]),
                    ask,
                )
            )
        except BadFile as error:
            left_out.append(f"The sheet {quoted(sheet)} is left out: {error}")
    if not guesses:
        raise BadFile(left_out[0])
    guesses[0].open_questions += left_out
    return guesses


def _guess_lists(file: File, name: str, first: Guess, paths: list[str], ask: Ask) -> list[Guess]:
    """Returns a guess for each record path of a JSON or XML document. A child table gets its parent's key."""
    guesses: dict[str, Guess] = {}
    for path in paths:
        subject = steps_of(path)[-1] if steps_of(path) and len(paths) > 1 else None
        guess = Guess(subject, {**first.read, "records": path}, open_questions=first.open_questions[:])
        guesses[path] = _guess(file, name, guess, ask, [other for other in paths if other != path])
        parent = nesting.parent_of(path, paths)
        guess.may_be_empty = parent is not None or len(steps_of(path)) > 1
        if parent is not None and (key := nesting.key_of(guesses[parent].paths)):
            owner = guesses[parent]
            [column] = column_names([f"{owner.subject or 'parent'} {key}"], guess.columns)
            ups = "../" * (len(steps_of(path)) - len(steps_of(parent)))
            guess.columns = {column: owner.columns[key], **guess.columns}
            guess.paths[column] = ups + owner.paths[key]
            guess.allow_missing |= owner.allow_missing
        elif path != ".":
            guess.open_questions.append(
                "Values outside these records are not loaded. A column takes one with from: ../name"
            )
    return list(guesses.values())


def _guess(file: File, name: str, guess: Guess, ask: Ask, other_records: list[str] | None = None) -> Guess:
    """Fills in `guess` with one table's `read` keys and column types, and returns it."""
    read = guess.read
    while True:  # each try that stops settles a key
        context = ReadContext(Table(table="t", read=Read(**read, other_records=other_records or [])))
        try:
            columns = profile_of(file, name, context)
            break
        except AmbiguousLayout as ambiguity:
            _apply(ambiguity, guess)
    if read.get("header") is False:
        guess.open_questions.append("Give the columns their names, in file order.")
    delimiter = context.layout.delimiter
    if delimiter not in (None, ","):
        read["delimiter"] = delimiter
    if delimiter and len(columns) == 1 and _is_report_or_fixed_width(columns[0], context):
        raise BadFile(NO_TEXT)

    usual = "." if delimiter in (None, ",") else None
    point = _settle(_POINT, [column for column in columns if column.marked and column.example], guess, ask, usual)
    order = _settle(_ORDER, [column for column in columns if None not in column.ways(*_ORDER.kinds)], guess, ask)
    read |= ({"decimal": point} if point == "," else {}) | ({"date_order": order} if order else {})
    guess.allow_missing = context.hints.some_are_optional or context.layout.format == "xml"
    guess.columns = {column.name: column.type(point, order) for column in columns}
    for column in columns:
        if order in column.unsure_of_century and (kind := guess.columns[column.name]) in _ORDER.kinds:
            guess.columns[column.name] = "text"
            guess.open_questions.append(
                f"{column.name}: left as text, as its years of two digits could be of either century. "
                f"Write {{type: {kind}, first_year: {date.today().year - 99}}} if they are all past."
            )
    if "records" in read:
        guess.paths = {column.name: column.header for column in columns}
    if context.wide_titles:
        _settle_wide_titles(file, name, guess)
    return guess


def _settle_wide_titles(file: File, name: str, guess: Guess) -> None:
    """Adds the `read` keys that are needed if a load would take a wide title line for a row.

    That is known only once the columns have types.
    """
    spec = Table.model_validate({"table": "t", "read": guess.read, "columns": guess.columns})
    try:
        with Rows([Member(name, None, lambda: contextlib.nullcontext(file))], spec, Destination(), {}):
            pass
    except AmbiguousLayout as ambiguity:
        _apply(ambiguity, guess)


def _apply(ambiguity: AmbiguousLayout, guess: Guess) -> None:
    """Adds the keys that resolve an ambiguity to `guess`. Raises it again if there are none, or one is set."""
    if not ambiguity.remedy or ambiguity.remedy.keys() & guess.read.keys():
        raise ambiguity
    guess.read |= ambiguity.remedy
    guess.open_questions += [_WHY[key] for key in ambiguity.remedy if key in _WHY]


def _is_report_or_fixed_width(column: Profile, context: ReadContext) -> bool:
    """Returns whether a file of one column is really a report or a fixed-width file, which has no header.

    The signs are a long or padded first line, or EBCDIC.
    """
    return (
        len(column.header) > _LONGEST_NAME
        or "  " in column.header.strip()
        or text.is_ebcdic(context.spec.read.encoding)
    )


def _settle(
    question: _Question, columns: list[Profile], guess: Guess, ask: Ask, usual: str | None = None
) -> str | None:
    """Returns the decimal mark or date order that the most columns allow. On a tie, asks the user."""
    key, choices, kinds, words = question
    columns = [column for column in columns if column.ways(*kinds)]
    votes = {choice: sum(choice in column.ways(*kinds) for column in columns) for choice in choices}
    best = [choice for choice in choices if votes[choice] == max(votes.values())]
    if not columns:
        return None
    if usual and usual not in best and any(len(column.ways(*kinds)) > 1 for column in columns):
        best = choices  # some columns contradict the mark that is usual for such a file
    elif len(best) == 1 or usual in best:
        return usual if usual in best else best[0]
    example = quoted(columns[0].example)
    if not (answer := ask(f"{words} {example}?", best)):
        names = ", ".join(column.name for column in columns)
        guess.open_questions.append(
            f"{names}: left as text, as {example} can be read two ways. "
            f"Set {key} to {' or '.join(map(repr, best))}, then the type."
        )
    return answer
