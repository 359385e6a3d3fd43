"""The conditions by which deliveries are chosen, for `Ledger.select` and its like, and for `joins`."""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from file_etl.config.keys import Resent
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Slot
from file_etl.ledger.schema import D
from file_etl.ledger.states import PENDING, State

Condition = sa.ColumnElement[bool]

IN_DROP = D.in_drop == sa.true()
NEEDS_RECHECK = D.recheck == sa.true()
ARCHIVED = D.archived_at.is_not(None)
SWEPT, NOT_SWEPT = D.swept_at.is_not(None), D.swept_at.is_(None)
PASSED_OVER, NOT_PASSED_OVER = D.passed_over == sa.true(), D.passed_over == sa.false()
COMPACTED = D.compacted == sa.true()
WAS_READ = D.settings.is_not(None)
HAS_ROWS = D.row_count > 0
HAS_BAD_ROWS = D.reject_count > 0
NOT_NOTIFIED = D.notified == sa.false()
NOT_SHOWN = D.reported == sa.false()


def of_feed(name: str) -> Condition:
    return D.feed == name


def of_feeds(names: Iterable[str]) -> Condition:
    return D.feed.in_(list(names))


def has_reason(*starts: str) -> Condition:
    """Selects the deliveries whose reason starts with one of these texts."""
    return sa.or_(*(D.reason.startswith(start, autoescape=True) for start in starts))


def in_state(*states: State) -> Condition:
    return D.state == states[0] if len(states) == 1 else D.state.in_(states)


def is_delivery(delivery: Delivery) -> Condition:
    return D.id == delivery.id


def id_in(ids: Iterable[int]) -> Condition:
    """Selects deliveries by id. The ids are inlined, as a rebuild has more than a statement may have parameters."""
    return D.id.in_([sa.literal_column(str(int(file_id))) for file_id in ids])


def named_like(delivery: Delivery) -> Condition:
    return has_identity(delivery.identity)


def has_identity(identity: str) -> Condition:
    return D.identity == identity


def other_bytes_than(delivery: Delivery) -> Condition:
    return D.sha256 != delivery.sha256


def in_slot(slot: Slot) -> Condition:
    """Selects a slot's deliveries. An identity implies its feed, and naming both would lead to a worse index."""
    return has_identity(slot.identity) if slot.identity else of_feed(slot.feed)


def under_rule(resent: Resent) -> Condition:
    return D.resent == resent


def with_settings(*keys: str | None) -> Condition:
    return D.settings.in_(keys)


def has_partition(feed: str, swept_since: datetime) -> Condition:
    """Selects the deliveries that Dagster shows: not pending, not withdrawn, and not swept long ago."""
    return of_feed(feed) & D.state.not_in((*PENDING, State.WITHDRAWN)) & (NOT_SWEPT | (D.swept_at > swept_since))


# By place in the order


def newer_than(delivery: Delivery) -> Condition:
    return sa.and_(D.rank_at >= delivery.rank_at, sa.or_(D.rank_at > delivery.rank_at, D.id > delivery.id))


def older_than(delivery: Delivery) -> Condition:
    return sa.and_(D.rank_at <= delivery.rank_at, sa.or_(D.rank_at < delivery.rank_at, D.id < delivery.id))


def dated_after(moment: datetime) -> Condition:
    return D.rank_at > moment


# By time


def found_before(moment: datetime) -> Condition:
    return D.found_at <= moment


def found_since(moment: datetime) -> Condition:
    return D.found_at >= moment


def archived_before(moment: datetime) -> Condition:
    return D.archived_at <= moment


def loaded_before(moment: datetime | None) -> Condition:
    return D.loaded_at < moment


def loaded_since(moment: datetime) -> Condition:
    return D.loaded_at >= moment


def may_have_asked_since(moment: datetime) -> Condition:
    """Selects the deliveries whose lookups may have asked, with `as_of`, for this time or a later one."""
    return D.latest_as_of.is_(None) | (D.latest_as_of >= moment)


def timed_between(start: datetime, end: datetime) -> Condition:
    """Selects deliveries by the date in the name, or else by when the file was found."""
    return sa.func.coalesce(D.file_date, D.found_at).between(start, end)
