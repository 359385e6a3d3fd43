"""Carries across a rebuild what no file wrote: identities, and the values that people put in columns of their own."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Condition
from file_etl.warehouse.feed_table import FeedTable, Saved
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.queries import columns_of, insert_from


def start_preserving(table: FeedTable, future: FeedTable, retyped: Collection[str]) -> Saved | None:
    """Creates the temporary table in which a rebuild saves the values that no file wrote.

    Returns None if files write every column. `future` is the table as the rebuild will fill it.
    """
    key, period = future.key, future.spelled([*(future.spec.valid or ()), *future.spec.flags, *table.spec.flags])
    target, shapes = table.target, table.shapes().values()
    names = [column.name for column in target.stored if column.name not in (*LINEAGE, *retyped, *period)]
    unwritten = [name for name in names if not all(name in shape.written for shape in shapes)]
    if not unwritten:
        return None
    # The members of a zip share their line numbers, so the key must help to tell rows apart.
    match = ["_file_id", "_line", *(name for name in names if name in key)]
    saved = target.temporary(f"saved_{target.id}", list(dict.fromkeys([*match, *unwritten])), match[:2])
    return Saved(saved, match)


def restore(table: FeedTable, saved: Saved, is_starting_row: Condition) -> None:
    """Puts the saved values back in the rebuilt rows. An identity cannot be updated, so the rows are inserted again."""
    database, target = table.database, table.target
    rows, former = target.table, saved.table
    database.loader.index_temporary(former, saved.match[:2])
    inserted = sa.and_(table.is_from(rows), ~is_starting_row)  # any other was there all along
    same_row = _same_row(table, saved)
    own = [column.name for column in former.c if column.name not in saved.match]
    if table.safety.spares_manual_edits:
        table.refuse_to_lose(table.manually_filled(former, own, ~sa.exists().where(same_row, inserted)))

    writers, identities = table.writers(), Identities(table)
    is_recalled: Condition = sa.false()  # such a row keeps the identity that the rebuild gave it
    if identities.are_remembered and identities.column is not None and identities.column.name in own:
        identity, is_recalled = identities.column, identities.remembered.has(identities.column)
        for is_settled in same_row, former.c[identity.name] == identity:
            database.execute(former.update().where(is_settled, is_recalled).values({identity.name: None}))

    def value(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
        if column.name not in own:
            return column
        kept = sa.func.coalesce(former.c[column.name], column)
        if column.name not in writers:
            return kept
        return sa.case((table.is_from(rows, writers[column.name]), column), else_=kept)

    names = [column.name for column in target.stored]
    renumbered = [c.name for c in target.stored if c.name in writers or not database.catalog.is_identity(c)]
    with target.temporary_table("carried", names) as carried, target.temporary_table("new", renumbered) as new:
        known = sa.select(*map(value, target.stored)).select_from(rows.join(former, same_row)).where(inserted)
        database.execute(carried.insert().from_select(names, known))
        is_unknown = inserted, ~sa.exists().where(same_row)
        insert_from(database, carried, columns_of(rows, names), sa.select().where(*is_unknown, is_recalled))
        insert_from(database, new, columns_of(rows, renumbered), sa.select().where(*is_unknown, ~is_recalled))
        if table.safety.spares_other_tables:
            table.refuse_cascades([inserted])
        database.execute(rows.delete().where(inserted))
        database.loader.insert_whole_rows(rows, carried.select())
        identities.insert(columns_of(new, renumbered), sa.select(), [new.c._file_id, new.c._line])
    database.loader.drop_temporary(former)


def _same_row(table: FeedTable, saved: Saved) -> Condition:
    """Returns the condition that matches a rebuilt row with its saved row.

    If two saved rows cannot be told apart, it clears every saved `_line`, so that no row matches.
    """
    database, rows, former = table.database, table.target.table, saved.table
    groups = (
        sa.select(sa.func.count())
        .select_from(former)
        .group_by(*(database.dialect.exact(former.c[n]) for n in saved.match))
    )
    if database.rows(groups.having(sa.func.count() > 1)):
        database.execute(former.update().values(_line=None))
    return sa.and_(*(database.dialect.same_key(rows.c[name], former.c[name]) for name in saved.match))
