"""`order_by`: of a key's rows in one file, the one with the highest value counts."""

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.db.expressions import Value
from file_etl.db.statements import Condition
from file_etl.errors import BadFile, Refused
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.queries import described, grouping, untyped


def highest_first(table: FeedTable, rows: sa.Table, name: str, kind: ColumnType, among: Condition) -> Value:
    """Returns the order of a key's rows. Raises BadFile if it is unclear which of them is the highest."""
    expressions = table.database.dialect.expressions
    if not expressions.can_compute(kind):
        raise Refused(f"{table.feed}: SQLite cannot sort {name} as {kind}. Declare it as an integer, or as text.")
    value = expressions.comparable_time(rows.c[name], kind) if kind.kind.startswith("timestamp") else rows.c[name]
    if kind.kind == "text":
        _refuse_uneven_texts(table, rows, name, among)
    if table.spec.repeated_keys != "last":
        _refuse_tie(table, rows, name, value, among)
    return value.desc()


def _refuse_uneven_texts(table: FeedTable, rows: sa.Table, name: str, among: Condition) -> None:
    key, length = [rows.c[own] for own in table.key], sa.func.char_length(rows.c[name])
    query = sa.select(sa.func.min(rows.c._line), *untyped(key)).where(among).group_by(*grouping(table.database, key))
    for line, *values in table.database.rows(query.having(sa.func.min(length) != sa.func.max(length)).limit(1)):
        raise BadFile(
            f"line {line}: the rows with the key {described(table.key, values)} have texts of different lengths in "
            f"{name}, and as text 9 sorts after 12. Declare {name} as a number or a time."
        )


def _refuse_tie(table: FeedTable, rows: sa.Table, name: str, value: Value, among: Condition) -> None:
    database, key = table.database, [rows.c[own] for own in table.key]
    place = sa.func.rank().over(partition_by=grouping(database, key), order_by=value.desc()).label("_file_etl_place")
    ranked = sa.select(*key, rows.c._line, place).where(among).subquery()
    groups, first = [ranked.c[own] for own in table.key], sa.func.min(ranked.c._line)
    highest = sa.select(first, sa.func.max(ranked.c._line), *untyped(groups)).where(ranked.c[place.name] == 1)
    ties = highest.group_by(*grouping(database, groups)).having(sa.func.count() > 1)
    for first_line, last_line, *values in database.rows(ties.order_by(first).limit(1)):
        raise BadFile(
            f"line {first_line} and line {last_line} have the same key, {described(table.key, values)}, and the same "
            f"{name}, so order_by cannot choose. If the last one is meant, also set repeated_keys to last."
        )
