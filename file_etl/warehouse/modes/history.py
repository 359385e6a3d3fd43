"""History: the table holds a version for each change of a key, with the period for which it was valid.

The undo table holds what each file said of each key, and `timeline` makes the versions from that. A full file's rows
that say nothing new are left out of it: see `compaction.snapshots`.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from file_etl.config.columns import ColumnType, actual_name
from file_etl.config.values import nearest
from file_etl.db.statements import Change, Condition, or_abort
from file_etl.errors import Refused
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import is_newer
from file_etl.ledger.plan import Plan
from file_etl.ledger.states import State
from file_etl.warehouse import changes
from file_etl.warehouse.compaction.snapshots import SnapshotCompactor
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.flags import flag_types
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Incoming, Selected
from file_etl.warehouse.modes import keyed
from file_etl.warehouse.modes.base import Counts
from file_etl.warehouse.modes.in_place import InPlaceMode
from file_etl.warehouse.modes.timeline import Timeline
from file_etl.warehouse.period import Period, as_datetime
from file_etl.warehouse.queries import columns_of, file_of, insert_from, same_value
from file_etl.warehouse.undo_table import is_placeholder, is_saved_row, is_version_or_deletion


class History(InPlaceMode):
    compactor_type = SnapshotCompactor

    def time_step(self, tables: Sequence[FeedTable]) -> timedelta:
        starts = [table.target.columns.get(Period(table).start) for table in tables]
        steps = [held.type.time_step for held in starts if held and held.type.kind.startswith("timestamp")]
        return max(steps, default=super().time_step(tables))

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        period = Period(table)
        period.check()
        _check_tracked(table, [*columns, *table.target.columns])
        own = dict.fromkeys((period.start, period.end), ColumnType("timestamp")) | flag_types(table)
        return changes.for_table(table.target, columns | own, table.key, _undo_table(table))

    def only_adds_from(self, table: FeedTable, plan: Plan) -> datetime | None:
        """A file that is later than all others only ends the open versions, and starts new ones."""
        period, newest = Period(table), table.warehouse.ledger.newest(table.feed, [State.LOADED])
        if plan.take_out or not (newest and plan.put_in and table.has_columns([period.start])):
            return None
        first = period.time_of(plan.put_in[0])
        return as_datetime(first) if period.time_of(newest) < first else None

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        delivery = incoming.delivery
        timeline = Timeline(table, delivery, keyed.Writers(table, incoming))
        timeline.period.refuse_after_open_end(delivery)
        timeline.period.follow_config()
        with keyed.arriving(table, incoming) as rows:
            sources = _concerned_keys(timeline, incoming, rows)
            if delivery.in_effect:
                sources += timeline.keys_of_file()
            with timeline.locked_keys(sources) as keys:
                timeline.forget_file()
                said = columns_of(rows, rows.c.keys()) | {timeline.start: timeline.now}
                saved = insert_from(table.database, timeline.undo, said, sa.select().where(table.same_key(rows, keys)))
                if table.spec.full:
                    keyed.record_snapshot(table, timeline.undo, delivery.id, {timeline.start: timeline.now})
                    if saved < table.database.count(rows):
                        table.warehouse.ledger.update_all([delivery.id], compacted=True)
                return timeline.rebuild_versions(keys)

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        """Predicts a load's counts. A version that starts counts as inserted, and one that ends as updated."""
        database, target, period = table.database, table.target, Period(table)
        count, rows = database.count, keyed.arriving_read_only(table, incoming)
        if not table.has_columns(table.key):
            return Counts(inserted=count(rows, is_saved_row(rows)))
        held = target.table
        is_valid: Condition = sa.true()
        if table.has_columns([period.start, period.end]):
            now = period.moment_of(incoming.delivery)
            is_valid = period.is_valid_at(held, now)
            later = sa.select(held.c[period.start]).where(held.c[period.start] >= now)
            if target.has_lineage and database.rows(later.limit(1)):
                forecast.caveats.append(f"{table.name} has versions of its time or later, so the counts may be off.")
        uncompared = {*table.key, *table.spelled(list(table.spec.stamp))}
        same = {
            name: database.dialect.exact(rows.c[name]).is_not_distinct_from(database.dialect.exact(held.c[name]))
            if name in target.columns
            else rows.c[name].is_(None)
            for name in incoming.names
            if name not in uncompared
        }
        tracked = [actual_name(name, same) for name in table.spec.track] or same
        pairs, is_real = rows.join(held, table.same_key(held, rows) & is_valid), ~is_placeholder(held)
        goes_on = sa.and_(sa.true(), *(same[name] for name in tracked if name in same)) | ~is_real
        continued = count(pairs, is_saved_row(rows), goes_on)
        updated = count(pairs, is_saved_row(rows) | (is_version_or_deletion(rows) & is_real))
        updated -= count(pairs, is_saved_row(rows), is_real, *same.values())
        if table.spec.full:
            updated += count(held, is_valid, is_real) - count(pairs, is_real)
        return Counts(inserted=count(rows, is_saved_row(rows)) - continued, updated=updated)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        database, rows = table.database, table.target.table
        timeline = Timeline(table, some.delivery, keyed.Writers(table, some))
        period, start, now, matches = timeline.period, timeline.start, timeline.now, table.same_key(rows, some.rows)
        values = {name: value for name, value in some.values.items() if name not in table.key}
        starts_now = matches & (rows.c[start] == now)
        database.execute(or_abort(rows.update()).where(starts_now, some.is_good).values(values))
        is_closed = matches, some.is_good, timeline.starts_before(rows), period.is_valid_at(rows, now)
        database.execute(rows.update().where(*is_closed).values(period.closing(now)))
        later = sa.select(sa.func.min(rows.c[start])).where(matches, rows.c[start] > now).correlate(some.rows)
        new = sa.select().where(some.is_good, ~sa.exists().where(starts_now).correlate(some.rows))
        insert_from(database, rows, some.values | {start: now} | period.ending(later.scalar_subquery()), new)

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """Removes the deliveries, and rebuilds the versions of their keys.

        The newest goes first, so that no version is moved only to be removed next.
        """
        if not table.has_columns(list(flags := flag_types(table))):
            table.warehouse.prepared(table.name, lambda target: changes.for_table(target, flags, table.key))
        table.warehouse.prepared(table.name, lambda target: changes.for_undo_table(target, *_undo_table(table)))
        Period(table).follow_config()
        counts, writers = Counts(), keyed.Writers(table)
        for delivery in reversed(deliveries):
            timeline = Timeline(table, delivery, writers)
            with timeline.locked_keys(timeline.keys_of_file()) as keys:
                timeline.forget_file()
                counts += timeline.rebuild_versions(keys)
        undo = table.undo
        if table.database.value(sa.select(sa.func.max(undo.c._file_id))) is None:
            # Only copies of starting rows are left, which another mode would take for rows that it had displaced.
            table.database.execute(undo.delete())
        return counts

    def deleted_with(self, table: FeedTable, delivery: Delivery, leaving: Sequence[int]) -> Condition:
        return sa.false()  # the timeline finds them

    def count_taking_out_of_all(
        self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool
    ) -> Counts:
        counts = Counts()
        for table in (table for table in tables if table.target.undo is not None):
            compactor, database = SnapshotCompactor(table), table.database
            needed = list(dict.fromkeys(other for other, _ in compactor.needed_to_take_out(deliveries)))
            # Each key is counted once, as the span of its earliest leaving file covers its later ones.
            with table.target.temporary_table("counted", table.key, table.key) as counted:
                for delivery in deliveries:
                    timeline = Timeline(table, delivery, keyed.Writers(table), whole=needed)
                    with (
                        keyed.distinct(table, table.key, timeline.keys_of_file(), timeline.key_facts()) as keys,
                        table.target.temporary_table("remaining", list(table.undo.c), table.key) as remaining,
                    ):
                        database.execute(database.dialect.delete_joined(keys, counted, table.same_key(keys, counted)))
                        insert_from(database, counted, columns_of(keys, table.key), sa.select())
                        _fill_remaining(compactor, remaining, keys, deliveries, needed)
                        counts += timeline.count_without(remaining, keys)
        return counts

    def is_starting_row(self, table: FeedTable) -> Condition:
        rows, undo, start = table.target.table, table.undo, Period(table).start
        return sa.exists().where(table.same_key(undo, rows), keyed.is_starting(undo), same_value(undo, rows, start))

    def clear_inherited_nulls(self, table: FeedTable, column: str, files: Condition) -> None:
        """Also rebuilds the files' versions, as a cleared NULL may have been the only change that made a version."""
        super().clear_inherited_nulls(table, column, files)
        writers = keyed.Writers(table)
        writers.leave_out(column, files)
        for delivery in table.warehouse.ledger.select(files):
            timeline = Timeline(table, delivery, writers)
            with timeline.locked_keys(timeline.keys_of_file()) as keys:
                timeline.rebuild_versions(keys)

    def row_locations(self, table: FeedTable) -> list[sa.FromClause]:
        """Returns the table, and the undo table's rows that made no version and so exist only there."""
        rows, undo = table.target.table, table.target.undo
        if undo is None:
            return [rows]
        has_version = sa.exists().where(table.same_key(rows, undo), file_of(rows) == file_of(undo))
        return [rows, undo.select().where(is_saved_row(undo), ~has_version).subquery()]

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts a delivery's rows for which the table does not have exactly one version valid at their time.

        A row is not counted if a newer file with the same time has its key, or is full.
        """
        if table.target.undo is None:
            return 0
        rows, undo, other = table.target.table, table.undo, table.undo.alias()
        timeline = Timeline(table, delivery, keyed.Writers(table))
        start = timeline.start
        versions = sa.select(sa.func.count()).where(
            table.same_key(rows, undo), timeline.period.is_valid_at(rows, undo.c[start])
        )
        is_rival = sa.exists().where(other.c[start] == undo.c[start], is_newer(other, delivery))
        return table.database.count(
            undo,
            undo.c._file_id == delivery.id,
            is_saved_row(undo),
            versions.correlate(undo).scalar_subquery() != 1,
            ~is_rival.where(table.same_key(other, undo)),
            ~is_rival.where(keyed.is_snapshot(table, other)),
        )

    def wrong_flags(self, table: FeedTable) -> int:
        period, rows = Period(table), table.target.table
        if not (
            period.flag and table.target.has_lineage and table.has_columns([period.flag]) and period.follows_config
        ):
            return 0
        return table.database.count(rows, rows.c._file_id.is_not(None), period.has_wrong_flag(rows))


def _concerned_keys(timeline: Timeline, incoming: Incoming, rows: sa.Table) -> list[keyed.Query]:
    """Returns queries for the keys whose versions a file may change. A full file's repeats are left out."""
    table, spec, delivery = timeline.feed_table, timeline.feed_table.spec, incoming.delivery
    if not spec.full:
        return [keyed.keys_in(table, rows)]
    compactor = SnapshotCompactor(table)
    lacking = timeline.keys_in_force().where(~sa.exists().where(table.same_key(rows, table.target.table)))
    has_read_key = set(table.key).isdisjoint(table.spelled(list(spec.computed_columns)))
    # Where triggers may drop rows, each is counted after the load. The engine compacts the file after that.
    if spec.transform or table.target.has_triggers or not (has_read_key and compactor.has_own_time(delivery)):
        return [keyed.keys_in(table, rows), lacking]
    repeats = compactor.repeats(delivery, rows, incoming.names, table.spelled(list(spec.stamp)))
    news = [keyed.keys_in(table, rows, ~repeats), keyed.keys_in(table, rows, ~is_saved_row(rows))]
    return [*news, lacking, *compactor.keys_to_keep(delivery)]


