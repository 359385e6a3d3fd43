"""Gives a feed the history that it had under its former name."""

from file_etl.engine.context import LockedFeed
from file_etl.engine.guards import settings
from file_etl.engine.reconcile import reconcile
from file_etl.engine.recovery import recover
from file_etl.errors import Refused, counted, listed, quoted
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.renaming import rename_feed
from file_etl.ledger.states import IN_EFFECT, STANDING


def rename(locked: LockedFeed, old: str) -> None:
    """Moves the history of the feed `old` to `locked`, which is the same feed under its new name."""
    ledger, new = locked.ledger, locked.feed.name
    _check_vanished(locked, old)
    locked.database.lock(f"feed {old}")
    recover(locked)
    _check_alike(ledger, old, new)
    own = ledger.in_states(new, STANDING)
    count = rename_feed(ledger, old, new)
    locked.outcome.notes.append(f"{new} now has the {counted(count, 'file')} of {old}.")
    if own:  # which may now displace the others, or be displaced
        reconcile(settings.as_last_loaded(locked), [], also_judge=ledger.by_ids(delivery.id for delivery in own))


def _check_vanished(locked: LockedFeed, old: str) -> None:
    """Raises Refused unless the feed `old` is in the ledger and no longer in the config."""
    if old in locked.config.feeds:
        raise Refused(f"{locked.config.path.name} still has the feed {old}. Rename it there first.")
    vanished = [name for name in locked.ledger.feeds() if name not in locked.config.feeds]
    if old not in vanished:
        others = f" Those that the config no longer has are: {listed(vanished)}." if vanished else ""
        raise Refused(f"The ledger has no feed {quoted(old)}.{others}")


def _check_alike(ledger: Ledger, old: str, new: str) -> None:
    """Raises Refused if the two feeds differ in their `FillSettings`, as such histories cannot be joined."""
    latest = [ledger.newest(name, IN_EFFECT) for name in (old, new)]
    theirs, ours = (ledger.settings_of(delivery) if delivery else None for delivery in latest)
    if theirs and ours and settings.fill_settings_of(ledger, theirs) != settings.fill_settings_of(ledger, ours):
        raise Refused(f"{new} has loaded files of its own, with another table, mode or key. Back those out first.")
