"""Takes a feed's rows out of its tables, changes column types, and has them filled again, all as one step."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from file_etl.columns import LINEAGE, ColumnType
from file_etl.errors import Refused, counted
from file_etl.warehouse import merge, modes
from file_etl.warehouse.database import Database
from file_etl.warehouse.ledger import D, get_mark, set_mark
from file_etl.warehouse.modes import Fill
from file_etl.warehouse.tables import Target, own_name, reflect, retype, target_of

Retypes = dict[str, dict[str, ColumnType]]


def rebuild(
    database: Database, feed: str, filled: dict[str, Fill], retypes: Retypes, refill: Callable[[], None]
) -> None:
    """`filled` says how the tables were filled so far."""
    for name, types in retypes.items():
        _refuse_to_convert(target_of(database, name), feed, types)
    aside = [] if database.transactional_ddl else list(retypes)

    def work() -> None:
        for name in reversed({**dict.fromkeys(retypes), **filled}):
            if name in aside:
                _copy_other_rows(database, name, feed)
            elif name in filled:
                _clear(target_of(database, name), feed, filled[name])
        for name, fill in filled.items():  # parents first, now that all children are gone
            if fill.mode == "replace" and name not in aside:
                modes.restore_starting_rows(target_of(database, name))
        for name in retypes.keys() - set(aside):
            target = target_of(database, name)
            if target.held is not None:
                target.held.drop(database.connection)
            with database.retyping(target.table):
                retype(database, target.table, _sql_types(database, retypes[name]))
        refill()
        set_mark(database, f"swap {feed}", aside)

    try:
        for name in aside:
            _make_stand_in(database, name, retypes[name])
        database.atomically(work)
    finally:
        database.stand_ins.clear()
        database.cache.clear()
    finish_swaps(database, feed)


def _sql_types(database: Database, types: dict[str, ColumnType]) -> dict[str, Any]:
    return {name: database.sql_type(new) for name, new in types.items()}


def _others(table: sa.Table, feed: str) -> sa.ColumnElement[bool]:
    return sa.func.coalesce(table.c._file_id, 0).not_in(sa.select(D.id).where(D.feed == feed))


def _refuse_to_convert(target: Target, feed: str, types: dict[str, ColumnType]) -> None:
    """Rows that cannot be read again from a file would be left to the database's cast, which may bend them."""
    for name, new in types.items():
        old = target.columns[name].type
        if old.kind == new.kind and (new.size is None or (old.size and old.within(new))):
            continue
        tables = [table for table in (target.table, target.held) if table is not None and name in table.c]
        if rows := sum(
            target.database.count(table, table.c[name].is_not(None), _others(table, feed)) for table in tables
        ):
            raise Refused(
                f"{target.name} has {counted(rows, 'row')} that came from no file of {feed}. "
                f"Alter its column {name} to {new} in the database, then reload."
            )


def _clear(target: Target, feed: str, fill: Fill) -> None:
    database, held = target.database, target.held
    if not target.has_lineage:
        return
    table = target.table
    if fill.mode == "merge" and held is not None:
        names = [name for name in (*fill.fed, *LINEAGE) if name not in fill.key and name in held.c and name in table.c]
        starting = merge.matching(target, fill.key, table, held), held.c._file_id.is_(None)
        database.execute(table.update().where(*starting).values({name: held.c[name] for name in names}))
        database.execute(held.delete())
    target.delete(~_others(table, feed))


# Where DDL commits, a table of the new types is filled under another name, and the two are swapped after the commit.


def _stand_in(name: str) -> str:
    return name[: name.rfind(".") + 1] + own_name("new", name)


def _make_stand_in(database: Database, name: str, types: dict[str, ColumnType]) -> None:
    target = target_of(database, name)
    with database.retyping(target.table), database.transaction():
        for real in name, target.held_name:
            if (left_over := reflect(database, _stand_in(real))) is not None:
                left_over.drop(database.connection)
            database.stand_ins[real] = _stand_in(real)
        new = sa.Table(own_name("new", name), sa.MetaData(), schema=target.table.schema)
        database.ddl(f"CREATE TABLE {database.name_of(new)} LIKE {database.name_of(target.table)}")
        database.cache.clear()
        retype(database, target_of(database, name).table, _sql_types(database, types))


def _copy_other_rows(database: Database, name: str, feed: str) -> None:
    new = target_of(database, name)
    held = reflect(database, new.held_name)
    for old in reflect(database, name), held:
        if old is not None:
            names = [column.name for column in new.stored if column.name in old.c]
            database.execute(
                new.table.insert().from_select(names, sa.select(*(old.c[n] for n in names)).where(_others(old, feed)))
            )
    if held is not None:
        database.execute(held.delete())


def finish_swaps(database: Database, feed: str) -> None:
    """Safe to repeat, so whoever next takes the feed finishes what a kill interrupted."""
    if database.transactional_ddl or not (names := get_mark(database, f"swap {feed}")):
        return
    with database.transaction():
        for name in (real for table in names for real in (table, own_name("held", table))):
            old, new = reflect(database, name), reflect(database, _stand_in(name))
            retired = database.name_of(
                sa.Table(own_name("old", name), sa.MetaData(), schema=old.schema if old is not None else None)
            )
            if new is not None and old is not None:
                database.ddl(
                    f"RENAME TABLE {database.name_of(old)} TO {retired}, "
                    f"{database.name_of(new)} TO {database.name_of(old)}"
                )
            elif new is not None:
                database.ddl(f"RENAME TABLE {database.name_of(new)} TO {database.quote(name)}")
            database.ddl(f"DROP TABLE IF EXISTS {retired}")
        set_mark(database, f"swap {feed}", None)
    database.cache.clear()
