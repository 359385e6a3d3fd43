"""Reads all of a feed's standing files again, in one transaction.

If its table, mode, key or a column's type has changed, all its rows are taken out first: that is a rebuild.
"""

from dataclasses import replace

from file_etl.config.columns import actual_name
from file_etl.errors import BadFile, NeedsForce, Refused, counted, listed
from file_etl.ledger.concerned import plan_for
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact, Plan, plan
from file_etl.ledger.states import STANDING, State
from file_etl.ledger.tables import TableName
from file_etl.steps import foresee, hand_work, passed_over, settings
from file_etl.steps.admit import admit, reading_again
from file_etl.steps.feeds import LockedFeed
from file_etl.steps.reconcile import FileFailed, Reconciler
from file_etl.warehouse import carrying, retyping
from file_etl.warehouse.feed_table import Care, FeedTable, Saved
from file_etl.warehouse.modes.base import Counts


def read_all_again(filled: LockedFeed, today: LockedFeed, force: bool) -> None:
    """`filled` is the feed as its tables were filled."""
    job = _Rereading(filled, today, force)
    is_rebuild = filled is not today or bool(job.retypes or settings.lost_tables(filled))
    if today.database.only_looks:
        job.foresee(is_rebuild)
    elif not is_rebuild:
        job.in_place()
    else:
        job.rebuild()
    if job.unchecked:
        today.outcome.notes.append(hand_work.about_unchecked(job.unchecked))


def _retypes(locked: LockedFeed) -> dict[TableName, retyping.NewTypes]:
    """The declared types that differ from those of the tables that file_etl made."""
    retypes: dict[TableName, retyping.NewTypes] = {}
    for spec in locked.feed.tables.values():
        table = locked.table(spec)
        target = table.target
        if not target.made:
            continue
        for declared, kind in spec.typed_columns.items():
            name = actual_name(declared, target.columns)
            held = target.columns.get(name)
            if held and held.type != target.stored_as(kind, name in table.indexed):
                retypes.setdefault(table.name, {})[name] = kind
    return retypes


