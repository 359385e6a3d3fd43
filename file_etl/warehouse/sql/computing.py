"""Builds the one query that computes a file's columns, and gives each of its rows a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from file_etl.config import sql_text
from file_etl.config.column_keys import Column
from file_etl.config.columns import MOMENTS, ColumnType, actual_name
from file_etl.db.expressions import Value, number
from file_etl.db.statements import Condition
from file_etl.errors import Refused
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.sql.answers import Answers, CollectedAnswers, DatedAnswers, Questions
from file_etl.warehouse.sql.expressions import UserExpressions
from file_etl.warehouse.sql.layers import Layers
from file_etl.warehouse.sql.literals import literal
from file_etl.warehouse.sql.lookups import LookupSource

_YES, _NO = number(1), number(0)


class MissingRow(NamedTuple):
    """A row that another table lacks."""

    table: str
    columns: dict[str, str]  # that table's, and ours


class Fault(NamedTuple):
    """A reason why rows are bad. If they refer to a missing row (`wanted`), its values follow `problem` in messages."""

    column: str | None
    problem: str
    wanted: MissingRow | None = None


@dataclass(frozen=True)
class Computed:
    """A computed column: its config, its type, and its lookup if it has one."""

    column: Column
    type: ColumnType
    model: sa.Column[Any]  # of a column that can hold its values
    looked_up: LookupSource | None


class Computation:
    """Builds the query, `rows`, that adds the computed columns and the results of the conditions to the staged rows.

    `value` and the conditions refer to `rows`. Fill each of `answers` before reading `rows`.
    """

    def __init__(
        self,
        table: FeedTable,
        staged: sa.Table,
        inputs: dict[str, ColumnType],
        computed: dict[str, Computed],
        judges: bool,
        span: Condition,
        user_sql: UserExpressions,
    ) -> None:
        """If `judges` is False, the conditions are not evaluated, as the rows are those that an earlier load kept.

        `span` selects among the staged rows.
        """
        self.table = table
        self.database = table.database
        self.expressions = table.database.dialect.expressions
        self.user_sql = user_sql
        self.staged = staged
        self.inputs = inputs
        self.computed = computed
        self.answers: list[Answers] = []
        self._stored_as: dict[str, str] = {}  # the columns that expressions see otherwise than they are stored
        self._unusable: list[str] = []
        self._layers = Layers(table, self._first_layer().where(span))
        self._to_come = list(computed)
        self._is_kept: str | None = None  # this and the next three name columns that hold 1 or 0
        self._rejections: dict[str, str] = {}  # by reason
        self._deletes: str | None = None
        self._faults: list[tuple[str, Fault]] = []

        spec = table.spec
        self._where, self._reject_when = (spec.where, dict(spec.reject_when)) if judges else (None, {})
        for name in computed:
            self._ask_conditions()
            self._compute(name)
            self._to_come.remove(name)
        self._ask_conditions()
        if spec.delete_when and judges:
            self._deletes = self._flag(spec.delete_when, self._guards(rejections=False))
        self._layers.flush()
        self.rows = self._layers.rows

    # What it gives

    def value(self, name: str) -> Value:
        return self.rows.c[name if name in self.computed else self._stored_as.get(name, name)]

    def model(self, name: str) -> sa.Column[Any]:
        """Returns a column whose type can hold the values that `rows` has under this name."""
        if name in self.computed and name not in self._to_come:
            return self.computed[name].model
        return self.staged.c[{label: own for own, label in self._stored_as.items()}.get(name, name)]

    @property
    def is_left_out(self) -> Condition | None:
        """The condition that `where` filters a row out, or None if no `where` is evaluated."""
        return self.rows.c[self._is_kept] == _NO if self._is_kept else None

    @property
    def deletes(self) -> Condition | None:
        return self.rows.c[self._deletes] == _YES if self._deletes else None

    @property
    def rejections(self) -> list[tuple[Condition, Fault]]:
        """The condition and the fault for each rule of `reject_when`."""
        return [(self.rows.c[flag] == _YES, Fault(None, _sentence(why))) for why, flag in self._rejections.items()]

    @property
    def faults(self) -> list[tuple[Condition, Fault]]:
        """The condition and the fault for each way in which a computed column can fail."""
        return [(self.rows.c[flag] == _YES, fault) for flag, fault in self._faults]

    # The layers

    def _first_layer(self) -> sa.Select[Any]:
        values: list[Value] = []
        for column in self.staged.c:
            kind = self.inputs.get(column.name)
            operand = self.expressions.operand(column, kind) if kind else column
            if operand is None:
                self._unusable.append(column.name)
            values.append(column if operand is None else operand.label(column.name))
            if column.name in self.computed or not (operand is None or operand is column):
                self._stored_as[column.name] = f"_file_etl_stored_{len(values)}"
                values.append(column.label(self._stored_as[column.name]))
        return sa.select(*values)

    def _need(self, names: Sequence[str]) -> None:
        """Makes columns available to the next expression. Raises Refused for a decimal too wide for SQLite."""
        if unusable := [name for name in names if name in self._unusable]:
            raise Refused(_too_wide(self.table, unusable[0]))
        self._layers.need(names)

    def _guards(self, rejections: bool = True) -> list[tuple[str, Value]]:
        """Returns the flags, with their values, that a row needs for anything more to be computed.

        So `where` and `reject_when` can keep a row away from an expression that would fail on it.
        """
        guards = [(self._is_kept, _YES)] if self._is_kept else []
        return guards + [(flag, _NO) for flag in self._rejections.values() if rejections]

    def _passes(self, guards: Sequence[tuple[str, Value]]) -> Condition:
        self._layers.need(flag for flag, _ in guards)
        return sa.and_(sa.true(), *(self._layers.rows.c[flag] == wanted for flag, wanted in guards))

    def _ask_conditions(self) -> None:
        """Adds a flag for each pending condition whose columns are now computed: `where` first, then `reject_when`."""
        if self._where and not sql_text.mentioned(self._where, self._to_come):
            self._is_kept, self._where = self._flag(self._where, []), None
        for reason, condition in list(self._reject_when.items()):
            if not self._where and not sql_text.mentioned(condition, self._to_come):
                self._rejections[reason] = self._flag(self._reject_when.pop(reason), self._guards(rejections=False))

    def _flag(self, condition: str, guards: Sequence[tuple[str, Value]]) -> str:
        """Adds a column that is 1 where a row passes the guards and meets a user's condition. Returns its name."""
        self._need(sql_text.mentioned(condition, [*self.inputs, *self.computed]))
        flag = sa.case((self.user_sql.value(condition), _YES), else_=_NO)
        return self._layers.add(sa.case((self._passes(guards), flag), else_=_NO) if guards else flag)

    def _compute(self, name: str) -> None:
        computed, layers = self.computed[name], self._layers
        if computed.column.sql and not self.expressions.can_compute(computed.type):
            raise Refused(_too_wide(self.table, name))
        self._need(computed.column.inputs([*self.inputs, *self.computed]))
        guards = self._guards(rejections=name not in self.table.key)  # under `full`, a bad row's key counts
        passes = self._passes(guards)
        if computed.looked_up:
            self._look_up(name, computed.looked_up, passes, bool(guards))
        else:
            value = self.expressions.converted(self.user_sql.value(computed.column.sql or ""), computed.type)
            self._fit(name, layers.add(sa.case((passes, value)) if guards else value))
        if name in self._unusable:
            self._unusable.remove(name)

    def _fit(self, name: str, converted: str, otherwise: Callable[[sa.FromClause, Value], Value] | None = None) -> None:
        """Adds a computed column from its converted value. A value that does not fit the type is NULL, and a fault."""
        kind, flag = self.computed[name].type, f"{converted}_misfit"

        def misfit(rows: sa.FromClause) -> Condition | None:
            return self.expressions.misfit(rows.c[converted], kind)

        def value(rows: sa.FromClause) -> Value:
            finished, is_misfit = self.expressions.finished(rows.c[converted], kind), misfit(rows)
            fitting = finished if is_misfit is None else sa.case((is_misfit, sa.null()), else_=finished)
            return sa.type_coerce(otherwise(rows, fitting) if otherwise else fitting, self.computed[name].model.type)

        self._layers.then(name, value)
        if self.expressions.misfit(sa.column(converted), kind) is not None:
            self._layers.then(flag, lambda rows: sa.case((misfit(rows), _YES), else_=_NO))  # type: ignore[arg-type]
            self._faults.append((flag, Fault(name, f"the computed value does not fit {kind}.")))

    def _look_up(self, name: str, looked_up: LookupSource, passes: Condition, is_guarded: bool) -> None:
        layers, computed = self._layers, self.computed[name]
        known = [*self.inputs, *(other for other in self.computed if other not in self._to_come)]
        asked = [actual_name(own, known) for own in computed.column.asked]
        if lacking := [own for own in asked if own not in known]:
            raise Refused(f"{looked_up.place} needs {lacking[0]}, which is neither in the file nor computed above.")
        ours, as_of = asked[: len(looked_up.match)], asked[-1] if computed.column.date_column else None
        are_as_read = not is_guarded and all(own in self.inputs and own not in self.computed for own in asked)
        questions = Questions(
            name, len(self.answers), layers.rows, passes, ours, list(map(self.model, ours)), as_of, are_as_read
        )
        answers = self._answers(looked_up, questions)
        self.answers.append(answers)
        layers.join(answers.rows, answers.is_for(layers.rows))
        is_found, answer = layers.add(sa.case((answers.is_found, _YES), else_=_NO)), answers.answer
        if computed.column.else_ is None:
            flag = f"{is_found}_missing"
            layers.then(flag, lambda rows: _YES - rows.c[is_found])
            theirs = [*(str(column.name) for column in looked_up.match), "as of"]
            labels = [self._stored_as.get(own, own) if own == name else own for own in asked]
            wanted = MissingRow(looked_up.name, dict(zip(theirs, labels, strict=False)))
            self._faults.append((flag, Fault(name, f"{looked_up.name} has no row with", wanted)))

        def otherwise(rows: sa.FromClause, value: Value) -> Value:
            if computed.column.else_ is None:
                return value
            return sa.case(
                (rows.c[is_found] == _YES, value),
                else_=literal(
                    self.expressions, computed.column.else_, computed.type, f"{self.table.feed}: the else of {name}"
                ),
            )

        if (
            computed.type.native or self.database.dialect.column_type(answer.type) == computed.type
        ):  # so it fits as it is
            found = layers.add(answer)
            layers.then(name, lambda rows: sa.type_coerce(otherwise(rows, rows.c[found]), computed.model.type))
        else:
            self._fit(name, layers.add(self.expressions.converted(answer, computed.type)), otherwise)

    def _answers(self, looked_up: LookupSource, questions: Questions) -> Answers:
        if (as_of := questions.as_of) is None:
            is_direct = not looked_up.column.infers and looked_up.has_one_answer(questions.models)
            return (Answers if is_direct else CollectedAnswers)(looked_up, questions)
        is_computed = as_of in self.computed and as_of not in self._to_come
        kind = self.computed[as_of].type if is_computed else self.inputs[as_of]
        if kind.kind not in MOMENTS:
            raise Refused(f"{looked_up.place} is as of {as_of}, which is {kind}. Declare it as a date or a timestamp.")
        return DatedAnswers(looked_up, questions, kind)

    def matched_by(self, answers: Answers) -> list[str]:
        """Returns the columns of `rows` that have the values that a lookup matched."""
        name = answers.questions.name
        return [self._stored_as.get(own, own) if own == name else own for own in answers.questions.ours]


def _sentence(reason: str) -> str:
    return reason if reason.endswith((".", "?", "!")) else f"{reason}."


def _too_wide(table: FeedTable, name: str) -> str:
    return (
        f"{table.feed}: {name} is a decimal of more than 15 digits, which SQLite keeps as text and cannot reckon with. "
        "Declare it with 15 digits, or leave it out of the SQL."
    )
