"""Puts one delivery's rows into a table, and takes them out again. Every call is part of the caller's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from file_etl.errors import Refused
from file_etl.warehouse import merge
from file_etl.warehouse.database import Batches
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.tables import Target, prepared


@dataclass(frozen=True)
class Fill:
    """How a table is filled."""

    mode: str
    key: Sequence[str] = ()
    fed: Sequence[str] = ()  # under merge, the columns that any loaded file supplies


def lineage(delivery: Delivery) -> dict[str, Any]:
    return {"_file_id": delivery.id, "_file_name": delivery.name, "_loaded_at": delivery.loaded_at}


def put(target: Target, fill: Fill, delivery: Delivery, names: Sequence[str], batches: Batches) -> None:
    """Under append and replace, the rows of an earlier load of this delivery must have been removed."""
    if fill.mode == "merge":
        merge.put(target, fill.key, fill.fed, delivery, names, batches, lineage(delivery))
    else:
        target.database.insert(target.table, batches, lineage(delivery))


def remove(target: Target, fill: Fill, file_id: int) -> None:
    if not target.has_lineage:
        return
    if fill.mode == "merge" and target.held is not None:
        target = prepared(target.database, target.name, lambda now: now.held_changes(fill.key))
        merge.remove(target, fill.key, fill.fed, file_id)
    else:
        target.database.ready_indexes(target.table)
        target.delete(target.table.c._file_id == file_id)


def hold_starting_rows(target: Target) -> None:
    """Under replace, the rows that came from no file wait in the side table for as long as a file is loaded."""
    database = target.database
    if not target.has_lineage or not database.count(target.table, target.table.c._file_id.is_(None)):
        return
    target = prepared(database, target.name, Target.held_changes)
    assert target.held is not None
    starting = target.table.c._file_id.is_(None)
    copy = target.held.insert().from_select([c.name for c in target.stored], sa.select(*target.stored).where(starting))
    copied = database.execute(copy.execution_options(preserve_rowcount=True)).rowcount
    if target.delete(starting) != copied:
        raise Refused(f"Something else wrote to {target.name} while it was being replaced. The next pass tries again.")


def restore_starting_rows(target: Target) -> None:
    if target.held is not None and target.has_lineage:
        kept = [target.held.c[column.name] for column in target.stored if column.name in target.held.c]
        target.database.insert_whole_rows(target.table, sa.select(*kept))
        target.database.execute(target.held.delete())


def effect_of_removing(target: Target, fill: Fill, ids: Sequence[int]) -> tuple[int, int]:
    """How many rows would leave the table, and how many would come back from its side table."""
    if not target.has_lineage:
        return 0, 0
    database, table, held = target.database, target.table, target.held
    with database.transaction():
        database.ready_indexes(*(each for each in (table, held) if each is not None))
    going = database.count(table, table.c._file_id.in_(ids))
    if held is None or fill.mode == "append":
        return going, 0
    if fill.mode == "replace":
        return going, database.count(held)
    others = sa.func.coalesce(held.c._file_id, 0).not_in(ids)
    return going, database.count(
        table, table.c._file_id.in_(ids), sa.exists().where(others, merge.matching(target, fill.key, table, held))
    )
