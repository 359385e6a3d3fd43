"""Builds SQL for one database. In a template, `_0` is the first term. SQL that names no dialect is PostgreSQL's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal

import sqlalchemy as sa
import sqlglot
from sqlglot import exp

from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.values import Term, Value

Template = str | dict[str, str | None]  # by dialect, and "" for all others. None where there is no way
_DIALECTS = {"postgresql": "postgres", "mssql": "tsql"}
_TITLES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mysql": "MariaDB and MySQL", "tsql": "SQL Server"}
_MOST_NODES = 5000
_TIGHTNESS: list[tuple[type[exp.Expr], ...]] = [
    (exp.Or,), (exp.And,), (exp.Not,), (exp.Predicate,), (exp.Add, exp.Sub), (exp.Mul, exp.Div, exp.Mod),
]  # fmt: skip


class Dialect:
    def __init__(self, backend: str) -> None:
        self.name = _DIALECTS.get(backend, backend)
        self.title = _TITLES[self.name]
        self._reserved = sa.dialects.registry.load(backend)().identifier_preparer.reserved_words

    def spelled(self, name: str) -> str:
        """Returns the name, in lower case for PostgreSQL, which folds unquoted names to lower case."""
        return name.lower() if self.name == "postgres" else name

    def identifier(self, name: str) -> exp.Identifier:
        is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in self._reserved
        return exp.Identifier(this=self.spelled(name), quoted=not is_plain)

    def table(self, parts: Sequence[str]) -> str:
        """Returns the config's name for a table, given the parts of its SQL Server name."""
        *schema, name = (self.spelled(part) for part in parts[-2:])
        is_default = not any(schema) or (schema[0].lower() == "dbo" and self.name != "tsql")
        return name if is_default else f"{schema[0]}{'_' if self.name == 'sqlite' else '.'}{name}"

    def literal(self, value: str | int | Decimal | bool) -> Term:
        if isinstance(value, bool):
            return Term(exp.Literal.number(int(value)) if self.name == "tsql" else exp.Boolean(this=value), "boolean")
        if not isinstance(value, str):
            return Term(exp.Literal.number(f"{Decimal(value):f}"), "integer" if isinstance(value, int) else "decimal")
        if re.search("[\0-\x08]", value):
            raise Unsupported("an expression has a control character, which SQL here cannot have.")
        is_national = self.name == "tsql" and not value.isascii()
        return Term(exp.National(this=value) if is_national else exp.Literal.string(value), "text")

    def fill(self, template: Template, kind: str, *terms: Term) -> Term:
        """Returns the template with `terms` in place of `_0`, `_1` and so on. It may be NULL if any term may."""
        forms = {"": template} if isinstance(template, str) else template
        if (text := forms.get(self.name, forms.get(""))) is None:
            raise Unsupported(f"an expression does something that {self.title} has no SQL for.")
        root = sqlglot.parse_one(f"SELECT ({text})", read=self.name if self.name in forms else "postgres")
        for place in [own for own in root.find_all(exp.Column) if re.fullmatch(r"_\d+", own.name)]:
            own = terms[int(place.name[1:])].sql.copy()
            place.replace(exp.Paren(this=own) if _needs_brackets(own, place) else own)
        if sum(1 for _ in root.walk()) > _MOST_NODES:
            raise Unsupported("an expression is too large to be written as SQL.")
        inputs = tuple(dict.fromkeys(own for term in terms for own in term.inputs))
        return Term(root.expressions[0].this.pop(), kind, inputs, any(term.may_be_null for term in terms))

    def test(self, template: Template, *terms: Term) -> Term:
        """Fills a template that is a condition."""
        return replace(self.fill(template, "boolean", *terms), is_condition=True)

    def condition(self, term: Term) -> Term:
        """Returns a boolean term as a condition. SQL Server needs `= 1` after a value."""
        if term.kind != "boolean":
            raise Unsupported("an expression has a value where a condition is needed.")
        return term if term.is_condition else self.test({"": "_0", "tsql": "_0 = 1"}, term)

    def value(self, term: Term) -> Term:
        """Returns the term as a value. SQL Server needs a CASE around a condition."""
        if term.is_condition and self.name == "tsql":
            return self.fill("CASE WHEN _0 THEN 1 WHEN NOT _0 THEN 0 END", "boolean", term)
        return term

    def all_of(self, terms: Sequence[Term], joint: str = "AND") -> Term:
        """Joins conditions with AND, or with the operator `joint`."""
        whole, *others = terms
        for term in others:
            whole = self.test(f"_0 {joint} _1", whole, term)
        return whole

    def opposite(self, term: Term) -> Term:
        return self.test("NOT (_0)", term)

    def is_null(self, term: Term) -> Term:
        """Returns the condition that a term is NULL.

        A term that only computes with one column is NULL exactly when the column is, so the column is tested.
        """
        if len(term.inputs) == 1 and not term.sql.find(exp.Case, exp.Coalesce, exp.Is, exp.Null, exp.Nullif):
            term = Term(exp.column(term.inputs[0].key), term.inputs[0].type.kind, term.inputs)
        return replace(self.test("_0 IS NULL", self.value(term)), may_be_null=False)

    def is_not_true(self, term: Term) -> Term:
        if not term.may_be_null:
            return self.opposite(term)
        return replace(self.test("CASE WHEN _0 THEN 1 ELSE 0 END = 0", term), may_be_null=False)

    def text(self, term: Term, name_of: Callable[[Value], str]) -> str:
        """Returns the term's SQL text, with the column names that `name_of` gives."""
        names = {own.key: name_of(own) for own in term.inputs}

        def named(node: exp.Expr) -> exp.Expr:
            is_ours = isinstance(node, exp.Column) and node.name in names
            return exp.Column(this=self.identifier(names[node.name])) if is_ours else node

        return term.sql.transform(named).sql(self.name)


def _needs_brackets(own: exp.Expr, place: exp.Expr) -> bool:
    parent = place.parent
    if not isinstance(own, exp.Binary | exp.Not | exp.Neg) or (
        isinstance(own, exp.Func) and not isinstance(own, exp.Connector)
    ):
        return False
    if not isinstance(parent, exp.Binary | exp.Not | exp.Neg | exp.Interval):
        return False
    if type(own) is type(parent) and isinstance(own, exp.Connector | exp.DPipe):
        return False
    inner, outer = (
        next((n for n, kinds in enumerate(_TIGHTNESS) if isinstance(e, kinds)), None) for e in (own, parent)
    )
    return inner is None or outer is None or inner <= outer or isinstance(own, exp.And)
