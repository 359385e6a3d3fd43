"""Works out from a whole sample how to read it. It suggests only types that lose nothing, and leaves
doubtful columns as text."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from file_etl.columns import ColumnType, column_names
from file_etl.config import Read, Table
from file_etl.errors import BadFile, quoted
from file_etl.reading import formats, layout, text
from file_etl.reading.containers import Member
from file_etl.reading.naming import Ask
from file_etl.reading.raw import BLOCK_BYTES, Job
from file_etl.reading.values import Spelling, cleaned, convert
from file_etl.storage import File

_CODE = re.compile(
    r"(^|_)(zip|zipcode|postal|postcode|plz|phone|tel|fax|mobile|fips|code|iban|account|acct|ssn|ein|sku|upc|ean|isbn|version|release)(_|$)"
)
_MONEY = re.compile(r"amount|amt|price|cost|salary|fee|revenue|balance|payment|charge|betrag|preis|montant|prix")
_ANY_NUMBER = ColumnType("decimal", 38, 18)
_ORDERS = (None, "dmy", "mdy", "ymd")
Reading = tuple[str, str | None]  # a kind, and the decimal mark or date order that it is read by


@dataclass
class Guess:
    subject: str | None = None  # a sheet's name
    read: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    allow_missing: bool = False


class _Column:
    """The readings that every value so far allows."""

    def __init__(self, name: str) -> None:
        self.name, self.example = name, ""
        self.readings: list[Reading] = [("boolean", None), *(("number", point) for point in ".,"), ("time", None)]
        self.readings += [(kind, order) for kind in ("date", "timestamp", "timestamptz") for order in _ORDERS]
        self.digits: dict[str | None, tuple[int, int]] = {}  # by decimal mark: most before the point, and after
        self.marked = self.money = False
        self.is_string = self.is_float = False  # by the file's own types

    def see(self, array: pa.Array) -> None:
        values = cleaned(array, Spelling(trim=True)).drop_null()
        if not len(values) or not self.readings:
            self.example = self.example or (values[0].as_py() if len(values) else "")
            return
        values = values.unique()
        self.example = self.example or values[0].as_py()

        def any_is(expression: str) -> bool:
            return pc.any(pc.match_substring_regex(values, expression)).as_py()

        barred = set()
        # 00501, +15550100, 12E3 and sixteen digits are codes, though they would parse.
        if any_is(r"^\W*0\d|^\+\d+$|^\d+[eE]\d+$|^\d{16,}$|\d \d{3} \d{3}$") or (
            _CODE.search(self.name) and not _MONEY.search(self.name)
        ):
            barred.add("number")
        if not pc.all(pc.match_substring_regex(values, "^(true|false|yes|no)$", ignore_case=True)).as_py() or (
            any_is("^NO$") and len(values) == 1
        ):
            barred.add("boolean")
        if any_is(r"^\d+$"):
            barred |= {"time", "timestamp", "timestamptz"} | (
                set() if re.search("date|day|_dt$", self.name) else {"date"}
            )
        if any_is(r"\d:\d\d"):
            barred.add("date")  # all at midnight so far, but the next file's may not be
        dotted = any_is(r"^\d\d?\.\d\d?\.")  # nobody writes the year first and short with dots
        self.money |= any_is(r"\p{Sc}")
        self.marked |= any_is(r"[.,]")
        self.readings = [
            (kind, how) for kind, how in self.readings if kind not in barred and not (dotted and how == "ymd")
        ]
        self.readings = [
            reading for reading in self.readings if self._fits(values[:20], *reading) and self._fits(values, *reading)
        ]

    def _fits(self, values: pa.Array, kind: str, how: str | None) -> bool:
        if kind != "number":
            is_redundant = (
                how
                and (kind, None) in self.readings
                and not pc.any(pc.match_substring_regex(values, r"^\d\d?[-/. ]")).as_py()
            )
            return not convert(values, ColumnType(kind), Spelling(date_order=None if is_redundant else how))[1]
        spelling = Spelling(decimal=how or ".")
        typed, problems = convert(values, _ANY_NUMBER, spelling)
        if problems:
            return False
        largest = pc.max(pc.abs(typed)).as_py() or 0
        places = next(
            n for n in range(19) if pc.all(pc.equal(pc.round(typed, n, "towards_zero"), typed), min_count=0).as_py()
        )
        written = pc.max(
            pc.utf8_length(pc.struct_field(pc.extract_regex(values, rf"{re.escape(how or '.')}(?P<f>\d+)"), "f"))
        ).as_py()
        before, after = self.digits.get(how, (0, 0))
        self.digits[how] = max(before, len(str(int(largest)))), min(max(after, places, written or 0), 18)
        return True

    def ways(self, *kinds: str) -> set[str | None]:
        return {how for kind, how in self.readings if kind in kinds}

    def type(self, point: str | None, order: str | None) -> str:
        if not self.example:
            return "text"
        if self.is_float and not _MONEY.search(self.name):
            return "float"
        for kind in "boolean", "date", "timestamp", "timestamptz", "time":
            if self.ways(kind) & {None, order}:
                return kind
        point = point if self.marked else next(iter(self.ways("number")), None)
        if point is None or point not in self.ways("number"):
            return "text"
        before, after = self.digits[point]
        is_money = self.money or bool(_MONEY.search(self.name))
        if not after and not is_money:
            return "integer" if before < 19 and not self.is_string else "text"
        # Money keeps its cents. Anything else may bring a longer fraction next time.
        places = max(after, 2) if is_money and after <= 2 else min(after + 2 if after <= 6 else after + 4, 18)
        return f"decimal({next(size for size in (15, 18, 38) if size == 38 or before + 3 + places <= size)},{places})"


def guess_tables(member: Member, ask: Ask) -> list[Guess]:
    """One guess, or one for each sheet of a workbook that has several tables."""
    with member.open() as file:
        start = file.read(8)
        by_name = formats.format_of(member.name, Table(table="t"))
        is_workbook = start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
        kind = (
            "excel"
            if is_workbook
            else "parquet"
            if start.startswith(b"PAR1")
            else "jsonl"
            if start.lstrip(b"\xef\xbb\xbf ").startswith(b'{"')
            else "jsonl"
            if by_name == "jsonl"
            else "delimited"
        )
        read: dict[str, Any] = {} if kind == by_name else {"format": kind}
        if kind == "excel":
            from file_etl.reading.excel import read_sheets

            sheets = [
                name
                for name, rows in read_sheets(file, None, ".").items()
                if any(layout.filled(row) > 1 for row in rows)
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
        except formats.TotalsRow as totals:
            read["skip_footer"] = totals.footer
            guess.doubts.append(
                "The sample's last row looks like a total, so skip_footer leaves every file's last row out."
            )
        except _NoHeader:
            read["header"] = False
            guess.doubts.append("The first row looks like data. Give the columns their names, in file order.")
        else:
            break
    if job.found.get("delimiter", ",") != ",":
        read["delimiter"] = job.found["delimiter"]
    if len(columns) == 1 and len(columns[0].example) > 30 and "delimiter" in job.found:
        guess.doubts.append(
            "No separator was found. If the file is fixed-width, give each column its positions, such as at: 30-39."
        )

    numbers = [column for column in columns if column.marked and column.example]
    point = _settle(
        numbers,
        ("number",),
        [".", ","],
        "Which is the decimal mark in",
        "read.decimal",
        guess,
        ask,
        "." if job.found.get("delimiter", ",") == "," else None,
    )
    dates = [column for column in columns if None not in column.ways("date", "timestamp", "timestamptz")]
    order = _settle(
        dates,
        ("date", "timestamp", "timestamptz"),
        ["dmy", "mdy", "ymd"],
        "In which order are day, month and year in",
        "read.date_order",
        guess,
        ask,
    )
    read |= ({"decimal": point} if point == "," else {}) | ({"date_order": order} if order else {})
    guess.allow_missing = job.found.get("optional", False)
    guess.columns = {column.name: column.type(point, order) for column in columns}
    return guess


class _NoHeader(Exception):
    pass


def _is_data(headers: list[str], examples: list[str]) -> bool:
    """Whether the first row has figures of the same look as the rows below. Years, and 1, 2, 3, can be headers."""
    pairs = [
        (header.strip(), value) for header, value in zip(headers, examples, strict=True) if layout.is_figure(value)
    ]
    heads = [header for header, _ in pairs if header]
    is_series = all(re.fullmatch(r"(19|20)\d\d", h) for h in heads) or (
        len(heads) > 2 and heads == [str(n + 1) for n in range(len(heads))]
    )
    marks = [[re.findall(r"\d([-/:])\d", text) for text in pair] for pair in pairs if pair[0]]
    return not is_series and all(map(layout.is_figure, heads)) and all(mine == theirs for mine, theirs in marks)


def _profile(file: File, name: str, job: Job) -> list[_Column]:
    source = formats.open_source(file, name, job)
    columns = [_Column(name) for name in column_names(source.headers)]
    for at, column in enumerate(columns):
        column.is_string, column.is_float = (at in job.found.get(kind, ()) for kind in ("strings", "floats"))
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
    columns: list[_Column],
    kinds: tuple[str, ...],
    choices: list[str],
    question: str,
    key: str,
    guess: Guess,
    ask: Ask,
    usual: str | None = None,
) -> str | None:
    """The one choice that the most columns allow. Where several tie, only the user can say."""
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
    if not (answer := ask(f"{question} {example}?", best)):
        names = ", ".join(column.name for column in columns)
        guess.doubts.append(
            f"{names}: left as text, as {example} can be read two ways. "
            f"Set {key} to {' or '.join(map(repr, best))}, then the type."
        )
    return answer
