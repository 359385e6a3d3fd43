"""A file's rows in temporary tables, where the database computes their columns and judges them before they are put in.

staged   the rows as they were read, each with its number
judged   the same with the computed columns, and a verdict: none for a good row

Where every row must be good, judging a large file's rows apart would only cost time. Then `judged` takes just the first
ones, and the `rest` go from `staged` to their table in one statement, whose count proves them good.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.config.keys import Feed
from file_etl.db.connection import Database
from file_etl.db.errors import RowsRefused
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Batches, Condition
from file_etl.errors import BadFile
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.queries import columns_of, described, grouping, insert_from, like, untyped
from file_etl.warehouse.sql import user_sql
from file_etl.warehouse.sql.computing import Computation, Computed, Fault
from file_etl.warehouse.sql.expressions import UserExpressions
from file_etl.warehouse.sql.lookups import LookupSource

ROW, _VERDICT = "_file_etl_row", "_file_etl_verdict"
_LEFT_OUT, _DELETES, _FIRST_FAULT = 1, 2, 3
_BITS = 56  # whole bytes, that fit a signed integer
_PAGE = 5000
_ALL = 1 << 62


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


@dataclass(frozen=True)
class FileColumns:
    """The columns of a file, as it was read."""

    read: dict[str, ColumnType]
    unstored: Sequence[str]
    why_needed: Callable[[str], str | None]
    is_lenient: bool = False  # the file was loaded before format 3, and its SQL is to run as it did then
    assumed: Sequence[str] = ()  # those that it may not have, where no file is at hand


class Screen:
    """Computes a file's columns in the database, and gives each row a verdict: good, left out, deleting or bad.

    Create it to learn `types`, prepare the table for those types, and then call `judging`.
    """

    def __init__(self, table: FeedTable, columns: FileColumns, feeds: Iterable[Feed]) -> None:
        self.table = table
        self.database = table.database
        self.columns = columns
        self._computed = dict(zip(table.spelled(list(own := table.spec.computed_columns)), own.values(), strict=True))
        with user_sql.as_written(self.database):
            self._looked_up = {n: LookupSource(table, n, c, feeds) for n, c in self._computed.items() if c.lookup}
        self.types = {name: kind for name, kind in columns.read.items() if name not in columns.unstored}
        self.types |= {name: self._type_of(name) for name, column in self._computed.items() if column.load}
        computed = {name: self._type_of(name) for name in self._computed}
        self._sql = UserExpressions(table, columns.read, computed, columns.is_lenient, columns.assumed)
        self._sql.check(with_tables=False)  # before the table is made with types that are still to be declared
        self._faults: list[Fault] = []
        self._span = 0, _ALL  # of the staged rows that statements see

    def _type_of(self, name: str) -> ColumnType:
        column, target = self._computed[name], self.table.target
        held = target.columns.get(name) if column.load else None
        if column.type:
            return (target.reads_as(name, column.declared) if held else None) or column.declared
        if held:
            return held.type
        return self._looked_up[name].type if column.lookup else column.declared

    def _model(self, name: str, kind: ColumnType, is_stored: bool) -> sa.Column[Any]:
        """Returns a column whose type can hold a value: the table's own if it is stored there, or else a new one."""
        target = self.table.target
        if is_stored and name in target.columns:
            return target.table.c[name]
        return sa.Column(name, self.database.dialect.new_type(kind))

    @contextlib.contextmanager
    def judging(
        self, batches: Batches, asks_conditions: bool, room: Callable[[], float] | None, first: int | None = None
    ) -> Iterator[None]:
        """Stages and validates a file's rows. Within the block, `rows` holds them with their verdicts.

        The batches must have the column `ROW`. With `first`, only that many rows are judged. `room` returns how many
        more bad rows are allowed. If it is given, rows that even a temporary table refuses become bad rows.
        """
        database, read = self.database, self.columns.read
        numbers = [sa.Column(name, sa.BigInteger) for name in ("_line", ROW)]
        inputs = [self._model(name, kind, name not in self.columns.unstored) for name, kind in read.items()]
        staged = database.loader.temporary("staged", [*inputs, *numbers])
        start = sa.bindparam(None, type_=sa.BigInteger, callable_=lambda: self._span[0])
        stop = sa.bindparam(None, type_=sa.BigInteger, callable_=lambda: self._span[1])
        span = (staged.c[ROW] >= start) & (staged.c[ROW] < stop) if first else sa.true()
        with user_sql.as_written(database):
            with self._as_sql_error():
                computed = self._computed_columns()
                computation = Computation(self.table, staged, read, computed, asks_conditions, span, self._sql)
                self._prepare(computation)
                # With no rows, an error is known for the SQL's own, and before the file is read.
                self._judge(computation, has_rows=False)
                self._sql.check(with_tables=True)
            refused = self._stage(staged, batches, room)
            try:
                with self._as_sql_error(), database.as_file_error("its rows make the feed's SQL fail"):
                    self._judge(computation, has_rows=True, first=first)
            except RowsRefused as error:
                raise BadFile(str(error)) from None
            self._add_later_verdicts(refused)
            yield
        for answers in computation.answers:
            answers.drop()
        database.loader.drop_temporary(staged)
        database.loader.drop_temporary(self.rows)

    def _add_later_verdicts(self, refused: list[tuple[int, int, str]]) -> None:
        """Adds the rows that staging refused as bad rows, and applies `repeated_keys: last`."""
        for row, line, why in refused:
            values = {ROW: row, "_line": line, _VERDICT: self._code(Fault(None, why))}
            insert_from(self.database, self.rows, {name: number(value) for name, value in values.items()}, sa.select())
        if self.table.spec.repeated_keys == "last":
            self._leave_out_repeats()

    def _as_sql_error(self) -> contextlib.AbstractContextManager[None]:
        return user_sql.as_sql_error(self.database, f"{self.table.feed}: the SQL for {self.table.name}")

    def _computed_columns(self) -> dict[str, Computed]:
        columns = {}
        for name, column in self._computed.items():
            kind = self._type_of(name)
            model = self._model(name, kind, column.load)
            if kind.native and name not in self.table.target.columns:
                model = like(self._looked_up[name].value, name)
            columns[name] = Computed(column, kind, model, self._looked_up.get(name))
        return columns

    def _stage(
        self, staged: sa.Table, batches: Batches, room: Callable[[], float] | None
    ) -> list[tuple[int, int, str]]:
        """Fills `staged`. Returns the number, line and reason of each row that is refused.

        A bad uuid is one such reason.
        """
        if room is None:
            self.database.loader.insert(staged, batches, {})
            return []
        refused = []
        for batch in batches:

            def insert(start: int, stop: int, batch: Any = batch) -> None:
                self.database.loader.insert(staged, [batch[start:stop]], {})

            for at, why in refused_among(self.database, insert, 0, len(batch)):
                refused.append((batch[ROW][at].as_py(), batch["_line"][at].as_py(), why))
                if len(refused) > room():
                    raise BadFile(f"line {refused[0][1]}: {refused[0][2]}")
        return refused

    def _prepare(self, computation: Computation) -> None:
        """Makes the table of judged rows, and the query that fills it."""
        values = {name: self._stored(computation, name) for name in self.types}
        verdict = self._verdict(computation)
        for fault in self._faults:  # whose messages show values that need not be stored
            for own in fault.wanted.columns.values() if fault.wanted else ():
                values.setdefault(own, computation.rows.c[own])
        values |= {name: computation.rows.c[name] for name in ("_line", ROW)}
        columns = [like(computation.model(name), name) for name in values]
        self.rows = self.database.loader.temporary("judged", [*columns, sa.Column(_VERDICT, sa.BigInteger)], [ROW])
        self._is_indexed = False
        labelled = (value.label(name) for name, value in (values | {_VERDICT: verdict}).items())
        self._query = sa.select(*labelled).cte("file_etl_computed")

    def _judge(self, computation: Computation, has_rows: bool, first: int | None = None) -> None:
        """Runs the lookups, and fills `rows` with the computed values and the verdicts."""
        for answers in computation.answers:
            answers.fill(has_rows)
        self._span = 0, first or _ALL
        insert_from(self.database, self.rows, columns_of(self._query, self.rows.c.keys()), sa.select())
        self._span = first or 0, _ALL

    def _stored(self, computation: Computation, name: str) -> Value:
        """Returns the value to store in a column, with the default in place of NULL where the default applies."""
        target, value = self.table.target, computation.value(name)
        if name in target.columns and target.columns[name].fills_empty and not self.columns.why_needed(name):
            return sa.func.coalesce(value, target.default_of(name))
        return value

    def _verdict(self, computation: Computation) -> Value:
        """Returns the SQL for a row's verdict: the first that applies. In a row that deletes, only the key matters."""
        faults = computation.faults
        for name in dict.fromkeys([*self.columns.read, *self._computed]):
            if problem := self.columns.why_needed(name):
                faults.append((computation.value(name).is_(None), Fault(name, problem)))
        of_key = [(test, fault) for test, fault in faults if fault.column in self.table.key]
        others = [(test, fault) for test, fault in faults if fault.column not in self.table.key]
        verdicts = [
            (computation.is_left_out, _LEFT_OUT),
            *((test, self._code(fault)) for test, fault in (*computation.rejections, *of_key)),
            (computation.deletes, _DELETES),
            *((test, self._code(fault)) for test, fault in others),
        ]
        cases = [(test, number(code)) for test, code in verdicts if test is not None]
        return sa.case(*cases) if cases else sa.cast(sa.null(), sa.BigInteger)

    def _code(self, fault: Fault) -> int:
        """Registers a fault, and returns the verdict that stands for it."""
        self._faults.append(fault)
        return _FIRST_FAULT + len(self._faults) - 1

    # Later verdicts

    def _leave_out_repeats(self) -> None:
        keys = grouping(self.database, [self.rows.c[name] for name in self.table.key])
        self._judge_repeats(keys, self.rows.c[ROW].desc(), self.is_good | self.deletes, _LEFT_OUT)

    def reject_repeats(self, names: Sequence[str], fault: Fault) -> Callable[[], object]:
        """Rejects each row that has the same values in these columns as an earlier good row. NULL is never a repeat.

        Returns a function that makes those rows good again.
        """
        columns = [self.rows.c[name] for name in names]
        among = sa.and_(self.is_good, *(column.is_not(None) for column in columns))
        self._judge_repeats(columns, self.rows.c[ROW].asc(), among, code := self._code(fault))
        undo = self.rows.update().where(self.rows.c[_VERDICT] == number(code)).values({_VERDICT: None})
        return lambda: self.database.execute(undo)

    def _judge_repeats(self, values: Sequence[Value], order: Value, among: Condition, verdict: int) -> None:
        """Gives a verdict to every row but the first, in each group of rows with the same values."""
        rows = self.rows
        place = sa.func.row_number().over(partition_by=values, order_by=order).label("place")
        ranked = sa.select(rows.c[ROW], place).where(among).subquery()
        repeats = self.database.loader.temporary("repeats", [sa.Column(ROW, sa.BigInteger)], [ROW])
        if insert_from(self.database, repeats, {ROW: ranked.c[ROW]}, sa.select().where(ranked.c.place > 1)):
            self.database.loader.index_temporary(repeats, [ROW])
            self.database.execute(rows.update().where(rows.c[ROW] == repeats.c[ROW]).values({_VERDICT: verdict}))
        self.database.loader.drop_temporary(repeats)

    def reject(self, fault: Fault, *conditions: Condition) -> int:
        """Rejects the rows that meet the conditions, and returns their number."""
        return self.database.write(self.rows.update().where(*conditions).values({_VERDICT: self._code(fault)}))

    def index(self) -> None:
        """Indexes the judged rows by row number, unless that has been done."""
        if not self._is_indexed:
            self.database.loader.index_temporary(self.rows, [ROW])
        self._is_indexed = True

    # Results

    @property
    def is_good(self) -> Condition:
        return self.rows.c[_VERDICT].is_(None)

    @property
    def deletes(self) -> Condition:
        return self.rows.c[_VERDICT] == number(_DELETES)

    @property
    def is_bad(self) -> Condition:
        return self.rows.c[_VERDICT] >= number(_FIRST_FAULT)

    def incoming(self, delivery: Delivery) -> Selected:
        """Returns the judged rows, ready for a mode to load."""
        keeps = self.is_bad if self.table.spec.full else sa.false()
        order = [self.rows.c[ROW]] if self.table.target.numbers_rows else []
        return Selected(self.database, delivery, list(self.types), self.rows, self.is_good, self.deletes, keeps, order)

    def rest(self, delivery: Delivery) -> Selected:
        """Returns the good rows among those that `judging` skipped because of `first`."""
        order = [self._query.c[ROW]] if self.table.target.numbers_rows else []
        is_good = self._query.c[_VERDICT].is_(None)
        return Selected(self.database, delivery, list(self.types), self._query, is_good, sa.false(), sa.false(), order)

    def tally(self, staged: int) -> Tally:
        verdict = self.rows.c[_VERDICT]
        tests = self.deletes, verdict == number(_LEFT_OUT), self.is_bad
        counts = [sa.func.count(sa.case((test, number(1)))) for test in tests]
        [(deleting, left_out, bad)] = self.database.rows(sa.select(*counts).where(verdict.is_not(None)))
        return Tally(staged - left_out - bad, deleting, left_out, bad)

    def bad_rows(self, *conditions: Condition) -> Iterator[BadRow]:
        """Yields the bad rows that meet the conditions, in file order."""
        rows = self.rows
        shown = list({own: 0 for f in self._faults if f.wanted for own in f.wanted.columns.values()})
        query = sa.select(rows.c[ROW], rows.c._line, rows.c[_VERDICT], *untyped(rows.c[name] for name in shown))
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


def refused_among(
    database: Database, write: Callable[[int, int], object], start: int, stop: int
) -> Iterator[tuple[int, str]]:
    """Writes a range of rows, by halves where the database refuses some, and yields each such row with the reason."""
    if start >= stop or not (refusal := database.refusal_of(lambda: write(start, stop))):
        return
    if stop - start == 1:
        yield start, str(refusal).rstrip(".") + "."
        return
    middle = (start + stop) // 2
    yield from refused_among(database, write, start, middle)
    yield from refused_among(database, write, middle, stop)
