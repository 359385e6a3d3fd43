"""Drops versions from a merge's undo table, and puts them back from their files.

A version may go if its file gives its values, and the version just below it has the same in all other columns: that one
is its model. So a key's oldest version always stays, and shows that there may be others above it. Its newest stays too.
"""

import contextlib
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from file_etl.config.columns import LINEAGE
from file_etl.config.layout import Shape
from file_etl.db.statements import Batches, Condition
from file_etl.ledger import joins, where
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.joins import OLDEST_FIRST
from file_etl.ledger.where import newer_than, older_than
from file_etl.warehouse.feed_table import FeedTable
from file_etl.warehouse.incoming import lineage
from file_etl.warehouse.modes.versions import Versions
from file_etl.warehouse.queries import columns_of, file_of, insert_from
from file_etl.warehouse.undo_table import is_saved_row

_TIMES_THE_TABLE = 2  # an undo table is compacted only if it has more than this many times its table's rows


def is_large(table: FeedTable) -> bool:
    """Whether the undo table is large enough, compared with its table, to be compacted."""
    target, count = table.target, table.database.count
    return (
        target.has_lineage and target.undo is not None and count(target.undo) > _TIMES_THE_TABLE * count(target.table)
    )


def _is_from(rows: sa.FromClause, *files: Condition) -> Condition:
    return joins.comes_from(rows, *files).correlate(rows) & is_saved_row(rows)


def _has_version(table: FeedTable, keys: sa.FromClause, place: sa.Table, *files: Condition) -> Condition:
    """The condition that a key has a version in the table or the undo table, from one of some files."""
    other = place.alias()
    return sa.exists().where(table.same_key(other, keys), _is_from(other, *files)).correlate(keys)


def is_dropped(table: FeedTable, delivery: Delivery, rows: sa.Table) -> Condition:
    """Returns the condition that a file's row was compacted: neither table has it, and an older version is saved."""
    is_there = [
        _has_version(table, rows, place, where.is_delivery(delivery)) for place in (table.target.table, table.undo)
    ]
    return ~is_there[0] & ~is_there[1] & _has_version(table, rows, table.undo, older_than(delivery))


class Compactor:
    """Drops and restores the saved versions of one table, for files that were loaded with the same settings."""

    def __init__(self, table: FeedTable, shape: Shape) -> None:
        self.table = table
        self.database = table.database
        self.undo = table.undo
        stored = [column.name for column in table.target.stored if column.name in self.undo.c]
        self.read = [name for name in shape.as_read if name in stored]
        self._others = [name for name in stored if name not in (*self.read, *LINEAGE)]

    @property
    def knows_keys(self) -> bool:
        """Whether all key columns are stored as they were read, so that a file's rows can be matched to versions."""
        return set(self.table.key) <= set(self.read)

    @contextlib.contextmanager
    def droppable(self, settings: str) -> Iterator[sa.Table]:
        """Yields a temporary table with the key and file id of each version that may be dropped.

        Such a version has a model (see the module's docstring), and a newer version in the undo table.
        """
        undo, exact, key = self.undo, self.database.dialect.exact, self.table.key
        in_turn = {"partition_by": [exact(undo.c[name]) for name in key], "order_by": OLDEST_FIRST}
        values = [joins.SETTINGS, *(exact(undo.c[name]) for name in self._others)]
        own = [value.label(f"_file_etl_own_{n}") for n, value in enumerate(values)]
        below = [sa.func.lag(v).over(**in_turn).label(f"_file_etl_below_{n}") for n, v in enumerate(values)]  # type: ignore[arg-type]
        above = sa.func.lead(joins.FILE_ID).over(**in_turn).label("_file_etl_above")  # type: ignore[arg-type]
        names = [*key, "_file_id"]
        query = sa.select(*(undo.c[name] for name in names), *own, *below, above)
        ranked = query.where(joins.is_file_of(undo), is_saved_row(undo)).subquery()
        same = [ranked.c[a.name].is_not_distinct_from(ranked.c[b.name]) for a, b in zip(own, below, strict=True)]
        wanted = sa.select().where(ranked.c[own[0].name] == settings, ranked.c[above.name].is_not(None), *same)
        with self.table.target.temporary_table("droppable", names, ["_file_id"]) as found:
            insert_from(self.database, found, columns_of(ranked, names), wanted)
            self.database.loader.index_temporary(found, ["_file_id"])
            yield found

    @contextlib.contextmanager
    def _replayed(self, delivery: Delivery, batches: Batches) -> Iterator[sa.Table]:
        """Yields a temporary table of a file's rows, as they were read again."""
        with self.table.target.temporary_table("replayed", [*self.read, *LINEAGE], self.table.key) as rows:
            self.database.loader.insert(
                rows, (batch.select([*self.read, "_line"]) for batch in batches), lineage(delivery)
            )
            self.database.loader.index_temporary(rows, self.table.key)
            yield rows

    def seems_compacted(self, delivery: Delivery, batches: Batches) -> bool:
        """Whether any of a file's rows looks as if compaction had dropped it.

        A row that someone deleted looks the same, and a restore would bring it back.
        """
        with self._replayed(delivery, batches) as rows:
            return bool(self.database.count(rows, is_dropped(self.table, delivery, rows)))

    def drop(self, delivery: Delivery, batches: Batches, droppable: sa.Table) -> int:
        """Deletes a file's droppable versions whose values equal those in the file. Returns their number."""
        database, table, undo, exact = self.database, self.table, self.undo, self.database.dialect.exact
        with (
            self._replayed(delivery, batches) as rows,
            table.target.temporary_table("going", table.key, table.key) as going,
        ):
            same = [exact(undo.c[name]).is_not_distinct_from(exact(rows.c[name])) for name in rows.c.keys()]  # noqa: SIM118
            is_own = table.same_key(undo, rows), file_of(undo) == delivery.id, is_saved_row(undo)
            chosen = sa.select().where(droppable.c._file_id == delivery.id, table.same_key(rows, droppable))
            insert_from(database, going, columns_of(rows, table.key), chosen.where(*is_own, *same))
            return _delete(table, delivery, going)

    def put_back(self, delivery: Delivery, batches: Batches) -> None:
        """Restores a file's dropped versions. The columns that the file does not give come from each one's model."""
        database, table, undo = self.database, self.table, self.undo
        with self._replayed(delivery, batches) as rows:
            database.execute(rows.delete().where(~is_dropped(table, delivery, rows)))
            below = _is_from(undo, older_than(delivery))
            models = Versions(table).best_below(rows, [*table.key, *self._others], below).subquery()
            values = columns_of(rows, rows.c.keys()) | columns_of(models, self._others)
            insert_from(database, undo, values, sa.select().where(table.same_key(models, rows)))


