"""An export's asset, with a partition for each file that it wrote, and bringing that up to date from the ledger."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

import dagster as dg

from file_etl.config.export_keys import Export
from file_etl.config.keys import Config
from file_etl.config.last_good import running_config
from file_etl.db import connect
from file_etl.db.statements import chunks
from file_etl.defs import metadata, specs, workarounds
from file_etl.defs.show import show_findings
from file_etl.engine.context import open_read_only
from file_etl.errors import FileEtlError, printable
from file_etl.exporting.context import LockedExport
from file_etl.exporting.query import feeds_of
from file_etl.ledger.delivery import id_in, local_time
from file_etl.ledger.exports import ExportedFile, ExportState
from file_etl.ledger.records import Compared
from file_etl.monitoring.checks import Findings, name_of
from file_etl.monitoring.exports import check_and_notify

_AT_A_TIME = 200


def export_asset(config: Config, export: Export) -> dg.AssetsDefinition:
    names = feeds_of(config, export, None)
    with contextlib.suppress(FileEtlError), connect(config, wait=False, read_only=True) as database:
        names = feeds_of(config, export, database)
    feeds = [specs.last_asset(config.feeds[name]) for name in names]
    facts = {} if export.mistake else {"to": config.relative(export.to), "query": export.query}
    spec = dg.AssetSpec(
        specs.last_asset(export),
        deps=[dg.AssetDep(asset, partition_mapping=dg.AllPartitionMapping()) for asset in feeds],
        description="Each file that was sent. Materializing one sends nothing. To write a new one, "
        f"[launch file_etl_export]({metadata.form_link('export', export=export.name)}).",
        kinds={"file"},
        metadata={label: specs.text(value) for label, value in facts.items()},
        group_name=export.name,
        skippable=True,
    )

    @dg.multi_asset(
        name=specs.partitions_name(export),
        specs=[spec],
        partitions_def=specs.partitions_of(export),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def exported(context: dg.AssetExecutionContext) -> Iterator[dg.AssetMaterialization]:
        context.log.info("Nothing is sent again. To write a new file, launch the job file_etl_export.")
        with open_read_only(running_config(config.path)) as warehouse:
            files = [warehouse.ledger.exports.get(id_in(key) or 0) for key in context.partition_keys]
        yield from (_materialization(export, file) for file in files)

    return exported


def show_export(locked: LockedExport, instance: dg.DagsterInstance) -> Findings:
    """Updates an export's partitions and checks in Dagster, sends its due notices, and returns the findings."""
    found = check_and_notify(locked)
    _show_files(locked, instance)
    show_findings(locked.config, locked.export, instance, found)
    return found


def _show_files(locked: LockedExport, instance: dg.DagsterInstance) -> None:
    export, ledger = locked.export, locked.ledger
    asset, partitions = specs.last_asset(export), specs.partitions_name(export)
    storage = Compared(fingerprint=workarounds.storage_id(instance))
    has_written = bool(ledger.exports.latest(export.name, ExportState.WRITTEN))
    is_wiped = has_written and instance.get_latest_materialization_event(asset) is None
    if ledger.read_record(Compared, name_of(export)) != storage or is_wiped:
        ledger.exports.mark_not_shown(export.name)
        ledger.write_record(storage, name_of(export))
    files = ledger.exports.not_shown(export.name, _AT_A_TIME)
    for chunk in chunks(file.key for file in files):
        instance.add_dynamic_partitions(partitions, chunk)
    for file in files:
        instance.report_runless_asset_event(_materialization(export, file))
        ledger.exports.update(file, reported=True)
    if files and files[-1].id != (newest := ledger.exports.latest(export.name, ExportState.WRITTEN)[0]).id:
        instance.add_dynamic_partitions(partitions, [newest.key])
        instance.report_runless_asset_event(_materialization(export, newest))  # the Overview shows the last event


def _materialization(export: Export, file: ExportedFile) -> dg.AssetMaterialization:
    facts = {
        "file": file.path,
        "archive": f"Deleted on {_local(file.swept_at)}." if file.swept_at else file.archive,
        "checksum": f"sha256:{file.sha256}",
        "rows as of": _local(file.started_at),
        "sent": _local(file.written_at or file.started_at),
        "by": file.os_user,
    }
    shown: metadata.Metadata = {label: specs.text(printable(value)) for label, value in facts.items() if value}
    shown |= {"rows": file.row_count or 0, "dagster/partition_row_count": file.row_count or 0, "bytes": file.size or 0}
    shown["dagster/column_schema"] = dg.TableSchema([dg.TableColumn(*column) for column in file.details.columns])
    return dg.AssetMaterialization(specs.last_asset(export), partition=file.key, metadata=shown)


def _local(moment: datetime) -> str:
    return f"{local_time(moment):%Y-%m-%d %H:%M:%S %Z}"
