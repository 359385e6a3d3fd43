"""A feed's assets. They are one step, which says file by file what it did, so one file can be red among green ones."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from file_etl.config.file import load_config
from file_etl.config.keys import Config, Feed
from file_etl.defs import events, partitions
from file_etl.defs.results import Listener, conclude
from file_etl.ledger.delivery import id_in
from file_etl.ledger.records import Step
from file_etl.steps import passes
from file_etl.steps.feeds import LockedFeed, lock_feed
from file_etl.steps.notify import notify
from file_etl.steps.outcome import Result
from file_etl.steps.reload import reprocess
from file_etl.warehouse.databases import database_url

_KINDS = {"postgresql": "postgres", "mssql": "sqlserver"}


def load_job(feed: Feed) -> Any:
    return dg.define_asset_job(
        f"{feed.name}_load",
        dg.AssetSelection.assets(*events.asset_keys(feed).values()).without_checks(),
        description=f"Archives, stages and loads files of {feed.name}. Launched by hand, "
        "it reprocesses them from the archive.",
        executor_def=dg.in_process_executor,
        run_tags={partitions.FEED_TAG: feed.name},
    )


def _specs(config: Config, feed: Feed) -> Iterator[dg.AssetSpec]:
    keys, text = events.asset_keys(feed), dg.MetadataValue.text
    common: dict[str, Any] = {"group_name": feed.name, "skippable": True}
    yield dg.AssetSpec(
        keys["archived"],
        description="Each file as it arrived, kept in the archive with its checksum.",
        kinds={"file"},
        metadata={"files": text(config.relative(feed.files)), "archive": text(config.relative(feed.archive))},
        **common,
    )
    yield dg.AssetSpec(
        keys["staged"],
        deps=[keys["archived"]],
        description="Each file unpacked, and copied to the stage folder."
        if feed.stage
        else "Each file admitted and unpacked.",
        kinds={"file"},
        metadata={"stage": text(config.relative(feed.stage))} if feed.stage else {},
        **common,
    )
    if feed.tables:
        backend = database_url(config).get_backend_name()
        declared = {
            spec.table: {name: column.type for name, column in spec.columns.items()} for spec in feed.tables.values()
        }
        metadata = {"dagster/table_name": text(", ".join(declared)), "mode": text(feed.mode)}
        yield dg.AssetSpec(
            keys["loaded"],
            deps=[keys["staged"]],
            description=f"Each file's rows in the database ({feed.mode}). Under Partitions, "
            "each file shows its first rows and a link to back it out. Why a file is red is under Checks.",
            kinds={_KINDS.get(backend, backend), "table"},
            metadata=metadata | (events.schema(declared) if any(declared.values()) else {}),
            **common,
        )


def feed_assets(config: Config, feed: Feed, listener: Listener | None = None) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=f"{feed.name}_files",
        specs=list(_specs(config, feed)),
        can_subset=True,
        partitions_def=dg.DynamicPartitionsDefinition(name=partitions.name_of(feed)),
        backfill_policy=dg.BackfillPolicy.multi_run(partitions.BATCH),
    )
    def files(context: dg.AssetExecutionContext) -> Iterator[Any]:
        result, red, run = Result(), list[str](), context.run
        ids = [file_id for key in context.partition_keys if (file_id := id_in(key))]
        steps = [step for step, key in events.asset_keys(feed).items() if key in context.selected_asset_keys]
        with result.catching(), lock_feed(load_config(config.path), feed.name, run.run_id) as locked:
            partitions.show_life(context.instance, run, feed)
            # Re-executing a sensor's run is a person's wish to try its files again.
            _bring_about(
                locked, ids, steps[-1], pending_only=partitions.PENDING_TAG in run.tags and not run.parent_run_id
            )
            result.add(locked.outcome, locked.ledger)
            # All rows are committed by now. Dagster's events take far longer than a small file's load.
            red += yield from events.report(locked, context.instance, ids, steps)
            result.notes += notify(locked.ledger, locked.feed)
            partitions.show_life(context.instance, run, feed)
        conclude(context.log, result, listener, red)

    return files


def _bring_about(locked: LockedFeed, ids: list[int], until: Step, pending_only: bool) -> None:
    passes.finish(locked)
    if not pending_only:
        asked = locked.ledger.by_ids(file_id for file_id in ids if file_id not in locked.outcome.touched)
        reprocess(locked, [delivery for delivery in asked if delivery.feed == locked.feed.name], until)
