"""Compares a table with what it should hold, inside the database, so that memory here stays flat."""

from collections.abc import Sequence

import sqlalchemy as sa

from file_etl.columns import LINEAGE
from file_etl.warehouse import merge
from file_etl.warehouse.database import Batches
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D, outranks
from file_etl.warehouse.modes import Fill, lineage
from file_etl.warehouse.schema import deliveries
from file_etl.warehouse.tables import Target


def differing_lines(
    target: Target, fill: Fill, delivery: Delivery, names: Sequence[str], batches: Batches
) -> tuple[int, int | None]:
    """How many of the file's lines have a row that is missing, changed or doubled, and the first of them."""
    database, names = target.database, [*names, *LINEAGE]
    with target.scratch("expected", names) as expected:
        database.insert(expected, batches, lineage(delivery))
        sides = [(expected, 1), (target.table, -1)]
        if fill.mode == "merge" and target.held is not None:
            sides.append((target.held, -1))
        rows = sa.union_all(
            *(
                sa.select(
                    *(database.exact(table.c[n]).label(n) for n in names), sa.literal_column(str(sign)).label("_sign")
                ).where(table.c._file_id == delivery.id)
                for table, sign in sides
            )
        ).subquery()
        odd = (
            sa.select(rows.c._line)
            .group_by(*(rows.c[n] for n in names))
            .having(sa.func.sum(rows.c._sign) != 0)
            .subquery()
        )
        lines = sa.func.count(sa.func.coalesce(odd.c._line, sa.literal_column("0")).distinct())
        count, first = database.rows(sa.select(lines, sa.func.min(odd.c._line)))[0]
    return count, first


def hidden_versions(target: Target, fill: Fill, delivery: Delivery) -> int:
    """Under merge, the file's rows that wait in the side table although no newer row stands in their place."""
    table, held = target.table, target.held
    if fill.mode != "merge" or held is None:
        return 0
    covered = (
        sa.select(table.c._file_id)
        .join(deliveries, D.id == table.c._file_id)
        .where(merge.matching(target, fill.key, table, held), outranks(delivery))
    )
    return target.database.count(held, held.c._file_id == delivery.id, ~covered.exists())


def rows_by_file(target: Target) -> dict[int | None, int]:
    if not target.has_lineage:
        return {}
    target.database.ready_indexes(target.table)  # for the comparisons that follow
    file_id = target.table.c._file_id
    return dict(target.database.rows(sa.select(file_id, sa.func.count()).group_by(file_id)))
