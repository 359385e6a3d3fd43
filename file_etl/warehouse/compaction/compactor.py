"""What a mode decides about compaction: which saved rows can go, and which files a change needs whole again.

A delivery that may lack rows is marked `compacted` in the ledger. The modes' algorithms know nothing of that, as the
engine first restores each file that `Compactor` names.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.db.statements import Batches, Condition
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import TableSettings
from file_etl.ledger.states import State
from file_etl.ledger.where import COMPACTED
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import lineage

if TYPE_CHECKING:
    import pyarrow as pa

_TIMES_THE_TABLE = 2  # the sweep compacts an undo table only if it has more than this many times its table's rows


class Compactor(ABC):
    """Drops and restores the saved rows of one table, which has an undo table."""

    # Whether the table alone gives a swept file's rows back, all but their line numbers.
    restores_without_copy = False
    drops_at_once = False  # with each load, and not only in the sweep

    def __init__(self, table: FeedTable) -> None:
        self.table = table
        self.database = table.database
        self.ledger = table.warehouse.ledger
        self.undo = table.undo

    def is_worth_a_sweep(self) -> bool:
        return self.database.count(self.undo) > _TIMES_THE_TABLE * self.database.count(self.table.target.table)

    # What a file gives

    def can_replay(self, delivery: Delivery) -> bool:
        """Whether a file's copy gives its rows, with their keys. A transform does not, as it may be edited."""
        own = self._settings(delivery)
        return own is not None and not own.spec.transform and set(self.table.indexed) <= set(self.read_from(delivery))

    def _settings(self, delivery: Delivery) -> TableSettings | None:
        settings = self.ledger.settings_of(delivery)
        return settings.of_table(self.table.target.id) if settings else None

    def read_from(self, delivery: Delivery) -> list[str]:
        """Returns the saved columns that hold a file's own values."""
        own = self._settings(delivery)
        return [name for name in own.shape.as_read if name in self._stored] if own else []

    def not_read_from(self, delivery: Delivery) -> list[str]:
        """Returns the other saved columns: those that were computed, defaults, identities and manual edits."""
        return [name for name in self._stored if name not in (*self.read_from(delivery), *LINEAGE)]

    @property
    def _stored(self) -> list[str]:
        return [column.name for column in self.table.target.stored if column.name in self.undo.c]

    @contextlib.contextmanager
    def replayed(self, delivery: Delivery, batches: Batches) -> Iterator[sa.Table]:
        """Yields a temporary table of a file's rows, as they were read again."""
        names, key = self.read_from(delivery), self.table.indexed
        with self.table.target.temporary_table("replayed", [*names, *LINEAGE], key) as rows:
            self.database.loader.insert(rows, (batch.select([*names, "_line"]) for batch in batches), lineage(delivery))
            self.database.loader.index_temporary(rows, key)
            yield rows

    def compacted(self, *conditions: Condition) -> list[Delivery]:
        """Returns the feed's loaded deliveries that are compacted and meet the conditions, oldest first."""
        return self.ledger.in_states(self.table.feed, [State.LOADED], COMPACTED, *conditions)

    # Dropping

    def drop_after_change(self, deliveries: Sequence[Delivery]) -> int:
        """Drops what needs no reading, from files that were just loaded or restored. Returns the number of rows."""
        return 0

    @abstractmethod
    def drop_unread(self) -> int:
        """For the sweep: drops what needs no file to be read, and returns the number of rows."""

    def droppable(self) -> Iterator[Delivery]:
        """For the sweep: yields each file that is worth reading. Call `drop` for one before asking for the next."""
        return iter(())

    def drop(self, delivery: Delivery, batches: Batches) -> int:
        """Drops the saved rows of a file from `droppable` that its batches give back. Returns their number."""
        return 0

    def seems_compacted(self, delivery: Delivery, batches: Batches) -> bool:
        """Whether a file lacks rows for another reason, which a restore would take for dropped ones and bring back."""
        return False

    # Restoring

    @abstractmethod
    def leave_out_dropped(self, delivery: Delivery, rows: sa.Table) -> None:
        """Deletes from a temporary table of a compacted file's rows those that were dropped."""

    @abstractmethod
    def put_back(self, delivery: Delivery, batches: Batches, newcomer: Delivery | None = None) -> None:
        """Restores a file's dropped rows. `newcomer` is a file that has been put in since they were dropped."""

    def put_back_without_copy(self, delivery: Delivery, stamps: "pa.RecordBatch") -> None:
        """Restores a file's dropped rows from the table, if `restores_without_copy`. `stamps` has one row."""

    @abstractmethod
    def needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery | None]]:
        """Yields each compacted file to restore before some files leave. Restore one before asking for the next.

        With each comes the leaving file whose back-out would be wrong without it, if there is one.
        """

    def surely_needed_to_take_out(self, leaving: Sequence[Delivery]) -> Iterator[tuple[Delivery, Delivery]]:
        """Yields those pairs of `needed_to_take_out` that a dry run can be sure of, though it restores none."""
        return ((other, own) for other, own in self.needed_to_take_out(leaving) if own)

    def needed_to_put_in(self, delivery: Delivery) -> Iterator[Delivery]:
        """Yields each compacted file to restore before a file is put in."""
        return iter(())

    def needed_once_put_in(self, delivery: Delivery) -> Iterator[Delivery]:
        """Yields each compacted file to restore once a file has been put in, and its keys are known."""
        return iter(())

    def is_needed_whole(self, delivery: Delivery, doomed: Collection[int]) -> bool:
        """Whether a file must be restored before its copy is swept, with those of the `doomed` ids."""
        return True
