"""Gathers a file's bad rows. Those of a file that was never written are found by a load that is then undone."""

from file_etl.config.keys import Config
from file_etl.errors import BadFile, Refused
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.states import STANDING, State
from file_etl.steps import lookup, passes, settings
from file_etl.steps.feeds import lock_feed, open_feed
from file_etl.steps.load import OnBadRows
from file_etl.steps.reconcile import Reconciler


def gather(config: Config, feed: str, file: str, on_bad_rows: OnBadRows) -> str | None:
    """Returns what else is wrong with the file, if that kept it from being read to its end."""
    with open_feed(config, feed) as opened:
        delivery = _chosen(opened.ledger, feed, file)
        stored = opened.ledger.rejects
        if delivery.state in STANDING and (delivery.reject_count == 0 or stored.first(delivery.id, 1)):
            on_bad_rows(stored.of_file(delivery.id), _headers(opened.ledger, delivery))
            return None
    with lock_feed(config, feed) as locked:
        passes.refuse_mistake(locked.feed)
        settings.check_settings(locked)
        try:
            Reconciler(locked).rehearse(locked.ledger.get(delivery.id), on_bad_rows)
        except BadFile as error:
            return f"{delivery.name}: {error}"
    return None


def _chosen(ledger: Ledger, feed: str, file: str) -> Delivery:
    """A name means the last file that came under it."""
    delivery = lookup.last(lookup.named(ledger, feed, file))
    if delivery.state is State.FOUND:
        raise Refused(f"{delivery.key} is not archived yet. Ask again after the next pass.")
    return delivery


def _headers(ledger: Ledger, delivery: Delivery) -> dict[str, str]:
    of_load = ledger.settings_of(delivery)
    return {name: header for own in (of_load.tables if of_load else ()) for name, header in own.shape.headers.items()}
