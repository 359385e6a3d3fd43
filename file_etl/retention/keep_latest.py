"""`keep_latest: {older: delete}`: deletes the files that the one in effect outranks."""

from collections.abc import Sequence

from file_etl.engine.context import FeedContext
from file_etl.files.deletion import delete, with_marker_copies
from file_etl.files.folders import ELSEWHERE
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import IN_EFFECT, State
from file_etl.outcome import Verdict

_SPARED = {State.FAILED: "it failed, and waits to be reloaded or backed out", State.BACKED_OUT: "it was backed out"}


def plan_keep_latest(deliveries: Sequence[Delivery], delete_older: bool) -> list[Verdict]:
    """Returns a verdict on each archive copy, and on each staged copy that is to be deleted. It does no I/O."""
    latest = max((d for d in deliveries if d.in_effect), key=lambda d: d.rank, default=None)
    judged = [(d, _judge(d, latest, delete_older)) for d in deliveries if d.archive and not d.swept_at]
    in_use = {path for delivery, verdict in judged if not verdict.deletes for path in delivery.details.staged}
    plan = []
    for delivery, verdict in judged:
        if verdict.deletes:  # staged copies go first, as the archive copy's deletion is what closes the matter
            plan += [Verdict(path, "delete", verdict.reason) for path in delivery.details.staged if path not in in_use]
        plan.append(verdict)
    return list({verdict.path: verdict for verdict in plan}.values())


def _judge(delivery: Delivery, latest: Delivery | None, delete_older: bool) -> Verdict:
    def keep(reason: str) -> Verdict:
        return Verdict(delivery.archive or "", "keep", reason, delivery.id)

    if delivery is latest:
        return keep(f"it is the latest, and is {delivery.state}")
    if delivery.state not in (State.SUPERSEDED, State.DUPLICATE):
        return keep(_SPARED.get(delivery.state, "it is under way"))
    if latest is None or delivery.rank > latest.rank:
        return keep("no file that outranks it is in effect")
    if not delete_older:
        return keep(f"{latest.key} outranks it, but older is not set to delete")
    if latest.is_dated_far_ahead:
        return keep(f"{latest.key} outranks it, but came more than a month before its date")
    return Verdict(delivery.archive or "", "delete", f"{latest.key} outranks it, and is {latest.state}", delivery.id)


def keep_latest(context: FeedContext, explain: bool = False) -> list[Verdict]:
    """Deletes the copies of outranked files under `older: delete`, and returns the verdicts. A dry run deletes nothing.

    With `explain`, returns the verdicts even if `older` is not `delete`.
    """
    feed, config = context.feed, context.config
    if feed.keep_latest is None:
        return []
    delete_older = feed.keep_latest.older == "delete"
    if not delete_older and not explain:
        return []
    deliveries = context.ledger.select(where.of_feed(feed.name), where.NOT_SWEPT | where.in_state(*IN_EFFECT))
    by_id = {delivery.id: delivery for delivery in deliveries}
    staged = {copy for delivery in deliveries for copy in delivery.details.staged.items()}
    plan = []
    for verdict in plan_keep_latest(deliveries, delete_older):
        if verdict.file_id:
            plan.append(_on_archive_copy(context, by_id[verdict.file_id], verdict))
        elif _is_our_staged_copy(context, verdict.path, staged):
            plan.append(verdict._replace(path=config.locate(verdict.path)))
    plan = with_marker_copies(config, context.ledger, plan)
    if context.is_dry_run:
        return plan
    return delete(config, context.ledger, context.stores, plan, context.outcome.problems, feed.name)


def _on_archive_copy(context: FeedContext, delivery: Delivery, verdict: Verdict) -> Verdict:
    """Returns the verdict with the copy's actual location. A copy outside the feed's archive folder is kept."""
    recorded = verdict._replace(path=context.config.locate(verdict.path))
    if not verdict.deletes:
        return recorded
    if location := context.copies.find_in_archive(delivery):
        return verdict._replace(path=location)
    return recorded if context.folders.in_archive(recorded.path) else recorded.kept(ELSEWHERE)


def _is_our_staged_copy(context: FeedContext, path: str, staged: set[tuple[str, str]]) -> bool:
    """Returns whether the file at `path` is still the copy that was staged.

    Another program may have taken the copy away, or put a file of its own at that name.
    """
    location = context.config.locate(path)
    return context.folders.in_stage(location) and (path, context.stores.at(location).checksum(location)) in staged
