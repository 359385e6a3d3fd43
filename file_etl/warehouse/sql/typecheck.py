"""Refuses SQL that a database would run with a wrong result: text taken for a number or a date, or a captured name."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.scope import Scope, traverse_scope

from file_etl.config.columns import ColumnType
from file_etl.config.sql_text import SOURCE

ColumnsOf = Callable[[str], Mapping[str, ColumnType]]  # of a table, by its name as SQL has it

_TYPES = {
    "text": "text", "integer": "bigint", "decimal": "decimal", "float": "double", "boolean": "boolean",
    "date": "date", "time": "time", "timestamp": "timestamp", "timestamptz": "timestamp",
}  # fmt: skip
_ARITHMETIC = (
    exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.Neg, exp.BitwiseAnd, exp.BitwiseOr,
    exp.BitwiseXor, exp.BitwiseNot, exp.BitwiseLeftShift, exp.BitwiseRightShift, exp.Abs, exp.Round, exp.Floor,
    exp.Ceil, exp.Trunc, exp.Sqrt, exp.Sign, exp.Exp, exp.Ln, exp.Log, exp.Sum, exp.Avg,
)  # fmt: skip
_NUMERIC_ARGUMENTS = {exp.Substring: ("start", "length"), exp.Left: ("expression",), exp.Right: ("expression",)}
_BY_ORDER = exp.GT, exp.GTE, exp.LT, exp.LTE
_BY_EQUALITY = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Nullif
_PASSING_ON = exp.Paren, exp.Alias, exp.Collate, exp.Nullif, exp.Max, exp.Min, exp.Any, exp.All, exp.Subquery
_CHOOSING = exp.Coalesce, exp.Greatest, exp.Least
_TEXT_FUNCTIONS = exp.Replace, exp.Pad, exp.Left, exp.Right, exp.Reverse, exp.RegexpReplace, exp.SplitPart
_READS_AS_NUMBER_OR_DATE = re.compile(
    r"\s*(?:[-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?|\d{1,4}[-/. ]+(?:\d\d?|[a-z]{3,9})(?:[-/. ]+\d{1,4})?(?:[ T].*)?"
    r"|[a-z]{3,9}\.? \d\d?,? \d{4}|\d\d?:\d\d.*)\s*",
    re.IGNORECASE,
)


class Unreadable(Exception):
    """The parser does not know this SQL, which the database may."""


class Typecheck:
    def __init__(
        self, dialect: str, columns: Mapping[str, ColumnType], columns_of: ColumnsOf, assumed: Collection[str] = ()
    ) -> None:
        """`columns` are the file's. Of those, the `assumed` ones may not exist."""
        self._dialect = dialect
        self._columns = {name.lower(): kind for name, kind in columns.items()}
        self._columns_of = columns_of
        self._assumed = assumed
        self._scopes: dict[int, Scope] = {}

    def problem(self, sql: str, is_condition: bool) -> str | None:
        """What is wrong with an expression, and how to mend it. Raises Unreadable."""
        tree = _parsed(sql, self._dialect).copy()
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(exp.select(tree, copy=False))[:-1]}
        for column in tree.find_all(exp.Column):
            if table := self._capturing(column):
                return (
                    f"both the file and {table} have a column {column.name}. In the subquery, write "
                    f"{SOURCE}.{column.name} for the file's, and {table}.{column.name} for the other"
                )
        for name, use in self._misuses(tree, is_condition):
            return f"{name} is text, but is {use}. Declare its type under columns, or cast it"
        return None

    # Names

    def _tables_around(self, column: exp.Column) -> Iterator[tuple[str, Mapping[str, ColumnType | None]]]:
        """Those of the subqueries that hold it, the innermost first, each with its columns."""
        node = column.parent
        while node is not None:
            scope = self._scopes.get(id(node))
            for name, (_, source) in scope.selected_sources.items() if scope else ():
                yield name, self._columns_in(source)
            node = node.parent

    def _columns_in(self, source: exp.Table | Scope) -> Mapping[str, ColumnType | None]:
        if isinstance(source, exp.Table):
            if not isinstance(source.this, exp.Identifier):  # a function
                return dict.fromkeys(name.lower() for name in source.alias_column_names)
            found = self._columns_of(".".join(part.sql(self._dialect) for part in source.parts))
            return {name.lower(): kind for name, kind in found.items()}
        query = source.expression
        columns: dict[str, ColumnType | None] = {}
        if isinstance(query, exp.Select) and query.is_star:
            for _, inner in source.selected_sources.values():
                columns |= self._columns_in(inner)
        names = source.outer_columns or (query.named_selects if isinstance(query, exp.Query) else [])
        return dict.fromkeys(name.lower() for name in names) | columns

    def _capturing(self, column: exp.Column) -> str | None:
        """The subquery's table that has a bare name which the file has too."""
        name = column.name.lower()
        if column.table or name not in self._columns or name in self._assumed:
            return None
        return next((table for table, columns in self._tables_around(column) if name in columns), None)

    def _resolved(self, column: exp.Column) -> tuple[bool, ColumnType | None]:
        """Whether it is the file's, and its type."""
        name, qualifier = column.name.lower(), column.table.lower()
        for table, columns in self._tables_around(column):
            if qualifier == table.lower() or (not qualifier and name in columns):
                return False, columns.get(name)
        return qualifier in ("", SOURCE) and name in self._columns, self._columns.get(name)

    # Types

    def _misuses(self, tree: exp.Expr, is_condition: bool) -> Iterator[tuple[str, str]]:
        """Each of the file's columns from which a text is made that is used as something else, and that use."""
        for operand in self._numbers_in(tree):
            yield from ((name, "used as a number") for _, name in self._texts(operand))
        for operand in _conditions_in(tree, is_condition):
            yield from ((name, "used as true or false") for _, name in self._texts(operand))
        for one, other, is_by_order in _comparisons_in(tree):
            for text, name in self._texts(one):
                for value in _values_of(other):
                    if what := self._unlike(text, value, is_by_order):
                        yield name, f"compared with {what}"

    def _numbers_in(self, tree: exp.Expr) -> Iterator[exp.Expr]:
        for node in tree.find_all(*_ARITHMETIC):
            if not (self._dialect == "tsql" and self._kind(node) == "text"):  # where + joins texts
                yield from node.iter_expressions()
        for function, keys in _NUMERIC_ARGUMENTS.items():
            for call in tree.find_all(function):
                yield from (call.args[key] for key in keys if call.args.get(key))

    def _unlike(self, text: exp.Expr, value: exp.Expr, is_by_order: bool) -> str | None:
        """What a value is, if comparing it with that text may go wrong."""
        kind = self._kind(value)
        is_as_read = not isinstance(text, exp.Cast) and any(
            self._resolved(column)[0] and self._kind(column) == "text" for column in text.find_all(exp.Column)
        )
        if kind == "number" or (kind == "date" and is_as_read):
            return f"a {kind}"
        if not (is_by_order and is_as_read):
            return None
        if value.is_string and _READS_AS_NUMBER_OR_DATE.fullmatch(value.name):
            return "a literal that reads as a number or a date, which would go letter by letter"
        return "a value that may be a number or a date" if kind is None and not isinstance(value, exp.Null) else None

    def _texts(self, node: exp.Expr) -> Iterator[tuple[exp.Expr, str]]:
        """Those of its values that are text and come from the file, each with a column that it is made from."""
        for value in _values_of(node):
            own = [column for column in value.find_all(exp.Column) if self._resolved(column)[0]]
            if own and self._kind(value) == "text":
                yield value, max(own, key=lambda column: self._kind(column) == "text").name

    def _kind(self, value: exp.Expr) -> str | None:
        """text, number or date; or None if that is not known."""
        is_own_function = isinstance(value, exp.Anonymous) and value.name.lower() in ("unicode_upper", "unicode_lower")
        if is_own_function or isinstance(value, _TEXT_FUNCTIONS):
            return "text"
        if isinstance(value, exp.Add) and self._dialect == "tsql":
            kinds = {self._kind(own) for side in value.iter_expressions() for own in _values_of(side)}
            if "text" in kinds and kinds <= {"text", None}:
                return "text"
        if isinstance(value, _ARITHMETIC):
            return "number"
        typed = exp.paren(value, copy=True)
        for column, original in zip(list(typed.find_all(exp.Column)), value.find_all(exp.Column), strict=True):
            held = self._resolved(original)[1]
            column.replace(exp.cast(exp.null(), _TYPES.get(held.kind if held else "", "unknown")))
        found = annotate_types(typed, dialect=self._dialect)
        if found.is_type(*exp.DataType.TEXT_TYPES):
            return "text"
        if found.is_type(*exp.DataType.NUMERIC_TYPES, "boolean"):
            return "number"
        return "date" if found.is_type(*exp.DataType.TEMPORAL_TYPES) else None


