"""How delimited text is split into fields, and which separator it has."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from file_etl.config.table_keys import Read
from file_etl.errors import BadFile
from file_etl.reading import header, text
from file_etl.reading.cell_types import FIGURES, Line, usual_width
from file_etl.reading.context import ReadContext
from file_etl.reading.raw import MAX_COLUMNS, MAX_RECORD_BYTES, AmbiguousLayout, check_width

USUAL = "\t,;|"
_SIGNS = re.compile(r"[|~^:;#@*!$¦\x01\x1f][|~^:;#@*!$¦\x01\x1f]*")
_UNUSUAL = re.compile(r"(?![#@*!$]++(?![|~^:;¦]))[|~^:;#@*!$¦\x01\x1f]{2,5}|[~^¦\x01\x1f]")
_STAND_IN = "\ud800"  # for a separator of several characters. No decoded text can hold it
_FORMULA = re.compile(r'="((?:[^"]|"")*)"')
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


def lines_of(block: str) -> list[str]:
    return io.StringIO(block, newline="").readlines()


class Dialect:
    """Splits lines into fields with the csv module. Text that csv cannot read is first rewritten, line for line."""

    def __init__(self, delimiter: str, read: Read) -> None:
        self.delimiter = delimiter
        self.quote = '"' if read.quote is None else read.quote
        self.escape = read.escape
        self.trim = read.trim
        self.mark = delimiter if len(delimiter) == 1 else _STAND_IN

    def prepared(self, block: str) -> str:
        """Rewrites text for the csv module: long delimiters, literal escape characters, and padding after quotes."""
        block = block.replace(self.delimiter, self.mark)
        mark, quote, escape = map(re.escape, (self.mark, self.quote, self.escape or ""))
        if escape:  # before any other character it is plain text, as in a path
            block = re.sub(rf"{escape}(?:([{mark}{quote}{escape}\n])|)", lambda m: m[0] if m[1] else m[0] * 2, block)
        padding, end = "[ ]" if self.mark == "\t" else "[\t]" if self.mark == " " else "[ \t]", rf"(?=[{mark}\r\n]|\Z)"
        if not quote or not re.search(rf"{quote}{padding}+{end}", block):
            return block
        inside = rf"[^{quote}{escape}]++|{quote}{quote}" + (f"|{escape}." if escape else "")
        value = rf"(?<![^{mark}\r\n])( *{quote}(?:{inside})*+{quote})(?:{padding}+{end})?"
        return re.sub(value, r"\1", block, flags=re.DOTALL)

    def reader(self, prepared: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            prepared,
            delimiter=self.mark,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.trim and self.mark != " ",
            strict=strict,
        )

    def needs_restoring(self, block: str) -> bool:
        return self.mark != self.delimiter or (self.quote == '"' and '="' in block)

    def restored(self, cells: list[str]) -> list[str]:
        """Puts long delimiters back into cells, and unwraps formulas.

        A spreadsheet shows ="007" as 007, which is how exports keep leading zeros.
        """
        cells = [cell.replace(self.mark, self.delimiter) for cell in cells]
        return [found[1].replace('""', '"') if (found := _FORMULA.fullmatch(cell.strip())) else cell for cell in cells]

    def cells(self, line: str) -> list[str]:
        return self.restored(next(self.reader([self.prepared(line)], strict=False), []))

    def sample(self, lines: list[str], first: int) -> tuple[list[Line], dict[int, int]]:
        """Parses lines leniently.

        Returns the records, and a map from each record's first line number to its last. `first` is the number of the
        first line.
        """
        block = "".join(lines)
        reader = self.reader(lines_of(self.prepared(block)), strict=False)
        records, ends, start, after_gap = [], {}, first, False
        try:
            for cells in map(self.restored, reader) if self.needs_restoring(block) else reader:
                ends[start] = first + reader.line_num - 1  # type: ignore[attr-defined]
                record = Line(start, cells, after_gap)
                if record.filled:
                    records.append(record)
                start, after_gap = ends[start] + 1, not record.filled
        except csv.Error:
            raise BadFile(f"line {start} {text.TOO_LONG}.") from None
        check_width(usual_width(records))
        return records, ends


def choose_delimiter(lines: list[str], context: ReadContext) -> str:
    """Guesses the delimiter from a file's first lines.

    Raises AmbiguousLayout if two are equally likely. Known names decide first, then a header-less file's number of
    columns, then how evenly and finely lines split.
    """
    read = context.spec.read
    default = ";" if read.decimal == "," else ","
    wanted = 0 if read.header else len(context.positional)
    candidates = _candidates([line for line in lines if line.strip()])
    if wanted == 1 or candidates in ([], [default]):
        return default
    scores: dict[str, tuple[int, bool, float, bool, int]] = {}
    for delimiter in candidates:
        records, _ = Dialect(delimiter, read).sample(lines, 1)
        width = usual_width(records)
        named, at = header.best_match(records, context)
        if named and len(records[at].cells) == 1:
            scores[default] = max(scores.get(default, (0, False, 0.0, False, 0)), (named, False, 0.0, False, 1))
        elif records and (width > 1 or len(records[at].cells) > 1):
            even = [record for record in records if len(record.cells) == width > 1]
            has_wanted_width = wanted > 0 and width in (wanted, wanted + 1)
            leaves_none = not any(_holds(record, set(candidates) - {delimiter}) for record in even)
            fineness = MAX_COLUMNS if delimiter == "\t" else width  # values seldom hold tabs
            scores[delimiter] = named, has_wanted_width, len(even) / len(records), leaves_none, fineness
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        choices = " or ".join(map(repr, best))
        raise AmbiguousLayout(f"its fields could be separated by {choices}. Set read.delimiter.", {})
    return best[0] if best else default


def _candidates(lines: list[str]) -> list[str]:
    """Returns the possible delimiters.

    These are the usual ones that occur, and the longest other run of signs that nearly all lines have equally often.
    """
    sample = "".join(lines)
    usual = [delimiter for delimiter in USUAL if delimiter in sample]
    signs = " ".join(set(_SIGNS.findall(sample)))  # which is much the quicker search
    runs = sorted(set(_UNUSUAL.findall(signs)), key=lambda run: (-len(run), run))[-20:]
    for run in runs:
        [(count, having)] = Counter(line.count(run) for line in lines).most_common(1)
        is_even = count > 0 and having > max(0.7 * len(lines), 1)
        also_alone = sum(bool(set(line.replace(run, "")) & set(run) & set(USUAL)) for line in lines)
        is_repeat = any(len(other) < len(run) and run == other * (len(run) // len(other)) for other in runs)
        if is_even and 2 * also_alone < len(lines) and not is_repeat:
            return [*(delimiter for delimiter in usual if delimiter not in run), run]
    return usual


def _holds(record: Line, separators: set[str]) -> bool:
    """Whether a value of the record contains one of the separators, other than as a decimal comma."""
    words = (
        cell for cell, look in zip(record.cells, record.cell_types, strict=True) if look not in FIGURES or ";" in cell
    )
    return any(separator in cell.strip() for cell in words for separator in separators)
