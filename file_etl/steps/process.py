"""One pass over a feed: archive what was found, then stage and load whatever is pending."""

from file_etl.errors import BadFile
from file_etl.steps import stage, watch
from file_etl.steps.admit import admit
from file_etl.steps.archive import ArchiveGone, archive
from file_etl.steps.delete import settle_deletions
from file_etl.steps.keep_latest import keep_latest
from file_etl.steps.settings import check_settings
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.rebuild import finish_swaps


def recover(work: Work) -> None:
    """Finishes what a kill cut short after its commit."""
    finish_swaps(work.database, work.feed.name)
    stage.finish_staging(work)
    settle_deletions(work.config, work.ledger, work.stores, [work.feed.name])


def find(work: Work, always_check: bool = False) -> watch.Survey:
    found = watch.survey(work)
    finish_swaps(work.database, work.feed.name)
    if always_check or found.ready or work.ledger.newest(work.feed.name, work.feed.pending):
        check_settings(work)
    watch.enter(work, found)
    return found


def process(work: Work) -> None:
    recover(work)
    check_settings(work)
    archive(work)
    pending = work.ledger.in_states(work.feed.name, work.feed.pending[1:])
    # Newest first, so that the others need not be read. If it fails, the next newest has its turn.
    for delivery in reversed(pending) if work.feed.keep_latest else pending:
        _finish(work, delivery)
    keep_latest(work)


def set_aside(work: Work, delivery: Delivery, admitted: bool = False, revived: bool = False) -> bool:
    """Settles a duplicate, or a file that keep_latest has no use for. Says whether it did."""
    from file_etl.steps.load import applied_rivals

    if not admitted and (why := admit(work, delivery, revived)):
        work.settle(delivery, "duplicate", reason=why, more={"failed_at": None})
        return True
    rivals = applied_rivals(work, delivery) if work.feed.keep_latest else []
    if newer := [rival for rival in rivals if rival.rank > delivery.rank]:
        work.settle(delivery, "superseded", reason=f"{newer[-1].key} is newer.", more={"failed_at": None})
    return bool(newer)


def _finish(work: Work, delivery: Delivery) -> None:
    from file_etl.steps.load import stand  # here, as it brings in Arrow, which a sensor's tick does not need

    step = "staged"
    try:
        if set_aside(work, delivery):
            return
        with stage.members_of(work, delivery) as members:
            if work.feed.stage and delivery.state != "staged":
                with stage.staging(work, delivery, members) as copies, work.database.transaction():
                    delivery = stage.record(work, delivery, copies)
                    if not work.feed.tables:
                        stand(work, delivery, members)
                        return
                    work.settle(delivery, "staged")
                if (delivery := work.ledger.get(delivery.id)).state == "failed":
                    return
            step = work.feed.applied
            work.database.atomically(lambda: stand(work, delivery, members))
    except BadFile as error:
        work.fail(delivery, error, step)
    except ArchiveGone as error:
        work.fail(delivery, BadFile(f"{error} Drop the file again."), step)
