"""Guesses from a whole sample how to read it. Where it is ambiguous, the user is asked or the column stays text."""

import importlib
from dataclasses import dataclass, field
from typing import Any

from file_etl.authoring import nesting, trial
from file_etl.authoring.column_types import column_types
from file_etl.authoring.encodings import NO_TEXT, guess_encoding
from file_etl.authoring.lines import sample, separators
from file_etl.authoring.lines.findings import Kind, Questions
from file_etl.authoring.lines.record_tables import has_record_types, record_tables
from file_etl.authoring.lines.tables import FoundTable, tables_of
from file_etl.authoring.naming import Ask
from file_etl.config.columns import column_names, folded
from file_etl.config.table_keys import Read, Table, steps_of
from file_etl.errors import BadFile, quoted
from file_etl.reading import formats, text
from file_etl.reading.containers import Member
from file_etl.reading.formats import content
from file_etl.reading.formats.sheets import Sheet
from file_etl.reading.raw import AmbiguousLayout
from file_etl.storage.store import File

_LONGEST_NAME = 40
_WHY = {
    "skip_rows": "The lines above the table are skipped by their number, so each file must have as many.",
    "until": "read.until leaves out the lines below the rows. A file may lack them.",
    "short_rows": "Some rows have fewer fields than others. They get NULL for the last columns.",
    "quote": "The sample has no values in quotes, so any quotes load as text.",
}


@dataclass
class Guess:
    """What is guessed for one table."""

    subject: str | None = None  # the name of a sheet, or of a document's list
    detail: str | None = None  # what tells it from the main table of its file or sheet
    read: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # as the config has them
    kinds: list[Kind] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)  # doubts about which lines are rows
    reject_when: dict[str, str] = field(default_factory=dict)
    allow_missing: bool = False
    may_be_empty: bool = False
    has_parent: bool = False
    paths: dict[str, str] = field(default_factory=dict)  # of the columns, in a document


def guess_tables(member: Member, ask: Ask) -> list[Guess]:
    """Returns a guess for each table of a file: one for each of its sheets, lists, blocks or record types."""
    with member.open() as file:
        first = Guess()
        kind = _settle_format(file, member.name, first, ask)
        while True:  # each try that stops settles a key
            try:
                guesses = _Guesser(file, member.name, dict(first.read), ask).guesses(kind)
                break
            except AmbiguousLayout as ambiguity:
                remedy = ambiguity.remedy
                if not remedy or remedy.keys() & first.read.keys() or not remedy.keys() <= trial.SPLITTING_KEYS:
                    raise
                first.read |= remedy
                first.comments += ["The encoding is a guess."] * ("encoding" in remedy)
    guesses[0].comments[:0] = first.comments
    return guesses


def _settle_format(file: File, name: str, guess: Guess, ask: Ask) -> str:
    """Detects the file's encoding and format, adds the `read` keys needed to `guess`, and returns the format."""
    kind = content.format_of(file, "utf-8")
    states_encoding = kind in ("xml", "html") and text.stated_encoding(file, "utf-8") != "utf-8"
    if kind not in ("excel", "parquet", "dbase") and not states_encoding and (found := guess_encoding(file, ask)):
        guess.read["encoding"] = found[0]
        guess.comments += filter(None, found[1:])
    spec = Table(table="t", read=Read(**guess.read))
    by_name = formats.format_of(file, name, spec)
    kind = content.format_of(file, spec.read.encoding) or (by_name if "json" in by_name else "delimited")
    if kind == "json" and content.is_json_lines(file, spec.read):
        is_one_line = len(text.start_of(file, spec.read.encoding, 1 << 25).strip().splitlines()) == 1
        kind = "json" if is_one_line and not name.lower().endswith(formats.FORMATS["jsonl"]) else "jsonl"
    if kind == "delimited":
        content.refuse_all_but_text(file, spec.read)
    if kind != by_name and (kind, by_name) != ("json", "jsonl"):  # between those, `records` decides
        guess.read["format"] = kind
    return kind


