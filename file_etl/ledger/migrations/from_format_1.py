"""Format 1 to format 2. Users' tables are not touched, and no delivery's standing changes."""

import itertools
import json
from typing import Any, TypeAlias

import sqlalchemy as sa

from file_etl.config.layout import Shape
from file_etl.config.table_keys import Table
from file_etl.db.connection import Database
from file_etl.db.statements import Change
from file_etl.ledger import records, schema
from file_etl.ledger.delivery import id_in
from file_etl.ledger.states import IN_EFFECT, STANDING, State
from file_etl.ledger.tables import KnownTables, TableName, moves, own_name

Untyped: TypeAlias = Any  # JSON, as format 1 wrote it
D = schema.deliveries.c
_PAGE = 1000


def undo_table_moves(database: Database) -> list[Change]:
    """Returns the changes that move each undo table to its table's schema. Format 1 kept all in the default schema."""
    changes = []
    for spelling in _spellings(database):
        name = TableName.parse(spelling, database.default_schema)
        changes += moves(database, TableName("", own_name("held", spelling)), name.schema)
    return list({change.statement: change for change in changes}.values())


def change_rows(database: Database) -> None:
    marks = _marks(database)
    table_ids = _register_tables(database, marks)
    _convert_settings(database, table_ids)
    _convert_marks(database, marks)
    # Format 1 staged a file before it loaded it. One that was caught between the two keeps its copies, and is loaded.
    is_between = D.state == State.STAGED, D.settings.is_(None)
    database.execute(schema.deliveries.update().where(*is_between).values(state=State.ARCHIVED))
    _convert_details(database, table_ids)
    _infer_resent(database)
    # Dagster was not told of every change of state, so it is told afresh of each file that may have had one.
    once_failed = sa.select(schema.events.c.file_id).where(schema.events.c.state == State.FAILED.value)
    has_changed = D.state.in_([State.SUPERSEDED, State.BACKED_OUT]) | D.id.in_(once_failed)
    database.execute(schema.deliveries.update().where(has_changed).values(reported=False))


def _marks(database: Database) -> dict[str, Untyped]:
    return {row.name: json.loads(row.json) for row in database.rows(schema.feed_records.select())}


def finish_swaps(database: Database) -> None:
    """Puts in place the tables of a rebuild that was killed after its commit. Only MariaDB and MySQL can have any."""
    swapped = [table for name, tables in _marks(database).items() if name.startswith("swap ") for table in tables]
    for name in (real for table in swapped for real in (table, own_name("held", table))):
        schema_name, _, bare = name.rpartition(".")
        prefix = f"{database.dialect.quote(schema_name)}." if schema_name else ""
        present = {
            found.lower(): found for found in sa.inspect(database.connection).get_table_names(schema_name or None)
        }
        new, retired = own_name("new", name), own_name("old", name)
        if new in present:
            current = prefix + database.dialect.quote(present.get(bare.lower(), bare))
            retire = f"{current} TO {prefix}{retired}, " if bare.lower() in present else ""
            database.run(f"RENAME TABLE {retire}{prefix}{new} TO {current}")
        database.run(f"DROP TABLE IF EXISTS {prefix}{retired}")


def _spellings(database: Database) -> list[str]:
    """Returns each name under which a table was loaded. The names that loaded files still use come first."""
    in_use = {key for (key,) in database.rows(sa.select(D.settings).where(D.state == State.LOADED).distinct())}
    rows = sorted(database.rows(schema.settings.select()), key=lambda row: row.digest not in in_use)
    return list(dict.fromkeys(spec["table"] for row in rows for spec in json.loads(row.json)["tables"]))


def _register_tables(database: Database, marks: dict[str, Untyped]) -> dict[str, int]:
    """Registers each table in the ledger, and returns the table's id for each lower-case spelling."""
    tables, ids = KnownTables(database), {}
    made = {
        TableName.parse(name.removeprefix("made "), database.default_schema)
        for name in marks
        if name.startswith("made ")
    }
    for spelling in _spellings(database):
        name = TableName.parse(spelling, database.default_schema)
        known = tables.named(name) or tables.add(name, name in made, own_name("held", spelling))
        ids[spelling.lower()] = known.id
    return ids


def _convert_settings(database: Database, table_ids: dict[str, int]) -> None:
    """Rewrites each row of settings in format 2, under the same key."""
    for row in database.rows(schema.settings.select()):
        old, tables = json.loads(row.json), []
        for keys in old["tables"]:
            spec = Table.model_validate(keys)
            name = spec.table.lower()
            tables.append(
                records.TableSettings(table_id=table_ids[name], spec=spec, shape=_shape(old["shapes"][name], spec))
            )
        text = records.Settings(mode=old["mode"], tables=tables).to_json()
        database.execute(schema.settings.update().where(schema.settings.c.digest == row.digest).values(json=text))


