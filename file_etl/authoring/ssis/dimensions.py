"""Converts what the Slowly Changing Dimension wizard makes, to `history` with `track`, or to `merge`."""

import re

from file_etl.authoring.ssis import tsql
from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.package import Element, input_columns, kind_of, name_of, number, property_of
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.values import Dimension
from file_etl.authoring.yaml_lines import Keys

_KEY, _CHANGING, _HISTORICAL, _FIXED = 1, 2, 3, 4  # the values of ColumnType
_NAME = r"\[([^]]+)\]"
DIFFERENCES = (
    "A key that a file has twice fails it. A version starts at its file's date, and an attribute that is not tracked "
    "is overwritten only in the current one, even if it is fixed."
)


def dimension_of(component: Element, sql: Dialect) -> Dimension:
    if not (table := tsql.whole_table(property_of(component, "SqlCommand"))):
        raise Unsupported("it compares the rows with a query, and not with a table.")
    if property_of(component, "InferredMemberIndicator"):
        raise Unsupported("it fills inferred members in. Give the facts' lookup infer.")
    external = {own.get("refId"): own for own in component.iter("externalMetadataColumn")}
    roles = {
        sql.spelled(name_of(external.get(own.get("externalMetadataColumnId"), own))): number(
            property_of(own, "ColumnType")
        )
        for own in input_columns(component)
    }

    def having(*wanted: int) -> list[str]:
        return [name for name, role in roles.items() if role in wanted]

    current, period = _signs_of_current(property_of(component, "CurrentRowWhere").strip(), sql)
    if not having(_KEY) or bool(having(_HISTORICAL)) != bool(current or period):
        raise Unsupported("it has no business key, or its current rows do not go with historical attributes.")
    attributes = having(_CHANGING, _HISTORICAL, _FIXED)
    return Dimension(sql.table(table), having(_KEY), having(_HISTORICAL), attributes, current, period)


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
    found = re.match(rf"(?is)\s*UPDATE\s+({tsql.NAME})\s+SET\b[^;]*;?\s*$", property_of(component, "SqlCommand"))
    return found is not None and sql.table(tsql.name_parts(found[1])).lower() == dimension.table.lower()


def keys_of(dimension: Dimension) -> Keys:
    keys: Keys = {"key": dimension.key}
    keys |= {"track": dimension.tracked} if dimension.tracked else {}
    keys |= {"current": dimension.current} if dimension.current else {}
    return keys | ({"valid": dimension.period} if dimension.period else {})