class _Guesser:
    """Guesses the tables of one file, given the `read` keys that they all share."""

    def __init__(self, file: File, name: str, read: dict[str, Any], ask: Ask) -> None:
        self.file = file
        self.name = name
        self.read = read
        self.ask = ask

    def guesses(self, kind: str) -> list[Guess]:
        module = importlib.import_module(f"{formats.__name__}.{kind}")
        if kind in ("json", "xml"):
            outline = module.outline(self.file, Read(**self.read).encoding)
            lists = nesting.record_paths(outline, kind == "xml")
            return self._of_lists(nesting.with_ancestors(lists, outline), lists)
        if kind in ("excel", "html"):
            return self._of_sheets(module.read_sheets(self.file, Read(**self.read)))
        if kind == "delimited":
            return self._of_lines(separators.text_sample(self.file, self.read), self.read)
        return [self._of_records(self.read)]

    def _of_sheets(self, sheets: dict[str, Sheet]) -> list[Guess]:
        """Returns the guesses for each sheet. A sheet that cannot be read, such as a cover, is left out."""
        names = [name for name, sheet in sheets.items() if sheet.has_table] or list(sheets)
        if not names:
            raise BadFile("it is empty: no sheet holds a value.")
        guesses, left_out = [], []
        for name in names:
            read = self.read | ({"sheet": name} if len(names) > 1 else {})
            try:
                own = self._of_lines(sample.of_sheet(sheets[name]), read)
            except BadFile as error:
                if len(names) == 1:
                    raise
                left_out.append(f"The sheet {quoted(name)} is left out: {error}")
                continue
            for guess in own:
                guess.subject = read.get("sheet")
            guesses += own
        if not guesses:
            raise BadFile(left_out[0])
        guesses[0].checks += left_out
        return guesses

    def _of_lines(self, lines: sample.Sample, read: dict[str, Any]) -> list[Guess]:
        if not lines.lines:
            raise BadFile("it is empty: it has no header and no rows.")
        questions = Questions(self.ask)
        tables = (record_tables if has_record_types(lines) else tables_of)(lines, questions)
        guesses = [self._of_table(table, read | table.read, lines, questions) for table in tables]
        guesses[0].checks += questions.unanswered
        return guesses

    def _of_table(self, table: FoundTable, read: dict[str, Any], lines: sample.Sample, questions: Questions) -> Guess:
        found = trial.tried(self.file, self.name, table, read, questions)
        if not lines.is_sheet and len(found.columns) == 1 and _is_report_or_fixed_width(found, table):
            raise BadFile(NO_TEXT)
        is_query_output = any(kind.name in ("rulers", "row count") for kind in table.kinds)
        guess = self._typed(found, read, is_query_output)
        guess.detail, guess.kinds = table.subject, [*table.kinds, Kind("rows", table.rows, True, "loaded")]
        for name, pattern in zip(column_names(table.from_lines, guess.columns), table.from_lines.values(), strict=True):
            guess.columns[name] = {"from_line": pattern}
        if table.code:
            guess.columns["record_type"], code = "text", table.code.replace("'", "''")
            guess.reject_when["the sample had no record of this type"] = f"record_type <> '{code}'"
        if table.header_line:
            keys = {"read": guess.read, "columns": guess.columns}
            more = trial.keys_for_header(self.file, self.name, keys, table.header_line)
            guess.read |= {"skip_rows": table.header_line - 1} if more is None else more
            if more and "header" in more:
                questions.check("The first row looks like more of the header. If it is, set read.header to 2.")
        elif not any(table.names[1:]):
            guess.comments.append("Give the columns their names, in file order.")
        guess.comments += [why for key, why in _WHY.items() if key in guess.read]
        return guess

    def _of_lists(self, paths: list[str], lists: list[str]) -> list[Guess]:
        """Returns a guess for each record path of a document. `lists` are those of `paths` that repeat."""
        guesses: dict[str, Guess] = {}
        for path in paths:
            others = [other for other in paths if other != path]
            guess = guesses[path] = self._of_records(self.read | {"records": path}, others)
            step = "".join(steps_of(path)[-1:])
            if path not in lists:
                guess.detail = step or "document"
            elif len(lists) > 1:
                guess.subject = step or None
            parent = nesting.parent_of(path, paths)
            guess.has_parent = parent is not None and (parent != "." or parent in lists)  # `_file_id` tells the root
            guess.may_be_empty = parent in lists or len(steps_of(path)) > 1
            if parent in lists and parent is not None and (key := nesting.key_of(guesses[parent].paths)):
                _take_parents_key(guess, guesses[parent], key, len(steps_of(path)) - len(steps_of(parent)))
        return list(guesses.values())

    def _of_records(self, read: dict[str, Any], other_records: list[str] | None = None) -> Guess:
        """Returns the guess for a format in which every record is a row."""
        found = trial.profiled(self.file, self.name, read | {"other_records": other_records or []})
        guess = self._typed(found, read)
        guess.allow_missing = found.context.hints.some_are_optional or found.context.layout.format == "xml"
        for column in found.columns if "records" in read else ():
            guess.paths[column.name] = column.header
            if folded(column.header) != folded(column.name) or "/" in column.header:
                guess.columns[column.name] = {"type": guess.columns[column.name], "from": column.header}
        return guess

    def _typed(self, found: trial.Trial, read: dict[str, Any], is_query_output: bool = False) -> Guess:
        typed = column_types(found.columns, found.context.layout.delimiter, is_query_output, self.ask)
        return Guess(read=read | typed.read, columns=dict(typed.types), comments=typed.comments)


def _take_parents_key(guess: Guess, parent: Guess, key: str, levels: int) -> None:
    """Gives a nested table its parent's identifier as its first column."""
    [name] = column_names([f"{parent.subject or 'parent'} {key}"], guess.columns)
    kind = parent.columns[key]["type"] if isinstance(parent.columns[key], dict) else parent.columns[key]
    guess.columns = {name: {"type": kind, "from": "../" * levels + parent.paths[key]}, **guess.columns}
    guess.allow_missing |= parent.allow_missing


def _is_report_or_fixed_width(found: trial.Trial, table: FoundTable) -> bool:
    """Returns whether a file of one column is really a report or a fixed-width file.

    The signs are a long or padded first line, or EBCDIC.
    """
    first = found.columns[0].header if table.header_line else "".join(row.text for row in table.rows[:1])
    return len(first) > _LONGEST_NAME or "  " in first.strip() or text.is_ebcdic(found.context.spec.read.encoding)
