"""Decides whether a loaded file's lookup is outdated, by reading the file and looking its rows up again."""

from file_etl.config.table_keys import Table
from file_etl.engine.context import FeedContext, open_feed
from file_etl.engine.loading.parts import members_of, open_rows, recorded_parts, unloaded_by
from file_etl.engine.loading.table_validator import kept_batches, numbered
from file_etl.errors import FileEtlError
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.stale import Staleness
from file_etl.outcome import progress
from file_etl.warehouse.dependents import Dependent
from file_etl.warehouse.sql import user_sql
from file_etl.warehouse.sql.screening import FileColumns, Screen


def recheck(context: FeedContext, dependent: Dependent, delivery: Delivery) -> Staleness | None:
    """Returns the state of one lookup of a file, or None if it is not stale. `context` may be any feed's."""
    feed = context.config.feeds.get(delivery.feed)
    if feed is None or feed.mistake or delivery.swept_at:
        return Staleness.UNCHECKED
    progress.info("%s: checking the lookups of %s", delivery.feed, delivery.name)
    database = context.database
    try:
        with (
            open_feed(FeedContext, context.config, feed, context.warehouse) as facts,
            database.transaction(),
            user_sql.as_sql_error(database, delivery.key),
        ):
            return Staleness.OUTDATED if _is_outdated(facts, dependent, delivery) else None
    except FileEtlError:
        return Staleness.UNCHECKED


def _is_outdated(facts: FeedContext, dependent: Dependent, delivery: Delivery) -> bool:
    [part] = (own for own in recorded_parts(facts, delivery) if facts.table(own.spec).name == dependent.facts.name)
    table = facts.table(_for_recheck(part.spec, dependent.facts.spec))
    with members_of(facts, delivery) as members, open_rows(facts, delivery, members, part) as rows:
        replaced = [name for name in rows.binding.unstored if name in rows.binding.computed]
        screen = Screen(table, FileColumns(rows.columns, replaced, lambda name: None, rows.is_lenient))
        with screen.judging(numbered(kept_batches(rows, unloaded_by(facts, delivery, part) or b"")), False, None):
            is_outdated = dependent.differs_from(screen.rows, delivery, _stored_results(dependent, part.spec))
    return is_outdated


def _stored_results(dependent: Dependent, spec: Table) -> list[str]:
    """Returns the lookup's column or, if that is not loaded, the loaded columns that SQL computes from it."""
    names = [dependent.written_name]
    for name, column in spec.computed_columns.items() if not dependent.is_stored(dependent.name) else ():
        if column.sql and column.inputs(names):
            names.append(name)
    return [name for name in dependent.facts.spelled(names) if dependent.is_stored(name)]


def _for_recheck(recorded: Table, today: Table) -> Table:
    """Returns a file's settings with today's lookups. Every computed column is kept, and no row is left out."""
    columns = dict(recorded.columns)
    for name, column in recorded.computed_columns.items():
        own = today.columns[name] if column.lookup and name in today.columns and today.columns[name].lookup else column
        columns[name] = own.model_copy(update={"load": True, "infer": False})
    return recorded.model_copy(update={"columns": columns, "order_by": None, "repeated_keys": "fail"})
