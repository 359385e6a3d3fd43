"""How a feed's tables were filled, and whether today's config may go on from there."""

from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from file_etl.config.columns import actual_name, folded
from file_etl.config.keys import ownership_conflicts
from file_etl.config.table_keys import Table
from file_etl.engine.context import AnyFeed, FeedContext
from file_etl.engine.guards import former_feeds
from file_etl.engine.statements import FeedStatements
from file_etl.errors import ConfigError, Refused
from file_etl.ledger import joins, where
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.records import Settings, Swaps, TableSettings
from file_etl.ledger.states import IN_EFFECT, State
from file_etl.ledger.tables import KnownTable, TableName
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.modes import mode_of
from file_etl.warehouse.sql.lookups import refuse_undated_lookups


class FillSettings(NamedTuple):
    """The settings that cannot change without a rebuild. Each field is named after its config key."""

    table: frozenset[TableName]
    mode: str
    key: dict[TableName, frozenset[str]]
    per: dict[TableName, frozenset[str]]
    valid: dict[TableName, tuple[str, ...]]
    track: dict[TableName, frozenset[str]]
    soft_delete: dict[TableName, str]

    @classmethod
    def of(cls, mode: str, specs: dict[TableName, Table]) -> "FillSettings":
        return cls(
            frozenset(specs),
            mode,
            {name: frozenset(map(folded, spec.key)) for name, spec in specs.items()},
            {name: frozenset(map(folded, spec.per)) for name, spec in specs.items()},
            {name: tuple(map(folded, spec.valid or ())) for name, spec in specs.items()},
            {name: frozenset(map(folded, spec.track)) for name, spec in specs.items()},
            {name: folded(spec.soft_delete or "") for name, spec in specs.items()},
        )


def fill_settings_of(ledger: Ledger, settings: Settings) -> FillSettings:
    return FillSettings.of(settings.mode, {ledger.tables.get(own.table_id).name: own.spec for own in settings.tables})


def _fill_settings(context: FeedContext) -> FillSettings:
    return FillSettings.of(
        context.feed.mode, {context.warehouse.name(spec.table): spec for spec in context.feed.tables.values()}
    )


def spec_today(ledger: Ledger, recorded: TableSettings) -> Table:
    """Returns the table config that a load recorded, with the table's current name."""
    return recorded.spec.model_copy(update={"table": str(ledger.tables.get(recorded.table_id).name)})


def _latest(context: FeedContext, *groups: tuple[State, ...]) -> Settings | None:
    """Returns the settings of the newest delivery that was read, in the first group of states that has one."""
    for states in groups:
        if latest := context.ledger.newest(context.feed.name, states, where.WAS_READ):
            return context.ledger.settings_of(latest)
    return None


def as_last_loaded(context: AnyFeed) -> AnyFeed:
    """Returns the feed with the mode and tables of its last load, or `context` itself if no `FillSettings` differ."""
    latest = _latest(context, IN_EFFECT, (State.SUPERSEDED,))
    if latest is None or fill_settings_of(context.ledger, latest) == _fill_settings(context):
        return context
    specs = [spec_today(context.ledger, own) for own in latest.tables]
    then = context.feed.model_copy(update={"mode": latest.mode, "tables": {spec.table: spec for spec in specs}})
    if type(mode_of(then)) is not type(context.mode):
        then = then.model_copy(update={"keep_latest": None})
    return replace(context, feed=then)


def renamed_tables(context: FeedContext) -> list[tuple[KnownTable, TableName]]:
    """Returns each table that was renamed, with its new name.

    A table counts as renamed if it is gone, and the config now names another table that has its lineage columns.
    """
    latest = _latest(context, IN_EFFECT, (State.SUPERSEDED, State.BACKED_OUT))
    if latest is None:
        return []
    tables, renamed = context.ledger.tables, []
    today = {context.warehouse.name(spec.table): spec for spec in context.feed.tables.values()}
    new_names = today.keys() - {tables.get(own.table_id).name for own in latest.tables}
    for own in latest.tables:
        known = tables.get(own.table_id)
        if known.name in today or _has_our_rows(context, known.name):
            continue
        candidates = [name for name in new_names if _may_be(context, name, known.name)]
        if len(candidates) > 1:  # each table takes its own part of a file
            candidates = [n for n in candidates if (today[n].member, today[n].read) == (own.spec.member, own.spec.read)]
        if len(candidates) == 1:
            renamed.append((known, candidates[0]))
            new_names.remove(candidates[0])
    return renamed


