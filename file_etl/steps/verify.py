"""Checks the archive against its checksums, and each table against its standing files."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from file_etl.errors import BadFile, counted
from file_etl.steps import load, settings, stage
from file_etl.steps.archive import archive_fault
from file_etl.steps.process import recover
from file_etl.steps.work import Work, progress
from file_etl.warehouse import compare
from file_etl.warehouse.delivery import Delivery, partition_key
from file_etl.warehouse.ledger import D, chunks
from file_etl.warehouse.modes import Fill
from file_etl.warehouse.tables import target_of


@dataclass
class Report:
    checked: int = 0
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # loaded, but swept from the archive


def verify(work: Work) -> Report:
    recover(work)
    work, report = settings.as_recorded(work), Report()
    fills = {name.lower(): fill for name, fill in settings.fills(work).items()}
    with work.database.transaction():
        counts = {name: compare.rows_by_file(target_of(work.database, name)) for name in fills}
    ids = work.database.rows(sa.select(D.id).where(D.feed == work.feed.name, D.archived_at.is_not(None)).order_by(D.id))
    for delivery in (d for chunk in chunks(file_id for (file_id,) in ids) for d in work.ledger.by_ids(chunk)):
        progress.info("%s: verifying %s", work.feed.name, delivery.name)
        if delivery.swept_at:
            report.unchecked += [delivery.key] if delivery.state == "loaded" else []
        elif fault := archive_fault(work, delivery):
            report.differences.append(fault)
        else:
            report.checked += 1
            if delivery.state == "loaded":
                report.differences += _differences(work, delivery, fills)
    for name, by_file in counts.items():
        report.differences += _strays(work, name, by_file)
    work.outcome.problems += report.differences
    work.outcome.notes.append(
        f"{work.feed.name}: {counted(report.checked, 'file')} checked, "
        f"{counted(len(report.differences), 'difference')}."
    )
    if report.unchecked:
        work.outcome.notes.append(
            f"{work.feed.name}: not checked, being swept from the archive: {', '.join(report.unchecked)}"
        )
    return report


def _differences(work: Work, delivery: Delivery, fills: dict[str, Fill]) -> list[str]:
    found = []
    specs, shapes = settings.recorded(work, delivery)
    try:
        with stage.members_of(work, delivery) as members:
            for spec in specs:
                target, fill = target_of(work.database, spec.table), fills[spec.table.lower()]
                with load.rows_of(work, delivery, members, spec, shapes[spec.table.lower()], replay=True) as rows:
                    if not target.has_lineage or rows.columns.keys() - target.columns.keys():
                        found.append(
                            f"{delivery.key}: the table {spec.table}, or a column that the file filled, is gone."
                        )
                        continue
                    with work.database.transaction():
                        count, line = compare.differing_lines(target, fill, delivery, list(rows.columns), rows)
                if count:
                    found.append(
                        f"{delivery.key}: {spec.table} differs on {counted(count, 'line')}, first on line {line}."
                    )
                if hidden := compare.hidden_versions(target, fill, delivery):
                    found.append(
                        f"{delivery.key}: {spec.table} lacks {counted(hidden, 'row')} that no newer row stands in for."
                    )
    except BadFile as error:
        found.append(f"{delivery.key} no longer reads as it did: {error}")
    return found


def _strays(work: Work, table: str, by_file: dict[int | None, int]) -> list[str]:
    query = sa.select(D.id, D.name, D.state)
    known = {
        row.id: row for ids in chunks(filter(None, by_file)) for row in work.database.rows(query.where(D.id.in_(ids)))
    }
    found = []
    for file_id, count in by_file.items():
        rows = f"{table} holds {counted(count, 'row')}"
        if file_id is None:
            found += [f"{rows} beside those of its current file."] if work.feed.mode == "replace" and known else []
        elif file_id not in known:
            found.append(f"{rows} with _file_id {file_id}, which the ledger does not know.")
        elif (row := known[file_id]).state != "loaded":
            found.append(f"{partition_key(row.name, file_id)} is {row.state.replace('_', ' ')}, but {rows} of it.")
    return found
