"""A temporary table of a file's rows, each with its verdict: good, left out, deleting, or bad with a fault."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.queries import described, insert_from, untyped
from file_etl.warehouse.sql.computing import Fault
from file_etl.warehouse.sql.layers import ROW

VERDICT = "_file_etl_verdict"
LEFT_OUT, DELETES, _FIRST_FAULT = 1, 2, 3
_BITS = 56  # whole bytes, that fit a signed integer
_PAGE = 5000


class Tally(NamedTuple):
    """The numbers of a file's rows, by verdict."""

    good: int  # with those that delete
    deleting: int
    left_out: int
    bad: int


class BadRow(NamedTuple):
    row: int
    line: int
    fault: Fault
    values: list[Any]  # of the row that it wants

    @property
    def problem(self) -> str:
        wanted = self.fault.wanted
        return f"{self.fault.problem} {described(wanted.columns, self.values)}." if wanted else self.fault.problem


class JudgedRows:
    """Gives further verdicts to the rows, and reports on them. `Screen` makes and fills the table."""

    rows: sa.Table
    types: dict[str, ColumnType]  # of the columns to load

    def __init__(self, table: FeedTable) -> None:
        self.table = table
        self.database = table.database
        self._faults: list[Fault] = []
        self._is_indexed = False

    def _code(self, fault: Fault) -> int:
        """Registers a fault, and returns the verdict that stands for it."""
        self._faults.append(fault)
        return _FIRST_FAULT + len(self._faults) - 1

    def reject_repeats(self, names: Sequence[str], fault: Fault) -> Callable[[], object]:
        """Rejects each row that has the same values in these columns as an earlier good row, to a UNIQUE constraint.

        Returns a function that makes those rows good again.
        """
        columns = [self.rows.c[name] for name in names]
        among = sa.and_(
            self.is_good, *(column.is_not(None) for column in columns if self.database.catalog.nulls_are_distinct)
        )
        self._judge_repeats(columns, [self.rows.c[ROW].asc()], among, code := self._code(fault))
        undo = self.rows.update().where(self.rows.c[VERDICT] == number(code)).values({VERDICT: None})
        return lambda: self.database.execute(undo)

    def _judge_repeats(self, values: Sequence[Value], order: Sequence[Value], among: Condition, verdict: int) -> None:
        """Gives a verdict to every row but the first, in each group of rows with the same values."""
        rows = self.rows
        place = sa.func.row_number().over(partition_by=values, order_by=order).label("place")
        ranked = sa.select(rows.c[ROW], place).where(among).subquery()
        repeats = self.database.loader.temporary("repeats", [sa.Column(ROW, sa.BigInteger)], [ROW])
        if insert_from(self.database, repeats, {ROW: ranked.c[ROW]}, sa.select().where(ranked.c.place > 1)):
            self.database.loader.index_temporary(repeats, [ROW])
            self.database.execute(rows.update().where(rows.c[ROW] == repeats.c[ROW]).values({VERDICT: verdict}))
        self.database.loader.drop_temporary(repeats)

    def reject(self, fault: Fault, *conditions: Condition) -> int:
        """Rejects the rows that meet the conditions, and returns their number."""
        return self.database.write(self.rows.update().where(*conditions).values({VERDICT: self._code(fault)}))

    def index(self) -> None:
        """Indexes the judged rows by row number, unless that has been done."""
        if not self._is_indexed:
            self.database.loader.index_temporary(self.rows, [ROW])
        self._is_indexed = True

    # Results

    @property
    def is_good(self) -> Condition:
        return self.rows.c[VERDICT].is_(None)

    @property
    def deletes(self) -> Condition:
        return self.rows.c[VERDICT] == number(DELETES)

    @property
    def is_bad(self) -> Condition:
        return self.rows.c[VERDICT] >= number(_FIRST_FAULT)

    def incoming(self, delivery: Delivery) -> Selected:
        """Returns the judged rows, ready for a mode to load."""
        keeps = self.is_bad if self.table.spec.full else sa.false()
        order = [self.rows.c[ROW]] if self.table.target.numbers_rows else []
        return Selected(self.database, delivery, list(self.types), self.rows, self.is_good, self.deletes, keeps, order)

    def tally(self, staged: int) -> Tally:
        verdict = self.rows.c[VERDICT]
        tests = self.deletes, verdict == number(LEFT_OUT), self.is_bad
        counts = [sa.func.count(sa.case((test, number(1)))) for test in tests]
        [(deleting, left_out, bad)] = self.database.rows(sa.select(*counts).where(verdict.is_not(None)))
        return Tally(staged - left_out - bad, deleting, left_out, bad)

    def bad_rows(self, *conditions: Condition) -> Iterator[BadRow]:
        """Yields the bad rows that meet the conditions, in file order."""
        rows = self.rows
        shown = list({own: 0 for f in self._faults if f.wanted for own in f.wanted.columns.values()})
        query = sa.select(rows.c[ROW], rows.c._line, rows.c[VERDICT], *untyped(rows.c[name] for name in shown))
        query, last = query.where(self.is_bad, *conditions).order_by(rows.c[ROW]).limit(_PAGE), -1
        while page := self.database.rows(query.where(rows.c[ROW] > last)):
            for last, line, code, *values in page:
                fault, by_name = self._faults[code - _FIRST_FAULT], dict(zip(shown, values, strict=True))
                wanted = [by_name[own] for own in fault.wanted.columns.values()] if fault.wanted else []
                yield BadRow(last, line, fault, wanted)
            self.index()

    def unloaded(self) -> bytes:
        """Returns a bitmap with a bit for each row, lowest first, that is 1 if the row has a verdict (is not good).

        The database packs the bits, as there are many.
        """
        row = self.rows.c[ROW]
        place = row.op("%")(number(_BITS))
        packed = sa.select(row - place, sa.func.sum(self.database.dialect.expressions.bit(place)))
        bits = bytearray()
        for first, word in self.database.rows(packed.where(~self.is_good).group_by(row - place).order_by(row - place)):
            bits += bytes(int(first) // 8 - len(bits)) + int(word).to_bytes(_BITS // 8, "little")
        return bytes(bits)

    def first_rows(self, names: Sequence[str], before: int, limit: int) -> list[Sequence[Any]]:
        """Returns the named columns of up to `limit` good rows whose numbers are below `before`, in file order."""
        query = sa.select(self.rows.c[ROW], *untyped(self.rows.c[name] for name in names))
        found = self.database.rows(query.where(self.is_good, self.rows.c[ROW] < before).limit(limit))
        return [values for _, *values in sorted(found, key=lambda row: row[0])]