def _has_our_rows(context: FeedContext, name: TableName) -> bool:
    target = context.warehouse.target(name)
    if not target.has_lineage:
        return False
    ours = target.table.c._file_id.in_(joins.file_ids(where.of_feed(context.feed.name)))
    return bool(context.database.rows(sa.select(target.table.c._file_id).where(ours).limit(1)))


def _may_be(context: FeedContext, name: TableName, former: TableName) -> bool:
    """Returns whether the table `name` may be the table `former`, renamed.

    Without a row of this feed as proof, the table must be unknown to the ledger, and `former` must be gone.
    """
    if _has_our_rows(context, name):
        return True
    target = context.warehouse.target(name)
    return target.has_lineage and target.id is None and not context.warehouse.target(former).exists


def unsettled(context: FeedContext) -> str | None:
    """Returns why the tables differ from the ledger until the next pass (a rename or unfinished rebuild), or None."""
    for known, name in renamed_tables(context):
        return f"{context.feed.name}: the table {known.name} is now {name}, which the next pass takes note of."
    if context.ledger.read_record(Swaps, context.feed.name).tables:
        return f"{context.feed.name}: a rebuild was cut short, which the next pass finishes."
    return None


def lost_tables(context: FeedContext) -> list[FeedTable]:
    """Returns the tables that should hold the rows of loaded files, but were dropped or recreated."""
    if not context.ledger.newest(context.feed.name, [State.LOADED]):
        return []
    return [table for table in context.tables() if not table.target.has_lineage]


def table_is_gone(table: FeedTable) -> str:
    """Returns the message for a table that was loaded and is now missing."""
    return (
        f"{table.feed}: its files were loaded into {table.name}, which is gone. "
        "If the table was renamed, write its new name in the config."
    )


def check_settings(context: FeedContext, rebuilding: bool = False) -> None:
    """Refuses, before any file is touched, a config that the tables contradict."""
    feed, rebuild = context.feed, f"file-etl reload {context.feed.name} --all"
    for owner, problem in ownership_conflicts(context.config.feeds.values(), context.warehouse.name):
        if owner.name == feed.name:
            raise ConfigError(f"{feed.name}: {problem}.")
    then, today = _fill_settings(as_last_loaded(context)), _fill_settings(context)
    changed = [key for key in FillSettings._fields if getattr(then, key) != getattr(today, key)]
    if changed and not rebuilding:
        raise Refused(
            f"{feed.name}: its {changed[0]} has changed since its files were loaded. Change it back, "
            f"or rebuild: {rebuild}"
        )
    if not rebuilding and (lost := lost_tables(context)):
        raise Refused(f"{table_is_gone(lost[0])} To make it again: {rebuild}")
    FeedStatements(context).check()
    is_first = context.ledger.newest(feed.name, [State.LOADED]) is None
    for spec in feed.tables.values():
        table = context.table(spec)
        context.transforms.of(spec)
        refuse_undated_lookups(table)
        if table.name.schema and not table.target.exists:
            context.database.catalog.refuse_missing_schema(table.name.schema, feed.name)
        if not (rebuilding and table.target.made):
            _check_types(table, spec, rebuild)
        if is_first or changed:
            _check_unclaimed(context, table)


def _check_types(table: FeedTable, spec: Table, rebuild: str) -> None:
    target = table.target
    for name, declared in spec.typed_columns.items():
        actual = actual_name(name, target.columns)
        if not target.reads_as(actual, declared):
            remedy = f"rebuild: {rebuild}" if target.made else "alter the column, then reload"
            raise Refused(
                f"{table.feed}: {name} is declared {declared}, "
                f"but {spec.table} has it as {target.columns[actual].type}. Declare that, or {remedy}"
            )


def _check_unclaimed(context: FeedContext, table: FeedTable) -> None:
    """Raises Refused if the table has rows with a `_file_id` of another feed or ledger.

    Such ids would be mistaken for this ledger's, and a back-out would delete the wrong rows.
    """
    if not table.target.has_lineage:
        return
    file_id = table.target.table.c._file_id
    allowed = joins.file_ids(where.in_state(State.LOADED), context.mode.owners())
    query = sa.select(sa.func.min(file_id)).where(file_id.is_not(None))
    stray = context.database.value(query.where(file_id.not_in(allowed)) if context.ledger.feeds() else query)
    if not stray:
        return
    for owner in context.ledger.by_ids([stray]):
        if owner.in_effect and owner.feed not in context.config.feeds:
            raise former_feeds.held_up(context, owner.feed, f"{table.name} was filled")
    raise Refused(
        f"{table.feed}: {table.name} holds rows of another feed or ledger (_file_id {stray}). "
        "Back those files out under their feed's name, or set their _file_id to NULL to keep them as starting rows."
    )
