"""Opens the database and a feed in it: read-only, or locked so that it may be changed."""

import contextlib
import math
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from file_etl.config.keys import Config, Feed
from file_etl.config.table_keys import Table
from file_etl.db import connect, unopened
from file_etl.db.connection import Database
from file_etl.engine.guards import known_database
from file_etl.engine.loading.transforms import Transforms
from file_etl.errors import Outage, explained, withholding
from file_etl.files.context import FeedFiles
from file_etl.files.copies import ArchiveCopies
from file_etl.files.folders import Folders
from file_etl.ledger import schema
from file_etl.ledger.audit import Cause
from file_etl.ledger.ledger import Ledger
from file_etl.ledger.location import check_place
from file_etl.ledger.migrations import stored_format, stored_id
from file_etl.ledger.read_only_copy import LedgerCopy
from file_etl.ledger.records import DatabaseId, FeedRecord, Home
from file_etl.ledger.tables import TableName
from file_etl.ledger.unexpand import unexpand_variables
from file_etl.outcome import Outcome, Result, progress
from file_etl.storage.stores import Stores
from file_etl.warehouse.feed_table import FeedTable, SafetyChecks
from file_etl.warehouse.modes import mode_of
from file_etl.warehouse.modes.base import Mode
from file_etl.warehouse.warehouse import Warehouse

LOCK_TIMEOUT_SECONDS = 3600
QUEUED_LOCK_TIMEOUT_SECONDS = 300  # if another pass already waits, which will take the same files


@dataclass(frozen=True)
class FeedContext(FeedFiles):
    """A feed with its tables. Unless it is a `LockedFeed`, its connection is read-only, and a command is a dry run."""

    warehouse: Warehouse
    transforms: Transforms

    @property
    def is_dry_run(self) -> bool:
        return not isinstance(self, LockedFeed)

    @property
    def database(self) -> Database:
        return self.warehouse.database

    @cached_property
    def mode(self) -> Mode:
        return mode_of(self.feed)

    def table(self, spec: Table, safety: SafetyChecks = SafetyChecks()) -> FeedTable:
        return FeedTable(self.warehouse, self.feed.name, spec, safety, feeds=self.config.feeds.values())

    def tables(self, safety: SafetyChecks = SafetyChecks()) -> list[FeedTable]:
        """Returns the feed's tables in loading order. A later table may refer to an earlier one."""
        return [self.table(spec, safety) for spec in self.feed.tables.values()]


class LockedFeed(FeedContext):
    """A feed that may be changed. Nobody else works on it or its tables until the connection ends."""


AnyFeed = TypeVar("AnyFeed", bound=FeedContext)


@contextlib.contextmanager
def open_for_writing(
    config: Config, cause: Cause = Cause(), wait: bool = True, is_new: bool = False
) -> Iterator[Warehouse]:
    """Opens the database, and creates or migrates its ledger if needed.

    Unless `is_new`, refuses a database that is not the project's own.
    """
    if not is_new and unopened(config).is_absent:
        known_database.refuse_other(config, "")
    with connect(config, wait) as database:
        check_place(database, config.feeds)
        if not is_new:
            known_database.refuse_other(config, stored_id(database))
        ledger = _open_ledger(database, cause)
        known_database.remember(config, ledger, always=is_new)
        unexpand_variables(config, ledger)
        yield Warehouse(database, ledger)


def _open_ledger(database: Database, cause: Cause) -> Ledger:
    if database.ledger_schema:
        database.catalog.refuse_missing_schema(database.ledger_schema, "ledger_schema")
    ledger = Ledger(database, cause)
    _write_once(ledger, DatabaseId(id=uuid.uuid4().hex))
    if database.ledger_schema:
        _write_once(ledger, Home(default_schema=database.default_schema))
    return ledger


def _write_once(ledger: Ledger, record: FeedRecord) -> None:
    """Stores a ledger-wide record, under a lock, unless the ledger already has one of that type."""
    kind = type(record)
    if ledger.read_record(kind, "") == kind():
        ledger.database.lock("the ledger", wait=True)
        if ledger.read_record(kind, "") == kind():
            ledger.write_record(record, "")
        ledger.database.unlock("the ledger")


