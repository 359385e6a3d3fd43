"""A feed's assets. Materializing a partition reprocesses its file from the archive."""

from collections.abc import Iterator

import dagster as dg

from file_etl.commands import run
from file_etl.commands.reload import reprocess
from file_etl.config.keys import Config, Feed
from file_etl.config.last_good import running_config
from file_etl.defs import specs, workarounds
from file_etl.defs.results import conclude, on_feed, saying_if_stopped
from file_etl.engine.context import LockedFeed
from file_etl.ledger.audit import Cause
from file_etl.ledger.delivery import id_in
from file_etl.ledger.states import State
from file_etl.outcome import Result

_FILES_A_RUN = 1000
_BACKFILL_TAG = "dagster/backfill"  # a run of a backfill may have just one partition


def feed_assets(config: Config, feed: Feed, needs: list[str]) -> dg.AssetsDefinition:
    """Builds a feed's assets as one Dagster step, which reports what it did to each file."""

    @dg.multi_asset(
        name=specs.partitions_name(feed),
        specs=list(specs.asset_specs(config, feed, needs)),
        can_subset=True,
        partitions_def=specs.partitions_of(feed),
        backfill_policy=dg.BackfillPolicy.multi_run(_FILES_A_RUN),
        hooks={workarounds.restore_stacks},
    )
    def files(context: dg.AssetExecutionContext) -> Iterator[dg.AssetMaterialization]:
        result = Result()
        ids = {file_id for key in context.partition_keys if (file_id := id_in(key))}
        steps = [step for step, key in specs.asset_keys(feed).items() if key in context.selected_asset_keys]

        def act(locked: LockedFeed) -> None:
            run.process_files(locked)
            asked = [delivery for delivery in locked.ledger.by_ids(ids) if delivery.feed == feed.name]
            untouched = [delivery for delivery in asked if delivery.id not in locked.outcome.touched]
            reprocess(locked, untouched, steps[-1], overwrites=len(ids) == 1 and _BACKFILL_TAG not in context.run.tags)

        was_shown = False
        with saying_if_stopped(context), result.catching():
            current = running_config(config.path)
            was_shown = on_feed(context, current, feed.name, result, act, planned=ids, cause=Cause("materialize"))
            was_shown = was_shown and not current.feed(feed.name).mistake
        if not was_shown:
            yield from _repeat_materializations(context)
        conclude(context, result, None)

    return files


def _repeat_materializations(context: dg.AssetExecutionContext) -> Iterator[dg.AssetMaterialization]:
    """Yields each good file's last materialization again, or this run's failure would turn its partition red."""
    for asset in context.selected_asset_keys:
        for key in context.partition_keys:
            wanted = dg.AssetRecordsFilter(asset, asset_partitions=[key])
            for record in context.instance.fetch_materializations(wanted, 1).records:
                event = record.asset_materialization
                is_failed = event is not None and event.metadata.get("state") == specs.text(State.FAILED.words)
                if event and (not is_failed or asset.path[-1].endswith("_archived")):
                    yield event


def attention_asset() -> dg.AssetSpec:
    return dg.AssetSpec(
        specs.ATTENTION,
        group_name="file_etl",
        description="All that needs a person, and why. It keeps itself up to date.",
    )
