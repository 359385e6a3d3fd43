"""Converts a Union All, or a Merge, to one stream of the rows that come to it from one source."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sqlglot import exp

from file_etl.authoring.ssis import conversions
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.package import Element, lineage_id, lineage_of, name_of, output_columns, property_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.types import type_of
from file_etl.authoring.ssis.values import Computed, LookupSource, Read, Stream, Term, Value

KINDS = ("unionall", "merge")


@dataclass
class _Branch:
    """Guards a branch's conversions and expressions with its condition, so that they fail no other branch's rows."""

    sql: Dialect
    condition: Term
    upstream: set[Value]  # the values that are computed before the split
    _guarded: dict[Value, Value] = field(default_factory=dict)

    def term(self, value: Value) -> Term:
        """Returns a term for a value, to be used only where `condition` holds."""
        if not isinstance(value, Computed) or value in self.upstream or value.term.kind != value.type.kind:
            return self._with_guarded_inputs(conversions.term_of(self.sql, value))
        return self._with_guarded_inputs(value.term)

    def _guard(self, value: Value) -> Value:
        """Returns a value that is NULL for the rows of other branches, if working it out could fail them."""
        if value in self.upstream or value in self._guarded:
            return self._guarded.get(value, value)
        if isinstance(value, Computed):
            self._guarded[value] = replace(value, term=self._null_elsewhere(self._with_guarded_inputs(value.term)))
        elif isinstance(value, Read) and value.type != value.field.type:
            raw = conversions.as_stored(Read(value.field.header, value.field.type, value.field))
            self._guarded[value] = conversions.computed(self.sql, self._null_elsewhere(raw), value.type, value.name)
        elif isinstance(value, LookupSource):
            self._guarded[value] = replace(
                value, match={theirs: self._guard(own) for theirs, own in value.match.items()}
            )
        return self._guarded.get(value, value)

    def _null_elsewhere(self, term: Term) -> Term:
        return replace(self.sql.fill("CASE WHEN _0 THEN _1 END", term.kind, self.condition, term), may_be_null=True)

    def _with_guarded_inputs(self, term: Term) -> Term:
        inputs, sql = {own.key: self._guard(own) for own in term.inputs}, exp.paren(term.sql)
        for column in [own for own in sql.find_all(exp.Column) if own.name in inputs]:
            column.replace(exp.column(inputs[column.name].key))
        return replace(term, sql=sql.this.pop(), inputs=tuple(inputs.values()), value=None)


def united(component: Element, arrivals: dict[Element, Stream], sql: Dialect) -> Stream:
    """Returns the stream of all rows. `arrivals` has the stream that comes to each input."""
    streams = list(arrivals.values())
    first, *others = streams
    if others and len({stream.copy for stream in streams}) > 1:
        raise Unsupported("it joins copies of the same rows, and a table takes each row of a file once.")
    if any(stream.checked != first.checked for stream in others):
        raise Unsupported("a lookup or a conversion can fail a row in only one of its branches.")
    shared = tuple(term for term in first.where if all(term in stream.where for stream in others))
    own_terms = [[term for term in stream.where if term not in shared] for stream in streams]
    if others and not all(own_terms):
        raise Unsupported("its branches do not exclude each other.")
    sources = [_sources(own, stream) for own, stream in arrivals.items()]
    upstream = set.intersection(*(_with_inputs(stream.values.values()) for stream in streams))
    branches = [_Branch(sql, sql.all_of(terms), upstream) for terms in own_terms] if others else []
    values = {}
    for column in output_columns(component):
        null = Computed(name_of(column), type_of(column), Term(exp.Null(), type_of(column).kind, may_be_null=True))
        of_each = [own.get(lineage_of(column), null) for own in sources]
        values[lineage_of(column)] = of_each[0] if _are_alike(of_each) else _chosen(column, branches, of_each, sql)
    return replace(
        first,
        values=values,
        where=(*shared, *([sql.all_of([own.condition for own in branches], "OR")] if others else [])),
        faults=tuple(dict.fromkeys(fault for stream in streams for fault in stream.faults)),
        sets_aside=any(stream.sets_aside for stream in streams),
    )


def _sources(one_input: Element, stream: Stream) -> dict[str, Value]:
    """Returns the value that an input gives each output column, by that column's lineage id."""
    return {
        lineage_id(property_of(own, "OutputColumnLineageID")): stream.value(own.get("lineageId"))
        for own in one_input.iterfind("inputColumns/inputColumn")
    }


def _with_inputs(values: Iterable[Value]) -> set[Value]:
    found, waiting = set[Value](), list(values)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += value.inputs()
    return found


def _are_alike(values: list[Value]) -> bool:
    """Returns whether the branches give the same value, or each reads the same field as the same type."""
    return len({(own.field, own.type) if isinstance(own, Read) else own for own in values}) == 1


def _chosen(column: Element, branches: list[_Branch], values: list[Value], sql: Dialect) -> Value:
    """Returns a column that has each branch's value for that branch's rows."""
    kind = type_of(column)
    terms = [branch.term(value) for branch, value in zip(branches, values, strict=True)]
    if any(term.kind != kind.kind for term in terms):
        raise Unsupported(f"its branches convert {name_of(column)} in different ways.")
    cases = " ".join(f"WHEN _{2 * n} THEN _{2 * n + 1}" for n in range(len(terms)))
    pairs = (own for branch, term in zip(branches, terms, strict=True) for own in (branch.condition, term))
    return Computed(name_of(column), kind, sql.fill(f"CASE {cases} END", kind.kind, *pairs))
