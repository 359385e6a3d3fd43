"""What a mode decides: which deliveries displace each other, and how rows are put in, taken out and compared.

What is written here is the plain way: no delivery displaces another, rows are inserted, and they are deleted by their
file's id. A mode overrides what it does otherwise. Every call that writes is part of the caller's transaction.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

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
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks, Saved
from file_etl.warehouse.forecast import Forecast
from file_etl.warehouse.incoming import Incoming, Selected


@dataclass(frozen=True)
class Counts:
    """Rows of a table."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.inserted + other.inserted, self.updated + other.updated, self.deleted + other.deleted)

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.inserted - other.inserted, self.updated - other.updated, self.deleted - other.deleted)

    @property
    def columns(self) -> dict[str, int]:
        """As the ledger has them."""
        return {"inserted_count": self.inserted, "updated_count": self.updated, "deleted_count": self.deleted}


class Mode:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed

    @property
    def applied(self) -> State:
        """The state of a delivery that is in effect."""
        return state_in_effect(self.feed)

    # Which deliveries displace each other

    def slot(self, delivery: Delivery) -> Slot | None:
        return None

    def displaces(self, delivery: Delivery) -> bool:
        """Whether it takes the place of all older deliveries in its slot."""
        return True

    @property
    def displacing(self) -> Condition:
        """`displaces`, as a condition on the ledger."""
        return sa.true()

    def reading_order(self, deliveries: Sequence[Delivery]) -> list[Delivery]:
        """The order in which a rebuild admits deliveries, so that it reads no more of them than it must."""
        return list(deliveries)

    def corrected_in(self, plan: Plan) -> list[Delivery]:
        """The deliveries that a plan supersedes because they were wrong. What their after_load did is to be undone."""
        return []

    # Which deliveries are admitted

    def rivals(self, delivery: Delivery) -> Slot:
        """The deliveries that can come between it and its twin."""
        return Slot(delivery.feed)

    def overwrites(self, delivery: Delivery) -> bool:
        """Whether it undoes the work of earlier rivals, so that sending it again after one of them means something."""
        return True

    def is_lost(self, delivery: Delivery) -> bool:
        """Whether it could no longer take effect, and so leaves its place to a twin."""
        return False

    def resent_rule(self, delivery: Delivery) -> Resent:
        """The rule that it comes under."""
        return delivery.resent

    def clash(self, ledger: Ledger, delivery: Delivery, same_bytes: Sequence[Delivery]) -> str | None:
        """Why only the user can say whether it is to be loaded."""
        return None

    def needed_for_back_out(self, ledger: Ledger, tables: Sequence[FeedTable]) -> Iterator[tuple[int, str]]:
        """The deliveries whose archive copies the sweep must spare, each with the reason."""
        return iter(())

    def time_step(self, tables: Sequence[FeedTable]) -> timedelta:
        """How far apart the times of two undated files must be, for the tables to tell them apart."""
        return timedelta(microseconds=1)

    # How rows are put in

    def least_rows(self, spec: Table) -> int:
        """Unless `min_rows` says otherwise. An empty file must not empty a table."""
        return 1 if spec.full else 0

    def may_remove_other_rows(self, spec: Table) -> bool:
        """Whether a load may delete or close rows that the file does not have."""
        return bool(spec.full or spec.per or spec.valid)

    def refuse_empty(self, ledger: Ledger, delivery: Delivery) -> None:
        """Called for a file that gives no table a row. Raises BadFile if it is not clear what that means."""

    def needs(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        """The schema changes that a file with these columns needs."""
        return changes.for_table(table.target, columns)

    def may_need(self, table: FeedTable, columns: dict[str, ColumnType]) -> list[Change]:
        """With those that depend on the rows that the table has by then."""
        return self.needs(table, columns)

    def prepare_for_load(self, table: FeedTable) -> Counts:
        """Called before any rows are put in."""
        return Counts()

    def put(self, table: FeedTable, incoming: Incoming) -> Counts:
        """Unless the mode has a key, the rows of an earlier load of this delivery have been taken out."""
        return Counts(inserted=incoming.write(table.target.table))

    def count_putting(self, table: FeedTable, incoming: Selected, forecast: Forecast) -> Counts:
        """What the load of a new file would do, with the files that it displaces. It writes only to scratch tables."""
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
        """Those of some loaded deliveries whose rows a reload deletes first, as against updating them in place."""
        return list(deliveries)

    def checks_for_back_out(self) -> SafetyChecks:
        return SafetyChecks()

    def guarded_in_back_out(self, plan: Plan) -> list[Delivery]:
        """The deliveries whose manual edits a back-out must not lose: those that nobody has asked to take out."""
        return [delivery for delivery in plan.demoted if delivery.in_effect]

    def lock_rows_of(self, table: FeedTable, delivery: Delivery) -> None:
        """Keeps other writers off a delivery's rows, where their edits would be guarded."""

    def start_preserving(self, table: FeedTable, future: FeedTable, retyped: Collection[str]) -> Saved | None:
        """Makes a place for the values that a rebuild is to carry across, if the mode can match rows up again."""
        return None

    def compactable(self, tables: Sequence[FeedTable]) -> list[FeedTable]:
        """The tables whose undo tables the sweep can compact."""
        return []

    def take_out_of_all(self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery]) -> Counts:
        """Last table first, since that one may refer to the others."""
        return sum((self.take_out(table, deliveries) for table in reversed(tables)), Counts())

    def take_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """Deletes their rows: the newest first, since those may refer to the others."""
        table.database.loader.ready_indexes(table.target.table)
        return Counts(deleted=sum(table.delete_rows_of(delivery) for delivery in reversed(deliveries)))

    def restore_starting_rows(self, table: FeedTable) -> Counts:
        """Called when rows have been taken out, and none are put in."""
        return Counts()

    def deleted_with(self, table: FeedTable, delivery: Delivery, leaving: Sequence[int]) -> Condition:
        """Which of the table's rows `take_out` would delete for a delivery, as one of some that leave together."""
        return table.target.table.c._file_id == delivery.id

    def count_taking_out_of_all(
        self, tables: Sequence[FeedTable], deliveries: Sequence[Delivery], refilled: bool
    ) -> Counts:
        """What `take_out_of_all` would do and, unless other rows are put in, `restore_starting_rows`."""
        return sum((self.count_taking_out(table, deliveries) for table in tables), Counts())

    def count_taking_out(self, table: FeedTable, deliveries: Sequence[Delivery]) -> Counts:
        """What `take_out` would do."""
        rows, ids = table.target.table, [delivery.id for delivery in deliveries]
        table.database.loader.ready_indexes(rows)
        going = table.database.count(rows, rows.c._file_id.in_(ids))
        deleted = sum(table.database.count(rows, self.deleted_with(table, delivery, ids)) for delivery in deliveries)
        return Counts(updated=going - deleted, deleted=deleted)

    def is_starting_row(self, table: FeedTable) -> Condition:
        """The condition that a row of the table is a starting row that a file has updated in place."""
        return sa.false()

    def clear_inherited_nulls(self, table: FeedTable, column: str, files: Condition) -> None:
        """Makes the rows of some files as they would be, had those not put NULL in the column."""
        rows, default = table.target.table, table.target.default_of(column)
        if default is not None:
            affected = table.is_from(rows, files), rows.c[column].is_(None)
            table.database.execute(rows.update().where(*affected).values({column: default}))

    # How rows are compared

    def row_locations(self, table: FeedTable) -> list[sa.FromClause]:
        """Where the rows of a loaded file may be."""
        return [table.target.table]

    def owners(self) -> Condition:
        """The deliveries whose rows may be in the feed's tables."""
        return where.of_feed(self.feed.name)

    def misplaced_starting_rows(self, rows_by_file: dict[int | None, int]) -> int:
        """How many starting rows are in the table, although they should be in the undo table."""
        return 0

    def misplaced(self, table: FeedTable, delivery: Delivery) -> int:
        """How many of its rows are out of the table without cause."""
        return 0

    def lacks_slice(self, table: FeedTable, delivery: Delivery) -> bool:
        """Whether it has no rows, and was loaded before format 3, when such a file emptied no slice."""
        return False
