"""Gathers the facts for a sweep, and carries its plan out."""

import contextlib
import time
from collections.abc import Iterable
from datetime import date, datetime

from file_etl.config.keys import Config
from file_etl.engine.context import LockedFeed, open_feed, open_for_writing, open_read_only, take_locks
from file_etl.errors import ConfigError, FileEtlError
from file_etl.files.deletion import delete, settle_deletions, with_marker_copies
from file_etl.ledger.audit import Cause
from file_etl.ledger.delivery import Delivery
from file_etl.outcome import Verdict
from file_etl.retention import compaction
from file_etl.retention.candidates import SweepableFiles
from file_etl.retention.policy import plan_sweep
from file_etl.retention.rules import rules_changes
from file_etl.storage.stores import Stores
from file_etl.warehouse.warehouse import Warehouse


def sweep(config: Config, problems: list[str], run_id: str | None = None, spared: Iterable[str] = ()) -> list[Verdict]:
    """Deletes old files, but none in the `spared` folders. Returns what became of each."""
    _refuse_mistakes(config)
    with open_for_writing(config, Cause("sweep", run_id=run_id)) as warehouse, _stores(config) as stores:
        database, ledger = warehouse.database, warehouse.ledger
        # With every feed held, no file can come to be needed between the plan and its application.
        take_locks(database, config.feeds.values())
        database.lock("the sweep")
        settle_deletions(config, ledger, stores, ["", *config.feeds])
        with database.schema_change():
            database.apply_changes(rules_changes(database, config.sweep.table))
        plan = plan_sweep(SweepableFiles(config, warehouse, stores, problems, spared).candidates(), time.time())
        plan = _once_restored(config, warehouse, plan, problems)
        return delete(config, ledger, stores, with_marker_copies(config, ledger, plan), problems)


def describe_sweep(
    config: Config, problems: list[str], as_of: date | None = None, spared: Iterable[str] = ()
) -> list[Verdict]:
    """Returns the plan of a sweep, today or on the day `as_of`. It is a dry run, on a read-only connection."""
    _refuse_mistakes(config)
    moment = datetime.combine(as_of, datetime.now().time()).timestamp() if as_of else time.time()
    with open_read_only(config) as warehouse, _stores(config) as stores:
        plan = plan_sweep(SweepableFiles(config, warehouse, stores, problems, spared).candidates(), moment)
        return with_marker_copies(config, warehouse.ledger, plan)


def _refuse_mistakes(config: Config) -> None:
    """Raises ConfigError if the config has a mistake, as it is then unknown which files must be spared."""
    if config.mistakes:
        raise ConfigError("\n".join([*config.mistakes, "No sweep runs until the config is mended."]))


def _stores(config: Config) -> contextlib.closing[Stores]:
    return contextlib.closing(Stores(config, config.feeds_and_exports))


def _once_restored(config: Config, warehouse: Warehouse, plan: list[Verdict], problems: list[str]) -> list[Verdict]:
    """Restores the compacted versions of the files to be deleted, and returns the plan.

    An archive copy is kept if the undo table still lacks rows that only that copy has.
    """
    ids = [verdict.file_id for verdict in plan if verdict.deletes and verdict.file_id]
    by_feed: dict[str, list[Delivery]] = {}
    for delivery in warehouse.ledger.by_ids(ids):
        by_feed.setdefault(delivery.feed, []).append(delivery)
    needed = {delivery.id for deliveries in by_feed.values() for delivery in deliveries if delivery.compacted}
    for name in by_feed.keys() & config.feeds.keys():
        try:
            with open_feed(LockedFeed, config, config.feeds[name], warehouse) as locked:
                needed -= compaction.before_deleting(locked, by_feed[name])
        except FileEtlError as error:
            problems.append(str(error))
    why = "the undo table lacks rows that only it has"
    return [verdict.kept(why) if verdict.file_id in needed else verdict for verdict in plan]