def _shape(old: Untyped, spec: Table) -> Shape:
    shape = Shape(columns=old["columns"], stamps=old["stamps"], headers=old["headers"], ignored=old["ignored"])
    if spec.transform:  # whose columns have no headers either
        return shape
    absent = [name for name in shape.columns if name not in shape.headers]
    return shape.changed(inherited=[name for name in absent if not spec.declares(name)])


def _convert_marks(database: Database, marks: dict[str, Untyped]) -> None:
    table = schema.feed_records
    for row in database.rows(table.select()):
        old, is_this = marks[row.name], table.c.digest == row.digest
        record: records.FeedRecord
        match row.name.partition(" ")[0]:
            case "sightings":
                record = records.Sightings(first_seen=old)
            case "staging":
                record = records.Staging(file_id=old["id"], hidden=old["parts"], committed=old["publish"])
            case "late":
                record = records.LateNotice(due=old)
            case _:  # which tables file_etl made, swaps, and what Dagster was told: none is needed any more
                database.execute(table.delete().where(is_this))
                continue
        database.execute(table.update().where(is_this).values(json=record.to_json()))


def _convert_details(database: Database, table_ids: dict[str, int]) -> None:
    update, last_id = schema.deliveries.update().where(D.id == sa.bindparam("which")), 0
    page = (
        sa.select(D.id, D.identity, D.run_id, D.state, D.loaded_at, D.swept_at, D.details_json)
        .order_by(D.id)
        .limit(_PAGE)
    )
    while rows := database.rows(page.where(D.id > last_id)):
        database.execute(
            update, [{"which": row.id, "details_json": _details(row, table_ids).to_json()} for row in rows]
        )
        last_id = rows[-1].id


def _details(row: Any, table_ids: dict[str, int]) -> records.Details:
    old = json.loads(row.details_json)
    marker = failure = None
    if "marker" in old:
        marker = records.Marker(source=old["marker"][0], signature=old["marker"][1])
    if "failed_at" in old:
        failure = records.Failure(step=old["failed_at"], bad_rows=old.get("bad_rows", []))
    reports = [
        records.TableReport(
            table_id=table_ids[name.lower()],
            table=name,
            rows=table["rows"],
            rejected=table["rejected"],
            layouts=None,
            types=table["columns"],
            preview=[] if row.swept_at else table["preview"],
            notes=table["notes"],
        )
        for name, table in old.get("tables", {}).items()
    ]
    return records.Details(
        tag=row.identity[:8],
        found_by=old.get("found_by") or row.run_id or "",
        owner=old.get("owner"),
        exact_source=old.get("source"),
        stamped_path=old.get("path"),
        marker=marker,
        staged=old.get("staged", {}),
        skipped_members=old.get("skipped", []),
        tables=reports,
        failure=failure,
        effect="plain" if row.state in IN_EFFECT or (row.state in STANDING and row.loaded_at) else "none",
    )


def _infer_resent(database: Database) -> None:
    """Infers each delivery's `resent` rule, which format 1 did not keep.

    A file that superseded one of the same name was a correction. Any other file that stands beside one of the same name
    was a further export.
    """
    appending = {
        row.digest for row in database.rows(schema.settings.select()) if json.loads(row.json)["mode"] == "append"
    }
    query = sa.select(D.id, D.feed, D.identity, D.state, D.settings).order_by(D.identity)
    rows = database.rows(query)
    feeds = {row.feed for row in rows if row.settings in appending and row.state in (State.LOADED, State.BACKED_OUT)}
    feeds -= {row.feed for row in rows if row.settings not in appending and row.state is State.LOADED}
    displacers = _displacers(database)
    for _, group in itertools.groupby((row for row in rows if row.feed in feeds), lambda row: row.identity):
        same_name = {row.id: row for row in group}
        standing = [file_id for file_id, row in same_name.items() if row.state in STANDING]
        rules = dict.fromkeys(standing, "append") if len(standing) > 1 else {}
        for older in same_name.values():
            for newer in displacers.get(older.id, set()) & same_name.keys():
                if not (older.state is State.LOADED and newer in standing):  # then they have stood side by side since
                    rules[newer] = "replace"
        for file_id, rule in rules.items():
            database.execute(schema.deliveries.update().where(D.id == file_id).values(resent=rule))


def _displacers(database: Database) -> dict[int, set[int]]:
    """Maps each delivery's id to the ids of the deliveries that have ever superseded it."""
    events, found = schema.events.c, dict[int, set[int]]()
    for file_id, reason in database.rows(sa.select(events.file_id, events.reason).where(events.state == "superseded")):
        if newer := id_in((reason or "").removesuffix(" is newer.")):
            found.setdefault(file_id, set()).add(newer)
    return found