@functools.lru_cache(256)
def _parsed(sql: str, dialect: str) -> exp.Expr:
    try:
        return sqlglot.parse_one(f"({sql}\n)", read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise Unreadable from None


def _values_of(node: exp.Expr) -> Iterator[exp.Expr]:
    """The values that it may give unchanged, as the branches of a CASE."""
    if isinstance(node, _PASSING_ON):
        branches = [node.this]
    elif isinstance(node, _CHOOSING):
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
        yield from _values_of(branch)


def _conditions_in(tree: exp.Expr, is_condition: bool) -> Iterator[exp.Expr]:
    if is_condition:
        yield tree
    for node in tree.find_all(exp.Connector, exp.Not, exp.Where):
        yield from node.iter_expressions()
    for branch in tree.find_all(exp.If):
        if not (isinstance(branch.parent, exp.Case) and branch.parent.this):
            yield branch.this
    yield from (test.this for test in tree.find_all(exp.Is) if isinstance(test.expression, exp.Boolean))


def _comparisons_in(tree: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr, bool]]:
    """Each pair that is compared, both ways round, and whether that is by order."""
    for node in tree.walk():
        if isinstance(node, (*_BY_ORDER, *_BY_EQUALITY)):
            others = [node.expression]
        elif isinstance(node, exp.Between):
            others = [node.args["low"], node.args["high"]]
        elif isinstance(node, exp.In | exp.Greatest | exp.Least):
            others = [*node.expressions, *filter(None, [node.args.get("query")])]
        elif isinstance(node, exp.Case) and node.this:
            others = [branch.this for branch in node.args["ifs"]]
        else:
            continue
        is_by_order = isinstance(node, (*_BY_ORDER, exp.Between, exp.Greatest, exp.Least))
        for other in others:
            yield node.this, other, is_by_order
            yield other, node.this, is_by_order
