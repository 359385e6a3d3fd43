"""Checks a file's rows against the counts and sums that its sender states, in a trailer or in a control file."""

from collections.abc import Iterable
from decimal import Decimal, localcontext

import pyarrow as pa
import pyarrow.compute as pc

from file_etl.config.table_keys import Table
from file_etl.errors import BadFile, private, quoted
from file_etl.reading.context import ReadContext
from file_etl.reading.values.numbers import BadValue, parse_number
from file_etl.reading.values.stored import unpunched


class Totals:
    """Running totals of a file, by group. A group is `rows` for the row count, or a column's name for its sum."""

    def __init__(self, spec: Table, groups: Iterable[str]) -> None:
        self.spec = spec
        self.sums = dict.fromkeys(groups, Decimal(0))

    def add(self, group: str, values: pa.Array | int) -> None:
        if group in self.sums:
            if not isinstance(values, int):  # wide, as Arrow's sums wrap round
                values = pc.sum(values.cast(pa.decimal256(76, getattr(values.type, "scale", 0)))).as_py() or 0
            with localcontext(prec=100):
                self.sums[group] += values

    def check_trailers(self, context: ReadContext) -> None:
        """Raises BadFile if the trailer is missing, or if its totals differ from the file's.

        Several trailers, as after each batch of a payment file, are added up.
        """
        if context.trailer and not context.trailers:
            raise BadFile("no line matches read.trailer. The file may have been cut off.")
        for group in self.sums:
            self.check(group, {f"the trailer on line {line}": match[group] or "" for line, match in context.trailers})

    def check(self, group: str, texts: dict[str, str]) -> None:
        """Raises BadFile unless the stated numbers add up to a group's total. `texts` maps places to those numbers."""
        with localcontext(prec=100):
            stated = sum((self._number(group, place, text) for place, text in texts.items()), Decimal(0))
        if stated != self.sums[group]:
            what = "rows" if group == "rows" else f"as the sum of {group}"
            given, found = (private(f"{total:f}") for total in (stated, self.sums[group]))
            raise BadFile(f"{list(texts)[-1]} gives {given} {what}, but the file has {found}.")

    def _number(self, group: str, place: str, text: str) -> Decimal:
        column, point = self.spec.columns.get(group), self.spec.read.decimal
        try:
            number = parse_number(unpunched(text) if column and column.stored else text, point)
        except BadValue:
            raise BadFile(f"{place} has {quoted(private(text))} for {group}, which is not a number.") from None
        if column and column.stored and point not in text:
            return number.scaleb(-(column.declared.scale or 0))
        return number


# The totals for each file of a batch, by the path that its manifest lists. Any other delivery's are under None.
TotalsByFile = dict[str | None, Totals]
