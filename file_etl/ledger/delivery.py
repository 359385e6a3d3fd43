"""One row of the ledger: a file that arrived once."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from file_etl.config.keys import Resent
from file_etl.config.locations import base_name, parent
from file_etl.config.patterns import Pattern, plain
from file_etl.config.templates import Fields
from file_etl.ledger.records import Details, SourceFile, TableReport
from file_etl.ledger.states import IN_EFFECT, State

FAR_AHEAD = timedelta(days=31)
DISPLACED = (
    "Newer files have replaced all of its slices, so none of its rows is in the table."  # a loaded file's reason
)


def now() -> datetime:
    """Returns the current time as the ledger keeps times: UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def local_time(utc: datetime) -> datetime:
    return utc.replace(tzinfo=UTC).astimezone()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def identity_of(feed: str, path: str) -> str:
    """Returns a hash that a feed's files of the same name share. `path` is relative to the drop folder."""
    return digest(f"{feed}/{plain(path)}")


def partition_key(name: str, file_id: int) -> str:
    """Returns a delivery's partition key, `name~id`, with unsafe characters replaced.

    Dagster's UI cannot select keys that hold `|`, commas or brackets, and refuses `...`.
    """
    return re.sub(r"[^\w.()&+=#@'-](?<! )|(?<=\.)\.|^ ", "_", name)[:120] + f"~{file_id}"


def id_in(key: str) -> int | None:
    """Returns the delivery's id in a partition key, or None if the text is no such key."""
    found = re.fullmatch(r".*~([0-9]{1,18})", key, re.DOTALL)
    return int(found[1]) if found else None


@dataclass(frozen=True)
class Delivery:
    """One arrival of one file. The fields are the columns of file_etl_deliveries, in their order."""

    id: int
    feed: str
    name: str
    state: State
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
    reported: bool
    notified: bool
    details_json: str
    resent: Resent
    passed_over: bool
    left_out_count: int | None = None
    inserted_count: int | None = None
    updated_count: int | None = None
    deleted_count: int | None = None
    compacted: bool = False
    content_sha256: str | None = None
    effective_at: datetime | None = None
    recheck: bool = False
    latest_as_of: datetime | None = None

    @property
    def key(self) -> str:
        return partition_key(self.name, self.id)

    def command(self, verb: str) -> str:
        """Returns the command `verb` for this file, safe to paste in any shell. No key is special within quotes."""
        return f"file-etl {verb} {self.feed} " + (f'"{self.key}"' if re.search(r"[ ()&#'@=]", self.key) else self.key)

    @property
    def rank(self) -> tuple[datetime, int]:
        """The sort key for the order in which deliveries apply."""
        return self.rank_at, self.id

    @property
    def time(self) -> datetime:
        """The time from which the file's rows are valid, under `mode: history`."""
        return self.file_date or self.effective_at or self.found_at

    @property
    def day(self) -> date:
        """The date in the file's name, or else the local day on which it was found."""
        return (self.file_date or local_time(self.found_at)).date()

    @property
    def in_effect(self) -> bool:
        return self.state in IN_EFFECT

    @property
    def is_dated_far_ahead(self) -> bool:
        """Whether the file's date is over FAR_AHEAD after its arrival. Waiting never makes a mistyped date valid."""
        return self.file_date is not None and self.file_date > self.found_at + FAR_AHEAD

    @cached_property
    def details(self) -> Details:
        return Details.from_json(self.details_json)

    def report_on(self, table_id: int | None) -> TableReport | None:
        return next((report for report in self.details.tables if report.table_id == table_id), None)

    @property
    def counts(self) -> dict[str, int]:
        """The row counts of the last load by label, as far as they were recorded."""
        counts = {
            "inserted": self.inserted_count,
            "updated": self.updated_count,
            "deleted": self.deleted_count,
            "left out": self.left_out_count,
            "rejected": self.reject_count,
        }
        return {label: count for label, count in counts.items() if count is not None}

    def rows_in(self, table_id: int | None) -> int:
        report = self.report_on(table_id)
        return report.rows if report else 0

    @property
    def exact_source(self) -> str:
        """The file's source path, exact even if its name is not valid text. `source` is the form for people."""
        return self.details.exact_source or self.source

    @property
    def sources(self) -> list[SourceFile]:
        """The file that was found in the drop folder and, if that is a manifest, the files that it lists."""
        if self.details.batch:
            return self.details.batch.files
        return [SourceFile(source=self.exact_source, signature=self.signature, size=self.size, sha256=self.sha256)]

    @property
    def marker_copy(self) -> str | None:
        """The archive path of the file's `done_file`, or None if no copy was kept."""
        marker = self.details.marker
        if not (self.archive and marker and marker.copy_name):
            return None
        return f"{parent(self.archive)}/{marker.copy_name}" if "/" in self.archive else marker.copy_name

    @property
    def exact_name(self) -> str:
        return base_name(self.exact_source)

    def date_in(self, pattern: Pattern) -> date | None:
        """Returns the date in the file's name, with a time only if the pattern has one."""
        has_time = "%H" in (pattern.date_format or "")
        return self.file_date if has_time or not self.file_date else self.file_date.date()

    def words(self, pattern: Pattern) -> dict[str, str]:
        """Returns the named parts of the file's name: by the current pattern if it matches, or else as recorded."""
        match = pattern.match(self.exact_name) if pattern.words else None
        return match.words if match else self.details.words

    def template_fields(self, pattern: Pattern) -> Fields:
        found_by, found_at = self.details.found_by, local_time(self.found_at)
        return Fields(self.exact_name, self.feed, self.id, found_by, self.file_date, found_at, self.words(pattern))
