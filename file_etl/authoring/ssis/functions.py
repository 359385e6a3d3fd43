"""Translates SSIS's functions and operators to SQL that means the same."""

from dataclasses import replace

from sqlglot import exp

from file_etl.authoring.ssis.dialect import Dialect, Template
from file_etl.authoring.ssis.report import Unsupported
from file_etl.authoring.ssis.types import MOMENTS, NUMBERS, DatePart, date_part
from file_etl.authoring.ssis.values import Term

_BINARY = "COLLATE Latin1_General_100_BIN2"
_AS_TEXT: Template = {"": "CAST(_0 AS TEXT)", "tsql": "CAST(_0 AS NVARCHAR(MAX))"}
_SAME = ""  # as the kind of a result: that of its first operand
# By name: the kinds of its operands, as t, i or n for text, integer or number; its result's; and its SQL.
_PLAIN: dict[str, tuple[str, str, Template]] = {
    "UPPER": ("t", "text", {"": "UPPER(_0)", "sqlite": "UNICODE_UPPER(_0)"}),
    "LOWER": ("t", "text", {"": "LOWER(_0)", "sqlite": "UNICODE_LOWER(_0)"}),
    "LTRIM": ("t", "text", "LTRIM(_0)"),
    "RTRIM": ("t", "text", "RTRIM(_0)"),
    "TRIM": ("t", "text", {"": "TRIM(_0)", "tsql": "LTRIM(RTRIM(_0))"}),
    "LEN": ("t", "integer", {"": "LENGTH(_0)", "tsql": "LEN(_0 + '.') - 1"}),
    "LEFT": ("ti", "text", {"": "LEFT(_0, _1)", "sqlite": "SUBSTR(_0, 1, _1)"}),
    "RIGHT": ("ti", "text", {"": "RIGHT(_0, _1)", "sqlite": "SUBSTR(_0, -_1, _1)"}),
    "SUBSTRING": ("tii", "text", "SUBSTRING(_0, _1, _2)"),
    "REPLACE": ("ttt", "text", {"": "REPLACE(_0, _1, _2)", "tsql": f"REPLACE(_0 {_BINARY}, _1, _2)"}),
    "REPLICATE": ("ti", "text", {"": "REPEAT(_0, _1)", "sqlite": "REPLACE(HEX(ZEROBLOB(_1)), '00', _0)"}),
    "REVERSE": ("t", "text", {"": "REVERSE(_0)", "sqlite": None}),
    "FINDSTRING": (
        "tt",
        "integer",
        {
            "": "STRPOS(_0, _1)",
            "mysql": "LOCATE(_1, CAST(_0 AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin)",
            "tsql": f"CHARINDEX(_1, _0 {_BINARY})",
        },
    ),
    "NEGATIVE": ("n", _SAME, "-_0"),
    "ABS": ("n", _SAME, "ABS(_0)"),
    "CEILING": ("n", _SAME, "CEIL(_0)"),
    "FLOOR": ("n", _SAME, "FLOOR(_0)"),
    "ROUND": ("ni", _SAME, {"": "ROUND(_0, _1)", "postgres": "ROUND(CAST(_0 AS DECIMAL), _1)"}),
    "SIGN": ("n", "integer", "CAST(SIGN(_0) AS BIGINT)"),
    "SQRT": ("n", "float", "SQRT(_0)"),
    "EXP": ("n", "float", "EXP(_0)"),
    "LN": ("n", "float", "LN(_0)"),
    "SQUARE": ("n", "float", "POWER(CAST(_0 AS DOUBLE PRECISION), 2)"),
    "POWER": ("nn", "float", "POWER(CAST(_0 AS DOUBLE PRECISION), _1)"),
    "%": ("ii", "integer", "_0 % _1"),
    "&": ("ii", "integer", "_0 & _1"),
    "|": ("ii", "integer", "_0 | _1"),
}
_KINDS = {"t": ("text",), "i": ("integer",), "n": NUMBERS}
_COMPARISONS = {"==": "=", "!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


def call(sql: Dialect, name: str, terms: list[Term]) -> Term:
    """Returns the SQL for an SSIS function or operator, applied to `terms`."""
    kinds = [term.kind for term in terms]
    match name, terms:
        case "!", [only]:
            return sql.opposite(sql.condition(only))
        case "&&" | "||", [_, _]:
            return sql.all_of(list(map(sql.condition, terms)), "AND" if name == "&&" else "OR")
        case "?", [condition, first, second]:
            return _choice(sql, sql.condition(condition), sql.value(first), sql.value(second))
        case "ISNULL", [only]:
            return sql.is_null(only) if only.may_be_null else sql.test("1 = 0")
        case "REPLACENULL", [first, second]:
            found = sql.fill("COALESCE(_0, _1)", _common(first, second), sql.value(first), sql.value(second))
            return replace(found, may_be_null=second.may_be_null) if first.may_be_null else first
        case _, [left, right] if name in _COMPARISONS:
            return _comparison(sql, _COMPARISONS[name], sql.value(left), sql.value(right))
        case "+", [_, _] if kinds == ["text", "text"]:
            return sql.fill("_0 || _1", "text", *terms)
        case "+" | "-" | "*", [left, right] if set(kinds) <= set(NUMBERS):
            return sql.fill(f"_0 {name} _1", _common(left, right), left, right)
        case "/", [left, right] if set(kinds) <= set(NUMBERS):
            return _quotient(sql, left, right)
        case "YEAR" | "MONTH" | "DAY", [moment] if moment.kind in MOMENTS:
            return _part_of(sql, date_part(name), moment)
        case "DATEPART" | "DATEADD" | "DATEDIFF", [part, *others] if part.sql.is_string and kinds[-1] in MOMENTS:
            return _of_dates(sql, name, date_part(part.sql.name), others)
        case "FINDSTRING", [text, sought, turn] if turn.sql.is_number and turn.sql.name == "1":
            return _plain(sql, name, [text, sought])
    return _plain(sql, name, terms)


def _plain(sql: Dialect, name: str, terms: list[Term]) -> Term:
    """Translates a function that `_PLAIN` lists, after checking the kinds of its operands."""
    wanted, kind, template = _PLAIN.get(name, ("?", _SAME, ""))
    if len(wanted) != len(terms) or any(
        t.kind not in _KINDS.get(own, ()) for t, own in zip(terms, wanted, strict=True)
    ):
        raise Unsupported(f"an expression uses {name} in a way that has no counterpart in SQL.")
    if kind == "text" and sql.name == "postgres":  # whose functions of text take no bigint
        terms = [sql.fill("CAST(_0 AS INT)", t.kind, t) if t.kind == "integer" and t.inputs else t for t in terms]
    return sql.fill(template, kind or terms[0].kind, *terms)


def _common(first: Term, second: Term) -> str:
    """Returns the wider of two terms' kinds. Raises Unsupported if the kinds cannot be mixed."""
    for kinds in NUMBERS, MOMENTS, (first.kind,):
        if first.kind in kinds and second.kind in kinds:
            return max(first.kind, second.kind, key=kinds.index)
    raise Unsupported(f"an expression mixes {first.kind} and {second.kind}.")


def _choice(sql: Dialect, condition: Term, first: Term, second: Term) -> Term:
    """Translates `condition ? first : second`. A NULL condition gives NULL, and not the second value.

    A chain becomes one CASE, as SQL Server nests only ten.
    """
    otherwise = "WHEN NOT (_0) THEN" if condition.may_be_null else "ELSE"
    chosen = sql.fill(f"CASE WHEN _0 THEN _1 {otherwise} _2 END", _common(first, second), condition, first, second)
    if not isinstance(rest := second.sql.copy(), exp.Case):
        return chosen
    is_unknown = [exp.If(this=sql.is_null(condition).sql, true=exp.Null())] if condition.may_be_null else []
    rest.set("ifs", [chosen.sql.args["ifs"][0], *is_unknown, *rest.args["ifs"]])
    return replace(chosen, sql=rest)


def _comparison(sql: Dialect, sign: str, left: Term, right: Term) -> Term:
    """Translates a comparison. Texts are compared with their case and trailing spaces, whatever the collation."""
    kind, forms = _common(left, right), {"": f"_0 {sign} _1"}
    if kind == "text" and sign in ("=", "<>"):
        forms |= {"mysql": f"_0 {sign} CAST(_1 AS BINARY)", "tsql": f"_0 + '.' {sign} _1 + '.' {_BINARY}"}
    elif kind == "text" and not any(
        own.sql.is_string and own.sql.name.lower() == own.sql.name.upper() for own in (left, right)
    ):
        raise Unsupported("an expression orders texts, which each database does by a collation of its own.")
    elif kind == "text":  # a cast says that text is meant, where a load would otherwise suspect a number
        left, right = (own if own.sql.is_string else sql.fill(_AS_TEXT, "text", own) for own in (left, right))
    if kind == "decimal" and any(own.sql.find(exp.Add, exp.Sub, exp.Mul, exp.Div) for own in (left, right)):
        forms["sqlite"] = f"ROUND(_0, 9) {sign} ROUND(_1, 9)"  # as it reckons with floats
    if kind in MOMENTS and left.kind != right.kind:
        forms["sqlite"] = f"JULIANDAY(_0) {sign} JULIANDAY(_1)"
    return sql.test(dict(forms), left, right)


def _quotient(sql: Dialect, left: Term, right: Term) -> Term:
    """Translates a division. The quotient of two integers is truncated."""
    if (kind := _common(left, right)) == "integer":
        return sql.fill({"": "_0 / _1", "mysql": "_0 DIV _1"}, kind, left, right)
    forms: Template = {"": "_0 / _1", "sqlite": "1.0 * _0 / _1", "mysql": "CAST(_0 AS DECIMAL(50, 20)) / _1"}
    return sql.fill(forms, kind, left, right)


def _part_of(sql: Dialect, part: DatePart, moment: Term) -> Term:
    forms: Template = {
        "postgres": f"CAST(FLOOR(EXTRACT({part.name} FROM CAST(_0 AS TIMESTAMP))) AS INT)",
        "sqlite": f"CAST(STRFTIME('{part.code}', _0) AS INTEGER)",
        "mysql": f"EXTRACT({part.name} FROM _0)",
        "tsql": f"DATEPART({part.name}, CAST(_0 AS DATETIME2))",
    }
    return sql.fill(forms, "integer", moment)


def _of_dates(sql: Dialect, name: str, part: DatePart, terms: list[Term]) -> Term:
    """Translates DATEPART, DATEADD or DATEDIFF."""
    match name, [term.kind for term in terms], part.name:
        case "DATEPART", [_], _:
            return _part_of(sql, part, terms[0])
        case "DATEADD", ["integer", _], unit:
            forms: Template = {
                "postgres": f"_1 + _0 * INTERVAL '1 {unit}'",
                # It would carry 31 January and a month over to March.
                "sqlite": None if unit in ("YEAR", "MONTH") else f"DATETIME(_1, _0 || ' {unit.lower()}s')",
                "mysql": f"DATE_ADD(CAST(_1 AS DATETIME(6)), INTERVAL (_0) {unit})",
                "tsql": f"DATEADD({unit}, _0, CAST(_1 AS DATETIME2))",
            }
            return sql.fill(forms, "timestamp", *terms)
        case "DATEDIFF", [first, _], "DAY" if first in MOMENTS:
            forms = {
                "postgres": "CAST(_1 AS DATE) - CAST(_0 AS DATE)",
                "sqlite": "CAST(JULIANDAY(DATE(_1)) - JULIANDAY(DATE(_0)) AS INTEGER)",
                "mysql": "DATEDIFF(_1, _0)",
                "tsql": "DATEDIFF(DAY, _0, _1)",
            }
            return sql.fill(forms, "integer", *terms)
        case "DATEDIFF", [first, _], "YEAR" | "MONTH" if first in MOMENTS:
            parts = [_part_of(sql, date_part(unit), term) for unit in ("year", "month") for term in terms]
            return sql.fill("_1 - _0" if part.name == "YEAR" else "12 * (_1 - _0) + _3 - _2", "integer", *parts)
    raise Unsupported(f"an expression uses {name} by {part.name.lower()}, which has no counterpart in SQL.")
