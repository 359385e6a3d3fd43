"""Columns that say true or false in the way of their type: as a boolean, as 1 and 0, or as Y and N."""

import re
from collections.abc import Collection

import sqlalchemy as sa

from file_etl.config.columns import ColumnType, folded
from file_etl.db.expressions import Value, number
from file_etl.errors import Refused
from file_etl.warehouse.feed_table import FeedTable

_CURRENT_FLAG = re.compile(
    r"(?:row|record|version|scd|dw|dwh|etl|is|flag)*(?:current|curr|latest|active)"
    r"(?:row|record|rec|version|flag|flg|fl|ind|indicator|yn)*"
)


def flag_types(table: FeedTable) -> dict[str, ColumnType]:
    """Returns the type that each of a table's flags gets if it is added. Raises Refused if one has a wrong type."""
    names = table.spelled(table.spec.flags)
    for name in names:
        held = table.target.columns.get(name)
        if held and (held.computed or not _can_be_flag(table, held.type)):
            raise Refused(
                f"{table.feed}: {table.name} has {name} as {'a computed column' if held.computed else held.type}, "
                "and a flag must be a boolean, a number or text."
            )
    return dict.fromkeys(names, ColumnType("boolean"))


def _can_be_flag(table: FeedTable, kind: ColumnType) -> bool:
    if kind.allowed and kind.kind == "text":
        return all(re.fullmatch(kind.allowed, letter) for letter in "YN")
    is_typeless = kind.kind == "other" and not table.database.dialect.enforces_types
    return is_typeless or kind.kind in ("boolean", "integer", "decimal", "float", "text")


def flag(table: FeedTable, name: str, is_true: bool) -> Value:
    """Returns true or false, as a flag's column writes it."""
    match table.target.columns[name].type.kind:
        case "boolean":
            return sa.literal(is_true)
        case "text":
            return sa.literal_column("'Y'" if is_true else "'N'")
    return number(is_true)


def about_unnamed_flag(table: FeedTable, written: Collection[str]) -> list[str]:
    """Returns a warning on each column of a history table that seems to mark the current version, and is not filled."""
    if not table.spec.valid or table.spec.current:
        return []
    return [
        f"{table.name} has the column {name}, which nothing will change when a version ends. "
        f"If it marks the current version, set current: {name}"
        for name, held in table.target.columns.items()
        if _CURRENT_FLAG.fullmatch(folded(name)) and name not in written and not held.computed
        if _can_be_flag(table, held.type)
    ]
