"""Translates a package's own T-SQL for the configured database."""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterable, Iterator

import sqlglot
from sqlglot import exp

from file_etl.authoring.ssis.dialect import Dialect
from file_etl.authoring.ssis.report import Unsupported

_PART = r"""(?:\[(?:[^\]]|\]\])+\]|"[^"]+"|`[^`]+`|[\w#$@]+)"""
NAME = rf"{_PART}(?:\.{_PART}?){{0,3}}"
_SECRET = re.compile(r"(?i)(passw(or)?d|pwd|secret)\w*\s*=|\bopen(rowset|datasource)\b")
_HEADER = "file_etl_header_"  # which stands for a header while a query is translated, so that its case is kept
_CHANGES = exp.Insert, exp.Update, exp.Delete, exp.Merge
_OF_SQL_SERVER = exp.Anonymous, exp.Parameter, exp.Placeholder, exp.Command, exp.Convert, exp.TryCast, exp.Returning


def name_parts(name: str) -> list[str]:
    if not re.fullmatch(NAME, name.strip()):
        return [name]
    parts = re.findall(rf"({_PART}?)(?:\.|$)", name.strip())[:-1]
    return [part[1:-1].replace("]]", "]") if part[:1] in tuple('["`') else part for part in parts]


def is_same_table(name: str, other: str) -> bool:
    """Returns whether two of the config's names mean one table. One with no schema is taken to be in dbo."""
    return name.lower().removeprefix("dbo.") == other.lower().removeprefix("dbo.")


def names_any(text: str, tables: Iterable[str]) -> bool:
    """Returns whether the SQL text mentions any of the tables. On SQLite a name may start with its schema's."""
    words = re.findall(r"\w+", text.lower())
    names = {*words, *map("_".join, itertools.pairwise(words))}
    return any(set(re.findall(r"\w+", table.rpartition(".")[2].lower())) <= names for table in tables)


def refuse_secrets(text: str) -> None:
    if _SECRET.search(text):
        raise Unsupported(
            "its SQL has a password, or may have, so it is not written. Write it with ${NAME} in that place."
        )


@contextlib.contextmanager
def _translating(sql: Dialect) -> Iterator[None]:
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    try:
        yield
    except sqlglot.errors.SqlglotError:
        raise Unsupported(f"its SQL cannot be written for {sql.title}.") from None


def whole_table(query: str) -> list[str] | None:
    """Returns the parts of a table's name, if the query selects all its rows and renames no column."""
    found = re.fullmatch(rf"(?is)\s*select\s+(?:\*|{_PART}(?:\s*,\s*{_PART})*)\s+from\s+({NAME})[\s;]*", query)
    return name_parts(found[1]) if found and len(name_parts(found[1])) < 3 else None


def query_for(sql: Dialect, text: str) -> str:
    """Returns a lookup's query in a form that can be a derived table."""
    refuse_secrets(text := text.strip().rstrip(";"))
    if sql.name == "tsql" and not re.search(r"(?i)\b(WITH|ORDER)\b", text):
        return text
    with _translating(sql):
        tree = sqlglot.parse_one(text, read="tsql")
        if not (tree.args.get("limit") or tree.args.get("offset")):
            tree.set("order", None)
        return _without_with(tree).sql("tsql") if sql.name == "tsql" else _written(sql, tree)


def _without_with(query: exp.Expr) -> exp.Expr:
    """Returns a query with each named subquery written in its places."""
    if not (common := query.args.get("with_")):
        return query
    query.set("with_", None)
    for own in reversed(common.expressions):
        if own.args["alias"].columns or any(
            table.name.lower() == own.alias.lower() for table in own.find_all(exp.Table)
        ):
            raise Unsupported("its query has a WITH that is recursive, or names its columns. Make a view of it.")
        for table in [one for one in query.find_all(exp.Table) if not one.db and one.name.lower() == own.alias.lower()]:
            table.replace(own.this.subquery(table.alias_or_name))
    return query


def without_database(text: str, database: str) -> str:
    """Returns SQL without the name of its own database before its tables."""
    start = re.compile(rf"(?i)('[^']*')|(?<![\w.\]])\[?{re.escape(database)}\]?\.(?:\.|(?={_PART}\.))")
    return start.sub(lambda found: found[1] or "", text) if database else text


def projected(sql: Dialect, query: str, selected: list[str], columns: list[tuple[str | None, str]]) -> str:
    """Returns a query that gives `columns` in place of `selected`. Each is one of those or NULL, with its new name."""
    refuse_secrets(query)
    with _translating(sql):
        tree = sqlglot.parse_one(query.strip().rstrip(";"), read="tsql")
        if not isinstance(tree, exp.Query):
            raise Unsupported("it runs a procedure or several statements, and an export takes one SELECT.")
        own = {column.alias_or_name.lower(): column.unalias() for column in tree.selects}
        is_plain = isinstance(tree, exp.Select) and not tree.args.get("distinct") and not _is_ordered_by_output(tree)
        if not (is_plain and (own.keys() == {"*"} or own.keys() >= set(map(str.lower, selected)))):
            if tree.args.get("order") or tree.args.get("with_"):
                raise Unsupported("its query's columns cannot be chosen and renamed without changing its order.")
            tree, own = exp.select("*").from_(tree.subquery("source_rows")), {}
        values = [own.get(name.lower(), exp.column(name, quoted=True)) if name else exp.Null() for name, _ in columns]
        tree.set("expressions", [value.copy().as_(f"{_HEADER}{n}") for n, value in enumerate(values)])
        text = tree.sql("tsql") if sql.name == "tsql" else _written(sql, tree)
    headers = [exp.to_identifier(header, quoted=True).sql(sql.name) for _, header in columns]
    return re.sub(rf"{_HEADER}(\d+)", lambda found: headers[int(found[1])], text)


