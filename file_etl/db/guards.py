"""Passes some operands in a user's SQL through functions. The rest of the text stays as it was written."""

from collections.abc import Callable, Iterable, Sequence

import sqlglot
from sqlglot.tokens import Token, TokenType

Guard = tuple[int, int, str]  # the start and the end of an operand, and what to write with it in place of {}
_OPENING, _CLOSING = (TokenType.L_PAREN, TokenType.CASE), (TokenType.R_PAREN, TokenType.END)


def with_guards(sql: str, dialect: str, guards_for: Callable[[str, Sequence[Token]], Iterable[Guard]]) -> str:
    """Returns the SQL with each operand that `guards_for` picks wrapped in its function call."""
    try:
        tokens = sqlglot.tokenize(sql, read=dialect)
    except sqlglot.errors.TokenError:
        return sql  # which the database refuses too
    edits = []
    for start, end, call in guards_for(sql, tokens):
        before, after = call.split("{}")
        edits += [(start, 1, -end, before), (end, 0, -start, after)]  # nested, also where two share an end
    for place, _, _, text in sorted(edits, reverse=True):
        sql = sql[:place] + text + sql[place:]
    return sql


def is_call(tokens: Sequence[Token], at: int, *names: str) -> bool:
    return word(tokens[at]) in names and at + 1 < len(tokens) and tokens[at + 1].token_type is TokenType.L_PAREN


def word(token: Token) -> str:
    """Returns a token's text in capitals, or "" for a string or a quoted name."""
    return "" if token.token_type in (TokenType.STRING, TokenType.IDENTIFIER) else token.text.upper()


def end_of_item(tokens: Sequence[Token], at: int) -> int:
    """Returns the index after a token or, if the token opens brackets or a CASE, after their end."""
    depth = 0
    for place in range(at, len(tokens)):
        depth += (tokens[place].token_type in _OPENING) - (tokens[place].token_type in _CLOSING)
        if depth <= 0:
            return place + 1
    return len(tokens)


def find(tokens: Sequence[Token], bracket: int, wanted: TokenType) -> int | None:
    """Returns the index of the first `wanted` token directly inside the brackets that open at `bracket`."""
    at, end = bracket + 1, end_of_item(tokens, bracket)
    while at < end and tokens[at].token_type is not wanted:
        at = end_of_item(tokens, at)
    return at if at < end else None
