"""Evaluates the expressions that build paths and statements, with stand-ins for the file's name and the date."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from file_etl.authoring.ssis import stand_ins
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.syntax import Call, Cast, Column, Constant, Literal, Node, Type, Variable
from file_etl.authoring.ssis.types import date_part, kind_of_type

_LONGEST = 200_000
_OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge, "&&": operator.and_, "||": operator.or_,
}  # fmt: skip


class Now(NamedTuple):
    """The date or time at which the package runs, written in stand-ins."""

    text: str = stand_ins.MOMENT


class PartOfNow(NamedTuple):
    code: str  # as strftime has it


Result = Constant | Now | PartOfNow


class Evaluator:
    def __init__(self, known: Callable[[Variable | Column], Result], any_day: bool = False) -> None:
        """`known` resolves variables and columns. `any_day` ignores DATEADD, as a file pattern fits any date."""
        self.known = known
        self.any_day = any_day

    def value(self, node: Node) -> Result:
        match node:
            case Literal(value):
                return value
            case Variable() | Column():
                return self.known(node)
            case Cast(kind, operand):
                return _cast(self.value(operand), kind)
            case Call(name, operands):
                result = self._call(name, [self.value(own) for own in operands])
        if isinstance(result, str | int) and len(str(result)) > (_LONGEST if isinstance(result, str) else 38):
            raise Unsupported("an expression gives too long a value.")
        return result

    def _call(self, name: str, operands: list[Any]) -> Result:
        match name, operands:
            case "GETDATE" | "GETUTCDATE", []:
                return Now()
            case "DATEADD", [str(), int(), Now() as now] if self.any_day:
                return now
            case "YEAR" | "MONTH" | "DAY", [Now()]:
                return PartOfNow(date_part(name).code)
            case "DATEPART", [str(part), Now()]:
                return PartOfNow(date_part(part).code)
            case "?", [bool(condition), first, second]:
                return first if condition else second
            case "!", [bool(condition)]:
                return not condition
            case "+", [str(left), str(right)]:
                return left + right
            case "==" | "!=", [str(left), str(right)] if not stand_ins.are_in(left + right):
                return _OPERATORS[name](left, right)
            case _, [int(left), int(right)] if name in _OPERATORS:
                return _OPERATORS[name](left, right)
            case _, [str(text), *others]:
                return _of_text(name, text, others)
        raise _unknown(name)


def _of_text(name: str, text: str, others: list[Any]) -> Result:
    """Evaluates a string function whose first argument is `text`."""
    match name, others:
        case "RIGHT", [2] if digits := stand_ins.padded(text):
            return digits
        case "RIGHT", [int(length)] if length >= 0:
            return text[max(len(text) - length, 0) :]
        case "LEFT", [int(length)] if length >= 0:
            return text[:length]
        case "SUBSTRING", [int(start), int(length)] if start > 0 and length >= 0:
            return text[start - 1 : start - 1 + length]
        case "LEN", []:
            return len(text)
        case "REVERSE", []:
            return text[::-1]
        case "TRIM" | "LTRIM" | "RTRIM", []:
            return {"TRIM": text.strip, "LTRIM": text.lstrip, "RTRIM": text.rstrip}[name](" ")
        case "UPPER" | "LOWER", [] if not stand_ins.has_name(text):
            return text.upper() if name == "UPPER" else text.lower()
        case "FINDSTRING", [".", 1] if "." in text and not stand_ins.has_name(text.partition(".")[0]):
            return text.index(".") + 1
        case "REPLACE" | "FINDSTRING" | "TOKEN" | "TOKENCOUNT", [str(sought), *rest] if _can_seek(sought, text):
            return _search(name, text, sought, rest)
    raise _unknown(name)


def _can_seek(sought: str, text: str) -> bool:
    """Returns whether a search for `sought` has a known result, though `text` may have stand-ins.

    A real file name may contain a short text such as `_`, but hardly its folder's name or its own extension.
    """
    if not stand_ins.has_name(text):
        return bool(sought) and not (sought.isdecimal() and stand_ins.are_in(text))
    return sought == "\\" or (sought in text and len(sought) > 2)


def _search(name: str, text: str, sought: str, rest: list[Any]) -> Result:
    pieces = text.split(sought)
    tokens = list(filter(None, pieces))
    match name, rest:
        case "REPLACE", [str(new)] if len(pieces) * len(new) < _LONGEST:
            return new.join(pieces)
        case "FINDSTRING", [int(turn)] if turn > 0:
            return len(sought.join(pieces[:turn])) + 1 if turn < len(pieces) else 0
        case "TOKENCOUNT", [] if len(sought) == 1:
            return len(tokens)
        case "TOKEN", [int(turn)] if len(sought) == 1 and turn > 0:
            return "".join(tokens[turn - 1 : turn])
    raise _unknown(name)


def _cast(value: Result, to: Type) -> Result:
    match kind_of_type(to.name), value:
        case "text", Now(text):
            return text[: to.numbers[0]] if to.numbers else text
        case "text", PartOfNow(code):
            return stand_ins.UNPADDED[code]
        case "text", str() | int() | Decimal():
            return str(value)
        case "date", Now():
            return Now(stand_ins.DATE)
        case "timestamp", Now(stand_ins.MOMENT):
            return value
    raise _unknown(f"(DT_{to.name.upper()})")


def _unknown(name: str) -> Unsupported:
    return Unsupported(f"an expression uses {name} in a way that cannot be worked out before the load.")
