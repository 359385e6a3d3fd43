"""Withdraws a delivery and its repeats: first a plan, then its application in one transaction."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from file_etl.errors import BadFile, Refused, counted
from file_etl.steps import load, lookup, settings, stage
from file_etl.steps.admit import Clash, admit, repeats, same_bytes
from file_etl.steps.archive import archive_fault
from file_etl.steps.process import recover
from file_etl.steps.work import Work, failure_reason
from file_etl.warehouse import modes
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D, outranked_by
from file_etl.warehouse.tables import Cascade, target_of


@dataclass
class Plan:
    withdrawn: list[Delivery]
    restored: Delivery | None = None
    unreadable: list[tuple[Delivery, BadFile]] = field(default_factory=list)  # next in line, never read, and bad
    obstacles: list[str] = field(default_factory=list)  # that only --force passes
    rows_out: int = 0
    rows_back: int = 0

    def describe(self, done: bool) -> list[str]:
        keys = ", ".join(delivery.key for delivery in self.withdrawn)
        out, back = counted(self.rows_out, "row"), counted(self.rows_back, "row")
        lines = [
            f"Backed out {keys}: {out} went and {back} came back."
            if done
            else f"Would back out {keys}: {out} would go and {back} would come back."
        ]
        lines += [f"{'Passed' if done else 'Would pass'} over {failure_reason(*bad)}" for bad in self.unreadable]
        if self.restored:
            lines.append(f"{self.restored.key} {'is' if done else 'would be'} in effect again.")
        return lines + self.obstacles


def back_out(work: Work, file: str, dry_run: bool = False, force: bool = False) -> Plan:
    recover(work)
    work = settings.as_recorded(work)
    plan = _plan(work, _chosen(work, file), force)
    if plan.obstacles and not force:
        raise Refused(" ".join([*plan.obstacles, "Nothing was changed. To back out all the same, use --force."]))
    if not dry_run:
        work.database.may_cascade = force
        try:
            _apply(work, plan)
        except Cascade as error:
            raise Refused(f"{error} Nothing was changed. To back out all the same, use --force.") from None
        except BadFile as error:
            raise Refused(f"{plan.withdrawn[-1].key} cannot be backed out: {error} Nothing was changed.") from None
    work.outcome.notes += plan.describe(done=not dry_run)
    if not dry_run:
        work.outcome.notes += [
            f"{d.key} can now be loaded: file-etl reload {d.feed} {d.key}" for d in _freed(work, plan)
        ]
    return plan


def _chosen(work: Work, file: str) -> Delivery:
    found = lookup.named(work, file)
    for states in (work.feed.applied,), ("superseded", "failed", *work.feed.pending[1:]), ("backed_out", "duplicate"):
        if candidates := [delivery for delivery in found if delivery.state in states]:
            return lookup.only(file, candidates)
    raise Refused(
        f"{found[-1].key} is not archived yet. Take it out of the drop folder, or back it out after the next pass."
    )


def _plan(work: Work, delivery: Delivery, force: bool) -> Plan:
    feed = work.feed
    group = (
        [delivery] if delivery.state == "failed" else sorted([delivery, *repeats(work, delivery)], key=lambda d: d.rank)
    )
    withdrawn = [
        d
        for d in group
        if d.state in (feed.applied, "superseded", *feed.pending[1:]) or (d is delivery and d.state == "failed")
    ]
    if not withdrawn:
        raise Refused(f"{delivery.key} is already out: it is {delivery.state.replace('_', ' ')}.")
    plan, applied = Plan(withdrawn), [d for d in withdrawn if d.state == feed.applied]
    if applied and (fault := archive_fault(work, applied[-1])):
        plan.obstacles.append(f"{fault} So this back-out could not be undone.")
    if applied:
        _choose_restored(work, plan, applied[-1], force)
    for name, fill in settings.fills(work).items() if applied else ():
        out, back = modes.effect_of_removing(target_of(work.database, name), fill, [d.id for d in applied])
        plan.rows_out += out
        plan.rows_back += 0 if plan.restored else back
    return plan


def _in_line(work: Work, leaving: Delivery) -> Iterator[Delivery]:
    """The superseded deliveries that could take its place, newest first."""
    same = [] if work.feed.mode == "replace" else [D.identity == leaving.identity]
    while found := work.ledger.newest(leaving.feed, ["superseded"], outranked_by(leaving), *same):
        yield (leaving := found)


def _choose_restored(work: Work, plan: Plan, leaving: Delivery, force: bool) -> None:
    for candidate in _in_line(work, leaving):
        if candidate.id in [delivery.id for delivery in plan.withdrawn]:
            continue
        if fault := archive_fault(work, candidate):
            plan.obstacles += [f"{fault} So it cannot come back."] if len(plan.obstacles) < 10 else []
            if force:
                continue
            return
        try:
            rows = candidate.row_count if candidate.settings else _trial(work, candidate)
        except BadFile as error:
            plan.unreadable.append((candidate, error))
            continue
        plan.restored, plan.rows_back = candidate, rows or 0
        return


def _trial(work: Work, delivery: Delivery) -> int | None:
    with stage.members_of(work, delivery) as members, work.database.transaction():
        return load.read(work, delivery, members, write=False)["row_count"]


def _apply(work: Work, plan: Plan) -> None:
    feed, restored = work.feed, plan.restored
    with contextlib.ExitStack() as stack:
        members = stack.enter_context(stage.members_of(work, restored)) if restored else []
        # Other programs are not sent a copy again, unless that is all that the feed does, or it was overwritten.
        had = restored.more.get("staged", {}).keys() if restored else set()
        restage = not feed.tables or not had or had & plan.withdrawn[-1].more.get("staged", {}).keys()
        copies = (
            stack.enter_context(stage.staging(work, restored, members, restoring=True)) if restored and restage else {}
        )

        def change() -> None:
            for delivery in plan.withdrawn:
                if delivery.state == "loaded":
                    load.take_out(work, delivery)
                work.ledger.remove_rejects(delivery)
                work.settle(
                    delivery, "backed_out", reason=f"To bring it back: file-etl reload {feed.name} {delivery.key}"
                )
            for delivery, error in plan.unreadable:
                work.fail(delivery, error, feed.applied)
            if restored:
                load.stand(work, stage.record(work, restored, copies), members, restoring=True)
            elif feed.mode == "replace" and any(delivery.state == "loaded" for delivery in plan.withdrawn):
                for name in settings.fills(work):
                    modes.restore_starting_rows(target_of(work.database, name))

        work.database.atomically(change)


def _freed(work: Work, plan: Plan) -> Iterator[Delivery]:
    """The files that failed only for clashing with what is now backed out."""
    gone = plan.withdrawn[-1]
    for other in dict.fromkeys(
        [*work.ledger.select(D.identity == gone.identity, D.state == "failed"), *same_bytes(work, gone)]
    ):
        if other.state == "failed" and any(delivery.key in (other.reason or "") for delivery in plan.withdrawn):
            with contextlib.suppress(Clash):
                if admit(work, other) is None:
                    yield other
