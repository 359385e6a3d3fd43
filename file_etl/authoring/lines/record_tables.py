"""Gives each record type of a sample that has rows a table of its own."""

import itertools
import re
from collections import Counter

from file_etl.authoring.lines.columns import Columns
from file_etl.authoring.lines.findings import Kind, Questions, about
from file_etl.authoring.lines.patterns import Patterns
from file_etl.authoring.lines.sample import Sample, SampleLine
from file_etl.authoring.lines.tables import FoundTable
from file_etl.reading.cell_types import CellType, usual_width
from file_etl.reading.record_types import TRAILER_CODE, are_record_types, code_of
from file_etl.reading.totals import TOTAL

_DEEPEST_CODE = 3  # fields
Code = tuple[str, ...]


def has_record_types(sample: Sample) -> bool:
    """Whether a code starts each line: in its first field, or after the name of a section, as in "Trades,Data"."""
    if not sample.separator:
        return False
    second = Counter(line.cell(1).lower() for line in sample.lines)
    has_sections = second["header"] > 1 and 2 * (second["header"] + second["data"]) > len(sample.lines)
    return has_sections or are_record_types(sample.lines)


def record_tables(sample: Sample, questions: Questions) -> list[FoundTable]:
    return _RecordTypes(sample, questions).tables()


