"""Brings a feed's tables into line with its deliveries: states facts, makes the plan, and applies or describes it.

A pass, a back-out and a reload each call `reconcile`. On a read-only feed, that is their dry run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from file_etl.engine import dry_run, missing_copies
from file_etl.engine.apply import Applier
from file_etl.engine.apply_rebuild import RebuildApplier
from file_etl.engine.context import AnyFeed, FeedContext, LockedFeed
from file_etl.engine.failures import FileFailed, no_longer_reads, refusal
from file_etl.engine.rebuild import RebuildPlan
from file_etl.errors import NeedsForce
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact, Plan
from file_etl.warehouse.feed_table import SafetyChecks
from file_etl.warehouse.modes.base import Counts


@dataclass
class Reconciled:
    """A plan and its row counts: what was done or, in a dry run, would be done."""

    plan: Plan
    counts: Counts


def reconcile(
    context: FeedContext,
    facts: Sequence[Fact],
    *,
    also_judge: Sequence[Delivery] = (),
    safety: SafetyChecks = SafetyChecks(),
    guard: Callable[[Plan], None] = lambda plan: None,
    needs_every_file: bool = False,
) -> Reconciled:
    """Makes the plan for the facts, and applies it in one transaction, or describes it in a dry run.

    `guard` is called at the start of that transaction, and may refuse the plan by raising. If a file should come back
    and cannot, it is passed over or failed, and the plan is made again. With `needs_every_file`, NeedsForce is raised
    instead. A superseded file that was never read, and turns out to be bad, just fails even then.
    """
    while True:
        plan = missing_copies.plan_without_missing_copies(context, facts, also_judge)
        missing = [fact for fact in plan.facts.values() if fact.event is Event.PASSED_OVER]
        if missing and needs_every_file:
            raise NeedsForce(f"{missing[0].reason} So it cannot come back.")
        try:
            if isinstance(context, LockedFeed):
                return Reconciled(plan, Applier(context, safety).apply(plan, guard))
            return Reconciled(plan, dry_run.describe(context, plan, safety, guard))
        except FileFailed as error:
            failed = next((delivery for delivery in plan.returning if delivery.id == error.delivery.id), None)
            if failed is None:
                raise
            if needs_every_file and failed.settings:
                raise NeedsForce(f"{no_longer_reads(failed, error)} So it cannot come back.") from None
            facts = [*facts, refusal(failed, error)]


def rebuild_feed(old_feed: AnyFeed, new_feed: AnyFeed, force: bool) -> None:
    """Reads all standing files again in one transaction. `old_feed` is the feed as its tables were filled."""
    plan = RebuildPlan(old_feed, new_feed, force)
    if isinstance(old_feed, LockedFeed) and isinstance(new_feed, LockedFeed):
        RebuildApplier(old_feed, new_feed, plan).rebuild()
    else:
        dry_run.describe_rebuild(plan)
    new_feed.outcome.notes += plan.notes
