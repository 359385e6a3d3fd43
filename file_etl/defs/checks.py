"""The asset checks, for a person who executes them by hand. Otherwise `show` keeps their answers up to date."""

from collections.abc import Iterator

import dagster as dg

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.config.last_good import running_config
from file_etl.defs import show, specs, workarounds
from file_etl.defs.exports import show_export
from file_etl.engine.context import lock_feed
from file_etl.errors import FileEtlError
from file_etl.exporting.context import lock_export
from file_etl.monitoring.checks import HELD_UP, Findings, checks_of


def subject_checks(config: Config, subject: Feed | Export) -> dg.AssetChecksDefinition:
    checks, asset = checks_of(subject), specs.last_asset(subject)
    check_specs = [dg.AssetCheckSpec(check.name, asset=asset, description=check.description) for check in checks]

    @dg.multi_asset_check(name=f"{specs.partitions_name(subject)}_checks", specs=check_specs, can_subset=True)
    def check_subject(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        try:
            found = _shown(running_config(config.path), subject, context.instance)
        except FileEtlError as error:
            found = {check: [f"It cannot be checked: {error}"] for check in checks} | {HELD_UP: [str(error)]}
        for check in checks:
            if specs.check_key(subject, check) in context.selected_asset_check_keys:
                yield _result(show.evaluation(asset, check, found.get(check, [])))

    return check_subject


def _shown(config: Config, subject: Feed | Export, instance: dg.DagsterInstance) -> Findings:
    if isinstance(subject, Export):
        with lock_export(config, subject.name) as locked_export:
            return show_export(locked_export, instance)
    with lock_feed(config, subject.name) as locked:
        return show.show(locked, instance)


def attention_check(config: Config) -> dg.AssetChecksDefinition:
    """Builds the asset check that lists every feed that needs a person."""

    @dg.asset_check(
        asset=specs.ATTENTION, name=show.NEEDS_NOBODY.name, description="Lists each feed that needs a person."
    )
    def check_all(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        show.show_attention(running_config(config.path), context.instance)
        return _result(workarounds.evaluations(context.instance, [show.NEEDS_NOBODY])[show.NEEDS_NOBODY])

    return check_all


def _result(evaluation: dg.AssetCheckEvaluation) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=evaluation.asset_key,
        check_name=evaluation.check_name,
        passed=evaluation.passed,
        severity=evaluation.severity,
        metadata=evaluation.metadata,
    )
