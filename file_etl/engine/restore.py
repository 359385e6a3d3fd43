"""Puts back the saved rows that compaction has dropped, before anything that depends on them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from file_etl.engine.context import FeedContext, LockedFeed
from file_etl.engine.loading.parts import Part, destination_of, recorded_parts, stamps_for
from file_etl.engine.loading.replay import replayed
from file_etl.errors import BadFile, NeedsForce
from file_etl.files.copies import ArchiveGone
from file_etl.ledger import where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.states import State
from file_etl.ledger.where import Condition
from file_etl.outcome import progress
from file_etl.reading.binding import Binding
from file_etl.reading.stamps import typed_stamp
from file_etl.warehouse.compaction.compactor import Compactor
from file_etl.warehouse.feed_table import SafetyChecks


def compactors(context: FeedContext) -> list[Compactor]:
    return list(filter(None, map(context.mode.compactor, context.tables())))


def _with_compacted_files(context: FeedContext) -> list[Compactor]:
    """Returns the feed's compactors, or none if no file is compacted."""
    if context.mode.compactor_type and context.ledger.newest(context.feed.name, [State.LOADED], where.COMPACTED):
        return compactors(context)
    return []


class Restorer:
    """Restores the files that the steps of one plan need whole, and compacts them again afterwards."""

    def __init__(self, locked: LockedFeed, safety: SafetyChecks = SafetyChecks()) -> None:
        self.locked = locked
        self.safety = safety
        self._restored: set[int] = set()

    def before_taking_out(self, leaving: Sequence[Delivery]) -> None:
        """Raises NeedsForce if a file that the result depends on cannot be restored."""
        if not (found := _with_compacted_files(self.locked)):
            return
        for compactor in found:
            for other, own in compactor.needed_to_take_out(leaving):
                if (fault := self.restore(other)) and own and self.safety.spares_versions:
                    raise _cannot_return(fault, own)
                self._make_do(other, fault)
        self.locked.ledger.update_all([delivery.id for delivery in leaving], compacted=False)

    def before_putting_in(self, delivery: Delivery) -> None:
        """For a reload, also does what `before_taking_out` does."""
        if delivery.in_effect:
            self.before_taking_out([delivery])
        for compactor in _with_compacted_files(self.locked):
            for other in compactor.needed_to_put_in(delivery):
                self._make_do(other, self.restore(other))

    def after_putting_in(self, delivery: Delivery) -> None:
        for compactor in _with_compacted_files(self.locked):
            for other in compactor.needed_once_put_in(delivery):
                self.restore(other, newcomer=delivery)
        self._restored.discard(delivery.id)
        self._compact([delivery.id])

    def before_changing(self, files: Condition) -> None:
        """Restores some loaded files whose saved rows are about to change, and the files that depend on those."""
        for compactor in _with_compacted_files(self.locked):
            for delivery in self.locked.ledger.in_states(self.locked.feed.name, [State.LOADED], files):
                for other in [*compactor.compacted(where.is_delivery(delivery)), *compactor.needed_to_put_in(delivery)]:
                    self._make_do(other, self.restore(other))

    def compact_again(self) -> None:
        self._compact(list(self._restored))
        self._restored.clear()

    def _compact(self, ids: list[int]) -> None:
        if ids and self.locked.mode.compactor_type and self.locked.mode.compactor_type.drops_at_once:
            loaded = self.locked.ledger.in_states(self.locked.feed.name, [State.LOADED], where.id_in(ids))
            for compactor in compactors(self.locked):
                compactor.drop_after_change(loaded)

    def _make_do(self, delivery: Delivery, fault: str | None) -> None:
        """Restores a file whose copy has failed from its tables alone, if the mode can."""
        kind = self.locked.mode.compactor_type
        if fault and kind and kind.restores_without_copy:
            self.restore(delivery, reads_copy=False)

    def restore(self, delivery: Delivery, newcomer: Delivery | None = None, reads_copy: bool = True) -> str | None:
        """Puts a file's dropped rows back, in all its tables. Returns why that failed, or None.

        Call it within a transaction.
        """
        locked = self.locked
        progress.info("%s: reading %s again", delivery.feed, delivery.name)
        try:
            with locked.database.undone_on_error():
                for part, compactor in replayable_parts(locked, delivery):
                    if compactor.restores_without_copy and (delivery.swept_at or not reads_copy):
                        compactor.put_back_without_copy(delivery, _stamps(locked, delivery, part))
                        continue
                    with replayed(locked, delivery, part) as batches:
                        compactor.put_back(delivery, batches, newcomer)
        except ArchiveGone as error:
            return str(error)
        except BadFile as error:
            return f"{delivery.key} no longer reads as it did: {error}"
        locked.ledger.update_all([delivery.id], compacted=False)
        self._restored.add(delivery.id)
        return None


def replayable_parts(context: FeedContext, delivery: Delivery) -> Iterator[tuple[Part, Compactor]]:
    """Yields each part of a file whose saved rows its archive copy can give back, with its table's compactor."""
    for part in recorded_parts(context, delivery):
        if (compactor := context.mode.compactor(context.table(part.spec))) and compactor.can_replay(delivery):
            yield part, compactor


def _stamps(context: FeedContext, delivery: Delivery, part: Part) -> pa.RecordBatch:
    """Returns one row with a file's stamps and no line. A stamp that needs the file itself is NULL."""
    binding, values = Binding(part.spec, destination_of(context, part, None)), stamps_for(context, delivery, part)
    types = binding.types(values, {})
    row = {name: pa.repeat(typed_stamp(name, values.get(own), types[name]), 1) for name, own in binding.stamps.items()}
    return pa.record_batch({**row, "_line": pa.nulls(1, pa.int64())})


def refuse_lost_versions(context: FeedContext, leaving: Sequence[Delivery]) -> None:
    """For a dry run: raises NeedsForce if a compacted file that a back-out needs has lost its archive copy."""
    for compactor in _with_compacted_files(context):
        for other, own in compactor.surely_needed_to_take_out(leaving):
            if not (other.swept_at and compactor.restores_without_copy) and (fault := context.copies.fault(other)):
                raise _cannot_return(fault, own)


def may_restore_rows(context: FeedContext, leaving: Sequence[Delivery]) -> bool:
    """For a dry run: whether a back-out would first read compacted rows again, which a dry run cannot see."""
    return any(any(own.needed_to_take_out(leaving)) for own in _with_compacted_files(context))


def _cannot_return(fault: str, own: Delivery) -> NeedsForce:
    return NeedsForce(f"{fault} So the rows of it that {own.key} displaced cannot come back exactly.")
