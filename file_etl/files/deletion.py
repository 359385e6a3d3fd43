"""Carries out a plan that deletes files, and records each deletion."""

from collections.abc import Iterable
from dataclasses import replace

from file_etl.config.keys import Config
from file_etl.db.statements import chunks
from file_etl.errors import explained, printable
from file_etl.ledger import deletions
from file_etl.ledger.deletions import Intent
from file_etl.ledger.ledger import Ledger
from file_etl.outcome import Verdict, progress
from file_etl.storage.store import Entry
from file_etl.storage.stores import Stores


def with_marker_copies(config: Config, ledger: Ledger, plan: list[Verdict]) -> list[Verdict]:
    """Returns the plan, with the deletion of each marker's copy inserted just before that of its archive copy."""
    doomed = ledger.by_ids(verdict.file_id for verdict in plan if verdict.deletes and verdict.file_id)
    places = {verdict.file_id: verdict.path for verdict in plan}
    found = [replace(delivery, archive=places[delivery.id]) for delivery in doomed]
    markers = {delivery.id: config.locate(delivery.marker_copy) for delivery in found if delivery.marker_copy}
    if not markers:
        return plan
    whole, paths = [], set(markers.values())
    for verdict in plan:
        if verdict.file_id in markers:
            whole.append(Verdict(markers[verdict.file_id], "delete", verdict.reason))
        if verdict.path not in paths:
            whole.append(verdict)
    return whole


def delete(
    config: Config, ledger: Ledger, stores: Stores, plan: list[Verdict], problems: list[str], feed: str = ""
) -> list[Verdict]:
    """Deletes the files that the plan says to delete, and returns the verdicts as they turned out.

    The intent to delete is committed first, so a kill loses no record.
    """
    kept: dict[str, str] = {}

    def keep(verdict: Verdict, error: OSError) -> None:
        kept[verdict.path] = f"could not be deleted: {explained(error)}"
        problems.append(kept[verdict.path])

    for chunk in chunks(verdict for verdict in plan if verdict.deletes):
        entries: dict[Verdict, Entry | None] = {}
        for verdict in chunk:
            try:
                entry = stores.at(verdict.path).entry(verdict.path)
            except OSError as error:
                keep(verdict, error)
                continue
            if verdict.signature and (entry is None or entry.signature != verdict.signature):
                kept[verdict.path] = "it changed during the sweep"
            else:
                entries[verdict] = entry
        _record_intents(config, ledger, {v: entry.size if entry else 0 for v, entry in entries.items()}, feed)
        for verdict, entry in entries.items():
            progress.info("deleting %s", verdict.path)
            try:
                if entry:
                    stores.at(verdict.path).remove_unchanged(entry)
            except OSError as error:
                keep(verdict, error)
        settle_deletions(config, ledger, stores, [feed])
    return [verdict.kept(kept[verdict.path]) if verdict.path in kept else verdict for verdict in plan]


def _record_intents(config: Config, ledger: Ledger, sizes: dict[Verdict, int], feed: str) -> None:
    intents = [Intent(printable(config.relative(v.path)), size, v.reason, v.file_id) for v, size in sizes.items()]
    deletions.add_intents(ledger, intents, feed)


def settle_deletions(config: Config, ledger: Ledger, stores: Stores, feeds: Iterable[str]) -> None:
    """Records each intended deletion whose file is gone, and drops the others. The caller holds these feeds' locks."""
    for chunk in chunks(deletions.open_intents(ledger, feeds).items()):
        gone = {key: intent for key, intent in chunk if _is_gone(stores, config.locate(intent.path))}
        deletions.close_intents(ledger, gone, [key for key, _ in chunk if key not in gone])


def _is_gone(stores: Stores, location: str) -> bool:
    try:
        return stores.at(location).entry(location) is None
    except OSError:
        return False
