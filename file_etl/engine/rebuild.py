"""The plan for `reload --all`, which reads all of a feed's standing files again. Making it changes nothing.

If the feed's table, mode, key or a column's type has changed, the plan first takes all of the feed's rows out.
"""

from collections.abc import Iterator

from file_etl.config.columns import actual_name
from file_etl.engine import missing_copies
from file_etl.engine.admission import admit, reading_again
from file_etl.engine.context import FeedContext
from file_etl.engine.failures import FileFailed
from file_etl.engine.guards import manual_edits, settings
from file_etl.errors import BadFile, NeedsForce, Refused, counted, listed
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.plan import Event, Fact, Plan, plan
from file_etl.ledger.planning import plan_for
from file_etl.ledger.states import STANDING, State
from file_etl.ledger.tables import TableName
from file_etl.warehouse import retyping
from file_etl.warehouse.feed_table import SafetyChecks


class RebuildPlan:
    def __init__(self, old_feed: FeedContext, new_feed: FeedContext, force: bool) -> None:
        """Plans the rebuild. Raises Refused if emptying the tables would lose rows.

        `old_feed` is the feed with the settings of its last load, and `new_feed` is the feed as the config has it now.
        """
        self.old_feed = old_feed
        self.new_feed = new_feed
        self.ledger = new_feed.ledger
        self.safety = SafetyChecks(spares_manual_edits=True).unless(force)
        self.retypes = _retypes(new_feed)
        self.empties_tables = old_feed is not new_feed or bool(self.retypes or settings.lost_tables(old_feed))
        self.keeps_mode = type(old_feed.mode) is type(new_feed.mode) and old_feed.mode.applied is new_feed.mode.applied
        self.standing = self.ledger.in_states(new_feed.feed.name, STANDING)
        self.loaded = [delivery for delivery in self.standing if delivery.state is State.LOADED]
        self.read_again = [delivery for delivery in self.loaded if not delivery.swept_at]
        self._unchecked: list[Delivery] = []  # for manual edits
        if self.empties_tables:
            self._refuse_to_empty()

    @property
    def notes(self) -> list[str]:
        swept = [delivery.key for delivery in self.loaded if delivery.swept_at]
        notes = [f"Not reloaded, as the sweep has deleted their archive copies: {listed(swept, 20)}"] if swept else []
        return [*notes, manual_edits.about_unchecked(self._unchecked)] if self._unchecked else notes

    def refuse_to_overwrite(self) -> None:
        """Refuses to lose manual edits. Call it within the transaction that would overwrite them."""
        if self.safety.spares_manual_edits:
            self._unchecked = manual_edits.refuse_to_overwrite(self.old_feed, self.read_again)

    def steps(self) -> Iterator[Plan]:
        """Yields the plans that fill the tables again. Apply each plan before asking for the next."""
        if self.keeps_mode:
            yield self.as_one_plan()
            return
        # Under another mode, other files are in effect, and a repeat may be a duplicate. So each is admitted afresh.
        new_feed = self.new_feed
        for delivery in new_feed.mode.reading_order(self.ledger.by_ids(delivery.id for delivery in self.standing)):
            try:
                swept = new_feed.copies.fault(delivery) if delivery.swept_at else None
                facts = [Fact(Event.PASSED_OVER, delivery, swept)] if swept else admit(new_feed, [delivery], True)
            except BadFile as error:
                raise FileFailed(delivery, "staged", error) from None
            yield plan_for(self.ledger, new_feed.mode, facts)
        yield missing_copies.plan_without_missing_copies(new_feed, [], self._duplicates())

    def as_one_plan(self) -> Plan:
        """Returns a single plan that reads the files again.

        If the mode has changed, this plan serves only a dry run, as it does not check whether the files clash.
        """
        new_feed = self.new_feed
        if not self.keeps_mode:
            return plan([], [Fact(Event.READ, own) for own in self.standing if not own.swept_at], new_feed.mode)
        superseded = self.ledger.by_ids(own.id for own in self.standing if own.state is State.SUPERSEDED)
        facts = [
            *missing_copies.found_again(new_feed),
            *(reading_again(new_feed, delivery) for delivery in self.read_again),
        ]
        return missing_copies.plan_without_missing_copies(new_feed, facts, [*superseded, *self._duplicates()])

    def _duplicates(self) -> list[Delivery]:
        return self.ledger.in_states(self.new_feed.feed.name, [State.DUPLICATE])

    def _refuse_to_empty(self) -> None:
        for delivery in self.loaded:
            if fault := self.new_feed.copies.fault(delivery):
                raise Refused(
                    f"{fault} A rebuild would lose its rows, so nothing was changed. To go on without them, "
                    "back it out with --force."
                )
        for table in self.new_feed.tables():
            retyping.refuse_to_convert(table, self.retypes.get(table.name, {}))
        for table in settings.lost_tables(self.old_feed):
            undo = table.target.undo
            if (
                undo is not None
                and self.safety.spares_manual_edits
                and (rows := table.database.count(undo, undo.c._file_id.is_(None)))
            ):
                raise NeedsForce(
                    f"{settings.table_is_gone(table)} A rebuild would lose {counted(rows, 'row')} that they displaced."
                )


def _retypes(context: FeedContext) -> dict[TableName, retyping.NewTypes]:
    """Returns, for each table that file_etl made, the declared column types that differ from the actual ones."""
    retypes: dict[TableName, retyping.NewTypes] = {}
    for spec in context.feed.tables.values():
        table = context.table(spec)
        target = table.target
        if not target.made:
            continue
        for declared, kind in spec.typed_columns.items():
            name = actual_name(declared, target.columns)
            held = target.columns.get(name)
            if held and held.type != target.stored_as(kind, name in table.indexed):
                retypes.setdefault(table.name, {})[name] = kind
    return retypes
