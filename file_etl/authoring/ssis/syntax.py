"""Parses SSIS expressions."""

import functools
import re
from decimal import Decimal
from typing import Any, NamedTuple

import lark

from file_etl.authoring.ssis.report import Unsupported

_GRAMMAR = r"""
?start: choice
?choice: either | either "?" choice ":" choice
?either: both | either OR both -> operation
?both: bit_or | both AND bit_or -> operation
?bit_or: bit_xor | bit_or BAR bit_xor -> operation
?bit_xor: bit_and | bit_xor CARET bit_and -> operation
?bit_and: equal | bit_and AMPERSAND equal -> operation
?equal: order | equal EQUALITY order -> operation
?order: sum | order ORDER sum -> operation
?sum: product | sum (PLUS | MINUS) product -> operation
?product: unary | product TIMES unary -> operation
?unary: atom | (MINUS | NOT) unary -> prefix | "(" type ")" unary -> cast
?atom: NUMBER -> number | TEXT -> text | VARIABLE -> variable | LINEAGE -> lineage | "(" choice ")"
    | (NAME | BRACKETED) ("." (NAME | BRACKETED))? -> name
    | (NAME | BRACKETED) "(" type ")" -> null
    | (NAME | BRACKETED) "(" (choice ("," choice)*)? ")" -> call
type: TYPE ("," NUMBER)*

OR: "||"
AND: "&&"
BAR: "|"
CARET: "^"
AMPERSAND: "&"
EQUALITY.2: "==" | "!="
ORDER: /[<>]=?/
PLUS: "+"
MINUS: "-"
TIMES: /[*\/%]/
NOT: /[!~]/
TYPE.2: /DT_(W?STR|N?TEXT|U?I[1248]|R[48]|NUMERIC|DECIMAL|CY|BOOL|GUID|BYTES|IMAGE|FILETIME|DATE|DB(DATE|TIME\w*))\b/i
NUMBER: /0x[\da-f]{1,16}|(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?[ulf]*/i
TEXT: /"([^"\\]|\\.)*"/s
VARIABLE: /@\[[^\]]+\]|@[\w$]+(::\w+)?/
LINEAGE: /#\{[^}]*\}/
NAME: /[^\W\d][\w@$#]*/
BRACKETED: /\[[^\]]+\]/
%ignore /\s+/
"""
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_LONGEST = 20_000
Constant = str | int | Decimal | bool | None


class Literal(NamedTuple):
    value: Constant


class Variable(NamedTuple):
    name: str


class Column(NamedTuple):
    name: str  # or its lineage id


class Type(NamedTuple):
    name: str  # in lower case, without DT_
    numbers: tuple[int, ...] = ()


class Cast(NamedTuple):
    type: Type
    operand: "Node"


class Call(NamedTuple):
    """A call of a function or an operator."""

    name: str
    operands: tuple["Node", ...]


Node = Literal | Variable | Column | Cast | Call


@lark.v_args(inline=True)
class _Nodes(lark.Transformer[Any, Node]):
    def choice(self, *operands: Node) -> Node:
        return Call("?", operands)

    def operation(self, left: Node, sign: str, right: Node) -> Node:
        return Call(str(sign), (left, right))

    def prefix(self, sign: str, operand: Node) -> Node:
        if sign == "-" and isinstance(operand, Literal) and isinstance(operand.value, int | Decimal):
            return Literal(-operand.value)
        return Call("NEGATIVE" if sign == "-" else str(sign), (operand,))

    def cast(self, kind: Type, operand: Node) -> Node:
        return Cast(kind, operand)

    def type(self, name: str, *numbers: str) -> Type:
        return Type(name[3:].lower(), tuple(map(int, numbers)))

    def null(self, _: str, kind: Type) -> Node:
        return Cast(kind, Literal(None))

    def call(self, name: str, *operands: Node) -> Node:
        return Call(name.strip("[]").upper(), operands)

    def number(self, text: str) -> Node:
        if text[:2].lower() == "0x":
            return Literal(int(text, 16))
        digits = text.lower().rstrip("ulf")
        return Literal(int(digits) if digits.isdecimal() else Decimal(digits))

    def text(self, text: str) -> Node:
        def character(found: re.Match[str]) -> str:
            return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES.get(found[1], found[1])

        return Literal(re.sub(r"(?s)\\(x[0-9A-Fa-f]{4}|.)", character, text[1:-1]))

    def variable(self, text: str) -> Node:
        return Variable(text[1:].strip("[]"))

    def lineage(self, text: str) -> Node:
        return Column(text[2:-1])

    def name(self, *parts: str) -> Node:
        if (word := parts[-1].upper()) in ("TRUE", "FALSE"):
            return Literal(word == "TRUE")
        return Column(parts[-1].strip("[]"))


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", transformer=_Nodes())


def parse(text: str) -> Node:
    if len(text) > _LONGEST:
        raise Unsupported(f"an expression has more than {_LONGEST:,} characters.")
    try:
        return _parser().parse(text)  # type: ignore[return-value]
    except (lark.UnexpectedInput, ValueError) as error:
        raise Unsupported(f"an expression cannot be read, at position {getattr(error, 'column', 1)}.") from None
