"""Compares what Dagster shows with the ledger, and mends the difference. Every run, command and tick ends with it.

Nothing else tells Dagster about files or feeds.
"""

import contextlib

import dagster as dg

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.defs import metadata, specs, workarounds
from file_etl.defs.partitions import InRun, Partitions
from file_etl.engine.context import LockedFeed, open_feed_read_only
from file_etl.errors import FileEtlError
from file_etl.files import watch
from file_etl.ledger.delivery import id_in
from file_etl.monitoring import attention, project, report, waiting
from file_etl.monitoring.checks import FAILED, PROJECT, STUCK, Check, Findings, checks_of, name_of
from file_etl.monitoring.notices import notify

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
        scan = watch.scan(locked) if watch.is_looked_at(feed) else watch.FolderScan()
    found = attention.findings(locked, scan, attention.obstacle_to(locked, scan))
    found = notify(config, feed, found, locked.ledger)
    if not feed.mistake:  # or else its assets may not be the ones that it had
        Partitions(locked, instance, run).sync(backlog, thorough)
    show_findings(config, feed, instance, found)
    return found


def show_outage(config: Config, subject: Feed | Export, instance: dg.DagsterInstance, problem: str) -> Findings:
    """Reports a feed or an export as held up, in place of `show`, when the ledger cannot be read.

    The other checks keep their last results.
    """
    found = notify(config, subject, attention.without_ledger(config, subject, problem), None)
    show_findings(config, subject, instance, found)
    return found


def show_busy(config: Config, feed: Feed, instance: dg.DagsterInstance) -> None:
    """Reports only the files that have waited too long, in place of `show`, while another process locks the feed."""
    with contextlib.suppress(FileEtlError), open_feed_read_only(config, feed.name) as locked:
        if stuck := waiting.stuck_behind_holder(locked, watch.scan(locked)):
            show_findings(config, feed, instance, notify(config, feed, {STUCK: stuck}, None))


def evaluation(asset: dg.AssetKey, check: Check, problems: list[str]) -> dg.AssetCheckEvaluation:
    lines = {f"problem {n}": specs.text(problem) for n, problem in enumerate(problems, 1)}
    return dg.AssetCheckEvaluation(asset, check.name, not problems, lines, severity=_severity(check.only_warns))


def _severity(only_warns: bool) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR


def show_findings(config: Config, subject: Feed | Export, instance: dg.DagsterInstance, found: Findings) -> None:
    asset = specs.last_asset(subject)
    wanted = {specs.check_key(subject, check): evaluation(asset, check, lines) for check, lines in found.items()}
    if workarounds.show_checks(instance, wanted) or not instance.has_asset_key(specs.ATTENTION):
        show_attention(config, instance)


def show_attention(config: Config, instance: dg.DagsterInstance) -> None:
    """Makes the project's own checks, and gathers them with all failing checks of feeds and exports on one page."""
    subjects = config.feeds_and_exports
    checks = {specs.check_key(own, check): (name_of(own), check) for own in subjects for check in checks_of(own)}
    shown = workarounds.evaluations(instance, list(checks)) if checks else {}
    found = {PROJECT: project.check_and_notify(config, workarounds.switched_off(instance, specs.sensor_names(config)))}
    found |= {name_of(subject): {} for subject in subjects}
    for key, (name, check) in checks.items():
        if key in shown and not shown[key].passed:
            found[name][check] = [str(value.value) for value in shown[key].metadata.values()]
    findings = report.findings_in(found)
    page = _page(report.headline(config, found), findings)
    latest = instance.get_latest_materialization_event(specs.ATTENTION)
    if not latest or not latest.asset_materialization or dict(latest.asset_materialization.metadata) != page:
        instance.report_runless_asset_event(dg.AssetMaterialization(specs.ATTENTION, metadata=page))
    severity = _severity(bool(findings) and all(finding.check.only_warns for finding in findings))
    overall = dg.AssetCheckEvaluation(specs.ATTENTION, NEEDS_NOBODY.name, not findings, page, severity=severity)
    workarounds.show_checks(instance, {NEEDS_NOBODY: overall})
    if checks and workarounds.evaluations(instance, list(checks)) != shown:
        show_attention(config, instance)  # another process wrote meanwhile, so this page is stale


def _page(headline: str, findings: list[report.Finding]) -> dict[str, dg.MetadataValue]:
    page: dict[str, dg.MetadataValue] = {"(all feeds)": specs.text(headline)}
    for place, finding in enumerate(findings, 1):
        number = str(place).zfill(len(str(len(findings))))
        page[f"{number}. {finding.heading}"] = specs.text(finding.text)
        if finding.check == FAILED and id_in(key := finding.cause.partition(": ")[0]):
            page[f"{number}. {finding.heading}: dismiss"] = metadata.job_link("backout", finding.subjects[0], key)
    return page
