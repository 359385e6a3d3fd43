"""The asset checks, for a person who executes them by hand. Otherwise `show` keeps their answers up to date."""

from collections.abc import Iterator

import dagster as dg

from file_etl.config.keys import Config, Feed
from file_etl.config.last_good import running_config
from file_etl.defs import show, specs, workarounds
from file_etl.engine.context import lock_feed
from file_etl.errors import FileEtlError
from file_etl.monitoring import attention


def feed_checks(config: Config, feed: Feed) -> dg.AssetChecksDefinition:
    checks = attention.checks_of(feed)
    check_specs = [dg.AssetCheckSpec(c.name, asset=specs.last_asset(feed), description=c.description) for c in checks]

    @dg.multi_asset_check(name=f"{feed.name}_checks", specs=check_specs, can_subset=True)
    def check_feed(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        try:
            with lock_feed(running_config(config.path), feed.name) as locked:
                found = show.show(locked, context.instance)
        except FileEtlError as error:
            found = {check: [f"It cannot be checked: {error}"] for check in checks} | {attention.HELD_UP: [str(error)]}
        for check in checks:
            if specs.check_key(feed, check) in context.selected_asset_check_keys:
                yield _result(show.evaluation(feed, check, found.get(check, [])))

    return check_feed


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
