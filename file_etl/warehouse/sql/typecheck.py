"""Refuses SQL that a database would run with a wrong result: text taken for a number or a date, or a captured name."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.scope import Scope, traverse_scope

from file_etl.config.columns import ColumnType
from file_etl.config.sql_text import SOURCE
from file_etl.warehouse.sql.operands import Comparison, comparisons_in, conditions_in, values_of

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
_TEXT_FUNCTIONS = exp.Replace, exp.Pad, exp.Left, exp.Right, exp.Reverse, exp.RegexpReplace, exp.SplitPart
_READS_AS_NUMBER_OR_DATE = re.compile(
    r"\s*(?:[-+]?[\d,]*\.?\d+(?:e[-+]?\d+)?|\d{1,4}[-/. ]+(?:\d\d?|[a-z]{3,9})(?:[-/. ]+\d{1,4})?(?:[ T].*)?"
    r"|[a-z]{3,9}\.? \d\d?,? \d{4}|\d\d?:\d\d.*)\s*",
    re.IGNORECASE,
)

# SQLite stores a date or a time as text of this form, and compares it as text.
_SQLITE_FORMS = {
    "date": "2024-01-31", "time": "13:05:00", "timestamp": "2024-01-31 13:05:00", "timestamptz": "2024-01-31 13:05:00"
}  # fmt: skip


class Unreadable(Exception):
    """The parser does not know this SQL, which the database may."""


class Typecheck:
    """Finds misused types and ambiguous column names in a user's SQL expression."""

    def __init__(
        self,
        dialect: str,
        columns: Mapping[str, ColumnType],
        columns_of: ColumnsOf,
        assumed: Collection[str] = (),
        undeclared: Collection[str] = (),
    ) -> None:
        """`columns` are the file's. The `assumed` ones may not exist, and the `undeclared` ones are text by default."""
        self._undeclared = {name.lower() for name in undeclared}
        self._dialect = dialect
        self._columns = {name.lower(): kind for name, kind in columns.items()}
        self._columns_of = columns_of
        self._assumed = assumed
        self._scopes: dict[int, Scope] = {}

    def problem(self, sql: str, is_condition: bool) -> str | None:
        """Returns what is wrong with an expression and how to fix it, or None. Raises Unreadable."""
        tree = _parsed(sql, self._dialect).copy()
        self._scopes = {id(scope.expression): scope for scope in traverse_scope(exp.select(tree, copy=False))[:-1]}
        for column in tree.find_all(exp.Column):
            if table := self._capturing(column):
                return (
                    f"both the file and {table} have a column {column.name}. In the subquery, write "
                    f"{SOURCE}.{column.name} for the file's, and {table}.{column.name} for the other"
                )
        for text, use in self._misused_texts(tree, is_condition):
            if own := self._own_texts(text):
                return f"{own[0]} is text, but is {use}. Declare its type under columns, or cast it"
            return f"{text.sql(self._dialect)} is text, but is {use}. Cast it"
        return next(self._misused_dates(tree), None) or next(self._sqlite_mismatches(tree), None)

    # Names

    def _tables_around(self, column: exp.Column) -> Iterator[tuple[str, Mapping[str, ColumnType | None]]]:
        """Yields the name and columns of each table in the subqueries around a column, the innermost first."""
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
        """Returns the subquery's table that has an unqualified column which the file has too, or None."""
        name = column.name.lower()
        if column.table or name not in self._columns or name in self._assumed:
            return None
        return next((table for table, columns in self._tables_around(column) if name in columns), None)

    def _resolved(self, column: exp.Column) -> tuple[bool, ColumnType | None]:
        """Returns whether a column belongs to the file, and the column's type if that is known."""
        name, qualifier = column.name.lower(), column.table.lower()
        for table, columns in self._tables_around(column):
            if qualifier == table.lower() or (not qualifier and name in columns):
                return False, columns.get(name)
        return qualifier in ("", SOURCE) and name in self._columns, self._columns.get(name)

    # Types

    def _misused_texts(self, tree: exp.Expr, is_condition: bool) -> Iterator[tuple[exp.Expr, str]]:
        """Yields each text value that comes from a column and is used as another type, with the name of that use."""
        for operand in self._numbers_in(tree):
            yield from ((text, "used as a number") for text in self._texts(operand))
        for operand in conditions_in(tree, is_condition):
            yield from ((text, "used as true or false") for text in self._texts(operand))
        for comparison in comparisons_in(tree):
            for text in self._texts(comparison.left):
                for value in values_of(comparison.right):
                    if what := self._unlike(text, value, comparison.is_by_order):
                        yield text, f"compared with {what}"

    def _misused_dates(self, tree: exp.Expr) -> Iterator[str]:
        """Yields a message for each date or time column that is used in arithmetic on SQLite or MariaDB.

        They take a date for the number that it starts with, or that its digits make.
        """
        for node in tree.find_all(*_ARITHMETIC) if self._dialect in ("sqlite", "mysql") else ():
            operands = [value for operand in node.iter_expressions() for value in values_of(operand)]
            if not any(isinstance(operand, exp.Interval) for operand in operands):
                for date in (operand for operand in operands if self._stored_form(operand)):
                    yield f"{date.name} is a date or a time, but is used as a number. Use a date function"

    def _sqlite_mismatches(self, tree: exp.Expr) -> Iterator[str]:
        """Yields a message for each comparison with a literal that SQLite would get wrong.

        SQLite converts neither side, whereas the other databases read the literal as the other side's type.
        """
        for comparison in comparisons_in(tree) if self._dialect == "sqlite" else ():
            for left, right in itertools.product(values_of(comparison.left), values_of(comparison.right)):
                form = self._stored_form(left)
                if form and (right.is_number or (right.is_string and not _has_form(right.name, form, comparison))):
                    yield f"SQLite compares {left.name} as text. Write {right.sql()} in the form '{form}'"
                if right.is_string and self._kind(left) == "number" and not isinstance(left, exp.Column | exp.Cast):
                    yield f"SQLite takes {right.sql()} for text, which no number equals. Leave the quotes out"

    def _stored_form(self, value: exp.Expr) -> str | None:
        """Returns an example of how SQLite stores a value, if it is a date or time column of the file."""
        is_own, held = self._resolved(value) if isinstance(value, exp.Column) else (False, None)
        return _SQLITE_FORMS.get(held.kind) if is_own and held else None

    def _numbers_in(self, tree: exp.Expr) -> Iterator[exp.Expr]:
        """Yields the operands that an expression uses as numbers."""
        for node in tree.find_all(*_ARITHMETIC):
            if not (self._dialect == "tsql" and self._kind(node) == "text"):  # where + joins texts
                yield from node.iter_expressions()
        for function, keys in _NUMERIC_ARGUMENTS.items():
            for call in tree.find_all(function):
                yield from (call.args[key] for key in keys if call.args.get(key))

    def _unlike(self, text: exp.Expr, value: exp.Expr, is_by_order: bool) -> str | None:
        """Describes `value` for a message if comparing it with `text` may go wrong. Otherwise returns None."""
        kind = self._kind(value)
        is_as_read = not isinstance(text, exp.Cast) and bool(self._own_texts(text))
        if kind == "number" or (kind == "date" and is_as_read):
            return f"a {kind}"
        if not (is_by_order and is_as_read):
            return None
        if value.is_string and _READS_AS_NUMBER_OR_DATE.fullmatch(value.name):
            return "a literal that reads as a number or a date, which would go letter by letter"
        is_undeclared = not self._undeclared.isdisjoint(map(str.lower, self._own_texts(text)))
        if is_undeclared and kind == "text" and value.find(exp.Column):
            return "another text, which would go letter by letter"
        return "a value that may be a number or a date" if kind is None and not isinstance(value, exp.Null) else None

    def _texts(self, node: exp.Expr) -> Iterator[exp.Expr]:
        """Yields the possible values of an expression that are text, and are made from a column of a known type."""
        for value in values_of(node):
            if any(self._resolved(column)[1] for column in value.find_all(exp.Column)) and self._kind(value) == "text":
                yield value

    def _own_texts(self, node: exp.Expr) -> list[str]:
        """Returns the names of the file's text columns that an expression uses."""
        return [c.name for c in node.find_all(exp.Column) if self._resolved(c)[0] and self._kind(c) == "text"]

    def _kind(self, value: exp.Expr) -> str | None:
        """Returns "text", "number" or "date" for an expression, or None if its type is not known."""
        is_own_function = isinstance(value, exp.Anonymous) and value.name.lower() in ("unicode_upper", "unicode_lower")
        if is_own_function or isinstance(value, _TEXT_FUNCTIONS):
            return "text"
        if isinstance(value, exp.Add) and self._dialect == "tsql":
            kinds = {self._kind(own) for side in value.iter_expressions() for own in values_of(side)}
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


def _has_form(literal: str, form: str, comparison: Comparison) -> bool:
    """Whether a literal is written in the form in which SQLite stores a date or a time.

    The start of the form is enough for a lower limit, as it sorts before all values that start with it.
    """
    shape, wanted = (re.sub(r"\d", "0", text) for text in (re.sub(r"\.\d{6}$", "", literal), form))
    return shape == wanted or (comparison.is_lower_limit and wanted.startswith(shape))
