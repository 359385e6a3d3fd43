"""Converts a Union All, or a Merge, to one stream of the rows that come to it from one source."""

from dataclasses import replace

from sqlglot import exp

from file_etl.authoring.ssis import conversions
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.package import Element, lineage_id, lineage_of, name_of, output_columns, property_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.types import type_of
from file_etl.authoring.ssis.values import Computed, Stream, Term, Value

KINDS = ("unionall", "merge")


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
    branches = [sql.all_of(terms) for terms in own_terms] if others else []
    sources = [_sources(own, stream) for own, stream in arrivals.items()]
    values = {}
    for column in output_columns(component):
        null = Computed(name_of(column), type_of(column), Term(exp.Null(), type_of(column).kind, may_be_null=True))
        of_each = [own.get(lineage_of(column), null) for own in sources]
        values[lineage_of(column)] = of_each[0] if len(set(of_each)) == 1 else _chosen(column, branches, of_each, sql)
    return replace(
        first,
        values=values,
        where=(*shared, *([sql.all_of(branches, "OR")] if others else [])),
        faults=tuple(dict.fromkeys(fault for stream in streams for fault in stream.faults)),
        sets_aside=any(stream.sets_aside for stream in streams),
    )


def _sources(one_input: Element, stream: Stream) -> dict[str, Value]:
    """Returns the value that an input gives each output column, by that column's lineage id."""
    return {
        lineage_id(property_of(own, "OutputColumnLineageID")): stream.value(own.get("lineageId"))
        for own in one_input.iterfind("inputColumns/inputColumn")
    }


def _chosen(column: Element, branches: list[Term], values: list[Value], sql: Dialect) -> Value:
    """Returns a column that has each branch's value for that branch's rows. An expression is run only for those."""
    kind = type_of(column)
    terms = [own.term if isinstance(own, Computed) else conversions.as_stored(own) for own in values]
    if any(term.kind != kind.kind for term in terms):
        raise Unsupported(f"its branches convert {name_of(column)} in different ways.")
    cases = " ".join(f"WHEN _{2 * n} THEN _{2 * n + 1}" for n in range(len(terms)))
    pairs = (own for pair in zip(branches, terms, strict=True) for own in pair)
    return Computed(name_of(column), kind, sql.fill(f"CASE {cases} END", kind.kind, *pairs))
