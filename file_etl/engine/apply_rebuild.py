"""Applies the plan of a rebuild, in one transaction: empties the tables, changes their types, and fills them again."""

import contextlib
from dataclasses import replace

from file_etl.engine.apply import Applier
from file_etl.engine.context import LockedFeed
from file_etl.engine.rebuild import RebuildPlan
from file_etl.engine.stale.watch import ReferenceWatch
from file_etl.ledger.states import State
from file_etl.ledger.tables import TableName
from file_etl.warehouse import preserved_columns, retyping
from file_etl.warehouse.feed_table import FeedTable, Saved
from file_etl.warehouse.identities import Identities
from file_etl.warehouse.modes.base import Counts


class RebuildApplier(Applier):
    def __init__(self, old_feed: LockedFeed, new_feed: LockedFeed, plan: RebuildPlan) -> None:
        super().__init__(new_feed, plan.safety, reads_superseded=False)
        self.old_feed = old_feed
        self.plan = plan
        self._saved: dict[TableName, Saved] = {}

    def rebuild(self) -> None:
        plan, database = self.plan, self.locked.database
        old = self.old_feed.tables(self.safety) if plan.empties_tables else []
        tables = {table.name: table for table in (*old, *self.tables)}
        # Where DDL commits by itself, a table is emptied and retyped beforehand, in a copy that nobody else sees.
        shadowed = [] if database.transactional_ddl else list(plan.retypes)
        shadow_tables = retyping.ShadowTables(self.locked.warehouse, self.locked.feed.name)

        def empty_shadows() -> Counts:
            plan.refuse_to_overwrite()
            return self._empty([table for table in old if table.name in shadowed])

        def work() -> None:
            if not shadowed:
                plan.refuse_to_overwrite()
            with contextlib.ExitStack() as stack:
                for table in (table for table in old if table.target.has_lineage):
                    stack.enter_context(Identities(table).reserving())
                refill()

        def refill() -> None:
            self.recorder.counts += self._empty([table for table in old if table.name not in shadowed]) + shadow_counts
            for name in plan.retypes.keys() - set(shadowed):
                retyping.retype(tables[name], plan.retypes[name])
            if plan.keeps_mode:
                self.recorder.forget_readings([own for own in plan.standing if own.state is State.SUPERSEDED])
            else:
                self.recorder.reopen(plan.standing)
            for step in plan.steps():
                self._apply_steps(step)
            for name, saved in self._saved.items():
                preserved_columns.restore(tables[name], saved, self.mode.is_starting_row(tables[name]))
            if shadowed:
                shadow_tables.commit_to_swapping()

        with shadow_tables.copying(shadowed):
            shadow_counts = database.atomically(empty_shadows) if shadowed else Counts()
            for name in shadowed:
                with database.schema_change():
                    retyping.retype(tables[name], plan.retypes[name])
            self._atomically(work, ReferenceWatch(self.locked, list(tables.values()), self.safety, None))

    def _empty(self, tables: list[FeedTable]) -> Counts:
        """Takes all loaded files' rows out, if the plan empties the tables. Only the starting rows remain."""
        if not self.plan.empties_tables:
            return Counts()
        tables = [self._preserving(table) for table in tables if table.target.has_lineage]
        counts = Applier(self.old_feed)._take_out(tables, self.plan.loaded)
        for table in tables:
            counts += self.old_feed.mode.restore_starting_rows(table)
            if table.target.undo is not None:  # what is left are versions of rows that someone deleted
                table.database.execute(table.target.undo.delete())
        return counts

    def _preserving(self, table: FeedTable) -> FeedTable:
        """Returns the table, set to save deleted rows' values that no file wrote, if today's mode can restore them."""
        future = next((other for other in self.tables if other.name == table.name), None)
        saved = self.mode.start_preserving(table, future, self.plan.retypes.get(table.name, {})) if future else None
        if saved:
            self._saved[table.name] = saved
        return replace(table, saves_to=saved)
