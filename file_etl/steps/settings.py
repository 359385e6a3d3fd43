"""The settings that each load records, and whether today's config may go on from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from file_etl.columns import folded
from file_etl.config import Feed, Table
from file_etl.errors import Refused
from file_etl.steps.work import Work
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import D
from file_etl.warehouse.modes import Fill
from file_etl.warehouse.tables import target_of

Shapes = dict[str, dict[str, Any]]  # by table, in lower case


def record(work: Work, specs: list[Table], shapes: Shapes) -> str:
    tables = [spec.model_dump(exclude_defaults=True) for spec in specs]
    return work.ledger.record({"mode": work.feed.mode, "tables": tables, "shapes": shapes})


def recorded(work: Work, delivery: Delivery) -> tuple[list[Table], Shapes]:
    stored = work.ledger.recorded(delivery.settings or "")
    return [Table.model_validate(spec) for spec in stored["tables"]], stored["shapes"]


def layout(feed: Feed) -> dict[str, object]:
    """What cannot change without a rebuild."""
    keys = {spec.table.lower(): sorted(map(folded, spec.key)) for spec in feed.tables.values()}
    return {"table": sorted(keys), "mode": feed.mode, "key": keys}


def as_recorded(work: Work) -> Work:
    """The same work, on the feed as its tables were filled, if the config has changed since."""
    latest = work.ledger.newest(work.feed.name, ("loaded", "staged"), D.settings.is_not(None))
    if latest is None:
        return work
    mode = work.ledger.recorded(latest.settings or "")["mode"]
    tables = {spec.table: spec for spec in recorded(work, latest)[0]}
    then = work.feed.model_copy(
        update={"mode": mode, "tables": tables, "keep_latest": work.feed.keep_latest if mode == "replace" else None}
    )
    return work if layout(then) == layout(work.feed) else replace(work, feed=then)


def fills(work: Work, *more: Shapes) -> dict[str, Fill]:
    feed = work.feed
    if feed.mode != "merge":
        return {spec.table: Fill(feed.mode) for spec in feed.tables.values()}
    result = {}
    every = [*(stored["shapes"] for stored in work.ledger.settings_in_effect(feed.name)), *more]
    for spec in feed.tables.values():
        shapes = [shapes[spec.table.lower()] for shapes in every if spec.table.lower() in shapes]
        fed = dict.fromkeys(name for shape in shapes for name in (*shape["columns"], *shape["stamps"]))
        result[spec.table] = Fill("merge", shapes[-1]["key"] if shapes else spec.key, list(fed))
    return result


def transform_of(work: Work, spec: Table) -> Callable[[Any], Any] | None:
    if spec.transform and spec.transform not in work.cache:
        from file_etl.reading.transform import load_function

        work.cache[spec.transform] = load_function(
            spec.transform, work.config.transform_file(spec.transform), work.config.root
        )
    return work.cache.get(spec.transform or "")


def check_settings(work: Work, rebuilding: bool = False) -> None:
    """Refuses, before any file is touched, a config that the tables contradict."""
    feed, rebuild = work.feed, f"file-etl reload {work.feed.name} --all"
    then, today = layout(as_recorded(work).feed), layout(feed)
    if changed := [key for key in today if then[key] != today[key] and not rebuilding]:
        raise Refused(
            f"{feed.name}: its {changed[0]} has changed since its files were loaded. Change it back, "
            f"or rebuild: {rebuild}"
        )
    is_first = work.ledger.newest(feed.name, ["loaded"]) is None
    for spec in feed.tables.values():
        transform_of(work, spec)
        target = target_of(work.database, spec.table)
        held = {folded(name): name for name in target.columns}
        for name, column in spec.columns.items():
            actual = name if name in target.columns else held.get(folded(name), name)
            if not target.reads_as(actual, column.declared) and not (rebuilding and target.made):
                remedy = f"rebuild: {rebuild}" if target.made else "alter the column, then reload"
                raise Refused(
                    f"{feed.name}: {name} is declared {column.declared}, "
                    f"but {spec.table} has it as {target.columns[actual].type}. Declare that, or {remedy}"
                )
        if is_first or then != today:
            _check_unclaimed(work, spec)


def _check_unclaimed(work: Work, spec: Table) -> None:
    """Ids from another ledger would be taken for this one's, and a back-out would delete the wrong rows."""
    target = target_of(work.database, spec.table)
    if target.has_lineage:
        file_id = target.table.c._file_id
        allowed = sa.select(D.id).where(
            D.state == "loaded", *([] if work.feed.mode == "append" else [D.feed == work.feed.name])
        )
        if stray := work.database.value(
            sa.select(sa.func.min(file_id)).where(file_id.not_in(allowed), file_id.is_not(None))
        ):
            raise Refused(
                f"{work.feed.name}: {spec.table} holds rows of another feed or ledger (_file_id {stray}). "
                "Back those files out under their feed's name, "
                "or set their _file_id to NULL to keep them as starting rows."
            )
