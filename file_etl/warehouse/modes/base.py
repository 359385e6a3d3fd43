"""What a mode decides: which deliveries displace each other, and how rows are put in, taken out and compared.

What is written here is the plain way: no delivery displaces another, rows are inserted, and they are deleted by their
file's id. A mode overrides what it does otherwise. Every call that writes is part of the caller's transaction.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from file_etl.config.columns import ColumnType
from file_etl.config.keys import Feed, Resent
from file_etl.config.table_keys import Table
from file_etl.db.statements import Change, Condition
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.plan import Plan, Slot
from file_etl.ledger.states import State, state_in_effect
from file_etl.warehouse import changes
from file_etl.warehouse.compaction.compactor import Compactor
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks, Saved
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Incoming, Selected


@dataclass(frozen=True)
class Counts:
    """The numbers of rows inserted, updated and deleted."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.inserted + other.inserted, self.updated + other.updated, self.deleted + other.deleted)

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.inserted - other.inserted, self.updated - other.updated, self.deleted - other.deleted)

    @property
    def columns(self) -> dict[str, int]:
        """The counts, by the names of their columns in the ledger."""
        return {"inserted_count": self.inserted, "updated_count": self.updated, "deleted_count": self.deleted}


class Mode:
    """The base of the load modes. By default, a load inserts rows, and a back-out deletes them by file id."""

    compactor_type: type[Compactor] | None = None  # if the mode saves rows that archive copies can give back

    def __init__(self, feed: Feed) -> None:
        self.feed = feed

    @property
    def applied(self) -> State:
        """The state of a delivery that is in effect."""
        return state_in_effect(self.feed)

    # Which deliveries displace each other

    def slot(self, delivery: Delivery) -> Slot | None:
        """Returns the group of deliveries that can displace each other, or None if nothing displaces this one."""
        return None

    def displaces(self, delivery: Delivery) -> bool:
        """Whether a delivery takes the place of all older deliveries in its slot."""
        return True

    @property
    def displacing(self) -> Condition:
        """`displaces`, as a condition on the ledger."""
        return sa.true()

    def reading_order(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """The order in which a rebuild admits deliveries, so that it reads no more of them than it must."""
        return list(deliveries)

    def corrected_in(self, plan: Plan) -> list[Delivery]:
        """Returns the deliveries that a plan supersedes because they were wrong. Their after_load is to be undone."""
        return []

    def displacements(self, tables: Sequence[FeedTable]) -> dict[int, bool]:
        """Says of each file whose rows have moved since the last call whether newer files have replaced them all."""
        return {}

    # Which deliveries are admitted

    def rivals(self, delivery: Delivery) -> Slot:
        """Returns the group of deliveries that can come between a delivery and its twin."""
        return Slot(delivery.feed)

    def overwrites(self, delivery: Delivery) -> bool:
        """Whether a delivery overwrites earlier rivals, so that sending it again after one of them has an effect."""
        return True

    def is_lost(self, delivery: Delivery) -> bool:
        """Whether a delivery can no longer take effect, and so leaves its place to a twin."""
        return False

    def resent_rule(self, delivery: Delivery) -> Resent:
        """Returns the `resent` rule that applies to a delivery."""
        return delivery.resent

    def clash(self, ledger: Ledger, delivery: Delivery, same_bytes: Sequence[Delivery]) -> str | None:
        """Returns the reason why the user must decide whether to load a delivery, or None if there is no conflict."""
        return None

    def needed_for_back_out(self, ledger: Ledger, tables: Sequence[FeedTable]) -> Iterator[tuple[int, str]]:
        """Yields the id of each delivery whose archive copy the sweep must keep, with the reason."""
        return iter(())

    def time_step(self, tables: Sequence[FeedTable]) -> timedelta:
        """How far apart the times of two undated files must be, for the tables to tell them apart."""
        return timedelta(microseconds=1)

    # How rows are put in

    def least_rows(self, spec: Table) -> int:
        """Returns the default for `min_rows`. An empty file must not empty a table."""
        return 1 if spec.full else 0

    def may_remove_other_rows(self, spec: Table) -> bool:
        """Whether a load may delete or close rows that the file does not have."""
        return bool(spec.full or spec.per or spec.valid)

    def only_adds_from(self, table: FeedTable, plan: Plan) -> datetime | None:
        """Returns the earliest time of which a plan can change what a table says, if it renumbers no key that stays.

        Returns None if it may give such a key another identity.
        """
        return None if plan.take_out or table.spec.per else datetime.min

    def refuse_empty(self, ledger: Ledger, delivery: Delivery) -> None:
        """Raises BadFile if the meaning of an empty file is unclear. Called for a file that gives no table a row."""

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        """The schema changes that a file with these columns needs."""
        return changes.for_table(table.target, columns)

    def may_need(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        """Returns the changes of `needs`, plus those that depend on which rows the table has at load time."""
        return self.needs(table, columns)

    def prepare_for_load(self, table: FeedTable) -> Counts:
        """Prepares a table before any rows are loaded, and returns the counts of the rows that this changed."""
        return Counts()

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        """Loads a file's rows into a table, and returns the counts.

        Unless the mode has a key, the rows of an earlier load of this delivery have already been removed.
        """
        return Counts(inserted=incoming.write(table.target.table))

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        """Predicts the counts of a new file's load, including the rows of the files that it displaces.

        It writes only to temporary tables.
        """
        database, target = table.database, table.target
        going = database.count(target.table, forecast.is_leaving(target.table)) if target.exists else 0
        return Counts(inserted=database.count(incoming.rows, incoming.is_good), deleted=going)

    def try_rows(self, table: FeedTable, some: Selected) -> None:
        """Writes some of a file's rows to the table as `put` would, to see if the database refuses them.

        It is called part by part, keeps no record, and is always undone.
        """
        some.write(table.target.table)

    # How rows are taken out

    def deleted_for_reload(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """Returns the deliveries whose rows a reload deletes first. The others' rows are updated in place."""
        return list(deliveries)

    def checks_for_back_out(self) -> SafetyChecks:
        return SafetyChecks()

    def guarded_in_back_out(self, plan: Plan) -> list[Delivery]:
        """Returns the deliveries whose manual edits a back-out must not lose: those that nobody asked to remove."""
        return [delivery for delivery in plan.demoted if delivery.in_effect]

    def lock_rows_of(self, table: FeedTable, delivery: Delivery) -> None:
        """Locks a delivery's rows against other writers, in the modes that protect manual edits."""

    def start_preserving(self, table: FeedTable, future: FeedTable, retyped: Collection[str]) -> Saved | None:
        """Creates a temporary table for the values that a rebuild must keep, if the mode can match rows up again."""
        return None

    def compactor(self, table: FeedTable) -> Compactor | None:
        """Returns the compactor of a table's undo table, or None if there is nothing to compact."""
        has_undo_table = table.target.has_lineage and table.target.undo is not None
        return self.compactor_type(table) if self.compactor_type and has_undo_table else None

    def take_out_of_all(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery]) -> Counts:
        """Removes the deliveries' rows from all tables. The last table goes first, as it may refer to the others."""
        return sum((self.take_out(table, deliveries) for table in reversed(tables)), Counts())

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """Removes the deliveries' rows from a table. The newest go first, as they may refer to older rows."""
        table.database.loader.ready_indexes(table.target.table)
        return Counts(deleted=sum(table.delete_rows_of(delivery) for delivery in reversed(deliveries)))

    def restore_starting_rows(self, table: FeedTable) -> Counts:
        """Moves the starting rows back into the table. Called when rows have been removed, and none are loaded."""
        return Counts()

    def deleted_with(self, table: FeedTable, delivery: Delivery, leaving: Sequence[int]) -> Condition:
        """Returns the condition for the rows that `take_out` would delete for a delivery.

        `leaving` has the ids of all the deliveries that are removed together.
        """
        return table.target.table.c._file_id == delivery.id

    def count_taking_out_of_all(
        self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool
    ) -> Counts:
        """Predicts the counts of `take_out_of_all`, and of `restore_starting_rows` unless the tables are refilled."""
        return sum((self.count_taking_out(table, deliveries) for table in tables), Counts())

    def count_taking_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """Predicts the counts of `take_out`."""
        rows, ids = table.target.table, [delivery.id for delivery in deliveries]
        table.database.loader.ready_indexes(rows)
        going = table.database.count(rows, rows.c._file_id.in_(ids))
        deleted = 0
        for is_deleted in (self.deleted_with(table, delivery, ids) for delivery in deliveries):
            table.on_foreseen_delete([is_deleted])
            deleted += table.database.count(rows, is_deleted)
        return Counts(updated=going - deleted, deleted=deleted)

    def is_starting_row(self, table: FeedTable) -> Condition:
        """The condition that a row of the table is a starting row that a file has updated in place."""
        return sa.false()

    def clear_inherited_nulls(self, table: FeedTable, column: str, files: Condition) -> None:
        """Replaces the NULLs that some files put in a column with the values that it would have had without them."""
        rows, default = table.target.table, table.target.default_of(column)
        if default is not None:
            affected = table.is_from(rows, files), rows.c[column].is_(None)
            table.database.execute(rows.update().where(*affected).values({column: default}))

    # How rows are compared

    def row_locations(self, table: FeedTable) -> list[sa.FromClause]:
        """Returns the tables or subqueries that may hold a loaded file's rows."""
        return [table.target.table]

    def owners(self) -> Condition:
        """Returns the ledger condition for the deliveries whose rows may be in the feed's tables."""
        return where.of_feed(self.feed.name)

    def misplaced_starting_rows(self, rows_by_file: dict[int | None, int]) -> int:
        """How many starting rows are in the table, although they should be in the undo table."""
        return 0

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """Counts a delivery's rows that should be in the table, but are only in the undo table."""
        return 0

    def wrong_flags(self, table: FeedTable) -> int:
        """Counts the rows of files whose `current` flag contradicts their period."""
        return 0

    def lacks_slice(self, table: FeedTable, delivery: Delivery) -> bool:
        """Whether a delivery is an empty file that was loaded before format 3, when such a file emptied no slice."""
        return False
