"""Chooses the types of a sample's columns, with the decimal mark, the date order and the spelling of NULL."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from file_etl.authoring.naming import Ask
from file_etl.authoring.profile import Profile
from file_etl.errors import quoted


class _Question(NamedTuple):
    key: str
    choices: list[str]
    kinds: tuple[str, ...]  # the column types that the answer affects
    text: str


_POINT = _Question("read.decimal", [".", ","], ("number",), "Which is the decimal mark in")
_ORDER = _Question(
    "read.date_order",
    ["dmy", "mdy", "ymd"],
    ("date", "timestamp", "timestamptz"),
    "In which order are day, month and year in",
)


@dataclass
class ColumnTypes:
    """The types, the `read` keys that they need, and comments on what the sample does not settle."""

    types: dict[str, str] = field(default_factory=dict)
    read: dict[str, Any] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)


def column_types(columns: list[Profile], delimiter: str | None, is_query_output: bool, ask: Ask) -> ColumnTypes:
    found = ColumnTypes()
    usual = "." if delimiter in (None, ",") else None
    point = _settle(_POINT, [column for column in columns if column.marked and column.example], found, ask, usual)
    order = _settle(_ORDER, [column for column in columns if None not in column.ways(*_ORDER.kinds)], found, ask)
    found.read |= ({"decimal": point} if point == "," else {}) | ({"date_order": order} if order else {})
    found.types = {column.name: column.type(point, order) for column in columns}
    # A text column alone does not show that NULL is no value.
    nulls = {null for own in columns for null in own.nulls if is_query_output or found.types[own.name] != "text"}
    if nulls:
        found.read["nulls"] = sorted(nulls)
    for column in columns:
        if order in column.unsure_of_century and (kind := found.types[column.name]) in _ORDER.kinds:
            found.types[column.name] = "text"
            found.comments.append(
                f"{column.name}: left as text, as its years of two digits could be of either century. "
                f"Write {{type: {kind}, first_year: {date.today().year - 99}}} if they are all past."
            )
    return found


def _settle(
    question: _Question, columns: list[Profile], found: ColumnTypes, ask: Ask, usual: str | None = None
) -> str | None:
    """Returns the decimal mark or date order that the most columns allow. On a tie, asks the user."""
    key, choices, kinds, words = question
    columns = [column for column in columns if column.ways(*kinds)]
    votes = {choice: sum(choice in column.ways(*kinds) for column in columns) for choice in choices}
    best = [choice for choice in choices if votes[choice] == max(votes.values())]
    if not columns:
        return None
    if usual and usual not in best and any(len(column.ways(*kinds)) > 1 for column in columns):
        best = choices  # some columns contradict the mark that is usual for such a file
    elif len(best) == 1 or usual in best:
        return usual if usual in best else best[0]
    example = quoted(columns[0].example)
    if not (answer := ask(f"{words} {example}?", best)):
        names = ", ".join(column.name for column in columns)
        found.comments.append(
            f"{names}: left as text, as {example} can be read two ways. "
            f"Set {key} to {' or '.join(map(repr, best))}, then the type."
        )
    return answer