class _Rereading:
    def __init__(self, filled: LockedFeed, today: LockedFeed, force: bool) -> None:
        self.filled = filled
        self.today = today
        self.ledger = today.ledger
        self.force = force
        self.care = Care.unless(force, spares_hand_work=True)
        self.reconciler = Reconciler(today, self.care, reads_superseded=False)
        self.retypes = _retypes(today)
        self.standing = self.ledger.in_states(today.feed.name, STANDING)
        self.loaded = [delivery for delivery in self.standing if delivery.state is State.LOADED]
        self.unchecked: list[Delivery] = []
        self.saved: dict[TableName, Saved] = {}

    def in_place(self) -> None:
        """A merged row keeps its identity, and a file that was swept keeps its rows."""
        kept = [delivery for delivery in self.loaded if not delivery.swept_at]

        def work() -> None:
            self._refuse_to_overwrite(kept)
            self._read_again(kept)

        self.reconciler.atomically(work)
        if swept := [delivery.key for delivery in self.loaded if delivery.swept_at]:
            self.today.outcome.notes.append(f"Left as they are, being swept from the archive: {listed(swept, 20)}")

    def rebuild(self) -> None:
        self._check_rebuild()
        database = self.today.database
        tables = {table.name: table for table in (*self.filled.tables(self.care), *self.today.tables(self.care))}
        old = self.filled.tables(self.care)
        # Where DDL commits by itself, a table is emptied and retyped beforehand, in a copy that nobody else sees.
        copied = [] if database.transactional_ddl else list(self.retypes)
        stand_ins = retyping.StandIns(self.today.catalog, self.today.feed.name)

        def work() -> None:
            if not copied:
                self._refuse_to_overwrite(self.loaded)
            self.reconciler.recorder.counts += self._empty([table for table in old if table.name not in copied])
            self.reconciler.recorder.counts += of_copies
            for name in self.retypes.keys() - set(copied):
                retyping.retype(tables[name], self.retypes[name])
            self._refill()
            for name, saved in self.saved.items():
                carrying.restore(self.today.mode, tables[name], saved)
            if copied:
                stand_ins.commit_to_swapping()

        def empty_copies() -> Counts:
            self._refuse_to_overwrite(self.loaded)
            return self._empty([table for table in old if table.name in copied])

        with stand_ins.copying(copied):
            of_copies = database.atomically(empty_copies) if copied else Counts()
            for name in copied:
                with database.schema_change():
                    retyping.retype(tables[name], self.retypes[name])
            self.reconciler.atomically(work)

    def foresee(self, is_rebuild: bool) -> None:
        today, notes = self.today, self.today.outcome.notes
        kept = [delivery for delivery in self.loaded if not delivery.swept_at]
        if is_rebuild:
            self._check_rebuild()
            notes.append(f"Would rebuild {today.feed.name}: the rows of {counted(len(kept), 'file')} would go first.")
        with today.database.transaction():
            self._refuse_to_overwrite(kept)
            if not self.force and not today.mode.has_key:
                hand_work.foresee_deleting(self.filled, kept)
        for name, types in self.retypes.items():
            notes += [f"Would change {column} of {name} to {kind}." for column, kind in types.items()]
        today.catalog.to_be_retyped = self.retypes
        today.catalog.forget()
        facts = [Fact(Event.READ, delivery) for delivery in self.standing if not delivery.swept_at]
        foresee.reloading(today, self._plan(kept) if self._keeps_mode else plan([], facts, today.mode), self.care)

    def _check_rebuild(self) -> None:
        for delivery in self.loaded:
            if fault := self.today.copies.fault(delivery):
                raise Refused(
                    f"{fault} A rebuild would lose its rows, so nothing was changed. To go on without them, "
                    "back it out with --force."
                )
        for table in self.today.tables():
            retyping.refuse_to_convert(table, self.retypes.get(table.name, {}))
        for table in settings.lost_tables(self.filled):
            side = table.target.side
            if side is not None and not self.force and (rows := table.database.count(side, side.c._file_id.is_(None))):
                raise NeedsForce(
                    f"{settings.table_is_gone(table)} A rebuild would lose {counted(rows, 'row')} that they displaced."
                )

    def _refuse_to_overwrite(self, deliveries: list[Delivery]) -> None:
        if not self.force:
            self.unchecked = hand_work.refuse_to_overwrite(self.filled, deliveries)

    def _empty(self, tables: list[FeedTable]) -> Counts:
        """Leaves the tables with their starting rows alone."""
        tables = [self._saving(table) for table in tables if table.target.has_lineage]
        counts = Reconciler(self.filled).take_out(tables, self.loaded)
        for table in tables:
            counts += self.filled.mode.give_back(table)
            if table.target.side is not None:  # what is left are versions of rows that someone deleted
                table.database.execute(table.target.side.delete())
        return counts

    def _saving(self, table: FeedTable) -> FeedTable:
        """Where the table is to have a key, what no file wrote is carried across."""
        future = next((other for other in self.today.tables() if other.name == table.name), None)
        if future is None or not self.today.mode.has_key:
            return table
        if saved := carrying.start_saving(table, future, self.retypes.get(table.name, {})):
            self.saved[table.name] = saved
        return replace(table, saves_to=saved)

    @property
    def _keeps_mode(self) -> bool:
        filled, today = self.filled.mode, self.today.mode
        return type(filled) is type(today) and filled.applied is today.applied

    def _refill(self) -> None:
        if self._keeps_mode:
            self._read_again(self.loaded)
        else:
            self._admit_again()

    def _read_again(self, loaded: list[Delivery]) -> None:
        """What is superseded will be read by today's config, if it ever comes back."""
        self.ledger.update_all([d.id for d in self.standing if d.state is State.SUPERSEDED], settings=None)
        self.reconciler.apply(self._plan(loaded))

    def _plan(self, loaded: list[Delivery]) -> Plan:
        superseded = self.ledger.by_ids(d.id for d in self.standing if d.state is State.SUPERSEDED)
        facts = [*passed_over.found_again(self.today), *(reading_again(self.today, delivery) for delivery in loaded)]
        return passed_over.plan_around_missing(self.today, facts, [*superseded, *self._duplicates()])

    def _duplicates(self) -> list[Delivery]:
        return self.ledger.in_states(self.today.feed.name, [State.DUPLICATE])

    def _admit_again(self) -> None:
        """Under another mode, other files are in effect, and a repeat may be a duplicate."""
        pending = self.reconciler.recorder.reopen(self.standing)
        if self.today.mode.holds_one_file:
            pending.reverse()  # so that only the newest is read
        for delivery in pending:
            try:
                swept = self.today.copies.fault(delivery) if delivery.swept_at else None
                facts = [Fact(Event.PASSED_OVER, delivery, swept)] if swept else admit(self.today, [delivery], True)
            except BadFile as error:
                raise FileFailed(delivery, "staged", error) from None
            self.reconciler.apply(plan_for(self.ledger, self.today.mode, facts))
        self.reconciler.apply(passed_over.plan_around_missing(self.today, [], self._duplicates()))