class _RecordTypes:
    def __init__(self, sample: Sample, questions: Questions) -> None:
        self.lines = sample.lines
        self.questions = questions
        self.patterns = Patterns(sample)
        self.names = self._column_headers()
        self.depth = self._depth()
        self.types: dict[Code, list[SampleLine]] = {}
        for line in self.lines:
            if line not in self.names.values():
                self.types.setdefault(self._code(line, self.depth), []).append(line)

    def _column_headers(self) -> dict[SampleLine, SampleLine]:
        """Maps each record that follows a record of column names to that one."""
        found = {}
        for at, line in enumerate(self.lines[:-1]):
            below = self.lines[at + 1]
            is_marked = line.cell(1).lower() == "header"
            if is_marked or (
                code_of(line) != code_of(below) and len(line.cells) == len(below.cells) and line.filled > 2
            ):
                rows = [own for own in self.lines[at + 1 : at + 6] if own.cells[:1] == below.cells[:1]]
                names, values = Columns(rows).header_evidence(line)
                is_words = line.filled >= below.filled and sum(map(str.isalpha, line.text)) > 0.6 * len(line.text)
                if is_marked or (is_words and names > 1 and names > values - _DEEPEST_CODE and names * 2 > values):
                    found[below] = line
        return found

    def _depth(self) -> int:
        """Returns how many fields make up the code: the fewest by which no type has two different headers."""
        for depth in range(1, _DEEPEST_CODE + 1):
            headers = {(self._code(row, depth), line.text) for row, line in self.names.items()}
            is_shared = any(self._code(row, depth) == self._code(line, depth) for row, line in self.names.items())
            if len(dict(headers)) == len(headers) and not is_shared:
                return depth
        return 2

    def _code(self, line: SampleLine, depth: int) -> Code:
        more = itertools.takewhile(lambda at: line.cell_types[at] is CellType.WORD, range(1, min(depth, line.span)))
        return tuple(line.cell(at) for at in (0, *more))

    def tables(self) -> list[FoundTable]:
        controls = self._controls()
        of_rows = {code: lines for code, lines in self.types.items() if code not in controls} or self.types
        main_code = max(of_rows, key=lambda code: sum(line.count * line.filled for line in of_rows[code]))
        tables = {code: self._table(code, lines) for code, lines in of_rows.items()}
        main, headers = tables[main_code], list(dict.fromkeys(self.names.values()))
        main.subject, main.code = None, main_code[0]
        main.kinds = [*(kind for code, kind in controls.items() if code not in tables)]
        main.kinds += [Kind("column names", headers, fate="name the columns")] if headers else []
        # The main table takes any code that the sample lacks, so that such a record is refused and not dropped.
        others = [self._pattern(code) for code in self.types if code != main_code]
        others += filter(None, (self.patterns.for_only([line], main.rows, are_fixed=True) for line in headers))
        if others:
            main.read["only"] = f"(?!{'|'.join(dict.fromkeys(others))})"
        else:
            del main.read["only"]
        self._write_trailer(main, controls, is_alone=len(tables) == 1)
        self._write_parent_column(main, tables)
        return list(tables.values())

    def _controls(self) -> dict[Code, Kind]:
        """Returns the kinds of record that hold no rows: the file's header and trailer, and totals."""
        first, last = (self._code(line, self.depth) for line in (self.lines[0], self.lines[-1]))
        kinds = {
            code: Kind("totals", lines, fate="left out by read.only")
            for code, lines in self.types.items()
            if any(map(TOTAL.fullmatch, code))
        }
        counts = {str(sum(line.count for line in lines)) for lines in (self.lines, *self.types.values()) if lines[1:]}
        states_count = any(cell.strip().lstrip("0") in counts for cell in self.lines[-1].cells[1:4])
        is_trailer = TRAILER_CODE.fullmatch(last[0]) or states_count or self.lines[-1].filled == 1
        if len(self.types.get(last, ())) == 1 and is_trailer:
            kinds[last] = Kind("trailer record", self.types[last], fate="required by read.trailer")
            if len(self.types.get(first, ())) == 1:
                kinds[first] = Kind("header record", self.types[first], fate="left out by read.only")
        return kinds

    def _pattern(self, code: Code) -> str:
        return self.patterns.for_code(self.types[code][0], len(code))

    def _table(self, code: Code, lines: list[SampleLine]) -> FoundTable:
        table = FoundTable(lines, {"header": False, "only": self._pattern(code)}, subject=" ".join(code))
        headers = {self.names[line].text: self.names[line] for line in lines if line in self.names}
        names = next((list(line.cells) for line in headers.values()), [])
        table.names = ["record_type", *names[1:]]
        if len(headers) > 1:
            self.questions.check(
                f"{about(list(headers.values())[1:])} gives the records {table.subject} other columns."
            )
        if ragged := [line for line in lines if len(line.cells) != usual_width(lines)]:
            table.read["short_rows"] = "pad"
            if any(Columns(lines[:200]).words_over_figures(line) for line in ragged):
                self.questions.check(f"{about(ragged)} has other fields than most records {table.subject}.")
        table.names += [""] * (max(line.span for line in lines) - len(table.names))
        return table

    def _write_trailer(self, main: FoundTable, controls: dict[Code, Kind], is_alone: bool) -> None:
        """Makes the trailer required, and has its count of rows checked if it has one."""
        for code, kind in controls.items():
            if kind.name != "trailer record":
                continue
            [line], count = kind.lines, sum(row.count for row in main.rows)
            places = [at for at in line.mask if line.cell(at).lstrip("0") == str(count) and at >= len(code)]
            main.read["trailer"] = self._pattern(code)
            skipped = f"{self.patterns.character}*{self.patterns.separator}" * (min(places, default=0) - len(code))
            counting = rf"{main.read['trailer']}{skipped}(?P<rows>\d+)"
            if is_alone and count > 1 and len(places) == 1 and re.match(counting, line.written):
                main.read["trailer"] = counting

    def _write_parent_column(self, main: FoundTable, tables: dict[Code, FoundTable]) -> None:
        """Gives the main table the first value of the record that its rows follow, which says whose they are."""
        at = self.lines.index(main.rows[0])
        code = self._code(self.lines[at - 1], self.depth)
        if at and self.depth == 1 and code in tables and self.lines[at - 1].cell(1):
            value = f'[^"{self.patterns.separator}]*'
            main.from_lines[f"record {code[0]} field 2"] = f'{self._pattern(code)}"?({value})'