def _fill_remaining(
    compactor: SnapshotCompactor,
    remaining: sa.Table,
    keys: sa.Table,
    leaving: Sequence[Delivery],
    needed: list[Delivery],
) -> None:
    """Fills a temporary table with what the undo table would say of some keys, after a restore and a back-out."""
    table, undo, database = compactor.table, compactor.undo, compactor.database
    stays = file_of(undo).not_in([delivery.id for delivery in leaving])
    for is_relevant in table.same_key(undo, keys), keyed.is_snapshot(table, undo):
        insert_from(database, remaining, columns_of(undo, undo.c.keys()), sa.select().where(stays, is_relevant))
    for other in needed:
        values, query = compactor.dropped_rows(other)
        insert_from(database, remaining, values, query.join(keys, table.same_key(table.target.table, keys)))
    database.loader.index_temporary(remaining, table.key)


def _undo_table(table: FeedTable) -> changes.UndoTable:
    return changes.UndoTable([*table.key, Period(table).start], has_tombstones=True)


def _check_tracked(table: FeedTable, known: list[str]) -> None:
    for name in table.spec.track:
        if actual_name(name, known) not in known:
            raise Refused(
                f"{table.feed}: track names {name}, which neither the file nor {table.name} has.{nearest(name, known)}"
            )
