"""Compares what Dagster shows with the ledger, and mends the difference. Every run, command and tick ends with it.

Nothing else tells Dagster about files or feeds.
"""

import contextlib

import dagster as dg

from file_etl.config.keys import Config, Feed
from file_etl.defs import specs, workarounds
from file_etl.defs.partitions import InRun, Partitions
from file_etl.engine.context import LockedFeed, open_feed_read_only
from file_etl.errors import FileEtlError
from file_etl.files import watch
from file_etl.monitoring import attention
from file_etl.monitoring.attention import Check, Findings
from file_etl.monitoring.notices import notify, unsent

NEEDS_NOBODY = dg.AssetCheckKey(specs.ATTENTION, "no_feed_needs_a_person")
BACKLOG = 1000


def show(
    locked: LockedFeed,
    instance: dg.DagsterInstance,
    run: InRun | None = None,
    scan: watch.FolderScan | None = None,
    *,
    backlog: int = BACKLOG,
    thorough: bool = False,
) -> Findings:
    """Updates a feed's partitions and checks in Dagster, sends the notices that are due, and returns the findings.

    `thorough` compares every partition with the ledger, even if no run has touched any.
    """
    config, feed = locked.config, locked.feed
    if scan is None:
        scan = watch.scan(locked) if feed.enabled and not feed.mistake else watch.FolderScan()
    found = attention.findings(config, feed, locked.ledger, scan, attention.obstacle_to(locked, scan))
    notify(config, feed, locked.ledger, found[attention.HELD_UP])
    if attention.UNSENT in found:
        found[attention.UNSENT] = unsent(config, feed)
    if not feed.mistake:  # or else its assets may not be the ones that it had
        Partitions(locked, instance, run).sync(backlog, thorough)
    _show_findings(config, feed, instance, found)
    return found


def show_outage(config: Config, feed: Feed, instance: dg.DagsterInstance, problem: str) -> Findings:
    """Reports a feed as held up, in place of `show`, when the ledger cannot be read.

    The other checks keep their last results.
    """
    notify(config, feed, None, [problem])
    found = attention.without_ledger(config, feed, problem)
    _show_findings(config, feed, instance, found)
    return found


def show_busy(config: Config, feed: Feed, instance: dg.DagsterInstance) -> None:
    """Reports only the files that have waited too long, in place of `show`, while another process locks the feed."""
    with contextlib.suppress(FileEtlError), open_feed_read_only(config, feed.name) as locked:
        if stuck := attention.stuck_behind_holder(locked, watch.scan(locked)):
            notify(config, feed, None, stuck)
            _show_findings(config, feed, instance, {attention.STUCK: stuck})


def evaluation(feed: Feed, check: Check, problems: list[str]) -> dg.AssetCheckEvaluation:
    metadata = {f"problem {n}": specs.text(problem) for n, problem in enumerate(problems, 1)}
    severity = dg.AssetCheckSeverity.WARN if check.only_warns else dg.AssetCheckSeverity.ERROR
    return dg.AssetCheckEvaluation(specs.last_asset(feed), check.name, not problems, metadata, severity=severity)


def _show_findings(config: Config, feed: Feed, instance: dg.DagsterInstance, found: Findings) -> None:
    wanted = {specs.check_key(feed, check): evaluation(feed, check, problems) for check, problems in found.items()}
    if workarounds.show_checks(instance, wanted) or not instance.has_asset_key(specs.ATTENTION):
        show_attention(config, instance)


def show_attention(config: Config, instance: dg.DagsterInstance) -> str:
    """Gathers all feeds' failing checks on one page, and returns its first line."""
    checks = {specs.check_key(f, check): (f, check) for f in config.feeds.values() for check in attention.checks_of(f)}
    shown = workarounds.evaluations(instance, list(checks)) if checks else {}
    by_feed: dict[str, Findings] = {}
    for key, (feed, check) in checks.items():
        if key in shown and not shown[key].passed:
            by_feed.setdefault(feed.name, {})[check] = [str(value.value) for value in shown[key].metadata.values()]
    headline = attention.headline(len(by_feed), len(config.feeds))
    if config.unreadable:
        headline = f"The config cannot be read. {headline}"
    page = {"(all feeds)": specs.text(headline)}
    if config.unreadable:
        page["(config)"] = specs.text(config.unreadable)
    page |= {name: specs.text(attention.summary(found) or "") for name, found in by_feed.items()}
    latest = instance.get_latest_materialization_event(specs.ATTENTION)
    if not latest or not latest.asset_materialization or dict(latest.asset_materialization.metadata) != page:
        instance.report_runless_asset_event(dg.AssetMaterialization(specs.ATTENTION, metadata=page))
    passed = not by_feed and not config.unreadable
    overall = dg.AssetCheckEvaluation(specs.ATTENTION, NEEDS_NOBODY.name, passed, page)
    workarounds.show_checks(instance, {NEEDS_NOBODY: overall})
    if checks and workarounds.evaluations(instance, list(checks)) != shown:
        return show_attention(config, instance)  # another process wrote meanwhile, so this page is stale
    return headline
