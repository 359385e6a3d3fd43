"""Converts a Lookup to lookup columns, and handles the rows that match nothing."""

import re
from dataclasses import dataclass, replace

from file_etl.authoring.ssis import conversions, stand_ins, tsql
from file_etl.authoring.ssis.bad_rows import Paths
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.package import (
    IGNORE,
    REDIRECT,
    Element,
    input_columns,
    is_true,
    name_of,
    number,
    output_columns,
    outputs_of,
    property_of,
)
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.scope import Scope
from file_etl.authoring.ssis.types import type_of
from file_etl.authoring.ssis.values import Computed, LookupSource, Outputs, Stream, Value
from file_etl.config.columns import ColumnType

_AS_GENERATED = r"(?i)select\*from\(\)(as)?\[refTable\]where((and)?\[refTable\]\.\[[^\]]+\]=\?)+"


@dataclass
class _Reference:
    """A Lookup's reference table or query, and the columns that it is joined on."""

    table: str | None
    query: str | None
    match: dict[str, Value]
    may_miss: bool

    def column(self, theirs: str, name: str, kind: ColumnType) -> LookupSource:
        lookup = f"{self.table}.{theirs}" if self.table else {"query": self.query, "column": theirs}
        return LookupSource(name, kind, lookup, self.match, self.may_miss)

    def sign_of_match(self) -> LookupSource:
        """Returns a lookup column that is not NULL wherever a row is found."""
        theirs, value = next(iter(self.match.items()))
        return self.column(theirs, f"known {theirs}", value.type)


def look_up(component: Element, stream: Stream, sql: Dialect, scope: Scope, paths: Paths, database: str) -> Outputs:
    if is_true(property_of(component, "ConnectionType")) or not outputs_of(component):
        raise Unsupported("it looks up in a cache. Name the table that fills that.")
    matched = outputs_of(component)[0]
    missed = _output_for_misses(component, matched)
    is_split = missed is not None and _is_a_branch(missed, paths)
    is_lenient = missed is None and matched.get("errorRowDisposition") == IGNORE
    may_miss = is_split or is_lenient
    reference = _Reference(
        *_source(component, sql, scope, database), _match(component, stream, sql, may_miss), may_miss
    )
    columns = {
        own.get("lineageId", ""): reference.column(sql.spelled(theirs), name_of(own), type_of(own))
        for own in (*output_columns(component), *input_columns(component))
        if (theirs := property_of(own, "CopyFromReferenceColumn"))
    }
    found = replace(stream, values=stream.values | columns)
    if is_lenient:
        return {matched: found}
    if missed is not None and is_split:
        is_missing = sql.is_null(conversions.as_stored(reference.sign_of_match()))
        return {
            matched: replace(found, where=(*stream.where, sql.opposite(is_missing))),
            missed: replace(stream, where=(*stream.where, is_missing)),
        }
    checked = (*stream.checked, next(iter(columns.values()), None) or reference.sign_of_match())
    return {matched: replace(found, checked=checked, sets_aside=stream.sets_aside or missed is not None)}


def _output_for_misses(component: Element, matched: Element) -> Element | None:
    if is_true(property_of(component, "NoMatchBehavior")):
        return outputs_of(component)[-1]
    if matched.get("errorRowDisposition") == REDIRECT:
        return next((own for own in component.iterfind("outputs/output") if is_true(own.get("isErrorOut"))), None)
    return None


def _is_a_branch(output: Element, paths: Paths) -> bool:
    """Returns whether the rows that match nothing go on as a branch of their own.

    They are bad rows instead if they are only collected, in a file or through an error output.
    """
    return not paths.only_collects(output) or not (paths.leads_to_file(output) or is_true(output.get("isErrorOut")))


def _source(component: Element, sql: Dialect, scope: Scope, database: str) -> tuple[str | None, str | None]:
    """Returns the reference as (table, None) if it is a whole table, and otherwise as (None, query)."""
    if stand_ins.are_in(query := scope.of_component(component, "SqlCommand")):
        raise Unsupported("its query changes with the file or the date.")
    for_each_row = (
        scope.of_component(component, "SqlCommandParam") if number(property_of(component, "CacheType")) else ""
    )
    if for_each_row and not re.fullmatch(
        _AS_GENERATED, "".join(for_each_row.split()).replace("".join(query.split()), "")
    ):
        raise Unsupported("it has a custom query for each row. Write that as the lookup's query.")
    if table := tsql.whole_table(query := tsql.without_database(query, database)):
        return sql.table(table), None
    return None, tsql.query_for(sql, query)


def _match(component: Element, stream: Stream, sql: Dialect, may_miss: bool) -> dict[str, Value]:
    """Returns the value that each reference column is joined to.

    In SSIS an empty field can match a reference's "". Where a miss is no error, the difference would go unnoticed, so
    an empty field is matched as "".
    """
    match = {}
    for column in input_columns(component):
        if theirs := property_of(column, "JoinToReferenceColumn"):
            value = stream.value(column.get("lineageId"))
            term = conversions.term_of(sql, value)
            if may_miss and term.kind == "text" and term != conversions.as_stored(value):
                value = Computed(f"{value.name} key", value.type, term)
            match[sql.spelled(theirs)] = value
    if not match:
        raise Unsupported("it matches no column.")
    return match
