"""Merge, set-based.

Each key has one version for every loaded file that holds it, and one for a starting row. The version that ranks highest
is in the table, and all others are in the side table. So putting a file in or taking it out, at any place in the order,
touches only that file's keys. Rows are updated in place, which keeps their identities and the references to them.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from file_etl.columns import LINEAGE
from file_etl.errors import BadFile, Refused, quoted
from file_etl.warehouse.database import Batches
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D, outranks
from file_etl.warehouse.schema import deliveries
from file_etl.warehouse.tables import Target


def matching(target: Target, key: Sequence[str], left: sa.FromClause, right: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.and_(*(target.database.same_key(left.c[name], right.c[name]) for name in key))


def _strict(statement: Any) -> Any:
    """Overrules a SQLite table's ON CONFLICT IGNORE or REPLACE, which would drop rows."""
    return statement.prefix_with("OR ABORT", dialect="sqlite")


def put(
    target: Target,
    key: Sequence[str],
    fed: Sequence[str],
    delivery: Delivery,
    names: Sequence[str],
    batches: Batches,
    constants: dict[str, Any],
) -> None:
    database, table, held = target.database, target.table, target.held
    assert held is not None
    # A version has a value for each column that files fill, or it would inherit one from a file that may be backed out.
    unsupplied = [n for n in fed if n not in names and n in target.columns and not target.columns[n].defaulted]
    supplied = [*names, *LINEAGE]
    version = [*supplied, *unsupplied]
    with target.scratch("incoming", version, key) as incoming:
        database.insert(incoming, batches, constants)
        database.index_temporary(incoming, key)
        database.ready_indexes(table, held, deliveries)
        _refuse_repeated_keys(target, key, incoming)
        same = matching(target, key, table, incoming)
        if delivery.state == "loaded":
            remove(target, key, fed, delivery.id, ~sa.exists().where(same))
        for source in (table, held) if unsupplied else ():
            starting = matching(target, key, source, incoming), source.c._file_id.is_(None)
            database.execute(incoming.update().where(*starting).values({n: source.c[n] for n in unsupplied}))

        newer = sa.exists().where(D.id == table.c._file_id, outranks(delivery))
        late = sa.select(*(incoming.c[name] for name in version)).select_from(incoming.join(table, same)).where(newer)
        if database.rows(
            sa.select(D.id).where(D.feed == delivery.feed, D.state == "loaded", outranks(delivery)).limit(1)
        ):
            database.execute(held.insert().from_select(version, late))
        displaced = sa.select(*target.stored).select_from(incoming.join(table, same))
        displaced = displaced.where(~newer, sa.func.coalesce(table.c._file_id, 0) != delivery.id)
        database.execute(held.insert().from_select([column.name for column in target.stored], displaced))
        database.execute(
            _strict(table.update()).where(same, ~newer).values({n: incoming.c[n] for n in version if n not in key})
        )
        unseen = sa.select(*(incoming.c[name] for name in supplied)).where(~sa.exists().where(same))
        database.execute(
            _strict(table.insert()).from_select(supplied, unseen.order_by(incoming.c._line), include_defaults=False)
        )


def remove(target: Target, key: Sequence[str], fed: Sequence[str], file_id: int, *only: sa.ColumnElement[bool]) -> None:
    """Each of the file's rows gives way to the best version left for its key, or is deleted if there is none."""
    database, table, held = target.database, target.table, target.held
    assert held is not None
    database.execute(held.delete().where(held.c._file_id == file_id))
    database.ready_indexes(table, held, deliveries)
    going = table.c._file_id == file_id, *only
    names = list(dict.fromkeys([*key, *(name for name in fed if name in target.columns), *LINEAGE]))
    best_first = (
        sa.case((D.id.is_(None), sa.literal_column("1")), else_=sa.literal_column("0")),
        D.rank_at.desc(),
        D.id.desc(),
    )
    place = sa.func.row_number().over(partition_by=[database.exact(held.c[name]) for name in key], order_by=best_first)
    versions = (
        sa.select(*(held.c[name] for name in names), place.label("_place"))
        .select_from(
            table.join(held, matching(target, key, table, held)).outerjoin(deliveries, D.id == held.c._file_id)
        )
        .where(*going)
        .subquery()
    )
    with target.scratch("returning", names, key) as returning:
        best = sa.select(*(versions.c[name] for name in names)).where(versions.c._place == 1)
        database.execute(returning.insert().from_select(names, best))
        database.index_temporary(returning, key)
        database.execute(database.delete_matching(held, returning, key))
        values = {
            n: returning.c[n] if table.c[n].nullable else sa.func.coalesce(returning.c[n], table.c[n])
            for n in names
            if n not in key
        }
        database.execute(_strict(table.update()).where(matching(target, key, table, returning)).values(values))
    target.delete(*going)


def _refuse_repeated_keys(target: Target, key: Sequence[str], incoming: sa.Table) -> None:
    database, line = target.database, incoming.c._line
    keys = [database.exact(incoming.c[name]) for name in key]
    repeats = (
        sa.select(sa.func.min(line), sa.func.max(line))
        .group_by(*keys)
        .having(sa.func.count() > 1)
        .order_by(sa.func.min(line))
        .limit(1)
    )
    for first, last in database.rows(repeats):
        raise BadFile(
            f"line {first} and line {last} have the same key, {_key_on(target, key, incoming, first)}. "
            "A merge takes each key once a file."
        )
    if target.is_unique(key):
        return
    for first, _ in database.rows(
        repeats.select_from(incoming.join(target.table, matching(target, key, target.table, incoming)))
    ):
        raise Refused(
            f"{target.name} has several rows with the key {_key_on(target, key, incoming, first)}, "
            "so a merge could not be undone. Leave one of them."
        )


def _key_on(target: Target, key: Sequence[str], incoming: sa.Table, line: int) -> str:
    untyped = [sa.type_coerce(incoming.c[name], sa.types.NullType) for name in key]
    values = target.database.rows(sa.select(*untyped).where(incoming.c._line == line))[0]
    return ", ".join(f"{name} {quoted(str(value))}" for name, value in zip(key, values, strict=True))
