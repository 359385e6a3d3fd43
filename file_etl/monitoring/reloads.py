"""Remembers each standing file that could not be reprocessed, as its state does not show that."""

from file_etl.engine.context import LockedFeed
from file_etl.errors import redacted
from file_etl.ledger.records import FailedReloads
from file_etl.ledger.states import STANDING


def note_failed_reloads(locked: LockedFeed) -> None:
    """Call it after a command. It forgets the failure of each file that the command has changed."""
    ledger, outcome, name = locked.ledger, locked.outcome, locked.feed.name
    known = ledger.read_record(FailedReloads, name).reasons
    failed = [own for own in ledger.by_ids(outcome.failures) if own.state in STANDING and not own.swept_at]
    reasons = {file_id: reason for file_id, reason in known.items() if file_id not in outcome.touched}
    if reasons == known and not failed:
        return
    with locked.database.transaction():
        for delivery in failed:
            reasons[delivery.id] = redacted(outcome.failures[delivery.id])
            ledger.add_events([delivery.id], "reload failed", reasons[delivery.id])
            ledger.update(delivery, reported=False)
        ledger.write_record(FailedReloads(reasons=reasons), name)
