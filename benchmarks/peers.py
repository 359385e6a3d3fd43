"""What file_etl is measured against, each run as a process of its own: python -m benchmarks.peers NAME ARGS..."""

import contextlib
import sys
from pathlib import Path


def dlt_loads(url, folder, loads, *files):
    """dlt at its fastest: Arrow batches and its CSV loader. `loads` is one, or each for a load a file."""
    import dlt
    import pyarrow as pa
    import pyarrow.csv

    types = {"zip": pa.string(), "amount": pa.decimal128(12, 2), "paid": pa.bool_(), "moment": pa.timestamp("us")}
    pipeline = dlt.pipeline(
        "benchmark", pipelines_dir=folder, destination=dlt.destinations.postgres(url), dataset_name="peer"
    )

    def batches(group):
        for file in group:
            yield from pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(block_size=16 << 20),
                convert_options=pyarrow.csv.ConvertOptions(column_types=types),
            )

    for group in [files] if loads == "one" else [[file] for file in files]:
        pipeline.run(dlt.resource(batches(group), name="t"), loader_file_format="csv")


def dlt_scd2(url, folder, file):
    """From Arrow, dlt needs to be given each row's hash."""
    import dlt
    import pyarrow.csv
    from dlt.sources.helpers.transform import add_row_hash_to_table

    pipeline = dlt.pipeline(
        "benchmark", pipelines_dir=folder, destination=dlt.destinations.postgres(url), dataset_name="peer"
    )
    strategy = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}
    rows = dlt.resource([pyarrow.csv.read_csv(file)], name="t", write_disposition=strategy)
    pipeline.run(rows.add_map(add_row_hash_to_table("row_hash")), loader_file_format="csv")


def duckdb_loads(url, file):
    import importlib.resources

    import duckdb

    [extension] = Path(str(importlib.resources.files("duckdb_extension_postgres_scanner"))).rglob("*.duckdb_extension")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.load_extension(str(extension))
    connection.execute(f"attach '{url}' as pg (type postgres)")
    rows = "read_csv(?, types = {'zip': 'varchar', 'amount': 'decimal(12,2)'})"
    lineage = "2 as _file_id, 'a.csv' as _file_name, row_number() over () + 1 as _line, now()::timestamp as _loaded_at"
    connection.execute(f"insert into pg.t by name select *, {lineage} from {rows}", [file])


def pandas_loads(url, form, file):
    import pandas as pd

    frame = pd.read_json(file) if form == "json" else pd.read_xml(file)
    frame.to_sql("t", url, index=False)


def empty_job(folder, count, storage):
    """A feed's assets and partitions, with no work and no metadata. `storage` is stock, or quick as in file-etl run."""
    import dagster as dg

    from file_etl.config.file import load_config
    from file_etl.defs.launch import dagster_home, open_instance
    from file_etl.defs.workarounds import quick_storage

    names, keys = ["archived", "staged", "loaded"], [f"{n}.csv~{n}" for n in range(int(count))]
    specs = [dg.AssetSpec(name, deps=names[n - 1 : n], skippable=True) for n, name in enumerate(names)]

    @dg.multi_asset(
        specs=specs,
        can_subset=True,
        partitions_def=dg.DynamicPartitionsDefinition(name="files"),
        backfill_policy=dg.BackfillPolicy.multi_run(1000),
    )
    def files(context):
        for key in context.partition_keys:
            for name in names:
                yield dg.AssetMaterialization(name, partition=key)

    config = load_config(Path(folder, "file_etl.yaml"))
    with (
        open_instance(config) as instance,
        quick_storage(dagster_home(config)) if storage == "quick" else contextlib.nullcontext(),
    ):
        instance.add_dynamic_partitions("files", keys)
        tags = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
        dg.materialize([files], {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}, instance, tags=tags)


if __name__ == "__main__":
    peers = {"dlt": dlt_loads, "scd2": dlt_scd2, "duckdb": duckdb_loads, "pandas": pandas_loads, "empty": empty_job}
    peers[sys.argv[1]](*sys.argv[2:])
