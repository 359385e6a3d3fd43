"""Translates a data flow's expressions to SQL over its columns and stamps."""

import contextlib
import ntpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal

from sqlglot import exp

from file_etl.authoring.ssis import conversions, functions, stand_ins
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.evaluate import Evaluator, Now, Result
from file_etl.authoring.ssis.files import Files
from file_etl.authoring.ssis.idioms import simplified
from file_etl.authoring.ssis.package import Element, name_in, property_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.scope import Scope
from file_etl.authoring.ssis.syntax import Call, Cast, Column, Literal, Node, Variable, parse
from file_etl.authoring.ssis.types import MOMENTS, NUMBERS, Locale, cast_type
from file_etl.authoring.ssis.values import Computed, Fault, Read, Stamp, Stream, Term, Value
from file_etl.config.columns import TEXT, ColumnType

_LEAST = {"LEFT": [0], "RIGHT": [0], "REPLICATE": [0], "SUBSTRING": [1, 0]}  # that the operands after the text may be


def expression_of(element: Element) -> Node:
    return parse(property_of(element, "Expression") or property_of(element, "FriendlyExpression"))


@dataclass
class Translator:
    """Translates one component's expressions to SQL, and collects the conditions under which SSIS fails a row."""

    sql: Dialect
    scope: Scope
    task: Element
    files: Files
    stream: Stream
    locale: Locale | None  # of its component, if that has one of its own
    tried_before: tuple[Term, ...] = ()  # in a split, the conditions that a row fits no earlier branch
    faults: list[Fault] = field(default_factory=list)  # that the expressions so far can have
    reads_clock: bool = False
    _guards: list[Term] = field(default_factory=list)  # SSIS evaluates the current operand only if these hold
    _cuts: bool = False  # whether a text that is too long is truncated, instead of failing the row

    def __post_init__(self) -> None:
        names = {"name": TEXT, "path": TEXT, "loaded_at": ColumnType("timestamp")}
        self._stamps = {
            own: Stamp(own if own == "loaded_at" else f"file {own}", kind, own) for own, kind in names.items()
        }

    def column(self, node: Node, kind: ColumnType, name: str, cuts: bool) -> Value:
        """Returns the column that an expression computes. With `cuts`, a text that is too long is truncated."""
        self._cuts, node = cuts, simplified(node)
        if isinstance(node, Cast) and cast_type(node.type) == kind and not isinstance(node.operand, Literal):
            node = node.operand
        term = self.term(node)
        if kind.kind == "text" and (cuts or term.kind == "timestamp"):
            term = self._as_text(term, kind)
        if term.value:
            return conversions.converted(self.sql, term.value, kind, name, self.stream.is_split_by_text)
        return conversions.computed(self.sql, term, kind, name)

    def term(self, node: Node) -> Term:
        with contextlib.suppress(Unsupported):
            if not isinstance(node, Column) and (known := self._constant_term(node)):
                return known
        match simplified(node):
            case Column(name):
                return conversions.term_of(self.sql, self._value(name))
            case Variable(name):
                return self.term(self.scope.definition(name, self.task))
            case Cast(kind, operand):
                return self._cast(operand, cast_type(kind))
            case Call(name, operands):
                return self._call(name, operands)
        raise Unsupported("an expression has a constant that cannot be written as SQL.")

    def _value(self, name: str) -> Value:
        values = self.stream.values
        if value := values.get(name) or next((own for own in reversed(values.values()) if own.name == name), None):
            if self.locale and isinstance(value, Read) and value.type.kind == "text":
                value.field.locale = self.locale
            return value
        raise Unsupported(f"it needs {name_in(name)}, which is left.")

    # What is known without a row

    def _constant_term(self, node: Node) -> Term | None:
        """Returns a term for an expression that depends on no row. Returns None or raises if it cannot."""
        result = Evaluator(self._known).value(node)
        if result == Now():
            self.reads_clock = True
            return conversions.as_stored(self._stamps["loaded_at"])
        if isinstance(result, str):
            return self._text(result, may_be_the_files=not isinstance(node, Literal))
        return self.sql.literal(result) if isinstance(result, int | Decimal) and not self._measures_name(node) else None

    def _known(self, node: Variable | Column) -> Result:
        if isinstance(node, Variable):
            return self.scope.value(node, self.task)
        value = self._value(node.name)
        if isinstance(value, Stamp) and value.stamp in ("path", "name"):
            return self.files.path if value.stamp == "path" else self.files.name
        raise Unsupported("it depends on the row.")

    def _measures_name(self, node: Node) -> bool:
        """Returns whether the expression uses a stand-in. A number computed from one is not the real name's."""
        if isinstance(node, Variable | Column):
            return stand_ins.are_in(str(self._known(node)))
        operands = node.operands if isinstance(node, Call) else (node.operand,) if isinstance(node, Cast) else ()
        return any(map(self._measures_name, operands))

    def _text(self, text: str, may_be_the_files: bool) -> Term | None:
        """Returns a literal, or SQL for the file's path, name or stem. None for any other use of stand-ins."""
        path, name = (conversions.as_stored(self._stamps[own]) for own in ("path", "name"))
        stem, extension = ntpath.splitext(self.files.name)
        if may_be_the_files and text in (self.files.path, self.files.name):
            return name if text == self.files.name else path
        if not stand_ins.are_in(text):
            return self.sql.literal(text)
        if text != stem or stand_ins.are_in(extension):
            return None
        length = self.sql.fill(
            "_0 - _1", "integer", functions.call(self.sql, "LEN", [name]), self.sql.literal(len(extension))
        )
        return functions.call(self.sql, "LEFT", [name, length])

    # The rest

    @contextlib.contextmanager
    def _under(self, condition: Term) -> Iterator[None]:
        """Translates the enclosed operand as one that SSIS evaluates only when `condition` is true."""
        self._guards.append(condition)
        try:
            yield
        finally:
            self._guards.pop()

    def _call(self, name: str, operands: tuple[Node, ...]) -> Term:
        if name in ("?", "&&", "||"):
            condition = self.sql.condition(self.term(operands[0]))
            guards = [condition, self.sql.opposite(condition)][name == "||" :]
            terms = [condition]
            for guard, operand in zip(guards, operands[1:], strict=False):
                with self._under(guard):
                    terms.append(self.term(operand))
        else:
            terms = list(map(self.term, operands))
        if name not in ("+", "?") and any(isinstance(t.value, Stamp) and t.value.stamp == "path" for t in terms):
            raise Unsupported("it takes the file's path apart. Use the stamp name, or a {word} in files.")
        if name in ("/", "%") and not terms[1].sql.is_number:
            self.fault("a division by zero", self.sql.test("_0 = 0", terms[1]))
            terms[1] = self.sql.fill("NULLIF(_0, 0)", terms[1].kind, terms[1])
        for term, least in zip(terms[1:], _LEAST.get(name, ()), strict=False):
            if not (term.sql.is_int and term.sql.to_py() >= least):
                self.fault(f"{name} is given a number below {least}", self.sql.test(f"_0 < {least}", term))
        result = functions.call(self.sql, name, terms)
        if name == "==" and isinstance(terms[0].value, Read) and terms[0].kind == "text" and terms[1].sql.is_string:
            return replace(result, equals=(terms[0].value, terms[1].sql.name))
        return result

    def fault(self, reason: str, *conditions: Term) -> None:
        """Records that SSIS fails the rows that get this far and meet all of `conditions`."""
        self.faults.append(Fault(reason, self.sql.all_of([*self.stream.where, *self._guards, *conditions])))

    def _cast(self, operand: Node, kind: ColumnType) -> Term:
        if operand == Literal(None):
            return Term(exp.Null(), kind.kind, may_be_null=True)
        term = self.term(operand)
        if kind.kind in MOMENTS and term.sql.is_string:
            return self._moment(term.sql.name, kind.kind)
        if kind.kind == "text":
            return self._as_text(term, kind)
        if term.kind == kind.kind and kind.kind != "decimal":
            return term
        guards = [*(own for own in self.tried_before if any(v.type.kind == "text" for v in own.inputs)), *self._guards]
        if isinstance(term.value, Read | Stamp) and not (guards and term.kind == "text"):
            value = conversions.converted(self.sql, term.value, kind, term.value.name, self.stream.is_split_by_text)
            if not isinstance(value, Computed):
                return conversions.term_of(self.sql, value)
        if guards and not (term.kind in NUMBERS and kind.kind == "float"):
            term = self.sql.fill("CASE WHEN _0 THEN _1 END", term.kind, self.sql.all_of(guards), self.sql.value(term))
        name = " ".join([*(own.name for own in term.inputs[-1:]), "as", kind.kind])
        return replace(
            conversions.as_stored(conversions.computed(self.sql, term, kind, name)), may_be_null=term.may_be_null
        )

    def _as_text(self, term: Term, kind: ColumnType) -> Term:
        """Converts a term to text, truncated if need be. A timestamp is cast to a short text to get its start."""
        text = conversions.as_text(self.sql, term)
        if kind.size and (self._cuts or term.kind == "timestamp"):
            return functions.call(self.sql, "LEFT", [text, self.sql.literal(kind.size)])
        return text

    def _moment(self, text: str, kind: str) -> Term:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise Unsupported(f"an expression has the date {text}, which is not written year first.") from None
        written = self.sql.literal(str(moment.date() if kind == "date" else moment))
        return self.sql.fill(
            {"": f"CAST(_0 AS {'DATE' if kind == 'date' else 'TIMESTAMP'})", "sqlite": "_0", "mysql": "_0"},
            kind,
            written,
        )
