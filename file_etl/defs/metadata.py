"""What Dagster shows of each file. Users' text goes only into text and table metadata, which is never Markdown."""

from collections.abc import Sequence
from urllib.parse import quote

import dagster as dg
import sqlalchemy as sa
import yaml

from file_etl.defs.column_lineage import sources_of
from file_etl.defs.columns import column_schema, described, qualified
from file_etl.defs.specs import asset_keys, text
from file_etl.engine.context import LockedFeed
from file_etl.errors import FileEtlError, counted, listed, printable
from file_etl.ledger.audit import HEADINGS
from file_etl.ledger.delivery import Delivery, local_time
from file_etl.ledger.records import Step, TableReport
from file_etl.ledger.states import STANDING, State
from file_etl.warehouse import compare

Metadata = dict[str, dg.MetadataValue | dg.TableSchema | dg.TableColumnLineage | int]
COUNTED_ROWS = 100_000
_LISTED_COPIES = 50
_LISTED_EVENTS = 20
_HISTORY = ("state", "why", "when", "who", "command", "rows")


def table(names: Sequence[str], rows: Sequence[Sequence[str | int | None]]) -> dg.TableMetadataValue:
    records = [dg.TableRecord(dict(zip(names, row, strict=False))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def form_link(job: str, **options: str | bool) -> str:
    """Returns the URL of a job's launch form in the UI, with the options filled in."""
    form = yaml.safe_dump({"ops": {job: {"config": options}}}, sort_keys=False, allow_unicode=True, width=1000)
    return f"/guess/file_etl_{job}/playground/setup?config={quote(form, safe='')}"


def job_link(job: str, feed: str, key: str) -> dg.MetadataValue:
    """Returns a link to the form that backs a file out or reloads it."""
    url = form_link(job, feed=feed, file=key, reason="", dry_run=False, force=False)
    return dg.MetadataValue.md(f"[file_etl_{job}]({url})")


def of_file(locked: LockedFeed, delivery: Delivery, step: Step, failed_reload: str | None) -> Metadata:
    """Returns the metadata of a delivery's partition in the asset for `step`."""
    facts = {"reprocessing failed": failed_reload, "state": delivery.state.words, "reason": delivery.reason}
    facts |= {"file name": delivery.name, "source": delivery.source, "archive": _archive(locked, delivery)}
    if step == "archived":
        facts["checksum"] = f"sha256:{delivery.sha256}"
        facts["found"] = f"{local_time(delivery.found_at):%Y-%m-%d %H:%M:%S %Z}"
        facts["listed files"] = listed([file.listed_as or "" for file in delivery.sources[1:]], _LISTED_COPIES)
        facts["marker"] = None if delivery.swept_at else delivery.marker_copy
    if step == "staged":
        facts["staged copies"] = _staged_copies(delivery)
        facts["skipped members"] = ", ".join(delivery.details.skipped_members)
    metadata: Metadata = {label: text(printable(value)) for label, value in facts.items() if value}
    if step == "archived":
        metadata["bytes"] = delivery.size
    if delivery.state is State.FAILED:
        metadata["dismiss"] = job_link("backout", delivery.feed, delivery.key)
    if step == list(asset_keys(locked.feed))[-1]:
        metadata |= _links(delivery)
        metadata["history"] = _history(locked, delivery)
    if step == "loaded":
        metadata |= _of_load(locked, delivery)
    return metadata


def _archive(locked: LockedFeed, delivery: Delivery) -> str | None:
    """Returns the path of the archive copy, or when and why the copy was deleted."""
    if not delivery.swept_at:
        return delivery.archive
    why = [event.reason for event in locked.ledger.history(delivery) if event.state == "swept"]
    return f"Deleted on {local_time(delivery.swept_at):%Y-%m-%d}, as {why[-1] if why else 'it was swept'}."


def _history(locked: LockedFeed, delivery: Delivery) -> dg.TableMetadataValue:
    """Returns a file's last events. The pane is narrow, so the reason comes first."""
    events = [dict(zip(HEADINGS, own.cells, strict=True)) for own in locked.ledger.history(delivery)[-_LISTED_EVENTS:]]
    return table(_HISTORY, [[event[name] for name in _HISTORY] for event in events])


def _staged_copies(delivery: Delivery) -> str:
    paths = list(delivery.details.staged)
    if len(paths) > _LISTED_COPIES:
        paths[_LISTED_COPIES:] = [f"and {len(paths) - _LISTED_COPIES:,} more. For all: {delivery.command('status')}"]
    return "\n".join(paths)


def _links(delivery: Delivery) -> Metadata:
    """Returns a link that backs the file out, or one that brings it back, as its state allows."""
    if delivery.state in STANDING:
        return {"back out": job_link("backout", delivery.feed, delivery.key)}
    if delivery.state is State.BACKED_OUT and not delivery.swept_at:
        return {"bring back": job_link("reload", delivery.feed, delivery.key)}
    return {}


def _of_load(locked: LockedFeed, delivery: Delivery) -> Metadata:
    """Returns the metadata of a delivery's load: its counts, columns, first rows and first rejects."""
    reports = delivery.details.tables
    if delivery.state is not State.LOADED or not reports:
        return {"dagster/partition_row_count": 0}
    rejected = delivery.reject_count or 0
    metadata: Metadata = {"rows": delivery.row_count or 0, "rejects": rejected}
    metadata |= {label: count for label, count in delivery.counts.items() if label != "rejected"}
    metadata["dagster/partition_row_count"] = delivery.row_count or 0
    if settings := locked.ledger.settings_of(delivery):
        pairs = zip(reports, settings.tables, strict=True)
        tables = {report.table: described(own.spec, report.types, own.shape.headers) for report, own in pairs}
        metadata["dagster/column_schema"] = column_schema(tables)
    for report in reports:
        metadata |= _of_table(report, f" of {report.table}" if len(reports) > 1 else "")
    if rejected:
        first = locked.ledger.rejects.first(delivery.id)
        metadata["first rejects"] = table(
            ["line", "column", "reason"], [[r.line, r.column_name, r.reason] for r in first]
        )
        if rejected > len(first):
            metadata["more rejects"] = text(f"{rejected - len(first):,} more. For all: {delivery.command('rejects')}")
    return metadata


def _of_table(report: TableReport, which: str) -> Metadata:
    """Returns one table's first rows, added columns and notes as metadata. `which` is appended to each label."""
    metadata: Metadata = {}
    if report.preview:
        shown = len(report.preview[0])
        metadata[f"first rows{which}"] = table(list(report.types)[:shown], report.preview)
        if shown < len(report.types):
            left_out = counted(len(report.types) - shown, "more column")
            metadata[f"more columns{which}"] = text(f"The first rows have {left_out}, which are in {report.table}.")
    if report.added_columns:
        metadata[f"added columns{which}"] = text(", ".join(report.added_columns))
    if report.notes:
        metadata[f"notes{which}"] = text("\n".join(report.notes))
    return metadata


def of_tables(locked: LockedFeed, delivery: Delivery) -> Metadata:
    """Returns the tables' row counts and column lineage, which the asset's Overview takes from its latest event."""
    metadata: Metadata = {}
    try:
        sizes = _sizes(locked)
    except (FileEtlError, sa.exc.DBAPIError):  # which the check not_held_up tells of
        locked.database.connection.rollback()
        sizes = {}
    for name, size in sizes.items():
        if size > COUNTED_ROWS:
            metadata[f"rows in {name}"] = text(f"more than {COUNTED_ROWS:,}")
        else:
            metadata["dagster/row_count" if len(sizes) == 1 else f"rows in {name}"] = size
    settings, reports = locked.ledger.settings_of(delivery), delivery.details.tables
    if delivery.in_effect and settings:
        sources = {
            qualified(column, report.table, len(reports) > 1): own_sources
            for report, own in zip(reports, settings.tables, strict=True)
            for column, own_sources in sources_of(locked, own).items()
            if own_sources and column in report.types
        }
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(sources)
    return metadata


def _sizes(locked: LockedFeed) -> dict[str, int]:
    """Counts each table's rows, stopping just past `COUNTED_ROWS`. A full count could cost more than a small load."""
    targets = [table.target for table in locked.tables()]
    return {str(target.name): compare.size_up_to(target, COUNTED_ROWS + 1) for target in targets if target.exists}
