"""Shortens the idioms by which an expression readies a text for a cast. A typed column does the same by itself."""

from file_etl.authoring.ssis.syntax import Call, Cast, Column, Literal, Node
from file_etl.authoring.ssis.types import cast_type


def simplified(node: Node) -> Node:
    """Returns `(DT_DATE)a` for `TRIM(a) == "" ? NULL(DT_DATE) : (DT_DATE)TRIM(a)`, and any other node as it is."""
    match node:
        case Call("?", (test, Cast(_, Literal(None)), Cast() as cast)) if _is_parsed(cast):
            column = _untrimmed(cast.operand)
            return Cast(cast.type, column) if _tests_for_empty(test, column) else node
        case Cast(kind, operand) if _is_parsed(node):
            return Cast(kind, _untrimmed(operand))
    return node


def _is_parsed(cast: Cast) -> bool:
    return isinstance(_untrimmed(cast.operand), Column) and cast_type(cast.type).kind != "text"


def _untrimmed(node: Node) -> Node:
    is_trim = isinstance(node, Call) and node.name in ("TRIM", "LTRIM", "RTRIM") and len(node.operands) == 1
    return _untrimmed(node.operands[0]) if isinstance(node, Call) and is_trim else node


def _tests_for_empty(test: Node, column: Node) -> bool:
    match test:
        case Call("||", operands):
            return all(_tests_for_empty(own, column) for own in operands)
        case Call("ISNULL", (text,)) | Call("==", (text, Literal(""))) | Call("==", (Call("LEN", (text,)), Literal(0))):
            return _untrimmed(text) == column
    return False
