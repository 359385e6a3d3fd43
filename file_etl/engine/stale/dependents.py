"""Finds the lookups between a feed and the others, and makes the feeds at their two ends take turns."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import sqlalchemy as sa

from file_etl.engine.context import LOCK_TIMEOUT_SECONDS, FeedContext
from file_etl.engine.guards.settings import spec_today
from file_etl.ledger import where
from file_etl.ledger.states import State
from file_etl.warehouse.dependents import Dependent
from file_etl.warehouse.feed_table import FeedTable


def lookups_into(table: FeedTable) -> list[Dependent]:
    """Returns the lookups that other feeds make in a table, by today's config."""
    return [Dependent(facts, name, column, table) for facts, name, column in table.lookups_into()]


def recorded_lookups_into(context: FeedContext, table: FeedTable) -> Iterator[Dependent]:
    """Yields the lookups in a table by the feeds that today's config lacks, or has with a mistake, as last loaded."""
    ledger, feeds = context.ledger, context.config.feeds
    for name in (name for name in ledger.feeds() if name not in feeds or feeds[name].mistake):
        latest = ledger.newest(name, [State.LOADED], where.WAS_READ)
        settings = ledger.settings_of(latest) if latest else None
        for own in settings.tables if settings else ():
            facts = replace(table, feed=name, spec=spec_today(ledger, own))
            lookups = ((written, c) for written, c in own.spec.columns.items() if table.is_looked_up_by(c))
            yield from (Dependent(facts, written, column, table) for written, column in lookups)


def lookups_of(context: FeedContext) -> list[Dependent]:
    """Returns the lookups that a feed makes in other feeds' tables."""
    found = []
    for table in context.tables():
        for name, column in table.spec.columns.items():
            reference = table.reference_of(column)
            if reference and reference.feed != table.feed:
                found.append(Dependent(table, name, column, reference))
    return found


@contextlib.contextmanager
def taking_turns(context: FeedContext, dependents: Iterable[Dependent]) -> Iterator[None]:
    """Holds each lookup's lock. Otherwise a reference could change unseen by a load that has not yet committed.

    Feeds that only look up the same table still load at the same time.
    """
    database = context.database
    names: Sequence[str] = [] if context.is_dry_run else sorted({own.lock_name for own in dependents})
    with contextlib.ExitStack() as locks:
        for name in names:
            database.lock(name, wait=True, timeout=LOCK_TIMEOUT_SECONDS)
            locks.callback(_unlock, context, name)
        yield


def _unlock(context: FeedContext, name: str) -> None:
    with contextlib.suppress(*context.database.errors, sa.exc.SQLAlchemyError):  # a lost connection has freed it
        context.database.unlock(name)
