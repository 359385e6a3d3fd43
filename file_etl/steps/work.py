"""What every step is given: a feed, its lock, its ledger and its folders."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from file_etl.config import Config, Feed
from file_etl.errors import BadFile, Outage, redacted
from file_etl.remote import open_store, server_of
from file_etl.storage import File, Store
from file_etl.warehouse.connect import connect
from file_etl.warehouse.database import Database
from file_etl.warehouse.delivery import Delivery
from file_etl.warehouse.ledger import Ledger

progress = logging.getLogger("file_etl.progress")
_PROTOCOLS = ("sftp", "ssh", "s3")


def told(error: OSError) -> str:
    return redacted(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error)


class Stores:
    """One connection to each server, made when first needed."""

    def __init__(self, config: Config, feeds: Iterable[Feed]) -> None:
        self._config, self._feeds = config, list(feeds)
        self._open: dict[str, Store] = {}

    def at(self, location: str) -> Store:
        server = server_of(location)
        if server not in self._open:
            self._open[server] = open_store(server, self._options(server))
        return self._open[server]

    def _options(self, server: str) -> dict[str, Any]:
        users = [
            feed for feed in self._feeds if server in map(server_of, (feed.folder, *feed.output_folders))
        ] or self._feeds
        options = users[0].storage if users else {}
        common = {key: value for key, value in options.items() if key not in _PROTOCOLS}
        login = {"password": self._config.logins[server]} if server in self._config.logins else {}
        return common | options.get(server.partition(":")[0], {}) | login

    def close(self) -> None:
        for store in self._open.values():
            store.close()


@dataclass
class Outcome:
    """What a command did to one feed."""

    touched: dict[int, str] = field(default_factory=dict)  # each changed delivery, with the state that it had before
    failures: dict[int, str] = field(default_factory=dict)  # a failed reload is here, though its file still stands
    problems: list[str] = field(default_factory=list)  # of the surroundings
    notes: list[str] = field(default_factory=list)

    @property
    def messages(self) -> list[str]:
        return [*self.failures.values(), *self.problems]


@dataclass
class Work:
    config: Config
    feed: Feed
    database: Database
    ledger: Ledger
    stores: Stores
    outcome: Outcome = field(default_factory=Outcome)
    intact: set[int] = field(default_factory=set)  # the archive copies that have been checksummed under this lock
    downloads: dict[int, File] = field(default_factory=dict)  # local twins of remote archive copies
    cache: dict[str, Any] = field(default_factory=dict)

    def settle(self, delivery: Delivery, state: str, **values: Any) -> Delivery:
        self.outcome.touched.setdefault(delivery.id, delivery.state)
        return self.ledger.update(delivery, state=state, **values)

    def fail(self, delivery: Delivery, error: BadFile, step: str) -> None:
        """`step` is the first asset that the file did not reach."""
        self.outcome.failures[delivery.id] = reason = failure_reason(delivery, error)
        told_before = delivery.state == "failed" and delivery.told
        more = {"failed_at": step, "bad_rows": error.bad_rows or None, "tables": None}
        self.settle(
            delivery,
            "failed",
            reason=reason,
            row_count=None,
            reject_count=None,
            settings=None,
            told=told_before,
            more=more,
        )


def failure_reason(delivery: Delivery, error: BadFile, spared: str = "loaded") -> str:
    return (
        f"{delivery.name}{' ' if str(error).startswith('line ') else ': '}{str(error).rstrip('.')}. "
        f"Nothing was {spared}."
    )


def lock_feeds(database: Database, feeds: Iterable[Feed]) -> None:
    """Feeds that share a table take turns. Everyone locks in the same order, so no two wait for each other."""
    names = {f"feed {feed.name}" for feed in feeds} | {
        f"table {spec.table.lower()}" for feed in feeds for spec in feed.tables.values()
    }
    for name in sorted(names):
        database.lock(name)


@contextlib.contextmanager
def open_feed(
    config: Config, name: str, run_id: str | None = None, *, wait: bool = True, lock: bool = True
) -> Iterator[Work]:
    feed = config.feed(name)
    with connect(config, wait) as database, contextlib.closing(Stores(config, [feed])) as stores:
        work = Work(config, feed, database, Ledger(database, run_id), stores)
        if lock:
            progress.info("%s: waiting for its turn", name)
            lock_feeds(database, [feed])
        try:
            yield work
        except OSError as error:
            raise Outage(f"{name}: {told(error)}") from None
        finally:
            for file in work.downloads.values():
                file.close()
