"""What Dagster is told about each file. Users' text goes only into text and table metadata, which is never Markdown."""

import json
from collections.abc import Generator, Sequence
from typing import Any
from urllib.parse import quote

import dagster as dg
import sqlalchemy as sa

from file_etl.config.keys import Feed
from file_etl.defs import partitions
from file_etl.errors import printable
from file_etl.ledger.delivery import Delivery, local_time
from file_etl.ledger.ledger import D
from file_etl.ledger.records import Step
from file_etl.ledger.states import PENDING, State
from file_etl.steps.feeds import LockedFeed

text = dg.MetadataValue.text


def asset_keys(feed: Feed) -> dict[Step, dg.AssetKey]:
    steps: list[Step] = ["archived", "staged", "loaded"] if feed.tables else ["archived", "staged"]
    return {step: dg.AssetKey(f"{feed.name}_{step}") for step in steps}


def table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dg.TableMetadataValue:
    records = [dg.TableRecord(dict(zip(names, row, strict=False))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _qualified(tables: dict[str, Any], name: str, column: str) -> str:
    return f"{name}.{column}" if len(tables) > 1 else column


def schema(tables: dict[str, dict[str, str]]) -> dict[str, Any]:
    columns = [
        dg.TableColumn(_qualified(tables, name, column), kind)
        for name, own in tables.items()
        for column, kind in own.items()
    ]
    return {"dagster/column_schema": dg.TableSchema(columns)}


def report(
    locked: LockedFeed, instance: dg.DagsterInstance, ids: Sequence[int] = (), steps: Sequence[Step] = ()
) -> Generator[Any, None, list[str]]:
    """Yields the events for a run's own partitions, and for any other file that it changed. Returns why any are red.

    A partition is red when a failed run planned it and did not materialize it. So a duplicate, or a superseded or
    backed-out file, is materialized too, with its state in the metadata.
    """
    feed, keys, outcome, own = locked.feed, asset_keys(locked.feed), locked.outcome, set(ids)
    others = outcome.touched.keys() - own
    registered = set(instance.get_dynamic_partitions(partitions.name_of(feed))) if others else set()
    deliveries = [
        d for d in locked.ledger.by_ids(own | others) if d.feed == feed.name and d.state is not State.WITHDRAWN
    ]
    deliveries = [d for d in deliveries if d.id in own or (d.key in registered and d.state is not State.FAILED)]
    # The file in effect goes last, as an asset's page shows its latest event.
    deliveries.sort(key=lambda delivery: delivery.in_effect)
    last_step = list(keys)[-1]
    red, shown = [], []
    for delivery in deliveries:
        reached = _reached(delivery, list(keys), failed_now=delivery.id in outcome.failures)
        is_first = not delivery.reported and outcome.touched.get(delivery.id) in (*PENDING, State.FAILED)
        wanted = steps if delivery.id in own else list(keys) if is_first else [last_step]
        for step in wanted:
            metadata = _metadata(locked, delivery, step, is_latest=delivery is deliveries[-1])
            if step in reached:
                yield dg.AssetMaterialization(keys[step], partition=delivery.key, metadata=metadata)
            elif delivery.id in own:
                why = (
                    outcome.failures.get(delivery.id)
                    or delivery.reason
                    or f"{delivery.name} is still {delivery.state}."
                )
                red.append(why)
                yield dg.AssetObservation(
                    keys[step], partition=delivery.key, metadata={**metadata, "reason": text(why)}
                )
        if delivery.state not in PENDING and last_step in wanted and not delivery.swept_at:
            shown.append(delivery.id)
    locked.ledger.update_all(shown, reported=True)
    return red


def _reached(delivery: Delivery, steps: list[Step], failed_now: bool) -> list[Step]:
    if delivery.state is State.FAILED:
        failure = delivery.details.failure
        return steps[:2] if failure and failure.step == "loaded" else steps[:1]
    if delivery.state in PENDING:
        return steps[: PENDING.index(delivery.state)]
    return [] if failed_now else steps


def _metadata(locked: LockedFeed, delivery: Delivery, step: str, is_latest: bool) -> dict[str, Any]:
    details = delivery.details
    facts = {
        "state": delivery.state.words,
        "reason": delivery.reason,
        "source": delivery.source,
        "archive": delivery.archive,
    }
    if step == "archived":
        facts |= {
            "checksum": delivery.sha256 and f"sha256:{delivery.sha256}",
            "found": f"{local_time(delivery.found_at):%Y-%m-%d %H:%M:%S %Z}",
        }
    if step == "staged":
        facts |= {
            "staged copies": "\n".join(list(details.staged)[:50]),
            "skipped members": ", ".join(details.skipped_members),
        }
    metadata: dict[str, Any] = {label: text(printable(value)) for label, value in facts.items() if value}
    if step == "archived":
        metadata["bytes"] = delivery.size
    if details.failure and details.failure.bad_rows:
        metadata["first bad rows"] = table(["reason"], [[reason] for reason in details.failure.bad_rows])
    if step == locked.mode.applied and delivery.state not in (State.BACKED_OUT, State.DUPLICATE):
        form = json.dumps(
            {"ops": {"backout": {"config": {"feed": delivery.feed, "file": delivery.key}}}}, separators=(", ", ": ")
        )
        metadata["back out"] = dg.MetadataValue.md(
            f"[file_etl_backout](/guess/file_etl_backout/playground/setup?config={quote(form, safe='')})"
        )
    if step == "loaded":
        metadata |= _load_metadata(locked, delivery, is_latest)
    return metadata


def _load_metadata(locked: LockedFeed, delivery: Delivery, is_latest: bool) -> dict[str, Any]:
    tables = {report.table: report for report in delivery.details.tables}
    is_loaded = delivery.state is State.LOADED
    metadata: dict[str, Any] = {"dagster/partition_row_count": delivery.row_count if is_loaded else 0}
    if is_latest and not locked.mode.has_key:  # there only a scan of the table could tell
        total = locked.database.value(
            sa.select(sa.func.sum(D.row_count)).where(D.feed == delivery.feed, D.state == State.LOADED)
        )
        metadata["dagster/row_count"] = int(total or 0)
    if not tables or not is_loaded:
        return metadata
    metadata |= {"rows": delivery.row_count, "rejects": delivery.reject_count}
    metadata |= schema({name: facts.types for name, facts in tables.items()})
    for name, facts in tables.items():
        label = f" of {name}" if len(tables) > 1 else ""
        if facts.preview:
            metadata[f"first rows{label}"] = table(list(facts.types)[: len(facts.preview[0])], facts.preview)
        if facts.notes:
            metadata[f"notes{label}"] = text("\n".join(facts.notes))
        if facts.added_columns:
            metadata[f"added columns{label}"] = text(", ".join(facts.added_columns))
    if delivery.reject_count:
        rejects = [
            [reject.line, reject.column_name, reject.reason] for reject in locked.ledger.first_rejects(delivery.id)
        ]
        metadata["first rejects"] = table(["line", "column", "reason"], rejects)
    if is_latest and (settings := locked.ledger.settings_of(delivery)):
        shapes = {own.table_id: own.shape for own in settings.tables}
        staged = asset_keys(locked.feed)["staged"]
        sources = {
            _qualified(tables, name, column): [dg.TableColumnDep(staged, printable(header))]
            for name, facts in tables.items()
            for column, header in shapes[facts.table_id].headers.items()
            if header and column in facts.types
        }
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(sources)
    return metadata
