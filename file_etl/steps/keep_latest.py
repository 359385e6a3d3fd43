"""`keep_latest: {older: delete}`: deletes the files that a loaded one outranks."""

from collections.abc import Sequence

from file_etl.steps.delete import Verdict, delete
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D

_SPARED = {"failed": "it failed, and waits to be reloaded or backed out", "backed_out": "it was backed out"}


def plan_keep_latest(deliveries: Sequence[Delivery], applied: str, delete_older: bool) -> list[Verdict]:
    """A verdict on each archive copy, and on each staged copy that is to go."""
    latest = max((d for d in deliveries if d.state == applied), key=lambda d: d.rank, default=None)

    def judge(delivery: Delivery) -> tuple[str, str]:
        if delivery is latest:
            return "keep", f"it is the latest, and is {applied}"
        if delivery.state not in ("superseded", "duplicate"):
            return "keep", _SPARED.get(delivery.state, "it is under way")
        if latest is None or delivery.rank > latest.rank:
            return "keep", f"no file that outranks it is {applied}"
        if not delete_older:
            return "keep", f"{latest.key} outranks it, but older is not set to delete"
        return "delete", f"{latest.key} outranks it, and is {applied}"

    judged = [(delivery, *judge(delivery)) for delivery in deliveries if delivery.archive and not delivery.swept_at]
    in_use = {path for delivery, action, _ in judged if action == "keep" for path in delivery.more.get("staged", ())}
    plan = []
    for delivery, action, reason in judged:
        # Staged copies go first, as the archive copy's deletion is what closes the matter.
        copies = [path for path in delivery.more.get("staged", ()) if action == "delete" and path not in in_use]
        plan += [
            *(Verdict(path, action, reason) for path in copies),
            Verdict(delivery.archive or "", action, reason, delivery.id),
        ]
    return list({verdict.path: verdict for verdict in plan}.values())


def keep_latest(work: Work, dry_run: bool = False, explain: bool = False) -> list[Verdict]:
    """`explain` asks for the verdicts even where nothing is ever deleted."""
    feed, config = work.feed, work.config
    delete_older = feed.keep_latest is not None and feed.keep_latest.older == "delete"
    if not (delete_older or (explain and feed.keep_latest)):
        return []
    deliveries = work.ledger.select(D.feed == feed.name, D.swept_at.is_(None) | (D.state == feed.applied))
    ours = {(path, sha256) for delivery in deliveries for path, sha256 in delivery.more.get("staged", {}).items()}
    plan = []
    for verdict in plan_keep_latest(deliveries, feed.applied, delete_older):
        location = config.locate(verdict.path)
        # Another program may have taken a staged copy away, or put a file of its own at that name.
        if verdict.file_id or (verdict.path, work.stores.at(location).checksum(location)) in ours:
            plan.append(verdict._replace(path=location))
    return plan if dry_run else delete(config, work.ledger, work.stores, plan, work.outcome.problems, feed.name)
