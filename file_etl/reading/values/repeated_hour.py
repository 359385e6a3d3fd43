"""`read.repeated_hour: in_order`: tells the two runs of the repeated autumn hour apart by the order of the rows."""

from dataclasses import replace
from datetime import datetime, timedelta

import pyarrow as pa

from file_etl.config.columns import ColumnType
from file_etl.reading.values.convert import ValueFormat, convert

_LEAST_INTERVAL = timedelta(minutes=1)  # of regular readings, as against events that may share a time
_OUT_OF_ORDER = (
    "happens twice, and the rows around it are not in order of time, as read.repeated_hour: in_order needs them."
)


class RepeatedHour:
    """Follows one timestamptz column from batch to batch.

    A time that happens twice is the earlier one until the clock is seen to go back. The rows may be newest first, may
    have several series one after the other, and may have several rows for each time.
    """

    def __init__(self, column: ColumnType, spelling: ValueFormat) -> None:
        self.column = column
        self.spelling = spelling
        self.last: datetime | None = None  # as its earlier reading
        self.rows_at_last = 0
        self.last_step = timedelta()  # between two different times
        self.is_inside = False  # the repeated hour
        self.is_newest_first = False
        self.rows_a_time = 0  # before the repeated hour, if its times are regular
        self.turns = 0  # how often the clock has gone back within the repeated hour

    def resolved(self, texts: pa.Array, typed: pa.Array, problems: dict[int, str]) -> tuple[pa.Array, dict[int, str]]:
        """Takes what `convert` gave for a batch, and returns the same with the ambiguous times filled in."""
        rows = list(problems)
        readings = (
            convert(texts.take(pa.array(rows, pa.int64())), self.column, replace(self.spelling, repeated_hour=which))[0]
            for which in ("earlier", "later")
        )
        pairs = zip(*(reading.to_pylist() for reading in readings), strict=True)
        ambiguous = {row: pair for row, pair in zip(rows, pairs, strict=True) if pair[0]}
        values, problems = typed.to_pylist(), dict(problems)
        for row, value in enumerate(values):
            if row not in ambiguous:
                self._see(value, is_inside=False)
            elif (chosen := self._choose(*ambiguous[row])) is None:
                problems[row] = _OUT_OF_ORDER
            else:
                values[row] = chosen
                del problems[row]
        return pa.array(values, typed.type) if ambiguous else typed, problems

    def _choose(self, earlier: datetime, later: datetime) -> datetime | None:
        """Returns the reading of an ambiguous time that keeps the rows in order, or None if neither does."""
        step, shift = earlier - (self.last or earlier), later - earlier
        if not self.is_inside or abs(step) >= shift:
            self.is_newest_first = step < timedelta() and self.last_step <= timedelta()
            is_regular = abs(step) >= _LEAST_INTERVAL and not (shift % step and step % shift)
            self.turns, self.rows_a_time = 0, self.rows_at_last * is_regular if self.last else 1
        elif step:
            self.turns += (step > timedelta()) == self.is_newest_first
        self._see(earlier, is_inside=True)
        # At regular times, the rows beyond the usual number are those of the other run.
        turns = self.turns + ((self.rows_at_last - 1) // self.rows_a_time if self.rows_a_time else 0)
        return None if turns > 1 else (later if bool(turns) != self.is_newest_first else earlier)

    def _see(self, value: datetime | None, is_inside: bool) -> None:
        if value is None:
            return
        if value != self.last:
            self.last_step = value - (self.last or value)
            self.rows_at_last = 0
        self.last, self.is_inside = value, is_inside
        self.rows_at_last += 1
