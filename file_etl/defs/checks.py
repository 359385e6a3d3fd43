"""A feed's asset checks. They are about the feed as a whole, and are reported whenever their answer changes."""

from collections.abc import Iterator
from typing import NamedTuple

import dagster as dg

from file_etl.config.file import load_config
from file_etl.config.keys import Config, Feed
from file_etl.defs import events
from file_etl.errors import FileEtlError, counted
from file_etl.ledger.ledger import D
from file_etl.ledger.states import State
from file_etl.steps import watch
from file_etl.steps.feeds import OpenFeed, open_feed
from file_etl.steps.late import lateness

_LISTED = 20
_DESCRIPTIONS = {
    "not_held_up": "The database and the folders can be used, and the config fits the tables.",
    "no_failed_files": "No file has failed and is still waiting to be reloaded or backed out.",
    "no_bad_rows": "The latest load set no rows aside.",
    "on_time": "A new good file came by the last due time.",
}
Findings = dict[str, list[str]]  # for each check, what is wrong


class _Check(NamedTuple):
    key: dg.AssetCheckKey
    severity: dg.AssetCheckSeverity


def _checks(feed: Feed) -> dict[str, _Check]:
    names = ["not_held_up", "no_failed_files"]
    if feed.tables:
        names.append("no_bad_rows")
    if feed.expect:
        names.append("on_time")
    asset, severity = list(events.asset_keys(feed).values())[-1], dg.AssetCheckSeverity
    return {
        name: _Check(dg.AssetCheckKey(asset, name), severity.WARN if name == "no_bad_rows" else severity.ERROR)
        for name in names
    }


def findings(opened: OpenFeed) -> Findings:
    feed, ledger = opened.feed, opened.ledger
    latest = ledger.select(
        D.feed == feed.name, D.state == State.LOADED, order=[D.found_at.desc(), D.id.desc()], limit=1
    )
    same_pass = [D.feed == feed.name, D.state == State.LOADED, D.found_at == latest[0].found_at] if latest else []
    with_rejects = (
        ledger.select(*same_pass, D.reject_count > 0, order=[D.found_at, D.id], limit=_LISTED) if latest else []
    )
    late = lateness(ledger, feed)
    return {
        "no_failed_files": [
            f"{d.key}: {(d.reason or '').removeprefix(d.name).lstrip(': ')}"
            for d in ledger.last_found(feed.name, State.FAILED, _LISTED)
        ],
        "no_bad_rows": [
            f"{d.key}: {counted(d.reject_count or 0, 'bad row')}, the first on {reject.reason}"
            for d in with_rejects
            for reject in ledger.first_rejects(d.id, 1)
        ],
        "on_time": [late.message] if late else [],
    }


def _metadata(wrong: list[str]) -> dict[str, dg.MetadataValue]:
    return {f"problem {n}": events.text(problem) for n, problem in enumerate(wrong[:_LISTED], 1)}


def report_checks(instance: dg.DagsterInstance, feed: Feed, found: Findings) -> None:
    for name, check in _checks(feed).items():
        if name in found:
            record = instance.get_latest_asset_check_evaluation_record(check.key)
            last = (
                record
                and record.event
                and record.event.dagster_event
                and record.event.dagster_event.event_specific_data
            )
            if not isinstance(last, dg.AssetCheckEvaluation) or dict(last.metadata) != _metadata(found[name]):
                evaluation = dg.AssetCheckEvaluation(
                    check.key.asset_key, name, not found[name], _metadata(found[name]), severity=check.severity
                )
                instance.report_runless_asset_event(evaluation)


def feed_checks(config: Config, feed: Feed) -> dg.AssetChecksDefinition:
    checks = _checks(feed)
    specs = [
        dg.AssetCheckSpec(name, asset=check.key.asset_key, description=_DESCRIPTIONS[name])
        for name, check in checks.items()
    ]

    @dg.multi_asset_check(name=f"{feed.name}_checks", specs=specs, can_subset=True)
    def check_feed(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        try:
            with open_feed(load_config(config.path), feed.name) as opened:
                found = findings(opened) | {"not_held_up": watch.survey(opened).problems}
        except FileEtlError as error:
            found = {name: [str(error)] for name in checks}
        for name, (key, severity) in checks.items():
            if key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=key.asset_key,
                    check_name=name,
                    passed=not found[name],
                    severity=severity,
                    metadata=_metadata(found[name]),
                )

    return check_feed
