"""Checks a file's rows against the counts and sums in its own control records."""

from decimal import Decimal, localcontext

import pyarrow as pa
import pyarrow.compute as pc

from file_etl.errors import BadFile, quoted
from file_etl.reading.job import Job
from file_etl.reading.values.numbers import BadValue, parse_number
from file_etl.reading.values.stored import unpunched


class Totals:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.sums = dict.fromkeys(job.trailer.groupindex if job.trailer else (), Decimal(0))

    def add(self, group: str, values: pa.Array | int) -> None:
        if group in self.sums:
            if not isinstance(values, int):  # wide, as Arrow's sums wrap round
                values = pc.sum(values.cast(pa.decimal256(76, getattr(values.type, "scale", 0)))).as_py() or 0
            with localcontext(prec=100):
                self.sums[group] += values

    def check(self) -> None:
        """Several trailers, as after each batch of a payment file, are added up."""
        job, spec = self.job, self.job.spec
        if job.trailer and not job.trailers:
            raise BadFile("no line matches read.trailer. The file may have been cut off.")
        for group, found in self.sums.items():
            stated, column = Decimal(0), spec.columns.get(group)
            for line, match in job.trailers:
                text = match[group] or ""
                try:
                    number = parse_number(unpunched(text) if column and column.stored else text, spec.read.decimal)
                except BadValue:
                    raise BadFile(
                        f"the trailer on line {line} has {quoted(text)} for {group}, which is not a number."
                    ) from None
                implied = (
                    column.declared.scale or 0 if column and column.stored and spec.read.decimal not in text else 0
                )
                with localcontext(prec=100):
                    stated += number.scaleb(-implied)
            if stated != found:
                what = "rows" if group == "rows" else f"as the sum of {group}"
                raise BadFile(
                    f"the trailer on line {job.trailers[-1][0]} gives {stated:f} {what}, but the file has {found:f}."
                )
