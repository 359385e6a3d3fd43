"""Who changed a delivery, and why."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from file_etl.errors import printable
from file_etl.ledger.delivery import local_time

HEADINGS = ("when", "state", "command", "who", "rows", "why")


@dataclass(frozen=True)
class Cause:
    """The command, reason and run that all events of one command share."""

    command: str = "load"
    reason: str = ""  # as a person gave it
    run_id: str | None = None

    def explaining(self, own: str | None) -> str | None:
        """Joins the reason that a person gave and file_etl's `own` reason."""
        given = printable(self.reason.strip())
        return f"{given.rstrip('.')}. {own}" if given and own else given or own


class HistoryEvent(NamedTuple):
    """One event in a delivery's history. The fields are columns of file_etl_events."""

    happened_at: datetime
    state: str
    reason: str | None = None
    command: str | None = None
    os_user: str | None = None
    database_user: str | None = None
    inserted_count: int | None = None
    updated_count: int | None = None
    deleted_count: int | None = None

    @property
    def cells(self) -> list[str | None]:
        """The event as a row to print, in the order of HEADINGS."""
        when = f"{local_time(self.happened_at):%Y-%m-%d %H:%M:%S}"
        return [when, self.state.replace("_", " "), self.command, self.who, self.rows, self.reason]

    @property
    def who(self) -> str | None:
        return f"{self.os_user} as {self.database_user}" if self.database_user else self.os_user

    @property
    def rows(self) -> str | None:
        counts = {"inserted": self.inserted_count, "updated": self.updated_count, "deleted": self.deleted_count}
        if self.inserted_count is None:
            return None
        return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count) or "none"
