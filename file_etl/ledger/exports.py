"""The record of exported files, and what the feeds have loaded since each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from file_etl.config.templates import Fields
from file_etl.db.connection import Database
from file_etl.db.process import os_user
from file_etl.ledger.delivery import Delivery, local_time, now, partition_key
from file_etl.ledger.records import ExportDetails
from file_etl.ledger.schema import D, events, exports
from file_etl.ledger.states import IN_EFFECT, STANDING, State

_LOADS = [state.value for state in IN_EFFECT]


class ExportState(StrEnum):
    STARTED = "started"  # its query is running, or was killed
    ARCHIVED = "archived"  # and in the outbox
    WRITTEN = "written"
    FAILED = "failed"


@dataclass(frozen=True)
class ExportedFile:
    """One try at an export. The fields are the columns of file_etl_exports, in their order."""

    id: int
    export: str
    name: str
    state: str
    row_count: int | None
    reason: str | None
    path: str
    archive: str
    sha256: str | None
    size: int | None
    started_at: datetime
    written_at: datetime | None
    swept_at: datetime | None
    run_id: str
    os_user: str | None
    reported: bool
    details_json: str

    @property
    def key(self) -> str:
        return partition_key(self.name, self.id)

    @cached_property
    def details(self) -> ExportDetails:
        return ExportDetails.from_json(self.details_json)

    @property
    def template_fields(self) -> Fields:
        return Fields(self.name, self.export, self.id, self.run_id, now=local_time(self.started_at))


class ExportedFiles:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _select(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[ExportedFile]:
        query = exports.select().where(*conditions).order_by(exports.c.id.desc()).limit(limit)
        return [ExportedFile(*row) for row in self._database.rows(query)]

    def get(self, file_id: int) -> ExportedFile:
        return self._select(exports.c.id == file_id)[0]

    def latest(self, export: str, *states: ExportState, limit: int | None = 1) -> list[ExportedFile]:
        """Returns an export's files in these states, or in any if none is given. The newest comes first."""
        in_state = exports.c.state.in_([state.value for state in states or ExportState])
        return self._select(exports.c.export == export, in_state, limit=limit)

    def with_archive_copies(self, export: str) -> list[ExportedFile]:
        return self._select(exports.c.export == export, exports.c.sha256.is_not(None), exports.c.swept_at.is_(None))

    def started_since(self, moment: datetime) -> list[ExportedFile]:
        """Returns the files of all exports that were started since then, and got their rows."""
        return self._select(exports.c.started_at >= moment, exports.c.sha256.is_not(None))

    def not_shown(self, export: str, limit: int) -> list[ExportedFile]:
        """Returns the newest written files that Dagster does not show as they are, oldest first."""
        is_written = exports.c.export == export, exports.c.state == ExportState.WRITTEN.value
        return self._select(*is_written, exports.c.reported == sa.false(), limit=limit)[::-1]

    def mark_not_shown(self, export: str) -> None:
        with self._database.transaction():
            self._database.execute(exports.update().where(exports.c.export == export).values(reported=False))

    def start(self, export: str, run_id: str) -> ExportedFile:
        """Adds a file that has no name yet, as its name may hold the id that it gets here."""
        values = dict.fromkeys(("name", "path", "archive"), "") | {"export": export, "state": ExportState.STARTED.value}
        values |= {"run_id": run_id, "os_user": os_user(), "details_json": ExportDetails().to_json()}
        self._database.execute(exports.insert().inline(), {**values, "started_at": now(), "reported": False})
        return self.latest(export)[0]

    def update(self, file: ExportedFile, details: ExportDetails | None = None, **values: Any) -> ExportedFile:
        """Changes a file's record. Unless `reported` is given, Dagster is to show it again."""
        values = {"reported": False} | values | ({"details_json": details.to_json()} if details else {})
        values |= {"state": values["state"].value} if "state" in values else {}
        with self._database.transaction():
            self._database.execute(exports.update().where(exports.c.id == file.id).values(values))
        return replace(file, **values)

    def mark_swept(self, archive_paths: list[str]) -> None:
        is_swept = exports.c.archive.in_(archive_paths), exports.c.swept_at.is_(None), exports.c.sha256.is_not(None)
        self._database.execute(exports.update().where(*is_swept).values(swept_at=now(), reported=False))

    # What the feeds have done

    def last_events(self, feeds: Iterable[str]) -> dict[str, int]:
        """Returns the id of each feed's last event. A feed's events commit in the order of their ids."""
        query = sa.select(D.feed, sa.func.max(events.c.id)).where(D.id == events.c.file_id, D.feed.in_(list(feeds)))
        return dict(self._database.rows(query.group_by(D.feed)))

    def first_new_load(self, since: Mapping[str, int]) -> datetime | None:
        """Returns when, after the event given for its feed, a file that still stands was loaded for the first time.

        A file that a back-out brings into effect does not count.
        """
        earlier = events.alias()
        had_loaded = sa.exists().where(
            earlier.c.file_id == events.c.file_id, earlier.c.id < events.c.id, earlier.c.state.in_(_LOADS)
        )
        is_load = events.c.state.in_(_LOADS), ~sa.func.coalesce(events.c.command, "").startswith("backout"), ~had_loaded
        first = sa.select(sa.func.min(events.c.happened_at))
        first = first.where(D.id == events.c.file_id, D.state.in_(STANDING), *is_load)
        times = [self._database.value(first.where(D.feed == feed, events.c.id > last)) for feed, last in since.items()]
        return min(filter(None, times), default=None)

    def changed_since(self, feed: str, last_event: int) -> list[int]:
        """Returns the ids of a feed's deliveries that have a later event."""
        query = sa.select(D.id).where(D.id == events.c.file_id, D.feed == feed, events.c.id > last_event)
        return [file_id for (file_id,) in self._database.rows(query.distinct())]

    def was_in_effect(self, delivery: Delivery, last_events: Iterable[int]) -> list[bool]:
        """Returns, for each id of an event, whether the delivery was in effect just after that event."""
        of_state = events.c.file_id == delivery.id, events.c.state.in_([state.value for state in State])
        changes = self._database.rows(sa.select(events.c.id, events.c.state).where(*of_state).order_by(events.c.id))
        return [
            next((state in _LOADS for event, state in reversed(changes) if event <= last), False)
            for last in last_events
        ]
