"""Splits users' SQL into tokens, to find its names, statements and parameters. Only the database interprets it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from file_etl.config.variables import expanded_where_set

SOURCE = "source"  # what the row of the file is called in SQL
_TOKENS = r"""
    (?P<comment> --[^\n]* | /\*.*?\*/ {own_comment} )
  | (?P<text> [eE]'(?:[^'\\]|\\.|'')*' | {own_text} | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) )
  | (?P<name> "(?:[^"]|"")*" | `(?:[^`]|``)*` | \w[\w$]* )
  | (?P<parameter> (?<!:):[^\W\d]\w* )
  | (?P<space> \s+ )
  | (?P<sign> . )
"""
_BRACKETED = re.compile(r"(?<![\w)\]])\[([^]['\"]+)\]")  # a name, as SQL Server quotes it
_ENDS_OF_FROM = ("SELECT", "WHERE", "GROUP", "HAVING", "ORDER", "WINDOW", "LIMIT")
_STANDARD = _TOKENS.format(own_comment="", own_text=r"'(?:[^']|'')*'")
_MYSQL = _TOKENS.format(own_comment=r"| \#[^\n]*", own_text=r"""'(?:[^'\\]|\\.|'')*' | "(?:[^"\\]|\\.|"")*" """)


class Token(NamedTuple):
    kind: str  # comment, text, name, parameter, space or sign
    text: str

    @property
    def is_blank(self) -> bool:
        return self.kind in ("comment", "space")


def tokens(sql: str, as_mysql: bool = False) -> Iterator[Token]:
    """Splits SQL into tokens. With `as_mysql`, a backslash escapes within any string, and # starts a comment."""
    for found in re.finditer(_MYSQL if as_mysql else _STANDARD, sql, re.VERBOSE | re.DOTALL):
        yield Token(found.lastgroup or "", found[0])


def mentioned(sql: str, names: Iterable[str]) -> list[str]:
    """Returns the `names` that the SQL may refer to. A function or keyword with the same spelling counts too."""
    sql = expanded_where_set(sql)
    words = {token.text.strip('"`').lower() for token in tokens(sql) if token.kind == "name"}
    words |= {name.lower() for name in re.findall(r"\[([^][]+)\]", sql)}
    return [name for name in names if name.lower() in words]


def expression(sql: str) -> str:
    """Returns the SQL if it can stand within brackets, by standard or MySQL rules. Otherwise raises ValueError."""
    if not any(_is_whole(tokens(sql, as_mysql)) for as_mysql in (False, True)):
        raise ValueError(
            "write one SQL expression, with its brackets and quotes closed. "
            'Within {braces}, put "double quotes" round one that holds a comma'
        )
    return sql


def _is_whole(parts: Iterable[Token]) -> bool:
    """Whether the tokens are not all blank, close their brackets and quotes, and have no semicolon."""
    depth, is_empty = 0, True
    for token in parts:
        is_empty = is_empty and token.is_blank
        if token.kind == "sign":
            depth += {"(": 1, ")": -1}.get(token.text, 0)
            if depth < 0 or token.text in "';":
                return False
    return not depth and not is_empty


def tables_in(sql: str) -> list[str]:
    """Returns the tables and views that SQL's queries read, each with its schema if it is written with one.

    A name that WITH defines is left out, unless it is read twice: its own definition may read a table of that name.
    """
    parts = [token for token in tokens(_BRACKETED.sub(r'"\1"', expanded_where_set(sql))) if not token.is_blank]
    found: list[str] = []
    places = [""]  # at each depth of brackets: in a query's "select" or "from", or before a "table"
    for before, token in zip([Token("", ""), *parts], parts, strict=False):
        word, place = token.text.upper(), places[-1]
        if word == "(":
            places[-1:] = ["from", "table"] if place == "table" else [place, ""]
        elif word == ")":
            places[1:] = places[1:-1]
        elif word in _ENDS_OF_FROM:
            places[-1] = "select"
        elif _is_before_a_table(before.text.upper(), word, place):
            places[-1] = "table"
        elif token.kind == "name" and place == "table" and word not in ("ONLY", "LATERAL"):
            places[-1] = "named"
            found.append(token.text.strip('"`'))
        elif place == "named" and before.text == ".":
            found[-1] += "." + token.text.strip('"`')
        elif place == "named" and word != ".":
            places[-1] = "table" if word == "," else "from"
    threes = zip(parts, parts[1:], parts[2:], strict=False)
    by_with = {name.text.strip('"`') for name, a, b in threes if (a.text.upper(), b.text) == ("AS", "(")}
    return [name for name in dict.fromkeys(found) if found.count(name) > 1 or name not in by_with]


def _is_before_a_table(before: str, word: str, place: str) -> bool:
    if word in ("FROM", "JOIN"):
        return bool(place) and before != "DISTINCT"
    return (word, place) == (",", "from") or (word == "TABLE" and before in ("", "("))