def _is_ordered_by_output(query: exp.Select) -> bool:
    """Returns whether ORDER BY names a column of the result, by its number or by an alias that is not its own name."""
    aliases = {own.alias.lower() for own in query.selects if own.alias and own.alias != own.unalias().name}
    keys = [own.this for own in query.args["order"].expressions] if query.args.get("order") else []
    return any(key.is_number or key.name.lower() in aliases for key in keys)


def statements_for(sql: Dialect, script: str) -> list[str]:
    refuse_secrets(script)
    batches = [batch.strip() for batch in re.split(r"(?im)^\s*GO\s*$", script) if batch.strip()]
    if sql.name == "tsql":
        return batches
    with _translating(sql):
        trees = [tree for batch in batches for tree in sqlglot.parse(batch, read="tsql") if tree]
        return [own for tree in trees for own in _statement(sql, tree)]


def _statement(sql: Dialect, tree: exp.Expr) -> list[str]:
    if isinstance(tree, exp.Semicolon) or re.fullmatch(r"(?i)SET NOCOUNT\W*\w+", tree.sql("tsql", comments=False)):
        return []
    if isinstance(tree, exp.TruncateTable):  # which would commit on some databases
        return [_written(sql, exp.Delete(this=table)) for table in tree.expressions]
    if isinstance(tree, exp.Execute) and sql.name != "sqlite":
        return [f"CALL {_written(sql, tree.this)}({', '.join(_argument(sql, own) for own in tree.expressions)})"]
    if isinstance(tree, exp.Delete) and not tree.this:  # it has no FROM
        tree.set("this", tree.args.pop("tables")[0])
    is_joined = isinstance(tree, exp.Update | exp.Delete) and (tree.args.get("from_") or tree.find(exp.Join))
    is_foreign_merge = isinstance(tree, exp.Merge) and (sql.name != "postgres" or _matches_by_source(tree))
    if not isinstance(tree, _CHANGES) or is_joined or is_foreign_merge or _changes_no_table(tree):
        raise Unsupported(f"its SQL has a statement that cannot be written for {sql.title}.")
    return [_written(sql, tree)]


def _matches_by_source(merge: exp.Merge) -> bool:
    return any(own.args.get("source") for own in merge.find_all(exp.When))


def _changes_no_table(statement: exp.Expr) -> bool:
    """Returns whether a statement changes a named subquery, an alias or its first rows, as only SQL Server can."""
    target = statement.this.find(exp.Table) or statement.this
    return target.name.lower() in {own.alias.lower() for own in statement.find_all(exp.CTE)} or bool(
        statement.args.get("tables")
    )


def _argument(sql: Dialect, argument: exp.Expr) -> str:
    if not isinstance(argument, exp.EQ):
        return _written(sql, argument)
    if sql.name != "postgres":
        raise Unsupported(f"it calls a procedure with named arguments, which {sql.title} does not have.")
    return f"{sql.identifier(argument.left.name).sql(sql.name)} => {_written(sql, argument.right)}"


def _written(sql: Dialect, tree: exp.Expr) -> str:
    """Returns a T-SQL tree as SQL for the configured database. Raises Unsupported if it cannot mean the same."""
    if (own := tree.find(*_OF_SQL_SERVER)) is not None:
        raise Unsupported(f"its SQL has {own.sql('tsql')[:40]}, which cannot be written for {sql.title}.")
    if sql.name == "mysql" and tree.find(exp.Div):
        raise Unsupported(f"its SQL divides, and {sql.title} does not cut the quotient of two integers.")
    root = exp.Tuple(expressions=[tree.copy()])
    for node in reversed(list(root.walk())):
        if isinstance(node, exp.Add):
            _join_texts(node)
        elif isinstance(node, exp.National):
            node.replace(exp.Literal.string(node.name))
        elif isinstance(node, exp.Table | exp.Column):
            _rename(sql, node)
    for name in root.find_all(exp.Identifier):
        name.replace(sql.identifier(name.name))
    return root.expressions[0].sql(sql.name, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)


def _join_texts(node: exp.Add) -> None:
    """Replaces a `+` that joins texts with `||`.

    Raises Unsupported if no operand shows whether it adds or joins, as only the columns' types could tell.
    """
    whole = node
    while isinstance(whole.parent, exp.Add):
        whole = whole.parent
    sides = list(whole.flatten())
    if any(
        own.is_string or isinstance(own, exp.DPipe | exp.National) or own.is_type(*exp.DataType.TEXT_TYPES)
        for own in sides
    ):
        node.replace(exp.DPipe(this=node.left, expression=node.right))
    elif not any(own.is_number or isinstance(own, exp.Sub | exp.Mul | exp.Div | exp.Sum) for own in sides):
        raise Unsupported("its SQL has a + that may add numbers or join texts.")


def _rename(sql: Dialect, node: exp.Table | exp.Column) -> None:
    """Rewrites a table name that has a schema as the config spells it, also where it qualifies a column."""
    key = "this" if isinstance(node, exp.Table) else "table"
    if node.args.get("catalog") or node.text(key).startswith("#"):
        raise Unsupported("its SQL names a table in another database, or a temporary one.")
    if node.text("db"):
        *schema, name = sql.table([node.text("db"), node.text(key)]).split(".", 1)
        node.set("db", exp.to_identifier(schema[0]) if schema else None)
        node.set(key, exp.to_identifier(name))