@contextlib.contextmanager
def open_read_only(config: Config, any_database: bool = False) -> Iterator[Warehouse]:
    """Opens the database read-only. The ledger need not exist, or have the current format."""
    with connect(config, read_only=True) as database:
        check_place(database, config.feeds)
        if not any_database:
            known_database.refuse_other(config, stored_id(database))
        if stored_format(database) == schema.FORMAT_VERSION:
            yield Warehouse(database, Ledger(database))
            return
        with contextlib.closing(LedgerCopy(database)) as copy:
            copy.open()
            yield Warehouse(database, Ledger(copy))


@contextlib.contextmanager
def open_feed_read_only(config: Config, name: str, any_database: bool = False) -> Iterator[FeedContext]:
    """Opens a feed read-only. It takes no lock, so it holds no load up."""
    with (
        open_read_only(config, any_database) as warehouse,
        open_feed(FeedContext, config, config.feed(name), warehouse) as context,
    ):
        yield context


def dry_run_on(config: Config, name: str, result: Result, act: Callable[[FeedContext], object]) -> None:
    """Runs a command on a read-only feed, so that it only says what it would do."""
    with result.catching(), open_feed_read_only(config, name) as context:
        with result.catching():
            act(context)
        result.add(context.outcome, context.ledger)


@contextlib.contextmanager
def lock_feed(
    config: Config, name: str, cause: Cause = Cause(), *, wait: bool = True, is_pass: bool = False
) -> Iterator[LockedFeed]:
    """Opens a feed for writing, and holds its locks. Raises Busy if the feed is locked and `wait` is false.

    A pass waits only for a limited time, as a scheduler would keep starting more passes.
    """
    feed = config.feed(name)
    with open_for_writing(config, cause, wait) as warehouse:
        database = warehouse.database
        progress.info("%s: waiting for its turn", name)
        queue = f"the queue for {name}"
        is_first = is_pass and wait and database.try_lock(queue)
        timeout = LOCK_TIMEOUT_SECONDS if is_first else QUEUED_LOCK_TIMEOUT_SECONDS
        take_locks(database, [feed], timeout if is_pass else math.inf)
        if is_first:
            database.unlock(queue)
        with open_feed(LockedFeed, config, feed, warehouse) as locked:
            yield locked


@contextlib.contextmanager
def open_feed(kind: type[AnyFeed], config: Config, feed: Feed, warehouse: Warehouse) -> Iterator[AnyFeed]:
    """Opens a feed in a database that is open. For a `LockedFeed`, the caller must hold the feed's locks."""
    ledger = warehouse.ledger
    folders = Folders(config, feed, ledger)
    with (
        withholding(not feed.preview),
        _stores(config, feed) as stores,
        contextlib.closing(ArchiveCopies(folders, ledger, stores)) as copies,
    ):
        yield kind(config, feed, ledger, stores, folders, copies, Outcome(), warehouse, Transforms(config))


def take_locks(database: Database, feeds: Iterable[Feed], timeout: float = math.inf) -> None:
    for name in lock_names(database, feeds):
        database.lock(name, timeout=timeout)


def about_holder(database: Database, feed: Feed) -> str:
    """Returns a description of the process that holds one of the feed's locks."""
    return database.about_lock(held_lock(database, feed) or lock_names(database, [feed])[0])


def held_lock(database: Database, feed: Feed) -> str | None:
    """Returns the name of a lock of the feed that another process holds, if there is one."""
    for name in lock_names(database, [feed]):
        if not database.try_lock(name):
            return name
        database.unlock(name)
    return None


def lock_names(database: Database, feeds: Iterable[Feed]) -> list[str]:
    """Returns the sorted names of the locks on these feeds, their tables, and the tables that get their placeholders.

    Feeds that share a table take turns. Everyone locks in this order, which prevents deadlocks.
    """
    names = set()
    for feed in feeds:
        names.add(f"feed {feed.name}")
        for spec in feed.tables.values():
            for table in spec.table, *spec.inferred_tables:
                names.add(f"table {TableName.parse(table, database.default_schema)}".lower())
    return sorted(names)


@contextlib.contextmanager
def _stores(config: Config, feed: Feed) -> Iterator[Stores]:
    """Opens the feed's file stores, and turns an OSError in the block into an Outage."""
    with contextlib.closing(Stores(config, [feed])) as stores:
        try:
            yield stores
        except OSError as error:
            raise Outage(f"{feed.name}: {explained(error)}") from None
