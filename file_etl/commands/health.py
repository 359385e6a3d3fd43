"""Makes all checks without Dagster. It writes nothing, and waits for no lock."""

from dataclasses import dataclass, field

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.engine.context import FeedContext, held_lock, open_feed
from file_etl.exporting.context import OpenExport
from file_etl.files import watch
from file_etl.monitoring import attention, checks, exports, project, waiting
from file_etl.monitoring.checks import Findings, name_of
from file_etl.warehouse.warehouse import Warehouse


@dataclass
class Health:
    report: dict[str, Findings]
    scans: dict[str, watch.FolderScan] = field(default_factory=dict)  # by feed


def subjects_named(config: Config, name: str | None) -> list[Feed | Export]:
    """Returns all feeds and exports, or those that have a name. Raises ConfigError if none has it."""
    return [own for own in config.feeds_and_exports if name in (None, own.name)] or (
        [config.feed(name)] if name else []
    )


def health_of(config: Config, subjects: list[Feed | Export], warehouse: Warehouse) -> Health:
    health = Health({checks.PROJECT: project.findings(config)})
    for subject in subjects:
        if isinstance(subject, Export):
            health.report[name_of(subject)] = exports.findings(OpenExport(config, subject, warehouse.ledger))
        else:
            scan = health.scans[subject.name] = watch.scan_with_own_stores(config, subject, warehouse.ledger)
            health.report[subject.name] = findings_of(config, subject, warehouse, scan)
    return health


def health_without_ledger(config: Config, subjects: list[Feed | Export], problem: str) -> Health:
    of_subjects = {name_of(subject): attention.without_ledger(config, subject, problem) for subject in subjects}
    return Health({checks.PROJECT: project.findings(config)} | of_subjects)


def findings_of(config: Config, feed: Feed, warehouse: Warehouse, scan: watch.FolderScan) -> Findings:
    """Runs a feed's checks. A busy feed's tables are skipped, as reading them could mean waiting for its load."""
    is_busy = held_lock(warehouse.database, feed) is not None
    with open_feed(FeedContext, config, feed, warehouse) as context:
        obstacle = feed.mistake if is_busy else attention.obstacle_to(context, scan)
        found = attention.findings(context, scan, obstacle)
        if is_busy and feed.enabled and (stuck := waiting.stuck_behind_holder(context, scan)):
            found[checks.STUCK] = stuck
        elif feed.enabled and not found[checks.HELD_UP]:
            found[checks.STUCK] += waiting.not_taken(scan)
    return found
