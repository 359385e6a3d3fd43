"""Finds operands in a parsed expression: the values that it may give, its conditions and its comparisons."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

_BY_ORDER = exp.GT, exp.GTE, exp.LT, exp.LTE
_BY_EQUALITY = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Nullif
_EXTREMES = exp.Greatest, exp.Least, exp.Max, exp.Min
_PASSING_ON = exp.Paren, exp.Alias, exp.Collate, exp.Nullif, exp.Any, exp.All, exp.Subquery


class Comparison(NamedTuple):
    left: exp.Expr
    right: exp.Expr
    is_by_order: bool
    is_lower_limit: bool  # it asks whether left >= right, or the opposite


def values_of(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yields the values that an expression may return unchanged, such as the branches of a CASE."""
    if isinstance(node, _PASSING_ON):
        branches = [node.this]
    elif isinstance(node, (exp.Coalesce, *_EXTREMES)):
        branches = [node.this, *node.expressions]
    elif isinstance(node, exp.Case):
        branches = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.If):
        branches = [node.args["true"], node.args.get("false")]
    elif isinstance(node, exp.Select | exp.Array):
        branches = node.expressions
    else:
        yield node
        return
    for branch in filter(None, branches):
        yield from values_of(branch)


def conditions_in(tree: exp.Expr, is_condition: bool) -> Iterator[exp.Expr]:
    """Yields the parts of an expression that are used as true or false."""
    if is_condition:
        yield tree
    for node in tree.find_all(exp.Connector, exp.Not, exp.Where):
        yield from node.iter_expressions()
    for branch in tree.find_all(exp.If):
        if not (isinstance(branch.parent, exp.Case) and branch.parent.this):
            yield branch.this
    yield from (test.this for test in tree.find_all(exp.Is) if isinstance(test.expression, exp.Boolean))


def comparisons_in(tree: exp.Expr) -> Iterator[Comparison]:
    """Each pair that is compared, both ways round."""
    for node in tree.walk():
        if isinstance(node, (*_BY_ORDER, *_BY_EQUALITY)):
            others = [node.expression]
        elif isinstance(node, exp.Between):
            others = [node.args["low"], node.args["high"]]
        elif isinstance(node, (exp.In, *_EXTREMES)):
            others = [*node.expressions, *filter(None, [node.args.get("query")])]
        elif isinstance(node, exp.Case) and node.this:
            others = [branch.this for branch in node.args["ifs"]]
        else:
            continue
        is_by_order = isinstance(node, (*_BY_ORDER, exp.Between, *_EXTREMES))
        for other in others:
            is_lower_limit = isinstance(node, exp.GTE | exp.LT) or other is node.args.get("low")
            yield Comparison(node.this, other, is_by_order, is_lower_limit)
            yield Comparison(other, node.this, is_by_order, isinstance(node, exp.LTE | exp.GT))
