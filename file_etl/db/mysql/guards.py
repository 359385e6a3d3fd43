"""Makes MariaDB raise an error where it would cast a word to 0.

In an INSERT ... SELECT that names its columns, it casts a bare column with no warning, even in strict mode. It does
check the result of a function, so what is cast is passed through one that changes nothing.
"""

from collections.abc import Iterator, Sequence

from sqlglot.tokens import Token, TokenType

from file_etl.db.guards import Guard, find, is_call, with_guards


def guarded(sql: str) -> str:
    return with_guards(sql, "mysql", _guards)


def _guards(sql: str, tokens: Sequence[Token]) -> Iterator[Guard]:
    for at in range(len(tokens)):
        for name, separator in ("CAST", TokenType.ALIAS), ("CONVERT", TokenType.COMMA):
            if is_call(tokens, at, name) and (end := find(tokens, at + 1, separator)):
                yield tokens[at + 1].end + 1, tokens[end].start, "COALESCE({}) "
