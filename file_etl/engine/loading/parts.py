"""Opens a delivery for reading: its members, and the part of them that each table takes."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from file_etl.config.layout import Shape
from file_etl.config.table_keys import Table
from file_etl.engine.context import FeedContext
from file_etl.engine.guards.settings import spec_today
from file_etl.errors import is_withholding, printable
from file_etl.ledger.delivery import Delivery
from file_etl.ledger.records import TableReport
from file_etl.ledger.rejects import StoredReject
from file_etl.reading.binding import Destination, Replay
from file_etl.reading.containers import Member, matching
from file_etl.reading.pgp import Secrets
from file_etl.reading.rows import Rows
from file_etl.reading.stamps import StampValues
from file_etl.reading.trailers import TotalsByFile
from file_etl.warehouse.feed_table import FeedTable


class Part(NamedTuple):
    """What one table takes from a file."""

    spec: Table
    replay: Replay | None = None
    report: TableReport | None = None  # of the load that is replayed, if that wrote its rows


@contextlib.contextmanager
def members_of(context: FeedContext, delivery: Delivery) -> Iterator[list[Member]]:
    """Yields the members of a delivery's archive copy, decrypted and unpacked; none if the feed only archives."""
    feed = context.feed
    if not (feed.tables or feed.stage or delivery.details.batch):
        with context.copies.open_any(delivery):
            yield []
        return
    # A dry run holds no lock. A file that has been accepted stays accepted when its signer's key lapses.
    owner = f"{context.config.path} {feed.name} {os.getpid() if context.is_dry_run else ''}"
    secrets = Secrets(feed.password, feed.pgp_key, owner, checks_signature=_is_new(delivery))
    with context.copies.members(delivery, secrets) as members:
        yield members


def _is_new(delivery: Delivery) -> bool:
    return not (delivery.settings or delivery.details.tables)


def todays_parts(context: FeedContext) -> list[Part]:
    return [Part(spec) for spec in context.feed.tables.values()]


def recorded_parts(context: FeedContext, delivery: Delivery) -> list[Part]:
    """Returns a part for each table of the delivery's last load, set to replay that load."""
    settings = context.ledger.settings_of(delivery)
    assert settings
    parts = []
    for own in settings.tables:
        report = delivery.report_on(own.table_id)
        assert report
        rejected = report.rejected - report.rejected_in_database
        replay = Replay(own.shape, report.layouts, report.rows, rejected, own.is_lenient)
        parts.append(Part(spec_today(context.ledger, own), replay, report if report.was_written else None))
    return parts


def open_rows(
    context: FeedContext,
    delivery: Delivery,
    members: list[Member],
    part: Part,
    previous: Shape | None = None,
    totals: TotalsByFile | None = None,
    unlimited: bool = False,
) -> Rows:
    function = context.transforms.of(part.spec).function
    stamps = stamps_for(context, delivery, part)
    destination = destination_of(context, part, previous)
    return Rows(
        matching(members, part.spec.member),
        part.spec,
        destination,
        stamps,
        function,
        totals,
        unlimited,
        delivery.found_at.year,
    )


def destination_of(context: FeedContext, part: Part, previous: Shape | None) -> Destination:
    target = context.table(part.spec).target
    return Destination(target.columns, target.made, target.reads_as, previous or Shape(), part.replay)


def shape_in(context: FeedContext, delivery: Delivery | None, table: FeedTable) -> Shape | None:
    """Returns the shape that the delivery's load recorded for the table, or None."""
    settings = context.ledger.settings_of(delivery) if delivery else None
    own = settings.of_table(table.target.id) if settings else None
    return own.shape if own else None


def stored_rejects(delivery: Delivery, rows: Rows) -> Iterator[StoredReject]:
    """Yields the reader's bad rows as the ledger stores them, without their values if values are withheld."""
    for bad in rows.rejects:
        stored = StoredReject(delivery.id, delivery.name, rows.spec.table, *bad)
        yield stored._replace(text="", record={}) if is_withholding() else stored


def unloaded_by(context: FeedContext, delivery: Delivery, part: Part) -> bytes | None:
    """Returns a bitmap of the rows that the replayed load kept out of the table; None if they are yet to be judged."""
    return context.ledger.rejects.unloaded(delivery.id, part.report.table_id) if part.report else None


def stamps_for(context: FeedContext, delivery: Delivery, part: Part) -> StampValues:
    """Returns a file's stamps, with the words of its name."""
    words = delivery.details.words if part.replay else delivery.words(context.feed.pattern)
    return {**stamps_of(context, delivery), **{word: printable(value) for word, value in words.items()}}


def stamps_of(context: FeedContext, delivery: Delivery) -> StampValues:
    return {
        "name": delivery.name,
        "path": printable(stamped_path(context, delivery)),
        "date": delivery.date_in(context.feed.pattern),
        "size": delivery.size,
        "modified": delivery.modified_at,
        "owner": delivery.details.owner,
        "loaded_at": delivery.loaded_at or delivery.found_at,
        "run_id": delivery.run_id,
    }


def stamped_path(context: FeedContext, delivery: Delivery) -> str:
    return delivery.details.stamped_path or context.config.locate(delivery.source)
