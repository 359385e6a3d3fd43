"""Sets aside the rows that the database found bad, each with its whole record and, if it has one, a bad parent."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import TypeVar

from file_etl.config.columns import actual_name
from file_etl.engine.context import FeedContext
from file_etl.errors import private, shortened
from file_etl.reading.containers import Member
from file_etl.reading.raw import Reject
from file_etl.reading.rows import Rows
from file_etl.warehouse.sql.screening import Screen
from file_etl.warehouse.sql.verdicts import BadRow

T = TypeVar("T")
_PARENTS = 100_000  # of a table's bad rows, the most that are searched


def as_reject(bad: BadRow) -> Reject:
    return Reject(bad.line, bad.fault.column, "", bad.problem, lacks_reference=bad.fault.wanted is not None)


def set_aside(context: FeedContext, screen: Screen, rows: Rows, count: int) -> None:
    """Sets aside the `count` rows that the database found bad. Fails the file if that exceeds `max_rejects`."""
    if not count:
        return
    parents = _Parents(context, screen, rows)
    by_member = itertools.groupby(screen.bad_rows(), lambda bad: bisect.bisect_right(rows.counts_so_far, bad.row))
    for at, bad_rows in by_member:
        member = rows.members[at]
        for chunk in with_records(rows, member, ((bad, as_reject(bad)) for bad in bad_rows)):
            parents.note(member, chunk)
            rows.set_aside([parents.with_cause(bad, reject) for bad, reject in chunk], member)


def set_aside_recorded(rows: Rows, member: Member, rejects: Iterable[Reject]) -> None:
    """Sets aside bad rows of which the ledger has only the line and the reason. They must be in the file's order."""
    for chunk in with_records(rows, member, ((None, reject) for reject in rejects)):
        rows.set_aside([reject for _, reject in chunk], member)


def with_records(rows: Rows, member: Member, bad_rows: Iterable[tuple[T, Reject]]) -> Iterator[list[tuple[T, Reject]]]:
    """Reads the member again, and yields the bad rows in chunks, each reject with its whole record.

    The member's rows are in line order, unless a transform has sorted a batch.
    """
    waiting = iter(bad_rows)
    bad = next(waiting, None)
    names = rows.names_in(member)
    for raw in rows.records(member):
        chunk = []
        while bad and len(raw.lines) and bad[1].line <= raw.lines[-1]:
            reject = raw.with_cells(bad[1])
            own = dict(zip(names, reject.cells, strict=False))
            chunk.append((bad[0], reject._replace(text=own.get(reject.column or "", ""))))
            bad = next(waiting, None)
        yield chunk
        if bad is None:
            return
    assert bad is None


class _Parents:
    """Finds the rejected parent row that a bad row refers to, so that the message can name the cause."""

    def __init__(self, context: FeedContext, screen: Screen, rows: Rows) -> None:
        self._context = context
        self._screen = screen
        self._rows = rows
        self._noted: list[tuple[dict[str, str], str]] = []  # of this file and table, and not yet searched
        self._of_table = functools.cache(self._search)

    def note(self, member: Member, chunk: list[tuple[BadRow, Reject]]) -> None:
        """Remembers a chunk of this table's bad rows as possible parents."""
        names = self._rows.names_in(member)
        self._noted = [(dict(zip(names, reject.cells, strict=False)), reject.reason) for _, reject in chunk]

    def with_cause(self, bad: BadRow, reject: Reject) -> Reject:
        """Returns the reject, with the reason for its parent's rejection added if the parent row was rejected."""
        wanted = bad.fault.wanted
        if wanted is None or None in bad.values:
            return reject
        known = self._of_table(wanted.table, tuple(wanted.columns))
        if self._is_own(wanted.table):
            _enter(known, tuple(wanted.columns), self._noted)
            self._noted = []
        if cause := known.get(tuple(_plain(str(value)) for value in bad.values)):
            return reject._replace(problem=f"{reject.problem} That row was rejected: {shortened(private(cause), 300)}")
        return reject

    def _is_own(self, table: str) -> bool:
        return self._context.warehouse.name(table) == self._screen.table.name

    def _search(self, table: str, columns: tuple[str, ...]) -> dict[tuple[str, ...], str]:
        """Returns the reason for each bad row of a table, keyed by the row's values in `columns`."""
        known: dict[tuple[str, ...], str] = {}
        stored = itertools.islice(self._context.ledger.rejects.of_table(table), _PARENTS)
        _enter(known, columns, ((row.record, f"{row.file_name} {row.reason}") for row in stored))
        if self._is_own(table):
            _enter(known, columns, ((row.record, row.reason) for row in self._rows.rejects))
        return known


def _enter(
    known: dict[tuple[str, ...], str], columns: tuple[str, ...], bad: Iterable[tuple[dict[str, str], str]]
) -> None:
    """Adds each bad row's reason to `known`, keyed by the row's values in `columns`."""
    for record, reason in bad:
        known[tuple(_plain(record.get(actual_name(name, record), "")) for name in columns)] = reason


def _plain(text: str) -> str:
    """Normalizes a key value, so that a file's 007 equals a table's 7."""
    try:
        return str(Decimal(text).normalize())
    except ArithmeticError:
        return text.strip()
