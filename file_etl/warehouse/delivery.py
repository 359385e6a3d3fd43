"""One row of the ledger: a file that arrived once."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from file_etl.templates import Facts

WITHDRAWN = (
    "withdrawn"  # found, then changed or gone before it was archived. Its row lasts until its partition is removed.
)


def now() -> datetime:
    """As the ledger keeps times: UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def local_time(utc: datetime) -> datetime:
    return utc.replace(tzinfo=UTC).astimezone()


def partition_key(name: str, file_id: int) -> str:
    """Dagster's UI cannot select keys that hold `|` or a comma, and Dagster refuses `...`."""
    return re.sub(r"[^\w.-]|(?<=\.)\.", "_", name)[:120] + f"~{file_id}"


def id_in(key: str) -> int | None:
    found = re.fullmatch(r".*~([0-9]{1,18})", key, re.DOTALL)
    return int(found[1]) if found else None


@dataclass(frozen=True)
class Delivery:
    """The fields are the columns of file_etl_deliveries, in their order."""

    id: int
    feed: str
    name: str
    state: str
    row_count: int | None
    reject_count: int | None
    reason: str | None
    archive: str | None
    source: str
    identity: str
    signature: str
    sha256: str | None
    size: int
    file_date: datetime | None
    rank_at: datetime
    modified_at: datetime
    found_at: datetime
    archived_at: datetime | None
    loaded_at: datetime | None
    swept_at: datetime | None
    run_id: str | None
    settings: str | None
    in_drop: bool
    shown: bool
    told: bool
    details: str

    @property
    def key(self) -> str:
        return partition_key(self.name, self.id)

    @property
    def rank(self) -> tuple[datetime, int]:
        return self.rank_at, self.id

    @cached_property
    def more(self) -> dict[str, Any]:
        """What nothing is looked up by: the owner, the staged copies, and what each table was given."""
        return json.loads(self.details)

    @property
    def exact_source(self) -> str:
        """`source` is for people; this also holds a name that is no valid text."""
        return self.more.get("source", self.source)

    @property
    def facts(self) -> Facts:
        name = self.exact_source.rpartition("/")[2]
        return Facts(
            name,
            self.feed,
            self.id,
            self.more.get("found_by") or self.run_id or "",
            self.file_date,
            local_time(self.found_at),
        )