def _delete(table: FeedTable, delivery: Delivery, keys: sa.Table) -> int:
    """Deletes a delivery's versions of these keys from the undo table, and returns their number."""
    database, undo = table.database, table.undo
    database.loader.index_temporary(keys, table.key)
    is_own = table.same_key(undo, keys), undo.c._file_id == delivery.id, is_saved_row(undo)
    return database.write(database.dialect.delete_joined(undo, keys, *is_own))


def may_lack_neighbour(table: FeedTable, leaving: Sequence[Delivery], own: Delivery, compacted: Delivery) -> bool:
    """Whether, for some key of `own`, the next version in the direction of `compacted` may have been dropped from it.

    `own` is one of the `leaving` files. The next older version would take its place in the table, and the next newer
    version has it as its model.
    """
    is_below = compacted.rank < own.rank
    beyond, short_of = (older_than, newer_than) if is_below else (newer_than, older_than)
    stays = ~where.id_in(delivery.id for delivery in leaving)
    places = table.target.table, table.undo
    for place in places:
        rows = place.alias()
        has_beyond = sa.or_(*(_has_version(table, rows, other, beyond(compacted)) for other in places))
        between = stays, beyond(own), short_of(compacted) | where.is_delivery(compacted)
        has_between = sa.or_(*(_has_version(table, rows, other, *between) for other in places))
        query = sa.select(rows.c._line).where(rows.c._file_id == own.id, is_saved_row(rows), has_beyond, ~has_between)
        if table.database.rows(query.limit(1)):
            return True
    return False


def drop_permanently(table: FeedTable, swept: Delivery) -> int:
    """Permanently drops a swept file's versions that a newer swept file has overwritten. Returns their number.

    Only a forced back-out could uncover them. The newer file must have been loaded before this one was swept, which was
    the last time that its rows could be checked.
    """
    undo = table.undo.alias()
    covers = newer_than(swept), where.SWEPT, where.loaded_before(swept.swept_at), where.with_settings(swept.settings)
    is_covered = sa.or_(*(_has_version(table, undo, place, *covers) for place in (table.target.table, table.undo)))
    with table.target.temporary_table("going", table.key, table.key) as going:
        own = sa.select().where(undo.c._file_id == swept.id, is_saved_row(undo), is_covered)
        insert_from(table.database, going, columns_of(undo, table.key), own)
        return _delete(table, swept, going)
