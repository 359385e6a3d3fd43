"""Gathers a file's bad rows. Those of a file that was never written are found by a dry run of its load."""

import collections
from typing import Any

from file_etl.commands import find_file
from file_etl.config.keys import Config
from file_etl.engine import dry_run
from file_etl.engine.context import FeedContext, open_feed_read_only
from file_etl.engine.guards import settings
from file_etl.engine.loading.bad_rows import set_aside_recorded
from file_etl.engine.loading.load import OnBadRows
from file_etl.engine.loading.parts import members_of, open_rows, recorded_parts, stored_rejects
from file_etl.engine.recovery import recover
from file_etl.errors import BadFile, Refused, withholding
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.plan import Event, Fact
from file_etl.ledger.planning import plan_for
from file_etl.ledger.rejects import StoredReject
from file_etl.ledger.states import STANDING, State
from file_etl.reading.raw import Reject


def collect_bad_rows(config: Config, feed: str, file: str, on_bad_rows: OnBadRows) -> list[str]:
    """Passes a file's bad rows to `on_bad_rows`. Returns the reasons for which some may be missing, if any.

    Raises BadFile if the file cannot be read to its end.
    """
    with open_feed_read_only(config, feed) as context, withholding(False):
        delivery, stored = _chosen(context.ledger, feed, file), context.ledger.rejects
        first = stored.first(delivery.id, 1)
        if delivery.state in STANDING and first and _was_withheld(first[0]) and not delivery.swept_at:
            _read_again(context, delivery, on_bad_rows)
            return []
        if delivery.state in STANDING and (first or delivery.reject_count == 0):
            on_bad_rows(stored.of_file(delivery.id), _headers(context.ledger, delivery))
            return []
        recover(context)
        settings.check_settings(context)
        plan = plan_for(context.ledger, context.mode, [Fact(Event.READ, delivery)])
        forecast = dry_run.forecast_for(plan, delivery)
        try:
            dry_run.read(context, delivery, forecast, on_bad_rows)
        except BadFile as error:
            raise BadFile(f"{delivery.name}: {error}") from None
    return [f"This list may be incomplete. {caveat}" for caveat in forecast.caveats]


def _was_withheld(reject: Any) -> bool:
    """Returns whether a bad row was stored without its values."""
    return not reject.text and reject.record in (None, "{}")


def _read_again(context: FeedContext, delivery: Delivery, on_bad_rows: OnBadRows) -> None:
    """Reads a file again to pass its bad rows, with their values, to `on_bad_rows`.

    The reader finds its own bad rows again. The ledger has the line and reason of each that the database found.
    """
    with members_of(context, delivery) as members:
        for part in recorded_parts(context, delivery):
            with open_rows(context, delivery, members, part, unlimited=True) as rows:
                collections.deque(rows, 0)
                found = {(bad.member, bad.line) for bad in rows.rejects}
                table = part.report.table if part.report else part.spec.table
                own = [bad for bad in context.ledger.rejects.of_file(delivery.id) if bad.table_name == table]
                for member in rows.members:
                    others = [bad for bad in own if bad.member == member.path and (bad.member, bad.line) not in found]
                    set_aside_recorded(rows, member, map(_as_reject, others))
                on_bad_rows(stored_rejects(delivery, rows), rows.binding.headers)


def _as_reject(stored: StoredReject) -> Reject:
    problem = stored.reason.removeprefix(Reject(stored.line, stored.column_name, "", "").reason)
    return Reject(stored.line, stored.column_name, "", problem.removeprefix(f"line {stored.line}: "))


def _chosen(ledger: Ledger, feed: str, file: str) -> Delivery:
    """Returns the delivery that a key or name means. A name means the last file that came under it."""
    delivery = find_file.last(find_file.named(ledger, feed, file))
    if delivery.state is State.FOUND:
        raise Refused(f"{delivery.key} is not archived yet. Ask again after the next pass.")
    return delivery


def _headers(ledger: Ledger, delivery: Delivery) -> dict[str, str]:
    of_load = ledger.settings_of(delivery)
    return {name: header for own in (of_load.tables if of_load else ()) for name, header in own.shape.headers.items()}
