"""The rules of Transact-SQL that other databases lack, each with the number of SQL Server's error."""

import re

from sqlglot import exp

MOST_PARAMETERS = 2098  # a call takes 2,100, of which the driver needs two
_FOREIGN = re.compile(
    r"\|\||::|\b(TRUE|FALSE|LIMIT|NULLS|USING|RETURNING|ILIKE|BOOLEAN|IS (NOT )?DISTINCT|FILTER|GENERATED|ADD COLUMN)\b"
    r"|\b(SUBSTR|LENGTH|CHAR_LENGTH|NOW|INSTR|IFNULL|EXTRACT|GREATEST|LEAST|TIMEZONE)\s*\("
    r"|\bAS (TEXT|TIMESTAMP)\s*\)|^CREATE TABLE.*\w (TEXT|TIMESTAMP)\b",  # no text, and no time, as they are meant
    re.IGNORECASE,
)
_QUOTED = re.compile(r"'[^']*'|\[(?:[^\]]|\]\])*\]|\"[^\"]*\"|--[^\n]*|/\*.*?\*/", re.DOTALL)
_CONDITIONS = (exp.Predicate, exp.Connector, exp.Not, exp.Escape)


class BrokenRule(BaseException):
    """It is no Exception, so that nothing takes it for the fault of a file."""


def broken_in_text(sql):
    if found := _FOREIGN.search(_QUOTED.sub(" ", sql)):
        yield f"SQL Server 2016 has no {found[0]} (102, 195)"


def broken_in_tree(tree):
    for node in tree.walk():
        yield from (why for kind, is_broken, why in _RULES if isinstance(node, kind) and is_broken(node))


def _wants_condition(node):
    parent = node.parent
    if isinstance(parent, exp.Paren):
        return _wants_condition(parent)
    is_searched = isinstance(parent, exp.If) and not (isinstance(parent.parent, exp.Case) and parent.parent.this)
    return (
        isinstance(parent, exp.Where | exp.Having | exp.Connector | exp.Not | exp.CheckColumnConstraint | exp.Check)
        or (isinstance(parent, exp.Join) and node.arg_key == "on")
        or (is_searched and node.arg_key == "this")
    )


def _is_condition(node):
    return isinstance(node, _CONDITIONS) and not isinstance(node, exp.Any | exp.All)


def _is_part(node):
    """Whether it is an assignment of an UPDATE, or the LIKE before an ESCAPE."""
    return isinstance(node.parent, exp.Update | exp.Escape)


def _results(case):
    return [own.args["true"] for own in case.args["ifs"]] + [case.args.get("default") or exp.Null()]


def _are_null(values):
    return all(isinstance(value.unnest(), exp.Null) for value in values)


def _depth(case):
    outer = case.find_ancestor(exp.Case, exp.Select)
    return 1 + _depth(outer) if isinstance(outer, exp.Case) else 1


def _is_constant(value):
    return not value.find(exp.Column, exp.Select)


def _is_derived(query):
    return isinstance(query.parent, exp.CTE) or (
        isinstance(query.parent, exp.Subquery) and isinstance(query.parent.parent, exp.From | exp.Join)
    )


def _names(query):
    return [
        value.alias_or_name.lower() * isinstance(value, exp.Alias | exp.Column | exp.Star) for value in query.selects
    ]


def _is_inner(node):
    return isinstance(node.parent, exp.Subquery | exp.CTE | exp.Exists)


_RULES = [
    (
        exp.Expr,
        lambda node: not isinstance(node, exp.Paren) and _wants_condition(node) and not _is_condition(node),
        "a bare value is no condition (4145)",
    ),
    (
        _CONDITIONS,
        lambda node: _is_condition(node) and not _wants_condition(node) and not _is_part(node),
        "a condition is no value (102)",
    ),
    (exp.Predicate, lambda node: isinstance(node.this, exp.Tuple), "a list of values cannot be compared (4145)"),
    (exp.Case, lambda case: _are_null(_results(case)), "a CASE has only NULL results (8133)"),
    (exp.Case, lambda case: _depth(case) > 10, "a CASE is nested more than ten deep (125)"),
    (exp.Coalesce, lambda call: _are_null([call.this, *call.expressions]), "COALESCE has only NULL (4127)"),
    (exp.Literal, lambda own: own.is_number and len(re.sub(r"\D", "", own.this).lstrip("0")) > 38, "39 digits (1007)"),
    (
        exp.Select,
        lambda own: _is_inner(own) and own.args.get("order") and not (own.args.get("limit") or own.args.get("offset")),
        "an inner query has ORDER BY without TOP (1033)",
    ),
    (exp.With, lambda own: own.parent.parent is not None, "WITH is not at the start of its statement (156)"),
    (exp.Query, lambda own: _is_derived(own) and "" in _names(own), "a derived table's column has no name (8155)"),
    (
        exp.Query,
        lambda own: _is_derived(own) and len(set(_names(own))) < len(_names(own)),
        "a derived table has a name twice (8156)",
    ),
    (
        exp.Subquery,
        lambda own: _is_derived(own.this) and own.this.find(exp.Select) is own.this and not own.alias,
        "no alias (102)",
    ),
    (exp.Group, lambda group: any(map(_is_constant, group.expressions)), "GROUP BY has a constant (164)"),
    (exp.Group, lambda group: group.find(exp.Select), "GROUP BY has a subquery (144)"),
    (exp.Group, lambda group: group.find(exp.Placeholder), "GROUP BY has a parameter, which nothing equals (8120)"),
    (
        exp.AggFunc,
        lambda call: call.find(exp.Select) and not isinstance(call.parent, exp.Window),
        "an aggregate has a subquery (130)",
    ),
    (
        exp.Window,
        lambda own: isinstance(own.this, exp.RowNumber | exp.Lead | exp.Lag) and not own.args.get("order"),
        "a ranking has no ORDER BY (4112)",
    ),
    (
        exp.Order,
        lambda order: len({own.this for own in order.expressions}) < len(order.expressions),
        "ORDER BY has a column twice (169)",
    ),
    (
        exp.Ordered,
        lambda own: isinstance(own.parent.parent, exp.Window) and _is_constant(own.this),
        "a window is ordered by a constant (5309)",
    ),
    (
        exp.Insert,
        lambda own: any(len(rows.expressions) > 1000 for rows in own.find_all(exp.Values)),
        "over 1,000 rows (10738)",
    ),
]
