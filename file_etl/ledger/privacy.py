"""Takes files' values out of the ledger: when a file is swept, and when its feed is given `preview: false`."""

from collections.abc import Iterable

import sqlalchemy as sa

from file_etl.config.keys import Feed
from file_etl.db.statements import chunks
from file_etl.errors import WITHHELD
from file_etl.ledger import schema
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.outbox import Kind
from file_etl.ledger.records import Details, Differences, FailedReloads, PassProblems, Receipt, Withheld
from file_etl.ledger.schema import D
from file_etl.ledger.states import State


def forget_first_rows(ledger: Ledger, ids: Iterable[int]) -> None:
    for delivery in ledger.by_ids(ids):
        ledger.update(delivery, _without_rows(delivery), reported=False)


def _without_rows(delivery: Delivery) -> Details:
    """Returns a delivery's details without previews, and without notes, which quote the skipped lines."""
    details = delivery.details
    return details.changed(tables=[report.changed(preview=[], notes=[]) for report in details.tables])


def apply_preview_setting(ledger: Ledger, feed: Feed) -> None:
    """Removes a feed's file values from the ledger, once, after the feed is given `preview: false`."""
    wanted = Withheld(is_done=not feed.preview)
    if ledger.read_record(Withheld, feed.name) == wanted:
        return
    with ledger.database.transaction():
        if wanted.is_done:
            _withhold(ledger, feed.name)
        ledger.write_record(wanted, feed.name)


def _withhold(ledger: Ledger, feed: str) -> None:
    """Removes a feed's file values from the ledger. A swept file's bad rows stay, since they are nowhere else."""
    database, events, rejects = ledger.database, schema.events, schema.rejects
    own = sa.select(D.id).where(D.feed == feed)
    for chunk in chunks(file_id for (file_id,) in database.rows(own)):
        for delivery in ledger.by_ids(chunk):
            details, reason = _without_rows(delivery), delivery.reason
            if details.failure:
                details = details.changed(failure=details.failure.changed(bad_rows=[]))
            if delivery.state is State.FAILED:
                reason = f"{delivery.name}: {WITHHELD}. To see why it failed: {delivery.command('rejects')}"
            ledger.update(delivery, details, reason=reason, reported=False)
    has_failed = events.c.file_id.in_(own), events.c.state.in_([State.FAILED.value, "reload failed"])
    database.execute(events.update().where(*has_failed).values(reason=WITHHELD))
    in_archive = rejects.c.file_id.in_(own.where(D.swept_at.is_(None)))
    reason_of_row = "line " + sa.cast(rejects.c.line, sa.String(20)) + f": {WITHHELD}"
    database.execute(rejects.update().where(in_archive).values(text="", record=None, reason=reason_of_row))
    ledger.write_record(PassProblems(), feed)
    differences, reloads = ledger.read_record(Differences, feed), ledger.read_record(FailedReloads, feed)
    ledger.write_record(differences.changed(first=[f"{WITHHELD}. Run verify again."][: differences.count]), feed)
    ledger.write_record(FailedReloads(reasons=dict.fromkeys(reloads.reasons, WITHHELD)), feed)
    for outgoing in ledger.outbox.of(feed, (Kind.RECEIPT,)):
        if (receipt := Receipt.from_json(outgoing.content or "")).state == State.FAILED:
            ledger.outbox.update(outgoing, content=receipt.changed(reason=f"{receipt.name}: {WITHHELD}").to_json())
