"""Converts what the Slowly Changing Dimension wizard makes, to `history` with `track`, or to `merge`."""

import re

from file_etl.authoring.ssis import tsql
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.package import Element, input_columns, kind_of, name_of, number, property_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.values import Dimension, Stream, Value
from file_etl.authoring.yaml_lines import Keys

_KEY, _CHANGING, _HISTORICAL, _FIXED = 1, 2, 3, 4  # the values of ColumnType
_NAME = r"\[([^]]+)\]"
_SET = r"\[[^]]+\] = \?"
_OF_CURRENT = r"\[[^]]+\] (?:= N?'?(?:1|true|y)'?|IS NULL|IS NOT NULL)"
_UPDATE = re.compile(
    rf"(?i)UPDATE ({tsql.NAME}) SET {_SET}(?:, ?{_SET})* WHERE {_SET}(?: AND (?:{_SET}|{_OF_CURRENT}))*;?"
)
DIFFERENCES = (
    "A key that a file has twice fails it. A version starts at its file's date, and an attribute that is not tracked "
    "is overwritten only in the current one, even if it is fixed."
)


def dimension_of(component: Element, stream: Stream, sql: Dialect) -> Dimension:
    if not (table := tsql.whole_table(property_of(component, "SqlCommand"))):
        raise Unsupported("it compares the rows with a query, and not with a table.")
    if property_of(component, "InferredMemberIndicator"):
        raise Unsupported("it fills inferred members in. Give the facts' lookup infer.")
    external = {own.get("refId"): own for own in component.iter("externalMetadataColumn")}
    columns = {
        sql.spelled(name_of(external.get(own.get("externalMetadataColumnId"), own))): own
        for own in input_columns(component)
    }

    def having(*roles: int) -> list[str]:
        return [name for name, own in columns.items() if number(property_of(own, "ColumnType")) in roles]

    current, period = _signs_of_current(property_of(component, "CurrentRowWhere").strip(), sql)
    if not having(_KEY) or bool(having(_HISTORICAL)) != bool(current or period):
        raise Unsupported("it has no business key, or its current rows do not go with historical attributes.")
    values = {
        name: stream.value(columns[name].get("lineageId")) for name in having(_KEY, _CHANGING, _HISTORICAL, _FIXED)
    }
    return Dimension(sql.table(table), having(_KEY), having(_HISTORICAL), values, stream.where, current, period)


def why_only_for_new_rows(dimension: Dimension, table: str, stream: Stream, column: str, value: Value) -> str | None:
    """Says what the package does to the new rows alone, on their way to a column. The mode would do it to all."""
    if not tsql.is_same_table(dimension.table, table):
        return f"it takes the rows that are new to {dimension.table}, which is another table."
    if stream.where != dimension.where:
        return "it takes only some of the new rows, and where would leave the changed ones out too."
    if dimension.values.get(column) is not value:
        return f"it sets {column} only in a new row, and the mode would in a changed one too. Make that a default."
    return None


def _signs_of_current(condition: str, sql: Dialect) -> tuple[str | None, list[str]]:
    """Returns the flag, or else the start and end columns, that the condition for a current row names."""
    if found := re.fullmatch(rf"(?i){_NAME} = N?'?(1|true|y)'?", condition):
        return sql.spelled(found[1]), []
    if found := re.fullmatch(rf"(?i){_NAME} IS NOT NULL AND {_NAME} IS NULL", condition):
        return None, list(map(sql.spelled, found.groups()))
    if condition:
        raise Unsupported("it marks a current row in a way of its own. Use mode: history, with current or open_end.")
    return None, []


def is_wizards_own(component: Element, dimension: Dimension, sql: Dialect) -> bool:
    """Whether a component below the outputs for changed rows only updates the dimension, or prepares for that."""
    if kind_of(component) != "oledbcommand":
        return kind_of(component) in ("derivedcolumn", "rowcount")
    found = _UPDATE.fullmatch(" ".join(property_of(component, "SqlCommand").split()))
    return found is not None and tsql.is_same_table(sql.table(tsql.name_parts(found[1])), dimension.table)


def keys_of(dimension: Dimension) -> Keys:
    keys: Keys = {"key": dimension.key}
    keys |= {"track": dimension.tracked} if dimension.tracked else {}
    keys |= {"current": dimension.current} if dimension.current else {}
    return keys | ({"valid": dimension.period} if dimension.period else {})
