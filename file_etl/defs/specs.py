"""How a feed appears in Dagster: its assets, its partitions and its checks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config, Feed
from file_etl.config.locations import server_of
from file_etl.db import database_url
from file_etl.defs.columns import column_schema, declared_columns
from file_etl.ledger.delivery import digest
from file_etl.ledger.records import Step
from file_etl.monitoring.checks import Check

FEED_TAG, EXPORT_TAG = "file_etl/feed", "file_etl/export"
BURST_JOB, BURST_TAG = "file_etl_burst", "file_etl/burst"
EXPORTS_SENSOR = "file_etl_exports_sensor"
LOCATION = "file_etl"  # the code location of `up`
ATTENTION = dg.AssetKey("file_etl_attention")
_KINDS = {"postgresql": "postgres", "mssql": "sqlserver"}

text = dg.MetadataValue.text


def asset_keys(feed: Feed) -> dict[Step, dg.AssetKey]:
    steps: list[Step] = ["archived", "staged", "loaded"] if feed.tables else ["archived", "staged"]
    return {step: dg.AssetKey(f"{feed.name}_{step}") for step in steps}


def last_asset(subject: Feed | Export) -> dg.AssetKey:
    """Returns the asset that has a feed's or an export's checks."""
    if isinstance(subject, Export):
        return dg.AssetKey(f"{subject.name}_exported")
    return list(asset_keys(subject).values())[-1]


def check_key(subject: Feed | Export, check: Check) -> dg.AssetCheckKey:
    return dg.AssetCheckKey(last_asset(subject), check.name)


def partitions_name(subject: Feed | Export) -> str:
    """Returns the name of the partitions definition, which is also that of the one step for the subject's assets."""
    return f"{subject.name}_{'exports' if isinstance(subject, Export) else 'files'}"


def partitions_of(subject: Feed | Export) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=partitions_name(subject))


def sensor_name(server: str) -> str:
    """Returns the name of the sensor for a server's folders, or for this machine's."""
    place = re.sub(r"\W+", "_", server, flags=re.ASCII)
    return f"file_etl_{place}_{digest(server)[:4]}_sensor" if server else "file_etl_sensor"


def skip_reason(lines: list[str], otherwise: str) -> dg.SkipReason:
    """Numbers several reasons, as the UI puts them all in one paragraph."""
    numbered = [f"({number}) {line}" for number, line in enumerate(lines, 1)] if len(lines) > 1 else lines
    return dg.SkipReason("\n".join(numbered) or otherwise)


def servers_of(config: Config) -> list[str]:
    return list(dict.fromkeys(["", *(server_of(feed.folder) for feed in config.feeds.values())]))


def sensor_names(config: Config) -> list[str]:
    return [*map(sensor_name, servers_of(config)), *([EXPORTS_SENSOR] if config.exports else [])]


def load_job_name(feed: Feed) -> str:
    """Returns the name of the job that reprocesses a feed's files. `file_etl_load` is that of the sensors' job."""
    return f"{feed.name}_load" + "_files" * (feed.name == "file_etl")


def load_job(feed: Feed) -> Any:
    return dg.define_asset_job(
        load_job_name(feed),
        dg.AssetSelection.assets(*asset_keys(feed).values()).without_checks(),
        description=f"Reprocesses files of {feed.name} from the archive.",
        executor_def=dg.in_process_executor,
        run_tags={FEED_TAG: feed.name},
    )


def asset_specs(config: Config, feed: Feed, needs: Sequence[str]) -> Iterator[dg.AssetSpec]:
    keys = asset_keys(feed)
    # Dagster would otherwise look for a file's own key among the other feed's partitions, and refuse a backfill.
    first = [dg.AssetDep(last_asset(config.feeds[name]), partition_mapping=dg.AllPartitionMapping()) for name in needs]
    yield dg.AssetSpec(
        keys["archived"],
        description="Each file as it arrived, kept in the archive with its checksum.",
        kinds={"file"},
        metadata={"files": text(config.relative(feed.files)), "archive": text(config.relative(feed.archive))},
        group_name=feed.name,
        skippable=True,
    )
    yield dg.AssetSpec(
        keys["staged"],
        deps=[keys["archived"]] if feed.tables else [keys["archived"], *first],
        description="Each file unpacked, and copied to the stage folder." if feed.stage else "Each file unpacked.",
        kinds={"file"},
        metadata={"stage": text(config.relative(feed.stage))} if feed.stage else {},
        group_name=feed.name,
        skippable=True,
    )
    if not feed.tables:
        return
    backend = database_url(config).get_backend_name()
    declared = {spec.table: declared_columns(spec) for spec in feed.tables.values()}
    metadata: dict[str, object] = {"dagster/table_name": text(", ".join(declared)), "mode": text(feed.mode)}
    if any(declared.values()):
        metadata["dagster/column_schema"] = column_schema(declared)
    yield dg.AssetSpec(
        keys["loaded"],
        deps=[keys["staged"], *first],
        description=f"Each file's rows in the database ({feed.mode}). Under Partitions, search for `~` and a row's "
        "`_file_id`, such as `~17`, to see that file, and a link to back it out.",
        kinds={_KINDS.get(backend, backend), "table"},
        metadata=metadata,
        group_name=feed.name,
        skippable=True,
    )
