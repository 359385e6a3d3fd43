"""What Dagster is told about each file. Users' text goes only into text and table metadata, which is never Markdown."""

import json
from collections.abc import Generator, Sequence
from typing import Any
from urllib.parse import quote

import dagster as dg
import sqlalchemy as sa

from file_etl.config import Feed
from file_etl.defs import partitions
from file_etl.errors import printable
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import WITHDRAWN, Delivery
from file_etl.warehouse.ledger import D

text = dg.MetadataValue.text


def asset_keys(feed: Feed) -> dict[str, dg.AssetKey]:
    return {
        step: dg.AssetKey(f"{feed.name}_{step}") for step in ("archived", "staged", "loaded")[: 3 if feed.tables else 2]
    }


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
    work: Work, instance: dg.DagsterInstance, ids: Sequence[int] = (), steps: Sequence[str] = ()
) -> Generator[Any, None, list[str]]:
    """Yields the events for a run's own partitions, and for any other file that it changed. Returns why any are red.

    A partition is red when a failed run planned it and did not materialize it. So a duplicate, or a superseded or
    backed-out file, is materialized too, with its state in the metadata.
    """
    feed, keys, outcome, own = work.feed, asset_keys(work.feed), work.outcome, set(ids)
    others = outcome.touched.keys() - own
    registered = set(instance.get_dynamic_partitions(partitions.name_of(feed))) if others else set()
    deliveries = [d for d in work.ledger.by_ids(own | others) if d.feed == feed.name and d.state != WITHDRAWN]
    deliveries = [d for d in deliveries if d.id in own or (d.key in registered and d.state != "failed")]
    # The file in effect goes last, as an asset's page shows its latest event.
    deliveries.sort(key=lambda delivery: delivery.state == feed.applied)
    red, shown = [], []
    for delivery in deliveries:
        reached = _reached(delivery, feed, list(keys), failed_now=delivery.id in outcome.failures)
        is_first = not delivery.shown and outcome.touched.get(delivery.id) in (*feed.pending, "failed")
        wanted = steps if delivery.id in own else list(keys) if is_first else [feed.applied]
        for step in wanted:
            metadata = _metadata(work, delivery, step, is_latest=delivery is deliveries[-1])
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
        if delivery.state not in feed.pending and feed.applied in wanted and not delivery.swept_at:
            shown.append(delivery.id)
    work.ledger.update_all(shown, shown=True)
    return red


def _reached(delivery: Delivery, feed: Feed, steps: list[str], failed_now: bool) -> list[str]:
    if delivery.state == "failed":
        return steps[: 2 if delivery.more.get("failed_at") == "loaded" else 1]
    if delivery.state in feed.pending:
        return steps[: feed.pending.index(delivery.state)]
    return [] if failed_now else steps


def _metadata(work: Work, delivery: Delivery, step: str, is_latest: bool) -> dict[str, Any]:
    more = delivery.more
    facts = {
        "state": delivery.state.replace("_", " "),
        "reason": delivery.reason,
        "source": delivery.source,
        "archive": delivery.archive,
    }
    if step == "archived":
        facts |= {
            "checksum": delivery.sha256 and f"sha256:{delivery.sha256}",
            "found": f"{delivery.facts.now:%Y-%m-%d %H:%M:%S %Z}",
        }
    if step == "staged":
        facts |= {
            "staged copies": "\n".join(list(more.get("staged", ()))[:50]),
            "skipped members": ", ".join(more.get("skipped", ())),
        }
    metadata: dict[str, Any] = {label: text(printable(value)) for label, value in facts.items() if value}
    if step == "archived":
        metadata["bytes"] = delivery.size
    if more.get("bad_rows"):
        metadata["first bad rows"] = table(["reason"], [[reason] for reason in more["bad_rows"]])
    if step == work.feed.applied and delivery.state not in ("backed_out", "duplicate"):
        form = json.dumps(
            {"ops": {"backout": {"config": {"feed": delivery.feed, "file": delivery.key}}}}, separators=(", ", ": ")
        )
        metadata["back out"] = dg.MetadataValue.md(
            f"[file_etl_backout](/guess/file_etl_backout/playground/setup?config={quote(form, safe='')})"
        )
    if step == "loaded":
        metadata |= _load_metadata(work, delivery, is_latest)
    return metadata


def _load_metadata(work: Work, delivery: Delivery, is_latest: bool) -> dict[str, Any]:
    tables, is_loaded = delivery.more.get("tables", {}), delivery.state == "loaded"
    metadata: dict[str, Any] = {"dagster/partition_row_count": delivery.row_count if is_loaded else 0}
    if is_latest and work.feed.mode != "merge":  # there only a scan of the table could tell
        total = work.database.value(
            sa.select(sa.func.sum(D.row_count)).where(D.feed == delivery.feed, D.state == "loaded")
        )
        metadata["dagster/row_count"] = int(total or 0)
    if not tables or not is_loaded:
        return metadata
    metadata |= {"rows": delivery.row_count, "rejects": delivery.reject_count}
    metadata |= schema({name: facts["columns"] for name, facts in tables.items()})
    for name, facts in tables.items():
        label = f" of {name}" if len(tables) > 1 else ""
        if facts["preview"]:
            metadata[f"first rows{label}"] = table(list(facts["columns"])[: len(facts["preview"][0])], facts["preview"])
        if facts["notes"]:
            metadata[f"notes{label}"] = text("\n".join(facts["notes"]))
    if delivery.reject_count:
        rejects = [
            [reject.line, reject.column_name, reject.reason] for reject in work.ledger.first_rejects(delivery.id)
        ]
        metadata["first rejects"] = table(["line", "column", "reason"], rejects)
    if is_latest and delivery.settings:
        shapes, staged = work.ledger.recorded(delivery.settings)["shapes"], asset_keys(work.feed)["staged"]
        sources = {
            _qualified(tables, name, column): [dg.TableColumnDep(staged, printable(header))]
            for name, facts in tables.items()
            for column, header in shapes[name.lower()]["headers"].items()
            if header and column in facts["columns"]
        }
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(sources)
    return metadata
