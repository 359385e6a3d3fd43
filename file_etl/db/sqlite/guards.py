"""Makes SQLite raise an error, as the others do, where it would divide by zero to NULL or cast a word to 0.

A divisor, and what is cast to a number, is passed through a function of ours.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlglot.tokens import Token, TokenType

from file_etl.db.guards import Guard, end_of_item, find, is_call, with_guards, word
from file_etl.errors import Refused, quoted, unexpanded

_NUMBER = re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*", re.ASCII)
_DIVISOR, _WHOLE_DIVISOR = "file_etl_divisor({})", "file_etl_divisor(CAST({} AS INTEGER))"
_PREFIXES = "+", "-", "~", "."
_TIGHTER_THAN_DIVISION = ".", "||", "->", "->>", "COLLATE", "FILTER", "OVER"


def functions(on_fault: Callable[[str], None]) -> dict[str, Callable[[Any], Any]]:
    """Returns the guard functions by their SQL names. `on_fault` gets each error message, which the driver drops."""

    def number(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not _NUMBER.fullmatch(value):
            on_fault(f"{quoted(unexpanded(value))} is cast to a number, and is none")
            raise ValueError
        return float(value) if "e" in value.lower() else value

    def integer(value: Any) -> Any:
        if isinstance(value, str) and float(number(value)) % 1:
            on_fault(f"{quoted(unexpanded(value))} is cast to an integer, and is none")
            raise ValueError
        return number(value)

    def divisor(value: Any) -> Any:
        if value is not None and float(number(value)) == 0:
            on_fault("division by zero")
            raise ValueError
        return value

    return {"file_etl_number": number, "file_etl_integer": integer, "file_etl_divisor": divisor}


def guarded(sql: str) -> str:
    return with_guards(sql, "sqlite", _guards)


def _guards(sql: str, tokens: Sequence[Token]) -> Iterator[Guard]:
    for at, token in enumerate(tokens[:-1]):
        if token.token_type in (TokenType.SLASH, TokenType.MOD):
            first, stop = at + 1, _end_of_operand(tokens, at + 1)
            start, end = tokens[first].start, tokens[stop - 1].end + 1
            if not re.fullmatch(r"[1-9][0-9.]*", sql[start:end]):
                call = _DIVISOR if token.token_type is TokenType.SLASH else _WHOLE_DIVISOR
                yield start, end, call
        elif is_call(tokens, at, "MOD") and (comma := find(tokens, at + 1, TokenType.COMMA)):
            yield tokens[comma].end + 1, tokens[end_of_item(tokens, at + 1) - 1].start, _DIVISOR
        elif is_call(tokens, at, "CAST") and (as_ := find(tokens, at + 1, TokenType.ALIAS)):
            kind = sql[tokens[as_].end + 1 : tokens[end_of_item(tokens, at + 1) - 1].start].strip()
            if re.search("(?i)date|time", kind):
                raise Refused(
                    f"SQLite has no cast to {kind}, and would make a number of the value. Declare the column's type"
                )
            if "INT" in kind.upper():
                yield tokens[at + 1].end + 1, tokens[as_].start, "file_etl_integer({}) "
            elif not re.search("(?i)char|clob|text|blob", kind):
                yield tokens[at + 1].end + 1, tokens[as_].start, "file_etl_number({}) "


def _end_of_operand(tokens: Sequence[Token], at: int) -> int:
    while True:
        while at + 1 < len(tokens) and word(tokens[at]) in _PREFIXES:
            at += 1
        at = end_of_item(tokens, at)
        if at < len(tokens) and tokens[at].token_type is TokenType.L_PAREN:  # a function's arguments
            at = end_of_item(tokens, at)
        if at + 1 >= len(tokens) or word(tokens[at]) not in _TIGHTER_THAN_DIVISION:
            return at
        at += 1
