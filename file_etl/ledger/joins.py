"""Parts of statements that join a user's rows to the ledger by `_file_id`, to choose or rank them by their files."""

from typing import Any

import sqlalchemy as sa

from file_etl.ledger.delivery import Delivery
from file_etl.ledger.schema import D, deliveries
from file_etl.ledger.where import Condition, newer_than

DELIVERIES = deliveries
# For rows that are joined `with_delivery`. A starting row has no delivery, and counts as the oldest.
FILE_ID, SETTINGS = D.id, D.settings
OLDEST_FIRST = (D.rank_at, D.id)
NEWEST_FIRST = (D.rank_at.desc(), D.id.desc())
BEST_FIRST = (sa.case((D.id.is_(None), sa.literal_column("1")), else_=sa.literal_column("0")), *NEWEST_FIRST)


def file_ids(*files: Condition) -> sa.Select[Any]:
    """Returns a query for the ids of the deliveries that meet the conditions."""
    return sa.select(D.id).where(*files)


def is_file_of(rows: sa.FromClause) -> Condition:
    """The condition that a delivery is a row's file."""
    return D.id == rows.c._file_id


def with_delivery(source: sa.FromClause, rows: sa.FromClause | None = None) -> sa.FromClause:
    """Joins each row to its delivery, if it has one. `rows` is the table within `source` that has `_file_id`."""
    return source.outerjoin(deliveries, is_file_of(source if rows is None else rows))


def comes_from(rows: sa.FromClause, *files: Condition) -> sa.Exists:
    """The condition that a row's file meets the conditions."""
    return sa.exists().where(is_file_of(rows), *files)


def is_newer(rows: sa.FromClause, delivery: Delivery) -> Condition:
    """The condition that a row came from a file that outranks this one."""
    return comes_from(rows, newer_than(delivery))


def outranks(rows: sa.FromClause, file_id: sa.ColumnElement[Any]) -> Condition:
    """The condition that a row's file is newer than another file. Any file is newer than none."""
    own, other = deliveries.alias(), deliveries.alias()
    is_later = (other.c.rank_at > own.c.rank_at) | ((other.c.rank_at == own.c.rank_at) & (other.c.id >= own.c.id))
    is_outranked = sa.exists().where(other.c.id == file_id, is_later).correlate_except(other)
    return sa.exists().where(own.c.id == rows.c._file_id, ~is_outranked).correlate_except(own)
