"""Turns one statement of Transact-SQL into one for PostgreSQL."""

import functools
import re
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.dialects.tsql import TSQL

from file_etl_tests.support.stand_in import rules

_PARTS = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/|\[(?:[^\]]|\]\])*\]|\"[^\"]*\"|#\w+|\?|;|[^'\[\"#?;/-]+|.", re.DOTALL)
_TABLE = r"(?:\[(?:[^\]]|\]\])*\]|[\w.])+"
TEMPORARY = "temp#"
_Type = exp.DataType.Type
_TYPES = {
    _Type.BIT: "ms_bit", _Type.SMALLINT: "ms_smallint", _Type.UTINYINT: "ms_smallint", _Type.DATETIME: "ms_datetime",
    _Type.VARBINARY: "bytea", _Type.MONEY: "numeric(19,4)",
}  # fmt: skip
_TEXTS = {_Type.NVARCHAR: "nvarchar", _Type.NCHAR: "nvarchar", _Type.VARCHAR: "varchar", _Type.CHAR: "varchar"}


class _AsWritten(TSQL):
    class Parser(TSQL.Parser):
        FUNCTIONS = {name: own for name, own in TSQL.Parser.FUNCTIONS.items() if name != "HASHBYTES"}  # noqa: RUF012


class Translated(NamedTuple):
    sql: str  # with %(p0)s for each parameter
    tree: exp.Expr
    domains: frozenset[str]  # that it needs, one for each type of text


def statements_in(batch):
    """Splits a batch, numbers its parameters, and quotes the names of its temporary tables."""
    statements, count = [""], 0
    for part in _PARTS.findall(batch):
        if part == ";":
            statements.append("")
        elif part == "?":
            statements[-1], count = f"{statements[-1]} :p{count} ", count + 1
        elif part.startswith(("#", "[#")):
            statements[-1] += f"[{TEMPORARY}{part.strip('[]')[1:]}]"
        else:
            statements[-1] += " " if part.startswith(("--", "/*")) else part
    return [statement.strip() for statement in statements if statement.strip()]


@functools.lru_cache(maxsize=5000)
def translated(statement):
    """Raises BrokenRule, or sqlglot's ParseError."""
    broken = list(rules.broken_in_text(statement))
    # SQL Server names the table that is changed once more, among those that it is joined with.
    sql = re.sub(rf"\bDELETE FROM ({_TABLE}) FROM \1, ", r"DELETE FROM \1 USING ", statement)
    sql = re.sub(rf"(?s)(\bUPDATE ({_TABLE}) SET .*? FROM )\2, ", r"\1", sql)
    tree = sqlglot.parse_one(sql, _AsWritten)
    for why in *broken, *rules.broken_in_tree(tree):
        raise rules.BrokenRule(f"{why}:\n{statement}")
    domains = set()
    for node in reversed(list(tree.walk())):
        if (new := _for_postgres(node, domains)) is not None:
            node.replace(new)
    sql = tree.sql("postgres", unsupported_level=sqlglot.ErrorLevel.IGNORE).replace("%", "%%").replace("%%(p", "%(p")
    if isinstance(tree, exp.Create | exp.Alter):
        sql = sql.replace(" NULLS FIRST", "")
        sql = re.sub(r"\bUNIQUE\b(?! INDEX)", "UNIQUE NULLS NOT DISTINCT", sql).replace("BY DEFAULT AS", "ALWAYS AS")
    return Translated(sql, tree, frozenset(domains))


def _is_result(query):
    return query.parent is None and not query.args.get("into")


def _named(sql):
    return exp.DataType(this=_Type.USERDEFINED, kind=sql)


def _call(name, *arguments):
    return exp.Anonymous(this=name, expressions=list(arguments))


def _for_postgres(node, domains):
    """Returns a node's replacement, or None. Its children have been replaced."""
    match node:
        case exp.DataType() if node.this in _TEXTS:
            domains.add(domain := f"{_TEXTS[node.this]}_{node.expressions[0].name.lower() if node.expressions else 30}")
            return _named(domain)
        case exp.DataType() if node.this is _Type.TEXT:  # as sqlglot has it in a call of its own making
            return _named("text")
        case exp.DataType() if node.this in _TYPES:
            return _named(_TYPES[node.this])
        case exp.Cast() | exp.Convert():
            value, kind = (node.this, node.to) if isinstance(node, exp.Cast) else (node.expression, node.this)
            is_narrow = kind.sql().startswith("varchar_")
            return exp.Cast(this=_call("in_code_page", exp.cast(value, "text")) if is_narrow else value, to=kind)
        case exp.Column() if node.table == "inserted":
            node.set("table", None)
        case exp.Var() | exp.Identifier() if node.name == "SQL_Latin1_General_CP1_CI_AS":
            node.set("this", "database_default")
        case exp.National():
            return exp.Literal.string(node.name)
        case exp.Anonymous() if node.name.upper() == "HASHBYTES":
            return _call("hashed", node.expressions[1])
        case exp.Length():
            return _call("length", _call("rtrim", node.this))
        case exp.Substring() | exp.Left() | exp.Right() | exp.Repeat():  # which take no bigint there
            for key in {"start", "length", "expression", "times"} & {key for key, own in node.args.items() if own}:
                node.set(key, exp.cast(node.args[key], "int"))
        case exp.Pow():
            return exp.cast(_call("power", exp.cast(node.this, "decimal"), node.expression), "bigint")
        case exp.Like() | exp.Replace() | exp.StrPosition():  # which PostgreSQL refuses under our collation
            text = node.this.unnest().this if isinstance(node.this.unnest(), exp.Collate) else node.this
            node.set("this", exp.paren(exp.Collate(this=exp.paren(text), expression=exp.to_identifier("C", True))))
        case exp.Into() if node.this.name.startswith(TEMPORARY):
            node.set("temporary", True)
        case exp.Index() if node.args.get("table"):  # each table has its own names, so the driver adds to this one
            node.set("this", exp.to_identifier(f"{node.name}@@", True))
        case exp.AlterColumn() if node.args.get("dtype"):
            node.set("using", exp.Cast(this=exp.column(node.this.copy()), to=node.args["dtype"].copy()))
        case exp.Identifier() if not (isinstance(node.parent, exp.Alias) and _is_result(node.parent.parent)):
            node.set("this", node.name.lower())
        case exp.EQ() if isinstance(node.parent, exp.Update) and node.arg_key == "expressions":
            node.this.set("table", None)
    return None
