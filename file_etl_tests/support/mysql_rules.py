"""Holds each statement that MariaDB is sent to the rules that only MySQL has."""

import collections
import functools
import re

import pymysql
import sqlalchemy as sa
import sqlglot
from sqlglot import exp

from file_etl.db.mysql.connection import MySql
from file_etl_tests.support.stand_in.rules import BrokenRule

_MADE = re.compile(r"CREATE TEMPORARY TABLE `([^`]+)`")


def check_from_now_on():
    """Also has file_etl do for MariaDB what it does for MySQL, in this process. A command treats it as MariaDB."""
    MySql.reopens_temporary_tables = False
    sa.event.listen(sa.Engine, "do_execute", _check)


def _check(cursor, statement, parameters, context):
    if not isinstance(cursor, pymysql.cursors.Cursor):
        return
    temporary = vars(cursor.connection).setdefault("temporary_tables", set())
    temporary.update(_MADE.findall(statement))
    if re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)\b", statement):
        try:
            opened, reads_its_target = _uses(statement)
        except sqlglot.errors.SqlglotError:  # a user's mistake, which is for the server to refuse
            return
        if twice := [name for name in temporary if opened[name] > 1]:
            raise BrokenRule(f"MySQL cannot open the temporary table {twice[0]} twice (1137):\n{statement}")
        if reads_its_target:
            raise BrokenRule(f"MySQL cannot change a table that a subquery reads (1093):\n{statement}")


@functools.lru_cache(maxsize=5000)
def _uses(statement):
    """Returns how often a statement opens each table, and whether a subquery reads the table that it changes."""
    sql = re.sub(r"%(\(\w+\))?s", "NULL", statement).replace("%%", "%")
    tree = sqlglot.parse_one(re.sub(r"^DELETE FROM \S+ USING", "DELETE FROM", sql), "mysql")
    opened = collections.Counter(table.name for table in tree.find_all(exp.Table))
    for common in tree.find_all(exp.CTE):
        opened.update([table.name for table in common.find_all(exp.Table)] * (opened[common.alias] - 1))
    if not isinstance(tree, exp.Update | exp.Delete):
        return opened, False
    inner = (
        table for table in tree.find_all(exp.Table) if table.name == tree.this.name and table.find_ancestor(exp.Select)
    )
    return opened, not all(map(_is_materialized, inner))


def _is_materialized(table):
    """Whether a table is read by a derived table that the optimizer cannot merge into the statement."""
    query = table.find_ancestor(exp.Select)
    while query:
        is_derived = isinstance(query.parent, exp.Subquery) and isinstance(query.parent.parent, exp.From | exp.Join)
        is_summary = any(value.find(exp.Window, exp.AggFunc) for value in query.selects)
        if is_derived and (is_summary or any(query.args.get(part) for part in ("group", "distinct", "limit"))):
            return True
        query = query.find_ancestor(exp.Select)
    return False
