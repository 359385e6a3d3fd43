"""A file's rows in temporary tables, where the database computes their columns and judges them before they are put in.

staged   the rows as they were read, each with its number
judged   the same with the computed columns, and a verdict: none for a good row

Where every row must be good, judging a large file's rows apart would only cost time. Then `judged` takes just the first
ones, and the `rest` go from `staged` to their table in one statement, whose count proves them good.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import ColumnType, actual_name
from file_etl.db.connection import Database
from file_etl.db.errors import RowsRefused
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Batches
from file_etl.errors import BadFile
from file_etl.ledger.delivery import Delivery
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import Selected
from file_etl.warehouse.parents import tables_read_by
from file_etl.warehouse.queries import columns_of, grouping, insert_from, like
from file_etl.warehouse.sql import ordering, user_sql
from file_etl.warehouse.sql.answers import Answers
from file_etl.warehouse.sql.computing import Computation, Computed, Fault
from file_etl.warehouse.sql.expressions import UserExpressions
from file_etl.warehouse.sql.layers import ROW
from file_etl.warehouse.sql.lookups import LookupSource
from file_etl.warehouse.sql.verdicts import DELETES, LEFT_OUT, VERDICT, JudgedRows

_ALL = 1 << 62


@dataclass(frozen=True)
class FileColumns:
    """The columns of a file, as it was read."""

    read: dict[str, ColumnType]
    unstored: Sequence[str]
    why_needed: Callable[[str], str | None]
    is_lenient: bool = False  # the file was loaded before format 3, and its SQL is to run as it did then
    assumed: Sequence[str] = ()  # those that it may not have, where no file is at hand


class Screen(JudgedRows):
    """Computes a file's columns in the database, and gives each row a verdict: good, left out, deleting or bad.

    Create it to learn `types`, prepare the table for those types, and then call `judging`.
    """

    def __init__(self, table: FeedTable, columns: FileColumns, may_write: bool = False) -> None:
        """Unless it `may_write`, it only imagines the placeholders of `infer`."""
        super().__init__(table)
        self.columns = columns
        self.may_write = may_write
        self.answers: list[Answers] = []
        self._computed = dict(zip(table.spelled(list(own := table.spec.computed_columns)), own.values(), strict=True))
        self.database.catalog.check_readable(tables_read_by(table))
        with user_sql.as_written(self.database):
            self._looked_up = {n: LookupSource(table, n, c) for n, c in self._computed.items() if c.lookup}
        self.types = {name: kind for name, kind in columns.read.items() if name not in columns.unstored}
        self.types |= {name: self._type_of(name) for name, column in self._computed.items() if column.load}
        computed = {name: self._type_of(name) for name in self._computed}
        self._sql = UserExpressions(table, columns.read, computed, columns.is_lenient, columns.assumed)
        self._sql.check(with_tables=False)  # before the table is made with types that are still to be declared
        self._all_types = columns.read | computed
        self._order_by = table.spec.order_by and actual_name(table.spec.order_by, self._all_types)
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
            with self._as_sql_error(sees_rows=False):
                computed = self._computed_columns()
                computation = Computation(self.table, staged, read, computed, asks_conditions, span, self._sql)
                self._prepare(computation)
                # With no rows, an error is known for the SQL's own, and before the file is read.
                self._judge(computation, has_rows=False)
                self._sql.check(with_tables=True)
            self.answers = computation.answers
            refused = self._stage(staged, batches, room)
            try:
                with self._as_sql_error(sees_rows=True), database.as_file_error("its rows make the feed's SQL fail"):
                    self._judge(computation, has_rows=True, first=first)
            except RowsRefused as error:
                raise BadFile(str(error)) from None
            self._add_later_verdicts(refused)
            yield
            if self.may_write and not first:  # with `first`, all rows are good
                self._delete_unused_placeholders(computation)
        for answers in computation.answers:
            answers.drop()
        database.loader.drop_temporary(staged)
        database.loader.drop_temporary(self.rows)

    def _delete_unused_placeholders(self, computation: Computation) -> None:
        for placeholders in (own.placeholders for own in self.answers if own.placeholders and own.placeholders.count):
            for answers in (own for own in self.answers if placeholders.may_answer(own.looked_up)):
                asked = [self.rows.c[name] for name in computation.matched_by(answers)]
                placeholders.keep(answers.looked_up, asked, self.rows, self.is_good)
            placeholders.delete_unused()

    def _add_later_verdicts(self, refused: list[tuple[int, int, str]]) -> None:
        """Adds the rows that staging refused as bad rows, and applies `repeated_keys: last`."""
        for row, line, why in refused:
            values = {ROW: row, "_line": line, VERDICT: self._code(Fault(None, why))}
            insert_from(self.database, self.rows, {name: number(value) for name, value in values.items()}, sa.select())
        if self.table.spec.chooses_among_repeats:
            self._leave_out_repeats()

    def _as_sql_error(self, sees_rows: bool) -> contextlib.AbstractContextManager[None]:
        return user_sql.as_sql_error(self.database, f"{self.table.feed}: the SQL for {self.table.name}", sees_rows)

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
            self.database.loader.insert(staged, map(self._noting_questions, batches), {})
            return []
        for answers in self.answers:  # as some rows may not be staged
            answers.asked_values = None
        refused = []
        for batch in batches:

            def insert(start: int, stop: int, batch: Any = batch) -> None:
                self.database.loader.insert(staged, [batch[start:stop]], {})

            for at, why in refused_among(self.database, insert, 0, len(batch)):
                refused.append((batch[ROW][at].as_py(), batch["_line"][at].as_py(), why))
                if len(refused) > room():
                    raise BadFile(f"line {refused[0][1]}: {refused[0][2]}")
        return refused

    def _noting_questions(self, batch: Any) -> Any:
        for answers in self.answers:
            if answers.asked_values:
                answers.asked_values.add(batch)
        return batch

    def _prepare(self, computation: Computation) -> None:
        """Makes the table of judged rows, and the query that fills it."""
        values = {name: self._stored(computation, name) for name in self.types}
        verdict = self._verdict(computation)
        shown = [own for fault in self._faults if fault.wanted for own in fault.wanted.columns.values()]
        infers = any(answers.placeholders for answers in computation.answers)
        matched = [own for answers in computation.answers if infers for own in computation.matched_by(answers)]
        for own in *shown, *matched, *filter(None, [self._order_by]):  # which need not be stored
            values.setdefault(own, computation.rows.c[own])
        values |= {name: computation.rows.c[name] for name in ("_line", ROW)}
        columns = [like(computation.model(name), name) for name in values]
        self.rows = self.database.loader.temporary("judged", [*columns, sa.Column(VERDICT, sa.BigInteger)], [ROW])
        labelled = (value.label(name) for name, value in (values | {VERDICT: verdict}).items())
        self._query = sa.select(*labelled).cte("file_etl_computed")

    def _judge(self, computation: Computation, has_rows: bool, first: int | None = None) -> None:
        """Runs the lookups, and fills `rows` with the computed values and the verdicts."""
        for answers in computation.answers:
            answers.fill(has_rows, self.may_write)
        self._span = 0, first or _ALL
        insert_from(self.database, self.rows, columns_of(self._query, self.rows.c.keys()), sa.select().limit(first))
        self._span = first or 0, _ALL

    def _stored(self, computation: Computation, name: str) -> Value:
        """Returns the value to store in a column, with the default in place of NULL where the default applies."""
        target, value = self.table.target, computation.value(name)
        if name in target.columns and target.columns[name].fills_empty and not self.columns.why_needed(name):
            return sa.func.coalesce(value, target.default_of(name))
        return value

    def _verdict(self, computation: Computation) -> Value:
        """Returns the SQL for a row's first verdict that applies. A row that deletes needs only its key and order."""
        faults = computation.faults
        for name in dict.fromkeys([*self.columns.read, *self._computed]):
            if problem := self.columns.why_needed(name):
                faults.append((computation.value(name).is_(None), Fault(name, problem)))
        needed = *self.table.key, *filter(None, [self._order_by])
        of_key = [(test, fault) for test, fault in faults if fault.column in needed]
        others = [(test, fault) for test, fault in faults if fault.column not in needed]
        verdicts = [
            (computation.is_left_out, LEFT_OUT),
            *((test, self._code(fault)) for test, fault in (*computation.rejections, *of_key)),
            (computation.deletes, DELETES),
            *((test, self._code(fault)) for test, fault in others),
        ]
        cases = [(test, number(code)) for test, code in verdicts if test is not None]
        return sa.case(*cases) if cases else sa.cast(sa.null(), sa.BigInteger)

    def _leave_out_repeats(self) -> None:
        keys = grouping(self.database, [self.rows.c[name] for name in self.table.key])
        among = self.is_good | self.deletes
        best_first: list[Value] = [self.rows.c[ROW].desc()]
        if name := self._order_by:
            best_first.insert(0, ordering.highest_first(self.table, self.rows, name, self._all_types[name], among))
        self._judge_repeats(keys, best_first, among, LEFT_OUT)

    def rest(self, delivery: Delivery) -> Selected:
        """Returns the good rows among those that `judging` skipped because of `first`."""
        order = [self._query.c[ROW]] if self.table.target.numbers_rows else []
        is_good = self._query.c[VERDICT].is_(None)
        return Selected(self.database, delivery, list(self.types), self._query, is_good, sa.false(), sa.false(), order)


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
